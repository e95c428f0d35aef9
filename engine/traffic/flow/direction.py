"""One row's constraints, as the lifecycles and control tokens that they force (equations 19 and 20)."""

import copy
from typing import Self

import numpy as np
import shapely

from hardmile.engine.scene.constraints import Constraint, Lifecycle, MetaAction, RolloutRequest, SpeedIntent
from hardmile.engine.scene.conventions import STEP_S
from hardmile.engine.scene.tracks import Category, Tracks
from hardmile.engine.traffic.cast import Cast
from hardmile.engine.traffic.labels import label_meta_actions
from hardmile.engine.traffic.manoeuvres import Impossible, Manoeuvres, NotYet, may_retry, require_mobile
from hardmile.engine.traffic.routes import index_at, straight_path
from hardmile.engine.traffic.state import blank_agents, pose_of

from .agents import route_of
from .board import LEAD_STEPS, PRESENT_STEP, Board, coast, place, remove
from .choices import CHOICE, CHOICES, find_choices, lane_of
from .commands import SHIFTS, TURNS, command_action, command_speed, set_rate
from .evidence import note_turns
from .stage import Stage
from .tokens import FRAME_STEPS

_FOREVER = 2**40
_SOONEST_DONE_STEPS = 15
_MEETING_M = 3.0
_BODY = ("x", "y", "heading", "cos", "sin", "speed", "length_m", "width_m", "category", "present")
_ORDERS = (SpeedIntent.YIELD_TO, SpeedIntent.GO_BEFORE)


def _span(constraint: Constraint) -> tuple[int, int]:
    """In the board's steps."""
    start, end = constraint.steps
    return LEAD_STEPS + max(start, 0), LEAD_STEPS + min(max(end, 0), _FOREVER)


def _nearest_frame(step: int) -> int:
    return round(step / FRAME_STEPS) * FRAME_STEPS


