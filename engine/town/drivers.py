"""Where the town's drivers and cyclists start, and what they are asked to do. RuleTraffic drives them."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from hardmile.engine.scene.constraints import Constraint, Lifecycle, MetaAction, Spawn, SpeedIntent
from hardmile.engine.scene.conventions import EGO_HEIGHT_M, EGO_LENGTH_M, EGO_WIDTH_M
from hardmile.engine.scene.lane_graph import LEFT, RIGHT, LaneGraph
from hardmile.engine.scene.paths import pose_beside
from hardmile.engine.scene.tracks import Category
from hardmile.engine.traffic.routes import ROUTE_LENGTH_M, TURN_RAD, U_TURN_RAD

from .network import Town
from .timing import ROLLOUT_S, WARM_UP_S, constraint

EGO = "ego"

# Share of the traffic, then least and greatest length, width and height.
_CAR = (0.80, (3.8, 1.70, 1.40), (5.1, 2.00, 1.90))
_VAN = (0.08, (5.0, 1.95, 1.90), (5.8, 2.15, 2.70))
_TRUCK = (0.04, (7.0, 2.30, 2.90), (10.5, 2.55, 3.80))
_BUS = (0.03, (10.5, 2.45, 3.00), (12.5, 2.55, 3.40))
_BICYCLE = (0.05, (1.6, 0.55, 1.55), (1.9, 0.75, 1.85))
_BODIES = (_CAR, _VAN, _TRUCK, _BUS, _BICYCLE)

_OVERHANG_M = 0.25  # the most by which a truck's or a bus's ends may swing out in a bend
_CYCLING_LIMIT_MPS = 14.0  # faster roads have no cyclists
_LEAST_HEADWAY_S = 3.5  # between entries at the map's edge
_NOTICE_M = {"TURN": 90.0, "U_TURN": 45.0}  # asked any earlier, a driver turns round in mid-block
_NEAR_EGO_M = 90.0


@dataclass(frozen=True)
class Driver:
    name: str
    spawn: Spawn
    enters_s: float
    chain: list[int]  # the lanes that it follows unless it is asked to leave them
    to_junction_m: float
    may_turn: bool


def car_size(rng: np.random.Generator) -> np.ndarray:
    return _size(rng, _CAR)


def bicycle_size(rng: np.random.Generator) -> np.ndarray:
    return _size(rng, _BICYCLE)


def _size(rng: np.random.Generator, body: tuple) -> np.ndarray:
    share = np.clip(rng.random() + rng.normal(0.0, 0.15, 3), 0.0, 1.0)
    return body[1] + share * np.subtract(body[2], body[1])


class Drivers:
    """The ego comes first, and reaches the layout's main feature a few seconds into the log."""

    def __init__(self, rng: np.random.Generator, town: Town, lanes: LaneGraph) -> None:
        self._rng, self._town, self._lanes = rng, town, lanes
        self.all = [self._ego()]
        self._fill_lanes()
        self._feed_edges()

    def entries(self) -> list[Constraint]:
        return [
            constraint(d.name, d.enters_s, d.enters_s, lifecycle=Lifecycle.ENTER, spawn=d.spawn)
            for d in self.all[1:]
        ]

    def wishes(self) -> list[Constraint]:
        """At most one for each driver: a turn or, near the ego, a lane change, a stop or hard braking."""
        wishes, ego_xy = [], self.all[0].spawn.pose[:2]
        for driver in self.all:
            is_near = driver.enters_s == 0 and math.dist(driver.spawn.pose[:2], ego_xy) < _NEAR_EGO_M
            wish = self._turn(driver) or (self._event(driver) if is_near else None)
            if wish:
                wishes.append(wish)
        return wishes

    def has_room(self, spawn: Spawn) -> bool:
        """Whether a body can be there from the start."""
        return all(_has_room(spawn, other.spawn) for other in self.all if not other.enters_s)

    def _ego(self) -> Driver:
        return self._arriving(EGO, int(self._rng.choice(self._town.approaches)), self._rng.uniform(2.0, 8.0))

    def _arriving(self, name: str, last: int, arrives_s: float) -> Driver:
        """A driver who, at the limit, would reach a lane's end that long into the log."""
        lanes = self._lanes
        back_m = lanes.map.speed_limits_mps[last] * (WARM_UP_S + arrives_s)
        for lane in reversed(lanes.extend_back([last], back_m)):
            back_m -= lanes.lengths_m[lane]
            if back_m <= 0 and not lanes.map.in_intersection[lane]:
                break
        s = min(max(-back_m, 0.0), lanes.lengths_m[lane] - EGO_LENGTH_M)
        return self._driver(name, lane, s, 0.0)

    def _fill_lanes(self, share: float = 1.0) -> None:
        """Most of the traffic is on its way to the main feature."""
        lanes, rng = self._lanes, self._rng
        inbound = {
            lane for last in self._town.approaches for lane in lanes.extend_back([last], ROUTE_LENGTH_M)
        }
        weights = np.array(lanes.lengths_m) * (lanes.map.for_vehicles & ~lanes.map.in_intersection)
        for lane, path in enumerate(lanes.paths):
            merges = any(len(lanes.predecessors[after]) > 1 for after in lanes.successors[lane])
            seconds = math.dist(path[0, :2], self._town.center) / lanes.map.speed_limits_mps[lane]
            weights[lane] *= 0.0 if merges or not lanes.predecessors[lane] else math.exp(-seconds / 25)
            weights[lane] *= 1.0 if lane in inbound else 0.45
        count = int(share * np.clip(weights.sum() / rng.uniform(16.0, 40.0), 8, 44))
        for lane in rng.choice(len(weights), count, p=weights / weights.sum()).tolist():
            s = rng.uniform(0.0, lanes.lengths_m[lane])
            self._admit(self._driver(f"driver-{len(self.all)}", lane, s, 0.0))

    def _admit(self, driver: Driver) -> None:
        if driver.to_junction_m > driver.spawn.size_m[0] / 2 + 1.0 and self.has_room(driver.spawn):
            self.all.append(driver)

    def _feed_edges(self) -> None:
        lanes, rng = self._lanes, self._rng
        sources = [
            lane for lane in np.flatnonzero(lanes.map.for_vehicles).tolist() if not lanes.predecessors[lane]
        ]
        for lane in sources:
            mean_wait_s = 1.5 * len(sources)
            enters_s = _LEAST_HEADWAY_S + rng.exponential(mean_wait_s / 2)
            while enters_s < ROLLOUT_S - 8.0:
                self.all.append(self._driver(f"driver-{len(self.all)}", lane, 0.0, enters_s))
                enters_s += _LEAST_HEADWAY_S + rng.exponential(mean_wait_s)

    def _driver(self, name: str, lane: int, s: float, enters_s: float) -> Driver:
        lanes, rng = self._lanes, self._rng
        chain = lanes.extend([lane], ROUTE_LENGTH_M)
        approach = list(itertools.takewhile(lambda ahead: not lanes.map.in_intersection[ahead], chain))
        to_junction_m = sum(lanes.lengths_m[a] for a in approach) - s if approach != chain else math.inf
        limit_mps = float(lanes.map.speed_limits_mps[lane])
        body = _BODIES[rng.choice(len(_BODIES), p=[share for share, _, _ in _BODIES])]
        if body in (_TRUCK, _BUS):
            bend = max(np.abs(np.diff(lanes.paths[ahead][::4, 2])).max() / 4 for ahead in chain)
            body = body if bend * body[2][0] ** 2 / 8 < _OVERHANG_M else _VAN
        may_cycle = enters_s == 0 and limit_mps < _CYCLING_LIMIT_MPS and self._is_kerbside(lane)
        if name == EGO or (body is _BICYCLE and not may_cycle):
            body = _CAR
        length, width, height = (EGO_LENGTH_M, EGO_WIDTH_M, EGO_HEIGHT_M) if name == EGO else _size(rng, body)
        speed_mps = rng.uniform(4.0, 6.5) if body is _BICYCLE else limit_mps * rng.uniform(0.75, 1.0)
        if to_junction_m < length + speed_mps * (0.5 + speed_mps / 5):
            speed_mps = 0.0  # too close to stop for a light, so it starts from rest
        x, y, heading = pose_beside(lanes.paths[lane], s).tolist()
        category = Category.BICYCLE if body is _BICYCLE else Category.VEHICLE
        spawn = Spawn(category, (x, y, heading), speed_mps, (length, width, height))
        return Driver(name, spawn, enters_s, chain, to_junction_m, may_turn=body not in (_TRUCK, _BUS))

    def _is_kerbside(self, lane: int) -> bool:
        return self._lanes.neighbor(lane, LEFT if self._town.left_hand else RIGHT) is None

    def _turn(self, driver: Driver) -> Constraint | None:
        """A way through the first junction other than the straightest, for about half of those who can."""
        lanes = self._lanes
        usual = next((lane for lane in driver.chain if lanes.map.in_intersection[lane]), None)
        if usual is None or not driver.may_turn:
            return None
        ways = lanes.successors[lanes.predecessors[usual][0]]
        turns_rad = np.array([lanes.turns_rad[way] for way in ways])
        odds = np.select([abs(turns_rad) >= U_TURN_RAD, abs(turns_rad) > TURN_RAD], [0.2, 1.0], 1.5)
        choice = self._rng.choice(len(ways), p=odds / odds.sum())
        kind = "U_TURN" if abs(turns_rad[choice]) >= U_TURN_RAD else "TURN"
        before_m = max(driver.to_junction_m - _NOTICE_M[kind], 0.0)
        start_s = driver.enters_s + before_m / max(driver.spawn.speed_mps, 1.0)
        if ways[choice] == usual or abs(turns_rad[choice]) <= TURN_RAD or start_s > ROLLOUT_S:
            return None
        action = MetaAction[f"{kind}_{'LEFT' if turns_rad[choice] > 0 else 'RIGHT'}"]
        return constraint(driver.name, start_s, start_s + 10.0, action=action)

    def _event(self, driver: Driver) -> Constraint | None:
        """Timed to be over before the driver gets to a junction."""
        lanes, rng, speed_mps = self._lanes, self._rng, driver.spawn.speed_mps
        if not speed_mps or driver.spawn.category != Category.VEHICLE:
            return None
        ends_m = np.cumsum([lanes.lengths_m[lane] for lane in driver.chain])
        latest_s = min(min(driver.to_junction_m, ends_m[-1] - ends_m[0]) / speed_mps - 5.5, ROLLOUT_S - 5.0)
        if latest_s < WARM_UP_S - 1.0:
            return None
        start_s, luck = rng.uniform(WARM_UP_S - 1.0, latest_s), rng.random()
        passing = driver.chain[np.searchsorted(ends_m, start_s * speed_mps) :][:3]
        sides = [side for side in (LEFT, RIGHT) if all(lanes.neighbor(a, side) is not None for a in passing)]
        if sides and luck < 0.5:
            action = (MetaAction.LANE_CHANGE_LEFT, MetaAction.LANE_CHANGE_RIGHT)[rng.choice(sides)]
            return constraint(driver.name, start_s, start_s + rng.uniform(3.5, 5.5), action=action)
        if driver.name == EGO or luck < 0.85:
            return None
        if luck < 0.93 or speed_mps > _CYCLING_LIMIT_MPS:
            end_s, rate_mps2 = start_s + rng.uniform(0.8, 1.8), rng.uniform(3.0, 4.5)
            return constraint(
                driver.name, start_s, end_s, speed=SpeedIntent.HARD_BRAKE, acceleration_mps2=rate_mps2
            )
        return constraint(driver.name, start_s, start_s + rng.uniform(5.0, 9.0), action=MetaAction.STATIONARY)


def _has_room(one: Spawn, other: Spawn) -> bool:
    """Whether neither starts so close behind the other that it could not follow in comfort."""
    for follower, leader in ((one, other), (other, one)):
        (x, y, heading), speed_mps = follower.pose, follower.speed_mps
        dx, dy = leader.pose[0] - x, leader.pose[1] - y
        # The chord of a bend lies midway between the two headings.
        cos, sin = math.cos(heading) + math.cos(leader.pose[2]), math.sin(heading) + math.sin(leader.pose[2])
        norm = math.hypot(cos, sin)
        if norm > 1.0:
            ahead_m, aside_m = (dx * cos + dy * sin) / norm, (dy * cos - dx * sin) / norm
            needed_m = (follower.size_m[0] + leader.size_m[0]) / 2 + 2.5 + 0.8 * speed_mps
            needed_m += max(speed_mps**2 - leader.speed_mps**2, 0.0) / 6
            if 0 <= ahead_m < needed_m and abs(aside_m) < 2.9:
                return False
    return True
