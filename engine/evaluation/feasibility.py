"""Which meta-actions a vehicle could perform, from the map and the present state alone."""

from dataclasses import dataclass

import numpy as np

from hardmile.engine.scene.compiled import kernel
from hardmile.engine.scene.constraints import Constraint, Lifecycle, MetaAction, Spawn
from hardmile.engine.scene.conventions import STEP_S
from hardmile.engine.scene.geometry import box_separation
from hardmile.engine.scene.paths import pose_beside, pose_on, project
from hardmile.engine.scene.road_map import Light
from hardmile.engine.scene.tracks import TYPICAL_SIZE_M, Category
from hardmile.engine.traffic import label_meta_actions
from hardmile.engine.traffic.driving import replay
from hardmile.engine.traffic.logged import LoggedTraffic
from hardmile.engine.traffic.manoeuvres import Impossible, Manoeuvres, Plan
from hardmile.engine.traffic.routes import TURN_RAD, U_TURN_RAD
from hardmile.engine.traffic.state import blank_agents

from .present import NOW, Present

SPANS_S = {
    "STATIONARY": 6.0,
    "KEEP_STRAIGHT": 6.0,
    "LANE_CHANGE": 6.0,
    "BYPASS": 10.0,
    "TURN": 15.0,
    "U_TURN": 15.0,
}

_OBSTACLE = "evaluation-obstacle"
_SETTLED_M = 0.8
_SETTLED_RAD = 0.08
_BRAKING_MPS2 = 3.0
_CORNERING_MPS2 = 3.0
_LANE_CHANGE_S = 4.0
_TURN_WITHIN_S = 7.0  # half of the span is left for slowing and giving way
_TURNING_MPS = 6.0
_OBSTACLE_AHEAD_S = 3.5
_OBSTACLE_AHEAD_M = 22.0
_ROOM_BEYOND_M = 8.0
_STANDING_MPS = 1.0
_HEADWAY_S = 1.0


@dataclass(frozen=True)
class Case:
    present: Present
    agent: int
    action: MetaAction
    span_s: float
    props: tuple[Constraint, ...]  # what the protocol adds to the scene

    @property
    def forced(self) -> Constraint:
        return Constraint(self.present.log.ids[self.agent], 0.0, self.span_s, action=self.action)


