"""The peaks of a posterior that differ from a path only by a whole turn of an angle.

They have the same states and other draws, so no search from a guess at the states can tell them apart.
"""

from __future__ import annotations

import math

import numpy as np

from smc.gaussian.path_search import PathSearch

_TURNS = math.tau * np.array([-2, -1, 1, 2])[:, None]
_KNOWN = math.pi / 2  # A Gaussian that is wider than this in an angle takes in the other turns itself.


def other_turns(search: PathSearch) -> np.ndarray:
    """Return what such peaks would add to the log-likelihood at each row.

    An angle's noise is summed over the moves between two readings, and is then taken a turn or two further.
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
        slopes = search.expansions.additive_noise(search.moves, angle)
        noise, variance = (
            np.bincount(gaps, np.sum(slopes * other, axis=1), len(ends))[: len(ends)] for other in (draws, slopes)
        )
        with np.errstate(all="ignore"):
            log_ratios = -_TURNS * (2 * noise + _TURNS) / (2 * variance)
        added = np.logaddexp.reduce(log_ratios, initial=0.0)
        missed[ends] += np.where((variance > 0) & (covariances[ends, angle, angle] < _KNOWN**2), added, 0.0)
    return missed
