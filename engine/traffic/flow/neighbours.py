"""What an agent sees of the others: each in its frame, along its way, and where their ways meet."""

import math

import numpy as np

from hardmile.engine.scene.compiled import kernel
from hardmile.engine.scene.paths import pose_left_of
from hardmile.engine.scene.road_map import Light
from hardmile.engine.scene.tracks import Category
from hardmile.engine.traffic.routes import GATE_LANE, GATE_M, IN_JUNCTION, RANK, STRAIGHT, index_at
from hardmile.engine.traffic.state import AT_REST_MPS, PEDESTRIAN, Record

from .agents import FREE, lookahead_m, route_of
from .ways import Ways

NEIGHBOURS = 10
NEIGHBOUR_FEATURES = 48
_POINTS = 24

# Where an agent is headed, at even distances.
COURSE = np.dtype(
    [
        ("x", "f8", _POINTS),
        ("y", "f8", _POINTS),
        ("spacing_m", "f8"),
        ("rank", "f8"),
        ("red_in_m", "f8"),
        ("in_junction", "?"),
        ("underway", "?"),  # moving, or waiting in a lane
    ],
    align=True,
)
SIGHTING = np.dtype(
    [
        ("agent", "i8"),
        ("cost", "f8"),  # the lower, the more it matters
        *((name, "f8") for name in ("along_m", "left_m", "cos", "sin", "gap_m", "clear_m")),  # on my course
        ("mine_m", "f8"),  # to where the two courses meet, or infinity
        ("its_m", "f8"),
    ],
    align=True,
)


@kernel
def clip(value: float, most: float) -> float:
    return min(max(value, -most), most)


@kernel
def plot_course(me: Record, ways: Ways, lights: np.ndarray, course: Record) -> None:
    reach_m = 3.0 + 4.0 * me.speed if me.category == PEDESTRIAN else min(24.0 + 4.5 * me.speed, 130.0)
    course.spacing_m, course.rank, course.red_in_m = reach_m / (_POINTS - 1), STRAIGHT, np.inf
    course.underway = me.speed >= AT_REST_MPS or (me.way != FREE and abs(me.offset_m) < 1.4)
    course.in_junction = False
    if me.way == FREE:
        for k in range(_POINTS):
            course.x[k] = me.x + k * course.spacing_m * me.cos
            course.y[k] = me.y + k * course.spacing_m * me.sin
        return
    route = route_of(ways, me.way)
    for k in range(_POINTS):
        ahead_m = k * course.spacing_m
        course.x[k], course.y[k], _ = pose_left_of(route, me.arc_m + ahead_m, _offset_ahead(me, ahead_m))
    here = index_at(route, me.arc_m + 0.5 * me.length_m - 0.5)
    course.in_junction = route[here, IN_JUNCTION] > 0
    gate_m, course.rank = route[here, GATE_M] - me.arc_m, route[here, RANK]
    if gate_m < reach_m:
        if not course.in_junction:
            course.rank = route[index_at(route, route[here, GATE_M] + 2.0), RANK]
        if lights[int(route[here, GATE_LANE])] >= Light.YELLOW.value:
            course.red_in_m = gate_m


@kernel
def _offset_ahead(me: Record, ahead_m: float) -> float:
    return me.offset_m + (me.aim_m - me.offset_m) * min(ahead_m / lookahead_m(me), 1.0)


@kernel
def _onto(course: Record, x: float, y: float) -> tuple[float, float, float, float]:
    """How far a point is along a course and to its left, and the course's direction there."""
    nearest, least = 0, np.inf
    for k in range(_POINTS):
        squared = (x - course.x[k]) ** 2 + (y - course.y[k]) ** 2
        if squared < least:
            nearest, least = k, squared
    a, b = max(nearest - 1, 0), min(nearest + 1, _POINTS - 1)
    dx, dy = course.x[b] - course.x[a], course.y[b] - course.y[a]
    norm = math.sqrt(dx * dx + dy * dy) + 1e-9
    cos, sin, dx, dy = dx / norm, dy / norm, x - course.x[nearest], y - course.y[nearest]
    return nearest * course.spacing_m + dx * cos + dy * sin, dy * cos - dx * sin, cos, sin


