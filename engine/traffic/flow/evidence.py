"""What a rollout may take from the log while it lasts: who is under way, and some agents' turns."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import minimum_filter1d

from hardmile.engine.scene.compiled import kernel
from hardmile.engine.scene.constraints import MetaAction
from hardmile.engine.scene.conventions import STEP_S
from hardmile.engine.scene.scene import Scene
from hardmile.engine.scene.tracks import Category
from hardmile.engine.traffic.labels import label_meta_actions
from hardmile.engine.traffic.state import Record

from .commands import SHIFTS, TURNS
from .tokens import FRAME_STEPS

WAKING_MPS = 0.5
_SETTLING_STEPS = 10  # a new track's heading and velocity are unreliable at first
_SHORTEST_STEPS = 30
_PARKED_WITHIN_M = 2.0
_LEAST_FORWARD_SHARE = 0.95
_MAPPED_AHEAD_STEPS = 61
_TURN_NOTICE_M = 60.0


class Evidence(NamedTuple):
    poses: np.ndarray
    velocities: np.ndarray
    valid: np.ndarray
    first_steps: np.ndarray  # (A,)
    last_steps: np.ndarray
    under_way: np.ndarray  # (A, T): it is steadily tracked, and moves along the mapped road
    turns: np.ndarray  # (A, T): the meta-action to force there; filled by `note_turns`


def gather_evidence(scene: Scene) -> Evidence:
    tracks = scene.tracks
    return Evidence(
        np.ascontiguousarray(tracks.poses),
        np.ascontiguousarray(tracks.velocities),
        np.ascontiguousarray(tracks.valid),
        tracks.valid.argmax(axis=1),
        np.where(tracks.valid, np.arange(tracks.steps), -1).max(axis=1),
        np.ascontiguousarray(_under_way(scene)),
        np.full(tracks.valid.shape, -1, np.int8),
    )


def _under_way(scene: Scene) -> np.ndarray:
    tracks, steps = scene.tracks, np.arange(scene.tracks.steps)
    first_steps = tracks.valid.argmax(axis=1)
    from_start = tracks.poses[..., :2] - tracks.poses[np.arange(len(tracks)), first_steps, None, :2]
    travels = (np.linalg.norm(from_start, axis=2) * tracks.valid).max(axis=1) > _PARKED_WITHIN_M
    # Maps hold no pavements, so a walker's log is its best guide until something disturbs it.
    travels &= np.isin(tracks.categories, (Category.VEHICLE, Category.BICYCLE))
    travels &= tracks.valid.sum(axis=1) >= _SHORTEST_STEPS
    settled = (steps >= first_steps[:, None] + _SETTLING_STEPS) | (first_steps == 0)[:, None]

    speeds, headings = np.linalg.norm(tracks.velocities, axis=2), tracks.poses[..., 2]
    forward = tracks.velocities[..., 0] * np.cos(headings) + tracks.velocities[..., 1] * np.sin(headings)
    faces_ahead = forward > _LEAST_FORWARD_SHARE * speeds

    # Beyond a cropped map, only the log knows where the road goes.
    mapped, asked = np.ones_like(tracks.valid), tracks.valid & travels[:, None]
    mapped[asked] = scene.map.on_road(tracks.poses[asked])
    stays = minimum_filter1d(mapped, _MAPPED_AHEAD_STEPS, mode="nearest", origin=-(_MAPPED_AHEAD_STEPS // 2))
    mapped = np.where((tracks.categories == Category.VEHICLE)[:, None], stays, mapped)
    return asked & settled & (speeds > WAKING_MPS) & faces_ahead & mapped


def note_turns(evidence: Evidence, scene: Scene, agent: int) -> None:
    """A turn is announced on the way to it; a lane change or a bypass is forced where it was made."""
    if evidence.turns[agent, 0] >= 0 or scene.tracks.categories[agent] == Category.PEDESTRIAN:
        return
    labels = label_meta_actions(scene.lanes, scene.tracks, agent)
    travel_m = np.cumsum(scene.tracks.speeds(agent)) * STEP_S
    turns, straight = evidence.turns[agent], MetaAction.KEEP_STRAIGHT.value
    turns[:] = np.where(np.isin(labels, SHIFTS + TURNS), labels, straight)
    for step in np.flatnonzero(np.isin(turns, TURNS) & (np.diff(turns, prepend=turns[0]) != 0)).tolist():
        before = (turns[:step] == straight) & (travel_m[:step] > travel_m[step] - _TURN_NOTICE_M)
        turns[:step][before] = turns[step]


@kernel
def log_covers(log: Evidence, row: Record, step: int) -> bool:
    """Whether it holds the whole frame that starts at a board step."""
    return step + row.to_scene + FRAME_STEPS < log.valid.shape[1]
