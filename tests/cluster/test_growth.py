"""Which machines a job makes the autoscaler start."""

import json
import os
import subprocess
import sys
import time
from collections import Counter
from dataclasses import replace

import pytest
import sleeping_job
from ray_cluster import ray_cluster, wait_for

from hardmile.engine.logs import write_scenes
from hardmile.engine.storage import Folder

KINDS = {
    "cpu": {"resources": {"CPU": 1}, "max_workers": 2},
    "gpu": {"resources": {"CPU": 1, "GPU": 1}, "max_workers": 3},
}


@pytest.mark.long
def test_the_slow_stage_gets_every_gpu_and_a_job_without_one_starts_none(short_scenes, tmp_path):
    copies = [replace(short_scenes[0], id=f"copy-{index}") for index in range(40)]
    write_scenes(Folder.at(tmp_path / "logs"), "all.parquet", copies)
    with ray_cluster(tmp_path, KINDS, metrics=True) as cluster:
        variables = os.environ | cluster.environment | {"RAY_enable_metrics_collection": "1"}
        for gpus, kind, count in (("0", "cpu", 2), ("1", "gpu", 3)):
            words = [
                sys.executable,
                sleeping_job.__file__,
                tmp_path / "logs",
                tmp_path / gpus,
                cluster.address,
            ]
            most, metrics = Counter(), ""
            with subprocess.Popen([*words, gpus], env=variables) as job:
                while job.poll() is None:
                    most |= Counter(node.type for node in cluster.workers())
                    if most[kind] == count and "ray_hardmile_scenes_left" not in metrics:
                        metrics = cluster.metrics()
                    time.sleep(1)
            assert job.returncode == 0 and (most[kind], most["gpu"]) == (count, 3 * int(gpus))
            assert "ray_hardmile_stage_seconds_total" in metrics and "ray_hardmile_scenes_left" in metrics
            assert json.loads((tmp_path / gpus / "summary.json").read_text())["bottleneck"] == "slow"
            wait_for(lambda: not cluster.workers(), "the autoscaler to give the workers back")
