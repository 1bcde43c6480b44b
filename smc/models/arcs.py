"""The geometry of motion along an arc, in forms that do not cancel when the turn is slight."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence

import numpy as np

from smc.typing import Array

Response = Callable[[Array], Sequence[Array]]
SMALL = 0.25  # Below this, a ratio is taken from its power series.
_SINE_DEFICIT = [(-1) ** k / math.factorial(2 * k + 3) for k in range(5, -1, -1)]
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(6)
_WIDE = 2.0  # Up to so many radians in a move, those give eight digits. From there on, a closed form does not cancel.


def sine_deficit(angle: Array) -> Array:
    """Return ``(angle - sin(angle)) / angle ** 3``."""
    return np.where(np.abs(angle) < SMALL, np.polyval(_SINE_DEFICIT, angle * angle), (angle - np.sin(angle)) / angle**3)


def sinc(angle: Array) -> Array:
    return 1 - angle * angle * sine_deficit(angle)


def white_noise_cov(response: Response, sigma: Array, dt: Array, turn_rate: Array) -> list[list[Array]]:
    """Return the rows of the covariance that white noise of intensity `sigma` adds to some states over a move.

    ``response(time)`` is how a unit impulse changes each state, if it comes that long before the move's end. It must be
    a line in that time, plus a sinusoid at the turn rate. The covariance is the integral of its outer product.
    """
    angle = np.abs(turn_rate * dt)
    by_nodes = [response(dt * (1 + node) / 2) for node in _NODES]
    terms, products = _line_and_sinusoid(response, dt, np.maximum(angle, _WIDE))
    weighted = [[sum(map(operator.mul, row, own)) for row in products] for own in terms]

    def entry(i: int, j: int) -> Array:
        slight = sum(weight / 2 * own[i] * own[j] for weight, own in zip(_WEIGHTS, by_nodes, strict=True))
        return sigma * sigma * dt * np.where(angle < _WIDE, slight, sum(map(operator.mul, terms[i], weighted[j])))

    lower = [[entry(i, j) for j in range(i + 1)] for i in range(len(terms))]
    return [[lower[max(i, j)][min(i, j)] for j in range(len(terms))] for i in range(len(terms))]


def _line_and_sinusoid(response: Response, dt: Array, angle: Array) -> tuple[list[list[Array]], list[list[Array]]]:
    """Return each state's coefficients of 1, s, cos(angle s) and sin(angle s), where s is the share of the move.

    Also return the integrals of the products of those four, from 0 to 1.
    """
    period = math.tau / angle
    terms = []
    for first, quarter, half, whole in zip(*(response(dt * period * part) for part in (0, 0.25, 0.5, 1)), strict=True):
        rise = whole - first
        constant = (first + half - rise / 2) / 2
        terms.append([constant, rise / period, first - constant, quarter - constant - rise / 4])
    sin, cos = np.sin(angle), np.cos(angle)
    of_one = [sin / angle, (1 - cos) / angle]
    of_share = [(sin - of_one[1]) / angle, (of_one[0] - cos) / angle]
    uneven, mixed = sin * cos / angle / 2, sin * sin / angle / 2
    return terms, [
        [1.0, 1 / 2, *of_one],
        [1 / 2, 1 / 3, *of_share],
        [of_one[0], of_share[0], 0.5 + uneven, mixed],
        [of_one[1], of_share[1], mixed, 0.5 - uneven],
    ]
