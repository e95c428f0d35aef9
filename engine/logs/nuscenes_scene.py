"""One nuScenes scene, from the rows that the driver cut out of the tables."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from hardmile.engine.scene.conventions import POSE_STRIDE
from hardmile.engine.scene.polylines import Polylines
from hardmile.engine.scene.road_map import RoadMap
from hardmile.engine.scene.scene import Scene
from hardmile.engine.scene.sensors import Camera, Lidar, Rig, SensorFile, SensorLog
from hardmile.engine.storage.locations import joined, parent_of, status_if_there

from .areas import tiles
from .boxes import tracks_from_boxes
from .entry import LogEntry
from .files import ABSENT, check_file, names_in, shared_content_stamp, size_stamp
from .limits import MAX_FILE_BYTES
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
    listed: Mapping[str, int | None]  # in an object store, each sensor file's size, or None if it is absent

    @property
    def root(self) -> str:
        return parent_of(self.file)

    @property
    def expansion_file(self) -> str:
        return joined(self.root, self._expansion)

    @property
    def _expansion(self) -> str:
        return f"maps/expansion/{self.rows.location}.json"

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
        yield from (self._size_stamp(file) for sensor in self.rows.sensors for file in sensor.files)
        yield shared_content_stamp(
            joined(self.root, self.rows.mask_file) if self.lacks_lanes() else self.expansion_file
        )

    def lacks_lanes(self) -> bool:
        return size_stamp(self.expansion_file) == ABSENT

    def why_no_lanes(self) -> str:
        if not self.rows.location:
            return f"log.json has no row for {self.scene_id}, so its city is unknown"
        state = "is absent" if self.lacks_lanes() else "has no lanes near the scene"
        return f"the map expansion {self._expansion} {state}"

    def complete_borrowed(self, road_map: RoadMap, scene: Scene) -> RoadMap:
        mask = joined(self.root, self.rows.mask_file)
        if not ((status := status_if_there(mask)) and status.is_file):
            return road_map
        return replace(road_map, drivable=Polylines.of(tiles(read_mask(mask, region_around(scene.tracks)))))

    def _size_stamp(self, file: str) -> str:
        if file not in self.listed:
            return size_stamp(joined(self.root, file))
        return ABSENT if self.listed[file] is None else str(self.listed[file])

    def _is_downloaded(self, sensor: SensorRows) -> bool:
        """A sensor with no file at all was not. One with some missing is damaged."""
        first = PurePosixPath(sensor.files[0])
        return any(map(self.listed.get, sensor.files)) or any(
            name.endswith(first.suffix) for name in names_in(joined(self.root, str(first.parent)))
        )

    def _sensor_files(self, clock: Clock) -> Iterator[SensorFile]:
        for sensor in filter(self._is_downloaded, self.rows.sensors):
            times_s = clock.scene_time_s((sensor.times_us - self.rows.times_us[0]) * 1e-6)
            poses = transforms_of(sensor.ego_poses)
            for frame, time_s, file, pose in zip(sensor.frames, times_s, sensor.files, poses, strict=True):
                path = joined(self.root, file)
                if not 0 < (self.listed.get(file) or 0) <= MAX_FILE_BYTES:
                    check_file(path)
                yield SensorFile(sensor.name, int(clock.steps[frame]), float(time_s), path, pose)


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
