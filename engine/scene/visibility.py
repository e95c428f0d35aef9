"""Who the ego can see."""

import math

import numpy as np

from .compiled import kernel
from .geometry import box_at, box_separation
from .tracks import Tracks

_BLOCKING_HEIGHT_M = 1.3
_BLOCKING_WIDTH_M = 1.2


@kernel
def sight_m(speed_mps: float) -> float:
    return max(80.0, 5.0 * speed_mps + 20.0)


def in_view(tracks: Tracks, ego: int, agent: int, step: int) -> bool:
    """Whether the agent is in range, with a clear line from the ego to its centre or to a corner."""
    return is_in_view(tracks.poses, tracks.velocities, tracks.sizes_m, tracks.valid, ego, agent, step)


@kernel
def is_in_view(
    poses: np.ndarray,
    velocities: np.ndarray,
    sizes_m: np.ndarray,
    valid: np.ndarray,
    ego: int,
    agent: int,
    step: int,
) -> bool:
    distance_m = math.hypot(
        poses[agent, step, 0] - poses[ego, step, 0], poses[agent, step, 1] - poses[ego, step, 1]
    )
    in_range = distance_m <= sight_m(math.hypot(velocities[ego, step, 0], velocities[ego, step, 1]))
    return valid[agent, step] and in_range and in_line_of_sight(poses, sizes_m, valid, ego, agent, step)


@kernel
def blocks_view(size_m: np.ndarray) -> bool:
    return size_m[2] > _BLOCKING_HEIGHT_M and size_m[1] > _BLOCKING_WIDTH_M


@kernel
def in_line_of_sight(
    poses: np.ndarray, sizes_m: np.ndarray, valid: np.ndarray, ego: int, agent: int, step: int
) -> bool:
    eye_x, eye_y = poses[ego, step, 0], poses[ego, step, 1]
    x, y, heading, length_m, width_m = box_at(poses, sizes_m, agent, step)
    cos, sin = math.cos(heading), math.sin(heading)
    for along, across in ((0.0, 0.0), (0.5, 0.5), (0.5, -0.5), (-0.5, 0.5), (-0.5, -0.5)):
        dx = x + along * length_m * cos - across * width_m * sin - eye_x
        dy = y + along * length_m * sin + across * width_m * cos - eye_y
        ray = (eye_x + dx / 2, eye_y + dy / 2, math.atan2(dy, dx), math.hypot(dx, dy), 0.0)
        for other in range(len(poses)):
            blocks = valid[other, step] and other != ego and other != agent and blocks_view(sizes_m[other])
            if blocks and box_separation(ray, box_at(poses, sizes_m, other, step)) < 0:
                break
        else:
            return True
    return False
