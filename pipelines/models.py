"""From the names in a config to the classes behind them, imported only when used."""

import hashlib
import os
import pkgutil
import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from hardmile.actors.embedded_ray import is_submitted
from hardmile.actors.stages import Resident
from hardmile.engine.planners import CheckedPlanner, Senses, seed_everything
from hardmile.engine.scene.protocols import TrafficModel
from hardmile.engine.storage import Folder, HardmileError, is_uri, raise_if_fault, shown

from .config import PlannerConfig, TrafficConfig
from .planner_identity import with_local_weights
from .train_config import TrainConfig

PLANNERS = {
    "constant_velocity": "hardmile.engine.planners:ConstantVelocity",
    "pdm_closed": "hardmile.engine.planners:PdmClosed",
}
_FLOW = "hardmile.engine.traffic.flow"
TRAFFIC = {"rules": "hardmile.engine.traffic:RuleTraffic", "behavior_flow": f"{_FLOW}:BehaviorFlow"}


def built_in(kind: str, name: str, classes: Mapping[str, str], *also: str) -> Any:
    if name not in classes:
        raise HardmileError(f"unknown {kind} {name!r}; use one of {', '.join([*classes, *also])}")
    return pkgutil.resolve_name(classes[name])


def planner_class(name: str) -> type:
    if ":" not in name:
        return built_in("planner", name, PLANNERS, "my_package.module:Class")
    # As under `python -m`, modules in the working folder can be named.
    if (here := os.getcwd()) not in sys.path:  # noqa: PTH109
        sys.path.insert(0, here)
    try:
        found = pkgutil.resolve_name(name)
    except Exception as error:
        raise HardmileError(
            f"cannot import planner {name} ({type(error).__name__}: {error}); "
            "give my_package.module:Class, installed or under the working folder"
        ) from error
    if not isinstance(found, type):
        raise HardmileError(f"planner {name} is a {type(found).__name__}, not a class")
    Senses.of(found)
    return found


def resident_planner(config: PlannerConfig, seed: int) -> Resident[CheckedPlanner]:
    return Resident(partial(_build_planner, planner_class(config.name), config.args, seed))


def _build_planner(planner: type, args: dict[str, Any], seed: int) -> CheckedPlanner:
    args = with_local_weights(args)
    seed_everything(seed)
    try:
        built = planner(**args)
    except Exception as error:
        raise_if_fault(error)
        raise HardmileError(
            f"planner {planner.__name__} did not start ({type(error).__name__}: {shown(error)})"
        ) from error
    return CheckedPlanner(built)


def resident_traffic(config: TrafficConfig) -> tuple[Resident[TrafficModel], str | None]:
    """The model, and the digest of its weights. A bad file shows here, before any work."""
    model = built_in("traffic model", config.name, TRAFFIC)
    if config.name == "rules":
        return Resident(model), None
    weights = config.weights and absolute(config.weights)
    digest = model(weights).digest
    return Resident(partial(_build_traffic, model, weights, "cuda" if config.gpus else "cpu", digest)), digest


def _build_traffic(model: type, weights: str | None, device: str, digest: str) -> TrafficModel:
    import torch

    torch.set_num_threads(1)  # a planner in this worker may have raised it
    built = model(weights, device)
    if built.digest != digest:
        raise HardmileError(
            f"{shown(weights or 'the bundled weights')} changed while the job ran; restore the file"
        )
    return built


def training_recipe(config: TrainConfig) -> tuple[Callable[..., Any], dict[str, Any]]:
    """A function from `rank` and `logs` to a Recipe, and all else that decides the weights."""
    if config.model == "world":
        pkgutil.resolve_name("hardmile.engine.world_model.loading:require_extra")("deepspeed")
        return pkgutil.resolve_name("hardmile.pipelines.train_world:world_recipe")(config)
    presets = pkgutil.resolve_name(f"{_FLOW}.presets:PRESETS")
    if config.preset not in presets:
        raise HardmileError(f"unknown preset {config.preset!r}; use one of {', '.join(presets)}")
    preset = presets[config.preset]
    start = config.start or ("bundled" if config.logs else "scratch")
    start = start if start in ("bundled", "scratch") else absolute(start)
    build = partial(
        _build_flow_recipe,
        preset=preset,
        seed=config.seed,
        drills=pkgutil.resolve_name("hardmile.engine.town:make_drill"),
        start=start,
        steps=config.steps,
    )
    file = _start_weights(start)
    return build, {
        "preset": config.preset,
        "preset_values": hashlib.sha256(repr(preset).encode()).hexdigest()[:16],
        "start": pkgutil.resolve_name(TRAFFIC[config.model])(file).digest if file else "scratch",
    }


def _build_flow_recipe(*args: Any, start: str, **more: Any) -> Any:
    return pkgutil.resolve_name(f"{_FLOW}.recipe:FlowRecipe")(*args, start=_start_weights(start), **more)


def _start_weights(start: str) -> str | None:
    """The bundled ones lie wherever this machine has Hardmile."""
    if start == "scratch":
        return None
    return str(pkgutil.resolve_name(f"{_FLOW}:BUNDLED_WEIGHTS")) if start == "bundled" else start


def absolute(location: str) -> str:
    """Workers may have another working folder. In a submitted job, each has its own copy of this one."""
    return location if is_uri(location) or is_submitted() else Folder.at(location).path
