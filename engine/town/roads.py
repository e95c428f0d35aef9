"""Stretches of road: their lanes, marks, verges, ramps and lane drops."""

import itertools
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Self

import numpy as np

from hardmile.engine.scene.geometry import shift_forward
from hardmile.engine.scene.paths import make_path, pose_beside
from hardmile.engine.scene.road_map import Lane, Mark

from .curves import SPACING_M, band, reversed_path, to_the_right
from .network import Network

CYCLE_LANE_M = 1.7
_RUN_OFF_M = 7.0  # asphalt beyond the map's last lanes, so that a bus there is still on the road
_OVERLAP_M = 1.0
_RAMP_RADIUS_M = 220.0
_PARKING_PITCH_M = 6.6
_KEEP_CLEAR_M = 12.0  # of parked cars, at a road's ends


@dataclass(frozen=True)
class Section:
    """A road from kerb to kerb. `forward` lanes run along its path, on the right."""

    forward: int
    backward: int
    lane_m: float
    limit_mps: float
    shoulder_m: float = 0.4
    median_m: float = 0.0
    raised_median: bool = False
    parking_m: float = 0.0  # on both sides
    cycle_lanes: bool = False
    center_mark: Mark = Mark.SOLID_YELLOW
    edge_mark: Mark = Mark.SOLID_WHITE

    def reversed(self) -> Self:
        return replace(self, forward=self.backward, backward=self.forward)

    @property
    def inner_m(self) -> float:
        """From the path rightwards to the forward lanes. A one-way road is centred on its path."""
        return self.median_m / 2 if self.backward else -self.forward * self.lane_m / 2

    @property
    def kerb_m(self) -> float:
        """From the path to the right-hand kerb."""
        lanes_m = self.inner_m + self.forward * self.lane_m if self.forward else -self.reversed().inner_m
        return lanes_m + CYCLE_LANE_M * self.cycle_lanes + self.parking_m + self.shoulder_m

    @property
    def half_width_m(self) -> float:
        return max(self.kerb_m, self.reversed().kerb_m)


class Tip(Enum):
    """How an extra lane starts or ends."""

    OPEN = auto()  # at full width, with the road
    TAPER = auto()  # in the lane beside it, over one piece
    RAMP = auto()  # curving away from the road, over three pieces


@dataclass(frozen=True)
class ExtraLane:
    """A lane beside only some pieces of a road: on the outside, or in the median."""

    pieces: range
    start: Tip
    end: Tip
    in_median: bool = False


@dataclass
class Carriageway:
    """The lanes of one direction. Rows run from the innermost lane outwards, and map pieces to lanes."""

    path: np.ndarray
    cuts: np.ndarray  # indices in the path, where one piece of every lane gives way to the next
    rows: list[dict[int, Lane]] = field(default_factory=list)

    def lanes(self, piece: int) -> list[Lane]:
        piece %= len(self.cuts) - 1
        return [row[piece] for row in self.rows if piece in row and row[piece].for_vehicles]


@dataclass(frozen=True)
class Mouth:
    """Where a road meets a junction. The pose and the section look away from the junction."""

    pose: np.ndarray
    section: Section
    leaving: list[Lane]
    arriving: list[Lane]


@dataclass(frozen=True)
class Road:
    section: Section
    forward: Carriageway
    backward: Carriageway

    @property
    def start(self) -> Mouth:
        return Mouth(self.forward.path[0, :3], self.section, self.forward.lanes(0), self.backward.lanes(-1))

    @property
    def end(self) -> Mouth:
        return Road(self.section.reversed(), self.backward, self.forward).start


def piece_count(path: np.ndarray, piece_m: float) -> int:
    return max(round(path[-1, 3] / piece_m), 1)


