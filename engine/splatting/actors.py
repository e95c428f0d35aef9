"""The logged boxes that become nodes of the scene graph."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from hardmile.engine.scene.conventions import STEP_S
from hardmile.engine.scene.geometry import wrap_angle
from hardmile.engine.scene.scene import Scene
from hardmile.engine.scene.tracks import Category

BOX_MARGIN_M = 0.15  # how far outside its box a part of an actor may lie
_STILL_WITHIN_M, _STANDING_WITHIN_M = 1.0, 0.5  # boxes of things, and of people, wander this much at rest
_STILL_WITHIN_RAD = 0.35


@dataclass(frozen=True, eq=False)
class Actors:
    ids: tuple[str, ...]
    categories: np.ndarray  # (A,)
    sizes_m: np.ndarray  # (A, 3)
    states: np.ndarray  # (A, T, 4) box centre x, y, z and heading
    valid: np.ndarray  # (A, T)
    still: np.ndarray  # (A,)

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def deformable(self) -> np.ndarray:
        riding = (self.categories == Category.BICYCLE) & ~self.still
        return riding | (self.categories == Category.PEDESTRIAN)

    def at(self, time_s: float) -> tuple[np.ndarray, np.ndarray]:
        """Those that are there, and their states (n, 4)."""
        last = self.valid.shape[1] - 1
        nearest = min(max(round(time_s / STEP_S), 0), last)
        offset = time_s / STEP_S - nearest
        other = min(max(nearest + (1 if offset > 0 else -1), 0), last)
        there = np.flatnonzero(self.valid[:, nearest])
        change = (self.states[there, other] - self.states[there, nearest]) * self.valid[there, other, None]
        change[:, 3] = wrap_angle(change[:, 3])
        return there, self.states[there, nearest] + min(abs(offset), 1.0) * change

    def owners(self, points: np.ndarray, time_s: float, among: np.ndarray | None = None) -> np.ndarray:
        """For each point (N, 3 or more), an actor in whose box it lies, or -1. `among` is a mask (A,)."""
        owners, order = np.full(len(points), -1), np.argsort(points[:, 0])
        xs = points[order, 0]
        for actor, (x, y, z, heading) in zip(*self.at(time_s), strict=True):
            if among is None or among[actor]:
                half = self.sizes_m[actor] / 2 + BOX_MARGIN_M
                near = order[slice(*np.searchsorted(xs, x + np.hypot(*half[:2]) * np.array([-1, 1])))]
                dx, dy, dz = (points[near, :3] - (x, y, z)).T
                cos, sin = np.cos(heading), np.sin(heading)
                inside = (half > np.abs([cos * dx + sin * dy, cos * dy - sin * dx, dz]).T).all(axis=1)
                owners[near[inside]] = actor
        return owners

    def in_moving_boxes(self, points: np.ndarray, time_s: float) -> np.ndarray:
        return self.owners(points, time_s, ~self.still) >= 0

    def settled(self, ego: np.ndarray) -> Self:
        """What stands still gets one pose, from when the ego (T, 3) was nearest, and is there throughout."""
        states, valid = self.states.copy(), self.valid | self.still[:, None]
        for actor in np.flatnonzero(self.still):
            own = self.states[actor, self.valid[actor]]
            own[:, 3] = own[0, 3] + wrap_angle(own[:, 3] - own[0, 3])
            apart_m = np.linalg.norm(own[:, :2] - ego[self.valid[actor], :2], axis=1)
            states[actor] = np.median(own[apart_m <= apart_m.min() + 10.0], axis=0)
        return replace(self, states=states, valid=valid)


def logged_actors(scene: Scene, origin: np.ndarray) -> Actors:
    assert scene.sensors is not None
    real = scene.tracks.valid.any(axis=1) & (scene.tracks.sizes_m > 0).all(axis=1)
    others = [agent for agent in np.flatnonzero(real).tolist() if agent != scene.ego]
    tracks = scene.tracks.take(others)
    states = np.insert(tracks.poses, 2, scene.sensors.track_elevations_m[others], axis=2) - [*origin, 0.0]
    states[~tracks.valid] = 0.0
    still = np.zeros(len(tracks), bool)
    for actor, category in enumerate(tracks.categories):
        own = tracks.poses[actor, tracks.valid[actor]]
        within_m = _STANDING_WITHIN_M if category == Category.PEDESTRIAN else _STILL_WITHIN_M
        turns = np.ptp(wrap_angle(own[:, 2] - own[0, 2])) > _STILL_WITHIN_RAD and category == Category.VEHICLE
        still[actor] = np.ptp(own[:, :2], axis=0).max() < within_m and not turns
    return Actors(tracks.ids, tracks.categories, tracks.sizes_m, states, tracks.valid, still)
