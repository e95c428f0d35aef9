"""The machines that a cluster has or may start, and how many actors fit on them."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from .autoscaler_limits import possible_workers

_HEAD = "node:__internal_head__"
_SLACK = 1e-9


@dataclass(frozen=True)
class Resources:
    """What one actor uses, and how many of them a pool has."""

    cpus: float = 1.0
    gpus: float = 0.0
    memory_gb: float = 0.0
    least: int = 1
    most: int | None = None

    def __str__(self) -> str:
        return _amounts(self.cpus, self.gpus, self.memory_gb)

    @property
    def largest(self) -> int:
        return self.most or self.least

    @property
    def reserved(self) -> Self:
        """What Ray is asked for. An actor with a GPU could wait for ever for cores that others took."""
        return replace(self, cpus=0.0, memory_gb=0.0) if self.gpus else self

    def at_most(self, count: int) -> Self:
        return replace(self, least=min(self.least, count), most=min(self.most or count, count))


@dataclass(frozen=True)
class Machine:
    cpus: float
    gpus: int
    memory_gb: float  # infinite where the cluster does not say

    @classmethod
    def of(cls, resources: dict[str, float]) -> Self:
        memory_gb = resources.get("memory", math.inf) / 2**30
        return cls(resources.get("CPU", 0.0), int(resources.get("GPU", 0)), memory_gb)


@dataclass
class _Free:
    cpus: float
    memory_gb: float
    cards: list[float]

    def without(self, need: Resources, count: int) -> "_Free | None":
        """A share of a GPU cannot straddle two cards."""
        cpus, memory_gb = self.cpus - count * need.cpus, self.memory_gb - count * need.memory_gb
        cards, share = list(self.cards), min(need.gpus, 1.0)
        for _ in range(count * math.ceil(need.gpus)):
            card = next((card for card, free in enumerate(cards) if free >= share - _SLACK), None)
            if card is None:
                return None
            cards[card] -= share
        return _Free(cpus, memory_gb, cards) if min(cpus, memory_gb) >= -_SLACK else None


@dataclass
class Room:
    """A cluster at its largest, and what of it is still free."""

    machines: Sequence[Machine]
    can_grow: bool = False
    _free: list[_Free] = field(default_factory=list)

    def __post_init__(self) -> None:
        # Machines without GPUs fill first, as in Ray.
        self._free = self._free or [
            _Free(each.cpus, each.memory_gb, [1.0] * each.gpus)
            for each in sorted(self.machines, key=lambda machine: machine.gpus)
        ]

    @classmethod
    def of_cluster(cls) -> Self:
        """By the autoscaler's limits, if there is one. Ray must be running."""
        import ray

        nodes, workers = [node["Resources"] for node in ray.nodes() if node["Alive"]], possible_workers()
        if workers:
            nodes = [*(node for node in nodes if _HEAD in node), *workers]
        return cls(list(map(Machine.of, nodes)), can_grow=bool(workers))

    @property
    def is_one_machine(self) -> bool:
        return len(self.machines) == 1 and not self.can_grow

    @property
    def states_memory(self) -> bool:
        """An autoscaler starts no machine for a resource that it does not know the machine to have."""
        return all(machine.memory_gb < math.inf for machine in self.machines if machine.cpus)

    def copy(self) -> Self:
        return type(self)(self.machines, self.can_grow, list(self._free))

    def take(self, need: Resources, most: float, together: int = 1) -> int:
        """Reserves up to `most` sets of `together` actors, each on one machine, and says how many fitted."""
        taken = 0
        # No machine with GPUs is started for its cores, where there is another kind.
        spares_gpus = self.can_grow and not need.gpus and any(m.cpus and not m.gpus for m in self.machines)
        for index in range(len(self._free)):
            if spares_gpus and self._free[index].cards:
                break
            while taken < most and (left := self._free[index].without(need, together)):
                self._free[index], taken = left, taken + 1
            if taken >= most:
                break
        return taken

    def __str__(self) -> str:
        kinds = Counter(_amounts(m.cpus, m.gpus, m.memory_gb) for m in self.machines if m.cpus or m.gpus)
        listed = " and ".join(f"{count} x ({kind})" for kind, count in kinds.items())
        return f"up to {listed}" if listed and self.can_grow else listed or "no workers"


def _amounts(cpus: float, gpus: float, memory_gb: float) -> str:
    memory = f", {round(memory_gb, 1):g} GB" if 0 < memory_gb < math.inf else ""
    return f"{cpus:g} CPU, {gpus:g} GPU{memory}"
