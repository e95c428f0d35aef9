"""Rigid transforms in 3D, from the quaternions and translations that logs hold."""

import numpy as np
from scipy.spatial.transform import Rotation

from .limits import Defect


def transforms_of(rows: np.ndarray) -> np.ndarray:
    """(N, 4, 4) from rows (N, 7) of qw, qx, qy, qz, x, y, z."""
    bad = ~np.isfinite(rows).all(axis=1) | ~rows[:, :4].any(axis=1)
    if bad.any():
        raise Defect(f"has a NaN or empty pose: {rows[bad][0].tolist()}", "bad_pose")
    transforms = np.tile(np.eye(4), (len(rows), 1, 1))
    if len(rows):
        transforms[:, :3, :3] = Rotation.from_quat(rows[:, [1, 2, 3, 0]]).as_matrix()
        transforms[:, :3, 3] = rows[:, 4:]
    return transforms


def states_of(world_from_body: np.ndarray) -> np.ndarray:
    """(N, 4) of x, y, heading and z, from transforms (N, 4, 4)."""
    x, y, z = world_from_body[:, :3, 3].T
    return np.stack([x, y, np.arctan2(world_from_body[:, 1, 0], world_from_body[:, 0, 0]), z], axis=1)


def level_transform(pose: np.ndarray, z_m: float) -> np.ndarray:
    """(4, 4) of a planar pose at a height."""
    x, y, heading = pose
    return transforms_of(np.array([[np.cos(heading / 2), 0.0, 0.0, np.sin(heading / 2), x, y, z_m]]))[0]
