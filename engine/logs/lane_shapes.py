"""The lines of a lane that a format leaves out, and the names of painted lines."""

import numpy as np

from hardmile.engine.scene.road_map import Mark

_STATION_SPACING_M = 1.0


def mark_named(name: str) -> Mark:
    """For any format's name of a line. A double line counts as solid if either half is."""
    color = "YELLOW" if "YELLOW" in name else "WHITE"
    if "SOLID" in name or "ZIGZAG" in name:
        return Mark[f"SOLID_{color}"]
    if "DASH" in name or "BROKEN" in name or "PASSING" in name:
        return Mark[f"DASHED_{color}"]
    return Mark.NONE if name in ("NONE", "NIL") else Mark.UNKNOWN


def arc_lengths_m(line: np.ndarray) -> np.ndarray:
    return np.concatenate([[0.0], np.hypot(*np.diff(line, axis=0).T).cumsum()])


def points_at(line: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The points at those shares of a line's length."""
    arc_m = arc_lengths_m(line)
    return np.stack([np.interp(shares * arc_m[-1], arc_m, line[:, axis]) for axis in range(2)], axis=1)


def _station_shares(line: np.ndarray) -> np.ndarray:
    return np.linspace(0.0, 1.0, int(arc_lengths_m(line)[-1] / _STATION_SPACING_M) + 2)


def centerline_between(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    shares = _station_shares(left)
    return (points_at(left, shares) + points_at(right, shares)) / 2


def stations_on(line: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Points (N, 2) at most a metre apart along a line, and the unit normals (N, 2) to their left."""
    points = points_at(line, _station_shares(line))
    tangents = np.gradient(points, axis=0)
    return points, tangents[:, ::-1] * [-1.0, 1.0] / np.maximum(np.hypot(*tangents.T), 1e-9)[:, None]


def segments_of(line: np.ndarray) -> np.ndarray:
    return np.stack([line[:-1], line[1:]], axis=1)


def clearances_m(points: np.ndarray, normals: np.ndarray, segments: np.ndarray) -> np.ndarray:
    """(N, 2): how far to the left and right of each point the first of segments (M, 2, 2) lies, or inf."""
    starts, spans = segments[None, :, 0] - points[:, None], (segments[:, 1] - segments[:, 0])[None]

    def cross(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]

    with np.errstate(divide="ignore", invalid="ignore"):
        slant = cross(normals[:, None], spans)
        left_m, share = cross(starts, spans) / slant, cross(starts, normals[:, None]) / slant
    hit = (share >= 0) & (share <= 1)
    sides = [np.min(side, axis=1, where=hit & (side > 0), initial=np.inf) for side in (left_m, -left_m)]
    return np.stack(sides, axis=1)


def boundaries_of(
    points: np.ndarray, normals: np.ndarray, half_widths_m: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The left and right boundary, given half widths (N, 2)."""
    return points + normals * half_widths_m[:, :1], points - normals * half_widths_m[:, 1:]
