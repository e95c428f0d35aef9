"""The layout renderer: control frames, depth, instance ids and LiDAR from the map and boxes alone."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from hardmile.engine.scene.geometry import invert, transform
from hardmile.engine.scene.road_map import Lights
from hardmile.engine.scene.scene import Scene
from hardmile.engine.scene.sensors import CameraFrame, LidarFrame, SensorFrames
from hardmile.engine.scene.tracks import Tracks
from hardmile.engine.storage import HardmileError

from .ground import Layer, ground_layers, light_head_pose
from .palette import AGENT_RAMPS, LIGHT_RAMPS
from .rigs import rig_for, scaled_camera
from .views import CameraView, LidarView

_LIGHT_HEAD_M = (4.5, 0.3, 0.6, 1.0)  # height of its centre, length, width, height


@dataclass(frozen=True)
class LayoutRenderer:
    width: int = 400  # pixels along each picture's longer side

    def __post_init__(self) -> None:
        if self.width < 1:
            raise HardmileError(f"the picture width is {self.width}; give 1 pixel or more, such as 400")

    def open(self, scene: Scene) -> "LayoutSceneRenderer":
        return LayoutSceneRenderer(scene, self.width)


class LayoutSceneRenderer:
    def __init__(self, scene: Scene, width: int) -> None:
        rig = rig_for(scene)
        self._map = scene.map
        self._layers = ground_layers(scene)
        self._cameras = [CameraView(scaled_camera(camera, width)) for camera in rig.cameras]
        self._lidars = [LidarView(lidar) for lidar in rig.lidars]

    def render(
        self, agents: Tracks, lights: Lights, world_from_ego: np.ndarray, times_s: Sequence[float]
    ) -> SensorFrames:
        """Frames in order of time, then in the rig's order. `lights.lanes` index the scene's whole map."""
        cameras: list[CameraFrame] = []
        lidars: list[LidarFrame] = []
        for in_view, time_s in zip(self.arranged(agents, lights, world_from_ego), times_s, strict=True):
            cameras += [view.render(*in_view, float(time_s)) for view in self._cameras]
            lidars += [view.render(*in_view, float(time_s)) for view in self._lidars]
        return SensorFrames(tuple(cameras), tuple(lidars))

    def arranged(
        self, agents: Tracks, lights: Lights, world_from_ego: np.ndarray
    ) -> Iterator[tuple[list[Layer], np.ndarray, np.ndarray]]:
        """For each frame, what `CameraView.cast` takes."""
        heads = np.array([light_head_pose(self._map, lane) for lane in lights.lanes.tolist()]).reshape(-1, 3)
        for step, pose in enumerate(world_from_ego):
            ego_from_world = invert(pose)
            solids = np.concatenate([_agent_solids(agents, step), _light_solids(lights, heads, step)])
            layers = [near for layer in self._layers if len((near := layer.near(pose)).shapes)]
            x, y, heading = ego_from_world
            cos, sin = math.cos(heading), math.sin(heading)
            matrix = np.array([[cos, -sin, x], [sin, cos, y], [0.0, 0.0, 1.0]])
            yield layers, matrix, transform(ego_from_world, solids)


def _agent_solids(agents: Tracks, step: int) -> np.ndarray:
    shown = np.flatnonzero(agents.valid[:, step] & (agents.sizes_m > 0).all(axis=1))
    sizes_m, ramps = agents.sizes_m[shown], AGENT_RAMPS[agents.categories[shown]]
    return np.column_stack([agents.poses[shown, step], sizes_m[:, 2] / 2, sizes_m, ramps, shown + 1])


def _light_solids(lights: Lights, heads: np.ndarray, step: int) -> np.ndarray:
    ramps = LIGHT_RAMPS[lights.during(step, 1).states[:, 0]]
    return np.column_stack([heads, np.tile(_LIGHT_HEAD_M, (len(heads), 1)), ramps, np.zeros(len(heads))])
