"""The gradient of a hidden Markov model's log-likelihood, by Fisher's identity.

It is the sum of the derivatives of every log-density and log-probability, each times its smoothed probability.
"""

from __future__ import annotations

import numpy as np

from smc.hmm.filtering import ForwardPass
from smc.hmm.recursions import MOVES, PROBABILITIES, TARGETS, WIDTH, Moves
from smc.kernels.compiler import entry, floats
from smc.kernels.intrinsics import at


def finite_score(run: ForwardPass) -> np.ndarray | None:
    """Return the gradient, or None if a state that matters has been too unlikely for a float at some row."""
    chain, smoothed = run.chain, run.smoothed()
    counts = np.zeros_like(run.moves.probabilities)
    if _count_outcomes.unchecked(run.moves, run.filtered, smoothed, counts) > 1e-10:
        return None
    return chain.gradient(smoothed, counts)


@entry(MOVES, floats(2), floats(2), floats(), allocates=True)
def _count_outcomes(moves: Moves, filtered: np.ndarray, smoothed: np.ndarray, counts: np.ndarray) -> float:
    """Add each outcome's smoothed probability to `counts`. Return the probability that no outcome accounts for."""
    n_rows, n = filtered.shape
    most_moves, lost = 0, 0.0
    for row in range(n_rows):
        most_moves = max(most_moves, moves.first_move[row + 1] - moves.first_move[row])
    work = np.zeros((most_moves + 3) * n)
    later, ratios, predicted = at(work, 0), at(work, n), at(work, 2 * n)
    for row in range(n_rows):
        first, stop = moves.first_move[row], moves.first_move[row + 1]
        for k in range(n):
            predicted[k] = filtered[row - 1, k] if row else 1 / n
            later[k] = smoothed[row, k]
        for move in range(first, stop):
            before, after = at(predicted, (move - first) * n), at(predicted, (move - first + 1) * n)
            targets, width = at(moves.targets, moves.calls[move, TARGETS]), moves.calls[move, WIDTH]
            probabilities = at(moves.probabilities, moves.calls[move, PROBABILITIES])
            for k in range(n):
                after[k] = 0.0
            for k in range(n):
                for place in range(k * width, (k + 1) * width):
                    after[targets[place]] += before[k] * probabilities[place]
        for move in range(stop - 1, first - 1, -1):
            before, after = at(predicted, (move - first) * n), at(predicted, (move - first + 1) * n)
            targets, width = at(moves.targets, moves.calls[move, TARGETS]), moves.calls[move, WIDTH]
            probabilities = at(moves.probabilities, moves.calls[move, PROBABILITIES])
            own = at(counts, moves.calls[move, PROBABILITIES])
            for k in range(n):
                ratios[k] = later[k] / after[k] if after[k] > 1e-290 else 0.0
                lost += 0.0 if after[k] > 1e-290 else later[k]
            for k in range(n):
                later[k] = 0.0
                for place in range(k * width, (k + 1) * width):
                    share = before[k] * probabilities[place] * ratios[targets[place]]
                    own[place] += share
                    later[k] += share
    return lost
