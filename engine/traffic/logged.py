"""What the rule-based model works out once for a scene: each track's route, pace and close neighbours."""

import math

import numpy as np

from hardmile.engine.scene.compiled import kernel
from hardmile.engine.scene.conventions import STEP_S
from hardmile.engine.scene.geometry import box_at, box_separation
from hardmile.engine.scene.lane_graph import LaneGraph
from hardmile.engine.scene.paths import make_path
from hardmile.engine.scene.scene import Scene
from hardmile.engine.scene.tracks import Category

from .routes import ROUTE_LENGTH_M, RouteTable, locate, steer_onto, straight_path
from .state import LOGGED, PEDESTRIAN, blank_agents

_PARKED_WITHIN_M = 2.0
_PARKED_MPS = 0.5
_BRUSH_M = 0.6
_SETTLE_M = 30.0


class LoggedTraffic:
    """A scene's tracks in the form that the kernels read."""

    def __init__(self, scene: Scene) -> None:
        tracks = scene.tracks
        poses = np.ascontiguousarray(tracks.poses, np.float64)
        valid = np.ascontiguousarray(tracks.valid, bool)
        self.scene = scene
        self.routes = RouteTable(scene.lanes, scene.lights)
        self.lights = scene.lights.by_lane(len(scene.map.lane_ids))

        self.log = log = np.zeros((tracks.steps, len(tracks)), LOGGED)
        log["x"], log["y"], log["heading"] = poses.T
        log["vx"], log["vy"] = tracks.velocities.T
        log["cos"], log["sin"], log["present"] = np.cos(log["heading"]), np.sin(log["heading"]), valid.T

        self.agents = agents = blank_agents(len(tracks))
        agents["length_m"], agents["width_m"] = tracks.sizes_m[:, :2].T
        agents["category"] = tracks.categories
        agents["on_logged_route"] = agents["at_logged_pace"] = True
        _summarise(log, agents)
        agents["parked"] |= tracks.categories > Category.BICYCLE
        for agent in np.flatnonzero(~agents["parked"]).tolist():
            on_foot = tracks.categories[agent] == Category.PEDESTRIAN
            waypoints = _waypoints(poses[agent, valid[agent]], bool(on_foot))
            first, stop = self.routes.add(*_logged_route(scene.lanes, waypoints, on_foot))
            agents["route_first"][agent], agents["route_stop"][agent] = first, stop
            _measure_pace(log, agents, agent, self.routes.points[first:stop])
        self.brushes = _brushes(
            poses, np.ascontiguousarray(tracks.sizes_m, np.float64), valid, agents["parked"].copy()
        )


def _logged_route(lanes: LaneGraph, waypoints: np.ndarray, on_foot: bool) -> tuple[np.ndarray, list[int]]:
    """The smoothed path through the waypoints, carried on along the lanes or straight, and its lanes."""
    chain: list[int] = []
    first = 0
    while not on_foot and first < len(waypoints):
        found = lanes.follow(waypoints[first:], may_change_lanes=True)
        chain += [lane for lane in found if lane not in chain]
        first += 50 if found else 5  # `follow` reads 60 waypoints
    end = waypoints[-1]
    here = [] if on_foot else lanes.lanes_at(end, within_rad=0.5)
    if here:
        lane = next((lane for lane in here if lane in chain), here[0])
        onward = lanes.extend([lane], ROUTE_LENGTH_M)
        chain = (chain[: chain.index(lane)] if lane in chain else chain) + onward
        beyond = steer_onto(lanes, onward, end, [(_SETTLE_M, 0.0)])
    else:
        beyond = straight_path(end, 20.0 if on_foot else 60.0)
    points = np.concatenate([waypoints[:-1, :2], beyond[:, :2]])
    return make_path(points, smoothing_passes=1 if on_foot else 4), chain


