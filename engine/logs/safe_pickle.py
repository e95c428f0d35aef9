"""Loads pickles of plain data and NumPy arrays without running anything that they name."""

import io
import math
import pickle
import pickletools
import re
from collections import OrderedDict, defaultdict, deque
from typing import Any

import numpy as np

from hardmile.engine.storage import Location

from .files import decoding, read_bytes
from .limits import Defect

_PLAIN_DTYPE = re.compile(r"[biufcSUO]\d{1,5}")


class _DType:
    """Stands in for np.dtype, whose pickled state could pass raw bytes off as object pointers."""

    def __init__(self, code: str) -> None:
        if not _PLAIN_DTYPE.fullmatch(code):
            raise Defect(f"holds an array of the unsupported type {code!r}", "unsafe_pickle")
        self.code = "O" if code[0] == "O" else code

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.code = state[1] + self.code


class _Array(np.ndarray):
    def __setstate__(self, state: Any) -> None:
        version, shape, dtype, fortran_order, data = state
        real = np.dtype(str(dtype.code))
        if len(data) != math.prod(shape) * (1 if real.hasobject else real.itemsize):
            raise Defect("holds an array whose data does not fit its shape")
        super().__setstate__((version, shape, real, fortran_order, data))


def _from_buffer(data: bytes, dtype: _DType, shape: tuple[int, ...], order: Any, axes: Any = None) -> Any:
    array = np.frombuffer(data, str(dtype.code)).copy().view(_Array)
    return array.reshape(shape, order=order) if axes is None else array.reshape(shape).transpose(axes)


_BUILTINS = (bool, int, float, complex, str, list, tuple, dict, set, frozenset)
_ALLOWED: dict[tuple[str, str], Any] = {
    **{(module, kind.__name__): kind for module in ("builtins", "__builtin__") for kind in _BUILTINS},
    ("__builtin__", "long"): int,
    ("__builtin__", "unicode"): str,
    ("__builtin__", "bytes"): lambda: b"",
    ("_codecs", "encode"): lambda text, _: text.encode("latin-1"),
    ("collections", "defaultdict"): defaultdict,
    ("collections", "OrderedDict"): OrderedDict,
    ("numpy", "ndarray"): None,  # only ever an argument of _reconstruct
    ("numpy", "dtype"): lambda code, *_: _DType(code),
    ("numpy.core.multiarray", "_reconstruct"): lambda *_: _Array(0),
    ("numpy.core.multiarray", "scalar"): lambda dtype, data: np.frombuffer(data, str(dtype.code)).item(),
    ("numpy.core.numeric", "_frombuffer"): lambda *arguments: _from_buffer(*arguments),
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        key = module.replace("numpy._core.", "numpy.core."), name
        if key not in _ALLOWED:
            raise Defect(
                f"the pickle names {module}.{name}; only NumPy arrays and plain containers are loaded",
                "unsafe_pickle",
            )
        return _ALLOWED[key]


def load_pickle(file: Location) -> Any:
    content = read_bytes(file)
    with decoding(file):
        try:
            return _Unpickler(io.BytesIO(content)).load()
        except MemoryError:
            # A damaged length field asks for terabytes too. Walking the stream raises if that was the cause.
            deque(pickletools.genops(content), maxlen=0)
            raise
