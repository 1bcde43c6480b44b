"""SIMD vectors of sixteen numbers, the lanes, with the operators of a single number.

LLVM splits one among as many vector registers as the processor needs, and those chains of work overlap. Its own
vectoriser keeps one chain in flight for a long formula, which leaves half of the multipliers idle. The functions here
take plain numbers too, so a formula is written once.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from smc.kernels.intrinsics import intrinsic

LANES = 16
Floats = Any  # inside a kernel: one number, or one for each lane
Bits = Any

_FLOAT, _BITS, _BOOLEAN = types.float64, types.uint64, types.boolean
_MACHINE = {_FLOAT: ir.DoubleType(), _BITS: ir.IntType(64), _BOOLEAN: ir.IntType(1)}
_INDEX = ir.IntType(32)


class Lanes(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"lanes({dtype})")


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        super().__init__(manager, kind, ir.VectorType(_MACHINE[kind.dtype], LANES))


def splat(builder: Any, value: Any, count: int = LANES) -> Any:
    """Emit a vector with one value in every lane."""
    empty = ir.VectorType(value.type, count)(None)
    return builder.shuffle_vector(
        builder.insert_element(empty, value, _INDEX(0)), empty, ir.VectorType(_INDEX, count)(None)
    )


def _like(value: Any, dtype: Any) -> Any:
    return ir.VectorType(_MACHINE[dtype], LANES) if isinstance(value.type, ir.VectorType) else _MACHINE[dtype]


def _call(builder: Any, name: str, *arguments: Any) -> Any:
    kind = arguments[0].type
    vector = f"v{LANES}" if isinstance(kind, ir.VectorType) else ""
    name = f"llvm.{name}.{vector}f64"
    function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(kind, [kind] * len(arguments)), name)
    return builder.call(function, arguments)


def _lanewise(result: Any, dtypes: Any, given: Any, emit: Callable[..., Any]) -> tuple[Any, Any]:
    """Return the signature and code generator of an operation. If any operand has lanes, the others are broadcast."""
    has_lanes = any(isinstance(kind, Lanes) for kind in given)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        operands = []
        for value, kind, dtype in zip(args, signature.args, dtypes, strict=True):
            if not isinstance(kind, Lanes):
                value = context.cast(builder, value, kind, dtype)
                value = splat(builder, value) if has_lanes else value
            operands.append(value)
        return emit(builder, *operands)

    return (Lanes(result) if has_lanes else result)(*given), build


def _define(function: Any, result: Any, emitters: dict[Any, Callable[..., Any]]) -> None:
    """Overload an operator for lanes of some types. If `result` is None, the result has the type of the operands."""

    def parts(*given: Any) -> Any:
        dtype = next((kind.dtype for kind in given if isinstance(kind, Lanes)), None)
        return _lanewise(result or dtype, [dtype] * len(given), given, emitters[dtype]) if dtype in emitters else None

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return parts(*signature.args)[1](context, builder, signature, args)

    if function in (abs, operator.neg):
        type_callable(function)(lambda _: lambda a: a if parts(a) else None)
        lower_builtin(function, Lanes)(build)
        return
    type_callable(function)(lambda _: lambda a, b: found[0].return_type if (found := parts(a, b)) else None)
    for operands in ((Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)):
        lower_builtin(function, *operands)(build)


_B = ir.IRBuilder
for _names, _emitters in {
    "add iadd": {_FLOAT: _B.fadd, _BITS: _B.add},
    "sub isub": {_FLOAT: _B.fsub},
    "mul imul": {_FLOAT: _B.fmul},
    "truediv": {_FLOAT: _B.fdiv},
    "neg": {_FLOAT: _B.fneg},
    "and_": {_BITS: _B.and_, _BOOLEAN: _B.and_},
    "or_": {_BITS: _B.or_, _BOOLEAN: _B.or_},
    "xor": {_BITS: _B.xor},
    "lshift": {_BITS: _B.shl},
    "rshift": {_BITS: _B.lshr},
}.items():
    for _name in _names.split():
        _define(getattr(operator, _name), None, _emitters)
for _name, _sign in {"lt": "<", "le": "<=", "eq": "==", "ne": "!=", "ge": ">=", "gt": ">"}.items():
    _floats = _B.fcmp_unordered if _name == "ne" else _B.fcmp_ordered
    _emitters = {
        dtype: lambda builder, a, b, compare=compare, sign=_sign: compare(builder, sign, a, b)
        for dtype, compare in ((_FLOAT, _floats), (_BITS, _B.icmp_unsigned))
    }
    _define(getattr(operator, _name), _BOOLEAN, _emitters)
_define(abs, None, {_FLOAT: lambda builder, x: _call(builder, "fabs", x)})


def _unary(name: str) -> Any:
    return intrinsic(lambda _, x: _lanewise(_FLOAT, [_FLOAT], [x], lambda builder, x: _call(builder, name, x)))


sqrt, floor, rint = map(_unary, ("sqrt", "floor", "rint"))


@intrinsic
def copysign(_: Any, size: Any, sign: Any) -> Any:
    return _lanewise(_FLOAT, [_FLOAT] * 2, [size, sign], lambda builder, *xs: _call(builder, "copysign", *xs))


@intrinsic
def bits_of(_: Any, x: Any) -> Any:
    """Return the 64 bits of a float."""
    return _lanewise(_BITS, [_FLOAT], [x], lambda builder, x: builder.bitcast(x, _like(x, _BITS)))


@intrinsic
def float_of(_: Any, bits: Any) -> Any:
    """Return the float with these 64 bits."""
    return _lanewise(_FLOAT, [_BITS], [bits], lambda builder, x: builder.bitcast(x, _like(x, _FLOAT)))


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """Return ``a * b + c``, rounded once."""
    return _lanewise(_FLOAT, [_FLOAT] * 3, [a, b, c], lambda builder, *xs: _call(builder, "fma", *xs))


@intrinsic
def select(_: Any, condition: Any, a: Any, b: Any) -> Any:
    """Return ``a if condition else b``, without a branch."""
    return _lanewise(_FLOAT, [_BOOLEAN, _FLOAT, _FLOAT], [condition, a, b], _B.select)


@intrinsic
def spread(_: Any, x: Any) -> Any:
    """Broadcast one float to every lane."""
    return Lanes(_FLOAT)(_FLOAT), lambda context, builder, signature, args: splat(builder, args[0])


@intrinsic
def polynomial(_: Any, coefficients: Any, x: Any) -> Any:
    """Evaluate a polynomial, given highest power first, as two Horner chains in x squared that run side by side."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        terms = cgutils.unpack_tuple(builder, args[0])[::-1]
        square = builder.fmul(args[1], args[1])
        terms = [splat(builder, term) for term in terms] if isinstance(x, Lanes) else terms
        chains = [terms[-2], terms[-1]][:: -1 if len(terms) % 2 else 1]
        for power in reversed(range(len(terms) - 2)):
            chains[power % 2] = _call(builder, "fmuladd", chains[power % 2], square, terms[power])
        return _call(builder, "fmuladd", chains[1], args[1], chains[0])

    return x(coefficients, x), build


