"""Colours the layout renderer's ray casts.

A colour depends on the point in the world, or for the sky on the direction, and not on the viewer. So every
picture of a scene agrees with the others, as a reconstruction needs.
"""

import math
from functools import cache

import numpy as np
from PIL import Image, ImageFilter
from scipy import ndimage

from hardmile.engine.rendering.figures import Colour
from hardmile.engine.rendering.flat_raster import paint_shapes
from hardmile.engine.rendering.palette import Paint
from hardmile.engine.rendering.solids import HEADING, HEIGHT, LENGTH, WIDTH, X, Y, Z
from hardmile.engine.scene.compiled import kernel
from hardmile.engine.scene.conventions import keyed_rng

from .scenery import BAY_M, BLUE, GREEN, MATERIAL, PAVEMENT, RED, STOREY_M, Material, footprints

_SUN = (0.42, 0.30, 0.857)  # towards it
_SHADOW_PX_PER_M = 6.0
_NOISE_PX = 256  # a power of two, so that masking wraps it
_SKY_PX = 512
_FACADE, _FOLIAGE = int(Material.FACADE), int(Material.FOLIAGE)

# Colour, then how strongly broad patches and fine grain vary it.
_GRASS, _WHITE = (0.39, 0.52, 0.26, 0.07, 0.06), (0.90, 0.90, 0.87, 0.02, 0.02)
_SURFACES = {
    Paint.ROAD: (0.36, 0.365, 0.385, 0.035, 0.025),
    Paint.ROAD_EDGE: (0.78, 0.77, 0.74, 0.02, 0.02),
    PAVEMENT: (0.66, 0.63, 0.58, 0.025, 0.025),
    Paint.CROSSWALK: _WHITE,
    Paint.STOP_LINE: _WHITE,
    Paint.WHITE_LINE: _WHITE,
    Paint.YELLOW_LINE: (0.92, 0.75, 0.22, 0.02, 0.02),
}
_GROUND = np.array([_SURFACES.get(paint, _GRASS) for paint in Paint])


def _smooth_noise(shape: tuple[int, ...], blur_px: float) -> np.ndarray:
    """It wraps round, and has unit variance."""
    field = ndimage.gaussian_filter(keyed_rng("noise", blur_px).normal(size=shape), blur_px, mode="wrap")
    return field / field.std()


@cache
def noise_tile() -> np.ndarray:
    return sum(_smooth_noise((_NOISE_PX,) * 2, blur_px) for blur_px in (1.0, 2.5, 6.0)) / np.sqrt(3.0)


@cache
def sky_dome() -> np.ndarray:
    """(S, S, 3): the upper half of the sphere in stereographic projection, with clouds and far hills."""
    y, x = np.meshgrid(*[np.linspace(-1.0, 1.0, _SKY_PX)] * 2, indexing="ij")
    squared = x * x + y * y
    up = np.maximum((1 - squared) / (1 + squared), 0.0)

    def mixed(under: np.ndarray, over: Colour, share: np.ndarray) -> np.ndarray:
        return under + (over - under) * share.clip(0, 1)[..., None]

    sky = mixed(np.array([0.80, 0.88, 0.95]), (0.30, 0.53, 0.87), 1 - np.exp(-4.0 * up))
    on_ceiling = np.stack([y, x]) * 2 / (1 + squared) / (up + 0.22)
    cloud = ndimage.map_coordinates(noise_tile(), 24 * on_ceiling, order=1, mode="grid-wrap")
    sky = mixed(sky, (0.98, 0.98, 0.99), np.tanh((cloud - 0.35).clip(0)) * (10 * up).clip(0, 1))
    around = np.arctan2(y, x)
    ridge = 0.04 + 0.014 * np.sin(3 * around) + 0.01 * np.sin(7 * around + 1) + 0.004 * np.sin(17 * around)
    return mixed(sky, (0.52, 0.63, 0.62), (ridge - up) / 0.006)


