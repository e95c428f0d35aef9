"""Rigid motions in 3D: of points, of cameras, and of whole rows of Gaussians."""

from functools import cache

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from .raster import Lens
from .raster.layout import COLUMNS, LOG_SCALE, MEAN, NEAR_M, QUATERNION

# A shift is a row of small corrections: a rotation vector, a translation, and a stretch along each axis.
TURN, MOVE, STRETCH = slice(0, 3), slice(3, 6), slice(6, 9)


def moved(target_from_source: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Points (N, 3 or more); further columns stay."""
    placed = points[:, :3] @ target_from_source[:3, :3].T + target_from_source[:3, 3]
    return np.concatenate([placed, points[:, 3:]], axis=1)


def upright(states: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """(N, 4, 4) of bodies at x, y, z and heading (N, 4) that stand along unit normals (N, 3)."""
    side = np.cross(
        normals, np.column_stack([np.cos(states[:, 3]), np.sin(states[:, 3]), np.zeros(len(states))])
    )
    side /= np.linalg.norm(side, axis=1, keepdims=True)
    poses = np.tile(np.eye(4), (len(states), 1, 1))
    poses[:, :3] = np.stack([np.cross(side, normals), side, normals, states[:, :3]], axis=2)
    return poses


def pixels_of(camera_from_world: np.ndarray, lens: Lens, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The flat index of each pixel that a point (N, 3 or more) falls in, and the nearest camera z there."""
    x, y, z = moved(camera_from_world, points[:, :3]).T
    ahead = np.flatnonzero(z > NEAR_M)
    ahead = ahead[np.argsort(z[ahead], kind="stable")]
    x, y, z = x[ahead], y[ahead], z[ahead]
    u, v = np.floor(lens.fx * x / z + lens.cx), np.floor(lens.fy * y / z + lens.cy)
    inside = (u >= 0) & (u < lens.width) & (v >= 0) & (v < lens.height)
    pixels, first = np.unique((v * lens.width + u)[inside].astype(np.int64), return_index=True)
    return pixels, z[inside][first]


@cache
def rays_of(lens: Lens, device: torch.device | str = "cpu") -> torch.Tensor:
    """(H, W, 3) through each pixel's centre, at camera z = 1."""
    u, v = torch.meshgrid(torch.arange(lens.width) + 0.5, torch.arange(lens.height) + 0.5, indexing="xy")
    return torch.stack([(u - lens.cx) / lens.fx, (v - lens.cy) / lens.fy, torch.ones_like(u)], 2).to(device)


def shrunk(lens: Lens, factor: float) -> Lens:
    """The same view with about 1 / factor of the pixels along each side."""
    width, height = max(round(lens.width / factor), 2), max(round(lens.height / factor), 2)
    x, y = width / lens.width, height / lens.height
    return Lens(lens.fx * x, lens.fy * y, lens.cx * x, lens.cy * y, width, height)


def row_maps(world_from_body: np.ndarray) -> np.ndarray:
    """(N, 17, 17): a row of Gaussians and a one, times this, is that row in the world.

    Turning a mean and turning a quaternion are both linear, so one matrix product poses an actor.
    """
    maps = np.tile(np.eye(COLUMNS + 1, dtype=np.float32), (len(world_from_body), 1, 1))
    if len(maps):
        x, y, z, w = Rotation.from_matrix(world_from_body[:, :3, :3]).as_quat().T
        left_product = np.array([[w, x, y, z], [-x, w, z, -y], [-y, -z, w, x], [-z, y, -x, w]])
        maps[:, QUATERNION, QUATERNION] = left_product.transpose(2, 0, 1)
        maps[:, MEAN, MEAN] = world_from_body[:, :3, :3].transpose(0, 2, 1)
        maps[:, COLUMNS, MEAN] = world_from_body[:, :3, 3]
    return maps


@cache
def _generators(device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    """The derivatives of a pose, and of a row map, by each column of a shift."""
    poses, small = np.tile(np.eye(4), (COLUMNS, 1, 1)), 1e-3
    poses[TURN, :3, :3] = Rotation.from_rotvec(small * np.eye(3)).as_matrix()
    poses[MOVE, :3, 3] = small * np.eye(3)
    of_maps = (row_maps(poses) - np.eye(COLUMNS + 1)) / small
    of_maps = (of_maps * 2).round() / 2  # leaves the first order
    for axis in range(3):
        of_maps[STRETCH.start + axis, axis, axis], of_maps[STRETCH.start + axis, COLUMNS, LOG_SCALE] = (
            1,
            1 / 3,
        )
    both = ((poses - np.eye(4)) / small).round(), of_maps
    return tuple(torch.tensor(each, dtype=torch.float32, device=device).flatten(1) for each in both)  # type: ignore[return-value]


def shift_pose(shift: torch.Tensor) -> torch.Tensor:
    """(4, 4) of a shift (16,), to first order."""
    return torch.eye(4, device=shift.device) + (shift @ _generators(shift.device)[0]).view(4, 4)


def shift_maps(shifts: torch.Tensor) -> torch.Tensor:
    """(N, 17, 17) row maps of shifts (N, 16), to first order."""
    change = (shifts @ _generators(shifts.device)[1]).view(-1, COLUMNS + 1, COLUMNS + 1)
    return torch.eye(COLUMNS + 1, device=shifts.device) + change


def mapped(rows: torch.Tensor, row_map: torch.Tensor) -> torch.Tensor:
    return torch.addmm(row_map[COLUMNS, :COLUMNS], rows, row_map[:COLUMNS, :COLUMNS])


def pose_of(row_map: torch.Tensor) -> torch.Tensor:
    """(4, 4): what a row map does to a point."""
    kept = [0, 1, 2, COLUMNS]
    return row_map[kept][:, kept].T
