"""Gives a town scene the camera images and LiDAR sweeps of a real log."""

import copy
import io
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Self

import numpy as np
from PIL import Image

from hardmile.engine.logs.rigid import level_transform
from hardmile.engine.rendering import resized_camera, scaled_camera, standard_rig
from hardmile.engine.rendering.figures import Colour, figure
from hardmile.engine.rendering.palette import AGENT_RAMPS
from hardmile.engine.rendering.solids import INSTANCE, LENGTH, RAMP, X, Y, Z
from hardmile.engine.rendering.views import BEAM_ELEVATIONS_RAD, CameraView, LidarView
from hardmile.engine.scene.conventions import POSE_STRIDE, STEP_S
from hardmile.engine.scene.geometry import invert, rear_axle_from_center, transform
from hardmile.engine.scene.scene import Scene
from hardmile.engine.scene.sensors import Camera, Rig, SensorFile, SensorLog
from hardmile.engine.scene.tracks import Tracks
from hardmile.engine.storage import Folder, HardmileError, Location

from .scenery import MATERIAL, RED, Material, footprints, ground_of, props_of
from .shading import noise_tile, shade, shadow_map, sky_dome


def photographed(scene: Scene, folder: Location, width: int = 400) -> Scene:
    """The scene with a picture from each standard camera and a sweep at every keyframe, kept in `folder`."""
    studio, home, files = Studio(scene, width), Folder.at(folder), []
    for step in range(0, scene.tracks.steps, POSE_STRIDE):
        moment, contents = Moment(studio, step), []
        for number, camera in enumerate(studio.rig.cameras):
            jpeg = io.BytesIO()
            moment.picture(number).save(jpeg, "JPEG", quality=95, subsampling=0)
            contents.append((camera.name, "jpg", jpeg.getvalue()))
        contents.append((studio.rig.lidars[0].name, "bin", moment.sweep().astype("<f4").tobytes()))
        for sensor, suffix, content in contents:
            name = f"{scene.id}-{step:04d}-{sensor}.{suffix}"
            with home.publish(name) as stream:
                stream.write(content)
            files.append(SensorFile(sensor, step, step * STEP_S, str(home / name), moment.world_from_ego))
    elevations_m = np.repeat(scene.tracks.sizes_m[:, 2:] / 2, scene.tracks.steps, axis=1)
    return replace(scene, sensors=SensorLog(studio.rig, tuple(files), elevations_m))


class Studio:
    """A scene's sensors, and everything before them that stays still."""

    samples = 3  # along each side of a pixel
    shadow_px = 1024  # a power of two

    def __init__(self, scene: Scene, width: int) -> None:
        if width < 1:
            raise HardmileError(f"the picture width is {width}; give 1 pixel or more, such as 400")
        rig = standard_rig()
        self.scene = scene
        self.rig = replace(rig, cameras=tuple(scaled_camera(camera, width) for camera in rig.cameras))
        self.cameras = [
            CameraView(scaled_camera(camera, self.samples * width)) for camera in self.rig.cameras
        ]
        self.lidar = LidarView(rig.lidars[0])
        self.layers, self.scenery = ground_of(scene), props_of(scene)
        self.figures = [self._figure(agent, None) for agent in range(len(scene.tracks))]

    def restaged(self, agents: Tracks, cameras: Sequence[Camera], paints: Mapping[str, Colour]) -> Self:
        """The same streets with other agents and no ego, drawn more roughly, for small pictures."""
        other = copy.copy(self)
        other.scene, other.rig = replace(self.scene, tracks=agents, ego=-1), Rig(tuple(cameras))
        other.samples, other.shadow_px = 2, 512
        other.cameras = [CameraView(resized_camera(c, 2 * c.width, 2 * c.height)) for c in cameras]
        other.figures = [other._figure(agent, paints.get(name)) for agent, name in enumerate(agents.ids)]
        return other

    def _figure(self, agent: int, paint: Colour | None) -> np.ndarray:
        """Its parts as props in its own frame."""
        tracks = self.scene.tracks
        category, size_m = tracks.categories[agent], tracks.sizes_m[agent]
        centres, sizes_m, colours = np.hsplit(figure(category, size_m, tracks.ids[agent], paint), 3)
        props = np.zeros((len(centres), MATERIAL + 1))
        props[:, [X, Y, Z]], props[:, LENGTH:RAMP] = centres + np.array([0.0, 0.0, size_m[2] / 2]), sizes_m
        props[:, RAMP], props[:, RED:MATERIAL] = AGENT_RAMPS[category], colours
        props[:, MATERIAL] = Material.PLAIN
        return props


class Moment:
    """What the sensors see at one step, from the ego or from another `pose` of the rear axle."""

    def __init__(self, studio: Studio, step: int, pose: np.ndarray | None = None) -> None:
        tracks, ego = studio.scene.tracks, studio.scene.ego
        pose = rear_axle_from_center(tracks.poses[ego, step]) if pose is None else pose
        shown = [agent for agent in np.flatnonzero(tracks.valid[:, step]) if agent != ego]
        agents = [transform(tracks.poses[agent, step], studio.figures[agent]) for agent in shown]
        self.world_from_ego = level_transform(pose, 0.0)
        self._studio = studio
        self._props = np.concatenate([studio.scenery, *agents])
        self._props[:, INSTANCE] = 1 + np.arange(len(self._props))
        bodies = footprints(tracks.poses[shown, step], tracks.sizes_m[shown, :2])
        self._shadows = shadow_map(pose[:2], studio.scenery, bodies, studio.shadow_px)
        self._in_view = (
            [layer.near(pose) for layer in studio.layers],
            np.linalg.inv(self.world_from_ego)[np.ix_([0, 1, 3], [0, 1, 3])],
            transform(invert(pose), self._props),
        )

    def picture(self, camera: int) -> Image.Image:
        view, turn = self._studio.cameras[camera], self.world_from_ego[:3, :3]
        rays, origin = turn @ view.ray_from_pixel, turn @ view.origin + self.world_from_ego[:3, 3]
        samples = shade(
            *view.cast(*self._in_view), rays, origin, self._props, *self._shadows, noise_tile(), sky_dome()
        )
        return Image.fromarray(samples).reduce(self._studio.samples)

    def depth_m(self, camera: int) -> np.ndarray:
        """(H, W): the true camera z of that picture; 0 for the sky."""
        return CameraView(self._studio.rig.cameras[camera]).cast(*self._in_view)[1] / 100

    def sweep(self) -> np.ndarray:
        """(N, 5) x, y, z, intensity from 0 to 255 and ring, as nuScenes stores them."""
        points = self._studio.lidar.render(*self._in_view, 0.0).points
        elevations_rad = np.arctan2(points[:, 2], np.hypot(points[:, 0], points[:, 1]))
        rings = np.interp(elevations_rad, BEAM_ELEVATIONS_RAD, np.arange(len(BEAM_ELEVATIONS_RAD)))
        return np.column_stack([points[:, :3], np.rint(255 * points[:, 3]), np.rint(rings)])
