"""The state of a batch of rollouts: B rows of up to A agents."""

from typing import NamedTuple

import numpy as np

from hardmile.engine.scene.compiled import kernel
from hardmile.engine.scene.conventions import HISTORY_STEPS, STEP_S
from hardmile.engine.scene.tracks import Tracks
from hardmile.engine.traffic.cast import Cast

from .agents import new_agents
from .population import Moment
from .tokens import FRAME_STEPS

LEAD_STEPS = HISTORY_STEPS  # of the log before a rollout's first step; the board's steps count from there
PRESENT_STEP = LEAD_STEPS + HISTORY_STEPS

ROW = np.dtype(
    [
        ("seed", "u8"),
        ("ego", "i8"),
        ("to_scene", "i8"),  # from a board step to the scene's
        ("takes_over", "i8"),  # the step until which the log is replayed
        ("agents", "i8"),
        ("on_map_at", "i8"),  # the last step at which the ego was on a way, or 0
        ("usual_count", "f8"),
        ("usual_entries_per_s", "f8"),
        ("live", "?"),  # not refused
    ],
    align=True,
)
ROLE = np.dtype(
    [
        ("kept_until", "i8"),  # the step before which it does not exit of its own accord
        ("known", "i8"),  # frames in its cache
        ("driven", "?"),  # by the model; otherwise it replays its log
        ("moved", "?"),  # by the model, through the whole of the last frame
        ("guided", "?"),  # it takes the turns that its log took
        ("inserted", "?"),  # by a constraint
        ("gone", "?"),
    ],
    align=True,
)


class Board(NamedTuple):
    """Motion is written up to the end of the frame, ahead of the step that the rollout has reached."""

    rows: np.ndarray  # (B,) ROW
    roles: np.ndarray  # (B, A) ROLE
    agents: np.ndarray  # (B, A) AGENT
    sizes_m: np.ndarray  # (B, A, 3)
    cache: np.ndarray  # (B, A, frames, depth, 2 width): the keys and values of each agent's past
    poses: np.ndarray  # (B, A, T, 3)
    velocities: np.ndarray  # (B, A, T, 2)
    valid: np.ndarray  # (B, A, T)


def empty_board(rows: int, agents: int, cache_shape: tuple[int, ...]) -> Board:
    shape = (rows, agents, LEAD_STEPS + 1)
    sizes_m = np.zeros((rows, agents, 3))
    return Board(
        np.zeros(rows, ROW),
        np.zeros((rows, agents), ROLE),
        new_agents(np.zeros((rows, agents), np.uint8), sizes_m),
        sizes_m,
        np.zeros((rows, agents, *cache_shape), np.float32),
        np.zeros((*shape, 3)),
        np.zeros((*shape, 2)),
        np.zeros(shape, bool),
    )


def seat(board: Board, row: int, cast: Cast, log: Tracks) -> None:
    """Fills a row up to the rollout's first step from the log."""
    count, to_scene = len(cast.ids), int(board.rows["to_scene"][row])
    board.rows["agents"][row], board.rows["live"][row] = count, True
    board.agents[row, :count], board.sizes_m[row, :count] = (
        new_agents(cast.categories, cast.sizes_m),
        cast.sizes_m,
    )
    first = max(-to_scene, 0)
    for mine, logged in zip(board[-3:], (log.poses, log.velocities, log.valid), strict=True):
        mine[row, : len(log), first:] = logged[:, to_scene + first : to_scene + LEAD_STEPS + 1]


def with_room(board: Board, agents: int, steps: int) -> Board:
    """The same board, or a larger copy."""
    more_agents, more_steps = max(agents - board.valid.shape[1], 0), max(steps - board.valid.shape[2], 0)
    if more_steps:
        more = [(0, 0), (0, 0), (0, max(more_steps, board.valid.shape[2] // 2)), (0, 0)]
        board = Board(*board[:-3], *(np.pad(part, more[: part.ndim]) for part in board[-3:]))
    if more_agents:
        spare = (len(board.rows), max(more_agents, board.valid.shape[1] // 4))
        wider = (np.concatenate([p, np.zeros(spare + p.shape[2:], p.dtype)], axis=1) for p in board[1:])
        board = Board(board.rows, *wider)
    return board


@kernel
def moment_on(board: Board, row: int, step: int) -> Moment:
    """Once the ego has driven off the map, the traffic is seen from where it left."""
    own = board.rows[row]
    poses, velocities = board.poses[row, :, step].copy(), board.velocities[row, :, step].copy()
    if 0 < own.on_map_at < step - FRAME_STEPS:
        for axis in range(3):
            poses[own.ego, axis] = board.poses[row, own.ego, own.on_map_at, axis]
        velocities[own.ego, 0], velocities[own.ego, 1] = 0.0, 0.0
    valid, sizes_m = board.valid[row, :, step].copy(), board.sizes_m[row]
    return Moment(poses, velocities, valid, sizes_m, own.ego, own.usual_count, own.usual_entries_per_s)


@kernel
def coast(board: Board, row: int, agent: int, step: int, last: int) -> None:
    """Carries an agent on from a step at its velocity."""
    poses, velocities = board.poses[row, agent], board.velocities[row, agent]
    for t in range(step + 1, last + 1):
        for axis in range(2):
            velocities[t, axis] = velocities[step, axis]
            poses[t, axis] = poses[t - 1, axis] + STEP_S * velocities[step, axis]
        poses[t, 2], board.valid[row, agent, t] = poses[step, 2], True


@kernel
def remove(board: Board, row: int, agent: int, step: int) -> None:
    """From that step on, for good."""
    board.roles[row, agent].gone, board.roles[row, agent].moved = True, False
    for t in range(step, board.valid.shape[2]):
        board.valid[row, agent, t] = False


def place(board: Board, row: int, agent: int, step: int, pose: np.ndarray, speed_mps: float) -> None:
    board.poses[row, agent, step], board.valid[row, agent, step] = pose, True
    board.velocities[row, agent, step] = speed_mps * np.cos(pose[2]), speed_mps * np.sin(pose[2])
