"""A model that gangs of actors serve: their placement groups, and the proxy through which stages call it."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

from hardmile.engine.storage import HardmileError

from .capacity import Resources
from .embedded_ray import LOOPBACK_INTERFACE, beside_driver, worker_environment

MOST_ATTEMPTS = 3
START_S = 3600.0  # to get a machine, and to download and load a model
_LEAST_CPUS = 0.001  # Ray takes no empty bundle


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
    def serving(self, need: Resources, patience_s: float = 0.0) -> Iterator[None]:
        """Returns once the `least` gangs have loaded. The others join as their machines come."""
        import ray
        import ray.cloudpickle
        from ray.util import placement_group, remove_placement_group

        from .gang import GangLender, Terms

        bundle = {"GPU": self.gpus} if self.gpus else {"CPU": max(need.cpus, _LEAST_CPUS)}
        sockets = dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), LOOPBACK_INTERFACE)
        with ExitStack() as stack:
            groups = []
            for _ in range(need.largest):
                # On one machine, so that its ranks talk over loopback.
                groups.append(placement_group([bundle] * self.ranks, "STRICT_PACK"))
                stack.callback(remove_placement_group, groups[-1])
            build, variables = ray.cloudpickle.dumps(self.build), worker_environment() | sockets
            terms = Terms(build, bundle.get("CPU", 0.0), self.gpus, variables, self.deadline_s, patience_s)
            lender: Any = ray.remote(GangLender)
            self._lender = lender.options(
                num_cpus=0,
                max_restarts=MOST_ATTEMPTS - 1,
                max_task_retries=MOST_ATTEMPTS - 1,
                runtime_env={"env_vars": worker_environment()},
                scheduling_strategy=beside_driver(),
            ).remote(terms, groups, self.ranks)
            stack.callback(ray.kill, self._lender)
            self.conventions = _answer(self._lender.start.remote(need.least))
            yield


def _answer(reference: Any) -> Any:
    """Raises the lender's errors as they were, without Ray's traceback in their text."""
    import ray

    try:
        return ray.get(reference)
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, HardmileError | GangFailed):
            raise error.cause from None
        raise
