"""The network: for each frame it decodes lifecycles, then meta-actions, then states (equation 11)."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from hardmile.engine.scene.tracks import Category

from .choices import CHOICES
from .features import LIFE_FEATURES, NEAR_SEGMENTS, SEGMENT_FEATURES, WAY_FEATURES, WAY_OFFSET_UNIT_M, WIDTHS
from .layers import Block, HistoryAttention, OrderedHead, mlp
from .neighbours import NEIGHBOUR_FEATURES, NEIGHBOURS
from .population import CROWD_FEATURES, SITE_FEATURES
from .presets import NetworkSize
from .segments import SHAPE_FEATURES
from .tokens import ACCELERATIONS_MPS2, AIMS_M, ENTRY_SIZES, ENTRY_STATES, EXITS, MOST_ENTRIES, UNKNOWN_ACTION

_HIDDEN = -1e4


@dataclass(frozen=True)
class Decoding:
    """N agents part of the way through a frame."""

    x: Tensor  # (N, width)
    memory: Tensor  # (N, K, memory): neighbours, then ways, then map segments
    bias: Tensor  # (N, 1, K)
    ways: Tensor  # (N, CHOICES, WAY_FEATURES)
    life: Tensor


class FlowNetwork(nn.Module):
    def __init__(self, size: NetworkSize) -> None:
        super().__init__()
        width, memory = size.width, size.memory
        self.size = size

        def blocks() -> nn.ModuleList:
            return nn.ModuleList(Block(width, memory, size.heads) for _ in range(size.depth))

        self.map_encoder = mlp(SHAPE_FEATURES, memory, memory)
        self.own_encoder = mlp(WIDTHS[0], 2 * width, width)
        self.neighbour_encoder = mlp(NEIGHBOUR_FEATURES, 2 * memory, memory)
        self.way_encoder = mlp(WAY_FEATURES, memory, memory)
        self.segment_place = nn.Linear(SEGMENT_FEATURES, memory)
        self.history = nn.ModuleList(HistoryAttention(width, size.heads) for _ in range(size.depth))
        self.scene_blocks, self.action_blocks = blocks(), blocks()
        self.way_blocks, self.motion_blocks = blocks(), blocks()
        self.life_norm, self.life_head = nn.LayerNorm(width), mlp(width + LIFE_FEATURES, memory, 2)
        self.action_head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, UNKNOWN_ACTION))
        self.own_action = nn.Embedding(UNKNOWN_ACTION, width)
        self.neighbour_action = nn.Parameter(torch.zeros(EXITS + 1, memory))
        self.way_query = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, memory))
        self.chosen_way = mlp(WAY_FEATURES, width, width)
        self.acceleration_head = OrderedHead(width, ACCELERATIONS_MPS2)
        self.chosen_acceleration = nn.Linear(1, width)
        self.aim_head = OrderedHead(width, AIMS_M)
        self.entries = EntryNetwork(memory)

    def read(
        self, rows: Tensor, segments: Tensor, known: Tensor, cache: Tensor | None = None
    ) -> tuple[Decoding, Tensor]:
        """Reads rows (R, T, FEATURES) of T successive frames, with their near segments' encodings.

        `cache` (R, P, depth, 2 width) holds the earlier frames' keys and values. Also returns the new ones.
        """
        own, *lists, life = rows.flatten(0, 1).split(WIDTHS, dim=-1)
        neighbours, ways, places = (
            part.unflatten(-1, (count, -1)).contiguous()
            for part, count in zip(lists, (NEIGHBOURS, CHOICES, NEAR_SEGMENTS), strict=True)
        )
        near = (self.segment_place(places) + segments.flatten(0, 1)).relu_()
        memory = torch.cat([self.neighbour_encoder(neighbours), self.way_encoder(ways), near], dim=1)
        filled = torch.cat([neighbours[..., 0], ways[..., 0], places[..., 0]], dim=1)
        bias = (1.0 - filled[:, None]) * _HIDDEN
        x, new = self.own_encoder(own).float(), []
        for layer, (block, history) in enumerate(zip(self.scene_blocks, self.history, strict=True)):
            x = block(x, memory, bias).unflatten(0, rows.shape[:2])
            x, keys_values = history(x, known, None if cache is None else cache[:, :, layer])
            x = x.flatten(0, 1)
            new.append(keys_values)
        return Decoding(x, memory, bias, ways, life), torch.stack(new, dim=2)

    def lifecycle(self, at: Decoding) -> Tensor:
        """Logits of ALIVE and EXIT."""
        return self.life_head(torch.cat([self.life_norm(at.x), at.life], dim=-1))

    def action(self, at: Decoding, neighbour_exits: Tensor) -> tuple[Decoding, Tensor]:
        """Logits of the meta-actions, given which neighbours (N, NEIGHBOURS) leave."""
        bias = at.bias.clone()
        bias[:, 0, :NEIGHBOURS].masked_fill_(neighbour_exits, _HIDDEN)
        at = _through(self.action_blocks, replace(at, bias=bias))
        return at, self.action_head(at.x)

    def way(self, at: Decoding, action: Tensor, neighbour_actions: Tensor) -> tuple[Decoding, Tensor]:
        """Logits of the ways within reach, given everyone's meta-action."""
        slots = nn.functional.pad(neighbour_actions, (0, CHOICES + NEAR_SEGMENTS), value=UNKNOWN_ACTION)
        # As a product, the backward pass is several times quicker than an embedding's.
        tokens = slots[..., None] == torch.arange(EXITS + 1, device=slots.device)
        memory = at.memory + tokens.to(at.memory.dtype) @ self.neighbour_action
        at = _through(self.way_blocks, replace(at, x=at.x + self.own_action(action), memory=memory))
        ways = slice(NEIGHBOURS, NEIGHBOURS + CHOICES)
        logits = (at.memory @ (0.3 * self.way_query(at.x))[..., None]).mT + at.bias
        return at, logits[:, 0, ways]

    def acceleration(self, at: Decoding, choice: Tensor) -> tuple[Decoding, Tensor]:
        way = at.ways[torch.arange(len(choice), device=choice.device), choice]
        at = _through(self.motion_blocks, replace(at, x=at.x + self.chosen_way(way), ways=way))
        return at, self.acceleration_head(at.x, torch.zeros(len(way), device=way.device))

    def aim(self, at: Decoding, acceleration: Tensor) -> Tensor:
        chosen = self.chosen_acceleration(self.acceleration_head.values[acceleration, None] / 4)
        return self.aim_head(at.x + chosen, at.ways[:, 2].float() * WAY_OFFSET_UNIT_M)


