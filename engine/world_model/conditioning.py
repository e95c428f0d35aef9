"""Controls as latents, and the two that act on the noisy latents themselves: identity and the first frame."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hardmile.engine.logs.rigid import level_transform
from hardmile.engine.scene.geometry import invert, transform, wrap_angle

from .codec import CELL_PX, CHANNELS, Codec, as_videos
from .controls import GREY, Controls
from .conventions import Conventions
from .network import PATCH, Conditions
from .script import Script, steps_along

TOKEN_PX = CELL_PX * PATCH
_UNIT_M = 10.0  # of PRoPE's translations, which must stay near 1 in bfloat16


class Encoded(NamedTuple):
    """Every tensor has the clips on its first axis."""

    conditions: Conditions
    cue: Tensor  # (B, V, C, F, h, w)
    cue_mask: Tensor  # (B, V, 1, F, h, w) from 0 to 1
    anchor: Tensor  # (B, V, C, 1, h, w)


def encode_pictures(codec: Codec, pictures: np.ndarray) -> Tensor:
    """(1, V, C, F, h, w) of (V, F, H, W, 3)."""
    return codec.encode(as_videos(torch.tensor(pictures, device=codec.mean.device)))[None]


def pooled(mask: np.ndarray, cell_px: int, device: torch.device) -> Tensor:
    """The share of each cell that a mask (V, F, H, W) covers, on the latents' grid (1, V, 1, F, h, w)."""
    shares = functional.avg_pool2d(torch.tensor(mask, device=device).float(), cell_px)
    return _enlarged(shares, cell_px // CELL_PX)[None, :, None]


def encode_controls(codec: Codec, controls: Controls, text: Tensor, own: Conventions) -> Encoded:
    device, (views, frames, height, width) = codec.mean.device, controls.script.shape
    nothing = torch.zeros(1, views, CHANNELS, frames, height // CELL_PX, width // CELL_PX, device=device)
    layout = nothing if controls.layout is None else encode_pictures(codec, controls.layout)
    cue, cue_mask = nothing, nothing[:, :, :1]
    if controls.cue is not None:
        cue = encode_pictures(codec, controls.cue.pictures)
        cue_mask = pooled(controls.cue.mask, own.cue_cell_px, device)
    anchor, hole = nothing[:, :, :, :1], np.ones((views, height, width), bool)
    if controls.anchor is not None:
        hole = ~hole if controls.hole is None else controls.hole
        hole = hole if controls.cue is None else hole | controls.cue.mask[:, 0]
        blanked = np.where(hole[..., None] & own.blanks_hole, np.uint8(GREY), controls.anchor)
        anchor = encode_pictures(codec, blanked[:, None])
    clean = ~hole.reshape(views, height // TOKEN_PX, TOKEN_PX, -1, TOKEN_PX).any(axis=(2, 4))
    switches = np.array([controls.layout is not None, controls.local_action, controls.global_action])
    numbers = (
        torch.tensor(each[None], device=device).float() for each in (*_geometry(controls.script), switches)
    )
    conditions = Conditions(text.to(device), layout, torch.tensor(clean[None], device=device), *numbers)
    return Encoded(conditions, cue, cue_mask, anchor)


def _geometry(script: Script) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    path, (_, _, height, width) = script.world_from_ego, script.shape
    moves = steps_along(path)
    repeated = np.array([*moves, moves[-1] if len(moves) else np.zeros(3)])
    repeated[:, 2] = wrap_angle(repeated[:, 2])
    lenses = np.tile(np.eye(4), (len(script.cameras), 1, 1, 1))
    centred = np.array([[1 / width, 0, -0.5], [0, 1 / height, -0.5], [0, 0, 1]])
    lenses[:, 0, :3, :3] = [centred @ camera.intrinsics for camera in script.cameras]
    # The middle pose is the origin only for precision's sake.
    egos = np.array([level_transform(pose, 0.0) for pose in transform(invert(path[len(path) // 2]), path)])

    def projections(frame_from_camera: np.ndarray) -> np.ndarray:
        camera_from_frame = np.linalg.inv(frame_from_camera)
        camera_from_frame[..., :3, 3] /= _UNIT_M
        return lenses @ camera_from_frame

    return repeated, projections(egos @ script.ego_from_camera), projections(script.ego_from_camera)


def noised(latents: Tensor, noise: Tensor, level: Tensor) -> Tensor:
    return torch.lerp(latents, noise, level)


def injected(noisy: Tensor, encoded: Encoded, noise: Tensor, level: Tensor, active: Tensor | bool) -> Tensor:
    """The paper's equations 6 to 8."""
    return torch.lerp(noisy, noised(encoded.cue, noise, level), encoded.cue_mask * active)


def clean_cells(conditions: Conditions, frames: int) -> Tensor:
    """(B, V, 1, F, h, w) bool."""
    first = _enlarged(conditions.clean, PATCH)[:, :, None, None]
    return first & (torch.arange(frames, device=first.device) == 0)[:, None, None]


def anchored(noisy: Tensor, encoded: Encoded) -> Tensor:
    return torch.where(clean_cells(encoded.conditions, noisy.shape[3]), encoded.anchor, noisy)


def _enlarged(cells: Tensor, factor: int) -> Tensor:
    return cells.repeat_interleave(factor, dim=-2).repeat_interleave(factor, dim=-1)