def shadow_map(
    centre: np.ndarray, scenery: np.ndarray, bodies: np.ndarray, side_px: int
) -> tuple[np.ndarray, np.ndarray]:
    """How dark the ground is round a point (S, S), and where that square starts (2,).

    Scenery throws its shadow away from the sun. `bodies` (A, 4, 2) have theirs right under them, so that an
    agent looks the same wherever it heads.
    """
    corner = np.round(centre) - side_px / 2 / _SHADOW_PX_PER_M  # on one grid, or edges would crawl
    map_from_world = np.eye(3)
    map_from_world[:2] = _SHADOW_PX_PER_M * np.column_stack([np.eye(2), -corner])
    outline = footprints(scenery[:, : HEADING + 1], scenery[:, [LENGTH, WIDTH]])
    low, high = (
        outline - (scenery[:, Z] + side * scenery[:, HEIGHT])[:, None, None] * np.divide(_SUN[:2], _SUN[2])
        for side in (-0.5, 0.5)
    )
    walls = np.stack([low, np.roll(low, 1, axis=1), np.roll(high, 1, axis=1), high], axis=2)
    darkness = np.zeros((side_px,) * 2, np.uint8)
    for quads, level in ((walls, 85), (high, 85), (bodies, 170)):
        points = np.ascontiguousarray(quads.reshape(-1, 2))
        paint_shapes(darkness, map_from_world, points, np.arange(0, len(points) + 1, 4), level, 0.0)
    return np.array(Image.fromarray(darkness).filter(ImageFilter.GaussianBlur(1.3))), corner


@kernel
def _sampled(tile: np.ndarray, x: float, y: float) -> float:
    """Interpolates a square whose side is a power of two, repeated for ever."""
    left, top, mask = math.floor(x), math.floor(y), len(tile) - 1
    i, j = np.uint64(top & mask), np.uint64(left & mask)
    k, m = np.uint64((top + 1) & mask), np.uint64((left + 1) & mask)
    upper = tile[i, j] + (x - left) * (float(tile[i, m]) - tile[i, j])
    lower = tile[k, j] + (x - left) * (float(tile[k, m]) - tile[k, j])
    return upper + (y - top) * (lower - upper)


@kernel
def _inside(distance_m: float, blur_m: float) -> float:
    """The share of a sample that lies inside an edge, given how far inside its centre is."""
    return min(max(0.5 + distance_m / blur_m, 0.0), 1.0)


@kernel
def _facade(wall: Colour, along_m: float, up_m: float, blur_m: float) -> Colour:
    """Shop fronts on the ground floor and framed windows above."""
    bay, storey = math.floor(along_m / BAY_M), math.floor(up_m / STOREY_M)
    across_m, above_m = abs(along_m - (bay + 0.5) * BAY_M), up_m - storey * STOREY_M
    if storey > 0:
        within_m = min(0.8 - across_m, 0.9 - abs(above_m - 1.7))
    else:
        within_m = min(1.2 - across_m, 1.1 - abs(above_m - 1.5))
    frame, glass = _inside(within_m, blur_m), _inside(within_m - 0.12, blur_m)
    tone = (1.0 if storey > 0 else 0.8) * (1.0 - 0.2 * _inside(0.1 - abs(above_m - 3.05), blur_m))
    plain, white = tone * (1.0 - frame), 0.9 * (frame - glass)
    sheen = glass * (0.6 + 0.16 * above_m + 0.09 * ((7 * bay + 3 * storey) % 5))
    return (
        plain * wall[0] + white + 0.22 * sheen,
        plain * wall[1] + white + 0.31 * sheen,
        plain * wall[2] + white + 0.41 * sheen,
    )


