"""From logged states to clean tracks: no short dropouts, no flipped headings, velocities that fit."""

from collections.abc import Sequence

import numpy as np

from hardmile.engine.scene.conventions import EGO_HEIGHT_M, EGO_LENGTH_M, EGO_WIDTH_M, STEP_S
from hardmile.engine.scene.geometry import wrap_angle
from hardmile.engine.scene.tracks import TYPICAL_SIZE_M, Category, Tracks

from .limits import MAX_COORDINATE_M, MAX_EXTENT_M, Defect, check_limit

MAX_DROPOUT_STEPS = 10
_FLIP_RAD = 2.2
_FASTEST_REVERSING_MPS = 3.0
_STANDING_MPS = 0.2
_JITTER_MPS = 1.0
_PARKED_SPREAD_M = 0.25


def check_poses(ids: Sequence[str], poses: np.ndarray, valid: np.ndarray) -> None:
    bad = valid & ~(np.abs(poses) < MAX_COORDINATE_M).all(axis=2)
    if bad.any():
        agent, step = np.argwhere(bad)[0]
        x, y, heading = poses[agent, step, :3]
        raise Defect(
            f"track {ids[agent]} has a NaN or out-of-range pose at step {step} "
            f"(x {x:g}, y {y:g}, heading {heading:g})",
            "bad_pose",
        )
    if valid.any():
        check_limit(np.ptp(poses[valid][:, :2], axis=0).max(), MAX_EXTENT_M, "m between its agents")


def make_tracks(
    ids: Sequence[str],
    categories: Sequence[Category] | np.ndarray,
    sizes_m: np.ndarray,
    poses: np.ndarray,
    valid: np.ndarray,
    logged_speeds_mps: np.ndarray | None = None,
) -> Tracks:
    """From box-centre poses (A, T, 3) at 10 Hz, with the ego first. Invalid states may hold anything.

    Velocities come from the positions, since ego status does. Logged speeds (A, T) only tell
    an agent that stands from one whose box jitters.
    """
    check_poses(ids, poses, valid)
    categories = np.asarray(categories, np.uint8)
    poses = np.where(valid[..., None], poses, 0.0)
    poses[..., 2] = steady_headings(poses[..., 2], valid, categories)
    poses, filled = bridge_dropouts(poses, valid)
    velocities = _velocities(poses[..., :2], filled)
    poses[_drive_backwards(poses, velocities, categories), :, 2] += np.pi
    poses[..., 2] = np.where(filled, wrap_angle(poses[..., 2]), 0.0)

    speeds_mps = np.hypot(velocities[..., 0], velocities[..., 1])
    standing = np.broadcast_to(_parked(poses[..., :2], filled)[:, None], valid.shape)
    if logged_speeds_mps is not None:
        standing = standing | valid & (logged_speeds_mps < _STANDING_MPS)
    jitter = standing & (speeds_mps < _JITTER_MPS)
    velocities[1:][jitter[1:]] = 0.0

    typical_m = np.array([TYPICAL_SIZE_M[category] for category in Category])[categories]
    sizes_m = np.where(np.isfinite(sizes_m) & (sizes_m > 0), sizes_m, typical_m)
    sizes_m[0] = EGO_LENGTH_M, EGO_WIDTH_M, EGO_HEIGHT_M
    arrays = map(np.ascontiguousarray, (sizes_m, poses, velocities, filled))
    return Tracks(tuple(ids), categories, *arrays)


def _last_valid(valid: np.ndarray) -> np.ndarray:
    """(A, T): the latest valid step up to each step, or -1."""
    return np.maximum.accumulate(np.where(valid, np.arange(valid.shape[1]), -1), axis=1)


def steady_headings(headings: np.ndarray, valid: np.ndarray, categories: np.ndarray) -> np.ndarray:
    """Unwrapped headings (A, T). Where a box flips end for end, the side that most steps take wins."""
    held_steps = np.maximum(_last_valid(valid), valid.argmax(axis=1)[:, None])
    held = np.take_along_axis(headings, held_steps, axis=1)
    turns = wrap_angle(np.diff(held, axis=1, prepend=held[:, :1]))
    # A pedestrian can turn on the spot, and so can anyone while out of sight for long.
    in_sight = np.diff(held_steps, axis=1, prepend=0) <= MAX_DROPOUT_STEPS + 1
    flips = (np.abs(turns) > _FLIP_RAD) & in_sight & (categories != Category.PEDESTRIAN)[:, None]
    mostly_flipped = 2 * (valid & (flips.cumsum(axis=1) % 2 == 1)).sum(axis=1) > valid.sum(axis=1)
    turns[flips] = wrap_angle(turns[flips] + np.pi)
    return held[:, :1] + turns.cumsum(axis=1) + np.pi * mostly_flipped[:, None]


def bridge_dropouts(values: np.ndarray, valid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Values (A, T, K) interpolated over gaps of up to a second and zero elsewhere, and their validity."""
    steps = valid.shape[1]
    before, after = _last_valid(valid), steps - 1 - _last_valid(valid[:, ::-1])[:, ::-1]
    gaps = ~valid & (before >= 0) & (after < steps) & (after - before <= MAX_DROPOUT_STEPS + 1)
    agent, step = np.nonzero(gaps)
    first, last = before[gaps], after[gaps]
    share = ((step - first) / (last - first))[:, None]
    bridged = np.where(valid[..., None], values, 0.0)
    bridged[gaps] = (1 - share) * values[agent, first] + share * values[agent, last]
    return bridged, valid | gaps


def _velocities(positions: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Central differences, one-sided at the ends of each stretch."""
    linked = np.pad(valid[:, 1:] & valid[:, :-1], ((0, 0), (1, 1)))
    moves = np.diff(positions, axis=1, prepend=0.0, append=0.0) * linked[..., None]
    counts = np.maximum(linked[:, 1:].astype(int) + linked[:, :-1], 1)
    return (moves[:, 1:] + moves[:, :-1]) / (STEP_S * counts[..., None])


def _drive_backwards(poses: np.ndarray, velocities: np.ndarray, categories: np.ndarray) -> np.ndarray:
    """(A,): boxes that point the wrong way throughout, since nobody reverses that fast for a second."""
    forward_mps = velocities[..., 0] * np.cos(poses[..., 2]) + velocities[..., 1] * np.sin(poses[..., 2])
    backwards = (forward_mps < -_FASTEST_REVERSING_MPS).sum(axis=1)
    wrong = (backwards * STEP_S >= 1.0) & (backwards > (forward_mps > _JITTER_MPS).sum(axis=1))
    wrong[0] = False
    return wrong & (categories <= Category.BICYCLE)


def _parked(positions: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """(A,): agents that stay where they are for over a second, apart from the jitter of their boxes."""
    counts = np.maximum(valid.sum(axis=1), 1)
    offsets = (positions - (positions.sum(axis=1) / counts[:, None])[:, None]) * valid[..., None]
    return ((offsets**2).sum(axis=(1, 2)) / counts < _PARKED_SPREAD_M**2) & (counts * STEP_S > 1.0)


def index_tracks(row_ids: Sequence[str], ego_id: str) -> tuple[list[str], np.ndarray]:
    """The ids in a table of states, the ego first and the rest sorted, and each row's index among them."""
    ids = [ego_id, *sorted(set(row_ids) - {ego_id})]
    index = {name: agent for agent, name in enumerate(ids)}
    return ids, np.array([index[name] for name in row_ids], np.int64)
