"""Takes many independent filters through a model's calls, by the shared Gaussian step. Its loop is in `many_pass`.

Means have shape (filters, states). Factors are transposed, with shape (filters, states, states).
"""

from __future__ import annotations

from typing import Any

import numpy as np

from smc.errors import StateOverflowError
from smc.gaussian import many_pass
from smc.gaussian.many_pass import CONDITION, EXPECT, MOVE_ALL, SEARCH
from smc.gaussian.nonlinear import ByPoints, MoreDrawsError
from smc.gaussian.passes import COLUMN, MOVE, NOISES, OUTPUTS
from smc.gaussian.recursion import Linearisation, angular_columns
from smc.gaussian.workspace import new_workspace
from smc.kernels.compiler import Kernel

_NO_READINGS = np.zeros((0, 0))
_NO_FILTERS = np.zeros((0, 0)), np.zeros((0, 0, 0))


class ManyFilters:
    """The calls of one linearisation, and the `kernel` of `many_pass` that goes with it.

    Attributes
    ----------
    moves, sensor_calls : array
        The places of the calls of each kind, in order.
    """

    def __init__(self, linearisation: Linearisation, kernel: Kernel) -> None:
        self.schedule = linearisation.schedule
        self.is_linear = kernel is many_pass.exact_pass
        self._pass = kernel
        self._merge: Any = many_pass.merge
        self._n_states = len(self.schedule.layout.labels)
        is_angle = angular_columns(self.schedule.layout, self.schedule.model.columns)
        self._is_angle = np.array([is_angle, 0 * is_angle], np.int64)
        self._is_angle_state = self.schedule.layout.angular().astype(np.int64)
        self.moves = np.flatnonzero(linearisation.calls[:, COLUMN] == MOVE)
        self.sensor_calls = np.flatnonzero(linearisation.calls[:, COLUMN] != MOVE)
        self._attach(linearisation)

    def take_rows(self) -> bool:
        return self._linearisation.take_rows()

    def move(self, means: np.ndarray, factors: np.ndarray, call: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the moved filters, and the move's outputs after the states. Any further rows are carried along."""
        moved = np.empty_like(means), np.empty_like(factors)
        extras = np.empty((len(means), self._linearisation.calls.item(call, OUTPUTS) - self._n_states))
        self._run(MOVE_ALL, means, factors, np.arange(len(means)), np.array([call]), _NO_READINGS, *moved, extras)
        return *moved, extras

    def expect(self, means: np.ndarray, factors: np.ndarray, chosen: np.ndarray, calls: np.ndarray) -> np.ndarray:
        """Return what some filters predict of a sensor, with shape (chosen, 3, columns). One call may serve them all.

        The three are the mean, the standard deviation that the states give it, and that with the sensor's noise.
        """
        n_columns = self._linearisation.calls.item(calls[0], OUTPUTS)
        expected = np.empty((len(chosen), 3 * n_columns))
        self._run(EXPECT, means, factors, chosen, calls, _NO_READINGS, *_NO_FILTERS, expected)
        return expected.reshape(len(chosen), 3, n_columns)

    def readings_of(self, points: np.ndarray, calls: np.ndarray) -> np.ndarray:
        """Return the mean that a sensor would read at each of some points."""
        n, d = points.shape
        return self.expect(points, np.zeros((n, d, d)), np.arange(n), calls)[:, 0]

    def condition(
        self,
        means: np.ndarray,
        factors: np.ndarray,
        chosen: np.ndarray,
        calls: np.ndarray,
        readings: np.ndarray,
        starts: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Condition each chosen filter on a row of readings. Return the new means and factors, and the log-densities.

        Given points to start from, it is an iterated update, which linearises again at each new mean. That suits a
        filter that is too wide for one linearisation.
        """
        n, d = len(chosen), self._n_states
        found = np.empty((n, d)) if starts is None else starts, np.empty((n, d, d))
        log_densities = np.empty((n, 1))
        self._run(
            CONDITION if starts is None else SEARCH, means, factors, chosen, calls, readings, *found, log_densities
        )
        return *found, log_densities[:, 0]

    def merge(
        self, weights: np.ndarray, means: np.ndarray, factors: np.ndarray, groups: np.ndarray, n_groups: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the Gaussian with the moments of each group of weighted components. No group may be empty."""
        size = means.shape[1]
        merged = np.empty((n_groups, size)), np.empty((n_groups, size, size))
        is_angle = self._is_angle_state if size == self._n_states else np.tile(self._is_angle_state, 2)
        order = groups.argsort(kind="stable")
        self._merge(self._workspace, is_angle, weights, means, factors, groups, order, *merged)
        self._merge = many_pass.merge.unchecked
        return merged

    def _attach(self, linearisation: Linearisation) -> None:
        n_outputs, n_noises = (int(linearisation.calls[:, item].max(initial=0)) for item in (OUTPUTS, NOISES))
        self._linearisation = linearisation
        self._workspace = new_workspace(2 * self._n_states + 1, n_outputs, n_noises, n_readings=self._is_angle.shape[1])
        self._kernel = self._pass.compiled

    def _run(self, task: int, *arrays: np.ndarray) -> None:
        while True:
            own = self._linearisation
            status = self._kernel(own.model, own.calls, self._workspace, self._is_angle, self._n_states, task, arrays)
            self._kernel = self._pass.unchecked  # The types of the arguments cannot change.
            if status == many_pass.DONE:
                return
            error = own.failure(0)
            if not (isinstance(error, MoreDrawsError) and isinstance(own, ByPoints)):
                labels = self.schedule.layout.labels
                raise error or StateOverflowError.at(labels[status % len(labels)], self.schedule.timeline.label(0))
            self._attach(own.with_room(error.n_draws))
