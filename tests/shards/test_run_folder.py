from contextlib import contextmanager
from dataclasses import replace
from itertools import count

import polars as pl
import pyarrow.parquet as pq
import pytest
from run_rows import rows
from small_run import small_run

from hardmile.engine.shards import (
    REJECTS,
    SAMPLES,
    Reject,
    RunFolder,
    ShardWriter,
    UnitRecord,
    read_rows,
    read_samples,
    scan,
)
from hardmile.engine.storage import Folder, HardmileError, TableFormat, read_footer
from hardmile.engine.storage.columns import Record
from hardmile.engine.town import make_town_scene

SCENES = ["a", "../b", "c"]


class Killed(BaseException):
    pass


def finish(run):
    done = {record.scene for record in run.recover()}
    for batch in (SCENES[:2], SCENES[2:]):
        made = {scene: {"rejects": [Reject(scene, "read", "why")], "failures": []} for scene in batch}
        run.commit([run.stash(UnitRecord(s, 0, 1), run.pack(made[s]))[0] for s in batch if s not in done])


def test_a_kill_before_any_write_or_removal_loses_and_repeats_nothing(tmp_path, monkeypatch):
    for survived in count():
        run, operations = RunFolder(Folder.at(tmp_path / str(survived)), "mine"), count()

        def dying(operation, operations=operations, survived=survived):
            def guarded(*args):
                if next(operations) >= survived:
                    raise Killed
                return operation(*args)

            return guarded

        with monkeypatch.context() as patch:
            patch.setattr(Folder, "publish", dying(Folder.publish))
            patch.setattr(Folder, "remove", dying(Folder.remove))
            try:
                finish(run)
                break
            except Killed:
                pass
        finish(run)
        assert [record.scene for record in run.committed()] == sorted(SCENES)
        assert sorted(reject.source_scene for reject in read_rows(run.root, REJECTS)) == sorted(SCENES)
        assert len(pq.read_table(tmp_path / str(survived) / "rejects")) == 3
        assert run.pending.names() == []
    assert survived >= 10


def test_samples_of_version_1_read_whole_and_are_upgraded_when_their_run_goes_on(tmp_path):
    settings = {"quota": 2, "traffic": "rules", "renderer": {"name": "layout", "width": 32}}
    scenes = [
        replace(s, tracks=s.tracks.during(0, 70)) for s in (make_town_scene(0, 1), make_town_scene(0, 2))
    ]
    root = small_run(tmp_path, scenes[:1], **settings)
    (name,), before = (root / "samples").names(), rows(tmp_path / "run", "samples")
    old = {key: column for key, column in SAMPLES.record.fields.items() if key not in SAMPLES.added}
    units = read_footer(SAMPLES.open(root / "samples", name))["units"]
    first = TableFormat("samples", 1, Record(dict, **old))
    first.write(root / "samples", name, [before.select(list(old))], units=units)

    assert [(s.coverage.size, s.planner_fails_unedited) for s in read_samples(root)] == [(0, False)] * 2
    assert next(scan(root, SAMPLES, ["coverage"])).to_pylist() == [{"coverage": []}] * 2
    small_run(tmp_path, scenes, **settings)
    assert len(pl.read_parquet(tmp_path / "run" / "samples" / "*.parquet")) == 4
    assert repr(pq.read_table(tmp_path / "run" / "samples" / name).to_pylist()) == repr(before.to_pylist())


def test_reading_a_folder_that_is_no_run_is_an_error(tmp_path):
    with pytest.raises(HardmileError, match=r"no run\.json"):
        list(read_samples(tmp_path))


@pytest.mark.parametrize("lands", [False, True])
def test_a_commit_that_failed_at_any_point_can_be_tried_again(tmp_path, monkeypatch, lands):
    """With `lands`, the store makes the change and still reports a failure."""
    publish, remove = Folder.publish, Folder.remove
    for survived in range(4):  # two files are published, and two removed
        run, operations = RunFolder(Folder.at(tmp_path / str(survived)), "mine"), count()
        writer = ShardWriter(run)

        def stash(scene, run=run):
            made = {"rejects": [Reject(scene, "read", "why")], "failures": []}
            return run.stash(UnitRecord(scene, 0, 1), run.pack(made))

        @contextmanager
        def failing(operations=operations, survived=survived):
            fails = next(operations) == survived
            if lands or not fails:
                yield
            if fails:
                raise OSError("the store went away")

        @contextmanager
        def publishing(*args, failing=failing):
            with failing(), publish(*args) as stream:
                yield stream

        for scene in SCENES[:2]:
            writer.add(*stash(scene))
        with monkeypatch.context() as patch, pytest.raises(OSError, match="went away"):
            patch.setattr(Folder, "publish", publishing)
            patch.setattr(Folder, "remove", failing()(remove))
            writer.flush()
        writer.add(*stash(SCENES[2]))
        writer.flush()
        assert [record.scene for record in run.committed()] == sorted(SCENES)
        assert len(pq.read_table(tmp_path / str(survived) / "rejects")) == 3
        assert run.pending.names() == [] and len(run.shards()) == 2
