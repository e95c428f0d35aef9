"""A variant or a control as the stretch of driving that a world model films."""

from dataclasses import replace

import numpy as np

from hardmile.engine.scene.conventions import HISTORY_STEPS, POSE_STRIDE, STEP_S, keyed_rng
from hardmile.engine.scene.geometry import rear_axle_from_center, shift_forward
from hardmile.engine.scene.scene import Scene
from hardmile.engine.scene.tracks import Tracks
from hardmile.engine.world_model.renderer import Take, as_logged

from .unit import Control, Variant

_AHEAD_M, _DECOYS = 20.0, 2


def take_of(subject: Variant | Control, scene: Scene) -> Take:
    """It ends at the present. Edited or not, it runs as long from its anchor, and has an agent to repaint."""
    looks: dict[str, np.ndarray | None] = {}
    if isinstance(subject, Variant):
        tracks, ego, first_step = subject.rollout, subject.seed.window.ego, subject.seed.window.first_step
        looks |= dict.fromkeys(subject.edit.swapped)
        looks |= {agent: reference.pixels for agent, reference in subject.edit.references}
    else:
        ego, first_step = scene.ego, subject.present_step - HISTORY_STEPS
        tracks = scene.tracks.during(first_step, HISTORY_STEPS + 1)
    tracks = tracks.during(0, subject.present_step - first_step + 1)
    if ego == scene.ego and first_step >= POSE_STRIDE:
        tracks, first_step = _with_lead_in(tracks, scene.tracks, first_step), first_step - POSE_STRIDE
    others = np.flatnonzero(tracks.valid.any(axis=1) & (np.arange(len(tracks)) != ego))
    unlogged = set(tracks.ids) - set(scene.tracks.ids)
    if not looks and not (isinstance(subject, Variant) and unlogged & set(subject.edit.named)):
        looks |= dict.fromkeys(
            _decoy(tracks, ego, others, keyed_rng("decoy", scene.id, subject.present_step))
        )
    return Take(
        rear_axle_from_center(tracks.poses[ego]),
        tracks.take(others),
        scene.lights.during(first_step, tracks.steps),
        first_step if ego == scene.ego else None,
        looks,
        HISTORY_STEPS,
    )


def _decoy(tracks: Tracks, ego: int, others: np.ndarray, rng: np.random.Generator) -> list[str]:
    """One of the agents nearest to the road ahead, where an edit would have put one."""
    others = others[tracks.valid[others, -1]]
    ahead = shift_forward(tracks.poses[ego, -1], _AHEAD_M)[:2]
    nearest = others[np.argsort(np.linalg.norm(tracks.poses[others, -1, :2] - ahead, axis=1))[:_DECOYS]]
    return [tracks.ids[agent] for agent in rng.permutation(nearest)[:1]]


def _with_lead_in(tracks: Tracks, log: Tracks, first_step: int) -> Tracks:
    """Starts one keyframe earlier, so that a sample's oldest frame can have an anchor before it too.

    Agents that start as logged come from the log. The others come at their first velocity.
    """
    steps = np.arange(-POSE_STRIDE, tracks.steps)
    held = np.maximum(steps, 0)
    poses, velocities, valid = tracks.poses[:, held], tracks.velocities[:, held], tracks.valid[:, held]
    poses[..., :2] += velocities * (STEP_S * (steps - held))[:, None]
    logged = np.flatnonzero(np.isin(tracks.ids, list(as_logged(tracks, log.during(first_step, 1)))))
    before = log.during(first_step - POSE_STRIDE, POSE_STRIDE).take(logged)
    poses[logged, :POSE_STRIDE], valid[logged, :POSE_STRIDE] = before.poses, before.valid
    return replace(tracks, poses=poses, velocities=velocities, valid=valid)
