"""From what a user typed, or passed to a job's function, to a typed config."""

import difflib
import os
import re
from collections.abc import Collection, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar, cast

from hydra import compose, initialize
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from hardmile.engine.storage.errors import HardmileError

from .config import GPU_RENDERERS, flatten

Config = TypeVar("Config")

_OPEN_GROUP = "planner.args"
_PROFILES = {file.stem: file for file in sorted(Path(__file__).with_name("profiles").glob("*.yaml"))}


def _as_value(value: Any) -> Any:
    """Text stays text: OmegaConf would read ${...} in a path as a reference."""
    if isinstance(value, list | tuple):
        return [_as_value(item) for item in value]
    if isinstance(value, type):
        return f"{value.__module__}:{value.__qualname__}"
    if isinstance(value, str | os.PathLike):
        return re.sub(r"(\\*)\$\{", r"\1\1\\${", os.fspath(value))
    return value


def _defaults(schema: type, profile: str | None) -> DictConfig:
    name, store = f"hardmile_{schema.__name__}", ConfigStore.instance()
    store.store(name, schema)
    overrides = []
    if profile and profile != "local":
        if profile not in _PROFILES:
            raise HardmileError(f"unknown cluster {profile!r}; use local, {', '.join(_PROFILES)}")
        store.store(profile, OmegaConf.load(_PROFILES[profile]), "hardmile_cluster", package="cluster")
        overrides = [f"+hardmile_cluster={profile}"]
    if GlobalHydra.instance().is_initialized():  # the caller is a Hydra application
        return compose(name, overrides)
    with initialize(version_base=None):
        return compose(name, overrides)


def _give_gpus(config: DictConfig, given: Collection[str]) -> None:
    """`cluster.render_gpus` is the default wherever pictures are made."""
    if not (gpus := OmegaConf.select(config, "cluster.render_gpus")):
        return
    if "renderer" in config and config.renderer.name in GPU_RENDERERS and "renderer.gpus" not in given:
        config.renderer.gpus = gpus
    if "gpus" in config and OmegaConf.select(config, "model") in (None, "world") and "gpus" not in given:
        config.gpus = gpus


def resolve(schema: type[Config], settings: Mapping[str, Any]) -> Config:
    """Keys may be dotted or nested, and `planner=x` is short for `planner.name=x`.

    Values bypass Hydra's override grammar, which rejects `café` and `~/x` and reads `2024_01` as a number.
    """
    given = dict(flatten(settings))
    profile = given.get("cluster", given.get("cluster.name"))
    config = _defaults(schema, profile and str(profile))
    known = dict(flatten(asdict(schema())))  # type: ignore[call-overload]
    for key, value in given.items():
        key = f"{key}.name" if f"{key}.name" in known else key
        is_open = key.startswith(_OPEN_GROUP + ".") and "planner.name" in known
        if key not in known and not is_open:
            close = difflib.get_close_matches(key, known, n=1)
            hint = f"did you mean {close[0]}?" if close else f"the keys are {', '.join(known)}"
            raise HardmileError(f"unknown key {key!r}; {hint}")
        if value == "" and not is_open:
            raise HardmileError(f"{key}= has no value")
        if isinstance(known.get(key), list) and isinstance(value, str):
            value = [item.strip(" '\"") for item in value.strip().strip("[]").split(",") if item.strip()]
        try:
            OmegaConf.update(config, key, _as_value(value), force_add=is_open)
        except OmegaConfBaseException as error:
            raise HardmileError(f"{key}={value}: {str(error).splitlines()[0]}") from error
    _give_gpus(config, given)
    if missing := sorted(key.removesuffix(".name") for key in OmegaConf.missing_keys(config)):
        raise HardmileError("missing " + " and ".join(f"{key}=" for key in missing))
    try:
        return cast(Config, OmegaConf.to_object(config))
    except ValueError as error:
        raise HardmileError(str(error).splitlines()[0]) from error
