"""What a town's sensors see besides its traffic: pavements, zebra stripes, buildings and trees.

A prop is a solid of the layout renderer in the world frame, followed by a colour and a material.
"""

import math
from collections.abc import Iterator
from enum import IntEnum

import numpy as np
import shapely

from hardmile.engine.rendering.ground import Layer, ground_layers
from hardmile.engine.rendering.palette import AGENT_RAMPS, Paint
from hardmile.engine.rendering.solids import HEADING, INSTANCE, LENGTH, WIDTH
from hardmile.engine.scene.conventions import keyed_rng
from hardmile.engine.scene.polylines import Polylines
from hardmile.engine.scene.scene import Scene
from hardmile.engine.scene.tracks import Category

RED, GREEN, BLUE, MATERIAL = range(INSTANCE + 1, INSTANCE + 5)
PAVEMENT = Paint.UNKNOWN_LINE  # the town knows all its marks, which leaves this entry free
STOREY_M, BAY_M = 3.2, 3.0  # a facade has a whole number of both

_PAVEMENT_M = 3.0
_STRIPE_M = 0.5
_WITHIN_M = 110.0  # of the ego's path
_CLEARANCE_M = 1.0  # from any agent's box
_WALLS = (
    (0.72, 0.40, 0.31),
    (0.90, 0.84, 0.70),
    (0.88, 0.70, 0.44),
    (0.66, 0.72, 0.77),
    (0.91, 0.89, 0.85),
    (0.82, 0.58, 0.48),
    (0.62, 0.69, 0.59),
)
_LEAVES = ((0.30, 0.49, 0.20), (0.40, 0.55, 0.21), (0.24, 0.43, 0.23), (0.56, 0.56, 0.20))
_BARK = (0.36, 0.27, 0.20)
_CROWN = ((0.7, 0.2), (1.0, 0.36), (0.78, 0.26), (0.45, 0.18))  # width and height of each tier, as shares


class Material(IntEnum):
    PLAIN = 0
    FACADE = 1
    FOLIAGE = 2


def ground_of(scene: Scene) -> list[Layer]:
    """The layout's layers over a pavement, with striped crosswalks and lines of their true width."""
    paved = shapely.get_exterior_ring(shapely.buffer(_road_areas(scene), _PAVEMENT_M, quad_segs=4))
    layers = [Layer(PAVEMENT, Polylines.of(map(shapely.get_coordinates, paved)))]
    for layer in ground_layers(scene):
        if layer.paint == Paint.CROSSWALK:
            layers.append(Layer(layer.paint, Polylines.of(_stripes(layer.shapes))))
        elif layer.paint != PAVEMENT:
            layers.append(Layer(layer.paint, layer.shapes))
    return layers


def props_of(scene: Scene) -> np.ndarray:
    """(N, 13): trees and then buildings along the roads, clear of them, of every track and of each other."""
    rng, tracks = keyed_rng("scenery", scene.id), scene.tracks
    road = shapely.union_all(shapely.buffer(_road_areas(scene), 0.1))
    agents, steps = np.nonzero(tracks.valid)
    bodies = footprints(tracks.poses[agents, steps], tracks.sizes_m[agents, :2] + 2 * _CLEARANCE_M)
    traffic = shapely.STRtree(shapely.polygons(bodies))
    path = shapely.multipoints(tracks.poses[scene.ego, ::10, :2][tracks.valid[scene.ego, ::10]])
    placed, taken = [np.empty((0, MATERIAL + 1))], [road.buffer(1.0)]
    for make, setback_m, spacing_m in ((_tree, 4.0, 15.0), (_building, 13.0, 4.0), (_tree, 26.0, 14.0)):
        for pose in _along(road.buffer(setback_m), spacing_m, rng):
            if path.distance(shapely.Point(pose[:2])) < _WITHIN_M:
                parts = make(pose, rng)
                plot = shapely.multipolygons(
                    footprints(parts[:, : HEADING + 1], parts[:, [LENGTH, WIDTH]])
                ).convex_hull
                if not shapely.intersects(taken, plot).any() and not len(traffic.query(plot, "intersects")):
                    placed.append(parts)
                    taken.append(plot)
    return np.concatenate(placed)


