"""Training samples, and the folder that a run writes them to."""

from .reading import read_rollouts, read_rows, read_samples, scan
from .records import FAILURES, REJECTS, ROLLOUTS, EditedScene, FailureRow, Reject, UnitRecord
from .run_folder import RunFolder, ShardWriter
from .samples import SAMPLES, Sample, SubScores

__all__ = [
    "FAILURES",
    "REJECTS",
    "ROLLOUTS",
    "SAMPLES",
    "EditedScene",
    "FailureRow",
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
