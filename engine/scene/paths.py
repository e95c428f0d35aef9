"""Paths: (N, 4) arrays of x, y, unwrapped heading and arc length, evenly spaced, with N >= 2."""

import math

import numpy as np

from .compiled import kernel
from .geometry import wrap_angle


def make_path(points: np.ndarray, spacing_m: float = 1.0, smoothing_passes: int = 0) -> np.ndarray:
    """Resamples points (N >= 1, 2 or more). Smoothing rounds corners over about sqrt(passes) spacings."""
    return _make_path(np.ascontiguousarray(points[:, :2], np.float64), float(spacing_m), smoothing_passes)


@kernel
def _resample(points: np.ndarray, spacing_m: float) -> np.ndarray:
    arc_m = np.zeros(len(points))
    for i in range(1, len(points)):
        arc_m[i] = arc_m[i - 1] + math.hypot(points[i, 0] - points[i - 1, 0], points[i, 1] - points[i - 1, 1])
    path = np.zeros((max(int(arc_m[-1] / spacing_m + 0.5), 1) + 1, 4))
    i, last = 0, len(points) - 1
    for k in range(len(path)):
        s = arc_m[-1] * k / (len(path) - 1)
        while i < last - 1 and arc_m[i + 1] < s:
            i += 1
        j = min(i + 1, last)
        share = (s - arc_m[i]) / max(arc_m[j] - arc_m[i], 1e-12)
        path[k, 0] = points[i, 0] + share * (points[j, 0] - points[i, 0])
        path[k, 1] = points[i, 1] + share * (points[j, 1] - points[i, 1])
        path[k, 3] = s
    return path


@kernel
def _make_path(points: np.ndarray, spacing_m: float, smoothing_passes: int) -> np.ndarray:
    path = _resample(points, spacing_m)
    if smoothing_passes:
        for _ in range(smoothing_passes):
            for axis in range(2):
                before = path[0, axis]
                for k in range(1, len(path) - 1):
                    here = path[k, axis]
                    path[k, axis] = 0.25 * (before + path[k + 1, axis]) + 0.5 * here
                    before = here
        path = _resample(path, spacing_m)
    for k in range(len(path)):
        a, b = max(k - 1, 0), min(k + 1, len(path) - 1)
        heading = math.atan2(path[b, 1] - path[a, 1], path[b, 0] - path[a, 0])
        path[k, 2] = heading if k == 0 else path[a, 2] + wrap_angle(heading - path[a, 2])
    return path


@kernel
def pose_on(path: np.ndarray, s: float) -> tuple[float, float, float]:
    """The pose at an arc length. Beyond either end the path runs straight on."""
    last = len(path) - 1
    if s <= 0.0 or s >= path[last, 3]:
        end = 0 if s <= 0.0 else last
        beyond_m, heading = s - path[end, 3], path[end, 2]
        return (
            path[end, 0] + beyond_m * math.cos(heading),
            path[end, 1] + beyond_m * math.sin(heading),
            heading,
        )
    position = s / path[last, 3] * last
    i = min(int(position), last - 1)
    share = position - i
    return (
        path[i, 0] + share * (path[i + 1, 0] - path[i, 0]),
        path[i, 1] + share * (path[i + 1, 1] - path[i, 1]),
        path[i, 2] + share * (path[i + 1, 2] - path[i, 2]),
    )


@kernel
def project_between(path: np.ndarray, x: float, y: float, first: int, stop: int) -> tuple[float, float]:
    """Arc length and leftward offset of a point, from the nearest of path[first:stop].

    The arc length is negative before the start, and above the path's length beyond its end.
    """
    nearest, least = first, np.inf
    for i in range(first, min(stop, len(path))):
        squared = (x - path[i, 0]) ** 2 + (y - path[i, 1]) ** 2
        if squared < least:
            nearest, least = i, squared
    dx, dy = x - path[nearest, 0], y - path[nearest, 1]
    cos, sin = math.cos(path[nearest, 2]), math.sin(path[nearest, 2])
    return path[nearest, 3] + dx * cos + dy * sin, dy * cos - dx * sin


@kernel
def project(path: np.ndarray, x: float, y: float) -> tuple[float, float]:
    return project_between(path, x, y, np.int64(0), len(path))  # type: ignore[arg-type]


def project_poses(path: np.ndarray, poses: np.ndarray) -> np.ndarray:
    """(N, 3): arc length, leftward offset and heading relative to the path, of poses (N, 3 or more)."""
    return _project_poses(path, np.ascontiguousarray(poses[:, :3]))


@kernel
def _project_poses(path: np.ndarray, poses: np.ndarray) -> np.ndarray:
    projected = np.empty((len(poses), 3))
    for i in range(len(poses)):
        s, offset_m = project(path, poses[i, 0], poses[i, 1])
        projected[i, 0], projected[i, 1] = s, offset_m
        projected[i, 2] = wrap_angle(poses[i, 2] - pose_on(path, s)[2])
    return projected


@kernel
def pose_left_of(path: np.ndarray, s: float, left_m: float) -> tuple[float, float, float]:
    x, y, heading = pose_on(path, s)
    return x - left_m * math.sin(heading), y + left_m * math.cos(heading), wrap_angle(heading)


def pose_beside(path: np.ndarray, s: float, left_m: float = 0.0) -> np.ndarray:
    return np.array(pose_left_of(path, float(s), float(left_m)))
