"""The routes to a maximum of the likelihood, and the choice among them."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from smc.errors import ConvergenceWarning, DegeneracyWarning, ModelError, ZeroLikelihoodError, collected_warnings, warn
from smc.inference import tuning
from smc.inference.corrected_laplace import correct
from smc.inference.gradient_ascent import GradientAscent
from smc.inference.if2 import IteratedFilter, Perturbations
from smc.inference.iterating import IterativeSearch, Running, iterate
from smc.inference.likelihood import Likelihood, storable_key
from smc.inference.mcem import MonteCarloEM
from smc.inference.objective import N_FRESH_RUNS, Measure, Objective
from smc.inference.optimisation import climb, covariance
from smc.inference.particle_estimator import ParticleEstimator
from smc.inference.surface import MOST_FOR_VALUES, Surface
from smc.mcmc.parameters import show
from smc.parallel import workers
from smc.particle.options import LIKELIHOOD_METHODS, TWISTED, Options

_NAMES = {
    "kalman": "the Kalman filter",
    "hmm": "the hidden Markov filter",
    "extended": "the extended Kalman filter",
    "unscented": "the unscented Kalman filter",
    "imm": "the interacting multiple model filter",
    "laplace": "the Laplace approximation",
}
_MORE_PARTICLES = 5
_TARGET_SE = 0.5  # The log-likelihood is measured again, with more particles, unless its standard error is below this.
_TARGET_NOISE = 0.3  # of the runs from which the curvature is found


class Found(NamedTuple):
    """The end of a route.

    Attributes
    ----------
    objective : Objective
        The one by which the estimate was measured.
    track : array
        The points z that the best search went through. The last is the estimate, and `cov` is its covariance.
    ends, heights : array
        Where each search ended, and the log-likelihood there.
    """

    name: str
    objective: Objective
    track: np.ndarray
    measure: Measure
    cov: np.ndarray
    ends: np.ndarray
    heights: list[float]
    has_warned: bool = False  # that the estimate may be far from the top


def laplace_objective(objective: Objective) -> Objective:
    """Return the same objective on the Laplace approximation. Raises `ModelError` if the model has none."""
    return dataclasses.replace(objective, likelihood=_like(objective, "laplace"), _has_gradient=None)


def is_smooth(likelihood: Likelihood) -> bool:
    """Return whether a particle likelihood's model is traced once, and has no jump in the parameters."""
    if likelihood.engine_reason is not None:
        return False
    estimator = likelihood._estimators.at(likelihood._estimators.typical)
    return isinstance(estimator, ParticleEstimator) and estimator.jump is None


def _like(objective: Objective, method: str) -> Likelihood:
    with collected_warnings(quiet=True):  # The first likelihood has given any warnings about the model.
        options = Options(objective.n_particles or 1, TWISTED)
        return Likelihood._of(objective.likelihood._family, [method], options)


