"""Joins the mouths of roads: connectors, asphalt, crosswalks, signs and light programs."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
import shapely

from hardmile.engine.scene.conventions import EGO_LENGTH_M, REAR_AXLE_TO_CENTER_M
from hardmile.engine.scene.geometry import shift_forward, wrap_angle
from hardmile.engine.scene.road_map import Lane, Mark, Sign
from hardmile.engine.traffic.routes import TURN_RAD

from .curves import joining_path, to_the_right
from .network import Network, Signal
from .roads import Mouth, Section, add_crosswalk

CROSSWALK_ROOM_M = 4.5  # between the stop line and the corner
_U_TURN_WIDTH_M = 10.5  # between lane centres
_SWEEP_M = 1.75  # half of a wide vehicle, and some margin


class Control(Enum):
    LIGHTS = auto()
    ALL_WAY_STOP = auto()
    MINOR_STOP = auto()
    MINOR_YIELD = auto()


@dataclass(frozen=True)
class Connector:
    lane: Lane
    path: np.ndarray
    crosses_oncoming: bool


def setbacks_m(
    headings_rad: Sequence[float], sections: Sequence[Section], kerb_radius_m: float
) -> list[float]:
    """How far from a junction's centre each arm's mouth lies, for its corners to have that radius."""
    setbacks = [0.0] * len(sections)
    for arm, other in itertools.permutations(range(len(sections)), 2):
        angle_rad = abs(wrap_angle(headings_rad[other] - headings_rad[arm]))
        if angle_rad < math.pi - TURN_RAD:
            across_m = sections[other].half_width_m + sections[arm].half_width_m * math.cos(angle_rad)
            corner_m = across_m / math.sin(angle_rad) + kerb_radius_m / math.tan(angle_rad / 2)
            setbacks[arm] = max(setbacks[arm], corner_m)
    return setbacks


def add_junction(
    network: Network,
    rng: np.random.Generator,
    major: Sequence[Mouth],
    minor: Sequence[Mouth],
    control: Control,
    crosswalks: bool,
) -> None:
    mouths = [*major, *minor]
    connectors = [_connect_arm(network, mouth, mouths) for mouth in mouths]
    add_junction_area(network, [c for arm in connectors for c in arm], _kerb_outline(mouths))
    for mouth in mouths if crosswalks else ():
        width_m = rng.uniform(2.5, 3.4)
        add_crosswalk(network, shift_forward(mouth.pose, -1.0 - width_m), mouth.section, width_m)
    if control == Control.LIGHTS:
        _add_lights(network, rng, [connectors[: len(major)], connectors[len(major) :]])
        return
    for arm in connectors[0 if control == Control.ALL_WAY_STOP else len(major) :]:
        for connector in arm:
            connector.lane.sign = Sign.YIELD if control == Control.MINOR_YIELD else Sign.STOP


def connect(network: Network, source: Mouth, arriving: Lane, target: Mouth, leaving: Lane) -> Connector:
    start = np.array([*arriving.centerline[-1], source.pose[2] + math.pi])
    path = joining_path(start, np.array([*leaving.centerline[0], target.pose[2]]))
    half_m = np.linspace(source.section.lane_m, target.section.lane_m, len(path)) / 2
    limit_mps = min(source.section.limit_mps, target.section.limit_mps)
    lane = network.add_lane(path[:, :2], to_the_right(path, -half_m), to_the_right(path, half_m), limit_mps)
    lane.in_intersection = True
    lane.left_mark = lane.right_mark = Mark.NONE
    arriving.successors.append(lane.id)
    lane.successors.append(leaving.id)
    return Connector(lane, path, source is target or _turn_rad(source, target) > TURN_RAD)


def add_junction_area(network: Network, connectors: Sequence[Connector], outline: np.ndarray) -> None:
    """The outline, widened wherever a vehicle's body or bonnet sweeps over it."""
    bonnet_m = REAR_AXLE_TO_CENTER_M + EGO_LENGTH_M / 2
    traces = [
        shapely.LineString(shift_forward(c.path, by_m)[:, :2]) for c in connectors for by_m in (0, bonnet_m)
    ]
    swept = shapely.buffer(shapely.simplify(traces, 0.03), _SWEEP_M, quad_segs=3)
    inside = shapely.Polygon(outline).buffer(0)
    lanes = shapely.buffer(traces[::2], _SWEEP_M, cap_style="flat")
    for rings, parts in ((network.drivable, swept), (network.intersections, lanes)):
        area = shapely.union_all([inside, *parts[~shapely.contains(inside.buffer(0.05), parts)]])
        rings.extend(shapely.get_coordinates(part.exterior) for part in shapely.get_parts(area))


