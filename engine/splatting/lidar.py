"""LiDAR from Gaussians: four depth pictures around the sensor, read where its beams pass."""

from collections.abc import Callable
from functools import cache

import numpy as np
import torch

from hardmile.engine.rendering.views import LIDAR_RANGE_M, POINT_STEP_M, beam_directions

from .raster import Lens, rasterise
from .raster.layout import COLOUR, INTENSITY, MEAN
from .raster.threads import each

_LENS = Lens(200.0, 200.0, 201.0, 58.0, 402, 232)  # a quarter turn, from 11 degrees up to 31 down
_SPREAD_M, _SPREAD_SHARE = (
    0.3,
    0.12,
)  # a beam whose depths differ by more has met an edge, and returns nothing
_AZIMUTH_STEP_DEG = 1 / 3


@cache
def _quarter(number: int) -> tuple[np.ndarray, np.ndarray, torch.Tensor]:
    """lidar_from_camera; that quarter's beams, scaled to camera z = 1; and where they pass the picture."""
    cos, sin = np.cos(number * np.pi / 2), np.sin(number * np.pi / 2)
    lidar_from_camera = np.array([[sin, 0, cos, 0], [-cos, 0, sin, 0], [0, -1, 0, 0], [0, 0, 0, 1]])
    beams = beam_directions(_AZIMUTH_STEP_DEG)
    beams = beams[np.floor(np.arctan2(beams[:, 1], beams[:, 0]) * 2 / np.pi + 0.5) % 4 == number]
    x, y, z = (beams @ lidar_from_camera[:3, :3]).T
    u, v = (_LENS.fx * x / z + _LENS.cx) / _LENS.width, (_LENS.fy * y / z + _LENS.cy) / _LENS.height
    return lidar_from_camera, beams / z[:, None], torch.tensor(np.column_stack([u, v]) * 2 - 1)[None, None]


def scan(
    rows_in: Callable[[np.ndarray, Lens], torch.Tensor], world_from_lidar: np.ndarray, device: torch.device
) -> np.ndarray:
    """(N, 4) points in the LiDAR's frame, with intensity. `rows_in` gives new rows for a camera's pose."""

    def quarter(number: int) -> np.ndarray:
        lidar_from_camera, beams, places = _quarter(number)
        world_from_camera = world_from_lidar @ lidar_from_camera
        rows = rows_in(world_from_camera, _LENS)
        camera_from_world = rows.new_tensor(np.linalg.inv(world_from_camera))
        rows[:, COLOUR.start] = rows[:, INTENSITY]
        rows[:, COLOUR.start + 1] = (rows[:, MEAN] @ camera_from_world[2, :3] + camera_from_world[2, 3]) ** 2
        picture = rasterise(rows, camera_from_world, _LENS)[None]
        read = torch.nn.functional.grid_sample(picture, places.to(picture), align_corners=False)[0, :, 0]
        intensity, square, _, z, _ = (read / read[-1].clamp(min=1e-6)).cpu().numpy()
        points = beams * z[:, None]
        crisp = square - z**2 < (_SPREAD_M + _SPREAD_SHARE * z) ** 2
        hit = (read[-1] > 0.5).cpu().numpy() & crisp & (np.linalg.norm(points, axis=1) <= LIDAR_RANGE_M)
        steps = np.array([POINT_STEP_M] * 3 + [1 / 256])
        return np.rint(np.column_stack([points, intensity.clip(0, 1)])[hit] / steps) * steps

    return np.concatenate(each(quarter, range(4), device)).astype(np.float32)
