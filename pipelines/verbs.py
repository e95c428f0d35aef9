"""The jobs by name. Their modules are imported only when one runs, so that --help is quick."""

import importlib
from collections.abc import Mapping
from typing import Any

from . import config, evaluate_config, train_config, verify_config

VERBS = {
    "demo": ("[out=DIR]", "generate samples in a made-up town; needs no download"),
    "ingest": ("logs=PATH out=DIR", "convert logs of any format to the scene store"),
    "mine": ("logs=PATH planner=NAME out=DIR", "list and diagnose a planner's failures"),
    "generate": (
        "logs=PATH planner=NAME out=DIR",
        "turn a planner's failures into verified training samples",
    ),
    "reconstruct": ("logs=PATH out=DIR", "fit 3D Gaussians to logs with pictures, and export them as PLY"),
    "train": ("model=behavior_flow|world [logs=PATH] out=DIR", "train a model, or fine-tune it on logs"),
    "evaluate": ("model=behavior_flow|world [logs=PATH] out=DIR", "measure a model, beside baselines"),
    "verify": ("run=DIR", "check a run's checksums, schema and duplicates, and score its labels again"),
}


def config_class(verb: str) -> type:
    classes = vars(config) | vars(evaluate_config) | vars(train_config) | vars(verify_config)
    return classes[f"{verb.title()}Config"]


def run_job(verb: str, settings: Mapping[str, Any]) -> None:
    getattr(importlib.import_module(f"{__package__}.{verb}"), verb)(**settings)
