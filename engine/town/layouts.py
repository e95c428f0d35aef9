"""The kinds of place that the town has. Each draws one at random, about the origin."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import shapely

from hardmile.engine.scene.geometry import shift_forward
from hardmile.engine.scene.paths import make_path, pose_beside
from hardmile.engine.scene.road_map import Mark, Sign

from .curves import SPACING_M, joining_path, winding_path
from .junctions import (
    CROSSWALK_ROOM_M,
    Control,
    add_junction,
    add_junction_area,
    connect,
    kerb_pose,
    setbacks_m,
)
from .network import Network
from .roads import ExtraLane, Mouth, Road, Section, Tip, add_crosswalk, add_road, add_run_off, piece_count
from .sections import avenue, highway, one_way_street, street

_ARM_S = 21.0  # of driving at the limit, so that the ego stays on the map whichever way it leaves
_SKEW_RAD = 0.5
_RIGHT_ANGLE = math.pi / 2


@dataclass(frozen=True)
class Crossing:
    """A junction on a main road. Its side streets' sections look away from it."""

    control: Control
    left: Section | None
    right: Section | None


def signalled_crossroads(rng: np.random.Generator) -> Network:
    side = avenue(rng) if rng.random() < 0.5 else street(rng)
    return _main_road(rng, avenue(rng), [Crossing(Control.LIGHTS, side, side)])


def stop_crossroads(rng: np.random.Generator) -> Network:
    control = (Control.ALL_WAY_STOP, Control.MINOR_STOP, Control.MINOR_YIELD)[rng.integers(3)]
    return _main_road(rng, street(rng), [Crossing(control, street(rng), street(rng))])


def priority_t_junction(rng: np.random.Generator) -> Network:
    control = (Control.MINOR_STOP, Control.MINOR_YIELD)[rng.integers(2)]
    main = avenue(rng) if rng.random() < 0.3 else street(rng)
    return _main_road(rng, main, [Crossing(control, street(rng), None)])


def city_blocks(rng: np.random.Generator) -> Network:
    """A signalled T-junction and a crossing with a one-way street, a block apart."""
    main = (one_way_street, one_way_street, street, avenue)[rng.integers(4)](rng)
    stem, one_way = street(rng), one_way_street(rng)
    sides = [(stem, None), (one_way, one_way.reversed())]
    controls = [Control.LIGHTS, (Control.LIGHTS, Control.MINOR_STOP)[rng.integers(2)]]
    crossings = [
        Crossing(control, *(pair if rng.random() < 0.5 else pair[::-1]))
        for control, pair in zip(controls, sides, strict=True)
    ]
    return _main_road(rng, main, crossings if rng.random() < 0.5 else crossings[::-1])


def boulevard(rng: np.random.Generator) -> Network:
    """A junction of any kind on a road wide enough for U-turns. Only drills use it."""
    main = avenue(rng, parking_chance=0.5)
    main = replace(main, median_m=rng.uniform(4.5, 8.0) if main.forward < 3 else rng.uniform(1.5, 5.0))
    side = (street, street, avenue)[rng.integers(3)](rng)
    control = (Control.LIGHTS, Control.MINOR_STOP, Control.MINOR_YIELD)[rng.choice(3, p=[0.25, 0.35, 0.4])]
    sides = ((side, side), (side, side), (side, None), (None, side))[rng.integers(4)]
    return _main_road(rng, replace(main, raised_median=True), [Crossing(control, *sides)])


def winding_street(rng: np.random.Generator) -> Network:
    """Bends, parked cars and a crosswalk with no junction."""
    section = replace(street(rng, parking_chance=1.0), cycle_lanes=rng.random() < 0.3)
    path = winding_path(rng, np.zeros(3), 2 * _ARM_S * section.limit_mps, rng.uniform(25.0, 60.0), 1.1)
    network, pieces = Network(), piece_count(path, rng.uniform(20.0, 45.0))
    road = _add_through_road(network, path, section, pieces)
    middle = pieces // 2
    add_crosswalk(
        network, pose_beside(path, path[road.forward.cuts[middle], 3]), section, rng.uniform(2.5, 4.0)
    )
    network.approaches += road.forward.lanes(middle - 1) + road.backward.lanes(pieces - middle - 1)
    return network


