"""A run's rows, for comparing runs."""

import pyarrow.parquet as pq

_ORDER = {
    "samples": ["sample_id"],
    "rollouts": ["sample_id"],
    "failures": ["source_scene", "source_ego", "window_step"],
    "rejects": ["source_scene", "source_ego", "window_step", "edit", "reason", "cause"],
}


def rows(run, table):
    return pq.read_table(run / table).sort_by([(column, "ascending") for column in _ORDER[table]])


def assert_same_rows(run, other):
    for table in _ORDER:
        found, expected = rows(run, table), rows(other, table)
        assert len(found) == len(expected) > 0
        for name in found.column_names:
            # NaN, an unknown speed limit, equals nothing; its text does.
            assert found[name].equals(expected[name]) or repr(found[name].to_pylist()) == repr(
                expected[name].to_pylist()
            ), f"{table}.{name} differs"
