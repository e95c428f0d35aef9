"""This machine's copies of files in a store, for libraries that need a real path."""

import fcntl
import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path

from .errors import HardmileError, StorageFault, store_faults
from .folder import Folder
from .locations import Location, at_once, status_of
from .uris import is_uri

_CHUNK_BYTES = 64 << 20


def local_copy(location: Location, patterns: Sequence[str] = ("*",)) -> Path:
    """A path to that file or folder, or to its files that match. A local one is not copied.

    A copy's path ends as the original's does. It is made once for each version of the original.
    Raises FileNotFoundError for what the store lacks.
    """
    if not is_uri(location):
        return Path(str(location)).expanduser()
    source = Folder.at(location)
    if source.is_local:
        return Path(source.path)
    if status_of(source).is_file:
        files = wanted = [source]
    else:
        names = sorted(source.sizes(recursive=True))
        files = [source / name for name in names]
        wanted = [source / name for name in names if any(fnmatchcase(name, each) for each in patterns)]
    versions = dict(zip((file.path for file in files), at_once(_version, files), strict=True))
    with _cache_faults():
        home = _cache() / hashlib.sha256(repr((str(source), versions)).encode()).hexdigest()[:32]
        home.mkdir(exist_ok=True)
        with (home / ".lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            for file in wanted:
                if not (copy := _inside(home, file)).exists():
                    _fetch(file, versions[file.path], home / ".partial", copy)
        if files != [source]:
            _inside(home, source).mkdir(parents=True, exist_ok=True)
    return _inside(home, source)


def _cache() -> Path:
    """Closed to other users, since weights are trusted and logs are licensed."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "hardmile")
    cache = Path(os.environ.get("HARDMILE_CACHE") or usual).expanduser().absolute() / f"copies-{os.getuid()}"
    cache.mkdir(0o700, parents=True, exist_ok=True)
    if cache.lstat().st_uid != os.getuid():
        raise HardmileError(f"{cache} belongs to another user; set HARDMILE_CACHE to a folder of your own")
    return cache


@contextmanager
def _cache_faults() -> Iterator[None]:
    """Whatever goes wrong from here on, the original is not to blame."""
    try:
        yield
    except StorageFault:
        raise
    except OSError as error:
        raise StorageFault(
            f"no copy could be made in the cache, which HARDMILE_CACHE moves: {error}"
        ) from error


def _inside(home: Path, file: Folder) -> Path:
    if ".." in (parts := file.path.split("/")):
        raise HardmileError(f"{file} has .. in its name, so it cannot be copied to a disk; rename it")
    return home.joinpath("files", *parts)


def _version(file: Folder) -> tuple[object, ...]:
    """S3's times are whole seconds, so its tag counts where there is one."""
    with store_faults(file), file.filesystem.open_input_file(file.path) as stream:
        tags = [value for key, value in stream.metadata().items() if key.lower() == "etag"]
        return stream.size(), tags or file.info().mtime_ns


def _fetch(file: Folder, version: tuple[object, ...], partial: Path, copy: Path) -> None:
    with partial.open("wb") as target:
        with store_faults(file), file.filesystem.open_input_file(file.path) as stream:
            while chunk := stream.read_buffer(_CHUNK_BYTES):
                target.write(chunk)
        target.flush()
        os.fsync(target.fileno())
    if _version(file) != version:
        raise StorageFault(f"{file} changed while it was copied")
    copy.parent.mkdir(parents=True, exist_ok=True)
    partial.replace(copy)
