"""The events of a drill, each with its random span and rate, and who is still busy with one."""

from collections.abc import Callable

import numpy as np

from hardmile.engine.scene.constraints import MetaAction, SpeedIntent
from hardmile.engine.scene.conventions import STEP_S
from hardmile.engine.scene.lane_graph import LaneGraph
from hardmile.engine.traffic.routes import ARC, IN_JUNCTION, LANE, TURN_RAD, U_TURN_RAD

from .live import LiveTraffic
from .survey import VIEW

_LANE_CHANGES = (MetaAction.LANE_CHANGE_LEFT, MetaAction.LANE_CHANGE_RIGHT)
_BYPASSES = (MetaAction.BYPASS_LEFT, MetaAction.BYPASS_RIGHT)
_TURNS = (MetaAction.TURN_LEFT, MetaAction.TURN_RIGHT)
_U_TURNS = (MetaAction.U_TURN_LEFT, MetaAction.U_TURN_RIGHT)
_SETTLING_STEPS = 50
_U_TURN_NOTICE_M = 48.0  # asked any earlier, the model turns round in mid-block


class Events:
    """Agents are indices into the simulation. An event that the model refuses just does not happen."""

    def __init__(self, rng: np.random.Generator, traffic: LiveTraffic, lanes: LaneGraph) -> None:
        self._rng, self._traffic, self._lanes, self._agents = rng, traffic, lanes, traffic.agents
        self._turns_rad = np.array(lanes.turns_rad)
        self.views: np.ndarray = np.zeros(len(self._agents), VIEW)
        self._steers_until = self._agents["stand_until"].copy()
        self._paces_until = self._agents["stand_until"].copy()
        self._shifted_until = np.full(len(self._agents), -_SETTLING_STEPS)
        self._under_way: dict[int, tuple[int, float]] = {}  # its constraint, and the arc length that ends it
        self._sequels: list[tuple[int, int, Callable[[int], object]]] = []  # step, agent, event

    def may_steer(self) -> np.ndarray:
        return self._agents["present"] & (self._steers_until < self._traffic.now)

    def may_shift(self) -> np.ndarray:
        """A lane change soon after another would read as a bypass."""
        return self._shifted_until + _SETTLING_STEPS < self._traffic.now

    def may_pace(self) -> np.ndarray:
        return self._agents["present"] & (self._paces_until < self._traffic.now)

    def follow_up(self) -> None:
        """Stretches the span of a manoeuvre that traffic holds up, and starts the sequels that are due."""
        now = self._traffic.now
        for agent, (number, end_m) in list(self._under_way.items()):
            if self._agents["arc_m"][agent] >= end_m or not self._agents["present"][agent]:
                del self._under_way[agent]
            elif self._steers_until[agent] < now + 4:
                self._steers_until[agent] = now + 4
                self._traffic.widen(number, now, now + 4)
        due = [sequel for sequel in self._sequels if sequel[0] <= now]
        self._sequels = [sequel for sequel in self._sequels if sequel[0] > now]
        for _, agent, event in due:
            if self.may_pace()[agent]:
                event(agent)

    def choose_way(self, agent: int) -> bool:
        """Picks a way through the next junction. False if the choice has to wait."""
        lanes, rng, view = self._lanes, self._rng, self.views[agent]
        ways = [
            way for before in lanes.predecessors[view["gate_lane"]][:1] for way in lanes.successors[before]
        ]
        turns_rad = self._turns_rad[ways]
        u_turns = abs(turns_rad) >= U_TURN_RAD
        if not ways or (u_turns.any() and view["gate_m"] > _U_TURN_NOTICE_M):
            return not ways
        in_time = self._agents["speed"][agent] ** 2 < 6.0 * view["gate_m"] + 10.0
        odds = np.where(u_turns, 3.0 * in_time + 1e-9, np.where(abs(turns_rad) > TURN_RAD, 1.0, 1.3))
        turn_rad = turns_rad[rng.choice(len(ways), p=odds / odds.sum())]
        if abs(turn_rad) <= TURN_RAD:
            if rng.random() < 0.15:
                self.keep_straight(agent)
            return True
        action = (_U_TURNS if abs(turn_rad) >= U_TURN_RAD else _TURNS)[int(turn_rad < 0)]
        free_from, now = self._steers_until[agent] + 1, self._traffic.now
        if self._act(
            agent, action, rng.uniform(5.0, 10.0) if rng.random() < 0.7 else rng.uniform(10.0, 30.0)
        ):
            number, me = len(self._traffic.accepted) - 1, self._agents[agent]
            route = self._traffic.routes[me["route_first"] : me["route_stop"]]
            bend_rad = np.sign(turn_rad) * self._turns_rad[route[:, LANE].astype(int)]
            turning = np.append((route[:, IN_JUNCTION] > 0) & (bend_rad > TURN_RAD), False)
            end = turning.argmax() + turning[turning.argmax() :].argmin()
            self._under_way[agent] = number, float(route[max(end - 1, 0), ARC])
            if u_turns.any() and rng.random() < 0.5:
                # It kept to its lane until now, as it would have done had it been asked earlier.
                self._traffic.widen(number, int(max(free_from, now - rng.integers(50))), now)
        return True

    def change_lane(self, agent: int) -> None:
        """For choice in front of a follower, and then often with hard braking."""
        rng, view = self._rng, self.views[agent]
        gaps_m = (view["left_gap_m"], view["right_gap_m"])
        first = int(gaps_m[1] < gaps_m[0]) if min(gaps_m) < 25.0 else int(rng.integers(2))
        span_s = rng.uniform(2.5, 4.0) if rng.random() < 0.5 else rng.uniform(3.5, 6.0)
        for side in (first, 1 - first):
            if self._shift(agent, _LANE_CHANGES[side], span_s):
                if rng.random() < (0.35 if gaps_m[side] < 25.0 else 0.05):
                    self._then(agent, rng.uniform(0.3, span_s + 1.0), self.brake)
                return

    def bypass(self, agent: int) -> None:
        # There is less often room on the right, so it is mostly tried first.
        span_s, first = self._rng.uniform(5.0, 9.0), int(self._rng.random() < 0.75)
        if not self._shift(agent, _BYPASSES[first], span_s):
            self._shift(agent, _BYPASSES[1 - first], span_s)

    def pull_out(self, agent: int) -> None:
        span_s = self._rng.uniform(3.5, 6.0)
        if any(self._shift(agent, action, span_s) for action in _LANE_CHANGES) and self._rng.random() < 0.5:
            self.speed_up(agent)

    def keep_straight(self, agent: int) -> None:
        if not self._agents["in_junction"][agent]:
            self._act(agent, MetaAction.KEEP_STRAIGHT, self._rng.uniform(3.0, 9.0))

    def brake(self, agent: int) -> None:
        """To rest more often than not."""
        rng, rate_mps2 = self._rng, self._rate_mps2(2.5, 8.0)
        to_rest_s = self._agents["speed"][agent] / (rate_mps2 or 5.0)
        span_s = (
            to_rest_s + rng.uniform(0.5, 4.5) if rng.random() < 0.65 else to_rest_s * rng.uniform(0.2, 0.9)
        )
        self._pace(agent, max(span_s, 0.5), speed=SpeedIntent.HARD_BRAKE, acceleration_mps2=rate_mps2)

    def stand(self, agent: int) -> None:
        rng = self._rng
        rate_mps2 = self._rate_mps2(0.8, 6.0) if rng.random() < 0.5 else None
        span_s = self._agents["speed"][agent] / (rate_mps2 or 3.5) + rng.uniform(1.0, 5.0)
        span_s += 15.0 * (rng.random() < 0.15)
        if self._act(agent, MetaAction.STATIONARY, span_s, rate_mps2):
            self._paces_until[agent] = self._steers_until[agent]
            if rng.random() < 0.3:
                self._then(agent, span_s + 0.2, self.speed_up)

    def speed_up(self, agent: int) -> None:
        rate_mps2 = self._rate_mps2(0.5, 3.5)
        self._pace(
            agent, self._rng.uniform(1.5, 5.0), speed=SpeedIntent.SPEED_UP, acceleration_mps2=rate_mps2
        )

    def stroll(self, agent: int) -> None:
        """A pedestrian turns, stops or hurries."""
        rng, luck = self._rng, self._rng.random()
        if luck < 0.55:
            self._act(agent, (_TURNS if luck < 0.35 else _U_TURNS)[rng.integers(2)], rng.uniform(3.5, 7.0))
        else:
            (self.stand if luck < 0.87 else self.keep_straight if luck < 0.95 else self.speed_up)(agent)

    def order(self, agent: int, other: int, intent: SpeedIntent, span_s: float) -> None:
        if self._pace(agent, span_s, speed=intent, other=self._traffic.ids[other]):
            self._paces_until[other] = self._paces_until[agent]

    def _rate_mps2(self, least: float, most: float) -> float | None:
        return round(self._rng.uniform(least, most), 2) if self._rng.random() < 0.8 else None

    def _after(self, span_s: float) -> int:
        return self._traffic.now + round(span_s / STEP_S)

    def _then(self, agent: int, after_s: float, event: Callable[[int], object]) -> None:
        self._sequels.append((self._after(after_s), agent, event))

    def _act(self, agent: int, action: MetaAction, span_s: float, rate_mps2: float | None = None) -> bool:
        if accepted := self._traffic.ask(agent, span_s, action=action, acceleration_mps2=rate_mps2):
            self._steers_until[agent] = self._after(span_s)
        return accepted

    def _shift(self, agent: int, action: MetaAction, span_s: float) -> bool:
        if accepted := self._act(agent, action, span_s):
            self._shifted_until[agent] = self._steers_until[agent]
            end_m = 0.85 * self._agents["cuts_in_to_m"][agent]
            self._under_way[agent] = len(self._traffic.accepted) - 1, end_m
        return accepted

    def _pace(self, agent: int, span_s: float, **intent: object) -> bool:
        if accepted := self._traffic.ask(agent, span_s, **intent):
            self._paces_until[agent] = self._after(span_s)
        return accepted
