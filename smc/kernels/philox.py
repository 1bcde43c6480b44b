"""The Philox4x32-10 counter-based generator (Salmon, Moraes, Dror and Shaw, 2011), and its plain draws.

A draw is a pure function of the run's key and of its place in the model, so threads, chunks and restarts cannot
change it. The counter's words are the particle, the row, the sub-step with the rejection attempt, and the
draw's ordinal in the model.
"""

from __future__ import annotations

import math

import numpy as np

from smc.kernels.compiler import Pointer, inlined, routine
from smc.kernels.elementary import log_of_normal, sine_and_cosine
from smc.kernels.intrinsics import at, bits_of, float_of, select

U = np.uint64
Stream = tuple[int, int, int, int]  # key, row, sub-step, ordinal

ATTEMPT_BITS = 8
MAX_SUB_STEPS = 2 ** (32 - ATTEMPT_BITS) - 1
RESAMPLING_ORDINAL = 2**32 - 1
_LOW = U(0xFFFFFFFF)


@inlined
def philox(c0: U, c1: U, c2: U, c3: U, key: U) -> tuple[U, U]:
    """Four 32-bit words, returned in pairs. They sit in 64-bit lanes whose upper halves are ignored."""
    k0, k1 = key, key >> U(32)
    for _ in range(10):
        p0, p1 = U(0xD2511F53) * (c0 & _LOW), U(0xCD9E8D57) * (c2 & _LOW)
        c0, c1, c2, c3 = (p1 >> U(32)) ^ c1 ^ k0, p1, (p0 >> U(32)) ^ c3 ^ k1, p0
        k0, k1 = k0 + U(0x9E3779B9), k1 + U(0xBB67AE85)
    return (c0 << U(32)) | (c1 & _LOW), (c2 << U(32)) | (c3 & _LOW)


@inlined
def random_bits(stream: Stream, particle: int, attempt: int) -> tuple[U, U]:
    key, row, sub_step, ordinal = stream
    return philox(U(particle), U(row), U((sub_step << ATTEMPT_BITS) | attempt), U(ordinal), U(key))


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
def _fill_bits(left: Pointer, right: Pointer, stream: Stream, first: int, n: int) -> None:
    for i in range(n):
        a, b = random_bits(stream, first + i, 0)
        left[i], right[i] = float_of(a), float_of(b)


@routine
def fill_uniform(out: Pointer, stream: Stream, first: int, n: int) -> None:
    """Draws for particles `first` onwards. One counter serves two, so an odd `n` writes one spare."""
    half = (n + 1) // 2
    _fill_bits(out, at(out, half), stream, first, half)
    for i in range(2 * half):
        out[i] = uniform(bits_of(out[i]))


@routine
def fill_normal(out: Pointer, stream: Stream, first: int, n: int) -> None:
    """As `fill_uniform`. Three short loops overlap in the processor better than one long one."""
    half = (n + 1) // 2
    second = at(out, half)
    _fill_bits(out, second, stream, first, half)
    for i in range(half):
        out[i] = _radius(bits_of(out[i]))
    for i in range(half):
        out[i], second[i] = _on_circle(out[i], bits_of(second[i]))
