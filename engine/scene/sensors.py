"""Sensor rigs, references to logged sensor files, and the frames that a planner or a sample holds.

3D transforms are 4 x 4. The ego frame is on the ground under the rear axle: x forward, y left, z up.
A camera's frame is x right, y down, z forward.
"""

import io
from dataclasses import dataclass, field

import numpy as np
from PIL import Image


@dataclass(frozen=True, eq=False)
class Camera:
    name: str
    width: int
    height: int
    intrinsics: np.ndarray  # (3, 3)
    ego_from_camera: np.ndarray  # (4, 4)


@dataclass(frozen=True, eq=False)
class Lidar:
    name: str
    ego_from_lidar: np.ndarray  # (4, 4)


@dataclass(frozen=True, eq=False)
class Rig:
    cameras: tuple[Camera, ...] = ()
    lidars: tuple[Lidar, ...] = ()


@dataclass(frozen=True, eq=False)
class SensorFile:
    """One logged image or sweep. Its bytes stay on disk until a stage needs them."""

    sensor: str
    step: int  # of the keyframe that it belongs to
    time_s: float  # when it was taken, from the scene's first step
    path: str
    world_from_ego: np.ndarray  # (4, 4) at time_s


@dataclass(frozen=True, eq=False)
class SensorLog:
    rig: Rig
    files: tuple[SensorFile, ...]
    track_elevations_m: np.ndarray  # (A, T) world z of each box centre


@dataclass(frozen=True, eq=False)
class CameraFrame:
    """One view. Pictures are encoded files; `depth` and `instances` are empty unless rendered."""

    camera: Camera
    time_s: float  # from the present
    image: bytes  # PNG or JPEG
    depth: bytes = b""  # 16-bit PNG of camera z in centimetres; 0 where nothing is hit
    instances: bytes = b""  # 16-bit PNG of 1 + the agent's index; 0 for the background

    def rgb(self) -> np.ndarray:
        """(H, W, 3) uint8."""
        return np.asarray(Image.open(io.BytesIO(self.image)).convert("RGB"))

    def depth_m(self) -> np.ndarray:
        """(H, W) float32; 0 where nothing is hit."""
        return np.asarray(Image.open(io.BytesIO(self.depth)), np.float32) / 100

    def agent_indices(self) -> np.ndarray:
        """(H, W) int32; -1 for the background."""
        return np.asarray(Image.open(io.BytesIO(self.instances)), np.int32) - 1


@dataclass(frozen=True, eq=False)
class LidarFrame:
    lidar: Lidar
    time_s: float  # from the present
    points: np.ndarray  # (N, 4) x, y, z in the LiDAR's frame, and intensity from 0 to 1


@dataclass(frozen=True, eq=False)
class SensorFrames:
    cameras: tuple[CameraFrame, ...] = ()
    lidars: tuple[LidarFrame, ...] = ()
    # Only from a reconstruction: the share of each camera frame that the log supports, and the height (N, A)
    # of each box's bottom in the ego frame at each of the N times. Other renderers have flat ground.
    coverage: np.ndarray = field(default_factory=lambda: np.empty(0))
    elevations_m: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
