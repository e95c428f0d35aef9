"""`hardmile demo`: the whole job on the generated sample town."""

from typing import Any

from hardmile.engine.logs import write_scenes
from hardmile.engine.storage import Folder
from hardmile.engine.town import make_town_scene

from .config import DemoConfig
from .generate import generation_job
from .progress import say
from .settings import resolve


def demo(**settings: Any) -> dict[str, Any]:
    """Takes the keys of the command line, and returns the summary."""
    config = resolve(DemoConfig, settings)
    job = generation_job(config)
    town = Folder.at(config.out) / "town" / f"seed-{config.seed}"
    say(f"Building {config.town_scenes} scenes of the sample town. A first run also compiles, for a minute.")
    for index in range(config.town_scenes):
        if not town.has(name := f"{index:04d}.parquet"):
            write_scenes(town, name, [make_town_scene(config.seed, index)])
    config.logs = str(town)
    return job.run()
