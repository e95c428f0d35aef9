"""The paths that the expert considers: its own way, nudges, lane changes and bypasses."""

from collections.abc import Iterator

import numpy as np

from hardmile.engine.scene.conventions import EGO_LENGTH_M, EGO_WIDTH_M, PLAN_POSES
from hardmile.engine.scene.lane_graph import LEFT, RIGHT, LaneGraph
from hardmile.engine.scene.paths import make_path, pose_on, project
from hardmile.engine.scene.road_map import Mark
from hardmile.engine.scene.snapshot import NOW, Snapshot
from hardmile.engine.scene.tracks import Category
from hardmile.engine.traffic.routes import TURN_RAD

from .diagnosis import FRONT_FROM_REAR_AXLE_M
from .plan_search import obstacles_on, sidestep

WANTED_CLEARANCE_M = 0.8

# First and second acceleration, time gap, keyframes of look-ahead.
_FEW_STYLES = np.array(
    [(1.2, 0.8, 1.0, 2), (0.0, 0.0, 1.0, 2), (-1.0, 0.5, 0.6, 1), (-2.2, 0.0, 0.6, 1)], float
)
_MANY_STYLES = np.array(
    [
        *_FEW_STYLES,
        *[(a, 0.7 * a, 1.4, look) for a in (0.5, 1.5) for look in (2, 5)],
        *[(a, a, 0.4, 0) for a in (1.8, 0.8, 0.0, -0.7, -1.4, -2.1, -2.8, -3.6)],
        *[(a, 1.0, 1.0, 4) for a in (-0.6, -1.6, -2.6, -3.4)],
    ]
)
_SOLID = (Mark.SOLID_WHITE, Mark.SOLID_YELLOW)
_TURN_AHEAD_M = 50.0
_QUEUE_M = 15.0


def maneuver_paths(
    snapshot: Snapshot, lanes: LaneGraph, way: np.ndarray, steering: str | None
) -> Iterator[tuple[str, np.ndarray, np.ndarray, np.ndarray]]:
    """Each maneuver's path in the ego frame, what stands in it, and the styles in which to drive it."""
    agents, speed_mps = snapshot.agents, max(snapshot.ego_history[-1, 3], 0.0)
    length_m, blend_m = 30.0 + 6.0 * speed_mps, max(2.0 * speed_mps, 8.0)
    way = make_path(way)

    def along(reference: np.ndarray, *moves: tuple[float, float, float]) -> tuple[np.ndarray, np.ndarray]:
        path = make_path(sidestep(reference, length_m, np.array(moves)))
        return path, obstacles_on(path, agents.poses, agents.velocities, agents.sizes_m, agents.valid)

    path, obstacles = along(way, (0.0, blend_m, 0.0))
    yield steering or "follow", path, obstacles, _MANY_STYLES
    if steering:
        return
    if abs(project(snapshot.route.path, 0.0, 0.0)[1]) < 1.5:
        yield "follow", *along(snapshot.route.path, (0.0, blend_m, 0.0)), _FEW_STYLES
    for left_m in (0.7, -0.7):
        yield "nudge", *along(way, (0.0, blend_m, left_m)), _FEW_STYLES

    blocker, here = _blocker(snapshot, obstacles, speed_mps), lanes.lanes_at(snapshot.world_from_ego)
    if blocker is None or not here or lanes.map.in_intersection[here[0]] or _turns_soon(snapshot):
        return
    agent, near_m, far_m = blocker
    room_m = near_m - FRONT_FROM_REAR_AXLE_M + 2.0
    for side, sign in ((LEFT, 1.0), (RIGHT, -1.0)):
        if lanes.map.marks[here[0], side] in _SOLID:
            continue
        if (beside := lanes.neighbor(here[0], side)) is not None:
            span_m = float(np.clip(room_m, 1.3 * blend_m, 2.0 * blend_m))
            if not _meets_junction(snapshot, path, 0.75 * span_m):
                left_m = -project(lanes.paths[beside], *snapshot.world_from_ego[:2])[1]
                yield "lane_change", *along(way, (0.0, span_m, left_m)), _FEW_STYLES
        elif _stands_for_good(snapshot, agent, obstacles) and not _meets_junction(
            snapshot, path, far_m + 20.0
        ):
            blocker_left_m = project(path, *agents.poses[agent, NOW, :2])[1]
            width_m = agents.sizes_m[agent, :2].max() if far_m - near_m < 1 else agents.sizes_m[agent, 1]
            left_m = blocker_left_m + sign * ((width_m + EGO_WIDTH_M) / 2 + WANTED_CLEARANCE_M)
            out_m, back_m = max(room_m, 8.0), max(far_m + EGO_LENGTH_M / 2, room_m + 1.0, 9.0)
            moves = (0.0, out_m, left_m), (back_m, back_m + 1.5 * blend_m, 0.0)
            yield "bypass", *along(way, *moves), _FEW_STYLES


def _blocker(snapshot: Snapshot, obstacles: np.ndarray, speed_mps: float) -> tuple[int, float, float] | None:
    """The reason to leave the lane, with its near and far end: something in the way that is already slow.

    It is judged by the present, which a planner can see. Nobody swerves round crossing traffic.
    """
    agent, keyframe, near_m, _, along_mps = obstacles.T
    walks = snapshot.agents.categories[agent.astype(int)] == Category.PEDESTRIAN
    is_slow = (keyframe == 0) & (along_mps > -0.5) & (along_mps < 0.6 * speed_mps + 0.5)
    slow = np.isin(agent, agent[is_slow]) & (keyframe == PLAN_POSES)
    if not slow.any() or walks.any():
        return None
    nearest = obstacles[slow][near_m[slow].argmin()]
    return int(nearest[0]), nearest[2], nearest[3]


def _turns_soon(snapshot: Snapshot) -> bool:
    path = snapshot.route.path
    now_m = project(path, 0.0, 0.0)[0]
    return abs(pose_on(path, now_m + _TURN_AHEAD_M)[2] - pose_on(path, now_m)[2]) > TURN_RAD


def _meets_junction(snapshot: Snapshot, path: np.ndarray, within_m: float) -> bool:
    return bool(snapshot.map.intersections.covers(path[path[:, 3] < within_m][::3]).any())


def _stands_for_good(snapshot: Snapshot, agent: int, obstacles: np.ndarray) -> bool:
    """Whether an agent has stood all along, and not in a queue."""
    agents, own = snapshot.agents, obstacles[:, 0] == agent
    if not agents.valid[agent].all() or agents.speeds(agent).max() > 0.3:
        return False
    vehicles = ~own & (agents.categories[obstacles[:, 0].astype(int)] == Category.VEHICLE)
    return not (np.abs(obstacles[vehicles, 2] - obstacles[own, 2][0]) < _QUEUE_M).any()
