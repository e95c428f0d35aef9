"""Random cross-sections for each class of road."""

import numpy as np

from hardmile.engine.scene.road_map import Mark

from .roads import Section


def _limit_mps(rng: np.random.Generator, *limits_kmh: int) -> float:
    return float(rng.choice(limits_kmh)) / 3.6


def _parking_m(rng: np.random.Generator, chance: float) -> float:
    return rng.uniform(2.3, 2.7) if rng.random() < chance else 0.0


def street(rng: np.random.Generator, parking_chance: float = 0.5) -> Section:
    """One lane each way."""
    center_marks = [Mark.NONE, Mark.DASHED_WHITE, Mark.DASHED_YELLOW, Mark.SOLID_YELLOW]
    return Section(
        forward=1,
        backward=1,
        lane_m=rng.uniform(3.1, 4.0),
        limit_mps=_limit_mps(rng, 30, 30, 40, 40, 50),
        shoulder_m=rng.uniform(0.3, 0.8),
        parking_m=_parking_m(rng, parking_chance),
        center_mark=Mark(rng.choice(center_marks)),
        edge_mark=Mark(rng.choice([Mark.NONE, Mark.SOLID_WHITE])),
    )


def avenue(rng: np.random.Generator, parking_chance: float = 0.25) -> Section:
    """Two or three lanes each way. A painted median is one lane wide, and holds the left-turn lanes."""
    lanes, lane_m = int(rng.choice([2, 2, 3])), rng.uniform(3.1, 3.8)
    median = rng.choice(["none", "painted", "raised"])
    return Section(
        forward=lanes,
        backward=lanes,
        lane_m=lane_m,
        limit_mps=_limit_mps(rng, 40, 50, 50, 60),
        shoulder_m=rng.uniform(0.3, 0.8),
        median_m={"none": 0.0, "painted": lane_m, "raised": rng.uniform(2.5, 6.0)}[median],
        raised_median=median == "raised",
        parking_m=_parking_m(rng, parking_chance),
        center_mark=Mark(rng.choice([Mark.SOLID_YELLOW, Mark.SOLID_WHITE])),
    )


def one_way_street(rng: np.random.Generator) -> Section:
    return Section(
        forward=int(rng.integers(1, 4)),
        backward=0,
        lane_m=rng.uniform(3.1, 3.9),
        limit_mps=_limit_mps(rng, 30, 40, 50),
        shoulder_m=rng.uniform(0.3, 0.8),
        parking_m=_parking_m(rng, 0.6),
        edge_mark=Mark(rng.choice([Mark.NONE, Mark.SOLID_WHITE])),
    )


def highway(rng: np.random.Generator) -> Section:
    lanes = int(rng.integers(2, 4))
    return Section(
        forward=lanes,
        backward=lanes * int(rng.random() < 0.5),
        lane_m=rng.uniform(3.4, 3.9),
        limit_mps=_limit_mps(rng, 60, 70, 80, 90),
        shoulder_m=rng.uniform(0.6, 2.0),
        median_m=rng.uniform(6.0, 12.0),
        raised_median=True,
    )
