"""The scene graph before training."""

from collections import defaultdict

import numpy as np
import torch
from scipy.spatial import KDTree

from hardmile.engine.scene.conventions import STEP_S

from .capture import Capture, focal_px_of
from .density import stray
from .ego_body import find_body
from .frames import moved
from .grading import GRID_ROWS
from .graph import BEARINGS_RAD, SceneGraph
from .ground import Ground, densely, find_ground
from .levelling import one_a_voxel
from .nodes import new_rows, new_shadow
from .raster.layout import COLUMNS, INTENSITY, LOG_SCALE
from .road import new_road
from .sky import SKY_TEXELS

_SEED_PX = 6.0  # between seeds, as the nearest camera would see them
_ON_GROUND_M = 0.15
_SHELL_ROWS = 150  # spread inside a box, for the parts that LiDAR missed
_SKY = 0.75


def seed_graph(
    capture: Capture, stereo: np.ndarray, guesses: np.ndarray, road: bool, device: torch.device
) -> SceneGraph:
    """`stereo` and `guesses` (N, 3) are points that LiDAR missed, the second far less sure."""
    actors, path, steps = capture.actors, capture.path(), capture.steps
    focal_px = focal_px_of(capture.cameras)
    owners = [actors.owners(sweep.points, sweep.step * STEP_S) for sweep in capture.sweeps]
    loose = [sweep.points[owner < 0] for sweep, owner in zip(capture.sweeps, owners, strict=True)]
    lidar = np.concatenate([np.empty((0, 4)), *loose])
    ground, way = find_ground(path, lidar), KDTree(densely(path)[:, :3, 3])

    road_rows = new_road(ground, path, focal_px)
    points = np.concatenate([lidar[:, :3], stereo, guesses])
    pixel_m = way.query(points)[0].clip(min=5.0) / focal_px
    voxel_m = 2 ** np.round(np.log2(_SEED_PX * pixel_m))
    sure = np.arange(len(points)) < len(points) - len(guesses)
    kept = one_a_voxel(points, voxel_m * np.where(sure, 1, 2))
    above_m = points[kept, 2] - ground.height_m(points[kept])
    kept = kept[~(ground.known[ground.cells(points[kept])] & (above_m < _ON_GROUND_M))]
    background = _blobs(points[kept], voxel_m[kept], np.where(sure[kept], 0.5, 0.1), pixel_m[kept])
    if not road:  # as plain 3DGS would have it: the LiDAR's points on the ground, free to move
        low = one_a_voxel(lidar, voxel_m[: len(lidar)])
        low = low[lidar[low, 2] - ground.height_m(lidar[low]) < _ON_GROUND_M]
        background = torch.cat([background, _blobs(lidar[low], voxel_m[low], 0.5, pixel_m[low])])
        road_rows = road_rows[:0]

    nodes, shadows = _seed_actors(capture, owners, ground, way, focal_px)
    counts, cameras = [len(rows) for rows in nodes], len(capture.cameras)
    lengths = {"egos": len(steps), "mounts": cameras, "fits": len(actors)}
    lengths |= {"motions": len(actors) * len(steps), "bends": 3 * len(actors) * len(steps)}
    lengths |= {"exposures": cameras * len(steps), "grids": cameras * GRID_ROWS}
    tables = {name: torch.zeros(length, COLUMNS) for name, length in lengths.items()}
    tables |= {"background": background, "road": road_rows}
    tables |= {
        "actors": torch.cat([background[:0], *nodes]),
        "shadows": torch.cat([background[:0], *shadows]),
    }
    tables["sky"] = torch.full((3 * 6 * SKY_TEXELS**2 // COLUMNS, COLUMNS), _SKY)
    graph = SceneGraph(
        capture.origin,
        capture.cameras,
        [find_body(capture, number).to(device) for number in range(cameras)],
        steps,
        path,
        ground,
        actors,
        np.cumsum([0, *counts]),
        np.zeros((len(actors), len(BEARINGS_RAD))),
        {name: table.to(device) for name, table in tables.items()},
    )
    graph.tables["background"] = graph.tables["background"][~stray(graph)]
    return graph


def _blobs(
    points: np.ndarray, voxel_m: np.ndarray | float, opacity: np.ndarray | float, stride_m: np.ndarray | float
) -> torch.Tensor:
    """Round Gaussians, as large as the gaps between them."""
    gaps_m = KDTree(points[:, :3]).query(points[:, :3], [2, 3, 4])[0].mean(axis=1)
    return new_rows(points, 0.5 * gaps_m.clip(0.5 * voxel_m, 3 * voxel_m)[:, None], opacity, stride_m)


def _seed_actors(
    capture: Capture, owners: list[np.ndarray], ground: Ground, way: KDTree, focal_px: float
) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
    actors, clouds = capture.actors, defaultdict(list)
    for sweep, owner in zip(capture.sweeps, owners, strict=True):
        there, states = actors.at(sweep.step * STEP_S)
        lifted = sweep.points[:, 2] - ground.height_m(sweep.points) > 0.1
        for actor, pose in zip(there, ground.stand(states), strict=True):
            clouds[actor].append(moved(np.linalg.inv(pose), sweep.points[lifted & (owner == actor)]))
    nodes, shadows = [], []
    shell = np.random.default_rng(0).uniform(-0.4, 0.4, (_SHELL_ROWS, 4)) * (1, 1, 1, 0)
    for actor, size_m in enumerate(actors.sizes_m):
        states = actors.states[actor, actors.valid[actor]]
        pixel_m = max(way.query(states[:, :3])[0].min(), 5.0) / focal_px
        voxel_m = min(_SEED_PX / 2 * pixel_m, size_m.min() / 4)
        points = np.concatenate([*clouds[actor], shell * (*size_m, 1)])
        kept = one_a_voxel(points, voxel_m)
        rows = _blobs(points[kept], voxel_m, np.where(kept < len(points) - _SHELL_ROWS, 0.5, 0.1), pixel_m)
        rows[:, INTENSITY] = torch.tensor(points[kept, 3])
        rows[:, LOG_SCALE].clamp_(max=np.log(size_m.min() / 8))
        nodes.append(rows)
        shadows.append(new_shadow(size_m, float(np.median(states[:, 2] - ground.height_m(states)))))
    return nodes, shadows
