"""Comfort (v1), history comfort and extended comfort (v2). Every filter is linear, so each is one matrix."""

import math
from functools import cache

import numpy as np

from hardmile.engine.scene.compiled import kernel
from hardmile.engine.scene.conventions import HISTORY_STEPS, POSE_STRIDE, REAR_AXLE_TO_CENTER_M, STEP_S
from hardmile.engine.scene.geometry import wrap_angle

from .tracking import AX, AY, EGO_COLUMNS, HEADING, STATE_COLUMNS, STATES, YAW_ACCELERATION, YAW_RATE

# In the order of the features: forward and lateral acceleration, jerk, forward jerk, yaw rate and its rate.
_LOWEST = np.array([-4.05, -4.89, -8.37, -4.13, -0.95, -1.93])
_HIGHEST = np.array([2.40, 4.89, 8.37, 4.13, 0.95, 1.93])
_FORWARD, _LATERAL, _MAGNITUDE, _YAW = range(4)
_BOUNDED_SIGNALS = np.array([_FORWARD, _LATERAL, _MAGNITUDE, _FORWARD, _YAW, _YAW])

_COMPARED_SIGNALS = np.array([_MAGNITUDE, _MAGNITUDE, _YAW, _YAW])
_HIGHEST_RMS = np.array([0.7, 0.5, 0.1, 0.1])

_PAST_STATES = HISTORY_STEPS - 1  # NAVSIM leaves out the state at -0.1 s


def savgol_matrix(steps: int, window: int, order: int, derivative: int) -> np.ndarray:
    """(steps, steps): SciPy's `savgol_filter` along a column, without the cost of importing SciPy."""
    middle = (window - 1) / 2
    fit = np.linalg.pinv(np.vander(np.arange(window) - middle, order + 1, increasing=True))
    fit = np.polynomial.polynomial.polyder(fit, derivative, 1 / STEP_S)
    matrix = np.zeros((steps, steps))
    for t in range(steps):
        first = min(max(t - (window - 1) // 2, 0), steps - window)
        # Away from the ends, an even window is evaluated at its middle, half a step late.
        at = 0.0 if window // 2 <= t < steps - window // 2 else t - first - middle
        matrix[t, first : first + window] = at ** np.arange(len(fit)) @ fit
    return matrix


def _stacked(*matrices: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(np.transpose(matrices, (0, 2, 1)))


@cache
def _bounded_filters(steps: int, acceleration_window: int, jerk_window: int) -> np.ndarray:
    smooth = savgol_matrix(steps, acceleration_window, 2, 0)
    jerk = savgol_matrix(steps, jerk_window, 2, 1) @ savgol_matrix(steps, 8, 2, 0)
    return _stacked(smooth, smooth, jerk, jerk, savgol_matrix(steps, 5, 2, 1), savgol_matrix(steps, 5, 3, 2))


@cache
def _compared_filters(steps: int) -> np.ndarray:
    smooth = savgol_matrix(steps, 8, 2, 0)
    jerk = savgol_matrix(steps, 15, 2, 1) @ smooth
    return _stacked(smooth, jerk, savgol_matrix(steps, 5, 2, 1), savgol_matrix(steps, 5, 2, 2))


def comfort(states: np.ndarray) -> np.ndarray:
    """(K,) 1 or 0 for states (K, 41, 9)."""
    features = _features(states, 0.0, _BOUNDED_SIGNALS, _bounded_filters(STATES, STATES, STATES))
    return _within_bounds(features)


def history_comfort(states: np.ndarray, history: np.ndarray) -> np.ndarray:
    """The same with the logged past in front. `history` (4, 7) is the ego at 2 Hz, the present last."""
    logged = history.copy()
    logged[:, HEADING] = np.unwrap(logged[:, HEADING])
    past = np.zeros((len(states), _PAST_STATES, STATE_COLUMNS))
    for column in range(EGO_COLUMNS):
        past[:, :, column] = np.interp(np.arange(_PAST_STATES) / POSE_STRIDE, range(4), logged[:, column])
    joined = np.concatenate([past, states], axis=1)
    filters = _bounded_filters(joined.shape[1], 8, 15)
    return _within_bounds(_features(joined, REAR_AXLE_TO_CENTER_M, _BOUNDED_SIGNALS, filters))


def extended_comfort(states: np.ndarray, previous: np.ndarray) -> np.ndarray:
    """(K,) 1 where the motion agrees with states (K or 1, 41, 9) that were planned 0.5 s earlier."""
    filters = _compared_filters(STATES - POSE_STRIDE)
    now, before = (
        _features(np.ascontiguousarray(overlap), 0.0, _COMPARED_SIGNALS, filters)
        for overlap in (states[:, :-POSE_STRIDE], previous[:, POSE_STRIDE:])
    )
    return (np.sqrt(np.mean((now - before) ** 2, axis=2)) <= _HIGHEST_RMS).all(axis=1).astype(np.float64)


@kernel
def _features(states: np.ndarray, ahead_m: float, sources: np.ndarray, filters: np.ndarray) -> np.ndarray:
    """(K, F, T). Forward acceleration is taken `ahead_m` in front of the rear axle, by nuPlan's formula."""
    steps = states.shape[1]
    features, signals = np.zeros((len(states), len(sources), steps)), np.empty((4, steps))
    for k in range(len(states)):
        yaw = 0.0
        for t in range(steps):
            ax, ay = states[k, t, AX], states[k, t, AY]
            yaw += wrap_angle(states[k, t, HEADING] - states[k, max(t - 1, 0), HEADING])
            turning = states[k, t, YAW_RATE] ** 2 + states[k, t, YAW_ACCELERATION]
            signals[_FORWARD, t], signals[_LATERAL, t] = ax + ahead_m * turning, ay
            signals[_MAGNITUDE, t], signals[_YAW, t] = math.sqrt(ax * ax + ay * ay), yaw
        for f in range(len(sources)):
            for t in range(steps):
                value = signals[sources[f], t]
                if value != 0.0:
                    for i in range(steps):
                        features[k, f, i] += filters[f, t, i] * value
    return features


@kernel
def _within_bounds(features: np.ndarray) -> np.ndarray:
    scores = np.zeros(len(features))
    for k in range(len(features)):
        holds = True
        for f in range(len(_LOWEST)):
            for t in range(features.shape[2]):
                holds &= (features[k, f, t] > _LOWEST[f]) & (features[k, f, t] < _HIGHEST[f])
        scores[k] = 1.0 if holds else 0.0
    return scores
