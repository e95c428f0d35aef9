"""The Ray Data plan: Units stream through pools of resident actors."""

import logging
import pickle
from collections.abc import Generator, Sequence
from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch

from hardmile.actors.embedded_ray import worker_environment
from hardmile.actors.worker import Faulted, Finished, PoolActor, Worker
from hardmile.engine.editing.unit import Unit

from .pools import Plan

_MOST_DEATHS_AT_START = 20  # in a row. A spot machine that goes takes all its starting actors along.
# Units for each actor. From here on, a second one waiting at an actor saves more than it delays the end.
_LONG_QUEUE = 16
_BUSY_SHARE = 0.75  # of a pool's actors, from which it grows
_MOST_GROWTH = 32  # actors at a time


def stream(units: Sequence[Unit], plan: Plan, worker: Worker) -> Generator[Finished | Faulted, None, None]:
    """Yields each Unit's outcome as it finishes. Ray must be running."""
    import ray.data

    pools, context = plan.pools, _context(plan)
    with ray.data.DataContext.current(context):
        rows: ray.data.Dataset = ray.data.from_items(
            [{"unit": pickle.dumps(unit)} for unit in units], override_num_blocks=len(units)
        )
    for index, pool in enumerate(pools):
        need = pool.need.reserved.at_most(len(units))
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
            # Given none, Ray Data would ask for some, which a machine that states none never has.
            memory=need.memory_gb * 2**30 if plan.room.states_memory else 0,
            runtime_env={"env_vars": worker_environment()},
        )
    with _growing_by_actors():
        for batch in rows.iter_batches(batch_size=None, prefetch_batches=0):
            yield from map(pickle.loads, batch["unit"])


def _context(plan: Plan) -> Any:
    import ray.data

    context, needs = ray.data.DataContext.get_current().copy(), [pool.need for pool in plan.pools]
    context.enable_progress_bars = False
    context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    context.execution_no_progress_timeout_s = -1  # a scene may take hours, and so may a spot machine
    context.max_consecutive_actor_init_deaths = _MOST_DEATHS_AT_START + max(need.largest for need in needs)
    context.autoscaling_config.actor_pool_util_upscaling_threshold = _BUSY_SHARE
    context.autoscaling_config.actor_pool_max_upscaling_delta = _MOST_GROWTH
    context.op_resource_reservation_enabled = not plan.room.can_grow
    return context


def _growing_by_actors() -> AbstractContextManager[object]:
    """Ray Data's own requests for machines go past every limit. See docs/architecture.md."""
    from ray.data._internal.cluster_autoscaler import RateBasedClusterAutoscaler

    send = RateBasedClusterAutoscaler._send_resource_request
    return patch.object(RateBasedClusterAutoscaler, send.__name__, lambda self, _: send(self, []))
