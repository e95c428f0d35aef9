"""Whether a job may write into `out=`: it must be new, or a run of the same job with the same inputs."""

import fcntl
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

from hardmile.engine.logs import LogEntry
from hardmile.engine.shards import RunFolder, UnitRecord
from hardmile.engine.storage import HardmileError

from .config import IngestConfig, flatten

_RUN_FORMAT = 1
_LIBRARIES = ("hardmile", "numpy", "numba", "pyarrow", "ray")


@contextmanager
def claimed(run: RunFolder, config: IngestConfig, identity: Mapping[str, Any]) -> Iterator[list[UnitRecord]]:
    """Holds `out=` for this job, and gives its committed Units.

    `identity` is everything, other than the logs, that decides the rows.
    """
    root = run.root
    manifest = {
        "format": _RUN_FORMAT,
        "job": run.job,
        "config": asdict(config),
        "identity": dict(flatten({"hardmile": version("hardmile"), **identity})),
        "versions": {library: version(library) for library in _LIBRARIES},
    }
    with _only_writer(run):
        if root.has("run.json"):
            records = _resume(run, root.read_json("run.json"), manifest)
        else:
            ours = {"pending", "summary.json", "report.html", *(table.name for table in run.tables)}
            if taken := sorted(ours.intersection(root.names())):
                raise HardmileError(f"{root} holds {taken[0]} but is not a Hardmile run; choose another out=")
            records = []
        root.write_json("run.json", manifest)
        yield records


@contextmanager
def _only_writer(run: RunFolder) -> Iterator[None]:
    """The system frees the lock when its holder dies, so a killed job never blocks its restart."""
    if not run.root.is_local:
        yield
        return
    if Path(run.root.path).is_file():
        raise HardmileError(f"{run.root} is a file; out= needs a folder")
    Path(run.root.path).mkdir(parents=True, exist_ok=True)
    with Path(run.root.path, ".lock").open("a") as lock:
        try:
            fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            raise HardmileError(
                f"another job is writing to {run.root}; wait for it, or choose another out="
            ) from None
        yield


def _resume(run: RunFolder, stored: Any, manifest: Mapping[str, Any]) -> list[UnitRecord]:
    if not isinstance(stored, dict) or "identity" not in stored:
        raise HardmileError(f"{run.root / 'run.json'} is not Hardmile's; choose another out=")
    if stored["job"] != run.job:
        raise HardmileError(
            f"{run.root} holds a run of `{stored['job']}`, not `{run.job}`; choose another out="
        )
    before, now = stored["identity"], manifest["identity"]
    differences = [
        f"{key} was {before.get(key, 'not set')} and is now {now.get(key, 'not set')}"
        for key in sorted(before.keys() | now.keys())
        if before.get(key) != now.get(key)
    ]
    # A run that has only errors to lose starts over, so a mended planner or edit file can use its folder.
    records = run.recover()
    made = sum(record.counts["windows_planned" if run.job == "mine" else "samples"] for record in records)
    planned = any(record.counts["windows_planned"] for record in records)
    erred = any(record.rejected["planner_error"] for record in records)
    if (differences and not made and run.job != "ingest") or (erred and not planned):
        run.clear()
        return run.recover()
    if differences:
        more = f" (and {len(differences) - 3} more)" if len(differences) > 3 else ""
        raise HardmileError(
            f"{run.root} was made with other settings: {'; '.join(differences[:3])}{more}. "
            "Restore them to resume, or choose another out="
        )
    return records


def mended_scenes(run: RunFolder, entries: Sequence[LogEntry], records: Sequence[UnitRecord]) -> set[str]:
    """Skipped scenes whose files have changed since. A change to a scene that was used is refused."""
    latest = {record.scene: record for record in records}
    used = {record.scene for record in records if not record.skipped}
    known = [entry for entry in entries if entry.scene_id in latest]
    with ThreadPoolExecutor(8) as pool:
        fingerprints = list(pool.map(lambda entry: entry.fingerprint(), known))
    changed = [
        entry
        for entry, now in zip(known, fingerprints, strict=True)
        if now != latest[entry.scene_id].fingerprint
    ]
    for entry in changed:
        if entry.scene_id in used:
            raise HardmileError(
                f"{entry.file} has changed since scene {entry.scene_id} went into {run.root}; "
                "restore it, or choose another out="
            )
    return {entry.scene_id for entry in changed}
