"""Training sequences: an agent drives its logged tokens with noise, and each label leads back to the log."""

import math
from typing import NamedTuple

import numpy as np

from hardmile.engine.scene.compiled import kernel
from hardmile.engine.scene.constraints import MetaAction
from hardmile.engine.scene.tracks import Category
from hardmile.engine.traffic.state import Record

from .agents import FREE, follow_track, forward_motion, move, take_action, take_way
from .choices import CHOICE, CHOICES, find_choices, guess_way, lane_of
from .features import LIFE, NEAR_SEGMENTS, observe
from .hindsight import aim_taken, choice_taken, lay_trail
from .neighbours import COURSE, NEIGHBOURS, SIGHTING, clip, plot_course
from .population import Moment, cast_shadows, describe_life
from .segments import Segments
from .tokens import ACCELERATIONS_MPS2, AIMS_M, EXITS, FRAME_S, FRAME_STEPS, UNKNOWN_ACTION
from .ways import Ways

NO_LABEL = -100  # torch's ignored index
_TRAIL_POINTS = 40

# Columns of a frame's tokens. The four labels may be NO_LABEL; the tokens given to later stages never are.
KNOWN, LIFECYCLE, ACTION, WAY, ACCELERATION, AIM, GIVEN_ACTION, GIVEN_WAY, GIVEN_ACCELERATION = range(9)
NEIGHBOUR_ACTIONS = slice(9, 9 + NEIGHBOURS)
SEGMENTS = slice(9 + NEIGHBOURS, 9 + NEIGHBOURS + NEAR_SEGMENTS)
TOKEN_COLUMNS = SEGMENTS.stop
_FIRST_NEIGHBOUR, _FIRST_SEGMENT = NEIGHBOUR_ACTIONS.start, SEGMENTS.start


class Log(NamedTuple):
    """A agents over T steps, with F frames."""

    poses: np.ndarray
    velocities: np.ndarray
    valid: np.ndarray
    sizes_m: np.ndarray
    labels: np.ndarray  # (A, T) meta-actions
    exits: np.ndarray  # (F, A) bool: it is gone before the next frame
    steps: np.ndarray  # (F,)
    commands: np.ndarray  # (F, A)
    botched: np.ndarray  # (F, A)
    lights: np.ndarray  # (F, L)
    censuses: np.ndarray  # (F, 2)
    ego: int


@kernel
def moment_of(log: Log, frame: int) -> Moment:
    step = log.steps[frame]
    poses, velocities = log.poses[:, step].copy(), log.velocities[:, step].copy()
    count, entries_per_s = log.censuses[frame]
    return Moment(poses, velocities, log.valid[:, step].copy(), log.sizes_m, log.ego, count, entries_per_s)


@kernel
def _action_at(log: Log, frame: int, agent: int) -> int:
    forced, after = log.commands[frame, agent].action, log.steps[frame] + FRAME_STEPS
    if forced >= 0:
        return forced
    return (
        log.labels[agent, after] if after < log.valid.shape[1] and log.valid[agent, after] else UNKNOWN_ACTION
    )


@kernel
def _label_way(me: Record, log: Log, ways: Ways, frame: int, agent: int, choices: np.ndarray) -> int:
    """Puts the agent on the way that its log takes, and returns that choice, or -1 if it is unknown."""
    trail = np.empty((_TRAIL_POINTS, 4))
    points = lay_trail(log.poses[agent], log.labels[agent], log.steps[frame], trail)
    taken = -1
    if points:
        taken = choice_taken(ways, choices, trail[:points], log.commands[frame, agent].action)
        take_way(me, ways, choices[taken].way, choices[taken].arc_m)
    return taken


