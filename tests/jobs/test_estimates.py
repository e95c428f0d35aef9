import runpy
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from hardmile.engine.logs import LogEntry
from hardmile.engine.logs.entry import BrokenEntry
from hardmile.engine.rendering import standard_rig
from hardmile.engine.scene.scene import Scene
from hardmile.engine.scene.sensors import SensorFile, SensorLog
from hardmile.engine.shards import UnitRecord
from hardmile.engine.town import make_town_scene
from hardmile.pipelines.config import GenerateConfig, IngestConfig, MineConfig, ReconstructConfig
from hardmile.pipelines.estimates import Estimate, estimate
from hardmile.pipelines.settings import resolve

CONFIGS = {
    "ingest": IngestConfig,
    "mine": MineConfig,
    "reconstruct": ReconstructConfig,
    "generate": GenerateConfig,
}


@dataclass(frozen=True)
class Held(LogEntry):
    scene: Scene
    loads: list

    def read(self):
        self.loads.append(self.scene_id)
        return self.scene

    def stamps(self):
        return []


@pytest.fixture(scope="module")
def plain():
    return make_town_scene(0, 0)


@pytest.fixture(scope="module")
def pictured(plain):
    rig = standard_rig()
    files = [SensorFile(camera.name, 5 * k, k / 2, "", None) for camera in rig.cameras for k in range(10)]
    return replace(plain, sensors=SensorLog(rig, tuple(files), None))


def entries(scene, count=100):
    loads = []
    return [Held(f"{number:04}", "", "", scene, loads) for number in range(count)]


def plan(logs, job="generate", records=(), **settings):
    planner = {"planner": "constant_velocity"} if job in ("mine", "generate") else {}
    config = resolve(CONFIGS[job], {"logs": "logs", "out": "out"} | planner | settings)
    return estimate(job, config, logs, records)


def test_each_job_has_its_own_stages_and_loads_few_scenes(plain, pictured):
    logs = entries(pictured, 1000)
    assert plan(logs, "ingest").seconds.keys() == {"read"}
    assert len(logs[0].loads) == 8
    assert plan(logs, "mine").seconds.keys() == {"read", "mine"}
    fitting = plan(logs, "reconstruct", gpus=1)
    assert (fitting.reconstructions, fitting.samples, fitting.assumed) == (1000, 0, {"reconstruct"})
    assert fitting.seconds["reconstruct"] < plan(logs, "reconstruct").seconds["reconstruct"]
    assert plan(logs).reconstructions == 800 and not plan(logs).assumed
    assert "render" not in plan(logs, renderer="none").seconds
    assert plan(entries(plain)) == plan(entries(plain), renderer="layout")


def test_scenes_that_would_be_skipped_give_nothing(plain):
    broken = [BrokenEntry("a", "a", "", "cut short", "unreadable", "")]
    for found in (plan(broken, samples=10), plan(entries(plain), renderer="splat", samples=10)):
        assert (found.samples, found.disk_bytes, found.seconds) == (0, 0, {})


@pytest.mark.parametrize(
    ("more", "stage", "takes_disk"),
    [
        ({"renderer.width": 800}, "render", True),
        ({"renderer.frames": 2}, "render", True),
        ({"renderer.passes": 80}, "reconstruct", False),
        ({"oversample": 3}, "simulate", False),
        ({"samples": 16000}, "simulate", True),
    ],
)
def test_asking_for_more_costs_more(pictured, more, stage, takes_disk):
    usual, larger = plan(entries(pictured)), plan(entries(pictured), **more)
    assert 1.5 < larger.seconds[stage] / usual.seconds[stage] < 3
    assert (larger.disk_bytes > usual.disk_bytes) == takes_disk


def test_a_gang_shortens_the_time_and_keeps_the_gpu_seconds(plain):
    world = {"name": "world", "weights": "composia", "gpus": 1}
    one, four = (plan(entries(plain), renderer=world | {"ranks": n}, samples=1000) for n in (1, 4))
    assert one.seconds["render"] == pytest.approx(4 * four.seconds["render"])
    assert one.gpu_seconds == pytest.approx(four.gpu_seconds) and one.assumed == {"render"}


def test_a_run_s_own_costs_replace_the_built_in_ones(plain):
    logs = entries(plain, 10)
    records = [
        UnitRecord(entry.scene_id, 0, 80, counts=Counter(samples=40), stage_seconds={"simulate": 100.0})
        for entry in logs
    ]
    found = plan(logs, records=records[:6], renderer="none", **{"traffic.gpus": 0.5})
    assert (found.scenes, found.samples, found.measured, found.assumed) == (4, 160, {"simulate"}, set())
    assert (found.seconds["simulate"], found.gpu_seconds) == (400, {"simulate": 200})
    assert plan(logs, records=records, samples=1000).samples == 600
    assert plan(logs, records=records) == plan(logs, "mine", records=records) == Estimate()


def test_the_sizing_page_has_the_figures_of_the_built_in_costs():
    root = Path(__file__).parents[2]
    page = (root / "docs" / "sizing.md").read_text()
    tables = runpy.run_path(str(root / "benchmarks" / "sizing.py"))["tables"]()
    assert [table in page for table in tables] == [True] * 3
