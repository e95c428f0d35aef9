"""Keeps a drill free of bodies that touch."""

from dataclasses import replace

import numpy as np

from hardmile.engine.scene.compiled import kernel
from hardmile.engine.scene.geometry import agents_touch, box_at, box_separation
from hardmile.engine.scene.tracks import Tracks

_BEFORE_STEPS = 15  # the run-up to a crash is no example either


def without_contacts(tracks: Tracks) -> Tracks:
    """Of two that would touch, the later track ends early. So the ego, which is first, never does."""
    valid = tracks.valid.copy()
    _end_before_contacts(tracks.poses, tracks.sizes_m, valid)
    return replace(tracks, valid=valid)


@kernel
def _end_before_contacts(poses: np.ndarray, sizes_m: np.ndarray, valid: np.ndarray) -> None:
    for a in range(len(poses)):
        for b in range(a):
            reach_m = sizes_m[a, 0] + sizes_m[b, 0] + 1.0
            for step in range(poses.shape[1]):
                near = abs(poses[a, step, 0] - poses[b, step, 0]) < reach_m
                if near and valid[a, step] and valid[b, step] and agents_touch(poses, sizes_m, a, b, step):
                    valid[a, max(step - _BEFORE_STEPS, 0) :] = False
                    break


@kernel
def clear_places(
    boxes: np.ndarray, poses: np.ndarray, sizes_m: np.ndarray, valid: np.ndarray, margin_m: float
) -> np.ndarray:
    """Which of boxes (N, 5) keep a margin from every track at every step, and from the earlier boxes."""
    clear = np.ones(len(boxes), np.bool_)
    for n in range(len(boxes)):
        box = (boxes[n, 0], boxes[n, 1], boxes[n, 2], boxes[n, 3], boxes[n, 4])
        for k in range(n):
            earlier = (boxes[k, 0], boxes[k, 1], boxes[k, 2], boxes[k, 3], boxes[k, 4])
            if clear[k] and box_separation(box, earlier) < margin_m:
                clear[n] = False
        for a in range(len(poses)):
            reach_m = 0.5 * (box[3] + box[4] + sizes_m[a, 0] + sizes_m[a, 1]) + margin_m
            for step in range(poses.shape[1] if clear[n] else 0):
                near = abs(poses[a, step, 0] - box[0]) < reach_m and abs(poses[a, step, 1] - box[1]) < reach_m
                if (
                    near
                    and valid[a, step]
                    and box_separation(box, box_at(poses, sizes_m, a, step)) < margin_m
                ):
                    clear[n] = False
                    break
    return clear
