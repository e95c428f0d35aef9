"""The one way in which Hardmile compiles a function."""

import hashlib
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

_ENGINE = Path(__file__).resolve().parents[1]
_IMPORT = re.compile(r"^from (\.|hardmile\.engine\.(?!storage))([\w.]+) import", re.MULTILINE)


@cache
def _sources(file: Path) -> frozenset[Path]:
    """The file and the engine's modules that it imports, directly or not. No kernel uses `storage`."""
    found = {file}
    for prefix, module in _IMPORT.findall(file.read_text(encoding="utf-8")):
        target = (file.parent if prefix == "." else _ENGINE) / module.replace(".", "/")
        found |= _sources(target / "__init__.py" if target.is_dir() else target.with_suffix(".py"))
    return frozenset(found)


@cache
def _source_stamp(file: Path) -> bytes:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(_sources(file)))).digest()


def kernel(function: Function) -> Function:
    """Compiles with Numba on first use and keeps the machine code on disk.

    There is no fastmath, so cached and fresh code give the same bits.
    """
    dispatcher = numba.njit(cache=True, nogil=True, error_model="numpy")(function)
    if not numba.config.DISABLE_JIT:
        # Numba watches only the function's own file, and would keep stale callees and constants.
        stamp = _source_stamp(Path(function.__code__.co_filename).resolve())
        dispatcher._cache._cache_file._source_stamp = stamp
    return cast(Function, dispatcher)
