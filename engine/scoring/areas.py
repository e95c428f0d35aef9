"""The spatial index: which points lie strictly inside any of a set of rings."""

import numpy as np

from hardmile.engine.scene.compiled import kernel
from hardmile.engine.scene.polylines import Polylines

_BAND_M = 1.0
_BANDS = 192  # around the ego; the first and the last reach to infinity, so every answer is exact


class Area:
    """Rings cut into horizontal bands. A piece is the edges that one ring has in one band.

    A point's ray meets only the edges of its own band: a few, however large the ring.
    """

    def __init__(self, rings: Polylines, center_y: float) -> None:
        self._bottom = center_y - 0.5 * _BANDS * _BAND_M
        self._index = _cut_into_bands(rings.points, rings.offsets, self._bottom)

    def holds(self, points: np.ndarray) -> np.ndarray:
        """(...) bool for points (..., 2)."""
        return _holds(*self._index, self._bottom, points.reshape(-1, 2)).reshape(points.shape[:-1])


@kernel
def _band(y: float, bottom: float) -> int:
    position = (y - bottom) / _BAND_M
    return int(min(position, _BANDS - 1.0)) if position > 0.0 else 0


@kernel
def _cut_into_bands(
    points: np.ndarray, offsets: np.ndarray, bottom: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each band's first piece, each piece's first edge and x range, and the edges as x0, y0, x1, y1."""
    first_piece, first_edge = np.zeros(_BANDS + 1, np.int64), np.zeros(_BANDS + 1, np.int64)
    latest_ring = np.zeros(_BANDS + 1, np.int64)  # counted from 1
    for ring in range(1, len(offsets)):
        previous = offsets[ring] - 1
        for i in range(offsets[ring - 1], offsets[ring]):
            a, b = _band(points[previous, 1], bottom), _band(points[i, 1], bottom)
            for band in range(min(a, b), max(a, b) + 1):
                first_edge[band + 1] += 1
                first_piece[band + 1] += latest_ring[band] != ring
                latest_ring[band] = ring
            previous = i
    next_piece = np.zeros(_BANDS, np.int64)
    for band in range(_BANDS):
        first_piece[band + 1] += first_piece[band]
        first_edge[band + 1] += first_edge[band]
        next_piece[band], latest_ring[band] = first_piece[band], 0

    piece_edges = np.zeros(first_piece[_BANDS] + 1, np.int64)
    piece_edges[-1] = first_edge[_BANDS]
    spans, edges = np.empty((first_piece[_BANDS], 2)), np.empty((first_edge[_BANDS], 4))
    for ring in range(1, len(offsets)):
        previous = offsets[ring] - 1
        for i in range(offsets[ring - 1], offsets[ring]):
            x0, y0, x1, y1 = points[previous, 0], points[previous, 1], points[i, 0], points[i, 1]
            a, b = _band(y0, bottom), _band(y1, bottom)
            for band in range(min(a, b), max(a, b) + 1):
                edge, piece = first_edge[band], next_piece[band] - 1
                if latest_ring[band] != ring:
                    piece += 1
                    next_piece[band], latest_ring[band] = piece + 1, ring
                    piece_edges[piece], spans[piece, 0], spans[piece, 1] = edge, x0, x0
                spans[piece, 0], spans[piece, 1] = min(spans[piece, 0], x0, x1), max(spans[piece, 1], x0, x1)
                edges[edge, 0], edges[edge, 1], edges[edge, 2], edges[edge, 3] = x0, y0, x1, y1
                first_edge[band] = edge + 1
            previous = i
    return first_piece, piece_edges, spans, edges


@kernel
def _holds(
    first_piece: np.ndarray,
    piece_edges: np.ndarray,
    spans: np.ndarray,
    edges: np.ndarray,
    bottom: float,
    points: np.ndarray,
) -> np.ndarray:
    held = np.zeros(len(points), np.bool_)
    for q in range(len(points)):
        x, y = points[q, 0], points[q, 1]
        band = _band(y, bottom)
        for piece in range(first_piece[band], first_piece[band + 1]):
            if not spans[piece, 0] < x < spans[piece, 1]:
                continue
            inside = False
            for edge in range(piece_edges[piece], piece_edges[piece + 1]):
                x0, y0 = edges[edge, 0] - x, edges[edge, 1] - y
                x1, y1 = edges[edge, 2] - x, edges[edge, 3] - y
                side = x0 * y1 - x1 * y0
                if side == 0.0 and x0 * x1 <= 0.0 and y0 * y1 <= 0.0:
                    inside = False  # on the outline
                    break
                inside ^= ((y0 > 0.0) != (y1 > 0.0)) & ((side > 0.0) == (y1 > 0.0))
            if inside:
                held[q] = True
                break
    return held
