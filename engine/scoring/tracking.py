"""NAVSIM's LQR tracker and bicycle model. Scores are taken from the tracked motion, not from the plan."""

import math

import numpy as np
from numpy.typing import ArrayLike

from hardmile.engine.scene.compiled import kernel
from hardmile.engine.scene.conventions import EGO_WHEELBASE_M, PLAN_POSES, PLAN_STEPS, POSE_STRIDE, STEP_S
from hardmile.engine.scene.geometry import transform, wrap_angle

from .arguments import finite_array

# The columns of a state. The first seven are those of `ego`: the rear axle's pose, then body-frame motion.
X, Y, HEADING, VX, VY, AX, AY, YAW_RATE, YAW_ACCELERATION = range(9)
EGO_COLUMNS, STATE_COLUMNS = 7, 9
STATES = PLAN_STEPS + 1

_HORIZON_STEPS = 10
_STOPPING_MPS = 0.2
_STOPPING_GAIN = 0.5
_SPEED_GAIN = 10 / 11  # the one-step LQR with Q = 10 and R = 1 over one second
_HEADING_COST = 10.0  # against 1 for the lateral error and 1 for the steering rate
_ACCELERATION_RESPONSE = STEP_S / (STEP_S + 0.2)
_STEERING_RESPONSE = STEP_S / (STEP_S + 0.05)
_MAX_STEERING_RAD = math.pi / 3
_FIRST_CURVATURE_COST = 1e-10
_CURVATURE_STEP_COST = 1e-2 / STEP_S**2


def _speed_fit() -> np.ndarray:
    """(40, 40): row i is what step i's displacement adds to the fitted speeds."""
    speeds_from_unknowns = np.tri(PLAN_STEPS) * STEP_S  # the first speed, then 39 accelerations
    speeds_from_unknowns[:, 0] = 1.0
    # NAVSIM means to penalise jerk, but overwrites all of the differences except the last.
    penalty = -np.eye(PLAN_STEPS)[1:-1]
    penalty[-1, -1] = 1.0
    design = STEP_S * speeds_from_unknowns
    unknowns = np.linalg.solve(design.T @ design + 1e-4 * penalty.T @ penalty, design.T)
    return np.ascontiguousarray((speeds_from_unknowns @ unknowns).T)


_SPEED_FIT = _speed_fit()


def interpolate_plans(plans: ArrayLike) -> np.ndarray:
    """Plans (K, 8, 3) at 2 Hz as poses (K, 41, 3) at 10 Hz that start at the origin of the ego frame."""
    return _interpolate(finite_array("plans", plans, "K", PLAN_POSES, 3))


def track_plans(ego: ArrayLike, plans: ArrayLike) -> np.ndarray:
    """The states (K, 41, 9) of an ego (7,) that follows plans (K, 8, 3), in the frame of `ego`."""
    start = finite_array("ego", ego, EGO_COLUMNS)
    return track_poses(start, transform(start[:3], interpolate_plans(plans)))


def track_poses(ego: np.ndarray, poses: np.ndarray) -> np.ndarray:
    """The same for poses (K, 41, 3) that are already in the frame of `ego`."""
    return _track(ego, poses, _SPEED_FIT)


@kernel
def _interpolate(plans: np.ndarray) -> np.ndarray:
    poses = np.zeros((len(plans), STATES, 3))
    for k in range(len(plans)):
        x, y, heading = 0.0, 0.0, 0.0
        for i in range(PLAN_POSES):
            dx, dy, turn = plans[k, i, 0] - x, plans[k, i, 1] - y, wrap_angle(plans[k, i, 2] - heading)
            for j in range(1, POSE_STRIDE + 1):
                t, share = i * POSE_STRIDE + j, j / POSE_STRIDE
                poses[k, t, 0], poses[k, t, 1] = x + share * dx, y + share * dy
                poses[k, t, 2] = wrap_angle(heading + share * turn)
            x, y, heading = plans[k, i, 0], plans[k, i, 1], plans[k, i, 2]
    return poses


