"""The Ray Data plan: Units stream through pools of resident actors."""

import logging
import pickle
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

from hardmile.actors.embedded_ray import worker_environment
from hardmile.actors.stages import Resources, Stage
from hardmile.actors.worker import Faulted, Finished, Worker
from hardmile.engine.editing.unit import Unit
from hardmile.engine.shards import RunFolder
from hardmile.engine.storage import HardmileError


def stream(
    units: Sequence[Unit],
    stages: Sequence[Stage],
    run: RunFolder,
    traffic: str,
    workers: int | None,
    held: Mapping[str, float],
) -> Iterator[Finished | Faulted]:
    """Yields each Unit's outcome as it finishes. Ray must be running, and gangs have `held` of it."""
    import ray
    import ray.data

    groups, whole = _groups(stages), ray.cluster_resources()
    supply = {name: amount - held.get(name, 0.0) for name, amount in whole.items()}
    sizes = _pool_sizes(groups, supply, min(workers or int(whole["CPU"]), len(units)))
    # Pools wait on one another, so they share the cores rather than each reserving its own.
    share = min(
        supply["CPU"] / sum(size * need.cpus for size, (need, _) in zip(sizes, groups, strict=True)), 1.0
    )

    context = ray.data.DataContext.get_current().copy()
    context.enable_progress_bars = False
    context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    with ray.data.DataContext.current(context):
        plan: ray.data.Dataset = ray.data.from_items(
            [{"unit": pickle.dumps(unit)} for unit in units], override_num_blocks=len(units)
        )
    for index, ((need, group), size) in enumerate(zip(groups, sizes, strict=True)):
        plan = plan.map_batches(
            Worker,
            fn_constructor_args=(group, run, traffic, index == 0, index == len(groups) - 1),
            batch_size=1,
            compute=ray.data.ActorPoolStrategy(size=size),
            num_cpus=int(need.cpus * share * 100) / 100,
            num_gpus=need.gpus,
            runtime_env={"env_vars": worker_environment()},
        )
    for batch in plan.iter_batches(batch_size=None, prefetch_batches=0):
        yield from map(pickle.loads, batch["unit"])


def _groups(stages: Sequence[Stage]) -> list[tuple[Resources, list[Stage]]]:
    groups = [(key, list(group)) for key, group in groupby(stages, key=lambda stage: stage.resources)]
    return groups or [(Resources(), [])]


def gpus_needed(stages: Sequence[Stage]) -> float:
    """With one actor in each pool."""
    return sum(need.gpus for need, _ in _groups(stages))


def _pool_sizes(
    groups: Sequence[tuple[Resources, list[Stage]]], supply: dict[str, float], most: int
) -> list[int]:
    needed, present = sum(need.gpus for need, _ in groups), supply.get("GPU", 0.0)
    if needed > present + 1e-9:
        names = " and ".join(stage.name for need, group in groups if need.gpus for stage in group)
        raise HardmileError(
            f"{names} need {needed:g} GPUs in all and there are {present:g}; "
            "lower planner.gpus, traffic.gpus, renderer.gpus or gpus"
        )
    return [min(most, max(int(present / needed), 1)) if need.gpus else most for need, _ in groups]
