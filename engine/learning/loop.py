"""The training loop. A recipe owns the model, the data and the optimiser; this owns time and safety."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, Protocol

import torch

from hardmile.engine.storage import Folder, HardmileError

from .checkpoints import OWN, Checkpoint, Report
from .rank import Rank

_ALONE = Rank()


class Diverged(HardmileError):
    """A loss or a weight is not finite."""


class Recipe(Protocol):
    steps: int

    def step(self, step: int) -> dict[str, float]:
        """Takes optimiser step `step`, from 0, and returns losses. Data depend on seed, step and rank."""

    def state_dict(self) -> dict[str, Any]:
        """Tensors and plain values, the same on all ranks except under the key `OWN`."""

    def load_state_dict(self, state: dict[str, Any]) -> None: ...

    def export(self, folder: Folder, name: str) -> None:
        """Writes the weights file."""


def train(
    recipe: Recipe,
    rank: Rank = _ALONE,
    *,
    resume: Checkpoint | None = None,
    on_checkpoint: Callable[[Checkpoint], None] | None = None,
    on_share: Callable[[int, Any], None] | None = None,
    on_progress: Callable[[Report], None] | None = None,
    checkpoint_every_s: float = 30.0,
    report_every: int = 10,
) -> list[Report]:
    """Runs to `recipe.steps` and returns the whole history. Every rank calls it; rank 0 gets the callbacks.

    Ranks confer only every `report_every` steps and after the last, which is always checkpointed.
    If the state has an `OWN` part, each rank's `on_share` gets the step and that part before the checkpoint.
    """
    history = []
    if resume:
        if resume.ranks != rank.count:
            raise HardmileError(f"the checkpoint is of {resume.ranks} workers, and there are {rank.count}")
        if resume.state.get(OWN, ()) is None:
            raise HardmileError("the checkpoint is sharded; pass this rank's index to load_checkpoint")
        recipe.load_state_dict(resume.state)
        history = list(resume.history)
    done, earlier_s = (history[-1].step, history[-1].seconds) if history else (0, 0.0)
    started = saved = time.monotonic()
    while done < recipe.steps:
        span = range(done, min(done + report_every, recipe.steps))
        own = [(step, recipe.step(step)) for step in span]
        gathered = rank.gather((own, time.monotonic() - saved >= checkpoint_every_s))
        losses = _mean_losses([pair for pairs, _ in gathered for pair in pairs])
        done = span.stop
        history.append(Report(done, recipe.steps, earlier_s + time.monotonic() - started, losses))
        if done == recipe.steps or any(due for _, due in gathered):
            state = recipe.state_dict()
            # A finite loss can still have given infinite gradients.
            if not all(rank.gather(_is_finite(state))):
                raise _diverged(f"the model's state is not finite after step {done:,}")
            if on_checkpoint and OWN in state:
                if not on_share:
                    raise HardmileError("this recipe's state is sharded, so on_checkpoint needs on_share")
                rank.gather(on_share(done, state[OWN]))  # waits until every share is saved
                state = state | {OWN: None}
            if on_checkpoint and rank.index == 0:
                on_checkpoint(Checkpoint(state, rank.count, list(history)))
            saved = time.monotonic()
        if on_progress and rank.index == 0:
            on_progress(history[-1])
    return history


def _mean_losses(steps: list[tuple[int, dict[str, float]]]) -> dict[str, float]:
    values = defaultdict(list)
    for step, losses in sorted(steps, key=lambda pair: pair[0]):
        for name, value in losses.items():
            if not math.isfinite(value):
                raise _diverged(f"{name} is {value} at step {step + 1:,}")
            values[name].append(float(value))
    return {name: sum(each) / len(each) for name, each in values.items()}


def _is_finite(state: Any) -> bool:
    if isinstance(state, torch.Tensor):
        return bool(state.isfinite().all())
    if isinstance(state, Mapping):
        return all(map(_is_finite, state.values()))
    return not isinstance(state, list | tuple) or all(map(_is_finite, state))


def _diverged(cause: str) -> Diverged:
    return Diverged(
        f"training diverged: {cause}. No checkpoint was overwritten; try another seed, or other data"
    )
