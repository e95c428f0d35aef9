"""A folder on any pyarrow filesystem, whose files appear whole or not at all."""

import json
import os
import tempfile
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
from pyarrow import fs

from .errors import BadInput, store_faults
from .uris import Store, Uri, is_uri, store_of

_PARTIAL = ".partial"


def _unfenced() -> None: ...


@dataclass(frozen=True)
class Folder:
    filesystem: fs.FileSystem
    path: str
    # Called just before each change shows, and raises if this process may no longer write here.
    fence: Callable[[], None] = field(default=_unfenced, compare=False)
    store: Store | None = field(default=None, compare=False, repr=False)  # None for a plain path

    @classmethod
    def at(cls, location: "str | os.PathLike[str] | Self") -> Self:
        """A local path, or a URI such as s3://bucket/run."""
        if isinstance(location, cls):
            return location
        if not is_uri(location):
            return cls(fs.LocalFileSystem(), Path(str(location)).expanduser().resolve().as_posix())
        uri = Uri.of(str(location))
        store = store_of(uri)
        return cls(store.filesystem, f"{store.prefix}{uri.key}".rstrip("/"), store=store)

    def __str__(self) -> str:
        """`at` takes it back. Credentials are hidden."""
        return self.store.text_of(self.path) if self.store and not self.is_local else self.path

    def __truediv__(self, name: str) -> Self:
        return replace(self, path=f"{self.path}/{name}")

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, fs.LocalFileSystem)

    def _asking(self) -> AbstractContextManager[None]:
        return nullcontext() if self.is_local else store_faults(self)

    def info(self) -> fs.FileInfo:
        with self._asking():
            return self.filesystem.get_file_info(self.path)

    def entries(self, recursive: bool = False) -> list[fs.FileInfo]:
        """A folder that is absent has none. An object store gives a thousand for each request."""
        with self._asking():
            return self.filesystem.get_file_info(fs.FileSelector(self.path, True, recursive))

    def names(self, suffix: str = "") -> list[str]:
        """Sorted names of the entries, hidden ones aside."""
        names = (entry.base_name for entry in self.entries())
        return sorted(name for name in names if name.endswith(suffix) and not name.startswith("."))

    def sizes(self, recursive: bool = False) -> dict[str, int]:
        """Of each file, by its path from here."""
        return {e.path[len(self.path) + 1 :]: e.size for e in self.entries(recursive) if e.is_file}

    def has(self, name: str) -> bool:
        return (self / name).info().type != fs.FileType.NotFound

    def open(self, name: str) -> pa.NativeFile:
        with self._asking():
            return self.filesystem.open_input_file(f"{self.path}/{name}")

    def read(self) -> bytes:
        """The content, where the path names a file."""
        with self._asking(), self.filesystem.open_input_file(self.path) as stream:
            return stream.read()

    def publish(self, name: str) -> AbstractContextManager[pa.NativeFile]:
        """A stream whose file gets its name only once it is complete."""
        return self._uploading(name) if self.filesystem.type_name == "s3" else self._renaming(name)

    @contextmanager
    def _uploading(self, name: str) -> Iterator[pa.NativeFile]:
        """S3 renames by copying, up to 5 GB, but shows an upload only once it is complete.

        pyarrow completes even an upload that is dropped half way. So the content waits on this machine,
        and goes in one call, on a thread that Ctrl-C does not reach.
        """

        def upload(content: pa.Buffer) -> None:
            path = f"{self.path}/{name}"
            with self._asking(), self.filesystem.open_output_stream(path, compression=None) as stream:
                stream.write(content)

        with tempfile.TemporaryFile() as spool, ThreadPoolExecutor(1) as thread:
            nameless = f"/dev/fd/{spool.fileno()}"  # so a killed writer leaves nothing
            with pa.OSFile(nameless, "w") as stream:
                yield stream
            with pa.memory_map(nameless) as content:
                self.fence()
                thread.submit(upload, content.read_buffer()).result()

    @contextmanager
    def _renaming(self, name: str) -> Iterator[pa.NativeFile]:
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
        for entry in self.entries():
            if entry.base_name.startswith(".") and entry.base_name.endswith(_PARTIAL):
                self.remove(entry.base_name)

    def read_json(self, name: str) -> Any:
        content = (self / name).read()
        try:
            return json.loads(content)
        except ValueError as error:
            raise BadInput(self / name, f"not valid JSON ({error})") from error

    def write_json(self, name: str, content: Any) -> None:
        with self.publish(name) as stream:
            stream.write(json.dumps(content, indent=2).encode() + b"\n")
