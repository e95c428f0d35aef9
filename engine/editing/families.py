"""The built-in edits. Each method draws one variant of its family, or None where the scene cannot host it."""

from dataclasses import replace

import numpy as np

from hardmile.engine.scene.constraints import Constraint, Lifecycle, MetaAction, Spawn, SpeedIntent
from hardmile.engine.scene.conventions import EGO_LENGTH_M
from hardmile.engine.scene.geometry import shift_forward
from hardmile.engine.scene.lane_graph import LaneGraph
from hardmile.engine.scene.paths import pose_beside, project
from hardmile.engine.scene.tracks import TYPICAL_SIZE_M, Category

from .surroundings import FIRST_FRAME_S, Surroundings

Constraints = list[Constraint] | None

_END_S = 7.0
_LANE_M = 3.5
_TURN_RAD = 0.6
_U_TURN_RAD = 2.4
_VEHICLE_SIZES_M = ((4.0, 1.8, 1.5), (4.6, 1.9, 1.5), (4.9, 2.0, 1.8), (5.8, 2.1, 2.3), (7.5, 2.4, 3.0))
_VEHICLE_SHARES = (0.25, 0.35, 0.25, 0.1, 0.05)


def turn_action(lanes: LaneGraph, lane: int) -> MetaAction:
    turn_rad = lanes.turns_rad[lane]
    if abs(turn_rad) > _U_TURN_RAD:
        return MetaAction.U_TURN_LEFT if turn_rad > 0 else MetaAction.U_TURN_RIGHT
    if abs(turn_rad) > _TURN_RAD:
        return MetaAction.TURN_LEFT if turn_rad > 0 else MetaAction.TURN_RIGHT
    return MetaAction.KEEP_STRAIGHT


