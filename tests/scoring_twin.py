"""The scorer written slowly and plainly, with shapely and SciPy, and random scenes to compare it on."""

import numpy as np
import shapely
from scipy.signal import savgol_filter
from shapely import LineString, Point, Polygon

TIMES = np.arange(51) * 0.1
AGENTS = ("vehicle", "pedestrian", "bicycle")


def wrap(angle):
    return np.arctan2(np.sin(angle), np.cos(angle))


def unit(heading):
    return np.array([np.cos(heading), np.sin(heading)])


def corners(x, y, heading, length, width):
    """Front left first, front right last."""
    signs = np.array([[1, 1], [-1, 1], [-1, -1], [1, -1]]) / 2
    return np.array([x, y]) + (signs * [length, width]) @ [unit(heading), unit(heading + np.pi / 2)]


def ego_corners(pose, ahead_m=0.0):
    return corners(*(pose[:2] + (1.461 + ahead_m) * unit(pose[2])), pose[2], 5.176, 2.297)


def track(ego, poses):
    """(41, 5) x, y, heading, speed, acceleration, from dense least squares and matrix LQR."""
    integrate = np.tri(40) * 0.1
    integrate[:, 0] = 1
    steps = np.diff(poses, axis=0)
    penalty = np.zeros((38, 40))
    penalty[:, 2:] = np.eye(38)
    penalty[:, 1:-1] = -np.eye(38)
    a = 0.1 * integrate
    forward = (steps[:, :2] * unit(poses[:-1, 2]).T).sum(axis=1)
    speeds = integrate @ np.linalg.pinv(a.T @ a + 1e-4 * penalty.T @ penalty) @ a.T @ forward
    a = speeds[:, None] * a
    curvatures = (
        integrate @ np.linalg.pinv(a.T @ a + np.diag([1e-10] + [1e-2] * 39)) @ a.T @ wrap(steps[:, 2])
    )

    states, steering = [np.array(ego)[[0, 1, 2, 3, 5]]], 0.0
    for t in range(40):
        x, y, heading, speed, acceleration = states[-1]
        target = speeds[min(t + 10, 39)]
        command, rate = 0.5 * (target - speed), 0.0
        if target > 0.2 or speed > 0.2:
            command = (target - speed) * 10 / 11
            offset = ([x, y] - poses[t, :2]) @ unit(poses[t, 2] + np.pi / 2)
            error, gain = np.array([offset, wrap(heading - poses[t, 2]), steering]), np.zeros(3)
            for j in range(10):
                step_m = (speed + command * j * 0.1) * 0.1
                model = np.array([[1, step_m, 0], [0, 1, step_m / 3.089], [0, 0, 1]])
                error = model @ error - [0, step_m * curvatures[min(t + j, 39)], 0]
                gain = model @ gain + [0, 0, 0.1]
            error[1] = wrap(error[1])
            rate = -(gain * [1, 10, 0]) @ error / ((gain * [1, 10, 0]) @ gain + 1)
        acceleration += (command - acceleration) / 3
        position = [x, y] + 0.1 * speed * unit(heading)
        heading = wrap(heading + 0.1 * speed * np.tan(steering) / 3.089)
        states.append([*position, heading, speed + 0.1 * acceleration, acceleration])
        steering = np.clip(steering + rate * 0.1 * 2 / 3, -np.pi / 3, np.pi / 3)
    return np.array(states)


def smooth(signal, window, order=2, derivative=0):
    return savgol_filter(signal, window, order, derivative, 0.1)


def comfortable(states, ahead_m=0.0, acceleration_window=41, jerk_window=41):
    ax, ay, heading = states[:, 5], states[:, 6], np.unwrap(states[:, 2])
    forward = ax + ahead_m * (states[:, 7] ** 2 + states[:, 8])
    checks = [
        (smooth(forward, acceleration_window), -4.05, 2.4),
        (smooth(ay, acceleration_window), -4.89, 4.89),
        (smooth(smooth(np.hypot(ax, ay), 8), jerk_window, 2, 1), -8.37, 8.37),
        (smooth(smooth(forward, 8), jerk_window, 2, 1), -4.13, 4.13),
        (smooth(heading, 5, 2, 1), -0.95, 0.95),
        (smooth(heading, 5, 3, 2), -1.93, 1.93),
    ]
    return float(all(low < values.min() and values.max() < high for values, low, high in checks))


def holds(rings, points):
    """(rings, ...) for points (..., 2)."""
    return np.array([shapely.contains_xy(Polygon(ring), points[..., 0], points[..., 1]) for ring in rings])


