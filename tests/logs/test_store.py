from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from made_up_logs import waymo_scenario, write_scenario, write_sensor_log

from hardmile.engine.logs import find_logs, write_scenes
from hardmile.engine.scene.columns import SCENES
from hardmile.engine.storage import BadInput, Folder


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    write_sensor_log(folder / "train")
    write_scenario(folder / "val", waymo_scenario())
    return [entry.load() for entry in find_logs(folder).entries]


@pytest.mark.parametrize("scheme", ["", "file://"])
def test_scenes_come_back_equal_from_a_tree_that_holds_other_tables(tmp_path, scenes, scheme):
    write_scenes(Folder.at(tmp_path / "deep/er"), "part.parquet", scenes)
    write_scenes(Folder.at(tmp_path), "empty.parquet", [])
    pq.write_table(pa.table({"id": ["other"]}), tmp_path / "rejects.parquet")
    assert pq.ParquetFile(tmp_path / "deep/er/part.parquet").num_row_groups == 2
    entries = find_logs(f"{scheme}{tmp_path}").entries
    loaded = [entry.load() for entry in entries]
    np.testing.assert_equal(SCENES.table(loaded).to_pylist(), SCENES.table(scenes).to_pylist())
    assert [entry.scene_id for entry in find_logs(tmp_path, prefer_training=True).entries] == ["log"]


def test_a_row_group_may_hold_several_scenes(tmp_path, scenes):
    SCENES.write(Folder.at(tmp_path), "part.parquet", [SCENES.table(scenes)])
    entries = find_logs(tmp_path / "part.parquet").entries
    assert [entry.load().id for entry in entries] == ["log", "w1"]
    assert entries[0].fingerprint() != entries[1].fingerprint()


def test_damage_to_one_scene_spares_the_rest_of_its_file(tmp_path, scenes):
    write_scenes(Folder.at(tmp_path), "part.parquet", scenes)
    before = [entry.fingerprint() for entry in find_logs(tmp_path).entries]
    content = bytearray((tmp_path / "part.parquet").read_bytes())
    column = pq.read_metadata(tmp_path / "part.parquet").row_group(0).column(7)
    content[column.data_page_offset + column.total_compressed_size - 5] ^= 0xFF
    (tmp_path / "part.parquet").write_bytes(content)
    damaged, spared = find_logs(tmp_path).entries
    assert [damaged.fingerprint() == before[0], spared.fingerprint() == before[1]] == [False, True]
    assert spared.load().id == "w1"
    with pytest.raises(BadInput, match=r"part\.parquet"):
        damaged.load()


def test_cut_and_newer_files_are_entries_that_refuse_to_load(tmp_path, scenes):
    write_scenes(Folder.at(tmp_path), "whole.parquet", scenes[:1])
    replace(SCENES, version=99).write(Folder.at(tmp_path / "new"), "part.parquet", [SCENES.table(scenes)])
    (tmp_path / "part.parquet").write_bytes(b"PAR1")
    newer, whole, cut = find_logs(tmp_path).entries
    assert whole.load().id == "log"
    for entry, cause in [(newer, "upgrade Hardmile"), (cut, "truncated")]:
        with pytest.raises(BadInput, match=cause):
            entry.load()
