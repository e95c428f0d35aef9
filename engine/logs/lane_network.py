"""Whole lanes from centrelines and links: widths, neighbours, junctions and paint."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import shapely
from scipy.spatial import KDTree

from hardmile.engine.scene.road_map import Lane, Mark

from .lane_shapes import arc_lengths_m, boundaries_of, clearances_m, points_at, segments_of, stations_on
from .maps import linestrings

_HALF_WIDTH_M = 1.8
_HALF_WIDTH_RANGE_M = (1.0, 7.0)
_WIDEST_CONNECTOR_HALF_M = 2.3
_SHORTEST_LANE_M = 0.05
_NEIGHBOR_RANGE_M = (2.0, 7.0)
_NEIGHBOR_GAP_M = 1.1
_PARALLEL_COSINE = 0.95
_LONGEST_JUNCTION_LANE_M = 70.0
_PAINT_WITHIN_M = 0.9
_NO_LINE = np.empty((0, 2))


@dataclass
class Sketch:
    """A lane whose boundaries are yet to be drawn, with its outline (N, 2) if the format has one."""

    lane: Lane
    outline: np.ndarray | None = None
    predecessors: list[str] = field(default_factory=list)


def bare_lane(name: str, centerline: np.ndarray, successors: list[str]) -> Lane:
    return Lane(name, centerline, _NO_LINE, _NO_LINE, successors)


def complete_lanes(sketches: Sequence[Sketch]) -> list[Lane]:
    """Draws the boundaries, and finds the neighbours that the format does not name."""
    sketches = _linked(sketches)
    lanes = [sketch.lane for sketch in sketches]
    if not lanes:
        return []
    stations = [stations_on(lane.centerline) for lane in lanes]
    measured = {
        sketch.lane.id: _measured_half_widths_m(sketch.outline, *station)
        for sketch, station in zip(sketches, stations, strict=True)
        if sketch.outline is not None and len(sketch.outline) > 2
    }
    widths_m = [
        measured[sketch.lane.id]
        if sketch.lane.id in measured
        else _carried_over_m(sketch, len(points), measured)
        for sketch, (points, _) in zip(sketches, stations, strict=True)
    ]
    for (index, side), (other, apart_m) in _side_by_side(stations, widths_m).items():
        lane, attribute = lanes[index], ("left_neighbor", "right_neighbor")[side]
        if getattr(lane, attribute) is None:
            setattr(lane, attribute, lanes[other].id)
        if not measured:
            widths_m[index][:, side] = apart_m / 2
    for lane, station, half_widths_m in zip(lanes, stations, widths_m, strict=True):
        lane.left_boundary, lane.right_boundary = boundaries_of(*station, half_widths_m)
    drop_oncoming_neighbors(lanes)
    return lanes


def drop_oncoming_neighbors(lanes: Sequence[Lane]) -> None:
    chords: dict[str | None, np.ndarray] = {
        lane.id: lane.centerline[-1] - lane.centerline[0] for lane in lanes
    }

    def same_way(lane: Lane, other: str | None) -> str | None:
        return other if other in chords and chords[other] @ chords[lane.id] > 0 else None

    for lane in lanes:
        lane.left_neighbor = same_way(lane, lane.left_neighbor)
        lane.right_neighbor = same_way(lane, lane.right_neighbor)


def _linked(sketches: Sequence[Sketch]) -> list[Sketch]:
    """With links listed both ways, and led through the lanes that are a single point, which are dropped."""
    onward = {sketch.lane.id: set(sketch.lane.successors) for sketch in sketches}
    for sketch in sketches:
        for before in sketch.predecessors:
            onward.get(before, set()).add(sketch.lane.id)
    kept = {s.lane.id: s for s in sketches if arc_lengths_m(s.lane.centerline)[-1] >= _SHORTEST_LANE_M}
    for sketch in kept.values():
        sketch.predecessors = []
    for name, sketch in kept.items():
        reached, pending = set(), list(onward[name])
        while pending:
            after = pending.pop()
            if after not in reached and after not in kept:
                pending += onward.get(after, ())
            reached.add(after)
        sketch.lane.successors = sorted(reached & kept.keys())
        for after in sketch.lane.successors:
            kept[after].predecessors.append(name)
    return list(kept.values())


def _measured_half_widths_m(outline: np.ndarray, points: np.ndarray, normals: np.ndarray) -> np.ndarray:
    widths_m = clearances_m(points, normals, segments_of(np.concatenate([outline, outline[:1]])))
    # Near its ends, a ray meets the outline's end cap or nothing. The nearest sound width stands in.
    sound = (widths_m >= _HALF_WIDTH_RANGE_M[0]) & (widths_m <= _HALF_WIDTH_RANGE_M[1])
    sound[[0, -1]] = False
    for side in range(2):
        known = np.flatnonzero(sound[:, side])
        filled = np.interp(range(len(points)), known, widths_m[known, side]) if len(known) else _HALF_WIDTH_M
        widths_m[:, side] = filled
    return widths_m


def _carried_over_m(sketch: Sketch, stations: int, measured: dict[str, np.ndarray]) -> np.ndarray:
    """Half widths that blend from those of the lane before to those of the lane after."""
    usual_m = np.full(2, _HALF_WIDTH_M)
    start_m = next((measured[name][-1] for name in sketch.predecessors if name in measured), usual_m)
    end_m = next((measured[name][0] for name in sketch.lane.successors if name in measured), usual_m)
    return np.minimum(np.linspace(start_m, end_m, stations), _WIDEST_CONNECTOR_HALF_M)


def _side_by_side(
    stations: Sequence[tuple[np.ndarray, np.ndarray]], widths_m: Sequence[np.ndarray]
) -> dict[tuple[int, int], tuple[int, float]]:
    """For a lane and side: the parallel lane that borders on most of it, and how far apart they run."""
    points, normals = (np.concatenate(arrays) for arrays in zip(*stations, strict=True))
    halves_m, counts = np.concatenate(widths_m), np.array([len(widths) for widths in widths_m])
    owners = np.repeat(np.arange(len(counts)), counts)
    pairs = KDTree(points).query_pairs(_NEIGHBOR_RANGE_M[1], output_type="ndarray")
    pairs = pairs[owners[pairs[:, 0]] != owners[pairs[:, 1]]]
    here, there = np.concatenate([pairs, pairs[:, ::-1]]).T
    offsets = points[there] - points[here]
    left_m = (offsets * normals[here]).sum(axis=1)
    sides, apart_m = (left_m < 0).astype(int), np.abs(left_m)
    borders = (
        ((offsets**2).sum(axis=1) - left_m**2 < 0.6**2)  # abreast
        & ((normals[here] * normals[there]).sum(axis=1) > _PARALLEL_COSINE)
        & (apart_m > _NEIGHBOR_RANGE_M[0])
        & (np.abs(apart_m - halves_m[here, sides] - halves_m[there, 1 - sides]) < _NEIGHBOR_GAP_M)
    )
    keys = np.stack([owners[here], sides, owners[there]], axis=1)[borders]
    candidates, which, votes = np.unique(keys, axis=0, return_inverse=True, return_counts=True)
    means_m = np.bincount(which.ravel(), apart_m[borders]) / votes
    found = {}
    for k in np.argsort(votes, kind="stable"):
        lane, side, other = candidates[k].tolist()
        if 2 * votes[k] >= min(counts[lane], counts[other]):
            found[lane, side] = other, float(means_m[k])
    return found


def find_junction_lanes(lanes: Sequence[Lane]) -> None:
    """Marks the short lanes that cross another, and those that fork from or merge with a marked one."""
    short = [
        lane
        for lane in lanes
        if lane.for_vehicles and arc_lengths_m(lane.centerline)[-1] < _LONGEST_JUNCTION_LANE_M
    ]
    # Without their ends, lanes that only fork, merge or follow one another do not count as crossing.
    middles = linestrings([points_at(lane.centerline, np.linspace(0.15, 0.85, 12)) for lane in short])
    entries: dict[str, set[tuple[str, str]]] = defaultdict(set)
    for lane in lanes:
        for after in lane.successors:
            entries[after].add(("from", lane.id))
    ends = [entries[lane.id] | {("to", after) for after in lane.successors} for lane in short]
    for first, second in shapely.STRtree(middles).query(middles, predicate="crosses").T.tolist():
        short[first].in_intersection |= not ends[first] & ends[second]
    marked = {end for lane, own in zip(short, ends, strict=True) if lane.in_intersection for end in own}
    for lane, own in zip(short, ends, strict=True):
        lane.in_intersection |= bool(own & marked)


def paint_boundaries(lanes: Sequence[Lane], lines: Sequence[np.ndarray], marks: Sequence[Mark]) -> None:
    """Gives each boundary the mark of the painted line that runs along most of it."""
    if not lines or not lanes:
        return
    shares = np.linspace(0.1, 0.9, 5)
    probes = [points_at(side, shares) for lane in lanes for side in (lane.left_boundary, lane.right_boundary)]
    tree = shapely.STRtree(linestrings(lines))
    hits = tree.query_nearest(shapely.points(np.concatenate(probes)), _PAINT_WITHIN_M, all_matches=False)
    votes: list[Counter[Mark]] = [Counter() for _ in probes]
    for probe, line in hits.T.tolist():
        votes[probe // len(shares)][marks[line]] += 1
    found = [vote.most_common(1)[0][0] if 2 * vote.total() > len(shares) else Mark.NONE for vote in votes]
    for lane, left, right in zip(lanes, found[::2], found[1::2], strict=True):
        lane.left_mark, lane.right_mark = left, right
