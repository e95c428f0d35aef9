"""From a diagnosis to an edit."""

from typing import Protocol

import numpy as np

from hardmile.engine.scene.scene import Scene

from . import families
from .diagnosis import Failure
from .sketch import Sketch
from .surroundings import Surroundings
from .unit import Edit, Seed


class Editor(Protocol):
    def applies_to(self, scene: Scene, seed: Seed) -> bool: ...

    def propose(self, around: Surroundings, rng: np.random.Generator) -> Edit | str:
        """One variant's constraints, or why there is none."""


# How often each family is tried first for each diagnosis.
_WEIGHTS = {
    Failure.COLLISION: {
        families.lead_brakes: 3,
        families.cut_in: 4,
        families.pull_out: 4,
        families.stopped_vehicle: 2,
        families.road_works: 1,
        families.cut_out: 1,
        families.crossing_goes_first: 3,
        families.oncoming_bypass: 1,
        families.pedestrian_crossing: 1,
    },
    Failure.UNSAFE_GAP: {
        families.cut_in: 5,
        families.lead_brakes: 3,
        families.slow_lead: 3,
        families.pull_out: 2,
        families.pedestrian_crossing: 1,
    },
    Failure.FAILED_YIELD: {
        families.crossing_goes_first: 5,
        families.pedestrian_crossing: 3,
        families.culprit_goes_first: 1,
        families.culprit_yields: 1,
    },
    Failure.OFF_ROAD: {
        families.stopped_vehicle: 2,
        families.slow_lead: 2,
        families.lead_brakes: 2,
        families.pedestrian_crossing: 2,
        families.crossing_goes_first: 2,
        families.oncoming: 1,
        families.ego_faster: 1,
        families.ego_other_way: 2,
    },
    Failure.NO_PROGRESS: {
        families.lead_pulls_away: 2,
        families.lead_removed: 1,
        families.crossing_yields: 3,
        families.crossing_goes_first: 2,
        families.stopped_vehicle: 2,
        families.pedestrian_crossing: 2,
        families.ego_other_way: 2,
    },
}


class BuiltInEditor:
    def applies_to(self, scene: Scene, seed: Seed) -> bool:
        return seed.diagnosis.kind in _WEIGHTS

    def propose(self, around: Surroundings, rng: np.random.Generator) -> Edit | str:
        weights = _WEIGHTS[around.seed.diagnosis.kind]
        # Sorting by exponential draws orders the families as sampling without replacement would.
        for family in sorted(weights, key=lambda family: rng.exponential() / weights[family]):
            if constraints := family(Sketch(around, rng)):
                return Edit(family.__name__, tuple(constraints))
        return "no family of edits fits this window"
