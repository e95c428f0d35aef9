"""How much of a new view the log supports."""

import math
from collections.abc import Iterable

import torch

from .capture import lens_of
from .graph import STATIC, SceneGraph
from .raster.layout import ALPHA, MEAN
from .sky import SKY_TEXELS, sky_of
from .survey import Sighting

SEEN_PX = 0.03  # the weight at which a Gaussian counts as seen
_SECTORS = 16
_ALL_ROUND = 2**_SECTORS - 1
_MOST_MAGNIFIED = 3.0
_NEVER_M = 1e6
_OPEN_SKY = 0.5


def _sight_lines(rows: torch.Tensor, eye: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The sector of the compass in which the eye lies from each Gaussian, and its distance."""
    x, y, z = (eye - rows[:, MEAN]).T.contiguous()
    sectors = ((torch.atan2(y, x) / (2 * math.pi) + 1) * _SECTORS).int() % _SECTORS
    return sectors, (x * x + y * y + z * z).sqrt()


def note_sightings(graph: SceneGraph, sightings: Iterable[Sighting]) -> None:
    """Adds the tables that say from which sectors, and from how near, each Gaussian was seen; and what sky."""
    tables = graph.tables
    sectors = {
        name: torch.zeros(len(tables[name]), dtype=torch.int32, device=graph.device) for name in STATIC
    }
    nearest_m = {name: tables[name].new_full((len(tables[name]),), _NEVER_M) for name in STATIC}
    sky = torch.zeros(1, 6 * SKY_TEXELS, SKY_TEXELS, device=graph.device, requires_grad=True)
    for sighting in sightings:
        shot, drawing = sighting.shot, sighting.drawing
        camera = graph.cameras[shot.camera]
        eye = graph.tensor((shot.world_from_ego @ camera.ego_from_camera)[:3, 3])
        for name in STATIC:
            seen = sighting.shares[name].indices[sighting.shares[name].weight > SEEN_PX]
            sector, distance_m = _sight_lines(tables[name][seen], eye)
            # Each sector vouches for its neighbours too.
            around = (7 << sector) >> 1
            sectors[name][seen] |= (around | around >> _SECTORS | (sector == 0) << _SECTORS - 1) & _ALL_ROUND
            nearest_m[name].scatter_reduce_(0, seen, distance_m, "amin")
        open_sky = (drawing.picture[ALPHA].detach() < _OPEN_SKY).float()
        sky_of(sky, drawing.camera_from_world, lens_of(camera)).backward(open_sky[None])
    sectors["road"] = (sectors["road"] > 0) * _ALL_ROUND  # it is flat, and alike from all sides
    for name in STATIC:
        tables[f"{name}_seen"] = torch.stack([sectors[name].float(), nearest_m[name]], 1)
    assert sky.grad is not None
    tables["sky_seen"] = (sky.grad > 1).float()


def supported(rows: torch.Tensor, seen: torch.Tensor, eye: torch.Tensor) -> torch.Tensor:
    """Which Gaussians the log saw from about this direction, and from not much further away."""
    sector, distance_m = _sight_lines(rows, eye)
    return ((seen[:, 0].int() >> sector) & 1).bool() & (_MOST_MAGNIFIED * distance_m > seen[:, 1])
