"""Overlap and distance between rectangles whose sines and cosines are already known.

The scorer meets each box many times, and trigonometry would otherwise be most of its work.
"""

import math

import numpy as np

from hardmile.engine.scene.compiled import kernel
from hardmile.engine.scene.conventions import EGO_LENGTH_M, EGO_WIDTH_M, REAR_AXLE_TO_CENTER_M

Rectangle = tuple[float, float, float, float, float, float]  # centre x, y, cos, sin, half length, half width

HALF_LENGTH_M, HALF_WIDTH_M = EGO_LENGTH_M / 2, EGO_WIDTH_M / 2


@kernel
def ego_rectangle(x: float, y: float, heading: float) -> Rectangle:
    """The ego's body, from the pose of its rear axle."""
    cos, sin = math.cos(heading), math.sin(heading)
    x, y = x + REAR_AXLE_TO_CENTER_M * cos, y + REAR_AXLE_TO_CENTER_M * sin
    return x, y, cos, sin, HALF_LENGTH_M, HALF_WIDTH_M


@kernel
def segment_rectangle(x0: float, y0: float, x1: float, y1: float) -> Rectangle:
    """A line segment, as a rectangle of no width."""
    length_m = math.sqrt((x1 - x0) * (x1 - x0) + (y1 - y0) * (y1 - y0))
    if length_m == 0.0:
        return x0, y0, 1.0, 0.0, 0.0, 0.0
    return 0.5 * (x0 + x1), 0.5 * (y0 + y1), (x1 - x0) / length_m, (y1 - y0) / length_m, 0.5 * length_m, 0.0


@kernel
def within(a: Rectangle, b: Rectangle, margin_m: float) -> bool:
    """Whether no axis of either parts them by more than the margin. With no margin: whether they touch."""
    dx, dy = b[0] - a[0], b[1] - a[1]
    cos, sin = abs(a[2] * b[2] + a[3] * b[3]), abs(a[2] * b[3] - a[3] * b[2])
    return (
        abs(dy * a[2] - dx * a[3]) <= a[5] + b[4] * sin + b[5] * cos + margin_m
        and abs(dx * a[2] + dy * a[3]) <= a[4] + b[4] * cos + b[5] * sin + margin_m
        and abs(dy * b[2] - dx * b[3]) <= b[5] + a[4] * sin + a[5] * cos + margin_m
        and abs(dx * b[2] + dy * b[3]) <= b[4] + a[4] * cos + a[5] * sin + margin_m
    )


@kernel
def corner(a: Rectangle, index: int) -> tuple[float, float]:
    forward_m, left_m = a[4] if index & 1 else -a[4], a[5] if index & 2 else -a[5]
    return a[0] + forward_m * a[2] - left_m * a[3], a[1] + forward_m * a[3] + left_m * a[2]


@kernel
def _squared_corner_distance(a: Rectangle, b: Rectangle) -> float:
    least = np.inf
    for index in range(4):
        x, y = corner(b, index)
        dx, dy = x - a[0], y - a[1]
        ahead_m = max(abs(dx * a[2] + dy * a[3]) - a[4], 0.0)
        beside_m = max(abs(dy * a[2] - dx * a[3]) - a[5], 0.0)
        least = min(least, ahead_m * ahead_m + beside_m * beside_m)
    return least


@kernel
def distance(a: Rectangle, b: Rectangle) -> float:
    if within(a, b, 0.0):
        return 0.0
    return math.sqrt(min(_squared_corner_distance(a, b), _squared_corner_distance(b, a)))


@kernel
def outline_distance(a: Rectangle, points: np.ndarray, first: int, stop: int, limit_m: float) -> float:
    """The distance to the edges of the ring points[first:stop]. Exact up to the limit, and above it beyond."""
    least, previous = np.inf, stop - 1
    for i in range(first, stop):
        edge = segment_rectangle(points[previous, 0], points[previous, 1], points[i, 0], points[i, 1])
        if within(edge, a, min(least, limit_m)):
            least = min(least, distance(edge, a))
        previous = i
    return least
