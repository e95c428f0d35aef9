"""Whether a job may write into `out=`: it must be new, or a run of the same job with the same inputs."""

from collections.abc import Iterator, Mapping, Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, replace
from importlib.metadata import version
from typing import Any

from hardmile.actors.attempts import patiently
from hardmile.engine.logs import LogEntry
from hardmile.engine.shards import RECONSTRUCTIONS, REJECTS, RunFolder, UnitRecord, read_rows
from hardmile.engine.storage import Folder, HardmileError, exists, shown
from hardmile.engine.storage.claim import only_writer

from .config import JobConfig, flatten
from .progress import say

_RUN_FORMAT = 1
_MANY_SCENES = 2000
_LIBRARIES = ("hardmile", "numpy", "numba", "pyarrow", "ray", "torch")


@contextmanager
def claimed(
    run: RunFolder, config: JobConfig, identity: Mapping[str, Any]
) -> Iterator[tuple[RunFolder, list[UnitRecord]]]:
    """Holds `out=` for this job, and gives it fenced, with its committed Units.

    `identity` is everything, other than the logs, that decides the rows.
    """
    manifest = run_manifest(run.job, config, identity)
    with only_writer(run.root) as root:
        run = replace(run, root=root)
        ours = {
            "pending",
            "summary.json",
            "report.html",
            RECONSTRUCTIONS,
            *(table.name for table in run.tables),
        }
        stored = stored_manifest(run.root, run.job, ours)
        records = (
            patiently(lambda: _resume(run, stored, manifest), config.cluster.patience_s) if stored else []
        )
        run.root.write_json("run.json", manifest)
        yield run, records


@contextmanager
def claimed_for_training(
    root: Folder, config: JobConfig, identity: Mapping[str, Any], files: Set[str]
) -> Iterator[Folder]:
    """Holds `out=` for a training run. One that has written none of its `files` may change its settings."""
    manifest = run_manifest("train", config, identity)
    with only_writer(root) as root:
        stored = stored_manifest(root, "train", files)
        if stored and files & set(root.names()) and (refusal := _refusal(root, stored, manifest)):
            raise refusal
        root.remove_partials()
        root.write_json("run.json", manifest)
        yield root


def run_manifest(job: str, config: JobConfig, identity: Mapping[str, Any]) -> dict[str, Any]:
    manifest = {
        "format": _RUN_FORMAT,
        "job": job,
        "config": asdict(config),
        "identity": dict(flatten({"hardmile": version("hardmile"), **identity})),
        "versions": {library: version(library) for library in _LIBRARIES},
    }
    return _without_credentials(manifest)


def _without_credentials(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_credentials(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_without_credentials, value))
    return shown(value) if isinstance(value, str) else value


def stored_manifest(root: Folder, job: str, ours: Set[str]) -> dict[str, Any] | None:
    """The manifest of an earlier run of this job, or None where the folder is free."""
    if not root.has("run.json"):
        if taken := sorted(ours & set(root.names())):
            raise HardmileError(f"{root} holds {taken[0]} but is not a Hardmile run; choose another out=")
        return None
    stored = root.read_json("run.json")
    if not isinstance(stored, dict) or "identity" not in stored:
        raise HardmileError(f"{root / 'run.json'} is not Hardmile's; choose another out=")
    if stored["job"] != job:
        raise HardmileError(f"{root} holds a run of `{stored['job']}`, not `{job}`; choose another out=")
    return stored


def _refusal(root: Folder, stored: Mapping[str, Any], manifest: Mapping[str, Any]) -> HardmileError | None:
    before, now = stored["identity"], manifest["identity"]
    changed = [key for key in sorted(before.keys() | now.keys()) if before.get(key) != now.get(key)]
    if not changed:
        return None
    differences = [
        f"{key} was {before.get(key, 'not set')} and is now {now.get(key, 'not set')}" for key in changed[:3]
    ]
    more = f" (and {len(changed) - 3} more)" if len(changed) > 3 else ""
    # Spelled out, since after a change of default the user never typed the old value.
    given = {key.removesuffix(".name"): value for key, value in flatten(stored["config"])}
    old = ((key.removesuffix(".name"), before[key]) for key in changed if before.get(key) is not None)
    words = " ".join(f"{key}={value}" for key, value in old if given.get(key) == value)
    return HardmileError(
        f"{root} was made with other settings: {'; '.join(differences)}{more}. "
        f"Restore them to resume{f' (pass {words})' if words else ''}, or choose another out="
    )


def _resume(run: RunFolder, stored: Mapping[str, Any], manifest: Mapping[str, Any]) -> list[UnitRecord]:
    refusal = _refusal(run.root, stored, manifest)
    # A run that has only errors to lose starts over, so a mended planner or edit file can use its folder.
    records = run.recover()
    made = sum(record.counts["windows_planned" if run.job == "mine" else "samples"] for record in records)
    planned = any(record.counts["windows_planned"] for record in records)
    erred = any(record.rejected["planner_error"] for record in records)
    if (refusal and not made and run.plans) or (erred and not planned):
        run.clear()
        return run.recover()
    if refusal:
        raise refusal
    run.upgrade()
    return records


def fingerprints(entries: Sequence[LogEntry]) -> list[str]:
    with ThreadPoolExecutor(32) as pool:
        return list(pool.map(lambda entry: entry.fingerprint(), entries))


def mended_scenes(run: RunFolder, entries: Sequence[LogEntry], records: Sequence[UnitRecord]) -> set[str]:
    """Skipped scenes whose files have changed since. A change to a scene that was used is refused."""
    latest = {record.scene: record for record in records}
    used = {record.scene: record for record in records if not record.skipped}
    known = [entry for entry in entries if entry.scene_id in latest]
    if len(known) > _MANY_SCENES:
        say(f"Checking that the files of {len(known):,} finished scenes are unchanged.")
    changed = set()
    for entry, now in zip(known, fingerprints(known), strict=True):
        if now != latest[entry.scene_id].fingerprint:
            changed.add(entry.scene_id)
        if entry.scene_id in used and now != used[entry.scene_id].fingerprint:
            raise HardmileError(
                f"{entry.file} has changed since scene {entry.scene_id} went into {run.root}; "
                "restore it, or choose another out="
            )
    # A store's fingerprint does not cover the pictures that it refers to.
    lacking = {entry.scene_id for entry in known if latest[entry.scene_id].skipped == "missing_file"}
    rejects = read_rows(run.root, REJECTS, ("reason", ["missing_file"])) if lacking else ()
    absent = {row.source_scene for row in rejects if not exists(row.file)}
    return changed | (lacking - absent)