def add_road(
    network: Network,
    path: np.ndarray,
    section: Section,
    pieces: int,
    forward_extras: tuple[ExtraLane, ...] = (),
    backward_extras: tuple[ExtraLane, ...] = (),
) -> Road:
    """Each extra lane counts pieces in its own direction of travel."""
    cuts = np.linspace(0, len(path) - 1, pieces + 1).round().astype(int)
    forward, backward = Carriageway(path, cuts), Carriageway(reversed_path(path), cuts[-1] - cuts[::-1])
    for way, side, extras in (
        (forward, section, forward_extras),
        (backward, section.reversed(), backward_extras),
    ):
        if side.forward:
            _add_lanes(network, way, side, extras)
        _add_verge(network, way.path, side, against_traffic=not side.forward)
        # Each half reaches over the middle, or up to a raised median.
        inner_m = (
            side.inner_m - side.shoulder_m
            if side.raised_median and side.forward and side.backward
            else -_OVERLAP_M
        )
        network.drivable.append(band(_lengthened(way.path), inner_m, side.kerb_m))
    return Road(section, forward, backward)


def add_run_off(network: Network, mouth: Mouth) -> None:
    """For a mouth at the map's edge."""
    stub = np.array([mouth.pose, shift_forward(mouth.pose, -_RUN_OFF_M)])
    network.drivable.append(band(stub, -mouth.section.reversed().kerb_m, mouth.section.kerb_m))


def add_crosswalk(network: Network, pose: np.ndarray, section: Section, width_m: float) -> None:
    """From the pose onwards; it takes the place of any parking there."""
    network.crosswalks.append(
        band(np.array([pose, shift_forward(pose, width_m)]), section.kerb_m, -section.reversed().kerb_m)
    )
    clear_m = section.half_width_m + _KEEP_CLEAR_M / 2
    network.parking_spots = [spot for spot in network.parking_spots if np.hypot(*(spot - pose)[:2]) > clear_m]


def _lengthened(path: np.ndarray, by_m: float = _OVERLAP_M) -> np.ndarray:
    return np.vstack([shift_forward(path[0], -by_m), path, shift_forward(path[-1], by_m)])


def _add_lanes(network: Network, way: Carriageway, section: Section, extras: tuple[ExtraLane, ...]) -> None:
    every_piece = range(len(way.cuts) - 1)
    centers_m = section.inner_m + section.lane_m * (np.arange(section.forward) + 0.5)
    way.rows = [
        _add_row(network, way, section, every_piece, center_m, section.lane_m) for center_m in centers_m
    ]
    inner_mark = section.center_mark if section.backward else section.edge_mark
    for piece in every_piece:
        way.rows[0][piece].left_mark = inner_mark
        way.rows[-1][piece].right_mark = section.edge_mark
    for left, right in itertools.pairwise(way.rows):
        _make_neighbors(left, right, every_piece, Mark.DASHED_WHITE)
    inner, outer = way.rows[0], way.rows[-1]
    if section.cycle_lanes:
        center_m = centers_m[-1] + (section.lane_m + CYCLE_LANE_M) / 2
        way.rows.append(_add_row(network, way, section, every_piece, center_m, CYCLE_LANE_M))
        _make_neighbors(outer, way.rows[-1], every_piece, Mark.SOLID_WHITE)
        for lane in way.rows[-1].values():
            lane.for_vehicles = False
    for extra in extras:
        if extra.in_median:
            way.rows.insert(0, _add_extra(network, way, section, extra, inner, centers_m[0], -section.lane_m))
        else:
            way.rows.append(_add_extra(network, way, section, extra, outer, centers_m[-1], section.lane_m))


def _add_row(
    network: Network,
    way: Carriageway,
    section: Section,
    pieces: range,
    center_m: np.ndarray | float,
    width_m: float,
) -> dict[int, Lane]:
    center, left, right = (to_the_right(way.path, center_m + side * width_m) for side in (0.0, -0.5, 0.5))
    row = {}
    for piece in pieces:
        span = slice(way.cuts[piece], way.cuts[piece + 1] + 1)
        row[piece] = lane = network.add_lane(center[span], left[span], right[span], section.limit_mps)
        lane.left_mark = lane.right_mark = Mark.NONE
        if piece - 1 in row:
            row[piece - 1].successors.append(lane.id)
    return row


