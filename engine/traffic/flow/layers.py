"""The parts of BehaviorFlow's transformer."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

HISTORY_FRAMES = 6  # that a frame attends to, itself included
_BUMPS = 3


def mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(inplace=True), nn.Linear(hidden, outputs))


def _silent(layer: nn.Linear) -> nn.Linear:
    """A residual branch that starts at zero lets training begin at full rate."""
    nn.init.zeros_(layer.weight)
    return layer


class HistoryAttention(nn.Module):
    """Causal self-attention over one agent's frames, with a learned bias for their age."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.norm = heads, nn.LayerNorm(width)
        self.query, self.key_value = nn.Linear(width, width, bias=False), nn.Linear(width, 2 * width)
        self.out = _silent(nn.Linear(width, width, bias=False))
        self.age_bias = nn.Parameter(-torch.logspace(0.3, -1, heads)[:, None] * torch.arange(HISTORY_FRAMES))

    def forward(self, x: Tensor, known: Tensor, cached: Tensor | None) -> tuple[Tensor, Tensor]:
        """x (R, T, width) follows the frames in `cached` (R, P, 2 width).

        `known` (R, T) counts each frame's past. Also returns the new keys and values.
        """
        normed = self.norm(x)
        new = self.key_value(normed)
        frames = new if cached is None else torch.cat([cached, new], dim=1)
        steps = torch.arange(frames.shape[1], device=x.device)
        age = steps[-x.shape[1] :, None] - steps
        hidden = (age < 0) | (age > known[:, :, None].clamp(max=HISTORY_FRAMES - 1))
        bias = torch.where(hidden[:, None], -torch.inf, self.age_bias[:, age.clamp(0, HISTORY_FRAMES - 1)])
        query, key, value = (
            part.unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for part in (self.query(normed), *frames.chunk(2, dim=-1))
        )
        read = functional.scaled_dot_product_attention(query, key, value, bias.to(query.dtype))
        return x + self.out(read.transpose(1, 2).flatten(2)), new


class Block(nn.Module):
    """Attention to an agent's surroundings, then a feed-forward layer.

    All heads share one memory as keys and values, so nothing is projected for each pair.
    """

    def __init__(self, width: int, memory: int, heads: int) -> None:
        super().__init__()
        self.heads, self.norm, self.second_norm = heads, nn.LayerNorm(width), nn.LayerNorm(width)
        self.query = nn.Linear(width, heads * memory)
        self.out = _silent(nn.Linear(heads * memory, width, bias=False))
        self.up, self.down = nn.Linear(width, 3 * width), _silent(nn.Linear(3 * width, width, bias=False))

    def forward(self, x: Tensor, memory: Tensor, bias: Tensor) -> Tensor:
        """x (N, width), memory (N, K, memory), and bias (N, 1, K), which hides the empty slots."""
        query = self.query(self.norm(x)).unflatten(-1, (self.heads, -1))
        # In this order the memory's gradient is contiguous, which makes a training step a quarter quicker.
        weights = ((memory @ (query * memory.shape[-1] ** -0.5).mT).mT + bias).softmax(dim=-1)
        x = x + self.out((weights @ memory).flatten(1))
        return x + self.down(self.up(self.second_norm(x)).relu_())


class OrderedHead(nn.Module):
    """Log-probabilities of tokens that stand for numbers, as a mixture of bumps over the vocabulary.

    Near tokens then share what is learned, which a plain softmax takes far longer to find out.
    """

    values: Tensor

    def __init__(self, width: int, vocabulary: np.ndarray) -> None:
        super().__init__()
        self.norm, self.up, self.bumps = (
            nn.LayerNorm(width),
            nn.Linear(width, width),
            nn.Linear(width, 3 * _BUMPS),
        )
        nn.init.normal_(self.bumps.weight, std=0.01)
        self.register_buffer("values", torch.tensor(vocabulary, dtype=torch.float32), persistent=False)

    def forward(self, x: Tensor, about: Tensor) -> Tensor:
        """The first bump is placed relative to `about` (N,)."""
        hidden = self.up(self.norm(x)).relu_()
        with torch.autocast(x.device.type, enabled=False):
            weight, middle, spread = self.bumps(hidden.float())[:, :, None].chunk(3, dim=1)
            middle = middle + functional.pad(about[:, None, None], (0, 0, 0, _BUMPS - 1))
            apart = (self.values - middle) / (0.01 + 0.3 * spread.clamp(max=4.0).exp())
            bumps = (-(1.0 + apart * apart).sqrt()).log_softmax(dim=-1)
            return (bumps + weight.log_softmax(dim=1)).logsumexp(dim=1)
