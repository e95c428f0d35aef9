"""What is known of each picture's depth: from LiDAR, and from stereo where LiDAR is blind."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage

from . import stereo
from .capture import Capture, Shot, lens_of
from .frames import moved, pixels_of, rays_of
from .raster.threads import each

_BLIND_BEYOND_RAD = 0.025  # from any return: about the gap between two beams
_STEREO_TRUST = 0.25
_TEXTURED, _GUESS_EVERY = 0.02, 3
_GUESS_M = 40.0  # where a picture has no depth at all


@dataclass(frozen=True, eq=False)
class Depths:
    pixels: torch.Tensor  # (N,) flat indices
    z_m: torch.Tensor  # (N,)
    trust: torch.Tensor  # (N,) 1 for LiDAR


def lidar_depths(capture: Capture, shot: Shot) -> tuple[np.ndarray, np.ndarray]:
    camera_from_world = np.linalg.inv(capture.world_from_camera(shot))
    return pixels_of(camera_from_world, lens_of(capture.cameras[shot.camera]), capture.points_at(shot.step))


def find_depths(capture: Capture, device: torch.device) -> tuple[list[Depths], np.ndarray, np.ndarray]:
    """Each shot's depths; the world points (N, 3) that stereo adds; and guesses for other textured pixels."""
    shots, lenses = capture.shots, [lens_of(camera) for camera in capture.cameras]
    views = [
        stereo.view_of(shot.image.to(device), lenses[shot.camera], capture.world_from_camera(shot))
        for shot in shots
    ]
    neighbours = stereo.neighbours_of(views)

    def first(index: int) -> tuple[np.ndarray, np.ndarray, torch.Tensor]:
        lens, shot = views[index].lens, shots[index]
        measured = np.zeros((lens.height, lens.width))
        seen_from = np.linalg.inv(capture.world_from_camera(shot))
        np.put(measured, *pixels_of(seen_from, lens, capture.points_at(shot.step)))
        blind = ~ndimage.maximum_filter(measured > 0, 2 * round(_BLIND_BEYOND_RAD * lens.fx) + 1)
        rows = int(np.flatnonzero(np.append(True, blind.mean(axis=1) > 0.5))[-1])
        return measured, blind, stereo.sweep_planes(views[index], [views[n] for n in neighbours[index]], rows)

    raw = each(first, range(len(shots)), device)

    def second(index: int) -> tuple[Depths, np.ndarray, np.ndarray]:
        view, shot, (measured, blind, estimate) = views[index], shots[index], raw[index]
        others = [(views[other], raw[other][2]) for other in neighbours[index]]
        kept = stereo.consistent(view, estimate, others).cpu().numpy() * blind
        rays, pose = rays_of(view.lens).numpy(), capture.world_from_camera(shot)
        in_camera = rays[kept > 0] * kept[kept > 0, None]
        lidar, added = lidar_depths(capture, shot), pixels_of(np.eye(4), lenses[shot.camera], in_camera)
        pixels, z_m = (np.concatenate(pair) for pair in zip(lidar, added, strict=True))
        trust = np.where(np.arange(len(pixels)) < len(lidar[0]), 1.0, _STEREO_TRUST)
        depths = Depths(
            torch.tensor(pixels, device=device),
            *(torch.tensor(values, dtype=torch.float32, device=device) for values in (z_m, trust)),
        )

        known = measured + kept
        nearest = np.full_like(known, _GUESS_M)
        if known.any():
            nearest = known[tuple(ndimage.distance_transform_edt(known == 0, None, False, True))]
        unknown = blind & (view.contrast.cpu().numpy() > _TEXTURED) & ~ndimage.maximum_filter(kept > 0, 5)
        guessed = np.flatnonzero(unknown)[index % _GUESS_EVERY :: _GUESS_EVERY**2 + 2]
        guesses = rays.reshape(-1, 3)[guessed] * nearest.reshape(-1, 1)[guessed]
        return depths, moved(pose, in_camera), moved(pose, guesses)

    depths, points, guesses = zip(*each(second, range(len(shots)), device), strict=True)
    return list(depths), np.concatenate(points), np.concatenate(guesses)
