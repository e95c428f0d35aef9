"""The parts that built-in edits are made of, drawn at random and sized to the ego's speed."""

from itertools import count

import numpy as np

from hardmile.engine.scene.constraints import Constraint, Lifecycle, MetaAction, Spawn, SpeedIntent
from hardmile.engine.scene.conventions import EGO_LENGTH_M
from hardmile.engine.scene.geometry import transform
from hardmile.engine.scene.tracks import TYPICAL_SIZE_M, Category
from hardmile.engine.scene.visibility import sight_m

from .surroundings import FIRST_FRAME_S, Surroundings

Constraints = list[Constraint] | None

END_S = 7.0
LANE_M = 3.5
_VEHICLE_SIZES_M = ((4.0, 1.8, 1.5), (4.6, 1.9, 1.5), (4.9, 2.0, 1.8), (5.8, 2.1, 2.3), (7.5, 2.4, 3.0))
_VEHICLE_SHARES = (0.25, 0.35, 0.25, 0.1, 0.05)


class Sketch:
    """One edit in the making."""

    def __init__(self, around: Surroundings, rng: np.random.Generator) -> None:
        self.around, self.rng = around, rng
        self.speed_mps = around.speed_mps
        self.names = (name for n in count(1) if (name := f"added_{n}") not in around.log.ids)

    def between(self, low: float, high: float) -> float:
        return round(float(self.rng.uniform(low, high)), 2)

    def side(self) -> int:
        return 1 if self.rng.random() < 0.5 else -1

    def pick(self, agents: list[str]) -> str | None:
        return agents[self.rng.integers(len(agents))] if agents else None

    def gap_m(self, least_s: float, most_s: float) -> float:
        """From centre to centre, at a time gap."""
        return EGO_LENGTH_M + self.between(1.5, 4.0) + self.speed_mps * self.between(least_s, most_s)

    def stopping_m(self, closing_mps: float) -> float:
        """How far ahead something slower may be so that the ego has to brake, and can."""
        braking_m = closing_mps**2 / (2 * self.between(2.0, 3.4)) + closing_mps * self.between(0.4, 0.9)
        return EGO_LENGTH_M + self.between(1.5, 3.5) + 0.3 * (self.speed_mps - closing_mps) + braking_m

    def clear(self, ahead_m: float) -> list[Constraint]:
        """Takes out the vehicles that would hide something new in the ego's lane, or be hit next."""
        around = self.around
        reach_m = max(ahead_m, 5.0 * self.speed_mps) + 8.0
        return [
            removal(agent) for agent in around.in_the_way(around.way, around.now_m, around.now_m + reach_m)
        ]

    def enter(self, category: Category, pose: np.ndarray, speed_mps: float) -> Constraint:
        size_m = TYPICAL_SIZE_M[category]
        if category is Category.VEHICLE:
            size_m = _VEHICLE_SIZES_M[self.rng.choice(len(_VEHICLE_SIZES_M), p=_VEHICLE_SHARES)]
        scale = self.between(0.95, 1.05)
        length_m, width_m, height_m = (round(scale * extent_m, 2) for extent_m in size_m)
        x, y, heading = pose.tolist()
        spawn = Spawn(category, (x, y, heading), round(speed_mps, 2), (length_m, width_m, height_m))
        return Constraint(
            next(self.names), FIRST_FRAME_S, FIRST_FRAME_S, lifecycle=Lifecycle.ENTER, spawn=spawn
        )

    def enter_lane(
        self, ahead_m: float, speed_mps: float, left_m: float = 0.0, category: Category = Category.VEHICLE
    ) -> Constraint | None:
        """An agent that will be `ahead_m` ahead at the window's present."""
        pose = self.around.lane_pose(ahead_m + speed_mps * FIRST_FRAME_S, left_m)
        return None if pose is None else self.enter(category, pose, speed_mps)

    def enter_oncoming(self, ahead_m: float, speed_mps: float) -> tuple[Constraint, int] | None:
        """An agent in the oncoming lane, and the side of the ego that this lane is on."""
        for side in (1, -1):
            pose = self.around.lane_pose(ahead_m - speed_mps * FIRST_FRAME_S, side * LANE_M, oncoming=True)
            if pose is not None:
                return self.enter(Category.VEHICLE, pose, speed_mps), side
        return None

    def block(
        self, ahead_m: float, category: Category, left_m: float, turned_rad: float = 0.0
    ) -> Constraints:
        """Something that stands in the lane, in sight, and not where waiting behind it blocks a junction."""
        pose, before = self.around.lane_pose(ahead_m), self.around.pose_at(ahead_m - 8.0)
        if pose is None or ahead_m > sight_m(self.speed_mps):
            return None
        if self.around.scene.map.intersections.covers(np.array([pose, before])).any():
            return None
        enter = self.enter(category, transform(pose, np.array([0.0, left_m, turned_rad])), 0.0)
        return [enter, standstill(enter.agent)] if category is Category.VEHICLE else [enter]

    def order(self, agent: str, order: SpeedIntent) -> Constraint:
        return Constraint(agent, FIRST_FRAME_S, END_S, speed=order, other=self.around.ego_id)

    def brake(self, agent: str, ahead_m: float, speed_mps: float, least_mps: float = 0.0) -> Constraint:
        """To a stop if the ego can then stop behind it in comfort; otherwise only as far as it can follow."""
        start_s, rate_mps2 = self.between(-0.8, -0.3), self.between(3.0, 6.0)
        gap_m = ahead_m - EGO_LENGTH_M - 2.0
        for end_mps in np.arange(least_mps, speed_mps, 1.0):
            lead_m = (speed_mps - end_mps) ** 2 / (2 * rate_mps2) + (speed_mps - end_mps) * start_s
            closing_mps = max(self.speed_mps - end_mps, 0.0)
            if closing_mps**2 / (2 * 3.3) + 0.4 * closing_mps < gap_m + lead_m:
                break
        else:
            end_mps = speed_mps
        span_s = max((speed_mps - end_mps) / rate_mps2, 0.8) + (
            self.between(0.5, 4.0) if end_mps == 0 else 0.0
        )
        end_s = round(start_s + span_s, 2)
        return Constraint(agent, start_s, end_s, speed=SpeedIntent.HARD_BRAKE, acceleration_mps2=rate_mps2)

    def ease_off(self, agent: str, least_s: float, most_s: float) -> Constraint:
        start_s, rate_mps2 = self.between(-1.3, -0.7), self.between(2.5, 3.5)
        end_s = start_s + self.between(least_s, most_s)
        return Constraint(agent, start_s, end_s, speed=SpeedIntent.HARD_BRAKE, acceleration_mps2=rate_mps2)

    def speed_up(self, agent: str) -> Constraint:
        start_s, rate_mps2 = self.between(-1.4, -0.5), self.between(1.2, 2.4)
        return Constraint(
            agent, start_s, start_s + 4.0, speed=SpeedIntent.SPEED_UP, acceleration_mps2=rate_mps2
        )

    def change_lane(self, agent: str, side: int, start_s: float) -> Constraint:
        action = MetaAction.LANE_CHANGE_LEFT if side > 0 else MetaAction.LANE_CHANGE_RIGHT
        return Constraint(agent, start_s, start_s + self.between(2.5, 4.0), action=action)


def standstill(agent: str) -> Constraint:
    return Constraint(agent, FIRST_FRAME_S, 2 * END_S, action=MetaAction.STATIONARY)


def removal(agent: str) -> Constraint:
    return Constraint(agent, FIRST_FRAME_S, FIRST_FRAME_S, lifecycle=Lifecycle.EXIT)
