"""Reads frame-level meta-actions back from motion and lane topology."""

import math

import numpy as np

from hardmile.engine.scene.compiled import kernel
from hardmile.engine.scene.constraints import MetaAction
from hardmile.engine.scene.conventions import STEP_S
from hardmile.engine.scene.geometry import wrap_angle
from hardmile.engine.scene.lane_graph import LaneGraph
from hardmile.engine.scene.tracks import Category, Tracks

from .routes import TURN_RAD, U_TURN_RAD
from .state import AT_REST_MPS

# Columns of a track's frames.
_X, _Y, _HEADING, _SPEED, _TRAVEL = range(5)
_OFFSET = 5  # left of the lane that it is on
_DRIFT = 6  # leftward movement across the lanes in this frame
_JUNCTION_TURN = 7  # of the junction lane that it is on; NaN outside junctions
_ASTRAY = 8  # 1 where no lane explains the motion

_LANE_REACH_M = 6.0
_NOT_TURNING_COST = 3.0
_TURNING_PER_M = 0.012
_LANE_CHANGE_M = 2.0
_CLEAR_SHIFT_M = 1.0
_REVERSAL_M = 0.3
_DRIFTING_MPS = 0.12


def label_meta_actions(lanes: LaneGraph, tracks: Tracks, agent: int) -> np.ndarray:
    """(T,) int8 of MetaAction, and -1 where the agent is invalid."""
    steps = np.flatnonzero(tracks.valid[agent])
    labels = np.full(tracks.steps, -1, np.int8)
    if not len(steps):
        return labels
    frames = np.zeros((len(steps), 9))
    frames[:, :_SPEED], frames[:, _SPEED] = tracks.poses[agent, steps], tracks.speeds(agent)[steps]
    frames[:, _JUNCTION_TURN], frames[:, _ASTRAY] = np.nan, 1.0
    found = np.full(len(steps), MetaAction.KEEP_STRAIGHT, np.int8)
    _measure_travel(frames)
    if tracks.categories[agent] == Category.PEDESTRIAN:
        _label_turns(frames, found)
    else:
        road, lines = lanes.map, lanes.map.centerlines
        turns_rad = np.where(road.in_intersection, lanes.turns_rad, np.nan)
        geometry = lines.points, lines.offsets, lines.bounds, turns_rad, road.for_vehicles
        _match_lanes(frames, *geometry, 0.0)
        _label_turns(frames, found)
        # Junction lanes overlap. Outside turns, drift is measured from the straight ones.
        _match_lanes(frames, *geometry, _NOT_TURNING_COST)
        frames[found != MetaAction.KEEP_STRAIGHT, _DRIFT] = 0.0
        _label_shifts(frames, found)
    found[frames[:, _SPEED] < AT_REST_MPS] = MetaAction.STATIONARY
    labels[steps] = found
    return labels


@kernel
def _measure_travel(frames: np.ndarray) -> None:
    """Unwraps the heading and adds up the distance. What a standing box does is jitter, and is left out."""
    previous = frames[0, _HEADING]
    for k in range(1, len(frames)):
        turn_rad, previous = wrap_angle(frames[k, _HEADING] - previous), frames[k, _HEADING]
        moving = frames[k, _SPEED] >= AT_REST_MPS
        moved_m = math.hypot(frames[k, _X] - frames[k - 1, _X], frames[k, _Y] - frames[k - 1, _Y])
        frames[k, _HEADING] = frames[k - 1, _HEADING] + (turn_rad if moving and abs(turn_rad) < 1.5 else 0.0)
        frames[k, _TRAVEL] = frames[k - 1, _TRAVEL] + (moved_m if moving else 0.0)


