"""The paper's AdamW for weights that are trained, sharded over the ranks, and Muon for new ones."""

from typing import Any, Protocol

import torch
from torch import Tensor, nn

from hardmile.engine.learning import Muon, Rank, ZeroOptimiser

from .presets import Stage

WEIGHT_DECAY = 5e-2
EPSILON = 1e-10
MOST_NORM = 0.05

_FALLING_SHARE = 0.6  # of the steps, from scratch


class Optimiser(Protocol):
    def step(self, loss: Tensor, rate_share: float) -> None: ...

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any]) -> None: ...


def rate_share(stage: Stage, step: int) -> float:
    falling = (1 - step / stage.steps) / _FALLING_SHARE if stage.from_scratch else 1.0
    return min((step + 1) / stage.warm_up_steps, falling, 1.0)


def optimiser_for(module: nn.Module, stage: Stage, rank: Rank) -> Optimiser:
    if stage.from_scratch:
        matrices = [each for each in module.parameters() if each.ndim > 1 and min(each.shape[:2]) > 8]
        others = [each for each in module.parameters() if not any(each is matrix for matrix in matrices)]
        adam = torch.optim.AdamW(others, stage.rate, (0.9, 0.99), weight_decay=0.0, fused=True)
        muon = Muon(matrices, WEIGHT_DECAY)
        muon.param_groups[0]["lr"] = stage.rate
        return _Replicated(module, [adam, muon], rank, 1.0)
    groups: dict[float, list[Tensor]] = {}
    for name, parameter in module.named_parameters():
        acts = name.startswith("action_") or ".prope." in name
        groups.setdefault(stage.action_rate if acts else stage.rate, []).append(parameter)
    rated = [{"params": parameters, "lr": rate} for rate, parameters in groups.items()]
    adam = torch.optim.AdamW(rated, eps=EPSILON, weight_decay=WEIGHT_DECAY, fused=True)
    if rank.count > 1:
        return ZeroOptimiser(module, adam, rank, MOST_NORM)
    return _Replicated(module, [adam], rank, MOST_NORM)


class _Replicated:
    """Every rank holds all of the state."""

    def __init__(
        self, module: nn.Module, parts: list[torch.optim.Optimizer], rank: Rank, most_norm: float
    ) -> None:
        self._parameters, self._parts = list(module.parameters()), parts
        self._rank, self._most_norm = rank, most_norm
        self._rates = [group["lr"] for part in parts for group in part.param_groups]

    def step(self, loss: Tensor, rate_share: float) -> None:
        loss.backward()
        self._rank.average_gradients(self._parameters)
        nn.utils.clip_grad_norm_(self._parameters, self._most_norm)
        for group, rate in zip(
            (g for part in self._parts for g in part.param_groups), self._rates, strict=True
        ):
            group["lr"] = rate * rate_share
        for part in self._parts:
            part.step()
            part.zero_grad()

    def state_dict(self) -> dict[str, Any]:
        return {"parts": [part.state_dict() for part in self._parts]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for part, own in zip(self._parts, state["parts"], strict=True):
            part.load_state_dict(own)
