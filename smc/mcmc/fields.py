"""Markov random fields on discrete variables."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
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


class MarkovRandomField:
    """The law ``p(x) = exp(sum of log-potentials) / Z`` on named variables with values 0, 1, ...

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
        """Gibbs sampling, from random starts unless given. Variables that share no clique are drawn together."""
        places = {name: place for place, name in enumerate(self._sizes)}
        factors = [([places[name] for name in self._cliques[key]], table) for key, table in self._tables.items()]
        sizes = np.array(list(self._sizes.values()))
        groups = [_Group(sites, factors, sizes) for sites in _colour(len(sizes), [sites for sites, _ in factors])]

        def allowed(x: np.ndarray) -> bool:
            return all(table[tuple(x[sites])] > -np.inf for sites, table in factors)

        def make(values: Values, _: int, rng: np.random.Generator) -> Chain:
            x = self._space.flatten(values) if values else rng.integers(sizes)
            if not np.all((x >= 0) & (x < sizes) & (x % 1 == 0)):
                raise ModelError("Each start must be a whole number, from 0 to below the size of its variable.")
            chain = _Field(groups, x.astype(np.int64))
            for _ in range(0 if values else 200):
                if allowed(chain.x):
                    break
                chain.step(rng)
            if not allowed(chain.x):
                raise ModelError("The start has zero probability. Pass a start that no potential forbids.")
            return chain

        # Forbidden combinations can wall a variable in, so one of theirs that never moves is reported.
        walled = {name for key, table in self._tables.items() if table.min() == -np.inf for name in self._cliques[key]}
        return run_chains("Gibbs on a field", make, self._space, start, may_rest=set(self._sizes) - walled, **options)

    def log_partition_gradient(self, posterior: Posterior) -> dict[Any, Expectation]:
        """The derivative of log Z by each entry of each table, which is the probability of that entry."""
        if set(posterior.summary().index) != set(self._sizes):
            raise ValueError("The posterior does not hold this field's variables.")

        def gradient(names: tuple[str, ...], table: np.ndarray) -> Expectation:
            def indicators(draws: pd.DataFrame) -> np.ndarray:
                entries = np.ravel_multi_index(tuple(draws[name].to_numpy() for name in names), table.shape)
                return np.equal.outer(entries, np.arange(table.size).reshape(table.shape))

            return posterior.expectation(indicators)

        return {key: gradient(self._cliques[key], table) for key, table in self._tables.items()}


def _colour(n: int, cliques: list[list[int]]) -> list[list[int]]:
    """Greedily, groups of sites of which no two share a clique."""
    neighbours: list[set[int]] = [set() for _ in range(n)]
    for clique in cliques:
        for a, b in itertools.permutations(clique, 2):
            neighbours[a].add(b)
    colours: dict[int, int] = {}
    for site in range(n):
        taken = {colours.get(other) for other in neighbours[site]}
        colours[site] = next(colour for colour in itertools.count() if colour not in taken)
    return [[site for site in range(n) if colours[site] == colour] for colour in set(colours.values())]


class _Group:
    """Sites that are independent given the rest, with a row of flat indices for each clique that touches one."""

    def __init__(self, sites: list[int], factors: list[tuple[list[int], np.ndarray]], sizes: np.ndarray) -> None:
        members = set(sites)
        touching = sorted(
            ((site, clique, table) for clique, table in factors for site in clique if site in members),
            key=lambda item: item[0],
        )
        self.sites, values = np.array(sites), np.arange(sizes[sites].max())
        self.firsts = np.searchsorted([site for site, _, _ in touching], sites)
        self.beyond = np.where(values < sizes[sites, None], 0.0, -np.inf)
        self.others = np.zeros((len(touching), max(len(clique) for _, clique, _ in touching)), np.int64)
        self.strides, self.own = np.zeros_like(self.others), np.zeros((len(touching), len(values)), np.int64)
        # A forbidden entry is very unlikely rather than impossible, so that a random start can find its way out.
        self.entries, start = np.maximum(np.concatenate([table.ravel() for _, _, table in touching]), -1e300), 0
        for row, (site, clique, table) in enumerate(touching):
            strides = np.cumprod([1, *table.shape[:0:-1]])[::-1]
            self.others[row, : len(clique)] = clique
            self.strides[row, : len(clique)] = np.where(np.equal(clique, site), 0, strides)
            self.own[row] = start + strides[clique.index(site)] * np.minimum(values, sizes[site] - 1)
            start += table.size

    def update(self, x: np.ndarray, rng: np.random.Generator) -> None:
        terms = self.entries[self.own + (x[self.others] * self.strides).sum(axis=1, keepdims=True)]
        logits = np.add.reduceat(terms, self.firsts) + self.beyond
        x[self.sites] = np.argmax(logits - logits.max(axis=1, keepdims=True) + rng.gumbel(size=logits.shape), axis=1)


class _Field(Chain):
    def __init__(self, groups: list[_Group], x: np.ndarray) -> None:
        self.groups, self.x = groups, x

    def step(self, rng: np.random.Generator) -> None:
        for group in self.groups:
            group.update(self.x, rng)

    def position(self) -> np.ndarray:
        return self.x.copy()
