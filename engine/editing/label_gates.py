"""What a label must do beyond scoring well. PDMS ignores lights, direction and no-fault crashes."""

import math

import numpy as np

from hardmile.engine.scene.compiled import kernel
from hardmile.engine.scene.conventions import (
    EGO_LENGTH_M,
    EGO_WIDTH_M,
    PLAN_STEPS,
    POSE_STRIDE,
    REAR_AXLE_TO_CENTER_M,
    STEP_S,
)
from hardmile.engine.scene.geometry import Box, box_at, box_separation, wrap_angle
from hardmile.engine.scene.polylines import ring_holds
from hardmile.engine.scene.road_map import Light
from hardmile.engine.scene.snapshot import NOW, Snapshot
from hardmile.engine.scene.tracks import Category
from hardmile.engine.scoring import Scores, interpolate_plans
from hardmile.engine.scoring.rectangles import ego_rectangle, ring_distance

LEAST_PDMS = 0.8
MOST_LATERAL_MPS2 = 4.0
MOST_TRACKING_ERROR_M = 2.0

_FAR_M = 10.0
_BERTH_S = 0.1  # the least room for a pedestrian or cyclist, as time at the ego's speed
_MOST_BERTH_M = 1.0
_SLOWING_MPS2 = 1.0
_WITH_TRAFFIC_RAD = math.radians(60)
_AGAINST_TRAFFIC_RAD = math.radians(120)
_RULES = ("", "speeding", "red_light", "wrong_way")


def scores_well(scores: Scores) -> np.ndarray:
    """(K,) bool."""
    clean = (scores.nc == 1) & (scores.dac == 1) & (scores.ttc == 1) & (scores.comfort == 1)
    return clean & (scores.pdms >= LEAST_PDMS)


def clearances_m(
    snapshot: Snapshot, motions: np.ndarray, minded: np.ndarray, berth_s: float = 0.0
) -> np.ndarray:
    """(K,): how near motions (K, 41, 4 or more) come to the `minded` agents, less a berth by speed."""
    agents = snapshot.agents
    motions = np.ascontiguousarray(motions[..., :4])
    return _clearances_m(motions, agents.poses, agents.sizes_m, agents.valid & minded[:, None], berth_s)


def broken_rule(
    snapshot: Snapshot, plan: np.ndarray, tracked: np.ndarray, minded: np.ndarray, bypass: bool
) -> str:
    """The first rule broken by a plan (8, 3) as written or as tracked (41, 4 or more); empty if none is."""
    motions = np.empty((2, PLAN_STEPS + 1, 4))
    motions[0], motions[1, :, :3] = tracked[:, :4], interpolate_plans(plan[None])[0]
    motions[1, 0, 3] = tracked[0, 3]
    motions[1, 1:, 3] = np.hypot(*np.diff(motions[1, :, :2], axis=0).T) / STEP_S
    if np.hypot(*(motions[0, :, :2] - motions[1, :, :2])[::POSE_STRIDE].T).max() > MOST_TRACKING_ERROR_M:
        return "not_drivable"
    yaw_rates = wrap_angle(np.diff(motions[..., 2], axis=1)) / STEP_S
    if np.abs(yaw_rates * np.maximum(motions[:, 1:, 3], motions[:, :-1, 3])).max() > MOST_LATERAL_MPS2:
        return "lateral_acceleration"
    if clearances_m(snapshot, motions, minded).min() <= 0:
        return "contact"
    vulnerable = minded & np.isin(snapshot.agents.categories, (Category.PEDESTRIAN, Category.BICYCLE))
    if vulnerable.any() and clearances_m(snapshot, motions, vulnerable, _BERTH_S).min() <= 0:
        return "close_pass"
    # No label can undo the speed that the log hands it, so one that slows down at once is not speeding.
    slowing_mps = _SLOWING_MPS2 * np.maximum(np.arange(PLAN_STEPS + 1) * STEP_S - 1.0, 0.0)
    inherited_mps = tracked[0, 3] + 0.3 - slowing_mps
    if tracked[0, 3] > snapshot.route.speed_limit_mps:
        excused = motions[:, :-POSE_STRIDE, 3]  # it must end within the limit
        excused[excused <= inherited_mps[:-POSE_STRIDE]] = 0.0
    if motions[..., 3].max() > snapshot.route.speed_limit_mps:
        return "speeding"

    road, lights = snapshot.map, snapshot.lights
    red = np.zeros((len(road.lane_ids), PLAN_STEPS + 1), bool)
    red[lights.lanes] = lights.states[:, NOW : NOW + PLAN_STEPS + 1] == Light.RED
    on_route = np.zeros(len(road.lane_ids), bool)
    on_route[snapshot.route.corridor] = True
    rule = _broken_lane_rule(
        motions,
        (road.outlines.points, road.outlines.offsets, road.outlines.bounds),
        (road.centerlines.points, road.centerlines.offsets),
        (road.for_vehicles, road.in_intersection, on_route, red, road.speed_limits_mps),
        bypass,
    )
    return _RULES[rule]


