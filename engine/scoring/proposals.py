"""PDM-Closed's proposals: the intelligent driver model (IDM) at five speeds along each of three lines."""

import math

import numpy as np

from hardmile.engine.scene.compiled import kernel
from hardmile.engine.scene.conventions import FUTURE_STEPS, PLAN_STEPS, STEP_S
from hardmile.engine.scene.polylines import Polylines, ring_holds

from .course import Course
from .objects import FORECAST_STRIDE, Objects
from .rectangles import (
    HALF_LENGTH_M,
    HALF_WIDTH_M,
    advanced,
    distance,
    ego_rectangle,
    load_rectangle,
    object_rectangle,
    outline_distance,
    ring_distance,
    segment_rectangle,
    store_rectangle,
    within,
)
from .route import ARC, locate, offset_line, pose_at
from .tracking import STATES, VX, X, Y

_OFFSETS_M = (-1.0, 1.0)
_SPEED_SHARES = np.array([0.2, 0.4, 0.6, 0.8, 1.0])
_LEAST_GAP_M = 1.0
_HEADWAY_S = 1.5
_ACCELERATION_MPS2 = 1.5
_BRAKING_MPS2 = 3.0
_LOOKS = PLAN_STEPS // FORECAST_STRIDE  # the leader is chosen again at steps 2, 4, ..., 40


def propose(course: Course, forecast: Objects, red_lanes: Polylines) -> np.ndarray:
    """(15, 41, 3) poses: the centreline from slow to fast, then 1 m to its right, then 1 m to its left."""
    ego, red = course.ego, (red_lanes.points, red_lanes.offsets)
    targets_mps, proposals = _SPEED_SHARES * course.speed_limit_mps, []
    for line in (course.line, *(offset_line(course.centerline, left_m) for left_m in _OFFSETS_M)):
        start_m = locate(line, ego[X], ego[Y])[0]
        corridor = _corridor(line, start_m, start_m + course.speed_limit_mps * FUTURE_STEPS * STEP_S)
        object_arcs_m = _objects_in_the_way(line, corridor, forecast.boxes)
        red_arcs_m = _red_lanes_in_the_way(line, corridor, ego, *red)
        objects = (forecast.boxes, forecast.velocities, object_arcs_m)
        proposals.append(_follow(line, start_m, ego[VX], targets_mps, objects, (*red, red_arcs_m)))
    return np.concatenate(proposals)


@kernel
def _corridor(line: np.ndarray, start_m: float, end_m: float) -> np.ndarray:
    """The line's vertices in that span, widened to the ego's width, with square ends.

    Each row is a rectangle and the margin around it: the segments first, then the two ends.
    """
    inside = 0
    for i in range(len(line)):
        inside += start_m <= line[i, ARC] <= end_m
    points, count = np.empty((len(line) + 2, 2)), 0
    for i in range(-1, len(line) + 1):
        if 0 <= i < len(line):
            x, y, wanted = line[i, 0], line[i, 1], start_m <= line[i, ARC] <= end_m
        else:  # the span's own ends count only when it holds too few vertices
            x, y, _ = pose_at(line, start_m if i < 0 else end_m)
            wanted = inside < 2
        if wanted and (count == 0 or math.hypot(x - points[count - 1, 0], y - points[count - 1, 1]) > 1e-4):
            points[count, 0], points[count, 1] = x, y
            count += 1

    segments = max(count - 1, 1)
    rows = np.empty((segments + 2, 7))
    for i in range(segments):
        j = min(i + 1, count - 1)
        store_rectangle(rows, i, segment_rectangle(points[i, 0], points[i, 1], points[j, 0], points[j, 1]))
        rows[i, 6] = HALF_WIDTH_M
    for end in range(2):
        x, y, cos, sin, half_m, _ = load_rectangle(rows, end * (segments - 1))
        cap = (x, y, cos, sin, HALF_WIDTH_M / 2, HALF_WIDTH_M)
        store_rectangle(rows, segments + end, advanced(cap, (2 * end - 1) * (half_m + HALF_WIDTH_M / 2)))
        rows[segments + end, 6] = 0.0
    return rows


