// Draws one sample from above. Metres in the sample's ego frame: x is up the page and y is to the left.
"use strict";

const RULES = JSON.parse(document.getElementById("conventions").textContent);
const FIRST_S = -RULES.now * RULES.stepS;
const LAST_S = (RULES.steps - 1 - RULES.now) * RULES.stepS;
const PLAN_POSE_S = 0.5;
const ASPECT = 3 / 4;
const VIEW_HEIGHT_M = [44, 84];
const VIEW_MARGIN_M = 7;
const COMPANY_M = 40; // how far from the ego something may be and still steer the camera
const DEFAULT_MOMENT_S = 2.5;

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const apart = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);
const stepAt = (timeS) => timeS / RULES.stepS + RULES.now;
const timeAt = (step) => (step - RULES.now) * RULES.stepS;

function posesOf(whole) {
  return Array.from({ length: whole.length / 3 }, (_, i) =>
    whole[3 * i] === RULES.absent ? null : [whole[3 * i] / 100, whole[3 * i + 1] / 100, whole[3 * i + 2] / 1000]);
}

function decodeAgent(agent) {
  const bytes = Uint8Array.from(atob(agent.poses), (letter) => letter.charCodeAt(0));
  return { ...agent, size: agent.size.map((cm) => cm / 100), poses: posesOf(new Int16Array(bytes.buffer)) };
}

// A plan holds rear-axle poses. Its line and its box are drawn at the body's centre, as agents are.
function decodePlan(whole) {
  return [[0, 0, 0], ...posesOf(whole)].map(([x, y, heading]) =>
    [x + RULES.axleToCenterM * Math.cos(heading), y + RULES.axleToCenterM * Math.sin(heading), heading]);
}

function poseBetween(poses, position) {
  const index = Math.floor(position + 1e-6), a = poses[index], b = poses[index + 1], share = position - index;
  if (!a || !b) return a;
  const turn = Math.atan2(Math.sin(b[2] - a[2]), Math.cos(b[2] - a[2]));
  return [a[0] + share * (b[0] - a[0]), a[1] + share * (b[1] - a[1]), a[2] + share * turn];
}

function pathOf(lines, closed) {
  const path = new Path2D();
  for (const line of lines) {
    for (let i = 0; i < line.length; i += 2) path[i ? "lineTo" : "moveTo"](line[i] / 100, line[i + 1] / 100);
    if (closed) path.closePath();
  }
  return path;
}

// Two lanes that run opposite ways share a boundary. Drawn from the same end, their dashes coincide.
function fromLowEnd(line) {
  if (line[0] + line[1] <= line.at(-2) + line.at(-1)) return line;
  return line.map((_, i) => line[line.length - 2 - i + 2 * (i % 2)]);
}

function pathThrough(poses) {
  const path = new Path2D();
  for (const pose of poses) if (pose) path.lineTo(pose[0], pose[1]);
  return path;
}

class Sample {
  constructor(data) {
    this.data = data;
    this.log = data.log.map(decodeAgent);
    this.edit = data.edit.map(decodeAgent);
    this.plan = decodePlan(data.plan);
    this.label = decodePlan(data.label);
    this.ego = this.edit.find((agent) => agent.ego);
    this.road = data.road.map((ring) => pathOf([ring], true));
    this.crosswalks = data.crosswalks.map((ring) => pathOf([ring], true));
    const boundaries = data.boundaries.map(fromLowEnd);
    this.marks = RULES.marks.map((_, mark) => pathOf(boundaries.filter((_, i) => data.marks[i] === mark)));
    this.stopLines = data.stopLines.map((line) => pathOf([line]));
    this.route = pathOf([data.route]);
    this.aimCamera();
  }

  ghostAt(timeS) {
    return timeS < 0 ? null : poseBetween(this.plan, Math.min(timeS / PLAN_POSE_S, this.plan.length - 1));
  }

  // One scale for the whole sample, and a centre that glides with the ego, the plan and the edited agents.
  aimCamera() {
    const cast = [...this.log, ...this.edit].filter((agent) => agent.ego || agent.tag || agent.culprit);
    const bounds = this.ego.poses.map((ego, step) => {
      const others = [this.ghostAt(timeAt(step)), ...cast.map((agent) => agent.poses[step])];
      const ahead = this.ego.poses[Math.min(step + 15, RULES.steps - 1)];
      const points = [ego, ahead, ...others.filter((pose) => pose && apart(pose, ego) < COMPANY_M)];
      return [0, 1].map((axis) => [Math.min, Math.max].map((end) => end(...points.map((point) => point[axis]))));
    });
    this.centers = bounds.map((_, step) => {
      const nearby = Array.from({ length: 21 }, (_, i) => bounds[clamp(step + i - 10, 0, RULES.steps - 1)]);
      const mean = (axis) => nearby.reduce((sum, box) => sum + box[axis][0] + box[axis][1], 0) / (2 * nearby.length);
      return [mean(0), mean(1), 0];
    });
    const reach = (step, axis) =>
      VIEW_MARGIN_M + Math.max(...bounds[step][axis].map((end) => Math.abs(end - this.centers[step][axis])));
    const needed = bounds.map((_, step) => 2 * Math.max(reach(step, 0), reach(step, 1) / ASPECT));
    this.viewHeightM = clamp(Math.max(...needed), ...VIEW_HEIGHT_M);
  }

