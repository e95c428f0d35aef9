"""Checks one shard on its own, a row group at a time."""

import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from hardmile.engine.scene.columns import SCENES
from hardmile.engine.shards import (
    FAILURES,
    QUALITY,
    RECONSTRUCTIONS,
    REJECTS,
    ROLLOUTS,
    SAMPLES,
    RunFolder,
    UnitRecord,
)
from hardmile.engine.storage import BadInput, Folder, TableFormat, raise_if_fault, read_footer
from hardmile.engine.storage.checksums import matches_checksum, plain_checksum, stored_checksum
from hardmile.engine.storage.formats import first_checksum

from .columns import bad_values, wrong_columns
from .findings import Problems, brief
from .samples import sample_faults

_KEYS = ("sample_id", "source_scene", "id", "folder")
_SAMPLES_AT_ONCE = 64


@dataclass(frozen=True)
class Shard:
    name: str
    tables: frozenset[str]  # whose folders were seen to hold a file of that name


@dataclass
class ShardFindings:
    """With the little that the checks across shards need."""

    name: str
    problems: Problems = field(default_factory=Problems)
    whole: bool = False  # every file's rows could be read
    checksum: str = ""  # of its commit; empty for a shard from before there were any
    rows: Counter[str] = field(default_factory=Counter)  # by table
    units: list[tuple[str, int, bool]] | None = None  # scene, visit, skipped; None if its footer is lost
    totals: Counter[str] = field(default_factory=Counter)  # under the summary's keys
    sample_ids: pa.Array = field(default_factory=lambda: pa.array([], pa.string()))
    stored_scenes: list[str] = field(default_factory=list)
    needed_scenes: dict[str, int] = field(default_factory=dict)  # with each one's first sample


@dataclass
class _File:
    path: str
    footer: dict[str, Any]
    checksum: str
    keys: dict[str, list[str]] | None  # those columns of _KEYS that it has; None if they cannot be read


def check_shard(run: RunFolder, shard: Shard) -> ShardFindings:
    """Damage is reported. A fault of the store, which says nothing of the files, raises OSError."""
    found = ShardFindings(shard.name)
    files: dict[str, _File] = {}
    for table in run.tables:
        if table.name not in shard.tables:
            found.problems.add(f"{table.name}/{shard.name}", "missing", "is missing from its shard")
        elif file := _check_file(run.root / table.name, table, found):
            files[table.name] = file
    keys = {name: file.keys for name, file in files.items() if file.keys is not None}
    found.whole = len(keys) == len(run.tables)
    _check_links(run, keys, found)
    if commit := files.get(run.tables[-1].name):
        found.checksum = commit.checksum
        try:
            units = [UnitRecord.from_json(unit) for unit in commit.footer["units"]]
            checksums = dict(commit.footer.get("checksums", {}))
            _check_counts(run, units, keys, found)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            found.problems.add(commit.path, "unreadable", f"its footer lists no Units ({brief(error)})")
        else:
            _check_siblings(run, checksums, files, found.problems)
    return found


@contextmanager
def _on_this_disk(folder: Folder, name: str) -> Iterator[Folder]:
    """One download serves the checksum and the rows, and any error after it is the file's own."""
    if folder.is_local:
        yield folder
        return
    with tempfile.TemporaryDirectory() as scratch:
        with folder.open(name) as source, Path(scratch, name).open("wb") as copy:
            shutil.copyfileobj(source, copy, 16 << 20)
        yield Folder.at(scratch)


@contextmanager
def _reporting(
    problems: Problems, path: str, kind: str, words: str, row: int | None = None
) -> Iterator[None]:
    """Damaged bytes can raise anything."""
    try:
        yield
    except BadInput as error:
        problems.add(path, kind, error.cause, row)
    except (FileNotFoundError, PermissionError):
        raise  # it was listed, so it is this machine that cannot reach it
    except Exception as error:
        raise_if_fault(error)
        problems.add(path, kind, f"{words} ({brief(error)})", row)


def _check_file(folder: Folder, table: TableFormat, found: ShardFindings) -> _File | None:
    name, path, problems = found.name, f"{table.name}/{found.name}", found.problems
    with _on_this_disk(folder, name) as local, _reporting(problems, path, "unreadable", "cannot be read"):
        file = table.open(local, name)
        footer = read_footer(file)
        if stored_checksum(file) and not matches_checksum(file, local.open(name)):
            problems.add(path, "checksum", "does not match its checksum, so it changed after it was written")
        elif not stored_checksum(file) and "shard" in footer:
            problems.add(path, "checksum", "has lost its checksum, so another program rewrote it")
        if footer.get("shard", name) != name:
            problems.add(path, "foreign", f"was written as {footer['shard']}, and then renamed or copied")
        causes = list(wrong_columns(file.schema_arrow, table, footer["version"]))
        for cause in causes:
            problems.add(path, "schema", cause)
        return _File(path, footer, first_checksum(file), None if causes else _check_rows(file, table, found))
    return None


