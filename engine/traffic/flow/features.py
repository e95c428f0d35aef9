"""One agent's input at one frame. Everything is relative to the agent, so the world frame plays no part."""

import math

import numpy as np

from hardmile.engine.scene.compiled import kernel
from hardmile.engine.scene.constraints import MetaAction
from hardmile.engine.scene.paths import pose_on
from hardmile.engine.scene.road_map import Light, Sign
from hardmile.engine.scene.tracks import Category
from hardmile.engine.traffic.routes import (
    ARC,
    CURVE_MPS,
    GATE_LANE,
    GATE_M,
    GATE_SIGN,
    IN_JUNCTION,
    LIMIT_MPS,
    RANK,
    index_at,
)
from hardmile.engine.traffic.state import Record

from .agents import FREE, lookahead_m, route_of
from .choices import CHOICES, find_choices
from .neighbours import NEIGHBOUR_FEATURES, NEIGHBOURS, clip, see_neighbours
from .segments import COS, HALF_M, LANE, SIN, Segments, relative_to
from .ways import Ways

OWN_FEATURES = 48
WAY_FEATURES = 40
NEAR_SEGMENTS = 6
SEGMENT_FEATURES = 8
LIFE_FEATURES = 8
WAY_OFFSET_UNIT_M = 1.5  # of a way's third feature

# The parts of an input row. In each slot of the lists, the first feature says that it is filled.
WIDTHS = (
    OWN_FEATURES + WAY_FEATURES,
    NEIGHBOURS * NEIGHBOUR_FEATURES,
    CHOICES * WAY_FEATURES,
    NEAR_SEGMENTS * SEGMENT_FEATURES,
    LIFE_FEATURES,
)
_NEIGHBOURS, _WAYS, _SEGMENTS, LIFE, FEATURES = np.cumsum(WIDTHS).tolist()
_SEGMENT_REACH_M = 20.0


@kernel
def observe(
    me: Record,
    course: Record,
    index: int,
    agents: np.ndarray,
    courses: np.ndarray,
    commands: np.ndarray,
    ways: Ways,
    segments: Segments,
    lights: np.ndarray,
    sightings: np.ndarray,
    row: np.ndarray,
    choices: np.ndarray,
    neighbours: np.ndarray,
    near_segments: np.ndarray,
) -> int:
    """Fills a zeroed row, but for its lifecycle part, and the last three. Returns the number of choices."""
    _describe_self(me, commands[index], ways.keeps_right, row)
    _describe_way(me, ways, lights, me.way, me.arc_m, me.offset_m, me.skew_rad, row[OWN_FEATURES:])
    see_neighbours(me, course, index, agents, courses, commands, sightings, row[_NEIGHBOURS:], neighbours)
    count = find_choices(me, ways, choices)
    for k in range(count):
        choice, out = choices[k], row[_WAYS + k * WAY_FEATURES :]
        _describe_way(me, ways, lights, choice.way, choice.arc_m, choice.offset_m, choice.skew_rad, out)
        out[37], out[38] = choice.own_lane, choice.continues
        out[39] = 0.0 if choice.way == FREE else clip((choice.offset_m - me.offset_m) / 2, 2)
    _see_segments(me, segments, lights, row[_SEGMENTS:], near_segments)
    return count


@kernel
def _describe_self(me: Record, command: Record, keeps_right: float, out: np.ndarray) -> None:
    out[min(me.category, Category.BICYCLE.value + 1)] = 1.0
    out[4], out[5], out[6] = me.length_m / 5, me.width_m / 2, keeps_right
    out[7], out[8], out[9] = me.speed / 8, min(me.speed, 2.0), min((me.top_mps - me.speed) / 3, 3)
    out[10], out[11] = me.acceleration / 2, clip(me.acceleration * 2, 1.5)
    out[12], out[13], out[14] = clip(me.gained_0, 3), clip(me.gained_1, 3), clip(me.gained_2, 3)
    out[15], out[16] = clip(me.curvature * 10, 3), clip(me.curvature * me.speed**2 / 1.5, 3)
    out[17], out[18], out[19] = min(me.frames / 4, 1), min(me.waited / 4, 2), min(me.rolled / 8, 1)
    out[20], out[21] = me.aim_m / 1.5, clip((me.aim_m - me.offset_m) * 3, 3)
    out[22 + me.action] = 1.0
    out[33], out[34] = min(me.action_frames / 6, 2), me.action_frames == 0
    out[35], out[36], out[37] = clip(me.turned_rad, 3.5), clip(me.shifted_m / 2, 3), min(me.widest_m / 2, 3)
    out[38], out[39] = command.action >= 0, min(command.left_s / 4, 2.5)
    out[40], out[41] = command.pace < 0, command.pace > 0
    out[42], out[43] = command.pace * command.pace_share, command.rate_mps2 / 3
    out[44], out[45], out[46] = out[42] * out[43], command.rate_mps2 > 0, command.order
    out[47] = clip(me.aim_m * 3, 2)


