"""Smooths the tracks: their existence, by a pass back over its two values, and their states, by Rauch-Tung-Striebel.

The associations stay as the filter weighed them. Each track's states are smoothed by their first two moments.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from smc.gaussian.batch import Gaussians, smooth_jointly
from smc.multitarget.densities import Method
from smc.multitarget.pmb import Outcome
from smc.multitarget.reporting import Reported, looked_up
from smc.multitarget.table import DETECTED, EXISTENCE, REPORTED, SERIAL
from smc.tracing.ufuncs import FLOAT


class Filtered(NamedTuple):
    """A belief's table and its tracks' moments after some scan, and the outcome of that scan."""

    table: np.ndarray
    states: Gaussians
    outcome: Outcome


class Smoothed(NamedTuple):
    """The tracks that are ever reported, at some scan. `gains` is their existence over that which the filter gave."""

    serials: np.ndarray
    gains: np.ndarray
    report: Reported


def smooth_tracks(
    method: Method, history: Sequence[Filtered], serials: np.ndarray, numbers: np.ndarray, coasting: bool
) -> list[Smoothed]:
    """Return each scan's tracks given all the scans. Only those with some sorted `serials` have `numbers`.

    A target that exists at the next scan existed at this one. If it does not, it may have ended in between:

        P(exists now | all) = s + (1 - s) r (1 - q) / (1 - r q)

    Here s is the next scan's answer, r the filter's existence, and q the probability of lasting until the next scan.
    """
    is_whole = np.array([dtype != FLOAT for dtype in method.layout.column_dtypes(method.dtypes)])
    found: list[Smoothed] = []
    later = None
    for table, filtered, outcome in reversed(history):
        own_numbers = looked_up(table[:, SERIAL], serials, numbers)
        (rows,) = (own_numbers >= 0).nonzero()
        own_serials, prior, is_detected = table[rows, SERIAL], table[rows, EXISTENCE], table[rows, DETECTED] > REPORTED
        existence, states = prior, Gaussians(filtered.means[rows], filtered.factors[rows])
        is_seen_again = is_detected.copy()
        if later is not None:
            later_serials, later_existence, later_states, will_be_seen, following = later
            goes_on = np.isin(own_serials, later_serials)
            places = np.searchsorted(later_serials, own_serials[goes_on])
            lasting = np.broadcast_to(following.lasting, len(table))[rows]
            next_existence = looked_up(own_serials, later_serials, later_existence, 0.0)
            existence = next_existence + (1 - next_existence) * prior * (1 - lasting) / np.maximum(
                1 - prior * lasting, 1e-300
            )
            # Where a target probably ends, what follows says nothing of its states.
            is_continued = (later_existence[places] > REPORTED * existence[goes_on]) & will_be_seen[places]
            own, theirs = goes_on.nonzero()[0][is_continued], places[is_continued]
            is_seen_again[own] = True
            stepped = Gaussians(later_states.means[theirs], later_states.factors[theirs])
            if following.link is not None and len(own):
                joint = Gaussians(following.link.means[rows[own]], following.link.factors[rows[own]])
                stepped = smooth_jointly(joint, stepped, method.is_angle)
            states.means[own], states.factors[own] = stepped
        later = own_serials, existence, states, is_seen_again, outcome

        (shown,) = ((existence > REPORTED) & (is_seen_again if coasting else is_detected)).nonzero()
        # A line through whole numbers could leave their range, so they stay as they were filtered.
        means = np.where(is_whole, filtered.means[rows[shown]], states.means[shown])
        factors = np.where(is_whole[:, None], filtered.factors[rows[shown]], states.factors[shown])
        report = Reported(own_numbers[rows[shown]], existence[shown], Gaussians(means, factors))
        found.append(Smoothed(own_serials, existence / np.maximum(prior, 1e-300), report))
    return found[::-1]
