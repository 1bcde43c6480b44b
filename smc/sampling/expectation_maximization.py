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

_BATCHES = 10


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
        """The Monte Carlo standard error of the last update. It is not the error that comes from the data."""
        return self._mcse.copy()

    @property
    def history(self) -> pd.DataFrame:
        """For each iteration: the parameters, `n_samples`, and the `gain` in expected log-density with its error."""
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
    rng: Any = None,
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
        In units of log-likelihood.

    References
    ----------
    Caffo, Jank and Jones (2005), Ascent-based Monte Carlo expectation-maximization.
    """
    space, generator = Space(start), np.random.default_rng(rng)
    n, most = max(check_count("n_samples", n_samples), 2 * _BATCHES), check_count("max_samples", max_samples)
    if maximize is not None and bounds:
        raise ValueError("bounds are for the numerical search. With maximize=, keep to them there.")
    limits = _limits(space, bounds or {})

    def scores(z: np.ndarray, values: Values) -> np.ndarray:
        return log_densities(lambda draws: log_joint(draws, **values), z, f"log_joint at {show(values)}")

    def latent(values: Values) -> np.ndarray:
        z = np.asarray(sample_latent(n, generator, **values))
        if z.shape[:1] != (n,):
            raise ModelError(f"sample_latent must return an array of {n} draws, got shape {z.shape}.")
        return z

    def update(z: np.ndarray, values: Values) -> Values:
        return (
            space.complete(maximize(z)) if maximize else _search(lambda v: scores(z, v).mean(), space, values, limits)
        )

    values, rows, converged = space.unflatten(space.flatten(space.complete(start))), [], False
    for _ in range(check_count("max_iterations", max_iterations)):
        z, fresh = latent(values), latent(values)
        before = scores(fresh, values)
        if before.min() == -np.inf:
            raise InvalidValueError(f"log_joint is -inf at a draw of sample_latent, with {show(values)}.")
        old, values = values, update(z, values)
        gains = [batch.mean() for batch in np.array_split(scores(fresh, values) - before, _BATCHES)]
        gain, se = np.mean(gains), np.std(gains, ddof=1) / math.sqrt(_BATCHES)
        rows.append([*space.flatten(values), n, gain, se])
        if converged := bool((abs(gain) + 2 * se) * _gains_to_come(scores(z, values) - scores(z, old)) < tolerance):
            break
        n = n if gain > 2 * se else max(n, min(2 * n, most))
    else:
        message = f"Monte Carlo EM has not converged: its last gain was {gain:.3g} ± {se:.2g}, with {n:,} draws."
        warn(f"{message} Raise max_iterations, max_samples or tolerance, and check the M step.", ConvergenceWarning)
    parts = [space.flatten(update(batch, values)) for batch in np.array_split(z, _BATCHES)]
    mcse = pd.Series(np.std(parts, axis=0, ddof=1) / math.sqrt(_BATCHES), space.labels, name="mcse")
    history = pd.DataFrame(rows, columns=[*space.labels, "n_samples", "gain", "gain_se"]).rename_axis("iteration")
    return EMFit(converged, history, mcse)


def _gains_to_come(gains: np.ndarray) -> float:
    """How many times this update's gain is still to be had; at least 1.

    EM converges at the rate r, the share of the information that is missing. Along the update, that is the variance
    of the draws' gains over twice their mean (Louis, 1982). It is taken at the top of its sampling error.
    """
    if not np.ptp(gains):
        return 1.0
    rate = gains.var() / (2 * gains.mean()) * (1 + 2 * math.sqrt(2 / len(gains))) if gains.mean() > 0 else 1.0
    return max(1.0, rate**2 / (1 - rate)) if rate < 1 else math.inf


def _limits(space: Space, bounds: Mapping[str, tuple[float, float]]) -> np.ndarray:
    for name in bounds:
        check_choice("bounds", name, space.shapes)
    pairs = np.array([bounds.get(name, (-np.inf, np.inf)) for name in space.shapes], dtype=float)
    pairs = np.where(np.isnan(pairs), [-np.inf, np.inf], pairs)  # None is no bound
    return np.repeat(pairs, [math.prod(shape) for shape in space.shapes.values()], axis=0)


def _search(objective: Callable[[Values], float], space: Space, start: Values, limits: np.ndarray) -> Values:
    """Nelder and Mead's method, which takes -inf and any units in its stride."""
    from scipy import optimize  # slow to load

    x = space.flatten(start)
    height = objective(start)

    def corner(k: int) -> np.ndarray:
        """A twentieth of the value away; or further, if the search would take so small a change for its end."""
        steps = 0.05 * (abs(x[k]) or 1.0) * 10.0 ** np.arange(40)
        corners = np.tile(x, (len(steps), 1))
        corners[:, k] = np.clip(x[k] + np.where(x[k] + steps < limits[k, 1], steps, -steps), *limits[k])
        return next((c for c in corners if abs(objective(space.unflatten(c)) - height) > 1e-5), corners[0])

    simplex = np.vstack([x, *map(corner, range(len(x)))])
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
