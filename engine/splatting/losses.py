"""How a picture is compared with the log's."""

from functools import cache

import torch

from .depths import Depths
from .raster.layout import ALPHA, DEPTH

_WINDOW, _SIGMA = 11, 1.5
_C1, _C2 = 0.01**2, 0.03**2
SSIM_STRIDE = 4
_SSIM_SHARE = 0.2


@cache
def _windows(pixels: int, first: int, stride: int, device: torch.device) -> torch.Tensor:
    """(windows, pixels): Gaussian weights, of the windows that lie wholly inside."""
    last = max(pixels - _WINDOW, 0)
    centres = torch.arange(min(first, last), last + 1, stride)[:, None] + _WINDOW // 2
    offsets = torch.arange(pixels) - centres
    weights = torch.exp(-(offsets**2) / (2 * _SIGMA**2)) * (offsets.abs() <= _WINDOW // 2)
    return (weights / weights.sum(1, keepdim=True)).to(device)


def ssim(a: torch.Tensor, b: torch.Tensor, first: tuple[int, int] = (0, 0), stride: int = 1) -> torch.Tensor:
    """The mean over the windows of (3, H, W). Training takes a random lattice of them, which is unbiased."""
    down, across = (_windows(a.shape[1 + axis], first[axis], stride, a.device) for axis in (0, 1))
    mean_a, mean_b, total, apart = (down @ x @ across.T for x in (a, b, a * a + b * b, (a - b) ** 2))
    squares, offset = mean_a**2 + mean_b**2, (mean_a - mean_b) ** 2
    return ((1 - offset / (squares + _C1)) * (1 - (apart - offset) / (total - squares + _C2))).mean()


def photometric(colours: torch.Tensor, target: torch.Tensor, first: tuple[int, int]) -> torch.Tensor:
    """3DGS's mix of L1 and SSIM, as a mean."""
    unlike = 1 - ssim(colours, target, first, SSIM_STRIDE)
    return (1 - _SSIM_SHARE) * (colours - target).abs().mean() + _SSIM_SHARE * unlike


def depth_loss(picture: torch.Tensor, depths: Depths) -> torch.Tensor:
    """A sum over the known pixels, of the relative error and of the light that passes through."""
    depth, alpha = picture[DEPTH : ALPHA + 1].flatten(1).index_select(1, depths.pixels)
    error = (depth / alpha.clamp(min=0.1) / depths.z_m - 1).abs()
    # LiDAR sits above the cameras, and sees some points that they cannot.
    return (depths.trust * (0.2 * torch.log1p(error / 0.2) + 0.1 * (1 - alpha))).sum()
