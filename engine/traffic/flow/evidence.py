"""What a rollout takes from the log while it lasts: who comes and goes, who stands, and some agents' turns."""

import math
from typing import NamedTuple

import numpy as np

from hardmile.engine.scene.compiled import kernel
from hardmile.engine.scene.constraints import MetaAction
from hardmile.engine.scene.conventions import STEP_S
from hardmile.engine.scene.geometry import box_at, box_separation, on_collision_course
from hardmile.engine.scene.scene import Scene
from hardmile.engine.scene.tracks import Category
from hardmile.engine.scene.visibility import is_in_view
from hardmile.engine.traffic.labels import label_meta_actions
from hardmile.engine.traffic.state import AT_REST_MPS, Record

from .agents import FREE, follow_track, take_action
from .board import Board, remove
from .choices import CHOICE, CHOICES, guess_way
from .commands import SHIFTS, TURNS
from .tokens import FRAME_STEPS
from .ways import Ways

_SETTLING_STEPS = 10  # a new track's heading and velocity are unreliable at first
_PARKED_WITHIN_M = 2.0
_WAKING_MPS = 0.5
_TURN_NOTICE_M = 60.0
_WAIT_NOTICE_STEPS = 15
_SEARCH_STEPS = 100
_FORESIGHT_STEPS = 21


class Evidence(NamedTuple):
    poses: np.ndarray
    velocities: np.ndarray
    valid: np.ndarray
    last_steps: np.ndarray  # (A,)
    under_way: np.ndarray  # (A, T)
    turns: np.ndarray  # (A, T): the meta-action to force there; filled by `note_turns`


def gather_evidence(scene: Scene) -> Evidence:
    tracks, steps = scene.tracks, np.arange(scene.tracks.steps)
    first_steps = tracks.valid.argmax(axis=1)
    from_start = tracks.poses[..., :2] - tracks.poses[np.arange(len(tracks)), first_steps, None, :2]
    leaves = (np.hypot(*from_start.T).T * tracks.valid).max(axis=1) > _PARKED_WITHIN_M
    under_way = (np.hypot(*tracks.velocities.T).T > _WAKING_MPS) & (
        leaves & (tracks.categories <= Category.BICYCLE)
    )[:, None]
    under_way &= (steps >= first_steps[:, None] + _SETTLING_STEPS) | (first_steps == 0)[:, None]
    under_way[under_way] = scene.map.on_road(tracks.poses[under_way])
    return Evidence(
        *map(np.ascontiguousarray, (tracks.poses, tracks.velocities, tracks.valid)),
        np.where(tracks.valid, steps, -1).max(axis=1),
        np.ascontiguousarray(under_way),
        np.full(tracks.valid.shape, -1, np.int8),
    )


def note_turns(evidence: Evidence, scene: Scene, agent: int) -> None:
    """A turn is announced on the way to it; a lane change or a bypass is forced where it was made."""
    if evidence.turns[agent, 0] >= 0 or scene.tracks.categories[agent] == Category.PEDESTRIAN:
        return
    labels = label_meta_actions(scene.lanes, scene.tracks, agent)
    travel_m = np.cumsum(scene.tracks.speeds(agent)) * STEP_S
    turns = evidence.turns[agent]
    turns[:] = np.where(np.isin(labels, SHIFTS + TURNS), labels, MetaAction.KEEP_STRAIGHT.value)
    for step in np.flatnonzero(np.isin(turns, TURNS) & (np.diff(turns, prepend=turns[0]) != 0)).tolist():
        before = (turns[:step] == MetaAction.KEEP_STRAIGHT.value) & (
            travel_m[:step] > travel_m[step] - _TURN_NOTICE_M
        )
        turns[:step][before] = turns[step]


@kernel
def catch_up(board: Board, ways: Ways, step: int) -> None:
    """Brings the agents that the model did not move to where the board has them."""
    choices = np.empty(CHOICES, CHOICE)
    for b in range(len(board.rows)):
        for a in range(board.rows[b].agents):
            me, role = board.agents[b, a], board.roles[b, a]
            if not role.moved:
                x, y, stood = me.x, me.y, me.present and me.speed < AT_REST_MPS
                follow_track(me, ways, board.poses[b, a], board.velocities[b, a], board.valid[b, a], step)
                if me.present and not (stood and abs(me.x - x) + abs(me.y - y) < 0.1):
                    guess_way(me, ways, choices)
            role.moved = False


