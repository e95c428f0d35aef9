"""A log's pictures, sweeps and boxes, in one levelled frame whose origin is near them."""

import io
from dataclasses import dataclass, replace

import numpy as np
import torch
from PIL import Image

from hardmile.engine.logs.files import decoding
from hardmile.engine.logs.sensor_frames import read_image, read_sweep
from hardmile.engine.rendering import scaled_camera
from hardmile.engine.scene.conventions import POSE_STRIDE, STEP_S
from hardmile.engine.scene.scene import Scene
from hardmile.engine.scene.sensors import Camera, SensorFile
from hardmile.engine.storage import BadInput

from .actors import Actors, logged_actors
from .frames import moved
from .levelling import Levelling, level
from .raster import Lens
from .settings import Settings

MOST_PICTURES = 4_000
MOST_EXTENT_M = 1_500.0


@dataclass(frozen=True, eq=False)
class Shot:
    camera: int
    step: int  # of its keyframe
    time_s: float
    world_from_ego: np.ndarray  # (4, 4)
    image: torch.Tensor  # (3, H, W) uint8


@dataclass(frozen=True, eq=False)
class Sweep:
    step: int
    world_from_ego: np.ndarray
    points: np.ndarray  # (N, 4) world x, y, z and intensity


@dataclass(frozen=True, eq=False)
class Capture:
    origin: np.ndarray  # (3,) of this frame, in the scene's
    cameras: tuple[Camera, ...]
    shots: tuple[Shot, ...]
    sweeps: tuple[Sweep, ...]
    actors: Actors

    @property
    def steps(self) -> np.ndarray:
        return np.unique([shot.step for shot in self.shots])

    def path(self) -> np.ndarray:
        """(K, 4, 4): the ego at each keyframe."""
        last = {shot.step: shot.world_from_ego for shot in sorted(self.shots, key=lambda shot: shot.time_s)}
        return np.array([last[step] for step in self.steps])

    def world_from_camera(self, shot: Shot) -> np.ndarray:
        return shot.world_from_ego @ self.cameras[shot.camera].ego_from_camera

    def points_at(self, step: int) -> np.ndarray:
        return np.concatenate([np.empty((0, 4)), *(s.points for s in self.sweeps if s.step == step)])


def lens_of(camera: Camera) -> Lens:
    (fx, _, cx), (_, fy, cy), _ = camera.intrinsics.tolist()
    return Lens(fx, fy, cx, cy, camera.width, camera.height)


def focal_px_of(cameras: tuple[Camera, ...]) -> float:
    return float(np.median([camera.intrinsics[0, 0] for camera in cameras]))


def read_capture(scene: Scene, settings: Settings) -> tuple[Capture, Capture]:
    """What training may see, and what is held out. Nothing of the second decides the first."""
    log = scene.sensors
    if log is None or not scene.pictured:
        raise BadInput(scene.id, "has no camera images to reconstruct from", "no_sensor")
    pictured = {file.sensor for file in log.files}
    full_size = [camera for camera in log.rig.cameras if camera.name in pictured]
    numbers = {camera.name: number for number, camera in enumerate(full_size)}
    pictures = [file for file in log.files if file.sensor in numbers]
    positions = np.array([file.world_from_ego[:3, 3] for file in pictures])
    _check_size(scene, len(pictures), float(np.ptp(positions, axis=0).max()))
    origin, lidars = positions[0].round(), {lidar.name: lidar for lidar in log.rig.lidars}

    def held_out(file: SensorFile) -> bool:
        return settings.holds_out(file.step // POSE_STRIDE)

    def local(file: SensorFile) -> np.ndarray:
        pose = file.world_from_ego.copy()
        pose[:3, 3] -= origin
        return pose

    if all(map(held_out, pictures)):
        raise BadInput(scene.id, f"holdout_every={settings.holdout_every} leaves no picture", "no_sensor")
    clouds = {
        file: moved(lidars[file.sensor].ego_from_lidar, read_sweep(file.path, lidars[file.sensor]))
        for file in log.files
        if file.sensor in lidars
    }
    actors = logged_actors(scene, origin)
    still = {
        file: cloud[~actors.in_moving_boxes(moved(local(file), cloud), file.time_s)]
        for file, cloud in clouds.items()
        if settings.lidar and not held_out(file)
    }
    levelling = level([file.time_s for file in still], list(map(local, still)), list(still.values()))
    cameras = tuple(scaled_camera(c, min(settings.width, max(c.width, c.height))) for c in full_size)
    actors = _levelled(actors, levelling, scene, origin)

    def part(held: bool) -> Capture:
        shots, sweeps = [], []
        for file in (file for file in log.files if held_out(file) == held):
            pose = levelling.pose(local(file), file.time_s)
            if (number := numbers.get(file.sensor)) is not None:
                image = _resized(file.path, full_size[number], cameras[number])
                shots.append(Shot(number, file.step, file.time_s, pose, image))
            elif file in clouds:
                sweeps.append(Sweep(file.step, pose, moved(pose, clouds[file])))
        return Capture(origin, cameras, tuple(shots), tuple(sweeps), actors)

    return part(False), part(True)


def _levelled(actors: Actors, levelling: Levelling, scene: Scene, origin: np.ndarray) -> Actors:
    """Boxes were drawn on the sweeps, and so move with them."""
    assert scene.sensors is not None
    ego = np.column_stack([scene.tracks.poses[scene.ego, :, :2], scene.sensors.track_elevations_m[scene.ego]])
    ego, states = ego - origin, actors.states.copy()
    for step, position in enumerate(ego):
        states[:, step, :3] = levelling.points(states[:, step, :3], position, step * STEP_S)
    return replace(actors, states=states).settled(ego)


def _check_size(scene: Scene, pictures: int, extent_m: float) -> None:
    if pictures > MOST_PICTURES or extent_m > MOST_EXTENT_M:
        raise BadInput(
            scene.id,
            f"has {pictures:,} pictures over {extent_m:,.0f} m, and one reconstruction takes at most "
            f"{MOST_PICTURES:,} over {MOST_EXTENT_M:,.0f} m; cut the log into shorter scenes",
            "too_large",
        )


def _resized(path: str, logged: Camera, wanted: Camera) -> torch.Tensor:
    content = read_image(path, logged)
    with decoding(path), Image.open(io.BytesIO(content)) as image:
        pixels = np.array(image.convert("RGB").resize((wanted.width, wanted.height), Image.Resampling.BOX))
    return torch.from_numpy(pixels).permute(2, 0, 1).contiguous()
