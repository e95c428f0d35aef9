"""Training: first the VAE, then the transformer by flow matching."""

from collections import defaultdict
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from hardmile.engine.learning import Rank
from hardmile.engine.scene.conventions import keyed_rng
from hardmile.engine.storage import Folder

from .clips import Clips
from .codec import Codec
from .feed import Feed
from .losses import crops_of, example_of, flow_loss, vae_losses, videos_of
from .model import WorldModel, seeded
from .network import WorldTransformer
from .optimisers import Optimiser, optimiser_for, rate_share
from .presets import Preset

_MOMENTS_RATE = 0.02


def untrained(preset: Preset, seed: int, device: torch.device | str = "cpu") -> WorldModel:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        network, codec = WorldTransformer(preset.architecture), Codec(preset.codec)
    return WorldModel(network.to(device), codec.to(device), preset.conventions)


class WorldRecipe:
    def __init__(self, model: WorldModel, preset: Preset, clips: Clips, seed: int, rank: Rank) -> None:
        self.model, self._preset, self._clips, self._seed, self._rank = model, preset, clips, seed, rank
        self.steps = preset.vae.steps + preset.flow.steps
        self._drives = set(model.notes.get("drives", ()))
        self._resumed: dict[str, Any] = {}
        self._stage = ""
        self._feed: Feed[Any]
        self._optimiser: Optimiser
        model.network.recompute = preset.recompute
        if rank.device.type == "cuda":
            torch.backends.cudnn.benchmark = True
            for part in (model.codec, *model.network.blocks):
                part.compile(dynamic=False)

    def step(self, step: int) -> dict[str, float]:
        name, own = (
            ("vae", step) if step < self._preset.vae.steps else ("flow", step - self._preset.vae.steps)
        )
        if name != self._stage:
            self._begin(name, own)
        generator = seeded(self._seed, self._rank.index, step, device=self._rank.device)
        with self._rank.autocast():
            batch = self._feed.batch(own)
            loss, shown = (self._vae if name == "vae" else self._flow)(batch, step, generator)
        self._optimiser.step(loss, rate_share(getattr(self._preset, name), own))
        return {key: value.item() for key, value in shown.items()}

    def _begin(self, name: str, step: int) -> None:
        stage, model = getattr(self._preset, name), self.model
        module: nn.Module = model.codec if name == "vae" else model.network
        prepare: Any = (
            partial(videos_of, device=model.device) if name == "vae" else partial(example_of, model)
        )
        self._drives = self._seen()
        self._feed = Feed(
            self._clips, stage.buckets, range(step, stage.steps), self._seed, self._rank, prepare
        )
        self._stage, self._optimiser = name, optimiser_for(module, stage, self._rank)
        if self._resumed.get("stage") == name:
            self._optimiser.load_state_dict(self._resumed.pop("optimiser"))

    def _vae(
        self, batch: list[Any], step: int, generator: torch.Generator
    ) -> tuple[Tensor, dict[str, Tensor]]:
        codec, preset = self.model.codec, self._preset
        videos, boxes = crops_of(
            batch, preset.crop_px, keyed_rng("crops", self._seed, self._rank.index, step)
        )
        pixels, edges, divergence, moments = vae_losses(
            codec, videos, 1 + preset.box_weight * boxes, generator
        )
        if preset.vae.from_scratch:  # trained weights keep the scale that their transformer knows
            mean, square = self._rank.mean(moments)[..., None, None, None]
            rate = max(_MOMENTS_RATE, 1 / (step + 1))
            codec.mean.lerp_(mean, rate)
            codec.deviation.lerp_((square - mean.square()).sqrt(), rate)
        return pixels + edges + preset.kl_weight * divergence, {"pixels": pixels, "kl": divergence}

    def _flow(
        self, batch: list[Any], step: int, generator: torch.Generator
    ) -> tuple[Tensor, dict[str, Tensor]]:
        model, by_shape = self.model, defaultdict(list)
        for example in batch:
            by_shape[example.latents.shape].append(example)
        untold = model.prompts(model.conventions.negative_prompt).to(model.device)
        losses = [
            len(alike) * flow_loss(model.network, alike, self._preset, untold, generator)
            for alike in by_shape.values()
        ]
        loss = torch.stack(losses).sum() / len(batch)
        return loss, {"flow": loss}

    def _seen(self) -> set[str]:
        return self._drives | (self._feed.drives if self._stage else set())

    def state_dict(self) -> dict[str, Any]:
        self._drives = set().union(*self._rank.gather(self._seen()))
        return {
            "weights": self.model.parts.state_dict(),
            "stage": self._stage,
            "optimiser": self._optimiser.state_dict(),
            "drives": sorted(self._drives),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.model.parts.load_state_dict(state["weights"])
        self._drives, self._resumed = set(state["drives"]), dict(state)

    def export(self, folder: Folder, name: str) -> None:
        self.model.notes |= {
            "drives": sorted(self._seen()),
            "steps": self.model.notes.get("steps", 0) + self.steps,
        }
        self.model.save(folder, name)
