"""How a picture is compared with the log's."""

from collections.abc import Callable

import torch
from torch.nn import functional

from .depths import Depths
from .raster.layout import ALPHA, DEPTH

CELL_PX = 4
_WINDOW_PX, _SIGMA_PX = 11, 1.5
_C1, _C2 = 0.01**2, 0.03**2
_SSIM_SHARE = 0.2


def _gaussian_windows(images: torch.Tensor) -> torch.Tensor:
    taps = torch.exp(-((torch.arange(_WINDOW_PX).to(images) - _WINDOW_PX // 2) ** 2) / (2 * _SIGMA_PX**2))
    taps = (taps / taps.sum()).expand(3, 1, 1, -1)
    return functional.conv2d(functional.conv2d(images, taps, groups=3), taps.mT, groups=3)


def _coarse_windows(images: torch.Tensor) -> torch.Tensor:
    """Means over 2 x 2 cells, at every cell: a tenth of the cost."""
    lines = images.unflatten(1, (-1, CELL_PX)).sum(2)
    cells = lines.unflatten(2, (-1, CELL_PX)) @ images.new_full((CELL_PX,), (2 * CELL_PX) ** -2)
    pairs = cells[:, 1:] + cells[:, :-1]
    return pairs[:, :, 1:] + pairs[:, :, :-1]


def ssim(
    a: torch.Tensor, b: torch.Tensor, windows: Callable[[torch.Tensor], torch.Tensor] = _gaussian_windows
) -> torch.Tensor:
    """Of two pictures (3, H, W); by default as Wang et al. define it."""
    mean_a, mean_b, total, apart = map(windows, (a, b, a * a + b * b, (a - b) ** 2))
    squares, offset = mean_a**2 + mean_b**2, (mean_a - mean_b) ** 2
    return ((1 - offset / (squares + _C1)) * (1 - (apart - offset) / (total - squares + _C2))).mean()


def photometric(colours: torch.Tensor, target: torch.Tensor, corner: tuple[int, int]) -> torch.Tensor:
    """3DGS's mix of L1 and SSIM, as a mean. SSIM's cells start at `corner`, which should vary."""
    rows, columns = (
        slice(first, size - (size - first) % CELL_PX)
        for first, size in zip(corner, target.shape[1:], strict=True)
    )
    unlike = 1 - ssim(
        colours[:, rows, columns].contiguous(), target[:, rows, columns].contiguous(), _coarse_windows
    )
    return (1 - _SSIM_SHARE) * (colours - target).abs().mean() + _SSIM_SHARE * unlike


def depth_loss(picture: torch.Tensor, depths: Depths) -> torch.Tensor:
    """A sum over the known pixels, of the relative error and of the light that passes through."""
    depth, alpha = picture[DEPTH : ALPHA + 1].flatten(1).index_select(1, depths.pixels)
    error = (depth / alpha.clamp(min=0.1) / depths.z_m - 1).abs()
    # LiDAR sits above the cameras, and sees some points that they cannot.
    return (depths.trust * (0.1 * torch.log1p(error / 0.1) + 0.05 * (1 - alpha))).sum()
