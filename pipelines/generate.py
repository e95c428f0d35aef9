"""`hardmile generate`: from a planner's failures to verified training samples."""

import hashlib
from typing import Any

from hardmile.actors.stages import Needs, Probe, Select, Simulate
from hardmile.engine.editing.edit_file import read_edit_file
from hardmile.engine.editing.proposals import BuiltInEditor
from hardmile.engine.planners import Senses

from .config import GenerateConfig
from .job import Job
from .mine import mining_identity, mining_stage
from .models import planner_class, resident_traffic
from .renderers import plan_rendering
from .settings import resolve


def generate(**settings: Any) -> dict[str, Any]:
    """Takes the keys of the command line, and returns the summary."""
    return generation_job(resolve(GenerateConfig, settings)).run()


def generation_job(config: GenerateConfig) -> Job:
    declared = Senses.of(planner_class(config.planner.name))
    templates = read_edit_file(config.edits) if config.edits else None
    traffic, traffic_weights = resident_traffic(config.traffic)
    mining, rendering = (
        mining_stage(config),
        plan_rendering(config, declared, bool(templates and templates.has_images)),
    )
    share = config.renderer.unedited_share
    simulate = Simulate(
        traffic,
        templates or BuiltInEditor(),
        config.oversample,
        config.seed,
        rendering.bounds,
        share,
        needs=Needs("traffic", config.traffic.gpus),
    )
    choosing = [
        Probe(mining.planner, mining.batch_size, config.seed, needs=mining.needs),
        Select(share),
    ]
    # A planner without sensors is probed first, so that only the chosen variants get frames.
    finishing = [*rendering.frames, *choosing] if declared.sensors else [*choosing, *rendering.frames]
    identity = {
        **mining_identity(config),
        "oversample": config.oversample,
        "traffic": config.traffic.name,
        **({"traffic_weights": traffic_weights} if traffic_weights else {}),
        "renderer": rendering.identity,
        "edits": hashlib.sha256(templates.meaning().encode()).hexdigest()[:16] if templates else "built-in",
    }
    return Job(
        "generate",
        config,
        [*rendering.checks, mining, simulate, *rendering.splats, *finishing],
        identity,
        config.samples,
        config.samples_per_scene,
        config.traffic.name,
        rendering.most_per_unit,
        rendering.served,
    )
