"""Profile likelihood, with intervals that allow for Monte Carlo error (Ionides, Bretó, Park, Smith and King, 2017)."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from smc.errors import ConvergenceWarning, ModelError, check_count, suggest, warn
from smc.inference.family import Family
from smc.inference.gradient_ascent import GradientAscent
from smc.inference.if2 import IteratedFilter, Perturbations
from smc.inference.iterating import IterativeSearch, Running, iterate
from smc.inference.likelihood import Likelihood
from smc.inference.objective import N_FRESH_RUNS, Objective
from smc.inference.optimisation import climb
from smc.inference.priors import Bounds
from smc.inference.routes import laplace_objective
from smc.inference.series_space import SeriesSpace
from smc.inference.surface import MOST_FOR_VALUES, Surface
from smc.particle.options import LIKELIHOOD_METHODS, METHODS, TWISTED, Options
from smc.results.estimate import check_level
from smc.results.fit import Fit, Profile
from smc.ssm.model import StateSpaceModel
from smc.ssm.recording import recorded
from smc.typing import Data, Seed

_STEP = 0.4  # in standard errors
_N_EVEN_STEPS, _MOST_STEPS, _GROWTH = 7, 24, 1.5
_BEYOND = 1.5  # The points go on until the profile has fallen this much further than the cutoff.
_MOST_ROUNDS = 3
_STEEPEST, _MOST_HALVINGS = 0.35, 40
_BANDWIDTH = 3.0  # of the smoother, in points
_FLAT_ERROR = 3.0  # a standard error, on the scale of the search


class _Point(NamedTuple):
    """The best z for one value of the parameter. Of its log-likelihood, the part `exact` has no noise."""

    z: np.ndarray
    log_likelihood: float
    error: float
    exact: float


@recorded
def profile(
    build: Callable[..., StateSpaceModel],
    fit: Fit,
    data: Data,
    name: str,
    *,
    level: float = 0.95,
    n_particles: int | None = None,
    n_iterations: int = 40,
    rng: Seed = None,
) -> Profile:
    """Profile the likelihood in one parameter, and find its confidence interval.

    The parameter steps away from the estimate in both directions, and the others are fitted again at each step, with
    the fit's own likelihood. A particle filter's points are smoothed, and the interval is widened for their noise.

    Parameters
    ----------
    build, data
        Those of the `fit`.
    name : str
        A label of ``fit.parameters``.
    n_particles : int, optional
        By default that of the fit.
    n_iterations : int
        The gradient steps, or passes of IF2, at each point of a particle fit that has over six other parameters.

    Warns
    -----
    ConvergenceWarning
        If some point is clearly more likely than the fit; or if the profile never falls far enough on one side.

    Examples
    --------
    >>> def level(drift, noise):
    ...     return smc.models.structural([smc.models.LocalLevel(drift)], noise, column="volume")
    >>> nile = smc.datasets.load("nile")
    >>> fit = smc.maximum_likelihood(level, {"drift": 10.0, "noise": 100.0}, nile)
    >>> [round(end) for end in smc.profile(level, fit, nile, "drift").interval]
    [16, 77]
    """
    if not isinstance(fit, Fit) or fit._settings is None:
        raise ValueError("The second argument must be a Fit, made by this release's maximum_likelihood.")
    labels, quantile = fit.parameters.index.tolist(), float(special.chdtri(1, 1 - check_level(level)))
    if name not in labels:
        raise ModelError(f"The fit has no parameter {name!r}. {suggest(name, labels)}")
    profiler = _Profiler(build, fit, data, labels.index(name), n_particles, n_iterations, np.random.default_rng(rng))
    with np.errstate(all="ignore"):
        points = profiler.walk(quantile / 2 + _BEYOND)
    bounds, k = profiler.objective.bounds, profiler.k
    zs, heights, errors, exact = map(np.array, zip(*points, strict=True))
    if heights.max() > fit.log_likelihood + 0.1 + 4 * math.hypot(fit.log_likelihood_se, errors[heights.argmax()]):
        gain = heights.max() - fit.log_likelihood
        warn(f"The profile rises {gain:.2g} above the fit. Fit again from its best row.", ConvergenceWarning)

    grid, curve, inflation = _smooth(zs[:, k], heights, errors, exact)
    values = bounds.constrain(np.where(np.arange(len(labels)) == k, grid[:, None], zs[0]))[:, k]
    order = np.argsort(values)
    values, curve, cutoff = values[order], curve[order], quantile / 2 * (1 + inflation)
    table = pd.DataFrame(bounds.constrain(zs), columns=labels).assign(log_likelihood=heights, log_likelihood_se=errors)
    interval = _interval(values, curve - curve.max() + cutoff, bounds.low[k], bounds.high[k], name)
    smooth = pd.Series(curve, pd.Index(values, name=name), name="log_likelihood")
    table = table.sort_values(name, ignore_index=True)
    return Profile(name, level, float(values[curve.argmax()]), interval, cutoff, table, smooth)


class _Profiler:
    """Fits all the parameters but the one at place `k`."""

    def __init__(
        self,
        build: Callable[..., StateSpaceModel],
        fit: Fit,
        data: Data,
        k: int,
        n_particles: int | None,
        n_iterations: int,
        rng: np.random.Generator,
    ) -> None:
        assert fit._settings is not None and fit._cov is not None
        settings, (values, low, high) = fit._settings, fit._table[["estimate", "low", "high"]].to_numpy().T
        space = SeriesSpace(fit.arguments, "fit", data, settings.by)
        method = settings.filter if settings.filter in LIKELIHOOD_METHODS else "bootstrap"
        options = Options(settings.n_particles if n_particles is None else n_particles, method, engine=settings.engine)
        family = Family(build, space, values.copy(), data, "fit")
        likelihood = Likelihood._of(family, [settings.filter], options, settings.alpha)
        readings = likelihood._schedule.evidence().readings
        if not np.array_equal([*readings.values()], [*fit._evidence.readings.values()], equal_nan=True):
            raise ValueError(
                "These readings are not those of the fit. Pass the data that maximum_likelihood was given."
            )
        bounds = Bounds(space.labels, low, high)
        self.k, self._rng, self._top = k, rng, bounds.unconstrain(values)
        slopes = bounds.values_and_slopes(self._top)[1]
        cov = np.nan_to_num(fit._cov / np.outer(slopes, slopes))
        scales = settings.scales * (np.arange(len(values)) != k)
        self.objective = Objective(likelihood, bounds, scales, options.n_particles)
        self._exact = laplace_objective(self.objective) if settings.filter == TWISTED else self.objective
        # Along this step, the others keep to their best if the log-likelihood is quadratic.
        self._step = cov[k] / math.sqrt(cov[k, k]) if cov[k, k] else (np.arange(len(values)) == k) * 1.0
        self._step *= _STEP / max(abs(self._step[k]) * bounds.is_bounded[k], 1.0)
        # A parameter that has run onto the plateau beside a bound has no slope to bring it back.
        self._is_flat = ~(fit._cov.diagonal() < (_FLAT_ERROR * slopes) ** 2) & bounds.is_bounded & (scales != 0)
        self._first_guess = settings.start
        self._search: IterativeSearch | None = None
        if settings.filter in METHODS and np.count_nonzero(scales) > MOST_FOR_VALUES:
            self._search = self._noisy_search(
                options, check_count("n_iterations", n_iterations), cov, settings.is_initial
            )

    def _noisy_search(
        self, options: Options, n_iterations: int, cov: np.ndarray, is_initial: np.ndarray
    ) -> IterativeSearch:
        """Each point starts near its best, so IF2 perturbs it by no more than a few standard errors in a pass."""
        options = dataclasses.replace(options, method="bootstrap")
        objective, own = self.objective, self.objective.likelihood
        if own.method != "bootstrap":
            objective = dataclasses.replace(objective, likelihood=Likelihood._of(own._family, ["bootstrap"], options))
        if objective.has_gradient(self._top):
            return GradientAscent(objective, n_iterations)
        stds = np.sqrt(cov.diagonal())
        scales = np.where(stds > 0, np.minimum(3 * stds, objective.scales), objective.scales)
        perturbations = Perturbations(np.full(len(scales), np.nan), None, is_initial)
        return IteratedFilter(dataclasses.replace(objective, scales=scales), n_iterations, options, perturbations)

    def walk(self, fall: float) -> list[_Point]:
        """Return the points in order, out to where the profile has fallen so far on each side, or cannot go on."""
        points = [self._fit(self._top)]
        for sign in 1, -1:
            step, own = sign * self._step, [points[0] if sign < 0 else points[-1]]
            while len(own) <= _MOST_STEPS and self.objective.value_if_valid(own[-1].z + step) > -math.inf:
                try:
                    own.append(self._fit(own[-1].z + step))
                except ModelError:
                    if len(own) < _N_EVEN_STEPS:
                        raise
                    break  # It has gone so far along a plateau that the model's arithmetic fails.
                highest = max(point.log_likelihood - point.error for point in (*points, *own))
                if len(own) > 3 and own[-1].log_likelihood + own[-1].error < highest - fall:
                    break
                if len(own) > _N_EVEN_STEPS:  # It is far from quadratic, so only the one parameter is moved.
                    step = _GROWTH * step * (np.arange(len(step)) == self.k)
            points += own[1:]
        points = [point for point in points if point.log_likelihood > -math.inf]
        return self._filled_in(sorted(points, key=lambda point: point.z[self.k]), fall)

    def _filled_in(self, points: list[_Point], fall: float) -> list[_Point]:
        """Halve each step over which the profile changes too much to be interpolated, and drop the far points."""
        floor = max((point.log_likelihood for point in points), default=0.0) - fall

        def is_steep(left: _Point, right: _Point) -> bool:
            change = abs(left.log_likelihood - right.log_likelihood) - 3 * (left.error + right.error)
            depth = floor + fall - max(left.log_likelihood, right.log_likelihood)
            return depth < fall and change > _STEEPEST + depth / 2

        for _ in range(_MOST_HALVINGS):
            place = next((k for k, pair in enumerate(itertools.pairwise(points)) if is_steep(*pair)), None)
            if place is None:
                break
            points.insert(place + 1, self._fit((points[place].z + points[place + 1].z) / 2))
        near = [k for k, point in enumerate(points) if point.log_likelihood > floor]
        return points[max(near[0] - 1, 0) : near[-1] + 2] if near else points

    def _improved(self, z: np.ndarray) -> np.ndarray:
        """Return a better point, if one is found. A point that is short of its best would narrow the interval.

        A few parameters go to the peak of a `Surface`, which has none of the discounted score's bias.
        """
        objective, rng, n_particles = self.objective, self._rng, self.objective.n_particles
        best = objective.measure(z, n_particles, rng)
        for _ in range(_MOST_ROUNDS):
            if self._search is None:
                trial = z + Surface(objective, z, n_particles, best.error * N_FRESH_RUNS**0.5, rng).newton_step
            else:
                trial = iterate(self._search, z[None], rng, Running())[0][-1]
            reached = objective.measure(trial, n_particles, rng)
            gain = reached.log_likelihood - best.log_likelihood
            z, best = (trial, reached) if gain > 0 else (z, best)
            if not gain > 0.5:
                break
        return z

    def _fit(self, z: np.ndarray) -> _Point:
        """Return the best point with this value of the parameter. Flat ones are tried from their start too."""
        again = np.where(self._is_flat, self._first_guess, z)
        starts = [z, again] if self._is_flat.any() and self.objective.value_if_valid(again) > -math.inf else [z]
        return max(map(self._fit_from, starts), key=lambda point: point.log_likelihood)

    def _fit_from(self, z: np.ndarray) -> _Point:
        objective = self.objective
        if objective.likelihood.method in METHODS:
            z = self._improved(z) if len(objective.free) else z
            return _Point(z, *objective.measure(z, 2 * objective.n_particles, self._rng), 0.0)
        z = climb(self._exact, z)
        return _Point(z, *objective.measure(z, objective.n_particles, self._rng, 3), self._exact.value(z))


def _smooth(
    x: np.ndarray, heights: np.ndarray, errors: np.ndarray, exact: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return a fine grid, the profile on it, and the ratio of its peak's Monte Carlo variance to its statistical one.

    The exact part is interpolated. The rest is smoothed by local quadratics.
    """
    from scipy import interpolate  # It is slow to load.

    if len(x) < 4:
        raise ModelError("The model explains nothing, or is not valid, a little way from the estimate on either side.")
    places = np.linspace(0, len(x) - 1, 60 * len(x))
    grid = np.interp(places, np.arange(len(x)), x)
    is_even = np.diff(x).max() < 6 * np.diff(x).min()  # Otherwise a spline would swing about on the long steps.
    curve = (interpolate.CubicSpline if is_even else interpolate.PchipInterpolator)(x, exact)(grid)
    if not errors.any():
        return grid, curve, 0.0

    def smoother(place: float) -> np.ndarray:
        """Return the weights of the points in the local value, slope and half the second derivative."""
        roots = np.exp(-(((np.arange(len(x)) - place) / _BANDWIDTH) ** 2) / 4)
        offsets = (x - np.interp(place, np.arange(len(x)), x)) / np.diff(x).min()
        return np.linalg.pinv(np.vander(offsets, 3, increasing=True) * roots[:, None]) * roots

    noisy = heights - exact
    curve += np.array([smoother(place)[0] for place in places]) @ noisy
    hat = np.array([smoother(place)[0] for place in range(len(x))])
    scatter = np.sum((noisy - hat @ noisy) ** 2) / np.sum((np.eye(len(x)) - hat) ** 2)
    at_peak = smoother(places[curve.argmax()])
    slope_variance = at_peak[1] ** 2 @ np.maximum(np.nan_to_num(errors) ** 2, scatter)
    return grid, curve, float(slope_variance / max(-2 * at_peak[2] @ heights, 1e-3))


def _interval(values: np.ndarray, margins: np.ndarray, low: float, high: float, name: str) -> tuple[float, float]:
    """Return the outermost values at which the margins cross zero, or a bound on a side where they never do."""
    inside, ends = np.flatnonzero(margins > 0), []
    for last, beyond, bound in (inside[0], inside[0] - 1, low), (inside[-1], inside[-1] + 1, high):
        if 0 <= beyond < len(values):
            ends.append(float(np.interp(0, margins[[beyond, last]], values[[beyond, last]])))
            continue
        ends.append(float(bound))
        if not abs(values[last] - bound) < 1e-3 * np.ptp(values):
            warn(
                f"The profile has not fallen far enough by {name}={values[last]:.6g}, where it was left. "
                f"So the interval is open as far as {bound:g}.",
                ConvergenceWarning,
            )
    return ends[0], ends[1]
