"""Who goes first where two routes cross or merge."""

import math

import numpy as np

from hardmile.engine.scene.compiled import kernel
from hardmile.engine.scene.conventions import STEP_S

from .following import are_close_in_log, braking_to_stop, follow, stop_before_junction, stop_within
from .routes import ARC, COS, GATE_M, IN_JUNCTION, RANK, SIN, X, Y, index_at, nearest_index
from .state import AT_REST_MPS, PEDESTRIAN, Record, has_route

ORDERED_SIGHT_M = 150.0  # how far ahead a given passing order is looked for
_COMMITTED_MPS2 = 3.5
_COMMITTED_TO_WALKER_MPS2 = 6.0
_GAP_S = 1.2
_PULLING_AWAY_MPS = 4.0
_MERGE_LENGTH_M = 10.0


@kernel
def shared_stretch(
    me: Record, other: Record, routes: np.ndarray, my_sight_m: float, its_sight_m: float
) -> tuple[float, float, float]:
    """The first stretch of an agent's route that the other will sweep.

    Returns the distances from the agent's front to its two ends (infinite if there is none), and
    the cosine between the routes at its far end, which is near 1 for a merge.
    """
    mine, its = routes[me.route_first : me.route_stop], routes[other.route_first : other.route_stop]
    front_m = me.arc_m + 0.5 * me.length_m
    first = index_at(its, other.arc_m - 0.5 * other.length_m + 1.0)
    last = index_at(its, other.arc_m + 0.5 * other.length_m + its_sight_m)
    k, stop = index_at(mine, front_m - me.length_m), index_at(mine, front_m + my_sight_m)
    widest_m = 0.5 * (me.width_m + other.width_m) + 0.8
    enter_m, leave_m, alignment, near = np.inf, np.inf, 0.0, first
    while k <= stop:
        near = nearest_index(its, mine[k, X], mine[k, Y], near, first, last)
        dx, dy = mine[k, X] - its[near, X], mine[k, Y] - its[near, Y]
        beyond_m = max(abs(dx * its[near, COS] + dy * its[near, SIN]) - 0.5, 0.0)
        apart_m = math.sqrt((dy * its[near, COS] - dx * its[near, SIN]) ** 2 + beyond_m**2)
        cos = mine[k, COS] * its[near, COS] + mine[k, SIN] * its[near, SIN]
        sin = mine[k, COS] * its[near, SIN] - mine[k, SIN] * its[near, COS]
        if apart_m < 0.5 * (other.width_m + me.width_m * abs(cos)) + 0.15 + 0.75 * abs(sin):
            enter_m = min(enter_m, mine[k, ARC] - front_m - 0.5)
            leave_m, alignment = mine[k, ARC] - front_m + 0.5, cos
            if cos > 0.95 and leave_m - enter_m > _MERGE_LENGTH_M:
                break
        elif enter_m < np.inf:
            break
        # Routes that run side by side close in slowly, so longer strides miss nothing.
        k += max(int(apart_m - widest_m), 3 if abs(sin) < 0.1 else 1)
    return enter_m, leave_m, alignment


@kernel
def _sight_m(me: Record) -> float:
    if me.category == PEDESTRIAN:
        return 1.0 + 4.0 * max(me.speed, me.wish_mps)
    return 25.0 + 4.0 * me.speed


@kernel
def _seconds_to(agents: np.ndarray, a: int, log: np.ndarray, now: int, distance_m: float) -> float:
    """How long an agent expects to take over a distance, if nothing holds it up."""
    me = agents[a]
    if distance_m <= 0.0:
        return 0.0
    if me.at_logged_pace and not me.departs and now <= me.last_step:
        for step in range(now, me.last_step + 1, 2):
            if log[step, a].arc_m >= me.arc_m + distance_m:
                return (step - now) * STEP_S
        end = log[me.last_step, a]
        return (me.last_step - now) * STEP_S + (me.arc_m + distance_m - end.arc_m + 0.1) / end.speed
    if me.wish_mps <= me.speed:
        if me.wish_mps < AT_REST_MPS and me.speed**2 < -2 * min(me.acceleration, -0.5) * distance_m:
            return np.inf
        return distance_m / (0.5 * (me.speed + max(me.wish_mps, 0.5 * me.speed)))
    rate = 1.4
    gaining_m = (me.wish_mps**2 - me.speed**2) / (2 * rate)
    reached = math.sqrt(me.speed**2 + 2 * rate * min(distance_m, gaining_m))
    return (reached - me.speed) / rate + max(distance_m - gaining_m, 0.0) / me.wish_mps


