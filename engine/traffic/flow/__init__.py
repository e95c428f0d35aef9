"""BehaviorFlow, the learned and controllable traffic model of BehaviorWorldGen (section 3.4)."""

from .model import BehaviorFlow
from .weights import BUNDLED_WEIGHTS

__all__ = ["BUNDLED_WEIGHTS", "BehaviorFlow"]
