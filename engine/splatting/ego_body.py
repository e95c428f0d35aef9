"""Finds the ego's bonnet or tail in a camera's pictures."""

import numpy as np
import torch
from scipy import ndimage

from .capture import Capture

_LEAST_PLACES, _APART_M = 8, 0.5
_STEADY = 0.8  # how much more often than not the edge runs the same way
_LOWER_SHARE, _LEAST_WIDTH = 0.3, 0.25
_FORE_OR_AFT = 0.85


def find_body(capture: Capture, number: int) -> torch.Tensor:
    """(4, H, W) uint8: the body's usual colour, and 255 where it is.

    It is what lies under an edge that crosses the lower middle of the picture and stays as the car moves.
    Paint reflects its surroundings, so the pixels themselves do change. To the sides, kerbs stay too.
    """
    camera = capture.cameras[number]
    body = torch.zeros(4, camera.height, camera.width, dtype=torch.uint8)
    places = {tuple(s.world_from_ego[:2, 3] // _APART_M): s for s in capture.shots if s.camera == number}
    if len(places) < _LEAST_PLACES or abs(camera.ego_from_camera[0, 2]) < _FORE_OR_AFT:
        return body
    first_row = int(camera.height * (1 - _LOWER_SHARE))
    strips = torch.stack([shot.image[:, first_row:] for shot in places.values()])
    grey = strips.float().mean(1).numpy()
    rises = grey[:, 2:] - grey[:, :-2]
    steady = (np.sign(rises) * (np.abs(rises) > 2)).mean(axis=0)
    under = np.zeros(grey.shape[1:], bool)
    for sign in (1, -1):
        edges, _ = ndimage.label(sign * steady > _STEADY, np.ones((3, 3)))
        for label, (_, columns) in enumerate(ndimage.find_objects(edges), 1):
            wide = columns.stop - columns.start > _LEAST_WIDTH * camera.width
            if wide and columns.start < camera.width / 2 < columns.stop:
                under[:-2] |= edges == label
    under = ndimage.binary_dilation(np.logical_or.accumulate(under), np.ones((1, 9)))
    body[:3, first_row:] = strips.median(0).values * torch.from_numpy(under)
    body[3, first_row:] = 255 * torch.from_numpy(under)
    return body