def _make_neighbors(left: dict[int, Lane], right: dict[int, Lane], pieces: range, mark: Mark) -> None:
    for piece in pieces:
        left[piece].right_neighbor, right[piece].left_neighbor = right[piece].id, left[piece].id
        left[piece].right_mark = right[piece].left_mark = mark


def _add_extra(
    network: Network,
    way: Carriageway,
    section: Section,
    extra: ExtraLane,
    beside: dict[int, Lane],
    beside_m: float,
    step_m: float,
) -> dict[int, Lane]:
    """`beside` is the through lane next to it, `beside_m` right of the path; it lies `step_m` further."""
    tip_pieces = {Tip.OPEN: 0, Tip.TAPER: 1, Tip.RAMP: 3}
    first, stop = extra.pieces.start, extra.pieces.stop
    alongside = range(first + tip_pieces[extra.start], stop - tip_pieces[extra.end])
    index = np.arange(len(way.path))
    center_m = np.full(len(index), beside_m + step_m)
    for tip, root, end in ((extra.start, alongside.start, first), (extra.end, alongside.stop, stop)):
        if tip != Tip.OPEN:
            points = way.cuts[end] - way.cuts[root]
            share = np.clip((index - way.cuts[root]) / points, 0.0, 1.0)
            if tip == Tip.TAPER:
                center_m -= step_m * share**2 * (3 - 2 * share)
            else:
                center_m += (share * points * SPACING_M) ** 2 / (2 * _RAMP_RADIUS_M)
    row = _add_row(network, way, section, extra.pieces, center_m, section.lane_m)
    left, right = (row, beside) if extra.in_median else (beside, row)
    for piece, lane in row.items():
        if extra.in_median:
            lane.left_mark = section.center_mark
        else:
            lane.right_mark = section.edge_mark
        if (extra.start if piece < alongside.start else extra.end) == Tip.RAMP:
            lane.left_mark = section.edge_mark
        else:
            left[piece].right_mark = Mark.NONE
            right[piece].left_mark = Mark.NONE
    _make_neighbors(left, right, alongside, Mark.DASHED_WHITE)
    if extra.start == Tip.TAPER:
        beside[first - 1].successors.append(row[first].id)
    if extra.end == Tip.TAPER:
        row[stop - 1].successors.append(beside[stop].id)
    if not extra.in_median:
        span = slice(way.cuts[first], way.cuts[stop] + 1)
        _add_lane_asphalt(network, to_the_right(way.path, center_m)[span], section)
    return row


def _add_lane_asphalt(network: Network, centerline: np.ndarray, section: Section) -> None:
    half_m = section.lane_m / 2 + section.shoulder_m
    network.drivable.append(band(_lengthened(make_path(centerline, SPACING_M), _RUN_OFF_M), -half_m, half_m))


def _add_verge(network: Network, path: np.ndarray, section: Section, against_traffic: bool) -> None:
    """Notes the parking spots and the pavement on the right of a path."""
    if section.parking_m:
        bays = make_path(to_the_right(path, section.kerb_m - (section.shoulder_m + section.parking_m) / 2))
        for s in np.arange(_KEEP_CLEAR_M, bays[-1, 3] - _KEEP_CLEAR_M, _PARKING_PITCH_M):
            spot = pose_beside(bays, s)
            spot[2] += np.pi * against_traffic
            network.parking_spots.append(spot)
    for s in np.arange(_KEEP_CLEAR_M, path[-1, 3] - _KEEP_CLEAR_M, 2 * _KEEP_CLEAR_M):
        network.pavement_spots.append(pose_beside(path, s, -section.kerb_m - 2.0))
