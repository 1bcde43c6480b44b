"""Numerical helpers that several distributions share."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np
from scipy.special import gammaln

from smc.angles import wrap
from smc.typing import Array

LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


def log_rising(a: Array, step: Array) -> Array:
    """Return ``log(Gamma(a + step) / Gamma(a))``, by Stirling's series where a is so large that the logs cancel."""
    b = a + step
    series = (a - 0.5) * np.log1p(step / a) + step * (np.log(b) - 1) - step / a / b / 12
    return np.where(a > 1e4, series, gammaln(b) - gammaln(a))


def log_beta(a: Array, b: Array) -> Array:
    smaller = np.minimum(a, b)
    return gammaln(smaller) - log_rising(np.maximum(a, b), smaller)


def log_sum_exp(terms: list[Array]) -> Array:
    largest = functools.reduce(np.maximum, terms)
    shift = np.where(np.isfinite(largest), largest, 0.0)
    return shift + np.log(sum(np.exp(term - shift) for term in terms))


def wrapped_normal_logpdf(deviation: Array, scale: Array) -> Array:
    """Return the log of a normal density summed over every turn, at a deviation from its mean."""
    # The sum over windings converges fast for a small scale, and its Fourier series for a large one.
    deviation = wrap(deviation)
    variance = scale**2
    windings = sum(np.exp(-math.tau * k * (deviation + math.pi * k) / variance) for k in (-2, -1, 1, 2))
    narrow = np.log1p(windings) - deviation**2 / (2 * variance) - (np.log(scale) + LOG_ROOT_TWO_PI)
    waves = sum(2 * np.exp(-k * k * variance / 2) * np.cos(k * deviation) for k in (1, 2, 3))
    return np.where(scale < 2, narrow, np.log1p(waves) - math.log(math.tau))


def integrate(function: Callable[[Array], Array], low: Array, high: Array, shape: tuple[int, ...]) -> Array:
    """Integrate a smooth function by Gauss-Legendre quadrature. Its values must broadcast with `shape`."""
    nodes, weights = _legendre()
    ndim = len(np.broadcast_shapes(shape, np.shape(low), np.shape(high)))
    points = low + (high - low) * (nodes.reshape(-1, *[1] * ndim) + 1) / 2
    return np.tensordot(weights, function(points), axes=1) * (high - low) / 2


@functools.cache
def _legendre() -> tuple[np.ndarray, np.ndarray]:
    return np.polynomial.legendre.leggauss(96)


def invert(cdf: Callable[[Array], Array], q: Array, shape: tuple[int, ...]) -> Array:
    """Return the least float at which `cdf` reaches `q`, by bisection on the ranks of the floats."""

    def value(rank: np.ndarray) -> np.ndarray:
        return np.copysign(np.abs(rank).view(float), rank)

    high = np.full(np.broadcast_shapes(shape, np.shape(q)), np.float64(np.inf).view(np.int64))
    low = -high
    for _ in range(64):
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        is_below = cdf(value(middle)) < q
        low, high = np.where(is_below, middle, low), np.where(is_below, high, middle)
    return value(high)