class Feasibility:
    """Paths come from the geometric planner behind the models' refusals. Nothing is simulated."""

    def __init__(self, present: Present) -> None:
        self.present, self.lanes = present, present.scene.lanes
        logged = LoggedTraffic(present.scene)
        self.agents = logged.agents
        replay(self.agents, logged.log[present.step])

    def settled_drivers(self) -> list[int]:
        """Those that run true in their lane. One that is still in a manoeuvre would be read back as such."""
        present, settled = self.present, []
        for agent in present.drivers():
            past = label_meta_actions(self.lanes, present.scene.tracks, agent)[-NOW:]
            aligned = self.lanes.lanes_at(present.log.poses[agent, NOW], _SETTLED_M, _SETTLED_RAD)
            if aligned and (past == MetaAction.KEEP_STRAIGHT).all():
                settled.append(agent)
        return settled

    def case(self, agent: int, action: MetaAction) -> Case | None:
        kind = action.name.removesuffix("_LEFT").removesuffix("_RIGHT")
        side, span_s = 1 if action.name.endswith("LEFT") else -1, SPANS_S[kind]
        planner = Manoeuvres(self.lanes, self.agents, agent, -1)
        speed, props = planner.speed, list[Constraint]()
        try:
            if kind == "STATIONARY":
                stop_s = speed / _BRAKING_MPS2
                feasible = stop_s <= span_s - 1.0 and self._runs_on(
                    planner.keep_straight(), speed * stop_s / 2
                )
            elif kind == "KEEP_STRAIGHT":
                feasible = self._runs_on(planner.keep_straight(), speed * span_s)
            elif kind == "LANE_CHANGE":
                plan, own = planner.change_lane(side, _LANE_CHANGE_S), planner.keep_straight()
                leaves_m = 0.5 * plan.steers_to_m
                feasible = (
                    self._shifts(agent, plan, span_s)
                    and self._runs_on(own, leaves_m)
                    and self._is_clear(agent, own, plan.steers_to_m)
                )
            elif kind == "BYPASS":
                props = self._bypass_props(agent, side, span_s, planner.keep_straight())
                feasible = bool(props)
            else:
                feasible = self._turns(agent, planner.turn(side, kind == "U_TURN", span_s), action, span_s)
        except Impossible:
            return None
        return Case(self.present, agent, action, span_s, tuple(props)) if feasible else None

    def _bypass_props(self, agent: int, side: int, span_s: float, ahead: Plan) -> list[Constraint]:
        """A standing vehicle to go round, as logs hold almost none; empty if there is no way round it."""
        speed = float(self.agents["speed"][agent])
        ahead_m = max(_OBSTACLE_AHEAD_M, _OBSTACLE_AHEAD_S * speed)
        x, y, heading = pose_beside(ahead.path, ahead_m).tolist()
        size_m = TYPICAL_SIZE_M[Category.VEHICLE]
        body = blank_agents(1)
        body[["x", "y", "heading", "length_m", "width_m", "present"]] = (x, y, heading, *size_m[:2], True)
        body["cos"], body["sin"] = np.cos(heading), np.sin(heading)
        plan = Manoeuvres(self.lanes, np.concatenate([self.agents, body]), agent, -1).bypass(
            side, span_s - 1.0
        )
        in_junction = self.lanes.map.intersections.covers(np.array([[x, y]]))[0]
        if in_junction or not (self._shifts(agent, plan, span_s) and self._is_clear(agent, ahead, ahead_m)):
            return []
        spawn = Spawn(Category.VEHICLE, (x, y, heading), 0.0, size_m)
        return [
            Constraint(_OBSTACLE, 0.0, 0.0, lifecycle=Lifecycle.ENTER, spawn=spawn),
            Constraint(_OBSTACLE, 0.0, span_s, lifecycle=Lifecycle.ALIVE, action=MetaAction.STATIONARY),
        ]

    def _shifts(self, agent: int, plan: Plan, span_s: float) -> bool:
        length_m = plan.steers_to_m
        return (
            self._runs_on(plan, length_m)
            and self._is_clear(agent, plan, length_m, max(plan.least_mps, 1.0))
            and self._may_pass([lane for lane, _ in self._lanes_along(plan, length_m)], span_s)
        )

    def _turns(self, agent: int, plan: Plan, action: MetaAction, span_s: float) -> bool:
        speed, lanes = float(self.agents["speed"][agent]), self.lanes
        reach_m = max(speed, _TURNING_MPS) * _TURN_WITHIN_S
        passed = self._lanes_along(plan, reach_m)
        bends = [(lane, start_m) for lane, start_m in passed if self._is_turn(lane)]
        if plan.steers_to_m or not bends:  # a U-turn across the road follows no mapped lane
            return False
        (lane, start_m), side = bends[0], 1 if action.name.endswith("LEFT") else -1
        turn_rad, end_m = side * lanes.turns_rad[lane], start_m + lanes.lengths_m[lane]
        if turn_rad < 0 or (turn_rad >= U_TURN_RAD) != action.name.startswith("U_"):
            return False
        corner_mps2 = _CORNERING_MPS2 * lanes.lengths_m[lane] / turn_rad
        return (
            start_m >= 0.0
            and speed**2 <= corner_mps2 + 2 * _BRAKING_MPS2 * start_m
            and end_m <= min(reach_m, plan.path[-1, 3] - _ROOM_BEYOND_M)
            and self._is_clear(agent, plan, end_m + _ROOM_BEYOND_M)
            and self._may_pass([lane for lane, _ in self._lanes_along(plan, end_m)], span_s)
        )

    def _lanes_along(self, plan: Plan, length_m: float) -> list[tuple[int, float]]:
        """The plan's lanes that start within a length, and where each starts."""
        if not plan.chain:
            return []
        start_m, found = -project(self.lanes.paths[plan.chain[0]], *plan.path[0, :2])[0], []
        for lane in plan.chain:
            if start_m < length_m:
                found.append((lane, start_m))
            start_m += self.lanes.lengths_m[lane]
        return found

    def _is_turn(self, lane: int) -> bool:
        return bool(self.lanes.map.in_intersection[lane]) and abs(self.lanes.turns_rad[lane]) > TURN_RAD

    def _runs_on(self, plan: Plan, length_m: float) -> bool:
        """Whether the mapped lanes go a little further than that, without a turn."""
        length_m += _ROOM_BEYOND_M
        along = self._lanes_along(plan, length_m)
        return (
            bool(along)
            and along[-1][1] + self.lanes.lengths_m[along[-1][0]] >= length_m
            and not any(self._is_turn(lane) for lane, _ in along)
        )

    def _may_pass(self, lanes: list[int], span_s: float) -> bool:
        """Whether no light on those lanes is yellow or red in the first two thirds of the span."""
        lights = self.present.scene.lights.during(self.present.step, round(2 / 3 * span_s / STEP_S))
        return not (lights.states[np.isin(lights.lanes, lanes)] >= Light.YELLOW).any()

    def _is_clear(self, agent: int, plan: Plan, length_m: float, speed_mps: float = 0.0) -> bool:
        """Of standing bodies; with a speed, of moving ones too, which are taken to keep their velocity."""
        return _is_clear(self.agents, agent, plan.path, length_m, speed_mps)


@kernel
def _is_clear(agents: np.ndarray, index: int, path: np.ndarray, length_m: float, speed_mps: float) -> bool:
    me = agents[index]
    for b in range(len(agents)):
        other = agents[b]
        speed = np.hypot(other.vx, other.vy)
        moves = speed >= _STANDING_MPS
        if b == index or not other.present or (moves and speed_mps == 0.0):
            continue
        for s in np.arange(0.0, length_m, 1.0):
            x, y, heading = pose_on(path, s)
            time_s = s / speed_mps if moves else 0.0
            there = (
                other.x + other.vx * time_s,
                other.y + other.vy * time_s,
                other.heading,
                other.length_m + 2.0 * _HEADWAY_S * speed,
                other.width_m,
            )
            if box_separation((x, y, heading, me.length_m, me.width_m), there) <= 0.2:
                return False
    return True
