"""An actor's Gaussians in its own frame: x forward and z up from its box's centre."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch.nn import functional

from .frames import mapped
from .raster.layout import COLOUR, COLUMNS, LOG_SCALE, LOGIT, MEAN, QUATERNION, STRIDE

SHADOW_SHAPE = (14, 8)
SHADOW_ROWS = math.prod(SHADOW_SHAPE)
SHADOW_MARGIN_M = 0.7
_SHADOW_SIGMA = 0.6  # of the pitch
SHADOW_OVERLAP = 2 * math.pi * _SHADOW_SIGMA**2
_SHADOW_LIFT_M = 0.05  # so that it sorts in front of the road


@dataclass(frozen=True, eq=False)
class Node:
    size_m: np.ndarray  # (3,)
    rows: torch.Tensor  # (N, 16)
    shadow: torch.Tensor  # (SHADOW_ROWS, 16)
    sheen: torch.Tensor | None = None  # (N, 16): first-order harmonics, as colours along x, y and z
    bend: torch.Tensor | None = None  # (3, 16): how far each of sixteen control points has moved

    def posed(self, row_map: torch.Tensor, eye: np.ndarray | None) -> torch.Tensor:
        """Its rows in the world, seen from `eye` (3,) in its own frame."""
        rows = self.rows
        if self.bend is not None:
            places = rows[:, MEAN].detach() / rows.new_tensor(self.size_m)
            points = _control_points(rows.device)
            shares = torch.addmm(-(points**2).sum(1), places, 2 * points.T).mul_(20).softmax(1)
            rows = torch.addmm(rows, shares, functional.pad(self.bend.T, (0, COLUMNS - 3)))
        if self.sheen is not None and eye is not None:
            directions = functional.normalize(rows[:, MEAN].detach() - rows.new_tensor(eye), dim=1)
            tint = (self.sheen[:, :9].reshape(-1, 3, 3) * directions[:, :, None]).sum(1)
            rows = rows + functional.pad(tint, (COLOUR.start, COLUMNS - COLOUR.stop))
        return mapped(rows, row_map)


@cache
def _control_points(device: torch.device) -> torch.Tensor:
    """(16, 3), as shares of the box."""
    sides = torch.tensor([-0.2, 0.2])
    return torch.cartesian_prod(sides, sides, torch.tensor([-0.4, -0.15, 0.1, 0.35])).to(device)


def new_rows(
    means: np.ndarray, scales_m: np.ndarray | float, opacity: np.ndarray | float, stride_m: np.ndarray | float
) -> torch.Tensor:
    """Grey, unturned Gaussians. `scales_m` broadcasts to (N, 3)."""
    rows = np.zeros((len(means), COLUMNS), np.float32)
    rows[:, MEAN], rows[:, LOG_SCALE], rows[:, QUATERNION.start] = means[:, :3], np.log(scales_m), 1.0
    rows[:, LOGIT], rows[:, COLOUR], rows[:, STRIDE] = np.log(opacity / (1 - opacity)), 0.4, stride_m
    return torch.tensor(rows)


def shadow_extent_m(size_m: np.ndarray) -> np.ndarray:
    return size_m[:2] + 2 * min(SHADOW_MARGIN_M, size_m[0] / 4)


def new_shadow(size_m: np.ndarray, clearance_m: float) -> torch.Tensor:
    """Flat, black Gaussians on the ground `clearance_m` under the box's centre; darkest under the body."""
    pitch_m = shadow_extent_m(size_m) / SHADOW_SHAPE
    places = (np.indices(SHADOW_SHAPE).reshape(2, -1).T - (np.array(SHADOW_SHAPE) - 1) / 2) * pitch_m
    under = (np.abs(places) < 0.45 * size_m[:2]).all(axis=1)
    means = np.column_stack([places, np.full(SHADOW_ROWS, _SHADOW_LIFT_M - clearance_m)])
    darkness = np.where(under, 0.5 if size_m[0] > 2.5 else 0.1, 0.02)
    rows = new_rows(means, np.append(_SHADOW_SIGMA * pitch_m, 0.005), darkness, 0.0)
    rows[:, COLOUR] = 0.0
    return rows
