"""Planar frames and boxes. A pose is x, y, heading; a box is centre x, y, heading, length, width."""

import math
from typing import Any

import numpy as np
from numba.extending import register_jitable

from .compiled import kernel
from .conventions import REAR_AXLE_TO_CENTER_M, STEP_S


@register_jitable
def wrap_angle(angle_rad: Any) -> Any:
    """Into [-pi, pi), for a number or an array, in Python or in a kernel."""
    return angle_rad - 2 * np.pi * np.floor((angle_rad + np.pi) / (2 * np.pi))


@kernel
def _transform_rows(rows: np.ndarray, x: float, y: float, heading: float) -> np.ndarray:
    cos, sin = math.cos(heading), math.sin(heading)
    moved = rows.copy()
    for i in range(len(rows)):
        moved[i, 0] = x + cos * rows[i, 0] - sin * rows[i, 1]
        moved[i, 1] = y + sin * rows[i, 0] + cos * rows[i, 1]
        if rows.shape[1] > 2:
            moved[i, 2] = wrap_angle(rows[i, 2] + heading)
    return moved


def transform(target_from_source: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Moves points (..., 2) or poses (..., 3 or more) by a pose (3,). Further columns are kept."""
    rows = np.ascontiguousarray(values, np.float64).reshape(-1, values.shape[-1])
    x, y, heading = map(float, target_from_source)
    return _transform_rows(rows, x, y, heading).reshape(values.shape)


def rotate(angle_rad: float, vectors: np.ndarray) -> np.ndarray:
    """Turns vectors (..., 2) to the left."""
    return transform(np.array([0.0, 0.0, angle_rad]), vectors)


def invert(target_from_source: np.ndarray) -> np.ndarray:
    x, y, heading = target_from_source
    cos, sin = math.cos(heading), math.sin(heading)
    return np.array([-cos * x - sin * y, sin * x - cos * y, -heading])


def shift_forward(poses: np.ndarray, distance_m: float) -> np.ndarray:
    """Moves poses (..., 3 or more) along their own headings."""
    moved = np.array(poses, np.float64)
    moved[..., 0] += distance_m * np.cos(moved[..., 2])
    moved[..., 1] += distance_m * np.sin(moved[..., 2])
    return moved


def center_from_rear_axle(poses: np.ndarray) -> np.ndarray:
    return shift_forward(poses, REAR_AXLE_TO_CENTER_M)


def rear_axle_from_center(poses: np.ndarray) -> np.ndarray:
    return shift_forward(poses, -REAR_AXLE_TO_CENTER_M)


Box = tuple[float, float, float, float, float]


@kernel
def box_separation(a: Box, b: Box) -> float:
    """The widest gap along the four box axes: at most 0 if they touch, and never above their distance."""
    cos_a, sin_a, cos_b, sin_b = math.cos(a[2]), math.sin(a[2]), math.cos(b[2]), math.sin(b[2])
    dx, dy = b[0] - a[0], b[1] - a[1]
    cos, sin = abs(cos_a * cos_b + sin_a * sin_b), abs(cos_a * sin_b - sin_a * cos_b)
    return max(
        abs(dx * cos_a + dy * sin_a) - 0.5 * (a[3] + b[3] * cos + b[4] * sin),
        abs(dy * cos_a - dx * sin_a) - 0.5 * (a[4] + b[3] * sin + b[4] * cos),
        abs(dx * cos_b + dy * sin_b) - 0.5 * (b[3] + a[3] * cos + a[4] * sin),
        abs(dy * cos_b - dx * sin_b) - 0.5 * (b[4] + a[3] * sin + a[4] * cos),
    )


@kernel
def on_collision_course(a: Box, b: Box, vx: float, vy: float) -> bool:
    """Whether a, moving at that velocity relative to b, all but touches it within 1.6 s."""
    for step in range(0, 17, 2):
        x, y = a[0] + vx * step * STEP_S, a[1] + vy * step * STEP_S
        near = abs(b[0] - x) + abs(b[1] - y) < a[3] + b[3]
        if near and box_separation((x, y, a[2], a[3], a[4]), b) < 0.1:
            return True
    return False


@kernel
def box_at(poses: np.ndarray, sizes_m: np.ndarray, agent: int, step: int) -> Box:
    """One agent's box from poses (A, T, 3) and sizes (A, 3)."""
    return (
        poses[agent, step, 0],
        poses[agent, step, 1],
        poses[agent, step, 2],
        sizes_m[agent, 0],
        sizes_m[agent, 1],
    )


@kernel
def agents_touch(poses: np.ndarray, sizes_m: np.ndarray, a: int, b: int, t: int) -> bool:
    """Whether the boxes of agents a and b touch at step t."""
    reach_m = (sizes_m[a, 0] + sizes_m[a, 1] + sizes_m[b, 0] + sizes_m[b, 1]) / 2
    if abs(poses[a, t, 0] - poses[b, t, 0]) > reach_m or abs(poses[a, t, 1] - poses[b, t, 1]) > reach_m:
        return False
    return box_separation(box_at(poses, sizes_m, a, t), box_at(poses, sizes_m, b, t)) <= 0
