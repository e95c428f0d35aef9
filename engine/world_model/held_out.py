"""Clips that training never sees, and the loss on them."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from hardmile.engine.learning import Rank
from hardmile.engine.logs import LogEntry
from hardmile.engine.scene.conventions import keyed_rng

from .clips import Clips, LogClips, Shape, training_pair
from .codec import as_videos
from .conditioning import anchored, clean_cells, encode_pictures, noised
from .model import WorldModel, seeded

_CLIPS = range(0, 32, 4)  # apart, as a source may cut consecutive clips from one scene
_LEVELS = (0.25, 0.5, 0.75)  # of noise
_LEAST_SCENES, _MOST_HELD, _HELD_SHARE, _LAST_SHARE = 5, 16, 0.1, 0.2


def divided(logs: Sequence[LogEntry], seed: int) -> tuple[LogClips, LogClips]:
    """For training, and held out. Which pictures those are does not depend on the seed."""
    if len(logs) < _LEAST_SCENES:  # too few to give one up
        return LogClips(logs, seed, (0.0, 1 - _LAST_SHARE)), LogClips(logs, 0, (1 - _LAST_SHARE, 1.0))
    order = sorted(logs, key=lambda entry: keyed_rng("held out", entry.scene_id).random())
    held = min(max(round(_HELD_SHARE * len(logs)), 1), _MOST_HELD)
    return LogClips(order[held:], seed), LogClips(order[:held], 0)


def held_out_losses(model: WorldModel, clips: Clips, shape: Shape, rank: Rank) -> dict[str, float]:
    """Mean squared errors, with fixed noise. Every rank calls it.

    `denoised` is of pictures restored from noisy latents in one step, and `vae` of pictures encoded and
    decoded. `flow` is of the velocity, so it compares only models that share a VAE.
    """
    own = [_losses(model, clips, number, shape, rank) for number in _CLIPS[rank.index :: rank.count]]
    rows = [row for each in rank.gather(own) for row in each]
    return {name: sum(sorted(row[name] for row in rows)) / len(rows) for name in rows[0]}


@torch.no_grad()
def _losses(model: WorldModel, clips: Clips, number: int, shape: Shape, rank: Rank) -> dict[str, float]:
    pair = training_pair(clips(number, shape), keyed_rng("held out", number))
    videos = as_videos(torch.tensor(pair.pictures, device=model.device))
    denoised, flow = [], []
    with rank.autocast():
        encoded = model.encode(replace(pair.controls, cue=None, hole=None))  # a cue is cut from the answer
        latents = encode_pictures(model.codec, pair.pictures)
        noisy_cells = ~clean_cells(encoded.conditions, latents.shape[3])
        for level in torch.tensor(_LEVELS, device=model.device):
            noise = torch.randn(latents.shape, generator=seeded("held out", number, level.item()))
            noise = noise.to(model.device)
            noisy = anchored(noised(latents, noise, level), encoded)
            velocity = model.network(noisy, torch.stack([level, 0 * level])[None], encoded.conditions)
            flow.append(noisy_cells * (velocity - (noise - latents)))
            denoised.append(model.codec.decode(anchored(noisy - level * velocity, encoded)[0]) - videos)
        errors = {"denoised": denoised, "vae": [model.codec.decode(latents[0]) - videos], "flow": flow}
    return {name: sum(e.square().mean().item() for e in each) / len(each) for name, each in errors.items()}
