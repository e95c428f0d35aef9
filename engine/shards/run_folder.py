"""A run's output, and the order of writes that lets it be killed at any moment.

A worker leaves each finished Unit in pending/. The driver groups those into a shard: one file of the same
name in each table's folder. The last table's file is the commit, and its footer lists the Units and the
other files' checksums.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import pyarrow as pa

from hardmile.engine.scene.columns import SCENES
from hardmile.engine.storage import Folder, TableFormat, read_footer
from hardmile.engine.storage.checksums import plain_checksum
from hardmile.engine.storage.columns import nest
from hardmile.engine.storage.formats import first_checksum
from hardmile.engine.storage.locations import at_once

from .records import FAILURES, QUALITY, REJECTS, ROLLOUTS, UnitRecord
from .samples import SAMPLES

RECONSTRUCTIONS = "reconstructions"  # holds a folder for each scene
SHARD_SUFFIX = ".parquet"
TABLES_OF_JOB = {
    "ingest": (REJECTS, SCENES),
    "mine": (REJECTS, FAILURES),
    "reconstruct": (REJECTS, QUALITY),
    "generate": (REJECTS, FAILURES, SCENES, ROLLOUTS, SAMPLES),
}
_PENDING = ".arrow"


def _in_order(records: Iterable[UnitRecord]) -> list[UnitRecord]:
    return sorted(records, key=lambda record: (record.scene, record.visit))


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
        return TABLES_OF_JOB[self.job]

    @property
    def plans(self) -> bool:
        """Whether the job runs a planner."""
        return FAILURES in self.tables

    @property
    def pending(self) -> Folder:
        return self.root / "pending"

    def pack(self, rows: Mapping[str, Sequence[Any]]) -> pa.RecordBatch:
        """A Unit's rows, given by table name, as one Arrow row."""
        packed = {table.name: table.record.pack(rows[table.name]) for table in self.tables}
        return pa.record_batch({name: nest(array, [len(array)]) for name, array in packed.items()})

    def stash(self, record: UnitRecord, packed: pa.RecordBatch) -> tuple[str, int]:
        """Leaves a Unit in pending/. Returns the file's name and the rows' bytes."""
        notes = {"unit": vars(record), "checksums": self._reconstruction_checksums(packed)}
        batch = packed.replace_schema_metadata({key: json.dumps(note) for key, note in notes.items()})
        name = _pending_name(record)
        with self.pending.publish(name) as stream, pa.ipc.new_file(stream, batch.schema) as writer:
            writer.write_batch(batch)
        return name, batch.nbytes

    def commit(self, pending_names: Sequence[str]) -> list[UnitRecord]:
        """Publishes those Units as one shard. After a failure, call it again with the same names."""
        if not pending_names:
            return []
        names = sorted(pending_names)
        shard = f"part-{hashlib.sha256(' '.join(names).encode()).hexdigest()[:16]}{SHARD_SUFFIX}"
        records = self._units_of(shard) if self._commits.has(shard) else self._publish(shard, names)
        at_once(self.pending.remove, names)
        return records

    def committed(self) -> list[UnitRecord]:
        return _in_order(chain(*at_once(self._units_of, self._commits.names(SHARD_SUFFIX))))

    def shards(self) -> dict[str, str]:
        """Each committed shard's name and checksum, by which `verify` notices one that is lost whole."""
        names = self._commits.names(SHARD_SUFFIX)
        checksums = at_once(lambda name: first_checksum(self.tables[-1].open(self._commits, name)), names)
        return dict(zip(names, checksums, strict=True))

    def recover(self) -> list[UnitRecord]:
        """Undoes a half-published shard, commits what is still pending, and returns every committed Unit."""
        whole = set(self._commits.names(SHARD_SUFFIX))
        for folder in (self.root, self.pending, *(self.root / table.name for table in self.tables)):
            folder.remove_partials()
        for table in self.tables:
            for name in set((self.root / table.name).names(SHARD_SUFFIX)) - whole:
                (self.root / table.name).remove(name)
        at_once(self.pending.remove, self.pending.names(".started"))  # marks that earlier releases left
        earlier = list(chain(*at_once(self._units_of, whole)))
        waiting = {name: size for name, size in self.pending.sizes().items() if name.endswith(_PENDING)}
        done = set(map(_pending_name, earlier))
        at_once(self.pending.remove, waiting.keys() & done)
        with ShardWriter(self) as writer:
            for name in sorted(waiting.keys() - done):
                writer.add(name, waiting[name])
        added = set(self._commits.names(SHARD_SUFFIX)) - whole
        return _in_order(chain(earlier, *at_once(self._units_of, added)))

    def upgrade(self) -> None:
        for table in (table for table in self.tables if table.added):
            folder = self.root / table.name
            at_once(partial(table.upgrade, folder), folder.names(SHARD_SUFFIX))

    def clear(self) -> None:
        """Withdraws every commit. The next `recover` removes the rest of those shards."""
        self.root.remove("summary.json")  # it lists them
        for folder in (self._commits, self.pending):
            at_once(folder.remove, folder.names())

    @property
    def _commits(self) -> Folder:
        return self.root / self.tables[-1].name

    def _units_of(self, shard: str) -> list[UnitRecord]:
        footer = read_footer(self.tables[-1].open(self._commits, shard))
        return [UnitRecord.from_json(unit) for unit in footer["units"]]

    def _publish(self, shard: str, pending_names: Sequence[str]) -> list[UnitRecord]:
        batches = at_once(self._read_pending, pending_names)
        units = [json.loads(batch.schema.metadata[b"unit"]) for batch in batches]
        checksums: dict[str, str] = {}  # by path in the run
        for batch in batches:
            checksums |= json.loads(batch.schema.metadata.get(b"checksums", b"{}"))
        for table in self.tables:
            rows = (batch[table.name].flatten() for batch in batches)
            parts = (pa.Table.from_struct_array(part) for part in rows if len(part))
            notes = {"units": units, "checksums": checksums} if table is self.tables[-1] else {}
            checksum = table.write(self.root / table.name, shard, parts, shard=shard, **notes)
            checksums[f"{table.name}/{shard}"] = checksum
        return [UnitRecord.from_json(unit) for unit in units]

    def _reconstruction_checksums(self, packed: pa.RecordBatch) -> dict[str, str]:
        """Of the files that `reconstruct` delivers. In other jobs they are only a cache."""
        rows = packed[QUALITY.name].flatten().to_pylist() if QUALITY in self.tables else []
        folders = sorted({f"{RECONSTRUCTIONS}/{row['folder']}" for row in rows})
        paths = (f"{folder}/{name}" for folder in folders for name in (self.root / folder).names())
        return {path: plain_checksum(self.root.open(path)) for path in paths}

    def _read_pending(self, name: str) -> pa.RecordBatch:
        with self.pending.open(name) as file:
            return pa.ipc.open_file(file).get_batch(0)


class ShardWriter:
    """Commits pending Units whenever they add up to a shard, and the rest at the end."""

    def __init__(self, run: RunFolder) -> None:
        self.run = run
        self.waiting: dict[str, int] = {}
        self._begun: list[str] = []

    def add(self, pending_name: str, size: int) -> None:
        self.waiting[pending_name] = size
        if sum(self.waiting.values()) >= self.run.shard_bytes:
            self.flush()

    def flush(self) -> None:
        while self.waiting:
            # A commit that failed may have landed, so it is finished with the Units that it began with.
            self._begun = self._begun or list(self.waiting)
            self.run.commit(self._begun)
            for name in self._begun:
                del self.waiting[name]
            self._begun = []

    def __enter__(self) -> "ShardWriter":
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is None:
            self.flush()
