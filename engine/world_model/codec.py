"""Wan's VAE at a temporal stride of 1: one latent frame for each picture."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from diffusers.models.autoencoders.autoencoder_kl_wan import AutoencoderKLWan, WanCausalConv3d
from torch import Tensor, nn

CELL_PX = 8
CHANNELS = 16
_MOST_VALUES = {"cpu": 2**23, "cuda": 2**28}  # in one layer's output: the cache's size, and the memory's


@dataclass(frozen=True)
class CodecShape:
    width: int = 96
    multipliers: tuple[int, ...] = (1, 2, 4, 4)
    blocks: int = 2
    looks_back: bool = True  # to earlier frames; without, it is Wan's picture VAE, at a third of the cost


class Codec(nn.Module):
    """Videos are (N, 3, F, H, W) from -1 to 1, and latents (N, 16, F, H / 8, W / 8) of about unit variance.

    diffusers' own `encode` takes frames in fours after the first, and drops any left over.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(self, shape: CodecShape) -> None:
        super().__init__()
        self.shape = shape
        self.vae: Any = AutoencoderKLWan(
            base_dim=shape.width,
            dim_mult=list(shape.multipliers),
            num_res_blocks=shape.blocks,
            temperal_downsample=[False] * 3,
            scale_factor_temporal=1,
        )
        for name, layer in list(self.vae.named_modules()):
            if isinstance(layer, WanCausalConv3d) and layer.kernel_size[0] > 1 and not shape.looks_back:
                flat = WanCausalConv3d(layer.in_channels, layer.out_channels, (1, 3, 3), padding=(0, 1, 1))
                self.vae.set_submodule(name, flat)
        for layer in self.vae.modules():
            if isinstance(layer, nn.Conv3d):  # the layout that both oneDNN and cuDNN compute in
                layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last_3d)
        self.register_buffer("mean", torch.tensor(self.vae.config.latents_mean).view(-1, 1, 1, 1))
        self.register_buffer("deviation", torch.tensor(self.vae.config.latents_std).view(-1, 1, 1, 1))

    def forward(self, videos: Tensor, noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For training: the videos again, and their posterior's mean and log variance."""
        mean, log_variance = self.vae.quant_conv(self.vae.encoder(videos)).float().chunk(2, dim=1)
        log_variance = log_variance.clamp(-20.0, 10.0)
        drawn = mean + noise * (log_variance / 2).exp()
        return self.vae.decoder(self.vae.post_quant_conv(drawn)).float(), mean, log_variance

    def encode(self, videos: Tensor) -> Tensor:
        features = self._in_pieces(self.vae.encoder, videos, videos[0, 0, 0].numel())
        return (self.vae.quant_conv(features)[:, :CHANNELS].float() - self.mean) / self.deviation

    def decode(self, latents: Tensor) -> Tensor:
        features = self.vae.post_quant_conv(latents * self.deviation + self.mean)
        pixels = latents[0, 0, 0].numel() * CELL_PX**2
        return self._in_pieces(self.vae.decoder, features, pixels).float().clamp(-1.0, 1.0)

    def _in_pieces(self, half: Callable[..., Tensor], videos: Tensor, pixels: int) -> Tensor:
        """The layers are causal, so pieces that hand on their last two frames equal the whole."""
        pictures = max(_MOST_VALUES.get(videos.device.type, 2**22) // (pixels * self.shape.width), 1)
        if pictures >= videos.shape[2]:
            return torch.cat([half(some) for some in videos.split(pictures // videos.shape[2])])
        convolutions, done = sum(isinstance(each, WanCausalConv3d) for each in self.modules()), []
        for video in videos.split(1):
            kept = [None] * convolutions
            pieces = [half(piece, feat_cache=kept, feat_idx=[0]) for piece in video.split(pictures, dim=2)]
            done.append(torch.cat(pieces, dim=2))
        return torch.cat(done)


def as_videos(pictures: Tensor) -> Tensor:
    """From (N, F, H, W, 3) uint8."""
    return pictures.permute(0, 4, 1, 2, 3) / 127.5 - 1


def as_pictures(videos: Tensor) -> Tensor:
    return (videos * 127.5 + 127.5).round().to(torch.uint8).permute(0, 2, 3, 4, 1)
