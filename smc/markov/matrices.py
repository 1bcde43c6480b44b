"""The stationary law and the spectrum of a transition matrix, by dense methods or by sparse ones."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse, special

from smc.errors import ModelError

MOST_DENSE = 1500  # states up to which dense methods, which are the more accurate, are used


def squared(P: np.ndarray) -> np.ndarray:
    square = P @ P
    return square / square.sum(axis=1, keepdims=True)  # or the rounding of the sums would double each time


def censor(matrix: np.ndarray) -> np.ndarray:
    """Grassmann, Taksar and Heyman's elimination. It never subtracts, so tiny probabilities keep their digits."""
    P, exits, law = matrix.copy(), np.ones(len(matrix)), np.ones(len(matrix))
    with np.errstate(all="ignore"):
        for k in range(len(P) - 1, 0, -1):
            exits[k] = P[k, :k].sum()
            P[:k, k] /= exits[k]
            P[:k, :k] += np.outer(P[:k, k], P[k, :k])
        for k in range(1, len(P)):
            law[k] = law[:k] @ P[:k, k]
            law[: k + 1] /= law[: k + 1].sum()
        # A flow that underflows may be the only way between two likely states.
        return law if law.min() * exits.min() > 1e-280 else _censor_logs(np.log(matrix))


def _censor_logs(logs: np.ndarray) -> np.ndarray:
    """The same in logarithms, which is several times slower on a full matrix."""
    for k in range(len(logs) - 1, 0, -1):
        logs[:k, k] -= np.logaddexp.reduce(logs[k, :k])
        into = np.flatnonzero(logs[:k, k] > -np.inf)
        logs[into, :k] = np.logaddexp(logs[into, :k], logs[into, k, None] + logs[k, :k])
    log_law = np.zeros(len(logs))
    for k in range(1, len(logs)):
        log_law[k] = np.logaddexp.reduce(log_law[:k] + logs[:k, k])
    return special.softmax(log_law)


def solve_balance(P: Any) -> np.ndarray:
    """By sparse elimination, which cancels when the chain has deep traps. So it is done in two orders."""
    from scipy.sparse.linalg import spsolve

    n, laws = P.shape[0], []
    for order in (np.arange(n), np.random.default_rng(0).permutation(n)):
        moves = (P - sparse.diags_array(P.diagonal())).tocsr()[order][:, order]
        balance = (moves - sparse.diags_array(moves.sum(axis=1))).T.tocsr()
        system = sparse.vstack([balance[:-1], np.ones((1, n))], format="csc")
        laws.append(spsolve(system, np.eye(1, n, n - 1)[0])[np.argsort(order)])
    if not np.abs(laws[0] - laws[1]).sum() <= 1e-7:
        raise ModelError(
            f"The chain mixes too slowly for rounding to spare its stationary law beyond {MOST_DENSE:,} states."
        )
    return np.maximum(laws[0], 0)


def gap_of(eigenvalues: np.ndarray) -> float:
    return max(0.0, 1.0 - float(np.sort(np.abs([0.0, *eigenvalues]))[-2]))


def spectrum(P: Any) -> np.ndarray:
    """The eigenvalues, or for a large matrix those of largest modulus."""
    from scipy.sparse.linalg import eigs

    if P.shape[0] <= MOST_DENSE:
        return np.linalg.eigvals(P.toarray())
    return eigs(P, k=4, ncv=80, v0=np.random.default_rng(0).random(P.shape[0]))[0]


def symmetric_spectrum(S: Any) -> np.ndarray:
    """The eigenvalues, or for a large matrix the two highest and the lowest."""
    from scipy.sparse.linalg import eigsh

    if S.shape[0] <= MOST_DENSE:
        return np.linalg.eigvalsh(S.toarray())
    start = np.random.default_rng(0).random(S.shape[0])
    return np.concatenate(
        [eigsh(S.tocsc(), k, sigma=end, v0=start, ncv=80)[0] for k, end in ((2, 1 + 1e-9), (1, -1 - 1e-9))]
    )
