import errno
import pickle
import shutil
from contextlib import nullcontext
from pathlib import Path

import pyarrow as pa
import pytest
import torch
from PIL import Image
from s3_server import upload, with_keys

from hardmile.engine.editing.edit_file import read_edit_file
from hardmile.engine.learning import Checkpoint, Report, load_checkpoint, save_checkpoint, weights_digest
from hardmile.engine.planners import ConstantVelocity
from hardmile.engine.storage import BadInput, Folder, HardmileError, StorageFault
from hardmile.engine.traffic.flow import BUNDLED_WEIGHTS
from hardmile.pipelines.config import TrafficConfig
from hardmile.pipelines.models import _build_planner, resident_traffic, training_recipe
from hardmile.pipelines.planner_identity import weight_hashes
from hardmile.pipelines.settings import resolve
from hardmile.pipelines.train_config import TrainConfig

EDITS = "edits: [{name: look, swap: {agent: lead, image: ../cars/red.png}}]"
CHECKPOINT = Checkpoint({"w": torch.ones(9000)}, 1, [Report(1, 2, 0.1, {})])


class Learned(ConstantVelocity):
    def __init__(self, weights, server):
        self.content, self.server = Path(weights).read_bytes(), server


@pytest.fixture
def files(s3_folder, tmp_path):
    """The same files on a disk and in the store."""
    root = tmp_path / "files"
    for name in ("cars", "edits"):
        (root / name).mkdir(parents=True)
    shutil.copy(BUNDLED_WEIGHTS, root / "weights.safetensors")
    Image.new("RGB", (16, 16), "red").save(root / "cars/red.png")
    (root / "edits/look.yaml").write_text(EDITS)
    return str(root), upload(root, s3_folder)


def test_traffic_weights_edit_files_and_checkpoints_come_from_the_store(files):
    here, there = files
    resident, digest = resident_traffic(TrafficConfig("behavior_flow", there))
    assert resident.model.digest == digest == weights_digest(here)
    assert len({read_edit_file(f"{root}/edits/look.yaml").meaning() for root in files}) == 1
    save_checkpoint(Folder.at(there), CHECKPOINT)
    torch.testing.assert_close(load_checkpoint(Folder.at(there)).state, CHECKPOINT.state)
    with pytest.raises(BadInput, match=r"absent\.yaml"):
        read_edit_file(f"{there}/absent.yaml")
    with pytest.raises(HardmileError, match=r"\*\*\*@.* does not exist"):
        weights_digest(with_keys(f"{there}/absent"))


def test_a_planner_gets_its_weights_as_a_path_and_other_uris_as_text(files):
    here, there = ({"weights": f"{root}/cars/red.png", "server": f"{files[1]}/edits"} for root in files)
    assert weight_hashes(Learned, there) == weight_hashes(Learned, here) != {}
    assert weight_hashes(Learned, {"checkpoint": files[1]}) == weight_hashes(
        Learned, {"checkpoint": files[0]}
    )
    planner = _build_planner(Learned, there, 0).planner
    assert (planner.content, planner.server) == (Path(here["weights"]).read_bytes(), there["server"])
    with pytest.raises(HardmileError, match="do not exist"):
        weight_hashes(Learned, {"weights": f"{files[1]}/absent.pt"})


def test_a_store_that_refuses_does_not_condemn_the_files(files, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    for read in (
        weights_digest,
        read_edit_file,
        lambda uri: load_checkpoint(Folder.at(uri)),
        lambda uri: _build_planner(Learned, {"weights": uri, "server": ""}, 0),
    ):
        with pytest.raises(StorageFault):
            read(f"{files[1]}/edits/look.yaml")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
def test_a_checkpoint_on_a_full_disk_says_so(tmp_path, monkeypatch):
    with pa.OSFile("/dev/full", "w") as full, pytest.raises(OSError) as error:
        monkeypatch.setattr(Folder, "publish", lambda *_: nullcontext(full))
        save_checkpoint(Folder.at(tmp_path), CHECKPOINT)
    assert error.value.errno == errno.ENOSPC


def test_workers_are_not_told_where_the_driver_has_the_bundled_weights():
    build, identity = training_recipe(
        resolve(TrainConfig, {"model": "behavior_flow", "start": "bundled", "out": "x"})
    )
    assert identity["start"] == weights_digest(BUNDLED_WEIGHTS)
    assert BUNDLED_WEIGHTS.name.encode() not in pickle.dumps(build)
