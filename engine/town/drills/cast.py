"""Who is in a drill: the town's agents, and more that are placed to get in each other's way."""

import math
from dataclasses import replace

import numpy as np

from hardmile.engine.scene.constraints import Constraint, Spawn
from hardmile.engine.scene.geometry import shift_forward, transform
from hardmile.engine.scene.lane_graph import LaneGraph
from hardmile.engine.scene.paths import pose_beside, project
from hardmile.engine.scene.road_map import Lights
from hardmile.engine.scene.tracks import TYPICAL_SIZE_M, Category
from hardmile.engine.town.drivers import EGO, Driver, Drivers, bicycle_size, car_size
from hardmile.engine.town.kerbside import pedestrians, setting_off, walker
from hardmile.engine.town.network import Town
from hardmile.engine.town.timing import ROLLOUT_S, WARM_UP_S
from hardmile.engine.traffic.routes import U_TURN_RAD

STATIC = (Category.TRAFFIC_CONE, Category.BARRIER, Category.CZONE_SIGN, Category.GENERIC_OBJECT)
_TOWN_MPS = 17.0  # nobody walks or cycles on a faster road
_NEAR_M = 100.0  # of the layout's main feature


class DrillDrivers(Drivers):
    """The town's drivers at more varied speeds, with groups that reach the main feature together."""

    def __init__(self, rng: np.random.Generator, town: Town, lanes: LaneGraph) -> None:
        self._pace = min(rng.uniform(0.6, 1.4), 1.0)
        super().__init__(rng, town, lanes)

    def _fill_lanes(self, share: float = 1.0) -> None:
        lanes, rng = self._lanes, self._rng
        for arrives_s in np.array([1.5, 8.0]) + rng.uniform(-1.5, 2.0):
            for last in self._town.approaches:
                u_turn = any(abs(lanes.turns_rad[way]) >= U_TURN_RAD for way in lanes.successors[last])
                if rng.random() < (0.75 if u_turn else min(2.0 / len(self._town.approaches), 0.6)):
                    name = f"driver-{len(self.all)}"
                    self._admit(self._arriving(name, last, arrives_s + rng.uniform(-0.7, 0.7)))
        # In the town's full traffic, so many events would jam every junction.
        super()._fill_lanes(share * rng.uniform(0.3, 0.9))

    def _driver(self, name: str, lane: int, s: float, enters_s: float) -> Driver:
        driver, rng = super()._driver(name, lane, s, enters_s), self._rng
        spawn, luck = driver.spawn, rng.random()
        may_cycle = name != EGO and not enters_s and spawn.speed_mps < 14.0 and self._is_kerbside(lane)
        if may_cycle and luck < 0.04:
            speed_mps = min(spawn.speed_mps, rng.uniform(2.0, 6.5))
            spawn = body(Category.BICYCLE, np.array(spawn.pose), bicycle_size(rng), speed_mps)
        else:
            share = rng.uniform(0.25, 0.7) if luck > 0.92 else self._pace * rng.uniform(0.85, 1.15)
            spawn = replace(spawn, speed_mps=share * spawn.speed_mps)
        return replace(driver, spawn=spawn)


def body(category: Category, pose: np.ndarray, size_m: np.ndarray, speed_mps: float = 0.0) -> Spawn:
    (x, y, heading), (length_m, width_m, height_m) = pose.tolist(), size_m.tolist()
    return Spawn(category, (x, y, heading), speed_mps, (length_m, width_m, height_m))


def standing_body(rng: np.random.Generator, category: Category, pose: np.ndarray) -> Spawn:
    if category == Category.VEHICLE:
        return body(category, pose, car_size(rng))
    return body(category, pose, np.multiply(TYPICAL_SIZE_M[category], rng.uniform(0.8, 1.25)))


def beside(pose: np.ndarray, left_m: float, turned_rad: float = 0.0, ahead_m: float = 0.0) -> np.ndarray:
    return transform(pose, np.array([ahead_m, left_m, turned_rad]))


def obstacles(rng: np.random.Generator, lanes: LaneGraph, drivers: Drivers) -> dict[str, Spawn]:
    """Stalled cars and road works, each in the way of some driver."""
    placed: list[Spawn] = []
    for pose, _ in _meetings(rng, lanes, drivers, rng.choice([0, 1, 2, 3, 4])):
        if lanes.map.intersections.covers(np.array([shift_forward(pose, m) for m in (-10, 0, 12)])).any():
            continue
        luck, left_m = rng.random(), rng.uniform(-0.7, 0.7)
        if luck < 0.55:
            parts = [(Category.VEHICLE, beside(pose, 1.4 * left_m, rng.normal(0.0, 0.03)))]
        elif luck < 0.75:
            parts = [(Category.TRAFFIC_CONE, beside(pose, left_m + 0.7 * k, 0, 1.5 * k)) for k in (-1, 0, 1)]
        else:
            parts = [(STATIC[rng.integers(4)], beside(pose, left_m, math.pi / 2 * (rng.random() < 0.7)))]
        spawns = [standing_body(rng, *part) for part in parts]
        if drivers.has_room(body(Category.VEHICLE, pose, np.array([6.0, 2.0, 1.0]))):
            placed += spawns
    return {f"obstacle-{number}": spawn for number, spawn in enumerate(placed)}


