"""Maximum likelihood: reads the arguments, takes one of the `routes`, and makes the result."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from smc.errors import ConvergenceWarning, InvalidValueError, check_choice, check_count, warn
from smc.inference.family import Family
from smc.inference.guessed_bounds import find_bounds, review_guessed_bounds
from smc.inference.if2 import Perturbations
from smc.inference.iterating import Running
from smc.inference.likelihood import ALPHA, EXACT, WITHOUT_PARTICLES, Likelihood
from smc.inference.objective import Objective
from smc.inference.routes import Found, Routes
from smc.inference.series_space import SeriesSpace
from smc.io.files import FilePath
from smc.mcmc.runner import Start
from smc.mcmc.saving import RunFile
from smc.particle.options import LIKELIHOOD_METHODS, METHODS, Options
from smc.results.fit import Fit, FitSettings
from smc.ssm.fingerprint import fingerprint
from smc.ssm.model import StateSpaceModel
from smc.ssm.recording import recorded
from smc.typing import Data, Seed

_SEARCHES = "if2", "gradient", "mcem"


@recorded
def maximum_likelihood(
    build: Callable[..., StateSpaceModel],
    start: Start,
    data: Data,
    *,
    method: str = "auto",
    bounds: Mapping[str, tuple[Any, Any]] | None = None,
    by: Hashable = None,
    per_series: Sequence[str] = (),
    n_starts: int | None = None,
    n_particles: int = 2000,
    n_iterations: int | None = None,
    perturbations: Mapping[str, Any] | float | None = None,
    cooling: float | None = None,
    initial_value_parameters: Sequence[str] = (),
    alpha: float = ALPHA,
    checkpoint: FilePath | None = None,
    engine: str = "auto",
    n_jobs: int = 1,
    progress: bool | None = None,
    rng: Seed = None,
) -> Fit:
    """Find the parameters under which the data are most likely, with their standard errors.

    The estimate is never a point whose measured likelihood is lower than that of a given start.

    Parameters
    ----------
    build : function
        It takes the parameters by name, and returns the model.
    start : mapping, or a list of them
        A first guess for each parameter's name. The guess for an unbounded parameter also sets its scale, so give the
        right order of magnitude rather than zero.
    method : str
        "auto" maximises an exact likelihood if there is one. Otherwise it maximises the Laplace approximation, and
        corrects that by the twisted filter. If no Gaussian fits, it runs IF2, and then takes gradient steps if it can.
        Any method of `Likelihood` may be named, or one of these searches on the bootstrap filter: "if2", iterated
        filtering; "gradient", steps along the discounted score; "mcem", Monte Carlo EM on smoothed paths.
    bounds : mapping, optional
        ``(low, high)`` for some names, either of which may be None. A parameter that is not listed is kept above 0
        or -1, or below 1, if the model refuses a value just beyond.
    by, per_series, alpha
        They are as in `Likelihood`.
    n_starts : int, optional
        How many searches to make; the further ones start at random near the given ones. By default 4, or 1 for "mcem"
        and "gradient".
    n_particles, n_iterations : int
        The default is 100 passes of IF2, 100 gradient steps, or 200 iterations of EM.
    perturbations : mapping or float, optional
        For IF2, the standard deviation of a parameter's random walk in one row of the first pass. It is on the scale of
        the search, which is the logarithm or the logit of a bounded parameter. Zero holds a parameter fixed in any
        method. For one that is not listed, IF2 chooses the size.
    cooling : float, optional
        The share of the perturbations that is left after 50 passes. It is 0.5 if any are given. Otherwise they fall
        about twentyfold over all the passes.
    initial_value_parameters : list of str
        Those that only set the start, which IF2 perturbs only there.
    checkpoint : path, optional
        A file to which IF2, gradient steps and EM are saved every few seconds. If it exists, they go on from it.
    n_jobs : int
        How many workers share out the starts.

    Returns
    -------
    Fit
        A particle likelihood comes from ten fresh runs at the estimate itself. Unless they are twisted, they have five
        times the particles, or more if the standard error is over 0.5.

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
    check_choice("method", method, ["auto", *WITHOUT_PARTICLES, *LIKELIHOOD_METHODS, *_SEARCHES])
    listed: Any = start if isinstance(start, list | tuple) and start else [start]
    space = SeriesSpace(listed[0], "start", data, by, per_series)
    guesses = np.array([space.flatten(space.complete(values)) for values in listed])
    controls = Perturbations.of(space, perturbations, cooling, initial_value_parameters)
    n_iterations = None if n_iterations is None else check_count("n_iterations", n_iterations)
    if n_starts is None:
        n_starts = max(len(listed), 1 if method in ("mcem", "gradient") else 4)
    n_starts = check_count("n_starts", n_starts)
    if n_starts < len(listed):
        raise ValueError(f"{len(listed)} starts were given for n_starts={n_starts}.")

    family = Family(build, space, guesses[0], data, "start")
    filters = [*EXACT, "bootstrap"] if method == "auto" else [method if method not in _SEARCHES else "bootstrap"]
    options = Options(n_particles, method if method in LIKELIHOOD_METHODS else "bootstrap", engine=engine)
    likelihood = Likelihood._of(family, filters, options, alpha)
    limits = find_bounds(space, {} if bounds is None else bounds, likelihood)
    given = np.array([limits.unconstrain(limits.require(guess, "The start")) for guess in guesses])
    scales = np.where(~limits.is_bounded & np.any(given, axis=0), np.abs(given).max(axis=0), 1.0) * (controls.stds != 0)
    generator = np.random.default_rng(0 if rng is None and not likelihood._is_random else rng)
    starts = given[np.arange(n_starts) % len(given)]
    starts[len(given) :] += 0.5 * scales * generator.standard_normal((n_starts - len(given), len(scales)))

    file = None
    if checkpoint is not None:
        settings = {"method": method, "start": guesses, "bounds": [limits.low, limits.high], "by": by, "alpha": alpha}
        settings |= {"n_starts": n_starts, "n_particles": n_particles, "n_iterations": n_iterations}
        settings |= {"perturbations": controls._asdict(), "rng": rng if isinstance(rng, numbers.Integral) else None}
        settings |= {"data": family.frames, "engine": likelihood._estimators.engine}
        settings["second model"] = fingerprint(family.model(likelihood._estimators.typical))
        file = RunFile(checkpoint, "maximum likelihood run", fingerprint(likelihood._schedule.model, **settings))
    objective = Objective(likelihood, limits, scales, options.n_particles)
    routes = Routes(objective, options, controls, n_iterations, generator, Running(n_jobs, progress, file))
    try:
        found = routes.take(method, starts, len(given))
    except InvalidValueError as error:
        error.args = (f"{error} If those parameters are out of range, pass bounds.",)
        raise
    used = found.objective.likelihood.method
    fit = _result(
        found, FitSettings(used, by, options.n_particles, engine, alpha, scales, controls.is_initial, given[0])
    )
    review_guessed_bounds(limits, bounds or {}, likelihood, fit.parameters.to_numpy())
    return fit


