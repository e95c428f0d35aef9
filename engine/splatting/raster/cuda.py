"""The CUDA back end: gsplat."""

from typing import Any

import torch

from hardmile.engine.storage import HardmileError

from .layout import BLUR_PX2, COLOUR, LOG_SCALE, LOGIT, MEAN, NEAR_M, QUATERNION, Lens, Tally


def require_gsplat() -> None:
    """Its first import on a machine compiles it, for some minutes."""
    try:
        from gsplat.cuda._backend import _C
    except ImportError as error:
        raise HardmileError(f"splatting on a GPU needs gsplat ({error}); pip install '.[cuda]'") from error
    if _C is None:
        raise HardmileError("gsplat found no CUDA toolkit to compile with; install nvcc, or pass gpus=0")


def visible(rows: torch.Tensor, camera_from_world: torch.Tensor, lens: Lens) -> torch.Tensor:
    """gsplat culls to the picture itself."""
    z = rows[:, MEAN] @ camera_from_world[2, :3] + camera_from_world[2, 3]
    return torch.nonzero(z.detach() > NEAR_M)[:, 0]


class _Counting(torch.autograd.Function):
    """Drops the first channel, which is black, and gives it a gradient of one.

    That changes no other gradient, and gives each Gaussian's weight as the gradient of its black.
    """

    @staticmethod
    def forward(context: Any, channels: torch.Tensor) -> torch.Tensor:
        return channels[1:].clone()

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> torch.Tensor:
        return torch.cat([torch.ones_like(gradient[:1]), gradient])


def rasterise(
    rows: torch.Tensor, camera_from_world: torch.Tensor, lens: Lens, tally: Tally | None
) -> torch.Tensor:
    from gsplat import rasterization

    if not len(rows):  # gsplat would divide by zero
        if tally is not None:
            tally.weight, tally.pull = rows.new_zeros(2, 0)
        rows, tally = torch.cat([rows, rows.new_full((1, rows.shape[1]), -30.0)]), None
    black = torch.zeros_like(rows[:, :1], requires_grad=tally is not None)
    channels, alpha, details = rasterization(
        rows[:, MEAN],
        rows[:, QUATERNION],
        rows[:, LOG_SCALE].exp(),
        rows[:, LOGIT].sigmoid(),
        torch.cat([black, rows[:, COLOUR]], 1),
        camera_from_world[None],
        lens.matrix(rows.device)[None],
        lens.width,
        lens.height,
        near_plane=NEAR_M,
        eps2d=BLUR_PX2,
        packed=False,
        render_mode="RGB+D",
        absgrad=tally is not None,
        rasterize_mode="antialiased" if lens.antialiased else "classic",
    )
    if tally is not None:
        centres = details["means2d"]

        def count(weights: torch.Tensor) -> None:
            tally.weight, tally.pull = weights[:, 0], centres.absgrad[0].norm(dim=1)

        black.register_hook(count)
    return _Counting.apply(torch.cat([channels[0], alpha[0]], 2).permute(2, 0, 1))