@kernel
def _match_lanes(
    frames: np.ndarray,
    points: np.ndarray,
    offsets: np.ndarray,
    bounds: np.ndarray,
    junction_turns_rad: np.ndarray,
    for_vehicles: np.ndarray,
    turning_cost: float,
) -> None:
    for k in range(len(frames)):
        before = max(k - 1, 0)
        x, y = 0.5 * (frames[k, _X] + frames[before, _X]), 0.5 * (frames[k, _Y] + frames[before, _Y])
        cos, sin = math.cos(frames[k, _HEADING]), math.sin(frames[k, _HEADING])
        least = np.inf
        for lane in range(len(bounds)):
            outside_m = max(
                bounds[lane, 0] - x, x - bounds[lane, 2], bounds[lane, 1] - y, y - bounds[lane, 3]
            )
            if outside_m > min(_LANE_REACH_M, least) or not for_vehicles[lane]:
                continue
            nearest, squared = -1, _LANE_REACH_M**2
            for i in range(offsets[lane], offsets[lane + 1] - 1):
                ux, uy = points[i + 1, 0] - points[i, 0], points[i + 1, 1] - points[i, 1]
                dx, dy = x - points[i, 0], y - points[i, 1]
                share = min(max((dx * ux + dy * uy) / (ux * ux + uy * uy + 1e-12), 0.0), 1.0)
                apart = (dx - share * ux) ** 2 + (dy - share * uy) ** 2
                if apart < squared and ux * cos + uy * sin > 0.0:
                    nearest, squared = i, apart
            if nearest < 0:
                continue
            ux, uy = points[nearest + 1, 0] - points[nearest, 0], points[nearest + 1, 1] - points[nearest, 1]
            length_m = math.sqrt(ux * ux + uy * uy)
            ux, uy = ux / length_m, uy / length_m
            skew = abs(ux * sin - uy * cos)
            cost = math.sqrt(squared) + 4.0 * skew
            if abs(junction_turns_rad[lane]) > TURN_RAD:
                cost += turning_cost
            if cost < least and skew < 0.75:
                least = cost
                frames[k, _OFFSET] = (y - points[nearest, 1]) * ux - (x - points[nearest, 0]) * uy
                drift_m = (frames[k, _Y] - frames[before, _Y]) * ux - (
                    frames[k, _X] - frames[before, _X]
                ) * uy
                frames[k, _DRIFT] = drift_m if frames[k, _SPEED] >= AT_REST_MPS else 0.0
                frames[k, _JUNCTION_TURN] = junction_turns_rad[lane]
                frames[k, _ASTRAY] = 1.0 if skew > 0.4 or squared > 9.0 else 0.0


@kernel
def _bend(frames: np.ndarray, k: int) -> int:
    """1 where the track bends left, -1 right, and 0 where it runs straight."""
    a, b = k, k
    while a > 0 and frames[k, _TRAVEL] - frames[a, _TRAVEL] < 1.0:
        a -= 1
    while b < len(frames) - 1 and frames[b, _TRAVEL] - frames[k, _TRAVEL] < 1.0:
        b += 1
    per_m = (frames[b, _HEADING] - frames[a, _HEADING]) / max(frames[b, _TRAVEL] - frames[a, _TRAVEL], 1.0)
    return 1 if per_m > _TURNING_PER_M else -1 if per_m < -_TURNING_PER_M else 0


@kernel
def _net_turn_rad(frames: np.ndarray, first: int, stop: int) -> float:
    """The turn from a little before a bend to a little after it. In a swerve, the next bend undoes it."""
    a, b = first, stop - 1
    while a > 0 and frames[first, _TRAVEL] - frames[a, _TRAVEL] < 8.0:
        a -= 1
    while b < len(frames) - 1 and frames[b, _TRAVEL] - frames[stop - 1, _TRAVEL] < 8.0:
        b += 1
    return frames[b, _HEADING] - frames[a, _HEADING]