class Direction:
    """The map only says whether a request is possible, and the labeller when it is done. The model drives."""

    def __init__(self, stage: Stage, cast: Cast, request: RolloutRequest) -> None:
        self._stage, self._cast, self._ego = stage, cast, request.ego
        self._constraints = sorted(
            request.constraints, key=lambda c: (c.start_s, c.lifecycle != Lifecycle.ENTER)
        )
        self._begun: dict[int, int] = {}  # by constraint, the step from which it is forced
        self._done: set[int] = set()

    def fork(self) -> Self:
        twin = copy.copy(self)
        twin._begun, twin._done = dict(self._begun), set(self._done)
        return twin

    def assign_roles(self, board: Board, row: int) -> None:
        roles, logged = board.roles[row], len(self._stage.scene.tracks)
        starts = [_nearest_frame(_span(constraint)[0]) for constraint in self._constraints]
        board.rows["takes_over"][row] = min([PRESENT_STEP, *starts])
        roles["inserted"][logged : len(self._cast.ids)] = True
        steered = {self._ego}
        for constraint in self._constraints:
            agent = self._cast.index[constraint.agent]
            if constraint.lifecycle == Lifecycle.EXIT and agent == self._ego:
                raise Impossible(f"Agent {constraint.agent} is the ego, which cannot exit.")
            directs = constraint.action is not None or constraint.speed is not None
            if directs and agent < logged:
                steered.add(agent)
            elif directs or constraint.lifecycle == Lifecycle.ALIVE:
                roles["kept_until"][agent] = max(roles["kept_until"][agent], _span(constraint)[1])
        for agent in steered:
            roles["guided"][agent], roles["kept_until"][agent] = True, _FOREVER
            note_turns(self._stage.evidence, self._stage.scene, agent)

    def force_lifecycles(self, board: Board, row: int, first: int, last: int) -> None:
        """Those from step `first` to `last`, which ends a frame."""
        for constraint in self._constraints:
            if constraint.lifecycle is None or not first <= (step := _span(constraint)[0]) <= last:
                continue
            agent = self._cast.index[constraint.agent]
            if constraint.lifecycle == Lifecycle.EXIT:
                remove(board, row, agent, step)
            elif constraint.lifecycle == Lifecycle.ENTER and (spawn := constraint.spawn):
                if not board.roles["gone"][row, agent]:
                    speed_mps = max(spawn.speed_mps, 0.0) if spawn.category <= Category.BICYCLE else 0.0
                    place(board, row, agent, step, np.array(spawn.pose), speed_mps)
                    coast(board, row, agent, step, last)
            elif not board.valid[row, agent, step]:
                raise Impossible(f"Agent {constraint.agent} is absent at {constraint.start_s:g} s.")

    def command(self, board: Board, row: int, step: int, commands: np.ndarray, ego_is_pinned: bool) -> None:
        """Fills the row's commands (A,) for the frame that starts at that step."""
        for number, constraint in enumerate(self._constraints):
            (start, end), agent = _span(constraint), self._cast.index[constraint.agent]
            directs = constraint.action is not None or constraint.speed is not None
            if not directs or step < _nearest_frame(start) or (ego_is_pinned and agent == self._ego):
                continue
            if number not in self._begun and not self._begin(board, row, step, number):
                continue
            begun, command = self._begun[number], commands[agent]
            if constraint.speed is not None:
                shifted_end = max(end + _nearest_frame(start) - start, begun + 1)
                if step < shifted_end:
                    other = self._cast.index[str(constraint.other)] if constraint.speed in _ORDERS else -1
                    command_speed(command, constraint, other, 0, shifted_end - step)
            action = constraint.action
            if action is None or step >= max(end, begun + 1) or self._is_done(board, row, step, number):
                continue
            left_s = (end - step) * STEP_S
            if action == MetaAction.STATIONARY:
                # Told that the span is nearly over, the model would not finish stopping.
                command_action(command, action, step == begun, max(left_s - 1.0, 1.0))
                set_rate(command, constraint)
            else:
                command_action(command, action, step == begun, left_s)
                board.roles["guided"][row, agent] = False

    def _begin(self, board: Board, row: int, step: int, number: int) -> bool:
        constraint = self._constraints[number]
        (start, end), agent = _span(constraint), self._cast.index[constraint.agent]
        agents = board.agents[row]
        try:
            if not agents["present"][agent]:
                if start > step:
                    return False
                raise Impossible(f"is absent at {constraint.start_s:g} s")
            if constraint.speed is not None or constraint.action != MetaAction.STATIONARY:
                require_mobile(agents["category"][agent])
            if constraint.action in SHIFTS + TURNS:
                self._manoeuvres(agents, agent).plan(MetaAction(constraint.action), (end - step) * STEP_S)
            if constraint.speed in _ORDERS:
                other = self._cast.index[str(constraint.other)]
                if not agents["present"][other] or not self._may_meet(agents[agent], agents[other]):
                    raise NotYet(f"has no path that crosses that of {constraint.other}")
        except Impossible as problem:
            if may_retry(problem, step + FRAME_STEPS, start, end):
                return False
            raise Impossible(f"Agent {constraint.agent} {problem}.") from None
        self._begun[number] = step
        return True

    def _manoeuvres(self, agents: np.ndarray, agent: int) -> Manoeuvres:
        bodies = blank_agents(len(agents))
        for name in _BODY:
            bodies[name] = agents[name]
        lane = lane_of(agents[agent], self._stage.ways)
        return Manoeuvres(self._stage.scene.lanes, bodies, agent, lane, turns_across=False)

    def _may_meet(self, one: np.void, other: np.void) -> bool:
        """Whether any ways within their reach do."""
        ways, choices, lines = self._stage.ways, np.empty(CHOICES, CHOICE), []
        for me in (one, other):
            paths = [straight_path(pose_of(me))]
            for choice in choices[1 : find_choices(me, ways, choices)]:
                route = route_of(ways, choice["way"])
                paths.append(route[min(index_at(route, choice["arc_m"]), len(route) - 2) :])
            lines.append(shapely.MultiLineString([path[:: 3 if len(path) > 6 else 1, :2] for path in paths]))
        return bool(shapely.dwithin(*lines, _MEETING_M))

    def _is_done(self, board: Board, row: int, step: int, number: int) -> bool:
        constraint, begun = self._constraints[number], self._begun[number]
        action, agent = constraint.action, [self._cast.index[constraint.agent]]
        if number not in self._done and action in SHIFTS + TURNS and step >= begun + _SOONEST_DONE_STEPS:
            motion = (part[row, agent, : step + 1] for part in board[-3:])
            track = Tracks(("",), self._cast.categories[agent], self._cast.sizes_m[agent], *motion)
            labels = label_meta_actions(self._stage.scene.lanes, track, 0)[begun:]
            if (labels == int(action)).sum() >= FRAME_STEPS and labels[-1] not in (
                action,
                MetaAction.STATIONARY,
            ):
                self._done.add(number)
        return number in self._done
