"""From a diagnosis to an edit."""

from typing import Protocol

import numpy as np

from hardmile.engine.scene.scene import Scene

from .diagnosis import Failure
from .families import Families
from .surroundings import Surroundings
from .unit import Edit, Seed


class Editor(Protocol):
    def applies_to(self, scene: Scene, seed: Seed) -> bool: ...

    def propose(self, around: Surroundings, rng: np.random.Generator) -> Edit | str:
        """One variant's constraints, or why there is none."""


# How often each family is tried first for each diagnosis.
_WEIGHTS = {
    Failure.COLLISION: {
        Families.lead_brakes: 3,
        Families.cut_in: 4,
        Families.pull_out: 4,
        Families.stopped_vehicle: 2,
        Families.road_works: 1,
        Families.cut_out: 1,
        Families.oncoming_u_turn: 1,
        Families.oncoming_bypass: 1,
        Families.pedestrian_crossing: 1,
    },
    Failure.UNSAFE_GAP: {
        Families.cut_in: 5,
        Families.lead_brakes: 3,
        Families.slow_lead: 3,
        Families.pull_out: 2,
        Families.pedestrian_crossing: 1,
    },
    Failure.FAILED_YIELD: {
        Families.crossing_goes_first: 5,
        Families.pedestrian_crossing: 3,
        Families.culprit_goes_first: 1,
        Families.culprit_yields: 1,
    },
    Failure.OFF_ROAD: {
        Families.stopped_vehicle: 2,
        Families.slow_lead: 2,
        Families.lead_brakes: 2,
        Families.pedestrian_crossing: 2,
        Families.crossing_goes_first: 2,
        Families.oncoming: 1,
        Families.ego_faster: 1,
        Families.ego_other_way: 2,
    },
    Failure.NO_PROGRESS: {
        Families.lead_pulls_away: 2,
        Families.lead_removed: 1,
        Families.crossing_yields: 3,
        Families.stopped_vehicle: 2,
        Families.pedestrian_crossing: 2,
        Families.ego_other_way: 2,
    },
}


class BuiltInEditor:
    def applies_to(self, scene: Scene, seed: Seed) -> bool:
        return seed.diagnosis.kind in _WEIGHTS

    def propose(self, around: Surroundings, rng: np.random.Generator) -> Edit | str:
        weights = _WEIGHTS[around.seed.diagnosis.kind]
        # Sorting by exponential draws orders the families as sampling without replacement would.
        for family in sorted(weights, key=lambda family: rng.exponential() / weights[family]):
            if constraints := family(Families(around, rng)):
                return Edit(family.__name__, tuple(constraints))
        return "no family of edits fits this window"
