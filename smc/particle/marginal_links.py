"""Particles that carry a Kalman filter, and keep what the Rao-Blackwellised smoother needs to go back a row.

A particle's link is one Gaussian over three blocks: the sampled floats just before the row's last move draws them, the
linear states after that move, and the linear states of the row before. Its factor is lower triangular in that order.
So the first two blocks give the density of a later state, and the third the distribution of the earlier one given it.
"""

from __future__ import annotations

from collections.abc import Container
from typing import Any

import numpy as np

from smc.particle.marginal import Marginal
from smc.particle.square_roots import times, triangularise
from smc.ssm.bound import Component
from smc.ssm.inputs import Inputs
from smc.ssm.layout import Layout
from smc.ssm.operations import DENSITY
from smc.ssm.parts import Operation
from smc.ssm.views import States, graph_in
from smc.tracing.graph import sparse_algebra
from smc.typing import Array

LINK_MEAN = "mean of the link"
LINK_FACTOR = "lower triangle of the link's factor, by rows"
_EARLIER = "mean of the linear states of the row before"
# A state's standard deviation given some others is rounding, if it is under these shares of its mean and of its own.
MEAN_ROUNDING, SPREAD_ROUNDING = 1e-15, 1e-14


class LinkedMarginal(Marginal):
    """A `Marginal` whose first columns after the states hold each particle's link."""

    @property
    def link_size(self) -> int:
        return len(self.sampled) + 2 * len(self.linear)

    @property
    def n_kept(self) -> int:
        """How many of a particle's columns the smoother needs."""
        return self.extended().columns[LINK_FACTOR].stop

    def _before_the_covariance(self) -> Layout:
        size = self.link_size
        return self.layout.extended(
            {LINK_MEAN: (size,), LINK_FACTOR: (size * (size + 1) // 2,), _EARLIER: (len(self.linear),)}
        )

    def linked_move(
        self,
        is_first: bool,
        operation: Operation,
        held: Container[int],
        transition: Component,
        x: States,
        inputs: Inputs,
        rng: Any,
    ) -> dict[str, Any]:
        """Move as `move` does. A copy of the earlier linear states goes along. A move that `is_first` makes it."""
        n_sampled, n_linear = len(self.sampled), len(self.linear)
        floats = self.sampled + self.linear
        centre, slopes = self._predict(operation, held, transition, x, inputs, rng)
        if is_first:
            earlier_mean, earlier_rows = self._columns(x, self.linear, x), self._factor(x)
        else:
            earlier_mean, earlier_rows = x[_EARLIER], self._link_factor(x)[:, -n_linear:, n_sampled:]
        with sparse_algebra(graph_in(x)):
            # The variables are those of the linear states' factor, the move's draws, and the copy's own.
            n_draws, n_own = slopes.shape[2] - n_linear, earlier_rows.shape[2] - n_linear
            later = np.concatenate([slopes, np.zeros((len(x), len(floats), n_own))], axis=2)
            no_draws = np.zeros((len(x), n_linear, n_draws))
            earlier = np.concatenate([earlier_rows[:, :, :n_linear], no_draws, earlier_rows[:, :, n_linear:]], axis=2)
            rows = np.concatenate([later, earlier], axis=1)
            means = np.concatenate([self._columns(centre, floats, x), earlier_mean], axis=1)
            floors = MEAN_ROUNDING * np.abs(means) + SPREAD_ROUNDING * np.sqrt(np.sum(rows * rows, axis=2))
            lower = triangularise(rows, floors)
            shift = times(lower[:, :, :n_sampled], rng.standard_normal((len(x), n_sampled))) if n_sampled else 0 * means
            moved = self._settled(centre, shift, lower[:, n_sampled:-n_linear, n_sampled:-n_linear])
            # An angle's mean is put on the turn that its draw has been wrapped to.
            link_mean = np.concatenate([self._columns(moved, floats, x) - shift[:, :-n_linear], earlier_mean], axis=1)
            triangle = np.concatenate([lower[:, k, : k + 1] for k in range(self.link_size)], axis=1)
            moved |= {LINK_MEAN: link_mean, LINK_FACTOR: triangle, _EARLIER: earlier_mean + shift[:, -n_linear:]}
        return {name: moved[name] for name in x.keys()}  # noqa: SIM118 (States is no mapping)

    def weigh(self, sensor: Component, x: States, inputs: Inputs, rng: Any) -> dict[str, Any]:
        updated = super().weigh(sensor, x, inputs, rng)
        return {**x, **updated} if list(updated) != [DENSITY] else updated

    def _link_factor(self, x: States) -> Array:
        size, triangle = self.link_size, x[LINK_FACTOR]
        rows = [triangle[:, k * (k + 1) // 2 :][:, : k + 1] for k in range(size)]
        return np.stack([np.concatenate([row, np.zeros((len(x), size - row.shape[1]))], axis=1) for row in rows], 1)
