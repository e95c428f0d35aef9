"""The sample town: generated maps with generated traffic, so that nothing needs a download."""

from .drills import make_drill
from .layouts import LAYOUTS
from .logs import make_town_scene
from .sensors import photographed

__all__ = ["LAYOUTS", "make_drill", "make_town_scene", "photographed"]
