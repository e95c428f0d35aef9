"""The ego's velocity and acceleration, from its past poses alone.

Logged velocities are often smoothed across the present, which would show a planner its future.
"""

from functools import cache

import numpy as np

from .conventions import HISTORY_STEPS, STEP_S

_FIT_STEPS = 11  # one second: two keyframe intervals, and enough to average out tracking noise


@cache
def _derivative_matrices() -> np.ndarray:
    """(2, 16, 16): first and second derivatives of a quadratic fitted around each step."""
    steps = HISTORY_STEPS + 1
    matrices = np.zeros((2, steps, steps))
    for step in range(steps):
        first = int(np.clip(step - _FIT_STEPS // 2, 0, steps - _FIT_STEPS))
        times_s = (np.arange(first, first + _FIT_STEPS) - step) * STEP_S
        fit = np.linalg.pinv(np.vander(times_s, 3, increasing=True))
        matrices[:, step, first : first + _FIT_STEPS] = fit[1], 2 * fit[2]
    return matrices


def ego_states(poses: np.ndarray) -> np.ndarray:
    """(16, 7) x, y, heading and body-frame vx, vy, ax, ay from the last 16 rear-axle poses (16, 3)."""
    rates = _derivative_matrices() @ (poses[:, :2] - poses[-1, :2])
    cos, sin = np.cos(poses[:, 2]), np.sin(poses[:, 2])
    forward = rates[..., 0] * cos + rates[..., 1] * sin
    leftward = rates[..., 1] * cos - rates[..., 0] * sin
    # A quadratic overshoots a stop into reverse.
    if forward[0].mean() > 0:
        forward[:, forward[0] < 0] = 0.0
    return np.column_stack([poses, forward[0], leftward[0], forward[1], leftward[1]])
