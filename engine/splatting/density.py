"""Which Gaussians are split, and which are dropped."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy.spatial import KDTree

from .graph import SceneGraph
from .ground import densely
from .raster.layout import LOG_SCALE, LOGIT, MEAN
from .shapes import axes_of

_FAINTEST_LOGIT = math.log(0.02 / 0.98)
_LEAST_WEIGHT_PX = 0.25
_LEAST_PULL = 0.05
_OVER_ROAD_M = 0.08
_CLEAR_WIDTH_M, _CLEAR_HEIGHT_M = 1.3, 2.2  # the ego drove through here


@dataclass(frozen=True, eq=False)
class Usage:
    """What the views of one pass made of each Gaussian of a table."""

    counts: torch.Tensor  # (3, N): the views that it showed in, its pull over them, and its greatest weight

    @classmethod
    def none(cls, table: torch.Tensor) -> Self:
        return cls(table.new_zeros(3, len(table)))

    def add(self, indices: torch.Tensor, weight: torch.Tensor, pull: torch.Tensor) -> None:
        self.counts[0].index_add_(0, indices, weight.clamp(max=1.0))
        self.counts[1].index_add_(0, indices, pull)
        self.counts[2].scatter_reduce_(0, indices, weight, "amax")

    @property
    def weight(self) -> torch.Tensor:
        return self.counts[2]


def stray(graph: SceneGraph) -> torch.Tensor:
    """Background in the ego's way, on or under the road, or in a parked car, which must leave none behind."""
    points, ground = graph.tables["background"][:, MEAN].cpu().numpy(), graph.ground
    above_m = points[:, 2] - ground.height_m(points)
    found = graph.actors.owners(points, 0.0, graph.actors.still) >= 0
    low = np.flatnonzero(above_m < _CLEAR_HEIGHT_M)
    apart_m = KDTree(densely(graph.path)[:, :2, 3]).query(
        points[low, :2], distance_upper_bound=_CLEAR_WIDTH_M
    )[0]
    found[low[np.isfinite(apart_m)]] = True
    if len(graph.tables["road"]):
        found |= ground.known[ground.cells(points)] & (above_m < _OVER_ROAD_M)
    else:
        found &= above_m > 3 * _OVER_ROAD_M
    return torch.as_tensor(found, device=graph.device)


def regrow(
    rows: torch.Tensor, usage: Usage, dropped: torch.Tensor | None, most: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """The new rows, and the old row that each came from, ascending.

    What showed too little goes. Then those that the loss pulls at hardest split along their longest axis,
    until there are `most`.
    """
    views, pull, weight = usage.counts
    kept = (rows[:, LOGIT] > _FAINTEST_LOGIT) & (weight > _LEAST_WEIGHT_PX)
    if dropped is not None:
        kept &= ~dropped
    urge = pull / (views + 1) * kept
    room = min(most - int(kept.sum()), int((urge > _LEAST_PULL).sum()), len(rows) // 4)
    copies = kept.long()
    copies[urge.argsort(descending=True, stable=True)[: max(room, 0)]] = 2
    sources = torch.repeat_interleave(copies)
    grown, second = rows[sources], torch.nonzero(sources[1:] == sources[:-1])[:, 0] + 1
    halves = grown[second]
    longest = torch.nn.functional.one_hot(halves[:, LOG_SCALE].argmax(1), 3).to(rows)
    offsets = 0.7 * (axes_of(halves) * longest[:, None]).sum(2)
    halves[:, LOG_SCALE] += math.log(0.9) + math.log(0.7) * longest
    halves[:, LOGIT] = (0.85 * halves[:, LOGIT].sigmoid()).logit()
    for sign, indices in ((-1, second - 1), (1, second)):
        grown[indices] = halves
        grown[indices, MEAN] += sign * offsets
    return grown, sources
