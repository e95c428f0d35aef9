from itertools import count

import pyarrow.parquet as pq
import pytest

from hardmile.engine.shards import REJECTS, Reject, RunFolder, UnitRecord, read_rows, read_samples
from hardmile.engine.storage import Folder, HardmileError

SCENES = ["a", "../b", "c"]


class Killed(BaseException):
    pass


def finish(run):
    done = {record.scene for record in run.recover()}
    for batch in (SCENES[:2], SCENES[2:]):
        rows = {scene: {"rejects": [Reject(scene, "read", "why")], "failures": []} for scene in batch}
        run.commit([run.stash(UnitRecord(s, 0, 1), run.pack(rows[s]))[0] for s in batch if s not in done])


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


def test_reading_a_folder_that_is_no_run_is_an_error(tmp_path):
    with pytest.raises(HardmileError, match=r"no run\.json"):
        list(read_samples(tmp_path))
