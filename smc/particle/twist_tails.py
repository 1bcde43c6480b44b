"""Measures how much of a posterior lies in tails that a twisted filter's particles do not reach.

The posterior is set beside its Gaussian fit along some lines through the most probable path. The importance weight w on
a line is the ratio of the two, and N particles seldom meet one above N.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
from scipy import special

from smc.gaussian.path_search import PathSearch

_OUTWARD = np.array([0.5, 1.5, 2.5, 3.25, 4, 4.75, 5.5, 6.5, 8, 11, 16, 25, 40])  # in standard deviations of the fit
_DISTANCES = np.concatenate([-_OUTWARD[::-1], _OUTWARD])[:, None]
_LOG_AREAS = np.log(np.gradient(_DISTANCES, axis=0) / math.sqrt(math.tau)) - _DISTANCES**2 / 2
_LEAST_SHARE = 0.02  # A reading that gives less than this share of the precision along a line hardly shapes its tails.
_DEEP = 15.0  # A line is followed until the log-posterior has fallen this far.


def missed_tails(search: PathSearch, n_particles: int, n_lines: int) -> tuple[np.ndarray, float]:
    """Return what the log-likelihood loses by such tails at each row, and the variance that the rest causes.

    There are lines for every reading, and `n_lines` through the whole path. This overwrites the search's expansions.
    """
    with np.errstate(all="ignore"):
        lines = [*_lines_of_readings(search), _lines_of_paths(search, n_lines)]
        rows, log_weights = (np.concatenate(arrays, axis=-1) for arrays in zip(*lines, strict=True))
        log_weights = np.nan_to_num(log_weights, nan=-np.inf)
        log_weights -= np.logaddexp(special.logsumexp(_LOG_AREAS + log_weights, axis=0), -700.0)
        masses, is_met = np.exp(_LOG_AREAS + log_weights), special.expit(math.log(n_particles) - log_weights)
    # Each is counted from what weights of one would give.
    missed = -np.log(np.maximum(np.sum(masses * is_met, axis=0) * (1 + 1 / n_particles), 1e-300))
    variances = np.sum(masses * is_met * (1 - is_met), axis=0) - n_particles / (1 + n_particles) ** 2
    return np.maximum(np.bincount(rows, missed, len(search.schedule.timeline)), 0.0), max(float(variances.sum()), 0.0)


def _lines_of_readings(search: PathSearch) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield rows and log-weights for the lines on which a reading tells most of a state, with it alone made exact."""
    covariances = search.covariances()
    sensors, d = search.calls.sensors, covariances.shape[1]
    rows, expansions = search.row_of_call[sensors], search.calls.expansions[sensors]
    values, gradients = expansions[:, 0], expansions[:, 1 : 1 + d]
    curvatures = -expansions[:, 1 + d : 1 + d + d * d].reshape(-1, d, d)
    states, directions = search.states[rows], curvatures @ covariances[rows]
    directions /= np.sqrt(np.sum(directions * curvatures, axis=2, keepdims=True))
    shares = np.sum(directions @ curvatures * directions, axis=2)
    for state in range(d):
        told = np.flatnonzero(np.abs(shares[:, state]) > _LEAST_SHARE)
        lines = directions[told, state]
        points = (states[told] + _DISTANCES[:, :, None] * lines).reshape(-1, d)
        actual = search.expansions.log_densities(np.tile(sensors[told], len(_DISTANCES)), points)
        slopes = np.sum(gradients[told] * lines, axis=1)
        fitted = values[told] + _DISTANCES * slopes - _DISTANCES**2 * shares[told, state] / 2
        yield rows[told], actual.reshape(fitted.shape) - fitted


def _lines_of_paths(search: PathSearch, n_lines: int) -> tuple[np.ndarray, np.ndarray]:
    """Return rows and log-weights for lines on which one state is raised or lowered all along the path.

    These show what many weak readings do together, as after a vague start.
    """
    variances = search.covariances().diagonal(axis1=1, axis2=2)
    lines = {state: search.shifts_raising(state) for state in np.flatnonzero(variances.any(axis=0))[:n_lines].tolist()}
    lines = {state: shifts for state, shifts in lines.items() if np.isfinite(shifts).all()}
    falls = np.full((2, len(_OUTWARD), len(lines)), np.inf)
    for line, shifts in enumerate(lines.values()):
        for side, sign in enumerate((-1, 1)):
            for place, distance in enumerate(_OUTWARD.tolist()):
                falls[side, place, line] = search.fall(shifts, sign * distance)
                if not falls[side, place, line] < _DEEP:
                    break
    return variances[:, list(lines)].argmax(axis=0), _DISTANCES**2 / 2 - np.vstack([falls[0, ::-1], falls[1]])