def _reduction(combine: Callable[..., Any]) -> Any:
    """Make an intrinsic that reduces the lanes to one float, by combining their halves repeatedly."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (values,) = args
        while (half := values.type.count // 2) > 0:
            places = (ir.VectorType(_INDEX, half)(list(range(k, k + half))) for k in (0, half))
            values = combine(builder, *[builder.shuffle_vector(values, values, some) for some in places])
        return builder.extract_element(values, _INDEX(0))

    return intrinsic(lambda _, values: (_FLOAT(values), build))


sum_of = _reduction(_B.fadd)
largest_of = _reduction(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


@intrinsic
def flags_of(_: Any, mask: Any) -> Any:
    """Pack a mask into an integer, with a bit for each lane."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(LANES)), _MACHINE[_BITS])

    return types.int64(mask), build


def _vector_pointer(builder: Any, pointer: Any, offset: Any) -> Any:
    return builder.bitcast(builder.gep(pointer, [offset]), ir.VectorType(_MACHINE[_FLOAT], LANES).as_pointer())


@intrinsic
def load(_: Any, pointer: Any, offset: Any) -> Any:
    """Load one float for each lane, from ``pointer[offset]`` on."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_vector_pointer(builder, *args), align=8)

    return Lanes(_FLOAT)(pointer, types.int64), build


@intrinsic
def store(_: Any, pointer: Any, offset: Any, values: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _vector_pointer(builder, *args[:2]), align=8)

    return types.void(pointer, types.int64, Lanes(_FLOAT)), build


def _up_to_end(builder: Any, name: str, pointer: Any, offset: Any, n: Any, values: Any) -> Any:
    """Emit a load or a store that stops at item `n`. Only the last one of a loop pays for a mask."""
    place = _vector_pointer(builder, pointer, offset)
    left = builder.sub(n, offset)
    loads = name == "load"
    result = cgutils.alloca_once(builder, values.type)
    with builder.if_else(builder.icmp_signed(">=", left, left.type(LANES)), likely=True) as (whole, part):
        with whole:
            builder.store(*((builder.load(place, align=8), result) if loads else (values, place)), align=8)
        with part:
            lanes = ir.VectorType(left.type, LANES)(list(range(LANES)))
            middle = place, _INDEX(8), builder.icmp_signed("<", lanes, splat(builder, left))
            arguments = (*middle, values) if loads else (values, *middle)
            kind = ir.FunctionType(values.type if loads else ir.VoidType(), [one.type for one in arguments])
            function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.masked.{name}.v{LANES}f64.p0")
            loaded = builder.call(function, arguments)
            if loads:
                builder.store(loaded, result)
    return builder.load(result) if loads else None


@intrinsic
def load_up_to(_: Any, pointer: Any, offset: Any, n: Any, filler: Any) -> Any:
    """Load from an array of `n` floats. Lanes beyond its end get `filler`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _up_to_end(builder, "load", args[0], args[1], args[2], splat(builder, args[3]))

    return Lanes(_FLOAT)(pointer, types.int64, types.int64, _FLOAT), build


@intrinsic
def store_up_to(_: Any, pointer: Any, offset: Any, n: Any, values: Any) -> Any:
    """Store into an array of `n` floats. Lanes beyond its end are dropped."""
    signature = types.void(pointer, types.int64, types.int64, Lanes(_FLOAT))
    return signature, lambda context, builder, signature, args: _up_to_end(builder, "store", *args)
