"""One simulation's loop: who replays, who is driven, and how fast."""

import math

import numpy as np

from hardmile.engine.scene.compiled import kernel
from hardmile.engine.scene.conventions import STEP_S
from hardmile.engine.scene.geometry import on_collision_course, wrap_angle
from hardmile.engine.scene.paths import pose_on
from hardmile.engine.scene.road_map import Light, Sign

from .following import (
    ACCELERATION_MPS2,
    HARDEST_BRAKING_MPS2,
    braking_to_stop,
    corridor_limit,
    stop_within,
)
from .right_of_way import review_right_of_way
from .routes import ARC, CURVE_MPS, GATE_LANE, GATE_M, GATE_SIGN, LIMIT_MPS, index_at, locate
from .state import AT_REST_MPS, PEDESTRIAN, Record, box_of, has_route

_REVIEW_STEPS = 3  # right of way is settled this often, which doubles as a reaction time
_BRAKING_JERK_MPS3 = 15.0
_JERK_MPS3 = 6.0
_SETTLING_M = 8.0
_PACE_STEPS = 6
_HURRIED_SHARE = 1.4
_STOP_SIGN_STEPS = 5


@kernel
def place_on_route(me: Record, routes: np.ndarray) -> None:
    """Measures an agent against its route, so that driving on from here makes no jump."""
    if has_route(me):
        route = routes[me.route_first : me.route_stop]
        me.arc_m, me.offset_m, _ = locate(route, me.x, me.y, me.arc_m)
        me.skew_rad = wrap_angle(me.heading - pose_on(route, me.arc_m)[2])


@kernel
def take_over(agents: np.ndarray, a: int, routes: np.ndarray, now: int) -> None:
    """Has the model drive an agent from here on."""
    me = agents[a]
    if not me.driven:
        me.driven, me.clock = True, min(now, me.last_step)
    place_on_route(me, routes)


@kernel
def _logged_pace(me: Record, a: int, log: np.ndarray, now: int) -> float:
    """The speed that the log had just ahead of here, with its waits for as long as they last."""
    latest = min(now, me.last_step)
    while me.clock < latest and log[me.clock + 1, a].arc_m <= me.arc_m + 0.3:
        me.clock += 1
    wish = log[min(me.clock + _PACE_STEPS, me.last_step), a].speed
    lag_m = log[latest, a].arc_m - me.arc_m
    return max(wish, min(0.5 * lag_m, 1.2 if me.category == PEDESTRIAN else 3.0)) if lag_m > 0.5 else wish


@kernel
def _free_acceleration(me: Record, a: int, route: np.ndarray, log: np.ndarray, now: int) -> float:
    """What an agent would do on an empty road. Sets `wish_mps`."""
    if me.at_logged_pace and me.clock >= me.last_step:
        me.at_logged_pace = False
    if me.at_logged_pace:
        me.wish_mps = _logged_pace(me, a, log, now)
        free = min(max((me.wish_mps - me.speed) / (_PACE_STEPS * STEP_S), -4.0), ACCELERATION_MPS2)
    else:
        k = index_at(route, me.arc_m + 0.7 * me.speed)
        allowed = np.inf
        if me.category != PEDESTRIAN:
            curve_mps = min(route[k, CURVE_MPS], route[index_at(route, me.arc_m), CURVE_MPS])
            allowed = min(curve_mps, me.limit_share * route[k, LIMIT_MPS])
        boosting = now < me.boost_until
        wish = me.cruise_mps
        if boosting or me.hurries:
            wish = me.boost_top_mps if boosting else min(_HURRIED_SHARE * wish, me.boost_top_mps)
        me.wish_mps = min(wish, allowed)
        most = me.boost_mps2 if boosting else ACCELERATION_MPS2 if me.hurries else 1.6
        free = min((me.wish_mps - me.speed) / (0.3 if boosting and wish < allowed else 0.7), most)
        free = max(free, -3.5 if me.speed > allowed else -1.5)
        if boosting:
            me.cruise_mps = max(me.cruise_mps, me.speed)
    if now < me.stand_until:
        me.wish_mps, free = 0.0, -me.stand_mps2
    if now < me.brake_until:
        me.wish_mps, free = 0.0, min(free, -me.brake_mps2)
    return free


