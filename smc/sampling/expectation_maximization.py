"""Monte Carlo EM."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from smc.errors import ConvergenceWarning, InvalidValueError, ModelError, check_choice, check_count, warn
from smc.mcmc.parameters import Space, Values, show
from smc.sampling.targets import log_densities
from smc.typing import Seed

_N_BATCHES = 10


@dataclass(frozen=True, eq=False, repr=False)
class EMFit:
    """The result of `monte_carlo_em`. `converged` says whether it met its tolerance."""

    converged: bool
    _history: pd.DataFrame
    _mcse: pd.Series

    @property
    def parameters(self) -> pd.Series:
        """The estimate."""
        return self._history.iloc[-1, : len(self._mcse)].rename("parameters")

    @property
    def mcse(self) -> pd.Series:
        """The Monte Carlo standard error of the last update, which leaves out the uncertainty due to the data."""
        return self._mcse.copy()

    @property
    def history(self) -> pd.DataFrame:
        """Each iteration's parameters, `n_samples`, and `gain` in expected log-density with its standard error."""
        return self._history.copy()

    def __repr__(self) -> str:
        verdict = "converged" if self.converged else "not converged"
        table = pd.concat([self.parameters, self._mcse], axis=1)
        return f"Monte Carlo EM, {len(self._history)} iterations: {verdict}\n{table}"


def monte_carlo_em(
    log_joint: Callable[..., Any],
    sample_latent: Callable[..., Any],
    start: Mapping[str, Any],
    *,
    maximize: Callable[[np.ndarray], Mapping[str, Any]] | None = None,
    bounds: Mapping[str, tuple[float, float]] | None = None,
    n_samples: int = 100,
    max_samples: int = 100_000,
    max_iterations: int = 500,
    tolerance: float = 1e-3,
    rng: Seed = None,
) -> EMFit:
    """Maximise the likelihood of a model with latent variables, whose E step is done by sampling.

    Each update's gain in the expected log-density is measured on fresh draws. The sample doubles whenever that
    gain is not clearly positive, and the run ends when the gain still to come is clearly under the tolerance.

    Parameters
    ----------
    log_joint : function
        ``log_joint(z, **parameters)`` gives the log-density of the data and of each draw in `z`, with shape (n,).
    sample_latent : function
        ``sample_latent(n, rng, **parameters)`` gives an array of n draws given the data, which may be a chain's.
    start : mapping
        From names to numbers or arrays.
    maximize : function, optional
        ``maximize(z)`` gives the parameters that maximise the mean of `log_joint`. By default SciPy searches for
        them, within `bounds`, a mapping from names to (low, high).
    n_samples, max_samples : int
        The first and the largest sample size.
    tolerance : float
        The gain still to come, in units of log-likelihood, under which the run ends.

    References
    ----------
    Caffo, Jank and Jones (2005), Ascent-based Monte Carlo expectation-maximization.
    """
    space = Space(start)
    generator = np.random.default_rng(rng)
    n_samples = max(check_count("n_samples", n_samples), 2 * _N_BATCHES)
    max_samples = check_count("max_samples", max_samples)
    if maximize is not None and bounds:
        raise ValueError("bounds are for the numerical search. With maximize=, keep to them there.")
    limits = _limits(space, bounds or {})

    def log_joints(z: np.ndarray, values: Values) -> np.ndarray:
        return log_densities(lambda draws: log_joint(draws, **values), z, f"log_joint at {show(values)}")

    def e_step(values: Values) -> np.ndarray:
        z = np.asarray(sample_latent(n_samples, generator, **values))
        if z.shape[:1] != (n_samples,):
            raise ModelError(f"sample_latent must return an array of {n_samples} draws, got shape {z.shape}.")
        return z

    def m_step(z: np.ndarray, values: Values) -> Values:
        if maximize:
            return space.complete(maximize(z))
        return _nelder_mead(lambda candidate: log_joints(z, candidate).mean(), space, values, limits)

    values = space.unflatten(space.flatten(space.complete(start)))  # The round trip turns integers into floats.
    rows = []
    for _ in range(check_count("max_iterations", max_iterations)):
        z = e_step(values)
        fresh = e_step(values)
        before = log_joints(fresh, values)
        if before.min() == -np.inf:
            raise InvalidValueError(f"log_joint is -inf at a draw of sample_latent, with {show(values)}.")
        previous = values
        values = m_step(z, previous)
        gains = [batch.mean() for batch in np.array_split(log_joints(fresh, values) - before, _N_BATCHES)]
        gain, se = np.mean(gains), np.std(gains, ddof=1) / math.sqrt(_N_BATCHES)
        rows.append([*space.flatten(values), n_samples, gain, se])
        ratio = _remaining_gain_ratio(log_joints(z, values) - log_joints(z, previous))
        converged = bool((abs(gain) + 2 * se) * ratio < tolerance)
        if converged:
            break
        if not gain > 2 * se:
            n_samples = max(n_samples, min(2 * n_samples, max_samples))
    else:
        warn(
            f"Monte Carlo EM has not converged: its last gain was {gain:.3g} ± {se:.2g}, with {n_samples:,} draws. "
            "Raise max_iterations, max_samples or tolerance, and check the M step.",
            ConvergenceWarning,
        )
    by_batch = [space.flatten(m_step(batch, values)) for batch in np.array_split(z, _N_BATCHES)]
    mcse = pd.Series(np.std(by_batch, axis=0, ddof=1) / math.sqrt(_N_BATCHES), space.labels, name="mcse")
    history = pd.DataFrame(rows, columns=[*space.labels, "n_samples", "gain", "gain_se"]).rename_axis("iteration")
    return EMFit(converged, history, mcse)


