"""Machine operations that Numba does not expose."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic as _intrinsic

intrinsic: Any = _intrinsic
_DOUBLE, _WORD = ir.DoubleType(), ir.IntType(64)
MASK_LANES = 32


def _call(builder: Any, name: str, arguments: Any) -> Any:
    kind = ir.FunctionType(_DOUBLE, [_DOUBLE] * len(arguments))
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.f64"), arguments)


def splat(builder: Any, value: Any, kind: Any) -> Any:
    """Emit a vector with one value in every lane."""
    first_lane = ir.VectorType(ir.IntType(32), kind.count)(None)
    return builder.shuffle_vector(builder.insert_element(kind(None), value, _WORD(0)), kind(None), first_lane)


@intrinsic
def bits_of(_: Any, x: Any) -> Any:
    """The 64 bits of a float."""
    return types.uint64(types.float64), lambda context, builder, signature, args: builder.bitcast(args[0], _WORD)


@intrinsic
def float_of(_: Any, bits: Any) -> Any:
    """The float with these 64 bits."""
    return types.float64(types.uint64), lambda context, builder, signature, args: builder.bitcast(args[0], _DOUBLE)


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """``a * b + c`` with one rounding."""
    signature = types.float64(types.float64, types.float64, types.float64)
    return signature, lambda context, builder, signature, args: _call(builder, "fma", args)


@intrinsic
def select(_: Any, condition: Any, a: Any, b: Any) -> Any:
    """``a if condition else b``, with no branch."""
    signature = types.float64(types.boolean, types.float64, types.float64)
    return signature, lambda context, builder, signature, args: builder.select(*args)


@intrinsic
def polynomial(_: Any, coefficients: Any, x: Any) -> Any:
    """A polynomial, highest power first, as two Horner chains in x squared that run side by side."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        terms, square = cgutils.unpack_tuple(builder, args[0])[::-1], builder.fmul(args[1], args[1])
        halves = []
        for half in (terms[1::2], terms[0::2]):
            total = half[-1]
            for term in half[-2::-1]:
                total = _call(builder, "fmuladd", [total, square, term])
            halves.append(total)
        return _call(builder, "fmuladd", [halves[0], args[1], halves[1]])

    return types.float64(coefficients, types.float64), build


@intrinsic
def within(_: Any, x: Any, low: Any, high: Any) -> Any:
    """A bit for each of `MASK_LANES` floats at a pointer, set if ``low <= x < high``."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.VectorType(_DOUBLE, MASK_LANES)
        values = builder.load(builder.bitcast(args[0], kind.as_pointer()), align=8)
        above, below = (
            builder.fcmp_ordered(c, values, splat(builder, end, kind))
            for c, end in zip((">=", "<"), args[1:], strict=True)
        )
        return builder.zext(builder.bitcast(builder.and_(above, below), ir.IntType(MASK_LANES)), _WORD)

    return types.int64(x, types.float64, types.float64), build


@intrinsic
def lowest_bit(_: Any, mask: Any) -> Any:
    """The place of the lowest bit that is set."""
    return types.int64(types.int64), lambda context, builder, signature, args: builder.cttz(args[0], ir.IntType(1)(1))


@intrinsic
def at(_: Any, memory: Any, offset: Any) -> Any:
    """A raw pointer `offset` items into an array or pointer: no reference count and no negative-index test."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        is_array = isinstance(memory, types.Array)
        start = context.make_array(memory)(context, builder, args[0]).data if is_array else args[0]
        return builder.gep(start, [args[1]])

    return types.CPointer(memory.dtype)(memory, types.int64), build


@intrinsic
def call_address(_: Any, address: Any, arguments: Any) -> Any:
    """Call the C function at `address` with a tuple of arguments. It returns an int64."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = cgutils.unpack_tuple(builder, args[1])
        kind = ir.FunctionType(_WORD, [value.type for value in values])
        return builder.call(builder.inttoptr(args[0], kind.as_pointer()), values)

    return types.int64(types.int64, arguments), build


@intrinsic
def call_ufunc_loop(_: Any, address: Any, data: Any, operands: Any, n: Any) -> Any:
    """Run a NumPy inner loop (a ``PyUFuncGenericFunction``) over a tuple of pointers to `n` contiguous floats."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        strides = cgutils.pack_array(builder, [_WORD(8)] * len(operands))
        values = [cgutils.alloca_once_value(builder, value) for value in (args[2], args[3], strides)]
        values.append(builder.inttoptr(args[1], cgutils.voidptr_t))
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in values])
        builder.call(builder.inttoptr(args[0], kind.as_pointer()), values)

    return types.void(types.int64, types.int64, operands, types.int64), build
