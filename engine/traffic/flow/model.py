"""The learned traffic model. docs/behavior-flow.md describes it."""

from collections.abc import Sequence
from pathlib import Path

import torch

from hardmile.engine.scene.constraints import RolloutRequest
from hardmile.engine.scene.scene import Scene

from .decoding import Decoder
from .rollout import FlowRollout
from .stage import Stage
from .weights import BUNDLED_WEIGHTS, load_network


class BehaviorFlow:
    """A `TrafficModel`. `weights` is a file or a training run's folder; by default, the bundled weights."""

    def __init__(self, weights: str | Path | None = None, device: str = "cpu") -> None:
        trained = load_network(BUNDLED_WEIGHTS if weights is None else weights)
        self.digest, self.drives = trained.digest, trained.drives
        self._device = torch.device(device)
        self.network = trained.network.to(self._device).eval()
        self._decoder: Decoder | None = None

    def start(self, scene: Scene, requests: Sequence[RolloutRequest]) -> FlowRollout:
        if self._decoder is None or self._decoder.stage.scene is not scene:
            self._decoder = Decoder(self.network, Stage(scene), self._device)
        return FlowRollout(self._decoder, requests)
