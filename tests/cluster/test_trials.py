"""Seeded faults in a job on a cluster. Every trial must end with the rows of a clean run."""

import os
import random
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest
from pyarrow import fs
from ray_cluster import wait_for
from run_rows import assert_same_rows
from served_world import random_world
from small_run import in_this_process

from hardmile.engine.logs import write_scenes
from hardmile.engine.shards import RunFolder
from hardmile.engine.storage import Folder
from hardmile.pipelines.generate import generate
from hardmile.pipelines.verify import verify

HARDMILE = str(Path(sys.executable).with_name("hardmile"))
KINDS = ("actor", "rank", "node", "driver", "store", "disk")
PATIENCE_S = 5
# The planner's logical GPU makes four pools, on two kinds of machine.
POOLS = {
    "planner.gpus": 0.5,
    "cluster.planner.cpus": 0.2,
    "cluster.traffic.cpus": 0.75,
    "cluster.other.cpus": 0.25,
    "cluster.other.most": 1,
}
GANG = {"renderer.ranks": 2, "renderer.gangs": 1, "cluster.renderer.cpus": 0.2, "cluster.other.cpus": 0.6}


def trials():
    yield pytest.param(100, "actor store node", {"cluster.other.cpus": 0.5}, id="actor store node")
    yield pytest.param(101, "disk driver", {}, id="disk driver")
    for seed in range(20):
        rng, kinds = random.Random(seed), [KINDS[seed % len(KINDS)]]
        kinds += rng.sample([kind for kind in KINDS if kind != "rank"], rng.randrange(2))
        pools = GANG if "rank" in kinds else rng.choice([POOLS, {}])
        yield pytest.param(
            seed, " ".join(kinds), pools, id=f"{seed} {' '.join(kinds)}", marks=pytest.mark.long
        )


@pytest.fixture(scope="module")
def job(s3, short_scenes, tmp_path_factory):
    """Gives a job's settings and the folder of its clean run. The bad file makes it take a second round."""
    inputs, cleans = Folder.at(f"{s3.uri}/trials"), {}
    for index, scene in enumerate(short_scenes):
        write_scenes(inputs / "logs", f"{index}.parquet", [scene])
    (inputs / "logs").write_json("bad.parquet", "not a table")

    def settings(with_gang):
        own = {"logs": inputs / "logs", "planner": "slow_planner:Slow", "traffic": "rules", "shard_mb": 1}
        own |= {"renderer": "none", "samples": 42, "oversample": 1}
        if with_gang:
            random_world().save(inputs, "world.safetensors")
            own |= {
                "renderer": "world",
                "renderer.weights": inputs / "world.safetensors",
                "renderer.width": 48,
            }
            own |= {"stand_ins": False}
        return {key: str(value) for key, value in own.items()}

    def prepared(with_gang, cluster):
        if with_gang not in cleans:
            own, clean = settings(with_gang), tmp_path_factory.mktemp("clean")
            if with_gang:  # two ranks differ from one process in the last bits
                assert Trial(cluster, s3, own | GANG, Folder.at(clean), 0).finish() == 0
            else:
                with in_this_process():
                    generate(out=clean, **own)
            cleans[with_gang] = own, clean
        return cleans[with_gang]

    return prepared


class Trial:
    def __init__(self, cluster, s3, settings, out, seed):
        self.cluster, self.s3, self.out, self.rng = cluster, s3, out, random.Random(seed)
        keys = settings | {"out": out, "cluster.address": cluster.address, "cluster.patience_s": PATIENCE_S}
        self.words = [HARDMILE, "generate", *(f"{key}={value}" for key, value in keys.items())]
        self.start()

    def start(self):
        self.process = subprocess.Popen(self.words, env=os.environ | self.cluster.environment)

    def finish(self):
        return self.process.wait(400)

    def reach(self, units):
        def reached():
            assert self.process.poll() is None, "the job ended before the moment to strike"
            run = RunFolder(self.out, "generate")
            return len(run.committed()) + len(run.pending.names(".arrow")) >= units

        wait_for(reached, f"{units} Units", 150)
        time.sleep(self.rng.uniform(0, 0.3))

    def actor(self, title="ray::MapWorker"):
        def found():
            return [each for each in self.cluster.head.children(recursive=True) if title in _title(each)]

        self.rng.choice(wait_for(found, title)).kill()

    def rank(self):
        self.actor("ray::GangRank")

    def node(self):
        def busy(node):
            below = next(p for p in self.cluster.head.children(True) if p.pid == node.pid).children(True)
            return any("ray::MapWorker" in _title(each) for each in below)

        self.cluster.kill_node(
            self.rng.choice(wait_for(lambda: [*filter(busy, self.cluster.workers())], "work"))
        )

    def driver(self):
        self.process.send_signal(signal.SIGKILL)
        self.process.wait()
        self.start()

    def store(self):
        self._outage(self.s3.interrupted())

    def disk(self):
        self._outage(_filled(Path(self.out.path).parent))

    def _outage(self, outage):
        """The job must outlast a short one, and give up on a long one."""
        is_long = self.rng.random() < 0.5
        with outage:
            if is_long:
                assert self.finish() == 1
            else:
                time.sleep(PATIENCE_S / 2)
        if is_long:
            self.start()


def _title(process):
    with suppress(Exception):  # it has just ended
        return " ".join(process.cmdline())
    return ""


@contextmanager
def _small_disk(folder):
    folder.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "trial", folder]).returncode:
        pytest.skip("filling a disk needs the right to mount a small one")
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@contextmanager
def _filled(disk):
    with (disk / "ballast").open("wb", buffering=0) as ballast, suppress(OSError):
        while ballast.write(bytes(1 << 20)):
            pass
    try:
        yield
    finally:
        (disk / "ballast").unlink()


@pytest.mark.parametrize(("seed", "kinds", "pools"), list(trials()))
def test_a_struck_job_ends_with_the_rows_of_a_clean_one(seed, kinds, pools, job, cluster, s3, tmp_path):
    settings, clean = job("rank" in kinds, cluster)
    with ExitStack() as stack:
        place = stack.enter_context(_small_disk(tmp_path / "disk")) if "disk" in kinds else f"{s3.uri}/trials"
        out = Folder.at(place) / f"run-{seed}"
        trial = Trial(cluster, s3, settings | pools, out, seed)
        stack.callback(lambda: trial.process.kill())
        moments = sorted(trial.rng.sample(range(1, 9), len(kinds.split())))
        for kind, units in zip(kinds.split(), moments, strict=True):
            trial.reach(units)
            getattr(trial, kind)()
        assert trial.finish() == 0
        assert not out.read_json("summary.json")["set_aside"] and not (out / "pending").names()
        verify(run=str(out))
        (tmp_path / "fetched").mkdir()
        fs.copy_files(out.path, str(tmp_path / "fetched"), out.filesystem)
    assert_same_rows(tmp_path / "fetched", clean)
