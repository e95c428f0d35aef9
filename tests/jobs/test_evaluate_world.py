"""`hardmile evaluate model=world`, on Ray."""

import json

import pytest
from served_world import random_world

from hardmile.engine.storage import Folder, HardmileError
from hardmile.pipelines.evaluate import evaluate


def test_it_measures_a_fresh_town_and_leaves_clips_and_a_sheet(shared_ray, tmp_path, capsys):
    model, out = random_world(), tmp_path / "run"
    model.conventions = type(model.conventions)(32, 64, frames=5, steps=1, guidance=1.0)
    model.save(Folder.at(tmp_path), "weights.safetensors")
    summary = evaluate(model="world", weights=tmp_path, out=out, clips=1, detector_steps=10, features="none")
    assert summary == json.loads((out / "summary.json").read_text())
    assert summary["layout_iou"] < 0.6 and not summary["targets"]["moved_iou"]["met"]  # they are random
    assert list(summary["ablations"]["identity"]) == ["0.2", "0.4", "0.6"]
    assert "no PRoPE" in capsys.readouterr().out
    assert [file.parent.name for file in sorted(out.glob("*/*.mp4"))] == ["generated", "original"]
    assert (out / "sheet.png").stat().st_size


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "world", "scenes": ["a"]}, "scenes= needs logs="),
        ({"model": "behavior_flow", "logs": "logs", "clips": 3}, "no use for clips="),
    ],
)
def test_wrong_settings_are_refused(tmp_path, settings, message):
    with pytest.raises(HardmileError, match=message):
        evaluate(out=tmp_path, **settings)
