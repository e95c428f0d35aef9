"""Parked cars, and people who walk along the pavement or wait to cross."""

import math

import numpy as np
import shapely

from hardmile.engine.scene.constraints import Constraint, Lifecycle, MetaAction, Spawn
from hardmile.engine.scene.conventions import STEP_S
from hardmile.engine.scene.geometry import shift_forward
from hardmile.engine.scene.lane_graph import LaneGraph
from hardmile.engine.scene.paths import project
from hardmile.engine.scene.road_map import Light, Lights
from hardmile.engine.scene.tracks import Category
from hardmile.engine.traffic.routes import ROUTE_LENGTH_M, TURN_RAD

from .drivers import car_size
from .network import Town
from .timing import ROLLOUT_S, WARM_UP_S, constraint

_MOST_PARKED = 36
_PULL_OUT_CHANCE = 0.5
_FREE_AHEAD_M = 8.0
_STROLLING_RANGE_M = 90.0
_SAFE_CROSSING_S = 6.0  # of red ahead for the through traffic, when a pedestrian sets off


def parked_cars(rng: np.random.Generator, town: Town) -> dict[str, Spawn]:
    taken = town.parking_spots[rng.random(len(town.parking_spots)) < rng.uniform(0.15, 0.7)]
    nearest = np.argsort(np.hypot(*(taken[:, :2] - town.center).T), kind="stable")[:_MOST_PARKED]
    cars: dict[str, Spawn] = {}
    for spot in taken[np.sort(nearest)]:
        x, y, heading = shift_forward(spot, rng.uniform(-0.5, 0.5)) + rng.uniform(-1, 1, 3) * (
            0.06,
            0.06,
            0.025,
        )
        length, width, height = car_size(rng)
        cars[f"parked-{len(cars)}"] = Spawn(Category.VEHICLE, (x, y, heading), 0.0, (length, width, height))
    return cars


def pulling_out(rng: np.random.Generator, lanes: LaneGraph, cars: dict[str, Spawn]) -> list[Constraint]:
    """Now and then, one car joins the traffic. It needs a free bay ahead, and road until the log ends."""
    if rng.random() > _PULL_OUT_CHANCE:
        return []
    start_s = rng.uniform(WARM_UP_S + 1.0, ROLLOUT_S - 8.0)
    poses = np.array([car.pose for car in cars.values()])
    for name in rng.permutation(list(cars)).tolist():
        pose = np.array(cars[name].pose)
        nearest_m = np.hypot(*(poses - shift_forward(pose, _FREE_AHEAD_M))[:, :2].T).min()
        lane, *onward = lanes.extend(lanes.lanes_at(pose, within_m=6.0)[:1], ROUTE_LENGTH_M)
        needed_m = lanes.map.speed_limits_mps[lane] * (ROLLOUT_S - start_s)
        if nearest_m > 0.9 * _FREE_AHEAD_M and sum(lanes.lengths_m[ahead] for ahead in onward) > needed_m:
            is_on_the_right = project(lanes.paths[lane], pose[0], pose[1])[1] < 0
            action = MetaAction.LANE_CHANGE_LEFT if is_on_the_right else MetaAction.LANE_CHANGE_RIGHT
            return [constraint(name, start_s, start_s + 5.0, action=action)]
    return []


def pedestrians(rng: np.random.Generator, town: Town, lanes: LaneGraph, lights: Lights) -> list[Constraint]:
    spots = town.pavement_spots[np.hypot(*(town.pavement_spots[:, :2] - town.center).T) < _STROLLING_RANGE_M]
    starts = [(spot, 0.0) for spot in spots[rng.random(len(spots)) < rng.uniform(0.1, 0.4)]]
    for ring in town.map.crosswalks:
        times_s = _times_to_cross(ring, lanes, lights)
        count = rng.integers(1, 4) if len(town.map.crosswalks) == 1 else rng.choice([0, 0, 1, 1, 2])
        for share in rng.permutation([0.15, 0.5, 0.85])[:count]:
            start = _kerb_start(rng, town, ring, share)
            if start is not None and len(times_s):
                starts.append((start, rng.choice(times_s)))
    constraints = []
    for number, (pose, waits_s) in enumerate(starts):
        constraints += setting_off(f"pedestrian-{number}", walker(rng, pose), waits_s)
    return constraints


def walker(rng: np.random.Generator, pose: np.ndarray) -> Spawn:
    girth_m = rng.uniform(0.5, 0.8)
    size_m = (girth_m, girth_m, rng.uniform(1.5, 1.95))
    return Spawn(Category.PEDESTRIAN, (pose[0], pose[1], pose[2]), rng.uniform(1.1, 1.7), size_m)


def setting_off(name: str, spawn: Spawn, waits_s: float = 0.0) -> list[Constraint]:
    """An agent that is there from the start, and stands for a while first."""
    wait = [constraint(name, 0.0, waits_s, action=MetaAction.STATIONARY)] if waits_s else []
    return [constraint(name, 0.0, 0.0, lifecycle=Lifecycle.ENTER, spawn=spawn), *wait]


def _kerb_start(rng: np.random.Generator, town: Town, ring: np.ndarray, share: float) -> np.ndarray | None:
    """A pose behind either kerb of a crosswalk, from which walking straight on crosses no other road."""
    kerbs = np.array([ring[0] + share * (ring[1] - ring[0]), ring[3] + share * (ring[2] - ring[3])])
    for near, far in rng.permutation([[0, 1], [1, 0]]):
        dx, dy = kerbs[far] - kerbs[near]
        start, end = (np.array([*kerbs[side], math.atan2(dy, dx)]) for side in (near, far))
        start = shift_forward(start, -rng.uniform(2.5, 4.0))
        beyond = [shift_forward(end, by_m) for by_m in range(4, 28, 3)]
        if not town.map.on_road(np.array([start, shift_forward(start, 1.2), *beyond])).any():
            return start
    return None


def _times_to_cross(ring: np.ndarray, lanes: LaneGraph, lights: Lights) -> np.ndarray:
    crosswalk = shapely.Polygon(ring)
    through = [
        abs(lanes.turns_rad[lane]) < TURN_RAD
        and crosswalk.intersects(shapely.LineString(lanes.paths[lane][:, :2]))
        for lane in lights.lanes
    ]
    held = (lights.states[np.array(through, bool)] == Light.RED).all(axis=0)
    times_s = np.arange(WARM_UP_S / 2, ROLLOUT_S - _SAFE_CROSSING_S - 2.0, 0.5)
    return times_s[[held[round(t / STEP_S) : round((t + _SAFE_CROSSING_S) / STEP_S)].all() for t in times_s]]
