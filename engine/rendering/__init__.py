"""Sensor rigs, and layout frames: the map and boxes as each camera and LiDAR would see them."""

from .layout import LayoutRenderer, LayoutSceneRenderer
from .rigs import project_points, resized_camera, rig_for, scaled_camera, standard_rig

__all__ = [
    "LayoutRenderer",
    "LayoutSceneRenderer",
    "project_points",
    "resized_camera",
    "rig_for",
    "scaled_camera",
    "standard_rig",
]
