"""Weighted parameters that take in a likelihood a row at a time: what SMC² and the pilot run share.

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
from smc.inference.proposals import MixtureProposal
from smc.sampling.tempered import next_exponent_increment

# Such a function takes parameters and a key, and returns the cumulative log-likelihood up to each row.
Totals = Callable[[np.ndarray, int], np.ndarray]
_ESS_THRESHOLD = 0.5


@dataclass
class Population:
    """A weighted sample of the prior, times the likelihood of the rows before `row`, times that of `row` to a `power`.

    `totals` has a column of zeros, then the log-likelihood up to each row. `cov` is the covariance that shaped the
    latest moves. Arrays are replaced, never changed. Checkpoints store the fields by name.
    """

    z: np.ndarray
    keys: np.ndarray
    totals: np.ndarray
    log_weights: np.ndarray
    cov: np.ndarray
    row: int = 0
    power: float = 0.0
    log_evidence: float = 0.0

    @classmethod
    def from_prior(cls, z: np.ndarray, prior: Prior, rng: np.random.Generator) -> Population:
        """Return a population of draws `z` from the prior. A draw that has rounded onto a bound gets no weight."""
        inside = prior(z)[1] > -math.inf
        cov = np.diag(np.subtract(*np.percentile(z[inside], [84, 16], axis=0)) ** 2 / 4)
        z = np.where(inside[:, None], z, prior.bounds.unconstrain(prior.centre))
        keys = np.floor(KEYS * rng.random(len(z)))
        log_weights = np.where(inside, 0.0, -math.inf)
        return cls(z, keys, np.zeros((len(z), 1)), log_weights, cov, log_evidence=math.log(inside.mean()))

    @property
    def normalised_weights(self) -> np.ndarray:
        return weights.normalize(self.log_weights).weights

    @property
    def needs_move(self) -> bool:
        """Whether the members must be resampled and moved before they are reweighted again."""
        return self.power > 0 or weights.ess(self.log_weights) < _ESS_THRESHOLD * len(self.z)

    def central_member(self) -> np.ndarray:
        """Return the member nearest the median. It is known to fit the data, as the mean of two modes is not."""
        shares = self.normalised_weights
        offsets = (self.z - weights.quantiles(self.z, shares, 0.5)) / np.sqrt(self.cov.diagonal())
        return self.z[np.argmin(np.where(shares > 0, np.sum(offsets**2, axis=1), np.inf))]

    def evaluate(self, prior: Prior, totals: Totals) -> None:
        """Work out the likelihoods again. Members with one key are copies of each other."""
        _, firsts, owners = np.unique(self.keys, return_index=True, return_inverse=True)
        pairs = zip(prior.bounds.constrain(self.z[firsts]), self.keys[firsts], strict=True)
        table = np.array([totals(values, int(key)) for values, key in pairs])
        self.totals = np.column_stack([np.zeros(len(table)), table])[owners]

    def increments(self) -> np.ndarray:
        """Return each member's log-likelihood increment for `row`, which is -inf if the member has no weight."""
        alive = (self.log_weights > -math.inf) & (self.totals[:, self.row + 1] > -math.inf)
        return np.where(alive, self.totals[:, self.row + 1] - self.totals[:, self.row], -math.inf)

    def reweight(self) -> None:
        """Raise the power of the row's likelihood as far as leaves an effective sample size of half the members."""
        increments = self.increments()
        log_total_before = weights.normalize(self.log_weights).log_total
        rise = next_exponent_increment(increments, 1 - self.power, _ESS_THRESHOLD, self.log_weights)
        self.log_weights = self.log_weights + rise * increments
        self.log_evidence += weights.normalize(self.log_weights).log_total - log_total_before
        if rise == 1 - self.power:
            self.row += 1
            self.power = 0.0
        else:
            self.power += rise

    def tempered(self, totals: np.ndarray) -> np.ndarray:
        """Return the tempered log-likelihood of the rows so far, from a table that is laid out like `totals`."""
        if not self.power:
            return totals[..., self.row]
        return (1 - self.power) * totals[..., self.row] + self.power * totals[..., self.row + 1]

    def move(self, prior: Prior, totals: Totals, n_chains: int, rng: np.random.Generator) -> float:
        """Resample `n_chains` members, and replace the population by the states of Metropolis chains from them.

        The weights become equal, and each chain's states lie next to each other. Returns the acceptance rate.
        """
        shares = self.normalised_weights
        size, n_parameters = self.z.shape
        centre = shares @ self.z
        # A little of the last covariance keeps this one from collapsing, when few members have weight.
        self.cov = 0.99 * (shares * (self.z - centre).T) @ (self.z - centre) + 0.01 * self.cov
        proposal = MixtureProposal(centre, self.cov, 0.5 if n_parameters < 10 else 0.2)
        ancestors = resampling.systematic(shares, n_chains, rng)
        z, keys, table = self.z[ancestors], self.keys[ancestors], self.totals[ancestors]
        log_target = prior(z)[1] + self.tempered(table)
        visited = []
        n_accepted = 0
        for _ in range(math.ceil(size / n_chains)):
            new_z, log_proposal_ratio, _ = proposal(z, rng)
            values, log_prior = prior(new_z)
            new_keys = np.floor(KEYS * rng.random(n_chains))
            new_table = np.full_like(table, -math.inf)
            for k in np.flatnonzero(log_prior > -math.inf):
                new_table[k, 0] = 0.0
                new_table[k, 1:] = totals(values[k], int(new_keys[k]))
            new_log_target = log_prior + self.tempered(new_table)
            accepted = log_target - rng.standard_exponential(n_chains) < new_log_target + log_proposal_ratio
            z = np.where(accepted, new_z.T, z.T).T
            keys = np.where(accepted, new_keys, keys)
            table = np.where(accepted, new_table.T, table.T).T
            log_target = np.where(accepted, new_log_target, log_target)
            n_accepted += accepted.sum()
            visited.append((z, keys, table))
        by_chain = (np.stack(arrays, axis=1) for arrays in zip(*visited, strict=True))
        # Any surplus comes off the ends of the chains, evenly.
        kept = np.arange(n_chains * len(visited)).reshape(-1, n_chains).T.ravel() < size
        self.z, self.keys, self.totals = (array.reshape(-1, *array.shape[2:])[kept] for array in by_chain)
        self.log_weights = np.zeros(size)
        return n_accepted / len(kept)
