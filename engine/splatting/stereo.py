"""Depth where LiDAR is blind: plane-sweep stereo, then BehaviorWorldGen's cross-view consistency filter."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

from .frames import rays_of, shrunk
from .raster import Lens

SHRINK = 2
_PLANES = 48
_NEAREST_M, _FURTHEST_M = 4.0, 200.0
_SOURCES, _CHECKS = 4, 8
_WINDOW = 5
_LEAST_CONTRAST, _LEAST_MATCH = 0.015, 0.4
_AGREE_WITHIN, _LEAST_AGREEING = 0.05, 2


@dataclass(frozen=True, eq=False)
class View:
    """A picture at 1 / SHRINK of its size."""

    lens: Lens
    world_from_camera: torch.Tensor  # (4, 4)
    texture: torch.Tensor  # (H, W) brightness, with zero mean and unit variance in each window
    contrast: torch.Tensor  # (H, W)


def _local_mean(images: torch.Tensor) -> torch.Tensor:
    """Over a window of the last two axes."""
    height, width = images.shape[-2:]
    padded = functional.pad(images[None], (_WINDOW // 2,) * 4, mode="replicate")[0]
    rows = (
        sum(padded[..., shift : shift + height, :] for shift in range(1, _WINDOW)) + padded[..., :height, :]
    )
    both = sum(rows[..., shift : shift + width] for shift in range(1, _WINDOW)) + rows[..., :width]
    return both / _WINDOW**2


def view_of(image: torch.Tensor, lens: Lens, world_from_camera: np.ndarray) -> View:
    small = shrunk(lens, SHRINK)
    grey = functional.interpolate(
        image.float().mean(0)[None, None] / 255, (small.height, small.width), mode="area"
    )
    detail = grey[0] - _local_mean(grey[0])
    contrast = _local_mean(detail**2).sqrt()
    pose = torch.tensor(world_from_camera, dtype=torch.float32, device=image.device)
    return View(small, pose, (detail / (contrast + 0.005))[0], contrast[0])


def _seen_from(source: View, reference: View, rays: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The point at depth d along `rays` (..., 3) is at `turned + shift / d` in the source, up to scale.

    Dividing by the last coordinate gives grid_sample's, from -1 to 1.
    """
    lens = source.lens
    to_grid = rays.new_tensor([[2 / lens.width, 0, -1], [0, 2 / lens.height, -1], [0, 0, 1]])
    relative = torch.linalg.solve(source.world_from_camera, reference.world_from_camera)
    matrix = to_grid @ lens.matrix(rays.device) @ relative[:3]
    return rays @ matrix[:, :3].T, matrix[:, 3]


def neighbours_of(views: Sequence[View]) -> list[list[int]]:
    """For each view, others that see the most of it from a few metres away, best first."""
    poses = np.array([view.world_from_camera.tolist() for view in views])
    found = []
    for pose in poses:
        ahead = pose[:3, 3] + 20.0 * pose[:3, 2] - poses[:, :3, 3]
        facing = (ahead * poses[:, :3, 2]).sum(axis=1) / np.linalg.norm(ahead, axis=1)
        baselines_m = np.linalg.norm(poses[:, :3, 3] - pose[:3, 3], axis=1)
        scores = (facing - 0.75).clip(0) * (baselines_m > 0.8) / (1 + (baselines_m / 8) ** 2)
        found.append(
            [int(index) for index in np.argsort(-scores, kind="stable")[:_CHECKS] if scores[index] > 0]
        )
    return found


def sweep_planes(reference: View, sources: Sequence[View], rows: int) -> torch.Tensor:
    """(H, W) depth of the top `rows`: where the two best sources match best. It is 0 where none does."""
    depth = torch.zeros_like(reference.texture)
    if len(sources) < 2 or rows < 1:
        return depth
    rays = rays_of(reference.lens, depth.device)[:rows]
    # Squares space the planes between even steps of depth and even steps of parallax.
    roots = torch.linspace(_FURTHEST_M**-0.5, _NEAREST_M**-0.5, _PLANES, device=depth.device)
    best = second = depth.new_full((_PLANES, rows, reference.lens.width), -1.0)
    for source in sources[:_SOURCES]:
        turned, shift = _seen_from(source, reference, rays)
        x, y, z = turned.permute(2, 0, 1)[:, None].contiguous() + (shift[:, None] * roots**2)[..., None, None]
        z = z.clamp_(min=1e-3).reciprocal_()
        grid = torch.stack([x * z, y * z], 3).flatten(0, 1)[None]
        warped = functional.grid_sample(source.texture[None, None], grid, align_corners=False).view_as(best)
        match = _local_mean(warped.mul_(reference.texture[:rows]))
        best, second = torch.maximum(best, match), torch.maximum(second, torch.minimum(best, match))
    matches = _local_mean(best + second) / 2
    match, plane = matches.max(0, keepdim=True)
    before, after = (matches.gather(0, (plane + step).clamp(0, _PLANES - 1)) for step in (-1, 1))
    between = ((after - before) / (2 * (2 * match - before - after)).clamp(min=1e-6)).clamp(-0.5, 0.5)
    found = (roots[plane] + between * (roots[1] - roots[0]))[0] ** -2
    depth[:rows] = found * (match[0] > _LEAST_MATCH) * (reference.contrast[:rows] > _LEAST_CONTRAST)
    return depth


def consistent(
    reference: View, depth: torch.Tensor, others: Sequence[tuple[View, torch.Tensor]]
) -> torch.Tensor:
    """`depth`, with 0 wherever fewer than two other views put a surface at the same point."""
    agreeing = torch.zeros_like(depth)
    for source, theirs in others:
        turned, shift = _seen_from(source, reference, rays_of(reference.lens, depth.device))
        point = turned * depth[..., None] + shift
        z = point[..., 2].clamp(min=1e-3)
        grid = (point[..., :2] / z[..., None])[None]
        there = functional.grid_sample(theirs[None, None], grid, "nearest", align_corners=False)[0, 0]
        agreeing += (there - z).abs() < _AGREE_WITHIN * z
    return depth * (agreeing >= _LEAST_AGREEING)
