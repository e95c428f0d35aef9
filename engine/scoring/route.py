"""The route's centreline, as rows of x, y, unwrapped heading and arc length.

Unlike a scene path it keeps the caller's vertices, and projects onto its segments exactly, as NAVSIM does.
"""

import math

import numpy as np

from hardmile.engine.scene.compiled import kernel
from hardmile.engine.scene.geometry import wrap_angle

ARC = 3
_STRIDE = 8


@kernel
def offset_line(points: np.ndarray, left_m: float) -> np.ndarray:
    """(M, 4) for points (M >= 2, 2), each moved to the left of the direction between its neighbours."""
    line = np.zeros((len(points), 4))
    for i in range(len(points)):
        a, b = max(i - 1, 0), min(i + 1, len(points) - 1)
        dx, dy = points[b, 0] - points[a, 0], points[b, 1] - points[a, 1]
        heading = math.atan2(dy, dx) if dx != 0.0 or dy != 0.0 else line[a, 2]
        line[i, 0] = points[i, 0] - left_m * math.sin(heading)
        line[i, 1] = points[i, 1] + left_m * math.cos(heading)
        line[i, 2] = line[a, 2] + wrap_angle(heading - line[a, 2])
        line[i, ARC] = line[a, ARC] + math.sqrt(
            (line[i, 0] - line[a, 0]) ** 2 + (line[i, 1] - line[a, 1]) ** 2
        )
    return line


@kernel
def pose_at(line: np.ndarray, arc_m: float) -> tuple[float, float, float]:
    """The pose at an arc length, which stops at either end."""
    arc_m = min(max(arc_m, 1e-5), line[-1, ARC])
    low, high = 0, len(line) - 1
    while high - low > 1:
        middle = (low + high) // 2
        if line[middle, ARC] < arc_m:
            low = middle
        else:
            high = middle
    share = (arc_m - line[low, ARC]) / max(line[high, ARC] - line[low, ARC], 1e-12)
    return (
        line[low, 0] + share * (line[high, 0] - line[low, 0]),
        line[low, 1] + share * (line[high, 1] - line[low, 1]),
        wrap_angle(line[low, 2] + share * (line[high, 2] - line[low, 2])),
    )


@kernel
def locate(line: np.ndarray, x: float, y: float) -> tuple[float, float]:
    """The arc length of the line's nearest point, and the distance to it."""
    last = len(line) - 1
    bound = np.inf
    for i in range(0, last, _STRIDE):
        bound = min(bound, (x - line[i, 0]) ** 2 + (y - line[i, 1]) ** 2)
    bound_m = math.sqrt(bound) + 1e-6
    least, arc_m = np.inf, 0.0
    for first in range(0, last, _STRIDE):
        stop = min(first + _STRIDE, last)
        # No point of a stretch is farther from its start than the stretch is long.
        reach_m = bound_m + line[stop, ARC] - line[first, ARC]
        if (x - line[first, 0]) ** 2 + (y - line[first, 1]) ** 2 > reach_m * reach_m:
            continue
        for i in range(first, stop):
            dx, dy = line[i + 1, 0] - line[i, 0], line[i + 1, 1] - line[i, 1]
            px, py = x - line[i, 0], y - line[i, 1]
            share = min(max((px * dx + py * dy) / max(dx * dx + dy * dy, 1e-24), 0.0), 1.0)
            squared = (px - share * dx) ** 2 + (py - share * dy) ** 2
            if squared < least:
                least, arc_m = squared, line[i, ARC] + share * (line[i + 1, ARC] - line[i, ARC])
    return arc_m, math.sqrt(least)


@kernel
def progress_along(line: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """(K,) metres gained, or 0, between the first and the last of centres (K, T, 2)."""
    progress_m = np.zeros(len(centers))
    for k in range(len(centers)):
        start_m = locate(line, centers[k, 0, 0], centers[k, 0, 1])[0]
        progress_m[k] = max(locate(line, centers[k, -1, 0], centers[k, -1, 1])[0] - start_m, 0.0)
    return progress_m
