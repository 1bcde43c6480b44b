"""Numerical helpers that several distributions share."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import gammaln

LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


def log_rising(a: Any, step: Any) -> Any:
    """``log(Gamma(a + step) / Gamma(a))``, by Stirling's series where a is so large that the two would cancel."""
    b = a + step
    series = (a - 0.5) * np.log1p(step / a) + step * (np.log(b) - 1) - step / a / b / 12
    return np.where(a > 1e4, series, gammaln(b) - gammaln(a))


def log_beta(a: Any, b: Any) -> Any:
    smaller = np.minimum(a, b)
    return gammaln(smaller) - log_rising(np.maximum(a, b), smaller)


def log_sum_exp(terms: list[Any]) -> Any:
    top = functools.reduce(np.maximum, terms)
    shift = np.where(np.isfinite(top), top, 0.0)
    return shift + np.log(sum(np.exp(term - shift) for term in terms))


def integrate(function: Callable[[Any], Any], low: Any, high: Any, shape: tuple[int, ...]) -> Any:
    """Gauss-Legendre quadrature of a smooth function of arrays that broadcast with `shape`."""
    nodes, weights = _legendre()
    ndim = len(np.broadcast_shapes(shape, np.shape(low), np.shape(high)))
    points = low + (high - low) * (nodes.reshape(-1, *[1] * ndim) + 1) / 2
    return np.tensordot(weights, function(points), axes=1) * (high - low) / 2


@functools.cache
def _legendre() -> tuple[np.ndarray, np.ndarray]:
    return np.polynomial.legendre.leggauss(96)


def invert(cdf: Callable[[Any], Any], q: Any, shape: tuple[int, ...]) -> Any:
    """The least float at which `cdf` reaches `q`, by bisecting the floats' ranks."""

    def value(rank: np.ndarray) -> np.ndarray:
        return np.copysign(np.abs(rank).view(float), rank)

    high = np.full(np.broadcast_shapes(shape, np.shape(q)), np.float64(np.inf).view(np.int64))
    low = -high
    for _ in range(64):
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        short = cdf(value(middle)) < q
        low, high = np.where(short, middle, low), np.where(short, high, middle)
    return value(high)
