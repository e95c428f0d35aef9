"""Training samples, and the folder that a run writes them to."""

from .reading import read_rollouts, read_rows, read_samples, scan
from .records import (
    FAILURES,
    QUALITY,
    REJECTS,
    ROLLOUTS,
    EditedScene,
    FailureRow,
    Quality,
    Reject,
    UnitRecord,
)
from .run_folder import RECONSTRUCTIONS, RunFolder, ShardWriter
from .samples import SAMPLES, Sample, SubScores

__all__ = [
    "FAILURES",
    "QUALITY",
    "RECONSTRUCTIONS",
    "REJECTS",
    "ROLLOUTS",
    "SAMPLES",
    "EditedScene",
    "FailureRow",
    "Quality",
    "Reject",
    "RunFolder",
    "Sample",
    "ShardWriter",
    "SubScores",
    "UnitRecord",
    "read_rollouts",
    "read_rows",
    "read_samples",
    "scan",
]
