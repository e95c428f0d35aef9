"""Operations on one body's Gaussians, in its own frame."""

import math

import numpy as np
import torch
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from hardmile.engine.rendering.figures import figure

from .levelling import one_a_voxel
from .nodes import new_rows
from .raster.layout import COLOUR, INTENSITY, LOG_SCALE, LOGIT, MEAN, QUATERNION

_FIGURE_PITCHES = 60  # along a box's longest side
_SUN = np.array([0.8, 0.7, 1.0])  # how bright the faces across each axis are
_OPAQUE_LOGIT = -1.0


def axes_of(rows: torch.Tensor) -> torch.Tensor:
    """(N, 3, 3): each column is a scaled axis."""
    if not len(rows):
        return rows.new_zeros(0, 3, 3)
    turns = Rotation.from_quat(rows[:, QUATERNION].roll(-1, 1).cpu().numpy()).as_matrix()
    return rows.new_tensor(turns) * rows[:, None, LOG_SCALE].exp()


def hold_in_box(rows: torch.Tensor, halves_m: torch.Tensor, margin_m: float) -> None:
    """Keeps two standard deviations within the margin around the box. `halves_m` is (N, 3) or (3,)."""
    rows[:, MEAN] = rows[:, MEAN].clamp(-halves_m - margin_m / 2, halves_m + margin_m / 2)
    reach_m, room_m = 2 * axes_of(rows).norm(dim=2), halves_m + margin_m - rows[:, MEAN].abs()
    rows[:, LOG_SCALE] += (room_m / reach_m).amin(1, keepdim=True).clamp(max=1).log()


def stretched(rows: torch.Tensor, factors: np.ndarray) -> torch.Tensor:
    rows = rows.clone()
    rows[:, MEAN] *= rows.new_tensor(factors)
    rows[:, LOG_SCALE] += float(np.log(factors).mean())
    return rows


def fitted(rows: torch.Tensor, size_m: np.ndarray, margin_m: float) -> torch.Tensor:
    """Squeezed along each axis on which it sticks out of the box."""
    halves_m, solid = rows.new_tensor(size_m / 2), rows[rows[:, LOGIT] > _OPAQUE_LOGIT][:, MEAN]
    low, high = torch.cat([solid, rows[:1, MEAN]]).quantile(rows.new_tensor([0.005, 0.995]), dim=0)
    inner_low, inner_high = low.clamp(-halves_m, halves_m), high.clamp(-halves_m, halves_m)
    rows = rows.clone()
    rows[:, MEAN] = inner_low + (rows[:, MEAN] - low) * (inner_high - inner_low + 1e-3) / (high - low + 1e-3)
    hold_in_box(rows, halves_m, margin_m)
    return rows


def mirrored(rows: torch.Tensor, plane_m: float) -> torch.Tensor:
    """Left for right, about y = `plane_m`."""
    rows = rows.clone()
    rows[:, 1] = 2 * plane_m - rows[:, 1]
    rows[:, QUATERNION] *= rows.new_tensor([1, -1, 1, -1])
    return rows


def thinned(rows: torch.Tensor, voxel_m: float) -> torch.Tensor:
    """The most opaque Gaussian of each voxel, grown to fill it."""
    rows = rows[rows[:, LOGIT].argsort(descending=True, stable=True)]
    rows = rows[torch.as_tensor(one_a_voxel(rows[:, MEAN].cpu().numpy(), voxel_m))]
    rows[:, LOG_SCALE] = rows[:, LOG_SCALE].clamp(min=math.log(0.4 * voxel_m))
    return rows


def missing_from(rows: torch.Tensor, offered: torch.Tensor, gap_m: float) -> torch.Tensor:
    """The offered Gaussians that have nothing solid of `rows` near them."""
    solid = rows[rows[:, LOGIT] > _OPAQUE_LOGIT][:, MEAN].cpu().numpy()
    apart_m = KDTree(solid).query(offered[:, MEAN].cpu().numpy(), [2], distance_upper_bound=gap_m)[0]
    return offered[torch.as_tensor(np.isinf(apart_m[:, 0]))]


def figure_rows(category: int, size_m: np.ndarray, name: str) -> torch.Tensor:
    """Flat Gaussians over the faces of a made-up body."""
    pitch_m, faces = max(size_m.max() / _FIGURE_PITCHES, 0.03), []
    for part in figure(category, size_m, name):
        centre, extent_m, colour = np.split(part, 3)
        for axis in range(3):
            counts = np.ceil(extent_m / pitch_m).astype(int)
            lines = [(np.arange(count) + 0.5) / count - 0.5 for count in counts]
            lines[axis] = np.array([-0.5, 0.5])
            places = centre + np.stack(np.meshgrid(*lines), axis=3).reshape(-1, 3) * extent_m
            scales_m = np.where(np.arange(3) == axis, 0.1 * pitch_m, 0.7 * extent_m / counts)
            rows = new_rows(places, scales_m, 0.95, pitch_m / 4)
            rows[:, COLOUR], rows[:, INTENSITY] = torch.tensor(0.8 * _SUN[axis] * colour), 0.1
            faces.append(rows)
    return torch.cat(faces)
