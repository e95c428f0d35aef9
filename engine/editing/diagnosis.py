"""Why a plan fails."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from hardmile.engine.scene.conventions import EGO_LENGTH_M, REAR_AXLE_TO_CENTER_M
from hardmile.engine.scene.geometry import shift_forward, wrap_angle
from hardmile.engine.scene.paths import project, project_poses
from hardmile.engine.scene.snapshot import NOW, Snapshot
from hardmile.engine.scoring import Scores
from hardmile.engine.shards import SubScores

FRONT_FROM_REAR_AXLE_M = REAR_AXLE_TO_CENTER_M + EGO_LENGTH_M / 2

_LEAST_PROGRESS = 0.5
_CROSSING_RAD = np.radians(30)
_MOVING_MPS = 0.5
_IN_LANE_M = 2.5
_LEADER_M = 25.0


class Failure(StrEnum):
    COLLISION = "collision"
    UNSAFE_GAP = "unsafe_gap"
    FAILED_YIELD = "failed_yield"
    OFF_ROAD = "off_road"
    NO_PROGRESS = "no_progress"
    NONE = "none"


@dataclass(frozen=True)
class Diagnosis:
    kind: Failure
    agent: str = ""  # the id of the agent involved, if there is one


def is_unsafe(scores: Scores, plan: int) -> bool:
    return min(scores.nc[plan], scores.dac[plan], scores.ttc[plan]) < 1


def fails(scores: Scores, plan: int) -> bool:
    return is_unsafe(scores, plan) or scores.ep[plan] < _LEAST_PROGRESS


def sub_scores(scores: Scores, plan: int) -> SubScores:
    return SubScores(*(float(getattr(scores, name)[plan]) for name in SubScores.__dataclass_fields__))


def diagnose(snapshot: Snapshot, scores: Scores, plan: int) -> Diagnosis:
    """The first thing that goes wrong. Driving off the edge of the map is not the planner's fault."""
    states, off_road_step = scores.states[plan], int(scores.off_road_step[plan])
    leaves_map = off_road_step >= 0 and _is_past_the_route(snapshot, states[off_road_step])
    if off_road_step < 0 or leaves_map:
        off_road_step = len(states)

    hit, hit_step = int(scores.collision_agent[plan]), int(scores.collision_step[plan])
    crowded, crowded_step = int(scores.ttc_agent[plan]), int(scores.ttc_step[plan])
    # A collision begins when its agent is first too close.
    encounters = (
        (Failure.COLLISION, hit, hit_step, min(hit_step, crowded_step) if hit == crowded else hit_step),
        (Failure.UNSAFE_GAP, crowded, crowded_step, crowded_step),
    )
    for kind, agent, step, begins in encounters:
        if agent >= 0 and begins <= off_road_step:
            if _is_follower(snapshot, agent):  # a replayed follower runs into a plan that is too slow
                return Diagnosis(Failure.NO_PROGRESS, snapshot.agents.ids[agent])
            crosses = _crosses(snapshot, agent, step, states[step, 2])
            return Diagnosis(Failure.FAILED_YIELD if crosses else kind, snapshot.agents.ids[agent])
    if off_road_step < len(states):
        return Diagnosis(Failure.OFF_ROAD)
    if scores.ep[plan] < _LEAST_PROGRESS and not leaves_map:
        return Diagnosis(Failure.NO_PROGRESS, _leader(snapshot))
    return Diagnosis(Failure.NONE)


def _is_follower(snapshot: Snapshot, agent: int) -> bool:
    x, y, heading = snapshot.agents.poses[agent, NOW]
    return bool(snapshot.agents.valid[agent, NOW] and x < 0 and abs(y) < 1.8 and abs(heading) < _CROSSING_RAD)


def _leader(snapshot: Snapshot) -> str:
    """The id of the nearest agent close ahead on the route, if any."""
    agents, path = snapshot.agents, snapshot.route.path
    along_m, left_m, _ = project_poses(path, agents.poses[:, NOW]).T
    ahead_m = along_m - project(path, 0.0, 0.0)[0]
    near = np.flatnonzero(
        agents.valid[:, NOW] & (ahead_m > 0) & (ahead_m < _LEADER_M) & (np.abs(left_m) < 1.8)
    )
    return agents.ids[near[ahead_m[near].argmin()]] if len(near) else ""


def _is_past_the_route(snapshot: Snapshot, state: np.ndarray) -> bool:
    path = snapshot.route.path
    x, y = shift_forward(state[:3], FRONT_FROM_REAR_AXLE_M)[:2]
    s, offset_m = project(path, x, y)
    return s > path[-1, 3] - 1.0 and abs(offset_m) < _IN_LANE_M


def _crosses(snapshot: Snapshot, agent: int, step: int, ego_heading: float) -> bool:
    """Whether the agent is on its way across the ego's path, or turning into it, when they meet."""
    agents = snapshot.agents
    seen = NOW + np.flatnonzero(agents.valid[agent, NOW:])
    meeting = seen[np.abs(seen - NOW - step).argmin()]
    if agents.speeds(agent)[NOW : meeting + 1].max() < _MOVING_MPS:
        return False
    angles = np.abs(wrap_angle(agents.poses[agent, [seen[0], meeting], 2] - [0.0, ego_heading]))
    return bool(((angles > _CROSSING_RAD) & (angles < np.pi - _CROSSING_RAD)).any())
