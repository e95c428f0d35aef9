"""All that a run needs to go on, in one file; and one more for each rank, if a part is sharded."""

import io
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from hardmile.engine.storage import Folder, HardmileError, raise_if_fault

CHECKPOINT_FILE = "checkpoint.pt"
OWN = "own"  # the key of the part of a recipe's state that differs from rank to rank
_FORMAT = 1
_SHARES = "checkpoint-shares"


@dataclass(frozen=True)
class Report:
    step: int  # optimiser steps done
    steps: int  # in the whole run
    seconds: float  # spent on them
    losses: dict[str, float]  # means over the ranks, and over the steps since the last report


@dataclass(frozen=True)
class Checkpoint:
    state: dict[str, Any]  # the recipe's; under OWN is None, until a rank loads its own share
    ranks: int
    history: list[Report]

    @property
    def step(self) -> int:
        return self.history[-1].step


def save_checkpoint(folder: Folder, checkpoint: Checkpoint) -> None:
    content = vars(checkpoint) | {"format": _FORMAT, "history": [vars(r) for r in checkpoint.history]}
    _write(folder, CHECKPOINT_FILE, content)
    shares, kept = folder / _SHARES, {_share_name(checkpoint.step, rank) for rank in range(checkpoint.ranks)}
    if folder.has(_SHARES):
        shares.remove_partials()
        for name in set(shares.names()) - kept:
            shares.remove(name)


def save_share(folder: Folder, rank: int, step: int, share: Any) -> None:
    """It counts only once the checkpoint of that step is saved."""
    _write(folder / _SHARES, _share_name(step, rank), share)


def _write(folder: Folder, name: str, content: Any) -> None:
    with folder.publish(name) as stream:
        try:
            torch.save(content, stream)
        except RuntimeError as error:
            raise_if_fault(error.__context__ or error)  # torch hides a full disk behind an error of its own
            raise


def _share_name(step: int, rank: int) -> str:
    return f"step-{step}-rank-{rank}.pt"


def load_checkpoint(folder: Folder, rank: int | None = None) -> Checkpoint | None:
    """None if the folder has none. With `rank`, that rank's share too. Loading runs no stored code."""
    if not folder.has(CHECKPOINT_FILE):
        return None
    with _blaming(folder, CHECKPOINT_FILE):
        content = _read(folder, CHECKPOINT_FILE)
        if content["format"] > _FORMAT:
            raise HardmileError(f"{folder / CHECKPOINT_FILE} is from a newer Hardmile; upgrade to resume it")
        checkpoint = Checkpoint(content["state"], content["ranks"], [Report(**r) for r in content["history"]])
    if rank is not None and rank < checkpoint.ranks and OWN in checkpoint.state:
        name = f"{_SHARES}/{_share_name(checkpoint.step, rank)}"
        with _blaming(folder, name):
            checkpoint.state[OWN] = _read(folder, name)
    return checkpoint


def _read(folder: Folder, name: str) -> Any:
    return torch.load(io.BytesIO((folder / name).read()), map_location="cpu", weights_only=True)


@contextmanager
def _blaming(folder: Folder, name: str) -> Iterator[None]:
    remedy = f"delete {'it' if name == CHECKPOINT_FILE else folder / CHECKPOINT_FILE} to train from the start"
    try:
        yield
    except FileNotFoundError as error:
        raise HardmileError(f"{folder / name} is absent; {remedy}") from error
    except (pickle.UnpicklingError, EOFError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise HardmileError(f"{folder / name} is damaged, or not Hardmile's; {remedy}") from error
