"""The stages of a job. Each states its resources, sets up once, and then works on one Unit at a time."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import ClassVar, Generic, TypeVar

import pyarrow as pa

from hardmile.engine.editing.bounds import AnyBounds
from hardmile.engine.editing.framing import render_variants
from hardmile.engine.editing.mining import mine, probe
from hardmile.engine.editing.proposals import Editor
from hardmile.engine.editing.rows import rows_of
from hardmile.engine.editing.selection import select
from hardmile.engine.editing.unedited import add_unedited
from hardmile.engine.editing.unit import UNEDITED, Unit
from hardmile.engine.editing.variation import vary
from hardmile.engine.planners import CheckedPlanner
from hardmile.engine.scene.protocols import Renderer, TrafficModel
from hardmile.engine.scene.scene import Scene
from hardmile.engine.shards import RunFolder, UnitRecord
from hardmile.engine.storage import BadInput

Model = TypeVar("Model")


@dataclass(frozen=True)
class Needs:
    role: str = "other"  # the key under `cluster` that sizes its pool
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
    needs: Needs = field(default=Needs(), kw_only=True)

    def applies_to(self, scene: Scene) -> bool:
        return True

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
    bounds: Callable[[Scene], AnyBounds | None] | None = None  # for scenes that get lifelike frames
    unedited_share: float = 0.0

    def work(self, unit: Unit, scene: Scene) -> int:
        traffic = self.traffic.model
        if self.bounds and (bounds := self.bounds(scene)):
            share = self.unedited_share
            vary(unit, scene, self.editor, traffic, self.oversample * (1 - share), self.seed, bounds)
            add_unedited(unit, scene, bounds, traffic, share, self.seed)
        else:
            vary(unit, scene, self.editor, traffic, self.oversample, self.seed)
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
    unedited_share: float = 0.0

    def work(self, unit: Unit, scene: Scene) -> int:
        offered = len(unit.variants)
        select(unit, self.unedited_share)
        return offered


@dataclass
class Render(Stage):
    name = "render"
    renderer: Resident[Renderer]
    renderer_name: str
    frames: int
    skips_pictured: bool = False

    def applies_to(self, scene: Scene) -> bool:
        return not (self.skips_pictured and scene.pictured)

    def work(self, unit: Unit, scene: Scene) -> int:
        if unit.variants:
            render_variants(unit, scene, self.renderer.model.open(scene), self.renderer_name, self.frames)
        return len(unit.variants)


def read(unit: Unit, for_planning: bool = True) -> None:
    def load() -> int:
        unit.record.fingerprint = unit.entry.fingerprint()
        unit.scene = unit.entry.load(for_planning)
        return 1

    _guarded(unit, "read", load)


def run_stage(unit: Unit, stage: Stage) -> None:
    if (scene := unit.scene) is not None and stage.applies_to(scene):
        _guarded(unit, stage.name, partial(stage.work, unit, scene))


def _guarded(unit: Unit, stage: str, work: Callable[[], int]) -> None:
    """Times the work. Bad input skips the scene, and leaves one row that says why."""
    started = time.perf_counter()
    try:
        unit.record.stage_items[stage] = work()
    except BadInput as error:
        unit.skip(stage, error)
    unit.record.stage_seconds[stage] = time.perf_counter() - started


def pack(unit: Unit, run: RunFolder, traffic: str) -> pa.RecordBatch:
    """The Unit's rows, which it also counts in its record."""
    started, record = time.perf_counter(), unit.record
    first_samples = bool(unit.variants) and not unit.earlier.kinds.total()
    record.counts["unedited"] = sum(variant.edit == UNEDITED for variant in unit.variants)
    rows = rows_of(unit, traffic, keep_scene=first_samples or run.job == "ingest")
    for sample in rows["samples"]:
        record.sample_kinds[sample.failure] += 1
        record.counts["samples"] += 1
        record.counts["planner_still_fails"] += sample.planner_failure != "none"
        record.counts["planner_fails_by_edit"] += sample.planner_fails_by_edit
        record.counts["planner_fails_only_by_edit"] += sample.planner_fails_only_by_edit
        record.counts["planner_fails_unedited"] += sample.planner_fails_unedited
    packed = run.pack(rows)
    record.stage_items["commit"] = len(rows[run.tables[-1].name])
    record.stage_seconds["commit"] = time.perf_counter() - started
    return packed