@kernel
def _describe_way(
    me: Record,
    ways: Ways,
    lights: np.ndarray,
    way: int,
    arc_m: float,
    offset_m: float,
    skew_rad: float,
    out: np.ndarray,
) -> None:
    out[0], out[1] = 1.0, way == FREE
    if way == FREE:
        return
    route, facts, lane = route_of(ways, way), ways.ways[way], ways.lanes[ways.chains[way, 0]]
    reach_m, heading = lookahead_m(me), pose_on(route, arc_m)[2]
    out[2], out[3], out[4] = offset_m / WAY_OFFSET_UNIT_M, clip(offset_m * 3, 2), skew_rad * 3
    out[5] = clip(skew_rad * reach_m * 2, 3)
    out[6] = clip((pose_on(route, arc_m + reach_m)[2] - heading) * 4, 3)
    for k in range(3):
        out[7 + k] = clip(pose_on(route, arc_m + 12.0 * 2**k)[2] - heading, 3.2)
    here, soon = index_at(route, arc_m), index_at(route, arc_m + 0.7 * me.speed)
    curve_mps = min(route[here, CURVE_MPS], route[soon, CURVE_MPS])
    out[10], out[11] = min(curve_mps / 10, 3), clip((curve_mps - me.speed) / 1.5, 3)
    if route[soon, LIMIT_MPS] < np.inf:
        out[12], out[13] = 1.0, clip((route[soon, LIMIT_MPS] - me.speed) / 2, 3)
    front_m = arc_m + 0.5 * me.length_m
    front = route[index_at(route, front_m - 0.5)]
    out[14], out[15] = front[IN_JUNCTION], front[RANK] / 3
    gate_m = front[GATE_M] - front_m
    if gate_m < 100.0:
        out[16], out[17] = 1.0 - gate_m / 100, math.exp(-max(gate_m, 0.0) / 12)
        out[18], out[19] = max(2.0 - gate_m / 3, 0.0), min(me.speed**2 / (4 * max(gate_m - 0.5, 0.3)), 4)
        light = lights[int(front[GATE_LANE])]
        if light != Light.UNKNOWN.value:
            out[19 + light] = 1.0
        elif front[GATE_SIGN] != Sign.NONE.value:
            out[22 + int(front[GATE_SIGN])] = 1.0
        out[25] = route[index_at(route, front[GATE_M] + 2.0), RANK] / 3
    if arc_m < facts.turn_to_m < np.inf:
        out[26 + facts.turn - MetaAction.TURN_LEFT.value] = 1.0
        out[30], out[31] = min(max(facts.turn_from_m - arc_m, 0.0) / 40, 3), arc_m > facts.turn_from_m
    out[32] = math.exp(-max(route[-1, ARC] - arc_m, 0.0) / 20)
    out[33], out[34], out[35] = lane.left, lane.right, way == lane.first_way
    out[36] = lights[ways.chains[way, 0]] >= Light.YELLOW.value


@kernel
def _see_segments(
    me: Record, segments: Segments, lights: np.ndarray, features: np.ndarray, near: np.ndarray
) -> None:
    """The nearest two lanes, three road edges and one crosswalk, from a second ahead."""
    x, y = me.x + me.speed * me.cos, me.y + me.speed * me.sin
    places, squares = segments.places, np.empty(NEAR_SEGMENTS)
    for k in range(NEAR_SEGMENTS):
        near[k], squares[k] = -1, _SEGMENT_REACH_M**2
    for s in range(len(places)):
        if abs(places[s, 0] - x) + abs(places[s, 1] - y) > 2 * _SEGMENT_REACH_M:
            continue
        first, slot = (
            (0, 1) if s < segments.first_edge else (2, 4) if s < segments.first_crosswalk else (5, 5)
        )
        squared = relative_to(places[s], x, y)[2]
        if squared < squares[slot]:
            while slot > first and squares[slot - 1] > squared:
                near[slot], squares[slot] = near[slot - 1], squares[slot - 1]
                slot -= 1
            near[slot], squares[slot] = s, squared
    for k in range(NEAR_SEGMENTS):
        if near[k] >= 0:
            place, out = places[near[k]], features[k * SEGMENT_FEATURES :]
            along_m, left_m, _ = relative_to(place, me.x, me.y)
            out[0], out[1], out[2] = 1.0, clip(along_m / (place[HALF_M] + 4), 3), clip(left_m / 5, 3)
            out[3], out[4] = clip(left_m / 1.5, 2), math.sqrt(squares[k]) / 8
            out[5] = place[COS] * me.cos + place[SIN] * me.sin
            out[6] = place[SIN] * me.cos - place[COS] * me.sin
            light = lights[int(place[LANE])] if place[LANE] >= 0 else 0
            out[7] = 0.0 if light == Light.UNKNOWN.value else 1.0 if light == Light.GREEN.value else -1.0
