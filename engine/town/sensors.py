"""Gives a town scene the camera images and LiDAR sweeps of a real log."""

import io
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from hardmile.engine.logs.rigid import level_transform
from hardmile.engine.rendering import scaled_camera, standard_rig
from hardmile.engine.rendering.figures import figure
from hardmile.engine.rendering.palette import AGENT_RAMPS
from hardmile.engine.rendering.solids import INSTANCE, LENGTH, RAMP, X, Y, Z
from hardmile.engine.rendering.views import BEAM_ELEVATIONS_RAD, CameraView, LidarView
from hardmile.engine.scene.conventions import POSE_STRIDE, STEP_S
from hardmile.engine.scene.geometry import invert, rear_axle_from_center, transform
from hardmile.engine.scene.scene import Scene
from hardmile.engine.scene.sensors import SensorFile, SensorLog
from hardmile.engine.storage import Folder, HardmileError

from .scenery import MATERIAL, RED, Material, footprints, ground_of, props_of
from .shading import noise_tile, shade, shadow_map, sky_dome

_SAMPLES = 3  # along each side of a pixel


def photographed(scene: Scene, folder: Path, width: int = 400) -> Scene:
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

    def __init__(self, scene: Scene, width: int) -> None:
        if width < 1:
            raise HardmileError(f"the picture width is {width}; give 1 pixel or more, such as 400")
        rig = standard_rig()
        self.scene = scene
        self.rig = replace(rig, cameras=tuple(scaled_camera(camera, width) for camera in rig.cameras))
        self.cameras = [CameraView(scaled_camera(camera, _SAMPLES * width)) for camera in self.rig.cameras]
        self.lidar = LidarView(rig.lidars[0])
        self.layers, self.scenery = ground_of(scene), props_of(scene)
        self.figures = [self._figure(agent) for agent in range(len(scene.tracks))]

    def _figure(self, agent: int) -> np.ndarray:
        """Its parts as props in its own frame."""
        tracks = self.scene.tracks
        category, size_m = tracks.categories[agent], tracks.sizes_m[agent]
        centres, sizes_m, colours = np.hsplit(figure(category, size_m, tracks.ids[agent]), 3)
        props = np.zeros((len(centres), MATERIAL + 1))
        props[:, [X, Y, Z]], props[:, LENGTH:RAMP] = centres + np.array([0.0, 0.0, size_m[2] / 2]), sizes_m
        props[:, RAMP], props[:, RED:MATERIAL] = AGENT_RAMPS[category], colours
        props[:, MATERIAL] = Material.PLAIN
        return props


class Moment:
    """What the sensors see at one step."""

    def __init__(self, studio: Studio, step: int) -> None:
        tracks, ego = studio.scene.tracks, studio.scene.ego
        pose = rear_axle_from_center(tracks.poses[ego, step])
        shown = [agent for agent in np.flatnonzero(tracks.valid[:, step]) if agent != ego]
        agents = [transform(tracks.poses[agent, step], studio.figures[agent]) for agent in shown]
        self.world_from_ego = level_transform(pose, 0.0)
        self._studio = studio
        self._props = np.concatenate([studio.scenery, *agents])
        self._props[:, INSTANCE] = 1 + np.arange(len(self._props))
        bodies = footprints(tracks.poses[shown, step], tracks.sizes_m[shown, :2])
        self._shadows = shadow_map(pose[:2], studio.scenery, bodies)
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
        return Image.fromarray(samples).reduce(_SAMPLES)

    def depth_m(self, camera: int) -> np.ndarray:
        """(H, W): the true camera z of that picture; 0 for the sky."""
        return CameraView(self._studio.rig.cameras[camera]).cast(*self._in_view)[1] / 100

    def sweep(self) -> np.ndarray:
        """(N, 5) x, y, z, intensity from 0 to 255 and ring, as nuScenes stores them."""
        points = self._studio.lidar.render(*self._in_view, 0.0).points
        elevations_rad = np.arctan2(points[:, 2], np.hypot(points[:, 0], points[:, 1]))
        rings = np.interp(elevations_rad, BEAM_ELEVATIONS_RAD, np.arange(len(BEAM_ELEVATIONS_RAD)))
        return np.column_stack([points[:, :3], np.rint(255 * points[:, 3]), np.rint(rings)])
