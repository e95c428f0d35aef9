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
    reads: bool
    writes_to: RunFolder | None
    traffic: str

    def __call__(self, batch: dict[str, np.ndarray]) -> dict[str, list[bytes]]:
        return {"unit": [pickle.dumps(self.process(pickle.loads(row))) for row in batch["unit"]]}

    def process(self, unit: Unit | Faulted) -> Unit | Finished | Faulted:
        if isinstance(unit, Faulted):
            return unit
        try:
            if self.reads:
                read(unit)
            run_stages(unit, self.stages)
            if self.writes_to is None:
                return unit
            name, size = stash(unit, self.writes_to, self.traffic)
            return Finished(unit.record, name, size)
        except HardmileError as error:
            return Faulted(unit.record.scene, str(error), stops_job=True)
        except Exception:
            return Faulted(unit.record.scene, traceback.format_exc(), stops_job=False)
