"""Elementary functions without branches, so that loops over them vectorise.

Numba has no vector mathematics of its own. Each function is within 4 ulp of NumPy's. `sine`, `arctan2` and
`hypot` hold on an ordinary range only; their loops pass any other argument to the C library.
"""

from __future__ import annotations

import math

import numpy as np

from smc.kernels.compiler import Pointer, inlined, routine
from smc.kernels.intrinsics import bits_of, float_of, fma, polynomial, select

U = np.uint64
TWO_PI = 2 * math.pi

# Taylor coefficients, highest power first, after the leading terms that each formula adds exactly.
_EXP = tuple(1 / math.factorial(k) for k in range(13, 1, -1))
_ATANH = tuple(2 / k for k in range(21, 1, -2))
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
_ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest integer in the low bits
_ROOT_HALF_BITS, _ONE_BITS = U(0x3FE6A09E667F3BCD), U(0x3FF0000000000000)


@inlined
def _power_of_two(k: float) -> float:
    return float_of(bits_of(k + (_ROUNDER + 1023)) << U(52))


@inlined
def _split_exponential(x: float) -> tuple[float, float]:
    """The k and q for which exp(x) = 2^k (1 + q)."""
    k = fma(x, 1 / _LN2, _ROUNDER) - _ROUNDER
    r = fma(k, -_LN2_REST, fma(k, -_LN2, x))
    return k, fma(r * r, polynomial(_EXP, r), r)


@inlined
def exp(x: float) -> float:
    x = select(x < -746.0, -746.0, x)
    k, q = _split_exponential(select(x > 710.0, 710.0, x))
    half = fma(k, 0.5, _ROUNDER) - _ROUNDER  # two factors reach subnormals and overflow as one cannot
    scale = _power_of_two(half)
    return fma(q, scale, scale) * _power_of_two(k - half)


@inlined
def exp_of_nonpositive(x: float) -> float:
    """exp(x) for x <= 0, flushed to zero before the subnormal range, where arithmetic is slow."""
    k, q = _split_exponential(x)
    scale = _power_of_two(k)
    return select(x > -700.0, fma(q, scale, scale), 0.0)


@inlined
def expm1(x: float) -> float:
    bounded = select(x < -40.0, -40.0, x)
    k, q = _split_exponential(select(bounded > 710.0, 710.0, bounded))
    half_scale = _power_of_two(k - 1.0)
    return select(abs(x) < 1e-17, x, 2.0 * fma(half_scale, q, half_scale - 0.5))


@inlined
def log_of_normal(x: float, shift: float) -> float:
    """log(x / 2^shift) for a positive, finite x that is not subnormal."""
    bits = bits_of(x) + (_ONE_BITS - _ROOT_HALF_BITS)
    exponent = float_of((bits >> U(52)) | bits_of(2.0**52)) - (2.0**52 + 1023 + shift)
    f = float_of((bits & U(2**52 - 1)) + _ROOT_HALF_BITS) - 1.0
    s = f / (2.0 + f)
    z = s * s
    return fma(exponent, _LN2, fma(s, fma(z, polynomial(_ATANH, z), -f), f))


@inlined
def log(x: float) -> float:
    tiny = x < 2.0**-1022
    value = log_of_normal(select(tiny, x * 2.0**54, x), select(tiny, 54.0, 0.0))
    value = select(x < math.inf, value, x)
    return select(x > 0.0, value, select(x == 0.0, -math.inf, math.nan))


@inlined
def log1p(x: float) -> float:
    u = 1.0 + x
    lost = select((u > 0.0) & (u < math.inf), (x - (u - 1.0)) / u, 0.0)
    return select(u == 1.0, x, log(u) + lost)


@inlined
def sine_and_cosine(r: float) -> tuple[float, float]:
    """Both, for |r| <= pi / 4."""
    z = r * r
    return fma(r * z, polynomial(_SIN, z), r), fma(z, polynomial(_COS, z), 1.0)


@inlined
def sine(x: float, quarter_turns: int) -> float:
    """sin(x + quarter_turns * pi / 2), for |x| < 1e9."""
    shifted = fma(x, 1 / _HALF_PI, _ROUNDER)
    k = shifted - _ROUNDER
    sin, cos = sine_and_cosine(fma(k, -_HALF_PI_TAIL, fma(k, -_HALF_PI_REST, fma(k, -_HALF_PI, x))))
    quadrant = bits_of(shifted) + U(quarter_turns)
    value = select((quadrant & U(1)) != U(0), cos, select(x == 0.0, x, sin))
    return float_of(bits_of(value) ^ ((quadrant & U(2)) << U(62)))


@inlined
def _arctan2(y: float, x: float) -> float:
    steep = abs(y) > abs(x)
    low, high = select(steep, abs(x), abs(y)), select(steep, abs(y), abs(x))
    far = low > 0.41421356237309503 * high
    t = select(far, low - high, low) / select(far, low + high, high)
    z = t * t
    angle = fma(t * z, polynomial(_ATAN, z), t) + select(far, _HALF_PI_REST / 2, 0.0)
    angle += select(far, _HALF_PI / 2, 0.0)
    angle = select(steep, _HALF_PI - (angle - _HALF_PI_REST), angle)
    return math.copysign(select(x < 0.0, math.pi - (angle - 2 * _HALF_PI_REST), angle), y)


@inlined
def _ordinary(size: float) -> bool:
    return (size > 1e-150) & (size < 1e150)


@inlined
def wrap(angle: float) -> float:
    """The same direction in [-pi, pi]."""
    return angle - TWO_PI * np.rint(angle / TWO_PI)


@routine
def sine_loop(out: Pointer, x: Pointer, quarter_turns: int, n: int) -> None:
    unusual = 0
    for i in range(n):
        unusual += abs(x[i]) >= 1e9
        out[i] = sine(x[i], quarter_turns)
    for i in range(n if unusual else 0):
        if abs(x[i]) >= 1e9:
            out[i] = math.cos(x[i]) if quarter_turns else math.sin(x[i])


@routine
def arctan2_loop(out: Pointer, y: Pointer, x: Pointer, n: int) -> None:
    usual = 0
    for i in range(n):
        usual += _ordinary(abs(x[i]) + abs(y[i]))
        out[i] = _arctan2(y[i], x[i])
    for i in range(n if usual < n else 0):
        if not _ordinary(abs(x[i]) + abs(y[i])):
            out[i] = math.atan2(y[i], x[i])


@routine
def hypot_loop(out: Pointer, x: Pointer, y: Pointer, n: int) -> None:
    usual = 0
    for i in range(n):
        length = math.sqrt(fma(x[i], x[i], y[i] * y[i]))
        usual += _ordinary(length)
        out[i] = length
    for i in range(n if usual < n else 0):
        if not _ordinary(out[i]):
            out[i] = math.hypot(x[i], y[i])
