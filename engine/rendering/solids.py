"""Casts camera and LiDAR rays at upright boxes and the ground, in the ego frame.

A solid is one row of: centre x, y, heading, height of the centre, length, width, height, the first palette
entry of its ramp, and its instance number.
"""

import math

import numpy as np

from hardmile.engine.scene.compiled import kernel

from .flat_raster import NEAR_M, first_pixel
from .ground import AREA_RANGE_M
from .palette import SHADES, Paint

X, Y, HEADING, Z, LENGTH, WIDTH, HEIGHT, RAMP, INSTANCE = range(9)

_MAX_DEPTH_CM = 65535
_EDGE_MIN_PX = 8.0  # a narrower box would be all edge
_SKY, _BOX_EDGE = int(Paint.SKY), int(Paint.BOX_EDGE)

Vector = tuple[float, float, float]


@kernel
def _in_box_axes(cos: float, sin: float, x: float, y: float, z: float) -> Vector:
    return cos * x + sin * y, cos * y - sin * x, z


@kernel
def _hit_distance(origin: Vector, ray: Vector, half: Vector) -> float:
    """In ray lengths, to the first face beyond the near plane of a box centred on zero; inf for a miss."""
    enter, leave = -np.inf, np.inf
    for axis in range(3):
        inverse = 1.0 / (ray[axis] if ray[axis] != 0.0 else 1e-300)
        middle, spread = -origin[axis] * inverse, half[axis] * abs(inverse)
        enter, leave = max(enter, middle - spread), min(leave, middle + spread)
    if enter > leave or leave < NEAR_M:
        return np.inf
    return enter if enter >= NEAR_M else leave


@kernel
def _screen_bounds(matrix: np.ndarray, solid: np.ndarray) -> tuple[float, float, float, float]:
    """Least and greatest u, then v, of the part of a solid that is beyond the near plane."""
    cos, sin = math.cos(solid[HEADING]), math.sin(solid[HEADING])
    corners = np.empty((8, 3))
    for i in range(8):
        ahead, beside = ((i & 1) - 0.5) * solid[LENGTH], ((i >> 1 & 1) - 0.5) * solid[WIDTH]
        x, y = solid[X] + cos * ahead - sin * beside, solid[Y] + sin * ahead + cos * beside
        z = solid[Z] + ((i >> 2) - 0.5) * solid[HEIGHT]
        for k in range(3):
            corners[i, k] = matrix[k, 0] * x + matrix[k, 1] * y + matrix[k, 2] * z + matrix[k, 3]
    left, right, top, bottom = np.inf, -np.inf, np.inf, -np.inf
    for i in range(8):
        if corners[i, 2] < NEAR_M:
            continue
        for j in (i, i ^ 1, i ^ 2, i ^ 4):
            share = (
                (corners[i, 2] - NEAR_M) / (corners[i, 2] - corners[j, 2]) if corners[j, 2] < NEAR_M else 0.0
            )
            z = corners[i, 2] + share * (corners[j, 2] - corners[i, 2])
            u = (corners[i, 0] + share * (corners[j, 0] - corners[i, 0])) / z
            v = (corners[i, 1] + share * (corners[j, 1] - corners[i, 1])) / z
            left, right, top, bottom = min(left, u), max(right, u), min(top, v), max(bottom, v)
    return left, right, top, bottom


