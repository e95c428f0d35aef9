"""What the VAE and the transformer learn from one batch."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from .clips import Pair
from .codec import CELL_PX, CHANNELS, as_videos
from .conditioning import Encoded, anchored, clean_cells, encode_pictures, injected, noised, pooled
from .model import WorldModel
from .network import LEVELS
from .presets import Preset

MIX = (0.6, 0.3, 0.1)  # action alone; structure, identity and action; unconditional
IDENTITY_ABOVE = 0.2  # T_id in training

_REPAINTED_SHARE = 0.6  # of clips with structure, since most videos are asked for without a reference
_UNANCHORED_SHARE = 0.15
_HOLE_SHARE = 0.25  # of clips without a cue
_AGENT_SHARE = 0.5
_KINDS = (0.8, 0.16, 0.04)  # of the VAE's crops: pictures, layouts and cues


class Example(NamedTuple):
    latents: Tensor
    boxes: Tensor  # the share of each cell inside one
    encoded: Encoded


def videos_of(pair: Pair, device: torch.device) -> tuple[Tensor, np.ndarray]:
    """(3, V, F, H, W, 3): all that the VAE will be asked to encode; and where the boxes are."""
    layout, cue = pair.controls.layout, pair.controls.cue
    assert layout is not None and cue is not None
    return torch.tensor(np.stack([pair.pictures, layout, cue.pictures]), device=device), pair.boxes


def crops_of(
    clips: Sequence[tuple[Tensor, np.ndarray]], side_px: int, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Videos, and their boxes (N, 1, F, H, W). Many are cut round an agent, as those fill few pixels."""
    crops, masks, frames = [], [], min(boxes.shape[1] for _, boxes in clips)
    for videos, boxes in clips:
        views, _, height, width = boxes.shape
        most = np.array([views - 1, height - side_px, width - side_px])
        corner = rng.integers(most + 1)
        if rng.random() < _AGENT_SHARE and len(on_agents := np.flatnonzero(boxes[:, 0])):
            spot = np.unravel_index(rng.choice(on_agents), (views, height, width))
            corner = (spot - rng.integers([1, side_px, side_px])).clip(0, most)
        view, top, left = corner
        where = np.s_[view, :frames, top : top + side_px, left : left + side_px]
        crops.append(videos[rng.choice(3, p=_KINDS)][where])
        masks.append(boxes[where])
    return as_videos(torch.stack(crops)), torch.tensor(np.stack(masks)[:, None], device=crops[0].device)


def vae_losses(
    codec: Callable[..., tuple[Tensor, Tensor, Tensor]],
    videos: Tensor,
    weights: Tensor,
    generator: torch.Generator,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The error of pixels and of edges, the KL divergence, and each channel's two moments (2, C)."""
    clips, _, frames, height, width = videos.shape
    shape = clips, CHANNELS, frames, height // CELL_PX, width // CELL_PX
    again, mean, log_variance = codec(videos, torch.randn(shape, generator=generator, device=videos.device))
    error, squares = again - videos, mean.square() + log_variance.exp()
    # By L1 alone, a small thing of a rare colour fades into what is round it.
    pixels = (weights * (error.abs() + 2 * error.square())).mean() / weights.mean()
    edges = error.diff(dim=3).abs().mean() + error.diff(dim=4).abs().mean()
    moments = torch.stack([mean, squares]).detach().mean(dim=(1, 3, 4, 5))
    return pixels, edges / 2, (squares - 1 - log_variance).mean() / 2, moments


@torch.no_grad()
def example_of(model: WorldModel, pair: Pair) -> Example:
    boxes = pooled(pair.boxes, CELL_PX, model.device)
    return Example(encode_pictures(model.codec, pair.pictures), boxes, model.encode(pair.controls))


def flow_loss(
    network: Callable[..., Tensor],
    examples: Sequence[Example],
    preset: Preset,
    untold: Tensor,
    generator: torch.Generator,
) -> Tensor:
    """Of examples of one shape. `untold` is the text of an unconditional clip."""
    latents, boxes, encoded = tree_map(lambda *each: torch.cat(each), *examples)
    given, device, shift = encoded.conditions, latents.device, preset.conventions.shift
    mix, repaint, branch, anchor, hole, time = torch.rand(6, len(latents), generator=generator, device=device)
    told = mix < MIX[0] + MIX[1]
    structure = told & (mix >= MIX[0])
    repainted = structure & (repaint < _REPAINTED_SHARE)
    half = preset.branch_dropout / 2
    holed = repainted | (hole < _HOLE_SHARE)
    clean = given.clean | ~_each(holed, given.clean)
    given = given._replace(
        text=torch.where(_each(told, given.text), given.text, untold),
        clean=clean & _each(anchor >= _UNANCHORED_SHARE, clean),
        switches=torch.stack([structure, told & (branch >= half), told & (branch < 1 - half)], dim=1).float(),
    )
    first = torch.where(_each(holed, latents), encoded.anchor, latents[:, :, :, :1])
    encoded = encoded._replace(conditions=given, anchor=first)

    # Spread evenly over the batch, which steadies the gradient.
    time = (time[:1] + torch.arange(len(time), device=device) / len(time)) % 1
    time = ((time * LEVELS).floor() + 1) / LEVELS
    level = shift * time / (1 + (shift - 1) * time)
    noise, levels = torch.randn(latents.shape, generator=generator, device=device), _each(level, latents)
    active = _each(repainted & (time > IDENTITY_ABOVE), latents)
    noisy = injected(noised(latents, noise, levels), encoded, noise, levels, active)
    # This is noise minus data, except under a cue, where it is the velocity that restores the true video.
    target = (noisy - latents) / levels
    velocity = network(anchored(noisy, encoded), torch.stack([level, 0 * level], dim=1), given)
    weights = ~clean_cells(given, latents.shape[3]) * (
        1 + preset.box_weight * boxes * _each(structure, boxes)
    )
    return (weights * (velocity - target).square()).mean()


def _each(values: Tensor, like: Tensor) -> Tensor:
    return values.view(-1, *[1] * (like.ndim - 1))
