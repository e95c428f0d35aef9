"""All that is learned is a table of rows of sixteen. A view borrows rows, and Adam moves only those."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np
import torch

from hardmile.engine.scene.compiled import kernel

from .raster.lanes import bits, least, load, magnitude, most, sqrt, store
from .raster.layout import COLUMNS, STRIDE

_BETA_1, _BETA_2 = 0.9, 0.99  # a row's first step is then one rate long, so no bias needs correcting
_EPSILON = 1e-5  # losses are sums over pixels

Columns = int | slice


def columns(default: float, *pairs: tuple[Columns, float]) -> torch.Tensor:
    row = torch.full((COLUMNS,), default)
    for where, value in pairs:
        row[where] = value
    return row


@dataclass(frozen=True, eq=False)
class Rule:
    """How Adam treats each column (16,) of a table."""

    rates: torch.Tensor
    per_stride: torch.Tensor = field(default_factory=lambda: columns(0.0))  # times the row's STRIDE
    low: torch.Tensor = field(default_factory=lambda: columns(-1e9))
    high: torch.Tensor = field(default_factory=lambda: columns(1e9))
    decay: torch.Tensor = field(default_factory=lambda: columns(0.0))  # towards zero, times the rate

    def packed(self, pace: float, stride_pace: float, device: torch.device) -> torch.Tensor:
        rows = self.rates * pace, self.per_stride * stride_pace, self.low, self.high, self.decay
        return torch.stack(rows).to(device)


@dataclass
class Loan:
    """The rows that one view uses. Those of the `learning` tables collect gradients."""

    tables: Mapping[str, torch.Tensor]
    learning: Collection[str] = ()
    taken: dict[str, tuple[torch.Tensor, torch.Tensor]] = field(default_factory=dict)

    def take(self, name: str, indices: torch.Tensor | np.ndarray) -> torch.Tensor:
        """Each table is taken from once, and no index repeats."""
        table = self.tables[name]
        indices = torch.as_tensor(indices, dtype=torch.int64, device=table.device)
        rows = table.index_select(0, indices).requires_grad_(name in self.learning)
        self.taken[name] = indices, rows
        return rows

    def repay(self, moments: Mapping[str, torch.Tensor], rules: Mapping[str, torch.Tensor]) -> None:
        for name, (indices, rows) in self.taken.items():
            if rows.grad is not None:
                adam(self.tables[name], moments[name], indices, rows.grad, rules[name])


def adam(
    table: torch.Tensor,
    moments: torch.Tensor,
    indices: torch.Tensor,
    gradient: torch.Tensor,
    rule: torch.Tensor,
) -> None:
    """One step for each of those rows that has a gradient. `moments` is (N, 2, 16), and `rule` is packed."""
    if table.is_cuda:
        torch_adam(table, moments, indices, gradient, rule)
    else:
        _adam(table.numpy(), moments.numpy(), indices.numpy(), gradient.contiguous().numpy(), rule.numpy())


def torch_adam(
    table: torch.Tensor,
    moments: torch.Tensor,
    indices: torch.Tensor,
    gradient: torch.Tensor,
    rule: torch.Tensor,
) -> None:
    rates, per_stride, low, high, decay = rule
    rows, before, moving = table[indices], moments[indices], (gradient.abs() > 0).any(1, keepdim=True)
    first, second = before[:, 0].lerp(gradient, 1 - _BETA_1), before[:, 1].lerp(gradient**2, 1 - _BETA_2)
    step = (rates + per_stride * rows[:, STRIDE, None]) * (first / (second.sqrt() + _EPSILON) + decay * rows)
    table[indices] = torch.where(moving, (rows - step).clamp(low, high), rows)
    moments[indices] = torch.where(moving[..., None], torch.stack([first, second], 1), before)


@kernel
def _adam(
    table: np.ndarray, moments: np.ndarray, indices: np.ndarray, gradient: np.ndarray, rule: np.ndarray
) -> None:
    rates, per_stride, low = load(rule, 0), load(rule, COLUMNS), load(rule, 2 * COLUMNS)
    high, decay = load(rule, 3 * COLUMNS), load(rule, 4 * COLUMNS)
    for number in range(len(indices)):
        g = load(gradient, number * COLUMNS)
        if bits(magnitude(g) > 0.0):
            at = indices[number] * COLUMNS
            first = load(moments, 2 * at) * _BETA_1 + g * (1 - _BETA_1)
            second = load(moments, 2 * at + COLUMNS) * _BETA_2 + g * g * (1 - _BETA_2)
            row, rate = load(table, at), rates + per_stride * table[indices[number], STRIDE]
            step = rate * (first / (sqrt(second) + _EPSILON) + decay * row)
            store(table, at, least(most(row - step, low), high))
            store(moments, 2 * at, first)
            store(moments, 2 * at + COLUMNS, second)