@kernel
def _commitment(me: Record, other: Record, enter_m: float) -> int:
    """2 inside the shared stretch, 1 if it can no longer stop short of it, else 0."""
    if enter_m < -0.5:
        return 2
    hardest = _COMMITTED_TO_WALKER_MPS2 if other.category == PEDESTRIAN else _COMMITTED_MPS2
    return 1 if braking_to_stop(me, enter_m + 0.5) > hardest else 0


@kernel
def _rank(me: Record, routes: np.ndarray, enter_m: float) -> float:
    if me.category == PEDESTRIAN:
        return np.inf
    route = routes[me.route_first : me.route_stop]
    return route[index_at(route, me.arc_m + 0.5 * me.length_m + enter_m + 2.0), RANK]


@kernel
def _goes_first(me: Record, other: Record, routes: np.ndarray, my_m: float, its_m: float) -> bool:
    """The rules of the road, given the distance of each from the shared stretch."""
    mine, its = _commitment(me, other, my_m), _commitment(other, me, its_m)
    cutting_in = me.arc_m < me.cuts_in_to_m or other.arc_m < other.cuts_in_to_m
    if cutting_in and me.cos * other.cos + me.sin * other.sin > 0.5:
        return (other.x - me.x) * (me.cos + other.cos) + (other.y - me.y) * (me.sin + other.sin) < 0.0
    if mine != its:
        return mine > its
    if mine == 0:
        my_rank, its_rank = _rank(me, routes, my_m), _rank(other, routes, its_m)
        pulling_away = (other.speed if me.in_junction else me.speed) < _PULLING_AWAY_MPS
        if me.in_junction != other.in_junction and pulling_away and max(my_rank, its_rank) < np.inf:
            return me.in_junction
        if my_rank != its_rank:
            return my_rank > its_rank
        # One queue for the whole junction: the nearer of each pair can form a circle.
        if me.queued != other.queued:
            return me.queued > other.queued
        if me.waited != other.waited:
            return me.waited > other.waited
    return my_m / (me.speed + 1.0) <= its_m / (other.speed + 1.0)


@kernel
def _passing_order(orders: np.ndarray, a: int, b: int, now: int) -> int:
    """The row of `orders` that binds the two, or -1."""
    for row in range(len(orders) - 1, -1, -1):
        first, second = orders[row, 0], orders[row, 1]
        if now < orders[row, 2] and ((first == a and second == b) or (first == b and second == a)):
            return row
    return -1


@kernel
def _giving_way(
    first: Record, second: Record, routes: np.ndarray, first_m: float, second_m: float, merging: bool
) -> float:
    """The most that `second` may accelerate, given each one's distance from the shared stretch."""
    alignment = first.cos * second.cos + first.sin * second.sin
    if second.faces_green and alignment < -0.8:
        return stop_within(second, second_m)  # a turn waits inside the junction, to go when the light changes
    stopping = stop_before_junction(second, routes[second.route_first : second.route_stop], second_m)
    if not merging:
        return stopping
    behind_m = second_m - first_m - first.length_m
    if alignment > 0.95:
        ahead_m = (first.x - second.x) * second.cos + (first.y - second.y) * second.sin
        behind_m = min(behind_m, ahead_m - 0.5 * (first.length_m + second.length_m))
    if behind_m > 1.0:
        return max(stopping, follow(second, behind_m, first.speed, first.acceleration))
    # Side by side, it is enough to drop behind by the time that the ways join.
    left_s = min(max(second_m / max(second.speed, 1.0), 0.5), 3.0)
    dropping_back = 2 * (behind_m - 1.5 + (first.speed - second.speed) * left_s) / left_s**2
    return max(stopping, min(dropping_back, -0.8))


