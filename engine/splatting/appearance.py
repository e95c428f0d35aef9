"""The sky's cubemap, and the bilateral grid that gives each camera its colours."""

from functools import cache

import torch
from torch.nn import functional

from .frames import rays_of, shrunk
from .raster import Lens

SKY_TEXELS = 96  # along a face's edge
GRID_SHAPE = (4, 5, 3)  # rows, columns and levels of brightness; each node is a 3 x 4 change of colour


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
    return _stretch(coarse.height, lens.height, rays.device) @ colours[0] @ _stretch(coarse.width, lens.width, rays.device).T


@cache
def _stretch(knots: int, pixels: int, device: torch.device, corners: bool = False) -> torch.Tensor:
    """(pixels, knots): linear interpolation as a matrix."""
    return functional.interpolate(torch.eye(knots)[None], pixels, mode="linear", align_corners=corners)[0].T.contiguous().to(device)


def graded(colours: torch.Tensor, grid: torch.Tensor) -> torch.Tensor:
    """Slices a bilateral grid (rows * columns * levels, 16) at each pixel of (3, H, W), and applies it.

    The interpolation is separable, so each line of pixels is one small matrix product. The brightness that
    picks a level gets no gradient.
    """
    (rows, across, levels), (_, height, width), device = GRID_SHAPE, colours.shape, colours.device
    nodes = grid[:, :12].reshape(rows, across, levels, 3, 4).permute(0, 3, 1, 2, 4).flatten(1)
    by_line = (_stretch(rows, height, device, True) @ nodes).view(height, 3 * across, levels * 4)
    brightness = colours.detach().mean(0).clamp(0, 1)[:, None] * (levels - 1)
    shares = (1 - (brightness - torch.arange(levels, device=device)[:, None]).abs()).clamp(min=0)
    inputs = torch.cat([colours.transpose(0, 1), torch.ones_like(brightness)], 1)
    changes = torch.bmm(by_line, (shares[:, :, None] * inputs[:, None]).flatten(1, 2))
    sideways = _stretch(across, width, device, True).T.contiguous()
    return colours + (changes.view(height, 3, across, width) * sideways).sum(2).transpose(0, 1)


def roughness(grid: torch.Tensor) -> torch.Tensor:
    nodes = grid.view(*GRID_SHAPE, -1)
    return torch.stack([nodes.diff(dim=axis).square().sum() for axis in range(3)]).sum()
