"""Keeping clear of the bodies in the corridor ahead."""

import math

import numpy as np

from hardmile.engine.scene.compiled import kernel
from hardmile.engine.scene.geometry import box_separation
from hardmile.engine.scene.paths import pose_on

from .routes import ARC, COS, GATE_M, IN_JUNCTION, SIN, X, Y, index_at, locate
from .state import PEDESTRIAN, Record, box_of

ACCELERATION_MPS2 = 2.0
HARDEST_BRAKING_MPS2 = 8.0
_COMFORTABLE_BRAKING_MPS2 = 2.5
_SIDE_MARGIN_M = 0.2
_ANTICIPATION_S = 1.5


@kernel
def _idm(
    gap_m: float, rest_gap_m: float, headway_s: float, speed: float, lead_speed: float, lead_mps2: float
) -> float:
    """IDM's interaction term, held to little more than the braking that avoids contact.

    Plain IDM stamps on the brake at any short gap, even one that is opening.
    """
    closing = speed - lead_speed
    wanted_m = speed * headway_s + speed * closing / (
        2 * math.sqrt(ACCELERATION_MPS2 * _COMFORTABLE_BRAKING_MPS2)
    )
    idm = ACCELERATION_MPS2 * (1 - ((rest_gap_m + max(wanted_m, 0.0)) / max(gap_m, 0.01)) ** 2)
    room_m = max(gap_m - 0.6 * rest_gap_m, 0.05)
    needed = max(closing, 0.0) ** 2 / (2 * room_m)
    if lead_mps2 < -0.5:
        needed = max(needed, speed * speed / (2 * room_m - lead_speed * lead_speed / lead_mps2))
    if needed > _COMFORTABLE_BRAKING_MPS2:
        idm = min(idm, -needed)
    return max(idm, -1.15 * needed - 0.8)


@kernel
def follow(me: Record, gap_m: float, lead_speed: float, lead_mps2: float) -> float:
    """The most that an agent may accelerate behind a body."""
    rest_gap_m, headway_s = 2.0, 1.1
    if me.category == PEDESTRIAN:
        rest_gap_m, headway_s = 0.5, 0.3
    elif me.at_logged_pace:  # people follow more closely than IDM's usual settings
        rest_gap_m, headway_s = 1.5, 0.7
    return _idm(gap_m, rest_gap_m, headway_s, me.speed, lead_speed, lead_mps2)


@kernel
def stop_within(me: Record, distance_m: float) -> float:
    """The most that an agent may accelerate if its front is to stop short of a line."""
    return _idm(distance_m, 0.4 if me.category == PEDESTRIAN else 0.9, 0.3, me.speed, 0.0, 0.0)


@kernel
def braking_to_stop(me: Record, distance_m: float) -> float:
    return me.speed * me.speed / (2 * max(distance_m, 0.01))


@kernel
def stop_before_junction(me: Record, route: np.ndarray, distance_m: float) -> float:
    """As `stop_within`, but an agent that would stand in a junction waits at its entry if it still can."""
    front_m = me.arc_m + 0.5 * me.length_m
    to_gate_m = route[index_at(route, front_m), GATE_M] - front_m
    tail = index_at(route, max(front_m + distance_m - me.length_m - 2.0, front_m + to_gate_m + 1.0))
    blocks = 0.0 < to_gate_m < distance_m and route[tail, IN_JUNCTION] > 0
    if blocks and not me.at_logged_pace and braking_to_stop(me, to_gate_m) < 3.0:
        return stop_within(me, to_gate_m)
    return stop_within(me, distance_m)


@kernel
def first_touch_m(me: Record, route: np.ndarray, other: Record, from_m: float, to_m: float) -> float:
    """The first arc length in a stretch at which an agent would graze a standing body, or infinity."""
    arc_m = from_m
    while arc_m <= to_m:
        x, y, heading = pose_on(route, arc_m)
        apart_m = box_separation((x, y, heading, me.length_m, me.width_m), box_of(other))
        if apart_m < 0.1:
            return arc_m
        arc_m += max(0.7 * apart_m, 0.4)
    return np.inf


@kernel
def are_close_in_log(agents: np.ndarray, brushes: np.ndarray, a: int, b: int) -> bool:
    """Whether the log itself has the two this close, so that neither is a reason to brake."""
    if a >= len(brushes) or b >= len(brushes) or not brushes[a, b]:
        return False
    return agents[a].on_logged_route and agents[b].on_logged_route and not agents[b].pinned


