"""Which stages share a pool of actors, and how large each pool may grow on this cluster."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

from hardmile.actors.capacity import Resources, Room
from hardmile.actors.serving import ServedModel
from hardmile.actors.stages import Stage
from hardmile.engine.storage import HardmileError

from .config import ClusterConfig

_GANGS = "the world model"
_CLIENTS = 3  # for each gang


@dataclass(frozen=True)
class Pool:
    stages: Sequence[Stage]
    need: Resources

    def __str__(self) -> str:
        return " + ".join(dict.fromkeys(stage.name for stage in self.stages)) or "read"


@dataclass(frozen=True)
class Plan:
    pools: Sequence[Pool]
    gangs: Resources | None  # what one rank reserves, and how many gangs there are
    room: Room = field(default_factory=lambda: Room([]))


def wanted(stages: Sequence[Stage], served: ServedModel | None, cluster: ClusterConfig, scenes: int) -> Plan:
    """On a cluster without limits. Adjacent stages with equal resources share a pool."""

    def need_of(role: str, gpus: float) -> Resources:
        own = getattr(cluster, role)
        return Resources(own.cpus, gpus, own.memory_gb, own.least, own.most)

    def bounded(need: Resources) -> Resources:
        return need.at_most(min(cluster.workers or scenes, scenes))

    groups = groupby(stages, key=lambda stage: need_of(stage.needs.role, stage.needs.gpus))
    pools = [Pool(list(group), bounded(need)) for need, group in groups]
    gangs = need_of("renderer", served.gpus) if served else None
    if served and gangs and served.gangs:
        gangs = replace(gangs, least=served.gangs, most=served.gangs)
    return Plan(pools or [Pool([], bounded(need_of("other", 0.0)))], gangs and bounded(gangs))


def planned(
    stages: Sequence[Stage], served: ServedModel | None, cluster: ClusterConfig, room: Room, scenes: int
) -> Plan:
    """Raises HardmileError, with need and supply, if even the smallest pools do not fit."""
    plan, ranks = wanted(stages, served, cluster, scenes), served.ranks if served else 1
    claims = [_Claim(str(pool), pool.need) for pool in plan.pools]
    claims += [_Claim(_GANGS, plan.gangs, ranks)] if plan.gangs else []
    shares_cores = cluster.name == "local" and room.is_one_machine
    _fit(claims, room, shares_cores)
    if shares_cores:
        _share_cores(claims, room.machines[0].cpus, cluster.workers)
    elif plan.gangs:  # more clients would only queue, each with hours of unsaved work
        for claim in claims:
            claim.need = claim.need.at_most(max(_CLIENTS * claims[-1].need.largest, claim.need.least))
    pools = [Pool(pool.stages, claim.need) for pool, claim in zip(plan.pools, claims, strict=False)]
    return Plan(pools, plan.gangs and claims[-1].need, room)


@dataclass
class _Claim:
    name: str
    need: Resources
    together: int = 1  # actors that count as one, and must be on one machine

    def __str__(self) -> str:
        ranks = f" x {self.together} ranks on one machine" * (self.together > 1)
        return f"{self.need.least}{ranks} x ({self.need}) for {self.name}"


def _fit(claims: Sequence[_Claim], room: Room, shares_cores: bool) -> None:
    """Lowers each `most`: GPU pools divide the cards evenly, and each CPU pool may grow into all the rest."""

    def take(room: Room, claim: _Claim, count: int) -> int:
        return room.take(replace(claim.need, cpus=0.0) if shares_cores else claim.need, count, claim.together)

    left = room.copy()
    for claim in sorted(claims, key=lambda c: (c.together * c.need.gpus, c.need.cpus), reverse=True):
        if take(left, claim, claim.need.least) < claim.need.least:
            gpus = sum(each.need.gpus * each.need.least * each.together for each in claims)
            raise HardmileError(
                f"there is no room for {claim.name}. The job needs {gpus:g} GPUs in all: "
                f"{'; '.join(map(str, claims))}. The cluster has {room}. "
                "Use a larger one, or lower the keys that end in gpus, cpus, memory_gb, least, gangs or ranks"
            )
    sizes = {index: claim.need.least for index, claim in enumerate(claims)}
    growing = [index for index in sizes if claims[index].need.gpus]
    while growing := [i for i in growing if sizes[i] < claims[i].need.largest and take(left, claims[i], 1)]:
        sizes |= {index: sizes[index] + 1 for index in growing}
    # Gangs never shrink, so those on CPUs leave half of the room to the pools that feed them.
    for index, claim in reversed(list(enumerate(claims))):
        if not claim.need.gpus:
            more = take(left.copy(), claim, claim.need.largest - sizes[index])
            if claim.name == _GANGS and not shares_cores:
                more = take(left, claim, more // 2)
            sizes[index] += more
        claim.need = claim.need.at_most(sizes[index])


def _share_cores(claims: Sequence[_Claim], cores: float, workers: int | None) -> None:
    """Pools on one machine wait on one another, so each has an actor a core, and they reserve fractions."""
    for claim in claims:
        need = claim.need
        if claim.name == _GANGS:
            size = need.largest if need.gpus else int(cores / need.cpus / claim.together)
        else:
            size = workers or int(cores / need.cpus)
        size = max(min(size, need.largest), need.least)
        claim.need = replace(need, least=size, most=size)
    share = min(cores / sum(each.need.least * each.together * each.need.cpus for each in claims), 1.0)
    for claim in claims:
        claim.need = replace(claim.need, cpus=int(claim.need.cpus * share * 100) / 100)
