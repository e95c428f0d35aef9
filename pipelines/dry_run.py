"""`dry_run=true`: a job's pools, and what is left of it in reconstructions, hours and disk."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from rich.console import Console
from rich.filesize import decimal
from rich.table import Table

from hardmile.actors.capacity import Resources, Room
from hardmile.actors.embedded_ray import connected_ray
from hardmile.actors.serving import ServedModel
from hardmile.actors.stages import Stage
from hardmile.engine.logs import LogEntry
from hardmile.engine.shards import RunFolder
from hardmile.engine.storage import HardmileError

from .config import IngestConfig
from .estimates import Estimate, estimate
from .pools import Plan, planned, wanted
from .progress import counted, say


def show_plan(
    run: RunFolder,
    config: IngestConfig,
    entries: Sequence[LogEntry],
    stages: Sequence[Stage],
    served: ServedModel | None,
) -> dict[str, Any]:
    """Raises HardmileError, after printing, if the job would not fit."""
    left, cluster, misfit = estimate(run.job, config, entries, run.committed()), config.cluster, None
    plan = wanted(stages, served, cluster, max(left.scenes, 1))
    with connected_ray(cluster.address) as joined:
        room = Room.of_cluster()
    try:
        plan = planned(stages, served, cluster, room, max(left.scenes, 1))
        say(f"The cluster has {room}.")
    except HardmileError as error:
        misfit = error
    wall_s = _show_pools(plan, left)
    samples = f"{counted(left.samples, 'sample')}, " * (run.job == "generate")
    say(
        f"{left.scenes:,} of {counted(len(entries), 'scene')} to visit. Estimated: {samples}"
        f"{counted(left.reconstructions, 'reconstruction')}, {_time(wall_s)} with the pools at "
        f"their largest, {decimal(left.disk_bytes)} on disk.\n"
        "Start-up is not counted, and the costs are those of docs/sizing.md. Nothing was written."
    )
    if misfit and (joined or cluster.name == "local"):
        raise misfit
    if misfit:  # a profile, planned for on a laptop
        say(f"The pools are the profile's own. On this machine {misfit}.")
    figures = {key: sorted(value) if isinstance(value, set) else value for key, value in asdict(left).items()}
    return figures | {"hours": wall_s / 3600, "fits": not misfit}


def _show_pools(plan: Plan, left: Estimate) -> float:
    """Gives the wall time. Pools work side by side, but those without GPUs divide the same cores."""
    table = Table("Stage", "An actor", "Actors", "Their time, summed", "Cost is", box=None, pad_edge=False)
    pool_seconds: defaultdict[int, float] = defaultdict(float)
    needs = {}
    for stage, seconds in left.seconds.items():
        need = _need_of(stage, plan, stage in left.gpu_seconds)
        needs[id(need)] = need
        pool_seconds[id(need)] += seconds
        actors = " to ".join(f"{count:,}" for count in sorted({need.least, need.largest}))
        basis = "this run's" if stage in left.measured else "assumed" if stage in left.assumed else "built in"
        table.add_row(stage, str(need), actors, _time(seconds), basis)
    if needs:
        Console().print(table)
    on_cpus = [key for key, need in needs.items() if not need.gpus]
    shared_s = sum(pool_seconds[key] for key in on_cpus) / max((needs[k].largest for k in on_cpus), default=1)
    return max([shared_s, *(pool_seconds[key] / need.largest for key, need in needs.items())])


def _need_of(stage: str, plan: Plan, on_gpus: bool) -> Resources:
    if stage == "render" and plan.gangs:
        return plan.gangs
    pools = [pool.need for pool in plan.pools if any(each.name == stage for each in pool.stages)]
    # Splats and layouts are both `render`.
    pools.sort(key=lambda need: bool(need.gpus) != on_gpus)
    return pools[0] if pools else plan.pools[0 if stage == "read" else -1].need


def _time(seconds: float) -> str:
    if seconds >= 3600:
        return f"{seconds / 3600:,.1f} hours"
    return f"{seconds / 60:.0f} min" if seconds >= 120 else f"{seconds:.0f} s"
