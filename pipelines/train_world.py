"""What `hardmile train model=world` starts from, and by which preset."""

import hashlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from hardmile.engine.learning import load_weights
from hardmile.engine.storage import HardmileError, shown
from hardmile.engine.town.clips import LIGHTING, TownClips
from hardmile.engine.world_model import presets
from hardmile.engine.world_model.loading import open_world_model
from hardmile.engine.world_model.model import BUNDLED_WEIGHTS, KIND, VERSION, WorldModel
from hardmile.engine.world_model.recipe import untrained
from hardmile.engine.world_model.training_run import Plan, resized
from hardmile.engine.world_model.wan import start_from_wan, wan_digest

from .models import absolute
from .train_config import TrainConfig

_TINY, _WAN = "tiny", "wan-1.3b"


def world_recipe(config: TrainConfig) -> tuple[Plan, dict[str, Any]]:
    if config.preset not in (None, *presets.PRESETS):
        raise HardmileError(f"unknown preset {config.preset!r}; use one of {', '.join(presets.PRESETS)}")
    start = config.start or ("wan" if config.preset == _WAN else "bundled" if config.logs else "scratch")
    build: Callable[..., WorldModel]
    if start == "scratch":
        name, digest = config.preset or _TINY, start
        preset = presets.PRESETS[name]
        build = partial(untrained, preset, config.seed)
    else:
        build, digest, suited = _trained(start, config.seed)
        name = config.preset or suited
        preset = presets.TINY_TUNING if name == _TINY else presets.PRESETS[name]
    values = hashlib.sha256(repr(preset).encode()).hexdigest()[:16]
    preset = resized(preset, config.steps, config.vae_steps)
    identity = {"preset": name, "preset_values": values, "start": digest, "vae_steps": preset.vae.steps}
    return Plan(name, preset, build, TownClips, next(iter(LIGHTING)), config.seed), identity


def _trained(start: str, seed: int) -> tuple[Callable[..., WorldModel], str, str]:
    """A function that loads those weights, their digest, and the preset that suits them."""
    kind, _, source = start.partition(":")
    if kind in ("composia", "cosmos"):
        raise HardmileError(
            f"start={shown(start)} cannot be trained, as it reads other layout frames; use start=wan"
        )
    if kind == "wan":
        source = source or presets.WAN_REPOSITORY
        source = absolute(source) if Path(source).expanduser().is_dir() else source
        return partial(start_from_wan, source, seed), wan_digest(source), _WAN
    # The bundled weights go by name, as a worker has Hardmile in a folder of its own.
    file = _TINY if start in ("bundled", _TINY) else absolute(start)
    weights = load_weights(BUNDLED_WEIGHTS if file == _TINY else file, KIND, VERSION)
    return partial(open_world_model, file), weights.digest, weights.notes.get("preset", _TINY)
