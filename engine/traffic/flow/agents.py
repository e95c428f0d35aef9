"""An agent as the model knows it at a frame, and the motion that its state tokens stand for."""

import math

import numpy as np

from hardmile.engine.scene.compiled import kernel
from hardmile.engine.scene.conventions import EGO_LENGTH_M, REAR_AXLE_TO_CENTER_M, STEP_S
from hardmile.engine.scene.geometry import wrap_angle
from hardmile.engine.scene.paths import pose_left_of, pose_on
from hardmile.engine.traffic.routes import locate
from hardmile.engine.traffic.state import AT_REST_MPS, PEDESTRIAN, Record

from .tokens import FRAME_S, FRAME_STEPS, UNKNOWN_ACTION
from .ways import Ways

FREE = -1  # the way of an agent that follows no lane: straight ahead
_AXLE_SHARE = REAR_AXLE_TO_CENTER_M / EGO_LENGTH_M
_RAMP_STEPS = 3  # pedals and steering take this long to reach a new token
_TIGHTEST_PER_M = 0.25
_MOST_STEERING_PER_M = 0.2  # in one frame
_MOST_LATERAL_MPS2 = 6.0

# What a constraint asks of an agent in one frame.
COMMAND = np.dtype(
    [
        ("action", "i8"),  # a forced MetaAction, or -1
        ("begins", "?"),
        ("left_s", "f8"),  # of the action's span
        ("pace", "i8"),  # -1 to brake hard, 1 to speed up
        ("pace_share", "f8"),  # of the frame that this covers
        ("rate_mps2", "f8"),  # 0 if not given
        ("other", "i8"),
        ("order", "i8"),  # 1 to go before the other, -1 to yield
    ],
    align=True,
)
NO_COMMAND = np.array((-1, False, 0.0, 0, 0.0, 0.0, -1, 0), COMMAND)

AGENT = np.dtype(
    [
        *((name, "f8") for name in ("x", "y", "heading", "cos", "sin", "speed", "acceleration")),
        ("curvature", "f8"),  # of the rear axle's path
        ("gained_0", "f8"),  # speed gained in the last frame, and in the two before
        ("gained_1", "f8"),
        ("gained_2", "f8"),
        ("top_mps", "f8"),
        ("length_m", "f8"),
        ("width_m", "f8"),
        ("category", "i8"),
        ("frames", "i8"),  # present so far
        ("waited", "i8"),  # frames at rest
        ("rolled", "i8"),  # frames since it was at rest
        ("way", "i8"),
        ("arc_m", "f8"),
        ("offset_m", "f8"),
        ("skew_rad", "f8"),
        ("aim_m", "f8"),
        ("action", "i8"),  # its last meta-action, and what it has done since that began
        ("action_frames", "i8"),
        ("turned_rad", "f8"),
        ("shifted_m", "f8"),
        ("widest_m", "f8"),
        ("present", "?"),
    ],
    align=True,
)


def new_agents(categories: np.ndarray, sizes_m: np.ndarray) -> np.ndarray:
    agents = np.zeros(categories.shape, AGENT)
    agents["category"], agents["length_m"], agents["width_m"] = categories, sizes_m[..., 0], sizes_m[..., 1]
    agents["way"], agents["action"] = FREE, UNKNOWN_ACTION
    return agents


@kernel
def route_of(ways: Ways, way: int) -> np.ndarray:
    return ways.routes[ways.ways[way].first : ways.ways[way].stop]


@kernel
def lookahead_m(me: Record) -> float:
    """How far ahead the point lies that an aim token names."""
    return max(me.speed, 1.2 if me.category == PEDESTRIAN else 4.0)


@kernel
def take_way(me: Record, ways: Ways, way: int, near_m: float) -> None:
    """Measures an agent against a way, on which it is near that arc length."""
    me.way, me.arc_m, me.offset_m, me.skew_rad = way, 0.0, 0.0, 0.0
    if way != FREE:
        route = route_of(ways, way)
        me.arc_m, me.offset_m, _ = locate(route, me.x, me.y, near_m)
        me.skew_rad = wrap_angle(me.heading - pose_on(route, me.arc_m)[2])


@kernel
def take_action(me: Record, action: int, begins: bool) -> None:
    if begins or action != me.action:
        me.action, me.action_frames, me.turned_rad, me.shifted_m, me.widest_m = action, 0, 0.0, 0.0, 0.0


@kernel
def _arrive(me: Record, ways: Ways, x: float, y: float, heading: float, speed: float) -> None:
    """Ends a frame at that state."""
    moved_m, offset_m = math.hypot(x - me.x, y - me.y), me.offset_m
    if me.present:
        me.gained_0, me.gained_1, me.gained_2 = speed - me.speed, me.gained_0, me.gained_1
        me.turned_rad += wrap_angle(heading - me.heading)
    else:
        me.gained_0, me.gained_1, me.gained_2, me.frames, me.way = 0.0, 0.0, 0.0, 0, FREE
        me.rolled = 20
    me.x, me.y, me.heading, me.speed = x, y, wrap_angle(heading), speed
    me.cos, me.sin, me.present = math.cos(heading), math.sin(heading), True
    me.top_mps, me.frames, me.action_frames = max(me.top_mps, speed), me.frames + 1, me.action_frames + 1
    me.waited, me.rolled = (me.waited + 1, 0) if speed < AT_REST_MPS else (0, me.rolled + 1)
    if me.way != FREE:
        take_way(me, ways, me.way, me.arc_m + moved_m)
        me.shifted_m += me.offset_m - offset_m
        me.widest_m = max(me.widest_m, abs(me.shifted_m))


