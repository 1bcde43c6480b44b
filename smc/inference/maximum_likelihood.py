"""Maximum likelihood, by any of three methods."""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from smc.errors import (
    ConvergenceWarning,
    DegeneracyWarning,
    InvalidValueError,
    ModelError,
    ZeroLikelihoodError,
    check_choice,
    check_count,
    suggest,
    warn,
)
from smc.inference import tuning
from smc.inference.family import Family
from smc.inference.if2 import IteratedFilter
from smc.inference.likelihood import Likelihood, storable_key
from smc.inference.mcem import MonteCarloEM
from smc.inference.optimisation import ExactSearch
from smc.inference.priors import Bounds
from smc.inference.series_space import SeriesSpace
from smc.mcmc.parameters import Space, show
from smc.mcmc.runner import Start, progress_bar
from smc.parallel import workers
from smc.particle.options import Options
from smc.results.parameters import Fit
from smc.ssm.model import StateSpaceModel
from smc.ssm.recording import recorded
from smc.typing import Data, Seed

_NAMES = {"kalman": "the Kalman filter", "mcem": "Monte Carlo EM", "if2": "IF2"}
_N_FRESH_RUNS = 10
_TARGET_SE = 0.5  # The log-likelihood is measured again, with more particles, unless its standard error is below this.

# A search takes a start z and a generator. It returns the points that it went through, and ends with its estimate.
Search = Callable[[np.ndarray, np.random.Generator], np.ndarray]


@recorded
def maximum_likelihood(
    build: Callable[..., StateSpaceModel],
    start: Start,
    data: Data,
    *,
    method: str = "auto",
    bounds: Mapping[str, tuple[Any, Any]] | None = None,
    n_starts: int | None = None,
    n_particles: int = 2000,
    n_iterations: int | None = None,
    engine: str = "auto",
    n_jobs: int = 1,
    progress: bool | None = None,
    rng: Seed = None,
) -> Fit:
    """Find the parameters under which the data are most likely.

    Parameters
    ----------
    build : function
        It takes the parameters by name, and returns the model.
    start : mapping, or a list of them
        A first guess for each parameter's name. The guess for an unbounded parameter also sets its scale, so give the
        right order of magnitude rather than zero.
    method : {"auto", "kalman", "mcem", "if2"}
        "kalman" maximises the exact likelihood of a linear-Gaussian model, and gives standard errors. "mcem" is Monte
        Carlo EM on smoothed paths, which needs densities for the start and the transition. "if2" is iterated
        filtering, which needs only a simulator. "auto" is "kalman" if the model allows it, and otherwise "if2".
    bounds : mapping, optional
        ``(low, high)`` for some names, either of which may be None. A parameter that is not listed is kept above 0
        or -1, or below 1, if the model refuses a value just beyond.
    n_starts : int, optional
        How many searches to make; the further ones start at random near the given ones. By default 4, or 1 for "mcem".
    n_particles, n_iterations : int
        They are for "mcem" and "if2". The default is 200 iterations of the first, and 100 of the second.
    n_jobs : int
        How many workers share out the starts.

    Returns
    -------
    Fit
        Its particle likelihood comes from ten fresh runs at the estimate itself, with five times the particles, or
        more if its standard error is over 0.5.

    Warns
    -----
    ConvergenceWarning
        If the likelihood was still rising when the search ended, or is flat at the estimate.

    References
    ----------
    Ionides, Nguyen, Atchadé, Stoev and King (2015), Inference for dynamic and latent variable models via iterated,
    perturbed Bayes maps. Wei and Tanner (1990), A Monte Carlo implementation of the EM algorithm.

    Examples
    --------
    >>> def level(drift, noise):
    ...     return smc.models.structural([smc.models.LocalLevel(drift)], noise, column="volume")
    >>> fit = smc.maximum_likelihood(level, {"drift": 10.0, "noise": 100.0}, smc.datasets.load("nile"))
    >>> (fit.parameters**2).round().tolist()
    [1469.0, 15099.0]
    """
    check_choice("method", method, ["auto", *_NAMES])
    space = SeriesSpace(start[0] if isinstance(start, list | tuple) and start else start, "start", data)
    listed: Any = start if isinstance(start, list | tuple) else [start]
    guesses = np.array([space.flatten(space.complete(values)) for values in listed])
    family = Family(build, space, guesses[0], data, "start")
    options = Options(check_count("n_particles", n_particles), engine=engine)
    filters = {"auto": ["kalman", "bootstrap"], "kalman": ["kalman"]}.get(method, ["bootstrap"])
    likelihood = Likelihood._of(family, filters, options)
    if method == "auto":
        method = "kalman" if likelihood._is_exact else "if2"
    limits = _find_bounds(space, {} if bounds is None else bounds, likelihood)
    if n_starts is None:
        n_starts = max(len(listed), 1 if method == "mcem" else 4)
    n_starts = check_count("n_starts", n_starts)
    if n_starts < len(listed):
        raise ValueError(f"{len(listed)} starts were given for n_starts={n_starts}.")
    given = np.array([limits.unconstrain(limits.require(guess, "The start")) for guess in guesses])
    unbounded = np.isinf(limits.low) & np.isinf(limits.high)
    scales = np.where(unbounded & np.any(given, axis=0), np.abs(given).max(axis=0), 1.0)
    generator = np.random.default_rng(0 if rng is None and likelihood._is_exact else rng)
    starts = given[np.arange(n_starts) % len(given)]
    starts[len(given) :] += 0.5 * scales * generator.standard_normal((n_starts - len(given), len(scales)))
    search: Search
    if method == "kalman":
        search = ExactSearch(likelihood, limits, scales)
    else:
        kind = MonteCarloEM if method == "mcem" else IteratedFilter
        iterations = kind.n_iterations if n_iterations is None else check_count("n_iterations", n_iterations)
        search = kind(likelihood, limits, scales, options, iterations)
    try:
        fit = _fit(method, search, likelihood, limits, starts, 5 * options.n_particles, generator, n_jobs, progress)
    except InvalidValueError as error:
        error.args = (f"{error} If those parameters are out of range, pass bounds.",)
        raise
    _review_guessed_bounds(limits, bounds or {}, likelihood, fit.parameters.to_numpy())
    return fit


