"""Scores a planner on logged windows, and on the samples made from them."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import TypeVar

import numpy as np

from hardmile.engine.logs import read_sensor_frames
from hardmile.engine.planners import CheckedPlanner, PlannerError, Senses
from hardmile.engine.scene.conventions import POSE_STRIDE
from hardmile.engine.scene.scene import Scene
from hardmile.engine.scene.sensors import SensorFrames
from hardmile.engine.scene.snapshot import Snapshot
from hardmile.engine.scoring import PdmScorer
from hardmile.engine.shards import FailureRow
from hardmile.engine.storage import BadInput

from .diagnosis import Diagnosis, Failure, diagnose, fails, is_unsafe, sub_scores
from .unit import Control, Probed, ScoredPlan, Seed, Unit, Variant
from .windows import Window, logged_snapshot, tracked_windows

Subject = TypeVar("Subject", Variant, Control)


def mine(
    unit: Unit, scene: Scene, planner: CheckedPlanner, batch_size: int, stand_ins: bool, seed: int
) -> None:
    """Gives the Unit a seed for every window that the human drives well, and a row for each failure."""
    declared, counts = planner.declared, unit.record.counts
    _check_sensors(unit, scene, declared)
    windows = _well_driven(scene, stand_ins and not declared.sensors, counts)
    while batch := list(islice(windows, batch_size)):
        observations = [
            snapshot.observation(_logged_frames(scene, window, declared)) for window, snapshot, *_ in batch
        ]
        plans = planner.plan(observations, seed, scene.id, batch[0][0])
        for (window, snapshot, scorer, logged_plan), plan in zip(batch, plans, strict=True):
            if isinstance(plan, PlannerError):
                unit.reject("mine", "planner_error", plan.cause, window)
                continue
            counts["windows_planned"] += 1
            scored, diagnosis = _judge(snapshot, scorer, plan)
            unit.seeds.append(Seed(window, diagnosis))
            if diagnosis.kind is not Failure.NONE:
                unit.record.failure_kinds[diagnosis.kind.value] += 1
                unit.failures.append(
                    FailureRow(
                        scene.id,
                        scene.tracks.ids[window.ego],
                        window.step,
                        diagnosis.kind.value,
                        diagnosis.agent,
                        scored.pdms,
                        scored.scores,
                        plan,
                        logged_plan,
                    )
                )


def probe(unit: Unit, planner: CheckedPlanner, batch_size: int, seed: int) -> None:
    """Records what the planner does on each variant, and drops those for which it gives no plan."""

    def plans_for(subjects: Mapping[Subject, str]) -> dict[Subject, np.ndarray | PlannerError]:
        """A batch is seeded by the key of its first."""
        plans, left = [], iter(subjects)
        while batch := list(islice(left, batch_size)):
            observations = [
                s.snapshot.observation(_declared_frames(s.frames, planner.declared)) for s in batch
            ]
            plans += planner.plan(observations, seed, subjects[batch[0]])
        return dict(zip(subjects, plans, strict=True))

    plans = plans_for({variant: variant.id for variant in unit.variants})
    unedited = {
        control: plan if isinstance(plan, PlannerError) else _fails_on(control.snapshot, plan)
        for control, plan in plans_for({v.control: v.id for v in unit.variants if v.control}).items()
    }
    for variant, plan in plans.items():
        on_control = unedited[variant.control] if variant.control else False
        if isinstance(plan, PlannerError) or isinstance(on_control, PlannerError):
            cause = next(outcome.cause for outcome in (plan, on_control) if isinstance(outcome, PlannerError))
            unit.reject("probe", "planner_error", cause, variant.seed.window, edit=variant.edit.name)
        else:
            variant.probe = _probed(variant, plan, on_control)
    unit.variants = [variant for variant in unit.variants if variant.probe]


def _fails_on(snapshot: Snapshot, plan: np.ndarray) -> bool:
    return _judge(snapshot, PdmScorer(**snapshot.scoring_scene()), plan)[1].kind is not Failure.NONE


def _probed(variant: Variant, plan: np.ndarray, fails_unedited: bool) -> Probed:
    scored, diagnosis = _judge(variant.snapshot, variant.scorer, plan)
    if fails_unedited or diagnosis.kind is Failure.NO_PROGRESS or diagnosis.agent not in variant.edit.agents:
        return Probed(scored, diagnosis, by_edit=False, only_by_edit=False, fails_unedited=fails_unedited)
    objects = variant.snapshot.scoring_objects()
    # Step 0 stays, so that PDM-Closed is not planned again; nothing touches the ego then.
    objects["valid"][np.isin(variant.snapshot.agents.ids, variant.edit.agents), 1:] = False
    without = variant.scorer.with_objects(**objects).score(plan[None])
    return Probed(scored, diagnosis, by_edit=True, only_by_edit=not is_unsafe(without, 0))


def _judge(snapshot: Snapshot, scorer: PdmScorer, plan: np.ndarray) -> tuple[ScoredPlan, Diagnosis]:
    scores = scorer.score(plan[None])
    return ScoredPlan(plan, float(scores.pdms[0]), sub_scores(scores, 0)), diagnose(snapshot, scores, 0)


def _well_driven(
    scene: Scene, stand_ins: bool, counts: Counter[str]
) -> Iterator[tuple[Window, Snapshot, PdmScorer, np.ndarray]]:
    for window in tracked_windows(scene, stand_ins):
        if (logged := logged_snapshot(scene, window)) is None:
            continue
        snapshot, logged_plan = logged
        scorer = PdmScorer(**snapshot.scoring_scene())
        counts["windows"] += 1
        if _is_tracking_noise(snapshot) or fails(scorer.score(logged_plan[None]), 0):
            counts["windows_human_fails"] += 1
        else:
            yield window, snapshot, scorer, logged_plan


def _is_tracking_noise(snapshot: Snapshot) -> bool:
    """No car slides or lurches like this, and a planner that believes it is not to blame."""
    _, slip_mps, acceleration_mps2, _ = np.abs(snapshot.ego_history[:, 3:]).T
    return bool(slip_mps[-1] > 0.8 or slip_mps.max() > 1.5 or acceleration_mps2[-1] > 6.0)


def _check_sensors(unit: Unit, scene: Scene, declared: Senses) -> None:
    logged = {file.sensor for file in scene.sensors.files} if scene.sensors else set()
    if missing := sorted(set(declared.sensors) - logged):
        present = ", ".join(sorted(logged)) or "no sensor files"
        cause = f"the planner needs {', '.join(missing)}; this log has {present}"
        raise BadInput(unit.entry.file, cause, "no_sensor")


def _logged_frames(scene: Scene, window: Window, declared: Senses) -> SensorFrames | None:
    if not declared.sensors:
        return None
    steps = [window.step - POSE_STRIDE * back for back in reversed(range(declared.sensor_frames))]
    return read_sensor_frames(scene, steps, window.step, declared.sensors)


def _declared_frames(frames: SensorFrames, declared: Senses) -> SensorFrames:
    times_s = sorted({frame.time_s for frame in frames.cameras})[-declared.sensor_frames :]
    return SensorFrames(
        tuple(f for f in frames.cameras if f.camera.name in declared.sensors and f.time_s in times_s),
        tuple(f for f in frames.lidars if f.lidar.name in declared.sensors and f.time_s in times_s),
    )
