"""Whether a table has its format's columns, and a usable value in each."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hardmile.engine.storage import TableFormat

_MAY_BE_UNKNOWN = ("speed_limit_mps", "speed_limits_mps", "depth_error_m")


def wrong_columns(schema: pa.Schema, table: TableFormat, version: int) -> Iterator[str]:
    expected = table.table([]).schema
    for column in expected:
        found = [other.type for other in schema if other.name == column.name]
        if not found and not (version < table.version and column.name in table.added):
            yield f"lacks the column {column.name}"
        elif found and found != [column.type]:
            yield f"{column.name} is {' and '.join(map(str, found)):.100} instead of {column.type!s:.100}"
    yield from (f"has an unknown column {name}" for name in schema.names if name not in expected.names)


def bad_values(rows: pa.Table) -> dict[int, str]:
    """By row, its first null, NaN or infinity."""
    causes: dict[int, str] = {}
    for name in rows.column_names:
        for places, cause in _bad_places(rows[name].combine_chunks(), name):
            causes = dict.fromkeys(places.tolist(), cause) | causes
    return causes


def _bad_places(array: pa.Array, path: str) -> Iterator[tuple[np.ndarray, str]]:
    if path.endswith(_MAY_BE_UNKNOWN):
        return
    if array.null_count:
        yield np.flatnonzero(array.is_null()), f"{path} holds a null"
    elif pa.types.is_struct(array.type):
        for column, child in zip(array.type, array.flatten(), strict=True):
            yield from _bad_places(child, f"{path}.{column.name}")
    elif pa.types.is_nested(array.type):
        for places, cause in _bad_places(array.flatten(), path):
            ends = np.cumsum(pc.list_value_length(array))
            yield np.unique(np.searchsorted(ends, places, side="right")), cause
    elif pa.types.is_floating(array.type) and not (finite := np.isfinite(array.to_numpy())).all():
        yield np.flatnonzero(~finite), f"{path} is not finite"
