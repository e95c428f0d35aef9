"""`hardmile generate`: from a planner's failures to verified training samples."""

import hashlib
from dataclasses import asdict
from functools import partial
from typing import Any

from hardmile.actors.stages import Probe, Render, Resident, Resources, Select, Simulate, Stage
from hardmile.engine.editing.edit_file import read_edit_file
from hardmile.engine.editing.proposals import BuiltInEditor, Editor
from hardmile.engine.planners import Senses
from hardmile.engine.storage import HardmileError

from .config import GenerateConfig, RendererConfig
from .job import Job
from .mine import mining_identity, mining_stage
from .models import RENDERERS, built_in, planner_class, resident_traffic
from .settings import resolve


def generate(**settings: Any) -> dict[str, Any]:
    """Takes the keys of the command line, and returns the summary."""
    return generation_job(resolve(GenerateConfig, settings)).run()


def generation_job(config: GenerateConfig) -> Job:
    declared = Senses.of(planner_class(config.planner.name))
    editor: Editor = read_edit_file(config.edits) if config.edits else BuiltInEditor()
    traffic, traffic_weights = resident_traffic(config.traffic)
    mining, render = mining_stage(config), _render_stage(config.renderer, declared)
    probe = Probe(mining.planner, mining.batch_size, config.seed, resources=mining.resources)
    # A planner without sensors is probed first, so that only the chosen variants are rendered.
    finishing: list[Stage] = [*render, probe, Select()] if declared.sensors else [probe, Select(), *render]
    identity = {
        **mining_identity(config),
        "oversample": config.oversample,
        "traffic": config.traffic.name,
        **({"traffic_weights": traffic_weights} if traffic_weights else {}),
        "renderer": asdict(config.renderer) | {"name": render[0].renderer_name}
        if render
        else {"name": "none"},
        "edits": hashlib.sha256(repr(editor).encode()).hexdigest()[:16] if config.edits else "built-in",
    }
    needs = Resources(gpus=config.traffic.gpus)
    stages = [mining, Simulate(traffic, editor, config.oversample, config.seed, resources=needs), *finishing]
    return Job(
        "generate", config, stages, identity, config.samples, config.samples_per_scene, config.traffic.name
    )


def _render_stage(config: RendererConfig, planner: Senses) -> list[Render]:
    if planner.sensors and config.name in ("auto", "none"):
        raise HardmileError(
            f"the planner reads {', '.join(planner.sensors)}, and an edited scene has no logged pictures. "
            "The only renderer draws schematic frames; pass renderer=layout if the planner should see those"
        )
    if config.name == "none":
        return []
    name = "layout" if config.name == "auto" else config.name
    build = partial(built_in("renderer", name, RENDERERS, "auto", "none"), width=config.width)
    build()  # a wrong setting shows here, before any work
    return [Render(Resident(build), name, max(config.frames, planner.sensor_frames))]
