"""Errors that a user can act on. The command line prints them as one line."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

ABSENT_ERRORS = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
_MACHINE_ERRORS = (
    *(errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.ENOTCONN, errno.EHOSTDOWN),
    *(errno.ENOSPC, errno.EDQUOT, errno.ENOMEM, errno.EMFILE, errno.ENFILE),
)
_STORE_CLIENTS = re.compile("AWS Error|google::cloud::Status|Azure Error|HDFS .* failed")


class HardmileError(Exception):
    """The job cannot go on. The message says what was found, what was needed and what to do."""


class BadInput(HardmileError):
    """One input file cannot be used. A job skips that scene and records the file and the cause.

    `reason` is a short, fixed key that summaries count by, such as "unreadable" or "no_future".
    """

    def __init__(self, file: object, cause: str, reason: str = "unreadable") -> None:
        super().__init__(str(file), cause, reason)
        self.file, self.cause, self.reason = str(file), cause, reason

    def __str__(self) -> str:
        return f"{self.file}: {self.cause}"


class StorageFault(OSError):
    """The store or the disk failed, and the file may well be sound. So the work is tried again."""


def raise_if_fault(error: BaseException) -> None:
    """For handlers around libraries that report a bad file and a failing disk or store alike."""
    if isinstance(error, StorageFault) or (isinstance(error, OSError) and error.errno in _MACHINE_ERRORS):
        raise error
    if isinstance(error, OSError | pa.ArrowException) and _STORE_CLIENTS.search(str(error)):
        raise StorageFault(str(error)) from error


@contextmanager
def store_faults(file: object) -> Iterator[None]:
    """Around requests to a store, which says nothing against a file except that it is absent."""
    try:
        yield
    except (FileNotFoundError, StorageFault, MemoryError):
        raise
    except (OSError, pa.ArrowException) as error:
        raise StorageFault(f"{file}: {' '.join(str(error).split())}") from error