@kernel
def draw_solids(
    picture: np.ndarray,
    depth_cm: np.ndarray,
    instances: np.ndarray,
    image_from_ego: np.ndarray,
    ray_from_pixel: np.ndarray,
    origin: np.ndarray,
    solids: np.ndarray,
) -> None:
    """Draws over a picture (H, W) of the ground whose depth (H, W) is given, and clears its sky.

    `ray_from_pixel` (3, 3) takes u, v, 1 to a direction in the ego frame that gains one metre of camera z.
    """
    height, width = picture.shape
    for row in range(height):
        for column in range(width):
            picture[row, column] = picture[row, column] if depth_cm[row, column] else _SKY
    rays = ray_from_pixel
    pixel_rad = math.sqrt(rays[0, 0] ** 2 + rays[1, 0] ** 2 + rays[2, 0] ** 2)
    for index in range(len(solids)):
        solid = solids[index]
        left, right, top, bottom = _screen_bounds(image_from_ego, solid)
        cos, sin = math.cos(solid[HEADING]), math.sin(solid[HEADING])
        half = (0.5 * solid[LENGTH], 0.5 * solid[WIDTH], 0.5 * solid[HEIGHT])
        eye = _in_box_axes(cos, sin, origin[0] - solid[X], origin[1] - solid[Y], origin[2] - solid[Z])
        per_u = _in_box_axes(cos, sin, rays[0, 0], rays[1, 0], rays[2, 0])
        per_v = _in_box_axes(cos, sin, rays[0, 1], rays[1, 1], rays[2, 1])
        base = _in_box_axes(cos, sin, rays[0, 2], rays[1, 2], rays[2, 2])
        widest_edge_m = 2 * min(half) / _EDGE_MIN_PX if solid[INSTANCE] else 0.0
        for row in range(first_pixel(top, height), first_pixel(bottom, height)):
            for column in range(first_pixel(left, width), first_pixel(right, width)):
                u, v = column + 0.5, row + 0.5
                ray = (
                    base[0] + u * per_u[0] + v * per_v[0],
                    base[1] + u * per_u[1] + v * per_v[1],
                    base[2] + u * per_u[2] + v * per_v[2],
                )
                z = _hit_distance(eye, ray, half)
                if z * 100 > _MAX_DEPTH_CM:
                    continue
                z_cm = int(z * 100 + 0.5)
                if 0 < depth_cm[row, column] < z_cm:
                    continue
                ahead_m, edge_m = eye[0] + z * ray[0], z * pixel_rad
                faces_near = (
                    int(half[0] - abs(ahead_m) < edge_m)
                    + int(half[1] - abs(eye[1] + z * ray[1]) < edge_m)
                    + int(half[2] - abs(eye[2] + z * ray[2]) < edge_m)
                )
                # Only the front face gets the last shade, which for a traffic light is its lamp.
                shade = min(int((SHADES - 1) * (0.5 + ahead_m / solid[LENGTH]) + 1e-6), SHADES - 1)
                on_edge = faces_near >= 2 and edge_m < widest_edge_m
                picture[row, column] = _BOX_EDGE if on_edge else int(solid[RAMP]) + shade
                depth_cm[row, column], instances[row, column] = z_cm, int(solid[INSTANCE])


def ground_distances(rays_z: np.ndarray, height_m: float) -> np.ndarray:
    """In ray lengths, from a height to the ground; inf where it is out of range."""
    with np.errstate(divide="ignore", invalid="ignore"):
        distances = -height_m / rays_z
    return np.where((distances >= NEAR_M) & (distances <= AREA_RANGE_M), distances, np.inf)


@kernel
def cast_beams(
    ranges_m: np.ndarray, paints: np.ndarray, rays: np.ndarray, origin: np.ndarray, solids: np.ndarray
) -> None:
    """Shortens ranges (N,) along unit rays (N, 3) that a solid stops, and notes its ramp in paints (N,)."""
    for index in range(len(solids)):
        solid = solids[index]
        cos, sin = math.cos(solid[HEADING]), math.sin(solid[HEADING])
        half = (0.5 * solid[LENGTH], 0.5 * solid[WIDTH], 0.5 * solid[HEIGHT])
        dx, dy, dz = solid[X] - origin[0], solid[Y] - origin[1], solid[Z] - origin[2]
        eye = _in_box_axes(cos, sin, -dx, -dy, -dz)
        # A ray misses the solid's bounding sphere unless it gains this much along the way to its centre.
        tangent_squared = dx * dx + dy * dy + dz * dz - half[0] ** 2 - half[1] ** 2 - half[2] ** 2
        tangent_m = math.sqrt(tangent_squared) if tangent_squared > 0 else -np.inf
        for i in range(len(rays)):
            if rays[i, 0] * dx + rays[i, 1] * dy + rays[i, 2] * dz >= tangent_m:
                range_m = _hit_distance(eye, _in_box_axes(cos, sin, rays[i, 0], rays[i, 1], rays[i, 2]), half)
                if range_m < ranges_m[i]:
                    ranges_m[i], paints[i] = range_m, int(solid[RAMP])
