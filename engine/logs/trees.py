"""What lies in each folder under a path: on a disk, or in an object store with few requests."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from hardmile.engine.storage import Folder, exists
from hardmile.engine.storage.locations import Item, Result, at_once, joined, name_of, parent_of


class Children(NamedTuple):
    """Sorted names, hidden ones aside."""

    folders: list[str]
    files: list[str]

    @classmethod
    def of(cls, found: Iterable[tuple[str, bool]]) -> "Children":
        """From each name, and whether it is a folder's."""
        kept = sorted(each for each in found if not each[0].startswith(".") and each[0] != "__MACOSX")
        return cls([name for name, is_dir in kept if is_dir], [name for name, is_dir in kept if not is_dir])


class Disk:
    def children(self, folder: str) -> Children:
        with os.scandir(folder) as scan:
            return Children.of(
                (child.name, os.path.isdir(child) if child.is_symlink() else child.is_dir())  # noqa: PTH112
                for child in scan
            )

    def identity(self, folder: str) -> object:
        """The same by whichever link the folder is reached."""
        status = Path(folder).stat()
        return status.st_dev, status.st_ino

    def has(self, location: str) -> bool:
        try:
            return exists(location)
        except PermissionError:
            return False

    def expect(self, folder: str, names: Sequence[str]) -> None:
        """Those subfolders are about to be looked into."""

    def each(self, read: Callable[[Item], Result], items: Iterable[Item]) -> Iterable[Result]:
        return map(read, items)


class Bucket:
    def __init__(self) -> None:
        self._listed: dict[str, Children] = {}

    def children(self, folder: str) -> Children:
        if folder not in self._listed:
            entries = Folder.at(folder).entries()
            self._listed[folder] = Children.of((entry.base_name, not entry.is_file) for entry in entries)
        return self._listed[folder]

    def identity(self, folder: str) -> object:
        return folder

    def has(self, location: str) -> bool:
        return any(name_of(location) in names for names in self.children(parent_of(location)))

    def expect(self, folder: str, names: Sequence[str]) -> None:
        """Folders of a few files are listed all in one. Deeper ones may hold millions that nothing reads."""
        folders = [joined(folder, name) for name in names]
        probes = at_once(self.children, folders[:: len(folders) // 3 + 1])
        if all(each in self._listed for each in folders):
            return
        if any(probe.folders for probe in probes):
            at_once(self.children, folders)
            return
        top, found = Folder.at(folder), dict[str, list[tuple[str, bool]]]()
        for entry in top.entries(recursive=True):
            parent = entry.path[len(top.path) + 1 :].rpartition("/")[0]
            found.setdefault(parent, []).append((entry.base_name, not entry.is_file))
        self._listed |= {joined(folder, parent): Children.of(each) for parent, each in found.items()}

    def each(self, read: Callable[[Item], Result], items: Iterable[Item]) -> Iterable[Result]:
        return at_once(read, items)
