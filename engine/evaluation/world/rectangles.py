"""Rectangles in a picture, as left, top, right and bottom pixel edges."""

import numpy as np


def overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The IoU (...) of rectangles (..., 4), which broadcast; 0 where one is empty."""
    sides = np.minimum(first[..., 2:], second[..., 2:]) - np.maximum(first[..., :2], second[..., :2])
    shared = sides.clip(0).prod(axis=-1)
    areas = sum((each[..., 2:] - each[..., :2]).prod(axis=-1) for each in (first, second))
    return shared / np.maximum(areas - shared, 1e-9)


def region(rectangle: np.ndarray, margin_px: int = 0) -> tuple[slice, slice]:
    """Its rows and columns."""
    grown = np.rint(rectangle) + margin_px * np.array([-1, -1, 1, 1])
    left, top, right, bottom = grown.astype(int).clip(0) * rectangle.any()
    return slice(top, bottom), slice(left, right)