def lane_drop(rng: np.random.Generator) -> Network:
    """The outer lane ends; the other direction gains one."""
    wide = avenue(rng, parking_chance=0.0)
    section = replace(wide, forward=wide.forward - 1, backward=wide.backward - 1)
    path = winding_path(rng, np.zeros(3), 2 * _ARM_S * section.limit_mps, rng.uniform(80.0, 250.0), 0.7)
    network, pieces = Network(), piece_count(path, rng.uniform(30.0, 50.0))
    last = pieces // 2
    ending = ExtraLane(range(last + 1), Tip.OPEN, Tip.TAPER)
    starting = ExtraLane(range(pieces - last - 1, pieces), Tip.TAPER, Tip.OPEN)
    road = _add_through_road(network, path, section, pieces, (ending,), (starting,))
    network.approaches += road.forward.lanes(last - 1)
    return network


def highway_ramps(rng: np.random.Generator) -> Network:
    """An on-ramp with its acceleration lane, and an exit further on."""
    section, pieces = highway(rng), 20
    length_m = max(2 * _ARM_S * section.limit_mps, 720.0)
    path = winding_path(rng, np.zeros(3), length_m, rng.uniform(300.0, 700.0), 0.6)
    merged = 10 + int(rng.integers(0, 3))
    ramps = (
        ExtraLane(range(5, merged), Tip.RAMP, Tip.TAPER),
        ExtraLane(range(15, pieces), Tip.TAPER, Tip.RAMP),
    )
    network = Network()
    road = _add_through_road(network, path, section, pieces, ramps)
    network.approaches += road.forward.lanes(7)
    network.pavement_spots.clear()
    return network


def roundabout(rng: np.random.Generator) -> Network:
    """One circulating lane, which has priority, and three or four arms."""
    network, count, radius_m = Network(), int(rng.integers(3, 5)), rng.uniform(17.0, 27.0)
    circle = Section(1, 0, rng.uniform(4.5, 5.5), 30 / 3.6, shoulder_m=0.6, edge_mark=Mark.NONE)
    headings = 2 * math.pi * np.arange(count) / count + rng.uniform(-0.1, 0.1, count)
    # Two arms flare so widely that leaving is straighter than circling on, so through traffic takes them.
    gaps_rad = np.where(rng.permutation(count) < 2, 0.57, 8.3 / radius_m)
    arcs = []
    for start, end in zip(headings + gaps_rad, np.roll(headings - gaps_rad, -1), strict=True):
        angles = np.linspace(start, start + (end - start) % (2 * math.pi), 60)
        path = make_path(radius_m * np.column_stack([np.cos(angles), np.sin(angles)]), SPACING_M)
        arcs.append(add_road(network, path, circle, 1))
    network.pavement_spots.clear()
    for arm, heading in enumerate(headings):
        start = shift_forward(np.array([0.0, 0.0, heading]), radius_m + rng.uniform(10.0, 13.0))
        section = street(rng, parking_chance=0.3)
        mouth = _add_arm(network, rng, _arm_path(rng, start, section), section, has_pocket=False)
        before, after = arcs[arm - 1].end, arcs[arm].start
        pairs = ((mouth, after), (before, after), (before, mouth))
        connectors = [connect(network, a, a.arriving[0], b, b.leaving[0]) for a, b in pairs]
        connectors[0].lane.sign = Sign.YIELD
        kerbs = [joining_path(kerb_pose(a, True), kerb_pose(b, False)) for a, b in (pairs[2], pairs[0])]
        island = joining_path(kerb_pose(after, True), kerb_pose(before, False))
        add_junction_area(network, connectors, np.vstack([*kerbs, island])[:, :2])
        if rng.random() < 0.5:
            add_crosswalk(network, shift_forward(mouth.pose, 6.0), section, 3.0)
        network.approaches += mouth.arriving
    return network


