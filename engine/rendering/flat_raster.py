"""Paints shapes that lie on the ground into a picture, through a homography."""

import math

import numpy as np

from hardmile.engine.scene.compiled import kernel

NEAR_M = 0.1  # cameras see nothing closer


@kernel
def paint_shapes(
    picture: np.ndarray,
    image_from_ground: np.ndarray,
    points: np.ndarray,
    offsets: np.ndarray,
    paint: int,
    reach_px: float,
) -> None:
    """Paints rings into picture (H, W) uint8; `image_from_ground` (3, 3) gives u z, v z and z.

    With a reach, the rings must be convex, and stay visible however thin they are on screen.
    """
    height, width = picture.shape
    longest = 0
    for shape in range(len(offsets) - 1):
        longest = max(longest, offsets[shape + 1] - offsets[shape])
    outline, crossings = np.empty((2 * longest, 2)), np.empty(2 * longest)
    for shape in range(len(offsets) - 1):
        count = _clipped_outline(image_from_ground, points, offsets[shape], offsets[shape + 1], outline)
        left, right, top, bottom = np.inf, -np.inf, np.inf, -np.inf
        for i in range(count):
            left, right = min(left, outline[i, 0]), max(right, outline[i, 0])
            top, bottom = min(top, outline[i, 1]), max(bottom, outline[i, 1])
        if right < -reach_px or left > width + reach_px:
            continue
        for row in range(first_pixel(top - reach_px, height), first_pixel(bottom + reach_px, height)):
            if reach_px > 0:
                found = _band_extent(outline, count, row + 0.5, reach_px, crossings)
            else:
                found = _row_crossings(outline, count, row + 0.5, crossings)
            for k in range(0, found, 2):
                for column in range(first_pixel(crossings[k], width), first_pixel(crossings[k + 1], width)):
                    picture[row, np.uint64(column)] = paint


@kernel
def first_pixel(position: float, size: int) -> int:
    """The first pixel whose centre is at or after a position, from 0 to `size`."""
    return math.ceil(min(max(position - 0.5, 0.0), size))


@kernel
def _clipped_outline(
    matrix: np.ndarray, points: np.ndarray, first: int, stop: int, outline: np.ndarray
) -> int:
    """Fills `outline` with u, v of the ring's part beyond the near plane; returns its number of corners."""
    count, last_u, last_v, last_z = 0, 0.0, 0.0, 0.0
    for k in range(first, stop + 1 if stop > first else stop):
        i = k if k < stop else first
        u = matrix[0, 0] * points[i, 0] + matrix[0, 1] * points[i, 1] + matrix[0, 2]
        v = matrix[1, 0] * points[i, 0] + matrix[1, 1] * points[i, 1] + matrix[1, 2]
        z = matrix[2, 0] * points[i, 0] + matrix[2, 1] * points[i, 1] + matrix[2, 2]
        if k > first:
            if (z >= NEAR_M) != (last_z >= NEAR_M):
                share = (NEAR_M - last_z) / (z - last_z)
                outline[count, 0] = (last_u + share * (u - last_u)) / NEAR_M
                outline[count, 1] = (last_v + share * (v - last_v)) / NEAR_M
                count += 1
            if z >= NEAR_M:
                outline[count, 0], outline[count, 1] = u / z, v / z
                count += 1
        last_u, last_v, last_z = u, v, z
    return count


@kernel
def _row_crossings(outline: np.ndarray, count: int, v: float, crossings: np.ndarray) -> int:
    """Where the outline crosses a row, in rising order."""
    found, u0, v0 = 0, outline[count - 1, 0], outline[count - 1, 1]
    for i in range(count):
        u1, v1 = outline[i, 0], outline[i, 1]
        if (v0 > v) != (v1 > v):
            u, k = u0 + (v - v0) * (u1 - u0) / (v1 - v0), found
            while k > 0 and crossings[k - 1] > u:
                crossings[k] = crossings[k - 1]
                k -= 1
            crossings[k] = u
            found += 1
        u0, v0 = u1, v1
    return found


@kernel
def _band_extent(outline: np.ndarray, count: int, v: float, reach_px: float, crossings: np.ndarray) -> int:
    """The least and greatest u of a convex outline within reach of a row, widened by the reach."""
    left, right = np.inf, -np.inf
    u0, v0 = outline[count - 1, 0], outline[count - 1, 1]
    for i in range(count):
        u1, v1 = outline[i, 0], outline[i, 1]
        if abs(v1 - v) <= reach_px:
            left, right = min(left, u1), max(right, u1)
        for limit in (v - reach_px, v + reach_px):
            if (v0 > limit) != (v1 > limit):
                u = u0 + (limit - v0) * (u1 - u0) / (v1 - v0)
                left, right = min(left, u), max(right, u)
        u0, v0 = u1, v1
    crossings[0], crossings[1] = left - reach_px, right + reach_px
    return 2
