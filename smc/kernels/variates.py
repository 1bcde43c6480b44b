"""Samplers that reject or search, one particle at a time.

Every rejection step here accepts more than half the time, so the attempts that a counter can number are all
spent with a chance below 2^-128. The NaN returned then, like that for a NaN parameter, is caught as a bad state.
"""

from __future__ import annotations

import math

from smc.kernels.compiler import routine
from smc.kernels.philox import ATTEMPT_BITS, Stream, normal, random_bits, uniform

_ATTEMPTS = 2**ATTEMPT_BITS
_SEARCH_BELOW = 16.0  # means under this are quicker by inversion; the rejection methods need at least 10


@routine
def _uniforms(stream: Stream, particle: int, attempt: int) -> tuple[float, float]:
    a, b = random_bits(stream, particle, attempt)
    return uniform(a), uniform(b)


@routine
def _log_poisson(k: float, mean: float) -> float:
    """The Poisson log-probability, in a form that does not cancel for huge means."""
    if k < 16.0:
        return k * math.log(mean) - mean - math.lgamma(k + 1.0)
    z = 1.0 / (k * k)
    stirling = (1 / 12 - (1 / 360 - (1 / 1260 - z / 1680) * z) * z) / k
    return (k - mean) - k * math.log1p((k - mean) / mean) - 0.5 * math.log(2 * math.pi * k) - stirling


@routine
def gamma(shape: float, stream: Stream, particle: int) -> float:
    """Marsaglia and Tsang (2000). A shape under 1 is raised by 1, and the draw scaled by u^(1 / shape)."""
    d = (shape + 1.0 if shape < 1.0 else shape) - 1 / 3
    c = 1.0 / math.sqrt(9.0 * d)
    for attempt in range(0, _ATTEMPTS, 2):
        a, b = random_bits(stream, particle, attempt)
        z = normal(a, b)
        u, boost = _uniforms(stream, particle, attempt + 1)
        w = c * z
        if w <= -1.0:
            continue
        excess = w * (3.0 + w * (3.0 + w))  # (1 + w)^3 - 1
        if u < 1.0 - 0.0331 * (z * z) * (z * z) or math.log(u) < 0.5 * z * z + d * (3.0 * math.log1p(w) - excess):
            draw = d * (1.0 + w) * (1.0 + w) * (1.0 + w)
            return draw * math.exp(math.log(boost) / shape) if shape < 1.0 else draw
    return math.nan


@routine
def _search(u: float, mass: float, rate: float, decay: float) -> float:
    """Invert a law with P(0) = mass and P(k) / P(k - 1) = rate / k - decay. NaN if rounding leaves `u` over."""
    k = 0.0
    while u > mass:
        u -= mass
        k += 1.0
        mass *= rate / k - decay
        if mass <= 0.0:
            return math.nan
    return k


@routine
def poisson(mean: float, stream: Stream, particle: int) -> float:
    """Inversion for small means, and Hörmann's (1993) transformed rejection, PTRS, for the rest."""
    for attempt in range(_ATTEMPTS):
        u, v = _uniforms(stream, particle, attempt)
        if mean < _SEARCH_BELOW:
            k = _search(u, math.exp(-mean), mean, 0.0)
            if k >= 0.0:
                return k
            continue
        b = 0.931 + 2.53 * math.sqrt(mean)
        a = -0.059 + 0.02483 * b
        edge = 0.5 - abs(u - 0.5)
        k = ((2.0 * a / edge + b) * (u - 0.5) + mean + 0.43) // 1.0
        if edge >= 0.07 and v <= 0.9277 - 3.6224 / (b - 2.0):
            return k
        height = v * (1.1239 + 1.1328 / (b - 3.4)) / (a / (edge * edge) + b)
        if k >= 0.0 and math.log(height) <= _log_poisson(k, mean):
            return k
    return math.nan


@routine
def _binomial_of_rarer(n: float, p: float, stream: Stream, particle: int) -> float:
    """For p <= 1/2: inversion for small means, and Hörmann's (1993) BTRS for the rest."""
    mean = n * p
    if mean == 0.0:
        return 0.0
    for attempt in range(_ATTEMPTS):
        u, v = _uniforms(stream, particle, attempt)
        if mean < _SEARCH_BELOW:
            odds = p / (1.0 - p)
            k = _search(u, math.exp(n * math.log1p(-p)), (n + 1.0) * odds, odds)
            if k <= n:
                return k
            continue
        spread = math.sqrt(mean * (1.0 - p))
        b = 1.15 + 2.53 * spread
        a = -0.0873 + 0.0248 * b + 0.01 * p
        edge = 0.5 - abs(u - 0.5)
        k = ((2.0 * a / edge + b) * (u - 0.5) + mean + 0.5) // 1.0
        if k < 0.0 or k > n:
            continue
        if edge >= 0.07 and v <= 0.92 - 4.2 / b:
            return k
        # A binomial probability is proportional to the product of two Poisson ones.
        mode = ((n + 1.0) * p) // 1.0
        log_ratio = _log_poisson(k, mean) - _log_poisson(mode, mean)
        log_ratio += _log_poisson(n - k, n - mean) - _log_poisson(n - mode, n - mean)
        if math.log(v * (2.83 + 5.1 / b) * spread / (a / (edge * edge) + b)) <= log_ratio:
            return k
    return math.nan


@routine
def binomial(n: float, p: float, stream: Stream, particle: int) -> float:
    count = _binomial_of_rarer(n, 1.0 - p if p > 0.5 else p, stream, particle)
    return n - count if p > 0.5 else count


@routine
def von_mises(kappa: float, stream: Stream, particle: int) -> float:
    """Rejection from a wrapped Cauchy law (Best and Fisher, 1979), in half-angles so that no kappa cancels."""
    root = math.hypot(1.0, 2.0 * kappa)
    reach = 0.5 * (1.0 + 1.0 / (root + 2.0 * kappa))  # their kappa (r - 1), where r = (1 + root) / (2 kappa)
    narrowing = math.sqrt(reach / (reach + 2.0 * kappa))
    for attempt in range(_ATTEMPTS):
        u, v = _uniforms(stream, particle, attempt)
        t = narrowing * math.tan(math.pi * (u - 0.5))
        c = reach + 2.0 * kappa * t * t / (1.0 + t * t)
        if v <= c * math.exp(1.0 - c):
            return 2.0 * math.atan(t)
    return math.nan
