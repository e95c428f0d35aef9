"""One differentiable rasteriser of 3D Gaussians. The tensors' device picks gsplat or the Numba kernels."""

import torch

from . import cpu, cuda
from .layout import Lens, Tally
from .threads import thread_count, using_threads

__all__ = ["Lens", "Tally", "rasterise", "thread_count", "using_threads", "visible"]


def visible(rows: torch.Tensor, camera_from_world: torch.Tensor, lens: Lens) -> torch.Tensor:
    """Ascending indices into `rows` (N, 16), among them every Gaussian that shows."""
    _check(rows, camera_from_world)
    return (cuda if rows.is_cuda else cpu).visible(rows, camera_from_world, lens)


def rasterise(
    rows: torch.Tensor, camera_from_world: torch.Tensor, lens: Lens, tally: Tally | None = None
) -> torch.Tensor:
    """The picture (5, H, W) of `rows` (N, 16), with gradients for them and for the pose (4, 4).

    layout.py names the columns and channels.
    """
    _check(rows, camera_from_world)
    return (cuda if rows.is_cuda else cpu).rasterise(rows, camera_from_world, lens, tally)


def _check(rows: torch.Tensor, camera_from_world: torch.Tensor) -> None:
    if rows.shape[1:] != (16,) or camera_from_world.shape != (4, 4):
        raise ValueError(f"expected (N, 16) and (4, 4), found {rows.shape} and {camera_from_world.shape}")
