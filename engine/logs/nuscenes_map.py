"""nuScenes' map expansion: a whole city, parsed once a process and cropped to each scene."""

from collections import Counter
from functools import lru_cache
from typing import Any

import numpy as np
import shapely

from hardmile.engine.scene.road_map import Lane, Mark, RoadMap, Sign
from hardmile.engine.storage import local_copy

from .areas import polygons_in
from .files import blaming, check_file, file_version
from .lane_network import Sketch, bare_lane, complete_lanes
from .lane_shapes import mark_named
from .maps import check_map_points, linestrings, make_map
from .nuscenes_devkit import import_extra

_SIGNS = {"YIELD": Sign.YIELD, "STOP_SIGN": Sign.STOP}
_STOP_LINE_WITHIN_M = (10.0, 2.0)  # before and after the start of the lane that it governs
_SPACING_M = 0.5


def read_expansion(file: str, region: shapely.Geometry) -> RoadMap:
    check_file(file)
    with blaming(file):
        return _city(file, file_version(file)).crop(region)


@lru_cache(maxsize=4)  # nuScenes has four cities
def _city(file: str, _version: object) -> "_City":
    copy = local_copy(file)
    return _City(import_extra("nuscenes.map_expansion.map_api").NuScenesMap(str(copy.parents[2]), copy.stem))


class _City:
    def __init__(self, expansion: Any) -> None:
        self.expansion = expansion
        self.discretize = import_extra("nuscenes.map_expansion.arcline_path_utils").discretize_lane
        self.paths = expansion.arcline_path_3
        self.records = [r for r in expansion.lane + expansion.lane_connector if self.paths.get(r["token"])]
        # No point of a path is further from its start than the path is long.
        paths = [self.paths[record["token"]] for record in self.records]
        self.starts = shapely.points(np.array([path[0]["start_pose"][:2] for path in paths]).reshape(-1, 2))
        self.lengths_m = np.array([sum(sum(arc["segment_length"]) for arc in path) for path in paths])
        self.drivable = self._polygons([t for r in expansion.drivable_area for t in r["polygon_tokens"]])
        self.car_parks = self._areas(expansion.carpark_area)
        self.junctions = self._areas([r for r in expansion.road_segment if r["is_intersection"]])
        self.crosswalks = self._areas(expansion.ped_crossing)
        self.stop_lines = {
            sign: self._areas([r for r in expansion.stop_line if r["stop_line_type"] == kind])
            for kind, sign in _SIGNS.items()
        }

    def _areas(self, records: list[dict[str, Any]]) -> np.ndarray:
        return self._polygons([record["polygon_token"] for record in records])

    def _polygons(self, tokens: list[str | None]) -> np.ndarray:
        """Real maps hold a null token, and polygons with no nodes."""
        rings = {t: self.expansion.get("polygon", t)["exterior_node_tokens"] for t in tokens if t}
        polygons = [self.expansion.extract_polygon(token) for token, ring in rings.items() if len(ring) > 2]
        check_map_points([shapely.get_coordinates(polygons)], 0)
        return polygons_in(shapely.make_valid(np.array(polygons, object)))

    def crop(self, region: shapely.Geometry) -> RoadMap:
        def within(polygons: np.ndarray) -> np.ndarray:
            return polygons[shapely.intersects(polygons, region)]

        near = np.flatnonzero(shapely.distance(self.starts, region) <= self.lengths_m)
        check_map_points([np.array([[0.0, 0.0], [0.0, self.lengths_m[near].max(initial=0)]])], len(near))
        sketches = [self._sketch(self.records[index]) for index in near]
        lines = linestrings([sketch.lane.centerline for sketch in sketches])
        lanes = complete_lanes(
            [s for s, kept in zip(sketches, region.intersects(lines), strict=True) if kept]
        )
        if not lanes:
            return RoadMap.from_lanes()
        lines = linestrings([lane.centerline for lane in lanes])
        junctions = shapely.union_all(within(self.junctions))
        middles = shapely.line_interpolate_point(lines, 0.5, normalized=True)
        for lane, inside in zip(lanes, shapely.intersects(junctions, middles).tolist(), strict=True):
            lane.in_intersection = inside
        for sign, stop_lines in self.stop_lines.items():
            _post_signs(lanes, lines, within(stop_lines), sign)
        areas = np.concatenate([within(self.drivable), within(self.car_parks)])
        drivable = shapely.union_all(polygons_in(shapely.intersection(areas, region)))
        crosswalks = [shapely.get_coordinates(polygon.exterior) for polygon in within(self.crosswalks)]
        return make_map(lanes, drivable, crosswalks, junctions)

    def _sketch(self, record: dict[str, Any]) -> Sketch:
        token = record["token"]
        links = self.expansion.connectivity.get(token, {})
        centerline = np.array(self.discretize(self.paths[token], _SPACING_M), np.float64)[:, :2]
        lane = bare_lane(token, centerline, list(links.get("outgoing", ())))
        outline = None
        if "left_lane_divider_segments" in record:  # a lane, not a connector, whose outline can be far wider
            lane.left_mark = _commonest_mark(record["left_lane_divider_segments"])
            lane.right_mark = _commonest_mark(record["right_lane_divider_segments"])
            nodes = [self.expansion.get("node", node) for node in record["exterior_node_tokens"]]
            outline = np.array([(node["x"], node["y"]) for node in nodes], np.float64).reshape(-1, 2)
        else:
            lane.left_mark = lane.right_mark = Mark.NONE
        return Sketch(lane, outline, list(links.get("incoming", ())))


def _commonest_mark(segments: list[dict[str, str]]) -> Mark:
    # Each entry describes the paint from its node onward, so the last one describes nothing.
    votes = Counter(mark_named(segment["segment_type"]) for segment in segments[:-1] or segments)
    return votes.most_common(1)[0][0] if votes else Mark.UNKNOWN


def _post_signs(lanes: list[Lane], lines: np.ndarray, stop_lines: np.ndarray, sign: Sign) -> None:
    """Puts the sign on each junction lane whose approach runs over one of the stop lines."""
    before_m, after_m = _STOP_LINE_WITHIN_M
    index = {lane.id: k for k, lane in enumerate(lanes)}
    tree = shapely.STRtree(stop_lines)
    for lane, line in zip(lanes, lines, strict=True):
        for after in (index[name] for name in lane.successors):
            if lanes[after].in_intersection and not lane.in_intersection:
                approach = shapely.line_interpolate_point(
                    line, np.linspace(line.length - before_m, line.length, 6).clip(0)
                )
                points = [*approach, lines[after].interpolate(after_m)]
                if len(tree.query(shapely.LineString(points), predicate="intersects")):
                    lanes[after].sign = sign
