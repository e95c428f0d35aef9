"""BehaviorFlow's weights files."""

from collections.abc import Collection
from dataclasses import asdict, dataclass
from pathlib import Path

from hardmile.engine.learning import load_weights, save_weights
from hardmile.engine.storage import Folder, HardmileError, shown

from .network import FlowNetwork
from .presets import NetworkSize

BUNDLED_WEIGHTS = Path(__file__).with_name("town.safetensors")
_KIND, _VERSION = "behavior_flow", 1


@dataclass(frozen=True)
class Trained:
    network: FlowNetwork
    drives: frozenset[str]  # the logs that it has learned from, other than drills
    digest: str


def save_network(network: FlowNetwork, drives: Collection[str], folder: Folder, name: str) -> None:
    notes = {"size": asdict(network.size), "drives": sorted(drives)}
    save_weights(folder, name, network.state_dict(), _KIND, _VERSION, notes)


def load_network(location: str | Path) -> Trained:
    weights = load_weights(location, _KIND, _VERSION)
    try:
        size, drives = NetworkSize(**weights.notes["size"]), frozenset(weights.notes["drives"])
        # The header is checked against the tensors before it decides how much memory is taken.
        blocks = sum(name.endswith(".age_bias") for name in weights.tensors)
        query = weights.tensors["scene_blocks.0.query.weight"]
        if (blocks, *query.shape) != (size.depth, size.heads * size.memory, size.width):
            raise ValueError("its tensors have other sizes")
        network = FlowNetwork(size)
        network.load_state_dict(weights.tensors)
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        cause = " ".join(str(error).split())[:200]
        raise HardmileError(
            f"{shown(location)} does not hold the network that its header names ({cause})"
        ) from error
    return Trained(network, drives, weights.digest)
