"""The stationary distribution and the spectrum of a transition matrix, by dense or sparse methods."""

from __future__ import annotations

import numpy as np
from scipy import sparse, special

from smc.errors import ModelError

MAX_DENSE_STATES = 1500  # Dense methods are more accurate, so they are used up to this many states.


def squared(P: np.ndarray) -> np.ndarray:
    square = P @ P
    return square / square.sum(axis=1, keepdims=True)  # Otherwise the error in the row sums doubles each time.


def gth_elimination(matrix: np.ndarray) -> np.ndarray:
    """Return the stationary distribution of an irreducible chain, by Grassmann, Taksar and Heyman's elimination.

    The method never subtracts, so tiny probabilities keep their digits.
    """
    P = matrix.copy()
    exits = np.ones(len(matrix))
    stationary = np.ones(len(matrix))
    with np.errstate(all="ignore"):
        for k in range(len(P) - 1, 0, -1):
            exits[k] = P[k, :k].sum()
            P[:k, k] /= exits[k]
            P[:k, :k] += np.outer(P[:k, k], P[k, :k])
        for k in range(1, len(P)):
            stationary[k] = stationary[:k] @ P[:k, k]
            stationary[: k + 1] /= stationary[: k + 1].sum()
        # A flow that underflows may be the only way between two likely states.
        return stationary if stationary.min() * exits.min() > 1e-280 else _gth_in_logs(np.log(matrix))


def _gth_in_logs(logs: np.ndarray) -> np.ndarray:
    """Do `gth_elimination` in logarithms, which is several times slower on a full matrix."""
    for k in range(len(logs) - 1, 0, -1):
        logs[:k, k] -= np.logaddexp.reduce(logs[k, :k])
        into = np.flatnonzero(logs[:k, k] > -np.inf)
        logs[into, :k] = np.logaddexp(logs[into, :k], logs[into, k, None] + logs[k, :k])
    log_stationary = np.zeros(len(logs))
    for k in range(1, len(logs)):
        log_stationary[k] = np.logaddexp.reduce(log_stationary[:k] + logs[:k, k])
    return special.softmax(log_stationary)


def solve_balance(P: sparse.csr_array) -> np.ndarray:
    """Return the stationary distribution, by sparse elimination on the balance equations.

    Cancellation spoils the result if the chain has deep traps, so two orderings of the states must agree.
    """
    from scipy.sparse.linalg import spsolve

    n = P.shape[0]
    solutions = []
    for order in (np.arange(n), np.random.default_rng(0).permutation(n)):
        moves = (P - sparse.diags_array(P.diagonal())).tocsr()[order][:, order]
        balance = (moves - sparse.diags_array(moves.sum(axis=1))).T.tocsr()
        system = sparse.vstack([balance[:-1], np.ones((1, n))], format="csc")
        solutions.append(spsolve(system, np.eye(1, n, n - 1)[0])[np.argsort(order)])
    if not np.abs(solutions[0] - solutions[1]).sum() <= 1e-7:
        raise ModelError(
            "The chain mixes too slowly for rounding to spare its stationary distribution beyond "
            f"{MAX_DENSE_STATES:,} states."
        )
    return np.maximum(solutions[0], 0)


def gap_of(eigenvalues: np.ndarray) -> float:
    """Return one minus the second largest modulus among the eigenvalues."""
    return max(0.0, 1.0 - float(np.sort(np.abs([0.0, *eigenvalues]))[-2]))


def spectrum(P: sparse.sparray) -> np.ndarray:
    """Return the eigenvalues, or for a large matrix those of largest modulus."""
    from scipy.sparse.linalg import eigs

    if P.shape[0] <= MAX_DENSE_STATES:
        return np.linalg.eigvals(P.toarray())
    return eigs(P, k=4, ncv=80, v0=np.random.default_rng(0).random(P.shape[0]))[0]


def symmetric_spectrum(S: sparse.sparray) -> np.ndarray:
    """Return the eigenvalues, or for a large matrix the two highest and the lowest."""
    from scipy.sparse.linalg import eigsh

    if S.shape[0] <= MAX_DENSE_STATES:
        return np.linalg.eigvalsh(S.toarray())
    start = np.random.default_rng(0).random(S.shape[0])
    highest = eigsh(S.tocsc(), 2, sigma=1 + 1e-9, v0=start, ncv=80)[0]
    lowest = eigsh(S.tocsc(), 1, sigma=-1 - 1e-9, v0=start, ncv=80)[0]
    return np.concatenate([highest, lowest])
