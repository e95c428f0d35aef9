"""The ways within an agent's reach, among which its map token chooses."""

import math

import numpy as np

from hardmile.engine.scene.compiled import kernel
from hardmile.engine.scene.geometry import wrap_angle
from hardmile.engine.scene.paths import pose_on, project_between
from hardmile.engine.scene.tracks import Category
from hardmile.engine.traffic.routes import LANE, index_at
from hardmile.engine.traffic.state import Record

from .agents import FREE, route_of, take_action, take_way
from .tokens import UNKNOWN_ACTION
from .ways import CHAIN_LANES, Ways

CHOICES = 8  # the first is always FREE
ON_WAY_M = 2.6
_REACH_M = 5.8
_REACH_RAD = 1.0
_NO_CHOICE = -2

CHOICE = np.dtype(
    [
        ("way", "i8"),
        ("arc_m", "f8"),
        ("offset_m", "f8"),
        ("skew_rad", "f8"),
        ("cost", "f8"),  # orders them when there are too many
        ("own_lane", "?"),
        ("continues", "?"),  # the agent's way so far
    ],
    align=True,
)


@kernel
def lane_of(me: Record, ways: Ways) -> int:
    if me.way == FREE:
        return -1
    route = route_of(ways, me.way)
    return int(route[index_at(route, me.arc_m), LANE])


@kernel
def _continues(chain: np.ndarray, earlier: np.ndarray) -> bool:
    for first in range(CHAIN_LANES):
        if earlier[first] == chain[0]:
            for k in range(CHAIN_LANES - first):
                if min(chain[k], earlier[first + k]) >= 0 and chain[k] != earlier[first + k]:
                    return False
            return True
    return False


@kernel
def find_choices(me: Record, ways: Ways, choices: np.ndarray) -> int:
    """Fills the first of `choices` (CHOICES,), and returns how many."""
    free = choices[0]
    free.way, free.arc_m, free.offset_m, free.skew_rad, free.cost = FREE, 0.0, 0.0, 0.0, -np.inf
    free.own_lane = free.continues = me.way == FREE
    for k in range(1, CHOICES):
        choices[k].way = _NO_CHOICE
    if me.category != Category.VEHICLE.value and me.category != Category.BICYCLE.value:
        return 1
    own, count, bounds = lane_of(me, ways), 1, ways.bounds
    for index in range(len(bounds)):
        outside_m = max(
            bounds[index, 0] - me.x, me.x - bounds[index, 2], bounds[index, 1] - me.y, me.y - bounds[index, 3]
        )
        if outside_m > _REACH_M or ways.lanes[index].stop_way == ways.lanes[index].first_way:
            continue
        lane = ways.lanes[index]
        route = route_of(ways, lane.first_way)
        arc_m, offset_m = project_between(route, me.x, me.y, np.int64(0), int(lane.length_m) + 2)  # type: ignore[arg-type]
        skew_rad = wrap_angle(me.heading - pose_on(route, arc_m)[2])
        before_m = _REACH_M if index == own or lane.starts_map else 1.0
        after_m = _REACH_M if index == own or lane.ends_map else 0.0
        abreast = -before_m < arc_m < lane.length_m + after_m
        if not abreast or abs(offset_m) > _REACH_M or abs(skew_rad) > _REACH_RAD:
            continue
        for way in range(lane.first_way, lane.stop_way):
            branch = way - lane.first_way
            continues = index == own and _continues(ways.chains[way], ways.chains[me.way])
            cost = 0.01 * branch + (0.0 if continues else 0.5)
            if index != own:
                cost += 0.1 * abs(offset_m) + 2.0 * abs(skew_rad) + (0.7 + abs(offset_m) if branch else 0.0)
            slot = min(count, CHOICES - 1)
            if count == CHOICES and choices[slot].cost <= cost:
                continue
            count = slot + 1
            while choices[slot - 1].cost > cost:
                choices[slot] = choices[slot - 1]
                slot -= 1
            choice = choices[slot]
            choice.way, choice.arc_m, choice.offset_m, choice.skew_rad = way, arc_m, offset_m, skew_rad
            choice.cost, choice.own_lane, choice.continues = cost, index == own, continues
    return count


@kernel
def guess_way(me: Record, ways: Ways, choices: np.ndarray) -> None:
    """For an agent whose tokens are unknown: the way that its pose and steering fit best."""
    best, least = 0, np.inf
    for k in range(1, find_choices(me, ways, choices)):
        choice = choices[k]
        if abs(choice.offset_m) < ON_WAY_M and abs(choice.skew_rad) < 0.6:
            ahead = pose_on(route_of(ways, choice.way), choice.arc_m + 4.0)[2]
            turning_rad = wrap_angle(me.heading + 4.0 * me.curvature - ahead)
            cost = abs(choice.offset_m) + 3.0 * (abs(choice.skew_rad) + abs(turning_rad)) + 0.2 * choice.cost
            if cost < least:
                best, least = k, cost
    take_way(me, ways, choices[best].way, choices[best].arc_m)
    me.aim_m = me.offset_m + 2.0 * math.sin(me.skew_rad)
    take_action(me, UNKNOWN_ACTION, True)