@kernel
def replay(log: Log, ways: Ways, agents: np.ndarray, told: bool) -> np.ndarray:
    """(F, A): every agent at every frame. If `told`, as if the model drove it; else from its poses."""
    states, choices = np.empty((len(log.steps), len(agents)), agents.dtype), np.empty(CHOICES, CHOICE)
    for a in range(len(agents)):
        me = agents[a]
        for frame, step in enumerate(log.steps):
            follow_track(me, ways, log.poses[a], log.velocities[a], log.valid[a], step)
            if me.present and (not told or me.frames == 1):
                guess_way(me, ways, choices)
            command = log.commands[frame, a]
            if command.action >= 0 and (told or command.begins):
                take_action(me, command.action, command.begins)
            states[frame, a] = me
            if me.present and told:
                take_action(me, _action_at(log, frame, a), False)
                _label_way(me, log, ways, frame, a, choices[: find_choices(me, ways, choices)])
                me.aim_m = aim_taken(me, ways, log.poses[a], log.valid[a], step) if me.speed else me.offset_m
    return states


@kernel
def _displace(me: Record, ways: Ways, told: bool, rng: np.random.Generator) -> None:
    if me.speed > 1.0:
        left_m = rng.normal(0.0, 0.2) if told else 0.0
        me.x, me.y = me.x - left_m * me.sin, me.y + left_m * me.cos
        me.heading += rng.normal(0.0, 0.25 / (me.speed + 4.0))
        me.cos, me.sin = math.cos(me.heading), math.sin(me.heading)
        me.speed *= 1.0 + rng.normal(0.0, 0.03)
        take_way(me, ways, me.way, me.arc_m)


@kernel
def _forget_branch(me: Record, ways: Ways, rng: np.random.Generator) -> None:
    """The log's way already holds the turn that a command asks for, and the model has to learn to find it."""
    if me.way != FREE:
        lane = ways.lanes[lane_of(me, ways)]
        if ways.chains[me.way, 0] == lane_of(me, ways):
            take_way(
                me, ways, lane.first_way + int(rng.random() * (lane.stop_way - lane.first_way)), me.arc_m
            )


@kernel
def _acceleration_back(me: Record, log: Log, agent: int, step: int) -> float:
    """The log's acceleration, with a pull towards its speed and place."""
    pose, after = log.poses[agent, step], step + FRAME_STEPS
    now_mps = forward_motion(me.category, pose, log.velocities[agent, step])[1]
    next_mps = forward_motion(me.category, log.poses[agent, after], log.velocities[agent, after])[1]
    if next_mps < 0.1:
        return -min(max(me.speed / 0.4, 0.6), now_mps / 0.4 + 2.0)
    behind_m = (pose[0] - me.x) * me.cos + (pose[1] - me.y) * me.sin
    return (next_mps - now_mps) / FRAME_S + 0.7 * (now_mps - me.speed) + clip(0.25 * behind_m, 0.5)


