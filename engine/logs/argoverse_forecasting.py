"""Argoverse 2 motion forecasting: scenario_<id>.parquet beside log_map_archive_<id>.json."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from hardmile.engine.scene.geometry import center_from_rear_axle
from hardmile.engine.scene.scene import Scene
from hardmile.engine.scene.tracks import TYPICAL_SIZE_M, Category, Tracks
from hardmile.engine.storage.locations import joined, name_of, parent_of

from .argoverse_map import MAP_PREFIX, read_map
from .argoverse_track_ends import restore_track_ends
from .entry import LogEntry
from .files import ABSENT, content_stamp, read_table, size_stamp
from .limits import Defect, check_track_counts
from .motion import check_poses, index_tracks, make_tracks
from .resampling import smooth

_EGO_ID = "AV"
_DRIVE = "slice_id"  # the recording; only later releases name it
_STATE = ("position_x", "position_y", "heading", "velocity_x", "velocity_y")
_CATEGORIES = {
    "vehicle": Category.VEHICLE,
    "bus": Category.VEHICLE,
    "pedestrian": Category.PEDESTRIAN,
    "cyclist": Category.BICYCLE,
    "motorcyclist": Category.BICYCLE,
    "construction": Category.TRAFFIC_CONE,
}
_SIZES_M = {"bus": (11.5, 2.6, 3.2), "motorcyclist": (2.1, 0.8, 1.6), "riderless_bicycle": (1.7, 0.6, 1.1)}


@dataclass(frozen=True, slots=True)
class ForecastingEntry(LogEntry):
    @property
    def map_file(self) -> str:
        return joined(parent_of(self.file), f"{MAP_PREFIX}{self.scene_id}.json")

    def read(self) -> Scene:
        table = read_table(self.file, ("track_id", "object_type", "timestep", *_STATE), [_DRIVE])
        named = table[_DRIVE][0].as_py() if _DRIVE in table.column_names else None
        drive = str(named or self.scene_id)
        return Scene(
            self.scene_id, "av2", drive, _tracks(table), 0, read_map(self.map_file), split=self.split
        )

    def stamps(self) -> Iterable[str]:
        return [content_stamp(self.file), content_stamp(self.map_file)]

    def lacks_lanes(self) -> bool:
        return size_stamp(self.map_file) == ABSENT

    def why_no_lanes(self) -> str:
        return f"{name_of(self.map_file)} is absent or holds no lanes"


def _tracks(table: pa.Table) -> Tracks:
    ids, agents = index_tracks(table["track_id"].cast(pa.string()).to_pylist(), _EGO_ID)
    steps = table["timestep"].to_numpy()
    if agents.min() > 0:
        raise Defect(f"has no track {_EGO_ID}, the recording vehicle")
    if steps.dtype.kind not in "iu" or steps.min() < 0:
        raise Defect("has a timestep that is not a whole number from 0 up")
    shape = len(ids), int(steps.max()) + 1
    check_track_counts(*shape)
    states, valid = np.zeros((*shape, len(_STATE))), np.zeros(shape, bool)
    states[agents, steps] = np.stack([table[name].to_numpy() for name in _STATE], axis=1)
    valid[agents, steps] = True
    poses, velocities = states[..., :3], np.nan_to_num(states[..., 3:], nan=0.0, posinf=0.0, neginf=0.0)
    check_poses(ids, poses, valid)

    types = table["object_type"].take(np.unique(agents, return_index=True)[1]).to_pylist()
    categories = [_CATEGORIES.get(name, Category.GENERIC_OBJECT) for name in types]
    sizes_m = [_SIZES_M.get(name, TYPICAL_SIZE_M[kind]) for name, kind in zip(types, categories, strict=True)]
    if restore_track_ends(poses[..., :2], velocities, valid):
        # The filter lets the tracker's jitter through, which would show as jerk in a stand-in ego's status.
        poses[1:] = smooth(poses[1:], valid[1:], np.array(categories[1:]))
    poses[0] = center_from_rear_axle(poses[0])
    speeds_mps = np.hypot(velocities[..., 0], velocities[..., 1])
    return make_tracks(ids, categories, np.array(sizes_m), poses, valid, speeds_mps)
