"""The geometry of motion along an arc, in forms that do not cancel when the turn is slight."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from smc.typing import Array

SMALL = 0.25  # Below this, a ratio is taken from its power series.
_SINE_DEFICIT = [(-1) ** k / math.factorial(2 * k + 3) for k in range(5, -1, -1)]
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(6)  # They are good for a whole turn within one move.


def sine_deficit(angle: Array) -> Array:
    """Return ``(angle - sin(angle)) / angle ** 3``."""
    return np.where(np.abs(angle) < SMALL, np.polyval(_SINE_DEFICIT, angle * angle), (angle - np.sin(angle)) / angle**3)


def sinc(angle: Array) -> Array:
    return 1 - angle * angle * sine_deficit(angle)


def white_noise_cov(response: Callable[[Array], Sequence[Array]], sigma: Array, dt: Array) -> list[list[Array]]:
    """Return the rows of the covariance that white noise of intensity `sigma` adds to some states over a move.

    ``response(time)`` is how a unit impulse changes each state, if it comes that long before the move's end. The
    integral of its outer product is taken by Gauss-Legendre quadrature.
    """
    responses = [response(dt * (1 + node) / 2) for node in _NODES]
    size, scale = len(responses[0]), sigma * sigma * dt / 2
    lower = [
        [scale * sum(w * own[i] * own[j] for w, own in zip(_WEIGHTS, responses, strict=True)) for j in range(i + 1)]
        for i in range(size)
    ]
    return [[lower[max(i, j)][min(i, j)] for j in range(size)] for i in range(size)]
