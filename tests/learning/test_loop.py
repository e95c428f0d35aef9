import pytest
import torch
from learning.toy_recipe import ToyRecipe

from hardmile.engine.learning import CHECKPOINT_FILE, Rank, load_checkpoint, save_checkpoint, train
from hardmile.engine.storage import Folder, HardmileError


@pytest.fixture
def folder(tmp_path):
    return Folder.at(tmp_path)


def saving(folder):
    return {"on_checkpoint": lambda checkpoint: save_checkpoint(folder, checkpoint), "checkpoint_every_s": 0}


def test_a_resumed_run_equals_an_unbroken_one(folder):
    whole, resumed, reports = ToyRecipe(steps=45), ToyRecipe(steps=45), []
    history = train(whole)
    with pytest.raises(HardmileError, match="loss is nan at step 26"):
        train(ToyRecipe(steps=45, nan_at=25), **saving(folder))
    again = train(resumed, resume=load_checkpoint(folder), on_progress=reports.append, **saving(folder))
    assert [report.step for report in reports] == [30, 40, 45]
    assert [report.losses for report in again] == [report.losses for report in history]
    assert torch.equal(resumed.network.weight, whole.network.weight)
    assert history[-1].losses["loss"] < history[0].losses["loss"] / 10


def test_only_the_end_is_checkpointed_in_a_short_run():
    saved = []
    train(ToyRecipe(steps=25), on_checkpoint=saved.append)
    assert [checkpoint.step for checkpoint in saved] == [25]


def test_broken_weights_behind_a_finite_loss_are_not_checkpointed(folder):
    class Spoilt(ToyRecipe):
        def step(self, step):
            losses = super().step(step)
            if step == 19:
                self.network.bias.data.fill_(float("inf"))
            return losses

    with pytest.raises(HardmileError, match="not finite after step 20"):
        train(Spoilt(), **saving(folder))
    assert load_checkpoint(folder).step == 10


def test_a_checkpoint_is_bound_to_its_number_of_ranks(folder):
    train(ToyRecipe(steps=10), **saving(folder))
    with pytest.raises(HardmileError, match="of 1 workers, and there are 2"):
        train(ToyRecipe(), Rank(0, 2), resume=load_checkpoint(folder))


@pytest.mark.parametrize("kept", [0, 0.01, 0.5, 0.99])
def test_a_damaged_checkpoint_is_named(folder, tmp_path, kept):
    train(ToyRecipe(steps=10), **saving(folder))
    data = (tmp_path / CHECKPOINT_FILE).read_bytes()
    (tmp_path / CHECKPOINT_FILE).write_bytes(data[: int(kept * len(data))])
    with pytest.raises(HardmileError, match=r"checkpoint\.pt is damaged"):
        load_checkpoint(folder)


def test_a_checkpoint_holds_no_objects(folder, tmp_path):
    torch.save(
        {"format": 1, "state": {"rank": Rank()}, "ranks": 1, "history": []}, tmp_path / CHECKPOINT_FILE
    )
    with pytest.raises(HardmileError, match="not Hardmile's"):
        load_checkpoint(folder)
