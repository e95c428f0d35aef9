"""Standing bodies that are added after the simulation, close to the traffic but never in its way."""

import math

import numpy as np

from hardmile.engine.scene.constraints import Spawn
from hardmile.engine.scene.geometry import invert, transform
from hardmile.engine.scene.lane_graph import LEFT, RIGHT, LaneGraph
from hardmile.engine.scene.paths import pose_beside
from hardmile.engine.scene.tracks import Category, Tracks
from hardmile.engine.town.network import Town

from .cast import STATIC, beside, roadside, standing_body
from .contacts import clear_places
from .wander import HALF_LENGTH_M, NUDGE_M

_MARGIN_M = 0.25
_NEAR_EGO_M = 45.0


def kerb_rows(rng: np.random.Generator, town: Town, lanes: LaneGraph, tracks: Tracks) -> np.ndarray:
    """(R, 5): stretches of kerbside lane near the ego's way, to be lined with parked cars or cones."""
    road = lanes.map
    kerbside = (road.neighbors[:, LEFT if town.left_hand else RIGHT] < 0) & ~road.in_intersection
    near = {
        lane for pose in tracks.poses[0, ::50] for lane in road.centerlines.near(pose, _NEAR_EGO_M).tolist()
    }
    rows: list[list[float]] = []
    for lane in rng.permutation(sorted(near))[: rng.integers(0, 24)].tolist():
        if kerbside[lane] and road.for_vehicles[lane] and abs(lanes.turns_rad[lane]) < 0.15:
            pose = pose_beside(lanes.paths[lane], lanes.lengths_m[lane] / 2)
            # Nudges that added up would read as a lane change.
            alone = all(math.dist(pose[:2], row[:2]) > 45.0 for row in rows if row[NUDGE_M])
            nudge_m = -town.kerb_side * rng.uniform(0.2, 0.8) * alone
            rows.append([*pose, rng.uniform(0.0, 0.45) * lanes.lengths_m[lane], nudge_m])
    return np.array(rows).reshape(-1, 5)


def with_clutter(rng: np.random.Generator, town: Town, tracks: Tracks, rows: np.ndarray) -> Tracks:
    moving = tracks.valid & (np.abs(tracks.velocities).sum(axis=2) > 0.5)
    moving[tracks.categories == Category.PEDESTRIAN] = False
    swept = np.column_stack([tracks.poses[moving], tracks.sizes_m[moving.nonzero()[0], 1]])[::2]
    bodies = [spawn for row in rows for spawn in _line_kerb(rng, town, row, swept)]
    bodies += _car_parks(rng, town) + _bystanders(rng, town)
    boxes = np.array([(*spawn.pose, *spawn.size_m[:2]) for spawn in bodies]).reshape(-1, 5)
    clear = np.flatnonzero(clear_places(boxes, tracks.poses, tracks.sizes_m, tracks.valid, _MARGIN_M))
    poses = np.repeat(boxes[clear, None, :3], tracks.steps, axis=1)
    return Tracks(
        (*tracks.ids, *(f"clutter-{number}" for number in clear)),
        np.append(tracks.categories, np.array([bodies[n].category for n in clear], np.uint8)),
        np.concatenate([tracks.sizes_m, np.reshape([bodies[n].size_m for n in clear], (-1, 3))]),
        np.concatenate([tracks.poses, poses]),
        np.concatenate([tracks.velocities, np.zeros((*poses.shape[:2], 2))]),
        np.concatenate([tracks.valid, np.ones(poses.shape[:2], bool)]),
    )


def _line_kerb(rng: np.random.Generator, town: Town, row: np.ndarray, swept: np.ndarray) -> list[Spawn]:
    """`swept` (N, 4) holds the poses and widths of the traffic, which passes with 0.3 to 1 m to spare."""
    along_m, left_m, _, width_m = transform(invert(row[:3]), swept).T
    passing = (np.abs(along_m) < row[HALF_LENGTH_M] + 4.0) & (np.abs(left_m) < 1.6)
    edge_m = (town.kerb_side * left_m + width_m / 2)[passing].max() if passing.any() else 1.0
    edge_m += rng.uniform(0.3, 0.8)
    category = Category.VEHICLE if rng.random() < 0.8 else STATIC[rng.choice([0, 0, 1, 3])]
    spawns, ahead_m = [], -row[HALF_LENGTH_M]
    while ahead_m <= row[HALF_LENGTH_M]:
        half_width_m = 0.95 if category == Category.VEHICLE else 0.3
        out_m = town.kerb_side * (edge_m + half_width_m + rng.uniform(0.0, 0.2))
        spawns.append(standing_body(rng, category, beside(row[:3], out_m, rng.normal(0.0, 0.02), ahead_m)))
        ahead_m += spawns[-1].size_m[0] + 0.9 + rng.exponential(2.0)
    return spawns


def _car_parks(rng: np.random.Generator, town: Town) -> list[Spawn]:
    spawns = []
    for corner in roadside(rng, town, rng.integers(0, 6), 3.0, 22.0):
        corner[2] += rng.choice([math.pi / 2, -math.pi / 2, rng.uniform(-math.pi, math.pi)])
        for bay in np.flatnonzero(rng.random(rng.integers(1, 7)) < 0.7).tolist():
            pose = beside(corner, 2.8 * bay, rng.normal(0.0, 0.05), rng.normal(0.0, 0.3))
            spawns.append(standing_body(rng, Category.VEHICLE, pose))
    return _off_road(town, spawns)


def _bystanders(rng: np.random.Generator, town: Town) -> list[Spawn]:
    """People who stand alone or together, and street furniture."""
    spawns = []
    for spot in roadside(rng, town, rng.integers(0, 26), -1.5, 3.0):
        category = Category.PEDESTRIAN if rng.random() < 0.4 else STATIC[rng.choice([0, 1, 2, 3, 3, 3])]
        for number in range(rng.choice([1, 1, 2, 3])):
            pose = beside(spot, rng.normal(0.0, 0.4), rng.uniform(-math.pi, math.pi), 1.3 * number)
            spawns.append(standing_body(rng, category, pose))
    return _off_road(town, spawns)


def _off_road(town: Town, spawns: list[Spawn]) -> list[Spawn]:
    on_road = town.map.on_road(np.reshape([spawn.pose for spawn in spawns], (-1, 3)))
    return [spawn for spawn, on in zip(spawns, on_road, strict=True) if not on]
