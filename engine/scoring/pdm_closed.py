"""PDM-Closed: the rule-based planner whose progress every plan is measured against."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from .arguments import Rings, shaped_array
from .course import Course, Drives
from .objects import OBJECT_STEPS, Objects, Types, forecast
from .proposals import propose
from .scores import extended_scores, pdm_scores
from .tracking import track_poses


@dataclass(frozen=True, eq=False)
class Reference:
    poses: np.ndarray  # (41, 3), as proposed
    drive: Drives  # as tracked


class PdmClosed:
    """Plans from the present alone. Each version of NAVSIM ranks the same proposals by its own score."""

    def __init__(self, course: Course, present: np.ndarray, red_now: np.ndarray) -> None:
        self._course, self._present, self._red_now = course, present, red_now

    def sees(self, present: np.ndarray, red_now: np.ndarray) -> bool:
        return present.tobytes() == self._present.tobytes() and red_now.tobytes() == self._red_now.tobytes()

    @cached_property
    def by_pdms(self) -> Reference:
        objects, poses, drives = self._proposals()
        return self._best(poses, drives, pdm_scores(self._course, drives, objects, None).pdms)

    @cached_property
    def by_epdms(self) -> Reference:
        objects, poses, drives = self._proposals()
        red = np.repeat(self._red_now[:, None], OBJECT_STEPS, axis=1)
        return self._best(poses, drives, extended_scores(self._course, drives, objects, red, None).epdms)

    def _proposals(self) -> tuple[Objects, np.ndarray, Drives]:
        course = self._course
        objects = forecast(course.ego, self._present)
        poses = propose(course, objects, course.signalled.take(np.flatnonzero(self._red_now)))
        return objects, poses, course.lay(track_poses(course.ego, poses))

    @staticmethod
    def _best(poses: np.ndarray, drives: Drives, scores: np.ndarray) -> Reference:
        best = int(scores.argmax())
        drive = Drives(**{name: values[best : best + 1] for name, values in vars(drives).items()})
        return Reference(poses[best], drive)


def plan_pdm_closed(
    ego: ArrayLike,
    boxes: ArrayLike,
    velocities: ArrayLike,
    types: Types,
    drivable: Rings,
    lanes: Rings,
    intersections: Rings,
    route_lanes: ArrayLike,
    centerline: ArrayLike,
    speed_limit: float | None,
    red_lanes: ArrayLike = (),
) -> np.ndarray:
    """(41, 3) rear-axle poses at 10 Hz in the scene's frame, from boxes (A, 5) and velocities (A, 2).

    `red_lanes` are those red now. The other arguments are `PdmScorer`'s.
    """
    course = Course(ego, drivable, lanes, intersections, route_lanes, centerline, speed_limit, red_lanes)
    now = shaped_array("boxes", boxes, np.float64, "A", 5)[:, None]
    moving = shaped_array("velocities", velocities, np.float64, len(now), 2)[:, None]
    objects = Objects.checked(now, moving, np.ones((len(now), 1), bool), types, steps=1)
    return PdmClosed(course, objects.present(), np.ones(len(course.signalled), bool)).by_pdms.poses
