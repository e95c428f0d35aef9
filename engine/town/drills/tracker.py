"""A simulated tracker: it finds and loses bodies by range and occlusion, and never knows one again."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hardmile.engine.scene.compiled import kernel
from hardmile.engine.scene.constraints import Constraint
from hardmile.engine.scene.tracks import Category, Tracks
from hardmile.engine.scene.visibility import in_line_of_sight

_LOOK_STEPS = 9  # between two decisions on one body
_SHORTEST_STEPS = 8
_SURE_M = 25.0  # a body that moves is never lost this near the ego
_EVENT_M = 110.0
_KEPT_EVENT_SHARE = 0.7
_MOVING_VEHICLE_M, _PARKED_M, _SMALL_M = 88.0, 64.0, 42.0  # median ranges in plain view
_OCCLUDED_SHARE = 0.58  # of those


def observed(
    rng: np.random.Generator, tracks: Tracks, constraints: Sequence[Constraint], severity: float | None
) -> tuple[Tracks, tuple[Constraint, ...]]:
    """What a tracker of severity 0 to 1 reports, or a perfect one (None), with the constraints to match."""
    seen = tracks.valid if severity is None else _seen(rng, tracks, constraints, severity)
    bodies, edges = np.diff(seen, prepend=False, append=False).nonzero()
    pieces = np.column_stack([bodies[::2], edges[::2], edges[1::2]])
    bodies, firsts, stops = pieces[pieces[:, 2] - pieces[:, 1] >= _SHORTEST_STEPS].T
    spans: dict[str, list[tuple[str, int, int]]] = {}
    for body, first, stop in zip(bodies.tolist(), firsts.tolist(), stops.tolist(), strict=True):
        earlier = spans.setdefault(name := tracks.ids[body], [])
        earlier.append((f"{name}.{len(earlier)}" if earlier else name, first, stop))
    steps = np.arange(tracks.steps)
    valid, whole = (firsts[:, None] <= steps) & (steps < stops[:, None]), tracks.take(bodies)
    whole.poses[~valid], whole.velocities[~valid] = 0.0, 0.0
    ids = tuple(name for each in spans.values() for name, _, _ in each)
    return replace(whole, ids=ids, valid=valid), tuple(
        c for asked in constraints for c in _shared_out(asked, spans)
    )


def _shared_out(asked: Constraint, spans: dict[str, list[tuple[str, int, int]]]) -> list[Constraint]:
    """One copy for each track, or pair of tracks, that is there during the span."""
    start, end = asked.steps
    others = [(None, start, end)] if asked.other is None else spans.get(asked.other, [])
    return [
        replace(asked, agent=name, other=other)
        for name, first, stop in spans.get(asked.agent, [])
        for other, its_first, its_stop in others
        if max(start, first, its_first) < min(end, stop, its_stop)
    ]


def _seen(
    rng: np.random.Generator, tracks: Tracks, constraints: Sequence[Constraint], severity: float
) -> np.ndarray:
    count, speeds = len(tracks), np.hypot(tracks.velocities[..., 0], tracks.velocities[..., 1])
    moves, vehicle = speeds.max(axis=1) > 0.5, tracks.categories == Category.VEHICLE
    offsets = tracks.poses - tracks.poses[0]
    distance_m = np.hypot(offsets[..., 0], offsets[..., 1])
    # Each look has its own luck, so that far bodies come and go, and a few flash up well out of range.
    range_m = np.where(vehicle, np.where(moves, _MOVING_VEHICLE_M, _PARKED_M), _SMALL_M) * (
        1.25 - 0.5 * severity
    )
    luck = rng.normal(0.0, 0.2 + 0.3 * severity, (count, tracks.steps // _LOOK_STEPS + 3))
    luck = 0.8 * luck[:, 1:] + 0.6 * luck[:, :-1] + rng.normal(0.0, 0.2, (count, 1))
    luck[vehicle & ~moves] *= 0.65  # a parked car is the steadiest of targets
    luck -= 1.0 * (rng.random(luck.shape) < 0.025 * severity)  # and anything may drop out at close range
    nearness = distance_m / range_m[:, None]
    seen = _look(
        tracks.poses,
        tracks.sizes_m,
        tracks.valid,
        nearness,
        np.exp(luck),
        rng.integers(_LOOK_STEPS, size=count),
    )
    seen |= moves[:, None] & (distance_m < _SURE_M)
    index = {name: body for body, name in enumerate(tracks.ids)}
    for asked in constraints:
        if rng.random() < _KEPT_EVENT_SHARE:
            first, last = asked.steps
            span = slice(
                max(first - rng.integers(5, 25), 0), max(min(last, first + 100) + rng.integers(15), 0)
            )
            for body in (index[name] for name in (asked.agent, asked.other) if name is not None):
                seen[body, span] |= distance_m[body, span] < (_EVENT_M if vehicle[body] else _EVENT_M / 2)
    seen[0] = True
    return _with_causes(tracks.poses, speeds, tracks.valid, seen & tracks.valid)


@kernel
def _look(
    poses: np.ndarray,
    sizes_m: np.ndarray,
    valid: np.ndarray,
    nearness: np.ndarray,
    luck: np.ndarray,
    phases: np.ndarray,
) -> np.ndarray:
    seen = np.zeros(valid.shape, np.bool_)
    for a in range(1, len(poses)):
        for look in range(luck.shape[1]):
            stop = look * _LOOK_STEPS + phases[a]
            first = max(stop - _LOOK_STEPS, 0)
            step = min(first, valid.shape[1] - 1)
            share = nearness[a, step] / luck[a, look]
            if valid[a, step] and share < 1.0:
                seen[a, first:stop] = share < _OCCLUDED_SHARE or in_line_of_sight(
                    poses, sizes_m, valid, 0, a, step
                )
    return seen


@kernel
def _with_causes(poses: np.ndarray, speeds: np.ndarray, valid: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Adds whatever is just ahead of a seen body that brakes."""
    wider = seen.copy()
    for a in range(len(poses)):
        for step in range(0, valid.shape[1] - 5, 5):
            if not (seen[a, step] and valid[a, step + 5]) or speeds[a, step + 5] > speeds[a, step] - 0.5:
                continue
            cos, sin = math.cos(poses[a, step, 2]), math.sin(poses[a, step, 2])
            cause, nearest_m = -1, 12.0 + 3.0 * speeds[a, step]
            for b in range(len(poses)):
                dx, dy = poses[b, step, 0] - poses[a, step, 0], poses[b, step, 1] - poses[a, step, 1]
                ahead_m = dx * cos + dy * sin
                in_way = abs(dy * cos - dx * sin) < (3.0 if speeds[b, step] > 0.3 else 1.6)
                if valid[b, step] and in_way and 0.0 < ahead_m < nearest_m:
                    cause, nearest_m = b, ahead_m
            if cause >= 0:
                wider[cause, max(step - 7, 0) : step + 13] = True
    return wider & valid
