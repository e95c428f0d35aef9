"""A finished Unit as the rows of a run's tables, and back as far as a later Unit needs."""

import json
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import asdict, fields
from enum import Enum
from typing import Any

import numpy as np

from hardmile.engine.scene.snapshot import Snapshot
from hardmile.engine.shards import SAMPLES, EditedScene, Sample, scan
from hardmile.engine.storage import Folder
from hardmile.engine.world_model.renderer import Filmed

from .selection import outline
from .surroundings import FIRST_FRAME_S
from .templates import OPEN_SPAN_S
from .unit import Edit, Outlines, Unit, Variant


def rows_of(unit: Unit, traffic: str, keep_scene: bool) -> dict[str, Sequence[Any]]:
    return {
        "rejects": unit.rejects,
        "failures": unit.failures,
        "quality": unit.quality,
        "scenes": [unit.scene] if unit.scene and keep_scene else [],
        "rollouts": [_edited_scene(unit, variant) for variant in unit.variants],
        "samples": [_sample(unit, variant, traffic) for variant in unit.variants],
    }


def earlier_outlines(run: Folder, scenes: Collection[str]) -> dict[str, Outlines]:
    """By scene, the outlines of its committed samples, so that a later Unit repeats none of them."""
    outlines: dict[str, Any] = defaultdict(lambda: defaultdict(list))
    shape = ("world_from_ego", "trajectory", "agents", "edited_agents")
    key = ("source_ego", "window_step", "edit")
    for table in scan(run, SAMPLES, ["source_scene", *key, *shape], ("source_scene", scenes)):
        columns = {name: table[name].combine_chunks() for name in table.column_names}
        for row in range(len(table)):
            values = {
                name: SAMPLES.record.fields[name].unpack(column, row) for name, column in columns.items()
            }
            outlines[values["source_scene"]][tuple(values[name] for name in key)].append(
                outline(*(values[name] for name in shape))
            )
    return {scene: dict(found) for scene, found in outlines.items()}


def _edited_scene(unit: Unit, variant: Variant) -> EditedScene:
    window, present = variant.seed.window, np.flatnonzero(variant.rollout.valid.any(axis=1))
    ego = int(np.searchsorted(present, window.ego))
    return EditedScene(variant.id, unit.record.scene, window.first_step, ego, variant.rollout.take(present))


def _constraints_json(edit: Edit) -> str:
    def plain(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        return {k: v.name.lower() if isinstance(v, Enum) else v for k, v in pairs if v is not None}

    motions = [asdict(constraint, dict_factory=plain) for constraint in edit.constraints]
    span = {"start_s": FIRST_FRAME_S, "end_s": OPEN_SPAN_S}
    looks = {agent: {"identity": "swap"} for agent in edit.swapped}
    looks |= {agent: {"identity": "image", "image": image.digest} for agent, image in edit.references}
    return json.dumps(motions + [{"agent": agent, **span, **look} for agent, look in looks.items()])


def _sample(unit: Unit, variant: Variant, traffic: str) -> Sample:
    assert unit.scene is not None and variant.probe is not None
    scene, seed, planned, diagnosis = unit.scene, variant.seed, variant.probe.plan, variant.probe.diagnosis
    return Sample(
        **{field.name: getattr(variant.snapshot, field.name) for field in fields(Snapshot)},
        sample_id=variant.id,
        source_dataset=scene.dataset,
        source_drive=scene.drive,
        source_scene=scene.id,
        source_ego=scene.tracks.ids[seed.window.ego],
        window_step=seed.window.step,
        present_step=variant.present_step,
        failure=seed.diagnosis.kind.value,
        failure_agent=seed.diagnosis.agent,
        edit=variant.edit.name,
        constraints=_constraints_json(variant.edit),
        edited_agents=variant.edit.named,
        traffic=traffic,
        trajectory=variant.label.trajectory,
        trajectory_pdms=variant.label.pdms,
        trajectory_scores=variant.label.scores,
        maneuver=variant.maneuver,
        planner_trajectory=planned.trajectory,
        planner_pdms=planned.pdms,
        planner_scores=planned.scores,
        planner_failure=diagnosis.kind.value,
        planner_failure_agent=diagnosis.agent,
        planner_fails_by_edit=variant.probe.by_edit,
        planner_fails_only_by_edit=variant.probe.only_by_edit,
        planner_fails_unedited=variant.probe.fails_unedited,
        renderer=variant.renderer,
        renderer_weights=variant.renderer_weights,
        anchor_step=variant.frames.anchor_step if isinstance(variant.frames, Filmed) else -1,
        cameras=variant.frames.cameras,
        lidars=variant.frames.lidars,
        coverage=variant.frames.coverage,
        elevations_m=variant.frames.elevations_m,
    )
