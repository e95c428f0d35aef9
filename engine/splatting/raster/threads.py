"""Splits a kernel's work over threads. No result depends on their number."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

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


@cache
def _pool(_process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), "raster")


def in_parts(work: Callable[..., None], *arguments: Any, most: int) -> None:
    """Calls `work(part, parts, *arguments)` for each of at most `most` parts, at once."""
    parts = max(min(thread_count(), most), 1)
    others = [_pool(os.getpid()).submit(work, part, parts, *arguments) for part in range(1, parts)]
    work(0, parts, *arguments)
    for other in others:
        other.result()