def sub_scores(scene, states, extended=False):
    """One plan's sub-scores that need no reference, from its states (41, 9)."""
    outlines = np.array([ego_corners(state) for state in states])
    centers, speeds = outlines.mean(axis=1), np.hypot(states[:, 3], states[:, 4])
    off_road = ~holds([*scene["drivable"], *scene["intersections"]], outlines).any(axis=0).all(axis=1)
    held = holds(scene["lanes"], outlines).sum(axis=2)
    astray = off_road | (((held > 0).sum(axis=0) > 1) & (held < 4).all(axis=0))
    axle_in_junction = holds(scene["intersections"], states[:, :2]).any(axis=0)
    excused = holds(scene["intersections"], centers).any(axis=0) & extended
    looks = [(t, look) for t in range(32 if extended else 41) for look in (0, 3, 6, 9) if speeds[t] >= 0.005]
    bodies = shapely.polygons(outlines)
    moved = [Polygon(ego_corners(states[t], speeds[t] * look * 0.1)) for t, look in looks]

    def bearing(t, point):
        return np.degrees(abs(wrap(np.arctan2(*(point - states[t, :2])[::-1]) - states[t, 2])))

    faults, near_misses = [], []
    for a, (boxes, valid) in enumerate(zip(scene["boxes"], scene["valid"], strict=True)):
        shapes = np.where(valid, shapely.polygons([corners(*box) for box in boxes]), None)
        touching = np.flatnonzero(shapely.intersects(bodies, shapes[:41]))
        if extended and 0 in touching:
            continue
        moves = scene["types"][a] in AGENTS
        for t in touching[:1]:
            stopped = not moves or np.hypot(*scene["velocities"][a][valid.argmax()]) <= 0.05
            front = LineString(outlines[t, [0, 3]]).intersects(shapes[t])
            if speeds[t] > 0.05 and (stopped or (bearing(t, boxes[t, :2]) <= 150 and (front or astray[t]))):
                faults.append((t, a, 0.0 if moves else 0.5))
        hits = [(t, k) for (t, k), body in zip(looks, moved, strict=True) if body.intersects(shapes[t + k])]
        for t, look in hits[:1]:
            angle = bearing(t, boxes[t + look, :2])
            if angle < 30 or (angle <= 150 and (astray[t] or axle_in_junction[t])):
                near_misses.append((t, look, a))

    on_route = holds([scene["lanes"][i] for i in scene["route_lanes"]], centers).any(axis=0)
    steps_m = np.r_[0, np.linalg.norm(np.diff(centers, axis=0), axis=1)] * ~(on_route | excused)
    worst_m = np.convolve(steps_m, np.ones(11)).max()
    line = LineString(scene["centerline"])
    result = {
        "nc": min([score for *_, score in faults], default=1.0),
        "collision_step": min(faults, default=(-1, -1))[0],
        "collision_agent": min(faults, default=(-1, -1))[1],
        "ttc": float(not near_misses),
        "ttc_step": min(near_misses, default=(-1, -1, -1))[0],
        "ttc_agent": min(near_misses, default=(-1, -1, -1))[2],
        "dac": float(not off_road.any()),
        "off_road_step": off_road.argmax() if off_road.any() else -1,
        "ddc": 1.0 if worst_m < 2 else 0.5 if worst_m < 6 else 0.0,
        "progress_m": max(line.project(Point(centers[-1])) - line.project(Point(centers[0])), 0),
    }
    if not extended:
        return result | {"comfort": comfortable(states)}
    wide = "".join("x" if line.distance(Point(center)) > 0.5 else " " for center in centers[~excused])
    ran_red = [
        (shapely.intersects(bodies, Polygon(scene["lanes"][lane])) & red[:41]).any()
        for lane, red in zip(scene["red_lanes"], scene["red"], strict=True)
        if lane in scene["route_lanes"]
    ]
    return result | {"lk": float("x" * 20 not in wide), "tlc": float(not any(ran_red))}


