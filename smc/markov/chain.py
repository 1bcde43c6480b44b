"""A chain, given by its transition matrix."""

from __future__ import annotations

import bisect
import functools
import math
import numbers

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse, special

from smc.errors import ConvergenceWarning, ModelError, check_count, warn
from smc.markov import matrices
from smc.markov.matrices import gap_of, gth_elimination, solve_balance, spectrum, squared, symmetric_spectrum
from smc.typing import Seed

_MAX_SPARSE_STEPS = 1_000_000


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

    def __init__(self, matrix: ArrayLike | pd.DataFrame | sparse.sparray) -> None:
        if isinstance(matrix, pd.DataFrame) and matrix.columns.is_unique and set(matrix.columns) == set(matrix.index):
            matrix = matrix.loc[:, matrix.index]
        given: np.ndarray | sparse.sparray = matrix if sparse.issparse(matrix) else np.asarray(matrix, dtype=float)
        if given.ndim != 2 or given.shape[0] != given.shape[1] or not given.shape[0]:
            raise ModelError(f"A transition matrix must be square, got shape {given.shape}.")
        P = sparse.csr_array(given, dtype=float, copy=True)
        P.sum_duplicates()
        P.eliminate_zeros()
        if not np.all(P.data > 0):
            raise ModelError(f"A transition matrix holds probabilities, got {P.data[~(P.data > 0)][0]}.")
        sums = P.sum(axis=1)
        errors = np.abs(sums - 1)
        if errors.max() > 1e-6:
            by_columns = np.abs(P.sum(axis=0) - 1).max() <= 1e-6
            advice = "Its columns do, so transpose it: pass matrix.T." if by_columns else "Divide each by its sum."
            row = errors.argmax()
            raise ModelError(f"The rows of the matrix must sum to one, but row {row} sums to {sums[row]:.7g}. {advice}")
        P.data /= np.repeat(sums, np.diff(P.indptr))
        self._P = P
        self.n_states = P.shape[0]

    def __repr__(self) -> str:
        return f"<MarkovChain on {self.n_states:,} states>"

    def simulate(self, n_steps: int, *, start: ArrayLike = 0, rng: Seed = None) -> np.ndarray:
        """Return a random path of ``n_steps + 1`` states. `start` is a state, or a distribution to draw it from."""
        generator = np.random.default_rng(rng)
        P = self._P

        @functools.cache
        def row(state: int) -> tuple[list[int], list[float]]:
            span = slice(P.indptr[state], P.indptr[state + 1])
            return P.indices[span].tolist(), np.cumsum(P.data[span][:-1]).tolist()

        path = [int(generator.choice(self.n_states, p=self._initial_distribution(start)))]
        for u in generator.random(check_count("n_steps", n_steps)).tolist():
            targets, cumulative = row(path[-1])
            path.append(targets[bisect.bisect_right(cumulative, u)])
        return np.array(path)

    def distribution(self, n_steps: int, *, start: ArrayLike = 0) -> np.ndarray:
        """Return the distribution of the state after `n_steps`. `start` is a state or a distribution."""
        distribution = self._initial_distribution(start)
        remaining = 0 if n_steps == 0 else check_count("n_steps", n_steps, 2**62)
        if self.n_states > matrices.MAX_DENSE_STATES or remaining <= self.n_states:
            for _ in range(remaining):
                distribution = distribution @ self._P
            return distribution
        power = self._P.toarray()
        while remaining:  # exponentiation by squaring
            if remaining & 1:
                distribution = distribution @ power
            power = squared(power)
            remaining >>= 1
        return distribution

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
    def _phases(self) -> sparse.csr_array:
        """The cyclic classes, as an indicator matrix of shape (n_states, period)."""
        from scipy.sparse import csgraph

        states = self._recurrent("period")
        moves = self._P[states][:, states]
        depth = csgraph.shortest_path(moves, unweighted=True, indices=0).astype(np.int64)
        sources, targets = moves.nonzero()
        period = int(np.gcd.reduce(depth[sources] + 1 - depth[targets]))
        return sparse.csr_array((np.ones(len(states)), (states, depth % period)), shape=(self.n_states, period))

    @property
    def stationary(self) -> np.ndarray:
        """The distribution that a step leaves unchanged. It is an error if there are several."""
        return self._stationary.copy()

    @property
    def is_reversible(self) -> bool:
        """Whether detailed balance holds: at stationarity, as much flows from i to j as from j to i."""
        return self._balanced_law is not None

    @functools.cached_property
    def spectral_gap(self) -> float:
        """One minus the second largest modulus of an eigenvalue: the rate at which the start is forgotten."""
        if len(self._closed_classes) > 1 or self.period > 1:
            return 0.0
        if (
            self.is_irreducible and self.is_reversible
        ):  # A symmetric matrix with the same spectrum is better conditioned.
            gap = again = gap_of(symmetric_spectrum(self._P.sqrt().multiply(self._P.T.sqrt())))
        else:  # A second computation, with the states shuffled, shows the effect of rounding.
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

    def mixing_time(self, epsilon: float = 0.25, *, start: ArrayLike | None = None) -> float:
        """Return the fewest steps that bring the chain within `epsilon` of stationarity, in total variation.

        The worst starting state is assumed unless `start` is given. The time is infinite if periodicity prevents it.
        """
        if not 1e-12 <= epsilon < 1:
            raise ValueError(f"epsilon must be from 1e-12 to below 1, got {epsilon!r}.")
        n = self.n_states
        if start is not None:
            return self._steps_to_mix(self._initial_distribution(start)[None], epsilon)
        batch = n if n <= matrices.MAX_DENSE_STATES else 256  # the starting states that are followed at once
        return max(self._steps_to_mix(np.eye(min(batch, n - first), n, first), epsilon) for first in range(0, n, batch))

    def _steps_to_mix(self, distributions: np.ndarray, epsilon: float) -> float:
        """Return the fewest steps after which each row of `distributions` is within `epsilon` of stationarity."""

        def unmixed(rows: np.ndarray) -> bool:
            return bool(np.abs(rows - self._stationary).sum(axis=1).max() / 2 > epsilon)

        def never_mixes(rows: np.ndarray) -> bool:  # The excess mass of a cyclic class goes round for ever.
            return self.period > 1 and np.maximum(rows @ self._phases - 1 / self.period, 0).sum(axis=1).max() > epsilon

        if not unmixed(distributions):
            return 0
        if self.n_states > matrices.MAX_DENSE_STATES:
            for steps in range(1, _MAX_SPARSE_STEPS):
                distributions = distributions @ self._P
                if not unmixed(distributions):
                    return steps
                if never_mixes(distributions):
                    return math.inf
            raise ModelError(f"The chain needs over {_MAX_SPARSE_STEPS:,} steps to mix. See spectral_gap instead.")
        # The distance never grows, so the time can be found bit by bit, from the powers P, P², P⁴, ...
        powers = [self._P.toarray()]
        while unmixed(later := distributions @ powers[-1]):
            if never_mixes(later):
                return math.inf
            if len(powers) > 62:
                raise ModelError("The chain needs over 2**62 steps to mix.")
            powers.append(squared(powers[-1]))
        steps = 0
        for bit in reversed(range(len(powers))):
            later = distributions @ powers[bit]
            if unmixed(later):
                distributions = later
                steps += 2**bit
        return steps + 1

    @functools.cached_property
    def _closed_classes(self) -> list[np.ndarray]:
        from scipy.sparse import csgraph

        n_classes, labels = csgraph.connected_components(self._P, connection="strong")
        sources, targets = (labels[ends] for ends in self._P.nonzero())
        members = np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])
        return [members[k] for k in np.setdiff1d(np.arange(n_classes), sources[sources != targets])]

    def _recurrent(self, wanted: str) -> np.ndarray:
        """Return the states of the only closed class. If there are several, the error names what was `wanted`."""
        classes = self._closed_classes
        if len(classes) > 1:
            raise ModelError(
                f"The chain has {len(classes):,} classes that it never leaves (states {classes[0][0]} and "
                f"{classes[1][0]} are in different ones), so it has no single {wanted}."
            )
        return classes[0]

    @functools.cached_property
    def _stationary(self) -> np.ndarray:
        states = self._recurrent("stationary distribution")
        moves = self._P[states][:, states]
        balanced = self._balanced_law
        distribution = np.zeros(self.n_states)
        if len(states) <= matrices.MAX_DENSE_STATES:
            distribution[states] = gth_elimination(moves.toarray())
        else:
            distribution[states] = solve_balance(moves) if balanced is None else balanced
        return distribution

    @functools.cached_property
    def _balanced_law(self) -> np.ndarray | None:
        """The stationary distribution on the recurrent states if the chain is reversible, and otherwise None.

        Detailed balance fixes it along a spanning tree, and is then checked on every edge.
        """
        from scipy.sparse import csgraph

        states = self._recurrent("stationary distribution")
        moves = self._P[states][:, states]
        if ((moves > 0) != (moves.T > 0)).nnz:
            return None

        def log_ratios(sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
            return np.log(moves[sources, targets]) - np.log(moves[targets, sources]) if len(sources) else np.zeros(0)

        order, parents = csgraph.breadth_first_order(moves, 0)
        log_stationary = np.zeros(len(states))
        for state, log_ratio in zip(order[1:], log_ratios(parents[order[1:]], order[1:]), strict=True):
            log_stationary[state] = log_stationary[parents[state]] + log_ratio
        sources, targets = moves.nonzero()
        imbalance = np.abs(log_stationary[sources] + log_ratios(sources, targets) - log_stationary[targets]).max()
        return special.softmax(log_stationary) if imbalance <= 1e-9 + 1e-13 * np.abs(log_stationary).max() else None

    def _initial_distribution(self, start: ArrayLike) -> np.ndarray:
        if isinstance(start, numbers.Integral) and 0 <= int(start) < self.n_states:
            return np.eye(1, self.n_states, int(start))[0]
        initial = np.asarray(start, dtype=float)
        if initial.shape != (self.n_states,) or not (np.all(initial >= 0) and abs(initial.sum() - 1) <= 1e-6):
            raise ValueError(
                f"start must be a state from 0 to {self.n_states - 1}, or {self.n_states} probabilities that sum to "
                f"one; got {start!r:.80}."
            )
        return initial / initial.sum()
