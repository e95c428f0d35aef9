"""The vocabularies of the state tokens, and seeded draws from the network's logits."""

import math

import numpy as np

from hardmile.engine.scene.compiled import kernel
from hardmile.engine.scene.constraints import MetaAction
from hardmile.engine.scene.conventions import POSE_STRIDE, STEP_S

FRAME_STEPS = POSE_STRIDE
FRAME_S = FRAME_STEPS * STEP_S
UNKNOWN_ACTION = len(MetaAction)  # of an agent that the model does not drive
EXITS = UNKNOWN_ACTION + 1  # stands for the meta-action of a neighbour that leaves


def _widening(first: float, last: float, count: int) -> np.ndarray:
    """Values above zero whose spacing starts at `first` and grows."""
    k = np.arange(1.0, count + 1)
    return first * k + (last - first * count) * (k / count) ** 3


def _about_zero(first: float, least: float, below: int, most: float, above: int) -> np.ndarray:
    return np.concatenate([-_widening(first, -least, below)[::-1], [0.0], _widening(first, most, above)])


# A living agent: how its speed changes, and how far left of its way it aims.
ACCELERATIONS_MPS2 = _about_zero(0.12, -8.0, 19, 4.0, 12)
AIMS_M = _about_zero(0.06, -5.0, 24, 5.0, 24)

# An entering agent: length, width and height, then its place, heading and speed relative to a lane segment.
MOST_ENTRIES = 7  # in one frame
ENTRY_SIZES = (np.geomspace(0.25, 16.0, 48), np.geomspace(0.25, 3.2, 32), np.geomspace(0.4, 4.2, 24))
ENTRY_STATES = (
    _about_zero(0.3, -25.0, 20, 25.0, 20),
    np.linspace(-6.0, 6.0, 9),
    np.linspace(-math.pi, math.pi, 49)[1:],
    np.append(0.0, _widening(0.6, 34.0, 23)),
)
ENTRY_TOKENS = 1 + len(ENTRY_SIZES) + 1 + len(ENTRY_STATES)  # with its category and its segment


def nearest_token(vocabulary: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.abs(values[..., None] - vocabulary).argmin(axis=-1)


@kernel
def mix(key: np.uint64, value: int) -> np.uint64:
    """SplitMix64: a new key from a key and a number."""
    z = key + (np.uint64(value) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@kernel
def noise_keys(seeds: np.ndarray, items: np.ndarray, step: int) -> np.ndarray:
    """One key for each seed and item, so that no other row or agent changes a draw."""
    keys = np.empty(len(seeds), np.uint64)
    for n in range(len(seeds)):
        keys[n] = mix(mix(seeds[n], items[n]), step)
    return keys


@kernel
def draw(logits: np.ndarray, keys: np.ndarray, head: int, temperature: float, floor: float) -> np.ndarray:
    """One token for each row of logits (N, V). Tokens under `floor` times the likeliest are left out."""
    tokens, odds = np.empty(len(logits), np.int64), np.empty(logits.shape[1])
    for n in range(len(logits)):
        best, total = 0, 0.0
        for v in range(len(odds)):
            best = v if logits[n, v] > logits[n, best] else best
        for v in range(len(odds)):
            odd = math.exp((logits[n, v] - logits[n, best]) / temperature)
            odds[v] = odd if odd >= floor else 0.0
            total += odds[v]
        left, tokens[n] = total * (mix(keys[n], head) >> np.uint64(11)) / 2.0**53, best
        for v in range(len(odds)):
            left -= odds[v]
            if left < 0.0:
                tokens[n] = v
                break
    return tokens
