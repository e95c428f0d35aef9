"""Checks across a run's shards: its files against one another, and against its summary."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hardmile.engine.shards import SAMPLES, RunFolder
from hardmile.engine.shards.run_folder import SHARD_SUFFIX, TABLES_OF_JOB
from hardmile.engine.storage import BadInput, Folder, HardmileError

from .findings import Problems
from .shard import Shard, ShardFindings

_SUMMARY = "summary.json"


@dataclass(frozen=True)
class Listing:
    """A run's folder at one moment, since a job may be adding to it."""

    run: RunFolder
    shards: list[Shard]  # the committed ones
    strays: list[str]  # paths of the other files in the tables' folders
    summary: Mapping[str, Any] | None
    unfinished: bool  # a job is running, or was killed
    problems: Problems


@dataclass
class Verdict:
    problems: Problems = field(default_factory=Problems)
    notes: list[str] = field(default_factory=list)  # what is no damage, and yet should be known


def list_run(root: Folder) -> Listing:
    if not root.has("run.json"):
        raise HardmileError(f"{root} has no run.json; give the folder that a job had as out=")
    manifest = root.read_json("run.json")
    job = manifest.get("job") if isinstance(manifest, dict) else None
    if job not in list(TABLES_OF_JOB):
        raise HardmileError(f"{root} is no run of {', '.join(TABLES_OF_JOB)}, so it has no shards to verify")
    run, problems, summary = RunFolder(root, str(job)), Problems(), None
    # In the reverse of the order of writing, so that all that an earlier read names is there for a later one.
    unfinished = bool(run.pending.names())
    if root.has(_SUMMARY):
        try:
            summary = dict(root.read_json(_SUMMARY))
            summary |= {"shards": dict(summary["shards"])} if "shards" in summary else {}
        except (BadInput, TypeError, ValueError):
            problems.add(_SUMMARY, "unreadable", "is not a summary in JSON")
            summary = None
    # Parquet readers pass over names that start with an underscore.
    names = {t.name: {n for n in (root / t.name).names() if n[0] != "_"} for t in reversed(run.tables)}
    commits = {name for name in names[run.tables[-1].name] if name.endswith(SHARD_SUFFIX)}
    return Listing(
        run,
        [Shard(name, frozenset(t for t in names if name in names[t])) for name in sorted(commits)],
        sorted(f"{table}/{name}" for table, own in names.items() for name in own - commits),
        summary,
        unfinished or bool(run.pending.names()),
        problems,
    )


def judge_run(listing: Listing, shards: Sequence[ShardFindings]) -> Verdict:
    """`shards` are the findings of every one in the listing."""
    verdict, shards = Verdict(), sorted(shards, key=lambda shard: shard.name)
    for problems in (listing.problems, *(shard.problems for shard in shards)):
        verdict.problems.merge(problems)
    _check_strays(listing, verdict)
    _check_duplicates(listing.run, shards, verdict.problems)
    _check_scenes(shards, verdict.problems)
    _check_summary(listing, shards, verdict)
    if old := sum(not shard.checksum and not shard.problems.kinds for shard in shards):
        verdict.notes.append(
            f"{old:,} of {len(shards):,} shards are from a release without whole-file checksums. "
            "Their page CRCs and rows were checked, which misses a rewritten value that no score depends on."
        )
    return verdict


def _check_strays(listing: Listing, verdict: Verdict) -> None:
    uncommitted = [path for path in listing.strays if listing.unfinished and path.endswith(SHARD_SUFFIX)]
    for path in sorted(set(listing.strays) - set(uncommitted)):
        cause = f"belongs to no shard in {listing.run.tables[-1].name}/"
        verdict.problems.add(path, "foreign", cause)
    if listing.unfinished:
        files = f" and {len(uncommitted):,} uncommitted files" if uncommitted else ""
        verdict.notes.append(
            f"A job is running here, or did not finish. That is no damage: pending/{files} were left out, "
            "and its summary may be behind. Its command resumes it."
        )


