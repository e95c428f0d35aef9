"""A sample's present frames as small data URIs."""

import base64
import io
from dataclasses import dataclass
from functools import cache

import numpy as np
from PIL import Image

from hardmile.engine.scene.sensors import CameraFrame, LidarFrame
from hardmile.engine.shards import Sample

LIDAR_REACH_M = 40

_IMAGE_BYTES_PER_SAMPLE = 60_000
_THUMBNAIL_PX = 200
_LIDAR_PX = 240
_DEPTH_RANGE_M = (2.0, 120.0)
_HEIGHT_RANGE_M = (-0.5, 2.0)
_SHADES = 63
_BACKGROUND = (13, 18, 28)
_RAMP = ((46, 52, 120), (44, 114, 160), (42, 176, 150), (160, 218, 90), (253, 231, 80))


@dataclass(frozen=True)
class View:
    name: str
    layers: dict[str, str]  # "image" and, where rendered, "depth" and "instances"


def camera_views(sample: Sample) -> list[View]:
    """The forward cameras from left to right, then the rearward ones."""

    def place(frame: CameraFrame) -> tuple[bool, float]:
        forward, left = frame.camera.ego_from_camera[:2, 2]
        return forward < 0, -left

    latest = {frame.camera.name: frame for frame in sorted(sample.cameras, key=lambda frame: frame.time_s)}
    return [
        View(frame.camera.name, _layers(frame, _IMAGE_BYTES_PER_SAMPLE // len(latest)))
        for frame in sorted(latest.values(), key=place)
    ]


def _layers(frame: CameraFrame, most_bytes: int) -> dict[str, str]:
    picture = Image.open(io.BytesIO(frame.image))
    if len(frame.image) <= most_bytes:
        layers = {"image": _uri(frame.image, str(picture.format))}
    else:
        picture.thumbnail((_THUMBNAIL_PX, _THUMBNAIL_PX))
        layers = {"image": _encoded(picture.convert("RGB"), "jpeg", quality=70)}
    stride = -(-max(frame.camera.width, frame.camera.height) // _THUMBNAIL_PX)
    if frame.depth:
        depth_m = frame.depth_m()[::stride, ::stride]
        nearness = 1 - _share(np.log(np.maximum(depth_m, 1e-3)), *np.log(_DEPTH_RANGE_M))
        layers["depth"] = _shaded(np.where(depth_m > 0, _shade(nearness), 0))
    if frame.instances:
        agents = frame.agent_indices()[::stride, ::stride]
        # A stride near the golden ratio gives neighbours in the list distant shades.
        layers["instances"] = _shaded(np.where(agents >= 0, 1 + (agents + 1) * 38 % _SHADES, 0))
    return layers


def lidar_view(sample: Sample) -> str:
    """The present sweeps from above, ego heading up and coloured by height; empty without LiDAR."""
    latest = {frame.lidar.name: frame for frame in sorted(sample.lidars, key=lambda frame: frame.time_s)}
    if not latest:
        return ""
    points = np.concatenate([_in_ego_frame(frame) for frame in latest.values()])
    points = points[(np.abs(points[:, 0]) < LIDAR_REACH_M) & (np.abs(points[:, 1]) < LIDAR_REACH_M)]
    rows, columns = ((0.5 - points[:, :2].T / (2 * LIDAR_REACH_M)) * _LIDAR_PX).astype(int)
    shades = np.zeros(_LIDAR_PX**2, np.uint8)
    np.maximum.at(shades, rows * _LIDAR_PX + columns, _shade(_share(points[:, 2], *_HEIGHT_RANGE_M)))
    return _shaded(shades.reshape(_LIDAR_PX, _LIDAR_PX))


def _in_ego_frame(frame: LidarFrame) -> np.ndarray:
    return frame.points[:, :3] @ frame.lidar.ego_from_lidar[:3, :3].T + frame.lidar.ego_from_lidar[:3, 3]


def _share(values: np.ndarray, low: float, high: float) -> np.ndarray:
    return np.clip((values - low) / (high - low), 0, 1)


def _shade(share: np.ndarray) -> np.ndarray:
    return (1 + share * (_SHADES - 1)).astype(np.uint8)


@cache
def _palette() -> bytes:
    stops, shares = np.linspace(0, 1, len(_RAMP)), np.linspace(0, 1, _SHADES)
    ramp = np.column_stack([np.interp(shares, stops, channel) for channel in zip(*_RAMP, strict=True)])
    return np.vstack([_BACKGROUND, ramp]).astype(np.uint8).tobytes()


def _shaded(shades: np.ndarray) -> str:
    """Shade 0 is the background."""
    picture = Image.fromarray(shades.astype(np.uint8))
    picture.putpalette(_palette())
    return _encoded(picture, "png", compress_level=2)


def _encoded(picture: Image.Image, file_format: str, **options: int) -> str:
    file = io.BytesIO()
    picture.save(file, file_format, **options)
    return _uri(file.getvalue(), file_format)


def _uri(content: bytes, file_format: str) -> str:
    return f"data:image/{file_format.lower()};base64,{base64.b64encode(content).decode()}"
