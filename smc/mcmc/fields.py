"""Markov random fields on discrete variables."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from smc.errors import ModelError
from smc.mcmc.parameters import Space, Values
from smc.mcmc.runner import Chain, Options, Start, run_chains
from smc.results.expectation import Expectation
from smc.results.posterior import Posterior
from smc.tracing.checks import LOG_DENSITY, require

_MAX_START_SWEEPS = 200  # the sweeps that a random start may take to reach a state of positive probability


class MarkovRandomField:
    """The distribution ``p(x) = exp(sum of log-potentials) / Z`` on named variables with values 0, 1, ...

    Parameters
    ----------
    log_potentials : mapping
        From each clique, a name or a tuple of any number of names, to a table with an axis for each. ``-inf``
        forbids a combination.

    Examples
    --------
    >>> agree = [[1.0, 0.0], [0.0, 1.0]]
    >>> field = smc.mcmc.MarkovRandomField({("a", "b"): agree, ("b", "c"): agree, "a": [0.0, 0.5]})
    >>> field.log_partition_gradient(field.sample(rng=0))["a"].value.round(1)
    array([0.4, 0.6])
    """

    def __init__(self, log_potentials: Mapping[Any, ArrayLike]) -> None:
        self._tables = {key: np.array(table, dtype=float) for key, table in log_potentials.items()}
        self._cliques = {key: key if isinstance(key, tuple) else (key,) for key in self._tables}
        self._sizes: dict[str, int] = {}
        for key, table in self._tables.items():
            names = self._cliques[key]
            if table.ndim != len(names) or len(set(names)) < len(names) or not table.size:
                raise ModelError(f"The table of {key!r} needs an axis for each distinct name, got shape {table.shape}.")
            require(table, LOG_DENSITY, f"Each log-potential of {key!r}")
            for name, size in zip(names, table.shape, strict=True):
                if self._sizes.setdefault(name, size) != size:
                    raise ModelError(f"{name!r} has {size} values in {key!r}, but {self._sizes[name]} elsewhere.")
        self._space = Space(dict.fromkeys(self._sizes, 0))

    def sample(self, start: Start | None = None, **options: Unpack[Options]) -> Posterior:
        """Draw by Gibbs sampling, updating together the variables that share no clique.

        Chains start at random unless `start` is given.
        """
        places = {name: place for place, name in enumerate(self._sizes)}
        factors = [([places[name] for name in self._cliques[key]], table) for key, table in self._tables.items()]
        sizes = np.array(list(self._sizes.values()))
        colour_classes = _colour(len(sizes), [sites for sites, _ in factors])
        groups = [_IndependentSites(sites, factors, sizes) for sites in colour_classes]

        def allowed(x: np.ndarray) -> bool:
            return all(table[tuple(x[sites])] > -np.inf for sites, table in factors)

        def make_chain(values: Values, n_warmup: int, rng: np.random.Generator) -> Chain:
            x = self._space.flatten(values) if values else rng.integers(sizes)
            if not np.all((x >= 0) & (x < sizes) & (x % 1 == 0)):
                raise ModelError("Each start must be a whole number, from 0 to below the size of its variable.")
            chain = _FieldChain(groups, x.astype(np.int64))
            if not values:
                for _ in range(_MAX_START_SWEEPS):
                    if allowed(chain.x):
                        break
                    chain.step(rng)
            if not allowed(chain.x):
                raise ModelError("The start has zero probability. Pass a start that no potential forbids.")
            return chain

        # Forbidden combinations can trap a variable, so only the other variables may stay constant without a warning.
        constrained = [self._cliques[key] for key, table in self._tables.items() if table.min() == -np.inf]
        unconstrained = set(self._sizes).difference(*constrained)
        return run_chains("Gibbs on a field", make_chain, self._space, start, may_be_constant=unconstrained, **options)

    def log_partition_gradient(self, posterior: Posterior) -> dict[Any, Expectation]:
        """Estimate the derivative of log Z with respect to each table entry, which is that entry's probability."""
        if set(posterior.summary().index) != set(self._sizes):
            raise ValueError("The posterior does not hold this field's variables.")

        def gradient(names: tuple[str, ...], table: np.ndarray) -> Expectation:
            def indicators(draws: pd.DataFrame) -> np.ndarray:
                entries = np.ravel_multi_index(tuple(draws[name].to_numpy() for name in names), table.shape)
                return np.equal.outer(entries, np.arange(table.size).reshape(table.shape))

            return posterior.expectation(indicators)

        return {key: gradient(self._cliques[key], table) for key, table in self._tables.items()}


