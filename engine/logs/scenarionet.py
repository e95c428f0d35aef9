"""ScenarioNet: one pickle a scene, converted from nuScenes, Waymo or another data set."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from hardmile.engine.scene.conventions import POSE_STRIDE, STEP_S
from hardmile.engine.scene.geometry import center_from_rear_axle, wrap_angle
from hardmile.engine.scene.scene import Scene
from hardmile.engine.scene.tracks import Category, Tracks
from hardmile.engine.storage import BadInput, is_uri
from hardmile.engine.storage.locations import joined, name_of, status_of

from .entry import LogEntry
from .files import blaming, content_stamp
from .limits import Defect, check_track_counts
from .maps import region_around
from .motion import check_poses, make_tracks
from .resampling import Clock, resample, smooth
from .safe_pickle import load_pickle
from .scenarionet_map import read_lights, read_map

INDEXES = ("dataset_mapping.pkl", "dataset_summary.pkl")
_LARGEST_SUMMARY_READ_BYTES = 8 * 2**20
_FILE_NAME = re.compile(r"sd_[^_]+_(?:[^_]+_)?(.+)\.pkl")
_CATEGORIES = {
    "VEHICLE": Category.VEHICLE,
    "PEDESTRIAN": Category.PEDESTRIAN,
    "CYCLIST": Category.BICYCLE,
    "TRAFFIC_CONE": Category.TRAFFIC_CONE,
    "TRAFFIC_BARRIER": Category.BARRIER,
}
_EGO_AT_REAR_AXLE = ("nuscenes", "av2", "argoverse")  # Waymo's and nuPlan's conversions give its centre


@dataclass(frozen=True, slots=True)
class ScenarioNetEntry(LogEntry):
    def read(self) -> Scene:
        scenario = load_pickle(self.file)
        if not isinstance(scenario, dict) or "tracks" not in scenario:
            raise Defect("is not a ScenarioNet scene: it has no tracks")
        metadata = scenario["metadata"]
        source = str(metadata.get("dataset") or name_of(self.file).removeprefix("sd_")).lower()
        tracks, frames = _tracks(scenario, source)
        road_map = read_map(scenario, region_around(tracks), source.startswith("nuscenes"))
        drive = str(metadata.get("log_name") or self.scene_id)
        lights = read_lights(scenario, road_map, frames)
        return Scene(self.scene_id, "scenarionet", drive, tracks, 0, road_map, lights, split=self.split)

    def stamps(self) -> Iterable[str]:
        return [content_stamp(self.file)]


def scene_id_of(name: str) -> str:
    """From a file named sd_<data set>_<version>_<id>.pkl."""
    match = _FILE_NAME.fullmatch(name)
    return match[1] if match else name.removesuffix(".pkl").removeprefix("sd_")


def listed_files(folder: str, names: Iterable[str], notes: list[str]) -> Iterator[str]:
    """The scene files that a folder's mapping and summary list, which may be elsewhere or absent."""
    listed: dict[str, str] = {}
    for file in (joined(folder, name) for name in INDEXES if name in names):
        try:
            with blaming(file):
                # The mapping lists the same files, and a large summary takes minutes to read.
                if not listed or status_of(file).size <= _LARGEST_SUMMARY_READ_BYTES:
                    for name, place in load_pickle(file).items():
                        listed.setdefault(str(name), place if isinstance(place, str) else "")
        except BadInput as error:
            notes.append(f"Ignored the index {error}.")
    for name, place in listed.items():
        file = joined(folder, name) if name in names else joined(folder, place, name)
        yield file if is_uri(file) else os.path.normpath(file)


