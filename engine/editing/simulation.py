"""The one loop of traffic, expert and gates: from a batch of edits to verified variants."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hardmile.engine.scene.constraints import MetaAction, RolloutRequest
from hardmile.engine.scene.conventions import (
    FUTURE_STEPS,
    HISTORY_STEPS,
    PLAN_STEPS,
    POSE_STRIDE,
    SNAPSHOT_STEPS,
    STEP_S,
)
from hardmile.engine.scene.geometry import (
    center_from_rear_axle,
    rear_axle_from_center,
    shift_forward,
    transform,
    wrap_angle,
)
from hardmile.engine.scene.protocols import Rollout, TrafficModel
from hardmile.engine.scene.road_map import Light
from hardmile.engine.scene.route import Route, find_route
from hardmile.engine.scene.scene import Scene
from hardmile.engine.scene.snapshot import Snapshot, take_snapshot
from hardmile.engine.scene.tracks import Tracks
from hardmile.engine.scoring import PdmScorer

from .diagnosis import sub_scores
from .expert import Candidate, Guidance, Wait, search
from .label_gates import broken_rule, scores_well
from .read_back import ReadBack
from .rollout_gates import implausible
from .surroundings import Surroundings, way_ahead
from .unit import Edit, Refusal, ScoredPlan, Variant
from .windows import driven_plan, past_speed_mps, poses_from

_STEPS_TO_SHOW = 25  # how long after its last part starts an edit may take to show
_FORKS = 3
_BEYOND_THE_PLAN = ("overlap", "leaves_road", "edit_not_realised")  # which another plan hardly ever mends
_WAITING_MPS = 1.0
_JUNCTION_AHEAD_M = np.arange(0.0, 15.0, 2.5)
# What a label's path is called when the edit steers the ego.
_MANEUVERS: dict[MetaAction | None, str] = {
    **{action: "follow" for action in MetaAction if action is not MetaAction.STATIONARY},
    **dict.fromkeys((MetaAction.LANE_CHANGE_LEFT, MetaAction.LANE_CHANGE_RIGHT), "lane_change"),
    **dict.fromkeys((MetaAction.BYPASS_LEFT, MetaAction.BYPASS_RIGHT), "bypass"),
}


@dataclass(frozen=True, eq=False)
class Attempt:
    """One edit of one window."""

    around: Surroundings
    edit: Edit
    seed: int

    @property
    def request(self) -> RolloutRequest:
        window = self.around.seed.window
        return RolloutRequest(window.ego, window.step, self.edit.constraints, self.seed)


@dataclass(eq=False)
class _Draft:
    """An attempt with its past frozen, and the plans still to be tried."""

    attempt: Attempt
    present: int  # in the rollout
    snapshot: Snapshot
    scorer: PdmScorer
    candidates: list[Candidate]


def simulate(scene: Scene, traffic: TrafficModel, attempts: Sequence[Attempt]) -> list[Variant | Refusal]:
    """The outcome of each attempt."""
    if not attempts:
        return []
    future = traffic.start(scene, [attempt.request for attempt in attempts])
    presents, pasts, step = [_presents(attempt) for attempt in attempts], {}, 0
    for present in sorted(set().union(*presents)):
        future.step(present - step)
        rows = [row for row, own in enumerate(presents) if present in own]
        pasts[present], step = (rows, future.fork(rows)), present
    future.step(FUTURE_STEPS)

    outcomes: dict[int, Variant | Refusal] = {}
    drafts: dict[int, _Draft] = {}
    for row, (attempt, impossible) in enumerate(zip(attempts, future.refusals, strict=True)):
        draft = (
            Refusal("impossible_edit", impossible)
            if impossible
            else _draft(scene, attempt, future.tracks(row))
        )
        if isinstance(draft, Refusal):
            outcomes[row] = draft
        else:
            drafts[row] = draft

    for present, (rows, past) in pasts.items():
        due = {
            k: drafts[row] for k, row in enumerate(rows) if row in drafts and drafts[row].present == present
        }
        outcomes |= {rows[k]: outcome for k, outcome in _label(scene, past, due).items()}
    return [outcomes[row] for row in range(len(attempts))]


def _presents(attempt: Attempt) -> range:
    """The keyframes at which an edit may first show. Another agent's part cannot show before it starts."""
    constraints = attempt.edit.constraints
    first = max([HISTORY_STEPS, *(c.steps[0] for c in constraints if c.agent != attempt.around.ego_id)])
    last = max([HISTORY_STEPS, *(c.steps[0] + _STEPS_TO_SHOW for c in constraints)])
    return range(first // POSE_STRIDE * POSE_STRIDE, last + 1, POSE_STRIDE)


def _draft(scene: Scene, attempt: Attempt, tracks: Tracks) -> _Draft | Refusal:
    """Picks the sample's present, and searches plans against the future in which the model drives the ego."""
    around, edit = attempt.around, attempt.edit
    ego, first_step = around.seed.window.ego, around.seed.window.first_step
    steps = _presents(attempt)[-1] + FUTURE_STEPS + 1
    tracks, log = tracks.during(0, steps), scene.tracks.during(first_step, steps)
    present = ReadBack(scene.lanes, log, tracks, ego, edit).first_present()
    if present is None:
        return Refusal("cause_not_visible", "the edit does not show from the ego in time")
    if not tracks.valid[ego, : present + FUTURE_STEPS + 1].all():
        return Refusal("ego_absent", "the ego is not in the scene throughout")
    # Only the past is final; it is checked now to spare the search.
    so_far = tracks.during(0, present + 1)
    if refusal := implausible(scene.map, log.during(0, present + 1), so_far, ego, edit, present):
        return refusal

    own = [c for c in edit.constraints if c.agent == around.ego_id and c.steps[1] > present]
    steering = next((_MANEUVERS[c.action] for c in own if c.action in _MANEUVERS), None)
    pacing = any(c.speed is not None or c.action is MetaAction.STATIONARY for c in own)
    intended = _intended_poses(around, edit, tracks, present)
    route = find_route(scene.lanes, intended, past_speed_mps(tracks, ego, present))
    if route is None:
        return Refusal("ego_off_lane", "the ego is not on a lane at the sample's present")
    span = tracks.during(present - HISTORY_STEPS, SNAPSHOT_STEPS)
    snapshot = take_snapshot(scene, first_step + present, span, ego, route)
    scorer = PdmScorer(**snapshot.scoring_scene())
    way = way_ahead(rear_axle_from_center(intended), route)
    wait = _human_wait(scene, log, ego, present, first_step, route)
    guidance = Guidance(way, driven_plan(span, ego), wait, steering, pacing)
    candidates = search(snapshot, scorer, scene.lanes, guidance, _FORKS)
    if isinstance(candidates, str):
        return Refusal("unsolvable", candidates)
    return _Draft(attempt, present, snapshot, scorer, candidates)


def _intended_poses(around: Surroundings, edit: Edit, tracks: Tracks, present: int) -> np.ndarray:
    """Where the ego means to go from the present: the logged way, unless the edit steers it."""
    window = around.seed.window
    steered = (c.action in _MANEUVERS for c in edit.constraints if c.agent == around.ego_id)
    if any(steered):
        return poses_from(tracks, window.ego, present)
    pose, logged = (
        tracks.poses[window.ego, present],
        poses_from(around.scene.tracks, window.ego, window.first_step),
    )
    passed = np.hypot(*(logged[: present + FUTURE_STEPS, :2] - pose[:2]).T).argmin()
    return np.vstack([pose, logged[passed + 1 :]])


def _human_wait(
    scene: Scene, log: Tracks, ego: int, present: int, first_step: int, route: Route
) -> Wait | None:
    """Where the human is about to wait before a junction, for a light or sign that the log does not show."""
    waiting = np.flatnonzero((log.speeds(ego) < _WAITING_MPS)[present:] & log.valid[ego, present:])
    if not len(waiting) or waiting[-1] < 2 * POSE_STRIDE:
        return None
    front = shift_forward(log.poses[ego, present + waiting[-1]], log.sizes_m[ego, 0] / 2)
    ahead = front[:2] + np.outer(_JUNCTION_AHEAD_M, [np.cos(front[2]), np.sin(front[2])])
    lights = scene.lights.during(first_step + present, int(waiting[-1]) + 1)
    green = np.intersect1d(lights.lanes[(lights.states == Light.GREEN).all(axis=1)], route.lanes)
    if scene.map.outlines.take(green).covers(ahead).any() or not scene.map.intersections.covers(ahead).any():
        return None
    return Wait(front, int(waiting[-1]))


def _label(scene: Scene, past: Rollout, drafts: dict[int, _Draft]) -> dict[int, Variant | Refusal]:
    """Forks the traffic for each row's best plan, then its next, until one passes as the others react."""
    outcomes: dict[int, Variant | Refusal] = {}
    for rank in range(_FORKS):
        rows = [r for r in drafts if rank < len(drafts[r].candidates) and _may_mend(outcomes.get(r))]
        if not rows:
            break
        final = past.fork(rows)
        motions = [_pinned(drafts[row].snapshot, drafts[row].candidates[rank]) for row in rows]
        final.step(FUTURE_STEPS, np.array(motions))
        for fork, (row, impossible) in enumerate(zip(rows, final.refusals, strict=True)):
            if impossible:
                outcomes[row] = Refusal("impossible_edit", impossible)
            else:
                outcomes[row] = _verify(scene, drafts[row], drafts[row].candidates[rank], final.tracks(fork))
    return outcomes


def _may_mend(outcome: Variant | Refusal | None) -> bool:
    return outcome is None or (isinstance(outcome, Refusal) and outcome.reason not in _BEYOND_THE_PLAN)


def _pinned(snapshot: Snapshot, candidate: Candidate) -> np.ndarray:
    """(50, 4) world-frame box-centre states. The last second follows the plan's curve, and keeps braking."""
    tracked, (before, last) = candidate.tracked, candidate.plan[-2:]
    states = np.empty((FUTURE_STEPS + 1, 4))
    states[: PLAN_STEPS + 1] = tracked
    x, y, heading, speed_mps = tracked[-1].tolist()
    curvature = wrap_angle(last[2] - before[2]) / max(np.hypot(*(last - before)[:2]), 1.0)
    curvature += wrap_angle(last[2] - heading) / max(speed_mps, 5.0)  # undoes the tracker's error
    slowing_mps = max(tracked[-2, 3] - speed_mps, 0.0)
    for step in range(PLAN_STEPS + 1, FUTURE_STEPS + 1):
        moved_m = speed_mps * STEP_S
        x, y, heading = (
            x + moved_m * np.cos(heading),
            y + moved_m * np.sin(heading),
            heading + curvature * moved_m,
        )
        speed_mps = max(speed_mps - slowing_mps, 0.0)
        states[step] = x, y, heading, speed_mps
    return center_from_rear_axle(transform(snapshot.world_from_ego, states[1:]))


def _verify(scene: Scene, draft: _Draft, candidate: Candidate, tracks: Tracks) -> Variant | Refusal:
    """Puts a label through every gate, on exactly the numbers that its row will hold."""
    attempt, present = draft.attempt, draft.present
    seed, edit = attempt.around.seed, attempt.edit
    ego, first_step = seed.window.ego, seed.window.first_step
    snapshot = draft.snapshot.with_agents(tracks.during(present - HISTORY_STEPS, SNAPSHOT_STEPS), ego)
    scorer = draft.scorer.with_objects(**snapshot.scoring_objects())
    scores = scorer.score(candidate.plan[None])
    if not scores_well(scores)[0]:
        return Refusal("label_rescored_low", f"with the others reacting, {sub_scores(scores, 0)}")
    everyone = np.ones(len(snapshot.agents), bool)
    if rule := broken_rule(
        snapshot, candidate.plan, scores.states[0], everyone, candidate.maneuver == "bypass"
    ):
        return Refusal("label_breaks_rule", rule)
    log = scene.tracks.during(first_step, tracks.steps)
    if refusal := implausible(scene.map, log, tracks, ego, edit, present):
        return refusal
    if unmet := ReadBack(scene.lanes, log, tracks, ego, edit).unmet():
        return Refusal("edit_not_realised", unmet)
    label = ScoredPlan(candidate.plan, float(scores.pdms[0]), sub_scores(scores, 0))
    name = hashlib.sha256(repr((scene.id, attempt.request)).encode()).hexdigest()[:20]
    return Variant(
        name, seed, edit, first_step + present, snapshot, scorer, tracks, label, candidate.maneuver
    )
