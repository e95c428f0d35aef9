"""`hardmile train model=world` on Ray Train, with the smallest model."""

from functools import partial

import pytest
from served_world import random_world
from world.small_training import pictured_logs, small_preset
from world.two_ranks import check_sharded_training

from hardmile.actors.embedded_ray import embedded_ray
from hardmile.engine.learning import OWN, load_checkpoint
from hardmile.engine.logs import find_logs
from hardmile.engine.storage import Folder, HardmileError
from hardmile.engine.world_model import presets
from hardmile.engine.world_model.loading import open_world_model
from hardmile.pipelines.train import train

pytestmark = pytest.mark.long


@pytest.fixture(scope="module", autouse=True)
def two_cores():
    with embedded_ray(cpus=2, gpus=0):  # a pretended GPU would be given to the workers
        yield


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return pictured_logs(tmp_path_factory.mktemp("logs"))


def test_fine_tuning_on_logs(store, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(presets, "TINY_TUNING", small_preset())
    random_world().save(Folder.at(tmp_path), "start.safetensors")
    out, start = tmp_path / "run", tmp_path / "start.safetensors"
    settings = {
        "model": "world",
        "logs": store,
        "start": start,
        "out": out,
        "steps": 12,
        "cluster.workers": 1,
    }

    summary = train(**settings)
    assert (summary["steps"], summary["scenes_read"], summary["drives_seen"]) == (12, 1, 1)
    assert summary["skipped"] == {"no_sensor": 1, "unreadable": 1}
    assert 0 < summary["held_out_loss_after"] < summary["held_out_loss_before"]
    assert summary["held_out"]["after"].keys() == {"denoised", "vae"}
    assert open_world_model(str(out)).digest == summary["weights_digest"]
    printed = capsys.readouterr().out
    assert "b: has no camera images" in printed and f"renderer=world renderer.weights={out}" in printed
    assert train(**settings) == summary
    with pytest.raises(HardmileError, match="vae_steps was 4 and is now 0"):
        train(**settings, vae_steps=0)


def test_two_ranks_shard_the_optimiser_and_resume_to_the_bytes_of_an_unbroken_run(store, tmp_path):
    from hardmile.actors.ray_train import Gang

    out, logs = Folder.at(tmp_path), find_logs(str(store)).entries[:1]
    Gang.fitting(2).run(partial(check_sharded_training, logs, out), out, lambda report: None)

    broken, unbroken = (load_checkpoint(out / name).state for name in ("broken", "unbroken"))
    assert broken["held_out"] == unbroken["held_out"] and broken[OWN] is None and "optimiser" not in broken
    assert all(tensor.equal(unbroken["weights"][key]) for key, tensor in broken["weights"].items())
    assert len({file.read_bytes() for file in tmp_path.glob("*/weights.safetensors")}) == 1
    shares = sorted((tmp_path / "broken" / "checkpoint-shares").iterdir())
    assert [file.name for file in shares] == ["step-24-rank-0.pt", "step-24-rank-1.pt"]
    shares[1].unlink()
    with pytest.raises(HardmileError, match=r"step-24-rank-1\.pt is absent; delete .*checkpoint\.pt"):
        load_checkpoint(out / "broken", 1)