@kernel
def _meeting(mine: Record, its: Record, within_m: float) -> tuple[float, float]:
    """How far along each course they first come that close."""
    position, its_reach_m = 0.0, its.spacing_m * (_POINTS - 1)
    while position < _POINTS - 1:
        k = int(position)
        x = mine.x[k] + (position - k) * (mine.x[k + 1] - mine.x[k])
        y = mine.y[k] + (position - k) * (mine.y[k + 1] - mine.y[k])
        along_m, left_m, _, _ = _onto(its, x, y)
        beyond_m = max(-along_m, along_m - its_reach_m, 0.0)
        apart_m = math.sqrt(left_m * left_m + beyond_m * beyond_m) - within_m
        if apart_m < 0.0:
            return position * mine.spacing_m, max(along_m, 0.0)
        position += max(apart_m, 0.7 * mine.spacing_m) / mine.spacing_m
    return np.inf, np.inf


@kernel
def _sight(me: Record, mine: Record, other: Record, its: Record, seen: Record) -> None:
    seen.along_m, seen.left_m, cos, sin = _onto(mine, other.x, other.y)
    seen.cos, seen.sin = other.cos * cos + other.sin * sin, other.sin * cos - other.cos * sin
    length_m = other.length_m * abs(seen.cos) + other.width_m * abs(seen.sin)
    width_m = other.length_m * abs(seen.sin) + other.width_m * abs(seen.cos)
    seen.gap_m = abs(seen.along_m) - 0.5 * (length_m + me.length_m)
    seen.clear_m = abs(seen.left_m) - 0.5 * (width_m + me.width_m)
    seen.mine_m, seen.its_m = np.inf, np.inf
    gap_m, clear_m = max(seen.gap_m, 0.0), max(seen.clear_m, 0.0)
    if not its.underway:
        seen.cost = (0.15 + min(clear_m, 0.6)) * gap_m + 4.0 * clear_m + (0.0 if seen.along_m > 0 else 12.0)
        return
    seen.cost = (0.1 + 0.15 * min(clear_m, 1.5) if seen.along_m > 0 else 0.5) * gap_m + 1.5 * clear_m
    in_line = seen.clear_m < -0.3 and seen.cos > 0.7
    if not in_line:
        seen.mine_m, seen.its_m = _meeting(mine, its, 0.5 * (me.width_m + other.width_m) + 0.4)
        seen.cost = min(seen.cost, 0.08 * (seen.mine_m + seen.its_m))


@kernel
def see_neighbours(
    me: Record,
    mine: Record,
    index: int,
    agents: np.ndarray,
    courses: np.ndarray,
    commands: np.ndarray,
    sightings: np.ndarray,
    features: np.ndarray,
    neighbours: np.ndarray,
) -> None:
    """Describes the others that matter most. `sightings` (NEIGHBOURS + 1,) is scratch space."""
    count, reach_m = 0, mine.spacing_m * (_POINTS - 1)
    for b in range(len(agents)):
        other = agents[b]
        if b == index or not other.present:
            continue
        ordered = commands[index].other == b or commands[b].other == index
        dx, dy = other.x - me.x, other.y - me.y
        its_reach_m = courses[b].spacing_m * (_POINTS - 1) if courses[b].underway else 5.0
        if not ordered and dx * dx + dy * dy > (reach_m + its_reach_m) ** 2:
            continue
        seen = sightings[NEIGHBOURS]
        _sight(me, mine, other, courses[b], seen)
        seen.agent, seen.cost = b, -1.0 if ordered else seen.cost
        slot = min(count, NEIGHBOURS - 1)
        if seen.cost > 45.0 or (count == NEIGHBOURS and sightings[slot].cost <= seen.cost):
            continue
        count = slot + 1
        while slot > 0 and sightings[slot - 1].cost > seen.cost:
            sightings[slot] = sightings[slot - 1]
            slot -= 1
        sightings[slot] = seen
    for k in range(NEIGHBOURS):
        b = neighbours[k] = sightings[k].agent if k < count else -1
        if b >= 0:
            order = commands[index].order if commands[index].other == b else 0
            its_order = commands[b].order if commands[b].other == index else 0
            out = features[k * NEIGHBOUR_FEATURES : (k + 1) * NEIGHBOUR_FEATURES]
            _describe(me, mine, agents[b], courses[b], sightings[k], out)
            out[44], out[45] = order, its_order
            out[46] = commands[b].pace * commands[b].pace_share
            out[47] = out[46] * commands[b].rate_mps2 / 4


