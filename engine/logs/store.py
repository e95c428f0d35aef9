"""The scene store: a tree of Parquet files with a row group for each scene."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import pyarrow.parquet as pq

from hardmile.engine.scene.columns import SCENES
from hardmile.engine.scene.scene import Scene
from hardmile.engine.storage import BadInput, Folder, raise_if_fault, read_footer

from .entry import BrokenEntry, LogEntry
from .files import ABSENT, blaming, malformed
from .limits import MAX_FILE_BYTES, Defect, check_limit, check_track_counts

_DAMAGE = re.compile("thrift|checksum|zstd|corrupt|parquet file|page", re.IGNORECASE)
_TAIL_BYTES = 2**20


def write_scenes(folder: Folder, name: str, scenes: Iterable[Scene]) -> None:
    """Publishes one file of a store. Its name must end in .parquet to be found."""
    SCENES.write(folder, name, (SCENES.table([scene]) for scene in scenes))


@dataclass(frozen=True, slots=True)
class StoreEntry(LogEntry):
    folder: Folder
    name: str
    group: int
    row: int
    span: tuple[int, int]  # the row group's first byte and length

    def read(self) -> Scene:
        with _reading(self.folder, self.name), SCENES.open(self.folder, self.name) as file:
            check_limit(file.metadata.row_group(self.group).total_byte_size, MAX_FILE_BYTES, "bytes")
            scene: Scene = next(SCENES.values(file.read_row_group(self.group, use_threads=False)[self.row :]))
        if scene.id != self.scene_id:
            raise Defect(f"holds {scene.id} where {self.scene_id} was when it was listed")
        check_track_counts(len(scene.tracks), scene.tracks.steps)
        return scene

    def stamps(self) -> Iterable[str]:
        return [str(self.row), _stamp(self.folder, self.name, *self.span)]


def list_store_file(folder: Folder, name: str) -> list[LogEntry]:
    """Nothing for a table of another kind, and one broken entry for a file that cannot be listed."""
    try:
        with _reading(folder, name):
            with folder.open(name) as stream:
                if read_footer(pq.ParquetFile(stream)).get("format") != SCENES.name:
                    return []
            with SCENES.open(folder, name) as file:
                return list(_entries(folder, name, file))
    except BadInput as error:
        stamp = _stamp(folder, name, -_TAIL_BYTES, _TAIL_BYTES)
        return [BrokenEntry(name, error.file, "", error.cause, error.reason, stamp)]


def _entries(folder: Folder, name: str, file: pq.ParquetFile) -> Iterator[LogEntry]:
    labels = iter(file.read(["id", "split"], use_threads=False).to_pylist())
    for index in range(file.num_row_groups):
        group = file.metadata.row_group(index)
        first, last = group.column(0), group.column(group.num_columns - 1)
        start = first.dictionary_page_offset or first.data_page_offset
        length = (last.dictionary_page_offset or last.data_page_offset) + last.total_compressed_size - start
        for row in range(group.num_rows):
            label = next(labels)
            yield StoreEntry(
                label["id"], str(folder / name), label["split"], folder, name, index, row, (start, length)
            )


@contextmanager
def _reading(folder: Folder, name: str) -> Iterator[None]:
    with blaming(folder / name):
        try:
            yield
        except OSError as error:
            raise_if_fault(error)
            # Arrow reports both damage and an object store's faults as an OSError with no number.
            damaged = folder.is_local or _DAMAGE.search(str(error).replace(folder.path, "").replace(name, ""))
            if error.errno is None and not isinstance(error, FileNotFoundError) and damaged:
                raise Defect(malformed(error)) from error
            raise


def _stamp(folder: Folder, name: str, start: int, length: int) -> str:
    """A hash of those bytes; a negative start counts from the end."""
    try:
        with _reading(folder, name), folder.open(name) as stream:
            first = start if start >= 0 else max(stream.size() + start, 0)
            return hashlib.sha256(stream.read_at(min(length, MAX_FILE_BYTES), first)).hexdigest()
    except BadInput:
        return ABSENT
