"""Lets a shipped copy of Hardmile use the kernels that this checkout has compiled, which saves minutes.

Numba still compares the content of their sources, so other code would be compiled anew.
"""

from pathlib import Path

from numba.core.caching import InTreeCacheLocator

CHECKOUT = Path(__file__).resolve().parents[1]
ENVIRONMENT = {"NUMBA_CACHE_LOCATOR_CLASSES": "shared_kernels.Locator", "PYTHONPATH": str(CHECKOUT / "tests")}


class Locator(InTreeCacheLocator):
    def get_cache_path(self):
        _, is_shipped, inside = super().get_cache_path().rpartition("/hardmile/engine/")
        return str(CHECKOUT / "engine" / inside) if is_shipped else super().get_cache_path()
