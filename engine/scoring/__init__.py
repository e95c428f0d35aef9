"""NAVSIM's PDMS and EPDMS, its tracker, and the PDM-Closed planner."""

from .pdm_closed import plan_pdm_closed
from .scorer import PdmScorer
from .scores import ExtendedScores, Scores, two_stage_score
from .tracking import interpolate_plans, track_plans

__all__ = [
    "ExtendedScores",
    "PdmScorer",
    "Scores",
    "interpolate_plans",
    "plan_pdm_closed",
    "track_plans",
    "two_stage_score",
]
