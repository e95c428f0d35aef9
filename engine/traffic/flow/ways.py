"""Ways: the lane chains that a state token can be relative to. A lane starts one for each branch."""

import heapq
from collections import Counter
from typing import NamedTuple

import numpy as np

from hardmile.engine.scene.constraints import MetaAction
from hardmile.engine.scene.lane_graph import LaneGraph
from hardmile.engine.scene.road_map import Lights, Mark
from hardmile.engine.traffic.routes import TURN_RAD, RouteTable, keeps_right, turn_action

_AHEAD_M = 130.0  # beyond the end of the first lane
_LAST_FORK_M = 100.0
_MOST_PER_LANE = 5
_MOST_EXPLORED = 12
CHAIN_LANES = 12

WAY = np.dtype(
    [
        ("first", "i8"),  # its rows of the route table
        ("stop", "i8"),
        ("turn", "i8"),  # the MetaAction of its first turn, or KEEP_STRAIGHT
        ("turn_from_m", "f8"),
        ("turn_to_m", "f8"),
    ],
    align=True,
)
LANE = np.dtype(
    [
        ("first_way", "i8"),  # the straightest comes first
        ("stop_way", "i8"),
        ("length_m", "f8"),
        ("starts_map", "?"),
        ("ends_map", "?"),
        ("left", "f8"),  # 1 with a lane on that side, -1 with a line that may not be crossed
        ("right", "f8"),
    ],
    align=True,
)


class Ways(NamedTuple):
    """In the form that the kernels read."""

    routes: np.ndarray  # the points of every way, as in RouteTable
    ways: np.ndarray  # (W,) WAY
    chains: np.ndarray  # (W, CHAIN_LANES), padded with -1
    lanes: np.ndarray  # (L,) LANE
    bounds: np.ndarray  # (L, 4) of each centreline
    keeps_right: float


def find_ways(graph: LaneGraph, lights: Lights) -> Ways:
    road, table = graph.map, RouteTable(graph, lights)
    lanes = np.zeros(len(road.lane_ids), LANE)
    lanes["length_m"] = graph.lengths_m
    lanes["starts_map"] = [not before for before in graph.predecessors]
    lanes["ends_map"] = [not after for after in graph.successors]
    sides = (road.neighbors >= 0).astype(float) - np.isin(road.marks, (Mark.SOLID_WHITE, Mark.SOLID_YELLOW))
    lanes["left"], lanes["right"] = sides.T
    ways: list[tuple[int, int, int, float, float]] = []
    chains: list[list[int]] = []
    for lane in np.flatnonzero(road.for_vehicles).tolist():
        lanes["first_way"][lane] = len(ways)
        for chain, turn in _branches(graph, lane):
            ways.append((*table.add(graph.chain_path(chain), chain), *turn))
            chains.append((chain + [-1] * CHAIN_LANES)[:CHAIN_LANES])
        lanes["stop_way"][lane] = len(ways)
    return Ways(
        table.points,
        np.array(ways, WAY),
        np.array(chains, np.int64).reshape(-1, CHAIN_LANES),
        lanes,
        road.centerlines.bounds,
        float(keeps_right(graph)),
    )


def _branches(graph: LaneGraph, lane: int) -> list[tuple[list[int], tuple[int, float, float]]]:
    """The straightest chain, then the nearest of each kind of turn, then the other branches."""
    queue, kinds = [(0.0, [lane])], Counter[int]()
    found: list[tuple[int, int, list[int], tuple[int, float, float]]] = []
    while queue and len(found) < _MOST_EXPLORED:
        _, start = heapq.heappop(queue)
        beyond_m = sum(graph.lengths_m[after] for after in start[1:])
        chain = graph.extend(start, _AHEAD_M - beyond_m)
        turn = _first_turn(graph, chain)
        found.append((kinds[turn[0]], len(found), chain, turn))
        kinds[turn[0]] += 1
        for position in range(len(start), len(chain)):
            if beyond_m > _LAST_FORK_M or beyond_m + graph.lengths_m[lane] >= turn[2] + 1.0:
                break
            for other in graph.successors[chain[position - 1]]:
                if other not in chain[: position + 1]:
                    heapq.heappush(queue, (beyond_m, [*chain[:position], other]))
            beyond_m += graph.lengths_m[chain[position]]
    return [(chain, turn) for *_, chain, turn in sorted(found)[:_MOST_PER_LANE]]


def _first_turn(graph: LaneGraph, chain: list[int]) -> tuple[int, float, float]:
    """Its action, and the arc lengths at which its junction begins and ends."""
    arc_m, from_m, turn_rad = 0.0, 0.0, 0.0
    for lane in chain:
        if graph.map.in_intersection[lane]:
            turn_rad += graph.turns_rad[lane]
        elif abs(turn_rad) > TURN_RAD:
            break
        else:
            from_m, turn_rad = arc_m + graph.lengths_m[lane], 0.0
        arc_m += graph.lengths_m[lane]
    action = turn_action(turn_rad)
    return (action, np.inf, np.inf) if action is MetaAction.KEEP_STRAIGHT else (action, from_m, arc_m)
