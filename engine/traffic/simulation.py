"""One row of a rollout: its agents, and its constraints as they fall due."""

import bisect
import copy
from typing import NamedTuple, Self

import numpy as np

from hardmile.engine.scene.constraints import Constraint, Lifecycle, RolloutRequest, SpeedIntent
from hardmile.engine.scene.tracks import Tracks

from .cast import Cast
from .directing import Director
from .driving import advance, record, replay
from .logged import LoggedTraffic
from .manoeuvres import Impossible, NotYet, may_retry
from .routes import RouteTable
from .state import blank_agents

_RETRY_STEPS = 2
_FOREVER = 2**31
_NO_PINS = np.empty((0, 4))
_ENTRY, _STAY, _ACTION, _SPEED, _EXIT = range(5)  # the order of work within one step


class _Task(NamedTuple):
    step: int
    stage: int
    constraint: int


class Simulation:
    def __init__(self, logged: LoggedTraffic, routes: RouteTable, request: RolloutRequest) -> None:
        self.refusal: str | None = None
        self._logged, self._routes, self._request = logged, routes, request
        self._step = 0
        self._orders = np.empty((0, 4), np.int64)
        self._chunks: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        try:
            self._seat()
            self._tasks = sorted(
                task for index in range(len(request.constraints)) for task in self._tasks_of(index)
            )
        except Impossible as problem:
            self.refusal = str(problem)
            return
        chunk = self._new_chunk(1)
        self._run_due_tasks()
        record(self._agents, *chunk, 0)

    def fork(self) -> Self:
        twin = copy.copy(self)
        if self.refusal is None:
            twin._agents, twin._tasks, twin._chunks = self._agents.copy(), [*self._tasks], [*self._chunks]
        return twin

    def step(self, steps: int, pins: np.ndarray | None) -> None:
        if self.refusal is not None:
            return
        logged, ego = self._logged, self._request.ego
        if self._agents["pinned"][ego] and pins is None:
            self._director().release(ego)
        self._agents["pinned"][ego] = pins is not None
        chunk, done = self._new_chunk(steps), 0
        while done < steps and self.refusal is None:
            count = min(steps - done, self._tasks[0].step - self._step if self._tasks else steps)
            advance(
                self._agents,
                self._routes.points,
                logged.log,
                logged.brushes,
                logged.lights,
                self._orders,
                _NO_PINS if pins is None else pins,
                *chunk,
                self._request.first_step + self._step,
                done,
                done + count,
            )
            done, self._step = done + count, self._step + count
            if self._run_due_tasks():
                record(self._agents, *chunk, done - 1)

    def tracks(self) -> Tracks:
        poses, velocities, valid = (
            np.concatenate(parts, axis=1) for parts in zip(*self._chunks, strict=True)
        )
        return Tracks(self._cast.ids, self._cast.categories, self._cast.sizes_m, poses, velocities, valid)

    def _new_chunk(self, steps: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        shape = (len(self._agents), steps)
        self._chunks.append((np.empty((*shape, 3)), np.empty((*shape, 2)), np.empty(shape, bool)))
        return self._chunks[-1]

    def _seat(self) -> None:
        """Puts every agent where it is at the first step."""
        logged, request = self._logged, self._request
        self._cast = cast = Cast(logged.scene.tracks, request)
        self._agents = agents = blank_agents(len(cast.ids))
        agents[: len(logged.agents)] = logged.agents
        agents["length_m"], agents["width_m"] = cast.sizes_m[:, :2].T
        agents["category"] = cast.categories
        agents["alive_until"][request.ego] = _FOREVER
        replay(agents, logged.log[request.first_step])

    def _tasks_of(self, index: int) -> list[_Task]:
        constraint = self._request.constraints[index]
        stages = {
            _ENTRY: constraint.lifecycle == Lifecycle.ENTER,
            _STAY: constraint.lifecycle == Lifecycle.ALIVE,
            _ACTION: constraint.action is not None,
            _SPEED: constraint.speed is not None,
            _EXIT: constraint.lifecycle == Lifecycle.EXIT,
        }
        return [_Task(max(constraint.steps[0], 0), stage, index) for stage, asked in stages.items() if asked]

    def _director(self) -> Director:
        return Director(
            self._logged.scene.lanes, self._routes, self._agents, self._request.first_step + self._step
        )

    def _run_due_tasks(self) -> bool:
        ran = False
        while self.refusal is None and self._tasks and self._tasks[0].step <= self._step:
            task, ran = self._tasks.pop(0), True
            constraint = self._request.constraints[task.constraint]
            try:
                self._run(task.stage, constraint)
            except Impossible as problem:
                if may_retry(problem, self._step + _RETRY_STEPS, *constraint.steps):
                    bisect.insort(self._tasks, task._replace(step=self._step + _RETRY_STEPS))
                else:
                    self.refusal = f"Agent {constraint.agent} {problem}."
        return ran

    def _run(self, stage: int, constraint: Constraint) -> None:
        director, agent = self._director(), self._cast.index[constraint.agent]
        me = self._agents[agent]
        until = min(self._request.first_step + constraint.steps[1], _FOREVER)
        if stage == _ENTRY:
            assert constraint.spawn is not None
            director.enter(agent, constraint.spawn)
        elif stage == _EXIT:
            if agent == self._request.ego:
                raise Impossible("is the ego, which cannot exit")
            me["present"], me["gone"] = False, True
        elif not me["present"]:
            raise Impossible(f"is absent at {constraint.start_s:g} s")
        elif stage == _STAY:
            director.keep_alive(agent, until)
        elif constraint.action is not None and stage == _ACTION:
            director.act(agent, constraint.action, until, constraint.acceleration_mps2)
        elif constraint.speed == SpeedIntent.HARD_BRAKE:
            director.brake(agent, until, constraint.acceleration_mps2)
        elif constraint.speed == SpeedIntent.SPEED_UP:
            director.speed_up(agent, until, constraint.acceleration_mps2)
        else:
            other = self._cast.index[str(constraint.other)]
            goes_first = constraint.speed == SpeedIntent.GO_BEFORE
            if not director.prepare_to_pass(agent, other, goes_first):
                # An entry or a manoeuvre that is still to come may yet make the paths cross.
                pair = (constraint.agent, constraint.other)
                changes = any(
                    t.stage <= _ACTION and self._request.constraints[t.constraint].agent in pair
                    for t in self._tasks
                )
                problem = NotYet if changes or not self._agents["present"][other] else Impossible
                raise problem(f"has no path that crosses that of {constraint.other}")
            order = (agent, other) if goes_first else (other, agent)
            self._orders = np.append(self._orders, [(*order, until, agent)], axis=0)
