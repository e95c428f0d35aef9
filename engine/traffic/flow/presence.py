"""What overrules a sampled exit or a logged entry."""

import math

import numpy as np

from hardmile.engine.scene.compiled import kernel
from hardmile.engine.scene.geometry import box_at, on_collision_course
from hardmile.engine.scene.tracks import Category
from hardmile.engine.scene.visibility import is_in_view
from hardmile.engine.traffic.routes import ARC
from hardmile.engine.traffic.state import Record

from .agents import FREE, route_of
from .board import Board, remove
from .evidence import Evidence, log_covers
from .tokens import FRAME_S, FRAME_STEPS
from .ways import Ways


@kernel
def settle_exits(
    board: Board,
    log: Evidence,
    ways: Ways,
    rows: np.ndarray,
    agents: np.ndarray,
    drawn: np.ndarray,
    step: int,
) -> None:
    """Changes the `drawn` exits to the log's while it lasts. Nobody else vanishes in plain view."""
    for n in range(len(rows)):
        b, a = rows[n], agents[n]
        row, role, me = board.rows[b], board.roles[b, a], board.agents[b, a]
        as_logged = False
        if role.inserted:
            drawn[n] = False
        elif log_covers(log, row, step) and a < len(log.valid):
            last = log.last_steps[a]
            drawn[n] = step + row.to_scene + 2 >= last
            apart_m = math.hypot(log.poses[a, last, 0] - me.x, log.poses[a, last, 1] - me.y)
            as_logged = drawn[n] and apart_m < 2.0 + 0.5 * me.speed
        drawn[n] = (drawn[n] or _runs_out_of_map(me, ways)) and step >= role.kept_until
        if drawn[n] and not as_logged:
            motion = board.poses[b], board.velocities[b], board.sizes_m[b], board.valid[b]
            drawn[n] = not is_in_view(*motion, row.ego, a, step)


@kernel
def _runs_out_of_map(me: Record, ways: Ways) -> bool:
    if me.way == FREE or me.category != Category.VEHICLE.value or me.speed < 1.0:
        return False
    return me.arc_m + FRAME_S * (me.speed + 1.0) > route_of(ways, me.way)[-1, ARC]


@kernel
def _about_to_hit(
    poses: np.ndarray, velocities: np.ndarray, sizes_m: np.ndarray, a: int, other: int, step: int
) -> bool:
    vx = velocities[a, step, 0] - velocities[other, step, 0]
    vy = velocities[a, step, 1] - velocities[other, step, 1]
    return on_collision_course(box_at(poses, sizes_m, a, step), box_at(poses, sizes_m, other, step), vx, vy)


@kernel
def intrudes(board: Board, b: int, a: int, step: int) -> bool:
    """Whether an agent that begins at that step would be in, or about to hit, another."""
    motion = board.poses[b], board.velocities[b], board.sizes_m[b]
    for other in range(board.rows[b].agents):
        if other != a and board.valid[b, other, step] and _about_to_hit(*motion, a, other, step):
            return True
    return False


@kernel
def drop_intruders(board: Board, log: Evidence, step: int) -> None:
    """A logged track does not begin where the model has put somebody else. A logged close call stays."""
    for b in range(len(board.rows)):
        row, sizes_m = board.rows[b], board.sizes_m[b]
        for a in range(len(log.valid) if row.live and step >= row.takes_over else 0):
            logged = log.first_steps[a]
            t = logged - row.to_scene
            if not (step < t <= step + FRAME_STEPS and board.valid[b, a, t]) or board.roles[b, a].kept_until:
                continue
            for other in range(row.agents):
                driven = board.valid[b, other, t] and (board.roles[b, other].driven or other == row.ego)
                if driven and _about_to_hit(board.poses[b], board.velocities[b], sizes_m, a, other, t):
                    was_there = other < len(log.valid) and log.valid[other, logged]
                    if not (
                        was_there and _about_to_hit(log.poses, log.velocities, sizes_m, a, other, logged)
                    ):
                        remove(board, b, a, t)
