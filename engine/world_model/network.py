"""Wan's transformer with CompoSIA's branches. Wan's own parameters keep diffusers' names.

Tokens are (B, V, F, S, dim): clips, views, frames, and the patches of one picture by rows.
"""

import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from diffusers.models.embeddings import get_timestep_embedding
from diffusers.models.transformers.transformer_wan import WanTransformer3DModel, WanTransformerBlock
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from .prope import CameraAttention, Projections, attend, zero_linear
from .splitting import Split

LEVELS = 1000  # Wan's time runs to this, which is pure noise
PATCH = 2  # latent cells along a token's side
_ACTION_WIDTH = 256
_RAY_WIDTH = 16
_DATA_VARIANCE = 0.25  # that the controls leave, roughly

# Wan's query and key norms keep float32 weights under autocast, which is as intended.
warnings.filterwarnings("ignore", "Mismatch dtype between input and weight")


@dataclass(frozen=True)
class Architecture:
    heads: int = 12
    head_width: int = 128
    layers: int = 30
    ffn_width: int = 8960
    text_width: int = 4096
    time_width: int = 256
    action_scales: tuple[float, ...] = (20.0, 100.0, 300.0)  # of a frame's metres ahead, metres left, radians
    action_to_head: bool = False
    prope: bool = True
    multi_view: bool = True
    predicts_data: bool = False  # instead of the velocity, so that narrow tokens need not carry the noise

    @property
    def dim(self) -> int:
        return self.heads * self.head_width

    def wan(self) -> dict[str, Any]:
        """The arguments of diffusers' model."""
        return {
            "num_attention_heads": self.heads,
            "attention_head_dim": self.head_width,
            "num_layers": self.layers,
            "ffn_dim": self.ffn_width,
            "text_dim": self.text_width,
            "freq_dim": self.time_width,
        }


class Conditions(NamedTuple):
    """The controls of B clips, as tensors."""

    text: Tensor  # (B, L, text_width)
    layout: Tensor  # (B, V, C, F, h, w) latents
    clean: Tensor  # (B, V, h / 2, w / 2) bool: the first frame's tokens that hold no noise
    moves: Tensor  # (B, F, 3) the ego's next pose, from each of its poses
    picture_from_world: Tensor  # (B, V, F, 4, 4) PRoPE's projections
    picture_from_ego: Tensor  # (B, V, F, 4, 4) the same without the ego's motion
    switches: Tensor  # (B, 3) 0 or 1: the layout, the local action branch, the global one


class _Shared(NamedTuple):
    """What every block takes."""

    text: Tensor
    modulation: Tensor  # (2, B, 1, F, 1, 6, dim) for noisy tokens, and for clean ones
    clean: Tensor  # (B, V, F, S, 1)
    cos: Tensor  # (F, S, 1, head_width / 2)
    sin: Tensor
    path: Projections
    path_switch: Tensor
    rig: Projections


