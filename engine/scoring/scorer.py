"""Scores plans in one scene. docs/scoring.md defines every number."""

from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from hardmile.engine.scene.conventions import HISTORY_STEPS, PLAN_POSES, POSE_STRIDE

from .arguments import Rings, finite_array, shaped_array
from .collisions import find_collisions
from .comfort import extended_comfort, history_comfort
from .course import Course, Drives
from .objects import OBJECT_STEPS, Objects, Types
from .pdm_closed import PdmClosed
from .scores import ExtendedScores, Scores, extended_scores, pdm_scores
from .tracking import EGO_COLUMNS, STATE_COLUMNS, STATES, track_plans


class PdmScorer:
    """NAVSIM's PDMS and EPDMS. A plan's scores never depend on the other plans in its batch."""

    def __init__(
        self,
        ego: ArrayLike,  # (7,) rear-axle x, y, heading; body-frame vx, vy, ax, ay
        boxes: ArrayLike,  # (A, 51, 5) centre x, y, heading, length, width, at 10 Hz from now
        velocities: ArrayLike,  # (A, 51, 2)
        valid: ArrayLike,  # (A, 51)
        types: Types,  # (A,) NAVSIM's class names, or Category values
        drivable: Rings,
        lanes: Rings,
        intersections: Rings,
        route_lanes: ArrayLike,  # indices into `lanes`
        centerline: ArrayLike,  # (M, 2)
        speed_limit: float | None,  # m/s; None or NaN if unknown
        red_lanes: ArrayLike = (),  # (R,) indices into `lanes`; only those on the route count
        red: ArrayLike | None = None,  # (R, 51) when each is red; None for always
    ) -> None:
        self._course = Course(
            ego, drivable, lanes, intersections, route_lanes, centerline, speed_limit, red_lanes
        )
        self._objects = Objects.checked(boxes, velocities, valid, types)
        self._red = (
            np.ones((len(self._course.signalled), OBJECT_STEPS), bool) if red is None else self._on_route(red)
        )
        self._planner = PdmClosed(self._course, self._objects.present(), self._red[:, 0])

    def with_objects(
        self,
        boxes: ArrayLike,
        velocities: ArrayLike,
        valid: ArrayLike,
        types: Types,
        red: ArrayLike | None = None,
    ) -> Self:
        """A scorer for the same ego, map and route among other objects. With `red=None` the lights stay.

        It shares the map's index, and PDM-Closed's plan too if step 0 is unchanged.
        """
        other = object.__new__(type(self))
        other._course = self._course
        other._objects = Objects.checked(boxes, velocities, valid, types)
        other._red = self._red if red is None else self._on_route(red)
        now = other._objects.present(), other._red[:, 0]
        other._planner = self._planner if self._planner.sees(*now) else PdmClosed(self._course, *now)
        return other

    @property
    def reference(self) -> np.ndarray:
        """(41, 3): the poses of v1's PDM-Closed, in the scene's frame."""
        return self._planner.by_pdms.poses.copy()

    @property
    def extended_reference(self) -> np.ndarray:
        """(41, 3): those of v2's, which ranks its proposals by EPDMS."""
        return self._planner.by_epdms.poses.copy()

    def score(self, plans: ArrayLike) -> Scores:
        """PDMS of plans (K, 8, 3): rear-axle poses in the ego frame, every 0.5 s."""
        return pdm_scores(self._course, self._drive(plans), self._objects, self._reference_progress_m)

    def score_extended(
        self,
        plans: ArrayLike,
        history: ArrayLike | None = None,  # (3, 7) `ego` at -1.5, -1 and -0.5 s; without it HC is 1
        previous: ArrayLike | None = None,  # (41, 9) or (K, 41, 9) tracked states of the plan 0.5 s earlier
        human: ArrayLike | None = None,  # (8, 3) the logged plan, which turns on the human filter
    ) -> ExtendedScores:
        """EPDMS of plans (K, 8, 3) among objects that do not react."""
        scores = self._extended(self._drive(plans), self._extended_reference_progress_m)
        if history is not None:
            past = finite_array("history", history, HISTORY_STEPS // POSE_STRIDE, EGO_COLUMNS)
            scores = replace(scores, hc=history_comfort(scores.states, np.vstack([past, self._course.ego])))
        if previous is not None:
            batch = (len(scores.states),) if np.ndim(previous) == 3 else ()
            earlier = finite_array("previous", previous, *batch, STATES, STATE_COLUMNS)
            scores = replace(scores, ec=extended_comfort(scores.states, earlier if batch else earlier[None]))
        if human is not None:
            logged = self._drive(finite_array("human", human, PLAN_POSES, 3)[None])
            scores = scores.forgiving(self._extended(logged, None))
        return scores

    def _on_route(self, red: ArrayLike) -> np.ndarray:
        on_route = self._course.light_on_route
        if not len(on_route) and not np.size(red):
            return np.empty((0, OBJECT_STEPS), bool)
        return shaped_array("red", red, np.bool_, len(on_route), OBJECT_STEPS)[on_route]

    def _drive(self, plans: ArrayLike) -> Drives:
        return self._course.lay(track_plans(self._course.ego, plans))

    def _extended(self, drives: Drives, rival_m: float | None) -> ExtendedScores:
        return extended_scores(self._course, drives, self._replayed, self._red, rival_m)

    @cached_property
    def _replayed(self) -> Objects:
        return self._objects.without_touching(self._course.ego)

    @cached_property
    def _reference_progress_m(self) -> float:
        drive = self._planner.by_pdms.drive
        nc = find_collisions(self._course, drive, self._objects).nc
        return float(drive.progress_m[0] * nc[0] * drive.dac[0])

    @cached_property
    def _extended_reference_progress_m(self) -> float:
        scores = self._extended(self._planner.by_epdms.drive, None)
        return float(scores.progress_m[0] * scores.multiplier[0])