def _remaining_gain_ratio(gains: np.ndarray) -> float:
    """Estimate the gain still to come as a multiple, at least 1, of this update's. `gains` has one for each draw.

    EM converges at the rate r, the share of the information that is missing. Along the update, that is the variance
    of the draws' gains over twice their mean (Louis, 1982). It is taken at the top of its sampling error.
    """
    if not np.ptp(gains):
        return 1.0
    rate = gains.var() / (2 * gains.mean()) * (1 + 2 * math.sqrt(2 / len(gains))) if gains.mean() > 0 else 1.0
    return max(1.0, rate**2 / (1 - rate)) if rate < 1 else math.inf


def _limits(space: Space, bounds: Mapping[str, tuple[float, float]]) -> np.ndarray:
    """Return a row of (low, high) for each entry of the flat parameter vector."""
    for name in bounds:
        check_choice("bounds", name, space.shapes)
    pairs = np.array([bounds.get(name, (-np.inf, np.inf)) for name in space.shapes], dtype=float)
    pairs = np.where(np.isnan(pairs), [-np.inf, np.inf], pairs)  # None, read as NaN, means no bound.
    return np.repeat(pairs, [math.prod(shape) for shape in space.shapes.values()], axis=0)


def _nelder_mead(objective: Callable[[Values], float], space: Space, start: Values, limits: np.ndarray) -> Values:
    """Maximise `objective` by Nelder and Mead's method, which copes with -inf and with parameters in any units."""
    from scipy import optimize  # slow to load

    x = space.flatten(start)
    at_start = objective(start)

    def vertex(k: int) -> np.ndarray:
        """Move coordinate k by 5%, or by powers of ten more if the search would mistake the change for convergence."""
        steps = 0.05 * (abs(x[k]) or 1.0) * 10.0 ** np.arange(40)
        points = np.tile(x, (len(steps), 1))
        points[:, k] = np.clip(x[k] + np.where(x[k] + steps < limits[k, 1], steps, -steps), *limits[k])
        return next((point for point in points if abs(objective(space.unflatten(point)) - at_start) > 1e-5), points[0])

    simplex = np.vstack([x, *map(vertex, range(len(x)))])
    options = {
        "initial_simplex": simplex,
        "xatol": np.inf,
        "fatol": 1e-8,
        "adaptive": len(x) > 2,
        "maxfev": 2000 * len(x),
    }
    best = optimize.minimize(
        lambda v: -objective(space.unflatten(v)), x, method="Nelder-Mead", bounds=limits, options=options
    )
    return space.unflatten(best.x)
