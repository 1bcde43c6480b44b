"""The Philox4x32-10 counter-based generator (Salmon, Moraes, Dror and Shaw, 2011), and its plain draws.

A draw is a pure function of the run's key and of its place in the model, so threads, chunks and restarts cannot
change it. The counter's words are the particle, the row, the sub-step with the rejection attempt, and the
draw's ordinal in the model.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from smc.kernels.compiler import Pointer, inlined, routine
from smc.kernels.elementary import log_of_normal, sine_and_cosine
from smc.kernels.intrinsics import at, bits_of, float_of, intrinsic, select, splat

U = np.uint64
Stream = tuple[int, int, int, int]  # key, row, sub-step, ordinal

ATTEMPT_BITS = 8
RESAMPLING_ORDINAL = 2**32 - 1
LANES = 8  # counters in flight at once: the rounds of one alone would leave the multipliers idle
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
    """The 128 bits for a counter of four words."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return cgutils.pack_array(builder, _rounds(builder, cgutils.unpack_tuple(builder, args[0]), args[1]))

    return types.UniTuple(types.uint64, 2)(types.UniTuple(types.int64, 4), types.int64), build


@intrinsic
def _philox_lanes(_: Any, counter: Any, key: Any, left: Any, right: Any) -> Any:
    """Store the bits for `LANES` counters, whose first words count up."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.VectorType(_WORD, LANES)
        *words, keys = (splat(builder, word, kind) for word in (*cgutils.unpack_tuple(builder, args[0]), args[1]))
        words[0] = builder.add(words[0], kind(list(range(LANES))))
        for bits, pointer in zip(_rounds(builder, words, keys), args[2:], strict=True):
            builder.store(bits, builder.bitcast(pointer, kind.as_pointer()), align=8)

    return types.void(types.UniTuple(types.int64, 4), types.int64, left, right), build


@inlined
def _counter(stream: Stream, particle: int, attempt: int) -> tuple[int, int, int, int]:
    _, row, sub_step, ordinal = stream
    return particle, row, (sub_step << ATTEMPT_BITS) | attempt, ordinal


@inlined
def random_bits(stream: Stream, particle: int, attempt: int) -> tuple[U, U]:
    return philox(_counter(stream, particle, attempt), stream[0])


@inlined
def uniform(bits: U) -> float:
    """The top 52 bits as the midpoint of a cell of (0, 1), so never 0 or 1."""
    return float_of((bits >> U(12)) | bits_of(1.0)) - (1.0 - 2.0**-53)


@inlined
def _radius(bits: U) -> float:
    return math.sqrt(-2.0 * log_of_normal(uniform(bits), 0.0))


@inlined
def _on_circle(radius: float, bits: U) -> tuple[float, float]:
    """A uniform point: the top bits place it on a quarter turn, and the two lowest choose the quarter."""
    sin, cos = sine_and_cosine((uniform(bits) - 0.5) * (math.pi / 2))
    swap = (bits & U(1)) != U(0)
    radius = float_of(bits_of(radius) ^ ((bits & U(2)) << U(62)))
    return radius * select(swap, sin, cos), radius * select(swap, cos, sin)


@inlined
def normal(first_bits: U, second_bits: U) -> float:
    """One standard normal draw, by Box and Muller's transform."""
    return _on_circle(_radius(first_bits), second_bits)[0]


@routine
def _fill_bits(out: Pointer, stream: Stream, first: int, n: int) -> int:
    """Fill two halves, a counter serving one place in each. Returns their length, a multiple of `LANES`."""
    half = -(-n // (2 * LANES)) * LANES
    for i in range(0, half, LANES):
        _philox_lanes(_counter(stream, first + i, 0), stream[0], at(out, i), at(out, half + i))
    return half


@routine
def fill_uniform(out: Pointer, stream: Stream, first: int, n: int) -> None:
    """Draws for particles `first` onwards. `out` needs room for `n` rounded up to a multiple of ``2 * LANES``."""
    for i in range(2 * _fill_bits(out, stream, first, n)):
        out[i] = uniform(bits_of(out[i]))


@routine
def fill_normal(out: Pointer, stream: Stream, first: int, n: int) -> None:
    """As `fill_uniform`. Three short loops overlap in the processor better than one long one."""
    half = _fill_bits(out, stream, first, n)
    second = at(out, half)
    for i in range(half):
        out[i] = _radius(bits_of(out[i]))
    for i in range(half):
        out[i], second[i] = _on_circle(out[i], bits_of(second[i]))
