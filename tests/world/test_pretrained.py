"""Starting from Wan2.1, and running CompoSIA's release, on small random checkpoints of their structure."""

import shutil
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
import safetensors.torch
import torch
from s3_server import upload, with_keys
from served_world import random_controls, random_world
from world.small_weights import write_release, write_wan

from hardmile.engine.rendering import LayoutSceneRenderer, resized_camera, standard_rig
from hardmile.engine.rendering.palette import COLOURS, Paint
from hardmile.engine.scene.tracks import Tracks
from hardmile.engine.storage import Folder, HardmileError
from hardmile.engine.town import make_town_scene
from hardmile.engine.world_model import cosmos, loading, release
from hardmile.engine.world_model.clips import logged_script
from hardmile.engine.world_model.controls import Controls
from hardmile.engine.world_model.conventions import Conventions, Sampling
from hardmile.engine.world_model.loading import layout_and_cue, open_world_model, weights_identity
from hardmile.engine.world_model.prompts import Prompts
from hardmile.engine.world_model.script import Script
from hardmile.engine.world_model.wan import start_from_wan, wan_digest
from hardmile.engine.world_model.wireframes import draw_wireframes

RIG = [resized_camera(camera, 128, 64) for camera in standard_rig().cameras]
FRONT = tuple(loading.usable_cameras(release.CONVENTIONS, RIG))
GREEN = np.full((4, 4, 3), (0, 200, 0), np.uint8)


@pytest.fixture(scope="module")
def wan(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wan")
    return folder, *write_wan(folder)


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    return folder, *write_release(folder)


@pytest.fixture(scope="module")
def scene():
    return make_town_scene(0, 0)


def car_at(ahead_m, left_m=0.0):
    """Three frames of one parked car, from a parked ego."""
    poses, valid = np.tile([ahead_m, left_m, 0.0], (1, 3, 1)), np.ones((1, 3), bool)
    car = Tracks(
        ("car",), np.zeros(1, np.uint8), np.array([[4.5, 2.0, 1.6]]), poses, 0 * poses[..., :2], valid
    )
    return Script(FRONT, np.zeros((3, 3)), car)


@torch.no_grad()
def test_a_start_from_wan_computes_what_wan_does(wan):
    folder, transformer, vae, _ = wan
    model = start_from_wan(str(folder), seed=0)
    given = model.encode(replace(random_controls(), anchor=None, prompt="rain")).conditions
    latents = torch.randn_like(given.layout)
    theirs = transformer(latents[0], torch.full((2,), 600.0), given.text.expand(2, -1, -1)).sample
    torch.testing.assert_close(model.network(latents, torch.tensor([[0.6, 0.0]]), given)[0], theirs)

    video = torch.rand(1, 3, 6, 16, 16)
    encoded = model.codec.encode(video)
    assert encoded.shape[2] == 6
    # Wan's own temporal layers pass the first frame by.
    torch.testing.assert_close(encoded[:, :, :1], (vae.encode(video[:, :, :1]).latent_dist.mean - 0.5) / 2)


@torch.no_grad()
def test_prompts_are_umt5s_and_padded_with_zeros(wan, tmp_path):
    folder, _, _, encoder = wan
    vectors = Prompts(str(folder), 8)("rain at night", "night")
    assert vectors.shape == (2, 512, 8) and not vectors[0, 3:].any() and not vectors[1, 1:].any()
    torch.testing.assert_close(vectors[1, :1], encoder(torch.tensor([[5]])).last_hidden_state[0])
    with pytest.raises(HardmileError, match="text encoder cannot be loaded"):
        Prompts(str(tmp_path), 8)("rain")


@pytest.mark.parametrize(
    ("part", "change", "message"),
    [
        ("vae", {"decoder.extra": torch.ones(1)}, r"no place for \(decoder\.extra\)"),
        ("vae", {"quant_conv.bias": torch.ones(1)}, r"quant_conv\.bias is \[1\], not \[32\]"),
        ("transformer", None, r"transformer does not fit.* missing \("),
        ("text_encoder", None, r"text_encoder does not fit.* missing \("),
    ],
)
def test_wan_files_must_fit(wan, tmp_path, part, change, message):
    folder = shutil.copytree(wan[0], tmp_path / "wan")
    file = min((folder / part).glob("*.safetensors"))
    tensors = safetensors.torch.load(file.read_bytes())
    safetensors.torch.save_file(tensors | change if change else dict(sorted(tensors.items())[1:]), file)
    assert wan_digest(str(folder)) != wan_digest(str(wan[0]))
    with pytest.raises(HardmileError, match=message):
        start_from_wan(str(folder), 0).prompts("rain")


@torch.no_grad()
def test_weights_in_an_object_store_are_those_on_the_disk(wan, released, s3_folder):
    source = with_keys(upload(wan[0], f"{s3_folder}/wan"))
    assert wan_digest(source) == wan_digest(str(wan[0]))
    model = start_from_wan(source, 0)
    assert "secret" not in model.conventions.text_encoder  # which trained weights keep
    torch.testing.assert_close(model.prompts("rain"), Prompts(str(wan[0]), 8)("rain"))
    there = upload(released[0], f"{s3_folder}/release")
    assert weights_identity(f"composia:{there}") == weights_identity(f"composia:{released[0]}")


def test_every_released_tensor_arrives_and_a_video_is_made(released, scene):
    folder, network, vae = released
    model = open_world_model(f"composia:{folder}")
    assert model.digest == weights_identity(f"composia:{folder}") and model.network.shape == network.shape
    for ours, stored in ((model.network, network), (model.codec.vae, vae)):
        torch.testing.assert_close(ours.state_dict(), stored.state_dict(), rtol=0, atol=0)
    script = car_at(12.0)
    layout, cue = layout_and_cue(model.conventions, LayoutSceneRenderer(scene, 1), script, {0: GREEN})
    video = model.generate(Controls(script, None, layout, cue), 0, Sampling(steps=2))
    assert video.shape == (1, 3, 64, 128, 3) and video.std() > 0


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda t: t | {"blocks.0.self_attn.old.q.bias": torch.ones(1)}, r"\(blocks\.0\.self_attn\.old\.q"),
        (lambda t: t | {"proj_out.bias": t["head.head.bias"]}, "another's place"),
        (lambda t: t | {"bbox.proj.bias": torch.ones(3)}, r"bbox\.proj\.bias is \[3\], not \[128\]"),
        (lambda t: {k: v for k, v in t.items() if "action_pro" not in k}, r"2 missing \(action_projection"),
        (lambda t: {}, r"missing \(text_embedding"),
        (lambda t: [1], "no table of tensors"),
        (lambda t: t | {"other": Fraction(1)}, "could run code"),
    ],
)
def test_a_release_that_does_not_fit_is_refused_before_any_work(released, tmp_path, spoil, message):
    file = shutil.copytree(released[0], tmp_path / "release") / release.FILES[0]
    torch.save(spoil(torch.load(file)["module"]), file)
    with pytest.raises(HardmileError, match=rf"composia-transformer\.pt.*{message}"):
        weights_identity(f"composia:{file.parent}")


