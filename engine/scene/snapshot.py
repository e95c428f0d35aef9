"""One moment of a scene as one ego meets it. Logged windows and generated samples are both this."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from .conventions import FUTURE_STEPS, HISTORY_STEPS, SNAPSHOT_STEPS, STEP_S
from .ego_status import ego_states
from .geometry import invert, rear_axle_from_center, transform
from .observation import Observation
from .polylines import Polylines
from .road_map import Light, Lights, RoadMap
from .route import Route, driving_command
from .scene import Scene
from .sensors import SensorFrames
from .tracks import Category, Tracks

NOW = HISTORY_STEPS  # the present's index on a snapshot's time axis

_RADIUS_M = 100.0
_VELOCITY_STEPS = 3
_TYPE_NAMES = [category.name.lower() for category in Category]


def as_stored(values: np.ndarray) -> np.ndarray:
    """Rounds to the shards' float32, so that what is verified is exactly what a reader gets."""
    return values.astype(np.float32).astype(np.float64)


@dataclass(frozen=True, eq=False)
class Snapshot:
    """All in the ego frame. Agents and lights run over 66 steps, from -1.5 s to +5 s."""

    world_from_ego: np.ndarray  # (3,)
    ego_history: np.ndarray  # (16, 7) rear-axle x, y, heading; body-frame vx, vy, ax, ay
    driving_command: str
    agents: Tracks  # without the ego
    map: RoadMap
    lights: Lights
    route: Route

    def with_agents(self, tracks: Tracks, ego: int) -> Self:
        """The same moment with other futures, from 66 steps of world-frame tracks."""
        return replace(self, agents=_agents_around(tracks, ego, self.world_from_ego, self.ego_history))

    def scoring_objects(self) -> dict[str, Any]:
        agents = self.agents
        boxes = np.empty((len(agents), FUTURE_STEPS + 1, 5))
        boxes[..., :3], boxes[..., 3:] = agents.poses[:, NOW:], agents.sizes_m[:, None, :2]
        return {
            "boxes": boxes,
            "velocities": agents.velocities[:, NOW:].copy(),
            "valid": agents.valid[:, NOW:].copy(),
            "types": [_TYPE_NAMES[category] for category in agents.categories.tolist()],
            "red": self.lights.states[:, NOW:] == Light.RED,
        }

    def scoring_scene(self) -> dict[str, Any]:
        """The keyword arguments of `PdmScorer`."""
        return {
            "ego": self.ego_history[-1],
            **self.scoring_objects(),
            **scoring_road(self.map, self.route),
            "red_lanes": self.lights.lanes,
        }

    def observation(self, frames: SensorFrames | None = None) -> Observation:
        """The part that a planner may see. It shares no memory with the future."""
        past = self.agents.during(0, NOW + 1)
        past = past.take(_within(past, np.zeros(2), _radius_m(self.ego_history)))
        return Observation(
            self.world_from_ego,
            self.ego_history,
            self.driving_command,
            replace(past, velocities=_velocities_from_the_past(past)),
            self.map,
            self.lights.during(0, NOW + 1),
            self.route,
            frames or SensorFrames(),
        )


def scoring_road(road_map: RoadMap, route: Route) -> dict[str, Any]:
    return {
        "drivable": road_map.drivable,
        "lanes": road_map.outlines,
        "intersections": road_map.intersections,
        "route_lanes": route.corridor,
        "centerline": route.centerline,
        "speed_limit": route.speed_limit_mps,
    }


def take_snapshot(scene: Scene, present_step: int, tracks: Tracks, ego: int, route: Route) -> Snapshot:
    """`tracks` are 66 world-frame steps, logged or edited, around the scene's `present_step`."""
    axle = rear_axle_from_center(tracks.poses[ego, : NOW + 1])
    world_from_ego, ego_from_world = axle[-1], invert(axle[-1])
    history = transform(ego_from_world, axle)
    history[-1] = 0.0
    ego_history = as_stored(ego_states(history))

    local_map, new_index = scene.map.around(world_from_ego, _radius_m(ego_history))
    local_map = local_map.transformed(ego_from_world)
    local_route = route.in_part(new_index, ego_from_world)
    lines = [value.points for value in vars(local_map).values() if isinstance(value, Polylines)]
    for points in (*lines, local_route.centerline):
        points[:] = as_stored(points)
    return Snapshot(
        world_from_ego,
        ego_history,
        driving_command(local_route),
        _agents_around(tracks, ego, world_from_ego, ego_history),
        local_map,
        scene.lights.during(present_step - HISTORY_STEPS, SNAPSHOT_STEPS).renumbered(new_index),
        local_route,
    )


def _radius_m(ego_history: np.ndarray) -> float:
    return max(_RADIUS_M, ego_history[-1, 3] * FUTURE_STEPS * STEP_S + 30.0)


def _within(tracks: Tracks, point: np.ndarray, radius_m: float) -> np.ndarray:
    squared = (tracks.poses[..., 0] - point[0]) ** 2 + (tracks.poses[..., 1] - point[1]) ** 2
    return np.flatnonzero(((squared <= radius_m**2) & tracks.valid).any(axis=1))


def _agents_around(tracks: Tracks, ego: int, world_from_ego: np.ndarray, ego_history: np.ndarray) -> Tracks:
    near = _within(tracks, world_from_ego, _radius_m(ego_history))
    near = near[near != ego]
    # Nearest first, so that an agent's place in the list does not tell that it was added.
    distances_m = np.hypot(*(tracks.poses[near, NOW, :2] - world_from_ego[:2]).T)
    near = near[np.argsort(np.where(tracks.valid[near, NOW], distances_m, np.inf), kind="stable")]
    local = tracks.take(near).transformed(invert(world_from_ego))
    rounded = {name: as_stored(getattr(local, name)) for name in ("sizes_m", "poses", "velocities")}
    return Tracks(local.ids, local.categories, valid=local.valid, **rounded)


def _velocities_from_the_past(past: Tracks) -> np.ndarray:
    """Backward differences over up to 0.3 s. A first sighting has no velocity."""
    velocities = np.zeros_like(past.velocities)
    for lag in range(1, _VELOCITY_STEPS + 1):
        known = past.valid[:, lag:] & past.valid[:, :-lag]
        moved = (past.poses[:, lag:, :2] - past.poses[:, :-lag, :2]) / (lag * STEP_S)
        np.copyto(velocities[:, lag:], moved, where=known[..., None])
    return velocities
