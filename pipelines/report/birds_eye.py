"""One sample's animation, as the JSON that birds_eye.js draws.

All is in the sample's ego frame, over its 66 steps, in whole centimetres and milliradians.
"""

import base64
from collections.abc import Mapping
from typing import Any

import numpy as np
import shapely

from hardmile.engine.scene.conventions import (
    EGO_LENGTH_M,
    EGO_WIDTH_M,
    HISTORY_STEPS,
    REAR_AXLE_TO_CENTER_M,
    SNAPSHOT_STEPS,
    STEP_S,
)
from hardmile.engine.scene.polylines import Polylines
from hardmile.engine.scene.road_map import Light, Mark
from hardmile.engine.scene.tracks import Category, Tracks
from hardmile.engine.shards import Sample

ABSENT = -(2**15)  # in place of a pose
CONVENTIONS = {
    "stepS": STEP_S,
    "now": HISTORY_STEPS,
    "steps": SNAPSHOT_STEPS,
    "egoSizeM": [EGO_LENGTH_M, EGO_WIDTH_M],
    "axleToCenterM": REAR_AXLE_TO_CENTER_M,
    "absent": ABSENT,
    "marks": [mark.name.lower() for mark in Mark],
    "lights": [light.name.lower() for light in Light],
}

_POSE_SCALE = np.array([100, 100, 1000])
_MOST_AGENTS = 80
_AGENT_RADIUS_M = 70.0
_MAP_REACH_M = 250.0
_TOLERANCE_M = 0.04


def animation(
    sample: Sample, log: Tracks, log_steps: int, edit: Tracks, tags: Mapping[str, str]
) -> dict[str, Any]:
    """`log` and `edit` are the sample's 66 steps in the world frame; the log covers the first `log_steps`."""
    road, lit = sample.map, sample.lights.lanes.tolist()
    ego_path = edit.poses[edit.ids.index(sample.source_ego), :, :2]
    return {
        "road": _lines(road.drivable) + _lines(road.intersections),
        "crosswalks": _lines(road.crosswalks),
        "boundaries": _lines(road.left_boundaries) + _lines(road.right_boundaries),
        # Unknown paint is drawn faintly, which inside a junction would only be a tangle.
        "marks": np.where(road.in_intersection[:, None] & (road.marks == Mark.UNKNOWN), Mark.NONE, road.marks)
        .T.ravel()
        .tolist(),
        "stopLines": [
            _whole(np.array([road.left_boundaries[lane][0], road.right_boundaries[lane][0]])) for lane in lit
        ],
        "lights": ["".join(map(str, states)) for states in sample.lights.states.tolist()],
        "route": _lines(Polylines.of([sample.route.centerline]))[0],
        "label": _whole(sample.trajectory),
        "plan": _whole(sample.planner_trajectory),
        "logSteps": log_steps,
        "log": _agents(sample, log, ego_path, tags),
        "edit": _agents(sample, edit, ego_path, tags),
    }


def _whole(points: np.ndarray) -> list[int]:
    return np.rint(points * _POSE_SCALE[: points.shape[-1]]).astype(np.int64).ravel().tolist()


def _lines(lines: Polylines) -> list[list[int]]:
    """Each line as x, y, x, y..., without the points that make no visible difference."""
    if not len(lines):
        return []
    # A city-wide ring keeps only the ends of each stretch that stays beyond one side or corner of the view.
    sector = np.trunc(np.clip(lines.points / _MAP_REACH_M, -1, 1)) @ [1, 3]
    kept = (sector == 0) | (sector != np.roll(sector, 1)) | (sector != np.roll(sector, -1))
    kept[lines.offsets[:-1]] = kept[lines.offsets[1:] - 1] = True
    owners = np.repeat(np.arange(len(lines)), np.diff(lines.offsets))
    shapes = shapely.linestrings(lines.points[kept], indices=owners[kept])
    shapes = shapely.simplify(shapes, _TOLERANCE_M, preserve_topology=False)
    flat, ends = _whole(shapely.get_coordinates(shapes)), 2 * shapely.get_num_coordinates(shapes).cumsum()
    return [flat[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def _agents(
    sample: Sample, tracks: Tracks, ego_path: np.ndarray, tags: Mapping[str, str]
) -> list[dict[str, Any]]:
    """The agents that the sample names, and the others that come nearest to the ego."""
    named = {sample.source_ego, sample.planner_failure_agent, *tags}
    distances_m = np.linalg.norm(tracks.poses[..., :2] - ego_path, axis=-1)
    distances_m[[agent in named for agent in tracks.ids]] = 0.0
    nearest_m = np.where(tracks.valid, distances_m, np.inf).min(axis=1)
    order = np.argsort(nearest_m, kind="stable")[:_MOST_AGENTS]
    near = tracks.take(order[nearest_m[order] < _AGENT_RADIUS_M])

    # Not `Tracks.transformed`: that would have the driver start Numba for the report alone.
    x, y, heading = sample.world_from_ego
    places = (near.poses[..., 0] - x + 1j * (near.poses[..., 1] - y)) * np.exp(-1j * heading)
    headings = np.angle(np.exp(1j * (near.poses[..., 2] - heading)))
    poses = np.rint(np.stack([places.real, places.imag, headings], axis=-1) * _POSE_SCALE)
    poses[~near.valid | (np.abs(poses).max(axis=-1) >= -ABSENT)] = ABSENT
    return [
        {
            "id": agent,
            "kind": Category(near.categories[index]).name.lower(),
            "size": _whole(near.sizes_m[index, :2]),
            "poses": base64.b64encode(poses[index].astype("<i2").tobytes()).decode(),
            "ego": agent == sample.source_ego,
            "culprit": sample.planner_failure != "none" and agent == sample.planner_failure_agent,
            "tag": tags.get(agent, ""),
        }
        for index, agent in enumerate(near.ids)
    ]