@kernel
def _limit_behind(me: Record, route: np.ndarray, other: Record, ahead_m: float) -> float:
    """What one body, about `ahead_m` further along, allows."""
    arc_m, offset_m, k = locate(route, other.x, other.y, me.arc_m + ahead_m)
    if arc_m <= me.arc_m:
        return np.inf
    offset_m -= me.offset_m * math.exp((me.arc_m - arc_m) / 8.0) if abs(me.offset_m) > 0.05 else 0.0
    cos, sin = route[k, COS], route[k, SIN]
    along, across = other.cos * cos + other.sin * sin, other.sin * cos - other.cos * sin
    half_length_m = 0.5 * (other.length_m * abs(along) + other.width_m * abs(across))
    half_width_m = 0.5 * (other.length_m * abs(across) + other.width_m * abs(along))
    gap_m = arc_m - me.arc_m - half_length_m - 0.5 * me.length_m
    clear_m = abs(offset_m) - half_width_m - 0.5 * me.width_m - _SIDE_MARGIN_M
    if other.speed < 0.3:
        if clear_m > 0.5:
            return np.inf
        if abs(offset_m) > 1.0:
            if other.parked and not other.driven and me.at_logged_pace:
                return np.inf  # the log drove past it
            reach_m = half_length_m + 0.5 * me.length_m + 1.0
            touch_m = first_touch_m(me, route, other, max(arc_m - reach_m, me.arc_m + 0.3), arc_m + reach_m)
            if touch_m == np.inf:
                return np.inf
            gap_m = touch_m - me.arc_m
        limit = follow(me, gap_m, 0.0, 0.0)
        return min(limit, stop_before_junction(me, route, gap_m))
    speed_along, speed_across = other.vx * cos + other.vy * sin, other.vy * cos - other.vx * sin
    inward = -speed_across if offset_m > 0.0 else speed_across
    reach_s = max(gap_m, 0.0) / max(me.speed - speed_along, 0.1)
    if clear_m > 0.0:
        # Those whose route is known are foreseen by right of way; this catches what shows only in motion.
        unforeseen = other.pinned or other.category == PEDESTRIAN or other.arc_m < other.cuts_in_to_m
        if not unforeseen or inward < 0.3 or clear_m > inward * min(reach_s, _ANTICIPATION_S):
            return np.inf
        if gap_m < 0.0 and (me.speed > speed_along or me.category == PEDESTRIAN):
            return np.inf  # already alongside: braking would only keep it there
    if abs(speed_across) > 0.5:
        out_m = half_width_m + 0.5 * me.width_m + 0.5 + (abs(offset_m) if inward > 0.0 else -abs(offset_m))
        if out_m / abs(speed_across) + 0.8 < reach_s and along < 0.7:
            return np.inf  # it will have crossed
    if speed_along < -0.5:
        if clear_m > -0.4 and inward < 0.3:
            return np.inf  # oncoming, and each will make room
        return follow(me, gap_m * max(me.speed / (me.speed - speed_along), 0.5), 0.0, 0.0)
    return follow(me, gap_m, max(speed_along, 0.0), other.acceleration * max(along, 0.0))


@kernel
def _is_no_worse(me: Record, other: Record, logged: Record) -> bool:
    """Whether a leader is in the same line as in its log, and no nearer or slower."""
    dx, dy = other.x - logged.x, other.y - logged.y
    in_line = abs(dy * logged.cos - dx * logged.sin) < 0.3 and other.cos * me.cos + other.sin * me.sin > 0.8
    return in_line and dx * logged.cos + dy * logged.sin > -0.3 and other.speed > logged.speed - 0.3


@kernel
def corridor_limit(
    agents: np.ndarray, a: int, route: np.ndarray, others: np.ndarray, logged: np.ndarray, brushes: np.ndarray
) -> float:
    """The most that an agent may accelerate for the bodies of `others` on its route.

    `logged` is this step of the log. An agent that keeps to its log minds only what has become worse.
    """
    me = agents[a]
    sight_m = 0.5 * me.length_m + 12.0 + me.speed * (1.5 + 0.25 * me.speed)
    leftmost_m, rightmost_m = 0.0, 0.0
    for k in range(index_at(route, me.arc_m), index_at(route, me.arc_m + sight_m) + 1, 4):
        aside_m = (route[k, Y] - me.y) * me.cos - (route[k, X] - me.x) * me.sin
        leftmost_m, rightmost_m = max(leftmost_m, aside_m), min(rightmost_m, aside_m)
    bends = leftmost_m - rightmost_m > 4.0
    limit = np.inf
    for b in others:
        other = agents[b]
        dx, dy = other.x - me.x, other.y - me.y
        ahead_m, aside_m = dx * me.cos + dy * me.sin, dy * me.cos - dx * me.sin
        if ahead_m > sight_m or ahead_m < (-8.0 if bends else 0.0) or b == a:
            continue
        margin_m = 2.0 + 0.5 * other.length_m + abs(other.vy * me.cos - other.vx * me.sin)
        if aside_m > leftmost_m + margin_m or aside_m < rightmost_m - margin_m:
            continue
        if me.category == PEDESTRIAN and other.category == PEDESTRIAN:
            continue
        as_logged = me.at_logged_pace and not me.departs
        if as_logged and not other.departs:
            continue
        guess_m = min(math.sqrt(dx * dx + dy * dy), route[-1, ARC])
        as_in_log = me.at_logged_pace and not other.departs
        if are_close_in_log(agents, brushes, a, b) and (as_in_log or guess_m < 0.6 * me.length_m):
            continue
        if as_logged and b < len(logged) and logged[b].present and _is_no_worse(me, other, logged[b]):
            continue
        limit = min(limit, _limit_behind(me, route, other, guess_m))
    return limit
