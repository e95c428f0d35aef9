"""`hardmile demo`: the whole job on the generated sample town."""

from dataclasses import replace
from typing import Any

import numpy as np

from hardmile.engine.logs import write_scenes
from hardmile.engine.scene.scene import Scene
from hardmile.engine.storage import Folder
from hardmile.engine.town import make_town_scene, photographed

from .config import LEAST_SPLAT_WIDTH, WORLD_RENDERERS, DemoConfig
from .generate import generation_job
from .progress import say
from .settings import resolve

_PICTURED = 1  # the first layout without traffic lights
_PICTURED_STEPS = 101
# A video takes seconds on a CPU, and only the recording vehicle's can start from the log's pictures.
_WORLD_DEFAULTS = {"town_scenes": 4, "samples_per_scene": 5, "stand_ins": False}


def demo(**settings: Any) -> dict[str, Any]:
    """Takes the keys of the command line, and returns the summary."""
    config = resolve(DemoConfig, settings)
    if config.renderer.name in WORLD_RENDERERS:
        config = resolve(DemoConfig, _WORLD_DEFAULTS | settings)
    job = generation_job(config)
    town = Folder.at(config.out) / "town" / f"seed-{config.seed}"
    say(f"Building {config.town_scenes} scenes of the sample town. A first run also compiles, for a minute.")
    for index in range(config.town_scenes):
        if not town.has(name := f"{index:04d}.parquet"):
            scene = make_town_scene(config.seed, index)
            if _gets_pictures(config, index):
                scene = _pictured(scene, town / scene.id, config.renderer.width)
            write_scenes(town, name, [scene])
    config.logs = str(town)
    return job.run()


def _gets_pictures(config: DemoConfig, index: int) -> bool:
    """One scene shows what splatting does, since each takes about a minute."""
    return config.renderer.name in ("splat", "world") or (
        config.renderer.name == "auto" and index == _PICTURED
    )


def _pictured(scene: Scene, folder: Folder, width: int) -> Scene:
    tracks, lights = scene.tracks.during(0, _PICTURED_STEPS), scene.lights.during(0, _PICTURED_STEPS)
    shorter = replace(scene, tracks=tracks.take(np.flatnonzero(tracks.valid.any(axis=1))), lights=lights)
    return photographed(shorter, folder, max(width, LEAST_SPLAT_WIDTH))
