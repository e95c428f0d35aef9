"""Declared mappings between Python values and Arrow columns.

A stored format is one `Record` of these. Arrays become nested lists, so plain pyarrow or polars reads them.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike


class Column(Protocol):
    def pack(self, values: Sequence[Any]) -> pa.Array: ...

    def unpack(self, array: pa.Array, row: int) -> Any: ...


def nest(values: pa.Array, lengths: Sequence[int] | np.ndarray) -> pa.Array:
    offsets = np.zeros(len(lengths) + 1, np.int32)
    np.cumsum(lengths, out=offsets[1:])
    return pa.ListArray.from_arrays(pa.array(offsets), values)


class Plain:
    """Scalars, text and bytes. Lists of them come back as tuples."""

    def __init__(self, arrow_type: pa.DataType) -> None:
        self.arrow_type = arrow_type

    def pack(self, values: Sequence[Any]) -> pa.Array:
        return pa.array(values, self.arrow_type)

    def unpack(self, array: pa.Array, row: int) -> Any:
        value = array[row].as_py()
        return tuple(value) if isinstance(value, list) else value


class Tensor:
    """An array of the given shape; None marks an axis whose length differs from row to row.

    Floats come back as float64, whatever width they are stored at.
    """

    def __init__(self, dtype: DTypeLike, *shape: int | None) -> None:
        self.dtype, self.shape = np.dtype(dtype), shape

    def pack(self, values: Sequence[np.ndarray]) -> pa.Array:
        flat = [np.empty(0, self.dtype), *(value.ravel() for value in values)]
        array = pa.array(np.concatenate(flat, dtype=self.dtype, casting="unsafe"))
        shapes = np.array([value.shape for value in values], np.int64).reshape(len(values), len(self.shape))
        for axis, size in reversed(list(enumerate(self.shape))):
            if size is None:
                array = nest(array, np.repeat(shapes[:, axis], shapes[:, :axis].prod(axis=1)))
            else:
                array = pa.FixedSizeListArray.from_arrays(array, size)
        return array

    def unpack(self, array: pa.Array, row: int) -> np.ndarray:
        level, shape = array.slice(row, 1), []
        for size in self.shape:
            inner = level.flatten()
            shape.append(len(inner) // max(len(level), 1) if size is None else size)
            level = inner
        dtype = np.float64 if self.dtype.kind == "f" else self.dtype
        return level.to_numpy(zero_copy_only=False).astype(dtype).reshape(shape)


class Many:
    """A tuple of values of another column."""

    def __init__(self, item: Column) -> None:
        self.item = item

    def pack(self, values: Sequence[Sequence[Any]]) -> pa.Array:
        items = [item for value in values for item in value]
        return nest(self.item.pack(items), [len(value) for value in values])

    def unpack(self, array: pa.Array, row: int) -> tuple[Any, ...]:
        items = array.slice(row, 1).flatten()
        return tuple(self.item.unpack(items, index) for index in range(len(items)))


class Maybe:
    """A value or None, as a list of one or none: Parquet readers mishandle null fixed-size lists."""

    def __init__(self, item: Column) -> None:
        self.many = Many(item)

    def pack(self, values: Sequence[Any]) -> pa.Array:
        return self.many.pack([() if value is None else (value,) for value in values])

    def unpack(self, array: pa.Array, row: int) -> Any:
        return next(iter(self.many.unpack(array, row)), None)


class Record:
    """An object's attributes as a struct, or as the columns of a table."""

    def __init__(self, build: Callable[..., Any], /, **fields: Column) -> None:
        self.build, self.fields = build, fields

    def pack(self, values: Sequence[Any]) -> pa.Array:
        arrays = [
            field.pack([getattr(value, name) for value in values]) for name, field in self.fields.items()
        ]
        return pa.StructArray.from_arrays(arrays, list(self.fields))

    def unpack(self, array: pa.Array, row: int) -> Any:
        return self.build(
            **{name: field.unpack(array.field(name), row) for name, field in self.fields.items()}
        )


TEXT = Plain(pa.string())
TEXTS = Plain(pa.list_(pa.string()))
BYTES = Plain(pa.binary())
INTEGER = Plain(pa.int64())
NUMBER = Plain(pa.float64())
FLAG = Plain(pa.bool_())
