"""Futures to compare a model's with."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hardmile.engine.scene.constraints import Constraint, MetaAction, SpeedIntent
from hardmile.engine.scene.conventions import STEP_S
from hardmile.engine.scene.tracks import Tracks
from hardmile.engine.traffic import RuleTraffic

from .present import HORIZON_S, HORIZON_STEPS, NOW, Present

FAN_MPS2 = (0.0, 0.4, -0.4, 1.0, -1.0, -2.0)
_TURNS = {-1.0: MetaAction.TURN_LEFT, -2.0: MetaAction.TURN_RIGHT}
_TURNED_RAD = 0.3


def straight_on(present: Present, acceleration_mps2: float) -> Tracks:
    """Every agent keeps its direction of travel, and does not reverse."""
    past = present.log.take(np.arange(len(present.scene.tracks))).during(0, NOW + 1)
    future = past.during(0, present.log.steps)
    speeds = np.hypot(*past.velocities[:, NOW].T)
    headings = past.poses[:, NOW, 2]
    # The velocity of an agent that barely moves points anywhere.
    courses = np.where(speeds > 0.5, np.arctan2(*past.velocities[:, NOW, ::-1].T), headings)
    directions = np.column_stack([np.cos(courses), np.sin(courses)])[:, None]
    profile = np.maximum(speeds[:, None] + acceleration_mps2 * STEP_S * np.arange(HORIZON_STEPS + 1), 0.0)
    travel_m = np.cumsum(profile[:, 1:] + profile[:, :-1], axis=1) * STEP_S / 2
    future.poses[:, NOW:] = past.poses[:, NOW, None]
    future.poses[:, NOW + 1 :, :2] += travel_m[..., None] * directions
    future.velocities[:, NOW + 1 :] = profile[:, 1:, None] * directions
    future.valid[:, NOW:] = past.valid[:, NOW, None]
    return future


def varied_rules(present: Present, agents: Sequence[int]) -> list[list[Constraint]]:
    """Six rows of constraints, as the rules draw no random numbers: the fan's accelerations along the lanes.

    A vehicle that can begin a left or a right turn takes it in place of one of the two hardest brakings.
    """
    rows: list[list[Constraint]] = [[]]
    for rate_mps2 in FAN_MPS2[1:]:
        plain = [Constraint(present.log.ids[agent], 0.0, HORIZON_S) for agent in agents]
        intent = SpeedIntent.SPEED_UP if rate_mps2 > 0 else SpeedIntent.HARD_BRAKE
        row = [replace(span, speed=intent, acceleration_mps2=abs(rate_mps2)) for span in plain]
        if rate_mps2 in _TURNS:
            turns = [replace(span, action=_TURNS[rate_mps2]) for span in plain]
            tried = present.roll(RuleTraffic(), [[turn] for turn in turns], HORIZON_S, seed=0)
            for k, (agent, tracks) in enumerate(zip(agents, tried, strict=True)):
                if tracks is not None and np.ptp(np.unwrap(tracks.poses[agent, NOW:, 2])) > _TURNED_RAD:
                    row[k] = turns[k]
        rows.append(row)
    return rows
