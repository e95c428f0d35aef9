"""The training job on two real ranks, mostly round a toy recipe."""

import json
import shutil

import pytest
from learning.toy_recipe import toy_training

from hardmile.actors.embedded_ray import embedded_ray
from hardmile.engine.learning import load_checkpoint, load_weights
from hardmile.engine.storage import Folder, HardmileError
from hardmile.pipelines.settings import resolve
from hardmile.pipelines.train import run_training, train
from hardmile.pipelines.train_config import TrainConfig


@pytest.fixture(scope="module", autouse=True)
def two_cores():
    with embedded_ray(cpus=2, gpus=0):
        yield


def toy(nan_at=None, **settings):
    config = resolve(TrainConfig, {"model": "behavior_flow", **settings})
    return run_training(config, *toy_training(config, nan_at=nan_at))


def test_a_run_on_logs_diverges_resumes_and_finishes(town, tmp_path, capsys):
    logs, out = shutil.copytree(town, tmp_path / "logs"), tmp_path / "run"
    (logs / "0.parquet").write_text("not a table")
    settings = {"logs": logs, "out": out, "checkpoint_every_s": 0}

    with pytest.raises(HardmileError, match=r"^training diverged: loss is nan at step 26"):
        toy(nan_at=25, **settings)  # on one rank only
    assert load_checkpoint(Folder.at(out)).step == 20
    with pytest.raises(HardmileError, match="unfinished"):
        load_weights(out, "toy", 1)
    for change, message in [
        ({"seed": 1}, r"seed was 0 and is now 1.*pass seed=0"),
        ({"steps": 50}, "steps was not set and is now 50"),
        ({"logs": town}, "logs was 6 scenes"),
        ({"cluster.workers": 1}, "workers was 2 and is now 1"),
    ]:
        with pytest.raises(HardmileError, match=message):
            toy(**settings | change)

    summary = toy(**settings)
    weights = load_weights(out, "toy", 1)
    assert (summary["steps"], summary["scenes_read"], summary["scenes_skipped"]) == (40, 5, 1)
    assert summary["weights_digest"] == weights.digest and len(weights.notes["scenes"]) == 5
    history = [json.loads(line) for line in (out / "losses.jsonl").read_text().splitlines()]
    assert [row["step"] for row in history] == [10, 20, 30, 40] and history[-1]["losses"] == summary["losses"]
    printed = capsys.readouterr().out
    assert "after step 20" in printed and "step 40 of 40" in printed and f"traffic.weights={out}" in printed
    assert toy(**settings) == summary and "already finished" in capsys.readouterr().out


def test_no_readable_scene_is_an_error(tmp_path):
    (tmp_path / "0.parquet").write_text("not a table")
    with pytest.raises(HardmileError, match=r"no scene could be read.*0\.parquet"):
        toy(logs=tmp_path, out=tmp_path / "run")


def test_a_folder_with_other_weights_is_left_alone(tmp_path):
    (tmp_path / "weights.safetensors").write_text("someone's")
    with pytest.raises(HardmileError, match="is not a Hardmile run"):
        toy(out=tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"model": "other"}, "unknown model"), ({"steps": 0}, "at least 1"), ({"split": "val"}, "needs logs=")],
)
def test_mistaken_settings(tmp_path, change, message):
    with pytest.raises(HardmileError, match=message):
        toy(out=tmp_path, **change)


def test_tiny_behavior_flow_trains_from_scratch(tmp_path):
    summary = train(model="behavior_flow", preset="tiny", out=tmp_path, cluster={"workers": 1})
    assert summary["weights_digest"] == load_weights(tmp_path, "behavior_flow", 1).digest
    with pytest.raises(HardmileError, match="unknown preset 'huge'; use one of tiny"):
        train(model="behavior_flow", preset="huge", out=tmp_path)