@kernel
def _line_limit(me: Record, route: np.ndarray, lights: np.ndarray) -> float:
    """What the lights and stop signs ahead allow. Sets `halt_m` and `faces_green`."""
    was_halting_m, me.halt_m = me.halt_m, np.inf
    front_m = me.arc_m + 0.5 * me.length_m
    k = index_at(route, front_m - 0.5)
    me.faces_green = route[k, GATE_LANE] >= 0 and lights[int(route[k, GATE_LANE])] == Light.GREEN.value
    while route[k, GATE_M] - front_m < 20.0 + me.speed * (1.0 + 0.3 * me.speed):
        gate_m, light = route[k, GATE_M], lights[int(route[k, GATE_LANE])]
        distance_m = gate_m - front_m
        needed = braking_to_stop(me, distance_m)
        halts = False
        if light == Light.RED.value or light == Light.YELLOW.value:
            halts = needed < (7.0 if light == Light.RED.value or gate_m == was_halting_m else 3.0)
        elif light == Light.UNKNOWN.value and route[k, GATE_SIGN] == Sign.STOP.value:
            if distance_m < 3.0 and me.waited >= _STOP_SIGN_STEPS:
                me.stopped_for_m = gate_m
            halts = not me.at_logged_pace and gate_m > me.stopped_for_m and needed < 7.0
        if halts:
            me.halt_m = gate_m
            return stop_within(me, distance_m)
        after = index_at(route, gate_m) + 1
        if after <= k or after >= len(route):
            break
        k = after
    return np.inf


@kernel
def _move(me: Record, route: np.ndarray, wanted_mps2: float) -> None:
    # Letting go of the brake is as quick as pressing it; only pulling away is gentler.
    rise = (_BRAKING_JERK_MPS3 if me.acceleration < -1.0 else _JERK_MPS3) * STEP_S
    acceleration = min(
        max(wanted_mps2, me.acceleration - _BRAKING_JERK_MPS3 * STEP_S), me.acceleration + rise
    )
    # Ease off just before rest, so that stopping keeps to the jerk bound too.
    easing = math.sqrt(_BRAKING_JERK_MPS3 * me.speed)
    speed = max(me.speed + max(acceleration, -HARDEST_BRAKING_MPS2, -easing) * STEP_S, 0.0)
    if me.speed < 0.1 and wanted_mps2 < 0.1:
        speed = 0.0
    moved_m = 0.5 * (me.speed + speed) * STEP_S
    me.acceleration, me.speed = (speed - me.speed) / STEP_S, speed
    if moved_m > 0.0:
        kept = 1.0 - min(moved_m / (1.0 if me.category == PEDESTRIAN else _SETTLING_M), 0.5)
        me.arc_m, me.offset_m, me.skew_rad = me.arc_m + moved_m, me.offset_m * kept, me.skew_rad * kept * kept
        x, y, heading = pose_on(route, me.arc_m)
        cos, sin = math.cos(heading), math.sin(heading)
        me.x, me.y, me.vx, me.vy = x - me.offset_m * sin, y + me.offset_m * cos, speed * cos, speed * sin
        me.heading = wrap_angle(heading + me.skew_rad)
        me.cos, me.sin = math.cos(me.heading), math.sin(me.heading)
    else:
        me.vx, me.vy = 0.0, 0.0


@kernel
def replay(agents: np.ndarray, logged: np.ndarray) -> None:
    """Puts every agent that is not driven where one step of the log has it."""
    for a in range(len(logged)):
        me, now = agents[a], logged[a]
        if not (me.driven or me.gone or me.pinned):
            me.present, me.x, me.y, me.heading = now.present, now.x, now.y, now.heading
            me.cos, me.sin, me.vx, me.vy = now.cos, now.sin, now.vx, now.vy
            me.speed, me.wish_mps, me.acceleration, me.arc_m = (
                now.speed,
                now.speed,
                now.acceleration,
                now.arc_m,
            )


@kernel
def record(
    agents: np.ndarray, poses: np.ndarray, velocities: np.ndarray, valid: np.ndarray, step: int
) -> None:
    for a in range(len(agents)):
        me = agents[a]
        valid[a, step] = me.present
        if me.present:
            poses[a, step, 0], poses[a, step, 1], poses[a, step, 2] = me.x, me.y, me.heading
            velocities[a, step, 0], velocities[a, step, 1] = me.vx, me.vy
        else:
            poses[a, step, 0], poses[a, step, 1], poses[a, step, 2] = 0.0, 0.0, 0.0
            velocities[a, step, 0], velocities[a, step, 1] = 0.0, 0.0


@kernel
def _pin(me: Record, routes: np.ndarray, x: float, y: float, heading: float, speed: float) -> None:
    me.acceleration = (abs(speed) - me.speed) / STEP_S
    me.x, me.y, me.heading, me.speed, me.wish_mps = x, y, heading, abs(speed), abs(speed)
    me.cos, me.sin = math.cos(heading), math.sin(heading)
    me.vx, me.vy = speed * me.cos, speed * me.sin
    me.held, me.halt_m = False, np.inf
    place_on_route(me, routes)


