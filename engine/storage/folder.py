"""A folder on any pyarrow filesystem, whose files appear whole or not at all."""

import json
import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
from pyarrow import fs

from .errors import BadInput, HardmileError

_PARTIAL = ".partial"


def _unfenced() -> None: ...


@dataclass(frozen=True)
class Folder:
    filesystem: fs.FileSystem
    path: str
    # Called just before each change shows, and raises if this process may no longer write here.
    fence: Callable[[], None] = field(default=_unfenced, compare=False)

    @classmethod
    def at(cls, location: "str | os.PathLike[str] | Self") -> Self:
        """A local path, or a URI such as s3://bucket/run."""
        if isinstance(location, cls):
            return location
        if "://" not in str(location):
            return cls(fs.LocalFileSystem(), Path(str(location)).expanduser().resolve().as_posix())
        try:
            filesystem, path = fs.FileSystem.from_uri(str(location))
        except (pa.ArrowException, OSError) as error:
            raise HardmileError(f"{location}: {error}") from error
        return cls(filesystem, path.rstrip("/"))

    def __str__(self) -> str:
        return self.path if self.is_local else f"{self.filesystem.type_name}://{self.path}"

    def __truediv__(self, name: str) -> Self:
        return replace(self, path=f"{self.path}/{name}")

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, fs.LocalFileSystem)

    def names(self, suffix: str = "") -> list[str]:
        """Sorted names of the entries, hidden ones aside. A folder that is absent has none."""
        entries = self.filesystem.get_file_info(fs.FileSelector(self.path, allow_not_found=True))
        names = (entry.base_name for entry in entries)
        return sorted(name for name in names if name.endswith(suffix) and not name.startswith("."))

    def has(self, name: str) -> bool:
        return self.filesystem.get_file_info(f"{self.path}/{name}").type != fs.FileType.NotFound

    def open(self, name: str) -> pa.NativeFile:
        return self.filesystem.open_input_file(f"{self.path}/{name}")

    @contextmanager
    def publish(self, name: str) -> Iterator[pa.NativeFile]:
        """A stream whose file gets its name only once it is complete."""
        self.filesystem.create_dir(self.path)
        partial = f".{uuid.uuid4().hex}{_PARTIAL}"
        try:
            with self.filesystem.open_output_stream(f"{self.path}/{partial}", compression=None) as stream:
                yield stream
            if self.is_local:
                with Path(self.path, partial).open("r+b") as written:
                    os.fsync(written.fileno())
            self.fence()
            self.filesystem.move(f"{self.path}/{partial}", f"{self.path}/{name}")
        except BaseException:
            with suppress(OSError):
                self.filesystem.delete_file(f"{self.path}/{partial}")
            raise

    def remove(self, name: str) -> None:
        self.fence()
        with suppress(FileNotFoundError):
            self.filesystem.delete_file(f"{self.path}/{name}")

    def remove_partials(self) -> None:
        """Deletes what a killed writer left behind."""
        for entry in self.filesystem.get_file_info(fs.FileSelector(self.path, allow_not_found=True)):
            if entry.base_name.startswith(".") and entry.base_name.endswith(_PARTIAL):
                self.remove(entry.base_name)

    def read_json(self, name: str) -> Any:
        with self.open(name) as stream:
            try:
                return json.loads(stream.read())
            except ValueError as error:
                raise BadInput(self / name, f"not valid JSON ({error})") from error

    def write_json(self, name: str, content: Any) -> None:
        with self.publish(name) as stream:
            stream.write(json.dumps(content, indent=2).encode() + b"\n")