@kernel
def _summarise(log: np.ndarray, agents: np.ndarray) -> None:
    """Finds each track's last step, and whether it only jitters about one place."""
    for a in range(len(agents)):
        me = agents[a]
        first, count, vx, vy, reach_m = -1, 0, 0.0, 0.0, 0.0
        for step in range(len(log)):
            now = log[step, a]
            if now.present:
                first = step if first < 0 else first
                me.last_step, count = step, count + 1
                dx, dy = now.x - log[first, a].x, now.y - log[first, a].y
                if me.category == PEDESTRIAN:
                    vx, vy, reach_m = vx + now.vx, vy + now.vy, max(reach_m, math.hypot(dx, dy))
                else:  # a box that slides sideways is noise
                    vx += now.vx * now.cos + now.vy * now.sin
                    reach_m = max(reach_m, abs(dx * now.cos + dy * now.sin))
        me.parked = reach_m < _PARKED_WITHIN_M and math.hypot(vx, vy) <= _PARKED_MPS * count


@kernel
def _waypoints(poses: np.ndarray, on_foot: bool) -> np.ndarray:
    """Poses about 2 m apart. Jitter, sideways drift and reversing add none; a walker's heading is its way."""
    kept, count = np.empty((len(poses), 3)), 0
    for i in range(len(poses)):
        heading = poses[i, 2]
        if count:
            dx, dy = poses[i, 0] - kept[count - 1, 0], poses[i, 1] - kept[count - 1, 1]
            if on_foot:
                heading = math.atan2(dy, dx)
            if dx * math.cos(heading) + dy * math.sin(heading) < (1.0 if on_foot else 2.0):
                continue
        kept[count, 0], kept[count, 1], kept[count, 2] = poses[i, 0], poses[i, 1], heading
        count += 1
    return kept[:count]


@kernel
def _measure_pace(log: np.ndarray, agents: np.ndarray, a: int, route: np.ndarray) -> None:
    """Speed comes from the logged velocity: positions lag in the first and last steps of some tracks."""
    me, arc_m, speed = agents[a], 0.0, 0.0
    for step in range(me.last_step + 1):
        now = log[step, a]
        if now.present:
            arc_m = max(arc_m, locate(route, now.x, now.y, arc_m)[0])
            forwards = me.category == PEDESTRIAN or now.vx * now.cos + now.vy * now.sin > 0.0
            speed = math.hypot(now.vx, now.vy) if forwards else 0.0
        elif speed > 0.0:
            arc_m += 0.8 * speed * STEP_S  # short of the truth, which the next valid step restores
        now.arc_m, now.speed = arc_m, speed
    for step in range(me.last_step + 1):
        before, after = max(step - 3, 0), min(step + 3, me.last_step)
        if after > before and log[before, a].present:
            change = (log[after, a].speed - log[before, a].speed) / ((after - before) * STEP_S)
            log[step, a].acceleration = min(max(change, -6.0), 3.0)
    me.cruise_mps = speed if speed > _PARKED_MPS else 0.0


@kernel
def _brushes(poses: np.ndarray, sizes_m: np.ndarray, valid: np.ndarray, parked: np.ndarray) -> np.ndarray:
    """(A, A): pairs that the log has overlapping or side by side, as duplicates and close passes are."""
    brushes = np.zeros((len(poses), len(poses)), np.bool_)
    for a in range(len(poses)):
        if parked[a]:
            continue
        for b in range(len(poses)):
            reach_m = 0.5 * (sizes_m[a, 0] + sizes_m[b, 0])
            for step in range(0, valid.shape[1], 2):
                dx, dy = poses[b, step, 0] - poses[a, step, 0], poses[b, step, 1] - poses[a, step, 1]
                if valid[a, step] and valid[b, step] and dx * dx + dy * dy < (reach_m + 2.0) ** 2:
                    along_m = dx * math.cos(poses[a, step, 2]) + dy * math.sin(poses[a, step, 2])
                    apart_m = box_separation(box_at(poses, sizes_m, a, step), box_at(poses, sizes_m, b, step))
                    if abs(along_m) < 0.6 * reach_m and apart_m < _BRUSH_M:
                        brushes[a, b] = brushes[b, a] = True
                        break
    return brushes
