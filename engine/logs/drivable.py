"""The drivable area of a map that has only lanes and road edges."""

from collections.abc import Sequence

import numpy as np
import shapely

from hardmile.engine.scene.road_map import Lane

from .areas import TOLERANCE_M, close_gaps, fill_holes, polygons_of
from .lane_shapes import boundaries_of, clearances_m, segments_of, stations_on
from .maps import lane_polygons, linestrings

_WIDEST_SHOULDER_M = 7.0  # from the centreline to a road edge, across a parking strip
_GAP_M = 2.5
_UNPAINTED_HOLE_M2 = 60.0
_CLOSED_WITHIN_M = 1.0
_LARGEST_ISLAND_M2 = 2000.0


def drivable_from_lanes(
    lanes: Sequence[Lane], edges: Sequence[np.ndarray], extras: Sequence[np.ndarray]
) -> shapely.Geometry:
    """Lanes widened to the road edges beside them, and `extras`, with gaps closed but islands kept."""
    segments = np.concatenate([np.empty((0, 2, 2)), *map(segments_of, edges)])
    tree = shapely.STRtree(shapely.linestrings(segments))
    centerlines = linestrings([lane.centerline for lane in lanes])
    widened = []
    for lane, line in zip(lanes, centerlines, strict=True):
        near = tree.query(line, predicate="dwithin", distance=_WIDEST_SHOULDER_M)
        if len(near):
            stations = stations_on(lane.centerline)
            reach_m = clearances_m(*stations, segments[near])
            left, right = boundaries_of(*stations, np.where(reach_m <= _WIDEST_SHOULDER_M, reach_m, 0.5))
            widened.append(np.concatenate([left, right[::-1]]))
    parts = np.concatenate([lane_polygons(lanes), polygons_of([*widened, *extras])])
    area = fill_holes(close_gaps(shapely.simplify(parts, TOLERANCE_M), _GAP_M), _UNPAINTED_HOLE_M2)

    loops = polygons_of(edge for edge in edges if np.hypot(*(edge[0] - edge[-1])) < _CLOSED_WITHIN_M)
    loops = loops[shapely.area(loops) < _LARGEST_ISLAND_M2]
    around_lanes = shapely.STRtree(centerlines).query(loops, predicate="intersects")[0]
    return area.difference(shapely.union_all(np.delete(loops, around_lanes)))
