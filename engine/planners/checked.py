"""Runs any planner safely, and brings its plans to the scorer's frame and rate."""

import pickle
import random
import re
import sys
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from hardmile.engine.scene.conventions import (
    HISTORY_STEPS,
    PLAN_POSES,
    POSE_STRIDE,
    REAR_AXLE_TO_CENTER_M,
    STEP_S,
    keyed_rng,
)
from hardmile.engine.scene.geometry import invert, rear_axle_from_center, transform, wrap_angle
from hardmile.engine.scene.observation import Observation
from hardmile.engine.scene.protocols import Planner
from hardmile.engine.scene.snapshot import as_stored
from hardmile.engine.storage import HardmileError

_GPU_FAULT = re.compile(r"CUDA (driver )?error|CU(BLAS|DNN)_STATUS|(cuDNN|NCCL) error")
_FRAMES = ("ego", "ego_center", "ego_right_forward", "world")
_PLAN_TIMES_S = np.arange(1, PLAN_POSES + 1) * POSE_STRIDE * STEP_S
_MOST_SENSOR_FRAMES = HISTORY_STEPS // POSE_STRIDE + 1
_IMPOSSIBLE_SPEED_MPS = 100.0
_LEAST_STEP_FOR_HEADING_M = 0.1


@dataclass(frozen=True)
class PlannerError:
    """The planner gave no usable plan. This is a fault in a program, never a driving failure."""

    cause: str


@dataclass(frozen=True)
class Senses:
    """The sensors that a planner reads. Its class declares them, since they shape the job."""

    sensors: tuple[str, ...]
    sensor_frames: int  # at 2 Hz, the present's included

    @classmethod
    def of(cls, planner: object) -> Self:
        _declared(planner, "plan", callable, "a method plan(self, observations)")
        names = _declared(
            planner, "sensors", _is_names, "a tuple of sensor names, such as ('CAM_FRONT',), or ()"
        )
        counts = range(1, _MOST_SENSOR_FRAMES + 1)
        return cls(
            tuple(names), _declared(planner, "sensor_frames", counts.__contains__, "1 to 4", default=1)
        )


def _declared(
    planner: object, name: str, holds: Callable[[Any], bool], wanted: str, default: Any = None
) -> Any:
    value = getattr(planner, name, default)
    if not holds(value):
        found = f"has {name} = {value!r}" if hasattr(planner, name) else f"does not declare `{name}`"
        owner = planner if isinstance(planner, type) else type(planner)
        raise HardmileError(f"planner class {owner.__name__} {found}; it needs {wanted}")
    return value


def _number_in(least: float, most: float) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, int | float) and least <= value <= most


def _is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or "out of memory" in str(error).lower()


def _is_passing_fault(error: BaseException) -> bool:
    """A fault of the machine or of a service, which another try may not meet."""
    return isinstance(error, OSError) or _is_out_of_memory(error) or bool(_GPU_FAULT.search(str(error)))


def _is_names(value: Any) -> bool:
    return isinstance(value, tuple | list) and all(isinstance(name, str) for name in value)


class CheckedPlanner:
    def __init__(self, planner: Planner) -> None:
        self.planner = planner
        self.declared = Senses.of(type(planner))
        if Senses.of(planner) != self.declared:
            raise HardmileError(
                f"planner {type(planner).__name__} must set its sensors on the class, not later"
            )
        self.frame = _declared(planner, "frame", _FRAMES.__contains__, f"one of {', '.join(_FRAMES)}")
        self.horizon_s = _declared(
            planner, "horizon_s", _number_in(4, 600), "4 or more, as the score covers 4 s"
        )
        self.step_s = _declared(
            planner, "step_s", _number_in(0.001, 1), "the seconds between its poses, at most 1"
        )

    def plan(self, observations: Sequence[Observation], *key: object) -> list[np.ndarray | PlannerError]:
        """A plan (8, 3) in the ego frame for each observation. `key` seeds the planner's randomness."""
        if not observations:
            return []
        seed_everything(*key)
        try:
            # A copy, so that a planner which edits its input in place cannot change a sample.
            outputs = self.planner.plan(pickle.loads(pickle.dumps(list(observations))))
            if len(outputs) != len(observations):
                raise ValueError(f"plan() gave {len(outputs)} plans for {len(observations)} observations")
            arrays = [
                np.array(output.tolist() if hasattr(output, "tolist") else output, np.float64)
                for output in outputs
            ]
        except (Exception, SystemExit) as error:
            if len(observations) > 1 and (_is_out_of_memory(error) or not _is_passing_fault(error)):
                return [self.plan([one], *key, index)[0] for index, one in enumerate(observations)]
            if _is_passing_fault(error):
                raise
            place = traceback.extract_tb(error.__traceback__)[-1]
            where = "" if place.filename == __file__ else f" ({place.filename}, line {place.lineno})"
            return [PlannerError(f"{type(error).__name__}: {error}{where}")]
        return [self._standardise(*pair) for pair in zip(arrays, observations, strict=True)]

    def _standardise(self, plan: np.ndarray, observation: Observation) -> np.ndarray | PlannerError:
        poses = round(self.horizon_s / self.step_s)
        if plan.shape not in ((poses, 2), (poses, 3)):
            return PlannerError(
                f"the plan has shape {plan.shape}; {self.horizon_s} s in steps of {self.step_s} s "
                f"needs ({poses}, 3) or ({poses}, 2)"
            )
        if not np.isfinite(plan).all():
            return PlannerError("the plan holds NaN or infinity")

        if self.frame == "world":
            plan = transform(invert(observation.world_from_ego), plan)
        elif self.frame == "ego_right_forward":
            plan = transform(np.array([0.0, 0.0, -np.pi / 2]), plan)
        plan = np.vstack([np.zeros(plan.shape[1]), plan])
        top_speed_mps = np.hypot(*np.diff(plan[:, :2], axis=0).T).max() / self.step_s
        if top_speed_mps > _IMPOSSIBLE_SPEED_MPS:
            return PlannerError(f"the plan moves at {top_speed_mps:.0f} m/s; is its frame {self.frame!r}?")
        if plan.shape[1] == 2:
            plan = np.column_stack([plan, _headings_of_motion(plan)])
        if self.frame == "ego_center":
            plan = rear_axle_from_center(plan) + np.array([REAR_AXLE_TO_CENTER_M, 0.0, 0.0])

        times_s = np.arange(poses + 1) * self.step_s
        plan[:, 2] = np.unwrap(plan[:, 2])
        x, y, heading = (np.interp(_PLAN_TIMES_S, times_s, column) for column in plan.T)
        return as_stored(np.column_stack([x, y, wrap_angle(heading)]))


def _headings_of_motion(points: np.ndarray) -> np.ndarray:
    """The direction of travel, held while standing and kept facing forward while reversing."""
    headings = np.zeros(len(points))
    for i, (dx, dy) in enumerate(np.gradient(points, axis=0, edge_order=2)[1:], start=1):
        turn = wrap_angle(2 * (np.arctan2(dy, dx) - headings[i - 1])) / 2
        headings[i] = headings[i - 1] + (turn if np.hypot(dx, dy) > _LEAST_STEP_FOR_HEADING_M else 0.0)
    return headings


def seed_everything(*key: object) -> None:
    """Seeds the global generators that a user's planner may draw from."""
    seed = int(keyed_rng("planner", *key).integers(2**32))
    random.seed(seed)
    np.random.seed(seed)
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(seed)
