"""From a log's own clock to steps of 0.1 s."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.interpolate import CubicHermiteSpline
from scipy.linalg import solveh_banded

from hardmile.engine.scene.conventions import STEP_S

from .limits import Defect, check_track_counts
from .motion import MAX_DROPOUT_STEPS, steady_headings

_JERK = np.array([1.0, -3.0, 3.0, -1.0])
_JERK_WEIGHT = 300.0  # halves motion at 0.6 Hz, and all but removes the corners between 2 Hz keyframes


@dataclass(frozen=True, eq=False)
class Clock:
    """Gives each of K logged frames a step.

    Frames come unevenly (nuScenes' are 0.4 to 0.6 s apart). Forcing each onto its step would make
    speeds jump by a fifth, so motion keeps its true timing, and only the first and last frame are pinned.
    """

    steps: np.ndarray  # (K,)
    logged_s: np.ndarray  # (K,)

    @classmethod
    def of(cls, logged_s: np.ndarray, stride: int) -> Self:
        """For frames that are meant to be `stride` steps apart."""
        gaps_s = np.diff(logged_s)
        if not (gaps_s > 0).all():
            raise Defect("its timestamps do not increase")
        gaps = stride * np.maximum(np.round(gaps_s / (stride * STEP_S)), 1)
        check_track_counts(1, gaps.sum() + 1)
        return cls(np.concatenate([[0], gaps.cumsum()]).astype(np.int64), logged_s)

    def scene_time_s(self, logged_s: np.ndarray) -> np.ndarray:
        span_s = self.logged_s[-1] - self.logged_s[0]
        return (logged_s - self.logged_s[0]) * (self.steps[-1] * STEP_S / span_s if span_s else 1.0)


def resample(
    clock: Clock, states: np.ndarray, valid: np.ndarray, categories: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """From states (A, K, 3 or more) of x, y, heading, ...: a smooth curve through them, and its validity."""
    shape = len(valid), int(clock.steps[-1]) + 1
    check_track_counts(*shape)
    states = np.where(valid[..., None], states, 0.0)
    states[..., 2] = steady_headings(states[..., 2], valid, categories)
    times_s = clock.scene_time_s(clock.logged_s)
    dense, dense_valid = np.zeros((*shape, states.shape[2])), np.zeros(shape, bool)
    for agent, frames in _stretches(valid, clock.steps):
        steps = np.arange(clock.steps[frames[0]], clock.steps[frames[-1]] + 1)
        dense[agent, steps] = _interpolate(times_s[frames], states[agent, frames], steps * STEP_S)
        dense_valid[agent, steps] = True
    return dense, dense_valid


def _stretches(valid: np.ndarray, steps: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each agent's valid frames, split at the dropouts that are too long to bridge."""
    for agent in np.flatnonzero(valid.any(axis=1)).tolist():
        frames = np.flatnonzero(valid[agent])
        for stretch in np.split(frames, np.flatnonzero(np.diff(steps[frames]) > MAX_DROPOUT_STEPS + 1) + 1):
            yield agent, stretch


def _interpolate(times_s: np.ndarray, states: np.ndarray, wanted_s: np.ndarray) -> np.ndarray:
    if len(times_s) == 1:
        return states
    rates = np.gradient(states, times_s, axis=0)
    # Limiting the speed at each frame keeps a stopping car from overshooting and rolling back.
    speeds = np.hypot(*np.diff(states[:, :2], axis=0).T) / np.diff(times_s)
    limits = 3 * np.minimum(np.append(speeds, np.inf), np.append(np.inf, speeds))
    rates[:, :2] *= np.minimum(limits / np.maximum(np.hypot(*rates[:, :2].T), 1e-9), 1.0)[:, None]
    return CubicHermiteSpline(times_s, states, rates)(wanted_s)


def smooth(poses: np.ndarray, valid: np.ndarray, categories: np.ndarray) -> np.ndarray:
    """Poses (A, T, 3) with little jerk. Steady acceleration is kept, also at a track's ends."""
    smoothed = np.where(valid[..., None], poses, 0.0)
    smoothed[..., 2] = steady_headings(smoothed[..., 2], valid, categories)
    for agent, frames in _stretches(valid, np.arange(valid.shape[1])):
        if len(frames) < len(_JERK):
            continue
        span = slice(frames[0], frames[-1] + 1)
        weights, origin = valid[agent, span].astype(float), smoothed[agent, frames[0]].copy()
        rows = np.ones(len(weights) - len(_JERK) + 1)
        bands = np.zeros((len(_JERK), len(weights)))
        for lag in range(len(_JERK)):
            products = _JERK[lag:] * _JERK[: len(_JERK) - lag]
            bands[lag, : len(weights) - lag] = _JERK_WEIGHT * np.convolve(rows, products)
        bands[0] += weights
        targets = (smoothed[agent, span] - origin) * weights[:, None]
        smoothed[agent, span] = origin + solveh_banded(bands, targets, lower=True)
    return smoothed
