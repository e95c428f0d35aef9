"""Reconstructs logs with 3D Gaussians, and renders edits of them. docs/splatting.md describes both."""

from .files import Reconstruction, folder_name, load_reconstruction
from .ply import write_ply
from .reconstruction import reconstruct_scene
from .renderer import SplatSceneRenderer
from .settings import Settings
from .studio import SplatRenderer

__all__ = [
    "Reconstruction",
    "Settings",
    "SplatRenderer",
    "SplatSceneRenderer",
    "folder_name",
    "load_reconstruction",
    "reconstruct_scene",
    "write_ply",
]
