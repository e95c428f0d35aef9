"""Every colour of a layout frame, and how brightly each surface returns LiDAR.

The colours follow Cosmos' world-scenario map, which has no drivable area; that and the ground are dark greys.
"""

from enum import IntEnum

import numpy as np

from hardmile.engine.scene.road_map import Light
from hardmile.engine.scene.tracks import Category


class Paint(IntEnum):
    """The palette's first entries. Ramps for boxes follow them."""

    SKY = 0
    GROUND = 1
    ROAD = 2
    ROAD_EDGE = 3
    CROSSWALK = 4
    STOP_LINE = 5
    WHITE_LINE = 6
    YELLOW_LINE = 7
    UNKNOWN_LINE = 8
    BOX_EDGE = 9


# Colour and LiDAR intensity. The intensities are binary fractions, so that they compress.
_PAINTS = {
    Paint.SKY: ((0, 0, 0), 0.0),
    Paint.GROUND: ((16, 16, 16), 0.1875),
    Paint.ROAD: ((52, 52, 52), 0.0625),
    Paint.ROAD_EDGE: ((253, 1, 232), 0.25),
    Paint.CROSSWALK: ((139, 93, 255), 0.5),
    Paint.STOP_LINE: ((108, 179, 59), 0.75),
    Paint.WHITE_LINE: ((255, 255, 255), 0.75),
    Paint.YELLOW_LINE: ((255, 255, 0), 0.625),
    Paint.UNKNOWN_LINE: ((98, 183, 249), 0.5),
    Paint.BOX_EDGE: ((200, 200, 200), 0.0),
}
# Rear colour, front colour and LiDAR intensity.
_STATIC = ((53, 26, 20), (166, 136, 125), 0.5)
_CATEGORIES = {
    Category.VEHICLE: ((0, 46, 136), (126, 206, 255), 0.375),
    Category.PEDESTRIAN: ((148, 0, 62), (255, 124, 171), 0.125),
    Category.BICYCLE: ((0, 80, 66), (102, 208, 198), 0.25),
}
_LAMPS = {
    Light.UNKNOWN: (100, 100, 100),
    Light.GREEN: (130, 240, 132),
    Light.YELLOW: (255, 200, 0),
    Light.RED: (240, 50, 50),
}

SHADES = 6  # of a ramp, from a box's rear to its front
AGENT_RAMPS = len(Paint) + SHADES * np.arange(len(Category))  # first entry, by Category
LIGHT_RAMPS = AGENT_RAMPS[-1] + SHADES * (1 + np.arange(len(Light)))  # first entry, by Light


def _entries() -> list[tuple[float, ...]]:
    entries: list[tuple[float, ...]] = [(*_PAINTS[paint][0], _PAINTS[paint][1]) for paint in Paint]
    for category in Category:
        rear, front, intensity = _CATEGORIES.get(category, _STATIC)
        entries += [(*colour, intensity) for colour in np.linspace(rear, front, SHADES).round()]
    for state in Light:
        entries += [(*_LAMPS[Light.UNKNOWN], 0.5)] * (SHADES - 1) + [(*_LAMPS[state], 0.5)]
    return entries


COLOURS = np.array(_entries())[:, :3].astype(np.uint8)  # (P, 3) RGB
INTENSITIES = np.array(_entries())[:, 3].astype(np.float32)  # (P,)
