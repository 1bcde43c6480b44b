"""Random bits, as a pure function of the run's key and of a draw's place in the model.

So threads, chunks and restarts cannot change them. The generator is Philox4x32-10 (Salmon, Moraes, Dror and Shaw,
2011). Its counter's words are the block's first particle, the row, the sub-step with the rejection attempt, and the
draw's ordinal in the model. It seeds eight SFC64 generators (Doty-Humphrey) afresh for each block, and those fill the
block at a third of the cost.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from smc.kernels.compiler import Pointer, inlined, routine
from smc.kernels.intrinsics import intrinsic
from smc.kernels.lanes import LANES, Bits, Floats, bits_of, float_of, load, splat, store

U = np.uint64
Stream = tuple[int, int, int, int]  # key, row, sub-step, ordinal

ATTEMPT_BITS = 8
MAX_SUB_STEPS = 16_000_000  # A counter has room for 2**24 sub-steps. The sensors take the numbers after these.
RESAMPLING_ORDINAL = 2**32 - 1
N_GENERATORS = 8
_WORD = ir.IntType(64)


def _rounds(builder: Any, counter: list[Any], key: Any) -> list[Any]:
    """Emit the ten rounds, on one counter or a vector of them. Returns four 32-bit words, joined in pairs.

    Each word sits in a 64-bit lane, whose upper half is ignored.
    """
    c0, c1, c2, c3 = counter
    kind = key.type

    def constant(value: int) -> Any:
        return kind([value] * kind.count if isinstance(kind, ir.VectorType) else value)

    low, half = constant(0xFFFFFFFF), constant(32)
    k0, k1 = key, builder.lshr(key, half)
    for _ in range(10):
        p0 = builder.mul(builder.and_(c0, low), constant(0xD2511F53))
        p1 = builder.mul(builder.and_(c2, low), constant(0xCD9E8D57))
        c0, c1 = builder.xor(builder.lshr(p1, half), builder.xor(c1, k0)), p1
        c2, c3 = builder.xor(builder.lshr(p0, half), builder.xor(c3, k1)), p0
        k0, k1 = builder.add(k0, constant(0x9E3779B9)), builder.add(k1, constant(0xBB67AE85))
    return [builder.or_(builder.shl(a, half), builder.and_(b, low)) for a, b in ((c0, c1), (c2, c3))]


@intrinsic
def philox(_: Any, counter: Any, key: Any) -> Any:
    """Return the 128 random bits for a counter of four words."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return cgutils.pack_array(builder, _rounds(builder, cgutils.unpack_tuple(builder, args[0]), args[1]))

    return types.UniTuple(types.uint64, 2)(types.UniTuple(types.int64, 4), types.int64), build


@intrinsic
def _fill(_: Any, counter: Any, key: Any, out: Any, n_steps: Any) -> Any:
    """Fill `out` from the SFC64 generators. Generator g is seeded from the counters g and g + `N_GENERATORS` on."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.VectorType(_WORD, N_GENERATORS)
        first, *rest, keys = (
            splat(builder, word, kind.count) for word in (*cgutils.unpack_tuple(builder, args[0]), args[1])
        )
        state = [
            cgutils.alloca_once_value(builder, word)
            for k in (0, kind.count)
            for word in _rounds(builder, [builder.add(first, kind(list(range(k, k + kind.count)))), *rest], keys)
        ]
        one, three, eleven, left, right = (kind([value] * kind.count) for value in (1, 3, 11, 24, 40))
        with cgutils.for_range(builder, args[3]) as loop:
            a, b, c, count = map(builder.load, state)
            bits = builder.add(builder.add(a, count), b)
            builder.store(bits, builder.gep(builder.bitcast(args[2], kind.as_pointer()), [loop.index]), align=8)
            rotated = builder.or_(builder.shl(c, left), builder.lshr(c, right))
            a, b = builder.xor(b, builder.lshr(b, eleven)), builder.add(c, builder.shl(c, three))
            for word, place in zip((a, b, builder.add(rotated, bits), builder.add(count, one)), state, strict=True):
                builder.store(word, place)

    return types.void(types.UniTuple(types.int64, 4), types.int64, out, types.int64), build


@inlined
def _counter(stream: Stream, particle: int, attempt: int) -> tuple[int, int, int, int]:
    _, row, sub_step, ordinal = stream
    return particle, row, (sub_step << ATTEMPT_BITS) | attempt, ordinal


@inlined
def uniform(bits: Bits) -> Floats:
    """Convert the top 52 bits to the midpoint of a cell of (0, 1), which is never 0 or 1."""
    return float_of((bits >> U(12)) | bits_of(1.0)) - (1.0 - 2.0**-53)


@routine
def one_uniform(stream: Stream) -> float:
    return uniform(philox(_counter(stream, 0, 0), stream[0])[0])


@routine
def fill_bits(out: Pointer, stream: Stream, first: int, attempt: int, n: int) -> None:
    """Write random bits for the block that begins at particle `first`. `out` needs room for whole lanes."""
    _fill(_counter(stream, first, attempt), stream[0], out, (n + LANES - 1) // LANES * (LANES // N_GENERATORS))


@routine
def fill_uniform(out: Pointer, stream: Stream, first: int, attempt: int, n: int) -> None:
    fill_bits(out, stream, first, attempt, n)
    for i in range(0, n, LANES):
        store(out, i, uniform(bits_of(load(out, i))))
