"""Sorts footprints into tiles, and blends them front to back.

A tile is 8 x 8 blocks of 4 x 4 pixels. A block is one vector, and a set of blocks is one 64-bit word.
"""

import numpy as np

from hardmile.engine.scene.compiled import kernel

from .lanes import (
    LANES,
    Lanes,
    bits,
    exp2,
    fma,
    inlined,
    least,
    load,
    lowest_bit,
    magnitude,
    most,
    prefetch,
    spread,
    store,
    totals,
    where,
)
from .layout import ALPHA, COLUMNS, LEAST_ALPHA, LEAST_TRANSMITTANCE, MOST_ALPHA
from .projection import BLOCK_PX, BLUE, BOTTOM, GREEN, LEFT, OPACITY, RED, RIGHT, TOP, XX, XY, YY, U, V, Z

_SIDE = 8  # blocks
TILE_PX = _SIDE * BLOCK_PX
_DIGIT_BITS = 11
_AHEAD = 16  # entries between asking for a row and using it
# The vectors of a block's state. Backward, the channels are gradients, and _BEHIND is what is left to blend.
_X, _Y, _LIGHT, _BEHIND, _RED, _GREEN, _BLUE, _Z = (LANES * vector for vector in range(8))
_BLOCK_FLOATS = 8 * LANES
_TILE_FLOATS = _SIDE * _SIDE * _BLOCK_FLOATS


@kernel
def _by_depth(footprints: np.ndarray) -> np.ndarray:
    """Those that show, nearest first: a stable radix sort, as positive floats order as their bits."""
    words = footprints.view(np.int32)
    keys, count = np.empty(len(footprints), np.int64), 0
    for index in range(len(footprints)):
        keys[count] = np.int64(words[index, Z]) << 32 | index
        count += footprints[index, RIGHT] > 0
    spare, last_digit = np.empty_like(keys), (1 << _DIGIT_BITS) - 1
    for shift in range(32, 64, _DIGIT_BITS):
        starts = np.zeros(last_digit + 2, np.int32)
        for index in range(count):
            starts[(keys[index] >> shift & last_digit) + 1] += 1
        for digit in range(last_digit):
            starts[digit + 1] += starts[digit]
        for index in range(count):
            digit = keys[index] >> shift & last_digit
            spare[starts[digit]] = keys[index]
            starts[digit] += 1
        keys, spare = spare, keys
    for index in range(count):
        keys[index] &= 0xFFFFFFFF
    return keys[:count]


