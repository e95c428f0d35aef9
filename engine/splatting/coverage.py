"""How much of a new view the log supports."""

import math
from collections.abc import Iterable

import torch

from .capture import lens_of
from .graph import STATIC, SceneGraph
from .raster import Lens, Tally, rasterise
from .raster.layout import ALPHA, MEAN, STRIDE
from .sky import SKY_TEXELS, sky_of
from .survey import Sighting

SEEN_PX = 0.03  # the weight at which a Gaussian counts as seen
_SECTORS = 16
_ALL_ROUND = 2**_SECTORS - 1
_MOST_MAGNIFIED, _ASSET_MAGNIFIED = 4.0, 9.0  # by area
_OPEN_SKY = 0.5


def _sectors(rows: torch.Tensor, eye: torch.Tensor) -> torch.Tensor:
    """The sector of the compass in which the eye lies from each Gaussian."""
    x, y, _ = (eye - rows[:, MEAN]).T.contiguous()
    return ((torch.atan2(y, x) / (2 * math.pi) + 1) * _SECTORS).int() % _SECTORS


def note_sightings(graph: SceneGraph, sightings: Iterable[Sighting]) -> None:
    """Adds the tables of the sky that was seen, and of each Gaussian's sectors and greatest weight."""
    tables = graph.tables
    sectors = {
        name: torch.zeros(len(tables[name]), dtype=torch.int32, device=graph.device) for name in STATIC
    }
    largest_px = {name: tables[name].new_zeros(len(tables[name])) for name in STATIC}
    sky = torch.zeros(1, 6 * SKY_TEXELS, SKY_TEXELS, device=graph.device, requires_grad=True)
    for sighting in sightings:
        shot, drawing = sighting.shot, sighting.drawing
        camera = graph.cameras[shot.camera]
        eye = graph.tensor((shot.world_from_ego @ camera.ego_from_camera)[:3, 3])
        for name in STATIC:
            share = sighting.shares[name]
            seen = share.indices[share.weight > SEEN_PX]
            sector = _sectors(tables[name][seen], eye)
            # Each sector vouches for its neighbours too.
            around = (7 << sector) >> 1
            sectors[name][seen] |= (around | around >> _SECTORS | (sector == 0) << _SECTORS - 1) & _ALL_ROUND
            largest_px[name].scatter_reduce_(0, share.indices, share.weight, "amax")
        open_sky = (drawing.picture[ALPHA].detach() < _OPEN_SKY).float()
        sky_of(sky, drawing.camera_from_world, lens_of(camera)).backward(open_sky[None])
    sectors["road"] = (sectors["road"] > 0) * _ALL_ROUND  # it is flat, and alike from all sides
    for name in STATIC:
        tables[f"{name}_seen"] = torch.stack([sectors[name].float(), largest_px[name]], 1)
    assert sky.grad is not None
    tables["sky_seen"] = (sky.grad > 1).float()


def weighed(
    rows: torch.Tensor, camera_from_world: torch.Tensor, lens: Lens
) -> tuple[torch.Tensor, torch.Tensor]:
    """The picture, and how many of its pixels each Gaussian makes."""
    with torch.enable_grad():
        picture = rasterise(rows.detach().requires_grad_(), camera_from_world, lens, tally := Tally())
        picture.backward(torch.zeros_like(picture))
    return picture.detach(), tally.weight


def sharp(rows: torch.Tensor, eye: torch.Tensor, focal_px: float) -> torch.Tensor:
    """As `supported`, for an asset. Its stride is what a pixel spanned when the log was nearest to it."""
    pixel_m = (eye - rows[:, MEAN]).norm(dim=1) / focal_px
    return (_ASSET_MAGNIFIED * (pixel_m / rows[:, STRIDE]) ** 2).clamp(max=1)


def supported(
    rows: torch.Tensor, seen: torch.Tensor, eye: torch.Tensor, shown_px: torch.Tensor
) -> torch.Tensor:
    """The share of what each Gaussian shows in, counted in the log's pixels, that the log vouches for.

    It must have been seen from about this direction, and neither much smaller nor mostly hidden.
    """
    from_here = (seen[:, 0].int() >> _sectors(rows, eye)) & 1
    return from_here * (_MOST_MAGNIFIED * seen[:, 1] / shown_px.clamp(min=1e-6)).clamp(max=1)
