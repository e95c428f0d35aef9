"""The actor behind each step of a Ray Data plan."""

import pickle
import traceback
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hardmile.engine.editing.unit import Unit
from hardmile.engine.shards import RunFolder, UnitRecord
from hardmile.engine.storage import HardmileError

from .stages import Stage, read, run_stages, stash

MOST_DEATHS = 3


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
    stops_job: bool


@dataclass
class Worker:
    """Runs adjacent stages that have equal resources. The first also reads, and the last also writes."""

    stages: Sequence[Stage]
    run: RunFolder
    traffic: str
    reads: bool = True
    writes: bool = True

    def __call__(self, batch: dict[str, np.ndarray]) -> dict[str, list[bytes]]:
        return {"unit": [pickle.dumps(self.process(pickle.loads(row))) for row in batch["unit"]]}

    def process(self, unit: Unit | Faulted) -> Unit | Finished | Faulted:
        if isinstance(unit, Faulted):
            return unit
        scene = unit.record.scene
        try:
            # Ray retries a dead actor's work for ever, so the deaths are counted on disk.
            with self.run.attempt(unit.record) as deaths:
                if deaths >= MOST_DEATHS:
                    return Faulted(scene, f"its worker died {deaths} times: out of memory, or a crash", False)
                if self.reads:
                    read(unit, for_planning=self.run.job != "reconstruct")
                run_stages(unit, self.stages)
                if not self.writes:
                    return unit
                name, size = stash(unit, self.run, self.traffic)
                return Finished(unit.record, name, size)
        except HardmileError as error:
            return Faulted(scene, str(error), stops_job=True)
        except Exception:
            return Faulted(scene, traceback.format_exc(), stops_job=False)
