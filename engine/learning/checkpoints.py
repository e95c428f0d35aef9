"""All that a run needs to go on, in one file."""

import io
import pickle
from dataclasses import dataclass
from typing import Any

import torch

from hardmile.engine.storage import Folder, HardmileError

CHECKPOINT_FILE = "checkpoint.pt"
_FORMAT = 1


@dataclass(frozen=True)
class Report:
    step: int  # optimiser steps done
    steps: int  # in the whole run
    seconds: float  # spent on them
    losses: dict[str, float]  # means over the ranks, and over the steps since the last report


@dataclass(frozen=True)
class Checkpoint:
    state: dict[str, Any]  # the recipe's
    ranks: int
    history: list[Report]

    @property
    def step(self) -> int:
        return self.history[-1].step


def save_checkpoint(folder: Folder, checkpoint: Checkpoint) -> None:
    content = vars(checkpoint) | {"format": _FORMAT, "history": [vars(r) for r in checkpoint.history]}
    with folder.publish(CHECKPOINT_FILE) as stream:
        torch.save(content, stream)


def load_checkpoint(folder: Folder) -> Checkpoint | None:
    """None if the folder has none. Loading runs no code from the file."""
    if not folder.has(CHECKPOINT_FILE):
        return None
    with folder.open(CHECKPOINT_FILE) as stream:
        data = io.BytesIO(stream.read())
    try:
        content = torch.load(data, map_location="cpu", weights_only=True)
        if content["format"] > _FORMAT:
            raise HardmileError(f"{folder / CHECKPOINT_FILE} is from a newer Hardmile; upgrade to resume it")
        return Checkpoint(content["state"], content["ranks"], [Report(**r) for r in content["history"]])
    except (pickle.UnpicklingError, EOFError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise HardmileError(
            f"{folder / CHECKPOINT_FILE} is damaged, or not Hardmile's; delete it to train from the start"
        ) from error
