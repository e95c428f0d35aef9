"""Reading input files, and telling a bad input from a fault of the machine."""

import errno
import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache

import pyarrow as pa
import pyarrow.parquet as pq

from hardmile.engine.storage import BadInput, Folder, HardmileError, Location, is_uri, raise_if_fault
from hardmile.engine.storage.errors import ABSENT_ERRORS
from hardmile.engine.storage.locations import Status, name_of, read_whole, status_if_there, status_of

from .limits import MAX_FILE_BYTES, MAX_STATES, Defect, check_limit

ABSENT = "absent"  # the stamp of a file that is not there
_UNREADABLE_ERRORS = (errno.EACCES, errno.EPERM, errno.EISDIR, errno.ENAMETOOLONG)


@contextmanager
def blaming(file: object) -> Iterator[None]:
    """Turns whatever a damaged file makes a parser raise into BadInput. Faults of the machine pass."""
    try:
        yield
    except (HardmileError, MemoryError, ImportError):
        raise
    except Defect as defect:
        raise BadInput(file, str(defect), defect.reason) from defect
    except OSError as error:
        if isinstance(error, FileNotFoundError) or error.errno in ABSENT_ERRORS:
            raise BadInput(file, "the file is absent", "missing_file") from error
        if error.errno in _UNREADABLE_ERRORS:
            raise BadInput(file, f"cannot be read ({os.strerror(error.errno)})") from error
        raise
    except Exception as error:
        raise_if_fault(error)
        raise BadInput(file, malformed(error)) from error


@contextmanager
def decoding(file: object) -> Iterator[None]:
    """`blaming` for bytes that are already in memory, where Arrow and Pillow report damage as OSError."""
    with blaming(file):
        try:
            yield
        except OSError as error:
            raise_if_fault(error)
            if error.errno is not None:
                raise
            raise Defect(malformed(error)) from error


def malformed(error: Exception) -> str:
    if isinstance(error, KeyError):
        return f"lacks {error}"
    return f"is truncated or malformed ({type(error).__name__}: {' '.join(str(error).split())[:200]})"


def check_file(file: Location) -> int:
    """The size of a file that is present, not empty and within the limit."""
    with blaming(file):
        status = status_of(file)
        if not status.is_file:
            raise Defect("is not a plain file")
        if not status.size:
            raise Defect("the file is empty")
        check_limit(status.size, MAX_FILE_BYTES, "bytes")
        return status.size


def read_bytes(file: Location) -> bytes:
    check_file(file)
    with blaming(file):
        return read_whole(file)


def read_table(file: Location, columns: Sequence[str], optional: Sequence[str] = ()) -> pa.Table:
    """Those columns of a Parquet or Feather file, and the optional ones that it has."""
    content = pa.BufferReader(read_bytes(file))
    with decoding(file):
        if name_of(file).endswith(".parquet"):
            parquet = pq.ParquetFile(content)
            check_limit(parquet.metadata.num_rows, MAX_STATES, "rows")
            table = parquet.read([*columns, *optional], use_threads=False)
        else:
            table = pa.ipc.open_file(content).read_all()
        if missing := [name for name in columns if name not in table.column_names]:
            raise Defect(f"lacks the columns {', '.join(missing)}")
        if not len(table):
            raise Defect("has no rows")
        return table.select([*columns, *(name for name in optional if name in table.column_names)])


def names_in(folder: Location) -> Iterator[str]:
    """In any order; none if it is no folder, or may not be read."""
    if is_uri(folder):
        yield from Folder.at(folder).names()
    else:
        with (
            suppress(FileNotFoundError, NotADirectoryError, PermissionError),
            os.scandir(str(folder)) as scan,
        ):
            yield from (child.name for child in scan if not child.name.startswith("."))


def content_stamp(file: Location) -> str:
    """A hash of the file, or a fixed word for one that cannot be read."""
    try:
        return hashlib.sha256(read_bytes(file)).hexdigest()
    except BadInput:
        return size_stamp(file)


def file_version(file: Location) -> object:
    """A key under which a process may cache what it has read from a file."""
    return status.version if (status := _status(file)) else None


def shared_content_stamp(file: Location) -> str:
    """`content_stamp` of a large file that many scenes share."""
    return _cached_stamp(str(file), file_version(file))


@lru_cache(maxsize=16)
def _cached_stamp(file: str, _version: object) -> str:
    return content_stamp(file)


def size_stamp(file: Location) -> str:
    return str(status.size) if (status := _status(file)) else ABSENT


def _status(file: Location) -> Status | None:
    try:
        return status_if_there(file)
    except PermissionError:  # the mode of a folder on a disk; a store's refusal is a StorageFault
        return None
