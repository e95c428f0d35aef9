"""Sixteen float32 side by side, as a Numba type.

Each operation is one LLVM vector instruction, so a kernel written with these is vectorised whatever the
optimiser thinks of its loops. LLVM splits them up for narrower processors. Loads and stores take an offset
in floats into a contiguous float32 array, and check no bounds.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_jitable, register_model, type_callable

LANES = 16

# For a kernel's helpers: a real call would pass every vector through memory.
inlined = register_jitable(forceinline=True, error_model="numpy")

Lanes = Any  # in annotations; the values exist only inside kernels

_INT = ir.IntType(32)
_FLOATS, _INTS, _FLAGS = (ir.VectorType(item, LANES) for item in (ir.FloatType(), _INT, ir.IntType(1)))
_EXP2_TERMS = (1.327647e-3, 9.675541e-3, 5.550713e-2, 2.402212e-1, 6.931470e-1, 1.0)  # on -0.5 to 0.5
_ROUNDER = 12582912.0  # adding 1.5 * 2**23 leaves the nearest whole number in the lowest bits


class _Vector(types.Type):
    def __init__(self, name: str, layout: ir.VectorType) -> None:
        super().__init__(name)
        self.layout = layout


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(manager, vector, vector.layout)


_lanes, _mask = _Vector("lanes", _FLOATS), _Vector("lane_mask", _FLAGS)


def _all(value: float, layout: ir.VectorType = _FLOATS) -> ir.Constant:
    return ir.Constant(layout, [value] * LANES)


def _shuffle(builder: Any, first: Any, second: Any, picks: Sequence[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(_INTS, list(picks)))


def _widened(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    """A number goes into every lane."""
    if isinstance(kind, _Vector):
        return value
    one = builder.insert_element(_all(0.0), context.cast(builder, value, kind, types.float32), _INT(0))
    return _shuffle(builder, one, one, [0] * LANES)


def _llvm(builder: Any, name: str, *values: Any) -> Any:
    signature = ir.FunctionType(_FLOATS, [_FLOATS] * len(values))
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{LANES}f32")
    return builder.call(function, values)


def _lowering(emit: Callable[..., Any]) -> Callable[..., Any]:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_widened(context, builder, value, kind) for value, kind in pairs))

    return lower


def _binary(operation: Callable[..., Any], result: _Vector, emit: Callable[..., Any]) -> None:
    def typer(left: Any, right: Any) -> _Vector | None:
        vectors = [isinstance(kind, _Vector) for kind in (left, right)]
        fits = all(isinstance(kind, _Vector | types.Number) for kind in (left, right))
        return result if fits and any(vectors) else None

    type_callable(operation)(lambda _: typer)
    for pair in ((_Vector, _Vector), (_Vector, types.Number), (types.Number, _Vector)):
        lower_builtin(operation, *pair)(_lowering(emit))


_binary(operator.add, _lanes, ir.IRBuilder.fadd)
_binary(operator.sub, _lanes, ir.IRBuilder.fsub)
_binary(operator.mul, _lanes, ir.IRBuilder.fmul)
_binary(operator.truediv, _lanes, ir.IRBuilder.fdiv)
_binary(operator.gt, _mask, lambda builder, a, b: builder.fcmp_ordered(">", a, b))
_binary(operator.lt, _mask, lambda builder, a, b: builder.fcmp_ordered("<", a, b))
_binary(operator.and_, _mask, ir.IRBuilder.and_)


def _exp2(builder: Any, x: Any) -> Any:
    """To 3e-7, for -126 to 126. A call to libm's would be scalar."""
    shifted = builder.fadd(x, _all(_ROUNDER))
    rest, series = builder.fsub(x, builder.fsub(shifted, _all(_ROUNDER))), _all(_EXP2_TERMS[0])
    for term in _EXP2_TERMS[1:]:
        series = _llvm(builder, "fmuladd", series, rest, _all(term))
    exponent = builder.shl(builder.bitcast(shifted, _INTS), _all(23, _INTS))
    return builder.bitcast(builder.add(builder.bitcast(series, _INTS), exponent), _FLOATS)


def _log2_bound(builder: Any, x: Any) -> Any:
    """At most 0.09 above log2 x, and never below: a float's bits are nearly its logarithm."""
    whole = builder.sitofp(builder.bitcast(x, _INTS), _FLOATS)
    return _llvm(builder, "fmuladd", whole, _all(2.0**-23), _all(0.0861 - 127))


