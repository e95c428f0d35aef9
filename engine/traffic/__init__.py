"""Traffic models, and the labeller that reads meta-actions back from motion."""

from .labels import label_meta_actions
from .rules import RuleTraffic

__all__ = ["RuleTraffic", "label_meta_actions"]
