"""The one way to nuscenes-devkit, which is an optional extra and slow to import."""

import importlib
from types import ModuleType

from hardmile.engine.storage import HardmileError


def import_extra(module: str) -> ModuleType:
    """A module of the devkit, or of a library that comes with it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise HardmileError(
            f"reading nuScenes needs nuscenes-devkit ({error}); install it with: pip install '.[nuscenes]'"
        ) from error
