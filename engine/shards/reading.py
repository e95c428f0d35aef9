"""Reading a run's tables back."""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from hardmile.engine.scene.columns import SCENES
from hardmile.engine.scene.scene import Scene
from hardmile.engine.storage import Folder, HardmileError, Location, TableFormat

from .records import ROLLOUTS
from .samples import SAMPLES, Sample


def scan(
    run: Location,
    table: TableFormat,
    columns: Sequence[str] | None = None,
    where: tuple[str, Collection[str]] | None = None,
) -> Iterator[pa.Table]:
    """A table's rows, a Unit at a time. `where` keeps those whose text column holds one of the values."""
    root = Folder.at(run)
    if not root.has("run.json") and not root.has(table.name):
        raise HardmileError(
            f"{root} has no run.json or {table.name}/; give the folder that a job had as out="
        )
    key, values = where or ("", ())
    wanted, in_order = set(values), sorted(values)
    if where and not wanted:
        return
    for name in (root / table.name).names(".parquet"):
        file = table.open(root / table.name, name)
        for group in _groups_with(file, key, in_order) if where else range(file.num_row_groups):
            if where is None:
                yield table.completed(file.read_row_group(group, columns), columns)
            elif any(
                matches := [each in wanted for each in file.read_row_group(group, [key])[0].to_pylist()]
            ):
                yield table.completed(file.read_row_group(group, columns), columns).filter(pa.array(matches))


def _groups_with(file: pq.ParquetFile, key: str, in_order: Sequence[str]) -> Iterator[int]:
    """Those that may hold one of the values, by the footer alone: on an object store each read is slow."""
    column = [each.path for each in file.schema].index(key)
    for group in range(file.num_row_groups):
        known = file.metadata.row_group(group).column(column).statistics
        unknown = known is None or not known.has_min_max
        if unknown or bisect_left(in_order, known.min) < bisect_right(in_order, known.max):
            yield group


def read_rows(
    run: Location, table: TableFormat, where: tuple[str, Collection[str]] | None = None
) -> Iterator[Any]:
    for rows in scan(run, table, where=where):
        yield from table.values(rows)


def read_samples(run: Location, sample_ids: Collection[str] | None = None) -> Iterator[Sample]:
    """Every sample of a run, or the named ones."""
    return read_rows(run, SAMPLES, None if sample_ids is None else ("sample_id", sample_ids))


def read_rollouts(run: Location, sample_ids: Collection[str] | None = None) -> Iterator[Scene]:
    """The whole edited scene of every sample, or of the named ones. Each scene's id is its sample's."""
    source: Scene | None = None
    for edited in read_rows(run, ROLLOUTS, None if sample_ids is None else ("sample_id", sample_ids)):
        if source is None or source.id != edited.source_scene:
            source = next(read_rows(run, SCENES, ("id", [edited.source_scene])))
        yield edited.on(source)
