"""Connecting to Ray: a cluster, or an instance inside this process that never reaches beyond loopback."""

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

from hardmile.engine.storage.errors import HardmileError

_SUBMITTED = "RAY_JOB_CONFIG_JSON_ENV_VAR"  # Ray sets it for a job's entry point
_CLOSED_PORT = "http://127.0.0.1:9"

LOOPBACK_INTERFACE = "lo0" if sys.platform == "darwin" else "lo"
LOOPBACK_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # binds to loopback, on Linux too
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": _CLOSED_PORT,
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),  # Ray reads it once a process
}
LEAN = {
    # Ray would start a process for each core, and none could be used, as ours have their own environment.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    # Only the dashboard reads these.
    "RAY_task_events_report_interval_ms": "0",
    "RAY_event_stats": "0",
}
# Ray asks cloud metadata servers where it runs, even with statistics off. These end at a closed port.
CLOSED_PROXY = {"http_proxy": _CLOSED_PORT, "no_proxy": "localhost,127.0.0.1"}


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
    if _is_connected():
        yield
        return
    users_proxies = {name: os.environ.get(name, os.environ.get(name.upper(), "")) for name in CLOSED_PROXY}
    with environment(LOOPBACK_ENVIRONMENT):
        import ray
        from ray._private import ray_constants

        # Read from the environment at import, which the caller may have done earlier.
        ray_constants.ENABLE_RAY_CLUSTER = False
        try:
            with environment(CLOSED_PROXY | LEAN), _own_stop_signal():
                ray.init(
                    address="local",
                    num_cpus=cpus,
                    num_gpus=gpus,
                    include_dashboard=False,
                    logging_level=logging.ERROR,
                    runtime_env={"env_vars": users_proxies},
                )
            _spend_false_alarm()
            yield
        finally:
            ray.shutdown()


@contextmanager
def connected_ray(address: str | None) -> Iterator[bool]:
    """Joins the cluster at `address`, or the one that this job was submitted to, and then gives True.

    Otherwise it is `embedded_ray`.
    """
    address = address or ("auto" if is_submitted() else None)
    if address is None or _is_connected():
        with embedded_ray():
            yield False
        return
    with environment({"RAY_SCHEDULER_EVENTS": "0"}):  # at its limits, the autoscaler complains on every tick
        import ray

    try:
        with _own_stop_signal():
            ray.init(address=address, logging_level=logging.ERROR)
    except ConnectionError as error:
        raise HardmileError(
            f"no Ray cluster answers at cluster.address={address}; run this on one of its machines, "
            "or send it there with `hardmile submit`"
        ) from error
    except (RuntimeError, ray.exceptions.RayError) as error:  # another version, or a wrong token
        raise HardmileError(f"cannot join the cluster at {address}: {error}") from error
    try:
        _spend_false_alarm()
        yield True
    finally:
        ray.shutdown()


def is_submitted() -> bool:
    return _SUBMITTED in os.environ


def _is_connected() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


@contextmanager
def _own_stop_signal() -> Iterator[None]:
    """Ray's handler would print a native stack."""
    on_stop = signal.getsignal(signal.SIGTERM)
    yield
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, on_stop)


def beside_driver() -> Any:
    """The place for an actor that the job cannot do without: the machine that it does not outlive."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    return NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)


def worker_environment() -> dict[str, str]:
    """This process's import path, and one thread: the last bits of a matrix product depend on the number."""
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    if is_submitted():  # Ray unpacks the job's code on each machine, and sets the path to it
        return threads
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
