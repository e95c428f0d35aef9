"""Checks on what callers pass in. Kernels do not check bounds, so nothing reaches them unchecked."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from hardmile.engine.scene.polylines import Polylines

Rings = Polylines | Iterable[ArrayLike]


def shaped_array(name: str, values: ArrayLike, dtype: DTypeLike, *shape: int | str) -> np.ndarray:
    """A contiguous copy. A letter, on the first axis only, stands for any length; `[]` is no rows."""
    try:
        array = np.array(values, dtype, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be numbers of shape {_spelled(shape)}: {error}") from error
    any_length = isinstance(shape[0], str)
    if array.shape == (0,) and (any_length or shape[0] == 0):
        return np.empty([0, *map(int, shape[1:])], dtype)
    if array.ndim != len(shape) or array.shape[any_length:] != shape[any_length:]:
        raise ValueError(f"{name} has shape {array.shape}, but must have shape {_spelled(shape)}")
    return array


def finite_array(name: str, values: ArrayLike, *shape: int | str) -> np.ndarray:
    array = shaped_array(name, values, np.float64, *shape)
    if not np.isfinite(array).all():
        index = np.argwhere(~np.isfinite(array))[0].tolist()
        raise ValueError(f"{name}{index} is {array[tuple(index)]}, but every value must be finite")
    return array


def indices(name: str, values: ArrayLike, count: int, of: str) -> np.ndarray:
    array = shaped_array(name, values, np.int64, "N")
    for index in array.tolist():
        if not 0 <= index < count:
            raise ValueError(f"{name} holds {index}, but there are {count} {of}, counted from 0")
    return array


def rings(name: str, values: Rings) -> Polylines:
    if not isinstance(values, Polylines):
        values = Polylines.of(
            shaped_array(f"{name}[{i}]", ring, np.float64, "N", 2) for i, ring in enumerate(values)
        )
    if not np.isfinite(values.points).all():
        raise ValueError(f"{name} has a point that is not finite; drop or repair that ring")
    return values


def _spelled(shape: tuple[int | str, ...]) -> str:
    return str(shape).replace("'", "")
