"""Measurements of models against logs. docs/evaluation.md gives the method."""

from .measuring import PARTS, measure_scene, measure_top_up, plan_top_up
from .summary import summarise
from .tally import Tally

__all__ = ["PARTS", "Tally", "measure_scene", "measure_top_up", "plan_top_up", "summarise"]
