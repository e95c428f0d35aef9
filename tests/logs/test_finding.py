import os
import shutil
import uuid

import pytest
from made_up_logs import waymo_scenario, write_forecasting, write_scenario, write_sensor_log

from hardmile.engine.logs import find_logs
from hardmile.engine.storage import HardmileError


def ids(path, **options):
    return [entry.scene_id for entry in find_logs(path, **options).entries]


@pytest.fixture
def root(tmp_path):
    for split, scene in [("train", "t2"), ("train", "t1"), ("val", "v1"), ("test", "x1")]:
        write_forecasting(tmp_path / "café [1]" / split, scene)
    return tmp_path / "café [1]"


def test_training_is_preferred_only_where_there_is_a_choice(root):
    logs = find_logs(root, prefer_training=True)
    assert [entry.scene_id for entry in logs.entries] == ["t1", "t2"]
    assert "training split" in logs.notes[0]
    assert ids(root) == ids(root, prefer_training=True, split="all") == ["t1", "t2", "v1", "x1"]
    assert ids(root / "val", prefer_training=True) == ids(root, split="validation") == ["v1"]
    assert ids(root, prefer_training=True, scenes=["v1", "t1", "v1"]) == ["t1", "v1"]
    assert ids(root, split="train", scenes=["v1"]) == ["v1"]


def test_a_copy_outside_its_split_stays_held_out(root):
    shutil.copytree(root / "val/v1", root / "backup/v1")
    assert ids(root, prefer_training=True) == ["t1", "t2"]


def test_a_scene_is_found_from_its_folder_its_files_and_home(root, monkeypatch):
    monkeypatch.setenv("HOME", str(root))
    for path in [root / "train/t1", *(root / "train/t1").iterdir(), "~/train/t1/"]:
        assert ids(path) == ["t1"]
    log = write_sensor_log(root)
    for path in [log, *log.rglob("*")]:
        assert ids(path) == ["log"]


def test_formats_mix_and_strays_links_and_repeats_do_no_harm(root):
    write_sensor_log(root / "sensor")
    write_scenario(root / "scenarionet", waymo_scenario())
    shutil.copytree(root / "train/t1", root / "backup/t1")
    (root / "train/loop").symlink_to(root)
    (root / "train/dangling").symlink_to(root / "nowhere")
    for stray in ["README", "weights.pkl", "notes.parquet", "t1/._scenario_t1.parquet"]:
        (root / "train" / stray).write_text("stray")
    logs = find_logs(root)
    assert [entry.load().id for entry in logs.entries] == ["log", "t1", "t2", "v1", "w1", "x1"]
    assert logs.notes == ["Found more than once, and taken once: t1."]


@pytest.mark.parametrize(
    ("part", "options", "message"),
    [
        ("trian", {}, "trian does not exist.*holds empty, test, train, val"),
        ("empty", {}, "no logs found.*holds nothing"),
        ("", {"scenes": ["t11"]}, "no scene t11.*did you mean t1"),
        ("", {"split": "dev"}, "no scene in the split 'dev'.*2 in train.*split=val or split=all"),
        ("val", {"split": "train"}, "1 in val"),
        ("", {"maps": "/no/such/maps"}, "/no/such/maps does not exist"),
    ],
)
def test_a_wrong_request_says_what_is_there_in_one_line(root, part, options, message):
    (root / "empty").mkdir()
    with pytest.raises(HardmileError, match=message) as error:
        find_logs(root / part, **options)
    assert "\n" not in str(error.value)


def test_a_large_split_is_listed_without_opening_its_folders(tmp_path, monkeypatch):
    names = [str(uuid.UUID(int=number)) for number in range(2100)]
    for name in names:
        (tmp_path / "train" / name).mkdir(parents=True)
        (tmp_path / "train" / name / f"scenario_{name}.parquet").touch()
    scanned, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: scanned.append(path) or scandir(path))
    assert ids(tmp_path, split="train") == names
    assert len(scanned) == 2


def test_a_log_without_a_map_borrows_one_in_the_same_frame(tmp_path):
    lender = write_forecasting(tmp_path / "lender")
    (write_forecasting(tmp_path / "own") / "log_map_archive_a.json").unlink()
    borrowed = find_logs(tmp_path / "own", maps=lender).entries[0].load().map
    assert borrowed.centerlines[0].tolist() == [[0, 0], [100, 0]]
    assert find_logs(tmp_path / "own", maps=write_forecasting(tmp_path, "b")).notes[0].endswith("map to a.")
