"""One nuScenes scene, from the rows that the driver cut out of the tables."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hardmile.engine.scene.conventions import POSE_STRIDE
from hardmile.engine.scene.polylines import Polylines
from hardmile.engine.scene.road_map import RoadMap
from hardmile.engine.scene.scene import Scene
from hardmile.engine.scene.sensors import Camera, Lidar, Rig, SensorFile, SensorLog

from .areas import tiles
from .boxes import tracks_from_boxes
from .entry import LogEntry
from .files import ABSENT, check_file, shared_content_stamp, size_stamp
from .maps import region_around
from .nuscenes_map import read_expansion
from .nuscenes_mask import read_mask
from .resampling import Clock
from .rigid import transforms_of


class SensorRows(NamedTuple):
    """One sensor's N keyframes. A pose is qw, qx, qy, qz, x, y, z."""

    name: str
    size: tuple[int, int] | None  # a camera's width and height
    intrinsics: np.ndarray
    mount: np.ndarray  # (1, 7)
    frames: np.ndarray  # (N,)
    times_us: np.ndarray  # (N,)
    files: tuple[str, ...]  # from the root
    ego_poses: np.ndarray  # (N, 7)


class SceneRows(NamedTuple):
    """K keyframes and B boxes. Nothing here depends on where the root is."""

    drive: str
    location: str  # empty when the tables lack the scene's log
    mask_file: str
    times_us: np.ndarray  # (K,)
    ego_poses: np.ndarray  # (K, 7)
    instances: tuple[str, ...]
    box_instances: np.ndarray  # (B,)
    box_frames: np.ndarray  # (B,)
    box_categories: np.ndarray  # (B,)
    box_sizes_m: np.ndarray  # (B, 3) length, width, height
    box_poses: np.ndarray  # (B, 7)
    sensors: tuple[SensorRows, ...]


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class NuScenesEntry(LogEntry):
    """`file` is the folder of the tables, which loading does not open."""

    rows: SceneRows

    @property
    def root(self) -> Path:
        return Path(self.file).parent

    @property
    def expansion_file(self) -> Path:
        return self.root / "maps" / "expansion" / f"{self.rows.location}.json"

    def read(self) -> Scene:
        rows = self.rows
        clock = Clock.of((rows.times_us - rows.times_us[0]) * 1e-6, POSE_STRIDE)
        tracks, elevations_m = tracks_from_boxes(
            clock,
            transforms_of(rows.ego_poses),
            [rows.instances[instance] for instance in rows.box_instances],
            rows.box_frames,
            rows.box_categories,
            rows.box_sizes_m,
            transforms_of(rows.box_poses),
        )
        files = sorted(self._sensor_files(clock), key=lambda file: (file.step, file.sensor))
        sensors = SensorLog(_rig(rows.sensors), tuple(files), elevations_m)
        road_map = RoadMap.from_lanes()
        if not self.lacks_lanes():
            road_map = read_expansion(self.expansion_file, region_around(tracks))
        return Scene(
            self.scene_id, "nuscenes", rows.drive, tracks, 0, road_map, sensors=sensors, split=self.split
        )

    def stamps(self) -> Iterable[str]:
        yield hashlib.sha256(b"\n".join(_as_bytes(self.rows))).hexdigest()
        yield from (size_stamp(self.root / file) for sensor in self.rows.sensors for file in sensor.files)
        yield shared_content_stamp(
            self.root / self.rows.mask_file if self.lacks_lanes() else self.expansion_file
        )

    def lacks_lanes(self) -> bool:
        return size_stamp(self.expansion_file) == ABSENT

    def why_no_lanes(self) -> str:
        if not self.rows.location:
            return f"log.json has no row for {self.scene_id}, so its city is unknown"
        state = "is absent" if self.lacks_lanes() else "has no lanes near the scene"
        return f"the map expansion {self.expansion_file.relative_to(self.root)} {state}"

    def complete_borrowed(self, road_map: RoadMap, scene: Scene) -> RoadMap:
        mask = self.root / self.rows.mask_file
        if not mask.is_file():
            return road_map
        return replace(road_map, drivable=Polylines.of(tiles(read_mask(mask, region_around(scene.tracks)))))

    def _sensor_files(self, clock: Clock) -> Iterator[SensorFile]:
        for sensor in self.rows.sensors:
            paths = [self.root / file for file in sensor.files]
            # A sensor with no file at all was not downloaded. One with some missing is damaged.
            if next(paths[0].parent.glob(f"[!.]*{paths[0].suffix}"), None) is None:
                continue
            times_s = clock.scene_time_s((sensor.times_us - self.rows.times_us[0]) * 1e-6)
            poses = transforms_of(sensor.ego_poses)
            for frame, time_s, path, world_from_ego in zip(sensor.frames, times_s, paths, poses, strict=True):
                check_file(path)
                yield SensorFile(
                    sensor.name, int(clock.steps[frame]), float(time_s), str(path), world_from_ego
                )


def _rig(sensors: Iterable[SensorRows]) -> Rig:
    cameras, lidars = [], []
    for sensor in sensors:
        ego_from_sensor = transforms_of(sensor.mount)[0]
        if sensor.size:
            cameras.append(
                Camera(sensor.name, *sensor.size, sensor.intrinsics.reshape(3, 3), ego_from_sensor)
            )
        else:
            lidars.append(Lidar(sensor.name, ego_from_sensor))
    return Rig(tuple(cameras), tuple(lidars))


def _as_bytes(value: Any) -> Iterator[bytes]:
    if isinstance(value, tuple):
        for item in value:
            yield from _as_bytes(item)
    else:
        yield value.tobytes() if isinstance(value, np.ndarray) else ascii(value).encode()
