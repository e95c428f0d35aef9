"""Kernels that lay out an expert's candidate plans: a few paths, each driven at many speeds."""

import math

import numpy as np

from hardmile.engine.scene.compiled import kernel
from hardmile.engine.scene.conventions import (
    EGO_LENGTH_M,
    EGO_WIDTH_M,
    PLAN_POSES,
    PLAN_STEPS,
    POSE_STRIDE,
    STEP_S,
)
from hardmile.engine.scene.geometry import wrap_angle
from hardmile.engine.scene.paths import pose_on, project
from hardmile.engine.scene.snapshot import NOW

from .diagnosis import FRONT_FROM_REAR_AXLE_M

_CURVE_MPS2 = 2.8
_EASY_BRAKE_MPS2 = 1.8
_HARD_BRAKE_MPS2 = 3.9
_JERK_MPS3 = 6.0
_STANDSTILL_GAP_M = 2.5
_SAFE_GAP_S = 1.3
_REAR_OVERHANG_M = EGO_LENGTH_M - FRONT_FROM_REAR_AXLE_M
_SIDE_MARGIN_M = 0.15
_FIRST_PHASE_STEPS = 20


@kernel
def sidestep(reference: np.ndarray, length_m: float, moves: np.ndarray) -> np.ndarray:
    """Points (N, 2) that leave the origin along x and then run beside a reference path.

    Each of moves (M, 3) is a change of offset: from and to which distance, and the leftward offset reached.
    """
    start_m, offset_m = project(reference, 0.0, 0.0)
    slope = min(max(math.tan(wrap_angle(-pose_on(reference, start_m)[2])), -1.0), 1.0)
    points = np.zeros((int(length_m) + 2, 2))
    for i in range(1, len(points)):
        left_m, before_m = offset_m, offset_m
        for k in range(len(moves)):
            span_m = moves[k, 1] - moves[k, 0]
            u = min(max((i - moves[k, 0]) / span_m, 0.0), 1.0)
            left_m += (moves[k, 2] - before_m) * u * u * (3 - 2 * u)
            if k == 0:
                left_m += slope * span_m * u * (1 - u) ** 2
            before_m = moves[k, 2]
        x, y, heading = pose_on(reference, start_m + i)
        points[i, 0], points[i, 1] = x - left_m * math.sin(heading), y + left_m * math.cos(heading)
    return points


@kernel
def obstacles_on(
    path: np.ndarray, poses: np.ndarray, velocities: np.ndarray, sizes_m: np.ndarray, valid: np.ndarray
) -> np.ndarray:
    """(N, 5), for each keyframe that an agent is in the way: agent, keyframe, near and far end, speed."""
    found, count = np.empty((len(poses) * (PLAN_POSES + 3), 5)), 0
    reach_m = path[-1, 3] + 10.0
    for agent in range(len(poses)):
        for keyframe in range(PLAN_POSES + 3):
            t = NOW + keyframe * POSE_STRIDE
            x, y = poses[agent, t, 0], poses[agent, t, 1]
            if not valid[agent, t] or x * x + y * y > reach_m * reach_m:
                continue
            s, left_m = project(path, x, y)
            heading = pose_on(path, s)[2]
            cos, sin = (
                abs(math.cos(poses[agent, t, 2] - heading)),
                abs(math.sin(poses[agent, t, 2] - heading)),
            )
            along_m = (sizes_m[agent, 0] * cos + sizes_m[agent, 1] * sin) / 2
            across_m = (sizes_m[agent, 0] * sin + sizes_m[agent, 1] * cos) / 2
            if s > 0 and abs(left_m) - across_m < EGO_WIDTH_M / 2 + _SIDE_MARGIN_M:
                speed_mps = velocities[agent, t, 0] * math.cos(heading) + velocities[agent, t, 1] * math.sin(
                    heading
                )
                row = found[count]
                row[0], row[1], row[2], row[3], row[4] = agent, keyframe, s - along_m, s + along_m, speed_mps
                count += 1
    return found[:count]


