"""The map as tokens: short pieces of lanes, road edges and crosswalks, each described in its own frame."""

import math
from typing import NamedTuple

import numpy as np

from hardmile.engine.scene.compiled import kernel
from hardmile.engine.scene.lane_graph import LaneGraph
from hardmile.engine.scene.paths import make_path, pose_on
from hardmile.engine.scene.polylines import Polylines
from hardmile.engine.scene.road_map import Mark, Sign

SHAPE_FEATURES = 16
X, Y, HEADING, COS, SIN, HALF_M, LANE = range(7)
_LANE_PIECE_M = 10.0
_EDGE_PIECE_M = 6.0
_PROBE_M = 0.4


class Segments(NamedTuple):
    """Lanes come first, then road edges, which have the road on their left, then the sides of crosswalks."""

    places: np.ndarray  # (S, 7): the middle's pose, and the columns above
    shapes: np.ndarray  # (S, SHAPE_FEATURES) float32
    first_edge: int
    first_crosswalk: int


def cut_segments(graph: LaneGraph) -> Segments:
    road = graph.map
    lanes = _pieces(graph.paths, _LANE_PIECE_M)
    edges = _pieces(_outlines(road.drivable) + _outlines(road.intersections), _EDGE_PIECE_M)
    left = _PROBE_M * np.column_stack([-edges[:, SIN], edges[:, COS]])
    road_left, road_right = road.on_road(edges[:, :2] + left), road.on_road(edges[:, :2] - left)
    edges[road_right, HEADING] += math.pi
    edges[np.ix_(road_right, np.array([COS, SIN, -1]))] *= -1
    edges = edges[road_left != road_right]  # areas overlap, and only their outer sides are edges
    pieces = np.concatenate([lanes, edges, _pieces(_outlines(road.crosswalks), _EDGE_PIECE_M)])

    first_edge, first_crosswalk = len(lanes), len(lanes) + len(edges)
    lane = lanes[:, LANE].astype(np.int64)
    pieces[first_edge:, LANE] = -1
    opens, closes = np.diff(lane, prepend=-1) != 0, np.diff(lane, append=-1) != 0
    shapes = np.zeros((len(pieces), SHAPE_FEATURES), np.float32)
    shapes[:, 0], shapes[:, 1] = pieces[:, HALF_M] / 5, np.clip(pieces[:, -1], -2, 2)
    shapes[first_edge:first_crosswalk, 2] = shapes[first_crosswalk:, 3] = 1
    shapes[:first_edge, 4:] = np.column_stack(
        [
            road.for_vehicles[lane],
            road.in_intersection[lane],
            road.neighbors[lane] >= 0,
            np.isin(road.marks[lane], (Mark.DASHED_YELLOW, Mark.SOLID_YELLOW)),
            opens & (road.signs[lane] == Sign.STOP),
            opens & (road.signs[lane] == Sign.YIELD),
            opens & np.array([not before for before in graph.predecessors], bool)[lane],
            closes & np.array([not after for after in graph.successors], bool)[lane],
            np.clip(np.nan_to_num(road.speed_limits_mps[lane]) / 15, 0, 3),
            np.ones(first_edge),
        ]
    )
    return Segments(np.ascontiguousarray(pieces[:, :-1]), shapes, first_edge, first_crosswalk)


def _outlines(rings: Polylines) -> list[np.ndarray]:
    return [make_path(np.concatenate([ring, ring[:1]])) for ring in rings if len(ring)]


def _pieces(paths: list[np.ndarray], length_m: float) -> np.ndarray:
    return np.concatenate([np.empty((0, 8)), *(_cut(path, length_m, n) for n, path in enumerate(paths))])


@kernel
def _cut(path: np.ndarray, length_m: float, number: int) -> np.ndarray:
    """The places of a path's pieces, and last how far each bends."""
    pieces = np.empty((max(int(path[-1, 3] / length_m + 0.5), 1), 8))
    half_m = 0.5 * path[-1, 3] / len(pieces)
    for k in range(len(pieces)):
        middle_m, piece = (2 * k + 1) * half_m, pieces[k]
        piece[X], piece[Y], piece[HEADING] = pose_on(path, middle_m)
        piece[COS], piece[SIN] = math.cos(piece[HEADING]), math.sin(piece[HEADING])
        piece[HALF_M], piece[LANE] = half_m, number
        piece[-1] = pose_on(path, middle_m + half_m)[2] - pose_on(path, middle_m - half_m)[2]
    return pieces


@kernel
def relative_to(place: np.ndarray, x: float, y: float) -> tuple[float, float, float]:
    """How far a point is along a segment and to its left, and its squared distance from the segment."""
    dx, dy = x - place[X], y - place[Y]
    along_m, left_m = dx * place[COS] + dy * place[SIN], dy * place[COS] - dx * place[SIN]
    return along_m, left_m, max(abs(along_m) - place[HALF_M], 0.0) ** 2 + left_m * left_m
