import errno
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from made_up_logs import (
    forecasting_table,
    waymo_scenario,
    write_forecasting,
    write_scenario,
    write_sensor_log,
)

from hardmile.engine.logs import find_logs, write_scenes
from hardmile.engine.storage import BadInput, Folder


def write_store(parent):
    scene = find_logs(write_forecasting(parent / "source")).entries[0].load()
    write_scenes(Folder.at(parent / "store"), "part.parquet", [scene])
    return parent / "store"


def write_waymo(parent):
    return write_scenario(parent / "waymo", waymo_scenario()).parent


every_format = pytest.mark.parametrize(
    "write", [write_forecasting, write_sensor_log, write_waymo, write_store]
)


def files_of(folder):
    return sorted(file for file in folder.rglob("*") if file.is_file())


def with_value(column, value):
    table = forecasting_table()
    values = table[column].to_pylist()
    values[3] = value
    return table.set_column(table.column_names.index(column), column, pa.array(values))


@pytest.mark.parametrize(
    ("table", "reason", "cause"),
    [
        (with_value("position_x", np.nan), "bad_pose", "track 7 has a NaN.*step 3"),
        (with_value("heading", None), "bad_pose", "track 7 has a NaN"),
        (with_value("position_y", 1e6), "too_large", "m between its agents"),
        (with_value("timestep", 10**12), "too_large", "steps; the limit is"),
        (with_value("timestep", -1), "unreadable", "timestep"),
        (forecasting_table(50), "no_future", "5.0 s"),
        (forecasting_table().drop_columns(["heading"]), "unreadable", "lacks the columns heading"),
        (forecasting_table().filter(pc.field("track_id") != "AV"), "unreadable", "no track AV"),
        (forecasting_table()[:0], "unreadable", "no rows"),
    ],
)
def test_a_bad_table_is_refused_with_its_file_and_cause(tmp_path, table, reason, cause):
    folder = write_forecasting(tmp_path, table=table)
    with pytest.raises(BadInput, match=cause) as refusal:
        find_logs(folder).entries[0].load()
    assert (refusal.value.reason, refusal.value.file) == (reason, str(folder / "scenario_a.parquet"))
    assert str(pickle.loads(pickle.dumps(refusal.value))) == str(refusal.value)


def test_an_absent_half_of_a_scene_is_named(tmp_path):
    (write_forecasting(tmp_path, "a") / "log_map_archive_a.json").unlink()
    (write_forecasting(tmp_path, "b") / "scenario_b.parquet").unlink()
    causes = [r"log_map_archive_a\.json is absent.*maps=", r"scenario_b\.parquet: the file is absent"]
    for entry, cause in zip(find_logs(tmp_path).entries, causes, strict=True):
        with pytest.raises(BadInput, match=cause):
            entry.load()


def test_a_huge_file_is_refused_unread(tmp_path):
    file = write_scenario(tmp_path, waymo_scenario())
    os.truncate(file, 2**30)
    with pytest.raises(BadInput, match="bytes; the limit is"):
        find_logs(file).entries[0].load()


@every_format
@pytest.mark.parametrize("share", [0.0, 0.5])
def test_any_truncated_file_is_named_and_changes_the_fingerprint(tmp_path, write, share):
    folder = write(tmp_path)
    whole = find_logs(folder).entries[0].fingerprint()
    for file in files_of(folder):
        content = file.read_bytes()
        file.write_bytes(content[: int(share * len(content))])
        (entry,) = find_logs(folder).entries
        with pytest.raises(BadInput) as refusal:
            entry.load()
        assert refusal.value.file == str(file)
        assert entry.fingerprint() != whole
        file.write_bytes(content)


@every_format
@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::DeprecationWarning")
def test_flipped_bytes_give_a_sound_scene_or_bad_input(tmp_path, write):
    folder, rng, refused = write(tmp_path), np.random.default_rng(0), 0
    (entry,) = find_logs(folder).entries
    for file in files_of(folder):
        content = file.read_bytes()
        for _ in range(15):
            damaged = np.frombuffer(content, np.uint8).copy()
            damaged[rng.integers(len(content), size=3)] ^= rng.integers(1, 256, 3, np.uint8)
            file.write_bytes(damaged.tobytes())
            try:
                tracks = entry.load().tracks
                assert np.isfinite(tracks.poses).all() and np.isfinite(tracks.velocities).all()
            except BadInput:
                refused += 1
        file.write_bytes(content)
    assert refused


@every_format
def test_a_fingerprint_follows_content_not_place_or_date(tmp_path, write):
    folder = write(tmp_path)
    copy = shutil.copytree(folder, tmp_path / "elsewhere/renamed", copy_function=shutil.copy)
    entry, copied = (pickle.loads(pickle.dumps(find_logs(path).entries[0])) for path in (folder, copy))
    assert (entry.scene_id, entry.fingerprint()) == (copied.scene_id, copied.fingerprint())
    shutil.rmtree(copy)
    assert copied.fingerprint() != entry.fingerprint()
    with pytest.raises(BadInput, match="absent"):
        copied.load()


@every_format
@pytest.mark.parametrize("fault", [OSError(errno.EIO, "Input/output error"), MemoryError()])
def test_a_fault_of_the_machine_is_not_blamed_on_the_input(tmp_path, monkeypatch, write, fault):
    (entry,) = find_logs(write(tmp_path)).entries

    def fail(*_):
        raise fault

    monkeypatch.setattr(Path, "read_bytes", fail)
    monkeypatch.setattr(Folder, "open", fail)
    with pytest.raises(type(fault)):
        entry.load()