def _find_bounds(space: Space, given: Mapping[str, tuple[Any, Any]], likelihood: Likelihood) -> Bounds:
    """Return the user's bounds, and guess the others from whether the model refuses values beyond 0, -1 or 1."""
    if not isinstance(given, Mapping):
        raise ValueError(f"bounds must map a parameter's name to (low, high), got {given!r:.80}.")
    for name, pair in given.items():
        if name not in space.shapes:
            raise ModelError(f"bounds names {name!r}, which the start does not. {suggest(name, space.shapes)}")
        ends = pair if isinstance(pair, list | tuple) else ()
        if len(ends) != 2 or not all(end is None or isinstance(end, numbers.Real) for end in ends):
            raise ValueError(f"The bounds of {name!r} must be (low, high), as numbers or None; got {pair!r}.")
    start = likelihood._family.reference
    low, high = np.full(len(start), -math.inf), np.full(len(start), math.inf)
    refuses = functools.partial(_refuses, likelihood, start)
    likelihood._total(start, 50)  # Raise if the start itself is refused, so that later refusals are due to the change.
    for k, (label, value) in enumerate(zip(space.labels, start, strict=True)):
        if (name := label.partition("[")[0]) in given:
            given_low, given_high = given[name]
            low[k] = -math.inf if given_low is None else given_low
            high[k] = math.inf if given_high is None else given_high
            continue
        if value >= 0 and refuses(k, -1e-6 * (value or 1)):
            low[k] = 0
        elif abs(value) <= 1 and refuses(k, -1.000001):
            low[k] = -1
        if abs(value) <= 1 and refuses(k, 1.000001):
            high[k] = 1
    return Bounds(space.labels, low, high)


def _refuses(likelihood: Likelihood, values: np.ndarray, k: int, value: float) -> bool:
    """Return whether the filter raises on the first rows, once parameter `k` is changed to `value`."""
    try:
        likelihood._increments(np.where(np.arange(len(values)) == k, value, values), 50, 0, min(likelihood._n_rows, 50))
    except (ValueError, ArithmeticError):
        return True
    return False


def _review_guessed_bounds(
    limits: Bounds, given: Mapping[str, Any], likelihood: Likelihood, values: np.ndarray
) -> None:
    """Warn if the estimate lies near a guessed bound that the model does not impose there.

    A range that depends on other parameters, as a covariance's does, may have widened since the start.
    """
    for k, label in enumerate(limits.labels):
        if label.partition("[")[0] in given:
            continue
        for end, outward in (limits.low[k], -1), (limits.high[k], 1):
            size = abs(end) or likelihood._family.reference[k]
            if abs(values[k] - end) < 0.1 * size and not _refuses(likelihood, values, k, end + outward * 1e-6 * size):
                warn(
                    f"{label!r} was kept from passing {end:g}, which the model refused at the start but allows at the "
                    "estimate. So the top may lie beyond: search again from this estimate, or pass bounds.",
                    ConvergenceWarning,
                )


