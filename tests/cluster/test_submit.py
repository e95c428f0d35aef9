"""`hardmile submit` from a user's working folder to an autoscaling cluster, with logs and output on S3."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from pyarrow import fs
from ray_cluster import wait_for
from run_rows import assert_same_rows
from small_run import small_run

from hardmile.engine.logs import write_scenes
from hardmile.engine.storage import Folder

HARDMILE = str(Path(sys.executable).with_name("hardmile"))
TEXT = 'it\'s a "café" $(exit 1) `id` ${HOME}'
PLANNER = """
import os, time
from importlib.metadata import distribution
from pathlib import Path

import hardmile.engine
from hardmile.engine.planners import ConstantVelocity

from tuning import SCALE


class Planner(ConstantVelocity):
    def __init__(self, checkpoint, note):
        assert note == %r
        self.scale = SCALE * float(Path(checkpoint).read_text())
        if desk := os.environ.get("DESK"):
            found = [hardmile.engine.__file__, str(distribution("hardmile").locate_file("")), *os.listdir()]
            Path(desk, f"{os.getpid()}.seen").write_text("\\n".join(found))

    def plan(self, observations):
        while Path(os.environ.get("DESK", ""), "hold").exists():
            time.sleep(0.1)
        return super().plan(observations) * self.scale
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    folder = tmp_path / "my project"
    (folder / "ours").mkdir(parents=True)
    files = {"ours/__init__.py": "", "ours/planner.py": PLANNER % TEXT, "tuning.py": "SCALE = 0.5"}
    for name, text in (files | {"a b.ckpt": "2.2", ".env": "KEY=1", "notes.txt": ""}).items():
        (folder / name).write_text(text)
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    return folder


def start(cluster, *words, **variables):
    return subprocess.Popen(
        [HARDMILE, "submit", *words],
        env=os.environ | cluster.environment | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def run(cluster, *words, status=0, **variables):
    with start(cluster, *words, **variables) as process:
        output = process.stdout.read()
    assert process.returncode == status, output
    return output


def test_a_job_scales_up_stops_resumes_and_gives_its_workers_back(
    cluster, s3, project, tmp_path, short_scenes
):
    settings = {
        "planner": "ours.planner:Planner",
        "planner.args.checkpoint": "a b.ckpt",
        "planner.args.note": TEXT,
        "traffic": "rules",
        "renderer": "none",
        "samples_per_scene": 4,
    }
    small_run(tmp_path, short_scenes[:4], **settings)
    store, out, desk = Folder.at(f"{s3.uri}/submit/logs"), f"{s3.uri}/submit/run", tmp_path / "desk"
    for index, scene in enumerate(short_scenes[:4]):
        write_scenes(store, f"{index}.parquet", [scene])
    words = [
        f"{key}={json.dumps(value) if key.endswith('note') else value}" for key, value in settings.items()
    ]
    job = ["env=[DESK]", "generate", f"logs={store}", f"out={out}", *words]
    desk.mkdir()
    (desk / "hold").touch()
    wait_for(lambda: not cluster.workers(), "a cluster without workers")

    detached = run(cluster, "id=first", "detach=true", *job, "cluster.workers=1", DESK=str(desk))
    assert "logs first` follows it" in detached
    with start(cluster, "logs", "first") as follower:
        assert any("Found 4 scenes" in line for line in follower.stdout)
        follower.send_signal(signal.SIGINT)
        assert "`hardmile submit stop first` ends it" in follower.stdout.read()
    assert follower.returncode == 130
    assert run(cluster, "status", "first").startswith("first  generate  running")
    wait_for(lambda: list(desk.glob("*.seen")), "the first job's actor")
    assert run(cluster, "stop", "first").startswith("first  generate  stopped")
    assert "hardmile: interrupted" in run(cluster, "logs", "first", status=1)
    first = Folder.at(out).read_json("run.json")["identity"]

    with start(
        cluster, "id=second", "include=[notes.txt]", *job, "cluster.workers=2", DESK=str(desk)
    ) as second:
        try:
            wait_for(lambda: len(list(desk.glob("*.seen"))) >= 3, "a second actor under load")
            assert len(cluster.workers()) >= 2
        finally:
            (desk / "hold").unlink()
        output = second.stdout.read()
    assert second.returncode == 0 and "4 of 4 scenes" in output, output
    fs.copy_files(out, str(tmp_path / "fetched"))
    assert_same_rows(tmp_path / "fetched", tmp_path / "run")
    identities = [
        json.loads((tmp_path / name / "run.json").read_text())["identity"] for name in ("fetched", "run")
    ]
    assert identities == [first, first]

    seen = [file.read_text().splitlines() for file in desk.glob("*.seen")]
    assert all(Path(path).is_relative_to(cluster.temp_dir) for each in seen for path in each[:2])
    # One folder for both jobs, so that Numba's cache in it lasts.
    assert len({Path(code).parents[2].name for code, *_ in seen}) == 1
    assert {("notes.txt" in names, ".env" in names) for names in seen} == {(False, False), (True, False)}
    listed = [line.split()[:3] for line in run(cluster, "list").splitlines()]
    assert listed[-2:] == [["first", "generate", "stopped"], ["second", "generate", "succeeded"]]
    wait_for(lambda: not cluster.workers(), "the autoscaler to give the workers back")


@pytest.mark.long
def test_a_job_that_fails_on_the_cluster_fails_here(cluster, s3):
    output = run(cluster, "ingest", f"logs={s3.uri}/nothing-here", f"out={s3.uri}/submit/none", status=1)
    assert "nothing-here" in output and "failed: its output says why" in output and "Traceback" not in output


@pytest.mark.parametrize(
    ("words", "variables", "message"),
    [
        (["status", "nobody"], {}, "has no job nobody"),
        (["list"], {"RAY_AUTH_TOKEN": "wrong"}, "did not accept a token"),
        (["address=http://127.0.0.1:9", "list"], {}, "no Ray dashboard answers at http://127.0.0.1:9"),
    ],
)
def test_a_mistake_is_one_line(cluster, words, variables, message):
    (line,) = run(cluster, *words, status=1, **variables).splitlines()
    assert message in line
