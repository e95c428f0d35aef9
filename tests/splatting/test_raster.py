"""The Numba rasteriser against its plain twin, and against gsplat where there is a GPU."""

import re

import numba
import pytest
import splat_twin
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from hardmile.engine.splatting.raster import Tally, rasterise, tiles, using_threads, visible


def passes(draw, rows, pose, lens, *more):
    """The picture, and the gradients of the Gaussians and of the pose under a fixed random loss."""
    rows, pose = rows.clone().requires_grad_(), pose.clone().requires_grad_()
    picture = draw(rows, pose, lens, *more)
    (
        picture * torch.randn(picture.shape, generator=torch.Generator().manual_seed(1)).to(picture)
    ).sum().backward()
    return picture.detach().cpu(), rows.grad.cpu(), pose.grad[:3].cpu()


def assert_agree(found, expected, tolerance=2e-3):
    """By the norm, since a pixel on the edge of a threshold may fall on either side."""
    assert (found.double() - expected).norm() <= tolerance * expected.norm() + 1e-5


def assert_passes_agree(found, expected):
    for channel in range(5):
        assert_agree(found[0][channel], expected[0][channel])
    for columns in (slice(0, 3), slice(3, 6), slice(6, 10), 10, slice(11, 16)):
        assert_agree(found[1][:, columns], expected[1][:, columns], 5e-3)
    assert_agree(found[2], expected[2], 5e-3)


@settings(max_examples=15)
@given(st.integers(0, 999), st.integers(1, 200), st.integers(1, 70), st.integers(1, 45), st.booleans())
def test_values_and_gradients_equal_the_twins(seed, count, width, height, antialiased):
    rows, pose, lens = splat_twin.random_scene(seed, count, width, height, antialiased)
    expected = passes(splat_twin.rasterise, rows.double(), pose.double(), lens)
    assert_passes_agree(passes(rasterise, rows, pose, lens), expected)


def test_pixels_that_fill_up_and_the_tally_equal_the_twins():
    rows, pose, lens = splat_twin.random_scene(0, 400, 40, 36, antialiased=False)
    rows[:, 3:6] += 1
    nudges, tally = torch.zeros(400, 36, 40, 2, dtype=torch.float64, requires_grad=True), Tally()
    expected = passes(splat_twin.rasterise, rows.double(), pose.double(), lens, nudges)
    assert (expected[0][4] > 0.999).float().mean() > 0.5
    assert_passes_agree(passes(rasterise, rows, pose, lens, tally), expected)
    assert_agree(tally.weight, splat_twin.weights_of(rows.double(), pose.double(), lens)[0].sum((1, 2)))
    assert_agree(tally.pull, nudges.grad.abs().sum((1, 2)).norm(dim=1))


def test_neither_culling_nor_threads_change_a_bit():
    rows, pose, lens = splat_twin.random_scene(3, 20_001, 200, 120)
    rows[:, 3:6] -= 2
    kept = visible(rows, pose, lens)
    assert len(kept) < 0.7 * len(rows)
    with using_threads(1):
        alone = passes(rasterise, rows, pose, lens)
    with using_threads(3):
        assert all(map(torch.equal, passes(rasterise, rows, pose, lens), alone))
        assert torch.equal(rasterise(rows[kept], pose, lens), alone[0])


def test_nothing_and_nonsense_draw_nothing():
    rows, pose, lens = splat_twin.random_scene(0, 20)
    assert not passes(rasterise, rows[:0], pose, lens)[0].any()
    rows[:10, 0], rows[10:, 1] = torch.nan, torch.inf
    assert not rasterise(rows, pose, lens).any()


@pytest.mark.parametrize("kernel", [tiles.blend, tiles.blend_backward], ids=["forward", "backward"])
def test_the_inner_loop_is_vector_code_that_calls_nothing(kernel):
    passes(rasterise, *splat_twin.random_scene(0, 20))
    fresh = numba.jit(**kernel.targetoptions)(kernel.py_func)  # cached code cannot be inspected
    fresh.compile(signature := kernel.signatures[0])
    code = fresh.inspect_llvm(signature)
    assert not re.search(r"@(llvm\.)?(exp|exp2|pow)f?[.(]", code)
    # The loop over a footprint's blocks is one basic block: it picks the next bit, and branches to itself.
    blocks = re.findall(r"^([\w.]+):.*\n((?:  .*\n)+)", code, re.MULTILINE)
    loops = [
        body for label, body in blocks if "@llvm.cttz" in body and re.search(rf"label %{label}\s*(,|$)", body)
    ]
    assert loops
    for body in loops:
        assert "shl <16 x i32>" in body  # exp2 builds its exponent in line
        assert set(re.findall(r"= f(?:add|sub|mul|div) (<.*?>|\w+)", body)) == {"<16 x float>"}
        called = set(re.findall(r"call [^@]*@([\w.]+)", body))
        assert {name for name in called if not name.endswith(".v16f32")} == {"llvm.cttz.i64"}


@pytest.mark.gpu
@pytest.mark.parametrize("antialiased", [False, True])
def test_gsplat_agrees(antialiased):
    rows, pose, lens = splat_twin.random_scene(5, 20_000, 400, 225, antialiased)
    rows[:, 3:6] -= 1.5
    ours, theirs = Tally(), Tally()
    assert_passes_agree(
        passes(rasterise, rows, pose, lens, ours), passes(rasterise, rows.cuda(), pose.cuda(), lens, theirs)
    )
    assert_agree(ours.weight, theirs.weight.cpu())
    assert_agree(ours.pull, theirs.pull.cpu())
    assert not passes(rasterise, rows[:0].cuda(), pose.cuda(), lens, Tally())[0].any()
