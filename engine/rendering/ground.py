"""The map as flat shapes in painting order, and the heads of its traffic lights."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from hardmile.engine.scene.compiled import kernel
from hardmile.engine.scene.geometry import wrap_angle
from hardmile.engine.scene.polylines import Polylines
from hardmile.engine.scene.road_map import Mark, RoadMap, Sign
from hardmile.engine.scene.scene import Scene

from .palette import Paint

AREA_RANGE_M = 120.0
LINE_RANGE_M = 70.0  # further lines are a fraction of a pixel apart, and would only hide the road

_MARK_WIDTH_M = 0.15
_EDGE_WIDTH_M = 0.4  # the road is painted over the inner half
_STOP_LINE_WIDTH_M = 0.4
_DASH_PERIOD_M = 9.0
_DASH_SHARE = 1 / 3
_SOLID, _DASHED = 1.0, _DASH_SHARE
_MARK_STYLES = {
    Mark.UNKNOWN: (Paint.UNKNOWN_LINE, _SOLID),
    Mark.DASHED_WHITE: (Paint.WHITE_LINE, _DASHED),
    Mark.DASHED_YELLOW: (Paint.YELLOW_LINE, _DASHED),
    Mark.SOLID_WHITE: (Paint.WHITE_LINE, _SOLID),
    Mark.SOLID_YELLOW: (Paint.YELLOW_LINE, _SOLID),
}
_HEAD_BEYOND_M = 12.0  # over the junction, where a camera at the stop line still sees it
_HEAD_TURN_OFFSET_M = 0.9


@dataclass(frozen=True, eq=False)
class Layer:
    """Shapes of one colour. Strips also paint the pixels whose centres they miss by under `reach_px`."""

    paint: Paint
    shapes: Polylines
    reach_px: float = 0.0  # 0 for areas

    def near(self, point: np.ndarray) -> Self:
        kept = self.shapes.near(point, LINE_RANGE_M if self.reach_px else AREA_RANGE_M)
        return type(self)(self.paint, self.shapes.take(kept), self.reach_px)


def ground_layers(scene: Scene) -> list[Layer]:
    """In the world frame, so that dashes stay where they are as the ego moves."""
    road_map = scene.map
    # Every ring's outline goes under every ring's inside, which leaves the road's edge and hides the seams.
    areas = (road_map.drivable, road_map.intersections)
    layers = [Layer(Paint.ROAD_EDGE, _strips(rings, _EDGE_WIDTH_M, closed=True), 1.0) for rings in areas]
    layers += [Layer(Paint.ROAD, rings) for rings in areas]
    layers.append(Layer(Paint.CROSSWALK, road_map.crosswalks))
    for mark, (paint, share) in _MARK_STYLES.items():
        for side, boundaries in enumerate((road_map.left_boundaries, road_map.right_boundaries)):
            marked = road_map.marks[:, side] == mark
            if mark == Mark.UNKNOWN:
                marked &= ~road_map.in_intersection
            lines = boundaries.take(np.flatnonzero(marked))
            layers.append(Layer(paint, _strips(lines, _MARK_WIDTH_M, painted_share=share), 0.5))
    halting = np.union1d(np.flatnonzero(road_map.signs != Sign.NONE), scene.lights.lanes).tolist()
    bars = (np.array([road_map.left_boundaries[i][0], road_map.right_boundaries[i][0]]) for i in halting)
    layers.append(Layer(Paint.STOP_LINE, _strips(Polylines.of(bars), _STOP_LINE_WIDTH_M), 0.5))
    return [layer for layer in layers if len(layer.shapes)]


def light_head_pose(road_map: RoadMap, lane: int) -> tuple[float, float, float]:
    """A head faces its lane's stop line, and hangs to the side that the lane turns to."""
    line = road_map.centerlines[lane]
    entry, leaving = (math.atan2(dy, dx) for dx, dy in (line[1] - line[0], line[-1] - line[-2]))
    left_m = _HEAD_TURN_OFFSET_M * wrap_angle(leaving - entry) / (math.pi / 2)
    cos, sin = math.cos(entry), math.sin(entry)
    x, y = line[0]
    return x + _HEAD_BEYOND_M * cos - left_m * sin, y + _HEAD_BEYOND_M * sin + left_m * cos, entry + math.pi


def _strips(
    lines: Polylines, width_m: float, painted_share: float = _SOLID, closed: bool = False
) -> Polylines:
    ends = _pieces(lines.points, lines.offsets, painted_share, closed)
    start, end = ends[:, :2], ends[:, 2:]
    along = end - start
    across = along[:, ::-1] * [-0.5, 0.5] * (width_m / np.hypot(along[:, 0], along[:, 1]))[:, None]
    corners = np.stack([start + across, end + across, end - across, start - across], axis=1)
    return Polylines(corners.reshape(-1, 2), 4 * np.arange(len(ends) + 1, dtype=np.int64))


@kernel
def _pieces(points: np.ndarray, offsets: np.ndarray, painted_share: float, closed: bool) -> np.ndarray:
    """(N, 4): both ends of each straight painted piece.

    A line holds a whole number of dashes, laid out alike from either end. So the two lanes that share a
    boundary paint the same dashes, even when they run opposite ways.
    """
    total_m = 0.0
    lengths_m = np.zeros(len(offsets) - 1)
    for line in range(len(lengths_m)):
        for i in range(offsets[line] + 1, offsets[line + 1]):
            lengths_m[line] += math.hypot(points[i, 0] - points[i - 1, 0], points[i, 1] - points[i - 1, 1])
        total_m += lengths_m[line]
    pieces, count = np.empty((2 * len(points) + int(total_m / _DASH_PERIOD_M), 4)), 0
    for line in range(len(lengths_m)):
        first, stop = offsets[line], offsets[line + 1]
        period_m = lengths_m[line] / max(int(lengths_m[line] / _DASH_PERIOD_M + 0.5), 1)
        s = 0.0
        for i in range(first, stop if closed else stop - 1):
            j = i + 1 if i + 1 < stop else first
            dx, dy = points[j, 0] - points[i, 0], points[j, 1] - points[i, 1]
            step_m = math.hypot(dx, dy)
            if step_m < 1e-6:
                continue
            dashed = painted_share < 1.0
            for dash in range(int(s / period_m), int((s + step_m if dashed else s) / period_m) + 1):
                begin, end = 0.0, 1.0
                if dashed:
                    begin = max(((dash + 0.5 - 0.5 * painted_share) * period_m - s) / step_m, 0.0)
                    end = min(((dash + 0.5 + 0.5 * painted_share) * period_m - s) / step_m, 1.0)
                if (end - begin) * step_m >= 1e-6:
                    pieces[count, 0], pieces[count, 1] = points[i, 0] + begin * dx, points[i, 1] + begin * dy
                    pieces[count, 2], pieces[count, 3] = points[i, 0] + end * dx, points[i, 1] + end * dy
                    count += 1
            s += step_m
    return pieces[:count]
