"""Who takes part in a rollout, and the checks of a request that every traffic model makes."""

import math

import numpy as np

from hardmile.engine.scene.constraints import Constraint, Lifecycle, RolloutRequest, Spawn, SpeedIntent
from hardmile.engine.scene.conventions import EGO_HEIGHT_M, EGO_LENGTH_M, EGO_WIDTH_M
from hardmile.engine.scene.tracks import Tracks

from .manoeuvres import Impossible


class Cast:
    """The scene's agents, and then those that enter. Raises `Impossible` with a whole sentence."""

    def __init__(self, tracks: Tracks, request: RolloutRequest) -> None:
        ego = request.ego
        if not (0 <= ego < len(tracks) and 0 <= request.first_step < tracks.steps):
            raise Impossible(f"The scene has no track {ego} at step {request.first_step} to be the ego.")
        if not tracks.valid[ego, request.first_step]:
            raise Impossible(f"The ego, {tracks.ids[ego]}, is absent at the rollout's first step.")
        spawns = _spawns(tracks, request)
        entering = [name for name in dict.fromkeys(c.agent for c in request.constraints) if name in spawns]
        self.ids = (*tracks.ids, *entering)
        self.index = {name: agent for agent, name in enumerate(self.ids)}
        self.categories = np.append(
            tracks.categories, np.array([spawns[name].category for name in entering], np.uint8)
        )
        self.sizes_m = np.concatenate(
            [tracks.sizes_m, np.reshape([spawns[name].size_m for name in entering], (-1, 3))]
        )
        self.sizes_m[ego] = EGO_LENGTH_M, EGO_WIDTH_M, EGO_HEIGHT_M
        for constraint in request.constraints:
            self._check(constraint)

    def _check(self, constraint: Constraint) -> None:
        name, rate = constraint.agent, constraint.acceleration_mps2
        if name not in self.index:
            raise Impossible(f"The scene has no agent {name}.")
        if not (
            math.isfinite(constraint.start_s + constraint.end_s) and constraint.start_s <= constraint.end_s
        ):
            raise Impossible(f"Agent {name} has a span from {constraint.start_s} to {constraint.end_s} s.")
        if rate is not None and not rate > 0:
            raise Impossible(f"Agent {name} needs a positive acceleration, not {rate}.")
        if constraint.speed in (SpeedIntent.YIELD_TO, SpeedIntent.GO_BEFORE) and (
            constraint.other not in self.index or constraint.other == name
        ):
            raise Impossible(f"The scene has no other agent {constraint.other} for {name} to pass.")


def _spawns(tracks: Tracks, request: RolloutRequest) -> dict[str, Spawn]:
    spawns, taken = {}, set(tracks.ids)
    for constraint in request.constraints:
        if constraint.lifecycle == Lifecycle.ENTER:
            if constraint.agent in taken or constraint.agent in spawns:
                raise Impossible(f"Agent {constraint.agent} cannot enter: that id is already in use.")
            spawn = constraint.spawn
            if spawn is None or not all(map(math.isfinite, (*spawn.pose, spawn.speed_mps, *spawn.size_m))):
                raise Impossible(f"Agent {constraint.agent} needs a spawn with finite values to enter.")
            spawns[constraint.agent] = spawn
    return spawns


def checked_pins(ego: np.ndarray | None, rows: int, steps: int) -> np.ndarray | None:
    """The `ego` argument of `Rollout.step`."""
    if ego is None:
        return None
    ego = np.array(ego, np.float64, order="C")
    if ego.shape != (rows, steps, 4):
        raise ValueError(f"ego has shape {ego.shape}; pass {(rows, steps, 4)}.")
    if not np.isfinite(ego).all():
        raise ValueError("ego holds NaN or infinity; pass finite states, for refused rows too.")
    return ego


def require_accepted(row: int, refusal: str | None) -> None:
    if refusal is not None:
        raise ValueError(f"Row {row} was refused, so check `refusals` before reading it. {refusal}")