def footprints(poses: np.ndarray, sizes_m: np.ndarray) -> np.ndarray:
    """(N, 4, 2) corners of the rectangles with poses (N, 3) and sizes (N, 2)."""
    ahead, beside = (np.array([[1, 1], [-1, 1], [-1, -1], [1, -1]]) * sizes_m[:, None] / 2).transpose(2, 0, 1)
    cos, sin = np.cos(poses[:, 2:]), np.sin(poses[:, 2:])
    return poses[:, None, :2] + np.stack([cos * ahead - sin * beside, sin * ahead + cos * beside], axis=2)


def _road_areas(scene: Scene) -> list[shapely.Polygon]:
    areas = (scene.map.drivable, scene.map.intersections)
    return [shapely.Polygon(rings[i]) for rings in areas for i in range(len(rings))]


def _stripes(crosswalks: Polylines) -> Iterator[np.ndarray]:
    """Across the longer side of each four-cornered ring."""
    for i in range(len(crosswalks)):
        a, b, c, d = crosswalks[i][:4]
        if math.dist(a, b) < math.dist(b, c):
            b, d = d, b
        count = 2 * round(math.dist(a, b) / (2 * _STRIPE_M)) + 1
        near, far = np.linspace(a, b, count + 1), np.linspace(d, c, count + 1)
        yield from (np.array([near[k], near[k + 1], far[k + 1], far[k]]) for k in range(1, count, 2))


def _along(area: shapely.Geometry, spacing_m: float, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Poses on the area's outline, at uneven steps."""
    for ring in shapely.get_rings(shapely.get_parts(area)):
        marks_m = np.arange(spacing_m / 2, ring.length - spacing_m / 2, spacing_m)
        marks_m += rng.uniform(-0.25, 0.25, len(marks_m)) * spacing_m
        here, ahead = (
            shapely.get_coordinates(shapely.line_interpolate_point(ring, marks_m + step_m))
            for step_m in (0.0, 0.5)
        )
        yield from np.column_stack([here, np.arctan2(*(ahead - here).T[::-1])])


def _prop(
    pose: np.ndarray, bottom_m: float, size_m: tuple[float, ...], colour: np.ndarray, material: Material
) -> list[float]:
    ramp = AGENT_RAMPS[Category.GENERIC_OBJECT]
    return [*pose, bottom_m + size_m[2] / 2, *size_m, ramp, 0.0, *colour, material]


def _building(pose: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    length_m, width_m = BAY_M * rng.integers(3, 8), BAY_M * rng.integers(3, 5)
    height_m = STOREY_M * rng.choice([2, 2, 3, 3, 4, 5])
    wall = np.array(_WALLS[rng.integers(len(_WALLS))]) * rng.uniform(0.92, 1.04)
    return np.array(
        [
            _prop(pose, 0.0, (length_m, width_m, height_m), wall, Material.FACADE),
            _prop(pose, height_m, (length_m + 0.6, width_m + 0.6, 0.45), 0.35 * wall + 0.2, Material.PLAIN),
        ]
    )


def _tree(pose: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    bottom_m, width_m, height_m = rng.uniform((2.0, 2.2, 2.8), (2.8, 3.4, 4.4))
    leaves = np.array(_LEAVES[rng.integers(len(_LEAVES))])
    parts = [_prop(pose, 0.0, (0.32, 0.32, bottom_m), np.array(_BARK), Material.PLAIN)]
    for tier, (wide, high) in enumerate(_CROWN):
        turned = np.array([*pose[:2], rng.uniform(0, math.pi)])
        size_m = (wide * width_m, wide * width_m, high * height_m)
        parts.append(_prop(turned, bottom_m, size_m, leaves * (0.9 + 0.1 * tier), Material.FOLIAGE))
        bottom_m += high * height_m
    return np.array(parts)