def _turn_rad(source: Mouth, target: Mouth) -> float:
    return wrap_angle(target.pose[2] - source.pose[2] - math.pi)


def _kerb_outline(mouths: Sequence[Mouth]) -> np.ndarray:
    around = sorted(mouths, key=lambda mouth: wrap_angle(mouth.pose[2]))
    kerbs = []
    for mouth, following in itertools.pairwise([*around, around[0]]):
        start, end = kerb_pose(mouth, arriving=True), kerb_pose(following, arriving=False)
        kerbs.append(joining_path(start, end)[:, :2])
    return np.vstack(kerbs)


def kerb_pose(mouth: Mouth, arriving: bool) -> np.ndarray:
    """At the mouth, on the kerb beside the arriving or the leaving lanes, heading their way."""
    right_m = -mouth.section.reversed().kerb_m if arriving else mouth.section.kerb_m
    return np.array([*to_the_right(mouth.pose[None], right_m)[0], mouth.pose[2] + math.pi * arriving])


def _connect_arm(network: Network, source: Mouth, mouths: Sequence[Mouth]) -> list[Connector]:
    """Inner lanes turn left, outer lanes turn right, and every lane leads somewhere."""
    lanes = source.arriving
    if not lanes:
        return []
    exits = [(_turn_rad(source, mouth), mouth) for mouth in mouths if mouth is not source and mouth.leaving]
    left = next((mouth for turn, mouth in exits if turn > TURN_RAD), None)
    right = next((mouth for turn, mouth in exits if turn < -TURN_RAD), None)
    ahead = next((mouth for turn, mouth in exits if abs(turn) <= TURN_RAD), None)
    # How many of the inner and of the outer lanes cannot go straight on.
    spare = max(len(lanes) - (len(ahead.leaving) if ahead else 0), 0)
    inner = (spare if not right else (spare + 1) // 2) if left else 0
    outer = spare - inner if right else 0
    moves: list[tuple[Lane, Mouth, int]] = []
    if left:
        moves += [(lane, left, k) for k, lane in enumerate(lanes[: max(inner, 1)])]
    if right:
        turning = lanes[::-1][: max(outer, 1)]
        moves += [(lane, right, len(right.leaving) - 1 - k) for k, lane in enumerate(turning)]
    if ahead:
        moves += [(lane, ahead, k) for k, lane in enumerate(lanes[inner : len(lanes) - outer])]
    if (
        source.leaving
        and math.dist(lanes[0].centerline[-1], source.leaving[-1].centerline[0]) >= _U_TURN_WIDTH_M
    ):
        moves.append((lanes[0], source, len(source.leaving) - 1))
    connectors = [
        connect(network, source, lane, target, target.leaving[min(max(k, 0), len(target.leaving) - 1)])
        for lane, target, k in moves
    ]
    through = [c.lane for c, (_, target, _) in zip(connectors, moves, strict=True) if target is ahead]
    for a, b in itertools.pairwise(through):
        if a.successors != b.successors:
            a.right_neighbor, b.left_neighbor = b.id, a.id
    return connectors


def _add_lights(
    network: Network, rng: np.random.Generator, axes: Sequence[Sequence[list[Connector]]]
) -> None:
    """Each axis has its turn: both arms at once, after an arrow for their left turns, or one by one."""
    phases: list[list[Connector]] = []
    for arms in axes:
        together = [connector for arm in arms for connector in arm]
        style = rng.choice(["permissive", "protected", "split"], p=[0.7, 0.15, 0.15])
        if style == "split":
            phases += arms
        elif style == "protected" and len(arms) == 2:
            phases += [[c for c in together if c.crosses_oncoming == arrow] for arrow in (True, False)]
        else:
            phases.append(together)
    phases = [phase for phase in phases if phase]
    fastest_mps = max(connector.lane.speed_limit_mps for phase in phases for connector in phase)
    yellow_s, all_red_s = max(3.0, 1.0 + fastest_mps / 5), rng.uniform(2.0, 3.0)
    greens_s = rng.uniform(16.0, 32.0, len(phases)) / len(phases)
    starts_s = np.cumsum([0.0, *(greens_s + yellow_s + all_red_s)])
    shift_s = rng.uniform(0.0, starts_s[-1])
    for phase, start_s, green_s in zip(phases, starts_s[:-1], greens_s, strict=True):
        for connector in phase:
            network.signals[connector.lane.id] = Signal(start_s + shift_s, green_s, yellow_s, starts_s[-1])
