"""Files named by text, as logs and settings name them: a path or a URI. Links stay unresolved."""

import errno
import os
import posixpath
import stat
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, TypeVar

from pyarrow import fs

from .errors import ABSENT_ERRORS
from .folder import Folder
from .uris import Uri, is_uri

Location = str | os.PathLike[str] | Folder
Item = TypeVar("Item")
Result = TypeVar("Result")

_REQUESTS_AT_ONCE = 16
_FOLDER_BYTES = 4096  # as on most disks; it enters the fingerprint of a nuScenes scene that names no mask


class Status(NamedTuple):
    is_file: bool
    is_folder: bool
    size: int
    version: tuple[int | None, ...]  # changes with the file


def joined(location: Location, *names: str) -> str:
    """As with paths, an absolute name replaces what is before it."""
    if not is_uri(location):
        return posixpath.join(str(location), *names)
    uri = Uri.of(str(location))
    key = posixpath.normpath(posixpath.join(uri.key, *names))
    return key if key.startswith("/") else str(uri._replace(key="" if key in (".", "..") else key))


def parent_of(location: Location) -> str:
    return joined(location, "..") if is_uri(location) else os.path.dirname(str(location))  # noqa: PTH120


def name_of(location: Location) -> str:
    return (Uri.of(str(location)).key if is_uri(location) else str(location)).rpartition("/")[2]


def status_of(location: Location) -> Status:
    """Raises FileNotFoundError for what is absent."""
    if not is_uri(location):
        found = Path(str(location)).stat()
        version = found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
        return Status(stat.S_ISREG(found.st_mode), stat.S_ISDIR(found.st_mode), found.st_size, version)
    info = Folder.at(location).info()
    if info.type == fs.FileType.NotFound:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(Folder.at(location)))
    size = info.size if info.is_file else _FOLDER_BYTES
    return Status(info.is_file, not info.is_file, size, (info.size, info.mtime_ns))


def status_if_there(location: Location) -> Status | None:
    """None only if it is known to be absent: a store or disk that fails raises OSError."""
    try:
        return status_of(location)
    except OSError as error:
        if isinstance(error, FileNotFoundError) or error.errno in (*ABSENT_ERRORS, errno.ENAMETOOLONG):
            return None
        raise
    except ValueError:  # text that cannot be a path
        return None


def exists(location: Location) -> bool:
    return status_if_there(location) is not None


def read_whole(location: Location) -> bytes:
    return Folder.at(location).read() if is_uri(location) else Path(str(location)).read_bytes()


def at_once(request: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`map`, for requests that spend their time waiting for a store. The first failure ends the rest."""
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        return list(pool.map(request, items))
