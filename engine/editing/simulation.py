"""The one loop of traffic, expert and gates: from a batch of edits to verified variants."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field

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
from hardmile.engine.scene.route import Route, find_route
from hardmile.engine.scene.scene import Scene
from hardmile.engine.scene.snapshot import Snapshot, take_snapshot
from hardmile.engine.scene.tracks import Tracks
from hardmile.engine.scoring import PdmScorer

from .diagnosis import sub_scores
from .expert import Candidate, Guidance, search
from .label_gates import broken_rule, scores_well
from .read_back import ReadBack
from .rollout_gates import implausible
from .surroundings import Surroundings, way_ahead
from .unit import Edit, Refusal, ScoredPlan, Variant
from .windows import driven_plan, past_speed_mps, poses_from

_STEPS_TO_SHOW = 25  # how long after its last part starts an edit may take to show
_FORKS = 3
_WAITING_MPS = 1.0
_JUNCTION_AHEAD_M = np.arange(0.0, 15.0, 2.5)


@dataclass(eq=False)
class Attempt:
    """One edit of one window. It ends with an outcome."""

    around: Surroundings
    edit: Edit
    seed: int
    outcome: Variant | Refusal | None = None

    @property
    def request(self) -> RolloutRequest:
        window = self.around.seed.window
        return RolloutRequest(window.ego, window.step, self.edit.constraints, self.seed)


@dataclass(eq=False)
class _Draft:
    """An attempt with its past frozen, and the plans still to be tried."""

    attempt: Attempt
    row: int
    present: int  # in the rollout
    snapshot: Snapshot
    scorer: PdmScorer
    candidates: list[Candidate] = field(default_factory=list)


def simulate(scene: Scene, traffic: TrafficModel, attempts: Sequence[Attempt]) -> None:
    """Gives every attempt its outcome."""
    past = traffic.start(scene, [attempt.request for attempt in attempts])
    last_start = max(c.steps[0] for attempt in attempts for c in attempt.edit.constraints)
    future = past.fork(range(len(attempts)))
    future.step(_last_present(last_start) + FUTURE_STEPS)

    drafts = []
    for row, attempt in enumerate(attempts):
        refusal = future.refusals[row]
        draft = (
            Refusal("impossible_edit", refusal)
            if refusal
            else _draft(scene, attempt, row, future.tracks(row))
        )
        if isinstance(draft, Refusal):
            attempt.outcome = draft
        else:
            drafts.append(draft)

    past, step = past.fork([draft.row for draft in drafts]), 0
    for present in sorted({draft.present for draft in drafts}):
        past.step(present - step)
        _label(scene, past, {row: draft for row, draft in enumerate(drafts) if draft.present == present})
        later = [row for row, draft in enumerate(drafts) if draft.present > present]
        past, drafts, step = past.fork(later), [drafts[row] for row in later], present


def _last_present(last_start: int) -> int:
    return max((last_start + _STEPS_TO_SHOW) // POSE_STRIDE * POSE_STRIDE, HISTORY_STEPS)


def _draft(scene: Scene, attempt: Attempt, row: int, tracks: Tracks) -> _Draft | Refusal:
    """Picks the sample's present, and searches plans against the future in which the model drives the ego."""
    around, edit = attempt.around, attempt.edit
    ego, first_step = around.seed.window.ego, around.seed.window.first_step
    steps = _last_present(max(c.steps[0] for c in edit.constraints)) + FUTURE_STEPS + 1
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

    intended = _intended_poses(around, edit, tracks, present)
    route = find_route(scene.lanes, intended, past_speed_mps(tracks, ego, present))
    if route is None:
        return Refusal("ego_off_lane", "the ego is not on a lane at the sample's present")
    span = tracks.during(present - HISTORY_STEPS, SNAPSHOT_STEPS)
    snapshot = take_snapshot(scene, first_step + present, span, ego, route)
    scorer = PdmScorer(**snapshot.scoring_scene())
    way = way_ahead(rear_axle_from_center(intended), route)
    guidance = Guidance(way, driven_plan(span, ego), _human_wait(scene, log, ego, present, route))
    candidates = search(snapshot, scorer, scene.lanes, guidance, _FORKS)
    if isinstance(candidates, str):
        return Refusal("unsolvable", candidates)
    return _Draft(attempt, row, present, snapshot, scorer, candidates)


def _intended_poses(around: Surroundings, edit: Edit, tracks: Tracks, present: int) -> np.ndarray:
    """Where the ego means to go from the present: the logged way, unless the edit steers it."""
    window = around.seed.window
    steered = (
        c.action not in (None, MetaAction.STATIONARY) for c in edit.constraints if c.agent == around.ego_id
    )
    if any(steered):
        return poses_from(tracks, window.ego, present)
    pose, logged = (
        tracks.poses[window.ego, present],
        poses_from(around.scene.tracks, window.ego, window.first_step),
    )
    passed = np.hypot(*(logged[: present + FUTURE_STEPS, :2] - pose[:2]).T).argmin()
    return np.vstack([pose, logged[passed + 1 :]])


def _human_wait(
    scene: Scene, log: Tracks, ego: int, present: int, route: Route
) -> tuple[np.ndarray, int] | None:
    """Where the human is about to wait before a junction. Most logs omit the light or sign that was the cause."""
    if np.isin(route.lanes, scene.lights.lanes).any():
        return None
    waiting = np.flatnonzero((log.speeds(ego) < _WAITING_MPS)[present:] & log.valid[ego, present:])
    if not len(waiting) or waiting[-1] < 2 * POSE_STRIDE:
        return None
    front = shift_forward(log.poses[ego, present + waiting[-1]], log.sizes_m[ego, 0] / 2)
    ahead = front[:2] + np.outer(_JUNCTION_AHEAD_M, [np.cos(front[2]), np.sin(front[2])])
    return (front, int(waiting[-1])) if scene.map.intersections.covers(ahead).any() else None


def _label(scene: Scene, past: Rollout, drafts: dict[int, _Draft]) -> None:
    """Forks the traffic for each draft's best plan, then its next, until one passes with the others reacting."""
    while drafts:
        candidates = [draft.candidates.pop(0) for draft in drafts.values()]
        final = past.fork(list(drafts))
        motions = [
            _pinned(draft.snapshot, c.tracked) for draft, c in zip(drafts.values(), candidates, strict=True)
        ]
        final.step(FUTURE_STEPS, np.array(motions))
        for row, (draft, candidate) in enumerate(zip(drafts.values(), candidates, strict=True)):
            refusal = final.refusals[row]
            draft.attempt.outcome = (
                Refusal("impossible_edit", refusal)
                if refusal
                else _verify(scene, draft, candidate, final.tracks(row))
            )
        drafts = {k: d for k, d in drafts.items() if d.candidates and isinstance(d.attempt.outcome, Refusal)}


def _pinned(snapshot: Snapshot, tracked: np.ndarray) -> np.ndarray:
    """(50, 4) box-centre states in the world frame. The last second keeps the plan's curvature and braking."""
    states = np.empty((FUTURE_STEPS + 1, 4))
    states[: PLAN_STEPS + 1] = tracked
    x, y, heading, speed_mps = tracked[-1].tolist()
    curvature = wrap_angle(heading - tracked[-2, 2]) / max(tracked[-2, 3] * STEP_S, 0.05)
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
    scores = draft.scorer.with_objects(**snapshot.scoring_objects()).score(candidate.plan[None])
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
    return Variant(name, seed, edit, first_step + present, snapshot, tracks, label, candidate.maneuver)
