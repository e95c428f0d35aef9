"""What an edit asks of a traffic model."""

from dataclasses import dataclass
from enum import IntEnum

from .conventions import HISTORY_STEPS, STEP_S
from .tracks import Category


class Lifecycle(IntEnum):
    ENTER = 0
    ALIVE = 1
    EXIT = 2


class MetaAction(IntEnum):
    """BehaviorWorldGen's frame-level vocabulary (equation 13), in its order."""

    STATIONARY = 0
    LANE_CHANGE_LEFT = 1
    LANE_CHANGE_RIGHT = 2
    TURN_LEFT = 3
    TURN_RIGHT = 4
    U_TURN_LEFT = 5
    U_TURN_RIGHT = 6
    BYPASS_LEFT = 7
    BYPASS_RIGHT = 8
    KEEP_STRAIGHT = 9


class SpeedIntent(IntEnum):
    """Hardmile's addition: the paper's examples need these, and its vocabulary lacks them."""

    HARD_BRAKE = 0
    SPEED_UP = 1
    YIELD_TO = 2
    GO_BEFORE = 3


@dataclass(frozen=True)
class Spawn:
    """An entering agent, in the world frame."""

    category: Category
    pose: tuple[float, float, float]  # box centre x, y, heading
    speed_mps: float
    size_m: tuple[float, float, float]


@dataclass(frozen=True)
class Constraint:
    """What one agent does from `start_s` to `end_s`, counted from the window's present.

    ENTER and EXIT happen at `start_s`. ALIVE keeps the agent in the scene over the span.
    """

    agent: str  # a track's id, or a new one with ENTER
    start_s: float
    end_s: float
    lifecycle: Lifecycle | None = None
    action: MetaAction | None = None
    speed: SpeedIntent | None = None
    other: str | None = None  # whom to yield to or go before
    acceleration_mps2: float | None = None  # how hard to brake or speed up; positive
    spawn: Spawn | None = None

    @property
    def steps(self) -> tuple[int, int]:
        """The first and last step of the span, in a rollout that starts 1.5 s before the window's present."""
        return HISTORY_STEPS + round(self.start_s / STEP_S), HISTORY_STEPS + round(self.end_s / STEP_S)


@dataclass(frozen=True)
class RolloutRequest:
    ego: int  # the track that stands in as ego; it gets the standard ego body
    present_step: int  # of the window, in the scene; the rollout starts HISTORY_STEPS earlier
    constraints: tuple[Constraint, ...] = ()
    seed: int = 0

    @property
    def first_step(self) -> int:
        return self.present_step - HISTORY_STEPS
