"""Sub-scores, and how PDMS (NAVSIM v1.1) and EPDMS (v2.2) combine them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from hardmile.engine.scene.conventions import PLAN_STEPS

from .arguments import finite_array
from .collisions import LOOK_AHEAD_STEPS, Collisions, find_collisions
from .comfort import comfort
from .course import Course, Drives
from .objects import Objects

_LEAST_PROGRESS_M = 5.0  # if nobody gets farther, progress is not judged
_FOLLOW_UP_VARIANCE_M2 = 0.1


@dataclass(frozen=True, eq=False)
class _SharedScores(Collisions):
    dac: np.ndarray
    ddc: np.ndarray
    ep: np.ndarray
    progress_m: np.ndarray  # along the centreline
    off_road_step: np.ndarray  # the first, or -1
    states: np.ndarray  # (K, 41, 9): rear-axle x, y, heading, vx, vy, ax, ay, yaw rate, yaw acceleration


@dataclass(frozen=True, eq=False)
class Scores(_SharedScores):
    """(K,) arrays, `states` aside."""

    comfort: np.ndarray
    pdms: np.ndarray


@dataclass(frozen=True, eq=False)
class ExtendedScores(_SharedScores):
    """(K,) arrays, `states` aside."""

    tlc: np.ndarray
    lk: np.ndarray
    hc: np.ndarray
    ec: np.ndarray | None = None  # None without a previous plan

    @property
    def multiplier(self) -> np.ndarray:
        return self.nc * self.dac * self.ddc * self.tlc

    @property
    def epdms(self) -> np.ndarray:
        weighted = 5 * self.ep + 5 * self.ttc + 2 * self.lk + 2 * self.hc
        return self.multiplier * (weighted / 14 if self.ec is None else (weighted + 2 * self.ec) / 16)

    def forgiving(self, human: Self) -> Self:
        """The human filter: whatever the one logged plan fails outright counts as passed."""
        names = [name for name in ("nc", "dac", "ddc", "tlc", "ttc", "lk") if getattr(human, name)[0] == 0]
        return replace(self, **dict.fromkeys(names, np.ones(len(self.nc))))


def pdm_scores(course: Course, drives: Drives, objects: Objects, rival_m: float | None) -> Scores:
    """Progress is judged against `rival_m`, the reference's; with None, against the best of these drives."""
    collisions, dac, comfortable = (
        find_collisions(course, drives, objects),
        drives.dac,
        comfort(drives.states),
    )
    multiplier = collisions.nc * dac
    earned_m = drives.progress_m * multiplier
    ep = _progress_share(earned_m, earned_m, rival_m) * (multiplier > 0)
    return Scores(
        **vars(collisions),
        dac=dac,
        ddc=course.driving_direction(drives),
        ep=ep,
        progress_m=drives.progress_m,
        off_road_step=drives.off_road_step,
        states=drives.states,
        comfort=comfortable,
        pdms=multiplier * ((5 * ep + 5 * collisions.ttc + 2 * comfortable) / 12),
    )


def extended_scores(
    course: Course, drives: Drives, objects: Objects, red: np.ndarray, rival_m: float | None
) -> ExtendedScores:
    """The same for EPDMS, with no past: history comfort is 1 and extended comfort is left out."""
    in_junction = course.junctions.holds(drives.centers)
    scores = ExtendedScores(
        **vars(find_collisions(course, drives, objects, PLAN_STEPS - LOOK_AHEAD_STEPS)),
        dac=drives.dac,
        ddc=course.driving_direction(drives, in_junction),
        ep=np.ones(len(drives.states)),
        progress_m=drives.progress_m,
        off_road_step=drives.off_road_step,
        states=drives.states,
        tlc=course.traffic_lights(drives, red),
        lk=course.lane_keeping(drives, in_junction),
        hc=np.ones(len(drives.states)),
    )
    return replace(
        scores, ep=_progress_share(drives.progress_m, drives.progress_m * scores.multiplier, rival_m)
    )


def _progress_share(progress_m: np.ndarray, earned_m: np.ndarray, rival_m: float | None) -> np.ndarray:
    best_m = np.maximum(earned_m, earned_m.max() if rival_m is None else rival_m)
    judged = best_m > _LEAST_PROGRESS_M
    return np.minimum(np.divide(progress_m, best_m, out=np.ones(len(best_m)), where=judged), 1.0)


def two_stage_score(first: float, end: ArrayLike, follow_ups: ArrayLike, starts: ArrayLike) -> float:
    """A first-stage score times the mean of follow-up scores (N,) that start (N, 2) near its end (2,)."""
    points = finite_array("starts", starts, "N", 2)
    if not len(points):
        raise ValueError("starts is empty, but a two-stage score needs at least one follow-up")
    weights = np.exp(
        -((points - finite_array("end", end, 2)) ** 2).sum(axis=1) / (2 * _FOLLOW_UP_VARIANCE_M2)
    )
    scores = finite_array("follow_ups", follow_ups, len(points))
    return float(first * np.average(scores, weights=None if np.isclose(weights.sum(), 0.0) else weights))
