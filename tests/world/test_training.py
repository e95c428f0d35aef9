"""What a training run of the world model starts from, learns on, and is measured by."""

from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import pytest
from world.small_training import pictured_logs, small_plan
from world.small_weights import write_wan

from hardmile.engine.learning import Rank, train
from hardmile.engine.logs import find_logs
from hardmile.engine.storage import Folder, HardmileError
from hardmile.engine.world_model import presets
from hardmile.engine.world_model.clips import Shape
from hardmile.engine.world_model.conditioning import encode_pictures
from hardmile.engine.world_model.conventions import Conventions
from hardmile.engine.world_model.held_out import divided, held_out_losses
from hardmile.engine.world_model.model import WorldModel
from hardmile.engine.world_model.training_run import resized
from hardmile.pipelines.models import training_recipe
from hardmile.pipelines.settings import resolve
from hardmile.pipelines.train_config import TrainConfig

SHAPE = Shape(1, 2, 16, 32)


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    return find_logs(str(pictured_logs(tmp_path_factory.mktemp("logs")))).entries[:1]


def planned(**settings):
    return training_recipe(resolve(TrainConfig, {"model": "world", "out": "unused", **settings}))


@pytest.mark.parametrize(
    ("steps", "vae_steps", "expected"),
    [
        (None, None, (100, 300)),
        (40, None, (10, 30)),
        (40, 0, (0, 40)),
        (None, 7, (7, 300)),
        (1, None, (0, 1)),
    ],
)
def test_steps_are_shared_between_the_stages(steps, vae_steps, expected):
    preset = replace(
        presets.TINY_TUNING, vae=presets.Stage(100, ()), flow=presets.Stage(300, (), warm_up_steps=30)
    )
    preset = resized(preset, steps, vae_steps)
    assert (preset.vae.steps, preset.flow.steps) == expected
    assert preset.flow.warm_up_steps == max(expected[1] // 10, 1)


def test_the_start_decides_the_preset(tmp_path):
    assert planned()[0].preset == presets.TINY
    write_wan(tmp_path / "wan")
    plan, identity = planned(start=f"wan:{tmp_path}/wan")
    assert plan.preset == presets.WAN and identity["preset"] == "wan-1.3b"
    model = plan(Rank(), []).model
    assert model.conventions.text_encoder == str(tmp_path / "wan")
    model.save(Folder.at(tmp_path), "weights.safetensors")
    assert planned(start=tmp_path)[0].preset == presets.WAN
    assert planned(start=tmp_path, preset="tiny")[0].preset == presets.TINY_TUNING


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"preset": "cpu"}, "unknown preset 'cpu'; use one of wan-1.3b, tiny"),
        ({"vae_steps": 0}, "leave the VAE untrained"),
        ({"steps": 5, "vae_steps": 5}, "counts both stages"),
        ({"start": "composia"}, "cannot be trained"),
        ({"start": "wan:/no/such/folder"}, "is not a folder"),
        ({"model": "behavior_flow", "vae_steps": 1}, "needs model=world"),
    ],
)
def test_mistaken_settings(settings, message):
    with pytest.raises(HardmileError, match=message):
        planned(**settings)


def test_held_out_scenes_are_not_trained_on_whatever_the_seed():
    entries = [SimpleNamespace(scene_id=str(number)) for number in range(30)]
    training, held = divided(entries, 0)
    assert len(held.logs) == 3 and len(training.logs) == 27 and held == divided(entries, 1)[1]
    assert not any(entry in training.logs for entry in held.logs)


def test_a_lone_scene_holds_out_its_end(logs):
    training, held = (
        {
            pose.tobytes()
            for n in range(3)
            for pose in clips(n, replace(SHAPE, frames=99)).script.world_from_ego
        }
        for clips in divided(logs, 0)
    )
    assert (len(training), len(held)) == (8, 2) and not training & held


def test_a_perfect_transformer_leaves_the_vaes_error_at_any_scale_of_latents(logs, monkeypatch):
    model, clip = small_plan().start(device="cpu"), divided(logs, 0)[1](0, SHAPE)
    rank, losses = SimpleNamespace(index=0, count=8, gather=lambda own: [own], autocast=nullcontext), []

    def perfect(noisy, times, given):
        return (noisy - encode_pictures(model.codec, clip.pictures)) / times[0, 0]

    monkeypatch.setattr(model.network, "forward", perfect)
    for scale in (1, 10):
        model.codec.deviation *= scale
        losses.append(held_out_losses(model, lambda *_: clip, SHAPE, rank))
    error = losses[0]["vae"]
    assert error > 0 and losses == [pytest.approx({"denoised": error, "vae": error, "flow": 0}, abs=1e-5)] * 2


def test_training_lowers_the_held_out_loss_and_the_weights_say_what_they_saw(logs, tmp_path):
    recipe = small_plan(vae_steps=0, flow_steps=8)(Rank(), logs)
    train(recipe)
    before, after = recipe.state_dict()["held_out"].values()
    assert after["flow"] < before["flow"] and after["vae"] == before["vae"]
    recipe.export(Folder.at(tmp_path), "weights.safetensors")
    conventions = WorldModel.load(tmp_path).conventions
    assert (conventions.frame_steps, conventions.prompt) == (2, Conventions().prompt)
