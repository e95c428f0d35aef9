"""A batch of BehaviorFlow rollouts of one scene."""

import copy
from collections.abc import Callable, Sequence
from itertools import count, islice
from typing import Self

import numpy as np

from hardmile.engine.scene.constraints import RolloutRequest
from hardmile.engine.scene.conventions import keyed_rng
from hardmile.engine.scene.geometry import wrap_angle
from hardmile.engine.scene.tracks import Tracks
from hardmile.engine.traffic.cast import Cast, checked_pins, require_accepted
from hardmile.engine.traffic.manoeuvres import Impossible

from .agents import NO_COMMAND
from .board import LEAD_STEPS, Board, coast, empty_board, seat, with_room
from .decoding import Decoder
from .direction import Direction
from .entering import sample_entries
from .layers import HISTORY_FRAMES
from .population import take_census
from .presence import drop_intruders
from .takeover import apply_log, catch_up, halt_sliders
from .tokens import FRAME_STEPS, UNKNOWN_ACTION


class FlowRollout:
    """A `Rollout`. A frame is decoded at its first step, however the steps are cut into calls."""

    def __init__(self, decoder: Decoder, requests: Sequence[RolloutRequest]) -> None:
        stage, size = decoder.stage, decoder.network.size
        tracks = stage.scene.tracks
        self._decoder, self._step = decoder, LEAD_STEPS
        self._refusals: list[str | None] = [None] * len(requests)
        self._casts: dict[int, Cast] = {}
        for row, request in enumerate(requests):
            try:
                self._casts[row] = Cast(tracks, request)
            except Impossible as problem:
                self._refusals[row] = str(problem)
        most = max((len(cast.ids) for cast in self._casts.values()), default=1)
        self._board = board = empty_board(
            len(requests), most, (HISTORY_FRAMES - 1, size.depth, 2 * size.width)
        )
        board.rows["usual_count"], board.rows["usual_entries_per_s"] = take_census(tracks.valid)
        self._directions = {row: Direction(stage, cast, requests[row]) for row, cast in self._casts.items()}
        for row, cast in self._casts.items():
            request, own = requests[row], board.rows[row]
            own["ego"], own["to_scene"] = request.ego, request.first_step - LEAD_STEPS
            own["seed"] = keyed_rng("behavior_flow", request.seed, stage.scene.id).integers(2**63)
            seat(board, row, cast, tracks)
        self._direct(lambda direction, row: direction.assign_roles(board, row))
        self._direct(lambda direction, row: direction.force_lifecycles(board, row, 0, LEAD_STEPS))
        for step in range(0, LEAD_STEPS, FRAME_STEPS):
            catch_up(board, stage.ways, step)

    @property
    def refusals(self) -> list[str | None]:
        return list(self._refusals)

    def step(self, steps: int = 1, ego: np.ndarray | None = None) -> None:
        pins, done = checked_pins(ego, len(self._refusals), steps), 0
        self._board = with_room(self._board, 0, self._step + steps + FRAME_STEPS)
        while done < steps:
            into_frame = self._step % FRAME_STEPS
            if not into_frame:
                self._decode_frame(pins is not None)
            stride = min(steps - done, FRAME_STEPS - into_frame)
            if pins is not None:
                self._pin(pins[:, done : done + stride], self._step - into_frame + FRAME_STEPS)
            done, self._step = done + stride, self._step + stride
            rows, logged_steps = self._board.rows, self._decoder.stage.scene.tracks.steps
            past_log = np.flatnonzero(rows["live"] & (rows["to_scene"] + self._step >= logged_steps))
            if len(past_log) and not self._step % FRAME_STEPS:
                self._board = sample_entries(self._decoder, self._board, past_log, self._step)

    def fork(self, rows: Sequence[int]) -> Self:
        twin, picked = copy.copy(self), [range(len(self._refusals))[row] for row in rows]
        twin._board = Board(*(part[picked] for part in self._board))
        twin._refusals = [self._refusals[row] for row in picked]
        live = [(new, row) for new, row in enumerate(picked) if row in self._directions]
        twin._casts = {new: self._casts[row] for new, row in live}
        twin._directions = {new: self._directions[row].fork() for new, row in live}
        return twin

    def tracks(self, row: int) -> Tracks:
        require_accepted(row, self._refusals[row])
        board, cast = self._board, self._casts[range(len(self._refusals))[row]]
        agents = int(board.rows["agents"][row])
        poses, velocities, valid = (
            part[row, :agents, LEAD_STEPS : self._step + 1].copy() for part in board[-3:]
        )
        poses[~valid], velocities[~valid] = 0.0, 0.0
        names = (name for n in count(1) if (name := f"entered_{n}") not in cast.index)
        return Tracks(
            (*cast.ids, *islice(names, agents - len(cast.ids))),
            board.agents["category"][row, :agents].astype(np.uint8),
            board.sizes_m[row, :agents].copy(),
            poses,
            velocities,
            valid,
        )

    def _direct(self, work: Callable[[Direction, int], None]) -> None:
        for row, direction in list(self._directions.items()):
            try:
                work(direction, row)
            except Impossible as problem:
                self._refusals[row], self._board.rows["live"][row] = str(problem), False
                del self._directions[row]

    def _decode_frame(self, pinned: bool) -> None:
        board, stage, step = self._board, self._decoder.stage, self._step
        catch_up(board, stage.ways, step)
        commands = np.full(board.roles.shape, NO_COMMAND)
        self._direct(lambda direction, row: direction.command(board, row, step, commands[row], pinned))
        live = np.flatnonzero(board.rows["live"])
        egos = live, board.rows["ego"][live]
        apply_log(board, stage.evidence, commands, step)
        driven = board.roles["driven"] & board.agents["present"] & board.rows["live"][:, None]
        if pinned:
            # Until its pins arrive the ego coasts, so that nobody sees where it will go.
            driven[egos], commands[egos], board.roles["known"][egos] = False, NO_COMMAND, 0
            board.agents["action"][egos] = UNKNOWN_ACTION
            for row, agent in zip(*egos, strict=True):
                coast(board, row, agent, step, step + FRAME_STEPS)
        halt_sliders(board, driven, step)
        if driven.any():
            self._decoder.decode(board, commands, driven, step)
        self._direct(
            lambda direction, row: direction.force_lifecycles(board, row, step + 1, step + FRAME_STEPS)
        )
        drop_intruders(board, stage.evidence, step)

    def _pin(self, pins: np.ndarray, frame_end: int) -> None:
        board, live = self._board, np.flatnonzero(self._board.rows["live"])
        egos, pins, last = board.rows["ego"][live], pins[live], self._step + pins.shape[1]
        span = live, egos, slice(self._step + 1, last + 1)
        heading, speed = pins[..., 2], pins[..., 3:]
        board.poses[span] = np.concatenate([pins[..., :2], wrap_angle(heading)[..., None]], axis=-1)
        board.velocities[span] = speed * np.stack([np.cos(heading), np.sin(heading)], axis=-1)
        board.roles["driven"][live, egos], board.roles["moved"][live, egos] = True, False
        for row, ego in zip(live, egos, strict=True):
            coast(board, row, ego, last, frame_end)
