"""Plain Monte Carlo: the mean of independent draws, with the standard error sqrt(var f / n)."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable
from typing import Any, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike

from smc.distributions import Uniform
from smc.errors import ConvergenceWarning, DegeneracyWarning, check_count, warn
from smc.results.expectation import Average, values_of, warn_if_heavy_tailed
from smc.sampling.targets import draw, require_distribution
from smc.typing import Seed

_BATCH_SIZE = 65_536
_CONSTANT_AFTER = 1_000_000  # With fewer draws, a sample without spread may only have missed a rare event.


class Options(TypedDict, total=False):
    """The options that the estimators here share. `monte_carlo` describes them."""

    n_samples: int
    tolerance: float | None
    max_samples: int
    rng: Seed


def monte_carlo(f: Callable[[np.ndarray], ArrayLike], distribution: Any, **options: Unpack[Options]) -> Average:
    """Estimate the mean of ``f(x)``, for x drawn from a distribution.

    Parameters
    ----------
    f : function
        Takes draws of shape (n,) or (n, k), and returns shape (n,) or (n, ...).
    distribution : one of ours, or a frozen one of SciPy's
    n_samples : int
        The number of draws, 10,000 by default; with a tolerance, the least number.
    tolerance : float, optional
        Go on until every standard error is at most this.
    max_samples : int
        Give up on the tolerance, with a `ConvergenceWarning`, after this many: 100 million by default.
    rng : seed or numpy.random.Generator, optional

    Examples
    --------
    >>> result = smc.sampling.monte_carlo(np.cos, smc.Normal(0, 1), tolerance=1e-3, rng=0)
    >>> print(result.value.round(2), result.se <= 1e-3)
    0.61 True
    """
    distribution = require_distribution(distribution, "distribution")
    return _average(f, lambda n, rng: draw(distribution, n, rng), 1.0, **options)


def integral(
    f: Callable[[np.ndarray], ArrayLike], low: ArrayLike, high: ArrayLike, **options: Unpack[Options]
) -> Average:
    """Estimate the integral of `f` over an interval or a box by uniform sampling. See `monte_carlo` for the options."""
    box = Uniform(low, high)
    require_distribution(box, "The box")
    return _average(f, lambda n, rng: draw(box, n, rng), float(np.prod(box.high - box.low)), **options)


def large_sum(term: Callable[[np.ndarray], ArrayLike], n_terms: int, **options: Unpack[Options]) -> Average:
    """Estimate the sum of ``term(i)`` for i below `n_terms`, by sampling i. See `monte_carlo` for the options."""
    count = check_count("n_terms", n_terms, 2**63 - 1)
    _check_overflow(term, np.append(np.random.default_rng(0).integers(count, size=200), count - 1))
    return _average(term, lambda n, rng: rng.integers(count, size=n), float(count), **options)


def _check_overflow(term: Callable[[np.ndarray], ArrayLike], indices: np.ndarray) -> None:
    """Refuse terms that agree with those of no wider type, since NumPy's integers wrap around in silence."""
    agreements = []
    with np.errstate(all="ignore"):
        given = term(indices)
        for dtype in (float, np.longdouble, object):
            with contextlib.suppress(TypeError, IndexError, ArithmeticError):
                exact = np.asarray(term(indices.astype(dtype)), dtype=float)
                agreements.append(np.allclose(given, exact, rtol=1e-6, atol=0))
            if any(agreements):
                return
        if agreements and np.allclose(given, term(indices), atol=0):
            raise ValueError("term overflows 64-bit integers at large indices. Begin it with i = i.astype(float).")


def _average(
    f: Callable[[np.ndarray], ArrayLike],
    source: Callable[[int, np.random.Generator], np.ndarray],
    factor: float,
    *,
    n_samples: int = 10_000,
    tolerance: float | None = None,
    max_samples: int = 100_000_000,
    rng: Seed = None,
) -> Average:
    """Return `factor` times the mean of `f` over draws from `source`, taken in batches until the tolerance is met."""
    if tolerance is not None and not tolerance > 0:
        raise ValueError(f"tolerance must be positive, got {tolerance!r}.")
    goal = check_count("n_samples", n_samples, 2**53)
    max_samples = check_count("max_samples", max_samples, 2**53)
    generator = np.random.default_rng(rng)
    n = 0
    largest_batch = np.zeros(0)
    mean: Any = 0.0
    spread: Any = 0.0  # the root of the sum of squares, which itself would underflow for values such as likelihoods
    while True:
        while n < goal:
            values = values_of(f, source(min(goal - n, _BATCH_SIZE), generator))
            largest_batch = max(largest_batch, values, key=len)
            batch_mean = values.mean(axis=0)
            share = len(values) / (n + len(values))
            added = np.hypot(np.hypot.reduce(values - batch_mean), math.sqrt(n * share) * (batch_mean - mean))
            mean = mean + share * (batch_mean - mean)
            spread = np.hypot(spread, added)
            n += len(values)
        se = factor * spread / math.sqrt(n * (n - 1)) if n > 1 else mean + np.inf
        worst = float(np.max(se))
        if tolerance is None or (worst <= tolerance and (np.min(se) > 0 or n >= min(_CONSTANT_AFTER, max_samples))):
            break
        if n >= max_samples:
            warn(
                f"After max_samples={max_samples:,}, the standard error is {worst:.3g}, over {tolerance:.3g}.",
                ConvergenceWarning,
            )
            break
        growth = min(1.1 * min(worst / tolerance, 4) ** 2, 16.0) if worst > tolerance else 4.0
        goal = min(max_samples, math.ceil(n * growth))
    warn_if_heavy_tailed(largest_batch - np.median(largest_batch, axis=0))
    if not np.any(se) and (n < _CONSTANT_AFTER or not np.any(mean)):
        same = "the same" if np.any(mean) else "zero"
        warn(f"f was {same} at all {n:,} draws, so the error of 0 means nothing if it ever differs.", DegeneracyWarning)
    return Average(factor * mean, se, n)
