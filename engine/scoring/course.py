"""The ego, the map and the route, and every part of a score that does not depend on the objects."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from hardmile.engine.scene.compiled import kernel
from hardmile.engine.scene.conventions import DEFAULT_SPEED_LIMIT_MPS
from hardmile.engine.scene.polylines import Polylines

from .areas import Area
from .arguments import Rings, finite_array, indices, rings
from .rectangles import HALF_LENGTH_M, HALF_WIDTH_M, corner, ego_rectangle, ring_distance
from .route import locate, offset_line, progress_along
from .tracking import EGO_COLUMNS, HEADING, STATES, VX, VY, X, Y

_DIRECTION_STEPS = 11
_DIRECTION_WARNING_M, _DIRECTION_VIOLATION_M = 2.0, 6.0
_LANE_KEEPING_M, _LANE_KEEPING_STEPS = 0.5, 20


@dataclass(frozen=True, eq=False)
class Drives:
    """K tracked motions, laid on the map."""

    states: np.ndarray  # (K, 41, 9)
    bodies: np.ndarray  # (K, 41, 5): the box centre's x and y, the heading's cos and sin, and the speed
    centers: np.ndarray  # (K, 41, 2)
    off_road: np.ndarray  # (K, 41) bool
    off_road_step: np.ndarray  # (K,) the first, or -1
    progress_m: np.ndarray  # (K,)

    @property
    def dac(self) -> np.ndarray:
        return (self.off_road_step < 0).astype(np.float64)


class Course:
    def __init__(
        self,
        ego: ArrayLike,
        drivable: Rings,
        lanes: Rings,
        intersections: Rings,
        route_lanes: ArrayLike,
        centerline: ArrayLike,
        speed_limit: float | None,
        red_lanes: ArrayLike,
    ) -> None:
        self.ego = finite_array("ego", ego, EGO_COLUMNS)
        self.lanes, self.intersections = rings("lanes", lanes), rings("intersections", intersections)
        self._route_lanes = indices("route_lanes", route_lanes, len(self.lanes), "lanes")

        self.centerline = finite_array("centerline", centerline, "M", 2)
        if len(self.centerline) < 2:
            raise ValueError(f"centerline has {len(self.centerline)} points, but needs at least 2")
        self.line = offset_line(self.centerline, 0.0)

        self.speed_limit_mps = (
            DEFAULT_SPEED_LIMIT_MPS if speed_limit is None or math.isnan(speed_limit) else float(speed_limit)
        )
        if not 0 < self.speed_limit_mps < math.inf:
            raise ValueError(f"speed_limit is {speed_limit}, but must be above 0 m/s, or None if unknown")

        signalled = indices("red_lanes", red_lanes, len(self.lanes), "lanes")
        self.light_on_route = (signalled[:, None] == self._route_lanes).any(axis=1)
        self.signalled = self.lanes.take(signalled[self.light_on_route])

        road, junctions = rings("drivable", drivable), self.intersections
        offsets = np.concatenate([road.offsets, road.offsets[-1] + junctions.offsets[1:]])
        self._road = Area(Polylines(np.concatenate([road.points, junctions.points]), offsets), self.ego[Y])

    @cached_property
    def _route(self) -> Area:
        return Area(self.lanes.take(self._route_lanes), self.ego[Y])

    @cached_property
    def junctions(self) -> Area:
        return Area(self.intersections, self.ego[Y])

    def lay(self, states: np.ndarray) -> Drives:
        bodies, centers, corners = _footprints(states)
        off_road, off_road_step = _off_road(self._road.holds(corners))
        return Drives(states, bodies, centers, off_road, off_road_step, progress_along(self.line, centers))

    def driving_direction(self, drives: Drives, excused: np.ndarray | bool = False) -> np.ndarray:
        """(K,) DDC. Steps (K, 41) that are excused count as on the route."""
        return _driving_direction(drives.centers, self._route.holds(drives.centers) | excused)

    def lane_keeping(self, drives: Drives, excused: np.ndarray) -> np.ndarray:
        """(K,) LK. Steps (K, 41) that are excused neither count nor end a run."""
        return _lane_keeping(self.line, drives.centers, excused)

    def traffic_lights(self, drives: Drives, red: np.ndarray) -> np.ndarray:
        """(K,) TLC, given when each of the route's signalled lanes is red (R, 51)."""
        lanes = self.signalled
        return _traffic_lights(drives.bodies, lanes.points, lanes.offsets, lanes.bounds, red)


