"""The sky, as a cubemap."""

from functools import cache

import torch
from torch.nn import functional

from .frames import rays_of, shrunk
from .raster import Lens

SKY_TEXELS = 96  # along a face's edge


def sky_of(cubemap: torch.Tensor, camera_from_world: torch.Tensor, lens: Lens) -> torch.Tensor:
    """(C, H, W) from a cubemap (C, 6 S, S). It is sampled about once a texel, and enlarged."""
    coarse = shrunk(lens, max(lens.fx / SKY_TEXELS, 1.0))
    rays = rays_of(coarse, cubemap.device) @ camera_from_world[:3, :3].detach()
    size, axis = rays.abs().max(2, keepdim=True)
    u, v = (rays.gather(2, (axis + turn) % 3) / size for turn in (1, 2))
    face = 2 * axis + (rays.gather(2, axis) < 0)
    inner = 1 - 1 / SKY_TEXELS  # the outer texels' centres lie on the cube's edges, so no face bleeds
    grid = torch.cat([u * inner, (v * inner + 2 * face - 5) / 6], 2)
    colours = functional.grid_sample(cubemap[None], grid[None], align_corners=False)
    return (
        _stretch(coarse.height, lens.height, rays.device)
        @ colours[0]
        @ _stretch(coarse.width, lens.width, rays.device).T
    )


@cache
def _stretch(knots: int, pixels: int, device: torch.device) -> torch.Tensor:
    """(pixels, knots): linear interpolation as a matrix."""
    return functional.interpolate(torch.eye(knots)[None], pixels, mode="linear")[0].T.contiguous().to(device)
