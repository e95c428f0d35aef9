"""Chooses the scenes of a job from those under a path."""

import difflib
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from hardmile.engine.storage import Folder, HardmileError, shown

from .borrowing import BorrowingEntry
from .entry import BrokenEntry, LogEntry
from .files import ABSENT, size_stamp
from .nuscenes_scene import NuScenesEntry
from .search import SPLIT_NAMES, search, some_of
from .store import StoreEntry

Location = str | os.PathLike[str]
_MOST_SCENES_FOR_HINTS = 5000


@dataclass(frozen=True)
class Logs:
    entries: list[LogEntry]  # sorted by scene id; each id once
    notes: list[str]  # sentences for the user


def find_logs(
    path: Location,
    *,
    scenes: Sequence[str] = (),
    split: str | None = None,
    maps: Location | None = None,
    prefer_training: bool = False,
    output: Folder | None = None,
) -> Logs:
    """Lists the scenes of a data set as it was downloaded, or of a scene store, without reading them.

    `scenes` takes exactly those, whatever their split. Otherwise `split` takes one split, or "all";
    with neither, `prefer_training` keeps to the training split where there are others.
    `maps` is another source of the same scenes, whose lane maps fill in for absent ones.
    `output` is where the caller writes scenes of its own, which are not logs.
    """
    notes: list[str] = []
    found, path = search(path, notes), shown(path)
    if output is not None:
        found = [
            e for e in found if not (isinstance(e, StoreEntry) and e.folder.path == output.path)
        ] or found
    if maps is not None:
        lenders = _each_once(search(maps, notes), [])
        found = [_borrowing(entry, lenders.get(entry.scene_id)) for entry in found]
    entries = _each_once(found, notes)
    if split not in (None, "all"):
        chosen = _of_split(entries, str(split), path, bool(scenes))
    elif prefer_training and split is None and not scenes:
        chosen = _for_training(entries, path, notes)
    else:
        chosen = list(entries.values())
    if scenes:
        chosen = _named(entries, [scenes] if isinstance(scenes, str) else scenes, path)
    if maps is not None and (unmatched := sorted(e.scene_id for e in chosen if e.lacks_lanes())):
        notes.append(f"{shown(maps)} has no scene to lend a lane map to {some_of(unmatched)}.")
    return Logs(sorted(chosen, key=lambda entry: entry.scene_id), notes)


def _borrowing(entry: LogEntry, lender: LogEntry | None) -> LogEntry:
    if lender is None or lender.file == entry.file or isinstance(entry, BrokenEntry):
        return entry
    return BorrowingEntry(entry.scene_id, entry.file, entry.split, entry, lender)


def _each_once(found: list[LogEntry], notes: list[str]) -> dict[str, LogEntry]:
    entries: dict[str, LogEntry] = {}
    repeated = set()
    for entry in found:
        if isinstance(entry, BrokenEntry) and entry.scene_id.endswith(".parquet"):
            while entry.scene_id in entries:  # damaged store files are named after themselves
                entry = replace(entry, scene_id=f"_{entry.scene_id}")
        first = entries.setdefault(entry.scene_id, entry)
        if first is not entry:
            repeated.add(entry.scene_id)
            best = min(first, entry, key=_shortcomings)
            # A copy that names no split must not slip a held-out scene into training.
            entries[entry.scene_id] = replace(best, split=best.split or first.split or entry.split)
    if repeated:
        notes.append(f"Found more than once, and taken once: {some_of(sorted(repeated))}.")
    return entries


def _shortcomings(entry: LogEntry) -> tuple[bool, bool, bool]:
    """The original goes before a store's copy, so that a store which appears later changes nothing."""
    absent = not isinstance(entry, StoreEntry) and size_stamp(entry.file) == ABSENT
    return absent or isinstance(entry, BrokenEntry), entry.lacks_lanes(), isinstance(entry, StoreEntry)


def _census(entries: dict[str, LogEntry]) -> str:
    counts = Counter(entry.split for entry in entries.values())
    return ", ".join(
        f"{count:,} {f'in {name}' if name else 'in no split'}" for name, count in sorted(counts.items())
    )


def _of_split(entries: dict[str, LogEntry], split: str, path: Location, named: bool) -> list[LogEntry]:
    wanted = SPLIT_NAMES.get(split.lower(), split)
    chosen = [entry for entry in entries.values() if entry.split == wanted]
    if not chosen and not (named and wanted in SPLIT_NAMES):
        options = sorted({entry.split for entry in entries.values()} - {""})
        raise HardmileError(
            f"{path} has no scene in the split {split!r} (its scenes: {_census(entries)}); "
            f"pass {' or '.join(f'split={name}' for name in [*options, 'all'])}"
        )
    return chosen


def _for_training(entries: dict[str, LogEntry], path: Location, notes: list[str]) -> list[LogEntry]:
    splits = {entry.split for entry in entries.values()} - {""}

    def held_out(entry: LogEntry) -> bool:
        # A lone split was pointed at on purpose, except in nuScenes, whose splits share one folder.
        own = entry.own if isinstance(entry, BorrowingEntry) else entry
        return entry.split in ("val", "test") and (len(splits) > 1 or isinstance(own, NuScenesEntry))

    chosen = [entry for entry in entries.values() if not held_out(entry)]
    if not chosen:
        raise HardmileError(
            f"{path} has no training scene, only {_census(entries)} ({some_of(sorted(entries), 3)}); to use "
            f"held-out scenes anyway, name them in scenes=[...], or pass split={max(splits)} or split=all"
        )
    if len(chosen) < len(entries):
        notes.append(
            f"Took the training split: {len(chosen):,} of {len(entries):,} scenes ({_census(entries)}). "
            "Pass split=all to take every one."
        )
    return chosen


def _named(entries: dict[str, LogEntry], scenes: Sequence[str], path: Location) -> list[LogEntry]:
    names = sorted({str(name) for name in scenes})
    if unknown := [name for name in names if name not in entries]:
        known = sorted(entries)
        close = [name for name in known if name.startswith(unknown[0])][:1]
        close = close or difflib.get_close_matches(unknown[0], known[:_MOST_SCENES_FOR_HINTS], n=1)
        hint = f"; did you mean {close[0]}?" if close else "; pass those names in scenes=[...]"
        raise HardmileError(f"{path} has no scene {some_of(unknown)}; it holds {some_of(known, 4)}{hint}")
    return [entries[name] for name in names]
