"""Errors that a user can act on. The command line prints them as one line."""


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
