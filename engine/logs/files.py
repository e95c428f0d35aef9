"""Reading input files, and telling a bad input from a fault of the machine."""

import errno
import hashlib
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from hardmile.engine.storage import BadInput, HardmileError

from .limits import MAX_FILE_BYTES, MAX_STATES, Defect, check_limit

ABSENT = "absent"  # the stamp of a file that is not there
_ABSENT_ERRORS = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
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
        if isinstance(error, FileNotFoundError) or error.errno in _ABSENT_ERRORS:
            raise BadInput(file, "the file is absent", "missing_file") from error
        if error.errno in _UNREADABLE_ERRORS:
            raise BadInput(file, f"cannot be read ({os.strerror(error.errno)})") from error
        raise
    except Exception as error:
        raise BadInput(file, malformed(error)) from error


@contextmanager
def decoding(file: object) -> Iterator[None]:
    """`blaming` for bytes that are already in memory, where Arrow and Pillow report damage as OSError."""
    with blaming(file):
        try:
            yield
        except OSError as error:
            if error.errno is not None:
                raise
            raise Defect(malformed(error)) from error


def malformed(error: Exception) -> str:
    if isinstance(error, KeyError):
        return f"lacks {error}"
    return f"is truncated or malformed ({type(error).__name__}: {' '.join(str(error).split())[:200]})"


def check_file(file: str | Path) -> int:
    """The size of a file that is present, not empty and within the limit."""
    with blaming(file):
        status = Path(file).stat()
        if not stat.S_ISREG(status.st_mode):
            raise Defect("is not a plain file")
        if not status.st_size:
            raise Defect("the file is empty")
        check_limit(status.st_size, MAX_FILE_BYTES, "bytes")
        return status.st_size


def read_bytes(file: str | Path) -> bytes:
    check_file(file)
    with blaming(file):
        return Path(file).read_bytes()


def read_table(file: Path, columns: Sequence[str], optional: Sequence[str] = ()) -> pa.Table:
    """Those columns of a Parquet or Feather file, and the optional ones that it has."""
    content = pa.BufferReader(read_bytes(file))
    with decoding(file):
        if file.suffix == ".parquet":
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


def content_stamp(file: str | Path) -> str:
    """A hash of the file, or a fixed word for one that cannot be read."""
    try:
        return hashlib.sha256(read_bytes(file)).hexdigest()
    except (BadInput, OSError):
        return size_stamp(file)


def file_version(file: Path) -> tuple[int, ...] | None:
    """A key under which a process may cache what it has read from a file."""
    try:
        status = file.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def shared_content_stamp(file: Path) -> str:
    """`content_stamp` of a large file that many scenes share."""
    return _cached_stamp(file, file_version(file))


@lru_cache(maxsize=16)
def _cached_stamp(file: Path, _version: object) -> str:
    return content_stamp(file)


def size_stamp(file: str | Path) -> str:
    try:
        return str(Path(file).stat().st_size)
    except (OSError, ValueError):
        return ABSENT
