"""A rule-based simulation that takes constraints while it runs, so that a refusal costs nothing."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hardmile.engine.scene.constraints import Constraint, RolloutRequest
from hardmile.engine.scene.conventions import HISTORY_STEPS, STEP_S
from hardmile.engine.scene.scene import Scene
from hardmile.engine.town.timing import constraint
from hardmile.engine.traffic.logged import LoggedTraffic
from hardmile.engine.traffic.manoeuvres import Impossible
from hardmile.engine.traffic.simulation import _ACTION, _SPEED, Simulation


class LiveTraffic(Simulation):
    """`accepted` lists the meta-actions and speed intents that it has taken on, the cast's included."""

    def __init__(self, start: Scene, cast: Sequence[Constraint]) -> None:
        logged = LoggedTraffic(start)
        super().__init__(logged, logged.routes, RolloutRequest(start.ego, HISTORY_STEPS, tuple(cast)))
        self.accepted = [c for c in cast if c.lifecycle is None]
        self.ids, self.agents, self.has_lights = self._cast.ids, self._agents, len(start.lights.lanes) > 0

    @property
    def now(self) -> int:
        return self._step

    @property
    def routes(self) -> np.ndarray:
        return self._routes.points

    def ask(self, agent: int, span_s: float, **what: Any) -> bool:
        """Starts one meta-action or speed intent now, unless the model refuses it."""
        asked = constraint(self.ids[agent], self.now * STEP_S, self.now * STEP_S + span_s, **what)
        try:
            self._run(_SPEED if asked.action is None else _ACTION, asked)
        except Impossible:
            return False
        self.accepted.append(asked)
        return True

    def widen(self, number: int, first: int, last: int) -> None:
        """Makes an accepted constraint's span take in those steps."""
        asked = self.accepted[number]
        wider = constraint(
            asked.agent, min(asked.steps[0], first) * STEP_S, max(asked.steps[1], last) * STEP_S
        )
        self.accepted[number] = replace(asked, start_s=wider.start_s, end_s=wider.end_s)
