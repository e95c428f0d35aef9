"""Lanes, their topology, the areas around them, and traffic lights."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from typing import Any, Self

import numpy as np

from .compiled import kernel
from .polylines import Polylines


class Mark(IntEnum):
    """The paint on a lane boundary."""

    UNKNOWN = 0
    NONE = 1
    DASHED_WHITE = 2
    SOLID_WHITE = 3
    DASHED_YELLOW = 4
    SOLID_YELLOW = 5


class Sign(IntEnum):
    """What a vehicle must do at the start of a lane."""

    NONE = 0
    YIELD = 1
    STOP = 2


class Light(IntEnum):
    UNKNOWN = 0
    GREEN = 1
    YELLOW = 2
    RED = 3


@dataclass
class Lane:
    """One lane, as input to `RoadMap.from_lanes`. Its lines are (N >= 2, 2) and run the way traffic does."""

    id: str
    centerline: np.ndarray
    left_boundary: np.ndarray
    right_boundary: np.ndarray
    successors: list[str] = field(default_factory=list)
    left_neighbor: str | None = None  # same direction only
    right_neighbor: str | None = None
    left_mark: Mark = Mark.UNKNOWN
    right_mark: Mark = Mark.UNKNOWN
    in_intersection: bool = False
    for_vehicles: bool = True  # false for a cycle lane
    sign: Sign = Sign.NONE
    speed_limit_mps: float = float("nan")


@dataclass(frozen=True, eq=False)
class RoadMap:
    """L lanes as arrays. Areas are rings without holes, and may overlap."""

    lane_ids: tuple[str, ...]
    centerlines: Polylines
    left_boundaries: Polylines
    right_boundaries: Polylines
    successor_links: np.ndarray  # (E, 2) int64: from lane, to lane
    neighbors: np.ndarray  # (L, 2) int64: same-direction lane on the left and on the right, or -1
    marks: np.ndarray  # (L, 2) uint8 of Mark: left, right
    in_intersection: np.ndarray  # (L,) bool
    for_vehicles: np.ndarray  # (L,) bool
    signs: np.ndarray  # (L,) uint8 of Sign
    speed_limits_mps: np.ndarray  # (L,) NaN where unknown
    drivable: Polylines  # intersections are drivable too, whether or not they are listed here
    intersections: Polylines
    crosswalks: Polylines

    @classmethod
    def from_lanes(
        cls,
        lanes: Sequence[Lane] = (),
        drivable: Iterable[np.ndarray] = (),
        intersections: Iterable[np.ndarray] = (),
        crosswalks: Iterable[np.ndarray] = (),
    ) -> Self:
        """Links to lanes that are not listed are dropped."""
        index: dict[str | None, int] = {lane.id: i for i, lane in enumerate(lanes)}
        links = {
            (i, index[name]) for i, lane in enumerate(lanes) for name in lane.successors if name in index
        }
        sides = [(index.get(lane.left_neighbor, -1), index.get(lane.right_neighbor, -1)) for lane in lanes]
        return cls(
            lane_ids=tuple(lane.id for lane in lanes),
            centerlines=Polylines.of(lane.centerline for lane in lanes),
            left_boundaries=Polylines.of(lane.left_boundary for lane in lanes),
            right_boundaries=Polylines.of(lane.right_boundary for lane in lanes),
            successor_links=np.array(sorted(links), np.int64).reshape(-1, 2),
            neighbors=np.array(sides, np.int64).reshape(-1, 2),
            marks=np.array([(lane.left_mark, lane.right_mark) for lane in lanes], np.uint8).reshape(-1, 2),
            in_intersection=np.array([lane.in_intersection for lane in lanes], bool),
            for_vehicles=np.array([lane.for_vehicles for lane in lanes], bool),
            signs=np.array([lane.sign for lane in lanes], np.uint8),
            speed_limits_mps=np.array([lane.speed_limit_mps for lane in lanes], np.float64),
            drivable=Polylines.of(drivable),
            intersections=Polylines.of(intersections),
            crosswalks=Polylines.of(crosswalks),
        )

    @cached_property
    def outlines(self) -> Polylines:
        """Each lane as a ring."""
        left, right = self.left_boundaries, self.right_boundaries
        points = _join_boundaries(left.points, left.offsets, right.points, right.offsets)
        return Polylines(points, left.offsets + right.offsets)

    def on_road(self, points: np.ndarray) -> np.ndarray:
        """Whether each of points (N, 2 or more) is on the drivable area."""
        return self.drivable.covers(points) | self.intersections.covers(points)

    def around(self, point: np.ndarray, radius_m: float) -> tuple[Self, np.ndarray]:
        """The part within a radius, and each lane's index (L,) in that part, or -1."""
        kept = self.outlines.near(point, radius_m)
        new_index = np.full(len(self.lane_ids) + 1, -1)  # the extra entry maps -1 to -1
        new_index[kept] = np.arange(len(kept))
        links = new_index[self.successor_links]
        part = type(self)(
            lane_ids=tuple(self.lane_ids[lane] for lane in kept.tolist()),
            centerlines=self.centerlines.take(kept),
            left_boundaries=self.left_boundaries.take(kept),
            right_boundaries=self.right_boundaries.take(kept),
            successor_links=links[links.min(axis=1) >= 0],
            neighbors=new_index[self.neighbors[kept]],
            marks=self.marks[kept],
            in_intersection=self.in_intersection[kept],
            for_vehicles=self.for_vehicles[kept],
            signs=self.signs[kept],
            speed_limits_mps=self.speed_limits_mps[kept],
            drivable=self.drivable.take(self.drivable.near(point, radius_m)),
            intersections=self.intersections.take(self.intersections.near(point, radius_m)),
            crosswalks=self.crosswalks.take(self.crosswalks.near(point, radius_m)),
        )
        return part, new_index[:-1]

    def transformed(self, target_from_source: np.ndarray) -> Self:
        values = {name: getattr(self, name) for name in self.__dataclass_fields__}
        lines: dict[str, Any] = {
            k: v.transformed(target_from_source) for k, v in values.items() if isinstance(v, Polylines)
        }
        return replace(self, **lines)


