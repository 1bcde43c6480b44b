"""The restricted Boltzmann machine."""

from __future__ import annotations

from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

from smc.errors import ModelError
from smc.mcmc.gibbs_sampling import Gibbs
from smc.mcmc.parameters import Space, Values
from smc.mcmc.runner import Chain, Options, Start, run_chains
from smc.results.expectation import Expectation
from smc.results.posterior import Posterior
from smc.tracing.checks import FINITE, require

_BATCHES_PER_CHAIN = 8


class RestrictedBoltzmannMachine:
    """The distribution ``p(v, h) = exp(v @ weights @ h + visible_bias @ v + hidden_bias @ h) / Z`` on binary units.

    Examples
    --------
    >>> machine = smc.mcmc.RestrictedBoltzmannMachine([[1.0], [-1.0]], [0.0, 0.0], [0.0])
    >>> machine.log_partition_gradient(machine.sample(rng=0))["visible_bias"].value.round(1)
    array([0.6, 0.4])
    """

    def __init__(self, weights: ArrayLike, visible_bias: ArrayLike, hidden_bias: ArrayLike) -> None:
        arrays = [np.array(values, dtype=float) for values in (weights, visible_bias, hidden_bias)]
        self.weights, self.visible_bias, self.hidden_bias = arrays
        if [array.ndim for array in arrays] != [2, 1, 1] or arrays[0].shape != arrays[1].shape + arrays[2].shape:
            raise ModelError(f"The shapes must be (v, h), (v,) and (h,), got {[array.shape for array in arrays]}.")
        require(np.concatenate(arrays, axis=None), FINITE, "Each weight and bias")
        self._space = Space({"visible": np.zeros_like(arrays[1], int), "hidden": np.zeros_like(arrays[2], int)})

    def sample(self, start: Start | None = None, **options: Unpack[Options]) -> Posterior:
        """Draw ``visible`` and ``hidden`` by block Gibbs sampling. Chains start at random unless `start` is given."""

        def draw_hidden(values: Values, rng: np.random.Generator) -> Values:
            return {"hidden": rng.random(len(self.hidden_bias)) < self._hidden_means(values["visible"])}

        def draw_visible(values: Values, rng: np.random.Generator) -> Values:
            probabilities = expit(self.weights @ values["hidden"] + self.visible_bias)
            return {"visible": rng.random(len(probabilities)) < probabilities}

        def make_chain(values: Values, n_warmup: int, rng: np.random.Generator) -> Chain:
            values = values or {name: rng.integers(2, size=shape) for name, shape in self._space.shapes.items()}
            return Gibbs({("hidden",): draw_hidden, ("visible",): draw_visible}, self._space, values, random_scan=False)

        return run_chains("Block Gibbs", make_chain, self._space, start, may_be_constant=self._space.shapes, **options)

    def log_partition_gradient(self, posterior: Posterior) -> dict[str, Expectation]:
        """Estimate the derivatives of log Z with respect to ``weights``, ``visible_bias`` and ``hidden_bias``.

        Hidden units are summed out exactly. Standard errors come from the means of eight batches of each chain.
        """
        draws = posterior.draws
        n_batches = _BATCHES_PER_CHAIN * len(posterior.statistics)
        if list(draws.columns) != self._space.labels or len(draws) < n_batches:
            raise ValueError("The posterior must hold this machine's units, and at least eight draws in each chain.")
        batches = np.array_split(draws.to_numpy(float)[:, : len(self.visible_bias)], n_batches)
        pairs = [(visible, self._hidden_means(visible)) for visible in batches]
        means = {
            "weights": [visible.T @ hidden / len(visible) for visible, hidden in pairs],
            "visible_bias": [visible.mean(axis=0) for visible, _ in pairs],
            "hidden_bias": [hidden.mean(axis=0) for _, hidden in pairs],
        }
        return {
            name: Expectation(np.mean(values, axis=0), np.std(values, axis=0, ddof=1) / np.sqrt(n_batches))
            for name, values in means.items()
        }

    def _hidden_means(self, visible: np.ndarray) -> np.ndarray:
        return expit(visible @ self.weights + self.hidden_bias)
