"""Plans the path of each meta-action from an agent's present pose."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hardmile.engine.scene.compiled import kernel
from hardmile.engine.scene.constraints import MetaAction
from hardmile.engine.scene.conventions import DEFAULT_SPEED_LIMIT_MPS
from hardmile.engine.scene.geometry import transform
from hardmile.engine.scene.lane_graph import LEFT, RIGHT, LaneGraph
from hardmile.engine.scene.paths import make_path, pose_beside, project, project_poses
from hardmile.engine.scene.tracks import Category

from .following import first_touch_m
from .routes import LATERAL_MPS2, ROUTE_LENGTH_M, TURN_RAD, U_TURN_RAD, steer_onto, straight_path
from .state import AT_REST_MPS, Record, pose_of

_PEAK_BEND = 5.77  # a quintic shift of d over a length l bends by at most this times d / l^2
_TIGHTEST_RADIUS_M = 4.5
_SLOWEST_MPS = 4.0
_TURN_SEARCH_M = 300.0


class Impossible(Exception):
    """Why a constraint cannot be met, as the rest of a sentence that starts with the agent."""


class NotYet(Impossible):
    """It cannot start now, but may a moment later."""


def may_retry(problem: Impossible, step: int, first: int, last: int) -> bool:
    """What is only blocked for the moment is tried again through the first 60% of its span."""
    return isinstance(problem, NotYet) and step <= first + 0.6 * (last - first)


def require_mobile(category: int) -> None:
    if category > Category.BICYCLE:
        raise Impossible("is a static object, and cannot move")


@dataclass(frozen=True)
class Plan:
    path: np.ndarray
    chain: list[int]
    least_mps: float = 0.0  # the desired speed that the manoeuvre needs
    steers_to_m: float = 0.0  # where it is back in a lane
    cuts_in: bool = False


class Manoeuvres:
    """The plans open to one agent now. `side` is 1 for left and -1 for right.

    With `turns_across`, a U-turn needs no lane of its own.
    """

    def __init__(
        self, lanes: LaneGraph, agents: np.ndarray, index: int, planned_lane: int, turns_across: bool = True
    ) -> None:
        self.lanes, self.agents, self.index, self.turns_across = lanes, agents, index, turns_across
        self.me = me = agents[index]
        self.pose, self.speed = pose_of(me), float(me["speed"])
        self.here = lanes.lanes_at(self.pose)
        # In the middle of a lane change, its lane is the one that it is making for.
        if planned_lane in self.here or (planned_lane >= 0 and me["arc_m"] < me["cuts_in_to_m"]):
            self.here = [planned_lane, *(lane for lane in self.here if lane != planned_lane)]

    def limit_mps(self, lane: int) -> float:
        limit = float(self.lanes.map.speed_limits_mps[lane])
        return limit if limit > 0 else DEFAULT_SPEED_LIMIT_MPS

    def plan(self, action: MetaAction, span_s: float) -> Plan:
        """For any action but STATIONARY."""
        on_foot = self.me["category"] == Category.PEDESTRIAN
        if action == MetaAction.KEEP_STRAIGHT:
            return _walk(self.me, 0.0) if on_foot else self.keep_straight()
        side = 1 if action.name.endswith("LEFT") else -1
        u_turn = action in (MetaAction.U_TURN_LEFT, MetaAction.U_TURN_RIGHT)
        if u_turn or action in (MetaAction.TURN_LEFT, MetaAction.TURN_RIGHT):
            angle_rad = side * (math.pi if u_turn else math.pi / 2)
            return _walk(self.me, angle_rad) if on_foot else self.turn(side, u_turn, span_s)
        if on_foot:
            raise Impossible("is a pedestrian, and has no lane to leave")
        if action in (MetaAction.BYPASS_LEFT, MetaAction.BYPASS_RIGHT):
            return self.bypass(side, span_s)
        return self.change_lane(side, span_s)

    def keep_straight(self) -> Plan:
        if not self.here:
            return Plan(straight_path(self.pose), [], _SLOWEST_MPS)
        # Just past a fork, the straight way is still within reach.
        forks = [
            lane
            for lane in self.here[1:]
            if set(self.lanes.predecessors[lane]) & set(self.lanes.predecessors[self.here[0]])
            and abs(self._place(lane)[1]) < 1.0
        ]
        return self._along([self.lanes.straightest([self.here[0], *forks])])

    def change_lane(self, side: int, span_s: float) -> Plan:
        target = self._lane_beside(side, span_s)
        chain = self.lanes.extend([target], ROUTE_LENGTH_M)
        shift_m = abs(self._place(target)[1])
        cruise = max(self.speed, _SLOWEST_MPS)
        gaining_s = min((cruise - self.speed) / 1.6, span_s)
        length_m = cruise * span_s - 0.5 * (cruise - self.speed) * gaining_s
        shortest_m = _shift_length_m(shift_m, self.speed)
        if _is_alongside(self.agents, self.index, side, shift_m):
            raise NotYet("has another body beside it, where it should change lane")
        for tried_m in (max(length_m, shortest_m), shortest_m):
            path = steer_onto(self.lanes, chain, self.pose, [(tried_m, 0.0)])
            if path[-1, 3] < 0.7 * tried_m:
                problem = Impossible("has too little of that lane left to change into")
            elif _grazes(self.agents, self.index, path, 0.8 * tried_m):
                problem = NotYet("has a standing body in the way of its lane change")
            else:
                least = cruise if self.speed > 2.0 else min(self.limit_mps(target), 8.0)
                return Plan(path, chain, least, tried_m, cuts_in=True)
        raise problem

    def turn(self, side: int, u_turn: bool, span_s: float) -> Plan:
        ways = self._ways_through_junctions()
        least, most = (U_TURN_RAD, np.inf) if u_turn else (TURN_RAD, U_TURN_RAD)
        for chain, distance_m, turn_rad, length_m in ways:
            # A late turn may be taken harder than is comfortable, but not beyond the tyres.
            corner_mps2 = 1.5 * LATERAL_MPS2 * length_m / max(abs(turn_rad), 1e-3)
            in_time = self.speed**2 <= corner_mps2 + 7.0 * max(distance_m + 2.0, 0.0)
            if least <= side * turn_rad < most and in_time:
                if u_turn and distance_m > 50.0 and (across := self._turn_across(side)):
                    return across
                in_span_mps = (distance_m + length_m) / max(span_s - 2.5, 1.0)
                return self._along(chain, min(max(in_span_mps, 6.0), self.limit_mps(chain[0]), 11.0))
        if u_turn and (across := self._turn_across(side)):
            return across
        raise Impossible(f"has no {_name(side)} {'U-turn' if u_turn else 'turn'} ahead that it can take")

    def bypass(self, side: int, span_s: float) -> Plan:
        lane_plan = self._along([self._lane()])
        cruise = max(self.speed, _SLOWEST_MPS + 1.0)
        bodies = self._bodies_ahead(lane_plan.path, cruise * span_s)
        shift_m, reach_m, past_m = 2.2 + max(side * self._place(self.here[0])[1], 0.0), 0.0, 0.0
        for count, (gap_m, length_m, offset_m, half_width_m, speed) in enumerate(bodies):
            if count == 0:
                cruise = max(cruise, speed + 4.0)
            stretch = cruise / max(cruise - speed, 1.0)  # a moving body takes longer to pass
            if count == 0:
                reach_m = gap_m * stretch
            elif gap_m * stretch > past_m + _shift_length_m(shift_m, cruise):
                break
            shift_m = max(shift_m, side * offset_m + half_width_m + 0.5 * self.me["width_m"] + 0.7)
            past_m = (gap_m + length_m + self.me["length_m"]) * stretch
        ramp_m = _shift_length_m(shift_m, cruise)
        out_m = max(min(reach_m, 1.3 * ramp_m), _shift_length_m(shift_m, self.speed)) if bodies else ramp_m
        start_m = max(reach_m - out_m, 0.0)
        past_m = max(past_m, start_m + out_m + 1.0)
        back_m = past_m + ramp_m
        gaining_m = 0.5 * (cruise - self.speed) ** 2 / 1.6
        if back_m - 0.3 * ramp_m > cruise * span_s - gaining_m:
            raise Impossible("cannot get round and back within the span")
        if any(map(self._turns, self._lanes_within(back_m))):
            raise Impossible("has to turn at a junction, where it should go round")
        knots = [(start_m + out_m, side * shift_m), (past_m, side * shift_m), (back_m, 0.0)]
        if start_m > 8.0:
            knots.insert(0, (start_m, 0.0))
        path = steer_onto(self.lanes, lane_plan.chain, self.pose, knots)
        if path[-1, 3] < back_m - 0.3 * ramp_m or not self._stays_on_road(path, back_m):
            raise Impossible(f"has no road on its {_name(side)} to go round by")
        if _grazes(self.agents, self.index, path, back_m):
            raise Impossible(f"has a standing body in the way on its {_name(side)}")
        if _is_alongside(self.agents, self.index, side, shift_m):
            raise NotYet("has another body beside it, where it should go round")
        return Plan(path, lane_plan.chain, cruise, back_m, cuts_in=True)

    def _lane(self) -> int:
        if not self.here:
            raise Impossible("is not on a lane")
        return self.here[0]

    def _place(self, lane: int) -> tuple[float, float]:
        return project(self.lanes.paths[lane], self.pose[0], self.pose[1])

    def _along(self, start: list[int], least_mps: float = _SLOWEST_MPS) -> Plan:
        chain = self.lanes.extend(start, ROUTE_LENGTH_M)
        settle_m = max(_shift_length_m(abs(self._place(chain[0])[1]), self.speed), 2.0 * self.speed, 8.0)
        return Plan(steer_onto(self.lanes, chain, self.pose, [(settle_m, 0.0)]), chain, least_mps)

    def _lane_beside(self, side: int, span_s: float) -> int:
        """The neighbouring lane, or the one that a vehicle at the kerb would pull out into."""
        lanes, column = self.lanes, LEFT if side > 0 else RIGHT
        least_m = 1.2 if self.speed < 2.0 else 2.0
        in_lane = self.here and -side * self._place(self.here[0])[1] < least_m
        if in_lane and (neighbor := lanes.neighbor(self.here[0], column)) is not None:
            if -side * self._place(neighbor)[1] < 1.2:
                raise NotYet(f"has no separate lane on its {_name(side)}")
            return neighbor
        # Maps link no neighbours to the kerb, nor always inside junctions.
        parallel = lanes.lanes_at(self.pose, within_m=5.0, within_rad=0.25 if in_lane else 0.6)
        for lane in sorted(parallel, key=self._turns):
            arc_m, offset_m = self._place(lane)
            abreast = -1.0 <= arc_m <= lanes.lengths_m[lane] + 1.0
            if abreast and -side * offset_m >= least_m and not (in_lane and self._turns(lane)):
                return lane
        if in_lane and any(
            lanes.neighbor(lane, column) is not None for lane in self._lanes_within(0.5 * self.speed * span_s)
        ):
            raise NotYet(f"has no lane on its {_name(side)}")
        raise Impossible(f"has no lane on its {_name(side)}")

    def _turns(self, lane: int) -> bool:
        return bool(self.lanes.map.in_intersection[lane]) and abs(self.lanes.turns_rad[lane]) > TURN_RAD

    def _lanes_within(self, distance_m: float) -> list[int]:
        lane = self._lane()
        return self.lanes.extend([lane], distance_m + self._place(lane)[0] - self.lanes.lengths_m[lane])

    def _ways_through_junctions(self) -> Iterator[tuple[list[int], float, float, float]]:
        """Each way through each junction ahead, nearest first: chain, distance, turn and length."""
        lanes, in_junction = self.lanes, self.lanes.map.in_intersection
        own = self._lane()
        overlapping = [
            lane for lane in self.here[1:] if in_junction[lane] and abs(self._place(lane)[1]) < 1.0
        ]
        approach: list[int] = []
        entries, distance_m = [own, *overlapping], -self._place(own)[0]
        while entries and distance_m < _TURN_SEARCH_M:
            ways = [[lane] for lane in entries if in_junction[lane]]
            for way in ways:
                onward = [lane for lane in lanes.successors[way[-1]] if in_junction[lane] and lane not in way]
                turn_rad = sum(lanes.turns_rad[lane] for lane in way)
                if onward and len(way) < 4:
                    ways += [[*way, lane] for lane in onward]
                if not onward or (abs(turn_rad) > TURN_RAD and not all(map(self._turns, onward))):
                    yield approach + way, distance_m, turn_rad, sum(lanes.lengths_m[lane] for lane in way)
            approach = [*approach, lanes.straightest(entries) if approach else own]
            distance_m += lanes.lengths_m[approach[-1]]
            entries = [lane for lane in lanes.successors[approach[-1]] if lane not in approach]

    def _turn_across(self, side: int) -> Plan | None:
        """A half circle into an opposite lane, at the first place where the road is wide enough."""
        if not self.turns_across:
            return None
        ahead = self._along([self._lane()])
        braking_m = max(self.speed**2 - LATERAL_MPS2 * _TIGHTEST_RADIUS_M, 0.0) / 5.0 + 2.0
        for start_m in (braking_m, braking_m + 10.0, braking_m + 20.0):
            start = pose_beside(ahead.path, start_m)
            for radius_m in (6.0, _TIGHTEST_RADIUS_M, 8.0):
                bend = _circular_arc(start, side * radius_m, math.pi)
                opposite = self.lanes.lanes_at(bend[-1], within_m=3.0, within_rad=0.4)
                if not opposite or start_m > ahead.path[-1, 3]:
                    continue
                chain = self.lanes.extend(opposite[:1], ROUTE_LENGTH_M)
                back = steer_onto(self.lanes, chain, bend[-1], [(15.0, 0.0)])
                lead_in = ahead.path[ahead.path[:, 3] < start_m - 0.5]
                points = np.concatenate([lead_in[:, :2], bend[:-1, :2], back[:, :2]])
                path, end_m = make_path(points, smoothing_passes=1), start_m + math.pi * radius_m + 5.0
                if self._stays_on_road(path, end_m) and not _grazes(self.agents, self.index, path, end_m):
                    return Plan(path, [ahead.chain[0], *chain], 6.0, end_m)
        return None

    def _bodies_ahead(self, path: np.ndarray, reach_m: float) -> list[tuple[float, ...]]:
        """Gap, length, offset, half width and speed of what is in the way along a path, nearest first."""
        agents = self.agents
        near = agents["present"] & (
            np.hypot(agents["x"] - self.pose[0], agents["y"] - self.pose[1]) < reach_m
        )
        near[self.index] = False
        others = agents[near]
        poses = np.column_stack([others["x"], others["y"], others["heading"]])
        arc_m, offset_m, skew_rad = project_poses(path[: int(reach_m) + 10], poses).T
        cos, sin = np.abs(np.cos(skew_rad)), np.abs(np.sin(skew_rad))
        length_m = others["length_m"] * cos + others["width_m"] * sin
        half_width_m = 0.5 * (others["length_m"] * sin + others["width_m"] * cos)
        gap_m = arc_m - 0.5 * (length_m + self.me["length_m"])
        speed = others["speed"] * np.cos(skew_rad)
        in_way = (
            (arc_m > 0) & (np.abs(offset_m) < half_width_m + 0.5 * self.me["width_m"] + 0.2) & (speed > -1)
        )
        return sorted(
            map(tuple, np.column_stack([gap_m, length_m, offset_m, half_width_m, speed])[in_way].tolist())
        )

    def _stays_on_road(self, path: np.ndarray, length_m: float) -> bool:
        poses = path[2 : int(length_m) + 1 : 2]
        forward = np.column_stack([np.cos(poses[:, 2]), np.sin(poses[:, 2])])
        front = poses[:, :2] + 0.5 * self.me["length_m"] * forward
        aside = 0.5 * self.me["width_m"] * forward[:, ::-1] * (-1.0, 1.0)
        return bool(self.lanes.map.on_road(np.concatenate([front + aside, front - aside])).all())


def _circular_arc(start: np.ndarray, left_radius_m: float, angle_rad: float) -> np.ndarray:
    """Poses (N, 3) along a circle from a pose; a negative radius bends right."""
    turned = np.linspace(0.0, math.copysign(angle_rad, left_radius_m), 25)
    local = np.column_stack([left_radius_m * np.sin(turned), left_radius_m * (1 - np.cos(turned)), turned])
    return transform(start, local)


def _walk(me: Record, turn_rad: float) -> Plan:
    """A pedestrian's way: a turn by that angle, if any, and then straight on."""
    pose = pose_of(me)
    if not turn_rad:
        return Plan(straight_path(pose), [])
    bend = _circular_arc(pose, math.copysign(1.0, turn_rad), abs(turn_rad))
    points = np.concatenate([bend[:-1, :2], straight_path(bend[-1], 40.0)[:, :2]])
    return Plan(make_path(points, spacing_m=0.5), [])


