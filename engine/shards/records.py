"""What a run keeps beside its samples: edited scenes, mined failures, rejects, and each Unit's counts."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from hardmile.engine.scene.columns import tracks_column
from hardmile.engine.scene.scene import Scene
from hardmile.engine.scene.tracks import Tracks
from hardmile.engine.storage import TableFormat
from hardmile.engine.storage.columns import INTEGER, NUMBER, TEXT, Record

from .samples import PLAN, SUB_SCORES, SubScores


@dataclass(frozen=True, eq=False)
class EditedScene:
    """Every track of a sample's rollout, in the world frame, with the ego driving the label."""

    sample_id: str
    source_scene: str
    first_step: int  # in the source scene
    ego: int
    tracks: Tracks

    def on(self, source: Scene) -> Scene:
        """As a whole scene, with its source's map and lights."""
        lights = source.lights.during(self.first_step, self.tracks.steps)
        return replace(
            source, id=self.sample_id, tracks=self.tracks, ego=self.ego, lights=lights, sensors=None
        )


@dataclass(frozen=True, eq=False)
class FailureRow:
    """A logged window that the human drives well and the planner does not."""

    source_scene: str
    source_ego: str
    window_step: int
    failure: str
    failure_agent: str
    planner_pdms: float
    planner_scores: SubScores
    planner_trajectory: np.ndarray  # (8, 3)
    logged_trajectory: np.ndarray  # (8, 3)


@dataclass(frozen=True)
class Reject:
    """A scene that was skipped, a window that the planner could not plan, or an edit that was refused."""

    source_scene: str
    stage: str
    reason: str
    cause: str = ""
    file: str = ""
    source_ego: str = ""
    window_step: int = -1
    edit: str = ""


@dataclass(frozen=True)
class Quality:
    """How near a scene's reconstruction is to some of its pictures and sweeps."""

    source_scene: str
    folder: str  # in the run's reconstructions/
    part: str  # "train" or "holdout"
    pictures: int
    psnr: float
    ssim: float
    depth_error_m: float | None


@dataclass
class UnitRecord:
    """What one Unit did. A shard's footer lists these, and summaries add them up."""

    scene: str
    visit: int  # how many Units of this scene came before
    quota: int  # the most samples that it may give
    fingerprint: str = ""  # of the scene's input files
    skipped: str = ""  # the reason, if the scene was bad input
    counts: Counter[str] = field(default_factory=Counter)
    failure_kinds: Counter[str] = field(default_factory=Counter)
    sample_kinds: Counter[str] = field(default_factory=Counter)
    rejected: Counter[str] = field(default_factory=Counter)
    stage_items: Counter[str] = field(default_factory=Counter)
    stage_seconds: dict[str, float] = field(default_factory=dict)
    # How long each actor had waited for this Unit, by the stages that it then ran, as in "read mine".
    idle_seconds: dict[str, float] = field(default_factory=dict)

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Self:
        return cls(**{k: Counter(v) if isinstance(v, dict) else v for k, v in values.items()})  # type: ignore[arg-type]


ROLLOUTS = TableFormat(
    "rollouts",
    version=1,
    record=Record(
        EditedScene,
        sample_id=TEXT,
        source_scene=TEXT,
        first_step=INTEGER,
        ego=INTEGER,
        tracks=tracks_column(np.float64),
    ),
)
FAILURES = TableFormat(
    "failures",
    version=1,
    record=Record(
        FailureRow,
        source_scene=TEXT,
        source_ego=TEXT,
        window_step=INTEGER,
        failure=TEXT,
        failure_agent=TEXT,
        planner_pdms=NUMBER,
        planner_scores=SUB_SCORES,
        planner_trajectory=PLAN,
        logged_trajectory=PLAN,
    ),
)
QUALITY = TableFormat(
    "quality",
    version=1,
    record=Record(
        Quality,
        source_scene=TEXT,
        folder=TEXT,
        part=TEXT,
        pictures=INTEGER,
        psnr=NUMBER,
        ssim=NUMBER,
        depth_error_m=NUMBER,
    ),
)
REJECTS = TableFormat(
    "rejects",
    version=1,
    record=Record(
        Reject,
        source_scene=TEXT,
        stage=TEXT,
        reason=TEXT,
        cause=TEXT,
        file=TEXT,
        source_ego=TEXT,
        window_step=INTEGER,
        edit=TEXT,
    ),
)
