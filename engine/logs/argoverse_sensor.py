"""Argoverse 2 sensor logs: boxes in the ego frame, ego poses, a map, and the rig's calibration."""

import fnmatch
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hardmile.engine.scene.scene import Scene
from hardmile.engine.scene.sensors import Camera, Lidar, Rig, SensorLog
from hardmile.engine.scene.tracks import Category
from hardmile.engine.storage import exists
from hardmile.engine.storage.locations import joined, name_of

from .argoverse_map import MAP_PREFIX, read_map
from .boxes import tracks_from_boxes
from .entry import LogEntry
from .files import ABSENT, blaming, content_stamp, names_in, read_table, size_stamp
from .limits import Defect
from .resampling import Clock
from .rigid import level_transform, transforms_of

POSES = "city_SE3_egovehicle.feather"
ANNOTATIONS = ("annotations.feather", "annotations_with_ego.feather")
_EXTRINSICS = "calibration/egovehicle_SE3_sensor.feather"
_INTRINSICS = "calibration/intrinsics.feather"
_POSE = ("qw", "qx", "qy", "qz", "tx_m", "ty_m", "tz_m")
_SIZE = ("length_m", "width_m", "height_m")
_POSE_WITHIN_NS = 50_000_000
_AXLE_HEIGHT_M = 0.35  # Argoverse's ego frame is on the rear axle, and ours on the ground below it

_KINDS = {
    Category.VEHICLE: "REGULAR_VEHICLE LARGE_VEHICLE BUS ARTICULATED_BUS SCHOOL_BUS BOX_TRUCK TRUCK "
    "TRUCK_CAB VEHICULAR_TRAILER RAILED_VEHICLE",
    Category.PEDESTRIAN: "PEDESTRIAN OFFICIAL_SIGNALER STROLLER WHEELCHAIR DOG ANIMAL",
    Category.BICYCLE: "BICYCLE BICYCLIST MOTORCYCLE MOTORCYCLIST WHEELED_DEVICE WHEELED_RIDER",
    Category.TRAFFIC_CONE: "CONSTRUCTION_CONE CONSTRUCTION_BARREL",
    Category.CZONE_SIGN: "MESSAGE_BOARD_TRAILER TRAFFIC_LIGHT_TRAILER MOBILE_PEDESTRIAN_CROSSING_SIGN",
}
_CATEGORIES = {name: category for category, names in _KINDS.items() for name in names.split()}


@dataclass(frozen=True, slots=True)
class SensorLogEntry(LogEntry):
    """`file` is the log's folder."""

    def read(self) -> Scene:
        folder = self.file
        annotations = self._annotations_file()
        boxes = read_table(annotations, ("timestamp_ns", "track_uuid", "category", *_SIZE, *_POSE))
        with blaming(annotations):
            times_ns = np.unique(boxes["timestamp_ns"].to_numpy())
            clock = Clock.of((times_ns - times_ns[0]) * 1e-9, stride=1)
            boxes = boxes.filter(pc.not_equal(boxes["category"].cast(pa.string()), "EGO_VEHICLE"))
            frames = np.searchsorted(times_ns, boxes["timestamp_ns"].to_numpy())
            world_from_axle = _ego_poses(joined(folder, POSES), times_ns)
            names = boxes["category"].to_pylist()
            tracks, elevations_m = tracks_from_boxes(
                clock,
                world_from_axle @ level_transform(np.zeros(3), -_AXLE_HEIGHT_M),
                boxes["track_uuid"].to_pylist(),
                frames,
                np.array([_CATEGORIES.get(name, Category.GENERIC_OBJECT) for name in names], np.uint8),
                _numbers(boxes, _SIZE),
                world_from_axle[frames] @ transforms_of(_numbers(boxes, _POSE)),
            )
        sensors = SensorLog(_rig(folder), (), elevations_m) if exists(joined(folder, _EXTRINSICS)) else None
        road_map = read_map(map_file_of(folder))
        return Scene(
            self.scene_id, "av2_sensor", self.scene_id, tracks, 0, road_map, sensors=sensors, split=self.split
        )

    def stamps(self) -> Iterable[str]:
        files = [joined(self.file, name) for name in (*ANNOTATIONS, POSES, _EXTRINSICS, _INTRINSICS)]
        return map(content_stamp, [*files, map_file_of(self.file)])

    def lacks_lanes(self) -> bool:
        return size_stamp(map_file_of(self.file)) == ABSENT

    def why_no_lanes(self) -> str:
        return f"map/{MAP_PREFIX}*.json is absent or holds no lanes"

    def _annotations_file(self) -> str:
        files = [joined(self.file, name) for name in ANNOTATIONS]
        present = [file for file in files if exists(file)]
        if not present and self.split == "test":
            raise Defect("has no future: the test split withholds its boxes", "no_future")
        return (present or files)[0]


def map_file_of(folder: str) -> str:
    maps = fnmatch.filter(names_in(joined(folder, "map")), f"{MAP_PREFIX}*.json")
    return joined(folder, "map", min(maps, default=f"{MAP_PREFIX}{name_of(folder)}.json"))


def _numbers(table: pa.Table, columns: Iterable[str]) -> np.ndarray:
    return np.stack([table[name].to_numpy() for name in columns], axis=1).astype(np.float64)


def _ego_poses(file: str, times_ns: np.ndarray) -> np.ndarray:
    table = read_table(file, ("timestamp_ns", *_POSE))
    with blaming(file):
        table = table.sort_by("timestamp_ns")
        logged_ns = table["timestamp_ns"].to_numpy()
        nearest = np.searchsorted(logged_ns[:-1] + np.diff(logged_ns) // 2, times_ns)
        if (missed := np.abs(logged_ns[nearest] - times_ns) > _POSE_WITHIN_NS).any():
            raise Defect(f"has no ego pose for the boxes at {times_ns[missed][0]} ns", "bad_pose")
        return transforms_of(_numbers(table, _POSE)[nearest])


def _rig(folder: str) -> Rig:
    extrinsics, intrinsics = joined(folder, _EXTRINSICS), joined(folder, _INTRINSICS)
    table = read_table(extrinsics, ("sensor_name", *_POSE))
    with blaming(extrinsics):
        ego_from_sensors = level_transform(np.zeros(3), _AXLE_HEIGHT_M) @ transforms_of(
            _numbers(table, _POSE)
        )
        mounts = dict(zip(table["sensor_name"].to_pylist(), ego_from_sensors, strict=True))
    columns = ("sensor_name", "width_px", "height_px", "fx_px", "fy_px", "cx_px", "cy_px")
    with blaming(intrinsics):
        cameras = [
            Camera(name, width, height, np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1.0]]), mounts[name])
            for name, width, height, fx, fy, cx, cy in (
                row.values() for row in read_table(intrinsics, columns).to_pylist()
            )
        ]
    return Rig(tuple(cameras), tuple(Lidar(name, mount) for name, mount in mounts.items() if "lidar" in name))
