"""The driver's commits, made beside the stream so that a slow store does not hold up the workers."""

import os
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from hardmile.actors.attempts import patiently
from hardmile.engine.shards import RunFolder, ShardWriter

_THREADS = min(max((os.cpu_count() or 1) // 2, 1), 8)  # each holds a shard in memory


class Committer(ShardWriter):
    def __init__(self, run: RunFolder, patience_s: float) -> None:
        super().__init__(run)
        self._patience_s, self._threads = patience_s, ThreadPoolExecutor(_THREADS)
        self._under_way: deque[Future[object]] = deque()

    def flush(self) -> None:
        commit = partial(self.run.commit, list(self.waiting))
        self._under_way.append(self._threads.submit(patiently, commit, self._patience_s))
        self.waiting.clear()
        while self._under_way and (len(self._under_way) > _THREADS or self._under_way[0].done()):
            self._under_way.popleft().result()

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        try:
            super().__exit__(error_type)
            while error_type is None and self._under_way:
                self._under_way.popleft().result()
        finally:
            self._threads.shutdown(cancel_futures=True)
