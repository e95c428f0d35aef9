"""What each agent of a running simulation has around it."""

import numpy as np

from hardmile.engine.scene.compiled import kernel
from hardmile.engine.traffic.following import braking_to_stop
from hardmile.engine.traffic.right_of_way import shared_stretch
from hardmile.engine.traffic.routes import ARC, GATE_LANE, GATE_M, index_at
from hardmile.engine.traffic.state import PEDESTRIAN, has_route

# Gaps run from bumper to bumper, and are infinite where there is nobody.
VIEW = np.dtype(
    [
        ("lead_gap_m", "f8"),
        ("lead_mps", "f8"),
        ("follower_gap_m", "f8"),
        ("left_gap_m", "f8"),  # to the follower in the next lane
        ("right_gap_m", "f8"),
        ("gate_m", "f8"),  # to the next junction
        ("gate_lane", "i8"),
        ("left_m", "f8"),  # of its route
    ]
)
_SIGHT_M = 70.0
_TOGETHER_S = 2.5


@kernel
def survey(agents: np.ndarray, routes: np.ndarray, views: np.ndarray) -> None:
    for a in range(len(agents)):
        me, view = agents[a], views[a]
        view.lead_gap_m = view.follower_gap_m = view.left_gap_m = view.right_gap_m = view.gate_m = np.inf
        if not (me.present and has_route(me)) or me.category == PEDESTRIAN:
            continue
        route = routes[me.route_first : me.route_stop]
        k = index_at(route, me.arc_m)
        view.gate_m, view.gate_lane = route[k, GATE_M] - me.arc_m, int(route[k, GATE_LANE])
        view.left_m = route[-1, ARC] - me.arc_m
        for b in range(len(agents)):
            other = agents[b]
            dx, dy = other.x - me.x, other.y - me.y
            ahead_m, aside_m = dx * me.cos + dy * me.sin, dy * me.cos - dx * me.sin
            if b == a or not other.present or abs(aside_m) > 5.0 or other.category == PEDESTRIAN:
                continue
            gap_m = abs(ahead_m) - 0.5 * (me.length_m + other.length_m)
            if ahead_m > 0.0:
                if abs(aside_m) < 1.8 and gap_m < view.lead_gap_m:
                    view.lead_gap_m, view.lead_mps = gap_m, other.speed
            elif other.speed > 2.0 and other.cos * me.cos + other.sin * me.sin > 0.8:
                if abs(aside_m) < 1.8:
                    view.follower_gap_m = min(view.follower_gap_m, gap_m)
                elif aside_m > 0.0:
                    view.left_gap_m = min(view.left_gap_m, gap_m)
                else:
                    view.right_gap_m = min(view.right_gap_m, gap_m)


@kernel
def rival(agents: np.ndarray, routes: np.ndarray, a: int, has_lights: bool) -> tuple[int, float]:
    """Who will reach a conflict point with an agent while either can still give way, and when; or -1."""
    me = agents[a]
    for b in range(len(agents)):
        other = agents[b]
        if b == a or not (other.present and has_route(other)) or max(me.speed, other.speed) < 2.0:
            continue
        held_by_light = has_lights and min(me.halt_m, other.halt_m) < np.inf
        if held_by_light or abs(other.x - me.x) + abs(other.y - me.y) > 2 * _SIGHT_M:
            continue
        if min(me.wish_mps, other.wish_mps) < 0.5 or me.category == other.category == PEDESTRIAN:
            continue
        mine_m = shared_stretch(me, other, routes, _SIGHT_M, _SIGHT_M)[0]
        if not 0.5 < mine_m < np.inf:
            continue
        its_m = shared_stretch(other, me, routes, _SIGHT_M, _SIGHT_M)[0]
        if not 0.5 < its_m < np.inf or max(braking_to_stop(me, mine_m), braking_to_stop(other, its_m)) > 3.5:
            continue
        mine_s = mine_m / max(me.speed, 0.6 * me.wish_mps)
        its_s = its_m / max(other.speed, 0.6 * other.wish_mps)
        if abs(mine_s - its_s) < _TOGETHER_S and max(mine_s, its_s) < 6.5:
            return b, max(mine_s, its_s)
    return -1, 0.0
