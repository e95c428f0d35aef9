"""No at-fault collision (NC) and time to collision (TTC). Only the first contact with each object counts."""

import math
from dataclasses import dataclass

import numpy as np

from hardmile.engine.scene.compiled import kernel
from hardmile.engine.scene.conventions import PLAN_STEPS, REAR_AXLE_TO_CENTER_M, STEP_S
from hardmile.engine.scene.polylines import ring_holds

from .course import Course, Drives
from .objects import FIRST_STATIC, OBJECT_STEPS, Objects
from .rectangles import (
    HALF_LENGTH_M,
    HALF_WIDTH_M,
    Rectangle,
    advanced,
    corner,
    load_rectangle,
    object_rectangle,
    store_rectangle,
    within,
)
from .tracking import STATES

LOOK_AHEAD_STEPS = 9
_LOOK_STRIDE = 3
_STOPPED_MPS = 0.05
_TTC_STOPPED_MPS = 0.005
_CONE_COS = math.cos(math.radians(30))  # of both "ahead" and "behind"

# Steps are culled in blocks: a block's bounds hold every box that it tests.
_BLOCK_STEPS = 6
_BLOCKS = -(-STATES // _BLOCK_STEPS)

Bounds = tuple[float, float, float, float]  # least x and y, then greatest
_NOTHING = (np.inf, np.inf, -np.inf, -np.inf)


@dataclass(frozen=True, eq=False)
class Collisions:
    """(K,) each. Agents and steps are those of the first infraction, or -1."""

    nc: np.ndarray
    ttc: np.ndarray
    collision_agent: np.ndarray
    collision_step: np.ndarray
    ttc_agent: np.ndarray
    ttc_step: np.ndarray


def find_collisions(
    course: Course, drives: Drives, objects: Objects, last_ttc_step: int = PLAN_STEPS
) -> Collisions:
    contacts = _first_contacts(drives.bodies, objects.boxes, objects.valid, last_ttc_step)
    lanes, junctions = course.lanes, course.intersections
    return Collisions(
        *_judge(
            contacts,
            drives.bodies,
            drives.off_road,
            objects.boxes,
            objects.velocities,
            objects.categories,
            (lanes.points, lanes.offsets, lanes.bounds),
            (junctions.points, junctions.offsets),
        )
    )


@kernel
def _joined(a: Bounds, b: Bounds) -> Bounds:
    return min(a[0], b[0]), min(a[1], b[1]), max(a[2], b[2]), max(a[3], b[3])


@kernel
def _meet(a: Bounds, b: Bounds) -> bool:
    return (a[0] <= b[2]) & (b[0] <= a[2]) & (a[1] <= b[3]) & (b[1] <= a[3])


@kernel
def _bounds_of(a: Rectangle) -> Bounds:
    # The slack keeps rounding from culling boxes that just touch.
    dx, dy = a[4] * abs(a[2]) + a[5] * abs(a[3]) + 1e-6, a[4] * abs(a[3]) + a[5] * abs(a[2]) + 1e-6
    return a[0] - dx, a[1] - dy, a[0] + dx, a[1] + dy


@kernel
def _row(bounds: np.ndarray, i: int) -> Bounds:
    return bounds[i, 0], bounds[i, 1], bounds[i, 2], bounds[i, 3]


@kernel
def _body_after(bodies: np.ndarray, k: int, t: int, seconds: float) -> Rectangle:
    """The ego's box at step t, carried straight on at its speed."""
    body = (bodies[k, t, 0], bodies[k, t, 1], bodies[k, t, 2], bodies[k, t, 3], HALF_LENGTH_M, HALF_WIDTH_M)
    return advanced(body, bodies[k, t, 4] * seconds)


@kernel
def _first_contacts(
    bodies: np.ndarray, boxes: np.ndarray, valid: np.ndarray, last_ttc_step: int
) -> np.ndarray:
    """Rows of plan, object, step of first overlap, and step and look-ahead of the first TTC hit.

    Steps are -1 for none, and a pair with neither has no row.
    """
    swept, everywhere = np.empty((len(bodies) * _BLOCKS, 4)), _NOTHING
    for k in range(len(bodies)):
        for block in range(_BLOCKS):
            bounds = _NOTHING
            for t in range(block * _BLOCK_STEPS, min((block + 1) * _BLOCK_STEPS, STATES)):
                bounds = _joined(bounds, _bounds_of(_body_after(bodies, k, t, 0.0)))
                bounds = _joined(bounds, _bounds_of(_body_after(bodies, k, t, LOOK_AHEAD_STEPS * STEP_S)))
            i = k * _BLOCKS + block
            swept[i, 0], swept[i, 1], swept[i, 2], swept[i, 3] = bounds
            everywhere = _joined(everywhere, bounds)

    contacts, count = np.empty((len(bodies) * len(boxes), 5), np.int64), 0
    rectangles, at_step = np.zeros((OBJECT_STEPS, 6)), np.empty((OBJECT_STEPS, 4))
    in_block = np.empty((_BLOCKS, 4))
    for a in range(len(boxes)):
        near = False
        for t in range(OBJECT_STEPS):
            x, y, radius_m = boxes[a, t, 0], boxes[a, t, 1], 0.5 * (boxes[a, t, 3] + boxes[a, t, 4]) + 1e-6
            near |= valid[a, t] & _meet(everywhere, (x - radius_m, y - radius_m, x + radius_m, y + radius_m))
        if not near:
            continue

        for t in range(OBJECT_STEPS):
            bounds = _NOTHING
            if valid[a, t]:
                other = object_rectangle(boxes, a, t)
                store_rectangle(rectangles, t, other)
                bounds = _bounds_of(other)
            at_step[t, 0], at_step[t, 1], at_step[t, 2], at_step[t, 3] = bounds
        for block in range(_BLOCKS):
            bounds = _NOTHING
            for t in range(block * _BLOCK_STEPS, min((block + 1) * _BLOCK_STEPS, STATES) + LOOK_AHEAD_STEPS):
                bounds = _joined(bounds, _row(at_step, t))
            in_block[block, 0], in_block[block, 1], in_block[block, 2], in_block[block, 3] = bounds

        for k in range(len(bodies)):
            overlap_step, ttc_step, ttc_look = -1, -1, 0
            for block in range(_BLOCKS):
                if not _meet(_row(swept, k * _BLOCKS + block), _row(in_block, block)):
                    continue
                for t in range(block * _BLOCK_STEPS, min((block + 1) * _BLOCK_STEPS, STATES)):
                    looking = ttc_step < 0 and t <= last_ttc_step and bodies[k, t, 4] >= _TTC_STOPPED_MPS
                    for look in range(0, LOOK_AHEAD_STEPS + 1 if looking else 1, _LOOK_STRIDE):
                        body = _body_after(bodies, k, t, look * STEP_S)
                        if valid[a, t + look] and within(body, load_rectangle(rectangles, t + look), 0.0):
                            if look == 0 and overlap_step < 0:
                                overlap_step = t
                            if looking:
                                ttc_step, ttc_look = t, look
                            break
                if overlap_step >= 0 and ttc_step >= 0:
                    break
            if overlap_step >= 0 or ttc_step >= 0:
                contacts[count, 0], contacts[count, 1], contacts[count, 2] = k, a, overlap_step
                contacts[count, 3], contacts[count, 4] = ttc_step, ttc_look
                count += 1
    return contacts[:count]


@kernel
def _bearing_cos(body: Rectangle, x: float, y: float) -> float:
    axle_x, axle_y = advanced(body, -REAR_AXLE_TO_CENTER_M)[:2]
    return ((x - axle_x) * body[2] + (y - axle_y) * body[3]) / math.hypot(x - axle_x, y - axle_y)


@kernel
def _straddles_lanes(body: Rectangle, lanes: tuple[np.ndarray, np.ndarray, np.ndarray]) -> bool:
    """Whether several lanes hold a corner, and none holds all four."""
    points, offsets, bounds = lanes
    around, touched = _bounds_of(body), 0
    for lane in range(len(bounds)):
        if _meet(around, _row(bounds, lane)):
            corners = 0
            for index in range(4):
                x, y = corner(body, index)
                corners += ring_holds(points, offsets[lane], offsets[lane + 1], x, y)
            if corners == 4:
                return False
            touched += corners > 0
    return touched > 1


@kernel
def _judge(
    contacts: np.ndarray,
    bodies: np.ndarray,
    off_road: np.ndarray,
    boxes: np.ndarray,
    velocities: np.ndarray,
    categories: np.ndarray,
    lanes: tuple[np.ndarray, np.ndarray, np.ndarray],
    junctions: tuple[np.ndarray, np.ndarray],
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    count = len(bodies)
    nc, ttc, earliest_look = np.zeros(count), np.zeros(count), np.zeros(count, np.int64)
    collision_agent, collision_step = np.zeros(count, np.int64), np.zeros(count, np.int64)
    ttc_agent, ttc_step = np.zeros(count, np.int64), np.zeros(count, np.int64)
    for k in range(count):
        nc[k], ttc[k] = 1.0, 1.0
        collision_agent[k], collision_step[k], ttc_agent[k], ttc_step[k] = -1, -1, -1, -1

    points, offsets = junctions
    for i in range(len(contacts)):
        k, a, t = contacts[i, 0], contacts[i, 1], contacts[i, 2]
        if t >= 0 and bodies[k, t, 4] > _STOPPED_MPS:
            body = _body_after(bodies, k, t, 0.0)
            at_fault = math.hypot(velocities[a, 0], velocities[a, 1]) <= _STOPPED_MPS
            if not at_fault and not _bearing_cos(body, boxes[a, t, 0], boxes[a, t, 1]) < -_CONE_COS:
                bumper = advanced((body[0], body[1], body[2], body[3], 0.0, HALF_WIDTH_M), HALF_LENGTH_M)
                head_on = within(bumper, object_rectangle(boxes, a, t), 0.0)
                at_fault = head_on or off_road[k, t] or _straddles_lanes(body, lanes)
            if at_fault:
                nc[k] = min(nc[k], 0.0 if categories[a] < FIRST_STATIC else 0.5)
                if collision_step[k] < 0 or t < collision_step[k]:
                    collision_agent[k], collision_step[k] = a, t

        t, look = contacts[i, 3], contacts[i, 4]
        if t >= 0 and (ttc_step[k] < 0 or t < ttc_step[k] or (t == ttc_step[k] and look < earliest_look[k])):
            body = _body_after(bodies, k, t, 0.0)
            bearing_cos = _bearing_cos(body, boxes[a, t + look, 0], boxes[a, t + look, 1])
            at_fault = bearing_cos > _CONE_COS
            if not at_fault and not bearing_cos < -_CONE_COS:
                at_fault = off_road[k, t] or _straddles_lanes(body, lanes)
                x, y = advanced(body, -REAR_AXLE_TO_CENTER_M)[:2]
                for ring in range(len(offsets) - 1):
                    at_fault = at_fault or ring_holds(points, offsets[ring], offsets[ring + 1], x, y)
            if at_fault:
                ttc[k], ttc_agent[k], ttc_step[k], earliest_look[k] = 0.0, a, t, look
    return nc, ttc, collision_agent, collision_step, ttc_agent, ttc_step
