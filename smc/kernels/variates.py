"""Samplers that reject or search, for a block of particles at a time.

Each method is a trial: a formula of the parameters and two random numbers, which gives a draw or NaN. All lanes take
it together, and those that fail are packed up to try again. The first round applies only the quick test of acceptance,
and the second the full one, to the same numbers. A trial succeeds at least 65% of the time, so all rounds are spent
with a chance below 2^-90. The NaN left then is caught as a bad state.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from smc.kernels.compiler import Kernel, Pointer, callback, inlined, routine
from smc.kernels.elementary import arctan2, exp, log, log1p, sine, smaller
from smc.kernels.intrinsics import at, lowest_bit, on_stack
from smc.kernels.lanes import (
    LANES,
    Floats,
    flags_of,
    floor,
    fma,
    load,
    load_up_to,
    polynomial,
    select,
    spread,
    sqrt,
    store,
)
from smc.kernels.philox import ATTEMPT_BITS, Stream, fill_uniform
from smc.kernels.weights import BLOCK
from smc.kernels.ziggurat import fill_normal

_ROUNDS = 2**ATTEMPT_BITS // 4  # A round uses two attempt numbers for each of a distribution's two methods.
_SEARCH_BELOW, _LONGEST_SEARCH = 48.0, 256  # Inversion is quicker than rejection for means below the first.
_STIRLING = (-1 / 1680, 1 / 1260, -1 / 360, 1 / 12)
_ROOM = BLOCK + LANES
_floats, _places = on_stack(types.float64, 5 * _ROOM), on_stack(types.int64, BLOCK)


def _sampler(trial: Callable[..., Floats], method: int = 0, fill_first: Any = fill_uniform) -> Any:
    """Make a routine that repeats a trial until it has a draw for each particle whose `out` is marked `wanted`."""

    @routine
    def draw(out: Pointer, wanted: float, p: Pointer, q: Pointer, stream: Stream, first: int, n: int) -> None:
        a, places = _floats(), _places()
        n_pending = np.int64(0)
        b, u, v, drawn = at(a, _ROOM), at(a, 2 * _ROOM), at(a, 3 * _ROOM), at(a, 4 * _ROOM)
        for i in range(n):
            places[n_pending], a[n_pending], b[n_pending] = i, p[i], q[i]
            n_pending += out[i] == wanted
        for round_ in range(_ROUNDS):
            if n_pending == 0:
                return
            if round_ != 1:
                fill_first(u, stream, first, 4 * round_ + 2 * method, n_pending)
                fill_uniform(v, stream, first, 4 * round_ + 2 * method + 1, n_pending)
            for values in (a, b, u, v):  # Spare lanes repeat the first, so that they prolong no search.
                store(values, n_pending, spread(values[0]))
            for i in range(0, n_pending, LANES):
                store(drawn, i, trial(load(a, i), load(b, i), load(u, i), load(v, i), round_ > 0))
            n_failed = np.int64(0)
            for i in range(n_pending):
                out[places[i]] = drawn[i]
            for i in range(0, n_pending, LANES):
                draws = load_up_to(drawn, i, n_pending, 0.0)
                failed = flags_of(draws != draws)
                while failed:
                    k = i + lowest_bit(failed)
                    failed &= failed - 1
                    places[n_failed] = places[k]
                    a[n_failed], b[n_failed], u[n_failed], v[n_failed] = a[k], b[k], u[k], v[k]
                    n_failed += 1
            n_pending = n_failed

    return draw


# Marks in `out`, which no draw equals, for the particles that await each method.
_SEARCH, _REJECT = -10.0, -20.0


@inlined
def _search(u: Floats, mass: Floats, rate: Floats, decay: Floats) -> Floats:
    """Draw by inversion, where P(0) = mass and P(k) / P(k - 1) = rate / k - decay. It gives NaN if no k reaches u."""
    count = spread(0.0)
    u = u - mass
    for first in range(1, _LONGEST_SEARCH, 4):
        if not flags_of(u > 0.0):
            break
        for k in range(4):
            count += select(u > 0.0, 1.0, 0.0)
            mass *= fma(rate, 1.0 / (first + k), -decay)
            u -= mass
    return select(u > 0.0, math.nan, count)


@routine
def _log_poisson(k: Floats, mean: Floats) -> Floats:
    """Return the Poisson log-probability plus log(2 pi mean) / 2, in a form that does not cancel for huge means.

    Stirling's series is exact to rounding but for k < 16, which these means give with a chance below 1e-7.
    """
    inverse = 1.0 / (k + 1.0)
    excess = (k - mean) + 1.0
    return excess - (k + 0.5) * log1p(excess / mean) - inverse * polynomial(_STIRLING, inverse * inverse)


@inlined
def _poisson_by_search(mean: Floats, _: Floats, u: Floats, v: Floats, fully: bool) -> Floats:
    return _search(u, exp(-mean), mean, spread(0.0))


@inlined
def _poisson_by_rejection(mean: Floats, _: Floats, u: Floats, v: Floats, fully: bool) -> Floats:
    """Make one trial of Hörmann's (1993) transformed rejection, PTRS."""
    b = 0.931 + 2.53 * sqrt(mean)
    a = -0.059 + 0.02483 * b
    edge = 0.5 - abs(u - 0.5)
    k = floor((2.0 * a / edge + b) * (u - 0.5) + mean + 0.43)
    if not fully:
        return select((edge >= 0.07) & ((0.9277 - v) * (b - 2.0) >= 3.6224), k, math.nan)
    height = v * (1.1239 + 1.1328 / (b - 3.4)) / (a / (edge * edge) + b) * sqrt(math.tau * mean)
    return select((k >= 0.0) & (log(height) <= _log_poisson(k, mean)), k, math.nan)