def proposals(scene, boxes, velocities, red_rings, left_m):
    """(5, 41, 3): PDM-Closed's proposals along one line, given the forecast's boxes (A, 51, 5)."""
    headings = np.unwrap(np.arctan2(*np.gradient(scene["centerline"], axis=0).T[::-1]))
    points = scene["centerline"] + left_m * unit(headings + np.pi / 2).T
    line, arcs = LineString(points), np.r_[0, np.linalg.norm(np.diff(points, axis=0), axis=1).cumsum()]
    start, limit = line.project(Point(scene["ego"][:2])), scene["speed_limit"]
    ahead = LineString(points[(start <= arcs) & (arcs <= start + 5 * limit)])
    corridor = ahead.buffer(2.297 / 2, cap_style="square")
    red = [
        Polygon(ring) for ring in red_rings if not Polygon(ego_corners(scene["ego"])).within(Polygon(ring))
    ]

    def pose(arc):
        return np.array([np.interp(arc, arcs, column) for column in (*points.T, headings)])

    progress, speeds = [np.full(5, start)], np.full(5, scene["ego"][3])
    leaders = np.zeros((5, 3))  # arc length, speed, setback
    for t in range(1, 41):
        if t % 2 == 0:
            shapes = [Polygon(corners(*box)) for box in boxes[:, t]] + red
            blocking = [i for i, shape in enumerate(shapes) if shape.intersects(corridor)]
            leader = np.zeros(3)
            for p, arc in enumerate(progress[-1]):
                body = Polygon(ego_corners(pose(arc)))
                gaps = [
                    (body.distance(shapes[i]), i) for i in blocking if line.project(shapes[i].centroid) > arc
                ]
                if gaps:
                    gap, i = min(gaps)
                    leader[0] = arc + gap
                    if i < len(boxes):
                        leader[1] = np.hypot(*velocities[i]) * np.cos(boxes[i, t, 2] - pose(arc)[2])
                else:
                    leader[[0, 2]] = line.length, 5.176 / 2
                leaders[p] = leader
        wanted = 1 + 1.5 * speeds + speeds * (speeds - leaders[:, 1]) / (2 * np.sqrt(4.5))
        gap = np.maximum(leaders[:, 0] - progress[-1] - leaders[:, 2], 1)
        free = (speeds / (limit * np.linspace(0.2, 1, 5))) ** 10
        progress.append(progress[-1] + 0.1 * speeds)
        speeds = speeds + 0.1 * np.clip(1.5 * (1 - free - (wanted / gap) ** 2), -3, 1.5)
    return pose(np.array(progress)).transpose(2, 1, 0)


def random_scene(rng, objects=8):
    """A bending road of three lanes, one of them oncoming, with a junction, lights and careless traffic."""
    headings = rng.uniform(-np.pi, np.pi) + rng.uniform(-0.02, 0.02) * np.arange(140)
    points = rng.uniform(-3000, 3000, 2) + unit(headings).T.cumsum(axis=0)

    def ring(first, last, right_m, left_m):
        sides = [
            (points + side * unit(headings + np.pi / 2).T)[first : last + 1] for side in (right_m, left_m)
        ]
        return np.vstack([sides[0], sides[1][::-1]])

    boxes, velocities = np.zeros((objects, 51, 5)), np.zeros((objects, 51, 2))
    types = rng.choice([*AGENTS, "vehicle", "vehicle", "traffic_cone", "barrier"], objects).tolist()
    for a, name in enumerate(types):
        at = rng.integers(8, 70)
        heading = headings[at] + rng.choice([0, 0, 1.5, 3.1]) + rng.normal(0, 0.1) * (1 + TIMES)
        speed = (rng.choice([0, 4, 12]) + rng.normal(0, 0.7) * TIMES) * (name in AGENTS)
        velocities[a] = (speed * unit(heading)).T
        path = 0.1 * velocities[a].cumsum(axis=0)
        boxes[a, :, :2] = path - path[rng.integers(25)] + points[at] + rng.normal(0, 3, 2)
        boxes[a, :, 2], boxes[a, :, 3:] = heading, (4.5, 2.0) if name == "vehicle" else rng.uniform(0.4, 2, 2)
    first, last = rng.choice([0, 0, 0, 1], (objects, 1)), rng.choice([9, 9, 2], (objects, 1))
    ego = np.array([*points[20], headings[20], rng.choice([0, 4, 9, 13]), 0, 0, 0])
    cuts = [(0, 35), (35, 50), (50, 139)]
    return {
        "ego": ego + rng.normal(0, [0.3, 0.3, 0.03, 0.01, 0.02, 0.5, 0.5]),
        "boxes": boxes,
        "velocities": velocities,
        "valid": (first <= TIMES) & (last > TIMES),
        "types": types,
        "drivable": [ring(0, 36, -5.4, 5.4), ring(49, 139, -5.4, 5.4)],
        "lanes": [ring(*cut, middle - 1.8, middle + 1.8) for middle in (0, -3.6, 3.6) for cut in cuts],
        "intersections": [ring(35, 50, -9, 9)],
        "route_lanes": list(range(6)),
        "centerline": points,
        "speed_limit": rng.uniform(8, 15),
        "red_lanes": [7, 1],
        "red": np.array([TIMES >= 0, rng.choice([0, 0, 1.5, 9]) > TIMES]),
    }


def random_plans(rng, speed_mps, count):
    """(count, 8, 3) arcs that speed up, brake or reverse."""
    times = 0.5 * np.arange(1, 9)
    steps_m = 0.5 * (speed_mps + rng.normal(0, 1.3, (count, 1)) * times)
    headings = (rng.normal(0, 0.015, (count, 1)) * steps_m).cumsum(axis=1)
    return np.stack([*(steps_m * unit(headings)).cumsum(axis=2), headings], axis=2)
