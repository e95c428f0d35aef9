"""The stages of a job. Each states its resources, sets up once, and then works on one Unit at a time."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import ClassVar, Generic, TypeVar

import numpy as np

from hardmile.engine.editing.mining import mine, probe
from hardmile.engine.editing.proposals import Editor
from hardmile.engine.editing.rows import rows_of
from hardmile.engine.editing.selection import select
from hardmile.engine.editing.unit import Unit
from hardmile.engine.editing.variation import vary
from hardmile.engine.planners import CheckedPlanner
from hardmile.engine.scene.conventions import POSE_STRIDE, STEP_S
from hardmile.engine.scene.geometry import transform
from hardmile.engine.scene.protocols import Renderer, TrafficModel
from hardmile.engine.scene.road_map import Lights
from hardmile.engine.scene.scene import Scene
from hardmile.engine.scene.snapshot import NOW
from hardmile.engine.shards import RunFolder, UnitRecord
from hardmile.engine.storage import BadInput

Model = TypeVar("Model")


@dataclass(frozen=True)
class Resources:
    cpus: float = 1.0
    gpus: float = 0.0


@dataclass
class Resident(Generic[Model]):
    """A model that is built in the worker that first needs it. Stages in one worker share it."""

    build: Callable[[], Model]

    @cached_property
    def model(self) -> Model:
        return self.build()


@dataclass
class Stage:
    name: ClassVar[str]
    resources: Resources = field(default=Resources(), kw_only=True)

    def work(self, unit: Unit, scene: Scene) -> int:
        """Returns how many items it worked on."""
        raise NotImplementedError


@dataclass
class Mine(Stage):
    name = "mine"
    planner: Resident[CheckedPlanner]
    batch_size: int
    stand_ins: bool
    seed: int

    def work(self, unit: Unit, scene: Scene) -> int:
        # A later visit mines again to find its seeds, and must not count them twice.
        scratch = (
            Unit(unit.entry, UnitRecord(*unit.key, quota=0), scene=scene) if unit.earlier.mined else unit
        )
        mine(scratch, scene, self.planner.model, self.batch_size, self.stand_ins, self.seed)
        unit.seeds = scratch.seeds
        return scratch.record.counts["windows"]


@dataclass
class Simulate(Stage):
    name = "simulate"
    traffic: Resident[TrafficModel]
    editor: Editor
    oversample: float
    seed: int

    def work(self, unit: Unit, scene: Scene) -> int:
        vary(unit, scene, self.editor, self.traffic.model, self.oversample, self.seed)
        unit.record.counts["verified"] = len(unit.variants)
        return unit.record.counts["rollouts"]


@dataclass
class Probe(Stage):
    name = "probe"
    planner: Resident[CheckedPlanner]
    batch_size: int
    seed: int

    def work(self, unit: Unit, scene: Scene) -> int:
        probed = len(unit.variants)
        probe(unit, self.planner.model, self.batch_size, self.seed)
        return probed


@dataclass
class Select(Stage):
    name = "select"

    def work(self, unit: Unit, scene: Scene) -> int:
        offered = len(unit.variants)
        select(unit)
        return offered


@dataclass
class Render(Stage):
    name = "render"
    renderer: Resident[Renderer]
    renderer_name: str
    frames: int  # at 2 Hz, ending at the present

    def work(self, unit: Unit, scene: Scene) -> int:
        if not unit.variants:
            return 0
        opened = self.renderer.model.open(scene)
        offsets = POSE_STRIDE * np.arange(1 - self.frames, 1)
        times_s = [round(offset * STEP_S, 3) for offset in offsets.tolist()]
        for variant in unit.variants:
            snapshot, steps = variant.snapshot, NOW + offsets
            agents = snapshot.agents
            agents = replace(
                agents,
                poses=agents.poses[:, steps],
                velocities=agents.velocities[:, steps],
                valid=agents.valid[:, steps],
            )
            lights = scene.lights.during(variant.present_step - NOW, NOW + 1)
            variant.frames = opened.render(
                agents.transformed(snapshot.world_from_ego),
                Lights(lights.lanes, lights.states[:, steps]),
                transform(snapshot.world_from_ego, snapshot.ego_history[steps, :3]),
                times_s,
            )
            variant.renderer = self.renderer_name
        return len(unit.variants)


def read(unit: Unit) -> None:
    def load() -> int:
        unit.record.fingerprint = unit.entry.fingerprint()
        unit.scene = unit.entry.load()
        return 1

    _guarded(unit, "read", load)


def run_stages(unit: Unit, stages: Sequence[Stage]) -> None:
    for stage in stages:
        if (scene := unit.scene) is not None:
            _guarded(unit, stage.name, partial(stage.work, unit, scene))


def _guarded(unit: Unit, stage: str, work: Callable[[], int]) -> None:
    """Times the work. Bad input skips the scene, and leaves one row that says why."""
    started = time.perf_counter()
    try:
        unit.record.stage_items[stage] = work()
    except BadInput as error:
        unit.skip(stage, error)
    unit.record.stage_seconds[stage] = time.perf_counter() - started


def stash(unit: Unit, run: RunFolder, traffic: str) -> tuple[str, int]:
    """Leaves the Unit's rows for the driver to commit."""
    started, record = time.perf_counter(), unit.record
    first_samples = bool(unit.variants) and not unit.earlier.kinds.total()
    rows = rows_of(unit, traffic, keep_scene=first_samples or run.job == "ingest")
    for sample in rows["samples"]:
        record.sample_kinds[sample.failure] += 1
        record.counts["samples"] += 1
        record.counts["planner_still_fails"] += sample.planner_failure != "none"
        record.counts["planner_fails_by_edit"] += sample.planner_fails_by_edit
        record.counts["planner_fails_only_by_edit"] += sample.planner_fails_only_by_edit
    packed = run.pack(rows)
    record.stage_items["commit"] = len(rows[run.tables[-1].name])
    record.stage_seconds["commit"] = time.perf_counter() - started
    return run.stash(record, packed)
