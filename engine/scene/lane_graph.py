"""Questions about lanes: which one is this, where does it lead, which ones did that vehicle follow?"""

import heapq
import math
from collections.abc import Callable, Sequence

import numpy as np

from .compiled import kernel
from .geometry import wrap_angle
from .paths import make_path, pose_on, project
from .road_map import RoadMap

LEFT, RIGHT = 0, 1  # columns of RoadMap.neighbors and RoadMap.marks

_FOLLOW_SPACING_M = 2.0
_FOLLOW_POINTS = 60
_LOST_COST = 40.0
# Above the cost of driving a whole track one lane over, so a chain changes lane only when it has to.
_LANE_CHANGE_COST = 250.0
_LANE_CHANGE_BLEND_M = 12


class LaneGraph:
    """The vehicle lanes of a map. A chain is a list of lanes, each leading into the next."""

    def __init__(self, road_map: RoadMap) -> None:
        self.map = road_map
        self.paths = [make_path(line) for line in road_map.centerlines]
        self.lengths_m = [float(path[-1, 3]) for path in self.paths]
        self.turns_rad = [float(path[-1, 2] - path[0, 2]) for path in self.paths]  # positive to the left
        self.successors: list[list[int]] = [[] for _ in self.paths]
        self.predecessors: list[list[int]] = [[] for _ in self.paths]
        for before, after in road_map.successor_links.tolist():
            if road_map.for_vehicles[before] and road_map.for_vehicles[after]:
                self.successors[before].append(after)
                self.predecessors[after].append(before)

    def neighbor(self, lane: int, side: int) -> int | None:
        """The same-direction vehicle lane on that side."""
        other = int(self.map.neighbors[lane, side])
        return other if other >= 0 and self.map.for_vehicles[other] else None

    def lanes_at(self, pose: np.ndarray, within_m: float = 2.0, within_rad: float = 0.8) -> list[int]:
        """Lanes whose centreline passes near a pose in about its direction, the best match first."""
        x, y, heading = map(float, pose[:3])
        matches = []
        for lane in self.map.centerlines.near(pose, within_m).tolist():
            distance_m, error_rad = _mismatch(self.paths[lane], x, y, heading)
            if distance_m <= within_m and error_rad <= within_rad and self.map.for_vehicles[lane]:
                matches.append((distance_m + 3.0 * error_rad, lane))
        return [lane for _, lane in sorted(matches)]

    def follow(self, poses: np.ndarray, within_m: float = 2.0, may_change_lanes: bool = False) -> list[int]:
        """The chain that best explains the first 120 m of poses (N, 3); empty if they start off the lanes."""
        points = _thin_out(np.ascontiguousarray(poses[:, :3]))
        queue = [(0.0, rank, 0, [lane]) for rank, lane in enumerate(self.lanes_at(points[0], within_m))]
        seen, pushed = set(), len(queue)
        while queue:
            cost, _, first, chain = heapq.heappop(queue)
            if first == len(points):
                return chain
            lane = chain[-1]
            if (lane, first) in seen:
                continue
            seen.add((lane, first))
            added, stop, cost_of_rest = _explain(self.paths[lane], points, first)
            options = [(cost_of_rest, len(points), chain)]
            if stop < len(points):
                options += [(0.0, stop, [*chain, after]) for after in self.successors[lane]]
                for beside in self.beside(lane) if may_change_lanes else ():
                    options += [
                        (_LANE_CHANGE_COST, stop, [*chain, after]) for after in self.successors[beside]
                    ]
            for extra, reached, longer in options:
                pushed += 1
                heapq.heappush(queue, (cost + added + extra, pushed, reached, longer))
        return []

    def beside(self, lane: int) -> list[int]:
        """Every other lane of the same carriageway."""
        found = [lane]
        for side in (LEFT, RIGHT):
            other = self.neighbor(lane, side)
            while other is not None and other not in found:
                found.append(other)
                other = self.neighbor(other, side)
        return found[1:]

    def straightest(self, lanes: Sequence[int]) -> int:
        return min(lanes, key=lambda lane: abs(self.turns_rad[lane]))

    def extend(
        self, chain: Sequence[int], length_m: float, choose: Callable[[Sequence[int]], int] | None = None
    ) -> list[int]:
        """Adds lanes worth `length_m`, or up to the map's edge; at a fork, the straightest by default."""
        longer = list(chain)
        while length_m > 0 and (
            onward := [lane for lane in self.successors[longer[-1]] if lane not in longer]
        ):
            longer.append((choose or self.straightest)(onward))
            length_m -= self.lengths_m[longer[-1]]
        return longer

    def extend_back(self, chain: Sequence[int], length_m: float) -> list[int]:
        longer = list(chain)
        while length_m > 0 and (
            back := [lane for lane in self.predecessors[longer[0]] if lane not in longer]
        ):
            longer.insert(0, self.straightest(back))
            length_m -= self.lengths_m[longer[0]]
        return longer

    def chain_path(self, chain: Sequence[int]) -> np.ndarray:
        """The chain's centreline as a path. Where the chain changes lane, the path crosses over gradually."""
        points = np.concatenate([self.paths[lane] for lane in chain])
        kept, joint = np.ones(len(points), bool), 0
        for before, after in zip(chain[:-1], chain[1:], strict=True):  # noqa: RUF007
            joint += len(self.paths[before])
            if after not in self.successors[before]:
                kept[max(joint - 2 * _LANE_CHANGE_BLEND_M, 1) : joint] = False
        return make_path(points[kept], smoothing_passes=2)


@kernel
def _mismatch(path: np.ndarray, x: float, y: float, heading: float) -> tuple[float, float]:
    s, offset_m = project(path, x, y)
    beyond_m = max(-s, s - path[-1, 3], 0.0)
    return math.hypot(offset_m, beyond_m), abs(wrap_angle(heading - pose_on(path, s)[2]))


@kernel
def _thin_out(poses: np.ndarray) -> np.ndarray:
    kept, count = np.empty((_FOLLOW_POINTS, 3)), 0
    for i in range(len(poses)):
        if count == _FOLLOW_POINTS:
            break
        last = max(count - 1, 0)
        if (
            not count
            or math.hypot(poses[i, 0] - kept[last, 0], poses[i, 1] - kept[last, 1]) >= _FOLLOW_SPACING_M
        ):
            kept[count, 0], kept[count, 1], kept[count, 2] = poses[i, 0], poses[i, 1], poses[i, 2]
            count += 1
    return kept[:count]


@kernel
def _explain(path: np.ndarray, poses: np.ndarray, first: int) -> tuple[float, int, float]:
    """The cost of the poses along one lane, the first pose beyond it, and the cost of the rest."""
    along, rest, stop = 0.0, 0.0, len(poses)
    for i in range(first, len(poses)):
        s, offset_m = project(path, poses[i, 0], poses[i, 1])
        if s > path[-1, 3] and stop == len(poses):
            stop = i
        error_rad = abs(wrap_angle(poses[i, 2] - pose_on(path, s)[2]))
        cost = min(abs(offset_m) + 10.0 * max(abs(offset_m) - 5.0, 0.0) + 6.0 * error_rad, _LOST_COST)
        if i < stop:
            along += cost
        else:
            rest += cost + 2.0
    return along, stop, rest
