"""Times SMART, with random weights, on one scene. `behavior_flow.py` runs this with the peer's interpreter.

Arguments: the checkout, a model config's name, the inputs, repeats, batch sizes. It prints one line of JSON.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from omegaconf import OmegaConf
from torch_geometric.data import Batch, HeteroData

STEPS = 91
SPAN_S = 8.0


def as_waymo(inputs: Any) -> HeteroData:
    def floats(array: np.ndarray) -> torch.Tensor:
        return torch.tensor(array, dtype=torch.float32)

    def padded(array: np.ndarray) -> np.ndarray:
        return np.pad(array, [(0, 0), (0, STEPS - array.shape[1])] + [(0, 0)] * (array.ndim - 2))

    pieces, poses = floats(inputs["pieces"]), floats(padded(inputs["poses"]))
    ahead, kinds = pieces[:, 1] - pieces[:, 0], torch.zeros(len(pieces), dtype=torch.uint8)
    roles = torch.zeros(len(poses), 3, dtype=torch.bool)
    roles[0, 0] = True
    return HeteroData(
        map_save={"traj_pos": pieces, "traj_theta": torch.atan2(ahead[:, 1], ahead[:, 0])},
        pt_token={"type": kinds, "pl_type": kinds, "light_type": kinds, "num_nodes": len(pieces)},
        agent={
            "num_nodes": len(poses),
            "valid_mask": torch.tensor(padded(inputs["valid"])),
            "role": roles,
            "type": torch.tensor(inputs["categories"]),
            "position": poses * torch.tensor([1.0, 1.0, 0.0]),
            "heading": poses[..., 2].clone(),
            "velocity": floats(padded(inputs["velocities"])),
            "shape": floats(inputs["sizes_m"]),
        },
    )


@torch.inference_mode()
def main(checkout: str, name: str, inputs: str, repeats: str, *batches: str) -> None:
    sys.path.insert(0, checkout)
    from src.smart.modules.smart_decoder import SMARTDecoder
    from src.smart.tokens.token_processor import TokenProcessor

    files = (Path(checkout, "configs/model", f"{stem}.yaml") for stem in ("smart", name))
    config = OmegaConf.merge(*map(OmegaConf.load, files)).model_config
    torch.manual_seed(0)
    tokeniser = TokenProcessor(**config.token_processor).eval()
    model = SMARTDecoder(**config.decoder, n_token_agent=tokeniser.n_token_agent).eval()
    scene = as_waymo(np.load(inputs))

    def rate(batch: int) -> float:
        """Tokenising is not timed, and the map is encoded once for the batch: both favour the peer."""
        road = tokeniser.tokenize_map(Batch.from_data_list([scene]))
        agents = tokeniser.tokenize_agent(Batch.from_data_list([scene] * batch))
        began = time.perf_counter()
        encoded = {key: torch.cat([value] * batch) for key, value in model.map_encoder(road).items()}
        encoded["batch"] = torch.arange(batch).repeat_interleave(len(road["batch"]))
        model.agent_encoder.inference(agents, encoded, config.validation_rollout_sampling)
        return len(agents["type"]) * SPAN_S / (time.perf_counter() - began)

    rate(1)
    print(json.dumps({batch: [rate(int(batch)) for _ in range(int(repeats))] for batch in batches}))


if __name__ == "__main__":
    main(*sys.argv[1:])