@kernel
def _footprints(states: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    count = len(states)
    bodies, centers = np.empty((count, STATES, 5)), np.empty((count, STATES, 2))
    corners = np.empty((count, 4 * STATES, 2))
    for k in range(count):
        for t in range(STATES):
            body = ego_rectangle(states[k, t, X], states[k, t, Y], states[k, t, HEADING])
            bodies[k, t, 0], bodies[k, t, 1], bodies[k, t, 2], bodies[k, t, 3] = body[:4]
            bodies[k, t, 4] = math.sqrt(states[k, t, VX] ** 2 + states[k, t, VY] ** 2)
            centers[k, t, 0], centers[k, t, 1] = body[0], body[1]
            # One corner's whole path at a time, so that successive queries take the same branches.
            for index in range(4):
                corners[k, index * STATES + t, 0], corners[k, index * STATES + t, 1] = corner(body, index)
    return bodies, centers, corners


@kernel
def _off_road(corner_on_road: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    off_road, first = (
        np.zeros((len(corner_on_road), STATES), np.bool_),
        np.zeros(len(corner_on_road), np.int64),
    )
    for k in range(len(off_road)):
        first[k] = -1
        for t in range(STATES - 1, -1, -1):
            for index in range(4):
                if not corner_on_road[k, index * STATES + t]:
                    off_road[k, t], first[k] = True, t
    return off_road, first


@kernel
def _driving_direction(centers: np.ndarray, on_route: np.ndarray) -> np.ndarray:
    scores, astray_m = np.zeros(len(centers)), np.zeros(STATES)
    for k in range(len(centers)):
        worst_m = 0.0
        for t in range(1, STATES):
            astray_m[t] = astray_m[t - 1]
            if not on_route[k, t]:
                dx, dy = centers[k, t, 0] - centers[k, t - 1, 0], centers[k, t, 1] - centers[k, t - 1, 1]
                astray_m[t] += math.sqrt(dx * dx + dy * dy)
                worst_m = max(worst_m, astray_m[t] - astray_m[max(t - _DIRECTION_STEPS, 0)])
        scores[k] = (
            1.0 if worst_m < _DIRECTION_WARNING_M else 0.5 if worst_m < _DIRECTION_VIOLATION_M else 0.0
        )
    return scores


@kernel
def _lane_keeping(line: np.ndarray, centers: np.ndarray, excused: np.ndarray) -> np.ndarray:
    scores = np.zeros(len(centers))
    for k in range(len(centers)):
        run = 0
        for t in range(STATES):
            if not excused[k, t] and run < _LANE_KEEPING_STEPS:
                run = run + 1 if locate(line, centers[k, t, 0], centers[k, t, 1])[1] > _LANE_KEEPING_M else 0
        scores[k] = 1.0 if run < _LANE_KEEPING_STEPS else 0.0
    return scores


@kernel
def _traffic_lights(
    bodies: np.ndarray, points: np.ndarray, offsets: np.ndarray, bounds: np.ndarray, red: np.ndarray
) -> np.ndarray:
    scores, reach_m = np.zeros(len(bodies)), HALF_LENGTH_M + HALF_WIDTH_M
    for k in range(len(bodies)):
        scores[k] = 1.0
        for lane in range(len(red)):
            first, stop = offsets[lane], offsets[lane + 1]
            for t in range(STATES):
                x, y = bodies[k, t, 0], bodies[k, t, 1]
                outside_m = max(
                    bounds[lane, 0] - x, bounds[lane, 1] - y, x - bounds[lane, 2], y - bounds[lane, 3]
                )
                if not red[lane, t] or outside_m > reach_m:
                    continue
                body = (x, y, bodies[k, t, 2], bodies[k, t, 3], HALF_LENGTH_M, HALF_WIDTH_M)
                if ring_distance(body, points, first, stop, 0.0) == 0.0:
                    scores[k] = 0.0
                    break
    return scores
