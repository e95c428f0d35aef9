"""Reads an edit back from the motion: when it begins to show, and whether it happened."""

import numpy as np

from hardmile.engine.scene.constraints import Constraint, Lifecycle, MetaAction, SpeedIntent
from hardmile.engine.scene.conventions import FUTURE_STEPS, HISTORY_STEPS, POSE_STRIDE, STEP_S
from hardmile.engine.scene.geometry import wrap_angle
from hardmile.engine.scene.lane_graph import LaneGraph
from hardmile.engine.scene.tracks import Tracks
from hardmile.engine.scene.visibility import in_view
from hardmile.engine.traffic import label_meta_actions

from .unit import Edit

_SHOWS_M = 0.3
_SHOWS_MPS = 0.7
_SHOWS_RAD = 0.04
_SHOWS_STEPS = 3
_HARD_BRAKE_MPS2 = 2.0
_SPEED_UP_MPS = 1.0
_SAME_SPOT_M = 2.0
_LENGTHWISE = (MetaAction.STATIONARY, MetaAction.KEEP_STRAIGHT)


class ReadBack:
    """`rollout` starts 1.5 s before the window's present, and `log` holds the same steps unedited."""

    def __init__(self, lanes: LaneGraph, log: Tracks, rollout: Tracks, ego: int, edit: Edit) -> None:
        self.lanes, self.log, self.rollout, self.ego, self.edit = lanes, log, rollout, ego, edit
        self._labels: dict[int, np.ndarray] = {}

    def first_present(self) -> int | None:
        """The earliest keyframe, not before the window's own, by which every part of the edit shows."""
        presents = range(HISTORY_STEPS, self.rollout.steps - FUTURE_STEPS, POSE_STRIDE)
        return next(
            (step for step in presents if all(self._shows(c, step) for c in self.edit.constraints)), None
        )

    def unmet(self) -> str | None:
        """Which constraint did not happen, if any."""
        for constraint in self.edit.constraints:
            for asked, happened in (
                (constraint.lifecycle, self._lived),
                (constraint.action, self._acted),
                (constraint.speed, self._paced),
            ):
                if asked is not None and not happened(constraint, self._index(constraint.agent)):
                    return f"{asked.name} of {constraint.agent} is not in the motion"
        return None

    def _index(self, agent: str) -> int:
        return self.rollout.ids.index(agent)

    def _actions(self, agent: int) -> np.ndarray:
        if agent not in self._labels:
            self._labels[agent] = label_meta_actions(self.lanes, self.rollout, agent)
        return self._labels[agent]

    def _shows(self, constraint: Constraint, present: int) -> bool:
        agent, start = self._index(constraint.agent), constraint.steps[0]
        if start > present - _SHOWS_STEPS and agent != self.ego:
            return False
        if constraint.lifecycle is Lifecycle.EXIT or agent == self.ego:
            return True  # an absence is plain to see, and the ego knows its own route and speed
        if not in_view(self.rollout, self.ego, agent, present):
            return False
        if constraint.action is None and constraint.speed is None:
            return True
        if agent < len(self.log) and not self._has_left_the_log(agent, present):
            return False
        speeds, headings = self.rollout.speeds(agent), self.rollout.poses[agent, :, 2]
        slowed_mps = speeds[start] - speeds[start : present + 1].min()
        if constraint.speed is SpeedIntent.SPEED_UP and speeds[present] - speeds[start] < _SHOWS_MPS:
            return False
        slows = constraint.speed in (SpeedIntent.HARD_BRAKE, SpeedIntent.YIELD_TO)
        if (slows or constraint.action is MetaAction.STATIONARY) and slowed_mps < min(
            _SHOWS_MPS, speeds[start]
        ):
            return False
        if constraint.action is None or constraint.action in _LENGTHWISE:
            return True
        begun = (self._actions(agent)[start : present - 1] == constraint.action).any()
        return bool(
            begun and np.abs(wrap_angle(headings[start : present + 1] - headings[start])).max() > _SHOWS_RAD
        )

    def _has_left_the_log(self, agent: int, step: int) -> bool:
        log, rollout = self.log, self.rollout
        return bool(
            not log.valid[agent, step]
            or np.hypot(*(rollout.poses[agent, step, :2] - log.poses[agent, step, :2])) > _SHOWS_M
            or np.hypot(*(rollout.velocities[agent, step] - log.velocities[agent, step])) > _SHOWS_MPS
        )

    def _lived(self, constraint: Constraint, agent: int) -> bool:
        (start, end), valid = constraint.steps, self.rollout.valid[agent]
        if constraint.lifecycle is Lifecycle.ENTER:
            return bool(valid[start : start + 1].any() and not valid[:start].any())
        return bool(
            not valid[start:].any()
            if constraint.lifecycle is Lifecycle.EXIT
            else valid[start : end + 1].all()
        )

    def _acted(self, constraint: Constraint, agent: int) -> bool:
        start, end = constraint.steps
        actions = self._actions(agent)[start : end + 1]
        actions = actions[actions >= 0]
        if constraint.action is MetaAction.STATIONARY:
            return bool(len(actions) and actions[-1] == MetaAction.STATIONARY)
        if constraint.action is MetaAction.KEEP_STRAIGHT:
            return bool(len(actions) and np.isin(actions, _LENGTHWISE).all())
        return bool((actions == constraint.action).sum() >= POSE_STRIDE)

    def _paced(self, constraint: Constraint, agent: int) -> bool:
        start, end = constraint.steps
        speeds = self.rollout.speeds(agent)[start : end + 1][self.rollout.valid[agent, start : end + 1]]
        if len(speeds) <= _SHOWS_STEPS:
            return False
        if constraint.speed is SpeedIntent.HARD_BRAKE:
            hardest_mps2 = (speeds[:-_SHOWS_STEPS] - speeds[_SHOWS_STEPS:]).max() / (_SHOWS_STEPS * STEP_S)
            return bool(hardest_mps2 >= min(_HARD_BRAKE_MPS2, 0.7 * (constraint.acceleration_mps2 or np.inf)))
        if constraint.speed is SpeedIntent.SPEED_UP:
            return bool(speeds.max() - speeds[0] >= _SPEED_UP_MPS)
        other = self._index(constraint.other or "")
        first, second = (agent, other) if constraint.speed is SpeedIntent.GO_BEFORE else (other, agent)
        return self._passes_first(first, second)

    def _passes_first(self, first: int, second: int) -> bool:
        """Whether `first` reaches the other's way before the other, or while the other waits short of it."""
        tracks = self.rollout
        steps_a, steps_b = np.flatnonzero(tracks.valid[first]), np.flatnonzero(tracks.valid[second])
        if not len(steps_a) or not len(steps_b):
            return False
        a, b = tracks.poses[first, steps_a, :2], tracks.poses[second, steps_b]
        # A waiting agent has not driven the rest of its way, so that is taken to be straight ahead.
        ahead = b[-1, :2] + np.outer(np.arange(1.0, 25.0), [np.cos(b[-1, 2]), np.sin(b[-1, 2])])
        way = np.vstack([b[:, :2], ahead])
        close = np.hypot(a[:, None, 0] - way[:, 0], a[:, None, 1] - way[:, 1]) < _SAME_SPOT_M
        if not close.any():
            return False
        arrival = close.any(axis=1).argmax()
        spot = close[arrival].argmax()
        return bool(spot >= len(steps_b) or steps_a[arrival] < steps_b[spot])
