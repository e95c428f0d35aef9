"""From 3D Gaussians to footprints in a picture and back, sixteen Gaussians at a time."""

import math

import numpy as np

from hardmile.engine.scene.compiled import kernel

from .lanes import (
    LANES,
    Lanes,
    bits,
    exp2,
    floor,
    fma,
    inlined,
    least,
    load,
    load_columns,
    log2_bound,
    lowest_bit,
    magnitude,
    most,
    spread,
    sqrt,
    store,
    store_columns,
    totals,
    where,
)
from .layout import BLUR_PX2, COLUMNS, GUARD_BAND, LEAST_ALPHA, LOGIT, NEAR_M

# A footprint's row. Alpha is OPACITY * 2 ** (XX dx dx + 2 XY dx dy + YY dy dy); its bounds are in blocks.
U, V, XX, XY, YY, OPACITY, RED, GREEN, BLUE, Z, LEFT, RIGHT, TOP, BOTTOM = range(14)
BLOCK_PX = 4
# The sums over pixels that the backward blend gives. g is the gradient of log alpha, and (tx, ty) is half
# the slope of the exponent above: g, g tx, g ty, g tx tx, g tx ty, g ty ty, four channels, and the Tally.
G, GX, GY, GXX, GXY, GYY, G_RED, G_GREEN, G_BLUE, G_Z, WEIGHT, PULL_X, PULL_Y = range(13)
CHUNK = 1024  # rows whose camera gradient is summed together, so that threads do not change the sum

_LOG2_E = 1 / math.log(2)
_SLOPE = 2 * math.log(2)  # the inverse covariance times (dx, dy) is -_SLOPE (tx, ty)
_REACH = math.sqrt(-2 * math.log(LEAST_ALPHA))

Triple = tuple[Lanes, Lanes, Lanes]
Matrix = tuple[Triple, Triple, Triple]  # by rows
Optics = tuple[float, float, float, float, float, float, float]  # a Lens' fields


@inlined
def _dot(a: Triple, b: Triple) -> Lanes:
    return fma(a[0], b[0], fma(a[1], b[1], a[2] * b[2]))


@inlined
def _cross(a: Triple, b: Triple) -> Triple:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inlined
def _mix(s: Lanes, a: Triple, t: Lanes, b: Triple) -> Triple:
    return fma(s, a[0], t * b[0]), fma(s, a[1], t * b[1]), fma(s, a[2], t * b[2])


@inlined
def _times(m: Matrix, a: Triple) -> Triple:
    return _dot(m[0], a), _dot(m[1], a), _dot(m[2], a)


@inlined
def _turned(m: Matrix) -> Matrix:
    return (m[0][0], m[1][0], m[2][0]), (m[0][1], m[1][1], m[2][1]), (m[0][2], m[1][2], m[2][2])


@inlined
def _exp(x: Lanes) -> Lanes:
    return exp2(least(most(x * _LOG2_E, -60.0), 60.0))


@inlined
def _pose(m: np.ndarray) -> tuple[Matrix, Triple]:
    return (
        (spread(m[0, 0]), spread(m[0, 1]), spread(m[0, 2])),
        (spread(m[1, 0]), spread(m[1, 1]), spread(m[1, 2])),
        (spread(m[2, 0]), spread(m[2, 1]), spread(m[2, 2])),
    ), (spread(m[0, 3]), spread(m[1, 3]), spread(m[2, 3]))


@inlined
def _bearing(mean: Triple, turn: Matrix, shift: Triple, lens: Optics) -> tuple[Lanes, ...]:
    """x / z and y / z, the same held within the guard band, and z."""
    fx, fy, cx, cy, width, height, _ = lens
    x, y, z = _times(turn, mean)
    z = z + shift[2]
    inverse = 1.0 / most(z, NEAR_M)
    rx, ry = (x + shift[0]) * inverse, (y + shift[1]) * inverse
    held_x = least(most(rx, (-GUARD_BAND * width - cx) / fx), ((1 + GUARD_BAND) * width - cx) / fx)
    held_y = least(most(ry, (-GUARD_BAND * height - cy) / fy), ((1 + GUARD_BAND) * height - cy) / fy)
    return rx, ry, held_x, held_y, z


@inlined
def _axes(c: tuple[Lanes, ...]) -> tuple[Matrix, Lanes]:
    """A Gaussian's three scaled axes in the world, and its quaternion's squared length."""
    w, x, y, z = c[6], c[7], c[8], c[9]
    length2 = most(fma(w, w, _dot((x, y, z), (x, y, z))), 1e-20)
    k = 2.0 / length2
    sx, sy, sz = _exp(c[3]), _exp(c[4]), _exp(c[5])
    kx, ky, kz = k * sx, k * sy, k * sz
    return (
        (sx - kx * (y * y + z * z), kx * (x * y + w * z), kx * (x * z - w * y)),
        (ky * (x * y - w * z), sy - ky * (x * x + z * z), ky * (y * z + w * x)),
        (kz * (x * z + w * y), kz * (y * z - w * x), sz - kz * (x * x + y * y)),
    ), length2


