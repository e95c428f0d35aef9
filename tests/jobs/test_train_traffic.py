"""How `generate` takes its traffic model."""

import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from hardmile.engine.storage import Folder, HardmileError
from hardmile.pipelines import models
from hardmile.pipelines.config import GenerateConfig
from hardmile.pipelines.generate import generation_job
from hardmile.pipelines.resuming import _refusal, run_manifest
from hardmile.pipelines.settings import resolve

BASE = {"logs": "a", "out": "b", "planner": "constant_velocity"}


def job(**traffic):
    return generation_job(resolve(GenerateConfig, BASE | {"traffic": traffic}))


def test_rule_traffic_needs_no_torch_and_no_weights():
    script = (
        "import sys; from hardmile.pipelines.generate import *; import hardmile.actors.worker\n"
        f"job = generation_job(resolve(GenerateConfig, {BASE | {'traffic': 'rules'}}))\n"
        "job.stages[1].traffic.model\n"
        "assert 'torch' not in sys.modules\n"
        "assert [key for key in job.identity if 'traffic' in key] == ['traffic']"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    with pytest.raises(HardmileError, match=r"no use for traffic\.weights"):
        job(name="rules", weights="x")


def fake_flow(weights, device="cpu"):
    return SimpleNamespace(digest=Path(weights).read_text())


def test_weights_count_by_content(tmp_path, monkeypatch):
    monkeypatch.setattr(models, "fake_flow", fake_flow, raising=False)
    monkeypatch.setitem(models.TRAFFIC, "behavior_flow", f"{models.__name__}:fake_flow")
    (tmp_path / "w").write_text("one")
    old, new = job(name="rules"), job(name="behavior_flow", weights=tmp_path / "w")
    assert new.identity["traffic_weights"] == "one"

    stored, now = (run_manifest("generate", each.config, each.identity) for each in (old, new))
    assert "(pass traffic=rules)" in str(_refusal(Folder.at(tmp_path), stored, now))

    (tmp_path / "w").write_text("two")
    with pytest.raises(HardmileError, match="changed while the job ran"):
        _ = new.stages[1].traffic.model
