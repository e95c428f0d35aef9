"""The ground as a smooth field of heights."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from .frames import upright

CELL_M = 0.5
REACH_M = 64.0  # from the ego's path
_FLAT_WITHIN_M = 0.25
_HEADROOM_M = 1.5  # points further above a cell's lowest are leaves or roofs
_GROWTHS = 12


def filled(sums: np.ndarray, weights: np.ndarray, sigmas: tuple[float, ...] = (0.7, 2, 6, 18)) -> np.ndarray:
    """The weighted mean around each cell (H, W), looking further where there is little weight near."""
    total, weight = np.zeros_like(sums), np.full_like(weights, 1e-12)
    for rank, sigma in enumerate(sigmas):
        total += 0.02**rank * ndimage.gaussian_filter(sums, sigma, truncate=3)
        weight += 0.02**rank * ndimage.gaussian_filter(weights, sigma, truncate=3)
    return total / weight


@dataclass(frozen=True, eq=False)
class Ground:
    corner: np.ndarray  # (2,) the centre of the first cell
    heights_m: np.ndarray  # (X, Y)
    known: np.ndarray  # (X, Y) bool: near a LiDAR return from the ground, or the ego's path

    def cells(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x, y = np.rint((points[:, :2] - self.corner) / CELL_M).astype(np.int64).T
        return x.clip(0, self.known.shape[0] - 1), y.clip(0, self.known.shape[1] - 1)

    def sums(self, points: np.ndarray, values: np.ndarray) -> np.ndarray:
        """(X, Y): the values (N,) of the points in each cell, added up."""
        flat = np.ravel_multi_index(self.cells(points), self.known.shape)
        return np.bincount(flat, values, self.known.size).reshape(self.known.shape).astype(np.float64)

    def sample(self, field: np.ndarray, points: np.ndarray) -> np.ndarray:
        return ndimage.map_coordinates(
            field, (points[:, :2] - self.corner).T / CELL_M, order=1, mode="nearest"
        )

    def height_m(self, points: np.ndarray) -> np.ndarray:
        return self.sample(self.heights_m, points)

    def normals(self, points: np.ndarray, span_m: float) -> np.ndarray:
        """(N, 3), from the slope over that distance."""
        steps = np.eye(2) * span_m / 2
        rises = [self.height_m(points[:, :2] + step) - self.height_m(points[:, :2] - step) for step in steps]
        normals = np.column_stack([-rises[0], -rises[1], np.full(len(points), span_m)])
        return normals / np.linalg.norm(normals, axis=1, keepdims=True)

    def stand(self, states: np.ndarray) -> np.ndarray:
        """(N, 4, 4) of bodies at x, y, z and heading (N, 4), tilted as a car would be there."""
        return upright(states, self.normals(states, 3.0))

    def following(self, points: np.ndarray, weights: np.ndarray) -> Self:
        """Moved towards the points (N, 3), as far as a smooth surface can go."""
        misfit = self.sums(points, weights * (points[:, 2] - self.height_m(points)))
        change = filled(misfit, self.sums(points, weights) + 1e-2, (1.0,))
        return type(self)(self.corner, self.heights_m + change, self.known)


def densely(path: np.ndarray) -> np.ndarray:
    """The poses (K, 4, 4), with positions between them about every half metre."""
    along_m = np.append(0, np.linalg.norm(np.diff(path[:, :2, 3], axis=0), axis=1).cumsum())
    places = np.interp(np.linspace(0, along_m[-1], int(along_m[-1] / CELL_M) + 2), along_m, range(len(path)))
    poses = path[np.rint(places).astype(int)]
    poses[:, :3, 3] = np.column_stack(
        [np.interp(places, range(len(path)), axis) for axis in path[:, :3, 3].T]
    )
    return poses


def find_ground(path: np.ndarray, points: np.ndarray) -> Ground:
    """Starts from the plane of the nearest ego pose, as RoGS does, and grows outwards over flat returns."""
    poses = densely(path)
    corner = poses[:, :2, 3].min(axis=0) - REACH_M
    shape = tuple(((poses[:, :2, 3].max(axis=0) + REACH_M - corner) / CELL_M).astype(int) + 1)
    centres = corner + CELL_M * np.indices(shape).reshape(2, -1).T
    apart_m, nearest = KDTree(poses[:, :2, 3]).query(centres)
    position, normal = poses[nearest, :3, 3], poses[nearest, :3, 2]
    offsets = (centres - position[:, :2]) * np.minimum(10 / np.maximum(apart_m, 1e-6), 1)[:, None]
    plane = position[:, 2] - (offsets * normal[:, :2]).sum(axis=1) / normal[:, 2]
    start = ndimage.gaussian_filter(plane.reshape(shape), 2)
    ground = Ground(corner, start, apart_m.reshape(shape) < 12.0)
    if not len(points):
        return ground

    lowest = np.full(shape, np.inf)
    np.minimum.at(lowest, ground.cells(points), points[:, 2])
    above_m = points[:, 2] - lowest[ground.cells(points)]
    low, standing = above_m < _FLAT_WITHIN_M, (above_m >= _FLAT_WITHIN_M) & (above_m < _HEADROOM_M)
    counts = ground.sums(points, low)
    means = ground.sums(points, low * points[:, 2]) / np.maximum(counts, 1)
    weights = np.minimum(counts, 4) * (ground.sums(points, standing) <= 0.1 * counts)
    heights, taken = start, np.zeros(shape, bool)
    for growth in range(_GROWTHS):
        reached = apart_m.reshape(shape) < 3 * 1.4**growth
        taken = reached & (weights > 0) & (np.abs(means - heights) < (0.6 if growth == 0 else 0.3))
        heights = start + filled((means - start) * weights * taken, weights * taken)
    return Ground(
        corner, heights, ndimage.binary_dilation(taken, iterations=6) | (apart_m.reshape(shape) < 4)
    )