def off_lane_traffic(
    rng: np.random.Generator, town: Town, lanes: LaneGraph, lights: Lights, drivers: Drivers
) -> list[Constraint]:
    """Pedestrians, some with company, and slow vehicles away from the road."""
    people = pedestrians(rng, town, lanes, lights) + _jaywalkers(rng, lanes, drivers)
    names = list(dict.fromkeys(c.agent for c in people))
    crowd, cast = rng.uniform(0.3, 1.0), []
    for name in names:
        if name.startswith("pedestrian") and rng.random() > crowd:
            continue
        enter, *waits = (c for c in people if c.agent == name)
        assert enter.spawn is not None
        speed_mps, pose = enter.spawn.speed_mps * rng.uniform(0.65, 1.2), np.array(enter.spawn.pose)
        for number in range(rng.choice([1, 2, 3], p=[0.75, 0.2, 0.05])):
            place = beside(pose, (0.0, 0.95, -0.95)[number], ahead_m=rng.uniform(-0.3, 0.3))
            member, spawn = f"{name}-{number}", replace(walker(rng, place), speed_mps=speed_mps)
            cast += setting_off(member, spawn) + [replace(wait, agent=member) for wait in waits]
    for number, pose in enumerate(roadside(rng, town, rng.integers(0, 3), 4.0, 20.0)):
        pose[2] += rng.normal(0.0, 0.3) + math.pi * rng.integers(2)
        if not town.map.on_road(np.array([shift_forward(pose, m) for m in range(-4, 110, 3)])).any():
            cast += setting_off(
                f"stray-{number}", body(Category.VEHICLE, pose, car_size(rng), rng.uniform(1, 4))
            )
    return cast


def roadside(
    rng: np.random.Generator, town: Town, count: int, least_m: float, most_m: float
) -> list[np.ndarray]:
    """Up to `count` poses along the road near the main feature, that far behind the pavement."""
    spots = town.pavement_spots[np.hypot(*(town.pavement_spots[:, :2] - town.center).T) < _NEAR_M]
    return [
        beside(spot, town.kerb_side * rng.uniform(least_m, most_m), ahead_m=rng.uniform(-12.0, 12.0))
        for spot in spots[rng.integers(len(spots), size=count) if len(spots) else []]
    ]


def _jaywalkers(rng: np.random.Generator, lanes: LaneGraph, drivers: Drivers) -> list[Constraint]:
    """Each is timed to reach a lane about when a driver comes by."""
    cast = []
    for number, (pose, meets_s) in enumerate(_meetings(rng, lanes, drivers, rng.choice([0, 1, 1, 2, 3]))):
        pose[2] += rng.choice([-1, 1]) * rng.uniform(1.2, 1.95)
        back_m = np.arange(3.0, 18.0)
        on_road = lanes.map.on_road(np.array([shift_forward(pose, -m) for m in back_m]))
        if on_road.all():
            continue
        speed_mps, meets_s = rng.uniform(1.1, 2.2), meets_s + rng.uniform(-1.5, 0.5)
        from_m = back_m[on_road.argmin()] + rng.uniform(0.5, 2.0)
        from_m = max(from_m, speed_mps * meets_s) if rng.random() < 0.5 else from_m
        spawn = replace(walker(rng, shift_forward(pose, -from_m)), speed_mps=speed_mps)
        waits_s = meets_s - from_m / speed_mps
        cast += setting_off(f"jaywalker-{number}", spawn, waits_s if waits_s > 1.0 else 0.0)
    return cast


def _meetings(
    rng: np.random.Generator, lanes: LaneGraph, drivers: Drivers, count: int
) -> list[tuple[np.ndarray, float]]:
    """Where and when up to `count` drivers will pass if nothing holds them up. Most are near the ego."""
    moving = [d for d in drivers.all if not d.enters_s and 2.0 < d.spawn.speed_mps < _TOWN_MPS]
    ego_xy = drivers.all[0].spawn.pose[:2]
    moving.sort(key=lambda d: (math.dist(d.spawn.pose[:2], ego_xy) + 60.0) * rng.random())
    found = []
    for driver in moving[:count]:
        meets_s, path = rng.uniform(WARM_UP_S + 3.0, ROLLOUT_S - 7.0), lanes.chain_path(driver.chain)
        s = project(path, *driver.spawn.pose[:2])[0] + driver.spawn.speed_mps * meets_s
        if s < path[-1, 3] - 30.0:
            found.append((pose_beside(path, s), meets_s))
    return found
