"""The actor behind each step of a Ray Data plan."""

import errno
import os
import pickle
import socket
import time
import traceback
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, Self

import numpy as np

from hardmile.engine.editing.unit import Unit
from hardmile.engine.shards import RunFolder, UnitRecord
from hardmile.engine.storage import Folder, HardmileError

from .attempts import Attempts, patiently
from .stages import Stage, pack, read, run_stage

_DISK_FULL = (errno.ENOSPC, errno.EDQUOT)


@dataclass(frozen=True)
class Finished:
    record: UnitRecord
    pending_name: str
    size: int


@dataclass(frozen=True)
class Faulted:
    """The Unit met a fault that is not its input's. It stays uncommitted, so the next run tries it again."""

    scene: str
    cause: str
    # The scene's own sets it aside, a store's ends the job after this round, and the job's ends it at once.
    blame: Literal["scene", "store", "job"]


def _unwatched(stage: str) -> None: ...


@dataclass
class Worker:
    """Runs adjacent stages that have equal resources. The first also reads, and the last also writes."""

    stages: Sequence[Stage]
    run: RunFolder
    traffic: str
    patience_s: float = 0.0
    shared: Sequence[Folder] = ()  # what every machine must reach
    reads: bool = True
    writes: bool = True
    token: str = field(default_factory=lambda: uuid.uuid4().hex)
    _free_since: float = field(default_factory=time.perf_counter, init=False)

    def for_pool(self, stages: Sequence[Stage], reads: bool, writes: bool) -> Self:
        return replace(self, stages=stages, reads=reads, writes=writes)

    def process(self, unit: Unit, entering: Callable[[str], None] = _unwatched) -> Unit | Finished:
        idle_s, earlier = time.perf_counter() - self._free_since, set(unit.record.stage_seconds)
        if self.reads:
            entering("read")
            read(unit, for_planning=self.run.job != "reconstruct")
        for stage in self.stages:
            entering(stage.name)
            run_stage(unit, stage)
        packed = None
        if self.writes:
            entering("commit")
            packed = pack(unit, self.run, self.traffic)
        record = unit.record
        record.idle_seconds[" ".join(name for name in record.stage_seconds if name not in earlier)] = idle_s
        self._free_since = time.perf_counter()
        if packed is None:
            return unit
        try:
            return Finished(record, *patiently(lambda: self.run.stash(record, packed), self.patience_s))
        except OSError as error:
            raise HardmileError(f"{socket.gethostname()} cannot write to {self.run.root}: {error}") from error

    def persevere(self, row: bytes) -> Unit | Finished | Faulted:
        """Each attempt starts from the pickled Unit, so that a retry gives the same rows."""
        if isinstance(unit := pickle.loads(row), Faulted):
            return unit
        scene, attempts, unused = unit.record.scene, Attempts(self.token, unit.record), [unit]

        def attempt() -> Unit | Finished:
            return self.process(unused.pop() if unused else pickle.loads(row), attempts.entering)

        outcome: Unit | Finished | Faulted | None = None
        patience_s = self.patience_s
        while outcome is None:
            if cause := attempts.hopeless():
                outcome = Faulted(scene, cause, "scene")
                break
            attempts.begin()
            try:
                self._check_paths()
                outcome = patiently(attempt, patience_s)
            except HardmileError as error:
                outcome = Faulted(scene, str(error), "job")
            except OSError as error:
                if error.errno in _DISK_FULL or not self._stores_answer():
                    outcome = Faulted(scene, str(error), "store")
                else:  # such as one forbidden file, which must not hold up the run for good
                    attempts.raised(traceback.format_exc())
                    patience_s = 0.0
            except Exception:
                attempts.raised(traceback.format_exc())
                if any(stage.needs.gpus for stage in self.stages):
                    os._exit(1)  # after a CUDA error, all else in this process would fail too
        attempts.forget()
        return outcome

    def _stores_answer(self) -> bool:
        try:
            for folder in self.shared:
                folder.filesystem.get_file_info(folder.path)
        except OSError:
            return False
        return True

    def _check_paths(self) -> None:
        for path in (Path(folder.path) for folder in self.shared if folder.is_local):
            if not (path.is_file() or (path.is_dir() and any(path.iterdir()))):  # or a bare mount point
                raise HardmileError(
                    f"{path} is not on the machine {socket.gethostname()}; on a cluster, logs= and out= "
                    "need an object store, or a filesystem that every machine mounts at the same place"
                )


class PoolActor:
    def __init__(self, worker: Worker) -> None:
        self._worker = replace(worker)  # idle from now, by this machine's clock

    def __call__(self, batch: dict[str, np.ndarray]) -> dict[str, list[bytes]]:
        return {"unit": [pickle.dumps(self._worker.persevere(row)) for row in batch["unit"]]}