@kernel
def log_covers(log: Evidence, row: Record, step: int) -> bool:
    """Whether it holds the whole frame that starts at a board step."""
    return step + row.to_scene + FRAME_STEPS < log.valid.shape[1]


@kernel
def apply_log(board: Board, log: Evidence, commands: np.ndarray, step: int) -> None:
    """Decides who is driven through the coming frame, replays the others, and adds the log's commands."""
    for b in range(len(board.rows)):
        row = board.rows[b]
        now, covered = step + row.to_scene, log_covers(log, row, step)
        for a in range(row.agents if row.live else 0):
            me, role, command = board.agents[b, a], board.roles[b, a], commands[b, a]
            commanded = command.action >= 0 or command.pace != 0 or command.order != 0
            if a >= len(log.valid) or not covered:
                role.driven = me.present
            elif me.present and not role.driven:
                breaks_off = step < role.kept_until and not log.valid[a, now : now + FRAME_STEPS + 1].all()
                due = step >= (max(row.takes_over, 6 * FRAME_STEPS) if a == row.ego else row.takes_over)
                on_map = log.under_way[a, now] and (me.way != FREE or me.category != Category.VEHICLE.value)
                disturbed = me.speed > _WAKING_MPS and _is_disturbed(board, log, b, a, step)
                role.driven = commanded or breaks_off or (due and (on_map or disturbed))
            if role.gone or a >= len(log.valid) or not covered:
                continue
            if not role.driven:
                for t in range(1, FRAME_STEPS + 1):
                    board.valid[b, a, step + t] = log.valid[a, now + t]
                    for axis in range(3):
                        board.poses[b, a, step + t, axis] = log.poses[a, now + t, axis]
                    for axis in range(2):
                        board.velocities[b, a, step + t, axis] = log.velocities[a, now + t, axis]
            elif (
                command.action < 0
                and not (not commanded and _waits(me, log, a, now, command))
                and role.guided
            ):
                _takes_turn(me, log, a, now, command)
        for a in range(row.agents):
            if commands[b, a].action >= 0:
                take_action(board.agents[b, a], commands[b, a].action, commands[b, a].begins)


@kernel
def _is_disturbed(board: Board, log: Evidence, b: int, a: int, step: int) -> bool:
    """Whether an agent's log leads, within 2 s, into one that has left its own."""
    now, sizes_m = step + board.rows[b].to_scene, board.sizes_m[b]
    for index in range(board.rows[b].agents):
        other = board.agents[b, index]
        if not (other.present and board.roles[b, index].driven):
            continue
        for ahead in range(0, min(_FORESIGHT_STEPS, log.last_steps[a] - now + 1), 2):
            moved_m = other.speed * ahead * STEP_S
            x, y = other.x + moved_m * other.cos, other.y + moved_m * other.sin
            mine = box_at(log.poses, sizes_m, a, now + ahead)
            near = log.valid[a, now + ahead] and abs(mine[0] - x) + abs(mine[1] - y) < mine[3] + other.length_m
            if near and box_separation(mine, (x, y, other.heading, other.length_m, other.width_m)) < 0.0:
                return True
    return False


@kernel
def _waits(me: Record, log: Evidence, a: int, now: int, command: Record) -> bool:
    """Many logs hold no lights or signs, and a wait is then all that shows of them."""
    soon = min(now + (_WAIT_NOTICE_STEPS if me.speed >= AT_REST_MPS else FRAME_STEPS), log.valid.shape[1] - 1)
    if (
        not log.valid[a, soon]
        or math.hypot(log.velocities[a, soon, 0], log.velocities[a, soon, 1]) >= AT_REST_MPS
    ):
        return False
    dx, dy = log.poses[a, soon, 0] - me.x, log.poses[a, soon, 1] - me.y
    ahead_m = dx * me.cos + dy * me.sin
    if abs(dy * me.cos - dx * me.sin) > 2.0 or not -4.0 < ahead_m < 2.0 + 1.5 * me.speed:
        return False
    command.action, command.left_s = MetaAction.STATIONARY.value, 4.0
    command.rate_mps2 = min(max(me.speed**2 / (2 * max(ahead_m, 0.5)), 0.8), 4.0)
    return True


