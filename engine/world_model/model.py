"""The world model: its weights file, and sampling."""

import hashlib
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from diffusers.schedulers.scheduling_flow_match_euler_discrete import FlowMatchEulerDiscreteScheduler
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from hardmile.engine.learning import Rank, load_weights, save_weights
from hardmile.engine.storage import Folder, HardmileError, shown

from .codec import Codec, CodecShape, as_pictures
from .conditioning import TOKEN_PX, Encoded, anchored, encode_controls, injected
from .controls import Controls
from .conventions import Conventions, Sampling
from .network import LEVELS, Architecture, WorldTransformer
from .prompts import Prompts

BUNDLED_WEIGHTS = Path(__file__).with_name("tiny.safetensors")
KIND, VERSION = "world", 1

_OWN = Sampling()
_UNCACHED_SHARE = 0.2  # the first steps, which decide where things are
_ATTENTION = [
    SDPBackend.CUDNN_ATTENTION,
    SDPBackend.FLASH_ATTENTION,
    SDPBackend.EFFICIENT_ATTENTION,
    SDPBackend.MATH,
]


@dataclass(eq=False)
class WorldModel:
    network: WorldTransformer
    codec: Codec
    conventions: Conventions
    notes: dict[str, Any] = field(default_factory=dict)  # how it was trained
    digest: str = ""  # of its file

    def __post_init__(self) -> None:
        self.prompts = Prompts(self.conventions.text_encoder, self.network.shape.text_width)

    @classmethod
    def load(
        cls, location: str | Path | Folder = BUNDLED_WEIGHTS, device: str | torch.device = "cpu"
    ) -> Self:
        """From a weights file, or a training run's folder."""
        weights = load_weights(location, KIND, VERSION)
        notes = dict(weights.notes)
        try:
            with torch.device(device):
                network = WorldTransformer(Architecture(**_tuples(notes.pop("architecture"))))
                codec = Codec(CodecShape(**_tuples(notes.pop("codec"))))
            model = cls(network, codec, Conventions(**notes.pop("conventions")), notes, weights.digest)
            model.parts.load_state_dict(weights.tensors)
        except (KeyError, TypeError, RuntimeError) as error:
            raise HardmileError(f"{shown(location)} does not hold a whole world model ({error})") from error
        return model

    def save(self, folder: Folder, name: str) -> None:
        shapes = {
            "architecture": self.network.shape,
            "codec": self.codec.shape,
            "conventions": self.conventions,
        }
        notes = self.notes | {key: asdict(each) for key, each in shapes.items()}  # type: ignore[call-overload]
        halves = {key: tensor.half() for key, tensor in self.parts.state_dict().items()}
        save_weights(folder, name, halves, KIND, VERSION, notes)

    @property
    def parts(self) -> nn.Module:
        return nn.ModuleDict({"network": self.network, "codec": self.codec})

    @property
    def device(self) -> torch.device:
        return self.codec.mean.device

    def accelerated(self) -> Self:
        """For sampling on one GPU: halves the matrices, and compiles the blocks."""
        for layer in self.network.blocks.modules():
            if isinstance(layer, nn.Linear) and Rank(device=self.device).has_bfloat16:
                layer.to(torch.bfloat16)
        for block in self.network.blocks:
            block.compile()
        return self

    @contextmanager
    def computing(self) -> Iterator[None]:
        """Its precision, and the fastest attention that the device has."""
        with Rank(device=self.device).autocast(), sdpa_kernel(_ATTENTION, set_priority=True):
            yield

    @torch.no_grad()
    def generate(self, controls: Controls, key: object = 0, sampling: Sampling = _OWN) -> np.ndarray:
        """(V, F, H, W, 3) uint8. The same `key` gives the same noise, on any device."""
        with self.computing():
            latents = self.denoise(self.encode(controls), key, sampling)
            if not latents.isfinite().all():
                raise HardmileError("the world model's output is not finite; its weights are unusable")
            return as_pictures(self.codec.decode(latents[0])).cpu().numpy()

    def encode(self, controls: Controls) -> Encoded:
        own, (_, _, height, width) = self.conventions, controls.script.shape
        if height % TOKEN_PX or width % TOKEN_PX:
            raise HardmileError(f"the pictures are {width} x {height}; both must be multiples of {TOKEN_PX}")
        text = self.prompts(own.prompt if controls.prompt is None else controls.prompt, own.negative_prompt)
        return encode_controls(self.codec, controls, text[:1], own)

    @torch.no_grad()
    def denoise(self, encoded: Encoded, key: object, sampling: Sampling) -> Tensor:
        own, given = self.conventions, encoded.conditions
        steps = sampling.steps or own.steps
        guidance = own.guidance if sampling.guidance is None else sampling.guidance
        text = self.prompts(own.negative_prompt).to(self.device)
        untold = given._replace(text=text, switches=given.switches * (not own.guides_controls))
        scheduler: Any = FlowMatchEulerDiscreteScheduler(LEVELS, own.shift)
        unshifted = np.arange(steps, 0, -1) / steps
        scheduler.set_timesteps(steps, self.device, None if own.stock_schedule else unshifted.tolist())
        scheduler.set_begin_index(0)
        clean_level = scheduler.sigmas[-2 if own.stock_schedule else -1]
        generator = seeded(key)
        latents = noise = torch.randn(encoded.cue.shape, generator=generator).to(self.device)
        known: deque[tuple[Tensor, Tensor]] = deque(maxlen=2)  # the last levels and velocities computed
        for step, (time, level) in enumerate(zip(scheduler.timesteps, scheduler.sigmas, strict=False)):
            if unshifted[step] > sampling.identity_until:
                if own.fresh_cue_noise:
                    noise = torch.randn(noise.shape, generator=generator).to(self.device)
                latents = injected(latents, encoded, noise, level, True)
            latents, times = anchored(latents, encoded), torch.stack([level, clean_level])[None]
            pace = 2 if sampling.caching and step >= max(_UNCACHED_SHARE * steps, 2) else 1
            if step % pace:
                (before, earlier), (last, velocity) = known
                velocity = velocity + (velocity - earlier) * (level - last) / (last - before)
            else:
                velocity = self.network(latents, times, given)
                if guidance != 1:
                    if step % pace**2 == 0:
                        told = velocity - self.network(latents, times, untold)
                    velocity = velocity + (guidance - 1) * told
                known.append((level, velocity))
            latents = scheduler.step(velocity, time, latents).prev_sample
        return anchored(latents, encoded)


def seeded(*key: object, device: torch.device | str = "cpu") -> torch.Generator:
    digest = hashlib.blake2b("\x1f".join(map(str, key)).encode(), digest_size=7).digest()
    return torch.Generator(device).manual_seed(int.from_bytes(digest))


def _tuples(stored: Mapping[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in stored.items()}