@kernel
def _objects_in_the_way(line: np.ndarray, corridor: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """(20, A): the arc length of each object's centre at each look, or -inf if clear of the corridor."""
    segments, longest_m = len(corridor) - 2, 1e-3
    for i in range(segments):
        longest_m = max(longest_m, 2 * corridor[i, 4])
    arcs_m = np.empty((_LOOKS, len(boxes)))
    for a in range(len(boxes)):
        reach_m = (boxes[a, 0, 3] + boxes[a, 0, 4] + longest_m) / 2 + 2 * HALF_WIDTH_M
        step_m = math.hypot(boxes[a, 2, 0] - boxes[a, 0, 0], boxes[a, 2, 1] - boxes[a, 0, 1])
        clear_m = 0.0  # the object is known to be at least this far from the corridor
        for look in range(_LOOKS):
            clear_m -= step_m
            if look and (step_m == 0.0 or clear_m > 0.0):
                arcs_m[look, a] = arcs_m[look - 1, a]
                continue
            other = object_rectangle(boxes, a, (look + 1) * FORECAST_STRIDE)
            arcs_m[look, a], clear_m, i = -np.inf, np.inf, 0
            while i < len(corridor):
                part, margin_m = load_rectangle(corridor, i), corridor[i, 6]
                beyond_m = math.sqrt((other[0] - part[0]) ** 2 + (other[1] - part[1]) ** 2) - reach_m
                if beyond_m <= 0.0 and within(part, other, margin_m) and distance(part, other) <= margin_m:
                    arcs_m[look, a], clear_m = locate(line, other[0], other[1])[0], 0.0
                    break
                # The next segments, up to half this distance along, are at least half as far.
                skipped = int(min(max(beyond_m, 0.0) / (2 * longest_m), segments))
                clear_m = min(clear_m, beyond_m / 2)
                i = min(i + 1 + skipped, max(i + 1, segments))
    return arcs_m


@kernel
def _red_lanes_in_the_way(
    line: np.ndarray, corridor: np.ndarray, ego: np.ndarray, points: np.ndarray, offsets: np.ndarray
) -> np.ndarray:
    """(R,): the same for the centroids of red lanes. One that wholly holds the ego is ignored."""
    arcs_m, body = np.zeros(len(offsets) - 1), ego_rectangle(ego[0], ego[1], ego[2])
    for lane in range(len(arcs_m)):
        first, stop, arcs_m[lane] = offsets[lane], offsets[lane + 1], -np.inf
        if (
            ring_holds(points, first, stop, body[0], body[1])
            and outline_distance(body, points, first, stop, 0.0) > 0.0
        ):
            continue
        for i in range(len(corridor)):
            if (
                ring_distance(load_rectangle(corridor, i), points, first, stop, corridor[i, 6])
                <= corridor[i, 6]
            ):
                x, y = _centroid(points, first, stop)
                arcs_m[lane] = locate(line, x, y)[0]
                break
    return arcs_m


@kernel
def _centroid(points: np.ndarray, first: int, stop: int) -> tuple[float, float]:
    x, y, total = 0.0, 0.0, 0.0
    for i in range(first + 1, stop - 1):
        x0, y0 = points[i, 0] - points[first, 0], points[i, 1] - points[first, 1]
        x1, y1 = points[i + 1, 0] - points[first, 0], points[i + 1, 1] - points[first, 1]
        area = x0 * y1 - x1 * y0
        x, y, total = x + area * (x0 + x1), y + area * (y0 + y1), total + area
    scale = 1 / (3 * total) if total else 0.0
    return points[first, 0] + scale * x, points[first, 1] + scale * y


@kernel
def _idm_acceleration(speed_mps: float, target_mps: float, gap_m: float, leader_mps: float) -> float:
    closing_m = speed_mps * (speed_mps - leader_mps) / (2 * math.sqrt(_ACCELERATION_MPS2 * _BRAKING_MPS2))
    crowding = (_LEAST_GAP_M + speed_mps * _HEADWAY_S + closing_m) / max(gap_m, _LEAST_GAP_M)
    return max(
        _ACCELERATION_MPS2 * (1 - (speed_mps / target_mps) ** 10 - crowding * crowding), -_BRAKING_MPS2
    )


@kernel
def _follow(
    line: np.ndarray,
    start_m: float,
    start_mps: float,
    targets_mps: np.ndarray,
    objects: tuple[np.ndarray, np.ndarray, np.ndarray],
    red_lanes: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> np.ndarray:
    (boxes, velocities, object_arcs_m), (red_points, red_offsets, red_arcs_m) = objects, red_lanes
    count = len(targets_mps)
    poses, arcs_m, speeds_mps = np.empty((count, STATES, 3)), np.zeros(count), np.zeros(count)
    # Until step 2 the leader stands at arc length 0, so NAVSIM's proposals all begin by braking.
    leader_arcs_m, leader_speeds_mps = np.zeros(count), np.zeros(count)
    for p in range(count):
        arcs_m[p], speeds_mps[p] = start_m, start_mps
        poses[p, 0, 0], poses[p, 0, 1], poses[p, 0, 2] = pose_at(line, start_m)
    for t in range(1, STATES):
        # NAVSIM does not reset these between the proposals of one line, and its scores depend on that.
        leader_mps, setback_m = 0.0, 0.0
        for p in range(count):
            if t % FORECAST_STRIDE == 0:
                body = ego_rectangle(poses[p, t - 1, 0], poses[p, t - 1, 1], poses[p, t - 1, 2])
                gap_m, nearest_mps, look = np.inf, leader_mps, t // FORECAST_STRIDE - 1
                for a in range(len(boxes)):
                    if object_arcs_m[look, a] > arcs_m[p]:
                        other = object_rectangle(boxes, a, t)
                        apart_m = distance(body, other) if within(body, other, gap_m) else np.inf
                        if apart_m < gap_m:
                            speed_mps = math.hypot(velocities[a, 0], velocities[a, 1])
                            gap_m, nearest_mps = (
                                apart_m,
                                speed_mps * (other[2] * body[2] + other[3] * body[3]),
                            )
                for lane in range(len(red_arcs_m)):
                    if red_arcs_m[lane] > arcs_m[p]:
                        apart_m = ring_distance(
                            body, red_points, red_offsets[lane], red_offsets[lane + 1], gap_m
                        )
                        if apart_m < gap_m:
                            gap_m, nearest_mps = apart_m, leader_mps
                leader_mps, leader_m = nearest_mps, arcs_m[p] + gap_m
                if gap_m == np.inf:
                    leader_m, setback_m = line[-1, ARC], HALF_LENGTH_M
                leader_arcs_m[p], leader_speeds_mps[p] = leader_m - setback_m, leader_mps
            acceleration = _idm_acceleration(
                speeds_mps[p], targets_mps[p], leader_arcs_m[p] - arcs_m[p], leader_speeds_mps[p]
            )
            arcs_m[p] += STEP_S * speeds_mps[p]
            speeds_mps[p] += STEP_S * acceleration
            poses[p, t, 0], poses[p, t, 1], poses[p, t, 2] = pose_at(line, arcs_m[p])
    return poses
