"""One plain torch training loop, its checkpoints, and weights files. docs/training.md describes them."""

from .checkpoints import (
    CHECKPOINT_FILE,
    OWN,
    Checkpoint,
    Report,
    load_checkpoint,
    save_checkpoint,
    save_share,
)
from .loop import Diverged, Recipe, train
from .muon import Muon
from .rank import Rank
from .weights import WEIGHTS_FILE, Weights, load_weights, save_weights, weights_digest
from .zero import ZeroOptimiser, deepspeed_on

__all__ = [
    "CHECKPOINT_FILE",
    "OWN",
    "WEIGHTS_FILE",
    "Checkpoint",
    "Diverged",
    "Muon",
    "Rank",
    "Recipe",
    "Report",
    "Weights",
    "ZeroOptimiser",
    "deepspeed_on",
    "load_checkpoint",
    "load_weights",
    "save_checkpoint",
    "save_share",
    "save_weights",
    "train",
    "weights_digest",
]