@kernel
def forward_motion(category: int, pose: np.ndarray, velocity: np.ndarray) -> tuple[float, float]:
    """Heading and speed. A walker faces the way it goes; a box that reverses or slides is standing."""
    speed = math.hypot(velocity[0], velocity[1])
    if category == PEDESTRIAN:
        return math.atan2(velocity[1], velocity[0]) if speed >= AT_REST_MPS else pose[2], speed
    forward_mps = velocity[0] * math.cos(pose[2]) + velocity[1] * math.sin(pose[2])
    return pose[2], speed if forward_mps > 0.5 * speed else 0.0


@kernel
def follow_track(
    me: Record, ways: Ways, poses: np.ndarray, velocities: np.ndarray, valid: np.ndarray, step: int
) -> None:
    """Ends a frame where a track (T, ...) has the agent at that step."""
    if not valid[step]:
        me.present = False
        return
    heading, speed = forward_motion(me.category, poses[step], velocities[step])
    me.acceleration, me.curvature = 0.0, 0.0
    if step >= 2 and valid[step - 2]:
        heading_before, speed_before = forward_motion(me.category, poses[step - 2], velocities[step - 2])
        me.acceleration = min(max((speed - speed_before) / (2 * STEP_S), -8.0), 4.0) if speed > 0.05 else 0.0
        if speed > 1.0 and me.category != PEDESTRIAN:
            me.curvature = _reachable(me, speed, wrap_angle(heading - heading_before) / (2 * STEP_S * speed))
    _arrive(me, ways, poses[step, 0], poses[step, 1], heading, speed)


@kernel
def _reachable(me: Record, speed: float, curvature: float) -> float:
    tightest = 1.7 if me.category == PEDESTRIAN else _TIGHTEST_PER_M
    most = min(tightest, _MOST_LATERAL_MPS2 / max(speed * speed, 1e-6))
    return min(max(curvature, -most), most)


@kernel
def _arc_to_aim(me: Record, ways: Ways, aim_m: float, axle_m: float) -> float:
    """The curvature at which the box centre would pass through the point that the token names."""
    reach_m = lookahead_m(me)
    if me.way == FREE:
        left_m = min(max(aim_m, -reach_m), reach_m)
        ahead_m = math.sqrt(reach_m * reach_m - left_m * left_m)
    else:
        x, y, _ = pose_left_of(route_of(ways, me.way), me.arc_m + reach_m, aim_m)
        dx, dy = x - me.x, y - me.y
        ahead_m, left_m = dx * me.cos + dy * me.sin, dy * me.cos - dx * me.sin
    return 2.0 * left_m / max((ahead_m + axle_m) ** 2 + left_m * left_m - axle_m * axle_m, 1.0)


@kernel
def move(
    me: Record, ways: Ways, acceleration: float, aim_m: float, poses: np.ndarray, velocities: np.ndarray
) -> None:
    """Drives one frame of a kinematic bicycle, and writes its five steps."""
    axle_m = 0.0 if me.category == PEDESTRIAN else _AXLE_SHARE * me.length_m
    curvature = _arc_to_aim(me, ways, aim_m, axle_m)
    if me.category != PEDESTRIAN:
        steering = min(max(curvature - me.curvature, -_MOST_STEERING_PER_M), _MOST_STEERING_PER_M)
        curvature = me.curvature + steering
    curvature = _reachable(me, me.speed + max(acceleration, 0.0) * FRAME_S, curvature)
    x, y, heading, speed = me.x, me.y, me.heading, me.speed
    for step in range(FRAME_STEPS):
        share = min((step + 1) / _RAMP_STEPS, 1.0)
        bend = me.curvature + share * (curvature - me.curvature)
        before = speed
        speed = max(speed + (me.acceleration + share * (acceleration - me.acceleration)) * STEP_S, 0.0)
        moved_m, slip_rad = 0.5 * (before + speed) * STEP_S, math.atan(axle_m * bend)
        turned_rad = moved_m * bend * math.cos(slip_rad)
        x += moved_m * math.cos(heading + slip_rad + 0.5 * turned_rad)
        y += moved_m * math.sin(heading + slip_rad + 0.5 * turned_rad)
        heading += turned_rad
        poses[step, 0], poses[step, 1], poses[step, 2] = x, y, wrap_angle(heading)
        velocities[step, 0] = speed * math.cos(heading + slip_rad)
        velocities[step, 1] = speed * math.sin(heading + slip_rad)
    if speed > 0.0 or me.speed > 0.0:
        me.curvature, me.aim_m = curvature, aim_m
    me.acceleration = acceleration if speed > 0.0 else 0.0
    _arrive(me, ways, x, y, heading, speed)