class Block(nn.Module):
    """Takes over the layers of diffusers' block, whose forward has no room for more."""

    def __init__(self, wan: WanTransformerBlock, shape: Architecture) -> None:
        super().__init__()
        self.norm1, self.norm2, self.norm3 = wan.norm1, wan.norm2, wan.norm3
        self.attn1: Any = wan.attn1
        self.attn2: Any = wan.attn2
        self.ffn, self.scale_shift_table = wan.ffn, wan.scale_shift_table
        self.prope = CameraAttention(shape.dim, shape.dim // 8, False) if shape.prope else None
        self.views = CameraAttention(shape.dim, shape.dim // 4, True) if shape.multi_view else None

    def forward(self, tokens: Tensor, shared: _Shared, split: Split) -> Tensor:
        noisy, clean = shared.modulation + self.scale_shift_table
        shift, scale, gate, ffn_shift, ffn_scale, ffn_gate = (
            torch.where(shared.clean, clean[..., part, :], noisy[..., part, :]) for part in range(6)
        )
        normed = (self.norm1(tokens.float()) * (1 + scale) + shift).type_as(tokens)
        mixed = self._within_views(normed, shared, split)
        if self.prope:
            mixed = mixed + shared.path_switch * self.prope(normed, shared.path, split)
        if self.views and tokens.shape[1] > 1:
            mixed = mixed + self.views(normed, shared.rig, split)
        tokens = (tokens.float() + mixed * gate).type_as(tokens)
        normed = self.norm2(tokens.float()).type_as(tokens)
        tokens = tokens + self._to_text(normed.flatten(1, 3), shared.text).view_as(tokens)
        normed = (self.norm3(tokens.float()) * (1 + ffn_scale) + ffn_shift).type_as(tokens)
        return (tokens.float() + self.ffn(normed) * ffn_gate).type_as(tokens)

    def _to_text(self, tokens: Tensor, text: Tensor) -> Tensor:
        layers = self.attn2
        parts = layers.norm_q(layers.to_q(tokens)), layers.norm_k(layers.to_k(text)), layers.to_v(text)
        return layers.to_out[0](
            attend(*(each.unflatten(-1, (layers.heads, -1)) for each in parts)).flatten(2)
        )

    def _within_views(self, tokens: Tensor, shared: _Shared, split: Split) -> Tensor:
        layers = self.attn1
        value = layers.to_v(tokens).unflatten(-1, (layers.heads, -1))

        def turned(flat: Tensor) -> Tensor:
            x, y = flat.unflatten(-1, (layers.heads, -1, 2)).unbind(-1)
            pairs = x * shared.cos - y * shared.sin, x * shared.sin + y * shared.cos
            return torch.stack(pairs, dim=-1).flatten(-2).to(value.dtype)

        query, key = turned(layers.norm_q(layers.to_q(tokens))), turned(layers.norm_k(layers.to_k(tokens)))
        videos = (each.flatten(2, 3).flatten(0, 1) for each in (query, split.whole(key), split.whole(value)))
        return layers.to_out[0](attend(*videos).reshape(tokens.shape))


class WorldTransformer(nn.Module):
    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        wan: Any = WanTransformer3DModel(**shape.wan())
        self.shape, self.split, self.recompute, dim = shape, Split(), False, shape.dim
        self.rope, self.patch_embedding = wan.rope, wan.patch_embedding
        self.condition_embedder, self.scale_shift_table = wan.condition_embedder, wan.scale_shift_table
        self.blocks = nn.ModuleList(Block(block, shape) for block in wan.blocks)
        self.norm_out, self.proj_out = wan.norm_out, wan.proj_out

        patch = (1, PATCH, PATCH)
        self.layout_adapter = nn.Conv3d(wan.config.in_channels, dim, patch, patch)
        self.layout_projection = zero_linear(dim, dim)
        self.action_embedding = nn.Sequential(
            nn.Linear(_ACTION_WIDTH * len(shape.action_scales), dim), nn.SiLU(), nn.Linear(dim, dim)
        )
        self.action_projection = nn.Sequential(nn.SiLU(), zero_linear(dim, 6 * dim))
        self.ray_projection = zero_linear(3 * _RAY_WIDTH, dim) if shape.multi_view else None

    def forward(self, latents: Tensor, times: Tensor, given: Conditions) -> Tensor:
        """The velocity, noise minus data, at latents (B, V, C, F, h, w).

        `times` (B, 2) holds the noise level of the noisy tokens and of the clean ones, from 0 to 1.
        """
        clips, views, channels, frames, height, width = latents.shape
        rows, columns, own = height // PATCH, width // PATCH, self.split.own
        with_layout, with_local, with_global = given.switches.T[..., None, None, None, None]
        grid = torch.cartesian_prod(*(torch.arange(n, device=latents.device) for n in (rows, columns)))
        places = own(grid.view(-1, 2).flip(1).float(), 0)

        tokens = own(_patches(self.patch_embedding, latents))
        layout = self.layout_projection(own(_patches(self.layout_adapter, given.layout)))
        tokens = tokens + with_layout.type_as(tokens) * layout
        rig = _projections(given.picture_from_ego, places)
        if self.ray_projection:
            tokens = tokens + self.ray_projection(_rays(rig, rows, columns).type_as(tokens))

        time, modulation, text, _ = self.condition_embedder(LEVELS * times.T.flatten(), given.text)
        action = self.action_embedding(self._moves(given.moves).type_as(tokens))[:, None, :, None]
        modulation = modulation.view(2, clips, 1, 1, 1, -1).float() + with_local * self.action_projection(
            action
        )
        time = time.view(2, clips, 1, 1, 1, -1).float()
        if self.shape.action_to_head:
            time = time + with_local * action

        first = (torch.arange(frames, device=latents.device) == 0)[:, None, None]
        clean = own(given.clean.view(clips, views, 1, -1, 1) & first)
        cos, sin = (
            own(each.view(frames, rows * columns, 1, -1)[..., ::2], 1) for each in self.rope(latents[0])
        )
        path = _projections(given.picture_from_world, places)
        shared = _Shared(
            text, modulation.unflatten(-1, (6, -1)), clean, cos.float(), sin.float(), path, with_global, rig
        )
        for block in self.blocks:
            if self.recompute and torch.is_grad_enabled():
                tokens = checkpoint(block, tokens, shared, self.split, use_reentrant=False)
            else:
                tokens = block(tokens, shared, self.split)

        time = torch.where(clean, time[1], time[0])
        shift, scale = self.scale_shift_table[0]
        normed = (self.norm_out(tokens.float()) * (1 + scale + time) + shift + time).type_as(tokens)
        patches = self.split.whole(self.proj_out(normed))
        patches = patches.view(clips, views, frames, rows, columns, PATCH, PATCH, channels)
        output = patches.permute(0, 1, 7, 2, 3, 5, 4, 6).reshape(latents.shape).float()
        return _velocity(latents, output, times[:, 0]) if self.shape.predicts_data else output

    def _moves(self, moves: Tensor) -> Tensor:
        scales = self.shape.action_scales
        scaled = torch.stack([moves[..., axis] * scale for axis, scale in enumerate(scales)], dim=-1)
        return _sinusoids(scaled, _ACTION_WIDTH)

    def branch_parameters(self) -> set[str]:
        """The names of those that Wan lacks."""
        new = ("layout_", "action_", "ray_", ".prope.", ".views.")
        return {name for name, _ in self.named_parameters() if any(part in name for part in new)}


def _velocity(latents: Tensor, residual: Tensor, level: Tensor) -> Tensor:
    """The data are a linear guess from the latents plus the network's residual (Karras et al., 2022)."""
    level = level.view(-1, 1, 1, 1, 1, 1)
    variance = (1 - level) ** 2 * _DATA_VARIANCE + level**2
    return latents * (level - (1 - level) * _DATA_VARIANCE) / variance - residual * variance.rsqrt()


def _patches(embedding: nn.Conv3d, latents: Tensor) -> Tensor:
    embedded = embedding(latents.flatten(0, 1).to(embedding.weight.dtype))
    return embedded.flatten(3).permute(0, 2, 3, 1).unflatten(0, latents.shape[:2]).contiguous()


def _sinusoids(values: Tensor, width: int, longest: int = 10_000) -> Tensor:
    """(..., N * width) of values (..., N)."""
    waves = get_timestep_embedding(values.flatten(), width, True, 0, max_period=longest)
    return waves.view(*values.shape[:-1], -1)


def _projections(matrices: Tensor, places: Tensor) -> Projections:
    return Projections(matrices, torch.linalg.inv_ex(matrices).inverse.contiguous(), places)


def _rays(rig: Projections, rows: int, columns: int) -> Tensor:
    """Where each token looks in the ego's frame, which tells the views apart on any rig."""
    x, y = (rig.places + 0.5).unbind(-1)
    pixels = torch.stack([x / columns - 0.5, y / rows - 0.5, torch.ones_like(x)], dim=-1)
    rays = (rig.inverse[..., None, :3, :3] * pixels[:, None]).sum(-1)
    return _sinusoids(24 * nn.functional.normalize(rays, dim=-1), _RAY_WIDTH, 50)