def test_prompts_beside_the_weights_are_used_and_count_in_the_digest(released, tmp_path):
    folder = shutil.copytree(released[0], tmp_path / "release")
    (folder / "prompt.txt").write_text("rain at night\n")
    model = open_world_model(f"composia:{folder}", "meta")
    assert model.conventions.prompt == "rain at night"
    assert model.digest != weights_identity(f"composia:{released[0]}")
    (folder / release.FILES[1]).write_bytes(b"cut")
    with pytest.raises(HardmileError, match=r"composia-vae\.pkl is cut short"):
        weights_identity(f"composia:{folder}")


def test_weights_by_name(tmp_path, monkeypatch):
    random_world().save(Folder.at(tmp_path), "weights.safetensors")
    assert weights_identity(str(tmp_path)) == open_world_model(str(tmp_path)).digest
    for weights, message in [
        (f"{tmp_path}/none", "does not exist"),
        (f"composia:{tmp_path}/none", "is not a folder"),
        (f"composia:{tmp_path}", r"has no .*composia-transformer\.pt"),
    ]:
        with pytest.raises(HardmileError, match=message):
            weights_identity(weights)
    monkeypatch.setattr(loading, "find_spec", lambda name: None)
    with pytest.raises(HardmileError, match=r"pip install '\.\[world\]'"):
        open_world_model("tiny")


def test_wireframes_are_red_outlines_that_darken_with_distance():
    near, far = (replace(car_at(m), cameras=(resized_camera(FRONT[0], 800, 450),)) for m in (12.0, 70.0))
    picture = draw_wireframes(near)[0, 0]
    rows, columns = np.nonzero(picture[..., 0])
    left, top, right, bottom = near.rectangles(0)[0, 0]
    np.testing.assert_allclose(
        [columns.min(), rows.min(), columns.max(), rows.max()], [left, top, right, bottom], atol=3
    )
    assert not picture[..., 1:].any() and not picture[(top + bottom) // 2, (left + right) // 2].any()
    assert 225 < picture.max() < 232 and 107 < draw_wireframes(far).max() < 114
    assert not draw_wireframes(car_at(-20.0)).any() and draw_wireframes(car_at(4.0, 2.0)).any()


def test_inputs_follow_the_conventions(scene):
    stage, script = LayoutSceneRenderer(scene, 1), logged_script(scene, FRONT, np.arange(2), scene.ego)
    ours, cue = layout_and_cue(Conventions(), stage, script, {})
    scenario, _ = layout_and_cue(cosmos.CONVENTIONS, stage, script, {})
    road, ground = ((ours == COLOURS[paint]).all(axis=-1) for paint in (Paint.ROAD, Paint.GROUND))
    assert cue is None and road.any() and scenario.any() and not scenario[road | ground].any()

    for conventions, textured in ((Conventions(), False), (release.CONVENTIONS, True)):
        _, cue = layout_and_cue(conventions, stage, car_at(12.0), {0: GREEN})
        assert cue.mask.any() and (cue.pictures[cue.mask] == GREEN[0, 0]).all()
        assert (cue.pictures[~cue.mask].std() > 20) == textured
    with pytest.raises(HardmileError, match="front camera's pictures alone"):
        layout_and_cue(release.CONVENTIONS, stage, replace(script, cameras=tuple(RIG)), {})
    with pytest.raises(HardmileError, match="no reference image"):
        layout_and_cue(cosmos.CONVENTIONS, stage, script, {0: GREEN})
