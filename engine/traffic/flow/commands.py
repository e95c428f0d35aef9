"""From a constraint to its control tokens in one frame. Training and rollouts share this."""

from hardmile.engine.scene.constraints import Constraint, MetaAction, SpeedIntent
from hardmile.engine.traffic.state import Record

from .tokens import FRAME_STEPS

SHIFTS = (
    MetaAction.LANE_CHANGE_LEFT,
    MetaAction.LANE_CHANGE_RIGHT,
    MetaAction.BYPASS_LEFT,
    MetaAction.BYPASS_RIGHT,
)
TURNS = (MetaAction.TURN_LEFT, MetaAction.TURN_RIGHT, MetaAction.U_TURN_LEFT, MetaAction.U_TURN_RIGHT)
_HARDEST_MPS2 = 8.0


def command_action(command: Record, action: MetaAction, begins: bool, left_s: float) -> None:
    command["action"], command["begins"], command["left_s"] = action, begins, left_s


def set_rate(command: Record, constraint: Constraint) -> None:
    if constraint.acceleration_mps2:
        command["rate_mps2"] = min(constraint.acceleration_mps2, _HARDEST_MPS2)


def command_speed(command: Record, constraint: Constraint, other: int, start: int, end: int) -> None:
    """`start` and `end` count steps from the frame's first."""
    if constraint.speed in (SpeedIntent.YIELD_TO, SpeedIntent.GO_BEFORE):
        command["other"], command["order"] = other, 1 if constraint.speed == SpeedIntent.GO_BEFORE else -1
    elif command["pace"] >= 0:  # braking outranks speeding up
        command["pace"] = -1 if constraint.speed == SpeedIntent.HARD_BRAKE else 1
        command["pace_share"] = (min(end, FRAME_STEPS) - max(start, 0)) / FRAME_STEPS
        set_rate(command, constraint)
