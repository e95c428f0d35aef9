"""The optimiser's and the bilateral grid's kernels against the torch code that a GPU runs."""

import pytest
import torch

from hardmile.engine.splatting.grading import GRID_ROWS, graded, torch_graded
from hardmile.engine.splatting.raster.layout import STRIDE
from hardmile.engine.splatting.tables import Rule, adam, columns, torch_adam

CPU = torch.device("cpu")


def test_adam_equals_its_twin_and_moves_only_rows_with_a_gradient():
    generator = torch.Generator().manual_seed(0)
    start = torch.randn(50, 16, generator=generator)
    start[:, STRIDE].abs_()
    rates, per_stride, decay = 0.1 * torch.rand(3, 16, generator=generator)
    rule = Rule(rates, per_stride, columns(-1.0), columns(1.5), decay).packed(0.7, 0.4, CPU)
    ours, twins = ((start.clone(), torch.zeros(50, 2, 16)) for _ in range(2))
    for _ in range(6):
        indices = torch.randperm(40, generator=generator)[:25]
        gradient = torch.randn(25, 16, generator=generator) * (indices >= 5)[:, None]
        adam(*ours, indices, gradient, rule)
        torch_adam(*twins, indices, gradient, rule)
    torch.testing.assert_close(ours, twins)
    assert (ours[0] != start).any(1).nonzero().ravel().tolist() == list(range(5, 40))
    assert (ours[0][5:40].min(), ours[0][5:40].max()) == (-1.0, 1.5)


def test_adams_first_step_is_one_rate_long_whatever_the_gradient():
    table, gradient = torch.zeros(3, 16), torch.tensor([[1.0], [-30.0], [1e4]]).expand(3, 16)
    adam(table, torch.zeros(3, 2, 16), torch.arange(3), gradient, Rule(columns(0.02)).packed(1, 1, CPU))
    torch.testing.assert_close(table, -0.02 * gradient.sign())


@pytest.mark.parametrize(("height", "width"), [(1, 1), (9, 16), (23, 70)])
def test_grading_equals_its_twin(height, width):
    generator = torch.Generator().manual_seed(width)
    colours = (1.6 * torch.rand(3, height, width, generator=generator) - 0.3).requires_grad_()
    grid = torch.randn(GRID_ROWS, 16, generator=generator, requires_grad=True)
    pull = torch.randn(colours.shape, generator=generator)

    def passes(grade):
        changed = grade(colours, grid)
        return changed, *torch.autograd.grad(changed, (colours, grid), pull)

    torch.testing.assert_close(passes(graded), passes(torch_graded), atol=1e-4, rtol=1e-4)
    assert torch.equal(graded(colours, 0 * grid), colours)
