"""One camera or LiDAR, with everything about it that no frame changes."""

import io
import zlib
from collections.abc import Sequence

import numpy as np
from PIL import Image

from hardmile.engine.scene.sensors import Camera, CameraFrame, Lidar, LidarFrame

from .flat_raster import paint_shapes
from .ground import Layer
from .palette import COLOURS, INTENSITIES, Paint
from .rigs import image_from_ego
from .solids import LENGTH, WIDTH, cast_beams, draw_solids, ground_distances

BEAM_ELEVATIONS_RAD = np.radians(np.linspace(-30.67, 10.67, 32))  # a Velodyne HDL-32E's
LIDAR_RANGE_M = 80.0
POINT_STEP_M = 1 / 128  # a binary fraction leaves float32's low bits zero, so points compress

_TOP_VIEW_PX = 512  # the ground's paint under LiDAR points is read from a picture taken from above
_TOP_VIEW_PX_PER_M = 6.0


class CameraView:
    def __init__(self, camera: Camera) -> None:
        self.camera = camera
        self.image_from_ego = image_from_ego(camera)
        self.ray_from_pixel = camera.ego_from_camera[:3, :3] @ np.linalg.inv(camera.intrinsics)
        self.origin = camera.ego_from_camera[:3, 3].astype(np.float64)
        per_u, per_v, base = self.ray_from_pixel[2]
        u, v = np.arange(camera.width) + 0.5, np.arange(camera.height)[:, None] + 0.5
        depth_m = ground_distances(per_u * u + (per_v * v + base), self.origin[2])
        self.ground_depth_cm = np.where(depth_m < np.inf, depth_m * 100 + 0.5, 0).astype(np.uint16)

    def cast(
        self, layers: Sequence[Layer], ego_from_world: np.ndarray, solids: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each pixel's palette entry, depth in centimetres and instance.

        `ego_from_world` (3, 3) moves homogeneous ground points.
        """
        depth_cm, instances = self.ground_depth_cm.copy(), np.zeros_like(self.ground_depth_cm)
        picture = _ground_picture(depth_cm.shape, self.image_from_ego[:, [0, 1, 3]] @ ego_from_world, layers)
        draw_solids(
            picture, depth_cm, instances, self.image_from_ego, self.ray_from_pixel, self.origin, solids
        )
        return picture, depth_cm, instances

    def render(
        self, layers: Sequence[Layer], ego_from_world: np.ndarray, solids: np.ndarray, time_s: float
    ) -> CameraFrame:
        picture, depth_cm, instances = self.cast(layers, ego_from_world, solids)
        image = Image.fromarray(picture)
        image.putpalette(COLOURS.tobytes())
        return CameraFrame(
            self.camera,
            time_s,
            png(image),
            png(Image.fromarray(depth_cm)),
            png(Image.fromarray(instances)),
        )


def beam_directions(azimuth_step_deg: float) -> np.ndarray:
    """(N, 3) unit vectors in the LiDAR's frame."""
    azimuths = np.radians(np.arange(0.0, 360.0, azimuth_step_deg))
    elevation, azimuth = np.meshgrid(BEAM_ELEVATIONS_RAD, azimuths, indexing="ij")
    level = np.cos(elevation)
    return np.stack([level * np.cos(azimuth), level * np.sin(azimuth), np.sin(elevation)], axis=-1).reshape(
        -1, 3
    )


class LidarView:
    def __init__(self, lidar: Lidar) -> None:
        self.lidar = lidar
        self.beams = beam_directions(0.5)
        self.rays = np.einsum("ij,nj->ni", lidar.ego_from_lidar[:3, :3], self.beams, order="C")
        self.origin = lidar.ego_from_lidar[:3, 3].astype(np.float64)
        self.ground_ranges_m = ground_distances(self.rays[:, 2], self.origin[2])

        scale, middle = _TOP_VIEW_PX_PER_M, _TOP_VIEW_PX / 2
        self.top_view_from_ego = np.array([[scale, 0, middle], [0, scale, middle], [0, 0, 1]])
        reach_m = np.minimum(self.ground_ranges_m, LIDAR_RANGE_M)[:, None]
        column, row = np.floor((self.origin[:2] + reach_m * self.rays[:, :2]) * scale + middle).T.astype(int)
        self.in_top_view = (np.minimum(row, column) >= 0) & (np.maximum(row, column) < _TOP_VIEW_PX)
        self.top_view_pixels = np.where(self.in_top_view, row * _TOP_VIEW_PX + column, 0)

    def render(
        self, layers: Sequence[Layer], ego_from_world: np.ndarray, solids: np.ndarray, time_s: float
    ) -> LidarFrame:
        top_view = _ground_picture((_TOP_VIEW_PX,) * 2, self.top_view_from_ego @ ego_from_world, layers)
        paints = np.where(self.in_top_view, top_view.take(self.top_view_pixels), np.uint8(Paint.GROUND))
        ranges_m = self.ground_ranges_m.copy()
        apart_m = np.hypot(*(solids[:, :2] - self.origin[:2]).T) - solids[:, LENGTH] - solids[:, WIDTH]
        cast_beams(ranges_m, paints, self.rays, self.origin, solids[apart_m < LIDAR_RANGE_M])
        hit = np.flatnonzero(ranges_m <= LIDAR_RANGE_M)
        points = np.empty((len(hit), 4), np.float32)
        points[:, :3] = (
            np.rint(self.beams.take(hit, axis=0) * (ranges_m[hit, None] / POINT_STEP_M)) * POINT_STEP_M
        )
        points[:, 3] = INTENSITIES[paints[hit]]
        return LidarFrame(self.lidar, time_s, points)


def _ground_picture(
    shape: tuple[int, ...], image_from_world: np.ndarray, layers: Sequence[Layer]
) -> np.ndarray:
    picture = np.full(shape, Paint.GROUND, np.uint8)
    for layer in layers:
        shapes = layer.shapes
        paint_shapes(
            picture, image_from_world, shapes.points, shapes.offsets, int(layer.paint), layer.reach_px
        )
    return picture


def png(image: Image.Image) -> bytes:
    file = io.BytesIO()
    image.save(file, "PNG", compress_level=1, compress_type=zlib.Z_RLE)
    return file.getvalue()
