"""One frame of every driven agent: lifecycles, then meta-actions, then states (equations 19 to 21)."""

from typing import NamedTuple

import numpy as np
import torch

from hardmile.engine.scene.compiled import kernel
from hardmile.engine.scene.constraints import MetaAction
from hardmile.engine.scene.tracks import Category

from .agents import move, take_action, take_way
from .board import Board, coast, moment_on, remove
from .choices import CHOICE, CHOICES
from .features import FEATURES, LIFE, NEAR_SEGMENTS, observe
from .neighbours import COURSE, NEIGHBOURS, SIGHTING, plot_course
from .network import FlowNetwork
from .population import cast_shadows, describe_life
from .presence import settle_exits
from .segments import Segments
from .stage import Stage
from .tokens import ACCELERATIONS_MPS2, AIMS_M, EXITS, FRAME_STEPS, UNKNOWN_ACTION, draw, noise_keys
from .ways import Ways


class Sampling(NamedTuple):
    head: int
    temperature: float
    floor: float  # tokens less likely than this share of the likeliest are never drawn


LIFECYCLE = Sampling(0, 1.0, 0.0)
ACTION = Sampling(1, 1.0, 0.004)
WAY = Sampling(2, 1.0, 0.05)
ACCELERATION = Sampling(3, 1.0, 0.03)
AIM = Sampling(4, 0.5, 0.05)


class Sights(NamedTuple):
    """Of N agents."""

    rows: np.ndarray
    choices: np.ndarray
    neighbours: np.ndarray
    segments: np.ndarray


class Decoder:
    """The network with one scene's map, encoded once."""

    def __init__(self, network: FlowNetwork, stage: Stage, device: torch.device) -> None:
        self.network, self.stage, self._device = network, stage, device
        with torch.inference_mode():
            # The extra row serves the empty slots, whose index is -1.
            self.map_codes = network.map_encoder(self.tensor(np.pad(stage.segments.shapes, ((0, 1), (0, 0)))))

    def tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array).to(self._device)

    @torch.inference_mode()
    def decode(self, board: Board, commands: np.ndarray, driven: np.ndarray, step: int) -> None:
        """Writes the coming frame of the `driven` (B, A) agents."""
        network, stage, own = self.network, self.stage, np.nonzero(driven)
        rows, agents = map(np.ascontiguousarray, own)
        seen = _look(board, commands, stage.ways, stage.segments, stage.lights, rows, agents, step)
        keys = noise_keys(board.rows["seed"][rows], agents, step)

        def sample(logits: torch.Tensor, how: Sampling) -> np.ndarray:
            return draw(logits.cpu().contiguous().numpy(), keys, *how)

        past = board.cache[own]
        at, new = network.read(
            self.tensor(seen.rows[:, None]),
            self.map_codes[self.tensor(seen.segments[:, None])],
            self.tensor(board.roles["known"][own][:, None]),
            self.tensor(past),
        )
        board.cache[own] = np.concatenate([past[:, 1:], new.cpu().numpy()], axis=1)
        board.roles["known"][own] += 1

        exits = sample(network.lifecycle(at), LIFECYCLE).astype(bool)
        settle_exits(board, stage.evidence, stage.ways, rows, agents, exits, step)
        tokens = np.full(
            (driven.shape[0], driven.shape[1] + 1), UNKNOWN_ACTION
        )  # the last is an empty slot's
        tokens[rows[exits], agents[exits]] = EXITS

        at, logits = network.action(at, self.tensor(tokens[rows[:, None], seen.neighbours] == EXITS))
        actions, forced = sample(logits, ACTION), commands["action"][own]
        actions = np.where(forced >= 0, forced, actions)
        actions[board.agents["category"][own] > Category.BICYCLE.value] = MetaAction.STATIONARY
        tokens[own] = np.where(exits, EXITS, actions)

        at, logits = network.way(
            at, self.tensor(actions), self.tensor(tokens[rows[:, None], seen.neighbours])
        )
        ways = sample(logits, WAY)
        at, logits = network.acceleration(at, self.tensor(ways))
        accelerations = sample(logits, ACCELERATION)
        aims = sample(network.aim(at, self.tensor(accelerations)), AIM)
        chosen = seen.choices[np.arange(len(ways)), ways]
        _drive(board, stage.ways, rows, agents, exits, actions, chosen, accelerations, aims, step)


@kernel
def _look(
    board: Board,
    commands: np.ndarray,
    ways: Ways,
    segments: Segments,
    lights: np.ndarray,
    rows: np.ndarray,
    agents: np.ndarray,
    step: int,
) -> Sights:
    count, n = len(rows), 0
    features, choices = np.zeros((count, FEATURES), np.float32), np.empty((count, CHOICES), CHOICE)
    neighbours, near = np.empty((count, NEIGHBOURS), np.int64), np.empty((count, NEAR_SEGMENTS), np.int64)
    courses, sightings = np.empty(board.agents.shape[1], COURSE), np.empty(NEIGHBOURS + 1, SIGHTING)
    while n < count:
        b = rows[n]
        everyone = board.agents[b, : board.rows[b].agents]
        lit = lights[min(step + board.rows[b].to_scene, len(lights) - 1)]
        for a in range(len(everyone)):
            if everyone[a].present:
                plot_course(everyone[a], ways, lit, courses[a])
        now = moment_on(board, b, step)
        shadows = cast_shadows(now)
        while n < count and rows[n] == b:
            a = agents[n]
            others = everyone, courses, commands[b]
            out = features[n], choices[n], neighbours[n], near[n]
            observe(everyone[a], courses[a], a, *others, ways, segments, lit, sightings, *out)
            describe_life(now, shadows, a, everyone[a].frames, features[n, LIFE:])
            n += 1
    return Sights(features, choices, neighbours, near)


@kernel
def _drive(
    board: Board,
    ways: Ways,
    rows: np.ndarray,
    agents: np.ndarray,
    exits: np.ndarray,
    actions: np.ndarray,
    chosen: np.ndarray,
    accelerations: np.ndarray,
    aims: np.ndarray,
    step: int,
) -> None:
    first, stop = step + 1, step + 1 + FRAME_STEPS
    for n in range(len(rows)):
        b, a = rows[n], agents[n]
        me = board.agents[b, a]
        if exits[n]:
            remove(board, b, a, first)
        elif me.category > Category.BICYCLE.value:
            coast(board, b, a, step, stop - 1)
            for t in range(first, stop):
                board.poses[b, a, t, 0], board.poses[b, a, t, 1] = me.x, me.y
                board.velocities[b, a, t, 0], board.velocities[b, a, t, 1] = 0.0, 0.0
        else:
            take_action(me, actions[n], False)
            take_way(me, ways, chosen[n].way, chosen[n].arc_m)
            pedal, aim_m = ACCELERATIONS_MPS2[accelerations[n]], AIMS_M[aims[n]]
            move(me, ways, pedal, aim_m, board.poses[b, a, first:stop], board.velocities[b, a, first:stop])
            for t in range(first, stop):
                board.valid[b, a, t] = True
            board.roles[b, a].moved = True
