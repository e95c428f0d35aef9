"""Turns one constraint into an agent's route, desired speed and timers."""

import math

import numpy as np

from hardmile.engine.scene.compiled import kernel
from hardmile.engine.scene.constraints import MetaAction, Spawn
from hardmile.engine.scene.conventions import DEFAULT_SPEED_LIMIT_MPS, STEP_S
from hardmile.engine.scene.geometry import wrap_angle
from hardmile.engine.scene.lane_graph import LaneGraph
from hardmile.engine.scene.tracks import Category

from .driving import take_over
from .manoeuvres import Manoeuvres, Plan, require_mobile
from .right_of_way import ORDERED_SIGHT_M, shared_stretch
from .routes import LANE, LIMIT_MPS, RouteTable, index_at
from .state import has_route

_WALKING_MPS = 1.4
_USUAL_MPS = {Category.PEDESTRIAN: _WALKING_MPS, Category.BICYCLE: 5.0}
_FASTEST_MPS = {Category.PEDESTRIAN: 3.5, Category.BICYCLE: 9.0}
_OFF_LANE_MPS = 5.0
_SPEEDING_SHARE = 1.1
_NOTICE_STEPS = 5
_STUB_STEPS = 5  # a track this short says where an agent starts, but not that it is parked


class Director:
    """Directs the agents of one simulation at scene step `now`. Raises `Impossible`."""

    def __init__(self, lanes: LaneGraph, routes: RouteTable, agents: np.ndarray, now: int) -> None:
        self.lanes, self.routes, self.agents, self.now = lanes, routes, agents, now

    def enter(self, agent: int, spawn: Spawn) -> None:
        me = self.agents[agent]
        me["x"], me["y"], me["heading"] = *spawn.pose[:2], wrap_angle(spawn.pose[2])
        me["cos"], me["sin"] = math.cos(spawn.pose[2]), math.sin(spawn.pose[2])
        me["present"] = me["driven"] = me["edited"] = True
        if spawn.category > Category.BICYCLE:
            return
        speed = me["speed"] = me["wish_mps"] = max(spawn.speed_mps, 0.0)
        me["vx"], me["vy"] = speed * me["cos"], speed * me["sin"]
        self._adopt(agent, self._straight_on(agent))
        me["cruise_mps"] = speed if speed > 0 else self._usual_mps(agent)

    def keep_alive(self, agent: int, until: int) -> None:
        me = self.agents[agent]
        me["alive_until"] = max(me["alive_until"], until)
        if me["parked"] and me["category"] == Category.VEHICLE and 0 <= me["last_step"] < _STUB_STEPS:
            plan = self._straight_on(agent)
            if plan.chain and not me["driven"]:
                self._adopt(agent, plan)
                me["cruise_mps"] = self._usual_mps(agent)

    def release(self, agent: int) -> None:
        """Hands a pinned ego back to the model."""
        me = self.agents[agent]
        take_over(self.agents, agent, self.routes.points, self.now)
        if abs(me["offset_m"]) > 0.5 or abs(me["skew_rad"]) > 0.2 or me["parked"]:
            self._adopt(agent, self._straight_on(agent))
            me["cruise_mps"] = max(me["cruise_mps"], me["speed"])

    def act(self, agent: int, action: MetaAction, until: int, rate_mps2: float | None) -> None:
        me = self.agents[agent]
        if action == MetaAction.STATIONARY:
            self._edit(agent)
            me["stand_until"] = max(me["stand_until"], until)
            in_time_mps2 = me["speed"] / max((until - self.now) * STEP_S - 0.5, STEP_S)
            me["stand_mps2"] = rate_mps2 or min(max(2.5, in_time_mps2), 5.0)
            return
        require_mobile(self.agents["category"][agent])
        plan = self._manoeuvres(agent).plan(MetaAction(action), (until - self.now) * STEP_S)
        own_mps = me["speed"] if me["at_logged_pace"] else me["cruise_mps"]
        self._adopt(agent, plan)
        if me["category"] == Category.PEDESTRIAN:
            me["cruise_mps"] = own_mps if own_mps > 0.5 else _WALKING_MPS
        elif action == MetaAction.KEEP_STRAIGHT and me["last_step"] < 0:
            me["cruise_mps"] = own_mps
        else:
            me["cruise_mps"] = max(own_mps, min(plan.least_mps, _FASTEST_MPS.get(me["category"], np.inf)))

    def brake(self, agent: int, until: int, rate_mps2: float | None) -> None:
        require_mobile(self.agents["category"][agent])
        self._edit(agent)
        me = self.agents[agent]
        me["brake_until"], me["brake_mps2"] = until, rate_mps2 or 5.0

    def speed_up(self, agent: int, until: int, rate_mps2: float | None) -> None:
        self._set_free(agent)
        me = self.agents[agent]
        me["boost_until"], me["boost_mps2"] = until, rate_mps2 or 1.5
        me["limit_share"] = _SPEEDING_SHARE

    def prepare_to_pass(self, agent: int, other: int, goes_first: bool) -> bool:
        """Readies an agent to yield or to go first, and says whether the two paths meet."""
        require_mobile(self.agents["category"][agent])
        me, it = self.agents[agent], self.agents[other]
        if goes_first and me["route_stop"] == me["route_first"]:
            self._set_free(agent)
        if not (it["present"] and _routes_meet(self.agents, agent, other, self.routes.points)):
            return False
        if goes_first:
            self._set_free(agent)
            if me["last_step"] >= 0:  # its log may have it waiting
                me["cruise_mps"] = max(me["cruise_mps"], min(self._usual_mps(agent), 6.0))
        self._edit(agent)
        return True

    def _straight_on(self, agent: int) -> Plan:
        return self._manoeuvres(agent).plan(MetaAction.KEEP_STRAIGHT, 0.0)

    def _manoeuvres(self, agent: int) -> Manoeuvres:
        return Manoeuvres(self.lanes, self.agents, agent, int(self._route_value(agent, LANE, -1)))

    def _route_value(self, agent: int, column: int, without_route: float) -> float:
        me = self.agents[agent]
        route = self.routes.points[me["route_first"] : me["route_stop"]]
        return float(route[index_at(route, me["arc_m"]), column]) if len(route) else without_route

    def _usual_mps(self, agent: int) -> float:
        """The speed of an agent that has none of its own."""
        usual = _USUAL_MPS.get(self.agents["category"][agent])
        if usual is not None or self._route_value(agent, LANE, -1) < 0:
            return usual or _OFF_LANE_MPS
        limit = self._route_value(agent, LIMIT_MPS, np.inf)
        return limit if limit < np.inf else DEFAULT_SPEED_LIMIT_MPS

    def _edit(self, agent: int) -> None:
        self.agents["edited"][agent] = True
        take_over(self.agents, agent, self.routes.points, self.now)

    def _set_free(self, agent: int) -> None:
        """Lets an agent go faster than its log, on the same route."""
        require_mobile(self.agents["category"][agent])
        me = self.agents[agent]
        if me["route_stop"] == me["route_first"]:
            self._adopt(agent, self._straight_on(agent))
        self._edit(agent)
        if me["at_logged_pace"]:
            me["at_logged_pace"], me["cruise_mps"] = False, me["speed"]
        top_mps = _FASTEST_MPS.get(me["category"]) or _SPEEDING_SHARE * self._usual_mps(agent)
        me["boost_top_mps"] = max(top_mps, me["speed"] + 2.0)

    def _adopt(self, agent: int, plan: Plan) -> None:
        me = self.agents[agent]
        me["route_first"], me["route_stop"] = self.routes.add(plan.path, plan.chain, plan.steers_to_m)
        me["stopped_for_m"] -= me["arc_m"] - 1.0
        me["arc_m"], me["halt_m"] = 0.0, np.inf
        me["on_logged_route"] = me["at_logged_pace"] = me["parked"] = False
        me["cuts_in_to_m"] = plan.steers_to_m if plan.cuts_in else -np.inf
        me["noticed_from"] = self.now + _NOTICE_STEPS if plan.cuts_in else 0
        me["leaves_at_end"] = me["last_step"] < 0 and bool(plan.chain)
        self._edit(agent)


@kernel
def _routes_meet(agents: np.ndarray, a: int, b: int, routes: np.ndarray) -> bool:
    if not (has_route(agents[a]) and has_route(agents[b])):
        return False
    return shared_stretch(agents[a], agents[b], routes, ORDERED_SIGHT_M, ORDERED_SIGHT_M)[0] < np.inf
