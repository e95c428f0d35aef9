"""Tracks from a table of annotated 3D boxes, as nuScenes and Argoverse's sensor logs hold them."""

from collections.abc import Sequence

import numpy as np

from hardmile.engine.scene.conventions import EGO_HEIGHT_M
from hardmile.engine.scene.geometry import center_from_rear_axle
from hardmile.engine.scene.tracks import Category, Tracks

from .limits import check_track_counts
from .motion import check_poses, index_tracks, make_tracks
from .resampling import Clock, resample
from .rigid import states_of

EGO_ID = "ego"


def tracks_from_boxes(
    clock: Clock,
    world_from_ego: np.ndarray,
    box_ids: Sequence[str],
    box_frames: np.ndarray,
    box_categories: np.ndarray,
    box_sizes_m: np.ndarray,
    world_from_box: np.ndarray,
) -> tuple[Tracks, np.ndarray]:
    """The tracks, and the heights (A, T) of their centres.

    `world_from_ego` (K, 4, 4) is the ground under the rear axle at each frame. The rest have a row a box.
    """
    ids, agents = index_tracks(box_ids, EGO_ID)
    shape = len(ids), len(clock.steps)
    check_track_counts(*shape)
    states, valid = np.zeros((*shape, 4)), np.zeros(shape, bool)
    states[0], valid[0] = states_of(world_from_ego) + np.array([0, 0, 0, EGO_HEIGHT_M / 2]), True
    states[agents, box_frames], valid[agents, box_frames] = states_of(world_from_box), True
    check_poses(ids, states, valid)
    categories, sizes_m = np.full(len(ids), Category.VEHICLE, np.uint8), np.zeros((len(ids), 3))
    categories[agents] = box_categories
    for agent in range(1, len(ids)):
        sizes_m[agent] = np.median(box_sizes_m[agents == agent], axis=0)

    states, valid = resample(clock, states, valid, categories)
    states[0] = center_from_rear_axle(states[0])
    return make_tracks(ids, categories, sizes_m, states[..., :3], valid), np.ascontiguousarray(states[..., 3])
