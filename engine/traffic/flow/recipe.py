"""How BehaviorFlow is trained: on the town's drills, and on a user's logs beside them."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from hardmile.engine.learning import Muon, Rank
from hardmile.engine.logs import LogEntry
from hardmile.engine.scene.constraints import Constraint
from hardmile.engine.scene.conventions import keyed_rng
from hardmile.engine.scene.scene import Scene
from hardmile.engine.storage import Folder

from .examples import Examples, make_examples
from .losses import LOSS_WEIGHTS, batch_losses
from .network import FlowNetwork
from .presets import FlowPreset
from .weights import load_network, save_network

Drills = Callable[[int, int], tuple[Scene, Sequence[Constraint]]]

_LOGS_SHARE = 0.5  # the drills keep up the control tokens and rare actions, which logs lack
_TUNING_RATE = 0.25
# Logs hold few emergencies, and tuning on them dulls the reactions. Averaging over this span restores them.
_AVERAGED_STEPS = 1_500
_WARM_UP = 0.02
_COOLING = 0.6


class FlowRecipe:
    """Each worker's pool of prepared scenes slides with the step, so a resumed run sees the same data."""

    def __init__(
        self,
        preset: FlowPreset,
        rank: Rank,
        seed: int,
        drills: Drills,
        logs: Sequence[LogEntry] = (),
        start: str | Path | None = None,
        steps: int | None = None,
    ) -> None:
        self._preset, self._rank, self._seed, self._drills, self._logs = preset, rank, seed, drills, logs
        self.steps = steps or (preset.steps if start is None else preset.tuning_steps)
        self._order = keyed_rng("order", seed).permutation(len(logs))
        self._drives: set[str] = set()
        if start is None:
            with torch.random.fork_rng(devices=[]):
                torch.manual_seed(keyed_rng("network", seed).integers(2**63))
                self.network = FlowNetwork(preset.size)
        else:
            trained = load_network(start)
            self.network, self._drives = trained.network, set(trained.drives)
        self.network.to(rank.device)
        self._rate = preset.learning_rate * (1.0 if start is None else _TUNING_RATE)
        self._optimisers = _optimisers(self.network)
        self._pool: dict[int, Examples] = {}
        self._averages = start is not None and bool(logs)
        self._earlier: list[torch.Tensor] = []  # the parameters with which the last are averaged

    def step(self, step: int) -> dict[str, float]:
        preset, rank = self._preset, self._rank
        if self._averages and step == max(self.steps - _AVERAGED_STEPS, 0):
            self._earlier = [parameter.detach().clone() for parameter in self.network.parameters()]
        first = int(step * preset.fresh / rank.count)
        numbers = range(first, first + math.ceil(preset.pool / rank.count))
        self._pool = {n: self._pool.get(n) or self._prepare(n * rank.count + rank.index) for n in numbers}
        rng = keyed_rng("batch", self._seed, step, rank.index)
        with rank.autocast():
            sequences = math.ceil(preset.sequences / rank.count)
            losses = batch_losses(self.network, list(self._pool.values()), sequences, rng, rank.device)
        self.network.zero_grad()
        total = torch.stack([weight * losses[name] for name, weight in LOSS_WEIGHTS.items()]).sum()
        total.backward()
        rank.average_gradients(self.network.parameters())
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), 5.0, foreach=True)
        done = (step + 0.5) / self.steps
        for optimiser in self._optimisers:
            optimiser.param_groups[0]["lr"] = self._rate * min(done / _WARM_UP, (1 - done) / _COOLING, 1.0)
            optimiser.step()
        if self._averages and step == self.steps - 1:
            for parameter, earlier in zip(self.network.parameters(), self._earlier, strict=True):
                parameter.detach().lerp_(earlier.to(rank.device), 0.5)
        return {"loss": total.item()} | {name: loss.item() for name, loss in losses.items()}

    def _prepare(self, number: int) -> Examples:
        rng = keyed_rng("examples", self._seed, number)
        if not self._logs or (number >= self._rank.count and rng.random() > _LOGS_SHARE):
            return make_examples(*self._drills(self._seed, number), rng)
        scene = self._logs[self._order[number % len(self._logs)]].load()
        self._drives.add(scene.drive)
        return make_examples(scene, (), rng)

    def state_dict(self) -> dict[str, Any]:
        self._drives = set().union(*self._rank.gather(self._drives))
        return {
            "network": self.network.state_dict(),
            "optimisers": [optimiser.state_dict() for optimiser in self._optimisers],
            "drives": sorted(self._drives),
            "earlier": self._earlier,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state["network"])
        for optimiser, saved in zip(self._optimisers, state["optimisers"], strict=True):
            optimiser.load_state_dict(saved)
        self._drives, self._earlier = set(state["drives"]), state["earlier"]

    def export(self, folder: Folder, name: str) -> None:
        save_network(self.network, self._drives, folder, name)


def _optimisers(network: FlowNetwork) -> list[torch.optim.Optimizer]:
    """Muon for the wide matrices, which it trains in far fewer steps, and AdamW for the rest."""
    wide = [
        module.weight
        for name, module in network.named_modules()
        if isinstance(module, torch.nn.Linear) and min(module.weight.shape) > 16 and "entries" not in name
    ]
    rest = [parameter for parameter in network.parameters() if not any(parameter is w for w in wide)]
    return [
        Muon(wide, weight_decay=0.02),
        torch.optim.AdamW(rest, betas=(0.9, 0.98), weight_decay=0.0, fused=True),
    ]
