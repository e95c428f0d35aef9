"""A scene cut at its present, so that no model can see the future."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hardmile.engine.scene.constraints import Constraint, Lifecycle, RolloutRequest
from hardmile.engine.scene.conventions import HISTORY_STEPS, STEP_S, keyed_rng
from hardmile.engine.scene.protocols import TrafficModel
from hardmile.engine.scene.scene import Scene
from hardmile.engine.scene.tracks import Category, Tracks

NOW = HISTORY_STEPS  # the present, in a rollout or in `Present.log`
HORIZON_S = 6.0
HORIZON_STEPS = round(HORIZON_S / STEP_S)
USUAL_STEP = 49  # the last that Argoverse 2 shows to a forecaster

_EARLIEST_STEP = 19
_CASES_APART_STEPS = 30
_ON_LANE_M = 1.5
_ON_LANE_RAD = 0.4
_DRIVING_MPS = 3.0


class Present:
    """`scene` ends at `step`. `log` is the truth from 1.5 s before to 6 s after, with those tracks first."""

    def __init__(self, whole: Scene, step: int) -> None:
        tracks = whole.tracks
        seen = tracks.valid[:, step - HISTORY_STEPS : step + 1].any(axis=1)
        known = tracks.take(np.flatnonzero(seen)).during(0, step + 1)
        ego = known.ids.index(tracks.ids[whole.ego])
        self.step = step
        self.scene = replace(whole, tracks=known, ego=ego, sensors=None)
        self.log = tracks.take(np.argsort(~seen, kind="stable")).during(step - NOW, NOW + 1 + HORIZON_STEPS)

    def vehicles(self) -> np.ndarray:
        tracks = self.scene.tracks
        return np.flatnonzero(tracks.valid[:, -1] & (tracks.categories == Category.VEHICLE))

    def drivers(self) -> list[int]:
        """Vehicles with a full history that are driving along a lane."""
        return [
            agent
            for agent in self.vehicles().tolist()
            if self.log.valid[agent, : NOW + 1].all()
            and self.speed_mps(agent) >= _DRIVING_MPS
            and self.lane_of(agent) is not None
        ]

    def speed_mps(self, agent: int) -> float:
        return float(np.hypot(*self.log.velocities[agent, NOW]))

    def lane_of(self, agent: int) -> int | None:
        return next(
            iter(self.scene.lanes.lanes_at(self.log.poses[agent, NOW], _ON_LANE_M, _ON_LANE_RAD)), None
        )

    def alive(self, agent: int, span_s: float) -> Constraint:
        return Constraint(self.log.ids[agent], 0.0, span_s, lifecycle=Lifecycle.ALIVE)

    def roll(
        self, model: TrafficModel, rows: Sequence[Sequence[Constraint]], span_s: float, seed: int
    ) -> list[Tracks | None]:
        """One rollout for each row of constraints, in one batch; None where it was refused."""
        if not rows:
            return []
        seeds = keyed_rng("evaluation", seed, self.scene.id, self.step).integers(2**31, size=len(rows))
        requests = [
            RolloutRequest(self.scene.ego, self.step, tuple(row), int(row_seed))
            for row, row_seed in zip(rows, seeds, strict=True)
        ]
        rollout = model.start(self.scene, requests)
        rollout.step(NOW + round(span_s / STEP_S))
        return [None if refusal else rollout.tracks(row) for row, refusal in enumerate(rollout.refusals)]

    def roll_freely(
        self, model: TrafficModel, rows: Sequence[Sequence[Constraint]], span_s: float, seed: int
    ) -> list[Tracks]:
        """For rows that no model has a reason to refuse."""
        rollouts = [tracks for tracks in self.roll(model, rows, span_s, seed) if tracks is not None]
        if len(rollouts) < len(rows):
            raise ValueError(
                f"{type(model).__name__} refused to carry on {self.scene.id} at step {self.step}."
            )
        return rollouts


def forecast_presents(scene: Scene) -> list[Present]:
    """Presents whose logged 6 s futures do not overlap."""
    last = scene.tracks.steps - 1 - HORIZON_STEPS
    steps = _with_ego(scene, range(min(USUAL_STEP, last), last + 1, HORIZON_STEPS))
    return [Present(scene, step) for step in steps]


def case_steps(scene: Scene, future_steps: int = 0) -> list[int]:
    """Presents 3 s apart, at which to look for situations."""
    return _with_ego(scene, range(_EARLIEST_STEP, scene.tracks.steps - future_steps, _CASES_APART_STEPS))


def _with_ego(scene: Scene, steps: range) -> list[int]:
    tracked = scene.tracks.valid[scene.ego]
    return [step for step in steps if step >= NOW and tracked[step - NOW : step + 1].all()]