def _check_rows(
    file: pq.ParquetFile, table: TableFormat, found: ShardFindings
) -> dict[str, list[str]] | None:
    path, problems = f"{table.name}/{found.name}", found.problems
    keys: dict[str, list[str]] = {name: [] for name in _KEYS if name in table.record.fields}
    total = 0
    for group in range(file.num_row_groups):
        first, total = total, total + file.metadata.row_group(group).num_rows
        with _reporting(problems, path, "unreadable", f"cannot be read, up to row {total - 1}", first):
            for batch in file.iter_batches(_SAMPLES_AT_ONCE, [group], use_threads=False):
                rows = table.completed(pa.Table.from_batches([batch]))
                _check_batch(rows, table, first, path, problems)
                for name, values in keys.items():
                    values += rows[name].fill_null("").to_pylist()
                first += len(rows)
    found.rows[table.name] = read = len(next(iter(keys.values())))
    return keys if read == total else None


def _check_batch(rows: pa.Table, table: TableFormat, first: int, path: str, problems: Problems) -> None:
    bad = bad_values(rows)
    for row in range(len(rows)):
        if row in bad:
            problems.add(path, "value", bad[row], first + row)
        elif table is SAMPLES:
            with _reporting(problems, path, "value", "cannot be scored", first + row):
                (sample,) = SAMPLES.values(rows.slice(row, 1))
                for kind, cause in sample_faults(sample):
                    problems.add(path, kind, f"sample {sample.sample_id}: {cause}", first + row)


def _check_links(run: RunFolder, keys: Mapping[str, Mapping[str, list[str]]], found: ShardFindings) -> None:
    found.stored_scenes = keys.get(SCENES.name, {}).get("id", [])
    if samples := keys.get(SAMPLES.name):
        found.sample_ids = pa.array(samples["sample_id"], pa.string())
        for row, scene in enumerate(samples["source_scene"]):
            found.needed_scenes.setdefault(scene, row)
    if SAMPLES.name in keys and ROLLOUTS.name in keys:
        for own, other in ((SAMPLES.name, ROLLOUTS.name), (ROLLOUTS.name, SAMPLES.name)):
            partners = set(keys[other]["sample_id"])
            for row, name in enumerate(keys[own]["sample_id"]):
                if name not in partners:
                    found.problems.add(f"{own}/{found.name}", "link", f"{name} has no row in {other}/", row)
    for row, folder in enumerate(keys.get(QUALITY.name, {}).get("folder", [])):
        if not (run.root / RECONSTRUCTIONS / folder).names():
            cause = f"{RECONSTRUCTIONS}/{folder} is missing"
            found.problems.add(f"{QUALITY.name}/{found.name}", "link", cause, row)


def _check_counts(
    run: RunFolder,
    units: Sequence[UnitRecord],
    keys: Mapping[str, Mapping[str, list[str]]],
    found: ShardFindings,
) -> None:
    expected: dict[str, Counter[str]] = {table.name: Counter() for table in run.tables}
    for unit in units:
        rows = {
            REJECTS.name: unit.rejected.total(),
            FAILURES.name: unit.failure_kinds.total(),
            ROLLOUTS.name: unit.counts["samples"],
            SAMPLES.name: unit.counts["samples"],
            QUALITY.name: unit.stage_items["commit"],
            SCENES.name: not unit.skipped,
        }
        for name, by_scene in expected.items():
            by_scene[unit.scene] += rows[name]
        found.totals.update(unit.counts, failures=rows[FAILURES.name], rejected=rows[REJECTS.name])
    found.units = [(unit.scene, unit.visit, bool(unit.skipped)) for unit in units]
    for name, columns in keys.items():
        if name == SCENES.name and run.plans:  # a scene is stored once, with its first samples
            continue
        present = Counter(columns["id" if name == SCENES.name else "source_scene"])
        for scene in sorted(present.keys() | expected[name].keys()):
            if present[scene] != (listed := expected[name][scene]):
                cause = f"has {present[scene]} rows of scene {scene}, and its shard's footer counts {listed}"
                found.problems.add(f"{name}/{found.name}", "count", cause)


def _check_siblings(
    run: RunFolder, checksums: Mapping[str, str], files: Mapping[str, _File], problems: Problems
) -> None:
    tables = {file.path: file.checksum for file in files.values()}
    for path, checksum in checksums.items():
        if path.startswith(f"{RECONSTRUCTIONS}/"):
            if not run.root.has(path):
                problems.add(path, "missing", "is missing")
            elif plain_checksum(run.root.open(path)) != checksum:
                problems.add(path, "checksum", "does not match the checksum in its shard's footer")
        elif tables.get(path, checksum) != checksum:
            problems.add(path, "foreign", "is not the file that was committed with its shard")