@kernel
def _speed_ceiling(path: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """The fastest at each point from which every curve and limit (N, 2: from where, speed) is met easily."""
    ceiling = np.full(len(path), np.inf)
    spacing_m = path[1, 3]
    for i in range(len(path) - 1, -1, -1):
        a, b = max(i - 2, 0), min(i + 2, len(path) - 1)
        ceiling[i] = math.sqrt(_CURVE_MPS2 * (b - a) * spacing_m / max(abs(path[b, 2] - path[a, 2]), 1e-6))
        for k in range(len(limits)):
            if path[i, 3] >= limits[k, 0]:
                ceiling[i] = min(ceiling[i], limits[k, 1])
        if i + 1 < len(path):
            ceiling[i] = min(ceiling[i], math.sqrt(ceiling[i + 1] ** 2 + 2 * _EASY_BRAKE_MPS2 * spacing_m))
    return ceiling


@kernel
def _keep_distance(gap_m: float, speed_mps: float, ahead_mps: float, headway_s: float) -> float:
    """The greatest acceleration that keeps a safe gap: the intelligent driver model's interaction term."""
    closing_m = speed_mps * (speed_mps - ahead_mps) / 5.0
    wanted_m = _STANDSTILL_GAP_M + max(speed_mps * headway_s + closing_m, 0.0)
    return 2.0 * (1.0 - (wanted_m / max(gap_m, 0.1)) ** 2)


@kernel
def drive(
    path: np.ndarray,
    ego: np.ndarray,
    styles: np.ndarray,
    obstacles: np.ndarray,
    limits: np.ndarray,
    stops: np.ndarray,
) -> np.ndarray:
    """Plans (Q, 8, 3) along a path, one for each of styles (Q, 4).

    A style is an acceleration for two seconds, one for the rest, a time gap, and keyframes of look-ahead.
    Each of stops (N, 3) is a line that the ego's front must not pass, and from and to which step.
    """
    plans, ceiling = np.empty((len(styles), PLAN_POSES, 3)), _speed_ceiling(path, limits)
    for q in range(len(styles)):
        s, speed_mps, acceleration = 0.0, max(ego[3], 0.0), min(max(ego[5], -_HARD_BRAKE_MPS2), 2.0)
        for t in range(PLAN_STEPS):
            wanted = styles[q, 0] if t < _FIRST_PHASE_STEPS else styles[q, 1]
            soon = min(int((s + 0.6 * speed_mps) / path[1, 3]), len(path) - 1)
            wanted = min(wanted, max((ceiling[soon] - speed_mps) / 0.6, -3.0))
            front_m, keyframe = s + FRONT_FROM_REAR_AXLE_M, t // POSE_STRIDE
            for row in obstacles:
                early_s = (row[1] * POSE_STRIDE - t) * STEP_S
                near_m = row[2] - max(row[4], 0.0) * early_s
                if keyframe <= row[1] <= keyframe + styles[q, 3] and near_m > front_m - 1.0:
                    wanted = min(wanted, _keep_distance(near_m - front_m, speed_mps, row[4], styles[q, 2]))
            for stop in stops:
                gap_m = stop[0] - front_m
                if t < stop[2] and gap_m > -0.5 and gap_m > speed_mps * (stop[1] - t) * STEP_S - 12.0:
                    wanted = min(wanted, _keep_distance(gap_m + _STANDSTILL_GAP_M - 1.0, speed_mps, 0.0, 0.3))
            # Easing off before rest avoids a jolt.
            wanted = max(wanted, -_HARD_BRAKE_MPS2, -speed_mps / 0.4)
            acceleration += min(max(wanted - acceleration, -_JERK_MPS3 * STEP_S), _JERK_MPS3 * STEP_S)
            faster_mps = max(speed_mps + acceleration * STEP_S, 0.0)
            s, speed_mps = s + (speed_mps + faster_mps) * STEP_S / 2, faster_mps
            if (t + 1) % POSE_STRIDE == 0:
                x, y, heading = pose_on(path, s)
                pose = plans[q, t // POSE_STRIDE]
                pose[0], pose[1], pose[2] = x, y, wrap_angle(heading - path[0, 2] * max(1.0 - s, 0.0))
    return plans


@kernel
def crowding(path: np.ndarray, plans: np.ndarray, obstacles: np.ndarray, overtaken: np.ndarray) -> np.ndarray:
    """(K, 2): how far short of a safe gap each plan runs on average, and the braking it needs once it ends.

    The score looks one second past the plan, so alone it would accept a plan that ends too fast to stop.
    Cutting in close ahead of an agent marked in `overtaken` (A,) counts as endless braking.
    """
    found = np.zeros((len(plans), 2))
    for k in range(len(plans)):
        s = 0.0
        for keyframe in range(1, PLAN_POSES + 1):
            before, s = s, project(path, plans[k, keyframe - 1, 0], plans[k, keyframe - 1, 1])[0]
            speed_mps, shortest = (s - before) / (POSE_STRIDE * STEP_S), 0.0
            for row in obstacles:
                gap_m = row[2] - s - FRONT_FROM_REAR_AXLE_M
                behind_m = s - _REAR_OVERHANG_M - row[3]
                if (
                    row[1] == keyframe
                    and overtaken[int(row[0])]
                    and row[4] > 1.0
                    and -1.0 < behind_m < row[4]
                ):
                    found[k, 1] = np.inf
                if row[1] == keyframe and gap_m > -1.0:
                    shortest = max(shortest, 1.0 - gap_m / (_STANDSTILL_GAP_M + _SAFE_GAP_S * speed_mps))
                    if keyframe == PLAN_POSES and speed_mps > row[4]:
                        closing_mps = speed_mps - max(row[4], 0.0)
                        found[k, 1] = max(found[k, 1], closing_mps**2 / (2 * max(gap_m - 1.0, 0.1)))
            found[k, 0] += shortest / PLAN_POSES
    return found
