"""Overlap and distance between rectangles whose sines and cosines are already known.

The scorer meets each box many times, and trigonometry would otherwise be most of its work.
"""

import math

import numpy as np

from hardmile.engine.scene.compiled import kernel
from hardmile.engine.scene.conventions import EGO_LENGTH_M, EGO_WIDTH_M, REAR_AXLE_TO_CENTER_M
from hardmile.engine.scene.polylines import ring_holds

Rectangle = tuple[float, float, float, float, float, float]  # centre x, y, cos, sin, half length, half width

HALF_LENGTH_M, HALF_WIDTH_M = EGO_LENGTH_M / 2, EGO_WIDTH_M / 2


@kernel
def ego_rectangle(x: float, y: float, heading: float) -> Rectangle:
    """The ego's body, from the pose of its rear axle."""
    at_axle = (x, y, math.cos(heading), math.sin(heading), HALF_LENGTH_M, HALF_WIDTH_M)
    return advanced(at_axle, REAR_AXLE_TO_CENTER_M)


@kernel
def object_rectangle(boxes: np.ndarray, a: int, t: int) -> Rectangle:
    """One of boxes (A, T, 5)."""
    cos, sin = math.cos(boxes[a, t, 2]), math.sin(boxes[a, t, 2])
    return boxes[a, t, 0], boxes[a, t, 1], cos, sin, boxes[a, t, 3] / 2, boxes[a, t, 4] / 2


@kernel
def load_rectangle(rows: np.ndarray, i: int) -> Rectangle:
    return rows[i, 0], rows[i, 1], rows[i, 2], rows[i, 3], rows[i, 4], rows[i, 5]


@kernel
def store_rectangle(rows: np.ndarray, i: int, a: Rectangle) -> None:
    rows[i, 0], rows[i, 1], rows[i, 2], rows[i, 3], rows[i, 4], rows[i, 5] = a


@kernel
def advanced(a: Rectangle, forward_m: float) -> Rectangle:
    return a[0] + forward_m * a[2], a[1] + forward_m * a[3], a[2], a[3], a[4], a[5]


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
    """The distance to the edges of the ring points[first:stop]. It is exact only up to the limit."""
    least, previous = np.inf, stop - 1
    for i in range(first, stop):
        edge = segment_rectangle(points[previous, 0], points[previous, 1], points[i, 0], points[i, 1])
        if within(edge, a, min(least, limit_m)):
            least = min(least, distance(edge, a))
        previous = i
    return least


@kernel
def ring_distance(a: Rectangle, points: np.ndarray, first: int, stop: int, limit_m: float) -> float:
    """The same, but 0 anywhere inside the ring."""
    if ring_holds(points, first, stop, a[0], a[1]):
        return 0.0
    return outline_distance(a, points, first, stop, limit_m)
