"""Routes: paths with further columns that say what the road asks of a driver at each point."""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np

from hardmile.engine.scene.compiled import kernel
from hardmile.engine.scene.constraints import MetaAction
from hardmile.engine.scene.geometry import wrap_angle
from hardmile.engine.scene.lane_graph import LaneGraph
from hardmile.engine.scene.paths import make_path, pose_on, project_between
from hardmile.engine.scene.road_map import Lights, Sign

X, Y, HEADING, ARC, COS, SIN = range(6)
LANE = 6  # or -1
CURVE_MPS = 7  # the most from which the curves ahead can be taken in comfort
LIMIT_MPS = 8  # likewise for the speed limits ahead; infinite where unknown
RANK = 9  # right of way: the higher goes first
IN_JUNCTION = 10
GATE_M = 11  # arc length of the next stop line or junction entry, or infinity
GATE_LANE = 12
GATE_SIGN = 13
_COLUMNS = 14

SIGNED, TURNING_ACROSS, TURNING_AWAY, STRAIGHT = 0.0, 1.0, 2.0, 3.0  # across or away from oncoming traffic
TURN_RAD = 0.6  # a way through a junction that bends more is a turn
U_TURN_RAD = 2.4
LATERAL_MPS2 = 2.5
ROUTE_LENGTH_M = 1000.0
_EASING_MPS2 = 1.5
_SIGN_REACH_M = 40.0

# Columns of the lane facts.
_START_X, _START_Y, _LENGTH, _LIMIT, _TURN, _JUNCTION, _SIGN, _LIT = range(8)


def turn_action(turn_rad: float) -> MetaAction:
    """What a way through a junction is called that bends so far to the left."""
    if abs(turn_rad) > U_TURN_RAD:
        return MetaAction.U_TURN_LEFT if turn_rad > 0 else MetaAction.U_TURN_RIGHT
    if abs(turn_rad) > TURN_RAD:
        return MetaAction.TURN_LEFT if turn_rad > 0 else MetaAction.TURN_RIGHT
    return MetaAction.KEEP_STRAIGHT


def keeps_right(lanes: LaneGraph) -> int:
    """1 where traffic keeps right, -1 where it keeps left: turns across oncoming traffic are wider."""
    turns_rad, lengths_m = np.array(lanes.turns_rad), np.array(lanes.lengths_m)
    turning = lanes.map.in_intersection & (np.abs(turns_rad) > TURN_RAD) & (np.abs(turns_rad) < U_TURN_RAD)
    left, right = lengths_m[turning & (turns_rad > 0)], lengths_m[turning & (turns_rad < 0)]
    return -1 if len(left) and len(right) and right.mean() > left.mean() else 1


class RouteTable:
    """Every route of a rollout in one array. It only grows, so rows and forks can share it."""

    def __init__(self, lanes: LaneGraph, lights: Lights) -> None:
        road = lanes.map
        self._facts = np.column_stack(
            [
                road.centerlines.points[road.centerlines.offsets[:-1]],
                lanes.lengths_m,
                np.where(road.speed_limits_mps > 0, road.speed_limits_mps, np.inf),
                np.multiply(lanes.turns_rad, keeps_right(lanes)),
                road.in_intersection,
                road.signs,
                np.isin(np.arange(len(road.lane_ids)), lights.lanes),
            ]
        )
        self.points = np.empty((4096, _COLUMNS))
        self._used = 0

    def copy(self) -> Self:
        twin = object.__new__(type(self))
        twin._facts, twin.points, twin._used = self._facts, self.points, self._used
        twin._reserve(self._used + 8192)
        return twin

    def add(self, path: np.ndarray, chain: Sequence[int], gives_way_to_m: float = 0.0) -> tuple[int, int]:
        """Stores a path that runs along a chain of lanes, and returns its first and stop row."""
        first, stop = self._used, self._used + len(path)
        if stop > len(self.points):
            self._reserve(2 * stop)
        _describe(self.points[first:stop], path, np.array(chain, np.int64), self._facts, gives_way_to_m)
        self._used = stop
        return first, stop

    def _reserve(self, rows: int) -> None:
        points = np.empty((rows, _COLUMNS))
        points[: self._used] = self.points[: self._used]
        self.points = points


@kernel
def index_at(route: np.ndarray, arc_m: float) -> int:
    """The last point at or before an arc length, or the nearer end."""
    position = arc_m / route[1, ARC]
    return int(min(position, len(route) - 1)) if position > 0.0 else 0


@kernel
def nearest_index(route: np.ndarray, x: float, y: float, guess: int, first: int, last: int) -> int:
    """Walks from a guess to the locally nearest of the points from first to last."""
    k = min(max(guess, first), last)
    least = (x - route[k, X]) ** 2 + (y - route[k, Y]) ** 2
    way = 1 if (x - route[k, X]) * route[k, COS] + (y - route[k, Y]) * route[k, SIN] > 0.0 else -1
    while first <= k + way <= last:
        squared = (x - route[k + way, X]) ** 2 + (y - route[k + way, Y]) ** 2
        if squared >= least:
            break
        k, least = k + way, squared
    return k


@kernel
def locate(route: np.ndarray, x: float, y: float, guess_m: float) -> tuple[float, float, int]:
    """Arc length, leftward offset and nearest point of a position that lies near arc length `guess_m`."""
    k = nearest_index(route, x, y, index_at(route, guess_m), np.int64(0), len(route) - 1)  # type: ignore[arg-type]
    dx, dy = x - route[k, X], y - route[k, Y]
    return route[k, ARC] + dx * route[k, COS] + dy * route[k, SIN], dy * route[k, COS] - dx * route[k, SIN], k


