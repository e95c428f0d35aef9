"""The objects that a plan is scored against: logged or simulated ones, and PDM-Closed's forecast."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from hardmile.engine.scene.compiled import kernel
from hardmile.engine.scene.conventions import FUTURE_STEPS, STEP_S
from hardmile.engine.scene.tracks import Category

from .arguments import indices, shaped_array
from .rectangles import ego_rectangle, object_rectangle, within

Types = Sequence[str] | Sequence[int] | np.ndarray

OBJECT_STEPS = FUTURE_STEPS + 1
FORECAST_STRIDE = 2  # PDM-Closed samples its forecast at 5 Hz and holds it
FIRST_STATIC = int(Category.TRAFFIC_CONE)

_CATEGORIES = {category.name.lower(): int(category) for category in Category}
_FORECAST_RADIUS_M = 100.0
_FORECAST_COUNTS = np.array([50, 25, 10, 50])  # vehicles, pedestrians, bicycles, static objects


@dataclass(frozen=True, eq=False)
class Objects:
    boxes: np.ndarray  # (A, 51, 5)
    valid: np.ndarray  # (A, 51) bool
    velocities: np.ndarray  # (A, 2) at the first sighting, which is all that NAVSIM reads; 0 if static
    categories: np.ndarray  # (A,) int64 of Category

    @classmethod
    def checked(
        cls,
        boxes: ArrayLike,
        velocities: ArrayLike,
        valid: ArrayLike,
        types: Types,
        steps: int = OBJECT_STEPS,
    ) -> Self:
        box_array = shaped_array("boxes", boxes, np.float64, "A", steps, 5)
        count = len(box_array)
        velocity_array = shaped_array("velocities", velocities, np.float64, count, steps, 2)
        mask = shaped_array("valid", valid, np.bool_, count, steps)
        categories = _categories(types)
        if len(categories) != count:
            raise ValueError(f"types has {len(categories)} entries, but boxes has {count} objects")
        first_velocities, broken = _first_velocities(box_array, velocity_array, mask, categories)
        if broken >= 0:
            raise ValueError(f"object {broken} has a box or velocity that is not finite; mark it not valid")
        return cls(box_array, mask, first_velocities, categories)

    def present(self) -> np.ndarray:
        """(P, 8): the box, velocity and category of each object at step 0."""
        return _present(self.boxes, self.valid, self.velocities, self.categories)

    def without_touching(self, ego: np.ndarray) -> Self:
        """Hides the objects that overlap the ego at step 0."""
        touching = self.valid[:, 0] & _touching(ego, self.boxes)
        return replace(self, valid=self.valid & ~touching[:, None])


def forecast(ego: np.ndarray, present: np.ndarray) -> Objects:
    """What PDM-Closed expects of the nearest objects: each keeps its speed along its heading."""
    center = ego_rectangle(ego[0], ego[1], ego[2])
    distances_m = np.hypot(present[:, 0] - center[0], present[:, 1] - center[1])
    order = np.argsort(distances_m, kind="stable")
    nearest = present[order[distances_m[order] <= _FORECAST_RADIUS_M]]
    kept = nearest[_within_counts(nearest) & ~_touching(ego, nearest.reshape(-1, 1, 8))]
    valid = np.ones((len(kept), OBJECT_STEPS), np.bool_)
    return Objects(_extrapolate(kept), valid, np.ascontiguousarray(kept[:, 5:7]), kept[:, 7].astype(np.int64))


def _categories(types: Types) -> np.ndarray:
    if len(types) and isinstance(types[0], str):
        try:
            return np.array([_CATEGORIES[str(name)] for name in types], np.int64)
        except KeyError as error:
            raise ValueError(f"types holds {error}, but must hold only {', '.join(_CATEGORIES)}") from error
    return indices("types", types, len(_CATEGORIES), "categories")


@kernel
def _first_velocities(
    boxes: np.ndarray, velocities: np.ndarray, valid: np.ndarray, categories: np.ndarray
) -> tuple[np.ndarray, int]:
    """Also the last object with a value that counts and is not finite, or -1."""
    first, broken = np.zeros((len(boxes), 2)), -1
    for a in range(len(boxes)):
        wanted, total = categories[a] < FIRST_STATIC, 0.0
        for t in range(boxes.shape[1]):
            if valid[a, t]:
                total += boxes[a, t, 0] + boxes[a, t, 1] + boxes[a, t, 2] + boxes[a, t, 3] + boxes[a, t, 4]
                if wanted:
                    first[a, 0], first[a, 1], wanted = velocities[a, t, 0], velocities[a, t, 1], False
        if not math.isfinite(total + first[a, 0] + first[a, 1]):
            broken = a
    return first, broken


@kernel
def _present(
    boxes: np.ndarray, valid: np.ndarray, velocities: np.ndarray, categories: np.ndarray
) -> np.ndarray:
    rows, count = np.empty((len(boxes), 8)), 0
    for a in range(len(boxes)):
        if valid[a, 0]:
            for column in range(5):
                rows[count, column] = boxes[a, 0, column]
            rows[count, 5], rows[count, 6], rows[count, 7] = velocities[a, 0], velocities[a, 1], categories[a]
            count += 1
    return rows[:count]


@kernel
def _touching(ego: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    body, touching = ego_rectangle(ego[0], ego[1], ego[2]), np.zeros(len(boxes), np.bool_)
    for a in range(len(boxes)):
        touching[a] = within(body, object_rectangle(boxes, a, np.int64(0)), 0.0)  # type: ignore[arg-type]
    return touching


@kernel
def _within_counts(nearest: np.ndarray) -> np.ndarray:
    kept, counts = np.zeros(len(nearest), np.bool_), np.zeros(len(_FORECAST_COUNTS), np.int64)
    for a in range(len(nearest)):
        group = min(int(nearest[a, 7]), FIRST_STATIC)
        counts[group] += 1
        kept[a] = counts[group] <= _FORECAST_COUNTS[group]
    return kept


@kernel
def _extrapolate(present: np.ndarray) -> np.ndarray:
    boxes = np.empty((len(present), OBJECT_STEPS, 5))
    for a in range(len(present)):
        cos, sin, vx, vy = math.cos(present[a, 2]), math.sin(present[a, 2]), present[a, 5], present[a, 6]
        speed_mps = math.hypot(vx, vy) if vx * cos + vy * sin > 0.0 else -math.hypot(vx, vy)
        for t in range(OBJECT_STEPS):
            moved_m = speed_mps * (t - t % FORECAST_STRIDE) * STEP_S
            boxes[a, t, 0], boxes[a, t, 1] = present[a, 0] + moved_m * cos, present[a, 1] + moved_m * sin
            boxes[a, t, 2], boxes[a, t, 3], boxes[a, t, 4] = present[a, 2], present[a, 3], present[a, 4]
    return boxes
