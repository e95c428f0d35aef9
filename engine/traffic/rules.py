"""The rule-based traffic model. docs/traffic.md describes its behaviour."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from hardmile.engine.scene.constraints import RolloutRequest
from hardmile.engine.scene.scene import Scene
from hardmile.engine.scene.tracks import Tracks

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
        if ego is not None:
            ego = np.array(ego, np.float64, order="C")
            if ego.shape != (len(self._rows), steps, 4):
                raise ValueError(f"ego has shape {ego.shape}; pass {(len(self._rows), steps, 4)}.")
            if not np.isfinite(ego).all():
                raise ValueError("ego holds NaN or infinity; pass finite states, for refused rows too.")
        for index, row in enumerate(self._rows):
            row.step(steps, None if ego is None else ego[index])

    def fork(self, rows: Sequence[int]) -> Self:
        return type(self)([self._rows[row].fork() for row in rows])

    def tracks(self, row: int) -> Tracks:
        if (refusal := self._rows[row].refusal) is not None:
            raise ValueError(f"Row {row} was refused, so check `refusals` before reading it. {refusal}")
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