def _name(side: int) -> str:
    return "left" if side > 0 else "right"


def _shift_length_m(shift_m: float, speed: float) -> float:
    """The least distance in which a sideways shift keeps to the steering lock and to comfort."""
    return math.sqrt(_PEAK_BEND * shift_m * max(_TIGHTEST_RADIUS_M, speed**2 / (1.1 * LATERAL_MPS2)))


@kernel
def _is_alongside(agents: np.ndarray, index: int, side: int, shift_m: float) -> bool:
    """Whether a moving body is beside the agent, or is coming up too fast to stay behind it."""
    me = agents[index]
    for b in range(len(agents)):
        other = agents[b]
        dx, dy = other.x - me.x, other.y - me.y
        ahead_m, aside_m = dx * me.cos + dy * me.sin, side * (dy * me.cos - dx * me.sin)
        beside = 1.2 < aside_m < shift_m + 0.5 * (me.width_m + other.width_m)
        if (
            other.present
            and beside
            and other.speed >= AT_REST_MPS
            and other.cos * me.cos + other.sin * me.sin > 0.5
        ):
            closing = max(other.speed - me.speed if ahead_m < 0.0 else me.speed - other.speed, 0.0)
            opening = abs(other.speed - me.speed) - closing
            gap_m = abs(ahead_m) - 0.5 * (me.length_m + other.length_m)
            if gap_m + opening < 0.5 + 0.4 * closing + closing * closing / 12.0:
                return True
    return False


@kernel
def _grazes(agents: np.ndarray, index: int, path: np.ndarray, length_m: float) -> bool:
    """Whether the first stretch of a path touches a standing body."""
    me = agents[index]
    for b in range(len(agents)):
        other = agents[b]
        near = math.hypot(other.x - me.x, other.y - me.y) < length_m + other.length_m + me.length_m
        standing = b != index and other.present and other.speed < AT_REST_MPS
        if near and standing and first_touch_m(me, path, other, 0.5, length_m) < np.inf:
            return True
    return False