  // When the plan first reaches the agent that it fails on, or else comes nearest to it.
  tellingMomentS() {
    const culprit = this.edit.find((agent) => agent.culprit);
    if (!culprit) return DEFAULT_MOMENT_S;
    const touchingM = (RULES.egoSizeM[0] + culprit.size[0]) / 2 - 0.5;
    let best = { gapM: Infinity, timeS: DEFAULT_MOMENT_S };
    for (let step = stepAt(1); step <= stepAt((this.plan.length - 1) * PLAN_POSE_S); step++) {
      const pose = culprit.poses[step];
      const gapM = pose ? Math.max(apart(pose, this.ghostAt(timeAt(step))), touchingM) : Infinity;
      if (gapM < best.gapM) best = { gapM, timeS: timeAt(step) };
    }
    return best.timeS;
  }
}

class BirdsEye {
  constructor(canvas, sample, edited) {
    Object.assign(this, { canvas, sample, edited, context: canvas.getContext("2d") });
  }

  draw(timeS, colors) {
    const { canvas, context, sample } = this;
    const width = canvas.clientWidth, height = canvas.clientHeight, density = devicePixelRatio;
    if (canvas.width !== Math.round(width * density) || canvas.height !== Math.round(height * density)) {
      canvas.width = Math.round(width * density);
      canvas.height = Math.round(height * density);
    }
    const step = clamp(stepAt(timeS), 0, RULES.steps - 1);
    const [x, y] = poseBetween(sample.centers, step), scale = height / sample.viewHeightM;
    const pageFromEgo = new DOMMatrix([0, -scale, -scale, 0, width / 2 + y * scale, height / 2 + x * scale]);
    Object.assign(this, { colors, pixelM: 1 / scale });

    context.setTransform(density, 0, 0, density, 0, 0);
    context.clearRect(0, 0, width, height);
    context.lineJoin = "round";
    context.save();
    context.transform(pageFromEgo.a, pageFromEgo.b, pageFromEgo.c, pageFromEgo.d, pageFromEgo.e, pageFromEgo.f);
    this.drawRoad(Math.round(step));
    const present = this.drawTraffic(step, timeS);
    context.restore();
    for (const { agent, pose } of present) {
      if (agent.tag) this.drawTag(agent, pageFromEgo.transformPoint({ x: pose[0], y: pose[1] }), pose[2], scale);
    }
    this.drawScale(height, scale);
    if (!this.edited && step >= sample.data.logSteps) this.write("The log has ended", width / 2, height / 2, colors.ink);
  }

  stroke(path, color, widthPx, { dashM = [], alpha = 1 } = {}) {
    Object.assign(this.context, { strokeStyle: color, lineWidth: widthPx * this.pixelM, globalAlpha: alpha });
    this.context.setLineDash(dashM);
    this.context.stroke(path);
  }

  fill(path, color, alpha = 1) {
    Object.assign(this.context, { fillStyle: color, globalAlpha: alpha });
    this.context.fill(path);
  }

  drawRoad(step) {
    const { sample, colors } = this;
    // Filling after every outline hides the seams between rings that touch.
    for (const ring of sample.road) this.stroke(ring, colors.kerb, 3);
    for (const ring of sample.road) {
      this.fill(ring, colors.road);
      this.stroke(ring, colors.road, 1);
    }
    for (const ring of sample.crosswalks) {
      this.fill(ring, colors.paint, 0.3);
      this.stroke(ring, colors.paint, 1, { alpha: 0.7 });
    }
    if (this.edited) this.stroke(sample.route, colors.route, 3 / this.pixelM);
    RULES.marks.forEach((mark, index) => {
      if (mark === "none") return;
      this.stroke(sample.marks[index], mark.endsWith("yellow") ? colors["yellow-paint"] : colors.paint, 1.2, {
        dashM: mark.startsWith("dashed") ? [2, 3] : [],
        alpha: mark === "unknown" ? 0.35 : 1,
      });
    });
    sample.stopLines.forEach((line, index) => {
      const state = RULES.lights[sample.data.lights[index][step]];
      if (state !== "unknown") this.stroke(line, colors[state], 3.5);
    });
  }

