"""Weighs each track's hypotheses: that it was missed, or that it gave one of the detections in its gate."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from smc.kernels.compiler import entry, floats, integers
from smc.multitarget import association
from smc.multitarget.association import Marginals, Pairs

TINY = 1e-12  # No miss and no false detection is quite impossible, so that any scan can be explained.
LEAST = 1e-300
_MOST_LOG_ODDS = 200.0


class Hypotheses(NamedTuple):
    """What a scan says of the tracks.

    Attributes
    ----------
    shares : array of shape (pairs,)
        The pairs' probabilities without swaps.
    existence, detected : array of shape (tracks,)
        The probability that each one's target exists; and that it was detected, if it does.
    missed, taken : array of shape (tracks, components), and (pairs, components)
        The weights of the components as they are, and as each pair updates them. A track's sum to one.
    """

    marginals: Marginals
    shares: np.ndarray
    existence: np.ndarray
    detected: np.ndarray
    missed: np.ndarray
    taken: np.ndarray


def weigh_hypotheses(
    existence: np.ndarray,
    weights: np.ndarray,
    detectable: np.ndarray,
    pairs: Pairs,
    log_densities: np.ndarray,
    unexplained: np.ndarray,
) -> Hypotheses:
    """`detectable` is each component's weight times its chance of detection.

    With existence r, detection probability d and likelihood L, a pair's odds are r d L / (1 - r d), over the intensity
    of the detection's other explanations, which is `unexplained`.
    """
    counts = len(existence), len(unexplained)
    odds, pair_odds, taken = np.empty(len(existence)), np.zeros(len(log_densities)), np.empty(log_densities.shape)
    _find_odds(existence, detectable, *pairs, log_densities, unexplained, odds, pair_odds, taken)
    marginals = association.marginals(pairs, pair_odds, *counts)
    shares = association.without_swaps(pairs, marginals.pairs, *counts)
    found = Hypotheses(
        marginals, shares, np.empty(len(existence)), np.zeros(len(existence)), np.empty(weights.shape), taken
    )
    _normalise(weights, detectable, marginals.missed * odds, pairs.tracks, *found[1:])
    return found


@entry(floats(), floats(2), integers(), integers(), floats(2), floats(), floats(), floats(), floats(2))
def _find_odds(
    existence: np.ndarray,
    detectable: np.ndarray,
    tracks: np.ndarray,
    detections: np.ndarray,
    log_densities: np.ndarray,
    unexplained: np.ndarray,
    odds: np.ndarray,
    pair_odds: np.ndarray,
    taken: np.ndarray,
) -> None:
    """Write r / (1 - r d) for each track, each pair's odds, and its components' shares of those."""
    for track in range(len(existence)):
        detection = 0.0
        for part in detectable[track]:
            detection += part
        odds[track] = existence[track] / max(1 - existence[track] * detection, TINY)
    for pair, track in enumerate(tracks):
        log_others, total = math.log(unexplained[detections[pair]]), 0.0
        for k in range(taken.shape[1]):
            taken[pair, k] = detectable[track, k] * math.exp(min(log_densities[pair, k] - log_others, _MOST_LOG_ODDS))
            total += taken[pair, k]
        for k in range(taken.shape[1]):
            taken[pair, k] /= max(total, LEAST)
        pair_odds[pair] = total * odds[track]


@entry(floats(2), floats(2), floats(), integers(), floats(), floats(), floats(), floats(2), floats(2))
def _normalise(
    weights: np.ndarray,
    detectable: np.ndarray,
    missed_odds: np.ndarray,
    tracks: np.ndarray,
    shares: np.ndarray,
    existence: np.ndarray,
    detected: np.ndarray,
    missed: np.ndarray,
    taken: np.ndarray,
) -> None:
    """Add up each track's hypotheses to its existence, and divide them by that. One that cannot exist is left alone."""
    for pair, track in enumerate(tracks):
        detected[track] += shares[pair]
    for track in range(len(existence)):
        existence[track] = detected[track]
        for k in range(weights.shape[1]):
            missed[track, k] = missed_odds[track] * max(
                weights[track, k] - detectable[track, k], TINY * weights[track, k]
            )
            existence[track] += missed[track, k]
        for k in range(weights.shape[1]):
            missed[track, k] = missed[track, k] / existence[track] if existence[track] > LEAST else weights[track, k]
        detected[track] /= max(existence[track], LEAST)
    for pair, track in enumerate(tracks):
        for k in range(taken.shape[1]):
            taken[pair, k] *= shares[pair] / max(existence[track], LEAST)
    for track in range(len(existence)):
        existence[track] = min(existence[track], 1.0)
