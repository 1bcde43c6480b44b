"""Maximises a likelihood that has no Monte Carlo noise, and finds the curvature at its peak."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable

import numpy as np

from smc.errors import ModelError
from smc.inference.objective import Objective

# Over a finite-difference step, the log-likelihood should fall by this: far above rounding, yet still quadratically.
_DROP = 1e-3
_LINEAR_STEP = 0.02  # A bounded value is nearly linear over this step in z.
_LONGEST_BOUNDED_STEP = 1.5  # A longer one may land on the plateau beside a bound.
_SHARE_FOR_GRADIENTS = 0.02  # Their differences are precise over far shorter steps.
_LEAST_GAIN = 1e-10
_MOST_ITERATIONS, _MOST_ATTEMPTS = 1000, 10


def minimise(loss: Callable[[np.ndarray], float], z: np.ndarray, scales: np.ndarray, **options: float) -> np.ndarray:
    """Return the minimiser of a loss, by BFGS from `z`. The first step is about as long as `scales`."""
    from scipy import optimize  # It is slow to load.

    at_start = loss(z)

    def scaled(u: np.ndarray) -> float:
        return min(loss(z + scales * u) - at_start, 1e10)

    return z + scales * optimize.minimize(scaled, np.zeros(len(z)), method="BFGS", jac="3-point", options=options).x


def climb(objective: Objective, start: np.ndarray) -> np.ndarray:
    """Return the peak that the BFGS method reaches. It begins afresh for as long as that gains anything.

    Raises the model's own error if the search ends against parameters that it refuses.
    """
    z, refusal = start, None
    with np.errstate(all="ignore"):
        for _ in range(_MOST_ATTEMPTS):
            before = objective.value(z)
            if before == -math.inf or not len(objective.free):
                break
            z, refusal = _bfgs(objective, z)
            z = _off_the_plateau(objective, z, start)
            if objective.value(z) < before + 1e-6:
                break
    if refusal is not None:
        raise refusal
    return z


def _bfgs(objective: Objective, z: np.ndarray) -> tuple[np.ndarray, ModelError | None]:
    """Return where the search ends, and the error of a point that has blocked its last step.

    SciPy's line search cannot step back from a point that explains nothing, nor bound its steps.
    """
    free = objective.free
    value, gradients = objective.score(z)
    gradient, scales = gradients[0, free], objective.scales[free]
    curvatures = np.nan_to_num(np.abs([_curvature(objective, z, value, k) for k in free]), posinf=0.0)
    inverse = np.diag(1 / np.maximum(np.maximum(curvatures, np.abs(gradient) / scales), 1e-8 / scales**2))
    is_bounded, refusal = objective.bounds.is_bounded[free], None
    for _ in range(_MOST_ITERATIONS):
        step = inverse @ gradient
        if not gradient @ step > _LEAST_GAIN:
            return z, None
        step /= max(np.abs(step[is_bounded]).max(initial=0) / _LONGEST_BOUNDED_STEP, 1.0)
        refusal = None
        while (promised := gradient @ step) > _LEAST_GAIN:
            trial = z.copy()
            trial[free] += step
            try:
                reached, gradients = objective.score(trial)
            except ModelError as error:
                reached, refusal = -math.inf, error
            if reached > value + 1e-4 * promised and np.isfinite(gradients[0, free]).all():
                break
            step *= np.clip(np.nan_to_num(promised / (2 * (value + promised - reached))), 0.2, 0.5)
        else:
            return z, refusal
        change = gradient - gradients[0, free]
        z, value, gradient = trial, reached, gradients[0, free]
        if (bend := step @ change) > 1e-3 * promised:
            pulled = inverse @ change / bend
            inverse += np.outer(step, step * ((1 + change @ pulled) / bend) - pulled) - np.outer(pulled, step)
        else:  # The likelihood is not concave along this step, so the next may be longer.
            inverse += 2 * np.outer(step, step) / promised
    return z, refusal


def _curvature(objective: Objective, z: np.ndarray, value: float, k: int) -> float:
    step = 1e-3 * objective.scales[k] * (np.arange(len(z)) == k)
    return (2 * value - objective.value_if_valid(z + step) - objective.value_if_valid(z - step)) / step[k] ** 2


def _off_the_plateau(objective: Objective, z: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Return the best point on a grid along each bounded axis on which the likelihood is flat.

    Near a bound, it is flat in z even where it rises away from the bound.
    """
    value = objective.value(z)
    for k in objective.free:
        if objective.bounds.is_bounded[k] and not _curvature(objective, z, value, k) > 0.1:
            places = np.hstack([z[k], *(origin + np.arange(-16.0, 17, 2) for origin in (z[k], start[k]))])
            z = max((np.where(np.arange(len(z)) == k, place, z) for place in places), key=objective.value_if_valid)
            value = objective.value(z)
    return z


