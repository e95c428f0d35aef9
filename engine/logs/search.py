"""Walks a path and recognises each format by its file names."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from itertools import chain, islice

from hardmile.engine.storage import Folder, HardmileError, exists, is_uri, shown
from hardmile.engine.storage.locations import joined, name_of, parent_of, status_if_there, status_of

from .argoverse_forecasting import ForecastingEntry
from .argoverse_map import MAP_PREFIX
from .argoverse_sensor import ANNOTATIONS, POSES, SensorLogEntry, map_file_of
from .entry import BrokenEntry, LogEntry
from .nuscenes_tables import list_scenes
from .scenarionet import INDEXES, ScenarioNetEntry, listed_files, scene_id_of
from .store import StoreEntry, list_store_file
from .trees import Bucket, Children, Disk

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training", "training_20s", "mini_train"), "train"),
    **dict.fromkeys(("val", "validation", "mini_val"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_FORECASTING_FILE = re.compile(rf"scenario_(.+)\.parquet|{MAP_PREFIX}((?!.*____).+)\.json")
_MANY_SCENES = 2000  # more than any split of Argoverse's sensor logs holds
_NUSCENES_TABLES = {"scene.json", "sample.json", "sample_data.json"}
_NUSCENES_PARTS = {"samples", "sweeps", "maps"}
_SENSOR_LOG_FILES = {POSES, *ANNOTATIONS}
_SENSOR_LOG_PARTS = {"map", "calibration", "sensors"}


def search(location: str | os.PathLike[str], notes: list[str]) -> list[LogEntry]:
    """Every scene at or under the location, repeats included, in a fixed order. Never empty."""
    if not str(location).strip():
        raise HardmileError("the path of the logs is empty; pass a data set's folder or a scene store")
    # Links stay unresolved: a linked folder belongs to the root and split that it is linked into.
    source = Folder.at(location) if is_uri(location) else None
    path = str(source) if source else os.path.abspath(os.path.expanduser(location))  # noqa: PTH100, PTH111
    walk = _Walk(Bucket() if is_uri(path) else Disk(), notes)
    if not (exists(path) if is_uri(path) else walk.tree.has(path)):
        raise HardmileError(f"{path} does not exist or cannot be reached{walk.nearest(path)}")
    is_folder = status_of(path).is_folder
    entries = list(walk.folder(path) if is_folder else walk.file(path)) or list(walk.enclosing(path))
    # A Parquet file with no readable footer is taken for a store's, unless the logs are of another format.
    if not entries or any(isinstance(entry, StoreEntry) for entry in entries):
        entries += walk.unreadable_tables
    if not entries:
        raise HardmileError(
            f"no logs found at {path} ({walk.contents(path) if is_folder else 'a file of no known kind'}); "
            "pass an unpacked Argoverse 2, nuScenes or ScenarioNet folder, or a scene store"
        )
    if shown(location) != str(location):
        return [replace(entry, access=source) for entry in entries]
    return entries


def some_of(names: list[str], most: int = 6) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def _lineage(path: str) -> Iterator[str]:
    """The path, and each folder above it."""
    yield path
    if (parent := parent_of(path)) != path:
        yield from _lineage(parent)


@lru_cache(maxsize=1)
def _split_of(folder: str) -> str:
    """The split that the folder, or one of the two above it, is named after."""
    names = (name_of(each).lower() for each in islice(_lineage(folder), 3))
    return next((SPLIT_NAMES[name] for name in names if name in SPLIT_NAMES), "")


class _Walk:
    def __init__(self, tree: Disk | Bucket, notes: list[str]) -> None:
        self.tree, self.notes = tree, notes
        self.unreadable_tables: list[LogEntry] = []
        self.seen_folders: set[object] = set()
        self.seen_pickles: set[str] = set()

    def contents(self, folder: str) -> str:
        try:
            folders, files = self.tree.children(folder)
        except PermissionError:
            return f"{folder} may not be read"
        return f"{folder} holds {some_of(sorted(folders + files)) or 'nothing'}"

    def nearest(self, absent: str) -> str:
        """What the nearest folder above holds, as the end of a sentence."""
        for folder in _lineage(absent):
            with suppress(PermissionError):
                if (status := status_if_there(folder)) and status.is_folder:
                    return f"; {self.contents(folder)}"
        return ""

    def file(self, file: str) -> Iterator[LogEntry]:
        folder, name = parent_of(file), name_of(file)
        if name in INDEXES or name in _SENSOR_LOG_FILES or self._holds_tables(folder):
            yield from self.folder(folder)
        elif name.endswith(".pkl"):
            yield from self._pickles([file])
        else:
            yield from self._scene_files(folder, [name])

    def enclosing(self, path: str) -> Iterator[LogEntry]:
        """The log or nuScenes root that the path is a part of, such as ROOT/samples/CAM_FRONT."""
        for part in islice(_lineage(path), 4):
            owner, name = parent_of(part), name_of(part)
            if (name in _SENSOR_LOG_PARTS and self.tree.has(joined(owner, POSES))) or (
                name in _NUSCENES_PARTS and self._versions(owner, self.tree.children(owner).folders)
            ):
                self.notes.append(f"{path} is a part of {owner}, which is read whole.")
                yield from self.folder(owner)
                return

    def folder(self, folder: str) -> Iterator[LogEntry]:
        folders, files = self._children(folder)
        names = set(files)
        if len(names & _NUSCENES_TABLES) >= 2:
            yield from list_scenes(folder)
        elif names & _SENSOR_LOG_FILES:
            map_name = name_of(map_file_of(folder)).removesuffix(".json")
            yield SensorLogEntry(
                map_name.removeprefix(MAP_PREFIX).partition("____")[0], folder, _split_of(folder)
            )
        elif _NUSCENES_PARTS.intersection(folders) and (versions := self._versions(folder, folders)):
            for version in reversed(versions):  # trainval before mini, whose scenes it repeats
                yield from self.folder(version)
        else:
            yield from self._scene_files(folder, files)
            yield from self._pickles(
                [joined(folder, n) for n in files if n.startswith("sd_") and n.endswith(".pkl")]
            )
            if folders:
                yield from self._subfolders(folder, folders)
            yield from self._pickles(list(listed_files(folder, names, self.notes)))

    def _holds_tables(self, folder: str) -> bool:
        return sum(self.tree.has(joined(folder, name)) for name in _NUSCENES_TABLES) >= 2

    def _versions(self, root: str, names: list[str]) -> list[str]:
        return [folder for name in names if self._holds_tables(folder := joined(root, name))]

    def _children(self, folder: str) -> Children:
        """None if a link has led here before."""
        try:
            if (identity := self.tree.identity(folder)) not in self.seen_folders:
                self.seen_folders.add(identity)
                return self.tree.children(folder)
        except (PermissionError, FileNotFoundError) as error:
            self.notes.append(f"Passed over {folder}: {error.strerror}.")
        return Children([], [])

    def _subfolders(self, folder: str, names: list[str]) -> Iterator[LogEntry]:
        ids = {name for name in names if _UUID.fullmatch(name)} if len(names) > _MANY_SCENES else set()
        probes = [joined(folder, _scenario_of(name)) for name in sorted(ids)[:: len(ids) // 8 + 1]]
        # A split of Argoverse forecasting is too large to look into folder by folder on a network disk.
        if len(ids) <= _MANY_SCENES or 2 * sum(map(self.tree.has, probes)) <= len(probes):
            ids = set()
            self.tree.expect(folder, names)
        split = _split_of(joined(folder, "scene"))
        before, _, after = joined(folder, "\0").partition("\0")  # joined once, as there may be 200,000
        for name in names:
            if name in ids:
                yield ForecastingEntry(name, f"{before}{_scenario_of(name)}{after}", split)
            else:
                yield from self.folder(joined(folder, name))

    def _scene_files(self, folder: str, names: list[str]) -> Iterator[LogEntry]:
        matches = {name: _FORECASTING_FILE.fullmatch(name) for name in names}
        for scene_id in sorted({match[1] or match[2] for match in matches.values() if match}):
            yield ForecastingEntry(
                scene_id, joined(folder, f"scenario_{scene_id}.parquet"), _split_of(folder)
            )
        if tables := [name for name in names if name.endswith(".parquet") and not matches[name]]:
            for entry in chain.from_iterable(
                self.tree.each(partial(list_store_file, Folder.at(folder)), tables)
            ):
                if isinstance(entry, BrokenEntry):
                    self.unreadable_tables.append(entry)
                else:
                    yield entry

    def _pickles(self, files: list[str]) -> Iterator[LogEntry]:
        for file in files:
            if file not in self.seen_pickles:
                self.seen_pickles.add(file)
                yield ScenarioNetEntry(scene_id_of(name_of(file)), file, _split_of(parent_of(file)))


def _scenario_of(scene_id: str) -> str:
    return f"{scene_id}/scenario_{scene_id}.parquet"