@kernel
def _takes_turn(me: Record, log: Evidence, a: int, now: int, command: Record) -> None:
    """By place and not by time, since the agent may be early or late."""
    nearest, least = -1, 5.0**2
    for t in range(max(now - _SEARCH_STEPS, 0), min(now + _SEARCH_STEPS, log.last_steps[a] + 1)):
        squared = (log.poses[a, t, 0] - me.x) ** 2 + (log.poses[a, t, 1] - me.y) ** 2
        if log.valid[a, t] and squared < least:
            nearest, least = t, squared
    if 0 <= nearest < log.last_steps[a] and log.turns[a, nearest] >= 0 and me.way != FREE:
        command.action, stop = log.turns[a, nearest], nearest
        while stop < log.last_steps[a] and log.turns[a, stop] == command.action:
            stop += 1
        shifts = command.action in _SHIFT_VALUES
        command.left_s = (
            (stop - nearest) * STEP_S if shifts and stop < log.last_steps[a] else 3.0 if shifts else 8.0
        )


_SHIFT_VALUES = tuple(map(int, SHIFTS))


@kernel
def settle_exits(
    board: Board, log: Evidence, rows: np.ndarray, agents: np.ndarray, drawn: np.ndarray, step: int
) -> None:
    """Changes the `drawn` exits of driven agents to the log's while it lasts. Nobody else vanishes in plain view."""
    for n in range(len(rows)):
        b, a = rows[n], agents[n]
        row, role, me = board.rows[b], board.roles[b, a], board.agents[b, a]
        as_logged = False
        if role.inserted:
            drawn[n] = (
                me.way == FREE
                and me.category == Category.VEHICLE.value
                and me.action_frames > 0
                and me.frames > 4
                and me.speed > 1.0
            )
        elif log_covers(log, row, step) and a < len(log.valid):
            last = log.last_steps[a]
            drawn[n] = step + row.to_scene + 2 >= last
            as_logged = (
                math.hypot(log.poses[a, last, 0] - me.x, log.poses[a, last, 1] - me.y) < 2.0 + 0.5 * me.speed
            )
        drawn[n] &= step >= role.kept_until
        if drawn[n] and not as_logged:
            drawn[n] = not is_in_view(
                board.poses[b], board.velocities[b], board.sizes_m[b], board.valid[b], row.ego, a, step
            )


@kernel
def intrudes(board: Board, b: int, a: int, step: int, driven_only: bool) -> bool:
    """Whether an agent that begins at that step would be in, or about to hit, another."""
    poses, velocities = board.poses[b], board.velocities[b]
    for other in range(board.rows[b].agents):
        counts = not driven_only or board.roles[b, other].driven or other == board.rows[b].ego
        if other != a and counts and board.valid[b, other, step]:
            vx, vy = (
                velocities[a, step, 0] - velocities[other, step, 0],
                velocities[a, step, 1] - velocities[other, step, 1],
            )
            boxes = box_at(poses, board.sizes_m[b], a, step), box_at(poses, board.sizes_m[b], other, step)
            if on_collision_course(boxes[0], boxes[1], vx, vy):
                return True
    return False


@kernel
def drop_intruders(board: Board, logged: int, step: int) -> None:
    """A logged track does not begin where the model has put somebody else."""
    for b in range(len(board.rows)):
        for a in range(logged if board.rows[b].live and step >= board.rows[b].takes_over else 0):
            for t in range(step + 1, step + FRAME_STEPS + 1):
                begins = board.valid[b, a, t] and not board.valid[b, a, t - 1]
                if begins and not board.roles[b, a].kept_until and intrudes(board, b, a, t, True):
                    remove(board, b, a, t)