@kernel
def _body(pose: np.ndarray) -> Box:
    x, y, heading = pose[0], pose[1], pose[2]
    center = REAR_AXLE_TO_CENTER_M
    return x + center * math.cos(heading), y + center * math.sin(heading), heading, EGO_LENGTH_M, EGO_WIDTH_M


@kernel
def _clearances_m(
    motions: np.ndarray, poses: np.ndarray, sizes_m: np.ndarray, valid: np.ndarray, berth_s: float
) -> np.ndarray:
    least_m = np.full(len(motions), _FAR_M)
    for k in range(len(motions)):
        for t in range(motions.shape[1]):
            body, berth_m = _body(motions[k, t]), min(berth_s * motions[k, t, 3], _MOST_BERTH_M)
            for agent in range(len(poses)):
                reach_m = EGO_LENGTH_M + sizes_m[agent, 0] / 2 + sizes_m[agent, 1] / 2
                dx, dy = poses[agent, NOW + t, 0] - body[0], poses[agent, NOW + t, 1] - body[1]
                if valid[agent, NOW + t] and dx * dx + dy * dy < reach_m * reach_m:
                    apart_m = box_separation(body, box_at(poses, sizes_m, agent, NOW + t))
                    least_m[k] = min(least_m[k], apart_m - berth_m)
    return least_m


@kernel
def _direction_near(points: np.ndarray, first: int, stop: int, x: float, y: float) -> float:
    least, direction = np.inf, 0.0
    for i in range(first, stop - 1):
        dx, dy = points[i + 1, 0] - points[i, 0], points[i + 1, 1] - points[i, 1]
        along = ((x - points[i, 0]) * dx + (y - points[i, 1]) * dy) / max(dx * dx + dy * dy, 1e-12)
        along = min(max(along, 0.0), 1.0)
        squared = (points[i, 0] + along * dx - x) ** 2 + (points[i, 1] + along * dy - y) ** 2
        if squared < least:
            least, direction = squared, math.atan2(dy, dx)
    return direction


@kernel
def _broken_lane_rule(
    motions: np.ndarray,
    outlines: tuple[np.ndarray, np.ndarray, np.ndarray],
    centerlines: tuple[np.ndarray, np.ndarray],
    lanes: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    bypass: bool,
) -> int:
    """An index into _RULES."""
    points, offsets, bounds = outlines
    for_vehicles, in_intersection, on_route, red, limits_mps = lanes
    for motion in motions:
        for t in range(len(motion)):
            body = ego_rectangle(motion[t, 0], motion[t, 1], motion[t, 2])
            x, y = body[0], body[1]
            with_traffic = against_traffic = on_red = on_other = False
            limit_mps = -np.inf
            for lane in range(len(bounds)):
                outside_m = max(
                    bounds[lane, 0] - x, x - bounds[lane, 2], bounds[lane, 1] - y, y - bounds[lane, 3]
                )
                if outside_m > EGO_LENGTH_M or not for_vehicles[lane]:
                    continue
                if (
                    red[lane, t]
                    and on_route[lane]
                    and ring_distance(body, points, offsets[lane], offsets[lane + 1], 0.0) == 0.0
                ):
                    return 2
                if outside_m > 0 or not ring_holds(points, offsets[lane], offsets[lane + 1], x, y):
                    continue
                direction = _direction_near(
                    centerlines[0], centerlines[1][lane], centerlines[1][lane + 1], x, y
                )
                angle_rad = abs(wrap_angle(direction - motion[t, 2]))
                if angle_rad < _WITH_TRAFFIC_RAD:
                    with_traffic = True
                    on_red, on_other = on_red or red[lane, t], on_other or not red[lane, t]
                    limit_mps = max(limit_mps, np.inf if math.isnan(limits_mps[lane]) else limits_mps[lane])
                elif angle_rad > _AGAINST_TRAFFIC_RAD and not in_intersection[lane]:
                    against_traffic = True
            if with_traffic and motion[t, 3] > limit_mps:
                return 1
            if on_red and not on_other:
                return 2
            if against_traffic and not with_traffic and not bypass:
                return 3
    return 0
