"""What a video should show, in the world: the cameras, the ego's path and the agents."""

from dataclasses import dataclass, field, replace
from itertools import accumulate, combinations, pairwise, product
from typing import Self

import numpy as np

from hardmile.engine.rendering import project_points
from hardmile.engine.scene.geometry import invert, transform
from hardmile.engine.scene.road_map import Lights
from hardmile.engine.scene.sensors import Camera
from hardmile.engine.scene.tracks import Tracks

_NEAR_M = 0.2
_CORNERS = np.array(list(product((-0.5, 0.5), (-0.5, 0.5), (0.0, 1.0))))
BOX_EDGES = np.array([(a, b) for a, b in combinations(_CORNERS, 2) if np.count_nonzero(a != b) == 1])
# Points along the edges, so that a box that reaches behind the camera still has an outline.
_OUTLINE = np.linspace(BOX_EDGES[:, 0], BOX_EDGES[:, 1], 9).reshape(-1, 3)


@dataclass(frozen=True, eq=False)
class Script:
    """F frames from V cameras of one size. `agents` and `lights` hold one step a frame, without the ego."""

    cameras: tuple[Camera, ...]
    world_from_ego: np.ndarray  # (F, 3) the rear axle's pose
    agents: Tracks
    lights: Lights = field(default_factory=Lights)
    logged_mounts: np.ndarray | None = None  # (V, F, 4, 4) ego_from_camera as each logged picture was taken

    @property
    def shape(self) -> tuple[int, int, int, int]:
        """V, F, height and width."""
        return len(self.cameras), len(self.world_from_ego), self.cameras[0].height, self.cameras[0].width

    @property
    def ego_from_camera(self) -> np.ndarray:
        """(V, F, 4, 4)."""
        if self.logged_mounts is not None:
            return self.logged_mounts
        mounts = np.array([camera.ego_from_camera for camera in self.cameras])
        return np.repeat(mounts[:, None], len(self.world_from_ego), axis=1)

    def camera(self, view: int, frame: int) -> Camera:
        if self.logged_mounts is None:
            return self.cameras[view]
        return replace(self.cameras[view], ego_from_camera=self.logged_mounts[view, frame])

    def take(self, frames: np.ndarray) -> Self:
        mounts = None if self.logged_mounts is None else self.logged_mounts[:, frames]
        agents, lights = at_steps(self.agents, self.lights, frames)
        return type(self)(self.cameras, self.world_from_ego[frames], agents, lights, mounts)

    def rectangles(self, agent: int) -> np.ndarray:
        """(V, F, 4) left, top, right and bottom pixel edges of its box in the picture; 0 if absent."""
        views, frames, height, width = self.shape
        found, outline = np.zeros((views, frames, 4), int), _OUTLINE * self.agents.sizes_m[agent]
        for frame in np.flatnonzero(self.agents.valid[agent]):
            pose = transform(invert(self.world_from_ego[frame]), self.agents.poses[agent, frame])
            points = np.column_stack([transform(pose, outline[:, :2]), outline[:, 2]])
            for view in range(views):
                pixels = project_points(self.camera(view, frame), points)
                if len(pixels := pixels[pixels[:, 2] > _NEAR_M, :2]):
                    corners = np.rint([pixels.min(axis=0), pixels.max(axis=0)]).clip(0, (width, height))
                    found[view, frame] = corners.ravel() * (corners[1] > corners[0]).all()
        return found


def steps_along(path: np.ndarray) -> np.ndarray:
    """(N - 1, 3): each of the poses (N, 3), from the one before."""
    return np.array([transform(invert(pose), after) for pose, after in pairwise(path)]).reshape(-1, 3)


def chained(first: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """(N + 1, 3) poses, each of them one of the steps (N, 3) from the one before."""
    return np.array(list(accumulate(steps, transform, initial=first)))


def at_steps(agents: Tracks, lights: Lights, steps: np.ndarray) -> tuple[Tracks, Lights]:
    agents = replace(
        agents,
        poses=agents.poses[:, steps],
        velocities=agents.velocities[:, steps],
        valid=agents.valid[:, steps],
    )
    return agents, Lights(lights.lanes, lights.during(0, int(steps.max()) + 1).states[:, steps])
