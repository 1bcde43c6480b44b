"""The mean, standard deviation and quantiles of one state at one row."""

from __future__ import annotations

import math

import numpy as np

from smc.kernels import weights as sums
from smc.kernels.compiler import Pointer, entry, floats, inlined, integers, routine
from smc.kernels.elementary import exp_of_nonpositive
from smc.kernels.intrinsics import at
from smc.kernels.lanes import LANES, Floats, load_up_to, polynomial, select, spread, sum_of
from smc.kernels.quantiles import weighted_quantiles, workspace_size

# Abramowitz and Stegun, 26.2.17: the normal tail to within 7.5e-8.
_TAIL, _TAIL_RATE = (1.330274429, -1.821255978, 1.781477937, -0.356563782, 0.319381530), 0.2316419
_CLOSE_ENOUGH = 1e-3  # of a tail's mass; the Newton step that follows squares it


@routine
def summarise(
    x: Pointer,
    weights: Pointer,
    n: int,
    moments: tuple[float, float],
    angular: bool,
    levels: np.ndarray,
    out: Pointer,
    work: Pointer,
) -> None:
    """Write the mean, standard deviation and quantiles. For an angle, circular moments replace the given `moments`."""
    mean, std = moments
    values, origin = x, 0.0
    if angular:
        mean, std = sums.circular_moments(weights, x, n, work)
        values, origin = work, mean
    out[0], out[1] = mean, std
    if len(levels):
        weighted_quantiles(weights, values, n, mean - origin, std, levels, at(out, 2), at(work, n))
        for q in range(len(levels)):
            out[2 + q] += origin


@inlined
def _normal_cdf_and_pdf(z: Floats) -> tuple[Floats, Floats]:
    density = exp_of_nonpositive(-0.5 * z * z) * math.tau**-0.5
    t = 1.0 / (1.0 + _TAIL_RATE * abs(z))
    tail = density * t * polynomial(_TAIL, t)
    return select(z < 0.0, tail, 1.0 - tail), density


@routine
def _mixture_cdf_and_pdf(
    point: float, means: Pointer, precisions: Pointer, weights: Pointer, n: int
) -> tuple[float, float]:
    mass, density = spread(0.0), spread(0.0)
    for i in range(0, n, LANES):
        lane_weights = load_up_to(weights, i, n, 0.0)
        precision = load_up_to(precisions, i, n, 0.0)
        below, height = _normal_cdf_and_pdf((point - load_up_to(means, i, n, 0.0)) * precision)
        mass += lane_weights * below
        density += lane_weights * height * precision
    return sum_of(mass), sum_of(density)


@routine
def summarise_mixture(
    means: Pointer,
    variances: Pointer,
    weights: Pointer,
    n: int,
    moments: tuple[float, float],
    levels: np.ndarray,
    scores: np.ndarray,
    out: Pointer,
    work: Pointer,
) -> None:
    """Write the mean, standard deviation and quantiles of a mixture of normal distributions.

    `moments` are the mean and standard deviation of `means`. `scores` are the standard normal quantiles at `levels`.
    """
    mean, between = moments
    std = math.sqrt(between * between + sums.weighted_sum(weights, variances, n, 0.0))
    out[0], out[1] = mean, std
    for i in range(n if len(levels) else 0):
        work[i] = 1.0 / math.sqrt(max(variances[i], 1e-30 * std * std))
    for q in range(len(levels)):
        level = levels[q]
        point = mean + scores[q] * std if std > 0.0 else mean
        if std > 0.0 and 0.0 < level < 1.0:
            # Newton's method, kept inside a bracket that starts from Cantelli's inequality.
            low, high = mean - std * math.sqrt((1 - level) / level), mean + std * math.sqrt(level / (1 - level))
            for _ in range(40):
                mass, density = _mixture_cdf_and_pdf(point, means, work, weights, n)
                if abs(mass - level) < 1e-7:
                    break
                low, high = (point, high) if mass < level else (low, point)
                point -= (mass - level) / density
                if not low < point < high:
                    point = 0.5 * (low + high)
                elif abs(mass - level) < _CLOSE_ENOUGH * min(level, 1 - level):
                    break
        out[2 + q] = point


def workspace(n: int) -> np.ndarray:
    """Return the working memory that these routines need for `n` particles."""
    return np.empty(n + workspace_size(n))


@entry(floats(3), floats(2), integers(), floats(), floats(3), floats())
def summarise_rows(
    particles: np.ndarray,
    weights: np.ndarray,
    angular: np.ndarray,
    levels: np.ndarray,
    out: np.ndarray,
    work: np.ndarray,
) -> None:
    """Summarise the first ``len(angular)`` columns at every row. `particles` has shape (rows, columns, n)."""
    n = weights.shape[1]
    for t in range(len(particles)):
        for column in range(len(angular)):
            x, row_weights = at(particles[t, column], 0), at(weights[t], 0)
            moments = sums.plain_moments(row_weights, x, n)
            summarise(x, row_weights, n, moments, angular[column] != 0, levels, at(out[t, column], 0), at(work, 0))
