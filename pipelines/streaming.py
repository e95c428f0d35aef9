"""The Ray Data plan: Units stream through pools of resident actors."""

import logging
import pickle
from collections.abc import Generator, Sequence

from hardmile.actors.embedded_ray import worker_environment
from hardmile.actors.worker import Faulted, Finished, PoolActor, Worker
from hardmile.engine.editing.unit import Unit

from .pools import Plan

_MOST_DEATHS_AT_START = 20  # in a row. A spot machine that goes takes all its starting actors along.
# Units for each actor. From here on, a second one waiting at an actor saves more than it delays the end.
_LONG_QUEUE = 16


def stream(units: Sequence[Unit], plan: Plan, worker: Worker) -> Generator[Finished | Faulted, None, None]:
    """Yields each Unit's outcome as it finishes. Ray must be running."""
    import ray.data

    pools, context = plan.pools, ray.data.DataContext.get_current().copy()
    context.enable_progress_bars = False
    context.print_on_execution_start = False
    context.max_consecutive_actor_init_deaths = _MOST_DEATHS_AT_START + max(p.need.largest for p in pools)
    context.autoscaling_config.actor_pool_util_upscaling_threshold = 1.0  # grow when every actor is busy
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    with ray.data.DataContext.current(context):
        rows: ray.data.Dataset = ray.data.from_items(
            [{"unit": pickle.dumps(unit)} for unit in units], override_num_blocks=len(units)
        )
    for index, pool in enumerate(pools):
        need = pool.need.at_most(len(units))
        queued = not need.gpus and len(units) > _LONG_QUEUE * need.largest
        rows = rows.map_batches(
            PoolActor,
            fn_constructor_args=(worker.for_pool(pool.stages, index == 0, index == len(pools) - 1),),
            batch_size=1,
            compute=ray.data.ActorPoolStrategy(
                min_size=need.least, max_size=need.largest, max_tasks_in_flight_per_actor=1 + queued
            ),
            num_cpus=need.cpus,
            num_gpus=need.gpus,
            memory=need.memory_gb * 2**30 if plan.reserves_memory and need.memory_gb else None,
            runtime_env={"env_vars": worker_environment()},
        )
    for batch in rows.iter_batches(batch_size=None, prefetch_batches=0):
        yield from map(pickle.loads, batch["unit"])