def _result(found: Found, settings: FitSettings) -> Fit:
    likelihood, limits = found.objective.likelihood, found.objective.bounds
    space = likelihood._family.space
    values, slopes = limits.constrain(found.track[-1]), limits.values_and_slopes(found.track[-1])[1]
    flat = np.array(space.labels)[np.isnan(found.cov.diagonal())].tolist()
    if flat and not found.has_warned:
        cause = (
            "The estimate lies at a bound, as a variance of zero does, or the data cannot tell some parameters apart."
        )
        if likelihood.method in METHODS:
            cause += " Or the filter's noise hides the peak; then use more particles."
        warn(
            f"The likelihood has no peak in {flat}, so there are no standard errors for them. {cause} The "
            "other errors take those as known, and may be far too small; smc.profile does not.",
            ConvergenceWarning,
        )
    ends = pd.DataFrame(limits.constrain(found.ends), columns=space.labels)
    return Fit(
        method=f"Maximum likelihood by {found.name}",
        log_likelihood=found.measure.log_likelihood,
        log_likelihood_se=found.measure.error,
        n_overflows=likelihood._n_overflows,
        _arguments=space.named(values),
        _table=pd.DataFrame({"estimate": values, "low": limits.low, "high": limits.high}, space.labels),
        _cov=found.cov * np.outer(slopes, slopes),
        _evidence=likelihood._schedule.evidence(),
        _starts=ends.assign(log_likelihood=found.heights).rename_axis("start"),
        _history=pd.DataFrame(limits.constrain(found.track), columns=space.labels).rename_axis("iteration"),
        _settings=settings,
    )
