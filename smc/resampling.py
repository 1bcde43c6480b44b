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

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from smc.errors import check_count
from smc.kernels import resampling as kernels
from smc.weights import check_weights

__all__ = ["multinomial", "residual", "ssp", "stratified", "systematic"]


def systematic(weights: ArrayLike, n: int | None = None, rng: Any = None) -> np.ndarray:
    """Evenly spaced points with one random offset. Each count is its mean, rounded up or down."""
    return _resample(kernels.SYSTEMATIC, weights, n, rng)


def stratified(weights: ArrayLike, n: int | None = None, rng: Any = None) -> np.ndarray:
    """One independent point in each of `n` equal strata."""
    return _resample(kernels.STRATIFIED, weights, n, rng)


def multinomial(weights: ArrayLike, n: int | None = None, rng: Any = None) -> np.ndarray:
    """Independent draws, sorted."""
    return _resample(kernels.MULTINOMIAL, weights, n, rng)


def residual(weights: ArrayLike, n: int | None = None, rng: Any = None) -> np.ndarray:
    """The whole part of each mean count, and multinomial draws for the rest."""
    return _resample(kernels.RESIDUAL, weights, n, rng)


def ssp(weights: ArrayLike, n: int | None = None, rng: Any = None) -> np.ndarray:
    """Srinivasan's sampling process. Counts are rounded means, and it converges whatever the particles' order."""
    return _resample(kernels.SSP, weights, n, rng)


def _resample(scheme: int, weights: ArrayLike, n: int | None, rng: Any) -> np.ndarray:
    shares = check_weights(weights)
    n = len(shares) if n is None else check_count("n", n)
    uniforms = np.random.default_rng(rng).random(kernels.uniforms_needed(scheme, len(shares), n))
    ancestors = np.empty(n, np.int64)
    kernels.resample(scheme, shares, uniforms, ancestors, np.empty(2 * len(shares)))
    return ancestors
