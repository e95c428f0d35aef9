"""Reconstruction and rendering on CUDA, against the same code on the CPU."""

from dataclasses import replace

import numpy as np
import pytest
import splat_twin
import torch

from hardmile.engine.learning import CHECKPOINT_FILE
from hardmile.engine.scene.geometry import rear_axle_from_center, transform
from hardmile.engine.scene.road_map import Lights
from hardmile.engine.splatting import (
    Settings,
    SplatSceneRenderer,
    load_reconstruction,
    reconstruct_scene,
    write_ply,
)
from hardmile.engine.splatting.capture import read_capture
from hardmile.engine.splatting.coverage import weighed
from hardmile.engine.splatting.grading import GRID_ROWS, graded
from hardmile.engine.splatting.ply import PLY_FILE
from hardmile.engine.splatting.quality import measure
from hardmile.engine.splatting.raster import rasterise, visible
from hardmile.engine.splatting.rules import WHOLE_SCENE
from hardmile.engine.splatting.tables import adam
from hardmile.engine.storage import Folder
from hardmile.engine.town import make_town_scene, photographed

pytestmark = pytest.mark.gpu

DEVICES = ("cpu", "cuda")
SETTINGS = Settings(width=128, passes=21, holdout_every=4)  # the fewest passes that reach every stage


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    whole = make_town_scene(0, 1)
    short = replace(whole, tracks=whole.tracks.during(60, 26))
    return photographed(short, tmp_path_factory.mktemp("log"), SETTINGS.width)


@pytest.fixture(scope="module")
def folder(scene, tmp_path_factory):
    """Of a reconstruction made on the GPU."""
    folder = str(tmp_path_factory.mktemp("made"))
    assert reconstruct_scene(scene, folder, SETTINGS, "cuda").graph.device.type == "cuda"
    return folder


def assert_as_good(found, expected):
    """Not equal, as the GPU adds gradients up in any order."""
    for part in ("train", "holdout"):
        assert found[part]["psnr"] == pytest.approx(expected[part]["psnr"], abs=0.5)
        assert found[part]["ssim"] == pytest.approx(expected[part]["ssim"], abs=0.02)
        assert found[part]["depth_error_m"] == pytest.approx(expected[part]["depth_error_m"], rel=0.25)


def test_it_is_as_good_as_the_cpus(scene, folder, tmp_path):
    assert_as_good(load_reconstruction(folder).notes, reconstruct_scene(scene, tmp_path, SETTINGS).notes)


@pytest.mark.parametrize(("first", "then", "share"), [("cuda", "cuda", 0.3), ("cuda", "cpu", 0.85)])
def test_an_interrupted_run_resumes_on_either_device(scene, folder, tmp_path, first, then, share):
    before, after = [], []

    def interrupt(report):
        before.append(report.step)
        if report.step > share * report.steps:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        reconstruct_scene(scene, tmp_path, SETTINGS, first, interrupt, checkpoint_every_s=0)
    resumed = reconstruct_scene(scene, tmp_path, SETTINGS, then, lambda report: after.append(report.step))
    assert after[0] > before[-1]
    assert not (tmp_path / CHECKPOINT_FILE).exists()
    assert_as_good(resumed.notes, load_reconstruction(folder).notes)


def test_its_file_measures_the_same_on_the_cpu(scene, folder):
    opened = load_reconstruction(folder)
    found = measure(opened.graph, read_capture(scene, SETTINGS)[1])
    assert vars(found) == pytest.approx(opened.notes["holdout"], rel=2e-3)


@pytest.mark.parametrize("cast", ["logged", "strangers", "nobody"])
def test_both_devices_render_the_same_frames(scene, folder, cast):
    others = [agent for agent in range(len(scene.tracks)) if agent != scene.ego and cast != "nobody"]
    agents = scene.tracks.during(10, 1).take(others)
    if cast == "strangers":
        agents = replace(agents, ids=tuple(f"new-{name}" for name in agents.ids))
    ego = transform(rear_axle_from_center(scene.tracks.poses[scene.ego, 10]), np.array([0.5, 1.0, 0.1]))
    expected, found = (
        SplatSceneRenderer(scene, load_reconstruction(folder, torch.device(device)).graph, 160).render(
            agents, Lights(), ego[None], [0.0]
        )
        for device in DEVICES
    )
    assert any((frame.agent_indices() >= 0).any() for frame in found.cameras) == bool(others)
    for ours, theirs in zip(found.cameras, expected.cameras, strict=True):
        assert np.abs(ours.rgb().astype(int) - theirs.rgb()).mean() < 0.5
        assert np.isclose(ours.depth_m(), theirs.depth_m(), rtol=0.01, atol=0.015).mean() > 0.995
        assert (ours.agent_indices() == theirs.agent_indices()).mean() > 0.995
    assert found.coverage == pytest.approx(expected.coverage, abs=0.005)
    assert len(found.lidars[0].points) == pytest.approx(len(expected.lidars[0].points), rel=0.005)


def test_both_devices_write_the_same_ply(folder, tmp_path):
    files = []
    for device in DEVICES:
        write_ply(Folder.at(tmp_path), load_reconstruction(folder, torch.device(device)).graph)
        files.append((tmp_path / PLY_FILE).read_bytes().split(b"end_header\n", 1))
    assert files[0][0] == files[1][0]
    np.testing.assert_allclose(*(np.frombuffer(body, "<f4") for _, body in files), atol=1e-4)


def test_culling_changes_nothing_and_nonsense_draws_nothing():
    rows, pose, lens = splat_twin.random_scene(3, 20_001, 200, 120)
    rows, pose = rows.cuda(), pose.cuda()
    rows[:, 3:6] -= 2
    assert torch.equal(rasterise(rows[visible(rows, pose, lens)], pose, lens), rasterise(rows, pose, lens))
    rows[:10_000, 0], rows[10_000:, 1] = torch.nan, torch.inf
    for nothing in (rows, rows[:0]):
        picture, weights = weighed(nothing, pose, lens)
        assert not picture.any()
        assert torch.equal(weights, torch.zeros_like(nothing[:, 0]))


@pytest.mark.parametrize("name", ["background", "motions"])
@pytest.mark.parametrize("count", [0, 777])
def test_adam_takes_the_cpus_steps(name, count):
    generator = torch.Generator().manual_seed(0)
    start = torch.randn(1000, 16, generator=generator)
    indices = torch.randperm(1000, generator=generator)[:count]
    gradients = torch.randn(3, count, 16, generator=generator)
    gradients *= torch.rand(3, count, 1, generator=generator) > 0.3  # rows without one must stay
    ends = []
    for device in map(torch.device, DEVICES):
        table, moments = start.to(device, copy=True), torch.zeros(1000, 2, 16, device=device)
        for gradient in gradients.to(device):
            adam(table, moments, indices.to(device), gradient, WHOLE_SCENE[name].packed(0.5, 0.7, device))
        ends.append((table.cpu(), moments.cpu()))
    torch.testing.assert_close(*ends)


def test_grading_has_the_cpus_values_and_gradients():
    generator = torch.Generator().manual_seed(0)
    colours, weights = torch.rand(2, 3, 45, 70, generator=generator)
    grid, ends = 0.1 * torch.randn(GRID_ROWS, 16, generator=generator), []
    for device in DEVICES:
        inputs = [each.to(device, copy=True).requires_grad_() for each in (colours, grid)]
        changed = graded(*inputs)
        ends.append(
            [each.cpu() for each in (changed, *torch.autograd.grad(changed, inputs, weights.to(device)))]
        )
    torch.testing.assert_close(*ends, rtol=1e-4, atol=1e-4)
