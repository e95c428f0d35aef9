"""One pass over the training pictures that learns nothing, and notes what each Gaussian shows in."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch

from .capture import Shot
from .graph import STATIC, Drawing, SceneGraph
from .raster import Tally, thread_count
from .raster.layout import COLOUR, LOG_SCALE, LOGIT, RGB
from .raster.threads import each
from .tables import Loan

GAUSSIANS = (*STATIC, "actors")
_SOLID_LOGIT, _SOLID_GROWTH = 5.0, 0.4


@dataclass(frozen=True, eq=False)
class Share:
    """Of one table in one picture."""

    indices: torch.Tensor
    weight: torch.Tensor  # in pixels
    pull: torch.Tensor


def shares_of(loan: Loan, tally: Tally) -> dict[str, Share]:
    indices = [loan.taken[name][0] for name in GAUSSIANS]
    counts = [len(each) for each in indices]
    weights, pulls = (values[: sum(counts)].split(counts) for values in (tally.weight, tally.pull))
    return {name: Share(*parts) for name, *parts in zip(GAUSSIANS, indices, weights, pulls, strict=True)}


@dataclass(frozen=True, eq=False)
class Sighting:
    shot: Shot
    drawing: Drawing
    shares: dict[str, Share]
    colours: dict[str, torch.Tensor]  # (n, 3) the logged pixels under each share, weighted and summed


def survey(graph: SceneGraph, shots: Sequence[Shot]) -> Iterator[Sighting]:
    def sight(shot: Shot) -> Sighting:
        loan, tally = Loan(graph.tables, GAUSSIANS), Tally()
        drawing = graph.draw(loan, shot, tally)
        drawing.picture[RGB].backward(shot.image.to(graph.device) / 255)
        colours = {}
        for name in GAUSSIANS:
            rows = loan.taken[name][1]
            colours[name] = (torch.zeros_like(rows) if rows.grad is None else rows.grad)[:, COLOUR]
        return Sighting(shot, drawing, shares_of(loan, tally), colours)

    batch = 4 * thread_count()
    for first in range(0, len(shots), batch):
        yield from each(sight, shots[first : first + batch], graph.device)


def paint(graph: SceneGraph, shots: Sequence[Shot]) -> None:
    """Gives each Gaussian the mean colour of the pixels that it shows in."""
    sums = {name: graph.tables[name].new_zeros(len(graph.tables[name]), 4) for name in GAUSSIANS}
    # Seeds are translucent, and the ground behind a parked car would take its colour and keep it.
    solid = graph.tables["actors"].clone()
    solid[:, LOGIT], solid[:, LOG_SCALE] = _SOLID_LOGIT, solid[:, LOG_SCALE] + _SOLID_GROWTH
    for sighting in survey(replace(graph, tables=graph.tables | {"actors": solid}), shots):
        for name, share in sighting.shares.items():
            sums[name].index_add_(
                0, share.indices, torch.cat([sighting.colours[name], share.weight[:, None]], 1)
            )
    for name, total in sums.items():
        rows = graph.tables[name]
        rows[:, COLOUR] = (total[:, :3] + 1e-3 * rows[:, COLOUR]) / (total[:, 3:] + 1e-3)
