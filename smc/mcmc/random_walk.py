"""Random-walk Metropolis, with a Gaussian proposal that is learnt during warm-up."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Unpack

import numpy as np

from smc.distributions.covariance import factorize
from smc.mcmc.parameters import LogDensity, Space, Values
from smc.mcmc.runner import Chain, Options, Start, run_chains, space_of
from smc.mcmc.saving import Stored
from smc.results.posterior import Posterior

Density = Callable[[np.ndarray], float]


def metropolis(
    log_target: Callable[..., float], start: Start, *, step_size: float | None = None, **options: Unpack[Options]
) -> Posterior:
    """Draw real parameters from a density known up to a constant.

    Parameters
    ----------
    log_target : function
        Takes the parameters by name and returns a float: ``-inf`` outside the support. It is called once for each
        proposal, and its value at the current point is kept, so it may be the log of an unbiased estimate.
    start : mapping, or a list with one for each chain
        From names to numbers or arrays. Starts that lie apart make the convergence checks stronger.
    step_size : float, optional
        Fix the proposal's standard deviation at this in every direction, instead of learning a covariance.
    **options
        See `smc.mcmc`.

    References
    ----------
    Haario, Saksman and Tamminen (2001), An adaptive Metropolis algorithm.

    Examples
    --------
    >>> posterior = smc.mcmc.metropolis(lambda mu: -0.5 * (mu - 3) ** 2, {"mu": 0.0}, rng=0)
    >>> posterior.summary()[["mean", "std"]].round(1)
        mean  std
    mu   3.0  1.0
    """
    space = space_of(start)
    target = LogDensity(log_target, space.shapes, "log_target").require(space.shapes)

    def make_chain(values: Values, n_warmup: int, rng: np.random.Generator) -> Chain:
        return _MetropolisChain(target, space, values, RandomWalk(space.flatten(values), n_warmup, step_size))

    return run_chains("Metropolis", make_chain, space, start, continuous=True, **options)


class _MetropolisChain(Chain):
    def __init__(self, target: LogDensity, space: Space, start: Values, walk: RandomWalk) -> None:
        self.target = target
        self.space = space
        self.walk = walk
        self.x = space.flatten(start)
        self.log_density = target.at_start(space.unflatten(self.x))

    def step(self, rng: np.random.Generator) -> None:
        self.x, self.log_density = self.walk.step(
            lambda x: self.target(self.space.unflatten(x)), self.x, self.log_density, rng
        )

    def position(self) -> np.ndarray:
        return self.x

    def statistics(self) -> dict[str, float]:
        return {"acceptance_rate": self.walk.acceptance_rate}


class RandomWalk(Stored):
    """An adaptive random-walk Metropolis kernel on vectors, which proposes ``x + factor @ z`` for standard normal z.

    The first tenth of warm-up (at most 200 steps) finds each coordinate's scale, one at a time, whatever the units.
    Until four fifths of warm-up, the covariance is re-estimated at intervals from the later half of the path. The rest
    of warm-up tunes only the overall scale.
    """

    stored = ("factor", "n_steps", "n_accepted", "_path", "_next_update", "_since_update", "_streaks")

    def __init__(
        self, x: np.ndarray, n_warmup: int, step_size: float | None = None, scales: np.ndarray | None = None
    ) -> None:
        if step_size is not None and not 0 < step_size < math.inf:
            raise ValueError(f"step_size must be positive, got {step_size!r}.")
        self.n_warmup = n_warmup
        self.adapts = step_size is None
        scales = np.where(x == 0, 1.0, np.abs(x) / 10) if scales is None else scales
        self.factor = np.diag(scales) if step_size is None else step_size * np.eye(len(x))
        self.n_steps = self.n_accepted = 0
        self._path: list[np.ndarray] = []
        self._next_update = 0  # the length of path at which the covariance is next estimated
        self._since_update = 0
        self._streaks = [0] * len(x)  # each coordinate's run of near-certain acceptances (+) or rejections (-)

    @property
    def acceptance_rate(self) -> float:
        return self.n_accepted / max(self.n_steps - self.n_warmup, 1)

    def step(
        self, log_density: Density, x: np.ndarray, current: float, rng: np.random.Generator, power: float = 1.0
    ) -> tuple[np.ndarray, float]:
        """Take one step from `x`, targeting the density raised to `power`. Return the new point and its log-density.

        `current` is the log-density at `x`. Neither it nor the returned value is multiplied by `power`.
        """
        self.n_steps += 1
        tuning = self.adapts and self.n_steps <= self.n_warmup

        def attempt(jump: np.ndarray) -> float:
            """Accept or reject a jump, and return its acceptance probability."""
            nonlocal x, current
            candidate = x + jump
            proposed = log_density(candidate)
            acceptance = math.exp(min(0.0, power * (proposed - current)))
            if rng.random() < acceptance:
                x, current = candidate, proposed
                self.n_accepted += self.n_steps > self.n_warmup
            return acceptance

        if tuning and self.n_steps <= min(self.n_warmup // 10, 200):
            for axis in range(len(x)):
                self._tune_coordinate(axis, attempt(self.factor[axis] * rng.standard_normal()))
        else:
            acceptance = attempt(self.factor @ rng.standard_normal(len(x)))
            if tuning:
                self._tune_jointly(x, acceptance)
        return x, current

    def _tune_coordinate(self, axis: int, acceptance: float) -> None:
        """Move a coordinate's scale towards 44% acceptance, and faster after a long streak of extreme probabilities."""
        direction = (acceptance > 0.9) - (acceptance < 0.01)
        self._streaks[axis] = direction + (self._streaks[axis] if direction * self._streaks[axis] > 0 else 0)
        rate = 0.2 + min(max(abs(self._streaks[axis]) - 5, 0), 5)
        self.factor[axis, axis] = min(self.factor[axis, axis] * math.exp(rate * (acceptance - 0.44)), 1e100)

    def _tune_jointly(self, x: np.ndarray, acceptance: float) -> None:
        """Scale the proposal towards the optimal acceptance rate, and re-estimate its covariance when that is due."""
        d = len(x)
        self._since_update += 1
        correction = math.exp((acceptance - (0.234 + 0.206 / d)) / (3 + self._since_update) ** 0.6)
        self.factor *= min(correction, 1e100 / np.abs(self.factor).max())
        if self.n_steps > 0.8 * self.n_warmup:
            self._path = []
            return
        self._path.append(x)
        if len(self._path) >= max(self._next_update, 10 * d):
            recent = np.array(self._path[len(self._path) // 2 :])
            learnt = 2.38**2 / d * np.atleast_2d(np.cov(recent.T))
            # The present proposal counts as d² moves, as a walk needs about so many to see d directions.
            n_moves = np.count_nonzero(np.any(np.diff(recent, axis=0), axis=1))
            share = n_moves / (n_moves + d * d)
            cov = share * learnt + (1 - share) * self.factor @ self.factor.T
            self.factor = factorize(cov, "the proposal").root.copy()
            self._next_update = int(1.1 * len(self._path)) + 5
            self._since_update = 0
