"""Elementary functions without branches, for a number or for lanes.

Numba has no vector mathematics of its own. Each function is within 4 ulp of NumPy's. `sine`, `arctan2` and
`hypot` hold on an ordinary range only; their loops pass any other argument to the C library. The loops work on whole
lanes, so their arrays need room for that.
"""

from __future__ import annotations

import math

import numpy as np

from smc.kernels.compiler import Pointer, inlined, routine
from smc.kernels.lanes import (
    LANES,
    Floats,
    bits_of,
    copysign,
    float_of,
    fma,
    largest_of,
    load,
    polynomial,
    rint,
    select,
    spread,
    sqrt,
    store,
)

U = np.uint64
TWO_PI = 2 * math.pi

# Coefficients, highest power first, after the leading terms that each formula adds exactly.
# A Chebyshev fit of (exp(r) - 1 - r) / r^2, for |r| <= log(2) / 2.
_EXP = (
    2.510038549551032e-08,
    2.7620088445409746e-07,
    2.7557268459997064e-06,
    2.4801521295954376e-05,
    0.00019841269863053618,
    0.0013888888917213717,
    0.008333333333330062,
    0.04166666666662413,
    0.16666666666666669,
    0.5000000000000001,
)
# A Chebyshev fit of (2 arctanh(s) / s - 2) / s^2 in s^2, for |s| <= 3 - 2 sqrt(2).
_ATANH = (
    0.14616449685043406,
    0.15331721600556042,
    0.18182889125261723,
    0.2222221113479508,
    0.28571428625975487,
    0.39999999999899505,
    0.666666666666667,
)
_SIN = tuple((-1) ** (k // 2) / math.factorial(k) for k in range(17, 1, -2))
_COS = tuple((-1) ** (k // 2) / math.factorial(k) for k in range(16, 0, -2))
# A Chebyshev fit of (arctan(t) / t - 1) / t^2 in t^2, for |t| <= tan(pi / 8).
_ATAN = (
    -0.019175404711104935,
    0.03923044778479309,
    -0.050854078345894844,
    0.05858140904866328,
    -0.06664510525508936,
    0.07692183125376892,
    -0.0909090457530649,
    0.11111111015187018,
    -0.14285714284665682,
    0.19999999999995516,
    -0.3333333333333333,
)

# Constants split into floats whose sum carries more digits than one float does.
_LN2, _LN2_REST = 0.6931471805599453, 2.3190468138462996e-17
_HALF_PI, _HALF_PI_REST, _HALF_PI_TAIL = 1.5707963267948966, 6.123233995736766e-17, -1.4973849048591698e-33
_ROUNDER = 1.5 * 2.0**52  # Adding this leaves the nearest integer in the low bits.
_BIASED = _ROUNDER + 1023  # Adding this leaves that integer there as a biased exponent.
_MODERATE = 700.0
_ROOT_HALF_BITS, _ONE_BITS = U(0x3FE6A09E667F3BCD), U(0x3FF0000000000000)


@inlined
def _power_of_two(shifted: Floats) -> Floats:
    """Return 2^k, given k + `_BIASED`."""
    return float_of(bits_of(shifted) << U(52))


@inlined
def _split_exponential(x: Floats) -> tuple[Floats, Floats]:
    """Return k + `_BIASED` and q, such that exp(x) = 2^k (1 + q)."""
    shifted = fma(x, 1 / _LN2, _BIASED)
    k = shifted - _BIASED
    r = fma(k, -_LN2_REST, fma(k, -_LN2, x))
    return shifted, fma(r * r, polynomial(_EXP, r), r)


@inlined
def _exp_of_moderate(x: Floats) -> Floats:
    shifted, q = _split_exponential(x)
    scale = _power_of_two(shifted)
    return fma(q, scale, scale)


@inlined
def exp(x: Floats) -> Floats:
    x = select(x < -746.0, -746.0, x)
    shifted, q = _split_exponential(select(x > 710.0, 710.0, x))
    half = fma(shifted - _BIASED, 0.5, _BIASED)  # Two factors can reach subnormals and overflow; one cannot.
    scale = _power_of_two(half)
    return fma(q, scale, scale) * _power_of_two(shifted - (half - _BIASED))


@inlined
def exp_of_nonpositive(x: Floats) -> Floats:
    """Return exp(x) for x <= 0, flushed to zero before the subnormal range, where arithmetic is slow."""
    return select(x > -_MODERATE, _exp_of_moderate(x), 0.0)


@inlined
def expm1(x: Floats) -> Floats:
    bounded = select(x < -40.0, -40.0, x)
    shifted, q = _split_exponential(select(bounded > 710.0, 710.0, bounded))
    half_scale = _power_of_two(shifted - 1.0)
    return select(abs(x) < 1e-17, x, 2.0 * fma(half_scale, q, half_scale - 0.5))


@inlined
def log_of_normal(x: Floats, shift: Floats) -> Floats:
    """Return log(x / 2^shift) for a positive, finite x that is not subnormal."""
    bits = bits_of(x) + (_ONE_BITS - _ROOT_HALF_BITS)
    exponent = float_of((bits >> U(52)) | bits_of(2.0**52)) - (2.0**52 + 1023 + shift)
    f = float_of((bits & U(2**52 - 1)) + _ROOT_HALF_BITS) - 1.0
    s = f / (2.0 + f)
    z = s * s
    return fma(exponent, _LN2, fma(s, fma(z, polynomial(_ATANH, z), -f), f))


@inlined
def log(x: Floats) -> Floats:
    tiny = x < 2.0**-1022
    value = log_of_normal(select(tiny, x * 2.0**54, x), select(tiny, 54.0, 0.0))
    value = select(x < math.inf, value, x)
    return select(x > 0.0, value, select(x == 0.0, -math.inf, math.nan))


@inlined
def log1p(x: Floats) -> Floats:
    u = 1.0 + x
    lost = select((u > 0.0) & (u < math.inf), (x - (u - 1.0)) / u, 0.0)
    return select(u == 1.0, x, log(u) + lost)


@inlined
def sine_and_cosine(r: Floats) -> tuple[Floats, Floats]:
    """Return sin(r) and cos(r), for |r| <= pi / 4."""
    z = r * r
    return fma(r * z, polynomial(_SIN, z), r), fma(z, polynomial(_COS, z), 1.0)


@inlined
def sine(x: Floats, quarter_turns: int) -> Floats:
    """Return sin(x + quarter_turns * pi / 2), for |x| < 1e9."""
    shifted = fma(x, 1 / _HALF_PI, _ROUNDER)
    k = shifted - _ROUNDER
    sin, cos = sine_and_cosine(fma(k, -_HALF_PI_TAIL, fma(k, -_HALF_PI_REST, fma(k, -_HALF_PI, x))))
    quadrant = bits_of(shifted) + U(quarter_turns)
    value = select((quadrant & U(1)) != U(0), cos, select(x == 0.0, x, sin))
    return float_of(bits_of(value) ^ ((quadrant & U(2)) << U(62)))


@inlined
def arctan2(y: Floats, x: Floats) -> Floats:
    steep = abs(y) > abs(x)
    low, high = select(steep, abs(x), abs(y)), select(steep, abs(y), abs(x))
    far = low > 0.41421356237309503 * high
    t = select(far, low - high, low) / select(far, low + high, high)
    z = t * t
    angle = fma(t * z, polynomial(_ATAN, z), t) + select(far, _HALF_PI_REST / 2, 0.0)
    angle += select(far, _HALF_PI / 2, 0.0)
    angle = select(steep, _HALF_PI - (angle - _HALF_PI_REST), angle)
    return copysign(select(x < 0.0, math.pi - (angle - 2 * _HALF_PI_REST), angle), y)


@inlined
def wrap(angle: Floats) -> Floats:
    """Return the equivalent angle in [-pi, pi]."""
    return angle - TWO_PI * rint(angle / TWO_PI)


@inlined
def larger(a: Floats, b: Floats) -> Floats:
    """Return the larger of two numbers, or `b` if either is NaN."""
    return select(a > b, a, b)


@inlined
def smaller(a: Floats, b: Floats) -> Floats:
    return select(a < b, a, b)


@routine
def exp_loop(out: Pointer, x: Pointer, n: int) -> None:
    """Apply the quick formula, then the general one if any argument needs it. They agree exactly where both hold."""
    most = spread(0.0)
    for i in range(0, n, LANES):
        most = larger(abs(load(x, i)), most)
        store(out, i, _exp_of_moderate(load(x, i)))
    for i in range(0, n if largest_of(most) > _MODERATE else 0, LANES):
        store(out, i, exp(load(x, i)))


@routine
def log_loop(out: Pointer, x: Pointer, n: int) -> None:
    least, most = spread(1.0), spread(1.0)
    for i in range(0, n, LANES):
        least = smaller(load(x, i), least)
        most = larger(smaller(load(x, i), math.inf), most)  # NaN counts as infinite.
        store(out, i, log_of_normal(load(x, i), 0.0))
    for i in range(0, 0 if -largest_of(-least) >= 2.0**-1022 and largest_of(most) < math.inf else n, LANES):
        store(out, i, log(load(x, i)))


@routine
def sine_loop(out: Pointer, x: Pointer, quarter_turns: int, n: int) -> None:
    most = spread(0.0)
    for i in range(0, n, LANES):
        most = larger(abs(load(x, i)), most)
        store(out, i, sine(load(x, i), quarter_turns))
    for i in range(n if largest_of(most) >= 1e9 else 0):
        if abs(x[i]) >= 1e9:
            out[i] = math.cos(x[i]) if quarter_turns else math.sin(x[i])


@inlined
def _ordinary(least: float, most: float) -> bool:
    return least > 1e-150 and most < 1e150


@routine
def arctan2_loop(out: Pointer, y: Pointer, x: Pointer, n: int) -> None:
    least, most = spread(1.0), spread(1.0)
    for i in range(0, n, LANES):
        size = abs(load(x, i)) + abs(load(y, i))
        least, most = smaller(size, least), larger(size, most)
        store(out, i, arctan2(load(y, i), load(x, i)))
    for i in range(0 if _ordinary(-largest_of(-least), largest_of(most)) else n):
        if not _ordinary(abs(x[i]) + abs(y[i]), abs(x[i]) + abs(y[i])):
            out[i] = math.atan2(y[i], x[i])


@routine
def hypot_loop(out: Pointer, x: Pointer, y: Pointer, n: int) -> None:
    least, most = spread(1.0), spread(1.0)
    for i in range(0, n, LANES):
        length = sqrt(fma(load(x, i), load(x, i), load(y, i) * load(y, i)))
        least = smaller(length, least)
        most = larger(smaller(length, math.inf), most)  # NaN counts as infinite.
        store(out, i, length)
    for i in range(0 if _ordinary(-largest_of(-least), largest_of(most)) else n):
        if not _ordinary(out[i], out[i]):
            out[i] = math.hypot(x[i], y[i])
