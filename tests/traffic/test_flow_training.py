"""BehaviorFlow's labels, tokens, recipe and weights files, without Ray."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from hardmile.engine.learning import Rank, train
from hardmile.engine.logs import find_logs, write_scenes
from hardmile.engine.scene.constraints import Lifecycle
from hardmile.engine.storage import Folder, HardmileError
from hardmile.engine.town import make_drill, make_town_scene
from hardmile.engine.traffic.flow import BUNDLED_WEIGHTS, BehaviorFlow
from hardmile.engine.traffic.flow.examples import make_examples
from hardmile.engine.traffic.flow.losses import LOSS_WEIGHTS, batch_losses
from hardmile.engine.traffic.flow.presets import PRESETS
from hardmile.engine.traffic.flow.recipe import FlowRecipe
from hardmile.engine.traffic.lifecycles import label_lifecycles

ENTER, ALIVE, EXIT = Lifecycle.ENTER, Lifecycle.ALIVE, Lifecycle.EXIT


def tiny(**changes):
    return FlowRecipe(PRESETS["tiny"], Rank(), 0, make_drill, **changes)


def test_a_dropout_is_not_an_exit():
    valid = np.array([[0, 1, 0, 0, 1, 0, 0], [1, 1, 1, 0, 1, 1, 1]], bool)
    assert label_lifecycles(valid).tolist() == [[-1, ENTER, ALIVE, ALIVE, ALIVE, EXIT, -1], [ALIVE] * 7]


@given(st.lists(st.booleans(), min_size=1, max_size=30))
def test_an_agent_enters_and_exits_at_most_once(valid):
    labels = label_lifecycles(np.array([valid]))[0]
    assert (labels == ENTER).sum() == (any(valid) and not valid[0])
    assert (labels == EXIT).sum() == (any(valid) and not valid[-1])
    assert np.isin(labels[valid], (ENTER, ALIVE)).all()


def test_all_three_losses_fall():
    history = train(tiny(steps=80))
    assert all(history[-1].losses[name] < 0.75 * history[0].losses[name] for name in LOSS_WEIGHTS)


def test_a_resumed_recipe_ends_with_the_same_weights():
    whole, first, second = tiny(steps=30), tiny(steps=30), tiny(steps=30)
    train(whole)
    for step in range(22):
        first.step(step)
    second.load_state_dict(first.state_dict())
    for step in range(22, 30):
        second.step(step)
    torch.testing.assert_close(second.network.state_dict(), whole.network.state_dict(), atol=0, rtol=0)


def test_tuning_starts_from_the_weights_and_records_its_drives(tmp_path, flow):
    scene = replace(make_town_scene(3, 0), drive="my drive")
    write_scenes(Folder.at(tmp_path / "logs"), "0.parquet", [scene])
    recipe = tiny(logs=find_logs(str(tmp_path / "logs")).entries, start=BUNDLED_WEIGHTS, steps=3)
    torch.testing.assert_close(recipe.network.state_dict(), flow.network.state_dict())
    train(recipe)
    recipe.export(Folder.at(tmp_path), "weights.safetensors")
    tuned = BehaviorFlow(tmp_path)
    assert tuned.drives == {"my drive"} and tuned.digest != flow.digest


def test_tuning_ends_halfway_back_to_its_start_even_when_resumed(tmp_path, flow):
    write_scenes(Folder.at(tmp_path), "0.parquet", [make_town_scene(3, 0)])
    first, second, plain = (
        tiny(logs=find_logs(str(tmp_path)).entries, start=BUNDLED_WEIGHTS, steps=2) for _ in range(3)
    )
    plain._averages = False
    train(plain)
    first.step(0)
    second.load_state_dict(first.state_dict())
    second.step(1)
    for got, *ends in zip(*(each.network.parameters() for each in (second, plain, flow)), strict=True):
        torch.testing.assert_close(got, sum(ends) / 2, atol=1e-6, rtol=0)


def test_the_bundled_weights_are_small_and_fit_todays_drills(flow):
    assert BUNDLED_WEIGHTS.stat().st_size < 10e6 and not flow.drives
    assert flow.network.size == PRESETS["cpu"].size
    rng = np.random.default_rng(0)
    pool = [make_examples(*make_drill(99, index), rng) for index in range(12)]
    with torch.no_grad():
        losses = batch_losses(flow.network, pool, 512, rng, torch.device("cpu"))
    assert losses["state"] < 2.3  # a change to the features or tokens needs new weights


def test_weights_whose_header_lies_are_refused(tmp_path):
    with safe_open(BUNDLED_WEIGHTS, "pt") as file:
        header = json.loads(file.metadata()["hardmile"])
    header["notes"]["size"]["width"] = 10**6
    save_file(
        load_file(BUNDLED_WEIGHTS), path := tmp_path / "w.safetensors", {"hardmile": json.dumps(header)}
    )
    with pytest.raises(HardmileError, match=r"w\.safetensors does not hold the network"):
        BehaviorFlow(path)
