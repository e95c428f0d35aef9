"""The evaluate job, with the rules standing in for a learned model."""

import json
from dataclasses import replace
from functools import partial

import pytest

from hardmile.actors.stages import Resident
from hardmile.engine.evaluation import plan_top_up
from hardmile.engine.logs import write_scenes
from hardmile.engine.storage import Folder, HardmileError
from hardmile.engine.town import make_town_scene
from hardmile.engine.traffic import RuleTraffic
from hardmile.pipelines import evaluate as job
from hardmile.pipelines.evaluate_config import EvaluateConfig
from hardmile.pipelines.settings import resolve

pytestmark = pytest.mark.usefixtures("shared_ray")


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    """One training scene, two for validation, and a damaged file."""
    folder = tmp_path_factory.mktemp("logs")
    for index, split in enumerate(("train", "val", "val")):
        scene = make_town_scene(0, index)
        scene = replace(scene, tracks=scene.tracks.during(0, 80), split=split)
        write_scenes(Folder.at(folder), f"{index}.parquet", [scene])
    (folder / "cut.parquet").write_bytes((folder / "0.parquet").read_bytes()[:500])
    return folder


@pytest.fixture
def run(logs, monkeypatch):
    monkeypatch.setattr(job, "plan_top_up", partial(plan_top_up, least=1))

    def trained_on_the_first():
        model = RuleTraffic()
        model.drives = ("town-0-0000",)
        return model

    def run(out, **settings):
        config = resolve(EvaluateConfig, {"logs": logs, "model": "behavior_flow", "out": out, **settings})
        return job.run_evaluation(config, Resident(trained_on_the_first), "digest")

    return run


def test_the_validation_split_gives_the_same_figures_on_any_number_of_workers(run, tmp_path, capsys):
    summary = run(tmp_path / "two", cluster={"workers": 2})
    assert "Took the validation split: 2 of 4" in (printed := capsys.readouterr().out)
    assert "u_turn_right" in printed
    assert summary == json.loads((tmp_path / "two/summary.json").read_text())
    assert summary["realised_rate"] > 0.8
    assert 0 < summary["min_ade_m"] < summary["realism"]["constant_velocity"]["min_ade_m"]
    assert summary["agent_seconds_per_s"] > 0
    assert all(found["asked"] for found in summary["controllability"]["behavior_flow"]["actions"].values())

    again = run(
        tmp_path / "one", cluster={"workers": 1}, scenes=["town-0-0001", "town-0-0002", "cut.parquet"]
    )
    assert (again["scenes_read"], again["skipped"]) == (2, {"unreadable": 1})
    for part in ("controllability", "reaction", "realism", "population"):
        assert again[part] == summary[part]


def test_scenes_that_the_model_was_trained_on_are_refused(run, tmp_path):
    with pytest.raises(HardmileError, match="trained on the drives of 1 scene: town-0-0000"):
        run(tmp_path, split="all")
    assert not (tmp_path / "summary.json").exists()


def test_another_jobs_folder_is_left_alone(run, tmp_path):
    (tmp_path / "run.json").write_text(manifest := '{"job": "train", "identity": {}}')
    with pytest.raises(HardmileError, match="holds a run of `train`"):
        run(tmp_path)
    assert (tmp_path / "run.json").read_text() == manifest