@kernel
def _join_boundaries(
    left: np.ndarray, left_offsets: np.ndarray, right: np.ndarray, right_offsets: np.ndarray
) -> np.ndarray:
    rings, k = np.empty((len(left) + len(right), 2)), 0
    for lane in range(len(left_offsets) - 1):
        for i in range(left_offsets[lane], left_offsets[lane + 1]):
            rings[k, 0], rings[k, 1] = left[i, 0], left[i, 1]
            k += 1
        for i in range(right_offsets[lane + 1] - 1, right_offsets[lane] - 1, -1):
            rings[k, 0], rings[k, 1] = right[i, 0], right[i, 1]
            k += 1
    return rings


@dataclass(frozen=True, eq=False)
class Lights:
    """K signalled lanes over T steps. The stop line is where the lane starts."""

    lanes: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))  # (K,)
    states: np.ndarray = field(default_factory=lambda: np.empty((0, 0), np.uint8))  # (K, T) of Light

    def during(self, first_step: int, steps: int) -> Self:
        """That span; past the end, each light keeps its last state."""
        if not len(self.lanes):
            return type(self)(self.lanes, np.empty((0, steps), np.uint8))
        known = np.minimum(np.arange(first_step, first_step + steps), self.states.shape[1] - 1)
        return type(self)(self.lanes, np.ascontiguousarray(self.states[:, known]))

    def by_lane(self, lanes: int) -> np.ndarray:
        """(T >= 1, lanes): the state of every lane of the map."""
        states = np.zeros((max(self.states.shape[1], 1), lanes), np.uint8)
        if len(self.lanes):
            states[:, self.lanes] = self.states.T
        return states

    def renumbered(self, new_index: np.ndarray) -> Self:
        """For a part of the map, given the lane indices that `RoadMap.around` returns."""
        kept = new_index[self.lanes] >= 0
        return type(self)(new_index[self.lanes[kept]], self.states[kept])
