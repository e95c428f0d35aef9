"""The Muon optimiser (Jordan et al., 2024), with updates scaled to the size of AdamW's (Liu et al., 2025)."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.95
_QUINTIC = (3.4445, -4.7750, 2.0315)
_ITERATIONS = 5


class Muon(torch.optim.Optimizer):
    """torch's own always works in bfloat16, which takes 20 times as long on a CPU that lacks it."""

    def __init__(self, matrices: Iterable[Tensor], weight_decay: float) -> None:
        super().__init__(matrices, {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,), by_shape = self.param_groups, defaultdict(list)
        for matrix in group["params"]:
            if matrix.grad is not None:
                by_shape[matrix.shape].append(matrix)
                if matrix not in self.state:
                    self.state[matrix]["momentum"] = torch.zeros_like(matrix)
        for shape, matrices in by_shape.items():
            gradients, momenta = [m.grad for m in matrices], [self.state[m]["momentum"] for m in matrices]
            torch._foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
            nesterov = torch.stack(torch._foreach_lerp(gradients, momenta, _MOMENTUM)).flatten(2)
            updates = _orthogonalised(nesterov).reshape(-1, *shape).contiguous().unbind()
            torch._foreach_mul_(matrices, 1 - group["lr"] * group["weight_decay"])
            torch._foreach_sub_(matrices, updates, alpha=group["lr"] * 0.2 * max(nesterov.shape[1:]) ** 0.5)


def _orthogonalised(matrices: Tensor) -> Tensor:
    """Brings all singular values near 1, by Newton-Schulz iterations."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalised(matrices.mT).mT
    (a, b, c), x = _QUINTIC, matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
