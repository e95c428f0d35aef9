"""`hardmile reconstruct`: each log with pictures as a scene graph of 3D Gaussians."""

from typing import Any

from hardmile.actors.splat_stages import ReconstructAndExport, RequirePictures
from hardmile.actors.stages import Needs

from .config import ReconstructConfig
from .job import Job
from .renderers import resident_splats
from .settings import resolve

_DECIDING = ("width", "passes", "holdout_every", "seed", "road", "lidar", "appearance")


def reconstruct(**settings: Any) -> dict[str, Any]:
    """Takes the keys of the command line, and returns the summary."""
    return reconstruction_job(resolve(ReconstructConfig, settings)).run()


def reconstruction_job(config: ReconstructConfig) -> Job:
    identity = {key: getattr(config, key) for key in _DECIDING}
    renderer, needs = resident_splats(config, identity, config.gpus), Needs("renderer", config.gpus)
    stages = [RequirePictures(needs=needs), ReconstructAndExport(renderer, needs=needs)]
    return Job("reconstruct", config, stages, identity)
