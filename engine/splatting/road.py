"""The road as RoGS has it: flat Gaussians on a fixed grid, whose heights form one smooth surface."""

import math

import numpy as np
import torch
from scipy.spatial import KDTree

from hardmile.engine.scene.tracks import Category

from .capture import lens_of
from .coverage import weighed
from .frames import moved
from .graph import SceneGraph
from .ground import REACH_M, Ground, densely, filled
from .nodes import SHADOW_OVERLAP, SHADOW_ROWS, new_rows, shadow_extent_m
from .raster.layout import COLOUR, COLUMNS, LOGIT, MEAN, QUATERNION
from .survey import Sighting

_FINE_WITHIN_M = 8.0  # of the ego's path; the grid's pitch doubles each time that this distance does
_PITCH_M_PX = 32.0  # times the focal length: a Gaussian to a pixel at 32 m
_LEAST_PITCH_M = 0.05
THICKNESS_M = 0.002
_SIGMA = 0.65  # of the pitch
_OPACITY = 0.97
_WELL_SEEN_PX = 0.1


def new_road(ground: Ground, path: np.ndarray, focal_px: float) -> torch.Tensor:
    tree, parts = KDTree(densely(path)[:, :2, 3]), []
    pitch_m, reach_m = max(_PITCH_M_PX / focal_px, _LEAST_PITCH_M), _FINE_WITHIN_M
    # Squares split in four wherever they are near enough, so the pitches meet without gap or overlap.
    levels = round(np.log2(REACH_M / reach_m))
    pitch_m, reach_m = pitch_m * 2**levels, REACH_M
    shape = (np.ptp(tree.data, axis=0) + 2 * REACH_M) / pitch_m
    places = ground.corner + pitch_m * np.indices(shape.astype(int)).reshape(2, -1).T
    places = places[tree.query(places)[0] < reach_m]
    for level in range(levels + 1):
        splits = (tree.query(places)[0] < reach_m / 2) & (level < levels)
        kept = places[~splits & ground.known[ground.cells(places)]]
        means = np.column_stack([kept, np.zeros(len(kept))])
        parts.append(
            new_rows(means, np.array([_SIGMA * pitch_m, _SIGMA * pitch_m, THICKNESS_M]), _OPACITY, pitch_m)
        )
        pitch_m, reach_m = pitch_m / 2, reach_m / 2
        places = (
            places[splits, None] + pitch_m / 2 * np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]])
        ).reshape(-1, 2)
    road = torch.cat(parts)
    lay(road, ground)
    return road


def lay(road: torch.Tensor, ground: Ground) -> None:
    """Puts each Gaussian flat on the ground."""
    places = road[:, :2].cpu().numpy()
    x, y, z = ground.normals(places, 1.0).T
    road[:, 2] = road.new_tensor(ground.height_m(places))
    road[:, QUATERNION] = road.new_tensor(np.column_stack([1 + z, -y, x, np.zeros_like(z)]) / 2)


def smooth(road: torch.Tensor, weights: torch.Tensor, ground: Ground) -> Ground:
    """The regulariser, as a proximal step: the surface follows the learned heights, and they return to it."""
    ground = ground.following(road[:, MEAN].cpu().numpy(), weights.cpu().numpy().clip(max=1.0))
    lay(road, ground)
    return ground


def note_open_road(graph: SceneGraph, sighting: Sighting, weights: torch.Tensor) -> None:
    """Raises each row's weight to what it shows in, unless that is only through a gap in something nearer."""
    share, drawing = sighting.shares["road"], sighting.drawing
    lens = lens_of(graph.cameras[sighting.shot.camera])
    _, alone = weighed(graph.tables["road"][share.indices], drawing.camera_from_world.detach(), lens)
    weights.scatter_reduce_(0, share.indices, share.weight * (share.weight > alone / 2), "amax")


def uncover(graph: SceneGraph, weights: torch.Tensor) -> None:
    """Paints the road that was never seen, or lay in a parked vehicle's shadow, like the road around it.

    The darkness moves into the vehicle's own shadow, and so leaves with it. `weights` is each row's most.
    """
    road, ground, actors = graph.tables["road"], graph.ground, graph.actors
    if not len(road):
        return
    places, colours = road[:, MEAN].cpu().numpy().astype(np.float64), road[:, COLOUR].cpu().numpy().copy()
    seen, tree = weights.cpu().numpy() > _WELL_SEEN_PX, KDTree(places[:, :2])
    beside, under = np.zeros((2, len(road)), bool)
    parked = np.flatnonzero(actors.still & (actors.categories == Category.VEHICLE))
    poses = ground.stand(actors.states[parked, 0])
    for actor, pose in zip(parked, poses, strict=True):
        size_m = actors.sizes_m[actor]
        near = np.array(tree.query_ball_point(pose[:2, 3], np.hypot(*shadow_extent_m(size_m)) / 2), int)
        offsets_m = np.abs(moved(np.linalg.inv(pose), places[near])[:, :2])
        beside[near] |= (offsets_m < shadow_extent_m(size_m) / 2).all(axis=1)
        under[near] |= (offsets_m < size_m[:2] / 2).all(axis=1)

    def around(values: np.ndarray, trusted: np.ndarray, at: np.ndarray, *sigmas: float) -> np.ndarray:
        sums, counts = ground.sums(places, values * trusted), ground.sums(places, trusted)
        return ground.sample(filled(sums, counts, sigmas), at)

    open_road = np.column_stack(
        [around(channel, seen & ~beside, places, 1, 3, 9, 27) for channel in colours.T]
    )
    shade = (1 - colours.mean(axis=1) / open_road.mean(axis=1).clip(min=1e-3)).clip(0, 0.9)
    repainted = ~seen | under | (beside & (shade > 0))
    colours[repainted] = open_road[repainted]
    road[:, COLOUR] = road.new_tensor(colours)
    road[torch.as_tensor(~seen | under), LOGIT] = math.log(_OPACITY / (1 - _OPACITY))

    shadows = graph.tables["shadows"].view(len(actors), SHADOW_ROWS, COLUMNS)
    spots = [
        moved(pose, shadows[actor, :, MEAN].cpu().numpy()) for actor, pose in zip(parked, poses, strict=True)
    ]
    darkness = around(shade, seen & beside, np.concatenate([places[:0], *spots]), 0.5, 2)
    added = road.new_tensor(-np.log(1 - darkness) / SHADOW_OVERLAP).view(len(parked), SHADOW_ROWS)
    shadows[parked, :, LOGIT] = (shadows[parked, :, LOGIT].sigmoid() + added).clamp(max=0.95).logit()
