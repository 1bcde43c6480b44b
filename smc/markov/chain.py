"""A chain, given by its transition matrix."""

from __future__ import annotations

import bisect
import functools
import math
import numbers
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special

from smc.errors import ConvergenceWarning, ModelError, check_count, warn
from smc.markov import matrices
from smc.markov.matrices import censor, gap_of, solve_balance, spectrum, squared, symmetric_spectrum

_MOST_SPARSE_STEPS = 1_000_000


class MarkovChain:
    """A chain on the states 0, 1, ...

    Parameters
    ----------
    matrix : array or SciPy sparse matrix of shape (n, n)
        ``matrix[i, j]`` is the probability of moving from i to j, so each row sums to one. A frame's columns are
        matched to its rows by name, if they have the same names.

    Examples
    --------
    >>> chain = smc.markov.MarkovChain([[0.9, 0.1], [0.3, 0.7]])
    >>> chain.stationary, round(chain.spectral_gap, 3), chain.mixing_time()
    (array([0.75, 0.25]), 0.4, 3)
    """

    n_states: int

    def __init__(self, matrix: Any) -> None:
        if isinstance(matrix, pd.DataFrame) and matrix.columns.is_unique and set(matrix.columns) == set(matrix.index):
            matrix = matrix.loc[:, matrix.index]
        given = matrix if sparse.issparse(matrix) else np.asarray(matrix, dtype=float)
        if given.ndim != 2 or given.shape[0] != given.shape[1] or not given.shape[0]:
            raise ModelError(f"A transition matrix must be square, got shape {given.shape}.")
        P = sparse.csr_array(given, dtype=float, copy=True)
        P.sum_duplicates()
        P.eliminate_zeros()
        if not np.all(P.data > 0):
            raise ModelError(f"A transition matrix holds probabilities, got {P.data[~(P.data > 0)][0]}.")
        sums = P.sum(axis=1)
        if (off := np.abs(sums - 1)).max() > 1e-6:
            by_columns = np.abs(P.sum(axis=0) - 1).max() <= 1e-6
            advice = "Its columns do, so transpose it: pass matrix.T." if by_columns else "Divide each by its sum."
            row = off.argmax()
            raise ModelError(f"The rows of the matrix must sum to one, but row {row} sums to {sums[row]:.7g}. {advice}")
        P.data /= np.repeat(sums, np.diff(P.indptr))
        self._P, self.n_states = P, P.shape[0]

    def __repr__(self) -> str:
        return f"<MarkovChain on {self.n_states:,} states>"

    def simulate(self, n_steps: int, *, start: Any = 0, rng: Any = None) -> np.ndarray:
        """A path of ``n_steps + 1`` states. `start` is a state, or a law to draw it from."""
        generator, P = np.random.default_rng(rng), self._P

        @functools.cache
        def row(state: int) -> tuple[list[int], list[float]]:
            span = slice(P.indptr[state], P.indptr[state + 1])
            return P.indices[span].tolist(), np.cumsum(P.data[span][:-1]).tolist()

        path = [int(generator.choice(self.n_states, p=self._law(start)))]
        for u in generator.random(check_count("n_steps", n_steps)).tolist():
            targets, reached = row(path[-1])
            path.append(targets[bisect.bisect_right(reached, u)])
        return np.array(path)

    def distribution(self, n_steps: int, *, start: Any = 0) -> np.ndarray:
        """The law of the state after `n_steps`, from a state or a law."""
        law, left = self._law(start), 0 if n_steps == 0 else check_count("n_steps", n_steps, 2**62)
        if self.n_states > matrices.MOST_DENSE or left <= self.n_states:
            for _ in range(left):
                law = law @ self._P
            return law
        power = self._P.toarray()
        while left:
            law, power, left = (law @ power if left & 1 else law), squared(power), left >> 1
        return law

    @property
    def is_irreducible(self) -> bool:
        """Whether every state can be reached from every other."""
        return len(self._closed_classes[0]) == self.n_states

    @property
    def is_ergodic(self) -> bool:
        """Whether the chain is irreducible and has period 1."""
        return self.is_irreducible and self.period == 1

    @functools.cached_property
    def period(self) -> int:
        """The greatest common divisor of the lengths of the cycles among the states that recur."""
        return self._phases.shape[1]

    @functools.cached_property
    def _phases(self) -> Any:
        """A column for each step of the period, which marks the states that recur at that step."""
        from scipy.sparse import csgraph

        states = self._recurrent("period")
        moves = self._P[states][:, states]
        depth = csgraph.shortest_path(moves, unweighted=True, indices=0).astype(np.int64)
        sources, targets = moves.nonzero()
        period = int(np.gcd.reduce(depth[sources] + 1 - depth[targets]))
        return sparse.csr_array((np.ones(len(states)), (states, depth % period)), shape=(self.n_states, period))

    @property
    def stationary(self) -> np.ndarray:
        """The law that a step leaves unchanged. It is an error if there are several."""
        return self._stationary.copy()

    @property
    def is_reversible(self) -> bool:
        """Whether detailed balance holds: in the stationary law, as much flows from i to j as from j to i."""
        return self._balanced_law is not None

    @functools.cached_property
    def spectral_gap(self) -> float:
        """One less the second largest modulus of an eigenvalue: the rate at which the start is forgotten."""
        if len(self._closed_classes) > 1 or self.period > 1:
            return 0.0
        if self.is_irreducible and self.is_reversible:  # a symmetric matrix has the same spectrum, and is well behaved
            gap = again = gap_of(symmetric_spectrum(self._P.sqrt().multiply(self._P.T.sqrt())))
        else:
            order = np.random.default_rng(0).permutation(self.n_states)
            gap, again = gap_of(spectrum(self._P)), gap_of(spectrum(self._P[order][:, order].T))
        if max(gap, again) < 1e-12:
            warn("This chain's gap is under 1e-12, so rounding may have spoilt all its digits.", ConvergenceWarning)
        elif abs(gap - again) > 1e-4 * gap + 1e-12:
            warn(
                f"Rounding disturbs this chain's eigenvalues: its gap came out as {gap:.4g} and {again:.4g}.",
                ConvergenceWarning,
            )
        return gap

    def mixing_time(self, epsilon: float = 0.25, *, start: Any = None) -> float:
        """The fewest steps that bring the law within `epsilon` of the stationary one, in total variation.

        That is from the worst start, unless one is given. It is infinite if a period keeps the law away.
        """
        if not 1e-12 <= epsilon < 1:
            raise ValueError(f"epsilon must be from 1e-12 to below 1, got {epsilon!r}.")
        n = self.n_states
        if start is not None:
            return self._steps_to_mix(self._law(start)[None], epsilon)
        size = n if n <= matrices.MOST_DENSE else 256
        return max(self._steps_to_mix(np.eye(min(size, n - k), n, k), epsilon) for k in range(0, n, size))

    def _steps_to_mix(self, laws: np.ndarray, epsilon: float) -> float:
        def far(rows: np.ndarray) -> bool:
            return bool(np.abs(rows - self._stationary).sum(axis=1).max() / 2 > epsilon)

        def cycles(rows: np.ndarray) -> bool:  # what one phase holds beyond its share goes round for ever
            return self.period > 1 and np.maximum(rows @ self._phases - 1 / self.period, 0).sum(axis=1).max() > epsilon

        if not far(laws):
            return 0
        if self.n_states > matrices.MOST_DENSE:
            for steps in range(1, _MOST_SPARSE_STEPS):
                if not far(laws := laws @ self._P):
                    return steps
                if cycles(laws):
                    return math.inf
            raise ModelError(f"The chain needs over {_MOST_SPARSE_STEPS:,} steps to mix. See spectral_gap instead.")
        powers, steps = [self._P.toarray()], 0  # the distance never grows, so the time can be found bit by bit
        while far(later := laws @ powers[-1]):
            if cycles(later):
                return math.inf
            if len(powers) > 62:
                raise ModelError("The chain needs over 2**62 steps to mix.")
            powers.append(squared(powers[-1]))
        for bit in reversed(range(len(powers))):
            if far(later := laws @ powers[bit]):
                laws, steps = later, steps + 2**bit
        return steps + 1

    @functools.cached_property
    def _closed_classes(self) -> list[np.ndarray]:
        from scipy.sparse import csgraph

        n_classes, labels = csgraph.connected_components(self._P, connection="strong")
        sources, targets = (labels[ends] for ends in self._P.nonzero())
        members = np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])
        return [members[k] for k in np.setdiff1d(np.arange(n_classes), sources[sources != targets])]

    def _recurrent(self, wanted: str) -> np.ndarray:
        if len(classes := self._closed_classes) > 1:
            raise ModelError(
                f"The chain has {len(classes):,} classes that it never leaves (states {classes[0][0]} and "
                f"{classes[1][0]} are in different ones), so it has no single {wanted}."
            )
        return classes[0]

    @functools.cached_property
    def _stationary(self) -> np.ndarray:
        states, law = self._recurrent("stationary law"), np.zeros(self.n_states)
        moves, balanced = self._P[states][:, states], self._balanced_law
        if len(states) <= matrices.MOST_DENSE:
            law[states] = censor(moves.toarray())
        else:
            law[states] = solve_balance(moves) if balanced is None else balanced
        return law

    @functools.cached_property
    def _balanced_law(self) -> np.ndarray | None:
        """The law on the recurrent states that detailed balance gives along a tree, if it holds on every edge."""
        from scipy.sparse import csgraph

        states = self._recurrent("stationary law")
        moves = self._P[states][:, states]
        if ((moves > 0) != (moves.T > 0)).nnz:
            return None

        def log_ratios(sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
            return np.log(moves[sources, targets]) - np.log(moves[targets, sources]) if len(sources) else np.zeros(0)

        order, parents = csgraph.breadth_first_order(moves, 0)
        log_law = np.zeros(len(states))
        for state, rise in zip(order[1:], log_ratios(parents[order[1:]], order[1:]), strict=True):
            log_law[state] = log_law[parents[state]] + rise
        sources, targets = moves.nonzero()
        imbalance = np.abs(log_law[sources] + log_ratios(sources, targets) - log_law[targets]).max()
        return special.softmax(log_law) if imbalance <= 1e-9 + 1e-13 * np.abs(log_law).max() else None

    def _law(self, start: Any) -> np.ndarray:
        if isinstance(start, numbers.Integral) and 0 <= int(start) < self.n_states:
            return np.eye(1, self.n_states, int(start))[0]
        law = np.asarray(start, dtype=float)
        if law.shape != (self.n_states,) or not (np.all(law >= 0) and abs(law.sum() - 1) <= 1e-6):
            raise ValueError(
                f"start must be a state from 0 to {self.n_states - 1}, or {self.n_states} probabilities that sum to "
                f"one; got {start!r:.80}."
            )
        return law / law.sum()