@kernel
def shade(
    paints: np.ndarray,
    depth_cm: np.ndarray,
    instances: np.ndarray,
    rays: np.ndarray,
    origin: np.ndarray,
    props: np.ndarray,
    shadows: np.ndarray,
    corner: np.ndarray,
    tile: np.ndarray,
    sky: np.ndarray,
) -> np.ndarray:
    """(H, W, 3) uint8 of a cast (H, W) whose instances are 1 + the index of a prop.

    `rays` (3, 3) takes u, v, 1 to a direction in the world that gains one metre of camera z.
    """
    height, width = paints.shape
    image = np.empty((height, width, 3), np.uint8)
    cosines, sines = np.cos(props[:, HEADING]), np.sin(props[:, HEADING])
    pixel_rad = math.sqrt(rays[0, 0] ** 2 + rays[1, 0] ** 2 + rays[2, 0] ** 2)
    for row in range(height):
        for column in range(width):
            u, v = column + 0.5, row + 0.5
            dx = rays[0, 0] * u + rays[0, 1] * v + rays[0, 2]
            dy = rays[1, 0] * u + rays[1, 1] * v + rays[1, 2]
            dz = rays[2, 0] * u + rays[2, 1] * v + rays[2, 2]
            depth_m, prop = 0.01 * depth_cm[row, column], int(instances[row, column]) - 1
            x, y, z = origin[0] + depth_m * dx, origin[1] + depth_m * dy, origin[2] + depth_m * dz
            if prop >= 0:
                cos, sin, x, y = cosines[prop], sines[prop], x - props[prop, X], y - props[prop, Y]
                ahead, beside, above = cos * x + sin * y, cos * y - sin * x, z - props[prop, Z]
                to_end, to_side = props[prop, LENGTH] / 2 - abs(ahead), props[prop, WIDTH] / 2 - abs(beside)
                level = props[prop, HEIGHT] / 2 - abs(above) < min(to_end, to_side)
                if level:
                    along, sunward = ahead, math.copysign(_SUN[2], above)
                elif to_end < to_side:
                    along = beside + props[prop, WIDTH] / 2
                    sunward = math.copysign(1.0, ahead) * (cos * _SUN[0] + sin * _SUN[1])
                else:
                    along = ahead + props[prop, LENGTH] / 2
                    sunward = math.copysign(1.0, beside) * (cos * _SUN[1] - sin * _SUN[0])
                colour = props[prop, RED], props[prop, GREEN], props[prop, BLUE]
                light = 0.86 + 0.27 * sunward
                if props[prop, MATERIAL] == _FACADE:
                    colour = _facade(colour, along, z, 2 * depth_m * pixel_rad)
                    light *= 1.0 + 0.02 * _sampled(tile, 3.0 * along + prop, 3.0 * z)
                elif props[prop, MATERIAL] == _FOLIAGE:
                    light *= 1.0 + 0.13 * _sampled(tile, 9.0 * along + prop, 9.0 * (beside if level else z))
                else:
                    light *= 1.0 + 0.16 * above / props[prop, HEIGHT]
            elif dz < 0.0:
                paint, light = paints[row, column], 1.0
                colour = _GROUND[paint, 0], _GROUND[paint, 1], _GROUND[paint, 2]
                if depth_m > 0.0:
                    # Texture that is finer than a sample would flicker, so it fades out instead.
                    sample_m = depth_m * depth_m * pixel_rad / origin[2]
                    light += _GROUND[paint, 3] * _sampled(tile, 1.3 * x, 1.3 * y) / (1.0 + 0.2 * sample_m)
                    light += _GROUND[paint, 4] * _sampled(tile, 11.0 * y, 11.0 * x) / (1.0 + 2.0 * sample_m)
                    x, y = (x - corner[0]) * _SHADOW_PX_PER_M - 0.5, (y - corner[1]) * _SHADOW_PX_PER_M - 0.5
                    if min(x, y) > 0 and max(x, y) < len(shadows) - 1:
                        light *= 1.0 - _sampled(shadows, x, y) / 255
            else:
                scale, light = 0.5 * (_SKY_PX - 1) / (math.sqrt(dx * dx + dy * dy + dz * dz) + dz), 1.0
                x, y = dx * scale + 0.5 * (_SKY_PX - 1), dy * scale + 0.5 * (_SKY_PX - 1)
                colour = (
                    _sampled(sky[:, :, 0], x, y),
                    _sampled(sky[:, :, 1], x, y),
                    _sampled(sky[:, :, 2], x, y),
                )
            for channel in range(3):
                image[row, column, channel] = min(255.0 * light * colour[channel] + 0.5, 255.0)
    return image