def covariance(objective: Objective, z: np.ndarray) -> np.ndarray:
    """Return the inverse of the curvature in z. It is NaN where there is no peak, and zero where z is held."""
    cov = np.zeros((len(z), len(z)))
    with np.errstate(all="ignore"):
        lengths = np.array([_step_length(objective, z, k) if objective.scales[k] else 0.0 for k in range(len(z))])
        (curved,) = np.nonzero(lengths)
        shares = np.where(objective.bounds.is_bounded, np.minimum(_LINEAR_STEP / lengths, 1.0), 1.0)
        steps = np.diag(lengths * shares)[curved]
        hessian = _hessian(objective, z, steps) / np.outer(shares[curved], shares[curved])
    flat = np.setdiff1d(objective.free, curved)
    if len(curved) and np.isfinite(hessian).all() and np.linalg.eigvalsh(hessian)[0] > 1e-4 * _DROP:
        cov[np.ix_(curved, curved)] = np.linalg.inv(hessian) * np.outer(lengths[curved], lengths[curved])
    else:
        flat = objective.free
    cov[flat] = cov[:, flat] = np.nan
    return cov


def _hessian(objective: Objective, z: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Return the negative Hessian by central differences, in units of some steps."""
    if len(steps) and objective.has_gradient(z):
        short, used = _SHARE_FOR_GRADIENTS * steps, steps.any(axis=0)
        changes = np.array([objective.score(z - step)[1][0] - objective.score(z + step)[1][0] for step in short])
        hessian = changes[:, used] @ steps[:, used].T / (2 * _SHARE_FOR_GRADIENTS)
        return (hessian + hessian.T) / 2
    # Richardson's extrapolation: the error of one length alone would make a bent ridge look like a peak.
    fine, coarse = (_second_differences(objective, z, part * steps) / part**2 for part in (0.5, 1.0))
    return (4 * fine - coarse) / 3


def _second_differences(objective: Objective, z: np.ndarray, steps: np.ndarray) -> np.ndarray:
    top, hessian = objective.value(z), np.empty((len(steps), len(steps)))
    for (i, a), (j, b) in itertools.combinations_with_replacement(enumerate(steps), 2):
        corners = [top - objective.value(z + s * a + t * b) for s in (1, -1) for t in (1, -1)]
        hessian[i, j] = hessian[j, i] = (corners[0] - corners[1] - corners[2] + corners[3]) / 4
    return hessian


def _step_length(objective: Objective, z: np.ndarray, k: int) -> float:
    """Return a step along axis `k` over which the log-likelihood falls by about `_DROP` on both sides, or zero."""
    top, axis = objective.value(z), np.arange(len(z)) == k
    step = 1e-2 * objective.scales[k]
    longest = 1.0 if objective.bounds.is_bounded[k] else 1e6 * objective.scales[k]
    for _ in range(60):
        falls = [top - objective.value_if_valid(z + sign * step * axis) for sign in (1, -1)]
        if _DROP / 4 < (fall := sum(falls) / 2) < 4 * _DROP:
            return step if min(falls) > 0 else 0.0
        step *= min(max(math.sqrt(_DROP / fall), 0.1), 4.0) if fall > 0 else 4.0
        if step > longest:
            break
    return 0.0
