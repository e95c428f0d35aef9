"""Many polylines or rings in one array."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from .compiled import kernel
from .geometry import transform


@dataclass(frozen=True, eq=False)
class Polylines:
    """Line i is points[offsets[i]:offsets[i + 1]]. A ring need not repeat its first point."""

    points: np.ndarray  # (N, 2) float64
    offsets: np.ndarray  # (L + 1,) int64

    @classmethod
    def of(cls, lines: "Iterable[np.ndarray] | Self" = ()) -> Self:
        if isinstance(lines, cls):
            return lines
        arrays = [np.asarray(line, np.float64).reshape(-1, 2) for line in lines]
        offsets = np.cumsum([0, *map(len, arrays)], dtype=np.int64)
        return cls(np.concatenate([np.empty((0, 2)), *arrays]), offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> np.ndarray:
        index = range(len(self))[index]
        return self.points[self.offsets[index] : self.offsets[index + 1]]

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[index] for index in range(len(self)))

    @cached_property
    def bounds(self) -> np.ndarray:
        """(L, 4): least x and y, then greatest."""
        return _bounds(self.points, self.offsets)

    def near(self, point: np.ndarray, radius_m: float) -> np.ndarray:
        """Indices of the lines whose bounds come within the radius."""
        return _near(self.bounds, float(point[0]), float(point[1]), float(radius_m))

    def take(self, indices: np.ndarray) -> Self:
        return type(self)(*_take(self.points, self.offsets, np.asarray(indices, np.int64)))

    def transformed(self, target_from_source: np.ndarray) -> Self:
        return type(self)(transform(target_from_source, self.points), self.offsets)

    def covers(self, points: np.ndarray) -> np.ndarray:
        """Whether each of points (N, 2 or more) is inside any of these rings."""
        return _covers(
            self.points, self.offsets, self.bounds, np.ascontiguousarray(points[:, :2], np.float64)
        )


@kernel
def _bounds(points: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    bounds = np.empty((len(offsets) - 1, 4))
    for line in range(len(bounds)):
        x0, y0, x1, y1 = np.inf, np.inf, -np.inf, -np.inf
        for i in range(offsets[line], offsets[line + 1]):
            x0, x1 = min(x0, points[i, 0]), max(x1, points[i, 0])
            y0, y1 = min(y0, points[i, 1]), max(y1, points[i, 1])
        bounds[line, 0], bounds[line, 1], bounds[line, 2], bounds[line, 3] = x0, y0, x1, y1
    return bounds


@kernel
def _near(bounds: np.ndarray, x: float, y: float, radius_m: float) -> np.ndarray:
    found, count = np.empty(len(bounds), np.int64), 0
    for line in range(len(bounds)):
        dx = max(bounds[line, 0] - x, x - bounds[line, 2], 0.0)
        dy = max(bounds[line, 1] - y, y - bounds[line, 3], 0.0)
        if dx * dx + dy * dy <= radius_m * radius_m:
            found[count] = line
            count += 1
    return found[:count]


@kernel
def _take(points: np.ndarray, offsets: np.ndarray, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    new_offsets = np.zeros(len(indices) + 1, np.int64)
    for k, line in enumerate(indices):
        new_offsets[k + 1] = new_offsets[k] + offsets[line + 1] - offsets[line]
    taken = np.empty((new_offsets[-1], 2))
    for k, line in enumerate(indices):
        for i in range(offsets[line + 1] - offsets[line]):
            taken[new_offsets[k] + i, 0] = points[offsets[line] + i, 0]
            taken[new_offsets[k] + i, 1] = points[offsets[line] + i, 1]
    return taken, new_offsets


@kernel
def ring_holds(points: np.ndarray, first: int, stop: int, x: float, y: float) -> bool:
    """Even-odd test of a point against the ring points[first:stop]."""
    inside, previous = False, stop - 1
    for i in range(first, stop):
        x0, y0, x1, y1 = points[previous, 0], points[previous, 1], points[i, 0], points[i, 1]
        if (y0 > y) != (y1 > y) and x < x0 + (y - y0) * (x1 - x0) / (y1 - y0):
            inside = not inside
        previous = i
    return inside


@kernel
def _covers(points: np.ndarray, offsets: np.ndarray, bounds: np.ndarray, queries: np.ndarray) -> np.ndarray:
    covered = np.zeros(len(queries), np.bool_)
    for q in range(len(queries)):
        x, y = queries[q, 0], queries[q, 1]
        for ring in range(len(bounds)):
            in_bounds = bounds[ring, 0] <= x <= bounds[ring, 2] and bounds[ring, 1] <= y <= bounds[ring, 3]
            if in_bounds and ring_holds(points, offsets[ring], offsets[ring + 1], x, y):
                covered[q] = True
                break
    return covered
