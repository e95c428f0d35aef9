"""The built-in edits. Each draws one variant of its family, or None where the scene cannot host it."""

from dataclasses import replace

import numpy as np

from hardmile.engine.scene.constraints import Constraint, MetaAction, SpeedIntent
from hardmile.engine.scene.conventions import EGO_LENGTH_M
from hardmile.engine.scene.geometry import shift_forward
from hardmile.engine.scene.paths import pose_beside, project
from hardmile.engine.scene.tracks import Category
from hardmile.engine.traffic.routes import turn_action

from .sketch import END_S, LANE_M, Constraints, Sketch, removal, standstill
from .surroundings import FIRST_FRAME_S

_TOWN_MPS = 17.0  # nobody walks across a faster road

# The vehicle ahead


def lead_brakes(draw: Sketch) -> Constraints:
    lead = draw.around.in_role("lead")
    if lead and draw.rng.random() < 0.6:
        ahead_m, speed_mps = draw.around.place_of(lead)
        if speed_mps > 3.0 and ahead_m < 12.0 + 2.5 * draw.speed_mps:
            return [draw.brake(lead, ahead_m, speed_mps)]
    ahead_m, speed_mps = draw.gap_m(0.8, 1.8), max(draw.speed_mps * draw.between(0.85, 1.1), 3.5)
    ahead_m += max(speed_mps - draw.speed_mps, 0.0) * -FIRST_FRAME_S
    enter = draw.enter_lane(ahead_m, speed_mps)
    return [*draw.clear(ahead_m), enter, draw.brake(enter.agent, ahead_m, speed_mps)] if enter else None


def slow_lead(draw: Sketch) -> Constraints:
    category = Category.BICYCLE if draw.rng.random() < 0.3 else Category.VEHICLE
    speed_mps = draw.speed_mps * draw.between(0.2, 0.6)
    speed_mps = min(speed_mps, 6.0) if category is Category.BICYCLE else speed_mps
    ahead_m = draw.stopping_m(draw.speed_mps - speed_mps)
    enter = draw.enter_lane(ahead_m, speed_mps, category=category) if speed_mps > 0.8 else None
    return [*draw.clear(ahead_m), enter] if enter else None


def lead_pulls_away(draw: Sketch) -> Constraints:
    ahead_m = draw.gap_m(0.3, 1.5) + draw.between(0.0, 4.0)
    enter = draw.enter_lane(ahead_m, draw.speed_mps * draw.between(0.5, 1.0))
    return [*draw.clear(ahead_m), enter, draw.speed_up(enter.agent)] if enter else None


def lead_removed(draw: Sketch) -> Constraints:
    lead = draw.around.in_role("lead")
    return [removal(lead)] if lead else None


# Standing obstacles


def stopped_vehicle(draw: Sketch) -> Constraints:
    ahead_m = draw.stopping_m(draw.speed_mps)
    stopped = draw.block(ahead_m, Category.VEHICLE, left_m=draw.between(-1.0, 0.4))
    return stopped and [*draw.clear(ahead_m), *stopped]


def road_works(draw: Sketch) -> Constraints:
    ahead_m, left_m = draw.stopping_m(draw.speed_mps) - 1.5, draw.between(-0.4, 0.4)
    if draw.rng.random() < 0.5:
        parts = [draw.block(ahead_m, Category.BARRIER, left_m, turned_rad=np.pi / 2)]
    else:
        parts = [
            draw.block(ahead_m + 1.5 * i, Category.TRAFFIC_CONE, left_m + 0.7 * (i - 1)) for i in range(3)
        ]
    works = [constraint for part in parts for constraint in part or ()]
    return [*draw.clear(ahead_m), *works] if works else None


def cut_out(draw: Sketch) -> Constraints:
    """The lead swerves out from behind a stopped vehicle."""
    lead_m, side = draw.gap_m(0.6, 1.1), draw.side()
    stopped_m = max(draw.stopping_m(draw.speed_mps), lead_m + 8.0 + 1.2 * draw.speed_mps)
    stopped = draw.block(stopped_m, Category.VEHICLE, 0.0)
    lead = draw.enter_lane(lead_m, draw.speed_mps) if draw.speed_mps > 4.0 else None
    if not (stopped and lead and draw.around.lane_pose(lead_m, side * LANE_M) is not None):
        return None
    return [*draw.clear(stopped_m), *stopped, lead, draw.change_lane(lead.agent, side, FIRST_FRAME_S)]


