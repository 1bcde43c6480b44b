"""Looks for the parts of a posterior that a twisted filter would miss.

Its particles stay near one Gaussian. So their weights may be even, and their error bar small, while much of the
posterior lies elsewhere: in heavy tails, or around other peaks. Nothing here changes an estimate, and the pilot runs
have fixed seeds, so the verdict depends only on the model and the data.
"""

from __future__ import annotations

import contextlib
import math
from typing import NamedTuple

import numpy as np
from scipy import special

from smc.angles import wrap
from smc.gaussian.path_search import NoPathError, PathSearch
from smc.particle.twist_fit import Twist

_DISTANCES = np.array([0.5, 1.5, 2.5, 3.5, 4.5, 6, 8, 11, 16, 25, 40])  # in standard deviations of the fit
_LEAST_SHARE = 0.02  # A reading that gives less than this share of the precision along a line hardly shapes its tails.
_FEWEST_PARTICLES = 1000  # With fewer, the noise is plain to see, and it is no fault of the fit.
_N_PILOTS, _MOST_ITERATIONS = 8, 40
# Small runs lose a long track, and searches from their paths are slow. So a long series gets a share of those two.
_FULL_REVIEW_ROWS, _LEAST_EFFORT = 1000, 0.25
_APART, _DISTINCT = 0.3, 3.0  # Two paths part, and belong to different peaks, beyond these standard deviations.
_HARMLESS = 0.02  # A shortfall of the log-likelihood that is below this is not reported.
_MOST_ERRORS = 6.0


class Verdict(NamedTuple):
    """About how far the log-likelihood falls short, and a sentence on the cause if that is too far."""

    shortfall: float
    cause: str | None = None


def review_twist(twist: Twist, n_particles: int) -> Verdict:
    """Judge the fit for a filter of so many particles."""
    search = twist.search
    if not search.has_converged:
        return Verdict(math.inf, "The search for the most probable path did not end at a peak to fit")
    missed, variance = _tails(search, max(n_particles, _FEWEST_PARTICLES))
    shortfall = float(missed.sum())
    if shortfall > max(_HARMLESS, math.sqrt(variance)):
        where = search.schedule.timeline.label(int(missed.argmax()))
        return Verdict(math.inf, f"The posterior has heavier tails than its Gaussian fit, most of all at {where}")
    if search.expansions.is_log_concave:
        return Verdict(shortfall)
    try:
        verdict = _compare_with_bootstrap(twist)
    finally:
        twist.fit()
    return Verdict(shortfall + verdict.shortfall, verdict.cause)


def _tails(search: PathSearch, n_particles: int) -> tuple[np.ndarray, float]:
    """Return the share of the posterior that the particles miss at each row, and the variance that the rest causes.

    Each reading's own density takes the place of its Gaussian in the fit, along the lines on which it tells most. The
    importance weight w on a line is the ratio of the two, and N particles seldom meet one above N.
    """
    covariances = search.covariances()
    sensors, d = search.calls.sensors, covariances.shape[1]
    rows, expansions = search.row_of_call[sensors], search.calls.expansions[sensors]
    values, gradients = expansions[:, 0], expansions[:, 1 : 1 + d]
    curvatures = -expansions[:, 1 + d : 1 + d + d * d].reshape(-1, d, d)
    distances = np.concatenate([-_DISTANCES[::-1], _DISTANCES])[:, None]
    log_areas = np.log(np.gradient(distances, axis=0) / math.sqrt(math.tau)) - distances**2 / 2
    states, directions = search.states[rows], curvatures @ covariances[rows]
    missed, variance = np.zeros(len(covariances)), 0.0
    with np.errstate(all="ignore"):
        directions /= np.sqrt(np.sum(directions * curvatures, axis=2, keepdims=True))
        shares = np.sum(directions @ curvatures * directions, axis=2)
        for state in range(d):
            told = np.flatnonzero(np.abs(shares[:, state]) > _LEAST_SHARE)
            lines = directions[told, state]
            points = (states[told] + distances[:, :, None] * lines).reshape(-1, d)
            actual = search.expansions.log_densities(np.tile(sensors[told], len(distances)), points)
            slopes = np.sum(gradients[told] * lines, axis=1)
            fitted = values[told] + distances * slopes - distances**2 * shares[told, state] / 2
            log_weights = np.nan_to_num(actual.reshape(fitted.shape) - fitted, nan=-np.inf)
            log_weights -= np.logaddexp(special.logsumexp(log_areas + log_weights, axis=0), -700.0)
            masses, is_met = np.exp(log_areas + log_weights), special.expit(math.log(n_particles) - log_weights)
            np.add.at(missed, rows[told], np.sum(masses * (1 - is_met), axis=0) - 1 / (1 + n_particles))
            variance += np.sum(np.sum(masses * is_met * (1 - is_met), axis=0) - n_particles / (1 + n_particles) ** 2)
    return np.maximum(missed, 0.0), max(variance, 0.0)