def _check_duplicates(run: RunFolder, shards: Sequence[ShardFindings], problems: Problems) -> None:
    folder, first = run.tables[-1].name, dict[tuple[str, int], str]()
    for shard in shards:
        path = f"{folder}/{shard.name}"
        for scene, visit, _ in shard.units or ():
            if (scene, visit) in first:
                cause = f"repeats visit {visit} to scene {scene}, which is in {first[scene, visit]}"
                problems.add(path, "duplicate", cause)
            first.setdefault((scene, visit), path)

    # In Arrow, a million ids take 24 MB.
    ids = pa.chunked_array([shard.sample_ids for shard in shards], pa.string()).combine_chunks()
    order, starts = pc.sort_indices(ids).to_numpy(), np.cumsum([0, *(len(s.sample_ids) for s in shards)])
    in_order = ids.take(order)
    for place in np.flatnonzero(pc.equal(in_order[1:], in_order[:-1])) if len(ids) else ():
        both = order[place : place + 2].astype(np.int64)
        owners = np.searchsorted(starts, both, side="right") - 1
        paths, rows = [f"{folder}/{shards[k].name}" for k in owners], (both - starts[owners]).tolist()
        cause = f"sample {in_order[place]} is also in {paths[0]}, row {rows[0]}"
        problems.add(paths[1], "duplicate", cause, rows[1])


def _check_scenes(shards: Sequence[ShardFindings], problems: Problems) -> None:
    stored = set[str]()
    for shard in shards:
        for row, scene in enumerate(shard.stored_scenes):
            if scene in stored:
                problems.add(f"scenes/{shard.name}", "duplicate", f"scene {scene} is stored twice", row)
            stored.add(scene)
    # A file that cannot be read may hold them, and has been reported.
    for shard in shards if all(shard.whole for shard in shards) else ():
        for scene, row in shard.needed_scenes.items():
            if scene not in stored:
                problems.add(f"{SAMPLES.name}/{shard.name}", "link", f"scene {scene} is not in scenes/", row)


def _check_summary(listing: Listing, shards: Sequence[ShardFindings], verdict: Verdict) -> None:
    summary, problems, folder = listing.summary, verdict.problems, listing.run.tables[-1].name
    if summary is None:
        if not listing.unfinished and not listing.problems.kinds:
            problems.add(_SUMMARY, "missing", "is missing; the job's command writes it again")
        return
    listed, behind = summary.get("shards"), listing.unfinished
    if listed is not None:
        for shard in shards:
            if shard.name not in listed and not listing.unfinished:
                problems.add(f"{folder}/{shard.name}", "foreign", f"is not among the shards in {_SUMMARY}")
            elif shard.checksum and listed.get(shard.name, shard.checksum) != shard.checksum:
                problems.add(f"{folder}/{shard.name}", "foreign", f"is not the shard that {_SUMMARY} lists")
        for name in sorted(listed.keys() - {shard.name for shard in shards}):
            problems.add(f"{folder}/{name}", "missing", f"is missing, and {_SUMMARY} lists it")
        shards, behind = [shard for shard in shards if shard.name in listed], False
        if len(shards) < len(listed):
            return
    if all(shard.units is not None for shard in shards):
        for key, stated, counted in _totals(summary, shards):
            if stated != counted and not (behind and isinstance(stated, int) and stated < counted):
                problems.add(_SUMMARY, "count", f"has {key} {stated}, and the shards' footers {counted}")


def _totals(summary: Mapping[str, Any], shards: Sequence[ShardFindings]) -> Iterator[tuple[str, Any, int]]:
    totals = Counter(samples=0, failures=0)
    for shard in shards:
        totals.update(shard.totals)
    read = {scene for shard in shards for scene, _, skipped in shard.units or () if not skipped}
    for key, counted in {**totals, "scenes_read": len(read)}.items():
        if key in summary:
            stated = summary[key]
            yield key, sum(stated.values()) if isinstance(stated, dict) else stated, counted
