"""Gangs of actors that each hold one model between them, and the actor that lends them out.

Import it inside `embedded_ray`. Nothing here knows the model, so the lending actor needs no torch.
"""

import asyncio
import os
import pickle
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from hardmile.engine.storage import HardmileError

from .serving import MOST_ATTEMPTS, START_S, GangFailed, Seat


@dataclass(frozen=True)
class Terms:
    """What every gang is started with."""

    build: bytes  # pickled, so that only the ranks import the model's code
    cpus: float  # for each rank
    gpus: float
    variables: Mapping[str, str]
    folder: str  # for the files through which ranks find one another
    deadline_s: float


class GangRank:
    def gpus(self) -> list[str]:
        return [str(gpu) for gpu in ray.get_gpu_ids()]

    def start(self, terms: Terms, index: int, gpus: Sequence[Sequence[str]], store: str) -> Any:
        """`gpus` are every rank's. NCCL goes from card to card only among those that a process sees."""
        visible, device = sorted({gpu for own in gpus for gpu in own}), "cpu"
        if visible:
            os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(visible)
            device = f"cuda:{visible.index(gpus[index][0])}"
        Path(store).parent.mkdir(parents=True, exist_ok=True)
        self._index, self._model = index, pickle.loads(terms.build)(Seat(index, len(gpus), device, store))
        return self._model.conventions

    def generate(self, request: tuple[Any, ...]) -> Any:
        made = self._model.generate(*request)
        return None if self._index else made


class _Gang:
    def __init__(self, terms: Terms, group: PlacementGroup, size: int) -> None:
        self._terms, self._group, self._size = terms, group, size
        self._ranks: list[Any] = []
        self._conventions: Any = None

    async def serve(self, request: ray.ObjectRef | None) -> Any:
        """The first rank's answer; or without a request, the model's conventions."""
        for attempt in range(1, MOST_ATTEMPTS + 1):
            loading = not self._ranks
            try:
                if loading:
                    await _within(START_S, self._start())
                    loading = False
                if request is None:
                    return self._conventions
                answers = asyncio.gather(*(rank.generate.remote(request) for rank in self._ranks))
                return (await _within(self._terms.deadline_s, answers))[0]
            except (RayError, GangFailed) as error:
                cause = getattr(error, "cause", None) or error
                refused = isinstance(cause, HardmileError)
                # The others may be waiting for this one in a collective, so none can be kept.
                while self._ranks and (loading or self._size > 1 or not refused):
                    ray.kill(self._ranks.pop())
                if refused:
                    raise cause from None
                why = f"{type(cause).__name__}: {' '.join(str(cause).split())[:300]}"
                if attempt < MOST_ATTEMPTS:
                    print(f"Restarting a gang of the world model after {why}", flush=True)
        if loading:
            raise HardmileError(f"the world model failed to load {MOST_ATTEMPTS} times; the last: {why}")
        raise GangFailed(f"the world model's gang failed {MOST_ATTEMPTS} times on one video; the last: {why}")

    async def _start(self) -> None:
        terms, store = self._terms, f"{self._terms.folder}/{uuid.uuid4().hex}"
        actor: Any = ray.remote(GangRank)
        self._ranks = [
            actor.options(
                num_cpus=terms.cpus,
                num_gpus=terms.gpus,
                runtime_env={"env_vars": dict(terms.variables)},
                scheduling_strategy=PlacementGroupSchedulingStrategy(self._group, index),
            ).remote()
            for index in range(self._size)
        ]
        gpus = await asyncio.gather(*(rank.gpus.remote() for rank in self._ranks))
        starts = (rank.start.remote(terms, index, gpus, store) for index, rank in enumerate(self._ranks))
        self._conventions, *_ = await asyncio.gather(*starts)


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
        self._gangs = [_Gang(terms, group, size) for group in groups]
        self._free: asyncio.Queue[_Gang] = asyncio.Queue()
        for gang in self._gangs:
            self._free.put_nowait(gang)

    async def start(self) -> Any:
        """Loads every gang's model, and gives its conventions."""
        return (await asyncio.gather(*(gang.serve(None) for gang in self._gangs)))[0]

    async def generate(self, request: list[ray.ObjectRef]) -> Any:
        """In a list, the request goes straight from the client to the ranks."""
        gang = await self._free.get()
        try:
            return await gang.serve(request[0])
        finally:
            self._free.put_nowait(gang)
