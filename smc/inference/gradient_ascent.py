"""Stochastic gradient ascent on a particle filter's discounted score."""

from __future__ import annotations

import numpy as np

from smc.inference.iterating import IterativeSearch, SearchState
from smc.inference.likelihood import storable_key

_FIRST_RATE, _LAST_RATE = 1.0, 0.15
_MEMORY = 0.9
_LONGEST_STEP = 0.3  # in each parameter's scale


class GradientAscent(IterativeSearch):
    """Fisher scoring, with a falling rate.

    The information is estimated from the outer products of the gradient's shares over stretches of the data, as in
    Berndt, Hall, Hall and Hausman (1974). Monte Carlo noise adds to it, and so shortens the steps where they are noisy.
    """

    name = "gradient steps"
    share = 0.3
    n_iterations = 100

    def memory(self, z: np.ndarray) -> np.ndarray:
        return np.zeros((len(self.objective.free),) * 2)

    def step(self, state: SearchState) -> np.ndarray:
        objective, free, done = self.objective, self.objective.free, state.n_done
        z, scales = state.track[done].copy(), objective.scales[free]
        n_stretches = min(objective.likelihood._n_rows, 20 + len(free))
        shares = objective.score(z, storable_key(state.rng), n_stretches)[1][:, free] * scales
        if not np.isfinite(shares).all():  # Nothing is explained here, so go back half way.
            return (z + state.track[max(done - 1, 0)]) / 2
        state.memory = _MEMORY * state.memory + (1 - _MEMORY) * shares.T @ shares
        information = state.memory / (1 - _MEMORY ** (done + 1))
        # The first few estimates have too few terms to tell every direction, so they lean on their diagonal.
        information = information + np.diag(1 + 0.1 * _MEMORY**done * information.diagonal())
        rate = _FIRST_RATE * (_LAST_RATE / _FIRST_RATE) ** (done / self.n_iterations)
        step = rate * np.linalg.solve(information, shares.sum(axis=0))
        z[free] += scales * step / max(np.abs(step).max(initial=0) / _LONGEST_STEP, 1.0)
        return z
