"""What the report needs from a run's tables. Only text columns are read whole, one shard at a time."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq

from hardmile.engine.shards import REJECTS, SAMPLES, Reject, UnitRecord, read_rows
from hardmile.engine.storage import Folder, TableFormat

SAMPLES_SHOWN = 24
SKIPS_SHOWN = 50
# Reading a row decodes those before it in its group, LiDAR and all, so only a group's first rows are shown.
_LEADING_ROWS = 6


class Candidate(NamedTuple):
    """A sample that could be shown. The most telling sort first."""

    dullness: int  # 0: the planner fails because of the edit; 1: it fails otherwise; 2: it passes
    sample_id: str
    scene: str
    failure: str
    edit: str
    shard: str


@dataclass
class Survey:
    by_edit: defaultdict[str, list[int]] = field(default_factory=lambda: defaultdict(lambda: [0, 0, 0]))
    shown: list[Candidate] = field(default_factory=list)


def survey_samples(run: Folder, scenes_with_samples: int) -> Survey:
    """Counts each edit's samples by dullness, and chooses those to show."""
    survey, folder = Survey(), run / SAMPLES.name
    leading = max(_LEADING_ROWS, 4 * SAMPLES_SHOWN // max(scenes_with_samples, 1))
    pools: defaultdict[tuple[str, str], list[Candidate]] = defaultdict(list)
    names = ["sample_id", "source_scene", "failure", "edit"]
    for shard in folder.names(".parquet"):
        with SAMPLES.open(folder, shard) as file:
            table = file.read([*names, "planner_failure", "planner_fails_by_edit"], use_threads=False)
            places = _places(file)
        for row, (_, index) in zip(table.to_pylist(), places, strict=True):
            dullness = 0 if row["planner_fails_by_edit"] else 2 if row["planner_failure"] == "none" else 1
            survey.by_edit[row["edit"]][dullness] += 1
            if index < leading:
                candidate = Candidate._make([dullness, *(row[name] for name in names), shard])
                pools[candidate.failure, candidate.edit].append(candidate)
        for pool in pools.values():
            pool[:] = sorted(pool)[:SAMPLES_SHOWN]
    survey.shown = _spread([candidate for pool in pools.values() for candidate in pool])
    return survey


def _spread(candidates: list[Candidate]) -> list[Candidate]:
    """Takes, again and again, the candidate that has least in common with those already taken."""
    taken: list[Candidate] = []
    scenes, failures, edits = Counter[str](), Counter[str](), Counter[str]()

    def cost(c: Candidate) -> tuple[int, Candidate]:
        return 2 * scenes[c.scene] + failures[c.failure] + 2 * edits[c.edit] + c.dullness, c

    while candidates and len(taken) < SAMPLES_SHOWN:
        best = min(candidates, key=cost)
        candidates.remove(best)
        taken.append(best)
        scenes[best.scene] += 1
        failures[best.failure] += 1
        edits[best.edit] += 1
    return taken


def _places(file: pq.ParquetFile) -> list[list[int]]:
    """Each row's group, and its index in that group."""
    sizes = np.array([file.metadata.row_group(g).num_rows for g in range(file.num_row_groups)], np.int64)
    groups = np.repeat(np.arange(len(sizes)), sizes)
    return np.column_stack([groups, np.arange(len(groups)) - (sizes.cumsum() - sizes)[groups]]).tolist()


def pick_rows(
    run: Folder, table: TableFormat, shards: Collection[str], key: str, wanted: Collection[str]
) -> Iterator[Any]:
    """The rows with those keys. Unlike `read_rows`, it decodes a group only as far as the last of them."""
    for shard in shards:
        with table.open(run / table.name, shard) as file:
            keys = file.read([key], use_threads=False)[0].to_pylist()
            indices = defaultdict(list)
            for value, (group, index) in zip(keys, _places(file), strict=True):
                if value in wanted:
                    indices[group].append(index)
            for group, rows in indices.items():
                batch = next(file.iter_batches(rows[-1] + 1, [group], use_threads=False))
                for row in rows:
                    yield from table.values(batch.slice(row, 1))


def example_causes(run: Folder) -> dict[str, str]:
    """For each reason, the cause that sorts first, so that the order of the shards does not matter."""
    causes: dict[str, str] = {}
    folder = run / REJECTS.name
    for shard in folder.names(".parquet"):
        with REJECTS.open(folder, shard) as file:
            rows = file.read(["reason", "cause"], use_threads=False)
        told = rows.filter(pc.not_equal(rows["cause"], ""))
        for row in told.group_by("reason", use_threads=False).aggregate([("cause", "min")]).to_pylist():
            causes[row["reason"]] = min(row["cause_min"], causes.get(row["reason"], row["cause_min"]))
    return causes


def skipped_scenes(run: Folder, records: Sequence[UnitRecord]) -> list[Reject]:
    """The first few scenes that were never read. One that was mended and then read keeps its reject row."""
    read = {record.scene for record in records if not record.skipped}
    reasons = {record.scene: record.skipped for record in records if record.scene not in read}
    scenes = sorted(reasons)[:SKIPS_SHOWN]
    if not scenes:
        return []
    rows = sorted(read_rows(run, REJECTS, ("source_scene", scenes)), key=lambda r: (r.source_scene, r.cause))
    return list({row.source_scene: row for row in rows if row.reason == reasons[row.source_scene]}.values())
