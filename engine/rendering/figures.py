"""Plain, made-up bodies for each category, as a few coloured boxes."""

import numpy as np

from hardmile.engine.scene.conventions import keyed_rng
from hardmile.engine.scene.tracks import Category

_GLASS, _TYRE, _SKIN = (0.1, 0.13, 0.17), (0.05, 0.05, 0.05), (0.7, 0.52, 0.4)
_WHITE, _ORANGE, _RED = (0.85, 0.85, 0.8), (0.9, 0.4, 0.1), (0.65, 0.08, 0.06)
_PAINTS = (_WHITE, _RED, (0.5, 0.52, 0.55), (0.14, 0.15, 0.17), (0.12, 0.25, 0.55), (0.75, 0.6, 0.15))
_PAINT = None  # stands for the figure's own colour

Colour = tuple[float, float, float]
Span = tuple[float, float]
Part = tuple[Span, Span, Span, Colour | None]


def _pair(along: Span, across: Span, up: Span, colour: Colour | None) -> list[Part]:
    return [(along, across, up, colour), (along, (-across[1], -across[0]), up, colour)]


# Spans are shares of the box: from -0.5 to 0.5 along and across it, and from 0 to 1 upwards.
_RIDER: list[Part] = [
    ((-0.15, 0.1), (-0.35, 0.35), (0.5, 0.85), _PAINT),
    ((-0.05, 0.08), (-0.15, 0.15), (0.85, 0.98), _SKIN),
]
_PARTS: dict[int, list[Part]] = {
    Category.VEHICLE: [
        ((-0.48, 0.48), (-0.46, 0.46), (0.16, 0.6), _PAINT),
        ((-0.35, 0.2), (-0.41, 0.41), (0.6, 0.9), _GLASS),
        ((-0.35, 0.2), (-0.41, 0.41), (0.9, 0.97), _PAINT),
        *_pair((-0.38, -0.23), (0.35, 0.48), (0.0, 0.38), _TYRE),
        *_pair((0.23, 0.38), (0.35, 0.48), (0.0, 0.38), _TYRE),
        *_pair((-0.49, -0.47), (0.25, 0.44), (0.43, 0.55), _RED),
        *_pair((0.47, 0.49), (0.25, 0.44), (0.43, 0.53), _WHITE),
    ],
    Category.PEDESTRIAN: [
        *_pair((-0.15, 0.15), (0.03, 0.28), (0.0, 0.48), _GLASS),
        ((-0.2, 0.2), (-0.4, 0.4), (0.48, 0.85), _PAINT),
        ((-0.16, 0.16), (-0.15, 0.15), (0.85, 0.98), _SKIN),
    ],
    Category.BICYCLE: [((-0.48, 0.48), (-0.08, 0.08), (0.0, 0.5), _TYRE), *_RIDER],
    Category.TRAFFIC_CONE: [
        ((-0.4, 0.4), (-0.4, 0.4), (0.0, 0.35), _ORANGE),
        ((-0.28, 0.28), (-0.28, 0.28), (0.35, 0.65), _WHITE),
        ((-0.15, 0.15), (-0.15, 0.15), (0.65, 0.98), _ORANGE),
    ],
    Category.BARRIER: [
        ((-0.48, 0.48), (-0.45, 0.45), (0.0, 0.6), _WHITE),
        ((-0.48, 0.48), (-0.3, 0.3), (0.6, 0.98), _RED),
    ],
    Category.CZONE_SIGN: [
        ((-0.1, 0.1), (-0.06, 0.06), (0.0, 0.4), _TYRE),
        ((-0.1, 0.1), (-0.48, 0.48), (0.4, 0.98), _ORANGE),
    ],
    Category.GENERIC_OBJECT: [((-0.45, 0.45), (-0.45, 0.45), (0.0, 0.95), _PAINT)],
}


def figure(category: int, size_m: np.ndarray, name: str, paint: Colour | None = None) -> np.ndarray:
    """(P, 9): each part's centre, from the box's; its size; its colour. `name` picks the default paint."""
    paint, parts = paint or _PAINTS[keyed_rng("paint", name).integers(len(_PAINTS))], _PARTS[category]
    spans = np.array([part[:3] for part in parts]) - np.array([0.0, 0.0, 0.5])[:, None]
    colours = [part[3] or paint for part in parts]
    return np.hstack([spans.mean(axis=2) * size_m, np.ptp(spans, axis=2) * size_m, colours])
