"""Two CPU ranks with DeepSpeed, against one process."""

import multiprocessing
import os

import pytest
import torch
from served_world import random_controls, random_world

from hardmile.engine.learning import Rank
from hardmile.engine.storage import HardmileError
from hardmile.engine.world_model.conventions import Sampling
from hardmile.engine.world_model.sharding import SequenceSplit, held_values, shard

SIZES = {"uneven": (16, 48), "even": (32, 32), "again": (16, 48)}


def outputs(rank):
    model, halved, found = random_world(), random_world(), {}
    shard(model.network, rank)
    for name, size in SIZES.items():
        found[name] = model.denoise(model.encode(random_controls(*size)), 0, Sampling())
    held = []
    model.network.blocks[1].ffn.register_forward_hook(lambda *_: held.append(held_values(model.network)))
    for weight in halved.network.parameters():
        weight.data = weight.data.bfloat16()
    shard(halved.network, rank)
    with torch.autocast("cpu", torch.bfloat16):
        for name, each in {"autocast": model, "bfloat16": halved}.items():
            found[name] = each.denoise(each.encode(random_controls()), 0, Sampling())
    return found | {"held": held_values(model.network), "held in a block": max(held)}


def on_rank(index, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=index, world_size=2)
    torch.save(outputs(Rank(index, 2)), folder / f"{index}.pt")


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    # Forked, since importing diffusers again takes most of the time.
    fork = multiprocessing.get_context("fork")
    processes = [fork.Process(target=on_rank, args=(index, folder), daemon=True) for index in range(2)]
    for process in processes:
        process.start()
    for process in processes:
        process.join(120)
        process.kill()
    return [torch.load(folder / f"{index}.pt") for index in range(2)]


@pytest.fixture(scope="module")
def alone():
    return outputs(Rank())


@pytest.mark.parametrize("name", SIZES)
def test_two_ranks_give_one_processs_output(ranks, alone, name):
    assert torch.equal(ranks[0][name], ranks[1][name])
    assert (ranks[0][name] - alone[name]).abs().max() < 1e-4


@pytest.mark.parametrize("name", ["autocast", "bfloat16"])
def test_in_bfloat16_they_differ_by_rounding_alone(ranks, alone, name):
    assert torch.equal(ranks[0][name], ranks[1][name])
    assert (ranks[0][name] - alone[name]).abs().mean() < 0.01 * alone[name].abs().mean()


def test_each_holds_half_the_weights_and_gathers_a_block_at_a_time(ranks, alone):
    for rank in ranks:
        assert rank["held"] == pytest.approx(alone["held"] / 2, rel=0.01)
        assert rank["held"] < rank["held in a block"] < alone["held"]


def test_a_rank_without_a_token_is_refused():
    with pytest.raises(HardmileError, match="2 tokens, too few for 3 ranks"):
        SequenceSplit(Rank(0, 3)).own(torch.zeros(1, 1, 1, 2, 8))
