"""BehaviorFlow on CUDA."""

import numpy as np
import pytest
import torch

from hardmile.engine.learning import Rank, train
from hardmile.engine.scene.constraints import RolloutRequest
from hardmile.engine.town import make_drill, make_town_scene
from hardmile.engine.traffic.flow import BehaviorFlow
from hardmile.engine.traffic.flow.losses import LOSS_WEIGHTS
from hardmile.engine.traffic.flow.presets import PRESETS
from hardmile.engine.traffic.flow.recipe import FlowRecipe

pytestmark = pytest.mark.gpu


def test_a_rollout_repeats_and_follows_the_cpus(flow):
    scene = make_town_scene(0, 1)

    def roll(model):
        rollout = model.start(scene, [RolloutRequest(scene.ego, 20, seed=seed) for seed in range(4)])
        rollout.step(40)
        rollout = rollout.fork([3])
        rollout.step(25)
        return rollout.tracks(0).take(list(range(len(scene.tracks)))).poses

    on_gpu = BehaviorFlow(device="cuda")
    poses = roll(on_gpu)
    assert np.array_equal(poses, roll(on_gpu))
    assert (np.abs(poses - roll(flow)) < 0.01).mean() > 0.95


def test_all_three_losses_fall():
    history = train(FlowRecipe(PRESETS["tiny"], Rank(device=torch.device("cuda")), 0, make_drill, steps=80))
    assert all(history[-1].losses[name] < 0.75 * history[0].losses[name] for name in LOSS_WEIGHTS)