def _tracks(scenario: dict[str, Any], source: str) -> tuple[Tracks, np.ndarray]:
    """The tracks, and the logged frame (T,) that each step falls in."""
    logged = {str(name): track for name, track in scenario["tracks"].items()}
    ego_id = str(scenario["metadata"]["sdc_id"])
    if ego_id not in logged:
        raise Defect(f"has no track {ego_id}, the recording vehicle")
    frame_count = len(logged[ego_id]["state"]["valid"])
    check_track_counts(len(logged), frame_count)
    masks = {name: np.ravel(np.array(t["state"]["valid"], np.float64)) > 0 for name, t in logged.items()}
    ids = [ego_id, *sorted(name for name in logged if name != ego_id and masks[name].any())]
    if not masks[ego_id].any():
        raise Defect("has no future: the ego has no valid state", "no_future")
    states = [logged[name]["state"] for name in ids]
    valid = np.stack([masks[name] for name in ids])
    poses = np.stack([np.column_stack([np.array(s["position"])[:, :2], s["heading"]]) for s in states])
    poses = np.array(poses, np.float64)
    check_poses(ids, poses, valid)
    categories = np.array(
        [_CATEGORIES.get(logged[n]["type"], Category.GENERIC_OBJECT) for n in ids], np.uint8
    )
    categories[0] = Category.VEHICLE
    sizes_m = np.array([_size_m(state, mask) for state, mask in zip(states, valid, strict=True)])

    stride = _frame_interval_s(scenario["metadata"]) / STEP_S
    speeds_mps = None
    if stride < 1.5:
        frames = np.arange(0, frame_count, max(round(1 / stride), 1))
        poses, valid = poses[:, frames], valid[:, frames]
        if all("velocity" in state for state in states):
            speeds_mps = np.stack(
                [np.hypot(*np.array(s["velocity"], np.float64)[frames, :2].T) for s in states]
            )
    else:
        clock = Clock.of(np.arange(frame_count) * stride * STEP_S, round(stride))
        poses, valid = resample(clock, poses, valid, categories)
        frames = np.arange(valid.shape[1]) // round(stride)
    if source.startswith("nuscenes"):
        # Its converter joins the 2 Hz boxes by straight lines, and derives the velocities from those.
        if stride < 1.5:
            _extend_over_jump(poses[0], valid[0])
        poses, speeds_mps = smooth(poses, valid, categories), None
    if source.startswith(_EGO_AT_REAR_AXLE):
        poses[0, valid[0]] = center_from_rear_axle(poses[0, valid[0]])
    return make_tracks(ids, categories, sizes_m, poses, valid, speeds_mps), frames


def _extend_over_jump(ego: np.ndarray, valid: np.ndarray) -> None:
    """The converted nuScenes ego runs on a drifting clock, and jumps back after the last keyframe but one."""
    last = slice(-POSE_STRIDE - 1, None)
    if len(ego) > POSE_STRIDE and valid[last].all():
        moves = np.diff(ego[last], axis=0)
        moves[:, 2] = wrap_angle(moves[:, 2])
        ego[last] = ego[last][0] + np.arange(POSE_STRIDE + 1)[:, None] * np.median(moves, axis=0)


def _size_m(state: dict[str, Any], valid: np.ndarray) -> np.ndarray:
    if "size" in state:
        sizes_m = np.array(state["size"], np.float64)
    else:
        unknown = np.zeros(len(valid))
        sizes_m = np.column_stack([state.get(key, unknown) for key in ("length", "width", "height")])
    return np.median(np.array(sizes_m, np.float64)[valid], axis=0)


def _frame_interval_s(metadata: dict[str, Any]) -> float:
    gaps_s = np.diff(np.array(metadata.get("ts", ()), np.float64).ravel())
    interval_s = float(np.median(gaps_s)) if len(gaps_s) else STEP_S
    ratio = max(interval_s / STEP_S, STEP_S / interval_s) if interval_s > 0 else np.nan
    if not (ratio <= 10 and abs(ratio - round(ratio)) < 0.05 * ratio):
        raise Defect(f"its frames are {interval_s:g} s apart; a multiple or a fraction of 0.1 s is needed")
    return interval_s
