"""Areas as shapely geometry, and their cutting into the small rings without holes that a RoadMap holds."""

from collections.abc import Iterable, Iterator

import numpy as np
import shapely

from hardmile.engine.scene.polylines import Polylines

TOLERANCE_M = 0.025
TILE_M = 60.0
_OVERLAP_M = 0.1
_SMALLEST_M2 = 0.05
_SLIVER_M2 = 0.5


def polygons_in(geometry: shapely.Geometry | np.ndarray) -> np.ndarray:
    parts = shapely.get_parts(shapely.get_parts(geometry))
    return parts[(shapely.get_type_id(parts) == shapely.GeometryType.POLYGON) & ~shapely.is_empty(parts)]


def polygons_of(rings: Iterable[np.ndarray]) -> np.ndarray:
    """Valid polygons from rings (N, 2), which may cross themselves or be degenerate."""
    lines = Polylines.of(ring for ring in rings if len(ring) >= 3)
    if not len(lines):
        return np.empty(0, object)
    owners = np.repeat(np.arange(len(lines)), np.diff(lines.offsets))
    return polygons_in(
        shapely.make_valid(shapely.polygons(shapely.linearrings(lines.points, indices=owners)))
    )


def close_gaps(polygons: np.ndarray, gap_m: float) -> shapely.Geometry:
    """The union, with every gap and notch narrower than `gap_m` filled."""
    grown = shapely.union_all(shapely.buffer(polygons, gap_m / 2, join_style="mitre", mitre_limit=2.0))
    return grown.buffer(-gap_m / 2, join_style="mitre", mitre_limit=2.0)


def fill_holes(area: shapely.Geometry, below_m2: float) -> shapely.Geometry:
    filled = [
        shapely.Polygon(part.exterior, [h for h in part.interiors if shapely.Polygon(h).area >= below_m2])
        for part in polygons_in(area)
    ]
    return shapely.union_all(filled)


def tiles(area: shapely.Geometry) -> list[np.ndarray]:
    """Simplified rings without holes, at most TILE_M across, that overlap slightly and cover the area."""
    simple = fill_holes(area, _SLIVER_M2).simplify(TOLERANCE_M)
    return [ring for part in polygons_in(shapely.make_valid(simple)) for ring in _cut(part)]


def _cut(polygon: shapely.Polygon) -> Iterator[np.ndarray]:
    if polygon.area < _SMALLEST_M2:
        return
    bounds = np.array(polygon.bounds).reshape(2, 2)
    size_m = bounds[1] - bounds[0]
    if size_m.max() > TILE_M:
        axis, overlap_m = size_m.argmax(), _OVERLAP_M
        at = bounds[:, axis].mean()
    elif polygon.interiors:
        # Both halves must end inside the hole, or one of them would still enclose it.
        hole = np.array(polygon.interiors[0].bounds).reshape(2, 2)
        axis = (hole[1] - hole[0]).argmax()
        at, overlap_m = hole[:, axis].mean(), min(_OVERLAP_M, np.ptp(hole[:, axis]) / 4)
    else:
        yield shapely.get_coordinates(polygon)[:-1]
        return
    for side, edge in ((1, at + overlap_m), (0, at - overlap_m)):
        half = bounds + np.array([[-1.0], [1.0]])
        half[side, axis] = edge
        for part in polygons_in(polygon.intersection(shapely.box(*half.ravel()))):
            yield from _cut(part)
