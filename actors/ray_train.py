"""Runs one function on every rank of a process group, through Ray Train.

Import it inside `connected_ray`, which must set Ray's environment first.
"""

import os
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Self

import ray
import ray.train
import torch
from ray.exceptions import RayError
from ray.train.backend import Backend
from ray.train.torch import TorchConfig, TorchTrainer, get_device
from ray.util.queue import Queue

from hardmile.engine.learning import Rank, Report
from hardmile.engine.storage import Folder, HardmileError

from .attempts import MOST_FAILURES
from .capacity import Room
from .embedded_ray import LOOPBACK_INTERFACE, beside_driver, environment, worker_environment

OnProgress = Callable[[Report], None]

_MOST_CPU_WORKERS = 8  # each more has a smaller share of the batch, and the same gradients to average


@dataclass(frozen=True)
class Gang:
    workers: int
    cpus_each: float
    on_gpus: bool
    one_machine: bool

    @classmethod
    def fitting(cls, workers: int | None) -> Self:
        """By default one worker a GPU, or else one a core; where machines must be started, on just one."""
        room = Room.of_cluster()
        cores, cards = sum(each.cpus for each in room.machines), [each.gpus for each in room.machines]
        gpus = sum(cards) if torch.backends.cuda.is_built() else 0
        workers = workers or (gpus and (max(cards) if room.can_grow else gpus))
        workers = workers or min(int(cores), _MOST_CPU_WORKERS)
        if not cores or 0 < gpus < workers:
            raise HardmileError(
                f"{workers} workers need a {'GPU' if gpus else 'core'} each and the cluster has {room}; "
                "lower cluster.workers, or hide the GPUs with CUDA_VISIBLE_DEVICES="
            )
        return cls(workers, min(int(100 * cores / workers) / 100, 1.0), gpus > 0, room.is_one_machine)

    def run(self, work: Callable[[Rank, OnProgress], None], out: Folder, on_progress: OnProgress) -> None:
        """Returns when every rank has. Ray Train keeps its own files in `out` meanwhile."""
        one_machine = self.one_machine
        with _scratch(out / ".ray") as storage, _ray_temp() as temp, _relay(on_progress) as reports:
            variables, store = worker_environment(), None
            if one_machine:
                store = f"{temp}/store"
                variables |= {
                    "GLOO_SOCKET_IFNAME": LOOPBACK_INTERFACE,
                    "NCCL_SOCKET_IFNAME": LOOPBACK_INTERFACE,
                }
                cache = "TORCHINDUCTOR_CACHE_DIR"  # torch's optimisers create it, even unused
                variables[cache] = os.environ.get(cache, f"{temp}/inductor")
            trainer = (_OneMachineTrainer if one_machine else TorchTrainer)(
                lambda: _on_rank(work, store, reports),
                torch_config=_OwnRendezvous() if one_machine else TorchConfig(),
                scaling_config=ray.train.ScalingConfig(
                    num_workers=self.workers,
                    use_gpu=self.on_gpus,
                    resources_per_worker={"CPU": self.cpus_each},
                ),
                run_config=ray.train.RunConfig(  # type: ignore[call-arg]  # mypy sees the old API
                    name="train",
                    # After a lost machine, the ranks start again from the last checkpoint.
                    failure_config=ray.train.FailureConfig(0 if one_machine else MOST_FAILURES),
                    storage_path=storage.path,
                    storage_filesystem=storage.filesystem,
                    worker_runtime_env={"env_vars": variables},
                    logging_config=ray.train.LoggingConfig(log_level="CRITICAL"),  # errors are raised below
                ),
            )
            _fit(trainer)


class _NoProcessGroup(Backend):
    share_cuda_visible_devices = True


class _OwnRendezvous(TorchConfig):
    """Ray's own uses torch's TCP store, which listens on every interface and has no authentication."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _NoProcessGroup


class _OneMachineTrainer(TorchTrainer):
    """Without two watchdogs that print false alarms here. One of them needs the dashboard."""

    def _create_default_callbacks(self) -> list[Any]:
        callbacks = super()._create_default_callbacks()  # type: ignore[misc]
        return [each for each in callbacks if type(each).__name__ != "PlacementGroupCleanerCallback"]

    def fit(self) -> Any:
        with environment({"RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0"}):
            return super().fit()


def _on_rank(work: Callable[[Rank, OnProgress], None], store: str | None, reports: Queue) -> None:
    context = ray.train.get_context()
    rank = Rank(context.get_world_rank(), context.get_world_size(), get_device())
    if store and rank.count > 1:
        torch.distributed.init_process_group(
            "nccl" if rank.device.type == "cuda" else "gloo",
            store=torch.distributed.FileStore(store, rank.count),
            rank=rank.index,
            world_size=rank.count,
        )
    # As a dict, so that the queue's actor need not import torch.
    work(rank, lambda report: reports.put_nowait(vars(report)))
    if store and rank.count > 1:
        torch.distributed.destroy_process_group()


def _fit(trainer: TorchTrainer) -> None:
    on_interrupt = signal.getsignal(signal.SIGINT)
    try:
        # Workers keep the working folder, in which relative paths were given.
        with environment({"RAY_CHDIR_TO_TRIAL_DIR": "0"}):
            trainer.fit()
    except SystemExit:  # Ray Train's answer to Ctrl-C is status 0, as if the job were done
        raise KeyboardInterrupt from None
    except ray.train.TrainingFailedError as error:
        for cause in getattr(error, "worker_failures", {}).values():
            if isinstance(cause, HardmileError | OSError):
                raise HardmileError(str(cause)) from error
        raise HardmileError(f"training stopped; the same command resumes it. {error}") from error
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, on_interrupt)


@contextmanager
def _relay(on_progress: OnProgress) -> Iterator[Queue]:
    """Brings reports to this process. `ray.train.report` would make the ranks wait for a slow poll."""
    reports = Queue(actor_options={"num_cpus": 0, "scheduling_strategy": beside_driver()})

    def listen() -> None:
        with suppress(RayError):
            while report := reports.get():
                on_progress(Report(**report))

    listener = threading.Thread(target=listen, daemon=True)
    listener.start()
    try:
        yield reports
    finally:
        actor: Any = reports.actor
        actor.put.remote(None)  # not awaited, as Ray may be dead
        listener.join(timeout=5)


def _ray_temp() -> tempfile.TemporaryDirectory[str]:
    node: Any = ray._private.worker._global_node
    return tempfile.TemporaryDirectory(dir=node.get_session_dir_path(), ignore_cleanup_errors=True)


@contextmanager
def _scratch(folder: Folder) -> Iterator[Folder]:
    try:
        yield folder
    finally:
        with suppress(OSError):
            folder.filesystem.delete_dir(folder.path)
