"""The built-in planners, and the wrapper through which every planner is called."""

from .built_in import ConstantVelocity, PdmClosed
from .checked import CheckedPlanner, PlannerError, Senses, seed_everything

__all__ = ["CheckedPlanner", "ConstantVelocity", "PdmClosed", "PlannerError", "Senses", "seed_everything"]