class Families:
    def __init__(self, around: Surroundings, rng: np.random.Generator) -> None:
        self.around, self.rng = around, rng
        self.speed_mps = around.speed_mps
        self.added = 0

    # The vehicle ahead

    def lead_brakes(self) -> Constraints:
        lead = self._pick(
            self.around.vehicles((6.0, 12.0 + 3 * self.speed_mps), (-1.5, 1.5), moving=True)[:1]
        )
        if lead:
            return [self._brake(lead)]
        speed_mps = max(self.speed_mps * self._between(0.85, 1.15), 4.0)
        enter = self._enter_lane(self._gap_m(0.9, 2.4), speed_mps)
        return [enter, self._brake(enter.agent)] if enter else None

    def slow_lead(self) -> Constraints:
        category = Category.BICYCLE if self.rng.random() < 0.3 else Category.VEHICLE
        speed_mps = min(
            self.speed_mps * self._between(0.2, 0.65), 6.0 if category is Category.BICYCLE else 99.0
        )
        closing_mps = self.speed_mps - speed_mps
        ahead_m = self._gap_m(0.3, 0.8) + closing_mps * self._between(1.5, 3.2)
        enter = self._enter_lane(ahead_m, speed_mps, category=category) if speed_mps > 0.8 else None
        return [enter] if enter else None

    def lead_pulls_away(self) -> Constraints:
        lead = self._pick(self.around.vehicles((5.0, 30.0), (-1.5, 1.5), moving=None)[:1])
        if lead:
            return [self._speed_up(lead)]
        enter = self._enter_lane(self._gap_m(0.3, 1.5), self.speed_mps * self._between(0.5, 1.0))
        return [enter, self._speed_up(enter.agent)] if enter else None

    def lead_removed(self) -> Constraints:
        lead = self.around.in_role("lead")
        return [Constraint(lead, FIRST_FRAME_S, FIRST_FRAME_S, lifecycle=Lifecycle.EXIT)] if lead else None

    # Standing obstacles

    def stopped_vehicle(self) -> Constraints:
        return self._block(self._stopping_m(), Category.VEHICLE, left_m=self._between(-1.0, 0.4))

    def road_works(self) -> Constraints:
        ahead_m, left_m = self._stopping_m(), self._between(-0.4, 0.4)
        if self.rng.random() < 0.5:
            return self._block(ahead_m, Category.BARRIER, left_m, turned_rad=np.pi / 2)
        cones = [
            self._block(ahead_m + 1.5 * i, Category.TRAFFIC_CONE, left_m + 0.7 * (i - 1)) for i in range(3)
        ]
        return [constraint for cone in cones for constraint in cone or ()]

    def cut_out(self) -> Constraints:
        """The lead swerves round a stopped vehicle."""
        lead_m, side = self._gap_m(0.8, 1.4), self._side()
        stopped = self._block(
            max(self._stopping_m(), lead_m + 8.0 + 1.5 * self.speed_mps), Category.VEHICLE, 0.0
        )
        lead = self._enter_lane(lead_m, self.speed_mps) if self.speed_mps > 4.0 else None
        if not (stopped and lead and self.around.lane_pose(lead_m, side * _LANE_M) is not None):
            return None
        return [*stopped, lead, self._change_lane(lead.agent, side, self._between(-1.2, -0.6))]

    # From the side

    def cut_in(self) -> Constraints:
        side = self._side()
        near = self.around.vehicles((7.0, 12.0 + 2 * self.speed_mps), _band(side, 2.2, 5.2), moving=True)
        agent, entering = self._pick(near), []
        if not agent:
            speed_mps = max(self.speed_mps * self._between(0.5, 0.9), 3.0)
            ahead_m = self._gap_m(0.1, 0.6) + max(self.speed_mps - speed_mps, 0.0) * self._between(1.0, 2.5)
            if not (enter := self._enter_lane(ahead_m, speed_mps, side * _LANE_M)):
                return None
            agent, entering = enter.agent, [enter]
        change = self._change_lane(agent, -side, self._between(-1.2, -0.3))
        brakes = not entering or self.rng.random() < 0.35
        return [*entering, change, *([self._brake(agent, most_mps=0.5 * self.speed_mps)] if brakes else [])]

    def pull_out(self) -> Constraints:
        """A parked car joins the ego's lane."""
        side, ahead_m = self._side(), self._stopping_m() + 0.5 * self.speed_mps
        parked = self.around.vehicles((ahead_m - 5.0, ahead_m + 12.0), _band(side, 2.0, 4.5), moving=False)
        agent, entering = self._pick(parked), []
        if not agent:
            pose = self.around.pose_at(ahead_m, side * self._between(2.6, 3.2))
            kerb = self.around.pose_at(ahead_m, side * 3.6)
            if not self.around.scene.map.on_road(kerb[None])[0] or self.around.scene.lanes.lanes_at(
                pose, 1.2, np.pi
            ):
                return None
            entering = [self._enter(Category.VEHICLE, pose, 0.0)]
            agent = entering[0].agent
        start_s = self._between(-1.3, -0.7)
        change = self._change_lane(agent, -side, start_s)
        go = replace(self._speed_up(agent), start_s=start_s, end_s=start_s + 2.5)
        return [*entering, replace(change, end_s=start_s + 4.5), go]

    def pedestrian_crossing(self) -> Constraints:
        ahead_m, side = self._stopping_m(), self._side()
        walk_mps = self._between(1.0, 2.2)
        arrival_s = min((ahead_m - EGO_LENGTH_M / 2) / max(self.speed_mps, 1.0), 4.0) + self._between(
            -0.6, 0.4
        )
        pose = self.around.pose_at(ahead_m) + np.array([0.0, 0.0, -side * self._between(1.3, 1.85)])
        pose = shift_forward(pose, -walk_mps * (arrival_s - FIRST_FRAME_S))
        enter = self._enter(Category.PEDESTRIAN, pose, walk_mps)
        return [enter, self._order(enter.agent, SpeedIntent.GO_BEFORE)]

    # At a junction

    def crossing_goes_first(self) -> Constraints:
        return self._crossing(SpeedIntent.GO_BEFORE, lead_s=self._between(-0.3, 0.9))

    def crossing_yields(self) -> Constraints:
        return self._crossing(SpeedIntent.YIELD_TO, lead_s=self._between(-1.0, 0.0))

    def culprit_goes_first(self) -> Constraints:
        culprit = self.around.in_role("culprit")
        return [self._order(culprit, SpeedIntent.GO_BEFORE), self._speed_up(culprit)] if culprit else None

    def culprit_yields(self) -> Constraints:
        culprit = self.around.in_role("culprit")
        return [self._order(culprit, SpeedIntent.YIELD_TO)] if culprit else None

    # From the other direction

    def oncoming(self) -> Constraints:
        speed_mps = self._between(4.0, 11.0)
        enter = self._enter_oncoming((self.speed_mps + speed_mps) * self._between(2.0, 4.0) + 8.0, speed_mps)
        return [enter[0]] if enter else None

    def oncoming_u_turn(self) -> Constraints:
        if not (entered := self._enter_oncoming(self._stopping_m() + 8.0, self._between(2.5, 4.0))):
            return None
        enter, side = entered
        action = MetaAction.U_TURN_LEFT if side > 0 else MetaAction.U_TURN_RIGHT
        return [enter, Constraint(enter.agent, self._between(-1.2, -0.5), _END_S, action=action)]

    def oncoming_bypass(self) -> Constraints:
        """An oncoming vehicle takes the ego's lane to get round a stopped one."""
        speed_mps, stopped_m = self._between(4.5, 7.0), self._stopping_m() + 14.0
        stopped = self._enter_oncoming(stopped_m, 0.0)
        moving = self._enter_oncoming(stopped_m + 6.0 + speed_mps, speed_mps)
        if not (stopped and moving):
            return None
        action = MetaAction.BYPASS_LEFT if moving[1] > 0 else MetaAction.BYPASS_RIGHT
        return [
            stopped[0],
            _stand(stopped[0].agent),
            moving[0],
            Constraint(moving[0].agent, -1.2, 4.5, action=action),
        ]

    # The ego itself

    def ego_faster(self) -> Constraints:
        if self.speed_mps > 0.8 * self.around.route.speed_limit_mps:
            return None
        return [replace(self._speed_up(self.around.ego_id), start_s=FIRST_FRAME_S, end_s=0.0)]

    def ego_other_way(self) -> Constraints:
        """The ego takes another branch at the next junction."""
        lanes, route = self.around.scene.lanes, self.around.route.lanes
        for lane in self.around.ahead_of(route[1:])[:3]:
            before = int(route[route.tolist().index(lane) - 1])
            actions = {turn_action(lanes, other) for other in lanes.successors[before]} - {
                turn_action(lanes, lane)
            }
            if actions:
                action = sorted(actions)[self.rng.integers(len(actions))]
                return [Constraint(self.around.ego_id, self._between(-1.0, 0.0), _END_S, action=action)]
        return None

    def _between(self, low: float, high: float) -> float:
        return round(float(self.rng.uniform(low, high)), 2)

    def _side(self) -> int:
        return 1 if self.rng.random() < 0.5 else -1

    def _pick(self, agents: list[str]) -> str | None:
        return agents[self.rng.integers(len(agents))] if agents else None

    def _gap_m(self, least_s: float, most_s: float) -> float:
        """From centre to centre, at a time gap."""
        return EGO_LENGTH_M + self._between(1.5, 4.0) + self.speed_mps * self._between(least_s, most_s)

    def _stopping_m(self) -> float:
        """How far ahead something may stand so that the ego has to brake, and can."""
        return self._gap_m(0.3, 0.9) + self.speed_mps**2 / (2 * self._between(1.6, 3.2))

    def _enter(self, category: Category, pose: np.ndarray, speed_mps: float) -> Constraint:
        size_m = TYPICAL_SIZE_M[category]
        if category is Category.VEHICLE:
            size_m = _VEHICLE_SIZES_M[self.rng.choice(len(_VEHICLE_SIZES_M), p=_VEHICLE_SHARES)]
        scale = self._between(0.95, 1.05)
        length_m, width_m, height_m = (round(scale * extent_m, 2) for extent_m in size_m)
        x, y, heading = pose.tolist()
        spawn = Spawn(category, (x, y, heading), round(speed_mps, 2), (length_m, width_m, height_m))
        self.added += 1
        return Constraint(
            f"added_{self.added}", FIRST_FRAME_S, FIRST_FRAME_S, lifecycle=Lifecycle.ENTER, spawn=spawn
        )

    def _enter_lane(
        self, ahead_m: float, speed_mps: float, left_m: float = 0.0, category: Category = Category.VEHICLE
    ) -> Constraint | None:
        """An agent that will be `ahead_m` ahead at the window's present."""
        pose = self.around.lane_pose(ahead_m + speed_mps * FIRST_FRAME_S, left_m)
        return None if pose is None else self._enter(category, pose, speed_mps)

    def _enter_oncoming(self, ahead_m: float, speed_mps: float) -> tuple[Constraint, int] | None:
        """An agent in the oncoming lane, and the side of the ego that this lane is on."""
        for side in (1, -1):
            pose = self.around.lane_pose(ahead_m - speed_mps * FIRST_FRAME_S, side * _LANE_M, oncoming=True)
            if pose is not None:
                return self._enter(Category.VEHICLE, pose, speed_mps), side
        return None

    def _block(
        self, ahead_m: float, category: Category, left_m: float, turned_rad: float = 0.0
    ) -> Constraints:
        if self.around.lane_pose(ahead_m) is None:
            return None
        enter = self._enter(
            category, self.around.pose_at(ahead_m, left_m) + np.array([0.0, 0.0, turned_rad]), 0.0
        )
        return [enter, _stand(enter.agent)] if category is Category.VEHICLE else [enter]

    def _crossing(self, order: SpeedIntent, lead_s: float) -> Constraints:
        """A vehicle that would reach the ego's way `lead_s` before the ego does."""
        around, lanes = self.around, self.around.scene.lanes
        least_m = EGO_LENGTH_M + 2.0 + self.speed_mps**2 / 7.0
        options = [c for c in around.crossings if least_m < c[2] < 16.0 + 4.0 * self.speed_mps]
        if not options:
            return None
        lane, along_m, ahead_m = options[self.rng.integers(len(options))]
        action = turn_action(lanes, lane)
        speed_mps = (
            self._between(5.0, 10.0) if action is MetaAction.KEEP_STRAIGHT else self._between(3.0, 5.5)
        )
        arrival_s = min((ahead_m - EGO_LENGTH_M / 2) / max(self.speed_mps, 1.0), 3.8) - lead_s
        path = lanes.chain_path(lanes.extend_back([lane], 70.0))
        s = project(path, *lanes.paths[lane][0, :2])[0] + along_m - speed_mps * (arrival_s - FIRST_FRAME_S)
        if s < 0:
            return None
        enter = self._enter(Category.VEHICLE, pose_beside(path, s), speed_mps)
        return [
            enter,
            Constraint(enter.agent, FIRST_FRAME_S, _END_S, action=action),
            self._order(enter.agent, order),
        ]

    def _order(self, agent: str, order: SpeedIntent) -> Constraint:
        return Constraint(agent, FIRST_FRAME_S, _END_S, speed=order, other=self.around.ego_id)

    def _brake(self, agent: str, most_mps: float = np.inf) -> Constraint:
        start_s, rate_mps2 = self._between(-1.0, -0.2), self._between(3.0, 6.0)
        span_s = min(self._between(1.2, 5.0), max(most_mps / rate_mps2, 0.8))
        return Constraint(
            agent, start_s, start_s + span_s, speed=SpeedIntent.HARD_BRAKE, acceleration_mps2=rate_mps2
        )

    def _speed_up(self, agent: str) -> Constraint:
        start_s, rate_mps2 = self._between(-1.4, -0.5), self._between(1.2, 2.4)
        return Constraint(
            agent, start_s, start_s + 4.0, speed=SpeedIntent.SPEED_UP, acceleration_mps2=rate_mps2
        )

    def _change_lane(self, agent: str, side: int, start_s: float) -> Constraint:
        action = MetaAction.LANE_CHANGE_LEFT if side > 0 else MetaAction.LANE_CHANGE_RIGHT
        return Constraint(agent, start_s, start_s + self._between(2.5, 4.0), action=action)


def _band(side: int, near_m: float, far_m: float) -> tuple[float, float]:
    return (near_m, far_m) if side > 0 else (-far_m, -near_m)


def _stand(agent: str) -> Constraint:
    return Constraint(agent, FIRST_FRAME_S, 2 * _END_S, action=MetaAction.STATIONARY)
