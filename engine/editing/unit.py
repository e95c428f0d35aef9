"""The piece of work that passes through a job's stages."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from hardmile.engine.logs import LogEntry
from hardmile.engine.scene.constraints import Constraint
from hardmile.engine.scene.scene import Scene
from hardmile.engine.scene.sensors import SensorFrames
from hardmile.engine.scene.snapshot import Snapshot
from hardmile.engine.scene.tracks import Tracks
from hardmile.engine.scoring import PdmScorer
from hardmile.engine.shards import FailureRow, Quality, Reject, SubScores, UnitRecord
from hardmile.engine.storage import BadInput

from .diagnosis import Diagnosis
from .references import Reference
from .windows import Window

Outlines = dict[tuple[str, int, str], list[np.ndarray]]  # of samples, by ego, window step and kind of edit


@dataclass(frozen=True)
class Edit:
    name: str
    constraints: tuple[Constraint, ...]
    swapped: tuple[str, ...] = ()  # agents that get another look
    references: tuple[tuple[str, Reference], ...] = ()  # for some of those, and for entering agents

    @property
    def agents(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(constraint.agent for constraint in self.constraints))

    @property
    def named(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.agents + self.swapped))


UNEDITED = Edit("unedited", ())


@dataclass(frozen=True)
class Refusal:
    reason: str  # a fixed key that summaries count by
    cause: str


@dataclass(frozen=True)
class Seed:
    """A mined window, from which variants are made."""

    window: Window
    diagnosis: Diagnosis


@dataclass(frozen=True, eq=False)
class ScoredPlan:
    trajectory: np.ndarray  # (8, 3)
    pdms: float
    scores: SubScores


@dataclass(frozen=True, eq=False)
class Probed:
    """What the planner does on a variant."""

    plan: ScoredPlan
    diagnosis: Diagnosis
    by_edit: bool  # its first fault is to hit, crowd or cut off an edited agent
    only_by_edit: bool  # and without the edited agents, the same plan is safe and on the road
    fails_unedited: bool = False  # it fails on the variant's control too, so the edit gets no credit


@dataclass(eq=False)
class Control:
    """A logged window, to be rendered as its variants are."""

    present_step: int
    snapshot: Snapshot
    frames: SensorFrames = field(default_factory=SensorFrames)


@dataclass(eq=False)
class Variant:
    """An edited window with a verified label, on its way to becoming a sample."""

    id: str
    seed: Seed
    edit: Edit
    present_step: int  # in the source scene
    snapshot: Snapshot
    scorer: PdmScorer  # of that snapshot
    rollout: Tracks  # in the world frame, from the window's first step
    label: ScoredPlan
    maneuver: str
    probe: Probed | None = None
    frames: SensorFrames = field(default_factory=SensorFrames)
    renderer: str = "none"
    renderer_weights: str = ""
    control: Control | None = None


@dataclass(eq=False)
class Earlier:
    """What this scene's earlier Units gave, as far as this one must know."""

    outlines: Outlines = field(default_factory=dict)
    kinds: Counter[str] = field(default_factory=Counter)
    mined: bool = False

    @classmethod
    def after(cls, records: Sequence[UnitRecord], outlines: Outlines) -> Self:
        kinds = sum((record.sample_kinds for record in records), Counter[str]())
        return cls(outlines, kinds, mined=any(not record.skipped for record in records))


@dataclass(eq=False)
class Unit:
    """One visit to one scene, for a bounded number of samples. Stages fill it in; none splits or drops it."""

    entry: LogEntry
    record: UnitRecord
    earlier: Earlier = field(default_factory=Earlier)
    scene: Scene | None = None  # None until read, and again once skipped
    seeds: list[Seed] = field(default_factory=list)
    failures: list[FailureRow] = field(default_factory=list)
    variants: list[Variant] = field(default_factory=list)
    rejects: list[Reject] = field(default_factory=list)
    quality: list[Quality] = field(default_factory=list)

    @property
    def key(self) -> tuple[str, int]:
        return self.record.scene, self.record.visit

    def reject(
        self, stage: str, reason: str, cause: str = "", window: Window | None = None, **more: Any
    ) -> None:
        if window is not None and self.scene is not None:
            more |= {"source_ego": self.scene.tracks.ids[window.ego], "window_step": window.step}
        self.rejects.append(Reject(self.record.scene, stage, reason, cause, **more))
        self.record.rejected[reason] += 1

    def skip(self, stage: str, error: BadInput) -> None:
        """Drops all that was made from the scene, and leaves one row that says why."""
        record = self.record
        self.record = UnitRecord(
            record.scene, record.visit, record.quota, record.fingerprint, skipped=error.reason
        )
        self.scene, self.seeds, self.failures, self.variants, self.rejects = None, [], [], [], []
        self.reject(stage, error.reason, error.cause, file=error.file)
