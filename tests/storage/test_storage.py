from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hardmile.engine.storage import BadInput, Folder, TableFormat
from hardmile.engine.storage.columns import TEXT, Many, Maybe, Record, Tensor

RECORD = Record(SimpleNamespace, name=TEXT, grid=Tensor(np.float32, None, None, 2), extra=Maybe(Many(TEXT)))
FORMAT = TableFormat("things", 1, RECORD)


@given(st.lists(st.tuples(st.text(), st.integers(1, 4), st.integers(0, 3), st.booleans()), max_size=5))
def test_rows_come_back_as_they_were_packed(rows):
    things = [
        SimpleNamespace(
            name=name, grid=np.arange(a * b * 2.0).reshape(a, b, 2), extra=(name,) if has else None
        )
        for name, a, b, has in rows
    ]
    back = list(FORMAT.values(FORMAT.table(things)))
    assert [(t.name, t.grid.shape, t.grid.tolist(), t.extra) for t in back] == [
        (t.name, t.grid.shape, t.grid.tolist(), t.extra) for t in things
    ]


def test_a_file_is_never_seen_half_written(tmp_path):
    folder = Folder.at(tmp_path)
    folder.write_json("a.json", 1)
    with pytest.raises(RuntimeError), folder.publish("a.json") as stream:
        stream.write(b"[")
        assert folder.names() == ["a.json"]
        raise RuntimeError
    assert folder.read_json("a.json") == 1
    assert [path.name for path in tmp_path.iterdir()] == ["a.json"]


def test_newer_foreign_and_truncated_files_are_named(tmp_path):
    folder = Folder.at(tmp_path)
    TableFormat("things", 2, RECORD).write(folder, "new.parquet", [])
    pq.write_table(pa.table({"a": [1]}), tmp_path / "foreign.parquet")
    (tmp_path / "cut.parquet").write_bytes((tmp_path / "new.parquet").read_bytes()[:-9])
    for name, cause in (("new", "upgrade"), ("foreign", "another program"), ("cut", "not a whole")):
        with pytest.raises(BadInput, match=f"{name}.parquet.*{cause}"):
            FORMAT.open(folder, f"{name}.parquet")
