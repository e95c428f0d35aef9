"""A regression that stands in for a real model. As a script, it is `hardmile train` with that model."""

import sys
import time
from functools import partial

import torch

from hardmile.engine.learning import Rank, save_weights

ALONE = Rank()


class ToyRecipe:
    def __init__(self, rank=ALONE, logs=(), seed=0, steps=40, pause_s=0.0, nan_at=None):
        self.rank, self.seed, self.steps, self.pause_s, self.nan_at = rank, seed, steps, pause_s, nan_at
        self.scenes = [entry.load().id for entry in logs]
        torch.manual_seed(seed)
        self.network = torch.nn.Linear(4, 1)
        self.network.last_ranks_only = torch.nn.Parameter(torch.ones(1))
        self.optimiser = torch.optim.Adam(self.network.parameters(), 0.05)

    def step(self, step):
        time.sleep(self.pause_s)
        generator = torch.Generator().manual_seed(hash((self.seed, step, self.rank.index)))
        inputs = torch.randn(16, 4, generator=generator)
        loss = (self.network(inputs)[:, 0] - inputs.sum(1)).square().mean()
        is_last = self.rank.index == self.rank.count - 1
        if is_last:
            loss = loss + self.network.last_ranks_only.square().sum()
        self.optimiser.zero_grad()
        loss.backward()
        self.rank.average_gradients(self.network.parameters())
        self.optimiser.step()
        own = [parameter.tolist() for parameter in self.network.parameters()]
        assert all(other == own for other in self.rank.gather(own)), "the ranks drifted apart"
        return {"loss": float("nan") if is_last and step == self.nan_at else loss.item()}

    def state_dict(self):
        return {"network": self.network.state_dict(), "optimiser": self.optimiser.state_dict()}

    def load_state_dict(self, state):
        self.network.load_state_dict(state["network"])
        self.optimiser.load_state_dict(state["optimiser"])

    def export(self, folder, name):
        save_weights(folder, name, self.network.state_dict(), "toy", 1, {"scenes": self.scenes})


def toy_training(config, **quirks):
    return partial(ToyRecipe, seed=config.seed, steps=config.steps or 40, **quirks), {}


if __name__ == "__main__":
    from hardmile.pipelines import cli, train

    train.training_recipe = partial(toy_training, pause_s=0.01)
    sys.exit(cli.main())
