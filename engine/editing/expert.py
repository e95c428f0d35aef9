"""The expert: many candidate plans, scored against a draft of the future, the best few kept."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hardmile.engine.scene.conventions import PLAN_STEPS, POSE_STRIDE, STEP_S
from hardmile.engine.scene.geometry import center_from_rear_axle, invert, transform
from hardmile.engine.scene.lane_graph import LaneGraph
from hardmile.engine.scene.paths import project, project_poses
from hardmile.engine.scene.road_map import Light, Sign
from hardmile.engine.scene.snapshot import NOW, Snapshot, as_stored
from hardmile.engine.scoring import PdmScorer

from .diagnosis import FRONT_FROM_REAR_AXLE_M
from .label_gates import broken_rule, clearances_m, scores_well
from .maneuvers import WANTED_CLEARANCE_M, maneuver_paths
from .plan_search import crowding, drive

# What each kind of path costs; one point of PDMS is worth 0.06.
_MANEUVER_COSTS = {"follow": 0.0, "nudge": 0.3, "lane_change": 0.7, "bypass": 1.0}
_BLOCKING_COST = 1.5  # of entering a junction only to stop in it
_MOST_BRAKING_AFTER_MPS2 = 3.0
_LIMIT_MARGIN = 0.97  # the tracker overshoots a little


@dataclass(frozen=True, eq=False)
class Candidate:
    plan: np.ndarray  # (8, 3)
    tracked: np.ndarray  # (41, 4) rear-axle x, y, heading, speed
    maneuver: str


class Wait(NamedTuple):
    """The logged driver's stop before a junction."""

    front: np.ndarray  # (3,) in the world frame
    until_step: int


@dataclass(frozen=True, eq=False)
class Guidance:
    """What the log and the draft suggest, in the world frame."""

    way: np.ndarray  # the path that the ego was taking
    drafted_plan: np.ndarray  # (8, 3) the traffic model's own motion for the ego, in the ego frame
    wait: Wait | None
    steering: str | None  # the maneuver, if the edit fixes the ego's path
    pacing: bool  # whether the edit fixes the ego's speed, so that the drafted plan goes first


def search(
    snapshot: Snapshot, scorer: PdmScorer, lanes: LaneGraph, guidance: Guidance, most: int
) -> list[Candidate] | str:
    """Up to `most` different plans that pass the gates against the draft, best first; or why none does."""
    agents, ego = snapshot.agents, snapshot.ego_history[-1]
    ego_from_world = invert(snapshot.world_from_ego)
    limits, stops = _limits_and_stops(snapshot, guidance, ego_from_world)
    # Followers in the draft react to the drafted ego; they will react to the label instead.
    minded = ~((agents.poses[:, NOW, 0] < 0) & (np.abs(agents.poses[:, NOW, 1]) < 2.0) & agents.valid[:, NOW])
    plan_sets, crowded, maneuvers = list[np.ndarray](), [], list[str]()
    paths = maneuver_paths(snapshot, lanes, transform(ego_from_world, guidance.way), guidance.steering)
    for maneuver, path, obstacles, styles in paths:
        along = drive(path, ego, styles, obstacles, limits, stops)
        plan_sets.append(along if plan_sets else np.concatenate([guidance.drafted_plan[None], along]))
        crowded.append(
            crowding(path, plan_sets[-1], obstacles, minded & (maneuver in ("lane_change", "bypass")))
        )
        maneuvers += [maneuver] * len(plan_sets[-1])
    plans, (short_gap, braking_after_mps2) = as_stored(np.concatenate(plan_sets)), np.concatenate(crowded).T
    scores = scorer.score(plans)
    good = np.flatnonzero(scores_well(scores) & (braking_after_mps2 < _MOST_BRAKING_AFTER_MPS2))
    if not len(good):
        return "no plan scores well enough"

    states = scores.states[good]
    costs = 6.0 * (1.0 - scores.pdms[good]) - 0.04 * scores.progress_m[good] + _roughness(plans[good], ego)
    costs += 3.0 * short_gap[good] + 0.25 * braking_after_mps2[good] ** 2
    costs += [_MANEUVER_COSTS[maneuvers[k]] for k in good]
    costs += 2.5 * np.maximum(WANTED_CLEARANCE_M - clearances_m(snapshot, states, minded), 0.0)
    if not snapshot.map.intersections.covers(center_from_rear_axle(states[0, :1]))[0]:
        ends = center_from_rear_axle(states[:, -1])
        costs += _BLOCKING_COST * (snapshot.map.intersections.covers(ends) & (ends[:, 3] < 1.0))
    if guidance.pacing:
        costs[good == 0] = -np.inf

    found: list[Candidate] = []
    broken: Counter[str] = Counter()
    for k in good[np.argsort(costs, kind="stable")]:
        if any(np.abs(plans[k, :, :2] - other.plan[:, :2]).max() < 1.0 for other in found):
            continue
        rule = broken_rule(snapshot, plans[k], scores.states[k], minded, maneuvers[k] == "bypass")
        if rule or _passes_a_stop(snapshot, scores.states[k], stops):
            broken[rule or "no_stop"] += 1
            continue
        found.append(Candidate(plans[k], scores.states[k, :, :4], maneuvers[k]))
        if len(found) == most:
            break
    return found or f"every plan that scores well breaks a rule, most often {broken.most_common(1)[0][0]}"


