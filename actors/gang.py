"""Gangs of actors that each hold one model between them, and the actor that lends them out.

Import it inside `connected_ray`. Nothing here knows the model, so the lending actor needs no torch.
"""

import asyncio
import os
import pickle
import uuid
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from hardmile.engine.storage import HardmileError

from .attempts import patiently
from .serving import MOST_ATTEMPTS, START_S, GangFailed, Seat

_PAUSE_S = 60.0


@dataclass(frozen=True)
class Terms:
    """What every gang is started with."""

    build: bytes  # pickled, so that only the ranks import the model's code
    cpus: float  # for each rank
    gpus: float
    variables: Mapping[str, str]
    deadline_s: float
    patience_s: float


class GangRank:
    def place(self) -> tuple[str, list[str]]:
        return ray.get_runtime_context().get_node_id(), [str(gpu) for gpu in ray.get_gpu_ids()]

    def start(self, terms: Terms, index: int, gpus: Sequence[Sequence[str]], token: str) -> Any:
        """`gpus` are every rank's. NCCL goes from card to card only among those that a process sees."""
        visible, device = sorted({gpu for own in gpus for gpu in own}), "cpu"
        if visible:
            os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(visible)
            device = f"cuda:{visible.index(gpus[index][0])}"
        node: Any = ray._private.worker._global_node
        store = f"{node.get_session_dir_path()}/gang-{token}"
        build = partial(pickle.loads(terms.build), Seat(index, len(gpus), device, store))
        self._index, self._model = index, patiently(build, terms.patience_s)
        return self._model.conventions

    def generate(self, request: tuple[Any, ...]) -> Any:
        made = self._model.generate(*request)
        return None if self._index else made


class _Gang:
    def __init__(self, terms: Terms, group: PlacementGroup, size: int) -> None:
        self._terms, self._group, self.size = terms, group, size
        self._ranks: list[Any] = []
        self._nodes: Collection[str] = ()

    async def start(self) -> Any:
        """Waits for its machine, loads the model, and gives its conventions."""
        failures = 0
        while True:
            self._nodes = ()
            try:
                self._ranks = [self._new_rank(index) for index in range(self.size)]
                self._nodes, gpus = zip(
                    *await asyncio.gather(*(r.place.remote() for r in self._ranks)), strict=True
                )
                token = uuid.uuid4().hex
                starts = (r.start.remote(self._terms, i, gpus, token) for i, r in enumerate(self._ranks))
                return (await _within(START_S, asyncio.gather(*starts)))[0]
            except (RayError, GangFailed) as error:
                self.stop()
                why = _explained(error)
                failures += not self.has_lost_its_machine()
                if failures == MOST_ATTEMPTS:
                    raise HardmileError(
                        f"the world model failed to load {MOST_ATTEMPTS} times; the last: {why}"
                    ) from None

    async def generate(self, request: ray.ObjectRef) -> Any:
        answers = asyncio.gather(*(rank.generate.remote(request) for rank in self._ranks))
        return (await _within(self._terms.deadline_s, answers))[0]

    def has_lost_its_machine(self) -> bool:
        return not set(self._nodes) <= {node["NodeID"] for node in ray.nodes() if node["Alive"]}

    def stop(self) -> None:
        while self._ranks:
            ray.kill(self._ranks.pop())

    def _new_rank(self, index: int) -> Any:
        actor: Any = ray.remote(GangRank)
        return actor.options(
            num_cpus=self._terms.cpus,
            num_gpus=self._terms.gpus,
            runtime_env={"env_vars": dict(self._terms.variables)},
            scheduling_strategy=PlacementGroupSchedulingStrategy(self._group, index),
        ).remote()


def _explained(error: Exception) -> str:
    """Raises the model's own refusals, which no restart would change."""
    cause = getattr(error, "cause", None) or error
    if isinstance(cause, HardmileError):
        raise cause from None
    return f"{type(cause).__name__}: {' '.join(str(cause).split())[:300]}"


async def _within(seconds: float, work: Any) -> Any:
    try:
        return await asyncio.wait_for(work, seconds)
    except TimeoutError as error:
        if isinstance(error, RayError):  # a rank's own
            raise
        raise GangFailed(f"no answer in {seconds:g} s") from None


class GangLender:
    """Holds each lease itself, for one request, so a client that dies leaves no gang taken."""

    def __init__(self, terms: Terms, groups: Sequence[PlacementGroup], size: int) -> None:
        self._free: asyncio.Queue[_Gang | HardmileError] = asyncio.Queue()
        self._loading: set[asyncio.Task[None]] = set()
        self._loaded: set[_Gang] = set()
        self._unstarted = [_Gang(terms, group, size) for group in groups]
        self._conventions: Any = None

    async def start(self, least: int) -> Any:
        """Gives the model's conventions, once that many gangs are ready."""
        try:
            ready = [await _within(START_S, self._lease()) for _ in range(least)]
        except GangFailed:
            raise HardmileError(
                f"{least} gangs found no room in {START_S:g} s; free are {ray.available_resources()}"
            ) from None
        for gang in ready:
            self._free.put_nowait(gang)
        return self._conventions

    async def generate(self, request: list[ray.ObjectRef]) -> Any:
        """In a list, the request goes straight from the client to the ranks."""
        failures = 0
        while failures < MOST_ATTEMPTS:
            gang = await self._lease()
            try:
                answer = await gang.generate(request[0])
            except (RayError, GangFailed) as error:
                failures += not gang.has_lost_its_machine()
                if gang.size == 1 and isinstance(getattr(error, "cause", None), HardmileError):
                    self._free.put_nowait(gang)
                else:  # the other ranks may be waiting for this one in a collective
                    self._restart(gang)
                why = _explained(error)
                print(f"Restarting a gang of the world model after {why}", flush=True)
            else:
                self._free.put_nowait(gang)
                return answer
        raise GangFailed(f"the world model's gang failed {MOST_ATTEMPTS} times on one video; the last: {why}")

    async def _lease(self) -> _Gang:
        while self._unstarted:
            self._restart(self._unstarted.pop())
        if isinstance(gang := await self._free.get(), HardmileError):
            self._free.put_nowait(gang)
            raise gang
        return gang

    def _restart(self, gang: _Gang) -> None:
        """In the background, so that requests go to the other gangs meanwhile."""

        async def load() -> None:
            while True:
                try:
                    self._conventions = await gang.start()
                except HardmileError as error:
                    if not self._loaded:
                        return self._free.put_nowait(error)
                    print(f"A gang stays out for {_PAUSE_S:g} s, as {error}", flush=True)
                    await asyncio.sleep(_PAUSE_S)
                else:
                    self._loaded.add(gang)
                    return self._free.put_nowait(gang)

        gang.stop()
        self._loaded.discard(gang)
        task = asyncio.create_task(load())
        self._loading.add(task)
        task.add_done_callback(self._loading.discard)