LAYOUTS: tuple[Callable[[np.random.Generator], Network], ...] = (
    signalled_crossroads,
    winding_street,
    priority_t_junction,
    lane_drop,
    stop_crossroads,
    highway_ramps,
    city_blocks,
    roundabout,
)


def _add_through_road(
    network: Network, path: np.ndarray, section: Section, pieces: int, *extras: tuple[ExtraLane, ...]
) -> Road:
    road = add_road(network, path, section, pieces, *extras)
    add_run_off(network, road.start)
    add_run_off(network, road.end)
    return road


def _arm_path(rng: np.random.Generator, start: np.ndarray, section: Section) -> np.ndarray:
    return winding_path(rng, start, _ARM_S * section.limit_mps, rng.uniform(60.0, 200.0), 0.3)


def _pocket(section: Section, pieces: int, has_pocket: bool) -> tuple[ExtraLane, ...]:
    """A left-turn lane at the end of a road, where its median has room."""
    if has_pocket and section.median_m and not section.raised_median:
        return (ExtraLane(range(pieces - 2, pieces), Tip.TAPER, Tip.OPEN, in_median=True),)
    return ()


def _add_arm(
    network: Network, rng: np.random.Generator, path: np.ndarray, section: Section, has_pocket: bool
) -> Mouth:
    """A road from a junction to the map's edge."""
    pieces = piece_count(path, rng.uniform(24.0, 45.0))
    road = add_road(network, path, section, pieces, backward_extras=_pocket(section, pieces, has_pocket))
    add_run_off(network, road.end)
    return road.start


def _main_road(rng: np.random.Generator, main: Section, crossings: Sequence[Crossing]) -> Network:
    """Junctions strung along one road. It is drawn again if two of its roads run into each other."""
    while True:
        network, footprints = _draw_main_road(rng, main, crossings)
        if not any(a.intersects(b) for a, b in itertools.combinations(footprints, 2)):
            return network


def _draw_main_road(
    rng: np.random.Generator, main: Section, crossings: Sequence[Crossing]
) -> tuple[Network, list[shapely.Polygon]]:
    network, footprints = Network(), []
    behind: Mouth | None = None
    for crossing in crossings:
        skew_rad = rng.triangular(-_SKEW_RAD, 0.0, _SKEW_RAD)
        arms = [(math.pi, main.reversed()), (rng.uniform(-0.12, 0.12), main)]
        for side, section in ((_RIGHT_ANGLE, crossing.left), (-_RIGHT_ANGLE, crossing.right)):
            if section:
                arms.append((side + skew_rad + rng.uniform(-0.08, 0.08), section))
        crosswalks = rng.random() < (0.9 if crossing.control == Control.LIGHTS else 0.6)
        setbacks = setbacks_m([arm[0] for arm in arms], [arm[1] for arm in arms], rng.uniform(5.0, 8.5))
        setbacks = [setback + CROSSWALK_ROOM_M / 2 * crosswalks for setback in setbacks]
        center = np.zeros(3)
        if behind:
            center = shift_forward(behind.pose, -setbacks[0])
            center[2] += math.pi
        mouths, ahead = [behind] if behind else [], None
        for arm, (heading, section) in list(enumerate(arms))[len(mouths) :]:
            start = shift_forward(np.array([*center[:2], center[2] + heading]), setbacks[arm])
            if arm == 1 and crossing is not crossings[-1]:
                path = winding_path(rng, start, rng.uniform(40.0, 100.0), 120.0, 0.2)
                block = add_road(network, path, section, piece_count(path, 30.0))
                mouths.append(block.start)
                ahead = block.end
            else:
                path = _arm_path(rng, start, section)
                has_left_turn = (crossing.left, crossing.right, main, main)[arm] is not None
                mouths.append(_add_arm(network, rng, path, section, has_left_turn))
            footprints.append(
                shapely.LineString(path[:, :2]).buffer(section.half_width_m + 1, cap_style="flat")
            )
        add_junction(network, rng, mouths[:2], mouths[2:], crossing.control, crosswalks)
        if not behind:
            network.approaches += [lane for mouth in mouths for lane in mouth.arriving]
        behind = ahead
    return network, footprints
