"""Parses nuScenes' tables with the devkit, once, and hands each scene its own rows."""

import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from hardmile.engine.scene.tracks import Category
from hardmile.engine.storage import BadInput, Folder, is_uri
from hardmile.engine.storage.locations import joined, name_of, parent_of, read_whole

from .entry import BrokenEntry, LogEntry
from .files import blaming
from .limits import Defect
from .nuscenes_devkit import import_extra
from .nuscenes_scene import NuScenesEntry, SceneRows, SensorRows

# By the start of the category's name; the first match counts.
_CATEGORIES = {
    "vehicle.bicycle": Category.BICYCLE,
    "vehicle.motorcycle": Category.BICYCLE,
    "vehicle.": Category.VEHICLE,
    "human.": Category.PEDESTRIAN,
    "animal": Category.PEDESTRIAN,
    "movable_object.trafficcone": Category.TRAFFIC_CONE,
    "movable_object.barrier": Category.BARRIER,
    "": Category.GENERIC_OBJECT,
}


def list_scenes(tables: str) -> Iterator[LogEntry]:
    """`tables` is a version's folder, such as ROOT/v1.0-trainval."""
    database = _open(tables)
    official = import_extra("nuscenes.utils.splits").create_splits_scenes()
    splits = {name: split for split in ("train", "val", "test") for name in official[split]}
    if "mini" in name_of(tables):
        splits |= {name: split for split in ("train", "val") for name in official[f"mini_{split}"]}
    sizes_in = cache(lambda folder: Folder.at(joined(parent_of(tables), folder)).sizes())
    for scene in database.scene:
        with blaming(joined(tables, "scene.json")):
            name = str(scene["name"])
        try:
            with blaming(tables):
                rows = _scene_rows(database, scene)
                # One listing of each sensor's folder spares a store a request for each picture.
                files = [file for sensor in rows.sensors for file in sensor.files] if is_uri(tables) else []
                listed = {file: sizes_in(parent_of(file)).get(name_of(file)) for file in files}
            yield NuScenesEntry(name, tables, splits.get(name, ""), rows, listed)
        except BadInput as error:
            cause = f"{name} {error.cause}"
            yield BrokenEntry(name, error.file, splits.get(name, ""), cause, error.reason, cause)


def _open(tables: str) -> Any:
    devkit: Any = import_extra("nuscenes.nuscenes")

    class Database(devkit.NuScenes):
        def __load_table__(self, table_name: str) -> list[dict[str, Any]]:
            file = joined(tables, f"{table_name}.json")
            with blaming(file):
                rows = json.loads(read_whole(file))
                for row in rows if table_name == "map" else ():
                    # The devkit insists that every raster mask exists, though it opens none.
                    row["mask_file"], row["filename"] = row["filename"], __file__
                return rows

    with blaming(tables):
        # It also insists on a folder on this machine, from which it now reads nothing.
        return Database(version="", dataroot=str(Path(__file__).parent), verbose=False)


@cache
def _category(name: str) -> Category:
    return next(category for start, category in _CATEGORIES.items() if name.startswith(start))


def _poses(records: list[dict[str, Any]]) -> np.ndarray:
    return np.array([[*r["rotation"], *r["translation"]] for r in records], np.float64).reshape(
        len(records), 7
    )


def _scene_rows(database: Any, scene: dict[str, Any]) -> SceneRows:
    if not database.sample_annotation:
        raise Defect("has no future: these tables hold no boxes, as in the test split", "no_future")
    samples: list[dict[str, Any]] = []
    token = scene["first_sample_token"]
    while token:
        if len(samples) == len(database.sample):
            raise Defect("has samples that link in a circle")
        samples.append(database.get("sample", token))
        token = samples[-1]["next"]
    boxes = [database.get("sample_annotation", token) for sample in samples for token in sample["anns"]]
    instances, box_instances = np.unique([box["instance_token"] for box in boxes], return_inverse=True)
    # A sample is stamped with its LiDAR sweep; without one, the nearest other record gives the ego's pose.
    nearest = [
        min(
            (database.get("sample_data", token) for token in sample["data"].values()),
            key=lambda record, at=sample["timestamp"]: abs(record["timestamp"] - at),  # type: ignore[misc]
        )
        for sample in samples
    ]
    log = next((log for log in database.log if log["token"] == scene["log_token"]), None)
    return SceneRows(
        drive=log["logfile"] if log else Path(nearest[0]["filename"]).name.partition("__")[0],
        location=log["location"] if log else "",
        mask_file=database.get("map", log["map_token"])["mask_file"] if log else "",
        times_us=np.array([sample["timestamp"] for sample in samples], np.int64),
        ego_poses=_poses([database.get("ego_pose", record["ego_pose_token"]) for record in nearest]),
        instances=tuple(instances.tolist()),
        box_instances=box_instances.astype(np.int32),
        box_frames=np.repeat(np.arange(len(samples), dtype=np.int32), [len(s["anns"]) for s in samples]),
        box_categories=np.array([_category(box["category_name"]) for box in boxes], np.uint8),
        box_sizes_m=np.array([box["size"] for box in boxes], np.float64).reshape(len(boxes), 3)[:, [1, 0, 2]],
        box_poses=_poses(boxes),
        sensors=tuple(_sensor_rows(database, samples)),
    )


def _sensor_rows(database: Any, samples: list[dict[str, Any]]) -> Iterator[SensorRows]:
    for channel in sorted({channel for sample in samples for channel in sample["data"]}):
        frames = [frame for frame, sample in enumerate(samples) if channel in sample["data"]]
        records = [database.get("sample_data", samples[frame]["data"][channel]) for frame in frames]
        first = records[0]
        if first["sensor_modality"] in ("camera", "lidar"):
            calibration = database.get("calibrated_sensor", first["calibrated_sensor_token"])
            yield SensorRows(
                name=channel,
                size=(first["width"], first["height"]) if first["sensor_modality"] == "camera" else None,
                intrinsics=np.array(calibration["camera_intrinsic"], np.float64),
                mount=_poses([calibration]),
                frames=np.array(frames, np.int32),
                times_us=np.array([record["timestamp"] for record in records], np.int64),
                files=tuple(record["filename"] for record in records),
                ego_poses=_poses([database.get("ego_pose", record["ego_pose_token"]) for record in records]),
            )