@inlined
def _binomial_by_search(n: Floats, p: Floats, u: Floats, v: Floats, fully: bool) -> Floats:
    rarer = smaller(p, 1.0 - p)
    odds = rarer / (1.0 - rarer)
    k = _search(u, exp(n * log1p(-rarer)), (n + 1.0) * odds, odds)
    return select(k <= n, select(p > 0.5, n - k, k), math.nan)


@inlined
def _binomial_by_rejection(n: Floats, p: Floats, u: Floats, v: Floats, fully: bool) -> Floats:
    """Make one trial of Hörmann's (1993) transformed rejection, BTRS."""
    rarer = smaller(p, 1.0 - p)
    mean = n * rarer
    std = sqrt(mean * (1.0 - rarer))
    b = 1.15 + 2.53 * std
    a = -0.0873 + 0.0248 * b + 0.01 * rarer
    edge = 0.5 - abs(u - 0.5)
    k = floor((2.0 * a / edge + b) * (u - 0.5) + mean + 0.5)
    draw = select((k >= 0.0) & (k <= n), select(p > 0.5, n - k, k), math.nan)
    if not fully:
        return select((edge >= 0.07) & ((0.92 - v) * b >= 4.2), draw, math.nan)
    # A binomial probability is proportional to the product of two Poisson ones.
    mode = floor((n + 1.0) * rarer)
    log_ratio = _log_poisson(k, mean) - _log_poisson(mode, mean)
    log_ratio += _log_poisson(n - k, n - mean) - _log_poisson(n - mode, n - mean)
    return select(log(v * (2.83 + 5.1 / b) * std / (a / (edge * edge) + b)) <= log_ratio, draw, math.nan)


@inlined
def _gamma_of_one_or_more(shape: Floats, _: Floats, z: Floats, u: Floats, fully: bool) -> Floats:
    """Make one trial of Marsaglia and Tsang's (2000) method. A shape under 1 is raised by 1."""
    d = select(shape < 1.0, shape + 1.0, shape) - 1 / 3
    w = z / sqrt(9.0 * d)
    draw = select(w > -1.0, d * (1.0 + w) * (1.0 + w) * (1.0 + w), math.nan)
    if not fully:
        return select(u < 1.0 - 0.0331 * (z * z) * (z * z), draw, math.nan)
    excess = w * (3.0 + w * (3.0 + w))  # (1 + w)^3 - 1
    return select(log(u) < 0.5 * z * z + d * (3.0 * log1p(w) - excess), draw, math.nan)


