"""How far one body is from the others."""

import numpy as np

from hardmile.engine.scene.compiled import kernel
from hardmile.engine.scene.geometry import box_at, box_separation
from hardmile.engine.scene.tracks import Tracks

from .present import NOW


def gaps_m(tracks: Tracks, agent: int) -> np.ndarray:
    """(A, T - NOW): the box separation from each other agent from the present on; infinite if one is absent.

    A body that already touches the agent at the present is a duplicate box, and counts as absent.
    """
    gaps = _separations(tracks.poses, tracks.sizes_m, tracks.valid, agent)[:, NOW:]
    gaps[gaps[:, 0] <= 0] = np.inf
    return gaps


@kernel
def _separations(poses: np.ndarray, sizes_m: np.ndarray, valid: np.ndarray, agent: int) -> np.ndarray:
    gaps = np.full(valid.shape, np.inf)
    for other in range(len(poses)):
        for t in range(poses.shape[1]):
            if other != agent and valid[agent, t] and valid[other, t]:
                gaps[other, t] = box_separation(
                    box_at(poses, sizes_m, agent, t), box_at(poses, sizes_m, other, t)
                )
    return gaps
