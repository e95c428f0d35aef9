"""Times `generate` from the command line, and beside it a plain one-core loop over the same stages.

python benchmarks/generate.py LOGS [KEY=VALUE ...]
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from hardmile.actors.worker import Worker
from hardmile.engine.editing.unit import Unit
from hardmile.engine.logs import find_logs
from hardmile.engine.shards import RunFolder, ShardWriter, UnitRecord
from hardmile.engine.storage import Folder
from hardmile.pipelines.config import GenerateConfig
from hardmile.pipelines.generate import generation_job
from hardmile.pipelines.settings import resolve


def time_command(settings: dict[str, str], out: Path) -> None:
    """The job has started when a worker takes its first scene."""
    words = [f"{key}={value}" for key, value in (settings | {"out": str(out)}).items()]
    launched = time.perf_counter()
    job = subprocess.Popen([Path(sys.executable).with_name("hardmile"), "generate", *words])
    while job.poll() is None and not any(out.glob("pending/*.started")):
        time.sleep(0.01)
    started = time.perf_counter()
    if job.wait():
        sys.exit(job.returncode)
    seconds, samples = (
        time.perf_counter() - started,
        json.loads((out / "summary.json").read_text())["samples"],
    )
    size = sum(file.stat().st_size for file in out.rglob("*.parquet"))
    print(f"\ncommand: {started - launched:.1f} s to start, then {seconds:.1f} s to its exit")
    print(f"  {samples / seconds:.0f} samples a second, {size / samples / 1e3:.0f} kB a sample")


def time_loop(settings: dict[str, str], out: Path) -> None:
    config = resolve(GenerateConfig, settings | {"out": str(out)})
    job, run = generation_job(config), RunFolder(Folder.at(out), "generate")
    worker, samples, started = Worker(job.stages, run, job.traffic), 0, time.perf_counter()
    with ShardWriter(run) as writer:
        for entry in find_logs(
            config.logs, scenes=config.scenes, maps=config.maps, prefer_training=True
        ).entries:
            finished = worker.process(Unit(entry, UnitRecord(entry.scene_id, 0, config.samples_per_scene)))
            writer.add(finished.pending_name, finished.size)
            samples += finished.record.counts["samples"]
    print(f"one-core loop: {samples / (time.perf_counter() - started):.0f} samples a second")


if __name__ == "__main__":
    chosen = {"logs": sys.argv[1], "planner": "constant_velocity"} | dict(
        w.split("=", 1) for w in sys.argv[2:]
    )
    with tempfile.TemporaryDirectory() as folder:
        time_command(chosen, Path(folder, "command"))
        time_loop(chosen, Path(folder, "loop"))
