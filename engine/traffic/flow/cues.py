"""A training scene's control tokens: the constraints behind its motion, and some made up in hindsight."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from hardmile.engine.scene.constraints import Constraint, MetaAction, SpeedIntent
from hardmile.engine.scene.conventions import STEP_S
from hardmile.engine.scene.geometry import invert, transform
from hardmile.engine.scene.scene import Scene

from .agents import NO_COMMAND
from .commands import SHIFTS, TURNS, command_action, command_speed, set_rate
from .tokens import FRAME_STEPS

# How often a constraint is shown. The rest pass for the drivers' own ideas, and teach free sampling.
_SHOWN = {
    **dict.fromkeys(MetaAction, 0.9),
    **dict.fromkeys((MetaAction.TURN_LEFT, MetaAction.TURN_RIGHT, MetaAction.KEEP_STRAIGHT), 0.55),
    MetaAction.STATIONARY: 0.97,
}
_MADE_UP_SHARE = 0.35
_LONG_WAIT_STEPS = 30
_QUEUE_M = 14.0


class Cues:
    """For frames at `steps` (F,): each agent's commands (F, A), and where its motion is not to be copied."""

    def __init__(self, scene: Scene, labels: np.ndarray, steps: np.ndarray, rng: np.random.Generator) -> None:
        tracks, self._has_lights = scene.tracks, bool(len(scene.lights.lanes))
        self._tracks, self._labels, self._steps, self._rng = tracks, labels, steps, rng
        self.commands = np.full((len(steps), len(tracks)), NO_COMMAND)
        self.botched = np.zeros(self.commands.shape, bool)

    def show(self, constraints: Sequence[Constraint]) -> None:
        index = {name: agent for agent, name in enumerate(self._tracks.ids)}
        for constraint in constraints:
            agent, (start, end) = index[constraint.agent], constraint.steps
            if constraint.action is not None and self._rng.random() < _SHOWN[constraint.action]:
                frames = self._act(agent, constraint.action, start, end)
                if constraint.action is MetaAction.STATIONARY:
                    for frame in frames:
                        set_rate(self.commands[frame, agent], constraint)
            if constraint.speed is not None:
                ordered = constraint.speed in (SpeedIntent.YIELD_TO, SpeedIntent.GO_BEFORE)
                other = index[str(constraint.other)] if ordered else -1
                for frame in self._frames(start, end):
                    step = int(self._steps[frame])
                    command_speed(self.commands[frame, agent], constraint, other, start - step, end - step)

    def make_up(self) -> None:
        """Asks some agents that have no commands for what they went on to do."""
        free = (self.commands["action"] < 0).all(axis=0) & (self._labels > MetaAction.STATIONARY).any(axis=1)
        for agent in np.flatnonzero(free & (self._rng.random(len(free)) < _MADE_UP_SHARE)).tolist():
            labels, since = self._labels[agent], 0
            lateral = np.where(np.isin(labels, SHIFTS + TURNS), labels, -1)
            bounds = np.flatnonzero(np.diff(lateral, prepend=-1, append=-1)).tolist()
            for first, stop in pairwise(bounds):
                if lateral[first] >= 0:
                    walks = self._tracks.sizes_m[agent, 0] < 1.2
                    notice = self._rng.integers(3, 80) if lateral[first] in TURNS and not walks else 3
                    self._act(agent, MetaAction(lateral[first]), max(first - notice, since), stop + 5)
                    since = stop + 10
            if not bounds:
                self._act(
                    agent, MetaAction.KEEP_STRAIGHT, int(self._rng.integers(-100, 60)), len(labels) + 50
                )

    def _frames(self, start: int, end: int) -> list[int]:
        return np.flatnonzero((self._steps + FRAME_STEPS > start) & (self._steps < end)).tolist()

    def _act(self, agent: int, action: MetaAction, start: int, end: int) -> list[int]:
        """As in a rollout, a manoeuvre's command lasts until a little after the labeller sees it end."""
        labels, last = self._labels[agent], end
        if action in SHIFTS + TURNS:
            seen = max(start, 0) + np.flatnonzero(labels[max(start, 0) : end + 30] == action)
            if len(seen):
                last = min(end, int(seen[-1]) + int(self._rng.integers(1, 9)))
            elif action in SHIFTS:
                self.botched[self._frames(start, end), agent] = True
                return []
        if action is not MetaAction.STATIONARY and not self._has_lights:
            start = self._after_unexplained_waits(agent, start, last)
        frames = self._frames(start + 2, last)
        for frame in frames:
            step = int(self._steps[frame])
            command_action(self.commands[frame, agent], action, step < start + 3, (end - step) * STEP_S)
        return frames

    def _after_unexplained_waits(self, agent: int, start: int, end: int) -> int:
        """A command shown before a wait at a light that the log lacks would teach stopping for nothing."""
        standing = np.diff(self._labels[agent] == MetaAction.STATIONARY, prepend=False, append=False)
        for first, stop in np.flatnonzero(standing).reshape(-1, 2)[::-1].tolist():
            if stop > start and first < end and stop - first > _LONG_WAIT_STEPS:
                poses = self._tracks.poses[:, first]
                ahead_m, left_m = transform(invert(poses[agent]), poses[self._tracks.valid[:, first], :2]).T
                if not ((ahead_m > 1.0) & (ahead_m < _QUEUE_M) & (abs(left_m) < 1.8)).any():
                    return max(stop - 2 * FRAME_STEPS, start)
        return start