@kernel
def _departs(me: Record, a: int, log: np.ndarray, now: int) -> bool:
    if now > me.last_step or not log[now, a].present:
        return True
    logged = log[now, a]
    apart = (me.x - logged.x) ** 2 + (me.y - logged.y) ** 2 > 0.3**2
    return apart or abs(me.speed - logged.speed) > 0.4 or not (me.at_logged_pace or me.pinned)


@kernel
def _drop_intruders(agents: np.ndarray, departing: np.ndarray, log: np.ndarray, now: int) -> None:
    """A track that would begin in, or about to hit, an agent that has left its log does not begin."""
    for a in range(log.shape[1]):
        me = agents[a]
        if me.present and not (me.driven or me.pinned or log[now - 1, a].present):
            if log[:now, a]["present"].any():
                continue  # back from a dropout, and already seen
            for b in departing:
                other = agents[b]
                if other.present and on_collision_course(
                    box_of(me), box_of(other), me.vx - other.vx, me.vy - other.vy
                ):
                    me.present, me.gone = False, True


@kernel
def _leaves(me: Record, route: np.ndarray, log_steps: int, now: int) -> bool:
    if now <= me.alive_until:
        return False
    if me.leaves_at_end:
        return me.arc_m > route[-1, ARC]
    return not (me.edited or me.at_logged_pace) and me.last_step < min(now, log_steps - 1)


@kernel
def advance(
    agents: np.ndarray,
    routes: np.ndarray,
    log: np.ndarray,
    brushes: np.ndarray,
    lights: np.ndarray,
    orders: np.ndarray,
    pins: np.ndarray,
    poses: np.ndarray,
    velocities: np.ndarray,
    valid: np.ndarray,
    now: int,
    first: int,
    stop: int,
) -> None:
    """From scene step `now`, fills steps first to stop of the outputs. `pins` is (steps, 4), or empty."""
    present, departing = np.empty(len(agents), np.int64), np.empty(len(agents), np.int64)
    wanted_mps2 = np.empty(len(agents))
    for step in range(first, stop):
        present_count, departing_count = 0, 0
        for a in range(len(agents)):
            me = agents[a]
            if not me.present:
                continue
            runs_out = not me.driven and (
                now + 1 >= len(log) or (now < me.alive_until and not log[now + 1, a].present)
            )
            if runs_out and not me.pinned:
                take_over(agents, a, routes, now)
            me.departs = (me.driven or me.pinned) and _departs(me, a, log, now)
            me.waited = me.waited + 1 if me.speed < AT_REST_MPS else 0
            present[present_count] = a
            present_count += 1
            if me.departs:
                departing[departing_count] = a
                departing_count += 1
        everyone, sources = present[:present_count], departing[:departing_count]
        logged, lit = log[min(now, len(log) - 1)], lights[min(now, len(lights) - 1)]
        reviewing = now % _REVIEW_STEPS == 0
        if reviewing:
            review_right_of_way(agents, routes, log, brushes, orders, now)
        for a in everyone:
            me = agents[a]
            if me.pinned or not has_route(me) or not (me.driven or (reviewing and departing_count)):
                continue
            route = routes[me.route_first : me.route_stop]
            others = everyone if me.driven else sources
            limit = min(corridor_limit(agents, a, route, others, logged, brushes), me.yield_mps2)
            if not me.driven:
                if limit > min(me.acceleration, 0.5) - 0.3 or (
                    me.speed < AT_REST_MPS and me.acceleration < 0.2
                ):
                    continue
                take_over(agents, a, routes, now)
            if me.at_logged_pace and now - me.clock < 5:
                me.halt_m = np.inf  # on time, and the log knows best what the light allowed
            else:
                limit = min(limit, _line_limit(me, route, lit))
            wanted_mps2[a] = min(_free_acceleration(me, a, route, log, now), limit)
            me.held = limit < 0.3
        now += 1
        for a in everyone:
            me = agents[a]
            if me.pinned:
                _pin(me, routes, pins[step, 0], pins[step, 1], pins[step, 2], pins[step, 3])
            elif me.driven and has_route(me):
                route = routes[me.route_first : me.route_stop]
                _move(me, route, wanted_mps2[a])
                if _leaves(me, route, len(log), now):
                    me.present, me.gone = False, True
            elif me.driven:
                me.vx, me.vy = 0.0, 0.0
        if now < len(log):
            replay(agents, log[now])
            if departing_count:
                _drop_intruders(agents, sources, log, now)
        record(agents, poses, velocities, valid, step)
