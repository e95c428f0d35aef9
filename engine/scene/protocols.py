"""What joins the parts, so that any planner works with any traffic model and renderer."""

from collections.abc import Sequence
from typing import Literal, Protocol, Self

import numpy as np

from .constraints import RolloutRequest
from .observation import Observation
from .road_map import Lights
from .scene import Scene
from .sensors import SensorFrames
from .tracks import Tracks


class Rollout(Protocol):
    """A batch of B simulations of one scene, all at the same step. Step 0 is each request's first step."""

    @property
    def refusals(self) -> Sequence[str | None]:
        """For each row, why its request is impossible, or None. A refused row must not be read."""

    def step(self, steps: int = 1, ego: np.ndarray | None = None) -> None:
        """Advances every row.

        `ego` (B, steps, 4) pins each ego to box centre x, y, heading and speed in the world frame.
        The others react to it as it unfolds, and do not see ahead. Without it, the model drives the ego.
        """

    def fork(self, rows: Sequence[int]) -> Self:
        """An independent copy of those rows, which may repeat."""

    def tracks(self, row: int) -> Tracks:
        """Every step so far, in the world frame: the scene's tracks in their order, then entering agents."""


class TrafficModel(Protocol):
    def start(self, scene: Scene, requests: Sequence[RolloutRequest]) -> Rollout: ...


class SceneRenderer(Protocol):
    def render(
        self, agents: Tracks, lights: Lights, world_from_ego: np.ndarray, times_s: Sequence[float]
    ) -> SensorFrames:
        """One chunk of N frames from every sensor.

        `agents` (without the ego) and `lights` hold one step for each frame, in the world frame.
        `world_from_ego` (N, 3) is the rear axle's pose, and `times_s` stamps the frames.
        """


class Renderer(Protocol):
    def open(self, scene: Scene) -> SceneRenderer: ...


class Planner(Protocol):
    """docs/planners.md has an example."""

    frame: Literal["ego", "ego_center", "ego_right_forward", "world"]
    horizon_s: float
    step_s: float
    sensors: Sequence[str]

    def plan(self, observations: Sequence[Observation]) -> np.ndarray:
        """(B, horizon_s / step_s, 3) poses, or (..., 2) positions, from one step after the present."""