@kernel
def _describe(me: Record, mine: Record, other: Record, its: Record, seen: Record, out: np.ndarray) -> None:
    dx, dy = other.x - me.x, other.y - me.y
    ahead_m, left_m = dx * me.cos + dy * me.sin, dy * me.cos - dx * me.sin
    out[0], out[1], out[2], out[3] = 1.0, clip(ahead_m / 25, 3), clip(left_m / 15, 3), clip(left_m / 2.5, 2)
    out[4], out[5] = other.cos * me.cos + other.sin * me.sin, other.sin * me.cos - other.cos * me.sin
    out[6], out[7], out[8] = other.speed / 8, other.acceleration / 2.5, min(other.waited / 6, 1.5)
    out[9], out[10] = other.length_m / 5, other.width_m / 2
    out[11], out[12] = other.category == PEDESTRIAN, other.category == Category.BICYCLE.value
    out[13], out[14] = other.category > Category.BICYCLE.value, its.underway
    out[15], out[16] = clip(other.offset_m / 2, 2), clip(other.skew_rad * 5, 2)

    gap_m, closing = max(seen.gap_m, 0.0), me.speed - other.speed * seen.cos
    inward = -other.speed * seen.sin if seen.left_m > 0 else other.speed * seen.sin
    out[17], out[18] = math.copysign(min(gap_m / 25, 3), seen.along_m), clip(seen.gap_m / 4, 2)
    out[19], out[20] = clip(seen.clear_m, 2), clip(seen.left_m / 2.5, 2)
    out[21] = clip((seen.left_m + _offset_ahead(me, max(seen.along_m, 0.0))) / 2.5, 2)
    out[22], out[23], out[24], out[25] = seen.cos, seen.sin, clip(closing / 4, 3), clip(inward, 2)
    out[26], out[27] = me.speed / 8, seen.along_m > 0
    if seen.along_m > 0:
        room_m = max(gap_m - 1.0, 0.3)
        blocks = min(max(1.0 - 2.0 * seen.clear_m, 0.0), 1.0)
        braking = max(closing, 0.0) ** 2 / (2 * room_m)
        crowding = (2.0 + me.speed) / (gap_m + 1.0)
        out[28], out[29], out[30] = blocks, min(braking / 2, 4), min(crowding, 3)
        out[31], out[32] = blocks * out[29], blocks * out[30]
        out[33] = min(max(1.0 - 2.0 * (seen.clear_m - 1.5 * max(inward, 0.0)), 0.0), 1.0)

    if seen.mine_m < np.inf:
        mine_m, its_m = seen.mine_m - 0.5 * me.length_m, seen.its_m - 0.5 * other.length_m
        mine_s, its_s = mine_m / max(me.speed, 1.0), its_m / max(other.speed, 1.0)
        out[34], out[35], out[36] = 1.0, clip(mine_m / 15, 3), clip(its_m / 15, 3)
        out[37], out[38] = clip(its_s / 3, 3), clip((mine_s - its_s) / 2, 2)
        out[39] = min(me.speed**2 / (4 * max(mine_m - 1.0, 0.3)), 4)
        out[40] = min(other.speed**2 / (4 * max(its_m - 1.0, 0.3)), 4)
        out[41], out[42] = clip(its.rank - mine.rank, 1), its.red_in_m < seen.its_m + 3.0
    out[43] = its.in_junction
