"""Finds vehicles in a picture, with a small network that is fitted on the spot to other true pictures."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from hardmile.engine.scene.conventions import keyed_rng
from hardmile.engine.scene.tracks import Category
from hardmile.engine.storage import HardmileError
from hardmile.engine.world_model.clips import Clip
from hardmile.engine.world_model.controls import draw_layout

from .rectangles import overlaps

_CELL_PX = 4
_BATCH = 12
_CROP_PX = 80
_RATE = 1e-2
_LEAST_HEIGHT_PX = 5  # smaller vehicles are neither found nor held against it
_SAME_VEHICLE = 0.5  # IoU of two cells' rectangles
_LEAST_CELLS = 2


@dataclass(frozen=True, eq=False)
class Found:
    rectangles: np.ndarray  # (N, 4)
    mask: np.ndarray  # (H, W) bool: where any vehicle is


class Detector(nn.Module):
    """Each cell of 4 x 4 pixels says whether it lies on a vehicle, and how far that one's edges are."""

    def __init__(self) -> None:
        super().__init__()
        self.fine = nn.Sequential(_layer(3, 12, 2), _layer(12, 24, 2), _layer(24, 24))
        self.middle = nn.Sequential(_layer(24, 32, 2), _layer(32, 32))
        self.coarse = nn.Sequential(_layer(32, 48, 2), _layer(48, 48), _layer(48, 32))
        self.back = _layer(32, 24)
        self.head = nn.Sequential(_layer(24, 24), nn.Conv2d(24, 5, 1))

    def forward(self, pictures: Tensor) -> tuple[Tensor, Tensor]:
        """Logits (N, h, w) and distances to the edges (N, h, w, 4), of pictures (N, 3, H, W) from 0 to 1."""
        fine = self.fine(pictures - 0.5)
        middle = self.middle(fine)
        middle = middle + functional.interpolate(self.coarse(middle), middle.shape[2:])
        out = self.head(fine + functional.interpolate(self.back(middle), fine.shape[2:]))
        return out[:, 0], 8 * out[:, 1:].permute(0, 2, 3, 1).clamp(max=4.0).exp()

    @classmethod
    def fitted(cls, clips: Iterator[Clip], seed: int, steps: int) -> Self:
        pictures, edges = _examples(clips, steps)
        rng = keyed_rng("detector", seed)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(rng.integers(2**31)))
            detector = cls()
        optimiser = torch.optim.AdamW(detector.parameters(), _RATE, weight_decay=0.05, fused=True)
        rates = torch.optim.lr_scheduler.OneCycleLR(optimiser, _RATE, steps, pct_start=0.15)
        for _ in range(steps):
            crops, wanted = _batch(pictures, edges, rng)
            optimiser.zero_grad()
            logits, distances = detector(crops)
            _loss(logits, distances, wanted).backward()
            optimiser.step()
            rates.step()
        return detector.eval()

    @torch.no_grad()
    def find(self, video: np.ndarray) -> list[Found]:
        """In each frame of (F, H, W, 3) uint8."""
        logits, distances = self(torch.tensor(video).permute(0, 3, 1, 2) / 255)
        rectangles = _centres(*logits.shape[1:]) + distances.numpy() * (-1, -1, 1, 1)
        # A cell near a vehicle's middle knows its edges best.
        pairs = distances.unflatten(-1, (2, 2))
        weights = (logits.sigmoid() * (pairs.amin(-2) / pairs.amax(-2)).prod(-1).sqrt()).numpy()
        return [
            Found(_voted(own[on], weight[on]), on.repeat(_CELL_PX, axis=0).repeat(_CELL_PX, axis=1))
            for own, weight, on in zip(rectangles, weights, logits.numpy() > 0, strict=True)
        ]