def _compare_with_bootstrap(twist: Twist) -> Verdict:
    """Judge the fit by what small bootstrap runs find. This leaves the search at another path."""
    search = twist.search
    search.scale_hessians(1 / twist.narrowness)
    states, log_masses = search.states, search.log_masses()
    stds = np.sqrt(search.covariances().diagonal(axis1=1, axis2=2))
    effort = min(max(_FULL_REVIEW_ROWS / len(states), _LEAST_EFFORT), 1.0)
    n_pilots = math.ceil(effort * _N_PILOTS)
    twisted = [twist.pilot(key).log_likelihood for key in range(n_pilots)]
    pilots = list(twist.bootstrap_paths(n_pilots))
    untwisted, shortfall = [log_likelihood for log_likelihood, _ in pilots], 0.0
    for path in [*(path for _, path in pilots), *twist.prior_paths(n_pilots // 2)]:
        with contextlib.suppress(NoPathError):
            search.run(path, math.ceil(effort * _MOST_ITERATIONS))
            missed = _other_peaks(search, states, stds, log_masses)
            shortfall = max(shortfall, missed.sum())
            if shortfall > _HARMLESS:
                where = search.schedule.timeline.label(int(missed.argmax()))
                return Verdict(math.inf, f"The posterior has a peak that its Gaussian fit leaves out, from {where}")
    if len(untwisted) < _N_PILOTS:
        return Verdict(shortfall)
    # The logarithm of any unbiased estimate is too low on average, so the higher of the two is the nearer.
    with np.errstate(invalid="ignore"):
        excess = np.mean(untwisted) - np.mean(twisted)
        error = np.sqrt((np.var(untwisted, ddof=1) + np.var(twisted, ddof=1)) / _N_PILOTS)
    if excess == math.inf or excess > max(_HARMLESS, _MOST_ERRORS * error):
        return Verdict(math.inf, f"Small bootstrap runs beat the Gaussian fit by {excess:.2g} in log-likelihood")
    return Verdict(shortfall)


def _other_peaks(search: PathSearch, states: np.ndarray, stds: np.ndarray, log_masses: np.ndarray) -> np.ndarray:
    """Return, at each row where the search's path leaves some `states` for another peak, what that peak would add.

    Each stretch on which the two paths are apart is a choice of its own, with its own Laplace approximation.
    """
    smooth = search.expansions.smooth_columns
    offsets = search.states - states
    offsets = np.abs(np.where(search.calls.is_angle, wrap(offsets), offsets))
    distances = np.max((offsets / (stds + 1e-9 * np.abs(states) + 1e-300))[:, smooth], axis=1, initial=0.0)
    stretches = np.flatnonzero(np.diff(distances > _APART, prepend=False, append=False)).reshape(-1, 2)
    missed = np.zeros(len(states))
    if len(stretches):
        # The moves that lead off the first path and back onto it belong to a stretch too.
        firsts = np.append(0, (stretches[:-1, 1] + stretches[1:, 0] + 1) // 2)
        log_ratios = np.add.reduceat(search.log_masses() - log_masses, firsts)
        missed[stretches[:, 0]] = np.logaddexp(0.0, log_ratios) * (np.maximum.reduceat(distances, firsts) > _DISTINCT)
    return missed