def _roughness(plans: np.ndarray, ego: np.ndarray) -> np.ndarray:
    interval_s = POSE_STRIDE * STEP_S
    before = np.broadcast_to([[-ego[3] * interval_s, 0.0], [0.0, 0.0]], (len(plans), 2, 2))
    accelerations = np.diff(np.concatenate([before, plans[..., :2]], axis=1), 2, axis=1) / interval_s**2
    jerks = np.diff(accelerations, axis=1) / interval_s
    return 0.12 * (accelerations**2).sum(axis=2).mean(axis=1) + 0.06 * (jerks**2).sum(axis=2).mean(axis=1)


def _limits_and_stops(
    snapshot: Snapshot, guidance: Guidance, ego_from_world: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Speed limits and stop lines, by distance along the route, in the form that `drive` takes."""
    road, route, lights = snapshot.map, snapshot.route, snapshot.lights
    starts = np.zeros((len(route.lanes), 3))
    starts[:, :2] = road.centerlines.points[road.centerlines.offsets[route.lanes]]
    now_m = project(route.path, 0.0, 0.0)[0]
    limits, stops = [(-np.inf, route.speed_limit_mps * _LIMIT_MARGIN)], []
    for lane, ahead_m in zip(
        route.lanes.tolist(), project_poses(route.path, starts)[:, 0] - now_m, strict=True
    ):
        if ahead_m > 0 and not np.isnan(road.speed_limits_mps[lane]):
            limits.append((ahead_m - FRONT_FROM_REAR_AXLE_M, road.speed_limits_mps[lane] * _LIMIT_MARGIN))
        gap_m = ahead_m - FRONT_FROM_REAR_AXLE_M
        if gap_m < -0.5:
            continue
        red = np.flatnonzero((lights.states[lights.lanes == lane, NOW:] == Light.RED).any(axis=0))
        if len(red):
            stops.append((ahead_m, red[0], red[-1] + 1))
        has_stopped = gap_m < 4.0 and snapshot.ego_history[:, 3].min() < 0.7
        if road.signs[lane] == Sign.STOP and not has_stopped:
            stops.append((ahead_m, 0, PLAN_STEPS + 1))
    if guidance.wait is not None:
        front, until = guidance.wait
        stops.append((project(route.path, *transform(ego_from_world, front[:2]))[0] - now_m + 1.0, 0, until))
    return np.array(limits, float), np.array(stops, float).reshape(-1, 3)


def _passes_a_stop(snapshot: Snapshot, states: np.ndarray, stops: np.ndarray) -> bool:
    """Whether the front gets over a line that holds from the start."""
    if not len(stops):
        return False
    along_m = project_poses(snapshot.route.path, states)[:, 0]
    front_m = along_m - along_m[0] + FRONT_FROM_REAR_AXLE_M
    return any(
        since == 0 and front_m[: int(until)].max(initial=0.0) > line_m + 0.5 for line_m, since, until in stops
    )
