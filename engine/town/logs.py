"""Makes one log of the town: draws a map, casts its agents, and lets RuleTraffic drive them."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hardmile.engine.scene.compiled import kernel
from hardmile.engine.scene.constraints import Constraint, Lifecycle, RolloutRequest, Spawn
from hardmile.engine.scene.conventions import HISTORY_STEPS, STEP_S, keyed_rng
from hardmile.engine.scene.geometry import agents_touch
from hardmile.engine.scene.lane_graph import LaneGraph
from hardmile.engine.scene.scene import Scene
from hardmile.engine.scene.tracks import Category, Tracks
from hardmile.engine.storage import HardmileError
from hardmile.engine.traffic import RuleTraffic

from .drivers import EGO, Drivers
from .kerbside import parked_cars, pedestrians, pulling_out
from .layouts import LAYOUTS
from .timing import LOG_STEPS, ROLLOUT_S, ROLLOUT_STEPS, WARM_UP_STEPS, constraint

_ATTEMPTS = 5
_LEFT_HAND_SHARE = 0.25
_WORLD_EXTENT_M = 3000.0


def make_town_scene(seed: int, index: int) -> Scene:
    """20 s of driving. Any eight consecutive indices cover every layout."""
    for attempt in range(_ATTEMPTS):
        scene = draft_scene(seed, index, attempt)
        tracks = scene.tracks
        if not _has_crash(
            tracks.poses, tracks.sizes_m, tracks.valid, tracks.categories == Category.PEDESTRIAN
        ):
            return scene
    raise HardmileError(f"Each of {_ATTEMPTS} drafts of {scene.id} has a crash. Try another seed.")


def draft_scene(seed: int, index: int, attempt: int) -> Scene:
    """One draw, as the traffic model drove it. Rarely, two of its drivers collide."""
    rng, name = keyed_rng("town", seed, index, attempt), f"town-{seed}-{index:04d}"
    world_from_network = place_in_world(rng)
    town = LAYOUTS[index % len(LAYOUTS)](rng).place(world_from_network, rng.random() < _LEFT_HAND_SHARE)
    lanes, lights = LaneGraph(town.map), town.lights(ROLLOUT_STEPS)
    drivers, parked = Drivers(rng, town, lanes), parked_cars(rng, town)
    tracks = starting_tracks(drivers.all[0].spawn, parked)
    start = Scene(name, "town", name, tracks, 0, town.map, lights)
    cast = [constraint(EGO, 0.0, ROLLOUT_S, lifecycle=Lifecycle.ALIVE), *drivers.entries()]
    cast += pedestrians(rng, town, lanes, lights)
    wishes = drivers.wishes() + pulling_out(rng, lanes, parked)
    log = _drive(start, cast, wishes).during(WARM_UP_STEPS, LOG_STEPS)
    seen = np.flatnonzero(log.valid.any(axis=1))
    return replace(start, tracks=log.take(seen), lights=lights.during(WARM_UP_STEPS, LOG_STEPS))


def place_in_world(rng: np.random.Generator) -> np.ndarray:
    return rng.uniform(-1.0, 1.0, 3) * (_WORLD_EXTENT_M, _WORLD_EXTENT_M, math.pi)


def starting_tracks(ego: Spawn, parked: dict[str, Spawn]) -> Tracks:
    """The ego's first two steps, and the parked cars throughout."""
    spawns = [ego, *parked.values()]
    poses = np.repeat(np.array([spawn.pose for spawn in spawns])[:, None], ROLLOUT_STEPS, axis=1)
    velocities, valid = np.zeros((*poses.shape[:2], 2)), np.ones(poses.shape[:2], bool)
    velocities[0, :2] = ego.speed_mps * math.cos(ego.pose[2]), ego.speed_mps * math.sin(ego.pose[2])
    poses[0, 1, :2] += STEP_S * velocities[0, 0]
    poses[0, 2:], valid[0, 2:] = 0.0, False
    return Tracks(
        (EGO, *parked),
        np.array([spawn.category for spawn in spawns], np.uint8),
        np.array([spawn.size_m for spawn in spawns]),
        poses,
        velocities,
        valid,
    )


def _drive(start: Scene, cast: Sequence[Constraint], wishes: Sequence[Constraint]) -> Tracks:
    """A wish that traffic leaves no room for, such as a lane change, is given up."""
    traffic = RuleTraffic()
    while True:
        rollout = traffic.start(start, [RolloutRequest(start.ego, HISTORY_STEPS, (*cast, *wishes))])
        rollout.step(ROLLOUT_STEPS - 1)
        (refusal,) = rollout.refusals
        if refusal is None:
            return rollout.tracks(0)
        remaining = [wish for wish in wishes if wish.agent not in refusal.split()]
        if len(remaining) == len(wishes):
            raise HardmileError(f"{start.id} cannot be populated. {refusal} Try another seed.")
        wishes = remaining


@kernel
def _has_crash(poses: np.ndarray, sizes_m: np.ndarray, valid: np.ndarray, walks: np.ndarray) -> bool:
    """Whether any two bodies touch, other than two pedestrians."""
    for a in range(len(poses)):
        for b in range(a):
            for step in range(0 if walks[a] and walks[b] else poses.shape[1]):
                if valid[a, step] and valid[b, step] and agents_touch(poses, sizes_m, a, b, step):
                    return True
    return False
