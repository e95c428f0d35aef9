"""A run's output, and the order of writes that lets it be killed at any moment.

A worker leaves each finished Unit in pending/. The driver groups those into a shard: one file of the same
name in each table's folder. The last table's file is the commit, and its footer lists the Units.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from typing import Any

import pyarrow as pa

from hardmile.engine.scene.columns import SCENES
from hardmile.engine.storage import Folder, TableFormat, read_footer
from hardmile.engine.storage.columns import nest

from .records import FAILURES, QUALITY, REJECTS, ROLLOUTS, UnitRecord
from .samples import SAMPLES

RECONSTRUCTIONS = "reconstructions"  # holds a folder for each scene

_TABLES_OF_JOB = {
    "ingest": (REJECTS, SCENES),
    "mine": (REJECTS, FAILURES),
    "reconstruct": (REJECTS, QUALITY),
    "generate": (REJECTS, FAILURES, SCENES, ROLLOUTS, SAMPLES),
}
_PENDING = ".arrow"
_UNDER_WAY = ".started"
_SHARD = ".parquet"


def _pending_name(record: UnitRecord) -> str:
    # Hashed, since a scene's id comes from a log and must not choose a path.
    return f"{hashlib.sha256(record.scene.encode()).hexdigest()[:24]}-{record.visit}{_PENDING}"


@dataclass(frozen=True)
class RunFolder:
    root: Folder
    job: str
    shard_bytes: int = 256 << 20  # before compression

    @property
    def tables(self) -> tuple[TableFormat, ...]:
        return _TABLES_OF_JOB[self.job]

    @property
    def plans(self) -> bool:
        """Whether the job runs a planner."""
        return FAILURES in self.tables

    @property
    def pending(self) -> Folder:
        return self.root / "pending"

    @contextmanager
    def attempt(self, record: UnitRecord) -> Iterator[int]:
        """Marks a Unit as under way, and gives the number of earlier attempts that never ended."""
        marks = (f"{_pending_name(record)}.{number}{_UNDER_WAY}" for number in count())
        deaths, mark = next(pair for pair in enumerate(marks) if not self.pending.has(pair[1]))
        self.pending.write_json(mark, record.scene)
        try:
            yield deaths
        finally:
            self.pending.remove(mark)

    def pack(self, rows: Mapping[str, Sequence[Any]]) -> pa.RecordBatch:
        """A Unit's rows, given by table name, as one Arrow row."""
        packed = {table.name: table.record.pack(rows[table.name]) for table in self.tables}
        return pa.record_batch({name: nest(array, [len(array)]) for name, array in packed.items()})

    def stash(self, record: UnitRecord, packed: pa.RecordBatch) -> tuple[str, int]:
        """Leaves a Unit in pending/. Returns the file's name and the rows' bytes."""
        batch = packed.replace_schema_metadata({"unit": json.dumps(vars(record))})
        name = _pending_name(record)
        with self.pending.publish(name) as stream, pa.ipc.new_file(stream, batch.schema) as writer:
            writer.write_batch(batch)
        return name, batch.nbytes

    def commit(self, pending_names: Sequence[str]) -> list[UnitRecord]:
        """Publishes those Units as one shard."""
        if not pending_names:
            return []
        names = sorted(pending_names)
        batches = [self._read_pending(name) for name in names]
        units = [json.loads(batch.schema.metadata[b"unit"]) for batch in batches]
        shard = f"part-{hashlib.sha256(' '.join(names).encode()).hexdigest()[:16]}{_SHARD}"
        for table in self.tables:
            rows = (batch[table.name].flatten() for batch in batches)
            parts = (pa.Table.from_struct_array(part) for part in rows if len(part))
            table.write(
                self.root / table.name, shard, parts, **({"units": units} if table is self.tables[-1] else {})
            )
        for name in names:
            self.pending.remove(name)
        return [UnitRecord.from_json(unit) for unit in units]

    def committed(self) -> list[UnitRecord]:
        table = self.tables[-1]
        folder = self.root / table.name
        footers = (read_footer(table.open(folder, name)) for name in folder.names(_SHARD))
        records = (UnitRecord.from_json(unit) for footer in footers for unit in footer["units"])
        return sorted(records, key=lambda record: (record.scene, record.visit))

    def recover(self) -> list[UnitRecord]:
        """Undoes a half-published shard, commits what is still pending, and returns every committed Unit."""
        whole = set((self.root / self.tables[-1].name).names(_SHARD))
        for folder in (self.root, self.pending, *(self.root / table.name for table in self.tables)):
            folder.remove_partials()
        for table in self.tables:
            for name in set((self.root / table.name).names(_SHARD)) - whole:
                (self.root / table.name).remove(name)
        for name in self.pending.names(_UNDER_WAY):
            self.pending.remove(name)
        done = set(map(_pending_name, self.committed()))
        with ShardWriter(self) as writer:
            for name in self.pending.names(_PENDING):
                if name in done:
                    self.pending.remove(name)
                else:
                    with self.pending.open(name) as file:
                        size = file.size()
                    writer.add(name, size)
        return self.committed()

    def upgrade(self) -> None:
        for table in (table for table in self.tables if table.added):
            for name in (self.root / table.name).names(_SHARD):
                table.upgrade(self.root / table.name, name)

    def clear(self) -> None:
        """Withdraws every commit. The next `recover` removes the rest of those shards."""
        for folder in (self.root / self.tables[-1].name, self.pending):
            for name in folder.names():
                folder.remove(name)

    def _read_pending(self, name: str) -> pa.RecordBatch:
        with self.pending.open(name) as file:
            return pa.ipc.open_file(file).get_batch(0)


class ShardWriter:
    """Commits pending Units whenever they add up to a shard, and the rest at the end."""

    def __init__(self, run: RunFolder) -> None:
        self.run = run
        self.waiting: dict[str, int] = {}

    def add(self, pending_name: str, size: int) -> None:
        self.waiting[pending_name] = size
        if sum(self.waiting.values()) >= self.run.shard_bytes:
            self.flush()

    def flush(self) -> None:
        self.run.commit(list(self.waiting))
        self.waiting.clear()

    def __enter__(self) -> "ShardWriter":
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is None:
            self.flush()
