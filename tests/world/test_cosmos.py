"""Cosmos 3 through diffusers' own pipeline, with small random components."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from diffusers import AutoencoderKLWan, Cosmos3OmniTransformer, UniPCMultistepScheduler
from served_world import random_controls
from world.small_weights import word_tokenizer

from hardmile.engine.storage import BadInput, HardmileError
from hardmile.engine.world_model import cosmos
from hardmile.engine.world_model.conventions import Sampling
from hardmile.engine.world_model.cosmos import CosmosModel
from hardmile.engine.world_model.loading import open_world_model, weights_identity

QUICK = Sampling(steps=2)
FULL = random_controls()
PLAIN = replace(FULL, cue=None, anchor=None, hole=None)


class Guardrail(torch.nn.Module):
    videos = 0

    def check_text_safety(self, prompt):
        return prompt != "forbidden"

    def check_video_safety(self, frames):
        self.videos += 1
        return frames


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cosmos")
    torch.manual_seed(0)
    Cosmos3OmniTransformer(
        head_dim=8,
        hidden_size=16,
        intermediate_size=16,
        latent_channel=16,
        patch_latent_dim=64,
        num_attention_heads=2,
        num_hidden_layers=1,
        num_key_value_heads=1,
        rope_axes_dim=(2, 1, 1),
        vocab_size=8,
    ).save_pretrained(folder / "transformer")
    AutoencoderKLWan(base_dim=4, num_res_blocks=1).save_pretrained(folder / "vae")
    scheduler = UniPCMultistepScheduler(prediction_type="flow_prediction", use_flow_sigmas=True)
    scheduler.save_pretrained(folder / "scheduler")
    template = "{% for message in messages %}{{ message.content }} {% endfor %}"
    word_tokenizer("<|vision_start|>", "rain", chat_template=template).save_pretrained(
        folder / "text_tokenizer"
    )
    return folder


@pytest.fixture(scope="module")
def cosmos_model(folder):
    return CosmosModel.load(str(folder), guardrail=Guardrail())


def test_each_view_follows_its_own_layout_and_passes_the_guardrail(cosmos_model):
    checked = cosmos_model.pipeline.safety_checker.videos
    video = cosmos_model.generate(PLAIN, "a", QUICK)
    assert video.shape == PLAIN.layout.shape and video.dtype == np.uint8
    assert cosmos_model.pipeline.safety_checker.videos == checked + 2
    assert cosmos_model.pipeline.scheduler.config.flow_shift == 10

    layout = PLAIN.layout.copy()
    layout[1, -1] = 0  # a frame that the VAE would drop, were the video not padded
    edited = cosmos_model.generate(replace(PLAIN, layout=layout), "a", QUICK)
    assert (edited[0] == video[0]).all() and (edited[1] != video[1]).any()
    assert (cosmos_model.generate(PLAIN, "b", QUICK) != video).any()
    assert (cosmos_model.generate(replace(PLAIN, prompt="rain"), "a", QUICK) != video).any()


def test_a_first_frame_holds_whatever_the_noise(cosmos_model):
    one, other = (cosmos_model.generate(replace(PLAIN, anchor=FULL.anchor), key, QUICK) for key in "ab")
    assert (one[:, 0] == other[:, 0]).all() and (one[:, 1:] != other[:, 1:]).any()


@pytest.mark.parametrize("frames", [1, 2, 5, 10])
def test_no_frame_is_dropped(cosmos_model, frames):
    script = replace(PLAIN.script, cameras=PLAIN.script.cameras[:1], world_from_ego=np.zeros((frames, 3)))
    controls = replace(PLAIN, script=script, layout=PLAIN.layout[:1, :1].repeat(frames, axis=1))
    in_chunks = replace(cosmos_model, conventions=replace(cosmos.CONVENTIONS, frames=5))
    assert in_chunks.generate(controls, 0, Sampling(steps=1)).shape == controls.layout.shape


def test_what_it_cannot_do_is_refused(cosmos_model):
    for controls, message in [
        (replace(PLAIN, cue=FULL.cue), "no reference image"),
        (replace(FULL, cue=None), "cannot repaint"),
        (replace(PLAIN, layout=None), "needs the layout"),
        (replace(random_controls(20), cue=None, hole=None), "multiples of 8"),
    ]:
        with pytest.raises(HardmileError, match=message):
            cosmos_model.generate(controls)
    with pytest.raises(BadInput, match="unsafe text") as refusal:
        cosmos_model.generate(replace(PLAIN, prompt="forbidden"))
    assert refusal.value.reason == "guardrail"


def test_it_does_not_start_without_its_guardrail_or_a_file(folder, cosmos_model, tmp_path, monkeypatch):
    monkeypatch.setattr(cosmos, "find_spec", lambda name: None)
    for use in (weights_identity, open_world_model):
        with pytest.raises(HardmileError, match="pip install cosmos_guardrail"):
            use(f"cosmos:{folder}")
    monkeypatch.setattr(cosmos, "find_spec", lambda name: True)
    copy = shutil.copytree(folder, tmp_path / "cosmos")
    assert weights_identity(f"cosmos:{copy}") == cosmos_model.digest
    shutil.rmtree(copy / "vae")
    with pytest.raises(HardmileError, match="has no vae/"):
        weights_identity(f"cosmos:{copy}")
