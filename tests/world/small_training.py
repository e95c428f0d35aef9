"""A world model's training at the smallest size, and logs for it."""

from dataclasses import replace
from functools import partial

import numpy as np
from PIL import Image

from hardmile.engine.logs import write_scenes
from hardmile.engine.logs.rigid import level_transform
from hardmile.engine.rendering import resized_camera, standard_rig
from hardmile.engine.scene.geometry import rear_axle_from_center
from hardmile.engine.scene.sensors import Rig, SensorFile, SensorLog
from hardmile.engine.storage import Folder
from hardmile.engine.town import make_town_scene
from hardmile.engine.world_model.clips import Shape
from hardmile.engine.world_model.codec import CodecShape
from hardmile.engine.world_model.feed import Bucket
from hardmile.engine.world_model.network import Architecture
from hardmile.engine.world_model.presets import TINY_TUNING, Stage
from hardmile.engine.world_model.recipe import untrained
from hardmile.engine.world_model.training_run import Plan


def small_preset(vae_steps=2, flow_steps=4):
    buckets = (Bucket(Shape(1, 2, 16, 32), 1, uses=2), Bucket(Shape(2, 2, 16, 32), 1))
    return replace(
        TINY_TUNING,
        architecture=Architecture(
            heads=2, head_width=32, layers=1, ffn_width=32, text_width=8, time_width=16
        ),
        codec=CodecShape(4, (1, 1, 1, 1), 1),
        vae=Stage(vae_steps, buckets[:1], 1e-3, 1e-3, 1),
        flow=Stage(flow_steps, buckets, 3e-3, 6e-3, 1),
        crop_px=16,
    )


def pictured_logs(folder):
    """Scenes of 2 s: one with two cameras at 5 Hz, one without pictures, one with a damaged picture."""
    scene = make_town_scene(0, 0)
    scene = replace(scene, tracks=scene.tracks.during(0, 20), lights=scene.lights.during(0, 20))
    rig = Rig(tuple(resized_camera(camera, 32, 16) for camera in standard_rig().cameras[:2]))
    path, files = rear_axle_from_center(scene.tracks.poses[scene.ego]), []
    for step in range(0, 20, 2):
        for camera in rig.cameras:
            file = folder / f"{camera.name}-{step}.jpg"
            Image.fromarray(np.full((16, 32, 3), (10 * step, 90, 200), np.uint8)).save(file)
            files.append(
                SensorFile(camera.name, step, step / 10, str(file), level_transform(path[step], 0.0))
            )
    (folder / "cut.jpg").write_bytes(file.read_bytes()[:100])
    whole = SensorLog(rig, tuple(files), np.zeros(scene.tracks.valid.shape))
    damaged = replace(whole, files=(*files[:-1], replace(files[-1], path=str(folder / "cut.jpg"))))
    scenes = [
        replace(scene, id=name, sensors=each)
        for name, each in zip("abc", (whole, None, damaged), strict=True)
    ]
    write_scenes(Folder.at(folder / "store"), "0.parquet", scenes)
    return folder / "store"


def small_plan(**steps):
    preset = small_preset(**steps)
    return Plan("tiny", preset, partial(untrained, preset, 0), None, "", 0)
