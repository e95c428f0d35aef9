"""Splits a kernel's work over threads. No result depends on their number."""

import ctypes
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")

_THREADS: ContextVar[int | None] = ContextVar("threads", default=None)


def thread_count() -> int:
    """Every core, unless `using_threads` says otherwise."""
    return _THREADS.get() or len(os.sched_getaffinity(0))


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    token = _THREADS.set(max(count, 1))
    try:
        yield
    finally:
        _THREADS.reset(token)


def keep_freed_memory() -> None:
    """Stops glibc from returning large buffers to the system, for this whole process.

    Each picture needs some tens of megabytes, and faulting them in again takes a fifth of its time.
    """
    trim_threshold, mmap_threshold, arena_max = -1, -3, -8
    for option, value in ((trim_threshold, 1 << 29), (mmap_threshold, 1 << 25), (arena_max, 1)):
        ctypes.CDLL(None).mallopt(option, value)


@cache
def _pool(_process: int, name: str, size: int | None) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(size, name)


def in_parts(work: Callable[..., None], *arguments: Any, most: int) -> None:
    """Calls `work(part, parts, *arguments)` for each of at most `most` parts, at once."""
    parts = max(min(thread_count(), most), 1)
    pool = _pool(os.getpid(), "parts", os.cpu_count())
    others = [pool.submit(work, part, parts, *arguments) for part in range(1, parts)]
    work(0, parts, *arguments)
    for other in others:
        other.result()


def each(work: Callable[[Item], Result], items: Sequence[Item], device: torch.device) -> list[Result]:
    """Whole items side by side, which also spreads the torch code between the kernels over the cores."""
    threads = thread_count()
    at_once = min(threads, len(items))
    if at_once < 2 or device.type != "cpu":
        return list(map(work, items))

    def share(item: Item) -> Result:
        with using_threads(threads // at_once):
            return work(item)

    return list(_pool(os.getpid(), "items", at_once).map(share, items))