@kernel
def roll_sequences(
    log: Log,
    ways: Ways,
    segments: Segments,
    told: np.ndarray,
    guessed: np.ndarray,
    sequences: np.ndarray,
    rng: np.random.Generator,
    rows: np.ndarray,
    tokens: np.ndarray,
) -> None:
    """Fills zeroed rows and their tokens for sequences (S, 3) of agent, first frame and stop frame."""
    frames, count = told.shape
    seen, courses = told.copy(), np.empty((frames, count), COURSE)
    actions = np.full((frames, count), UNKNOWN_ACTION)
    for a in range(count):
        undriven = rng.random() < 0.25 and not (log.commands[:, a]["action"] >= 0).any()
        for frame in range(frames):
            if undriven:
                seen[frame, a] = guessed[frame, a]
            if seen[frame, a].present:
                plot_course(seen[frame, a], ways, log.lights[frame], courses[frame, a])
                if log.exits[frame, a] or not undriven:
                    actions[frame, a] = EXITS if log.exits[frame, a] else _action_at(log, frame, a)
    # No comprehension here: Numba then drops stores through views that were unpacked from a tuple.
    moments, shadows = [], []
    for frame in range(frames):
        moments.append(moment_of(log, frame))
        shadows.append(cast_shadows(moments[frame]))

    own, own_course = np.empty(1, told.dtype), np.empty(1, COURSE)
    choices, sightings = np.empty(CHOICES, CHOICE), np.empty(NEIGHBOURS + 1, SIGHTING)
    neighbours, near = np.empty(NEIGHBOURS, np.int64), np.empty(NEAR_SEGMENTS, np.int64)
    poses, velocities, row = np.empty((FRAME_STEPS, 3)), np.empty((FRAME_STEPS, 2)), 0
    for a, first, stop in sequences:
        command = log.commands[first, a]
        warm, noisy = rng.random() < 0.6 or (command.action >= 0 and not command.begins), rng.random() < 0.6
        own[0] = told[first, a] if warm else guessed[first, a]
        me, course = own[0], own_course[0]
        if noisy:
            _displace(me, ways, warm, rng)
        for frame in range(first, stop):
            step, command, out, lights = (
                log.steps[frame],
                log.commands[frame, a],
                tokens[row],
                log.lights[frame],
            )
            if command.action >= 0:
                take_action(me, command.action, command.begins)
                steers = MetaAction.TURN_LEFT.value <= command.action <= MetaAction.U_TURN_RIGHT.value
                if (steers or command.action == MetaAction.KEEP_STRAIGHT.value) and (
                    command.begins or rng.random() < 0.2
                ):
                    _forget_branch(me, ways, rng)
            plot_course(me, ways, lights, course)
            others = seen[frame], courses[frame], log.commands[frame]
            found = observe(
                me,
                course,
                a,
                *others,
                ways,
                segments,
                lights,
                sightings,
                rows[row],
                choices,
                neighbours,
                near,
            )
            describe_life(moments[frame], shadows[frame], a, me.frames, rows[row, LIFE:])
            row += 1
            out[:GIVEN_ACTION] = NO_LABEL
            out[KNOWN], out[LIFECYCLE] = frame - first, NO_LABEL if a == log.ego else log.exits[frame, a]
            for k in range(NEIGHBOURS):
                out[_FIRST_NEIGHBOUR + k] = (
                    actions[frame, neighbours[k]] if neighbours[k] >= 0 else UNKNOWN_ACTION
                )
            for k in range(NEAR_SEGMENTS):
                out[_FIRST_SEGMENT + k] = max(near[k], 0)
            if not log.valid[a, step + FRAME_STEPS] or me.category > Category.BICYCLE.value:
                follow_track(me, ways, log.poses[a], log.velocities[a], log.valid[a], step + FRAME_STEPS)
                continue

            action = _action_at(log, frame, a)
            take_action(me, action, False)
            taken = _label_way(me, log, ways, frame, a, choices[:found])
            wanted = _acceleration_back(me, log, a, step)
            acceleration = np.abs(ACCELERATIONS_MPS2 - wanted).argmin()
            aim = np.abs(AIMS_M - aim_taken(me, ways, log.poses[a], log.valid[a], step)).argmin()
            out[GIVEN_ACTION], out[GIVEN_WAY], out[GIVEN_ACCELERATION] = action, max(taken, 0), acceleration
            if not log.botched[frame, a]:
                out[ACTION] = action if command.action < 0 else NO_LABEL
                if taken >= 0:
                    out[WAY], out[ACCELERATION] = taken, acceleration
                    out[AIM] = aim if me.speed > 0.1 or wanted > 0.0 else NO_LABEL
            pedal, aim_m = ACCELERATIONS_MPS2[acceleration], AIMS_M[aim]
            if noisy and me.speed > 0.5:
                luck = rng.random()
                pedal = (
                    me.acceleration if luck < 0.06 else pedal + (rng.normal(0.0, 0.35) if luck < 0.3 else 0.0)
                )
                aim_m += rng.normal(0.0, 0.12) if rng.random() < 0.3 else 0.0
            move(me, ways, pedal, aim_m, poses, velocities)