def _fit(
    method: str,
    search: Search,
    likelihood: Likelihood,
    limits: Bounds,
    starts: np.ndarray,
    n_particles: int,
    rng: np.random.Generator,
    n_jobs: int,
    progress: bool | None,
) -> Fit:
    """Search from each start, and return the best estimate."""
    space = likelihood._family.space
    seeds = rng.integers(2**63, size=len(starts))
    tasks = [(search, likelihood, limits, z, n_particles, seed) for z, seed in zip(starts, seeds, strict=True)]
    batches = [[task] for task in tasks] if n_jobs == 1 else [tasks]
    outcomes = []
    with workers(n_jobs) as run, progress_bar(len(starts), _NAMES[method], " starts", progress) as bar:
        for batch in batches:
            outcomes += run(_search, batch)
            bar.update(len(batch))
    tracks, log_likelihoods = zip(*outcomes, strict=True)
    track = tracks[int(np.argmax(log_likelihoods))]
    values = limits.constrain(track[-1])
    # The best of several noisy log-likelihoods is biased upwards, so it is measured again.
    log_likelihood, error = _measure(likelihood, values, n_particles, rng)
    for more in 4 * n_particles, 16 * n_particles:
        if not error < _TARGET_SE and more <= tuning.MOST:
            log_likelihood, error = _measure(likelihood, values, more, rng)
    if log_likelihood == -math.inf:
        raise ZeroLikelihoodError(
            f"The search ended at {show(space.unflatten(values))}, where nothing explains "
            f"{likelihood._impossible_row(values, n_particles)}. Check that row, or give a start that fits."
        )
    cov = None
    if isinstance(search, ExactSearch):
        cov = search.covariance(track[-1])
        likelihood._review(values)
    else:
        halfway = limits.constrain(track[len(track) // 2])
        _review_convergence(log_likelihood, error, *_measure(likelihood, halfway, n_particles, rng))
    ends = pd.DataFrame(limits.constrain(np.array([one[-1] for one in tracks])), columns=space.labels)
    return Fit(
        method=f"Maximum likelihood by {_NAMES[method]}",
        log_likelihood=log_likelihood,
        log_likelihood_se=error,
        _arguments=space.unflatten(values),
        _table=pd.DataFrame({"estimate": values, "low": limits.low, "high": limits.high}, space.labels),
        _cov=cov,
        _evidence=likelihood._schedule.evidence(),
        _starts=ends.assign(log_likelihood=log_likelihoods).rename_axis("start"),
        _history=pd.DataFrame(limits.constrain(track), columns=space.labels).rename_axis("iteration"),
    )


def _search(
    search: Search, likelihood: Likelihood, limits: Bounds, z: np.ndarray, n_particles: int, seed: int
) -> tuple[np.ndarray, float]:
    """Return the points z that a search went through, and the log-likelihood at the last, which is its estimate."""
    rng = np.random.default_rng(seed)
    with np.errstate(all="ignore"):
        track = search(z, rng)
    return track, _measure(likelihood, limits.constrain(track[-1]), n_particles, rng)[0]


def _measure(
    likelihood: Likelihood, values: np.ndarray, n_particles: int, rng: np.random.Generator
) -> tuple[float, float]:
    """Return the log of the mean of some fresh runs' likelihoods, and its standard error by the jackknife."""
    if likelihood._is_exact:
        return likelihood._total(values), 0.0
    runs = np.array([likelihood._total(values, n_particles, storable_key(rng)) for _ in range(_N_FRESH_RUNS)])
    with np.errstate(all="ignore"):
        leave_one_out = special.logsumexp(np.where(np.eye(len(runs)), -np.inf, runs), axis=1)
        error = float(leave_one_out.std() * math.sqrt(len(runs) - 1))
        return float(special.logsumexp(runs) - math.log(len(runs))), error


def _review_convergence(log_likelihood: float, error: float, halfway: float, halfway_error: float) -> None:
    if not error < 1:
        advice = "so the estimate may be far off. Use more particles."
        warn(f"The log-likelihood has a standard error of {error:.2g}, {advice}", DegeneracyWarning)
    elif log_likelihood - halfway > 1 + 3 * math.hypot(error, halfway_error):
        warn(
            f"The log-likelihood rose by {log_likelihood - halfway:.1f} in the second half of the search, so it may "
            "not have reached the top. Search again from this estimate, or raise n_iterations.",
            ConvergenceWarning,
        )