@kernel
def _fit_curvatures(
    turns: np.ndarray, speeds: np.ndarray, weights: np.ndarray, curvatures: np.ndarray
) -> None:
    """Smooth curvatures that explain each step's turn. `weights` is scratch space.

    NAVSIM takes a 40 x 40 pseudo-inverse. With curvatures as the unknowns, the system is tridiagonal.
    """
    weight, pull = _FIRST_CURVATURE_COST, 0.0
    for t in range(PLAN_STEPS):
        step_m = speeds[t] * STEP_S
        weight, pull = weight + step_m * step_m, pull + step_m * turns[t]
        carried = _CURVATURE_STEP_COST / (_CURVATURE_STEP_COST + weight)
        weights[t], curvatures[t] = weight, pull
        weight, pull = weight * carried, pull * carried
    curvatures[PLAN_STEPS - 1] /= weights[PLAN_STEPS - 1]
    for t in range(PLAN_STEPS - 2, -1, -1):
        pull = curvatures[t] + _CURVATURE_STEP_COST * curvatures[t + 1]
        curvatures[t] = pull / (weights[t] + _CURVATURE_STEP_COST)
    for t in range(PLAN_STEPS, len(curvatures)):
        curvatures[t] = curvatures[PLAN_STEPS - 1]


@kernel
def _track(ego: np.ndarray, poses: np.ndarray, speed_fit: np.ndarray) -> np.ndarray:
    states = np.zeros((len(poses), STATES, STATE_COLUMNS))
    speeds, turns, weights = np.zeros(PLAN_STEPS), np.zeros(PLAN_STEPS), np.zeros(PLAN_STEPS)
    cosines, sines = np.zeros(PLAN_STEPS), np.zeros(PLAN_STEPS)
    curvatures = np.zeros(PLAN_STEPS + _HORIZON_STEPS)
    for k in range(len(poses)):
        for t in range(PLAN_STEPS):
            speeds[t] = 0.0
        for t in range(PLAN_STEPS):
            cosines[t], sines[t] = math.cos(poses[k, t, HEADING]), math.sin(poses[k, t, HEADING])
            turns[t] = wrap_angle(poses[k, t + 1, HEADING] - poses[k, t, HEADING])
            dx, dy = poses[k, t + 1, X] - poses[k, t, X], poses[k, t + 1, Y] - poses[k, t, Y]
            forward_m = dx * cosines[t] + dy * sines[t]
            for i in range(PLAN_STEPS):
                speeds[i] += speed_fit[t, i] * forward_m
        _fit_curvatures(turns, speeds, weights, curvatures)

        for column in range(EGO_COLUMNS):
            states[k, 0, column] = ego[column]
        x, y, heading, speed, acceleration = ego[X], ego[Y], ego[HEADING], ego[VX], ego[AX]
        steering, yaw_rate = 0.0, 0.0
        for t in range(PLAN_STEPS):
            target = speeds[min(t + _HORIZON_STEPS, PLAN_STEPS - 1)]
            if target <= _STOPPING_MPS and speed <= _STOPPING_MPS:
                command, steering_rate = _STOPPING_GAIN * (target - speed), 0.0
            else:
                command = _SPEED_GAIN * (target - speed)
                # The errors at the end of the horizon, and what a unit of steering rate would add to them.
                offset = (y - poses[k, t, Y]) * cosines[t] - (x - poses[k, t, X]) * sines[t]
                angle = wrap_angle(heading - poses[k, t, HEADING])
                offset_gain, angle_gain, curvature = 0.0, 0.0, steering / EGO_WHEELBASE_M
                for j in range(_HORIZON_STEPS):
                    step_m = (speed + command * (j * STEP_S)) * STEP_S
                    offset += step_m * angle
                    angle += step_m * (curvature - curvatures[t + j])
                    offset_gain += step_m * angle_gain
                    angle_gain += step_m * (j * STEP_S / EGO_WHEELBASE_M)
                steering_rate = -(offset_gain * offset + _HEADING_COST * angle_gain * wrap_angle(angle)) / (
                    offset_gain * offset_gain + _HEADING_COST * angle_gain * angle_gain + 1.0
                )

            x += speed * math.cos(heading) * STEP_S
            y += speed * math.sin(heading) * STEP_S
            heading = wrap_angle(heading + yaw_rate * STEP_S)
            acceleration += _ACCELERATION_RESPONSE * (command - acceleration)
            speed += acceleration * STEP_S
            steering += _STEERING_RESPONSE * STEP_S * steering_rate
            steering = min(max(steering, -_MAX_STEERING_RAD), _MAX_STEERING_RAD)
            yaw_rate = speed * math.tan(steering) / EGO_WHEELBASE_M

            states[k, t + 1, X], states[k, t + 1, Y], states[k, t + 1, HEADING] = x, y, heading
            states[k, t + 1, VX], states[k, t + 1, AX] = speed, acceleration
            states[k, t + 1, YAW_RATE] = yaw_rate
            states[k, t + 1, YAW_ACCELERATION] = (yaw_rate - states[k, t, YAW_RATE]) / STEP_S
    return states
