"""The peaks of a posterior that differ from a path only by a whole turn of an angle.

They have the same states and other draws, so no search from a guess at the states can tell them apart.
"""

from __future__ import annotations

import math

import numpy as np

from smc.gaussian.path_search import PathSearch

_TURNS = math.tau * np.array([-2, -1, 1, 2])[:, None]
_FURTHER = 0.0, 0.25, 0.5, 1.0  # than the mirror image of a draw
_KNOWN = math.pi / 2  # A Gaussian that is wider than this in an angle takes in the other turns itself.


def other_turns(search: PathSearch) -> np.ndarray:
    """Return what such peaks would add to the log-likelihood at each row.

    An angle's noise is summed over the moves between two readings, and is then taken a turn or two further. This
    may undo any clipping or scaling of the sensors' expansions.
    """
    weighed, angles = search.schedule.weighed, np.flatnonzero(search.calls.is_angle)
    missed = np.zeros(len(weighed))
    if not len(angles) or not weighed.any():
        return missed
    ends = np.flatnonzero(weighed)
    gaps = np.searchsorted(ends, search.row_of_call[search.moves])
    draws = search.path.points[search.moves, len(search.calls.is_angle) :]
    covariances = search.covariances()
    for angle in angles.tolist():
        slopes, is_added = search.expansions.noise_of(search.moves, angle)
        if not is_added[0] and covariances[0, angle, angle] < _KNOWN**2:
            missed[0] += _other_end(search, draws[0] * (slopes[0] != 0))
        slopes = slopes * is_added[:, None]
        noise, variance = (
            np.bincount(gaps, np.sum(slopes * other, axis=1), len(ends))[: len(ends)] for other in (draws, slopes)
        )
        with np.errstate(all="ignore"):
            log_ratios = -_TURNS * (2 * noise + _TURNS) / (2 * variance)
        added = np.logaddexp.reduce(log_ratios, initial=0.0)
        missed[ends] += np.where((variance > 0) & (covariances[ends, angle, angle] < _KNOWN**2), added, 0.0)
    return missed


def _other_end(search: PathSearch, draws: np.ndarray) -> float:
    """Return what the far end of a bounded start would add, given its draws. The two ends of a whole turn meet."""
    length = np.linalg.norm(draws)
    if length < 1:
        return 0.0
    shifts = np.zeros_like(search.policy.shifts)
    shifts[search.moves[0]] = -draws / length
    falls = np.array([search.fall(shifts, 2 * length + further) for further in _FURTHER])
    search.fall(shifts, 0.0)  # This brings back the path's own expansions.
    return float(np.logaddexp(0.0, -np.nan_to_num(falls, nan=np.inf).min()))
