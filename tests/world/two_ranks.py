"""Checks of sharded training that run on both ranks. They share a process group, as starting one is slow."""

from dataclasses import replace
from unittest import mock

import pytest
import torch
from world.small_training import small_plan

from hardmile.actors.training import Training
from hardmile.engine.learning import OWN, ZeroOptimiser, load_checkpoint
from hardmile.engine.world_model import optimisers
from hardmile.engine.world_model.presets import Stage


def check_sharded_training(logs, out, rank, on_progress):
    _zero_steps_as_plain_adamw_does(rank)
    plan = small_plan(vae_steps=14, flow_steps=10)
    Training(plan, logs, out / "unbroken", 0)(rank, on_progress)
    broken = Training(plan, logs, out / "broken", 0)
    for saved in (10, 20):  # once in each stage
        with pytest.raises(InterruptedError):
            replace(broken, build_recipe=_stopping(plan, saved + 1))(rank, on_progress)
        rank.gather(None)
        assert load_checkpoint(broken.out).step == saved
    broken(rank, on_progress)
    rank.gather(None)

    state = load_checkpoint(broken.out, rank.index).state
    moments = sum(each["exp_avg"].numel() for each in state[OWN]["share"]["state"].values())
    assert moments == pytest.approx(sum(p.numel() for p in plan.start().network.parameters()) / 2, rel=0.01)


def _stopping(plan, at):
    def build(rank, logs):
        recipe = plan(rank, logs)
        usual = recipe.step

        def step(number):
            if number == at:
                raise InterruptedError
            return usual(number)

        recipe.step = step
        return recipe

    return build


def _zero_steps_as_plain_adamw_does(rank):
    """Each rank leaves another layer unused, as happens when only one has a clip of several views."""
    results = []
    for kind in (ZeroOptimiser, _replicated):
        torch.manual_seed(0)
        layers = torch.nn.ModuleDict({name: torch.nn.Linear(3, 3) for name in ("first", "last", "action_a")})
        with mock.patch.object(optimisers, "ZeroOptimiser", kind):
            optimiser = optimisers.optimiser_for(layers, Stage(3, (), 0.01, 0.1), rank)
        for step in range(3):
            hidden = layers["last" if rank.index else "first"](torch.randn(2, 4, 3)[rank.index])
            optimiser.step(10**step * layers["action_a"](hidden).square().mean(), (step + 1) / 3)
        results.append(layers.state_dict())
    torch.testing.assert_close(*results)


def _replicated(module, base, rank, most_norm):
    return optimisers._Replicated(module, [base], rank, most_norm)
