"""One writer for a folder, on any filesystem.

pyarrow has no conditional write, so a claim is a numbered file that its holder keeps rewriting. One that has
gone silent is taken over with the next number, and its holder, should it wake, can no longer write.
"""

import fcntl
import hashlib
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from .errors import HardmileError
from .folder import Folder

BEAT_S = 1.0
SILENT_BEATS = 10


@dataclass(frozen=True)
class _Claim:
    folder: Folder
    name: str  # number-machine-token

    def beat(self, number: int) -> None:
        with self.folder.filesystem.open_output_stream(f"{self.folder.path}/{self.name}") as stream:
            stream.write(str(number).encode())

    def pulse(self) -> bytes | None:
        with suppress(FileNotFoundError), self.folder.open(self.name) as stream:
            return stream.read()
        return None

    def check(self) -> None:
        names = self.folder.names()
        if self.name not in names or _number(names[-1]) > _number(self.name):
            raise HardmileError("this job was silent for so long that another has taken over its out=")

    def keep(self, released: threading.Event) -> None:
        for number in count(1):
            if released.wait(BEAT_S):
                return
            with suppress(OSError, HardmileError):  # the job's own next write reports either
                self.check()
                self.beat(number)

    def is_live(self) -> bool:
        first = self.pulse()
        for _ in range(SILENT_BEATS):
            time.sleep(BEAT_S)
            if (now := self.pulse()) != first:
                return now is not None
        return False


@contextmanager
def only_writer(root: Folder) -> Iterator[Folder]:
    """Gives `root` fenced: once the claim is lost, nothing is published or removed through it."""
    claims, machine = root / ".claims", hashlib.sha256(socket.gethostname().encode()).hexdigest()[:8]
    with ExitStack() as stack:
        if root.is_local:
            stack.enter_context(_locked(root))
        earlier = claims.names()
        # The lock speaks for this machine alone, as some shared filesystems keep locks to one machine.
        unsure = earlier and not (root.is_local and machine in earlier[-1])
        if unsure and _Claim(claims, earlier[-1]).is_live():
            raise _taken(root)
        number = _number(earlier[-1]) + 1 if earlier else 0
        claim = _Claim(claims, f"{number:09}-{machine}-{uuid.uuid4().hex}")
        claims.filesystem.create_dir(claims.path)
        claim.beat(0)
        stack.callback(_release, claim)
        # Of two that claim at once, at least one sees the other.
        if set(claims.names()) - {*earlier, claim.name}:
            raise _taken(root)
        for name in earlier:
            claims.remove(name)
        released = threading.Event()
        keeper = threading.Thread(target=claim.keep, args=(released,), daemon=True)
        keeper.start()
        stack.callback(keeper.join)
        stack.callback(released.set)
        yield replace(root, fence=claim.check)


@contextmanager
def _locked(root: Folder) -> Iterator[None]:
    """The system frees the lock when its holder dies, so a restart on that machine need not wait."""
    if Path(root.path).is_file():
        raise HardmileError(f"{root} is a file; out= needs a folder")
    Path(root.path).mkdir(parents=True, exist_ok=True)
    with Path(root.path, ".lock").open("a") as lock:
        try:
            fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            raise _taken(root) from None
        yield


def _release(claim: _Claim) -> None:
    with suppress(OSError):  # it then goes silent
        claim.folder.remove(claim.name)


def _number(name: str) -> int:
    return int(name.partition("-")[0])


def _taken(root: Folder) -> HardmileError:
    return HardmileError(f"another job is writing to {root}; wait for it, or choose another out=")
