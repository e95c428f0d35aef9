"""The built-in planners, and the wrapper through which every planner is called."""

from .built_in import ConstantVelocity, PdmClosed
from .checked import CheckedPlanner, Declaration, PlannerError, seed_everything

__all__ = [
    "CheckedPlanner",
    "ConstantVelocity",
    "Declaration",
    "PdmClosed",
    "PlannerError",
    "seed_everything",
]
