"""The network, the VAE and the sampler, on small random weights."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from diffusers import WanTransformer3DModel

from hardmile.engine.learning import rank
from hardmile.engine.scene.conventions import keyed_rng
from hardmile.engine.scene.geometry import transform
from hardmile.engine.storage import Folder, HardmileError
from hardmile.engine.town.clips import TownClips
from hardmile.engine.world_model import codec as codec_module
from hardmile.engine.world_model.clips import Shape, training_pair
from hardmile.engine.world_model.codec import CodecShape
from hardmile.engine.world_model.conditioning import clean_cells, noised
from hardmile.engine.world_model.controls import GREY, Controls, draw_layout, hole_over, paste_references
from hardmile.engine.world_model.conventions import Sampling
from hardmile.engine.world_model.losses import MIX, example_of, flow_loss
from hardmile.engine.world_model.model import WorldModel, seeded
from hardmile.engine.world_model.network import Architecture
from hardmile.engine.world_model.presets import TINY
from hardmile.engine.world_model.recipe import untrained

SMALL = replace(
    TINY,
    architecture=Architecture(heads=2, head_width=32, layers=2, ffn_width=64, text_width=32, time_width=16),
    codec=CodecShape(4, (1, 1, 2, 2), 1),
)
TIMES = torch.tensor([[0.7, 0.0]])


@pytest.fixture(autouse=True)
def exact(monkeypatch):
    monkeypatch.setattr(rank, "_has_bfloat16", lambda _: False)
    with torch.no_grad():
        yield


@pytest.fixture(scope="module")
def clip():
    return TownClips(0)(3, Shape(6, 4, 48, 96))


@pytest.fixture(scope="module")
def pair(clip):
    return training_pair(clip, keyed_rng(0))


@pytest.fixture
def model():
    """With every branch awake."""
    model, generator = untrained(SMALL, 0), seeded(0)
    for parameter in model.network.parameters():
        if not parameter.any():
            parameter.data.normal_(0, 0.2, generator=generator)
    return model


def velocity(model, controls):
    encoded = model.encode(controls)
    return model.network(torch.randn(encoded.cue.shape, generator=seeded(1)), TIMES, encoded.conditions)


def test_new_branches_at_zero_leave_wans_output(pair):
    model, wan = untrained(SMALL, 0), WanTransformer3DModel(**SMALL.architecture.wan())
    keys = wan.load_state_dict(model.network.state_dict(), strict=False)
    assert not keys.missing_keys
    assert set(keys.unexpected_keys) == model.network.branch_parameters()
    given = model.encode(pair.controls).conditions
    assert given.clean.any() and not given.clean.all()
    times = torch.full((6, 4, 18), 700.0)
    times[:, 0][given.clean[0].flatten(1)] = 0
    latents = torch.randn(given.layout.shape, generator=seeded(1))
    expected = wan(latents[0], times.flatten(1), given.text.expand(6, -1, -1)).sample
    torch.testing.assert_close(velocity(model, pair.controls)[0], expected)


@pytest.mark.parametrize("seed", range(3))
def test_a_move_of_the_world_frame_changes_nothing(model, pair, seed):
    rng, script = keyed_rng(seed), pair.controls.script
    path = transform(rng.uniform(-1, 1, 3) * (5000, 5000, np.pi), script.world_from_ego)
    moved = replace(pair.controls, script=replace(script, world_from_ego=path))
    expected = velocity(model, pair.controls)
    torch.testing.assert_close(velocity(model, moved), expected, atol=1e-4, rtol=0)

    # Also PRoPE itself, without the recentring that comes before it.
    given, move = model.encode(pair.controls).conditions, torch.eye(4)
    move[:3] = torch.cat([torch.linalg.qr(torch.randn(3, 3, generator=seeded(seed))).Q, torch.ones(3, 1)], 1)
    given = given._replace(picture_from_world=given.picture_from_world @ move)
    found = model.network(torch.randn(given.layout.shape, generator=seeded(1)), TIMES, given)
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize(("local", "whole"), [(True, False), (False, True), (False, False)])
def test_the_action_enters_only_through_its_two_branches(model, pair, local, whole):
    controls = replace(pair.controls, local_action=local, global_action=whole)
    path = controls.script.world_from_ego + np.arange(4)[:, None] * np.array([1.0, 0.5, 0.1])
    swerving = replace(controls, script=replace(controls.script, world_from_ego=path))
    assert torch.equal(velocity(model, swerving), velocity(model, controls)) == (not local and not whole)


def test_views_attend_to_one_another_without_the_action(model, pair):
    encoded = model.encode(replace(pair.controls, global_action=False))
    latents = torch.randn(encoded.cue.shape, generator=seeded(1))
    before = model.network(latents, TIMES, encoded.conditions)
    latents[:, 1] += 1
    assert not torch.allclose(model.network(latents, TIMES, encoded.conditions)[:, 0], before[:, 0])


@pytest.mark.parametrize("frames", [1, 2, 4, 7])
def test_the_vae_keeps_every_frame_whole_or_in_pieces(model, monkeypatch, frames):
    videos = torch.rand(2, 3, frames, 16, 32, generator=seeded(frames)) * 2 - 1
    latents = model.codec.encode(videos)
    again = model.codec.decode(latents)
    assert latents.shape == (2, 16, frames, 2, 4) and again.shape == videos.shape
    torch.testing.assert_close(model.codec.encode(videos[:, :, :1]), latents[:, :, :1])
    for pictures in (1, 3):
        monkeypatch.setitem(codec_module._MOST_VALUES, "cpu", pictures * 16 * 32 * 4)
        torch.testing.assert_close(model.codec.encode(videos), latents)
        torch.testing.assert_close(model.codec.decode(latents), again, atol=1e-4, rtol=0)


def test_a_reference_is_pasted_on_its_agent_alone(clip):
    layout = draw_layout(clip.stage, clip.script)
    agent = int(np.bincount(layout.agents[layout.agents >= 0]).argmax())
    cue = paste_references(clip.script, layout, {agent: np.full((5, 9, 3), 7, np.uint8)})
    assert cue.mask[layout.agents == agent].mean() > 0.95
    assert set(np.unique(layout.agents[cue.mask])) <= {-1, agent}
    assert np.array_equal(cue.pictures[..., 0], np.where(cue.mask, 7, GREY))
    assert hole_over(clip.script, [agent])[layout.agents[:, 0] == agent].all()


def test_nothing_of_what_was_in_the_hole_reaches_the_network(model, pair):
    hole = pair.controls.hole[..., None]
    assert hole.any()
    red, blue = (
        model.encode(replace(pair.controls, anchor=np.where(hole, np.uint8(colour), pair.controls.anchor)))
        for colour in ((255, 0, 0), (0, 0, 255))
    )
    assert torch.equal(red.anchor, blue.anchor)


def test_the_layout_follows_the_egos_path(clip):
    aside = np.array([transform(pose, np.array([0.0, 2.0, 0.0])) for pose in clip.script.world_from_ego])
    shifted = replace(clip.script, world_from_ego=aside)
    layout = draw_layout(clip.stage, shifted)
    assert not np.array_equal(layout.agents, draw_layout(clip.stage, clip.script).agents)
    for agent in np.unique(layout.agents)[1:]:
        view, frame, row, column = np.nonzero(layout.agents == agent)
        left, top, right, bottom = shifted.rectangles(agent)[view, frame].T
        inside = (left - 1 <= column) & (column <= right) & (top - 1 <= row) & (row <= bottom)
        assert inside[right > 0].all()


@pytest.mark.parametrize(("until", "injections"), [(0.2, 8), (0.4, 6), (0.6, 4)])
def test_identity_stops_at_t_id_before_the_shift_and_the_anchor_stays(model, pair, until, injections):
    encoded, seen = model.encode(pair.controls), []
    model.network.register_forward_pre_hook(lambda _, inputs: seen.append(inputs))
    model.denoise(encoded, "key", Sampling(10, 1.0, identity_until=until))
    noise, pasted = torch.randn(encoded.cue.shape, generator=seeded("key")), encoded.cue_mask == 1
    assert pasted.any()
    held = [not (pasted * (z - noised(encoded.cue, noise, times[0, 0]))).any() for z, times, _ in seen]
    assert held == [True] * injections + [False] * (10 - injections)
    assert not any((clean_cells(encoded.conditions, 4) * (z - encoded.anchor)).any() for z, _, _ in seen)


def test_training_draws_the_papers_mix_and_the_true_velocity_has_no_loss(model):
    example = example_of(model, training_pair(TownClips(0)(3, Shape(1, 2, 32, 32)), keyed_rng(0)))
    example = example._replace(encoded=example.encoded._replace(cue_mask=example.boxes * 0 + 1))
    seen = []

    def oracle(noisy, times, given):
        seen.append(given)
        return (noisy - example.latents) / times[:, 0].view(-1, 1, 1, 1, 1, 1)

    preset = replace(SMALL, branch_dropout=0.0)
    assert flow_loss(oracle, [example] * 2000, preset, model.prompts(""), seeded(0)) < 1e-8
    kinds, counts = seen[0].switches.unique(dim=0, return_counts=True)
    assert kinds.tolist() == [[0, 0, 0], [0, 1, 1], [1, 1, 1]]
    assert (counts / 2000).tolist() == pytest.approx([MIX[2], MIX[0], MIX[1]], abs=0.03)
    assert torch.equal(seen[0].text.flatten(1).any(dim=1), seen[0].switches[:, 1] == 1)


def test_caching_halves_the_passes_and_stays_close(model, pair):
    encoded, passes = model.encode(Controls(pair.controls.script.take(np.arange(1)))), []
    exact = model.denoise(encoded, 0, Sampling(50, 6.0))
    model.network.register_forward_hook(lambda *_: passes.append(1))
    cached = model.denoise(encoded, 0, Sampling(50, 6.0, caching=True))
    assert len(passes) == 50
    assert (cached - exact).std() < 0.05 * exact.std()


def test_a_saved_model_repeats_by_its_key(model, pair, tmp_path):
    model.save(Folder.at(tmp_path), "weights.safetensors")
    opened, sampling = WorldModel.load(tmp_path), Sampling(2)
    video = opened.generate(pair.controls, "a", sampling)
    assert video.shape == pair.pictures.shape
    assert np.array_equal(video, opened.generate(pair.controls, "a", sampling))
    assert np.abs(video - model.generate(pair.controls, "a", sampling).astype(int)).mean() < 0.5
    assert not np.array_equal(video, opened.generate(pair.controls, "b", sampling))


def test_bfloat16_gives_the_same_velocity(model, pair):
    encoded = model.encode(pair.controls)
    expected = model.network(encoded.cue, TIMES, encoded.conditions)
    with torch.autocast("cpu", torch.bfloat16):
        assert (
            model.network(encoded.cue, TIMES, encoded.conditions) - expected
        ).std() < 0.05 * expected.std()


def test_a_size_that_would_lose_pixels_is_refused(model):
    with pytest.raises(HardmileError, match="multiples of 16"):
        model.generate(Controls(TownClips(0)(3, Shape(1, 1, 40, 64)).script))


@pytest.mark.gpu
def test_the_accelerated_model_gives_the_cpus_velocity(model, pair, monkeypatch):
    expected = velocity(model, pair.controls)
    monkeypatch.undo()
    model.parts.cuda()
    with model.accelerated().computing():
        given = model.encode(pair.controls).conditions
        found = model.network(
            torch.randn(given.layout.shape, generator=seeded(1)).cuda(), TIMES.cuda(), given
        )
    assert (found.cpu() - expected).std() < 0.05 * expected.std()