@dataclass
class Routes:
    """The searches of one call of `maximum_likelihood`."""

    objective: Objective
    options: Options
    perturbations: Perturbations
    n_iterations: int | None
    rng: np.random.Generator
    running: Running

    def take(self, method: str, starts: np.ndarray, n_given: int) -> Found:
        """Search from some starts, of which the first few are the user's own."""
        objective, likelihood = self.objective, self.objective.likelihood
        if not likelihood._is_random:
            return self._without_noise(starts)
        if method == TWISTED:
            found = self._by_laplace(objective, starts, n_given, is_asked=True)
            assert found is not None
            return found
        steers_if2 = np.any(self.perturbations.stds > 0) or self.perturbations.is_initial.any()
        if method == "auto" and not steers_if2 and is_smooth(likelihood):
            with contextlib.suppress(ModelError, ZeroLikelihoodError):
                twisted = dataclasses.replace(objective, likelihood=_like(objective, TWISTED))
                if (found := self._by_laplace(twisted, starts, n_given, is_asked=False)) is not None:
                    return found
        return self._by_particles(method, starts, n_given)

    def _climb(self, objective: Objective, starts: np.ndarray) -> tuple[np.ndarray, list[float], int]:
        """Return the peak from each start, its height, and which is the highest."""
        with workers(self.running.n_jobs) as run:
            ends = np.array(run(climb, [(objective, z) for z in starts]))
        heights = [objective.value(z) for z in ends]
        best = int(np.argmax(heights))
        self._require_explained(objective, ends[best], heights[best])
        return ends, heights, best

    def _without_noise(self, starts: np.ndarray) -> Found:
        objective, likelihood = self.objective, self.objective.likelihood
        ends, heights, best = self._climb(objective, starts)
        total = likelihood._total(objective.bounds.constrain(ends[best]), reviews=likelihood._needs_review)
        track, cov = np.array([starts[best], ends[best]]), covariance(objective, ends[best])
        return Found(_NAMES[likelihood.method], objective, track, Measure(total, 0.0), cov, ends, heights)

    def _by_laplace(self, twisted: Objective, starts: np.ndarray, n_given: int, is_asked: bool) -> Found | None:
        """Unless this route was asked for, return None as soon as its Gaussian fit is seen to be at fault."""
        laplace, n_particles = laplace_objective(twisted), twisted.n_particles
        if not (is_asked or laplace.is_trusted(starts[0])):
            return None
        ends, heights, best = self._climb(laplace, starts)
        if not (is_asked or (laplace.is_trusted(ends[best]) and twisted.is_trusted(ends[best]))):
            return None
        z, cov = correct(laplace, twisted, ends[best], self.rng)
        measure = twisted.measure(z, n_particles, self.rng)
        if not (is_asked or (measure.error < _TARGET_SE / 2 and twisted.is_trusted(z))):
            return None
        twisted.likelihood._review_fits(twisted.bounds.constrain(z)[None], n_particles)
        track = np.array([starts[best], ends[best], z])
        for start in starts[:n_given]:
            rival = twisted.measure(start, n_particles, self.rng, 2)
            rival = twisted.measure(start, n_particles, self.rng) if rival[0] > measure[0] - 1 else rival
            if rival.log_likelihood > measure.log_likelihood:
                track, measure = np.vstack([track, start]), rival
        name = "the Laplace approximation, corrected by the twisted filter"
        return Found(name, twisted, track, measure, cov, ends, heights)

    def _by_particles(self, method: str, starts: np.ndarray, n_given: int) -> Found:
        objective, n_particles = self.objective, _MORE_PARTICLES * self.objective.n_particles
        takes_steps = method in ("auto", "bootstrap") and objective.has_gradient(starts[0])
        if objective.likelihood.method != "bootstrap":
            name = f"a simplex search on the {LIKELIHOOD_METHODS[method]} filter"
            tracks = [self._by_simplex(z) for z in starts]
        else:
            search = self._first_search(method, starts[0], takes_steps)
            name, tracks = search.name, iterate(search, starts, self.rng, self.running)
            takes_steps &= not isinstance(search, GradientAscent)
        given = [self._height(z, n_particles) for z in starts[:n_given]]
        heights = [self._height(track[-1], n_particles) for track in tracks]
        ends, best = np.array([track[-1] for track in tracks]), int(np.argmax(heights))
        track, height = tracks[best], heights[best]
        halfway = track[len(track) // 2]
        if max(given) > height:
            track, height = np.vstack([track, starts[np.argmax(given)]]), max(given)
        if takes_steps and height > -math.inf:
            name += " and gradient steps"
            (further,) = iterate(GradientAscent(objective, self.n_iterations), track[-1:], self.rng, self.running)
            halfway = further[len(further) // 2]
            if (reached := self._height(further[-1], n_particles)) > height:
                track, ends[best], heights[best] = np.vstack([track, further[1:]]), further[-1], reached
        measure, surface = self._measure_peak(track[-1], n_particles)
        peak = track[-1] + surface.newton_step  # The surface has none of the bias that the searches have.
        if takes_steps and self._height(peak, n_particles) > measure.log_likelihood + 2 * measure.error:
            track, measure = np.vstack([track, peak]), objective.measure(peak, n_particles, self.rng)
        has_warned = _review_convergence(*measure, *objective.measure(halfway, n_particles, self.rng))
        return Found(name, objective, track, measure, surface.cov, ends, heights, has_warned)

    def _first_search(self, method: str, z: np.ndarray, takes_steps: bool) -> IterativeSearch:
        objective = self.objective
        if method == "mcem":
            return MonteCarloEM(objective, self.n_iterations, self.options)
        if method == "gradient":
            objective.likelihood._score(objective.bounds.constrain(z), 50)  # This raises if there is no gradient.
        elif not (takes_steps and objective.likelihood._family.space.per_series):
            return IteratedFilter(objective, self.n_iterations, self.options, self.perturbations)
        return GradientAscent(objective, self.n_iterations)

    def _by_simplex(self, start: np.ndarray) -> np.ndarray:
        """Search by Nelder and Mead's method with fixed random numbers, and then step to the peak of a `Surface`."""
        from scipy import optimize  # It is slow to load.

        objective, key = self.objective, storable_key(self.rng)
        axes = np.diag(objective.scales)[objective.free]
        settings = {"initial_simplex": 0.5 * np.eye(len(axes) + 1)[:, 1:], "xatol": 1e-3, "fatol": math.inf}
        with np.errstate(all="ignore"):
            end = optimize.minimize(
                lambda u: -objective.value(start + u @ axes, key),
                0 * axes[:, 0],
                method="Nelder-Mead",
                options=settings,
            )
        z = start + end.x @ axes
        noise = objective.measure(z, objective.n_particles, self.rng).error * math.sqrt(N_FRESH_RUNS)
        return np.array([start, z, z + Surface(objective, z, objective.n_particles, noise, self.rng).newton_step])

    def _height(self, z: np.ndarray, n_particles: int) -> float:
        return self.objective.measure(z, n_particles, self.rng).log_likelihood

    def _measure_peak(self, z: np.ndarray, n_particles: int) -> tuple[Measure, Surface]:
        """The best of several noisy log-likelihoods is biased upwards, so it is measured again."""
        objective, used = self.objective, n_particles
        measure = objective.measure(z, n_particles, self.rng)
        for more in 4 * n_particles, 16 * n_particles:
            if not measure.error < _TARGET_SE and more <= tuning.MOST:
                measure, used = objective.measure(z, more, self.rng), more
        self._require_explained(objective, z, measure.log_likelihood)
        variance = measure.error**2 * N_FRESH_RUNS * used  # that of a run, times its particles
        count = int(np.clip(np.nan_to_num(variance / _TARGET_NOISE**2, nan=used), objective.n_particles, used))
        count = objective.n_particles if len(objective.free) > MOST_FOR_VALUES else count  # It takes many runs.
        return measure, Surface(objective, z, count, math.sqrt(variance / count), self.rng)

    def _require_explained(self, objective: Objective, z: np.ndarray, log_likelihood: float) -> None:
        if log_likelihood == -math.inf:
            likelihood, values = objective.likelihood, objective.bounds.constrain(z)
            row = likelihood._impossible_row(values, objective.n_particles)
            raise ZeroLikelihoodError(
                f"The search ended at {show(likelihood._family.space.unflatten(values))}, where nothing explains "
                f"{row}. Check that row, or give a start that fits."
            )


def _review_convergence(log_likelihood: float, error: float, halfway: float, halfway_error: float) -> bool:
    """Warn if the estimate may be far from the top, and return whether it may."""
    if not error < 1:
        advice = "so the estimate may be far off. Use more particles."
        warn(f"The log-likelihood has a standard error of {error:.2g}, {advice}", DegeneracyWarning)
    elif log_likelihood - halfway > 1 + 3 * math.hypot(error, halfway_error):
        warn(
            f"The log-likelihood rose by {log_likelihood - halfway:.1f} in the second half of the search, so it may "
            "not have reached the top. Search again from this estimate, or raise n_iterations.",
            ConvergenceWarning,
        )
    else:
        return False
    return True
