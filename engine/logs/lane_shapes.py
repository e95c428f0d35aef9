"""The lines of a lane that a format leaves out."""

import numpy as np


def arc_lengths_m(line: np.ndarray) -> np.ndarray:
    return np.concatenate([[0.0], np.hypot(*np.diff(line, axis=0).T).cumsum()])


def points_at(line: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The points at those shares of a line's length."""
    arc_m = arc_lengths_m(line)
    return np.stack([np.interp(shares * arc_m[-1], arc_m, line[:, axis]) for axis in range(2)], axis=1)


def centerline_between(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    shares = np.linspace(0.0, 1.0, int(arc_lengths_m(left)[-1]) + 2)
    return (points_at(left, shares) + points_at(right, shares)) / 2
