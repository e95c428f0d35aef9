"""How near a reconstruction is to logged pictures and sweeps."""

from dataclasses import dataclass

import numpy as np
import torch

from .capture import Capture, Shot
from .depths import lidar_depths
from .graph import SceneGraph, with_body
from .losses import ssim
from .raster.layout import ALPHA, DEPTH
from .raster.threads import each
from .tables import Loan


@dataclass(frozen=True)
class Quality:
    pictures: int
    psnr: float  # the mean over whole pictures, the ego's body included
    ssim: float
    depth_error_m: float | None  # the median over the LiDAR's returns that fall in a picture


def redraw(graph: SceneGraph, shot: Shot) -> tuple[torch.Tensor, torch.Tensor]:
    """A logged picture (3, H, W), rounded to 8 bits as a file would be, and its depth (H, W)."""
    drawing = graph.draw(Loan(graph.tables), shot)
    colours = with_body(drawing.colours, graph.bodies[shot.camera]).clamp(0, 1)
    return (colours * 255).round() / 255, drawing.picture[DEPTH] / drawing.picture[ALPHA].clamp(min=1e-6)


def measure(graph: SceneGraph, capture: Capture) -> Quality | None:
    def compare(shot: Shot) -> tuple[float, float, np.ndarray]:
        (colours, depth), target = redraw(graph, shot), shot.image.to(graph.device) / 255
        pixels, z_m = lidar_depths(capture, shot)
        psnr = -10 * (colours - target).square().mean().clamp(min=1e-10).log10()
        return float(psnr), float(ssim(colours, target)), np.abs(depth.cpu().numpy().ravel()[pixels] - z_m)

    if not capture.shots:
        return None
    psnrs, ssims, misses = zip(*each(compare, capture.shots, graph.device), strict=True)
    errors_m = np.concatenate(misses)
    median_m = float(np.median(errors_m)) if len(errors_m) else None
    return Quality(len(psnrs), float(np.mean(psnrs)), float(np.mean(ssims)), median_m)
