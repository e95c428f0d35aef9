"""The three losses of equation 18, with lifecycles and then meta-actions teacher-forced."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from . import sequences as column
from .examples import Examples
from .network import FlowNetwork
from .sequences import NO_LABEL
from .tokens import ENTRY_TOKENS, EXITS

LOSS_WEIGHTS = {"lifecycle": 1.0, "meta_action": 2.0, "state": 1.0}
_SEQUENCES_PER_SCENE = 2
_SEQUENCES_PER_ENTRY_FRAME = 16
_ENTRY_WEIGHT = 0.05  # about the share of a log's frames in which an agent enters


def batch_losses(
    network: FlowNetwork,
    pool: Sequence[Examples],
    sequences: int,
    rng: np.random.Generator,
    device: torch.device,
) -> dict[str, Tensor]:
    """Draws a batch from the pool."""
    sizes = np.array([len(examples.rows) for examples in pool])
    drawn = rng.choice(len(pool), max(sequences // _SEQUENCES_PER_SCENE, 1), p=sizes / sizes.sum())
    scenes = [pool[index] for index in drawn.tolist()]
    picks = rng.integers(sizes[drawn, None], size=(len(drawn), _SEQUENCES_PER_SCENE))

    def joined(parts: list[np.ndarray]) -> Tensor:
        return torch.from_numpy(np.concatenate(parts)).to(device)

    tokens = [scene.tokens[pick] for scene, pick in zip(scenes, picks, strict=True)]
    losses = _living_losses(
        network,
        joined([scene.rows[pick] for scene, pick in zip(scenes, picks, strict=True)]).float(),
        joined([scene.shapes[own[..., column.SEGMENTS]] for scene, own in zip(scenes, tokens, strict=True)]),
        joined(tokens).long(),
        joined([scene.weights[pick] for scene, pick in zip(scenes, picks, strict=True)]).flatten(),
    )
    counted = scenes[:32]
    counts = network.entries.count(joined([scene.crowds for scene in counted]))
    losses["lifecycle"] += 0.1 * cross_entropy(
        counts.float(), joined([scene.entry_counts for scene in counted])
    )
    entered = [(scene, rng.integers(len(scene.sites), size=1)) for scene in scenes if len(scene.sites)]
    if entered := entered[: max(sequences // _SEQUENCES_PER_ENTRY_FRAME, 1)]:
        losses["entry"] = _entry_loss(
            network,
            joined([scene.crowds[scene.entry_frames[k]] for scene, k in entered]),
            joined([scene.site_features[k] for scene, k in entered]).float(),
            joined([scene.shapes[scene.sites[k]] for scene, k in entered]),
            joined([scene.entry_tokens[k] for scene, k in entered]),
        )
        losses["state"] = losses["state"] + _ENTRY_WEIGHT * losses["entry"]
    return losses


def _living_losses(
    network: FlowNetwork, rows: Tensor, shapes: Tensor, tokens: Tensor, weights: Tensor
) -> dict[str, Tensor]:
    at, _ = network.read(rows, network.map_encoder(shapes), tokens[..., column.KNOWN])
    tokens = tokens.flatten(0, 1)
    others = tokens[:, column.NEIGHBOUR_ACTIONS]

    def loss(logits: Tensor, label: int) -> Tensor:
        return (cross_entropy(logits.float(), tokens[:, label], reduction="none") * weights).mean()

    losses = {"lifecycle": loss(network.lifecycle(at), column.LIFECYCLE)}
    at, logits = network.action(at, others == EXITS)
    losses["meta_action"] = loss(logits, column.ACTION)
    at, logits = network.way(at, tokens[:, column.GIVEN_ACTION], others)
    losses["way"] = loss(logits, column.WAY)
    at, logits = network.acceleration(at, tokens[:, column.GIVEN_WAY])
    losses["acceleration"] = loss(logits, column.ACCELERATION)
    losses["aim"] = loss(network.aim(at, tokens[:, column.GIVEN_ACCELERATION]), column.AIM)
    return losses | {"state": losses["way"] + losses["acceleration"] + losses["aim"]}


def _entry_loss(
    network: FlowNetwork, crowds: Tensor, features: Tensor, shapes: Tensor, tokens: Tensor
) -> Tensor:
    entries = network.entries
    sites = entries.sites(features, network.map_encoder(shapes))
    x, total = (
        entries.begin(crowds)[:, None].expand(-1, tokens.shape[1], -1),
        torch.zeros((), device=crowds.device),
    )
    for position in range(ENTRY_TOKENS):
        logits, labels = entries.logits(position, x, sites, features[..., 0]), tokens[..., position]
        total = total + cross_entropy(logits.flatten(0, 1).float(), labels.flatten(), reduction="sum")
        x = entries.given(position, x, sites, labels.clamp(min=0))
    return total / (tokens[..., 0] != NO_LABEL).sum().clamp(min=1)