# From the side


def cut_in(draw: Sketch) -> Constraints:
    side = draw.side()
    near = draw.around.vehicles((7.0, 10.0 + 1.5 * draw.speed_mps), _band(side, 2.2, 5.2), moving=True)
    if agent := draw.pick(near):
        (ahead_m, speed_mps), entering = draw.around.place_of(agent), []
    else:
        speed_mps = max(draw.speed_mps * draw.between(0.45, 0.8), 3.0)
        ahead_m = draw.stopping_m(max(draw.speed_mps - speed_mps, 0.0))
        if not (enter := draw.enter_lane(ahead_m, speed_mps, side * LANE_M)):
            return None
        agent, entering = enter.agent, [enter]
    constraints = [
        *draw.clear(ahead_m),
        *entering,
        draw.change_lane(agent, -side, draw.between(-1.3, -0.6)),
    ]
    if speed_mps > 0.75 * draw.speed_mps:
        constraints.append(draw.brake(agent, ahead_m, speed_mps, least_mps=max(0.4 * speed_mps, 2.5)))
    return constraints


def pull_out(draw: Sketch) -> Constraints:
    """A parked car joins the ego's lane."""
    side, ahead_m = draw.side(), draw.stopping_m(max(draw.speed_mps - 2.5, 0.0))
    parked = draw.around.vehicles((ahead_m - 3.0, ahead_m + 8.0), _band(side, 2.0, 4.2), moving=False)
    agent, entering = draw.pick(parked), []
    if not agent:
        pose = draw.around.pose_at(ahead_m, side * draw.between(2.5, 3.0))
        kerb, scene = draw.around.pose_at(ahead_m, side * 3.5), draw.around.scene
        if not scene.map.on_road(kerb[None])[0] or scene.lanes.lanes_at(pose, 2.0, np.pi):
            return None
        entering = [draw.enter(Category.VEHICLE, pose, 0.0)]
        agent = entering[0].agent
    start_s = draw.between(-1.5, -1.1)
    change = replace(draw.change_lane(agent, -side, start_s), end_s=start_s + 4.0)
    go = replace(draw.speed_up(agent), start_s=start_s, end_s=start_s + draw.between(1.5, 2.2))
    return [*draw.clear(ahead_m), *entering, change, go]


def pedestrian_crossing(draw: Sketch) -> Constraints:
    if draw.speed_mps > _TOWN_MPS:
        return None
    ahead_m, side = draw.stopping_m(draw.speed_mps), draw.side()
    walk_mps = draw.between(1.0, 2.2)
    arrival_s = min((ahead_m - EGO_LENGTH_M / 2) / max(draw.speed_mps, 1.0), 4.0) + draw.between(-0.6, 0.4)
    pose = draw.around.pose_at(ahead_m) + np.array([0.0, 0.0, -side * draw.between(1.3, 1.85)])
    pose = shift_forward(pose, -walk_mps * (arrival_s - FIRST_FRAME_S))
    enter = draw.enter(Category.PEDESTRIAN, pose, walk_mps)
    return [*draw.clear(ahead_m - 6.0), enter, draw.order(enter.agent, SpeedIntent.GO_BEFORE)]


# At a junction


def crossing_goes_first(draw: Sketch) -> Constraints:
    return _crossing(draw, SpeedIntent.GO_BEFORE)


def crossing_yields(draw: Sketch) -> Constraints:
    return _crossing(draw, SpeedIntent.YIELD_TO)


def culprit_goes_first(draw: Sketch) -> Constraints:
    """The agent that the planner failed to yield to crosses sooner, or lingers."""
    culprit = draw.around.in_role("culprit")
    if not culprit:
        return None
    pace = draw.speed_up(culprit) if draw.rng.random() < 0.4 else draw.ease_off(culprit, 0.4, 0.9)
    return [draw.order(culprit, SpeedIntent.GO_BEFORE), pace]


def culprit_yields(draw: Sketch) -> Constraints:
    culprit = draw.around.in_role("culprit")
    return [draw.order(culprit, SpeedIntent.YIELD_TO), draw.ease_off(culprit, 1.5, 3.0)] if culprit else None