def _colour(n_sites: int, cliques: list[list[int]]) -> list[list[int]]:
    """Split the sites into groups in which no two share a clique, by greedy graph colouring."""
    neighbours: list[set[int]] = [set() for _ in range(n_sites)]
    for clique in cliques:
        for site, other in itertools.permutations(clique, 2):
            neighbours[site].add(other)
    colours: dict[int, int] = {}
    for site in range(n_sites):
        taken = {colours.get(other) for other in neighbours[site]}
        colours[site] = next(colour for colour in itertools.count() if colour not in taken)
    return [[site for site in range(n_sites) if colours[site] == colour] for colour in set(colours.values())]


class _IndependentSites:
    """Sites that are conditionally independent given the rest, and so can be drawn at once.

    The log-potential tables lie end to end in `entries`. Each pair of a site and a clique that holds it has a row of
    `offsets`, which index the site's values in that table, and of `neighbours` and `strides`, which add the rest.
    """

    def __init__(self, sites: list[int], factors: list[tuple[list[int], np.ndarray]], sizes: np.ndarray) -> None:
        members = set(sites)
        touching = sorted(
            ((site, clique, table) for clique, table in factors for site in clique if site in members),
            key=lambda item: item[0],
        )
        values = np.arange(sizes[sites].max())
        self.sites = np.array(sites)
        self.first_rows = np.searchsorted([site for site, _, _ in touching], sites)
        self.padding = np.where(values < sizes[sites, None], 0.0, -np.inf)  # rules out values that a site lacks
        self.neighbours = np.zeros((len(touching), max(len(clique) for _, clique, _ in touching)), np.int64)
        self.strides = np.zeros_like(self.neighbours)
        self.offsets = np.zeros((len(touching), len(values)), np.int64)
        # A forbidden entry is very unlikely rather than impossible, so that a random start can find its way out.
        self.entries = np.maximum(np.concatenate([table.ravel() for _, _, table in touching]), -1e300)
        start = 0
        for row, (site, clique, table) in enumerate(touching):
            strides = np.cumprod([1, *table.shape[:0:-1]])[::-1]
            self.neighbours[row, : len(clique)] = clique
            self.strides[row, : len(clique)] = np.where(np.equal(clique, site), 0, strides)
            self.offsets[row] = start + strides[clique.index(site)] * np.minimum(values, sizes[site] - 1)
            start += table.size

    def update(self, x: np.ndarray, rng: np.random.Generator) -> None:
        """Redraw these sites of `x` in place from their full conditionals, by the Gumbel-max trick."""
        terms = self.entries[self.offsets + (x[self.neighbours] * self.strides).sum(axis=1, keepdims=True)]
        logits = np.add.reduceat(terms, self.first_rows) + self.padding
        x[self.sites] = np.argmax(logits - logits.max(axis=1, keepdims=True) + rng.gumbel(size=logits.shape), axis=1)


@dataclass
class _FieldChain(Chain):
    groups: list[_IndependentSites]
    x: np.ndarray

    def step(self, rng: np.random.Generator) -> None:
        for group in self.groups:
            group.update(self.x, rng)

    def position(self) -> np.ndarray:
        return self.x.copy()
