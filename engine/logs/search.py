"""Walks a path and recognises each format by its file names."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from pyarrow import fs

from hardmile.engine.storage import Folder, HardmileError

from .argoverse_forecasting import ForecastingEntry
from .argoverse_map import MAP_PREFIX
from .argoverse_sensor import ANNOTATIONS, POSES, SensorLogEntry, map_file_of
from .entry import BrokenEntry, LogEntry
from .nuscenes_tables import list_scenes
from .scenarionet import INDEXES, ScenarioNetEntry, listed_files, scene_id_of
from .store import StoreEntry, list_store_file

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
    if "://" in str(location):
        entries = _search_remote(Folder.at(location))
        if not entries:
            raise HardmileError(f"no scene store at {location}; other formats must be on a mounted disk")
        return entries
    # Links stay unresolved: a linked folder belongs to the root and split that it is linked into.
    path = Path(os.path.abspath(os.path.expanduser(location)))  # noqa: PTH100, PTH111
    if not os.path.exists(path):  # noqa: PTH110
        parent = next(parent for parent in path.parents if os.path.isdir(parent))  # noqa: PTH112
        raise HardmileError(f"{path} does not exist or cannot be reached; {_contents(parent)}")
    walk = _Walk(notes)
    entries = list(walk.folder(str(path)) if path.is_dir() else walk.file(path)) or list(walk.enclosing(path))
    # A Parquet file with no readable footer is taken for a store's, unless the logs are of another format.
    if not entries or any(isinstance(entry, StoreEntry) for entry in entries):
        entries += walk.unreadable_tables
    if not entries:
        raise HardmileError(
            f"no logs found at {path} ({_contents(path) if path.is_dir() else 'a file of no known kind'}); "
            "pass an unpacked Argoverse 2, nuScenes or ScenarioNet folder, or a scene store"
        )
    return entries


def some_of(names: list[str], most: int = 6) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def _contents(folder: Path) -> str:
    try:
        names = sorted(child.name for child in folder.iterdir() if not child.name.startswith("."))
    except PermissionError:
        return f"{folder} may not be read"
    return f"{folder} holds {some_of(names) or 'nothing'}"


def _search_remote(folder: Folder) -> list[LogEntry]:
    try:
        found = [folder.filesystem.get_file_info(folder.path)]
        if not found[0].is_file:
            found = folder.filesystem.get_file_info(fs.FileSelector(folder.path, True, recursive=True))
    except OSError as error:
        raise HardmileError(f"{folder} cannot be listed: {' '.join(str(error).split())}") from error
    files = [info.path.rpartition("/") for info in found if info.is_file and info.path.endswith(".parquet")]
    return [
        entry
        for parent, _, name in sorted(files)
        if not name.startswith(".")
        for entry in list_store_file(Folder(folder.filesystem, parent), name)
    ]


def _split_of(folder: str) -> str:
    """The split that the folder, or one of the two above it, is named after."""
    names = (name.lower() for name in reversed(folder.split(os.sep)[-3:]))  # noqa: PTH206
    return next((SPLIT_NAMES[name] for name in names if name in SPLIT_NAMES), "")


def _holds_tables(folder: Path) -> bool:
    return sum(os.path.exists(folder / name) for name in _NUSCENES_TABLES) >= 2  # noqa: PTH110


class _Walk:
    def __init__(self, notes: list[str]) -> None:
        self.notes = notes
        self.unreadable_tables: list[LogEntry] = []
        self.seen_folders: set[tuple[int, int]] = set()
        self.seen_pickles: set[str] = set()

    def file(self, file: Path) -> Iterator[LogEntry]:
        if file.name in INDEXES or file.name in _SENSOR_LOG_FILES or _holds_tables(file.parent):
            yield from self.folder(str(file.parent))
        elif file.suffix == ".pkl":
            yield from self._pickles([str(file)])
        else:
            yield from self._scene_files(str(file.parent), [file.name])

    def enclosing(self, path: Path) -> Iterator[LogEntry]:
        """The log or nuScenes root that the path is a part of, such as ROOT/samples/CAM_FRONT."""
        for part in [path, *path.parents][:4]:
            owner = part.parent
            if (part.name in _SENSOR_LOG_PARTS and (owner / POSES).exists()) or (
                part.name in _NUSCENES_PARTS and any(map(_holds_tables, owner.iterdir()))
            ):
                self.notes.append(f"{path} is a part of {owner}, which is read whole.")
                yield from self.folder(str(owner))
                return

    def folder(self, folder: str) -> Iterator[LogEntry]:
        folders, files = self._children(folder)
        names = set(files)
        if len(names & _NUSCENES_TABLES) >= 2:
            yield from list_scenes(Path(folder))
        elif names & _SENSOR_LOG_FILES:
            log_id = map_file_of(Path(folder)).stem.removeprefix(MAP_PREFIX).partition("____")[0]
            yield SensorLogEntry(log_id, folder, _split_of(folder))
        elif _NUSCENES_PARTS.intersection(folders) and (
            versions := [name for name in folders if _holds_tables(Path(folder, name))]
        ):
            for name in reversed(versions):  # trainval before mini, whose scenes it repeats
                yield from self.folder(f"{folder}/{name}")
        else:
            yield from self._scene_files(folder, files)
            yield from self._pickles(
                [f"{folder}/{n}" for n in files if n.startswith("sd_") and n.endswith(".pkl")]
            )
            yield from self._subfolders(folder, folders)
            yield from self._pickles(list(listed_files(folder, names, self.notes)))

    def _children(self, folder: str) -> tuple[list[str], list[str]]:
        """Sorted folders and files, hidden ones aside; none if a link has led here before."""
        try:
            status = Path(folder).stat()
            if (status.st_dev, status.st_ino) in self.seen_folders:
                return [], []
            self.seen_folders.add((status.st_dev, status.st_ino))
            with os.scandir(folder) as scan:
                children = sorted(
                    (child.name, os.path.isdir(child) if child.is_symlink() else child.is_dir())  # noqa: PTH112
                    for child in scan
                    if not child.name.startswith(".") and child.name != "__MACOSX"
                )
        except (PermissionError, FileNotFoundError) as error:
            self.notes.append(f"Passed over {folder}: {error.strerror}.")
            return [], []
        return [name for name, is_dir in children if is_dir], [
            name for name, is_dir in children if not is_dir
        ]

    def _subfolders(self, folder: str, names: list[str]) -> Iterator[LogEntry]:
        ids = {name for name in names if _UUID.fullmatch(name)} if len(names) > _MANY_SCENES else set()
        probes = [
            Path(folder, name, f"scenario_{name}.parquet") for name in sorted(ids)[:: len(ids) // 8 + 1]
        ]
        # A split of Argoverse forecasting is too large to look into folder by folder on a network disk.
        forecasting = len(ids) > _MANY_SCENES and 2 * sum(map(os.path.exists, probes)) > len(probes)
        split = _split_of(f"{folder}/scene")
        for name in names:
            if forecasting and name in ids:
                yield ForecastingEntry(name, f"{folder}/{name}/scenario_{name}.parquet", split)
            else:
                yield from self.folder(f"{folder}/{name}")

    def _scene_files(self, folder: str, names: list[str]) -> Iterator[LogEntry]:
        matches = {name: _FORECASTING_FILE.fullmatch(name) for name in names}
        for scene_id in sorted({match[1] or match[2] for match in matches.values() if match}):
            yield ForecastingEntry(scene_id, f"{folder}/scenario_{scene_id}.parquet", _split_of(folder))
        for name in names:
            if name.endswith(".parquet") and not matches[name]:
                for entry in list_store_file(Folder.at(folder), name):
                    if isinstance(entry, BrokenEntry):
                        self.unreadable_tables.append(entry)
                    else:
                        yield entry

    def _pickles(self, files: list[str]) -> Iterator[LogEntry]:
        for file in files:
            if file not in self.seen_pickles:
                self.seen_pickles.add(file)
                folder, _, name = file.rpartition("/")
                yield ScenarioNetEntry(scene_id_of(name), file, _split_of(folder))
