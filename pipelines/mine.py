"""`hardmile mine`: where a planner fails in the logs, and how."""

from typing import Any

from hardmile.actors.stages import Mine, Needs

from .config import MineConfig
from .job import Job
from .models import planner_class, resident_planner
from .planner_identity import code_hashes, weight_hashes
from .settings import resolve


def mine(**settings: Any) -> dict[str, Any]:
    """Takes the keys of the command line, and returns the summary."""
    config = resolve(MineConfig, settings)
    return Job("mine", config, [mining_stage(config)], mining_identity(config)).run()


def mining_stage(config: MineConfig) -> Mine:
    planner = config.planner
    resident = resident_planner(planner, config.seed)
    return Mine(
        resident, planner.batch_size, config.stand_ins, config.seed, needs=Needs("planner", planner.gpus)
    )


def mining_identity(config: MineConfig) -> dict[str, Any]:
    planner = planner_class(config.planner.name)
    weights = weight_hashes(planner, config.planner.args)
    return {
        "seed": config.seed,
        "stand_ins": config.stand_ins,
        "planner": {
            "name": config.planner.name,
            "batch_size": config.planner.batch_size,
            # A file counts by its content, so it may move.
            "args": {
                k: v for k, v in config.planner.args.items() if not (k in weights and isinstance(v, str))
            },
            "weights": weights,
            "code": code_hashes(planner),
        },
    }