def _through(blocks: nn.ModuleList, at: Decoding) -> Decoding:
    x = at.x
    for block in blocks:
        x = block(x, at.memory, at.bias)
    return replace(at, x=x)


class EntryNetwork(nn.Module):
    """How many agents enter, and for each its tokens in the order of equation 17.

    They are category, length, width, height, map segment, and then offset, distance, heading and speed.
    """

    SITE = 1 + len(ENTRY_SIZES)

    def __init__(self, width: int) -> None:
        super().__init__()
        counts = [len(Category), *map(len, ENTRY_SIZES), width, *map(len, ENTRY_STATES)]
        self.count = mlp(CROWD_FEATURES, width, MOST_ENTRIES + 1)
        self.begin = nn.Linear(CROWD_FEATURES, width)
        self.site_place, self.site_out = nn.Linear(SITE_FEATURES, width), nn.Linear(width, width)
        self.heads = nn.ModuleList(mlp(width, width, count) for count in counts)
        self.embeddings = nn.ParameterList(0.1 * torch.randn(count, width) for count in counts)

    def sites(self, features: Tensor, segments: Tensor) -> Tensor:
        """(B, SITES, width), from each site's features and its segment's encoding."""
        return self.site_out((self.site_place(features) + segments).relu_())

    def logits(self, position: int, x: Tensor, sites: Tensor, filled: Tensor) -> Tensor:
        """For x (B, E, width): E agents that enter each of B scenes."""
        out = self.heads[position](x)
        return out @ sites.mT * 0.3 + (1.0 - filled[:, None]) * _HIDDEN if position == self.SITE else out

    def given(self, position: int, x: Tensor, sites: Tensor, tokens: Tensor) -> Tensor:
        if position == self.SITE:
            return x + sites.take_along_dim(tokens[..., None], dim=1)
        return x + self.embeddings[position][tokens]
