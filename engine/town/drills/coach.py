"""Watches a drill's traffic, and asks for an event wherever the moment suits one."""

from collections.abc import Callable

import numpy as np

from hardmile.engine.scene.constraints import SpeedIntent
from hardmile.engine.scene.conventions import STEP_S
from hardmile.engine.scene.lane_graph import LaneGraph
from hardmile.engine.scene.tracks import Category
from hardmile.engine.town.timing import ROLLOUT_STEPS

from .events import Events
from .live import LiveTraffic
from .survey import rival, survey

_TICK_STEPS = 4
_FIRST_EVENT_STEP = 16
_LONGEST_TURNING_M = 6.0  # trucks and buses do not fit round the town's corners
_LONGEST_NOTICE_M = 100.0
_TAILGATING_SHARE = 0.35


class Coach:
    def __init__(self, rng: np.random.Generator, traffic: LiveTraffic, lanes: LaneGraph) -> None:
        self._rng, self._traffic, self._agents = rng, traffic, traffic.agents
        self._events = events = Events(rng, traffic, lanes)
        count = len(self._agents)
        self._zeal = rng.uniform(0.4, 1.6)
        self._lengths_m = self._agents["length_m"].copy()
        self._drives = np.isin(self._agents["category"], (Category.VEHICLE, Category.BICYCLE))
        self._notice_m = rng.uniform(3.0, _LONGEST_NOTICE_M, count)
        self._decided_gate = np.full(count, -1)
        self._impatient = rng.random(count) < 0.7
        self._tailgates = (rng.random(count) < _TAILGATING_SHARE) & (self._lengths_m > 3.5)
        self._drift = rng.uniform((0.0, 0.2, 0.0), (0.12, 0.7, 2 * np.pi), (count, 3)).T
        self._agents["limit_share"] = rng.uniform(0.9, 1.2, count)
        self._rivals_met: set[frozenset[int]] = set()
        self._moves: tuple[Callable[[int], object], ...] = (
            events.change_lane,
            events.bypass,
            events.brake,
            events.stand,
            events.speed_up,
            events.keep_straight,
        )

    def run(self) -> None:
        traffic = self._traffic
        for step in range(1, ROLLOUT_STEPS, _TICK_STEPS):
            traffic.step(min(_TICK_STEPS, ROLLOUT_STEPS - step), None)
            survey(self._agents, traffic.routes, self._events.views)
            self._events.follow_up()
            self._vary_habits()
            self._choose_ways()
            if traffic.now >= _FIRST_EVENT_STEP:
                self._stage_events()
                self._order_passing()

    def _vary_habits(self) -> None:
        """Cruise speeds drift, and some drivers follow closely."""
        agents, (share, rate, phase) = self._agents, self._drift
        swing = share * rate * np.cos(rate * self._traffic.now * STEP_S + phase)
        agents["cruise_mps"] *= 1.0 + swing * _TICK_STEPS * STEP_S
        # The model has one headway, but a driver who thinks that its car is shorter keeps less of it.
        closer_m = np.clip(0.6 * (agents["speed"] - 3.0), 0.0, 3.2) * self._tailgates
        agents["length_m"] = self._lengths_m - closer_m * ~agents["in_junction"]

    def _undecided(self) -> np.ndarray:
        """Who may yet turn at the junction ahead."""
        views = self._events.views
        ahead = (views["gate_m"] < _LONGEST_NOTICE_M) & (views["gate_lane"] != self._decided_gate)
        return ahead & (self._lengths_m < _LONGEST_TURNING_M) & self._agents["driven"]

    def _choose_ways(self) -> None:
        views = self._events.views
        due = self._undecided() & (views["gate_m"] < self._notice_m) & self._events.may_steer()
        for agent in np.flatnonzero(due).tolist():
            if self._events.choose_way(agent):
                self._decided_gate[agent] = views["gate_lane"][agent]

    def _stage_events(self) -> None:
        agents, events, views = self._agents, self._events, self._events.views
        speed, idle = agents["speed"], events.may_steer() & events.may_pace()
        driving = idle & self._drives & agents["driven"] & (views["left_m"] > 25.0 + 4.0 * speed)
        clear = driving & ~agents["in_junction"] & (views["gate_m"] > 10.0 + 3.0 * speed)
        clear &= events.may_shift()
        followed = views["follower_gap_m"] < 5.0 + 1.5 * speed
        tailgated = views["follower_gap_m"] < 1.05 * speed
        cuts_in = np.minimum(views["left_gap_m"], views["right_gap_m"]) < 4.0 + 1.2 * speed
        stuck = (views["lead_mps"] < 0.6 * agents["cruise_mps"]) & (views["lead_gap_m"] > 3.0)
        stuck &= (views["lead_gap_m"] < 12.0 + 2.5 * speed) & self._impatient & (views["gate_m"] > 45.0)
        # Tries a second, in the order of `_moves`.
        rates = np.array(
            [
                clear * (0.010 + 0.1 * cuts_in + 0.3 * stuck),
                clear * (0.016 + 0.5 * stuck) * (speed < 17.0),
                driving * (speed > 2.5) * (0.004 + 0.03 * followed + 0.12 * tailgated),
                driving * (0.006 + 0.014 * followed),
                driving * (0.006 + 0.02 * (speed < 0.6 * agents["cruise_mps"]) * ~agents["held"]),
                driving * 0.005,
            ]
        )
        # Rather more happens where a tracker would see it.
        from_ego_m = np.hypot(agents["x"] - agents["x"][0], agents["y"] - agents["y"][0])
        odds = self._zeal * _TICK_STEPS * STEP_S * np.where(from_ego_m < 80.0, 1.3, 0.6)
        drawn = self._rng.random(rates.shape) < rates * odds
        for agent in np.flatnonzero(drawn.any(axis=0)).tolist():
            self._moves[self._rng.choice(np.flatnonzero(drawn[:, agent]))](agent)
        luck = self._rng.random(len(agents)) / odds
        for agent in np.flatnonzero(idle & self._drives & agents["parked"] & (luck < 0.012)).tolist():
            events.pull_out(agent)
        walking = idle & (agents["category"] == Category.PEDESTRIAN) & (speed > 0.3)
        for agent in np.flatnonzero(walking & (luck < 0.025)).tolist():
            events.stroll(agent)

    def _order_passing(self) -> None:
        """Fixes the order of about half of the pairs that arrive together, whoever has priority."""
        traffic, agents, rng = self._traffic, self._agents, self._rng
        free = self._events.may_pace()
        looking = free & self._drives & agents["driven"] & (rng.random(len(agents)) < 0.5)
        for agent in np.flatnonzero(looking).tolist():
            other, meets_s = rival(agents, traffic.routes, agent, traffic.has_lights)
            pair = frozenset((agent, other))
            if other < 0 or pair in self._rivals_met:
                continue
            if self._undecided()[[agent, other]].any():
                self._notice_m[[agent, other]] = _LONGEST_NOTICE_M  # a turn may yet part their paths
                continue
            self._rivals_met.add(pair)
            if rng.random() < 0.55 and free[other]:
                asked, against = (agent, other) if rng.random() < 0.5 else (other, agent)
                intent = (SpeedIntent.YIELD_TO, SpeedIntent.GO_BEFORE)[rng.integers(2)]
                self._events.order(asked, against, intent, meets_s + rng.uniform(2.5, 6.0))
                free[[agent, other]] = False
