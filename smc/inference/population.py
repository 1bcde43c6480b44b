"""Weighted parameters that take in a likelihood a row at a time: the common ground of SMC² and of the survey.

Each member is a point z and the key of its own particle filter, so its likelihood can be worked out again, as far
ahead as is needed, and no filter is stored. A row that would cost too much weight at once is tempered in. The moves
are waste-free (Dau and Chopin, 2022): a few members start Metropolis chains, and all the chains' states are kept.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from smc import resampling, weights
from smc.inference.likelihood import KEYS
from smc.inference.priors import Prior
from smc.inference.proposals import Jumps
from smc.sampling.tempered import next_rise

Totals = Callable[[np.ndarray, int], np.ndarray]  # from values and a key, the log-likelihood up to each row
_EFFECTIVE = 0.5


@dataclass
class Population:
    """It stands for the prior, times the likelihood of the rows before `row`, times that of `row` to a `power`.

    `totals` has a column of zeros, then the log-likelihood up to each row. Arrays are replaced, never changed.
    """

    z: np.ndarray
    keys: np.ndarray
    totals: np.ndarray
    log_weights: np.ndarray
    cov: np.ndarray  # of the latest moves
    row: int = 0
    power: float = 0.0
    log_evidence: float = 0.0

    @classmethod
    def at(cls, z: np.ndarray, prior: Prior, rng: np.random.Generator) -> Population:
        """From draws of the prior."""
        inside = prior(z)[1] > -math.inf
        spread = np.diag(np.subtract(*np.percentile(z[inside], [84, 16], axis=0)) ** 2 / 4)
        z, keys = np.where(inside[:, None], z, prior.bounds.free(prior.centre)), np.floor(KEYS * rng.random(len(z)))
        log_weights, log_share = np.where(inside, 0.0, -math.inf), math.log(inside.mean())
        return cls(z, keys, np.zeros((len(z), 1)), log_weights, spread, log_evidence=log_share)

    @property
    def shares(self) -> np.ndarray:
        return weights.normalize(self.log_weights).weights

    @property
    def is_worn(self) -> bool:
        """Whether it must move before it takes in more."""
        return self.power > 0 or weights.ess(self.log_weights) < _EFFECTIVE * len(self.z)

    def middle(self) -> np.ndarray:
        """The member nearest the median: a central point that is known to fit, as the mean of two modes is not."""
        shares = self.shares
        offsets = (self.z - weights.quantiles(self.z, shares, 0.5)) / np.sqrt(self.cov.diagonal())
        return self.z[np.argmin(np.where(shares > 0, np.sum(offsets**2, axis=1), np.inf))]

    def evaluate(self, prior: Prior, totals: Totals) -> None:
        """Work out the likelihoods again. Members with one key are copies of each other."""
        _, firsts, owners = np.unique(self.keys, return_index=True, return_inverse=True)
        pairs = zip(prior.bounds.values(self.z[firsts]), self.keys[firsts], strict=True)
        table = np.array([totals(values, int(key)) for values, key in pairs])
        self.totals = np.column_stack([np.zeros(len(table)), table])[owners]

    def gains(self) -> np.ndarray:
        """The log-likelihood of `row`, for the members that are still alive."""
        alive = (self.log_weights > -math.inf) & (self.totals[:, self.row + 1] > -math.inf)
        return np.where(alive, self.totals[:, self.row + 1] - self.totals[:, self.row], -math.inf)

    def absorb(self) -> None:
        """Take in as much of the row as leaves half the members effective."""
        gains, before = self.gains(), weights.normalize(self.log_weights).log_total
        rise = next_rise(gains, 1 - self.power, _EFFECTIVE, self.log_weights)
        self.log_weights = self.log_weights + rise * gains
        self.log_evidence += weights.normalize(self.log_weights).log_total - before
        self.row, self.power = (self.row + 1, 0.0) if rise == 1 - self.power else (self.row, self.power + rise)

    def tempered(self, totals: np.ndarray) -> np.ndarray:
        """The part of some log-likelihoods that has been taken in."""
        if not self.power:
            return totals[..., self.row]
        return (1 - self.power) * totals[..., self.row] + self.power * totals[..., self.row + 1]

    def move(self, prior: Prior, totals: Totals, n_chains: int, rng: np.random.Generator) -> float:
        """Leaves equal weights, with each chain's states next to each other. Returns the acceptance rate."""
        shares, (n, d) = self.shares, self.z.shape
        centre = shares @ self.z
        # A little of the last covariance keeps this one from collapsing, when few members have weight.
        self.cov = 0.99 * (shares * (self.z - centre).T) @ (self.z - centre) + 0.01 * self.cov
        jumps, starts = Jumps(centre, self.cov, 0.5 if d < 10 else 0.2), resampling.systematic(shares, n_chains, rng)
        chains = [(self.z[starts], self.keys[starts], self.totals[starts])]
        density, n_accepted = prior(chains[0][0])[1] + self.tempered(chains[0][2]), 0
        for _ in range(-(-n // n_chains)):
            z, log_ratio, _ = jumps(chains[-1][0], rng)
            (values, log_prior), keys = prior(z), np.floor(KEYS * rng.random(n_chains))
            table = np.full_like(chains[0][2], -math.inf)
            for k in np.flatnonzero(log_prior > -math.inf):
                table[k, 0], table[k, 1:] = 0.0, totals(values[k], int(keys[k]))
            proposed = log_prior + self.tempered(table)
            taken = density - rng.standard_exponential(n_chains) < proposed + log_ratio
            z, keys, table = (np.where(taken, a.T, b.T).T for a, b in zip((z, keys, table), chains[-1], strict=True))
            chains.append((z, keys, table))
            density, n_accepted = np.where(taken, proposed, density), n_accepted + taken.sum()
        states = (np.stack(arrays[1:], axis=1) for arrays in zip(*chains, strict=True))
        # Any surplus comes off the ends of the chains, evenly.
        kept = np.arange(n_chains * (len(chains) - 1)).reshape(-1, n_chains).T.ravel() < n
        self.z, self.keys, self.totals = (array.reshape(-1, *array.shape[2:])[kept] for array in states)
        self.log_weights = np.zeros(n)
        return n_accepted / len(kept)
