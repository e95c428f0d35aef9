"""The state tokens that a track shows in hindsight: the way that it took, and where it aimed."""

import math

import numpy as np

from hardmile.engine.scene.compiled import kernel
from hardmile.engine.scene.constraints import MetaAction
from hardmile.engine.scene.geometry import wrap_angle
from hardmile.engine.traffic.routes import ARC, HEADING, locate
from hardmile.engine.traffic.state import Record

from .agents import FREE, lookahead_m, route_of
from .choices import ON_WAY_M
from .tokens import FRAME_STEPS
from .ways import Ways

_TRAIL_M = 70.0
_CHANGES = (MetaAction.LANE_CHANGE_LEFT.value, MetaAction.LANE_CHANGE_RIGHT.value)
_BYPASSES = (MetaAction.BYPASS_LEFT.value, MetaAction.BYPASS_RIGHT.value)


@kernel
def _is_shift(label: int) -> bool:
    return label in _CHANGES or label in _BYPASSES


@kernel
def lay_trail(poses: np.ndarray, labels: np.ndarray, step: int, trail: np.ndarray) -> int:
    """Poses 2 m apart that show which way the track follows from a step, each with its distance from there.

    In a lane change or a bypass, they begin where it ends. Returns how many; 0 if the track ends first.
    """
    first, last = step, len(labels) - 1
    while last > step and labels[last] < 0:
        last -= 1
    under_way = labels[min(step + FRAME_STEPS, last)]
    if _is_shift(under_way) or (under_way == MetaAction.STATIONARY.value and _is_shift(labels[step])):
        first = min(step + FRAME_STEPS, last)
        while first < last and (_is_shift(labels[first]) or labels[first] <= MetaAction.STATIONARY.value):
            first += 1
        if first == last:
            return 0
    count, travel_m, before = 0, 0.0, step
    for t in range(step, last + 1):
        if labels[t] < 0:
            continue
        moved_m = math.hypot(poses[t, 0] - poses[before, 0], poses[t, 1] - poses[before, 1])
        if count and (labels[t] in _CHANGES or travel_m > trail[0, 3] + _TRAIL_M or count == len(trail)):
            break
        if moved_m >= 2.0 or t == first:
            travel_m, before = travel_m + moved_m, t
            if t == first or (t > first and labels[t] not in _BYPASSES):
                trail[count, 0], trail[count, 1], trail[count, 2] = poses[t, 0], poses[t, 1], poses[t, 2]
                trail[count, 3] = travel_m
                count += 1
    return count


@kernel
def choice_taken(ways: Ways, choices: np.ndarray, trail: np.ndarray, forced: int) -> int:
    """Which choice the trail keeps to. Where it does not tell, the one asked for, or else the way so far."""
    best, least = 0, np.inf
    for k in range(1, len(choices)):
        choice = choices[k]
        route, arc_m, before_m = route_of(ways, choice.way), choice.arc_m, 0.0
        cost = 0.05 * choice.cost - (0.25 if choice.continues else 0.0) - (0.1 if choice.own_lane else 0.0)
        cost -= 0.4 if ways.ways[choice.way].turn == forced else 0.0
        for point in range(len(trail)):
            x, y, heading, travel_m = trail[point]
            arc_m, offset_m, nearest = locate(route, x, y, arc_m + travel_m - before_m)
            skew_rad, ahead_m = abs(wrap_angle(heading - route[nearest, HEADING])), travel_m - trail[0, 3]
            before_m = travel_m
            if ahead_m < 3.0 and (abs(offset_m) > ON_WAY_M + choice.continues or skew_rad > 0.7):
                cost = np.inf
                break
            misfit = min(abs(offset_m), 4.0) + 2.0 * min(skew_rad, 1.0)
            if arc_m > route[-1, ARC]:
                misfit = min(misfit, 1.5)  # off the end of the map, nothing is known
            cost += misfit * (0.2 * math.exp(-ahead_m / 40) if point else 0.6)
        if cost < least:
            best, least = k, cost
    return best


@kernel
def aim_taken(me: Record, ways: Ways, poses: np.ndarray, valid: np.ndarray, step: int) -> float:
    """How far left of the agent's way the track lies at the lookahead. One that stops short is carried on."""
    reach_m, arc_m = lookahead_m(me), me.arc_m
    ahead_m, left_m, slope = 0.0, me.offset_m, 0.0
    for t in range(step, len(valid)):
        if not valid[t]:
            continue
        if me.way == FREE:
            dx, dy = poses[t, 0] - me.x, poses[t, 1] - me.y
            along_m, offset_m = math.hypot(dx, dy), dy * me.cos - dx * me.sin
            if dx * me.cos + dy * me.sin < 0.0 and along_m > 0.8 * reach_m:
                offset_m = math.copysign(along_m, offset_m)
            slope = offset_m / max(along_m, 0.5 * reach_m)
        else:
            route = route_of(ways, me.way)
            arc_m, offset_m, nearest = locate(route, poses[t, 0], poses[t, 1], arc_m)
            along_m, slope = arc_m - me.arc_m, 0.7 * math.sin(poses[t, 2] - route[nearest, HEADING])
        if along_m >= reach_m:
            return left_m + (offset_m - left_m) * (reach_m - ahead_m) / (along_m - ahead_m)
        ahead_m, left_m = along_m, offset_m
    return left_m + slope * (reach_m - max(ahead_m, 0.0))
