"""The lines that roads and connectors follow."""

import math

import numpy as np

from hardmile.engine.scene.geometry import transform, wrap_angle
from hardmile.engine.scene.paths import make_path

SPACING_M = 2.0


def winding_path(
    rng: np.random.Generator, start: np.ndarray, length_m: float, least_radius_m: float, stray_rad: float
) -> np.ndarray:
    """Straights and bends with eased ends, whose heading keeps within `stray_rad` of the start's."""
    count = round(length_m / SPACING_M)
    headings = [0.0] * 6
    while len(headings) < count + 4:
        headings += [headings[-1]] * int(rng.integers(0, 25))
        target_rad = rng.uniform(-stray_rad, stray_rad)
        bend_m = abs(target_rad - headings[-1]) * least_radius_m * math.exp(rng.uniform(0.0, 1.3))
        headings += np.linspace(headings[-1], target_rad, int(bend_m / SPACING_M) + 2)[1:].tolist()
    eased = np.convolve(headings[: count + 4], np.full(5, 0.2), "valid")
    points = np.cumsum(SPACING_M * np.column_stack([np.cos(eased), np.sin(eased)]), axis=0)
    return make_path(transform(start, np.vstack([[0.0, 0.0], points])), SPACING_M)


def reversed_path(path: np.ndarray) -> np.ndarray:
    return make_path(path[::-1], SPACING_M)


def to_the_right(path: np.ndarray, right_m: np.ndarray | float) -> np.ndarray:
    """(N, 2) points beside poses (N, 3 or more)."""
    return path[:, :2] + np.column_stack([np.sin(path[:, 2]) * right_m, -np.cos(path[:, 2]) * right_m])


def band(path: np.ndarray, from_m: np.ndarray | float, to_m: np.ndarray | float) -> np.ndarray:
    """The ring between two distances to the right of a path."""
    return np.vstack([to_the_right(path, from_m), to_the_right(path, to_m)[::-1]])


def joining_path(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """From one pose to another. A turn is as wide an arc as fits, with a straight on its longer leg."""
    leaving, arriving = (np.array([math.cos(pose[2]), math.sin(pose[2])]) for pose in (start, end))
    first, last, turn_rad = start[:2], end[:2], abs(wrap_angle(end[2] - start[2]))
    if 0.6 < turn_rad < 2.6:
        legs_m = np.linalg.solve(np.column_stack([leaving, arriving]), last - first)
        if legs_m.min() > 0:
            spare_m = legs_m - legs_m.min()
            first, last = first + spare_m[0] * leaving, last - spare_m[1] * arriving
    handle_m = math.dist(first, last) / (3 * math.cos(turn_rad / 4) ** 2)  # the cubic nearest to an arc
    t = np.linspace(0.0, 1.0, 48)[:, None]
    controls = (first, first + handle_m * leaving, last - handle_m * arriving, last)
    curve = sum(math.comb(3, k) * t**k * (1 - t) ** (3 - k) * point for k, point in enumerate(controls))
    path = make_path(np.vstack([start[:2], curve, end[:2]]))
    path[0, 2], path[-1, 2] = start[2], end[2]
    return path
