"""Whether an edited scene could have happened. What the log itself holds is not held against an edit."""

import math
from collections.abc import Collection

import numpy as np

from hardmile.engine.scene.compiled import kernel
from hardmile.engine.scene.conventions import HISTORY_STEPS, STEP_S
from hardmile.engine.scene.geometry import agents_touch, wrap_angle
from hardmile.engine.scene.road_map import RoadMap
from hardmile.engine.scene.tracks import Category, Tracks
from hardmile.engine.scene.visibility import in_view
from hardmile.engine.traffic.state import AT_REST_MPS

from .unit import Edit, Refusal

_MOST_JUMP_M = 0.3  # in one step, beyond what the velocity explains
_MOST_ACCELERATION_MPS2 = 12.0
_MOST_YAW_RATE_RADPS = 2.0
_ASTRAY_M = 3.0
_MAP_EDGE_M = 10.0


def implausible(
    road_map: RoadMap, log: Tracks, rollout: Tracks, ego: int, edit: Edit, present: int
) -> Refusal | None:
    """The first thing wrong with a rollout, if any. `log` holds the same steps."""
    ids = rollout.ids
    edited = [ids.index(agent) for agent in edit.agents]
    first_frame = present - HISTORY_STEPS
    for agent in edited:
        for step in (first_frame + np.flatnonzero(np.diff(rollout.valid[agent, first_frame:]))).tolist():
            as_logged = agent < len(log) and (log.valid[agent, step : step + 2] == (False, True)).all()
            if not as_logged and in_view(rollout, ego, agent, step + 1):
                return Refusal("entry_in_view", f"{ids[agent]} appears in plain view")
            if in_view(rollout, ego, agent, step):
                return Refusal("exit_in_view", f"{ids[agent]} vanishes in plain view")

    changed = _changed(log.poses, log.valid, rollout.poses, rollout.valid)
    is_vehicle = rollout.categories == Category.VEHICLE
    agent, step = _first_jump(rollout.poses, rollout.velocities, rollout.valid, changed, is_vehicle, ego)
    if agent >= 0:
        return Refusal("teleport", f"{ids[agent]} jumps at step {step}")

    strict = np.arange(len(rollout)) >= len(log)
    strict[[ego, *edited]] = True
    changed[ego, present - HISTORY_STEPS :] = True  # its body is not the logged vehicle's
    a, b = _first_overlap(
        rollout.poses, rollout.sizes_m, rollout.valid, changed, strict, log.poses, log.valid
    )
    if a >= 0:
        return Refusal("ego_contact" if ego in (a, b) else "overlap", f"{ids[a]} touches {ids[b]}")

    changed[ego, present:] = False  # the score judges the label
    for agent in np.flatnonzero(changed.any(axis=1) & is_vehicle).tolist():
        if _leaves_road(road_map, log, rollout, agent, changed[agent], edited):
            return Refusal("leaves_road", f"{ids[agent]} leaves the road")
    return None


def _leaves_road(
    road_map: RoadMap, log: Tracks, rollout: Tracks, agent: int, changed: np.ndarray, edited: Collection[int]
) -> bool:
    steps = np.flatnonzero(changed)
    on_road = road_map.on_road(rollout.poses[agent, steps])
    if on_road.all():
        return False
    if agent in edited:
        # One that was parked off the mapped road may join it, and must then stay.
        return agent >= len(log) or not on_road[-1] or not on_road[on_road.argmax() :].all()
    steps = steps[~on_road]
    if agent >= len(log):
        # One that the traffic model brought in may be parked beside the road.
        steps = steps[rollout.speeds(agent)[steps] > AT_REST_MPS]
    elif len(logged := log.poses[agent, log.valid[agent], :2]):
        # A reacting agent keeps to its logged way, mapped or not.
        apart_m = np.hypot(*(rollout.poses[agent, steps, None, :2] - logged).T).min(axis=0)
        steps = steps[apart_m > _ASTRAY_M]
        if log.valid[agent, steps].any():
            return True
        if not road_map.on_road(logged[-1:])[0]:
            return False
    return bool(len(steps)) and not _at_map_edge(road_map, rollout.poses[agent, steps[0]])


def _at_map_edge(road_map: RoadMap, pose: np.ndarray) -> bool:
    """Whether a lane ends nearby with no successor, as where a map is cropped."""
    lines = road_map.centerlines
    last_lanes = np.setdiff1d(np.arange(len(lines)), road_map.successor_links[:, 0])
    ends = lines.points[lines.offsets[last_lanes + 1] - 1]
    return bool((np.hypot(*(ends - pose[:2]).T) < _MAP_EDGE_M).any())


@kernel
def _changed(
    log_poses: np.ndarray, log_valid: np.ndarray, poses: np.ndarray, valid: np.ndarray
) -> np.ndarray:
    """(A, T): where an agent is present, and not as in the log."""
    changed = valid.copy()
    for agent in range(len(log_poses)):
        for t in range(poses.shape[1]):
            if log_valid[agent, t]:
                changed[agent, t] &= (
                    poses[agent, t, 0] != log_poses[agent, t, 0]
                    or poses[agent, t, 1] != log_poses[agent, t, 1]
                )
    return changed


@kernel
def _first_jump(
    poses: np.ndarray,
    velocities: np.ndarray,
    valid: np.ndarray,
    changed: np.ndarray,
    is_vehicle: np.ndarray,
    ego: int,
) -> tuple[int, int]:
    for agent in range(len(poses)):
        for t in range(1, poses.shape[1]):
            if not (changed[agent, t] and valid[agent, t - 1]):
                continue
            before, now = velocities[agent, t - 1], velocities[agent, t]
            dx = poses[agent, t, 0] - poses[agent, t - 1, 0] - (before[0] + now[0]) * STEP_S / 2
            dy = poses[agent, t, 1] - poses[agent, t - 1, 1] - (before[1] + now[1]) * STEP_S / 2
            if math.hypot(dx, dy) > _MOST_JUMP_M:
                return agent, t
            # A logged velocity may be noise, and so may the ego's up to its label.
            if not changed[agent, t - 1] or agent == ego:
                continue
            if math.hypot(now[0] - before[0], now[1] - before[1]) > _MOST_ACCELERATION_MPS2 * STEP_S:
                return agent, t
            turned_rad = abs(wrap_angle(poses[agent, t, 2] - poses[agent, t - 1, 2]))
            if is_vehicle[agent] and turned_rad > _MOST_YAW_RATE_RADPS * STEP_S:
                return agent, t
    return -1, -1


@kernel
def _first_overlap(
    poses: np.ndarray,
    sizes_m: np.ndarray,
    valid: np.ndarray,
    changed: np.ndarray,
    strict: np.ndarray,
    log_poses: np.ndarray,
    log_valid: np.ndarray,
) -> tuple[int, int]:
    """A pair that touches where one has changed. Unless one is `strict`, pairs that touch in the log may."""
    for a in range(len(poses)):
        if not changed[a].any():
            continue
        for b in range(len(poses)):
            touches = False
            for t in range(poses.shape[1]):
                touches = touches or (
                    changed[a, t] and valid[b, t] and a != b and agents_touch(poses, sizes_m, a, b, t)
                )
            if touches and not (strict[a] or strict[b]):
                for t in range(poses.shape[1]):
                    if log_valid[a, t] and log_valid[b, t] and agents_touch(log_poses, sizes_m, a, b, t):
                        touches = False
            if touches:
                return a, b
    return -1, -1
