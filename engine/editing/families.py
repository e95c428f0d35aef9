"""The built-in edits. Each method draws one variant of its family, or None where the scene cannot host it."""

from dataclasses import replace

import numpy as np

from hardmile.engine.scene.constraints import Constraint, Lifecycle, MetaAction, Spawn, SpeedIntent
from hardmile.engine.scene.conventions import EGO_LENGTH_M
from hardmile.engine.scene.geometry import shift_forward, transform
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
        lead = self.around.in_role("lead")
        if lead and self.rng.random() < 0.6:
            ahead_m, speed_mps = self.around.place_of(lead)
            if speed_mps > 3.0 and ahead_m < 12.0 + 2.5 * self.speed_mps:
                return [self._brake(lead, ahead_m, speed_mps)]
        ahead_m, speed_mps = self._gap_m(0.8, 1.8), max(self.speed_mps * self._between(0.85, 1.1), 3.5)
        ahead_m += max(speed_mps - self.speed_mps, 0.0) * -FIRST_FRAME_S
        enter = self._enter_lane(ahead_m, speed_mps)
        return [*self._clear(ahead_m), enter, self._brake(enter.agent, ahead_m, speed_mps)] if enter else None

    def slow_lead(self) -> Constraints:
        category = Category.BICYCLE if self.rng.random() < 0.3 else Category.VEHICLE
        speed_mps = self.speed_mps * self._between(0.2, 0.6)
        speed_mps = min(speed_mps, 6.0) if category is Category.BICYCLE else speed_mps
        ahead_m = self._stopping_m(self.speed_mps - speed_mps)
        enter = self._enter_lane(ahead_m, speed_mps, category=category) if speed_mps > 0.8 else None
        return [*self._clear(ahead_m), enter] if enter else None

    def lead_pulls_away(self) -> Constraints:
        ahead_m = self._gap_m(0.3, 1.5) + self._between(0.0, 4.0)
        enter = self._enter_lane(ahead_m, self.speed_mps * self._between(0.5, 1.0))
        return [*self._clear(ahead_m), enter, self._speed_up(enter.agent)] if enter else None

    def lead_removed(self) -> Constraints:
        lead = self.around.in_role("lead")
        return [_exit(lead)] if lead else None

    # Standing obstacles

    def stopped_vehicle(self) -> Constraints:
        ahead_m = self._stopping_m(self.speed_mps)
        stopped = self._block(ahead_m, Category.VEHICLE, left_m=self._between(-1.0, 0.4))
        return stopped and [*self._clear(ahead_m), *stopped]

    def road_works(self) -> Constraints:
        ahead_m, left_m = self._stopping_m(self.speed_mps) - 1.5, self._between(-0.4, 0.4)
        if self.rng.random() < 0.5:
            parts = [self._block(ahead_m, Category.BARRIER, left_m, turned_rad=np.pi / 2)]
        else:
            parts = [
                self._block(ahead_m + 1.5 * i, Category.TRAFFIC_CONE, left_m + 0.7 * (i - 1))
                for i in range(3)
            ]
        works = [constraint for part in parts for constraint in part or ()]
        return [*self._clear(ahead_m), *works] if works else None

    def cut_out(self) -> Constraints:
        """The lead swerves out from behind a stopped vehicle."""
        lead_m, side = self._gap_m(0.6, 1.1), self._side()
        stopped_m = max(self._stopping_m(self.speed_mps), lead_m + 8.0 + 1.2 * self.speed_mps)
        stopped = self._block(stopped_m, Category.VEHICLE, 0.0)
        lead = self._enter_lane(lead_m, self.speed_mps) if self.speed_mps > 4.0 else None
        if not (stopped and lead and self.around.lane_pose(lead_m, side * _LANE_M) is not None):
            return None
        return [*self._clear(stopped_m), *stopped, lead, self._change_lane(lead.agent, side, FIRST_FRAME_S)]

    # From the side

    def cut_in(self) -> Constraints:
        side = self._side()
        near = self.around.vehicles((7.0, 10.0 + 1.5 * self.speed_mps), _band(side, 2.2, 5.2), moving=True)
        if agent := self._pick(near):
            (ahead_m, speed_mps), entering = self.around.place_of(agent), []
        else:
            speed_mps = max(self.speed_mps * self._between(0.45, 0.8), 3.0)
            ahead_m = self._stopping_m(max(self.speed_mps - speed_mps, 0.0))
            if not (enter := self._enter_lane(ahead_m, speed_mps, side * _LANE_M)):
                return None
            agent, entering = enter.agent, [enter]
        constraints = [
            *self._clear(ahead_m),
            *entering,
            self._change_lane(agent, -side, self._between(-1.3, -0.6)),
        ]
        if speed_mps > 0.75 * self.speed_mps:
            constraints.append(self._brake(agent, ahead_m, speed_mps, least_mps=max(0.4 * speed_mps, 2.5)))
        return constraints

    def pull_out(self) -> Constraints:
        """A parked car joins the ego's lane."""
        side, ahead_m = self._side(), self._stopping_m(max(self.speed_mps - 2.5, 0.0))
        parked = self.around.vehicles((ahead_m - 3.0, ahead_m + 8.0), _band(side, 2.0, 4.2), moving=False)
        agent, entering = self._pick(parked), []
        if not agent:
            pose = self.around.pose_at(ahead_m, side * self._between(2.5, 3.0))
            kerb, scene = self.around.pose_at(ahead_m, side * 3.5), self.around.scene
            if not scene.map.on_road(kerb[None])[0] or scene.lanes.lanes_at(pose, 2.0, np.pi):
                return None
            entering = [self._enter(Category.VEHICLE, pose, 0.0)]
            agent = entering[0].agent
        start_s = self._between(-1.5, -1.1)
        change = replace(self._change_lane(agent, -side, start_s), end_s=start_s + 4.0)
        go = replace(self._speed_up(agent), start_s=start_s, end_s=start_s + self._between(1.5, 2.2))
        return [*self._clear(ahead_m), *entering, change, go]

    def pedestrian_crossing(self) -> Constraints:
        ahead_m, side = self._stopping_m(self.speed_mps), self._side()
        walk_mps = self._between(1.0, 2.2)
        arrival_s = min((ahead_m - EGO_LENGTH_M / 2) / max(self.speed_mps, 1.0), 4.0) + self._between(
            -0.6, 0.4
        )
        pose = self.around.pose_at(ahead_m) + np.array([0.0, 0.0, -side * self._between(1.3, 1.85)])
        pose = shift_forward(pose, -walk_mps * (arrival_s - FIRST_FRAME_S))
        enter = self._enter(Category.PEDESTRIAN, pose, walk_mps)
        return [*self._clear(ahead_m - 6.0), enter, self._order(enter.agent, SpeedIntent.GO_BEFORE)]

    # At a junction

    def crossing_goes_first(self) -> Constraints:
        return self._crossing(SpeedIntent.GO_BEFORE)

    def crossing_yields(self) -> Constraints:
        return self._crossing(SpeedIntent.YIELD_TO)

    def culprit_goes_first(self) -> Constraints:
        """The agent that the planner failed to yield to crosses sooner, or lingers."""
        culprit = self.around.in_role("culprit")
        if not culprit:
            return None
        pace = self._speed_up(culprit) if self.rng.random() < 0.4 else self._ease_off(culprit, 0.4, 0.9)
        return [self._order(culprit, SpeedIntent.GO_BEFORE), pace]

    def culprit_yields(self) -> Constraints:
        culprit = self.around.in_role("culprit")
        return (
            [self._order(culprit, SpeedIntent.YIELD_TO), self._ease_off(culprit, 1.5, 3.0)]
            if culprit
            else None
        )

    # From the other direction

    def oncoming(self) -> Constraints:
        speed_mps = self._between(4.0, 11.0)
        enter = self._enter_oncoming((self.speed_mps + speed_mps) * self._between(2.0, 4.0) + 8.0, speed_mps)
        return [enter[0]] if enter else None

    def oncoming_u_turn(self) -> Constraints:
        ahead_m = self._stopping_m(self.speed_mps) + 2.0
        entered = self._enter_oncoming(ahead_m, self._between(2.5, 4.0), lanes_over=2 + self.rng.random())
        if not entered:
            return None
        enter, side = entered
        action = MetaAction.U_TURN_LEFT if side > 0 else MetaAction.U_TURN_RIGHT
        return [enter, Constraint(enter.agent, self._between(-1.2, -0.5), _END_S, action=action)]

    def oncoming_bypass(self) -> Constraints:
        """An oncoming vehicle takes the ego's lane to get round a stopped one."""
        speed_mps, stopped_m = self._between(4.5, 7.0), self._stopping_m(self.speed_mps) + 14.0
        stopped = self._enter_oncoming(stopped_m, 0.0)
        moving = self._enter_oncoming(stopped_m + 6.0 + speed_mps, speed_mps)
        if not (stopped and moving):
            return None
        action = MetaAction.BYPASS_LEFT if moving[1] > 0 else MetaAction.BYPASS_RIGHT
        swerve = Constraint(moving[0].agent, -1.4, _END_S, action=action)
        insist = self._order(moving[0].agent, SpeedIntent.GO_BEFORE)
        return [stopped[0], _stand(stopped[0].agent), moving[0], swerve, insist]

    # The ego itself

    def ego_faster(self) -> Constraints:
        if self.speed_mps > 0.8 * self.around.route.speed_limit_mps:
            return None
        return [replace(self._speed_up(self.around.ego_id), start_s=FIRST_FRAME_S, end_s=0.0)]

    def ego_other_way(self) -> Constraints:
        """The ego takes another branch at the next junction."""
        lanes, route = self.around.scene.lanes, self.around.route.lanes
        for lane in self.around.starting_within(route[1:], 4.0 + 2.0 * self.speed_mps):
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

    def _stopping_m(self, closing_mps: float) -> float:
        """How far ahead something slower may be so that the ego has to brake, and can."""
        braking_m = closing_mps**2 / (2 * self._between(2.0, 3.4)) + closing_mps * self._between(0.4, 0.9)
        return EGO_LENGTH_M + self._between(1.5, 3.5) + 0.3 * (self.speed_mps - closing_mps) + braking_m

    def _clear(self, ahead_m: float) -> list[Constraint]:
        """Takes out the vehicles that would hide or hit something new in the ego's lane."""
        around = self.around
        return [
            _exit(agent)
            for agent in around.in_the_way(around.way, around.now_m, around.now_m + ahead_m + 8.0)
        ]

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

    def _enter_oncoming(
        self, ahead_m: float, speed_mps: float, lanes_over: float = 1.0
    ) -> tuple[Constraint, int] | None:
        """An agent in the oncoming lane, and the side of the ego that this lane is on."""
        for side in (1, -1):
            pose = self.around.lane_pose(
                ahead_m - speed_mps * FIRST_FRAME_S, side * lanes_over * _LANE_M, oncoming=True
            )
            if pose is not None:
                return self._enter(Category.VEHICLE, pose, speed_mps), side
        return None

    def _block(
        self, ahead_m: float, category: Category, left_m: float, turned_rad: float = 0.0
    ) -> Constraints:
        if (pose := self.around.lane_pose(ahead_m)) is None:
            return None
        enter = self._enter(category, transform(pose, np.array([0.0, left_m, turned_rad])), 0.0)
        return [enter, _stand(enter.agent)] if category is Category.VEHICLE else [enter]

    def _crossing(self, order: SpeedIntent) -> Constraints:
        """A vehicle that would reach the ego's way about when the ego does."""
        around, lanes = self.around, self.around.scene.lanes
        least_m = EGO_LENGTH_M + 1.5 + self.speed_mps**2 / 7.0
        most_m = 7.0 + 3.5 * self.speed_mps + (8.0 if order is SpeedIntent.YIELD_TO else 0.0)
        options = [crossing for crossing in around.crossings if least_m < crossing[2] < most_m]
        if not options:
            return None
        lane, along_m, ahead_m = options[self.rng.integers(len(options))]
        action = turn_action(lanes, lane)
        speed_mps = (
            self._between(5.0, 10.0) if action is MetaAction.KEEP_STRAIGHT else self._between(3.0, 5.0)
        )
        arrival_s = min((ahead_m - EGO_LENGTH_M / 2) / max(self.speed_mps, 1.0), 3.5) - self._between(
            -0.2, 0.6
        )
        if order is SpeedIntent.YIELD_TO:
            arrival_s = self._between(1.0, 2.0)  # near enough to be braking by the sample's present
        path = lanes.chain_path(lanes.extend_back([lane], 70.0))
        meeting_m = project(path, *lanes.paths[lane][0, :2])[0] + along_m
        s = meeting_m - speed_mps * (arrival_s - FIRST_FRAME_S)
        if s < 0:
            return None
        enter = self._enter(Category.VEHICLE, pose_beside(path, s), speed_mps)
        steer = Constraint(enter.agent, FIRST_FRAME_S, _END_S, action=action)
        queue = map(_exit, around.in_the_way(path, s - 8.0, meeting_m + 4.0))
        return [*queue, enter, steer, self._order(enter.agent, order)]

    def _order(self, agent: str, order: SpeedIntent) -> Constraint:
        return Constraint(agent, FIRST_FRAME_S, _END_S, speed=order, other=self.around.ego_id)

    def _brake(self, agent: str, ahead_m: float, speed_mps: float, least_mps: float = 0.0) -> Constraint:
        """To a stop if the ego can then stop behind it in comfort; otherwise only as far as it can follow."""
        start_s, rate_mps2 = self._between(-0.8, -0.3), self._between(3.0, 6.0)
        gap_m = ahead_m - EGO_LENGTH_M - 2.0
        for end_mps in np.arange(least_mps, speed_mps, 1.0):
            lead_m = (speed_mps - end_mps) ** 2 / (2 * rate_mps2) + (speed_mps - end_mps) * start_s
            closing_mps = max(self.speed_mps - end_mps, 0.0)
            if closing_mps**2 / (2 * 3.3) + 0.4 * closing_mps < gap_m + lead_m:
                break
        else:
            end_mps = speed_mps
        span_s = max((speed_mps - end_mps) / rate_mps2, 0.8) + (
            self._between(0.5, 4.0) if end_mps == 0 else 0.0
        )
        end_s = round(start_s + span_s, 2)
        return Constraint(agent, start_s, end_s, speed=SpeedIntent.HARD_BRAKE, acceleration_mps2=rate_mps2)

    def _ease_off(self, agent: str, least_s: float, most_s: float) -> Constraint:
        start_s, rate_mps2 = self._between(-1.3, -0.7), self._between(2.5, 3.5)
        end_s = start_s + self._between(least_s, most_s)
        return Constraint(agent, start_s, end_s, speed=SpeedIntent.HARD_BRAKE, acceleration_mps2=rate_mps2)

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


def _exit(agent: str) -> Constraint:
    return Constraint(agent, FIRST_FRAME_S, FIRST_FRAME_S, lifecycle=Lifecycle.EXIT)
