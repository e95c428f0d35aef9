"""The ego's path, from one camera's video and its calibration alone.

Corners give the path's shape. The ground, taken as flat, gives its size in metres.
A step is the rear axle's next pose, from its present one.
"""

import cv2
import numpy as np
from scipy.optimize import least_squares

from hardmile.engine.rendering.rigs import image_from_ego
from hardmile.engine.scene.geometry import invert, transform, wrap_angle
from hardmile.engine.scene.sensors import Camera
from hardmile.engine.world_model.script import chained

from .corners import SPAN, Corners, follow_corners

_NOISE_PX = 0.3
_SLIP = 0.007  # of the rear axle, sideways, for each metre ahead
_JOLT = 0.033  # of a step's length, from one to the next
_NEAREST_M = 2.0
_GUESS_MPS = 8.0
_SPEEDS_MPS = 35.0 * np.linspace(0.05, 1.0, 90) ** 2
_GROUND_RANGE_M = 25.0
_MOST_MISMATCH = 30.0  # grey levels; what stands on the ground never matches
_PLANE = [0, 1, 3]


def estimate_path(video: np.ndarray, camera: Camera, frame_s: float, vehicles: np.ndarray) -> np.ndarray:
    """(F, 3) poses from the first, of a video (F, H, W, 3). `vehicles` (F, H, W) marks what may move."""
    ignored = (
        np.array([cv2.dilate(each.astype(np.uint8), np.ones((5, 5), np.uint8)) for each in vehicles]) > 0
    )
    corners, ground = follow_corners(video, ignored), _Ground(video, camera, ignored)
    steps = np.tile([_GUESS_MPS * frame_s, 0.0, 0.0], (len(video) - 1, 1))
    for _ in range(2):  # the camera is off the axle, so in a turn the shape depends a little on the size
        steps = _adjusted(steps, corners, camera)
        scales = _SPEEDS_MPS * frame_s / np.abs(steps[:, 0]).mean()
        steps = min((steps * (scale, scale, 1.0) for scale in scales), key=ground.mismatch)
    return chained(np.zeros(3), steps)


def path_errors(found: np.ndarray, wanted: np.ndarray, camera: Camera) -> dict[str, float]:
    """CompoSIA's equation 11 for the camera, in degrees and m², with the first poses made to coincide."""
    found, wanted = (transform(invert(path[0]), path) for path in (found, wanted))
    places = [(_matrices(path) @ camera.ego_from_camera)[1:, :3, 3] for path in (found, wanted)]
    apart_m = np.linalg.norm(places[0] - places[1], axis=1)
    return {
        "rot_err": float(np.degrees(np.abs(wrap_angle(found[:, 2] - wanted[:, 2]))).sum()),
        "trans_err": float((apart_m**2).sum()),
        "position_err_m": float(apart_m.mean()),
    }


def _adjusted(steps: np.ndarray, corners: Corners, camera: Camera) -> np.ndarray:
    """Bundle adjustment at a fixed mean step, with each corner's depth solved in closed form."""
    valid, focal_px = np.isfinite(corners.places[:, 1:, :1]), np.diag(camera.intrinsics)[:2]
    seen = (np.nan_to_num(corners.places) - camera.intrinsics[:2, 2]) / focal_px
    rays, seen = np.column_stack([seen[:, 0], np.ones(len(seen))]), seen[:, 1:]
    before = (np.arange(len(steps) + 1)[:, None] - np.arange(1, SPAN)).clip(0)
    length_m, weights, counts = np.abs(steps[:, 0]).mean(), valid * focal_px, valid.sum(axis=1, keepdims=True)

    def errors(flat: np.ndarray) -> np.ndarray:
        ahead, left, turn = flat.reshape(-1, 3).T
        poses = _matrices(chained(np.zeros(3), flat.reshape(-1, 3))) @ camera.ego_from_camera
        relative = (np.linalg.inv(poses)[before] @ poses[:, None])[corners.frames, :, :3]
        far, shift = np.einsum("nsij,nj->nsi", relative[..., :3], rays), relative[..., 3]
        at_infinity, parallax = (weights * (each[..., :2] - seen * each[..., 2:]) for each in (far, shift))
        nearness = -_dot(at_infinity, parallax) / (_dot(parallax, parallax) + 1e-9)
        nearness = nearness.clip(0, 1 / _NEAREST_M)
        off = (at_infinity + nearness * parallax) / (far + nearness * shift)[..., 2:].clip(0.3) / _NOISE_PX
        square = _dot(off, off) / counts + 1e-9
        cauchy = off * np.sqrt(np.log1p(square) / square)
        priors = (left - ahead * turn / 2) / _SLIP, np.diff(ahead) / _JOLT, [100 * (ahead.mean() - length_m)]
        return np.concatenate([cauchy[valid[..., 0]].ravel(), np.concatenate(priors) / length_m, 1e-3 * turn])

    scales = np.tile([length_m, length_m, 0.1], len(steps))
    return least_squares(errors, steps.ravel(), x_scale=scales, ftol=2e-3, max_nfev=15).x.reshape(-1, 3)


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("nsi,nsi->n", first, second)[:, None, None]


def _matrices(poses: np.ndarray) -> np.ndarray:
    """(N, 4, 4) of planar poses (N, 3)."""
    matrices, cos, sin = np.tile(np.eye(4), (len(poses), 1, 1)), np.cos(poses[:, 2]), np.sin(poses[:, 2])
    matrices[:, :2, _PLANE] = np.array([[cos, -sin, poses[:, 0]], [sin, cos, poses[:, 1]]]).transpose(2, 0, 1)
    return matrices


class _Ground:
    """How badly each frame's near ground matches the frame before, once that is moved by a step."""

    def __init__(self, video: np.ndarray, camera: Camera, ignored: np.ndarray) -> None:
        centred = np.array([[1, 0, -0.5], [0, 1, -0.5], [0, 0, 1]])  # OpenCV's pixels
        self._image_from_ground = centred @ image_from_ego(camera)[:, _PLANE]
        ground_from_image = np.linalg.inv(self._image_from_ground)
        (per_u, per_v, base), (v, u) = ground_from_image[2], np.mgrid[: camera.height, : camera.width]
        near = per_u * u + per_v * v + base > 1 / _GROUND_RANGE_M
        self._top = int(near.any(axis=1).argmax())
        self._ground_from_strip = ground_from_image @ np.array([[1, 0, 0], [0, 1, self._top], [0, 0, 1]])
        self._used = (near & ~ignored)[:, self._top :].astype(np.float32)
        self._video = [cv2.GaussianBlur(each.mean(axis=2, dtype=np.float32), (0, 0), 0.8) for each in video]

    def mismatch(self, steps: np.ndarray) -> float:
        warps = self._image_from_ground @ _matrices(steps)[:, _PLANE][..., _PLANE] @ self._ground_from_strip
        total, flags = 0.0, cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        for frame, warp in enumerate(warps, 1):
            strip, earlier = self._video[frame][self._top :], self._video[frame - 1]
            moved = cv2.warpPerspective(earlier, warp, strip.shape[::-1], None, flags, cv2.BORDER_REPLICATE)
            total += float((np.minimum(cv2.absdiff(moved, strip), _MOST_MISMATCH) * self._used[frame]).sum())
        return total
