"""A Ray instance inside this process, which never reaches beyond the loopback interface."""

import logging
import os
import secrets
import signal
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

_TOKEN = secrets.token_hex(32)  # Ray reads it once a process
_CLOSED_PORT = "http://127.0.0.1:9"


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def embedded_ray(cpus: int | None = None, gpus: int | None = None) -> Iterator[None]:
    """Starts Ray and ends it afterwards. If this process is already connected to Ray, that one is used."""
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        yield
        return
    private = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # binds to loopback, on Linux too
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": _TOKEN,
    }
    # Ray asks cloud metadata servers where it runs, even with statistics off. These end at a closed port.
    proxies = {"http_proxy": _CLOSED_PORT, "no_proxy": "localhost,127.0.0.1"}
    users_proxies = {name: os.environ.get(name, os.environ.get(name.upper(), "")) for name in proxies}
    with environment(private):
        import ray
        from ray._private import ray_constants

        # Read from the environment at import, which the caller may have done earlier.
        ray_constants.ENABLE_RAY_CLUSTER = False
        on_stop = signal.getsignal(signal.SIGTERM)
        try:
            with environment(proxies):
                ray.init(
                    address="local",
                    num_cpus=cpus,
                    num_gpus=gpus,
                    include_dashboard=False,
                    logging_level=logging.ERROR,
                    runtime_env={"env_vars": users_proxies},
                )
            if threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGTERM, on_stop)  # Ray's own handler prints a native stack
            _spend_false_alarm()
            yield
        finally:
            ray.shutdown()


def worker_environment() -> dict[str, str]:
    """This process's import path, and one thread: the last bits of a matrix product depend on the number."""
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    return {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), **threads}


def _spend_false_alarm() -> None:
    """Ray's core prints an error, once a process, at Ray Data's first actor (ray-project/ray 53727).

    It is harmless and has no switch, so it is set off here with the stream closed.
    """
    import ray

    stream = os.dup(2)
    with Path(os.devnull).open("w") as nowhere:
        os.dup2(nowhere.fileno(), 2)
        try:
            idle: Any = ray.remote(_Idle)
            ray.kill(idle.options(num_cpus=0, max_restarts=1).remote(ray.put(None)))
        finally:
            os.dup2(stream, 2)
            os.close(stream)


class _Idle:
    def __init__(self, _: object) -> None: ...
