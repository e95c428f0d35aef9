"""Takes tracks off the lane centres, by smooth displacement fields that keep their motion consistent."""

import math
from dataclasses import replace

import numpy as np

from hardmile.engine.scene.compiled import kernel
from hardmile.engine.scene.tracks import Tracks

# Columns of a kerb row, after the pose of its middle on the lane's centreline.
HALF_LENGTH_M = 3
NUDGE_M = 4  # how far traffic moves over for it, leftwards

_SHARED_M = 0.42  # the greatest amplitude of each wave that moves everyone alike
_OWN_M = 0.2
_NUDGE_EASING_M = 11.0
_NUDGE_BREADTH_M = 7.0  # the next lanes move over too, so that gaps between vehicles survive


def wandering(rng: np.random.Generator, tracks: Tracks, rows: np.ndarray) -> Tracks:
    """Neighbours share most of their offset, and all swing out round the kerb rows (R, 5)."""
    strength = min(rng.uniform(0.0, 1.4), 1.0)
    shared = np.repeat(_waves(rng, 1, strength * _SHARED_M, (60.0, 130.0, 600.0)), len(tracks), axis=0)
    waves = np.concatenate([shared, _waves(rng, len(tracks), strength * _OWN_M, (70.0, 900.0))], axis=1)
    poses, velocities = tracks.poses.copy(), tracks.velocities.copy()
    _displace(poses, velocities, tracks.valid, waves, rows)
    return replace(tracks, poses=poses, velocities=velocities)


def _waves(rng: np.random.Generator, count: int, most_m: float, lengths_m: tuple[float, ...]) -> np.ndarray:
    """(count, W, 5): wave vector, phase and amplitude vector. They are transverse, as a sway is."""
    shape = (count, len(lengths_m))
    angle, phase = rng.uniform(0.0, 2 * math.pi, (2, *shape))
    number = 2 * math.pi / (lengths_m * rng.uniform(0.8, 1.4, shape))
    amplitude_m = most_m * rng.uniform(0.4, 1.0, shape) * np.clip(np.divide(lengths_m, 130.0), 0.6, 1.5)
    cos, sin = np.cos(angle), np.sin(angle)
    return np.stack([number * cos, number * sin, phase, -amplitude_m * sin, amplitude_m * cos], axis=-1)


@kernel
def _moved(x: float, y: float, waves: np.ndarray, rows: np.ndarray) -> tuple[float, float]:
    dx, dy = 0.0, 0.0
    for w in range(len(waves)):
        swing = math.sin(waves[w, 0] * x + waves[w, 1] * y + waves[w, 2])
        dx, dy = dx + swing * waves[w, 3], dy + swing * waves[w, 4]
    for r in range(len(rows)):
        east_m, north_m = x - rows[r, 0], y - rows[r, 1]
        if abs(east_m) + abs(north_m) < 2 * rows[r, HALF_LENGTH_M] + 70.0:
            cos, sin = math.cos(rows[r, 2]), math.sin(rows[r, 2])
            beyond = max(abs(east_m * cos + north_m * sin) - rows[r, HALF_LENGTH_M], 0.0) / _NUDGE_EASING_M
            across = (north_m * cos - east_m * sin) / _NUDGE_BREADTH_M
            nudge_m = rows[r, NUDGE_M] * math.exp(-0.5 * (beyond**2 + across**2))
            dx, dy = dx - nudge_m * sin, dy + nudge_m * cos
    return x + dx, y + dy


@kernel
def _displace(
    poses: np.ndarray, velocities: np.ndarray, valid: np.ndarray, waves: np.ndarray, rows: np.ndarray
) -> None:
    for a in range(len(poses)):
        for step in range(poses.shape[1]):
            if valid[a, step]:
                x, y, heading = poses[a, step, 0], poses[a, step, 1], poses[a, step, 2]
                new_x, new_y = _moved(x, y, waves[a], rows)
                on_x, on_y = _moved(x + 0.1 * math.cos(heading), y + 0.1 * math.sin(heading), waves[a], rows)
                along_x, along_y = (on_x - new_x) / 0.1, (on_y - new_y) / 0.1
                speed = math.hypot(velocities[a, step, 0], velocities[a, step, 1])
                poses[a, step, 0], poses[a, step, 1] = new_x, new_y
                poses[a, step, 2] = math.atan2(along_y, along_x)
                velocities[a, step, 0], velocities[a, step, 1] = speed * along_x, speed * along_y