@kernel
def _label_turns(frames: np.ndarray, labels: np.ndarray) -> None:
    """A bend is a turn if it is made in a junction or away from the lanes; otherwise the road is curved."""
    count, stop = len(frames), 0
    while stop < count:
        first, side = stop, _bend(frames, stop)
        stop += 1
        if side == 0:
            continue
        for k in range(stop, count):
            bend = _bend(frames, k)
            if bend == -side or frames[k, _TRAVEL] - frames[stop - 1, _TRAVEL] > 5.0:
                break
            if bend == side:
                stop = k + 1
        in_junction_rad, astray_rad, lane_rad = 0.0, 0.0, 0.0
        for k in range(first + 1, stop):
            turned_rad = side * (frames[k, _HEADING] - frames[k - 1, _HEADING])
            if frames[k, _ASTRAY]:
                astray_rad += turned_rad
            elif not math.isnan(frames[k, _JUNCTION_TURN]):
                in_junction_rad += turned_rad
                lane_rad = max(lane_rad, side * frames[k, _JUNCTION_TURN])
        total_rad = side * (frames[stop - 1, _HEADING] - frames[first, _HEADING])
        cut_short = (first == 0 or stop == count) and in_junction_rad > 0.2 and lane_rad > TURN_RAD
        # A swerve across a junction also runs along a turning lane, but makes only part of its turn.
        completed = total_rad > 0.9 or (lane_rad > 0.3 and total_rad > max(0.75 * lane_rad, 0.5))
        at_junction = completed and in_junction_rad > 0.2 and in_junction_rad + astray_rad > 0.45
        lasts = side * _net_turn_rad(frames, first, stop) > 0.6 * min(total_rad, 1.2)
        if lasts and (cut_short or at_junction or (astray_rad > 0.4 and total_rad > 0.9)):
            u_turn = total_rad > U_TURN_RAD or (stop == count and max(lane_rad, total_rad + 0.3) > U_TURN_RAD)
            left = MetaAction.U_TURN_LEFT.value if u_turn else MetaAction.TURN_LEFT.value
            for k in range(first, stop):
                labels[k] = left + (side < 0)


@kernel
def _next_shift(frames: np.ndarray, start: int) -> tuple[int, int, float]:
    """The first and last frame and the leftward size of the next steady drift; its size is 0 if none."""
    first = start
    while first < len(frames) and abs(frames[first, _DRIFT]) < _DRIFTING_MPS * STEP_S:
        first += 1
    if first >= len(frames):
        return first, first, 0.0
    side = 1.0 if frames[first, _DRIFT] > 0.0 else -1.0
    last, size_m, so_far_m = first, 0.0, 0.0
    for k in range(first, len(frames)):
        so_far_m += side * frames[k, _DRIFT]
        if side * frames[k, _DRIFT] >= _DRIFTING_MPS * STEP_S and so_far_m > size_m:
            last, size_m = k, so_far_m
        elif so_far_m < size_m - _REVERSAL_M or frames[k, _TRAVEL] - frames[last, _TRAVEL] > 6.0:
            break
    return first, last, side * size_m


@kernel
def _label_shifts(frames: np.ndarray, labels: np.ndarray) -> None:
    """Lane changes and bypasses, from the drift across the lanes."""
    count, last = len(frames), -1
    out_first, out_last, out_m = 0, 0, 0.0
    while last < count - 1:
        first, last, shift_m = _next_shift(frames, last + 1)
        size_m = abs(shift_m)
        if size_m < 0.7:
            continue
        held_briefly = first - out_last < 40 or frames[first, _TRAVEL] - frames[out_last, _TRAVEL] < 25.0
        returns = size_m > 0.6 * abs(out_m) or (last == count - 1 and size_m > _CLEAR_SHIFT_M)
        if out_m * shift_m < 0.0 and abs(out_m) > 1.3 and held_briefly and returns:
            first, label = out_first, MetaAction.BYPASS_LEFT.value + (out_m < 0.0)
            out_m = 0.0
        else:
            out_first, out_last, out_m = first, last, shift_m
            from_m, to_m = frames[first, _OFFSET], frames[last, _OFFSET]
            crossed = abs(to_m - from_m - shift_m) > _LANE_CHANGE_M
            pulled_out = frames[first, _SPEED] < 2.5 and abs(to_m) < abs(from_m) - 0.6
            under_way = last == count - 1 and to_m * shift_m > 0.0 and abs(to_m) > 0.8
            if not (
                size_m > _LANE_CHANGE_M or pulled_out or (size_m > _CLEAR_SHIFT_M and (crossed or under_way))
            ):
                continue
            label = MetaAction.LANE_CHANGE_LEFT.value + (shift_m < 0.0)
        for k in range(first, last + 1):
            if not MetaAction.TURN_LEFT.value <= labels[k] <= MetaAction.U_TURN_RIGHT.value:
                labels[k] = label
