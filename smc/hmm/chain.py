"""Turns a model into a Markov chain on a list of joint states, with the log-density of each row's readings in each."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from smc.angles import wrap
from smc.engine.preparation import PreparedModel
from smc.hmm.outcomes import Table, tables_of
from smc.hmm.recursions import Moves
from smc.memory import require_memory
from smc.ssm.finite import ADVICE, MOST_STATES, NotFiniteError
from smc.ssm.schedule import Schedule


class JointOutcomes(NamedTuple):
    """Where a move may lead from each state. If `steps` is one, they all do alike."""

    states: np.ndarray  # (steps, states, outcomes, columns)
    probabilities: np.ndarray  # (steps, states, outcomes)
    factors: list[list[np.ndarray]]  # for each column, the probability of each of its own outcomes


class FiniteChain:
    """A model whose states are finite, on a timeline.

    Attributes
    ----------
    states : array of shape (states, columns)
        Every joint state that the outcomes of the start and the moves can reach.
    dtypes : dict
    reason : str or None
        Why the model's methods are called for each step, if they are.
    """

    def __init__(self, schedule: Schedule, engine: str) -> None:
        schedule.model.require_proper_start("an exact sum over finite states")
        self.schedule = schedule
        prepared = PreparedModel(schedule, engine, 1000)
        self.dtypes = prepared.trial.dtypes
        tables, self.reason = tables_of(prepared)
        self._moves = [table for table in tables if table.part.moves]
        self._sensors = [table for table in tables if not table.part.moves]
        self._order, self._first_move = schedule.sequence([table.part for table in self._moves])
        self._is_angle = schedule.layout.wrapped()
        d = len(self._is_angle)
        self.states = np.zeros((0, d))
        self._places: dict[bytes, int] = {}
        self._list(np.unique(self._outcomes(self._moves[0], np.zeros((1, d))).states.reshape(-1, d), axis=0))
        self._shapes: list[tuple[int, ...]] = []
        self._calls = np.zeros((0, 3), np.int64)
        self._first_moves = self._find_moves()

    def moves(self) -> Moves:
        """Return the moves at the timeline's parameters. Any state that they reach for the first time is listed."""
        return self._find_moves() if len(self.schedule.timeline.parameters) else self._first_moves

    def _find_moves(self) -> Moves:
        n_listed = 0
        while n_listed < len(self.states):
            n_listed = len(self.states)
            outcomes, targets = zip(*map(self._closed_under, self._moves), strict=True)
        self._outcomes_of_moves = outcomes
        shapes = [(len(one.states), *one.probabilities.shape) for one in outcomes]
        if shapes != self._shapes:
            self._shapes, self._calls = shapes, self._lay_out(outcomes)
        probabilities = np.concatenate([one.probabilities.ravel() for one in outcomes])
        return Moves(self._first_move, self._calls, np.concatenate(targets), probabilities)

    def log_densities(self) -> np.ndarray:
        """Return the log-density of each row's readings in each state, with shape (states, rows)."""
        n_rows = len(self.schedule.timeline)
        require_memory(32 * n_rows * len(self.states), f"{len(self.states):,} states in each row", "Use fewer rows.")
        total = np.zeros((len(self.states), n_rows))
        for table in self._sensors:
            rows = table.part.steps.rows
            total[:, slice(None) if len(rows) == n_rows else rows] += table(self.states)[0]
        return total

    def gradient(self, smoothed: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Return the log-likelihood's gradient, given how often each state and each outcome of `moves` is expected."""
        gradient = np.zeros(len(self.schedule.timeline.parameters))
        for table in self._sensors:
            rows = table.part.steps.rows
            table.add_gradient(gradient, self.states, [(smoothed if len(rows) == len(smoothed) else smoothed[rows]).T])
        first = 0
        for table, outcomes in zip(self._moves, self._outcomes_of_moves, strict=True):
            n_steps, n, _ = outcomes.probabilities.shape
            joint = counts[first : first + outcomes.probabilities.size].reshape(n_steps, n, *map(len, outcomes.factors))
            first += joint.size
            adjoints: list[np.ndarray | None] = []
            for column, factor in enumerate(outcomes.factors):
                own = joint.sum(axis=tuple(2 + k for k in range(joint.ndim - 2) if k != column)).T
                adjoints += [None, None, *(count / np.maximum(p, 1e-300) for count, p in zip(own, factor, strict=True))]
            table.add_gradient(gradient, self.states, adjoints)
        return gradient

    def _closed_under(self, table: Table) -> tuple[JointOutcomes, np.ndarray]:
        """List every state that a move can reach by itself. Return its outcomes, and the places of their states."""
        outcomes = self._outcomes(table, self.states)
        while new := set(keys := _keys(outcomes.states)).difference(self._places):
            self._list(np.frombuffer(b"".join(sorted(new))).reshape(len(new), -1))
            outcomes = self._outcomes(table, self.states[-len(new) :])
        # If there were new states, the caller goes round again.
        return outcomes, np.array([self._places[key] for key in keys])

    def _list(self, states: np.ndarray) -> None:
        self._places.update({key: len(self.states) + place for place, key in enumerate(_keys(states))})
        self.states = np.vstack([self.states, states])
        if len(self.states) > MOST_STATES:
            raise self._too_many([len(np.unique(column)) for column in self.states.T])

    def _outcomes(self, table: Table, states: np.ndarray) -> JointOutcomes:
        """Return a move's joint outcomes. Its columns are independent, given the states before it."""
        outputs, n = iter(table(states)), len(states)
        least, factors = [], []
        for width in outputs:
            least.append(next(outputs))
            factors.append([next(outputs) for _ in range(int(width[0, 0]))])
        widths = [len(factor) for factor in factors]
        if math.prod(widths) > MOST_STATES:
            raise self._too_many(widths)
        n_steps = max(output.shape[1] for outputs in (least, *factors) for output in outputs)
        if n_steps > 1:
            size = 24 * n_steps * n * math.prod(widths)
            require_memory(size, f"The moves between {n:,} states at each step", "Use fewer rows or states.")
        probabilities = np.ones((1, n, 1))
        for factor in factors:
            probabilities = (probabilities[..., None] * _stacked(factor, n)[:, :, None]).reshape(
                -1, n, probabilities.shape[2] * len(factor)
            )
        offsets = np.indices(widths).reshape(len(widths), -1).T
        values = _stacked(least, n)[:, :, None] + offsets
        return JointOutcomes(np.where(self._is_angle, wrap(values), values) + 0.0, probabilities, factors)

    def _lay_out(self, outcomes: Sequence[JointOutcomes]) -> np.ndarray:
        """Return, for each move in turn, where its targets and its probabilities begin, and its count of outcomes."""
        calls, firsts = [], np.zeros(2, np.int64)
        for table, one in zip(self._moves, outcomes, strict=True):
            _, n, width = one.probabilities.shape
            n_blocks = np.array([len(one.states), len(one.probabilities)])
            own = np.full((3, len(table.part.steps)), width)
            own[:2] = firsts[:, None] + np.outer((n_blocks > 1) * n * width, np.arange(own.shape[1]))
            calls.append(own)
            firsts = firsts + n_blocks * n * width
        return np.ascontiguousarray(np.hstack(calls).take(self._order, axis=1).T)

    def _too_many(self, n_values: list[int]) -> NotFiniteError:
        label = self.schedule.layout.labels[np.argmax(n_values)]
        return NotFiniteError(
            f"The states have over {MOST_STATES:,} joint values, the limit for an exact sum. {label!r} has the most, "
            f"with {max(n_values):,} or more. {ADVICE}"
        )


def _stacked(outputs: list[np.ndarray], n_states: int) -> np.ndarray:
    """Return some outputs of a table as one array, of shape (steps, states, outputs)."""
    stacked = np.empty((max(output.shape[1] for output in outputs), n_states, len(outputs)))
    for place, output in enumerate(outputs):
        stacked[:, :, place] = output.T
    return stacked


def _keys(states: np.ndarray) -> list[bytes]:
    """Return a key for each state in an array, whose last axis holds the columns."""
    return np.ascontiguousarray(states).view(f"V{8 * states.shape[-1]}").ravel().tolist()