def _layer(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, 2 + stride, stride, 1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


def _centres(rows: int, columns: int) -> np.ndarray:
    """(h, w, 4): each cell's x and y, twice."""
    y, x = _CELL_PX * (np.mgrid[:rows, :columns] + 0.5)
    return np.stack([x, y, x, y], axis=-1)


def _voted(rectangles: np.ndarray, weights: np.ndarray) -> np.ndarray:
    found = []
    while len(rectangles):
        same = overlaps(rectangles[weights.argmax()], rectangles) >= _SAME_VEHICLE
        mean = np.average(rectangles[same], axis=0, weights=weights[same] ** 2)
        if same.sum() >= _LEAST_CELLS:
            found.append(mean)
        rectangles, weights = rectangles[~same], weights[~same]
    return np.array(found).reshape(-1, 4)


def _examples(clips: Iterator[Clip], count: int) -> tuple[np.ndarray, np.ndarray]:
    """Pictures that show a vehicle, and each cell's distances to its vehicle's edges, or zeros."""
    pictures: list[np.ndarray] = []
    edges: list[np.ndarray] = []
    for _, clip in zip(range(count), clips, strict=False):
        script, middle = clip.script, np.s_[:, :, _CELL_PX // 2 :: _CELL_PX, _CELL_PX // 2 :: _CELL_PX]
        nearest = draw_layout(clip.stage, script, with_map=False).agents[middle]
        distances = np.zeros((*nearest.shape, 4), np.float32)
        for agent in np.unique(nearest[nearest >= 0]).tolist():
            if script.agents.categories[agent] == Category.VEHICLE:
                around = script.rectangles(agent)[:, :, None, None] - _centres(*nearest.shape[2:])
                distances[nearest == agent] = (around * (-1, -1, 1, 1)).clip(0.25)[nearest == agent]
        kept = (_heights(distances) >= 2 * _LEAST_HEIGHT_PX).any(axis=(2, 3))
        pictures.extend(clip.pictures[kept])
        edges.extend(distances[kept])
        if len(pictures) >= count:
            break
    if not pictures:
        raise HardmileError("the logs show no vehicle near enough to fit a detector on; give more scenes")
    return np.array(pictures), np.array(edges)


def _heights(distances: Any) -> Any:
    return distances[..., 1] + distances[..., 3]


def _batch(pictures: np.ndarray, edges: np.ndarray, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Crops, most of them round a vehicle, mirrored, recoloured, and blurred as generated pictures are."""
    crops, wanted, side = [], [], _CROP_PX // _CELL_PX
    for index in rng.integers(len(pictures), size=_BATCH):
        cells = np.argwhere(_heights(edges[index]) >= (2 * _LEAST_HEIGHT_PX if rng.random() < 0.75 else 0))
        corner = cells[rng.integers(len(cells))] - rng.integers(2, side - 2, 2)
        top, left = corner.clip(0, np.array(edges.shape[1:3]) - side)
        crop = pictures[index, _CELL_PX * top :, _CELL_PX * left :][:_CROP_PX, :_CROP_PX]
        own = edges[index, top : top + side, left : left + side]
        if rng.random() < 0.5:
            crop, own = crop[:, ::-1], own[:, ::-1][..., [2, 1, 0, 3]]
        crops.append(crop[..., rng.permutation(3)] if rng.random() < 0.25 else crop)
        wanted.append(own)
    batch = torch.tensor(np.array(crops)).permute(0, 3, 1, 2) / 255
    blur, gain = torch.tensor(rng.random((2, _BATCH, 1, 1, 1)), dtype=torch.float32)
    blurred = functional.avg_pool2d(batch, 3, 1, 1, count_include_pad=False)
    return batch.lerp(blurred, blur) * (0.85 + 0.3 * gain), torch.tensor(np.array(wanted))


def _loss(logits: Tensor, distances: Tensor, wanted: Tensor) -> Tensor:
    height = _heights(wanted)
    on, counted = height >= _LEAST_HEIGHT_PX, (height == 0) | (height >= _LEAST_HEIGHT_PX)
    presence = functional.binary_cross_entropy_with_logits(logits, on.float(), counted.float())
    given, wanted = distances[on], wanted[on]
    shared, *areas = ((each[:, :2] + each[:, 2:]).prod(1) for each in (given.minimum(wanted), given, wanted))
    weights = 1 / height[on]  # or near vehicles would be all that counts
    misfit = -(weights * (shared / (sum(areas) - shared)).log()).sum() / weights.sum().clamp(min=1e-6)
    return 4 * presence + misfit
