"""A model that gangs of actors serve: their placement groups, and the proxy through which stages call it."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

from hardmile.engine.storage import HardmileError

from .embedded_ray import worker_environment

MOST_ATTEMPTS = 3
START_S = 3600.0  # to load a model, which a machine may first have to download
_PLACING_S = 120.0


class GangFailed(Exception):
    """A fault of the machines, so its scene stays uncommitted."""


@dataclass(frozen=True)
class Seat:
    """One rank's place in its gang."""

    index: int
    count: int
    device: str
    store: str  # a path that is this gang's alone, for torch's file store


@dataclass(eq=False)
class ServedModel:
    """While `serving`, it and its copies in workers have the `conventions` and `generate` of the model."""

    build: Callable[[Seat], Any]
    ranks: int = 1
    gangs: int | None = None  # None is as many as fit
    gpus: float = 0.0  # for each rank
    deadline_s: float = START_S
    conventions: Any = field(default=None, init=False)
    _lender: Any = field(default=None, init=False)

    def generate(self, *request: Any) -> Any:
        import ray

        return _answer(self._lender.generate.remote([ray.put(request)]))

    @contextmanager
    def serving(self, clients: int, others_gpus: float = 0.0) -> Iterator[dict[str, float]]:
        """Loads the model, and gives the resources that it holds. Ray must be running."""
        import ray
        import ray.cloudpickle
        from ray.util import placement_group, remove_placement_group

        from .gang import GangLender, Terms
        from .ray_train import _LOOPBACK, _ray_temp

        gangs = min(self._fitting(others_gpus), clients)
        # Half of the cores stay free, or the stages that feed the gangs could never start.
        cpus = min(int(50 * ray.cluster_resources()["CPU"] / (gangs * self.ranks)) / 100, 1.0)
        if not cpus:
            raise HardmileError(
                f"{gangs * self.ranks} ranks are too many for the cores; lower renderer.ranks"
            )
        bundle = {"CPU": cpus} | ({"GPU": self.gpus} if self.gpus else {})
        sockets = dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), _LOOPBACK)
        with ExitStack() as stack:
            folder, groups = stack.enter_context(_ray_temp()), []
            for _ in range(gangs):
                # On one machine, so that its ranks talk over loopback.
                groups.append(placement_group([bundle] * self.ranks, "STRICT_PACK"))
                stack.callback(remove_placement_group, groups[-1])
            if not all(group.wait(_PLACING_S) for group in groups):
                raise HardmileError(
                    f"{gangs} gangs of {self.ranks} x {bundle} found no room in {_PLACING_S:g} s; "
                    f"free are {ray.available_resources()}"
                )
            build, variables = ray.cloudpickle.dumps(self.build), worker_environment() | sockets
            terms = Terms(build, cpus, self.gpus, variables, folder, self.deadline_s)
            lender: Any = ray.remote(GangLender)
            self._lender = lender.options(
                num_cpus=0,
                max_restarts=MOST_ATTEMPTS - 1,
                max_task_retries=MOST_ATTEMPTS - 1,
                runtime_env={"env_vars": worker_environment()},
            ).remote(terms, groups, self.ranks)
            stack.callback(ray.kill, self._lender)
            self.conventions = _answer(self._lender.start.remote())
            yield {name: amount * gangs * self.ranks for name, amount in bundle.items()}

    def _fitting(self, others_gpus: float) -> int:
        import ray

        machines = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        if not self.gpus:
            return self.gangs or max(int(sum(each.get("CPU", 0) for each in machines)) // self.ranks, 1)
        cards, need = [each.get("GPU", 0.0) for each in machines], self.ranks * self.gpus
        # A rank's share cannot straddle two cards, nor a gang two machines.
        seats = [int(count) * int(1 / self.gpus) for count in cards]
        room = min(sum(count // self.ranks for count in seats), int((sum(cards) - others_gpus) / need + 1e-9))
        if room < (wanted := self.gangs or 1):
            raise HardmileError(
                f"the world model needs {wanted} x {need:g} GPUs, each gang's on one machine, and the other "
                f"stages {others_gpus:g}; there are {' + '.join(f'{count:g}' for count in cards)}. "
                "Lower renderer.gangs, renderer.ranks or renderer.gpus"
            )
        return self.gangs or room


def _answer(reference: Any) -> Any:
    """Raises the lender's errors as they were, without Ray's traceback in their text."""
    import ray

    try:
        return ray.get(reference)
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, HardmileError | GangFailed):
            raise error.cause from None
        raise
