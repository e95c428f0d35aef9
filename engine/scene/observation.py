"""What a planner sees: the past, the route and the sensors that it declares."""

from dataclasses import dataclass, field

import numpy as np

from .road_map import Lights, RoadMap
from .route import Route
from .sensors import SensorFrames
from .tracks import Tracks


@dataclass(frozen=True, eq=False)
class Observation:
    """All in the ego frame: the rear axle now, x forward, y left. Time runs over 16 steps, -1.5 s to now."""

    world_from_ego: np.ndarray  # (3,)
    ego_history: np.ndarray  # (16, 7) rear-axle x, y, heading; body-frame vx, vy, ax, ay
    driving_command: str  # "left", "straight" or "right"
    agents: Tracks  # without the ego
    map: RoadMap
    lights: Lights
    route: Route
    frames: SensorFrames = field(default_factory=SensorFrames)

    @property
    def ego(self) -> np.ndarray:
        """(7,) the ego's state now."""
        return self.ego_history[-1]
