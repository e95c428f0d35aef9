"""Drills: town traffic that is rich in rare events and as untidy as a real log, for training."""

from .making import make_drill

__all__ = ["make_drill"]
