"""Sizes of the network and of its training, from a test's to an H100's."""

from dataclasses import dataclass


@dataclass(frozen=True)
class NetworkSize:
    width: int
    memory: int  # of each neighbour, way and map segment
    heads: int
    depth: int  # blocks in each of the four stages


@dataclass(frozen=True)
class FlowPreset:
    """Counts are totals over all workers."""

    size: NetworkSize
    steps: int
    tuning_steps: int  # from other weights
    sequences: int  # in a batch, each of eight frames
    pool: int  # scenes that a batch is drawn from
    fresh: float  # scenes that enter the pool with each step
    learning_rate: float


PRESETS = {
    "tiny": FlowPreset(NetworkSize(32, 16, 2, 1), 20, 10, 16, 4, 0.05, 4e-3),
    "cpu": FlowPreset(NetworkSize(96, 48, 4, 1), 9_000, 1_500, 256, 800, 0.56, 3e-3),
    "a100": FlowPreset(NetworkSize(256, 128, 8, 2), 100_000, 20_000, 1024, 4_000, 1.0, 1.5e-3),
    "h100": FlowPreset(NetworkSize(384, 128, 8, 3), 200_000, 40_000, 2048, 8_000, 1.0, 1e-3),
}
