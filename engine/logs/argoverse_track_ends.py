"""Repairs the first and last second of Argoverse 2's forecasting tracks.

The published positions behave as if a 19-step Savitzky-Golay filter had run over each track with its
end points repeated: every track starts and ends at half its speed, and overshoots in between.
The filter's running sum is the share of the true move that is left in each step from an end.
"""

import numpy as np

from hardmile.engine.scene.conventions import STEP_S

_TAPS = np.arange(-9, 10)
_RUNNING_SUM = ((269 - 5 * _TAPS**2) / 2261).cumsum()
_STEPS = np.arange(15)
# The true motion may begin up to three steps into a track, before which its first pose was held.
_DELAYS = np.linspace(0.0, 3.0, 31)
_GAINS = np.interp(_STEPS - _DELAYS[:, None], _TAPS, _RUNNING_SUM)  # (delays, steps)
_USUAL_DELAY = 5  # half a step
_LEAST_GAIN = 0.2
_UNFILTERED_ABOVE = 0.75


def restore_track_ends(positions: np.ndarray, velocities: np.ndarray, valid: np.ndarray) -> bool:
    """Changes positions (A, T, 2) in place; False if the logged velocities show no sign of the filter."""
    agents, steps = np.arange(len(valid)), np.arange(valid.shape[1] - 1)
    first, last = valid.argmax(axis=1), valid.shape[1] - 1 - valid[:, ::-1].argmax(axis=1)
    moves = np.diff(positions, axis=1) * (valid[:, 1:] & valid[:, :-1])[..., None]
    long = agents[last - first >= 2 * len(_STEPS)]
    expected = STEP_S * velocities[long, last[long] - 3]  # the very last velocities are wrong too
    if (moves[long, last[long] - 1] * expected).sum() >= _UNFILTERED_ABOVE * (expected**2).sum():
        return False

    gains = np.ones(moves.shape[:2])
    for end, inward in ((first, 1), (last - 1, -1)):
        delays = np.full(len(valid), _USUAL_DELAY)
        delays[long] = _smoothest_delays(moves[long[:, None], end[long, None] + inward * _STEPS])
        gains += _GAINS[delays[:, None], np.clip(inward * (steps - end[:, None]), 0, _STEPS[-1])] - 1.0
    lost = moves * (1 / np.maximum(gains, _LEAST_GAIN) - 1)[..., None]
    shifts = np.concatenate([np.zeros((len(valid), 1, 2)), lost.cumsum(axis=1)], axis=1)
    positions += shifts - shifts[agents, (first + last) // 2, None]
    return True


def _smoothest_delays(moves: np.ndarray) -> np.ndarray:
    """For moves (A, steps, 2) from an end: the delay whose repair leaves the least jerk."""
    jerks = np.diff(moves[:, None] / _GAINS[..., None], n=2, axis=2)
    return (jerks**2).sum(axis=(2, 3)).argmin(axis=1)
