"""The road as RoGS has it: flat Gaussians on a fixed grid, whose heights form one smooth surface."""

import numpy as np
import torch
from scipy.spatial import KDTree

from .ground import REACH_M, Ground, densely
from .nodes import new_rows
from .raster.layout import MEAN, QUATERNION

_FINE_WITHIN_M = 8.0  # of the ego's path; the grid's pitch doubles each time that this distance does
_PITCH_M_PX = 32.0  # times the focal length: a Gaussian to a pixel at 32 m
_LEAST_PITCH_M = 0.05
THICKNESS_M = 0.002


def new_road(ground: Ground, path: np.ndarray, focal_px: float) -> torch.Tensor:
    tree, parts = KDTree(densely(path)[:, :2, 3]), []
    pitch_m, reach_m = max(_PITCH_M_PX / focal_px, _LEAST_PITCH_M), _FINE_WITHIN_M
    # Squares split in four wherever they are near enough, so the pitches meet without gap or overlap.
    levels = round(np.log2(REACH_M / reach_m))
    pitch_m, reach_m = pitch_m * 2**levels, REACH_M
    shape = (np.ptp(tree.data, axis=0) + 2 * REACH_M) / pitch_m
    places = ground.corner + pitch_m * np.indices(shape.astype(int)).reshape(2, -1).T
    places = places[tree.query(places)[0] < reach_m]
    for level in range(levels + 1):
        splits = (tree.query(places)[0] < reach_m / 2) & (level < levels)
        kept = places[~splits & ground.known[ground.cells(places)]]
        means = np.column_stack([kept, np.zeros(len(kept))])
        parts.append(new_rows(means, np.array([0.8 * pitch_m, 0.8 * pitch_m, THICKNESS_M]), 0.97, pitch_m))
        pitch_m, reach_m = pitch_m / 2, reach_m / 2
        places = (places[splits, None] + pitch_m / 2 * np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]])).reshape(-1, 2)
    road = torch.cat(parts)
    lay(road, ground)
    return road


def lay(road: torch.Tensor, ground: Ground) -> None:
    """Puts each Gaussian flat on the ground."""
    places = road[:, :2].cpu().numpy()
    x, y, z = ground.normals(places, 1.0).T
    road[:, 2] = road.new_tensor(ground.height_m(places))
    road[:, QUATERNION] = road.new_tensor(np.column_stack([1 + z, -y, x, np.zeros_like(z)]) / 2)


def smooth(road: torch.Tensor, weights: torch.Tensor, ground: Ground) -> Ground:
    """The regulariser, as a proximal step: the surface follows the learned heights, and they return to it."""
    ground = ground.following(road[:, MEAN].cpu().numpy(), weights.cpu().numpy().clip(max=1.0))
    lay(road, ground)
    return ground
