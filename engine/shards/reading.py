"""Reading a run's tables back."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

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
    wanted = pa.array(list(where[1]), pa.string()) if where else None
    for name in (root / table.name).names(".parquet"):
        file = table.open(root / table.name, name)
        for group in range(file.num_row_groups):
            if where is None:
                yield table.completed(file.read_row_group(group, columns), columns)
                continue
            matches = pc.is_in(file.read_row_group(group, [where[0]])[0], wanted)
            if pc.any(matches).as_py():
                yield table.completed(file.read_row_group(group, columns), columns).filter(matches)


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