@kernel
def _settle(
    agents: np.ndarray,
    a: int,
    b: int,
    routes: np.ndarray,
    log: np.ndarray,
    now: int,
    orders: np.ndarray,
    order: int,
) -> None:
    """Makes one of two agents give way, if their routes meet at about the same time."""
    sight_a, sight_b = _sight_m(agents[a]), _sight_m(agents[b])
    if order >= 0:
        sight_a, sight_b = ORDERED_SIGHT_M, ORDERED_SIGHT_M
    enter_a, leave_a, alignment = shared_stretch(agents[a], agents[b], routes, sight_a, sight_b)
    if enter_a == np.inf or (enter_a < -agents[a].length_m and alignment > 0.95):
        return
    enter_b, leave_b, alignment_b = shared_stretch(agents[b], agents[a], routes, sight_b, sight_a)
    merging = min(alignment, alignment_b) > 0.9
    if enter_b == np.inf or (enter_b < -agents[b].length_m and alignment_b > 0.95):
        return  # one simply follows the other
    if order >= 0:
        swap = orders[order, 0] == b
    else:
        swap = not _goes_first(agents[a], agents[b], routes, enter_a, enter_b)
    if swap:
        a, b, enter_a, leave_a, enter_b, leave_b = b, a, enter_b, leave_b, enter_a, leave_a
    first, second = agents[a], agents[b]
    if merging:
        leave_a, leave_b = enter_a, enter_b  # from there on, one follows the other
    first_clears_s = _seconds_to(agents, a, log, now, leave_a + first.length_m)
    second_arrives_s = _seconds_to(agents, b, log, now, enter_b)
    first_arrives_s = _seconds_to(agents, a, log, now, enter_a)
    if order >= 0 and orders[order, 3] == a and enter_a > 0.0 and first_arrives_s + 0.5 > second_arrives_s:
        first.hurries = True
    if enter_b < -0.5 and (enter_a < -0.5 or order >= 0):
        return  # too late for giving way; the corridor keeps their bodies apart
    if order < 0:
        if first.halt_m < first.arc_m + 0.5 * first.length_m + enter_a + 1.0:
            return
        # Waiting for someone who is waiting is how deadlocks form, unless they have a junction to clear.
        stalled = first.held and not (first.in_junction and not second.in_junction and first.waited < 100)
        if first.speed < AT_REST_MPS and (stalled or _seconds_to(agents, a, log, now, 1.0) > 3.0):
            return
        gap_s = _GAP_S + (0.15 * max(first.speed - second.speed, 0.0) if merging else 0.0)
        second_clears_s = _seconds_to(agents, b, log, now, leave_b + second.length_m)
        if second_clears_s + gap_s < first_arrives_s:
            return
    if first_clears_s + (2.0 if merging else 0.7) < second_arrives_s or second_arrives_s == np.inf:
        return
    limit = _giving_way(first, second, routes, enter_a, enter_b, merging)
    second.yield_mps2 = min(second.yield_mps2, limit)


@kernel
def _keep_place_in_queue(me: Record, route: np.ndarray) -> None:
    front_m = me.arc_m + 0.5 * me.length_m
    k = index_at(route, front_m - 1.0)
    me.in_junction = route[k, IN_JUNCTION] > 0
    at_line = route[k, GATE_M] - front_m < 4.0 and (me.queued > 0 or me.speed < 1.0)
    me.queued = me.queued + 1 if me.in_junction or at_line else 0


@kernel
def review_right_of_way(
    agents: np.ndarray, routes: np.ndarray, log: np.ndarray, brushes: np.ndarray, orders: np.ndarray, now: int
) -> None:
    """Sets each agent's `yield_mps2` and `hurries`.

    A row of `orders` is who goes first, who second, until when, and who asked for it.
    """
    movers, count = np.empty(len(agents), np.int64), 0
    for a in range(len(agents)):
        me = agents[a]
        me.yield_mps2, me.hurries = np.inf, False
        off_route = me.pinned and (abs(me.offset_m) > 1.5 or abs(me.skew_rad) > 0.5)
        if me.present and has_route(me) and not off_route:
            _keep_place_in_queue(me, routes[me.route_first : me.route_stop])
            movers[count] = a
            count += 1
    for i in range(count):
        for j in range(i + 1, count):
            a, b = movers[i], movers[j]
            one, two = agents[a], agents[b]
            order = _passing_order(orders, a, b, now) if one.edited or two.edited else -1
            if order < 0:
                if not (one.departs or two.departs) or max(one.noticed_from, two.noticed_from) > now:
                    continue
                if one.category == PEDESTRIAN and two.category == PEDESTRIAN:
                    continue
                # Each route ahead lies within a circle round a point part of the way along it.
                sight_a, sight_b = _sight_m(one), _sight_m(two)
                dx = two.x + 0.3 * sight_b * two.cos - one.x - 0.3 * sight_a * one.cos
                dy = two.y + 0.3 * sight_b * two.sin - one.y - 0.3 * sight_a * one.sin
                if dx * dx + dy * dy > (0.8 * (sight_a + sight_b) + 5.0) ** 2:
                    continue
                if are_close_in_log(agents, brushes, a, b) and are_close_in_log(agents, brushes, b, a):
                    continue
            _settle(agents, a, b, routes, log, now, orders, order)
