"""Agents and objects over time."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Self

import numpy as np

from .geometry import rotate, transform


class Category(IntEnum):
    """NAVSIM's classes; the lower-case names are its own. Those after BICYCLE are static."""

    VEHICLE = 0
    PEDESTRIAN = 1
    BICYCLE = 2
    TRAFFIC_CONE = 3
    BARRIER = 4
    CZONE_SIGN = 5
    GENERIC_OBJECT = 6


TYPICAL_SIZE_M = {
    Category.VEHICLE: (4.5, 2.0, 1.6),
    Category.PEDESTRIAN: (0.6, 0.6, 1.75),
    Category.BICYCLE: (1.8, 0.7, 1.7),
    Category.TRAFFIC_CONE: (0.4, 0.4, 0.8),
    Category.BARRIER: (2.0, 0.5, 1.0),
    Category.CZONE_SIGN: (0.5, 1.0, 1.5),
    Category.GENERIC_OBJECT: (1.0, 1.0, 1.0),
}


@dataclass(frozen=True, eq=False)
class Tracks:
    """A agents over T steps of 0.1 s. Poses and velocities are zero where `valid` is not set."""

    ids: tuple[str, ...]
    categories: np.ndarray  # (A,) uint8 of Category
    sizes_m: np.ndarray  # (A, 3) length, width, height
    poses: np.ndarray  # (A, T, 3) box centre x, y, heading
    velocities: np.ndarray  # (A, T, 2) in the frame of the poses
    valid: np.ndarray  # (A, T) bool

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def steps(self) -> int:
        return self.valid.shape[1]

    def speeds(self, agent: int) -> np.ndarray:
        return np.hypot(self.velocities[agent, :, 0], self.velocities[agent, :, 1])

    def take(self, agents: np.ndarray | list[int]) -> Self:
        return type(self)(
            tuple(self.ids[agent] for agent in agents),
            self.categories[agents],
            self.sizes_m[agents],
            self.poses[agents],
            self.velocities[agents],
            self.valid[agents],
        )

    def during(self, first_step: int, steps: int) -> Self:
        """A copy of that span; steps past the end are invalid."""

        def cut(array: np.ndarray) -> np.ndarray:
            known = array[:, first_step : first_step + steps]
            padded = np.zeros((len(array), steps, *array.shape[2:]), array.dtype)
            padded[:, : known.shape[1]] = known
            return padded

        return type(self)(
            self.ids, self.categories, self.sizes_m, cut(self.poses), cut(self.velocities), cut(self.valid)
        )

    def transformed(self, target_from_source: np.ndarray) -> Self:
        poses = transform(target_from_source, self.poses)
        poses[~self.valid] = 0.0
        velocities = rotate(target_from_source[2], self.velocities)
        return type(self)(self.ids, self.categories, self.sizes_m, poses, velocities, self.valid)