def _unary(emit: Callable[..., Any], result: Any = _lanes) -> Any:
    return intrinsic(lambda _, x: (result(x), _lowering(emit)))


def _picking(comparison: str) -> Any:
    lower = _lowering(lambda builder, a, b: builder.select(builder.fcmp_ordered(comparison, a, b), a, b))
    return intrinsic(lambda _, a, b: (_lanes(a, b), lower))


def _ternary(emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda _, a, b, c: (_lanes(a, b, c), _lowering(emit)))


spread = _unary(lambda builder, x: x)
exp2 = _unary(_exp2)
log2_bound = _unary(_log2_bound)
sqrt = _unary(lambda builder, x: _llvm(builder, "sqrt", x))
floor = _unary(lambda builder, x: _llvm(builder, "floor", x))
magnitude = _unary(lambda builder, x: _llvm(builder, "fabs", x))
bits = _unary(
    lambda builder, mask: builder.zext(builder.bitcast(mask, ir.IntType(LANES)), ir.IntType(64)), types.int64
)
least, most = _picking("<"), _picking(">")  # each gives its second argument if the first is NaN
fma = _ternary(lambda builder, a, b, c: _llvm(builder, "fmuladd", a, b, c))
where = _ternary(ir.IRBuilder.select)


def _pointer(context: Any, builder: Any, signature: Any, values: Any, row: int = 0) -> Any:
    """To the vector `row` rows after the offset, or the array's last. These are the first two arguments."""
    array = context.make_array(signature.args[0])(context, builder, values[0])
    offset = context.cast(builder, values[1], signature.args[1], types.intp)
    if row:
        wanted, last = (
            builder.add(offset, offset.type(row * LANES)),
            builder.sub(array.nitems, offset.type(LANES)),
        )
        offset = builder.select(builder.icmp_signed("<", wanted, last), wanted, last)
    return builder.bitcast(builder.gep(array.data, [offset]), _FLOATS.as_pointer())


def _is_floats(array: Any) -> bool:
    return array.dtype == types.float32 and array.layout == "C"


def _unzip(builder: Any, first: Any, second: Any) -> list[Any]:
    """The even lanes of both, and the odd ones."""
    return [_shuffle(builder, first, second, range(start, 2 * LANES, 2)) for start in (0, 1)]


def _transposed(builder: Any, vectors: Sequence[Any]) -> list[Any]:
    for _ in range(4):
        pairs = [_unzip(builder, *vectors[i : i + 2]) for i in range(0, LANES, 2)]
        vectors = [pair[half] for half in (0, 1) for pair in pairs]
    return list(vectors)


def _padded(builder: Any, vectors: Any) -> list[Any]:
    given = cgutils.unpack_tuple(builder, vectors)
    return [*given, *[_all(0.0)] * (LANES - len(given))]


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, values), align=4)

    return (_lanes(array, offset), lower) if _is_floats(array) else None


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _pointer(context, builder, signature, values), align=4)

    return (types.none(array, offset, _lanes), lower) if _is_floats(array) else None


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer = _pointer(context, builder, signature, values)
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [pointer, _INT(0), _INT(3), _INT(1)])

    return types.none(array, offset), lower


@intrinsic
def load_columns(_: Any, array: Any, offset: Any) -> Any:
    """Sixteen rows of sixteen, as a tuple of their columns. The last row stands in for missing ones."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        rows = [builder.load(_pointer(context, builder, signature, values, r), align=4) for r in range(LANES)]
        return context.make_tuple(builder, signature.return_type, _transposed(builder, rows))

    return (types.UniTuple(_lanes, LANES)(array, offset), lower) if _is_floats(array) else None


@intrinsic
def store_columns(_: Any, array: Any, offset: Any, columns: Any) -> Any:
    """Writes sixteen rows. Columns that are not given are zero."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        for row, vector in enumerate(_transposed(builder, _padded(builder, values[2]))):
            builder.store(vector, _pointer(context, builder, signature, values, row), align=4)

    return (types.none(array, offset, columns), lower) if _is_floats(array) else None


@intrinsic
def totals(_: Any, vectors: Any) -> Any:
    """Lane i is the sum over vector i of the tuple."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        left = _padded(builder, values[0])
        while len(left) > 1:
            left = [builder.fadd(*_unzip(builder, *left[i : i + 2])) for i in range(0, len(left), 2)]
        return left[0]

    return _lanes(vectors), lower


@intrinsic
def lowest_bit(_: Any, word: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], cgutils.true_bit)

    return types.int64(types.int64), lower