@kernel
def sort_into_tiles(
    footprints: np.ndarray, across: int, down: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Where each tile's entries start; and each entry's footprint, and the blocks within its bounds."""
    starts = np.zeros(across * down + 2, np.int64)
    bounds = np.empty((len(footprints), 4), np.uint16)
    for index in range(len(footprints)):
        if footprints[index, RIGHT] > 0:
            left, right = int(footprints[index, LEFT]), int(footprints[index, RIGHT])
            top, bottom = int(footprints[index, TOP]), int(footprints[index, BOTTOM])
            bounds[index, 0], bounds[index, 1], bounds[index, 2], bounds[index, 3] = left, right, top, bottom
            for row in range(top // _SIDE, (bottom - 1) // _SIDE + 1):
                for column in range(left // _SIDE, (right - 1) // _SIDE + 1):
                    starts[row * across + column + 2] += 1
    for tile in range(1, len(starts)):
        starts[tile] += starts[tile - 1]
    entries, blocks = np.empty(starts[-1], np.int32), np.empty(starts[-1], np.int64)
    order = _by_depth(footprints)
    ordered = (
        bounds.view(np.int64).ravel()[order].view(np.uint16).reshape(-1, 4)
    )  # a loop whose misses overlap
    for rank in range(len(order)):
        left, right, top, bottom = ordered[rank, 0], ordered[rank, 1], ordered[rank, 2], ordered[rank, 3]
        for row in range(top // _SIDE, (bottom - 1) // _SIDE + 1):
            first, stop = max(top - row * _SIDE, 0), min(bottom - row * _SIDE, _SIDE)
            lines = 0x0101010101010101 >> 8 * (_SIDE - stop + first) << 8 * first
            for column in range(left // _SIDE, (right - 1) // _SIDE + 1):
                line = (1 << min(right - column * _SIDE, _SIDE)) - (1 << max(left - column * _SIDE, 0))
                slot = starts[row * across + column + 1]
                starts[row * across + column + 1] = slot + 1
                entries[slot], blocks[slot] = order[rank], lines * line
    return starts[:-1], entries, blocks


@kernel
def _new_state() -> np.ndarray:
    """On a cache line's boundary, with each pixel's centre within the tile."""
    spare = np.zeros(_TILE_FLOATS + LANES, np.float32)
    state = spare[(-np.int64(spare.ctypes.data) >> 2) % LANES :]
    for row in range(TILE_PX):
        for column in range(TILE_PX):
            state[_place(row, column) + _X], state[_place(row, column) + _Y] = column + 0.5, row + 0.5
    return state


@inlined
def _place(row: int, column: int) -> int:
    return ((row >> 2) * _SIDE + (column >> 2)) * _BLOCK_FLOATS + (row & 3) * BLOCK_PX + (column & 3)


@inlined
def _tile_bounds(tile: int, height: int, width: int) -> tuple[int, int, int, int]:
    """Its first row and column, and how many of each are in the picture."""
    across = (width + TILE_PX - 1) // TILE_PX
    top, left = tile // across * TILE_PX, tile % across * TILE_PX
    return top, left, min(TILE_PX, height - top), min(TILE_PX, width - left)


@inlined
def _cover(dx: Lanes, dy: Lanes, shape: tuple[Lanes, ...], light: Lanes) -> tuple[Lanes, ...]:
    """One footprint over one block: tx, ty, alpha, its weight in each pixel, and the light that is left.

    A pixel that has ended keeps its light as a negative number.
    """
    xx, xy, yy, opacity = shape
    tx, ty = fma(xx, dx, xy * dy), fma(xy, dx, yy * dy)
    alpha = least(opacity * exp2(most(fma(dx, tx, dy * ty), -30.0)), MOST_ALPHA)
    alpha = where(alpha < LEAST_ALPHA, 0.0, alpha)
    weight = alpha * light
    going = light - weight > LEAST_TRANSMITTANCE
    return tx, ty, alpha, where(going, weight, 0.0), where(going, light - weight, 0.0 - magnitude(light))


@kernel
def blend(
    part: int,
    parts: int,
    footprints: np.ndarray,
    starts: np.ndarray,
    entries: np.ndarray,
    blocks: np.ndarray,
    picture: np.ndarray,
) -> None:
    """Fills in `picture` (5, H, W), and narrows `blocks` to those that each entry shows in."""
    state, f = _new_state(), footprints
    for tile in range(part, len(starts) - 1, parts):
        top, left, height, width = _tile_bounds(tile, picture.shape[1], picture.shape[2])
        for at in range(0, _TILE_FLOATS, _BLOCK_FLOATS):
            inside = (load(state, at + _X) < width) & (load(state, at + _Y) < height)
            store(state, at + _LIGHT, where(inside, 1.0, 0.0))
            for channel in (_RED, _GREEN, _BLUE, _Z):
                store(state, at + channel, spread(0.0))
        ended = skipped = 0
        for slot in range(starts[tile], starts[tile + 1]):
            if slot % _AHEAD == 0:  # were it current, each entry would wait for the last one's result
                skipped = ended
            prefetch(f, entries[min(slot + _AHEAD, len(entries) - 1)] * COLUMNS)
            todo, shown, i = blocks[slot] & ~skipped, 0, np.uint64(entries[slot])
            if todo:
                u, v = spread(f[i, U] - np.float32(left)), spread(f[i, V] - np.float32(top))
                shape = spread(f[i, XX]), spread(f[i, XY]), spread(f[i, YY]), spread(f[i, OPACITY])
                red, green, blue, z = f[i, RED], f[i, GREEN], f[i, BLUE], f[i, Z]
                while todo:
                    block = lowest_bit(todo)
                    todo, at = todo & todo - 1, block * _BLOCK_FLOATS
                    dx, dy = load(state, at + _X) - u, load(state, at + _Y) - v
                    _, _, _, weight, light = _cover(dx, dy, shape, load(state, at + _LIGHT))
                    shown |= np.int64(bits(magnitude(light - load(state, at + _LIGHT)) > 0.0) != 0) << block
                    ended |= np.int64(bits(light > 0.0) == 0) << block
                    store(state, at + _LIGHT, light)
                    store(state, at + _RED, fma(weight, red, load(state, at + _RED)))
                    store(state, at + _GREEN, fma(weight, green, load(state, at + _GREEN)))
                    store(state, at + _BLUE, fma(weight, blue, load(state, at + _BLUE)))
                    store(state, at + _Z, fma(weight, z, load(state, at + _Z)))
            blocks[slot] = shown
        for row in range(height):
            for column in range(width):
                at = _place(row, column)
                for channel in range(ALPHA):
                    picture[channel, top + row, left + column] = state[at + _RED + channel * LANES]
                picture[ALPHA, top + row, left + column] = np.float32(1.0) - abs(state[at + _LIGHT])


@kernel
def blend_backward(
    part: int,
    parts: int,
    footprints: np.ndarray,
    starts: np.ndarray,
    entries: np.ndarray,
    blocks: np.ndarray,
    picture: np.ndarray,
    gradient: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Fills in a row of `sums` for each entry that shows.

    It also goes front to back: what lies behind a Gaussian is the pixel less what has been blended so far.
    """
    state, f = _new_state(), footprints
    for tile in range(part, len(starts) - 1, parts):
        top, left, height, width = _tile_bounds(tile, picture.shape[1], picture.shape[2])
        for at in range(0, _TILE_FLOATS, _BLOCK_FLOATS):
            for vector in range(_LIGHT, _BLOCK_FLOATS, LANES):
                store(state, at + vector, spread(0.0))
        for row in range(height):
            for column in range(width):
                at, y, x = _place(row, column), top + row, left + column
                # Alpha is one less the light that passes everything, which lies behind every Gaussian.
                behind = gradient[ALPHA, y, x] * (picture[ALPHA, y, x] - np.float32(1.0))
                for channel in range(ALPHA):
                    state[at + _RED + channel * LANES] = gradient[channel, y, x]
                    behind += gradient[channel, y, x] * picture[channel, y, x]
                state[at + _LIGHT], state[at + _BEHIND] = 1.0, behind
        for slot in range(starts[tile], starts[tile + 1]):
            prefetch(f, entries[min(slot + _AHEAD, len(entries) - 1)] * COLUMNS)
            todo, i = blocks[slot], np.uint64(entries[slot])
            if not todo:
                continue
            u, v = spread(f[i, U] - np.float32(left)), spread(f[i, V] - np.float32(top))
            shape = spread(f[i, XX]), spread(f[i, XY]), spread(f[i, YY]), spread(f[i, OPACITY])
            red, green, blue, z = f[i, RED], f[i, GREEN], f[i, BLUE], f[i, Z]
            g = gx = gy = gxx = gxy = gyy = s_red = s_green = s_blue = s_z = spread(0.0)
            weights = pull_x = pull_y = spread(0.0)
            while todo:
                todo, at = todo & todo - 1, lowest_bit(todo) * _BLOCK_FLOATS
                dx, dy = load(state, at + _X) - u, load(state, at + _Y) - v
                tx, ty, alpha, weight, light = _cover(dx, dy, shape, load(state, at + _LIGHT))
                g_red, g_green = load(state, at + _RED), load(state, at + _GREEN)
                g_blue, g_z = load(state, at + _BLUE), load(state, at + _Z)
                own = weight * fma(g_red, red, fma(g_green, green, fma(g_blue, blue, g_z * z)))
                rest = load(state, at + _BEHIND) - own
                store(state, at + _LIGHT, light)
                store(state, at + _BEHIND, rest)
                free = (weight > 0.0) & (alpha < MOST_ALPHA)
                here = where(free, own - rest * (alpha / (1.0 - alpha)), 0.0)
                here_x, here_y = here * tx, here * ty
                g, gx, gy = g + here, gx + here_x, gy + here_y
                gxx, gxy, gyy = fma(here_x, tx, gxx), fma(here_x, ty, gxy), fma(here_y, ty, gyy)
                s_red, s_green = fma(weight, g_red, s_red), fma(weight, g_green, s_green)
                s_blue, s_z, weights = fma(weight, g_blue, s_blue), fma(weight, g_z, s_z), weights + weight
                pull_x, pull_y = pull_x + magnitude(here_x), pull_y + magnitude(here_y)
            found = g, gx, gy, gxx, gxy, gyy, s_red, s_green, s_blue, s_z, weights, pull_x, pull_y
            store(sums, slot * COLUMNS, totals(found))


@kernel
def gather_sums(entries: np.ndarray, blocks: np.ndarray, by_entry: np.ndarray, sums: np.ndarray) -> None:
    """Adds up each footprint's tiles, always in one order."""
    for slot in range(len(entries)):
        prefetch(sums, entries[min(slot + _AHEAD, len(entries) - 1)] * COLUMNS)
        if blocks[slot]:
            at = entries[slot] * COLUMNS
            store(sums, at, load(sums, at) + load(by_entry, slot * COLUMNS))
