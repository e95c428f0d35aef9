"""The rule-based traffic model. docs/traffic.md describes its behaviour."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from hardmile.engine.scene.constraints import RolloutRequest
from hardmile.engine.scene.scene import Scene
from hardmile.engine.scene.tracks import Tracks

from .cast import checked_pins, require_accepted
from .logged import LoggedTraffic
from .simulation import Simulation


class RuleRollout:
    """A `Rollout` whose rows are independent simulations. After `step(n)`, tracks hold n + 1 steps."""

    def __init__(self, rows: list[Simulation]) -> None:
        self._rows = rows

    @property
    def refusals(self) -> list[str | None]:
        return [row.refusal for row in self._rows]

    def step(self, steps: int = 1, ego: np.ndarray | None = None) -> None:
        ego = checked_pins(ego, len(self._rows), steps)
        for index, row in enumerate(self._rows):
            row.step(steps, None if ego is None else ego[index])

    def fork(self, rows: Sequence[int]) -> Self:
        return type(self)([self._rows[row].fork() for row in rows])

    def tracks(self, row: int) -> Tracks:
        require_accepted(row, self._rows[row].refusal)
        return self._rows[row].tracks()


class RuleTraffic:
    """A `TrafficModel` whose agents replay the log until they are constrained or disturbed.

    It draws no random numbers, so a request's seed has no effect.
    """

    def __init__(self) -> None:
        self._logged: LoggedTraffic | None = None

    def start(self, scene: Scene, requests: Sequence[RolloutRequest]) -> RuleRollout:
        logged = self._logged
        if logged is None or logged.scene is not scene:
            logged = self._logged = LoggedTraffic(scene)
        routes = logged.routes.copy()
        return RuleRollout([Simulation(logged, routes, request) for request in requests])
