"""The bilateral grid that gives each camera its colours. Each node holds a 3 x 4 affine change of colour."""

import math
from functools import cache
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from hardmile.engine.scene.compiled import kernel

from .raster.cpu import floats
from .raster.lanes import LANES, Lanes, bits, fma, inlined, least, load, magnitude, most, store, totals

GRID_SHAPE = _DOWN, _ACROSS, _LEVELS = 4, 5, 3  # the last is over brightness
GRID_ROWS = math.prod(GRID_SHAPE)


def graded(colours: torch.Tensor, grid: torch.Tensor) -> torch.Tensor:
    """Slices the grid (GRID_ROWS, 16) at each pixel of (3, H, W), and applies it.

    The brightness that picks a level gets no gradient.
    """
    if colours.is_cuda:
        return torch_graded(colours, grid)
    _, height, width = colours.shape
    by_line = (_hats(_DOWN, height, grid.device).T @ grid.view(_DOWN, -1)).view(
        height, _ACROSS, _LEVELS, LANES
    )
    spare = -width % LANES
    changed = _Grade.apply(functional.pad(colours, (0, spare)) if spare else colours, by_line, width)
    return changed[..., :width]


def torch_graded(colours: torch.Tensor, grid: torch.Tensor) -> torch.Tensor:
    (_, height, width), device = colours.shape, colours.device
    brightness = colours.detach().mean(0).clamp(0, 1) * (_LEVELS - 1)
    levels = (1 - (brightness - torch.arange(_LEVELS, device=device)[:, None, None]).abs()).clamp(min=0)
    nodes = grid[:, :12].reshape(_DOWN, _ACROSS, -1).permute(2, 0, 1)
    spread_out = _hats(_DOWN, height, device).T @ nodes @ _hats(_ACROSS, width, device)
    changes = (spread_out.view(_LEVELS, 3, 4, height, width) * levels[:, None, None]).sum(0)
    return colours + (changes[:, :3] * colours).sum(1) + changes[:, 3]


def roughness(grid: torch.Tensor) -> torch.Tensor:
    nodes = grid.view(*GRID_SHAPE, -1)
    return torch.stack([nodes.diff(dim=axis).square().sum() for axis in range(3)]).sum()


@cache
def _hats(knots: int, pixels: int, device: torch.device, spare: int = 0) -> torch.Tensor:
    """(knots, pixels + spare): each knot's share of each pixel."""
    shares = 1 - (torch.linspace(0, knots - 1, pixels) - torch.arange(knots)[:, None]).abs()
    return functional.pad(shares.clamp(min=0), (0, spare)).to(device)


class _Grade(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, colours: torch.Tensor, by_line: torch.Tensor, width: int) -> torch.Tensor:
        hats = _hats(_ACROSS, width, colours.device, colours.shape[2] - width)
        inputs = context.inputs = floats(colours), floats(by_line), floats(hats)
        changed = torch.empty(colours.shape)
        _grade(*inputs, changed.numpy())
        return changed

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        colours, by_line, hats = context.inputs
        of_colours, of_lines = torch.empty(gradient.shape), torch.zeros(by_line.shape)
        _grade_backward(colours, by_line, hats, floats(gradient), of_colours.numpy(), of_lines.numpy())
        return of_colours, of_lines, None


@inlined
def _share(hat: Lanes, r: Lanes, g: Lanes, b: Lanes, level: int) -> Lanes:
    brightness = least(most((r + g + b) * (1 / 3), 0.0), 1.0) * (_LEVELS - 1)
    return hat * most(1.0 - magnitude(brightness - level), 0.0)


@kernel
def _grade(colours: np.ndarray, by_line: np.ndarray, hats: np.ndarray, changed: np.ndarray) -> None:
    _, height, width = colours.shape
    plane, m = height * width, by_line
    for y in range(height):
        for x in range(0, width, LANES):
            at = y * width + x
            r, g, b = load(colours, at), load(colours, plane + at), load(colours, 2 * plane + at)
            for channel in range(3):
                total, c = load(colours, channel * plane + at), 4 * channel
                for k in range(_ACROSS):
                    if bits(load(hats, k * width + x) > 0.0):
                        for n in range(_LEVELS):
                            change = fma(b, m[y, k, n, c + 2], m[y, k, n, c + 3])
                            change = fma(r, m[y, k, n, c], fma(g, m[y, k, n, c + 1], change))
                            total = fma(_share(load(hats, k * width + x), r, g, b, n), change, total)
                store(changed, channel * plane + at, total)


@kernel
def _grade_backward(
    colours: np.ndarray,
    by_line: np.ndarray,
    hats: np.ndarray,
    gradient: np.ndarray,
    of_colours: np.ndarray,
    of_lines: np.ndarray,
) -> None:
    _, height, width = colours.shape
    plane, m = height * width, by_line
    for y in range(height):
        for x in range(0, width, LANES):
            at = y * width + x
            r, g, b = load(colours, at), load(colours, plane + at), load(colours, 2 * plane + at)
            given = load(gradient, at), load(gradient, plane + at), load(gradient, 2 * plane + at)
            of_r, of_g, of_b = given
            for k in range(_ACROSS):
                if bits(load(hats, k * width + x) > 0.0):
                    for n in range(_LEVELS):
                        share = _share(load(hats, k * width + x), r, g, b, n)
                        p, q, s = share * given[0], share * given[1], share * given[2]
                        of_r = fma(p, m[y, k, n, 0], fma(q, m[y, k, n, 4], fma(s, m[y, k, n, 8], of_r)))
                        of_g = fma(p, m[y, k, n, 1], fma(q, m[y, k, n, 5], fma(s, m[y, k, n, 9], of_g)))
                        of_b = fma(p, m[y, k, n, 2], fma(q, m[y, k, n, 6], fma(s, m[y, k, n, 10], of_b)))
                        found = totals(
                            (p * r, p * g, p * b, p, q * r, q * g, q * b, q, s * r, s * g, s * b, s)
                        )
                        node = ((y * _ACROSS + k) * _LEVELS + n) * LANES
                        store(of_lines, node, load(of_lines, node) + found)
            store(of_colours, at, of_r)
            store(of_colours, plane + at, of_g)
            store(of_colours, 2 * plane + at, of_b)