@inlined
def _von_mises(kappa: Floats, _: Floats, u: Floats, v: Floats, fully: bool) -> Floats:
    """Make one trial of Best and Fisher's (1979) wrapped Cauchy rejection, in half-angles to avoid cancellation."""
    root = sqrt(1.0 + 4.0 * kappa * kappa)
    reach = 0.5 * (1.0 + 1.0 / (root + 2.0 * kappa))  # their kappa (r - 1), where r = (1 + root) / (2 kappa)
    y, x = sqrt(reach / (reach + 2.0 * kappa)) * sine(math.pi * (u - 0.5), 0), sine(math.pi * (u - 0.5), 1)
    c = reach + 2.0 * kappa * y * y / (x * x + y * y)
    return select(v <= c * exp(1.0 - c), 2.0 * arctan2(y, x), math.nan)


_search_poisson, _reject_poisson = _sampler(_poisson_by_search), _sampler(_poisson_by_rejection, 1)
_search_binomial, _reject_binomial = _sampler(_binomial_by_search), _sampler(_binomial_by_rejection, 1)
_reject_gamma, _reject_von_mises = _sampler(_gamma_of_one_or_more, 0, fill_normal), _sampler(_von_mises)


def _sampler_callback(function: Callable[..., int]) -> Kernel:
    """Compile a sampler when a model first needs it. It takes the output, two parameters, a `Stream` and the block."""
    return callback(types.int64(*[types.CPointer(types.float64)] * 3, *[types.int64] * 6))(function)


@_sampler_callback
def poisson(
    out: Pointer, mean: Pointer, _: Pointer, key: int, row: int, step: int, ordinal: int, first: int, n: int
) -> int:
    for i in range(0, n, LANES):
        store(out, i, select(load(mean, i) < _SEARCH_BELOW, _SEARCH, _REJECT))
    _search_poisson(out, _SEARCH, mean, mean, (key, row, step, ordinal), first, n)
    _reject_poisson(out, _REJECT, mean, mean, (key, row, step, ordinal), first, n)
    return 0


@_sampler_callback
def binomial(
    out: Pointer, trials: Pointer, p: Pointer, key: int, row: int, step: int, ordinal: int, first: int, n: int
) -> int:
    for i in range(0, n, LANES):
        mean = load(trials, i) * smaller(load(p, i), 1.0 - load(p, i))
        store(out, i, select(mean < _SEARCH_BELOW, _SEARCH, _REJECT))
    _search_binomial(out, _SEARCH, trials, p, (key, row, step, ordinal), first, n)
    _reject_binomial(out, _REJECT, trials, p, (key, row, step, ordinal), first, n)
    return 0


@_sampler_callback
def gamma(
    out: Pointer, shape: Pointer, _: Pointer, key: int, row: int, step: int, ordinal: int, first: int, n: int
) -> int:
    """Draw gamma variates. For a shape under 1, a draw for shape + 1 is scaled by u^(1 / shape)."""
    u = _floats()
    small = 0
    for i in range(0, n, LANES):
        store(out, i, spread(_REJECT))
        small |= flags_of(load(shape, i) < 1.0)
    _reject_gamma(out, _REJECT, shape, shape, (key, row, step, ordinal), first, n)
    if small:
        fill_uniform(u, (key, row, step, ordinal), first, np.int64(2), n)
        for i in range(0, n, LANES):
            store(out, i, load(out, i) * select(load(shape, i) < 1.0, exp(log(load(u, i)) / load(shape, i)), 1.0))
    return 0


@_sampler_callback
def von_mises(
    out: Pointer, kappa: Pointer, _: Pointer, key: int, row: int, step: int, ordinal: int, first: int, n: int
) -> int:
    for i in range(0, n, LANES):
        store(out, i, spread(_REJECT))
    _reject_von_mises(out, _REJECT, kappa, kappa, (key, row, step, ordinal), first, n)
    return 0


SAMPLERS = {"gamma": gamma, "poisson": poisson, "binomial": binomial, "von_mises": von_mises}
