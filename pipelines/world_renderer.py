"""From `renderer=world` or `cosmos` to a renderer whose model lives in gangs."""

from functools import partial
from pathlib import Path

from hardmile.actors.serving import ServedModel
from hardmile.actors.world_stages import open_on_rank
from hardmile.engine.planners import Senses
from hardmile.engine.storage import HardmileError, shown
from hardmile.engine.world_model.conventions import Sampling
from hardmile.engine.world_model.loading import require_extra, weights_identity
from hardmile.engine.world_model.renderer import WorldRenderer

from .config import GenerateConfig, RendererConfig
from .models import absolute
from .progress import say

_PUBLISHED = ("composia", "cosmos")


def served_renderer(config: GenerateConfig, planner: Senses) -> tuple[WorldRenderer, ServedModel, str]:
    """With its model, and its weights as samples name them: any built-in name, and then their digest."""
    own = config.renderer
    if lidars := [name for name in planner.sensors if "lidar" in name.casefold()]:
        raise HardmileError(
            f"the planner reads {', '.join(lidars)}, and a world model makes no LiDAR; pass renderer=splat"
        )
    require_extra(*["deepspeed"] * (own.ranks > 1))
    name, weights = _weights(own)
    digest = weights_identity(weights)
    if name in _PUBLISHED and not own.gpus:
        say(f"{name} will run on one CPU core for each rank, which is very slow; renderer.gpus=1 uses GPUs.")
    # Only `tiny` is known to fit into memory once for each core.
    gangs = own.gangs or (None if own.gpus or name == "tiny" else 1)
    served = ServedModel(partial(open_on_rank, weights, digest), own.ranks, gangs, own.gpus, own.deadline_s)
    sampling = Sampling(own.steps, own.guidance, caching=own.caching)
    renderer = WorldRenderer(served, own.width, config.seed, own.prompt, sampling)
    return renderer, served, f"{name} {digest}".strip()


def _weights(own: RendererConfig) -> tuple[str, str]:
    """Their built-in name if they have one, and what opens them in any working folder."""
    given = own.weights or ("tiny" if own.name == "world" else "cosmos")
    name, _, source = given.partition(":")
    if own.name == "cosmos" and name != "cosmos":
        name, source = "cosmos", given
    elif own.name == "world" and name == "cosmos":
        raise HardmileError(f"renderer.weights={shown(given)} goes with renderer=cosmos")
    if name not in _PUBLISHED:
        return (given, given) if given == "tiny" else ("", absolute(given))
    if source and Path(source).expanduser().exists():  # or else it names a repository
        source = absolute(source)
    return name, f"{name}:{source}" if source else name