@inlined
def _footprint(
    axes: Matrix, turn: Matrix, held_x: Lanes, held_y: Lanes, z: Lanes, lens: Optics
) -> tuple[Matrix, Matrix, tuple[Lanes, ...]]:
    """The axes' camera x, y and z; their u, v and the cross product of those; and the covariance."""
    seen = _times(axes, turn[0]), _times(axes, turn[1]), _times(axes, turn[2])
    inverse = 1.0 / most(z, NEAR_M)
    zoom_x, zoom_y = inverse * lens[0], inverse * lens[1]
    du = _mix(zoom_x, seen[0], 0.0 - zoom_x * held_x, seen[2])
    dv = _mix(zoom_y, seen[1], 0.0 - zoom_y * held_y, seen[2])
    normal = _cross(du, dv)
    xx, xy, yy = _dot(du, du), _dot(du, dv), _dot(dv, dv)
    # From the cross product, as xx yy - xy xy loses every digit for a flat Gaussian seen edge on.
    sharp = most(_dot(normal, normal), 1e-20)
    blurred = fma(xx + yy + BLUR_PX2, BLUR_PX2, sharp)
    return seen, (du, dv, normal), (xx + BLUR_PX2, xy, yy + BLUR_PX2, sharp, blurred)


@kernel
def cull(part: int, parts: int, rows: np.ndarray, pose: np.ndarray, lens: Optics, kept: np.ndarray) -> None:
    """Sets a bit in `kept` (N / 16) for each Gaussian whose bounding sphere may reach the picture."""
    fx, fy, cx, cy, width, height, _ = lens
    turn, shift = _pose(pose)
    for group in range(len(kept) * part // parts, len(kept) * (part + 1) // parts):
        c = load_columns(rows, group * LANES * COLUMNS)
        rx, ry, held_x, held_y, z = _bearing((c[0], c[1], c[2]), turn, shift, lens)
        reach = _exp(most(most(c[3], c[4]), c[5])) * _REACH / most(z, NEAR_M)
        blur_px = _REACH * math.sqrt(BLUR_PX2)
        beyond_x = magnitude(fma(rx, fx, cx - width / 2)) - reach * fx * sqrt(fma(held_x, held_x, 1.0))
        beyond_y = magnitude(fma(ry, fy, cy - height / 2)) - reach * fy * sqrt(fma(held_y, held_y, 1.0))
        inside = (beyond_x < width / 2 + blur_px) & (beyond_y < height / 2 + blur_px)
        kept[group] = bits(inside & (z > NEAR_M) & (c[LOGIT] > math.log(LEAST_ALPHA)))


@kernel
def set_bits(kept: np.ndarray, indices: np.ndarray) -> int:
    count = 0
    for group in range(len(kept)):
        left = np.int64(kept[group]) & (1 << min(len(indices) - group * LANES, LANES)) - 1
        while left:
            indices[count] = group * LANES + lowest_bit(left)
            left &= left - 1
            count += 1
    return count


@kernel
def project(
    part: int, parts: int, rows: np.ndarray, pose: np.ndarray, lens: Optics, footprints: np.ndarray
) -> None:
    """`footprints` is padded to a multiple of 16 rows. One that misses the picture has RIGHT = 0."""
    fx, fy, cx, cy, width, height, antialiased = lens
    turn, shift = _pose(pose)
    groups = len(footprints) // LANES
    for group in range(groups * part // parts, groups * (part + 1) // parts):
        c = load_columns(rows, group * LANES * COLUMNS)
        rx, ry, held_x, held_y, z = _bearing((c[0], c[1], c[2]), turn, shift, lens)
        xx, xy, yy, sharp, blurred = _footprint(_axes(c)[0], turn, held_x, held_y, z, lens)[2]
        opacity = 1.0 / (1.0 + _exp(0.0 - c[LOGIT]))
        if antialiased:
            opacity = opacity * sqrt(sharp / blurred)
        u, v = fma(rx, fx, cx), fma(ry, fy, cy)
        reach2 = most(log2_bound(opacity / LEAST_ALPHA), 0.0) * _SLOPE
        reach_u, reach_v = sqrt(reach2 * xx), sqrt(reach2 * yy)
        left, right = most(floor(u - reach_u + 0.5), 0.0), least(floor(u + reach_u - 0.5), width - 1)
        top, bottom = most(floor(v - reach_v + 0.5), 0.0), least(floor(v + reach_v - 0.5), height - 1)
        shows = (left < right + 0.5) & (top < bottom + 0.5) & (z > NEAR_M) & (opacity > LEAST_ALPHA)
        shows = shows & (magnitude(u) + magnitude(v) + blurred < 1e30)  # and none is NaN
        k = (-1 / _SLOPE) / blurred
        shape = u, v, k * yy, 0.0 - k * xy, k * xx, opacity, c[11], c[12], c[13], z
        bounds = (
            floor(left / BLOCK_PX),
            where(shows, floor(right / BLOCK_PX) + 1.0, 0.0),
            floor(top / BLOCK_PX),
            floor(bottom / BLOCK_PX) + 1.0,
        )
        store_columns(footprints, group * LANES * COLUMNS, shape + bounds)


@kernel
def project_backward(
    part: int,
    parts: int,
    rows: np.ndarray,
    pose: np.ndarray,
    lens: Optics,
    sums: np.ndarray,
    pose_gradients: np.ndarray,
    tally: np.ndarray,
) -> None:
    """Turns each padded row of `sums` into its Gaussian's gradient, and fills in `tally` (2, padded N).

    `pose_gradients` (chunks, 16), zero at first, gets the gradient of the pose's first three rows.
    """
    fx, fy, _, _, _, _, antialiased = lens
    turn, shift = _pose(pose)
    back = _turned(turn)
    for chunk in range(part, len(pose_gradients), parts):
        for first in range(chunk * CHUNK, min((chunk + 1) * CHUNK, len(sums)), LANES):
            c, s = load_columns(rows, first * COLUMNS), load_columns(sums, first * COLUMNS)
            mean = c[0], c[1], c[2]
            rx, ry, held_x, held_y, z = _bearing(mean, turn, shift, lens)
            axes, length2 = _axes(c)
            seen, (du, dv, normal), (xx, xy, yy, sharp, blurred) = _footprint(
                axes, turn, held_x, held_y, z, lens
            )

            # Twice the covariance's gradient, and from it that of the axes in the picture.
            dimming = s[G] * antialiased
            k, per_sharp = dimming / blurred, dimming / sharp
            g_xx, g_yy = s[GXX] * _SLOPE**2 - k * yy, s[GYY] * _SLOPE**2 - k * xx
            g_xy, one = fma(s[GXY], _SLOPE**2, k * xy), spread(1.0)
            g_du = _mix(one, _mix(g_xx, du, g_xy, dv), per_sharp, _cross(dv, normal))
            g_dv = _mix(one, _mix(g_xy, du, g_yy, dv), per_sharp, _cross(normal, du))

            inverse, zero = 1.0 / most(z, NEAR_M), spread(0.0)
            g_x, g_y = _mix(inverse * fx, g_du, zero, du), _mix(inverse * fy, g_dv, zero, dv)
            g_seen = g_x, g_y, _mix(zero - held_x, g_x, zero - held_y, g_y)
            g_rx = s[GX] * (-_SLOPE * fx) - where(magnitude(rx - held_x) > 0.0, 0.0, _dot(g_x, seen[2]))
            g_ry = s[GY] * (-_SLOPE * fy) - where(magnitude(ry - held_y) > 0.0, 0.0, _dot(g_y, seen[2]))
            g_z = s[G_Z] - inverse * (_dot(g_du, du) + _dot(g_dv, dv) + g_rx * rx + g_ry * ry)
            g_centre = g_rx * inverse, g_ry * inverse, g_z

            by_axis = _turned(g_seen)
            g_axes = _times(back, by_axis[0]), _times(back, by_axis[1]), _times(back, by_axis[2])
            g_scales = _dot(axes[0], g_axes[0]), _dot(axes[1], g_axes[1]), _dot(axes[2], g_axes[2])
            torque = _mix(one, _cross(axes[0], g_axes[0]), one, _cross(axes[1], g_axes[1]))
            torque = _mix(2.0 / length2, torque, 2.0 / length2, _cross(axes[2], g_axes[2]))
            vector = c[7], c[8], c[9]
            g_w, g_vector = zero - _dot(torque, vector), _mix(c[6], torque, one, _cross(torque, vector))
            g_rest = s[G] / (1.0 + _exp(c[LOGIT])), s[G_RED], s[G_GREEN], s[G_BLUE]
            gradient = _times(back, g_centre) + g_scales + (g_w,) + g_vector + g_rest
            store_columns(sums, first * COLUMNS, gradient)
            store(tally, first, s[WEIGHT])
            store(tally, len(sums) + first, sqrt(s[PULL_X] * s[PULL_X] + s[PULL_Y] * s[PULL_Y]) * _SLOPE)

            world = _turned(axes)
            g_0 = _mix(one, _times(world, g_seen[0]), g_centre[0], mean) + g_centre[:1]
            g_1 = _mix(one, _times(world, g_seen[1]), g_centre[1], mean) + g_centre[1:2]
            g_2 = _mix(one, _times(world, g_seen[2]), g_centre[2], mean) + g_centre[2:]
            store(
                pose_gradients, chunk * LANES, load(pose_gradients, chunk * LANES) + totals(g_0 + g_1 + g_2)
            )
