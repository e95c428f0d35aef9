"""What each stage of training may change, and how fast."""

import math
from dataclasses import replace

from .frames import MOVE, STRETCH, TURN
from .raster.layout import COLOUR, LOG_SCALE, LOGIT, MEAN, QUATERNION
from .tables import Rule, columns

_FREE = Rule(
    columns(0.0, (LOG_SCALE, 0.02), (QUATERNION, 0.004), (LOGIT, 0.08), (COLOUR, 0.008)),
    per_stride=columns(0.0, (MEAN, 0.4)),
    low=columns(-1e9, (LOG_SCALE, math.log(0.002)), (LOGIT, -8.0), (COLOUR, 0.0)),
    high=columns(1e9, (LOG_SCALE, math.log(8.0)), (LOGIT, 7.0), (COLOUR, 1.5)),
)
_SHADOWS = Rule(columns(0.0, (LOGIT, 0.05)), low=columns(-1e9, (LOGIT, -5.0)))

WHOLE_SCENE = {
    "background": _FREE,
    "actors": _FREE,
    "road": replace(
        _FREE,
        rates=columns(0.0, (slice(3, 5), 0.002), (LOGIT, 0.02), (COLOUR, 0.004)),
        per_stride=columns(0.0, (2, 0.02)),
    ),
    "shadows": _SHADOWS,
    "sky": Rule(columns(0.01), low=columns(0.0), high=columns(1.5)),
    "egos": Rule(columns(0.0, (TURN, 3e-4), (MOVE, 3e-3))),
    "mounts": Rule(columns(0.0, (TURN, 1e-4), (MOVE, 5e-4))),
    "motions": Rule(columns(0.0, (TURN, 1e-3), (MOVE, 5e-3)), decay=columns(0.5)),
    "bends": Rule(columns(4e-3), decay=columns(2.0)),
    "exposures": Rule(columns(8e-3)),
    "grids": Rule(columns(3e-3)),
}

REBUILD = replace(
    _FREE,
    rates=columns(0.0, (LOG_SCALE, 0.005), (LOGIT, 0.06), (COLOUR, 0.002)),
    per_stride=columns(0.0, (MEAN, 0.02)),
)

# Appendix A.2's stages for the vehicles, with all else fixed; each with its share of the passes.
VEHICLE_STAGES = (
    (
        0.05,
        {
            "actors": replace(_FREE, rates=columns(0.0, (COLOUR, 0.004)), per_stride=columns(0.0)),
            "fits": Rule(columns(0.0, (TURN, 5e-5), (MOVE, 3e-4), (STRETCH, 1e-4))),
        },
    ),
    (
        0.1,
        {
            "actors": replace(_FREE, rates=columns(0.0, (LOGIT, 0.06)), per_stride=columns(0.0)),
            "sheen": Rule(columns(0.002), decay=columns(2.0)),
        },
    ),
    (0.025, {"shadows": _SHADOWS}),
)