  drawTraffic(step, timeS) {
    const { sample, colors } = this;
    const agents = this.edited ? sample.edit : sample.log;
    for (const agent of agents) {
      const future = agent.poses.slice(Math.ceil(step));
      if (agent.tag) this.stroke(pathThrough(future), colors.edited, 1.5, { alpha: 0.8 });
      if (agent.ego && !this.edited) this.stroke(pathThrough(future), colors.ego, 1.5, { alpha: 0.8 });
    }
    if (this.edited) {
      this.drawPlan(sample.plan, colors.plan, 1.5, [5 * this.pixelM, 3 * this.pixelM]);
      this.drawPlan(sample.label, colors.ego, 2.5, []);
    }
    const present = agents.map((agent) => ({ agent, pose: poseBetween(agent.poses, step) })).filter(({ pose }) => pose);
    for (const { agent, pose } of present.reverse()) this.drawAgent(agent, pose);
    const ghost = this.edited && sample.ghostAt(timeS);
    if (ghost) this.drawGhost(ghost, timeS > (sample.plan.length - 1) * PLAN_POSE_S + 1e-6 ? 0.35 : 1);
    return present;
  }

  drawPlan(poses, color, widthPx, dashM) {
    this.stroke(pathThrough(poses), color, widthPx, { dashM });
    for (const [x, y] of poses.slice(1)) {
      const dot = new Path2D();
      dot.arc(x, y, (widthPx + 0.6) * this.pixelM, 0, 2 * Math.PI);
      this.fill(dot, color);
    }
  }

  // Calls `paint` with a body and its heading mark, in the body's own frame.
  atPose([x, y, heading], size, round, paint) {
    const [length, width] = size.map((metres) => Math.max(metres, (round ? 7 : 4) * this.pixelM));
    const body = new Path2D();
    body.roundRect(-length / 2, -width / 2, length, width, round ? width / 2 : width / 5);
    const tip = round ? length / 2 + width * 0.5 : length / 2 - width * 0.2;
    const nose = pathThrough([[tip - width * 0.3, width * 0.3], [tip, 0], [tip - width * 0.3, -width * 0.3]]);
    this.context.save();
    this.context.translate(x, y);
    this.context.rotate(heading);
    paint(body, nose);
    this.context.restore();
  }

  drawAgent(agent, pose) {
    const { colors } = this;
    const walks = agent.kind === "pedestrian" || agent.kind === "bicycle", drives = agent.kind === "vehicle";
    const usual = drives ? colors.vehicle : walks ? colors.walker : colors.object;
    const color = agent.ego ? colors.ego : agent.tag ? colors.edited : usual;
    this.atPose(pose, agent.size, walks, (body, nose) => {
      if (agent.tag && this.edited) this.stroke(body, color, 8, { alpha: 0.3 });
      const blamed = agent.culprit && this.edited && !agent.tag;
      this.stroke(body, blamed ? colors.plan : colors.outline, blamed ? 4 : 1.5);
      this.fill(body, color);
      if (walks || drives) this.stroke(nose, walks ? color : colors.outline, 1.3);
    });
  }

  drawGhost(pose, alpha) {
    this.atPose(pose, RULES.egoSizeM, false, (body, nose) => {
      this.fill(body, this.colors.plan, 0.25 * alpha);
      this.stroke(body, this.colors.plan, 1.8, { dashM: [4 * this.pixelM, 2 * this.pixelM], alpha });
      this.stroke(nose, this.colors.plan, 1.3, { alpha });
    });
  }

  drawTag(agent, point, heading, scale) {
    const [length, width] = agent.size;
    const sidePx = (scale * (length * Math.abs(Math.sin(heading)) + width * Math.abs(Math.cos(heading)))) / 2;
    this.write(agent.tag, point.x + sidePx + 12, point.y, this.colors["edited-ink"]);
  }

  drawScale(height, scale) {
    this.context.fillStyle = this.colors.muted;
    this.context.fillRect(10, height - 11, 10 * scale, 1.5);
    this.write("10 m", 10 + 5 * scale, height - 19, this.colors.muted, "10px");
  }

  write(text, x, y, color, font = "700 12px") {
    Object.assign(this.context, {
      font: `${font} system-ui, sans-serif`, textAlign: "center", textBaseline: "middle",
      fillStyle: color, strokeStyle: this.colors.ground, lineWidth: 3,
    });
    this.context.strokeText(text, x, y);
    this.context.fillText(text, x, y);
  }
}
