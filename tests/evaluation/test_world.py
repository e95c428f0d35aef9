"""The world model's instruments against the town's true video, and then the bundled weights by them."""

from dataclasses import replace

import av
import numpy as np
import pytest
import torch
from scipy import linalg

from hardmile.engine.evaluation.world.cases import EDITS
from hardmile.engine.evaluation.world.exhibits import write_video
from hardmile.engine.evaluation.world.features import Scripted, frechet_distance
from hardmile.engine.evaluation.world.footage import TownFootage
from hardmile.engine.evaluation.world.odometry import path_errors
from hardmile.engine.evaluation.world.reading import HEIGHT, WIDTH, Reader
from hardmile.engine.evaluation.world.running import fit_detector, runnable
from hardmile.engine.evaluation.world.settings import Settings
from hardmile.engine.evaluation.world.trials import Trial, generate
from hardmile.engine.rendering import standard_rig
from hardmile.engine.scene.geometry import transform
from hardmile.engine.storage import Folder, HardmileError
from hardmile.engine.town.clips import TRAINING_TOWNS
from hardmile.engine.world_model.clips import Shape
from hardmile.engine.world_model.loading import open_world_model


@pytest.fixture(scope="module")
def readers():
    """Two short cases, and a detector with a third of the usual training."""
    footage = TownFootage(0)
    detector = fit_detector(footage, Settings(detector_steps=220))
    return [Reader(footage.case(number, Shape(1, 5, HEIGHT, WIDTH)), detector) for number in range(2)]


def scored(readers, video_of):
    """Mean scores for each edit: of its own video, and of the unedited one, as if it had been ignored."""
    obeyed, ignored = ({edit: [] for edit in EDITS} for _ in range(2))
    for reader in readers:
        seen = {edit: reader.see(video_of(reader.case, edit)) for edit in EDITS}
        for edit in EDITS:
            obeyed[edit].append(reader.score(seen[edit], edit, seen["unedited"]))
            ignored[edit].append(reader.score(seen["unedited"], edit, seen["unedited"]))
    return (
        {edit: {key: np.mean([row[key] for row in rows]) for key in rows[0]} for edit, rows in each.items()}
        for each in (obeyed, ignored)
    )


def test_the_instruments_tell_a_true_edit_from_an_ignored_one(readers):
    true, ignored = scored(readers, lambda case, edit: case.truths[edit])
    assert true["moved"]["iou"] > 0.6
    assert ignored["moved"]["iou"] < 0.3
    assert true["reference"]["reference_likeness"] > ignored["reference"]["reference_likeness"] + 0.2
    assert true["reference"]["vehicle_change"] > 20
    assert true["reference"]["other_change"] == 0
    assert true["action"]["rot_err"] < 1
    assert true["action"]["position_err_m"] < 0.3
    assert ignored["action"]["rot_err"] > 25
    assert ignored["action"]["trans_err"] > 5 * true["action"]["trans_err"]
    assert true["moved"]["rot_err_change"] < 1


def test_the_bundled_weights_obey_each_control(readers, monkeypatch):
    monkeypatch.setattr("hardmile.engine.learning.rank._has_bfloat16", lambda _: False)  # as on any CPU
    model = open_world_model("tiny")
    shape = Shape(1, model.conventions.frames, model.conventions.height, model.conventions.width)
    readers = [replace(reader, case=TownFootage(0).case(n, shape)) for n, reader in enumerate(readers)]
    made, ignored = scored(readers, lambda case, edit: generate(model, case, Trial(edit), 0))
    assert made["moved"]["iou"] > ignored["moved"]["iou"] + 0.3
    assert made["reference"]["reference_likeness"] > ignored["reference"]["reference_likeness"] + 0.1
    assert made["reference"]["other_change"] < 0.1 * made["reference"]["vehicle_change"]
    assert made["action"]["rot_err"] < 0.5 * ignored["action"]["rot_err"]


def test_a_blank_video_has_no_vehicle_and_no_motion(readers):
    reader = readers[0]
    seen = reader.see(np.full_like(reader.case.truths["unedited"], 100))
    scores = reader.score(seen, "reference", seen)
    assert scores["iou"] == scores["found"] == scores["reference_likeness"] == 0
    assert np.abs(seen.path).max() < 0.1


def test_camera_errors_are_sums_that_ignore_the_world_frame():
    camera = replace(standard_rig().cameras[0], ego_from_camera=np.eye(4))
    wanted = np.array([[0.0, 0.0, 0.0], [1.0, 0.0, 0.0], [2.0, 0.0, 0.0]])
    found = np.array([[0.0, 0.0, 0.0], [1.0, 3.0, np.radians(2)], [6.0, 0.0, np.radians(-5)]])
    errors = path_errors(found, transform(np.array([40.0, -7.0, 3.1]), wanted), camera)
    assert errors == pytest.approx({"rot_err": 7, "trans_err": 25, "position_err_m": 3.5})


def test_the_frechet_distance_is_the_textbook_one():
    rng = np.random.default_rng(0)
    first, second = rng.normal(size=(50, 6)), 1 + rng.normal(size=(80, 6)) @ rng.normal(size=(6, 6))
    a, b = np.cov(first.T), np.cov(second.T)
    wanted = np.sum((first.mean(0) - second.mean(0)) ** 2) + np.trace(a + b - 2 * linalg.sqrtm(a @ b).real)
    assert frechet_distance(first, second) == pytest.approx(wanted)
    assert frechet_distance(first[:3], first[:3] + 2) == pytest.approx(6 * 2**2)


class Inception(torch.nn.Module):
    def forward(self, pictures, return_features: bool = False):
        return pictures.float().mean(dim=(2, 3))


class I3d(torch.nn.Module):
    def forward(self, clips, rescale: bool = False, resize: bool = False, return_features: bool = False):
        return clips.mean(dim=(2, 3, 4))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_networks_get_frames_or_clips(tmp_path):
    video = np.broadcast_to(np.uint8([10, 20, 30]), (5, 8, 16, 3))
    for measure, network, rows in (("fid", Inception(), 4), ("fvd", I3d(), 1)):
        torch.jit.script(network).save(file := str(tmp_path / measure))
        assert Scripted(measure, file, "cpu").describe(video)[measure].tolist() == [[10, 20, 30]] * rows
    with pytest.raises(HardmileError, match="fid gives no features for FVD"):
        Scripted("fvd", str(tmp_path / "fid"), "cpu").describe(video)
    with pytest.raises(HardmileError, match="absent is not a TorchScript file"):
        Scripted("fid", str(tmp_path / "absent"), "cpu")


def test_a_stand_in_that_cannot_be_loaded_is_left_out_and_named(tmp_path):
    settings, (note,) = runnable(Settings(features=str(tmp_path)))
    assert settings.features == "none"
    assert str(tmp_path) in note


def test_a_clip_reads_back_from_its_mp4(readers, tmp_path):
    video = readers[0].case.truths["unedited"]
    write_video(Folder.at(tmp_path), "clip", video, 0.2)
    with av.open(str(tmp_path / "clip.mp4")) as file:
        assert file.streams.video[0].average_rate == 5
        again = np.array([frame.to_ndarray(format="rgb24") for frame in file.decode(video=0)])
    assert np.abs(again.astype(int) - video).mean() < 5


def test_training_towns_are_refused():
    with pytest.raises(HardmileError, match="gives a training town"):
        TownFootage(TRAINING_TOWNS)
