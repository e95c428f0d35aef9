"""The last steps that every reader's map shares: merged intersections, tiles and simplified lines."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import shapely

from hardmile.engine.scene.polylines import Polylines
from hardmile.engine.scene.road_map import Lane, RoadMap
from hardmile.engine.scene.tracks import Tracks

from .areas import TOLERANCE_M, close_gaps, fill_holes, polygons_of, tiles
from .limits import MAX_COORDINATE_M, MAX_EXTENT_M, MAX_LANES, Defect, check_limit

_MARGIN_M = 150.0
_JUNCTION_GAP_M = 1.0
_JUNCTION_HOLE_M2 = 100.0


def check_map_points(lines: Sequence[np.ndarray], lane_count: int) -> None:
    check_limit(lane_count, MAX_LANES, "lanes")
    points = np.concatenate([np.empty((0, 2)), *lines])
    if not (np.abs(points) < MAX_COORDINATE_M).all():
        raise Defect("the map has a NaN or out-of-range point")
    if len(points):
        check_limit(np.ptp(points, axis=0).max(), MAX_EXTENT_M, "m between the ends of its map")


def lane_polygons(lanes: Sequence[Lane]) -> np.ndarray:
    return polygons_of(np.concatenate([lane.left_boundary, lane.right_boundary[::-1]]) for lane in lanes)


def linestrings(lines: Sequence[np.ndarray] | Polylines) -> np.ndarray:
    packed = Polylines.of(lines)
    if not len(packed):
        return np.empty(0, object)
    return shapely.linestrings(packed.points, indices=np.repeat(range(len(packed)), np.diff(packed.offsets)))


def region_around(tracks: Tracks) -> shapely.Geometry:
    """The part of a city's map that a scene keeps."""
    hull = shapely.multipoints(tracks.poses[tracks.valid][:, :2]).convex_hull
    region = hull.buffer(_MARGIN_M).simplify(1.0)
    shapely.prepare(region)
    return region


def near_region(lines: Sequence[np.ndarray], region: shapely.Geometry) -> np.ndarray:
    """Whether each line, which may be a single point or empty, reaches into the region."""
    drawn = np.array([len(line) > 0 for line in lines], bool)
    doubled = [line if len(line) > 1 else line[[0, 0]] for line in lines if len(line)]
    drawn[drawn] = shapely.intersects(region, linestrings(doubled))
    return drawn


def make_map(
    lanes: Sequence[Lane],
    drivable: shapely.Geometry,
    crosswalks: Sequence[np.ndarray],
    junctions: shapely.Geometry | None = None,
) -> RoadMap:
    """Without `junctions`, they are the merged outlines of the lanes that lie in one."""
    if junctions is None:
        outlines = lane_polygons([lane for lane in lanes if lane.in_intersection and lane.for_vehicles])
        junctions = close_gaps(shapely.simplify(outlines, TOLERANCE_M), _JUNCTION_GAP_M)
        junctions = fill_holes(junctions, _JUNCTION_HOLE_M2)
    # The scorer counts intersections as drivable, so they must not cover islands or kerbs.
    rings = tiles(junctions.intersection(drivable))
    crossings = [
        shapely.get_coordinates(p.exterior.simplify(TOLERANCE_M))[:-1] for p in polygons_of(crosswalks)
    ]
    road_map = RoadMap.from_lanes(
        lanes, tiles(drivable), rings, [ring for ring in crossings if len(ring) > 2]
    )
    return replace(
        road_map,
        centerlines=_simplified(road_map.centerlines),
        left_boundaries=_simplified(road_map.left_boundaries),
        right_boundaries=_simplified(road_map.right_boundaries),
    )


def _simplified(lines: Polylines) -> Polylines:
    simple = shapely.simplify(linestrings(lines), TOLERANCE_M, preserve_topology=False)
    offsets = np.cumsum([0, *shapely.get_num_coordinates(simple)], dtype=np.int64)
    return Polylines(shapely.get_coordinates(simple), offsets)
