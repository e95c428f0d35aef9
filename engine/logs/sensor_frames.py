"""Loads a scene's logged images and LiDAR sweeps."""

import io
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from PIL import Image

from hardmile.engine.scene.conventions import EGO_WIDTH_M, STEP_S
from hardmile.engine.scene.geometry import rear_axle_from_center
from hardmile.engine.scene.scene import Scene
from hardmile.engine.scene.sensors import Camera, CameraFrame, Lidar, LidarFrame, Rig, SensorFrames
from hardmile.engine.storage import BadInput

from .files import decoding, read_bytes
from .limits import Defect
from .rigid import level_transform

_SWEEP_COLUMNS = 5  # float32 x, y, z, intensity, ring
_OWN_BODY_WITHIN_M = 2.0


def read_sensor_frames(
    scene: Scene, steps: Sequence[int], present_step: int, sensors: Sequence[str]
) -> SensorFrames:
    """The named cameras and LiDARs at those keyframes, ordered by step and then as named.

    The car moves on between a sensor's firing and its keyframe. Each frame's calibration is therefore
    relative to the ego's level pose at that step in `scene.tracks`, so that boxes project onto it.
    """
    rig = scene.sensors.rig if scene.sensors else Rig()
    files = {(file.sensor, file.step): file for file in scene.sensors.files} if scene.sensors else {}
    mounted: dict[str, Camera | Lidar] = {camera.name: camera for camera in rig.cameras}
    mounted |= {lidar.name: lidar for lidar in rig.lidars}
    cameras, lidars = [], []
    for step in steps:
        for name in sensors:
            if (name, step) not in files:
                logged = ", ".join(sorted(sensor for sensor, at in files if at == step)) or "none"
                raise BadInput(scene.id, f"has no {name} at step {step}; logged there: {logged}", "no_sensor")
            file, sensor = files[name, step], mounted[name]
            pose = rear_axle_from_center(scene.tracks.poses[scene.ego, step])
            ego_from_fired = (
                np.linalg.inv(level_transform(pose, file.world_from_ego[2, 3])) @ file.world_from_ego
            )
            time_s = file.time_s - present_step * STEP_S
            if isinstance(sensor, Camera):
                camera = replace(sensor, ego_from_camera=ego_from_fired @ sensor.ego_from_camera)
                cameras.append(CameraFrame(camera, time_s, read_image(file.path, sensor)))
            else:
                lidar = replace(sensor, ego_from_lidar=ego_from_fired @ sensor.ego_from_lidar)
                lidars.append(LidarFrame(lidar, time_s, read_sweep(file.path, sensor)))
    return SensorFrames(tuple(cameras), tuple(lidars))


def read_image(path: str, camera: Camera) -> bytes:
    content = read_bytes(path)
    with decoding(path), Image.open(io.BytesIO(content), formats=("JPEG", "PNG")) as image:
        if image.size != (camera.width, camera.height):
            raise Defect(
                f"is {image.width} x {image.height}, but calibrated as {camera.width} x {camera.height}"
            )
        image.draft("L", (1, 1))  # decoding at an eighth of the size still reads to the end
        image.load()
    return content


def read_sweep(path: str, lidar: Lidar) -> np.ndarray:
    """Without the returns from the car's own roof, which are a quarter of a nuScenes sweep."""
    content = read_bytes(path)
    if len(content) % (4 * _SWEEP_COLUMNS):
        raise BadInput(path, f"is truncated: {len(content):,} bytes are not a whole number of points")
    points = np.frombuffer(content, "<f4").reshape(-1, _SWEEP_COLUMNS)[:, :4]
    points = points[np.isfinite(points).all(axis=1)] / np.array([1.0, 1.0, 1.0, 255.0])
    left_m = points[:, :3] @ lidar.ego_from_lidar[1, :3] + lidar.ego_from_lidar[1, 3]
    own = (np.hypot(points[:, 0], points[:, 1]) < _OWN_BODY_WITHIN_M) & (np.abs(left_m) < EGO_WIDTH_M / 2)
    return points[~own]
