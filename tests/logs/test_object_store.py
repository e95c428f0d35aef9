import errno
import pickle
import shutil
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from made_up_logs import waymo_scenario, write_forecasting, write_scenario, write_sensor_log
from made_up_nuscenes import write_nuscenes
from s3_server import upload, with_keys

from hardmile.engine.logs import find_logs, read_sensor_frames, write_scenes
from hardmile.engine.scene.columns import SCENES
from hardmile.engine.storage import BadInput, Folder, HardmileError, StorageFault, exists


@pytest.fixture(scope="module")
def logs(s3, tmp_path_factory):
    """Every format, on a disk and in the store."""
    root = tmp_path_factory.mktemp("logs")
    write_forecasting(root / "av2 é/train")
    write_sensor_log(root / "sensor/val")
    write_scenario(root / "waymo/test", waymo_scenario())
    write_nuscenes(root / "nuscenes")
    scene = find_logs(root / "waymo").entries[0].load()
    write_scenes(Folder.at(root / "store"), "part.parquet", [replace(scene, id="stored")])
    return root, upload(root, f"{s3.uri}/{uuid.uuid4().hex}")


def content(entry):
    """All but where its pictures lie."""
    (row,) = SCENES.table([entry.load()]).to_pylist()
    for file in (file for sensors in row["sensors"] for file in sensors["files"]):
        file["path"] = file["path"].partition("?")[0].rpartition("/nuscenes/")[2]
    return entry.scene_id, entry.split, entry.fingerprint(), row


@pytest.mark.usefixtures("s3_folder")
@pytest.mark.parametrize("query", ["", "?region=eu-west-1"])
def test_every_format_gives_the_scenes_and_fingerprints_that_it_gives_on_a_disk(logs, query):
    here, there = find_logs(logs[0]).entries, find_logs(logs[1] + query).entries
    assert len({type(entry) for entry in there}) == 5
    np.testing.assert_equal(list(map(content, there)), list(map(content, here)))
    assert all(exists(entry.file) for entry in there)


def test_a_store_finds_its_pictures_and_nuscenes_asks_for_none_in_vain(s3, s3_folder, logs):
    (entry,) = find_logs(f"{logs[1]}/nuscenes/samples/CAM_FRONT").entries
    before = len(s3.requests)
    write_scenes(Folder.at(s3_folder), "part.parquet", [entry.load()])
    entry.fingerprint()
    assert not [request for request in s3.requests[before:] if "samples" in request]
    here, there = (
        read_sensor_frames(find_logs(path).entries[0].load(), [5], 5, ["CAM_FRONT", "LIDAR_TOP"])
        for path in (logs[0] / "nuscenes", f"{s3_folder}/part.parquet")
    )
    assert there.cameras[0].image == here.cameras[0].image
    np.testing.assert_array_equal(there.lidars[0].points, here.lidars[0].points)


def test_a_map_is_borrowed_from_the_store(logs, tmp_path):
    (write_forecasting(tmp_path) / "log_map_archive_a.json").unlink()
    here, there = (find_logs(tmp_path, maps=f"{root}/av2 é").entries[0] for root in logs)
    np.testing.assert_equal(content(there), content(here))


def test_many_scenes_take_few_requests_to_list(s3, s3_folder, tmp_path):
    for number in range(30):
        (folder := tmp_path / f"logs/train/{number}").mkdir(parents=True)
        (folder / f"scenario_{number}.parquet").touch()
    upload(tmp_path / "logs", s3_folder)
    before = len(s3.requests)
    assert [entry.split for entry in find_logs(s3_folder).entries] == ["train"] * 30
    assert len(s3.requests) - before <= 12
    with pytest.raises(HardmileError, match=r"trian does not exist.* holds train"):
        find_logs(f"{s3_folder}/trian")


def test_bad_files_in_the_store_are_bad_input(s3_folder, logs, tmp_path):
    root = shutil.copytree(logs[0], tmp_path / "logs")
    next(root.rglob("scenario_a.parquet")).write_bytes(b"PAR1")
    next(root.rglob("city_SE3*")).unlink()
    next(root.rglob("sd_*.pkl")).write_bytes(b"")
    sorted(root.rglob("*.jpg"))[-1].unlink()
    store = bytearray((root / "store/part.parquet").read_bytes())
    column = pq.read_metadata(root / "store/part.parquet").row_group(0).column(7)
    store[column.data_page_offset + column.total_compressed_size - 5] ^= 0xFF
    (root / "store/part.parquet").write_bytes(store)

    def verdict(entry):
        with pytest.raises(BadInput) as error:
            entry.load()
        return error.value.reason, error.value.cause, exists(error.value.file), entry.fingerprint()

    here, there = (list(map(verdict, find_logs(path).entries)) for path in (root, upload(root, s3_folder)))
    assert there == here and len(there) == 5


def everything_on(uri):
    entries = find_logs(uri).entries
    scene = next(entry for entry in entries if entry.scene_id == "scene-0001").load()
    calls = [partial(find_logs, uri), partial(read_sensor_frames, scene, [5], 5, ["CAM_FRONT"])]
    return calls + [call for entry in entries for call in (entry.load, entry.fingerprint)]


@pytest.mark.usefixtures("s3_folder")
def test_a_store_that_is_cut_off_is_blamed_on_no_scene(s3, logs):
    calls = everything_on(logs[1])
    with s3.interrupted(), ThreadPoolExecutor(len(calls)) as pool:  # each tries again for 6 s
        errors = [future.exception() for future in [pool.submit(call) for call in calls]]
    assert [type(error) for error in errors] == [StorageFault] * len(calls)
    assert all(call() for call in calls)


def test_a_store_that_refuses_is_blamed_on_no_scene(logs, monkeypatch):
    entries = [entry for entry in find_logs(logs[1]).entries if entry.scene_id != "stored"]
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    for call in (partial(find_logs, logs[1]), *(entry.load for entry in entries)):
        with pytest.raises(StorageFault, match=r"ACCESS_DENIED|SIGNATURE"):
            call()


def test_a_disk_that_fails_changes_no_fingerprint(logs, monkeypatch):
    def fail(*_, **__):
        raise OSError(errno.ESTALE, "Stale file handle")

    entries = find_logs(logs[0]).entries
    for entry in entries:
        for call in (entry.load, entry.fingerprint):
            with monkeypatch.context() as patch, pytest.raises(OSError, match="Stale"):
                patch.setattr(Path, "stat", fail)
                patch.setattr(Folder, "open", fail)
                call()


def test_credentials_in_the_uri_reach_another_process_and_no_text(logs, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    (entry,) = find_logs(with_keys(f"{logs[1]}/waymo")).entries
    assert "test-secret" not in repr(entry)
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer).fingerprint())"
    printed = subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps(entry))
    assert printed.decode().strip() == find_logs(logs[0] / "waymo").entries[0].fingerprint()
