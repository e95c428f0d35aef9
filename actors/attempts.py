"""Trying again: after a store's passing fault, and after a Unit has killed its worker or raised."""

import json
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from importlib import import_module
from typing import TypeVar

from hardmile.engine.shards import UnitRecord

Result = TypeVar("Result")

MOST_FAILURES = 3
_MOST_ATTEMPTS = 12  # with those on machines that were lost, which a scene can also bring about
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.25, 15.0


def patiently(work: Callable[[], Result], patience_s: float) -> Result:
    """Repeats `work` while a store or a disk fails, for up to `patience_s` after it first did."""
    pause_s, deadline = _FIRST_PAUSE_S, None
    while True:
        try:
            return work()
        except OSError as error:
            if deadline is None:
                deadline = time.monotonic() + patience_s
                print(f"Trying again for up to {patience_s:g} s after: {error}", flush=True)
            if (left_s := deadline - time.monotonic()) <= 0:
                raise
        time.sleep(min(pause_s, left_s))
        pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)


@dataclass
class _Attempt:
    node: str
    worker: str
    stage: str = "read"
    error: str = ""  # empty if the worker died


class Attempts:
    """One Unit's, in this job. Ray retries a dead actor's work for ever, so its own store counts them."""

    def __init__(self, token: str, record: UnitRecord) -> None:
        from ray.experimental import internal_kv

        self._store, self._key = internal_kv, f"hardmile {token} {record.visit} {record.scene}".encode()
        stored = internal_kv._internal_kv_get(self._key)
        self._all = [_Attempt(**each) for each in json.loads(stored or "[]")]

    def hopeless(self) -> str:
        """The cause, if the Unit is not to be tried again."""
        import ray

        if len(self._all) < MOST_FAILURES:
            return ""
        alive = {node["NodeID"] for node in ray.nodes() if node["Alive"]}
        own = [attempt for attempt in self._all if attempt.error or attempt.node in alive]
        if len(own) >= MOST_FAILURES:
            last = own[-1]
            if last.error:
                return f"it failed {len(own)} times in {last.stage}:\n{last.error}"
            return f"its worker died {len(own)} times, the last in {last.stage}: {_death_of(last.worker)}"
        if len(self._all) >= _MOST_ATTEMPTS:
            return f"its machine was lost {len(self._all) - len(own)} times"
        return ""

    def begin(self) -> None:
        import ray

        context = ray.get_runtime_context()
        self._all.append(_Attempt(context.get_node_id(), context.get_worker_id()))

    def entering(self, stage: str) -> None:
        self._all[-1].stage = stage
        self._save()

    def raised(self, error: str) -> None:
        self._all[-1].error = error
        self._save()

    def forget(self) -> None:
        self._store._internal_kv_del(self._key)

    def _save(self) -> None:
        self._store._internal_kv_put(self._key, json.dumps([asdict(each) for each in self._all]).encode())


def _death_of(worker: str) -> str:
    import ray

    common_pb2, gcs_pb2 = (import_module(f"ray.core.generated.{name}_pb2") for name in ("common", "gcs"))
    accessor = ray._private.state.state._connect_and_get_accessor()
    found = gcs_pb2.WorkerTableData.FromString(accessor.get_worker_info(ray.WorkerID.from_hex(worker)) or b"")
    if found.exit_type == common_pb2.NODE_OUT_OF_MEMORY:
        return "its machine ran out of memory"
    return f"a crash, or the system killed it for its memory; see Ray's logs of process {found.pid}"