# From the other direction


def oncoming(draw: Sketch) -> Constraints:
    speed_mps = draw.between(4.0, 11.0)
    enter = draw.enter_oncoming((draw.speed_mps + speed_mps) * draw.between(2.0, 4.0) + 8.0, speed_mps)
    return [enter[0]] if enter else None


def oncoming_bypass(draw: Sketch) -> Constraints:
    """An oncoming vehicle takes the ego's lane to get round a stopped one."""
    speed_mps, stopped_m = draw.between(4.5, 7.0), draw.stopping_m(draw.speed_mps) + 14.0
    stopped = draw.enter_oncoming(stopped_m, 0.0)
    moving = draw.enter_oncoming(stopped_m + 6.0 + speed_mps, speed_mps)
    if not (stopped and moving):
        return None
    action = MetaAction.BYPASS_LEFT if moving[1] > 0 else MetaAction.BYPASS_RIGHT
    swerve = Constraint(moving[0].agent, -1.4, END_S, action=action)
    insist = draw.order(moving[0].agent, SpeedIntent.GO_BEFORE)
    return [stopped[0], standstill(stopped[0].agent), moving[0], swerve, insist]


# The ego itself


def ego_faster(draw: Sketch) -> Constraints:
    if draw.speed_mps > 0.8 * draw.around.route.speed_limit_mps:
        return None
    return [replace(draw.speed_up(draw.around.ego_id), start_s=FIRST_FRAME_S, end_s=0.0)]


def ego_other_way(draw: Sketch) -> Constraints:
    """The ego takes another branch at the next junction."""
    lanes, route = draw.around.scene.lanes, draw.around.route.lanes
    for lane in draw.around.starting_within(route[1:], 4.0 + 2.0 * draw.speed_mps):
        before = int(route[route.tolist().index(lane) - 1])
        actions = {turn_action(lanes.turns_rad[other]) for other in lanes.successors[before]} - {
            turn_action(lanes.turns_rad[lane])
        }
        if actions:
            action = sorted(actions)[draw.rng.integers(len(actions))]
            return [Constraint(draw.around.ego_id, draw.between(-1.0, 0.0), END_S, action=action)]
    return None


def _crossing(draw: Sketch, order: SpeedIntent) -> Constraints:
    """A vehicle that would reach the ego's way about when the ego does."""
    around, lanes = draw.around, draw.around.scene.lanes
    least_m = EGO_LENGTH_M + 1.5 + draw.speed_mps**2 / 7.0
    most_m = 7.0 + 3.5 * draw.speed_mps + (8.0 if order is SpeedIntent.YIELD_TO else 0.0)
    options = [crossing for crossing in around.crossings if least_m < crossing[2] < most_m]
    if not options:
        return None
    lane, along_m, ahead_m = options[draw.rng.integers(len(options))]
    action = turn_action(lanes.turns_rad[lane])
    speed_mps = draw.between(5.0, 10.0) if action is MetaAction.KEEP_STRAIGHT else draw.between(3.0, 5.0)
    arrival_s = min((ahead_m - EGO_LENGTH_M / 2) / max(draw.speed_mps, 1.0), 3.5) - draw.between(-0.2, 0.6)
    if order is SpeedIntent.YIELD_TO:
        arrival_s = draw.between(1.0, 2.0)  # near enough to be braking by the sample's present
    path = lanes.chain_path(lanes.extend_back([lane], 70.0))
    meeting_m = project(path, *lanes.paths[lane][0, :2])[0] + along_m
    s = meeting_m - speed_mps * (arrival_s - FIRST_FRAME_S)
    if s < 0:
        return None
    enter = draw.enter(Category.VEHICLE, pose_beside(path, s), speed_mps)
    steer = Constraint(enter.agent, FIRST_FRAME_S, END_S, action=action)
    queue = map(removal, around.in_the_way(path, s - 8.0, meeting_m + 4.0))
    return [*queue, enter, steer, draw.order(enter.agent, order)]


def _band(side: int, near_m: float, far_m: float) -> tuple[float, float]:
    return (near_m, far_m) if side > 0 else (-far_m, -near_m)
