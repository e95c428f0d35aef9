"""Where the ego means to go. No log says so; it is derived from where the vehicle went."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from .conventions import DEFAULT_SPEED_LIMIT_MPS
from .geometry import transform
from .lane_graph import LaneGraph
from .paths import make_path, pose_on, project

_AHEAD_M = 160.0
_BEHIND_M = 10.0
_COMMAND_LOOKAHEAD_M = 20.0
_COMMAND_OFFSET_M = 2.0


@dataclass(frozen=True, eq=False)
class Route:
    lanes: np.ndarray  # (R,) the chain of lanes to follow, in order
    corridor: np.ndarray  # (C,) those lanes and the ones beside them
    centerline: np.ndarray  # (M, 2) of the chain, about a metre apart
    speed_limit_mps: float

    @cached_property
    def path(self) -> np.ndarray:
        return make_path(self.centerline)

    def in_part(self, new_index: np.ndarray, part_from_map: np.ndarray) -> Self:
        """For a part of the map in another frame, given the lane indices that `RoadMap.around` returns."""
        lanes, corridor = new_index[self.lanes], new_index[self.corridor]
        centerline = transform(part_from_map, self.centerline)
        return type(self)(lanes[lanes >= 0], corridor[corridor >= 0], centerline, self.speed_limit_mps)


def find_route(lanes: LaneGraph, poses: np.ndarray, past_speed_mps: float) -> Route | None:
    """The route of a vehicle with box-centre poses (N, 3) from now on; None if it is not on a lane.

    The route has a fixed length and no timing, so it does not tell how far the vehicle got.
    """
    chain = lanes.follow(poses, may_change_lanes=True)
    if not chain:
        return None
    limit_mps = float(lanes.map.speed_limits_mps[chain[0]])
    if np.isnan(limit_mps):
        # On an unposted fast road, the default would make every plan a speeding one.
        limit_mps = max(DEFAULT_SPEED_LIMIT_MPS, float(np.ceil(past_speed_mps + 1.0)))

    x, y = float(poses[0, 0]), float(poses[0, 1])
    into_lane_m = project(lanes.paths[chain[0]], x, y)[0]
    chain = lanes.extend(chain, _AHEAD_M + into_lane_m - sum(lanes.lengths_m[lane] for lane in chain))
    with_past = lanes.extend_back(chain, _BEHIND_M - into_lane_m)
    now_m = into_lane_m + sum(lanes.lengths_m[lane] for lane in with_past[: -len(chain)])
    path = lanes.chain_path(with_past)
    first_m, last_m = np.clip([now_m - _BEHIND_M, now_m + _AHEAD_M], 0.0, path[-1, 3])
    along_m = np.linspace(first_m, last_m, max(round(last_m - first_m), 1) + 1)
    centerline = np.column_stack([np.interp(along_m, path[:, 3], path[:, axis]) for axis in (0, 1)])
    return Route(np.array(with_past), _corridor(lanes, with_past), centerline, limit_mps)


def _corridor(lanes: LaneGraph, chain: list[int]) -> np.ndarray:
    corridor = set(chain).union(*map(lanes.beside, chain))
    connectors = {
        after
        for lane in corridor
        for after in lanes.successors[lane]
        if corridor.intersection(lanes.successors[after])
    }
    return np.array(sorted(corridor | connectors))


def driving_command(route: Route) -> str:
    """NAVSIM's rule, for a route in the ego frame: the side on which the centreline lies 20 m on."""
    left_m = pose_on(route.path, project(route.path, 0.0, 0.0)[0] + _COMMAND_LOOKAHEAD_M)[1]
    return "left" if left_m >= _COMMAND_OFFSET_M else "right" if left_m <= -_COMMAND_OFFSET_M else "straight"
