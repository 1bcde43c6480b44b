"""Non-reversible parallel tempering."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Unpack

import numpy as np

from smc.errors import ConvergenceWarning, check_count, warn
from smc.mcmc.parameters import LogDensity, Space, Values
from smc.mcmc.random_walk import RandomWalk
from smc.mcmc.runner import Chain, Options, Start, run_chains, space_of
from smc.results.posterior import Posterior


def parallel_tempering(
    log_target: Callable[..., float],
    start: Start,
    *,
    n_temperatures: int = 8,
    max_temperature: float = 1000.0,
    **options: Unpack[Options],
) -> Posterior:
    """Draw from a target with several modes.

    Each chain walks on the target raised to several powers 1 / T, and neighbours swap. Even and odd pairs take
    turns, so a state keeps its direction on the ladder. During warm-up the temperatures move until every pair is
    rejected equally often.

    Parameters
    ----------
    log_target, start, **options
        As for `metropolis`. The target must stay integrable at `max_temperature`, so bound a heavy-tailed one.
    n_temperatures : int
        Use more if ``statistics.swap_rate`` is under about 0.3.
    max_temperature : float
        The hottest temperature. It should exceed the depth, in log-density, of the valleys between the modes.

    References
    ----------
    Syed, Bouchard-Côté, Deligiannidis and Doucet (2022), Non-reversible parallel tempering.
    """
    if check_count("n_temperatures", n_temperatures) < 2 or not 1 < max_temperature < math.inf:
        raise ValueError("Tempering needs n_temperatures of at least 2, and a finite max_temperature above 1.")
    space = space_of(start)
    target = LogDensity(log_target, space.shapes, "log_target").require(space.shapes)

    def make_chain(values: Values, n_warmup: int, rng: np.random.Generator) -> Chain:
        return _Ladder(target, space, values, n_warmup, np.geomspace(1, 1 / max_temperature, int(n_temperatures)))

    posterior = run_chains("Parallel tempering", make_chain, space, start, continuous=True, **options)
    if posterior.converged and posterior.statistics.round_trips.min() == 0:
        message = "No state went from the hottest temperature to the coldest and back, so modes may have been missed."
        warn(f"{message} Use more n_temperatures or more draws.", ConvergenceWarning)
    return posterior


class _Ladder(Chain):
    """One replica for each inverse temperature in `powers`, coldest first. A state is a point and its log-density."""

    def __init__(self, target: LogDensity, space: Space, start: Values, n_warmup: int, powers: np.ndarray) -> None:
        self.target = target
        self.space = space
        self.n_warmup = n_warmup
        self.powers = powers.tolist()
        x = space.flatten(start)
        self.states = [(x, target.at_start(space.unflatten(x)))] * len(powers)
        self.walks = [RandomWalk(x, n_warmup) for _ in powers]
        self.n_steps = 0
        self.next_tuning = 32
        self._reset_statistics()

    def step(self, rng: np.random.Generator) -> None:
        self.n_steps += 1
        states, powers, legs = self.states, self.powers, self.legs
        for k, walk in enumerate(self.walks):
            states[k] = walk.step(lambda x: self.target(self.space.unflatten(x)), *states[k], rng, powers[k])
        for k in range(len(states) - 1):
            acceptance = math.exp(min(0.0, (powers[k] - powers[k + 1]) * (states[k + 1][1] - states[k][1])))
            self.rejections[k] += 1 - acceptance
            if k % 2 == self.n_steps % 2 and rng.random() < acceptance:
                states[k], states[k + 1] = states[k + 1], states[k]
                legs[k], legs[k + 1] = legs[k + 1], legs[k]
        self.n_counted += 1
        # A round trip goes from the hottest temperature to the coldest and back.
        self.round_trips += legs[-1] == "returning"
        if legs[0]:
            legs[0] = "returning"
        legs[-1] = "cooling"
        if self.n_steps == self.next_tuning <= 0.6 * self.n_warmup:
            self._tune_temperatures()
        if self.n_steps == self.n_warmup:
            self._reset_statistics()

    def position(self) -> np.ndarray:
        return self.states[0][0]

    def statistics(self) -> dict[str, float]:
        rates = 1 - np.array(self.rejections) / max(self.n_counted, 1)
        own = {
            "acceptance_rate": self.walks[0].acceptance_rate,
            "swap_rate": rates.min(),
            "round_trips": self.round_trips,
        }
        return own | {f"temperature[{k}]": 1 / power for k, power in enumerate(self.powers)}

    def _tune_temperatures(self) -> None:
        """Space the temperatures evenly along the cumulative rejection rate (the communication barrier)."""
        barrier = np.append(0.0, np.cumsum(np.array(self.rejections) / self.n_counted + 1e-3))
        even = np.linspace(0, barrier[-1], len(barrier))
        self.powers = np.exp(np.interp(even, barrier, np.log(self.powers))).tolist()
        self.next_tuning *= 2
        self._reset_statistics()

    def _reset_statistics(self) -> None:
        self.rejections = [0.0] * (len(self.powers) - 1)
        self.legs = [""] * len(self.powers)  # each state's leg of its round trip, empty until it has been the hottest
        self.n_counted = self.round_trips = 0
