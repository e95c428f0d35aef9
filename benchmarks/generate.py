"""Times `generate` from the command line, and beside it a plain one-core loop over the same stages.

python benchmarks/generate.py LOGS [KEY=VALUE ...]
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import psutil
import pyarrow as pa

from hardmile.actors.embedded_ray import environment, worker_environment
from hardmile.actors.worker import Worker
from hardmile.engine.editing.unit import Unit
from hardmile.engine.logs import find_logs
from hardmile.engine.shards import SAMPLES, RunFolder, ShardWriter, UnitRecord, scan
from hardmile.engine.storage import Folder
from hardmile.pipelines.config import GenerateConfig
from hardmile.pipelines.generate import generation_job
from hardmile.pipelines.settings import resolve

LOOK_EVERY_S = 1.0
MEMORY_EVERY = 4  # looks. Reading it takes from the job's cores, and the loop is not watched.
COMPARED = ["sample_id", "ego_history", "trajectory", "trajectory_pdms", "planner_trajectory", "planner_pdms"]


@dataclass(frozen=True)
class Timing:
    seconds: float  # from launch to exit
    first_scene_s: float
    peak_bytes: int  # PSS, summed over the process and its descendants


def settings_from(logs: object, words: list[str]) -> dict[str, str]:
    return {"logs": str(logs), "planner": "constant_velocity"} | dict(word.split("=", 1) for word in words)


def memory_bytes(root: psutil.Process) -> int:
    total = 0
    for process in (root, *root.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += process.memory_full_info().pss
    return total


def time_command(settings: dict[str, str], out: Path) -> Timing:
    words = [f"{key}={value}" for key, value in (settings | {"out": str(out)}).items()]
    launched, first_scene_s, peak_bytes = time.perf_counter(), 0.0, 0
    job = subprocess.Popen([Path(sys.executable).with_name("hardmile"), "generate", *words])
    looks = count()
    while job.poll() is None:
        if not next(looks) % MEMORY_EVERY:
            peak_bytes = max(peak_bytes, memory_bytes(psutil.Process(job.pid)))
        if not first_scene_s and any(out.glob("pending/*.arrow")):
            first_scene_s = time.perf_counter() - launched
        with suppress(subprocess.TimeoutExpired):
            job.wait(LOOK_EVERY_S)
    if job.returncode:
        sys.exit(job.returncode)
    seconds = time.perf_counter() - launched
    return Timing(seconds, first_scene_s or seconds, peak_bytes)


def loop(settings: dict[str, str], out: Path) -> float:
    """Its seconds leave out Python's start and the imports, which the command's include."""
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    config = resolve(GenerateConfig, settings | {"out": str(out)})
    job, run = generation_job(config), RunFolder(Folder.at(out), "generate", config.shard_mb << 20)
    worker, started = Worker(job.stages, run, job.traffic), time.perf_counter()
    logs = find_logs(config.logs, scenes=config.scenes, maps=config.maps, prefer_training=True)
    with ShardWriter(run) as writer:
        for entry in logs.entries:
            finished = worker.process(Unit(entry, UnitRecord(entry.scene_id, 0, config.samples_per_scene)))
            writer.add(finished.pending_name, finished.size)
    return time.perf_counter() - started


def time_loop(settings: dict[str, str], out: Path) -> float:
    """In a new process, whose libraries have one thread as a worker's do."""
    context = multiprocessing.get_context("spawn")
    with environment(worker_environment()), ProcessPoolExecutor(1, context) as pool:
        return pool.submit(loop, settings, out).result()


def samples_of(out: Path) -> pa.Table:
    return pa.concat_tables(scan(out, SAMPLES, COMPARED)).sort_by("sample_id")


if __name__ == "__main__":
    chosen = settings_from(sys.argv[1], sys.argv[2:])
    with tempfile.TemporaryDirectory() as folder:
        command_out, loop_out = Path(folder, "command"), Path(folder, "loop")
        timing, samples = time_command(chosen, command_out), len(samples_of(command_out))
        size = sum(file.stat().st_size for file in command_out.rglob("*.parquet"))
        print(f"\ncommand: {timing.seconds:.1f} s, with the first scene done by {timing.first_scene_s:.0f} s")
        print(f"  {samples / timing.seconds:.0f} samples a second, {size / samples / 1e3:.0f} kB a sample")
        loop_s = time_loop(chosen, loop_out)
        print(f"one-core loop: {len(samples_of(loop_out)) / loop_s:.0f} samples a second")