@kernel
def _describe(
    route: np.ndarray, path: np.ndarray, chain: np.ndarray, facts: np.ndarray, gives_way_to_m: float
) -> None:
    count = len(path)
    for k in range(count):
        for column in range(4):
            route[k, column] = path[k, column]
        route[k, COS], route[k, SIN] = math.cos(path[k, HEADING]), math.sin(path[k, HEADING])
        a, b = max(k - 2, 0), min(k + 2, count - 1)
        curvature = abs(path[b, HEADING] - path[a, HEADING]) / (path[b, ARC] - path[a, ARC])
        route[k, CURVE_MPS] = math.sqrt(LATERAL_MPS2 / max(curvature, 1e-6))
        route[k, LANE], route[k, GATE_LANE], route[k, GATE_SIGN], route[k, IN_JUNCTION] = -1.0, -1.0, 0.0, 0.0
        route[k, LIMIT_MPS], route[k, GATE_M], route[k, RANK] = np.inf, np.inf, STRAIGHT
    _mark_lanes(route, chain, facts)
    for k in range(count - 2, -1, -1):
        for column in range(CURVE_MPS, LIMIT_MPS + 1):
            eased = math.sqrt(route[k + 1, column] ** 2 + 2 * _EASING_MPS2 * path[1, ARC])
            route[k, column] = min(route[k, column], eased)
        if route[k, ARC] < gives_way_to_m:
            route[k, RANK] = SIGNED


@kernel
def _mark_lanes(route: np.ndarray, chain: np.ndarray, facts: np.ndarray) -> None:
    first, ungated, search, signed_to_m, in_junction = 0, 0, len(route), -np.inf, False
    for position, lane in enumerate(chain):
        fact = facts[lane]
        if position == 0:
            search = min(search, 150)
        start_m, aside_m = project_between(route, fact[_START_X], fact[_START_Y], first, first + search)
        if position == 0 and abs(aside_m) > 6.0:
            start_m = -1.0  # the route joins this lane part of the way along
        first = index_at(route, start_m)
        search = int(1.3 * fact[_LENGTH]) + 40
        enters_junction = fact[_JUNCTION] > 0 and not in_junction
        in_junction = fact[_JUNCTION] > 0
        if start_m > 0.0 and abs(aside_m) < 6.0 and (enters_junction or fact[_SIGN] > 0 or fact[_LIT] > 0):
            for k in range(ungated, first + 1):
                route[k, GATE_M], route[k, GATE_LANE], route[k, GATE_SIGN] = start_m, lane, fact[_SIGN]
            ungated = first + 1
        if fact[_SIGN] != Sign.NONE.value:
            signed_to_m = start_m + max(fact[_LENGTH], _SIGN_REACH_M)
        elif not in_junction:
            signed_to_m = min(signed_to_m, start_m + 3.0)
        rank = STRAIGHT
        if in_junction and abs(fact[_TURN]) > TURN_RAD:
            rank = TURNING_ACROSS if fact[_TURN] > 0 else TURNING_AWAY
        for k in range(first, min(first + search, len(route))):
            within = route[k, ARC] <= start_m + fact[_LENGTH] + 3.0
            route[k, LANE], route[k, LIMIT_MPS] = lane, fact[_LIMIT]
            route[k, IN_JUNCTION] = fact[_JUNCTION] if within else 0.0
            route[k, RANK] = SIGNED if route[k, ARC] <= signed_to_m else rank if within else STRAIGHT


def straight_path(pose: np.ndarray, length_m: float = 100.0) -> np.ndarray:
    ahead = pose[:2] + length_m * np.array([math.cos(pose[2]), math.sin(pose[2])])
    return make_path(np.array([pose[:2], ahead]))


def steer_onto(
    lanes: LaneGraph, chain: Sequence[int], pose: np.ndarray, knots: Sequence[tuple[float, float]]
) -> np.ndarray:
    """A path that leaves a pose along its heading and then runs beside a chain's centreline.

    `knots` are the distances ahead at which it has settled, each with its leftward offset.
    """
    x, y, heading = map(float, pose)
    search = len(lanes.paths[chain[0]]) + 10
    return make_path(_steer(lanes.chain_path(chain), search, x, y, heading, np.array(knots, np.float64)))


@kernel
def _steer(
    base: np.ndarray, search: int, x: float, y: float, heading: float, knots: np.ndarray
) -> np.ndarray:
    start_m, from_offset_m = project_between(base, x, y, np.int64(0), search)  # type: ignore[arg-type]
    slope = math.tan(min(max(wrap_angle(heading - pose_on(base, start_m)[2]), -1.0), 1.0))
    points = np.empty((int(max(base[-1, ARC] - start_m, 2.0)) + 1, 2))
    knot, from_m = 0, 0.0
    for k in range(len(points)):
        while knot < len(knots) - 1 and k > knots[knot, 0]:
            from_m, from_offset_m, slope = knots[knot, 0], knots[knot, 1], 0.0
            knot += 1
        span_m = max(knots[knot, 0] - from_m, 1e-6)
        u = min((k - from_m) / span_m, 1.0)
        # Quintic Hermite blend: no step in heading or curvature at either end.
        offset_m = from_offset_m + (knots[knot, 1] - from_offset_m) * u * u * u * (10 - 15 * u + 6 * u * u)
        offset_m += slope * span_m * u * (1 - u) * (1 - u) * (1 - u) * (1 + 3 * u)
        base_x, base_y, base_heading = pose_on(base, start_m + k)
        points[k, 0] = base_x - offset_m * math.sin(base_heading)
        points[k, 1] = base_y + offset_m * math.cos(base_heading)
    points[0, 0], points[0, 1] = x, y
    return points
