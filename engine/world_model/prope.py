"""Attention with projective positional encoding (Li et al., 2025), in a narrow branch that starts at zero."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from .splitting import Split

_HEAD_WIDTH = 64
_ROPE_BASE = 100.0
_MOST_SCORES = 2**25


class Projections(NamedTuple):
    """Each picture's projection and its inverse (B, V, F, 4, 4); each token's column and row (S, 2)."""

    forward: Tensor
    inverse: Tensor
    places: Tensor


def attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Over the second axis of (N, tokens, heads, width)."""
    query, key, value = (each.transpose(1, 2) for each in (query, key, value))
    if (
        query.is_cpu
        and query.dtype == torch.bfloat16
        and query[..., 0].numel() * key.shape[2] <= _MOST_SCORES
    ):
        # Twice as fast as torch's fused kernel, which does not use the CPU's bfloat16 instructions.
        return ((query * query.shape[-1] ** -0.5 @ key.mT).softmax(dim=-1) @ value).transpose(1, 2)
    return functional.scaled_dot_product_attention(query, key, value).transpose(1, 2)


def _encoded(heads: Tensor, matrices: Tensor, places: Tensor) -> Tensor:
    """Of (B, V, F, S, heads, width): half the channels take the matrix, and a quarter turn by each axis."""
    vectors, turning = heads.float().chunk(2, dim=-1)
    vectors = vectors.unflatten(-1, (-1, 1, 4))
    projected = (vectors * matrices[:, :, :, None, None, None]).sum(-1).flatten(-2)
    first, second = turning.unflatten(-1, (2, 2, -1)).unbind(-2)
    count = first.shape[-1]
    angles = places[:, None, :, None] * _ROPE_BASE ** -(torch.arange(count, device=heads.device) / count)
    cos, sin = angles.cos(), angles.sin()
    turned = torch.stack([cos * first + sin * second, cos * second - sin * first], dim=-2).flatten(-3)
    return torch.cat([projected, turned], dim=-1).to(heads.dtype)


class CameraAttention(nn.Module):
    """Depends on the cameras only through their projections relative to one another."""

    def __init__(self, dim: int, width: int, within_frames: bool) -> None:
        super().__init__()
        self.heads, self.within_frames = max(width // _HEAD_WIDTH, 1), within_frames
        self.to_qkv, self.to_out = nn.Linear(dim, 3 * width), zero_linear(width, dim)

    def forward(self, tokens: Tensor, cameras: Projections, split: Split) -> Tensor:
        """(B, V, F, S, dim) in and out."""
        query, key, value = self.to_qkv(tokens).unflatten(-1, (3, self.heads, -1)).unbind(-3)
        query = _encoded(query, cameras.forward.mT, cameras.places)
        key, value = (split.whole(_encoded(each, cameras.inverse, cameras.places)) for each in (key, value))
        if self.within_frames:
            grouped = (each.transpose(1, 2).flatten(2, 3).flatten(0, 1) for each in (query, key, value))
            mixed = attend(*grouped).reshape(query.transpose(1, 2).shape).transpose(1, 2)
        else:
            mixed = attend(*(each.flatten(1, 3) for each in (query, key, value))).reshape(query.shape)
        return self.to_out(_encoded(mixed, cameras.forward, -cameras.places).flatten(-2))


def zero_linear(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer
