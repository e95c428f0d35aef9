
// Each card's clock and controls. A card is decoded when it first scrolls into view, and moves only while there.

const HOLD_S = 1.5; // on the first frame, and at the end of each pass
const COLOR_NAMES = [
  "ink", "muted", "ego", "plan", "edited", "edited-ink", "ground", "road", "kerb", "paint", "yellow-paint",
  "vehicle", "walker", "object", "route", "outline", "green", "yellow", "red",
];

function readColors() {
  const style = getComputedStyle(document.documentElement);
  return Object.fromEntries(COLOR_NAMES.map((name) => [name, style.getPropertyValue(`--${name}`)]));
}

let colors = readColors();
let lastFrameMs = null; // null while no frame is requested

class Player {
  constructor(card) {
    this.card = card;
    [this.button, this.slider, this.clock] = card.querySelector(".controls").children;
    Object.assign(this.slider, { min: FIRST_S, max: LAST_S });
    Object.assign(this, { timeS: null, holdS: HOLD_S, visible: false, views: null });
    this.button.addEventListener("click", () => {
      this.holdS = 0;
      this.setPlaying(!this.playing);
    });
    this.slider.addEventListener("input", () => this.pauseAt(this.slider.valueAsNumber));
  }

  setPlaying(playing) {
    this.playing = playing;
    this.button.setAttribute("aria-label", playing ? "Pause" : "Play");
    playAll.textContent = players.some((player) => player.playing) ? "Pause all" : "Play all";
    wake();
  }

  pauseAt(timeS) {
    this.timeS = clamp(timeS, FIRST_S, LAST_S);
    this.setPlaying(false);
    this.draw();
  }

  advance(elapsedS) {
    if ((this.holdS -= elapsedS) > 0) return;
    this.timeS = this.timeS >= LAST_S ? FIRST_S : Math.min(this.timeS + elapsedS, LAST_S);
    if (this.timeS >= LAST_S) this.holdS = HOLD_S / 2;
    this.draw();
  }

  draw() {
    if (!this.visible) return;
    if (!this.views) {
      const sample = new Sample(JSON.parse(this.card.querySelector("script").textContent));
      this.views = [...this.card.querySelectorAll("canvas")].map((canvas, i) => new BirdsEye(canvas, sample, i === 1));
      this.timeS ??= sample.tellingMomentS();
    }
    for (const view of this.views) view.draw(this.timeS, colors);
    this.slider.value = this.timeS;
    this.clock.value = `${this.timeS < -0.05 ? "\u2212" : "+"}${Math.abs(this.timeS).toFixed(1)} s`;
  }
}

const moving = () => players.filter((player) => player.playing && player.visible);
const drawAll = () => players.forEach((player) => player.draw());

function wake() {
  if (lastFrameMs !== null || !moving().length) return;
  lastFrameMs = performance.now();
  requestAnimationFrame(function frame(nowMs) {
    for (const player of moving()) player.advance(clamp((nowMs - lastFrameMs) / 1000, 0, 0.1));
    lastFrameMs = moving().length ? nowMs : null;
    if (lastFrameMs !== null) requestAnimationFrame(frame);
  });
}

function followAddress() {
  const timeS = parseFloat(new URLSearchParams(location.hash.slice(1)).get("t"));
  if (Number.isFinite(timeS)) for (const player of players) player.pauseAt(timeS);
}

const playAll = document.getElementById("play-all");
const players = [...document.querySelectorAll(".card")].map((card) => new Player(card));
const calm = matchMedia("(prefers-reduced-motion: reduce)").matches;
for (const player of players) player.setPlaying(!calm);
followAddress();
for (const player of players) {
  const show = (visible) => {
    player.visible = visible;
    player.draw();
    wake();
  };
  new IntersectionObserver((entries) => show(entries.at(-1).isIntersecting)).observe(player.card);
  // The observer first reports after a frame is painted, which would leave that frame's canvases blank.
  const { top, bottom } = player.card.getBoundingClientRect();
  show(top < innerHeight && bottom > 0);
}

playAll.addEventListener("click", () => {
  const playing = !players.some((player) => player.playing);
  for (const player of players) player.setPlaying(playing);
});
document.getElementById("layer")?.addEventListener("change", (event) => {
  document.getElementById("samples").dataset.layer = event.target.value;
});
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
  colors = readColors();
  drawAll();
});
addEventListener("hashchange", followAddress);
addEventListener("resize", drawAll);
