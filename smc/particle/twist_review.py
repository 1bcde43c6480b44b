"""Looks for the parts of a posterior that a twisted filter would miss.

Its particles stay near one Gaussian. So their weights may be even, and their error bar small, while much of the
posterior lies elsewhere: in heavy tails, or around other peaks. Nothing here changes an estimate, and the pilot runs
have fixed seeds, so the verdict depends only on the model and the data.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from smc.angles import wrap
from smc.gaussian.path_search import NoPathError, PathSearch
from smc.gaussian.turns import other_turns
from smc.particle.twist_fit import Twist
from smc.particle.twist_tails import missed_tails

_FEWEST_PARTICLES = 1000  # With fewer, the noise is plain to see, and it is no fault of the fit.
_N_PILOTS, _MOST_ITERATIONS, _N_LINES = 8, 40, 4
# Small runs lose a long track, and searches from their paths are slow. So a long series gets a share of those three.
_FULL_REVIEW_ROWS, _LEAST_EFFORT = 1000, 0.25
_APART, _DISTINCT = 0.3, 3.0  # Two paths part, and belong to different peaks, beyond these standard deviations.
_HARMLESS = 0.02  # A shortfall of the log-likelihood that is below this is not reported.
# A run that is compared has this many particles times rows, within these counts of particles.
_PARTICLE_ROWS, _FEWEST_COMPARED, _MOST_PARTICLES = 50_000, 50, 4000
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
    effort = min(max(_FULL_REVIEW_ROWS / len(search.schedule.timeline), _LEAST_EFFORT), 1.0)
    reviews: list[Callable[[], Verdict]] = [lambda: _review_tails(search, effort, max(n_particles, _FEWEST_PARTICLES))]
    if search.calls.is_angle.any():
        reviews.insert(0, lambda: _review_turns(search))
    if not search.expansions.is_log_concave:
        reviews += [lambda: _review_peaks(twist, effort), lambda: _review_likelihood(twist)]
    shortfall = 0.0
    for review in reviews:
        verdict = review()
        twist.fit()  # A review may leave the search and the tapes as it likes.
        if verdict.cause is not None:
            return verdict
        shortfall += verdict.shortfall
    return Verdict(shortfall)


def _review_turns(search: PathSearch) -> Verdict:
    missed = other_turns(search)
    if missed.sum() > _HARMLESS:
        where = search.schedule.timeline.label(int(missed.argmax()))
        return Verdict(math.inf, f"An angle may have gone round the other way at {where}, unlike in the Gaussian fit")
    return Verdict(float(missed.sum()))


def _review_tails(search: PathSearch, effort: float, n_particles: int) -> Verdict:
    missed, variance = missed_tails(search, n_particles, math.ceil(effort * _N_LINES))
    if missed.sum() > max(_HARMLESS, math.sqrt(variance) / 2):
        where = search.schedule.timeline.label(int(missed.argmax()))
        return Verdict(math.inf, f"The posterior has heavier tails than its Gaussian fit, most of all at {where}")
    return Verdict(float(missed.sum()))


def _review_likelihood(twist: Twist) -> Verdict:
    """Set the filter beside the bootstrap filter. The logarithm of either is too low on average, so the higher wins."""
    n_particles = min(_PARTICLE_ROWS // len(twist.search.schedule.timeline), _MOST_PARTICLES)
    if n_particles < _FEWEST_COMPARED:
        return Verdict(0.0)
    twisted = twist.log_likelihoods(n_particles, _N_PILOTS)
    twist.untwist()
    untwisted = twist.log_likelihoods(n_particles, _N_PILOTS)
    with np.errstate(invalid="ignore"):  # Medians keep one run that meets a huge weight from hiding a poor fit.
        excess = np.mean(untwisted) - np.median(twisted)
        spread = 1.5 * np.median(np.abs(twisted - np.median(twisted)))
        error = np.sqrt((np.var(untwisted, ddof=1) + spread**2) / _N_PILOTS)
    if excess == math.inf or excess > max(_HARMLESS, _MOST_ERRORS * error):
        return Verdict(math.inf, f"Small bootstrap runs beat the Gaussian fit by {excess:.2g} in log-likelihood")
    return Verdict(0.0)


def _review_peaks(twist: Twist, effort: float) -> Verdict:
    """Search again from the paths of small bootstrap runs, and from extreme paths of the prior."""
    search = twist.search
    search.scale_hessians(1 / twist.narrowness)
    states, log_masses = search.states, search.log_masses()
    stds = np.sqrt(search.covariances().diagonal(axis1=1, axis2=2))
    n_pilots, shortfall = math.ceil(effort * _N_PILOTS), 0.0
    for path in [*(path for _, path in twist.bootstrap_paths(n_pilots)), *twist.prior_paths(n_pilots // 2)]:
        with contextlib.suppress(NoPathError):
            search.run(path, math.ceil(effort * _MOST_ITERATIONS))
            missed = _other_peaks(search, states, stds, log_masses)
            shortfall = max(shortfall, missed.sum())
            if shortfall > _HARMLESS:
                where = search.schedule.timeline.label(int(missed.argmax()))
                return Verdict(math.inf, f"The posterior has a peak that its Gaussian fit leaves out, from {where}")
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
