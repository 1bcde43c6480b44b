"""Machine operations that Numba does not expose."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic as _intrinsic

intrinsic: Any = _intrinsic
_WORD = ir.IntType(64)


@intrinsic
def lowest_bit(_: Any, mask: Any) -> Any:
    """Return the index of the lowest bit that is set."""
    return types.int64(types.int64), lambda context, builder, signature, args: builder.cttz(args[0], ir.IntType(1)(1))


@intrinsic
def at(_: Any, memory: Any, offset: Any) -> Any:
    """Return a raw pointer `offset` items into an array or pointer. It has no reference count or negative indices."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        is_array = isinstance(memory, types.Array)
        start = context.make_array(memory)(context, builder, args[0]).data if is_array else args[0]
        return builder.gep(start, [args[1]])

    return types.CPointer(memory.dtype)(memory, types.int64), build


def on_stack(dtype: Any, size: int) -> Any:
    """Make a function that returns a pointer to `size` items on the stack, which last until its caller returns."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        memory = cgutils.alloca_once(builder, context.get_data_type(dtype), size)
        memory.align = 64
        return memory

    return intrinsic(lambda _: (types.CPointer(dtype)(), build))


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
