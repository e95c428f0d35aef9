"""Corrects logged poses by matching LiDAR sweeps to one another. nuScenes logs every height as zero."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from .frames import moved

_VOXEL_M = 0.4
_NEIGHBOURS = 12
_QUERIES = 2000
_LEAST_POINTS = 200
# Each round: how many sweeps apart the matched pairs are, and the misfit in metres that counts for half.
_ROUNDS = (((1,), 0.5), ((1,), 0.2), ((1, 2), 0.1), ((1, 2, 4), 0.05), ((1, 3, 6), 0.05), ((1, 2, 5), 0.03))
# How strongly a logged pose is believed, in points: roll, pitch, yaw; x, y, z.
_BELIEF = np.array([2e3, 2e3, 2e4, 5.0, 5.0, 1e-4])


@dataclass(frozen=True)
class Levelling:
    times_s: np.ndarray  # (K,)
    twists: np.ndarray  # (K, 6) a rotation vector about the ego, and a translation

    def _at(self, time_s: float) -> tuple[np.ndarray, np.ndarray]:
        twist = np.array([np.interp(time_s, self.times_s, column) for column in self.twists.T])
        return Rotation.from_rotvec(twist[:3]).as_matrix(), twist[3:]

    def pose(self, world_from_ego: np.ndarray, time_s: float) -> np.ndarray:
        (turn, shift), pose = self._at(time_s), world_from_ego.copy()
        pose[:3, :3], pose[:3, 3] = turn @ pose[:3, :3], pose[:3, 3] + shift
        return pose

    def points(self, points: np.ndarray, ego: np.ndarray, time_s: float) -> np.ndarray:
        turn, shift = self._at(time_s)
        return (points - ego) @ turn.T + ego + shift


def one_a_voxel(points: np.ndarray, voxel_m: float | np.ndarray) -> np.ndarray:
    """Indices of the first of the points (N, 3 or more) in each voxel, whose size may differ by point."""
    sizes_m = np.broadcast_to(voxel_m, len(points))
    cells = np.floor(np.column_stack([points[:, :3] / sizes_m[:, None], 4 * np.log2(sizes_m)]))
    keys = cells.astype(np.int64) @ np.array([1 << 44, 1 << 25, 1 << 8, 1])
    return np.sort(np.unique(keys, return_index=True)[1])


def level(times_s: Sequence[float], poses: Sequence[np.ndarray], clouds: Sequence[np.ndarray]) -> Levelling:
    """Point-to-plane matching of all sweeps at once. `clouds` are in the ego frame, without moving actors."""
    usable = [index for index in np.argsort(times_s, kind="stable") if len(clouds[index]) >= _LEAST_POINTS]
    if len(usable) < 2:
        return Levelling(np.zeros(1), np.zeros((1, 6)))
    planes = [_planes(clouds[index]) for index in usable]
    levelling, count = Levelling(np.array(times_s)[usable], np.zeros((len(usable), 6))), len(usable)
    belief = np.tile(_BELIEF, count)
    for gaps, scale_m in _ROUNDS:
        now = [levelling.pose(poses[index], times_s[index]) for index in usable]
        normal, right = np.diag(belief), -belief * levelling.twists.ravel()
        for a, b in ((a, a + gap) for gap in gaps for a in range(count - gap)):
            jacobian, misfits_m = _matches(now[a], planes[a], now[b], planes[b][0].data)
            weighted = jacobian.T / (1 + (misfits_m / scale_m) ** 2) ** 2
            both = np.r_[6 * a : 6 * a + 6, 6 * b : 6 * b + 6]
            normal[np.ix_(both, both)] += weighted @ jacobian
            right[both] -= weighted @ misfits_m
        levelling.twists[:] += np.linalg.solve(normal, right).reshape(count, 6)
    return levelling


def _planes(cloud: np.ndarray) -> tuple[KDTree, np.ndarray]:
    """A thinned cloud, and its normals: zero where the neighbours make a line or a bush."""
    points = cloud[one_a_voxel(cloud, _VOXEL_M), :3]
    tree = KDTree(points)
    around = points[tree.query(points, np.arange(min(_NEIGHBOURS, len(points))) + 1)[1]]
    around -= around.mean(axis=1, keepdims=True)
    spreads, axes = np.linalg.eigh(around.transpose(0, 2, 1) @ around)
    flat = (spreads[:, 0] < 0.05 * spreads[:, 1]) & (spreads[:, 1] > 0.1 * spreads[:, 2])
    return tree, axes[:, :, 0] * flat[:, None]


def _matches(
    world_from_a: np.ndarray, planes: tuple[KDTree, np.ndarray], world_from_b: np.ndarray, cloud: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """How far points of b are off a's planes (M,), and the derivative (M, 12) by both twists."""
    tree, normals = planes
    points = moved(world_from_b, cloud[:: max(len(cloud) // _QUERIES, 1)])
    in_a = moved(np.linalg.inv(world_from_a), points)
    distances_m, nearest = tree.query(in_a, distance_upper_bound=1.0)
    found = np.isfinite(distances_m)
    points, nearest = points[found], nearest[found]
    misfits_m = ((in_a[found] - tree.data[nearest]) * normals[nearest]).sum(axis=1)
    normal = normals[nearest] @ world_from_a[:3, :3].T
    turn_a, turn_b = (np.cross(points - pose[:3, 3], normal) for pose in (world_from_a, world_from_b))
    return np.hstack([-turn_a, -normal, turn_b, normal]), misfits_m
