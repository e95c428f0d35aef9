"""When the model takes an agent over from its log, and what the log still tells it afterwards."""

import math

import numpy as np

from hardmile.engine.scene.compiled import kernel
from hardmile.engine.scene.constraints import MetaAction
from hardmile.engine.scene.conventions import STEP_S
from hardmile.engine.scene.geometry import box_at, box_separation
from hardmile.engine.scene.tracks import Category
from hardmile.engine.traffic.state import AT_REST_MPS, Record

from .agents import FREE, follow_track, take_action
from .board import PRESENT_STEP, Board
from .choices import CHOICE, CHOICES, guess_way
from .commands import SHIFTS
from .evidence import WAKING_MPS, Evidence, log_covers
from .tokens import FRAME_STEPS
from .ways import Ways

_WAIT_NOTICE_STEPS = 15
_SEARCH_STEPS = 100
_FORESIGHT_STEPS = 31
_HALTING_MPS2 = 2.0
_SHIFT_VALUES = tuple(map(int, SHIFTS))


@kernel
def catch_up(board: Board, ways: Ways, step: int) -> None:
    """Brings the agents that the model did not move to where the board has them."""
    choices = np.empty(CHOICES, CHOICE)
    for b in range(len(board.rows)):
        row = board.rows[b]
        for a in range(row.agents):
            me, role = board.agents[b, a], board.roles[b, a]
            if not role.moved:
                x, y, stood = me.x, me.y, me.present and me.speed < AT_REST_MPS
                follow_track(me, ways, board.poses[b, a], board.velocities[b, a], board.valid[b, a], step)
                if me.present and not (stood and abs(me.x - x) + abs(me.y - y) < 0.1):
                    guess_way(me, ways, choices)
            role.moved = False
        if board.agents[b, row.ego].way != FREE:
            row.on_map_at = step


@kernel
def apply_log(board: Board, log: Evidence, commands: np.ndarray, step: int) -> None:
    """Decides who is driven through the coming frame, replays the others, and adds the log's commands."""
    for b in range(len(board.rows)):
        row = board.rows[b]
        now, covered = step + row.to_scene, log_covers(log, row, step)
        for a in range(row.agents if row.live else 0):
            me, role, command = board.agents[b, a], board.roles[b, a], commands[b, a]
            if a >= len(log.valid) or not covered:
                role.driven = me.present
            elif not role.gone:
                commanded = command.action >= 0 or command.pace != 0 or command.order != 0
                if me.present and not role.driven:
                    role.driven = commanded or _wakes(board, log, b, a, step)
                if not role.driven:
                    _replay(board, log, b, a, step)
                elif command.action < 0:
                    waits = not commanded and _waits(me, log, a, now, command)
                    if role.guided and not waits:
                        _takes_turn(me, log, a, now, command)
            if command.action >= 0:
                take_action(me, command.action, command.begins)


@kernel
def halt_sliders(board: Board, driven: np.ndarray, step: int) -> None:
    """The tokens have no motion for an object, or a box that reverses. These first slow to rest."""
    for b in range(len(board.rows)):
        for a in range(board.rows[b].agents):
            me, velocities, poses = board.agents[b, a], board.velocities[b, a], board.poses[b, a]
            speed = math.hypot(velocities[step, 0], velocities[step, 1])
            if (
                driven[b, a]
                and speed > AT_REST_MPS
                and (not me.speed or me.category > Category.BICYCLE.value)
            ):
                driven[b, a] = False
                for t in range(step + 1, step + FRAME_STEPS + 1):
                    share = max(1.0 - _HALTING_MPS2 * (t - step) * STEP_S / speed, 0.0)
                    for axis in range(2):
                        velocities[t, axis] = share * velocities[step, axis]
                        mean_mps = 0.5 * (velocities[t - 1, axis] + velocities[t, axis])
                        poses[t, axis] = poses[t - 1, axis] + STEP_S * mean_mps
                    poses[t, 2], board.valid[b, a, t] = poses[step, 2], True


@kernel
def _replay(board: Board, log: Evidence, b: int, a: int, step: int) -> None:
    now = step + board.rows[b].to_scene
    for t in range(1, FRAME_STEPS + 1):
        board.valid[b, a, step + t] = log.valid[a, now + t]
        for axis in range(3):
            board.poses[b, a, step + t, axis] = log.poses[a, now + t, axis]
        for axis in range(2):
            board.velocities[b, a, step + t, axis] = log.velocities[a, now + t, axis]


@kernel
def _wakes(board: Board, log: Evidence, b: int, a: int, step: int) -> bool:
    row, me = board.rows[b], board.agents[b, a]
    now = step + row.to_scene
    if step < board.roles[b, a].kept_until and not log.valid[a, now : now + FRAME_STEPS + 1].all():
        return True
    if step < (PRESENT_STEP if a == row.ego else row.takes_over):
        return False
    if log.under_way[a, now] and (me.way != FREE or me.category != Category.VEHICLE.value):
        return True
    return me.speed > WAKING_MPS and _is_disturbed(board, log, b, a, step)


@kernel
def _is_disturbed(board: Board, log: Evidence, b: int, a: int, step: int) -> bool:
    """Whether an agent's log soon leads into one that has left its own."""
    now, sizes_m = step + board.rows[b].to_scene, board.sizes_m[b]
    for index in range(board.rows[b].agents):
        other = board.agents[b, index]
        if not (other.present and board.roles[b, index].driven):
            continue
        for ahead in range(0, min(_FORESIGHT_STEPS, log.last_steps[a] - now + 1), 2):
            moved_m = other.speed * ahead * STEP_S
            x, y = other.x + moved_m * other.cos, other.y + moved_m * other.sin
            mine = box_at(log.poses, sizes_m, a, now + ahead)
            its = x, y, other.heading, other.length_m, other.width_m
            near = abs(mine[0] - x) + abs(mine[1] - y) < mine[3] + other.length_m
            if near and log.valid[a, now + ahead] and box_separation(mine, its) < 0.0:
                return True
    return False


@kernel
def _waits(me: Record, log: Evidence, a: int, now: int, command: Record) -> bool:
    """Many logs hold no lights or signs, and a wait is then all that shows of them."""
    soon = min(now + (_WAIT_NOTICE_STEPS if me.speed >= AT_REST_MPS else FRAME_STEPS), log.valid.shape[1] - 1)
    velocity = log.velocities[a, soon]
    if not log.valid[a, soon] or math.hypot(velocity[0], velocity[1]) >= AT_REST_MPS:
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
    nearest, least, last = -1, 5.0**2, log.last_steps[a]
    for t in range(max(now - _SEARCH_STEPS, 0), min(now + _SEARCH_STEPS, last + 1)):
        squared = (log.poses[a, t, 0] - me.x) ** 2 + (log.poses[a, t, 1] - me.y) ** 2
        if log.valid[a, t] and squared < least:
            nearest, least = t, squared
    if 0 <= nearest < last and log.turns[a, nearest] >= 0 and me.way != FREE:
        command.action, command.left_s, stop = log.turns[a, nearest], 8.0, nearest
        if command.action in _SHIFT_VALUES:
            while stop < last and log.turns[a, stop] == command.action:
                stop += 1
            command.left_s = (stop - nearest) * STEP_S if stop < last else 3.0
