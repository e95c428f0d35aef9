"""The vector map that Argoverse 2's forecasting scenes and sensor logs share."""

import json
from typing import Any

import numpy as np
import shapely

from hardmile.engine.scene.road_map import Lane, RoadMap
from hardmile.engine.storage import exists

from .areas import polygons_of
from .files import decoding, read_bytes
from .lane_network import drop_oncoming_neighbors
from .lane_shapes import centerline_between, mark_named
from .maps import check_map_points, make_map

MAP_PREFIX = "log_map_archive_"


def read_map(file: str) -> RoadMap:
    """A map with no lanes if the file is absent, so that one can be borrowed."""
    if not exists(file):
        return RoadMap.from_lanes()
    content = read_bytes(file)
    with decoding(file):
        archive = json.loads(content)
        segments = list(archive["lane_segments"].values())
        lefts = [_line(segment["left_lane_boundary"]) for segment in segments]
        rights = [_line(segment["right_lane_boundary"]) for segment in segments]
        centers = [_line(segment.get("centerline", ())) for segment in segments]
        areas = [_line(area["area_boundary"]) for area in archive["drivable_areas"].values()]
        crosswalks = [
            _line(crossing["edge1"] + crossing["edge2"][::-1])
            for crossing in archive.get("pedestrian_crossings", {}).values()
        ]
        check_map_points([*lefts, *rights, *centers, *areas, *crosswalks], len(segments))
        lanes = [
            _lane(segment, center, left, right)
            for segment, center, left, right in zip(segments, centers, lefts, rights, strict=True)
            if len(left) > 1 and len(right) > 1
        ]
        drop_oncoming_neighbors(lanes)
        return make_map(lanes, shapely.union_all(polygons_of(areas)), crosswalks)


def _line(points: list[dict[str, float]]) -> np.ndarray:
    return np.array([(point["x"], point["y"]) for point in points], np.float64).reshape(-1, 2)


def _lane(segment: dict[str, Any], center: np.ndarray, left: np.ndarray, right: np.ndarray) -> Lane:
    return Lane(
        id=str(segment["id"]),
        centerline=center if len(center) > 1 else centerline_between(left, right),
        left_boundary=left,
        right_boundary=right,
        successors=[str(lane) for lane in segment["successors"]],
        left_neighbor=str(segment["left_neighbor_id"]),
        right_neighbor=str(segment["right_neighbor_id"]),
        left_mark=mark_named(segment["left_lane_mark_type"]),
        right_mark=mark_named(segment["right_lane_mark_type"]),
        in_intersection=segment["is_intersection"],
        for_vehicles=segment["lane_type"] != "BIKE",
    )
