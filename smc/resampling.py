"""Resampling: weights in, ancestor indices out, in O(N) time.

Every scheme takes `weights` of shape (m,), not negative and of any scale; `n`, the number of draws (m by
default); and `rng`, a seed or generator. It returns `n` indices in ascending order, among which particle i
appears ``n * weights[i] / sum(weights)`` times on average, and never if its weight is zero.

References
----------
Gerber, Chopin and Whiteley (2019), Negative association, ordering and convergence of resampling methods.

Examples
--------
>>> smc.resampling.systematic([0.5, 0.0, 0.25, 0.25], rng=0)
array([0, 0, 2, 3])
"""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from smc.errors import check_count
from smc.kernels import resampling as kernels
from smc.typing import Seed
from smc.weights import check_weights

__all__ = ["multinomial", "residual", "ssp", "stratified", "systematic"]


def systematic(weights: ArrayLike, n: int | None = None, rng: Seed = None) -> np.ndarray:
    """Resample at evenly spaced points with one random offset. Each count is its mean, rounded up or down."""
    return _resample(kernels.SYSTEMATIC, weights, n, rng)


def stratified(weights: ArrayLike, n: int | None = None, rng: Seed = None) -> np.ndarray:
    """Resample at one independent point in each of `n` equal strata."""
    return _resample(kernels.STRATIFIED, weights, n, rng)


def multinomial(weights: ArrayLike, n: int | None = None, rng: Seed = None) -> np.ndarray:
    """Resample by independent draws, which are returned sorted."""
    return _resample(kernels.MULTINOMIAL, weights, n, rng)


def residual(weights: ArrayLike, n: int | None = None, rng: Seed = None) -> np.ndarray:
    """Keep the whole part of each mean count, and draw the rest by multinomial resampling."""
    return _resample(kernels.RESIDUAL, weights, n, rng)


def ssp(weights: ArrayLike, n: int | None = None, rng: Seed = None) -> np.ndarray:
    """Resample by Srinivasan's sampling process. Counts are rounded means, and it converges in any particle order."""
    return _resample(kernels.SSP, weights, n, rng)


def _resample(scheme: int, weights: ArrayLike, n: int | None, rng: Seed) -> np.ndarray:
    normalised = check_weights(weights)
    n = len(normalised) if n is None else check_count("n", n)
    uniforms = np.random.default_rng(rng).random(kernels.uniforms_needed(scheme, len(normalised), n))
    ancestors = np.empty(n, np.int64)
    kernels.resample(scheme, normalised, uniforms, ancestors, np.empty(2 * len(normalised)))
    return ancestors
