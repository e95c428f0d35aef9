"""From the names in a config to the classes behind them, imported only when used."""

import os
import pkgutil
import sys
from collections.abc import Mapping
from functools import partial
from typing import Any

from hardmile.actors.stages import Resident
from hardmile.engine.planners import CheckedPlanner, Senses, seed_everything
from hardmile.engine.storage import HardmileError

from .config import PlannerConfig

PLANNERS = {
    "constant_velocity": "hardmile.engine.planners:ConstantVelocity",
    "pdm_closed": "hardmile.engine.planners:PdmClosed",
}
TRAFFIC = {"rules": "hardmile.engine.traffic:RuleTraffic"}
RENDERERS = {"layout": "hardmile.engine.rendering:LayoutRenderer"}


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
    seed_everything(seed)
    try:
        built = planner(**args)
    except Exception as error:
        raise HardmileError(
            f"planner {planner.__name__} did not start ({type(error).__name__}: {error})"
        ) from error
    return CheckedPlanner(built)
