"""Bayesian networks: ancestral sampling, and three ways to condition on evidence."""

from __future__ import annotations

import functools
import graphlib
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
import pandas as pd

from smc import resampling
from smc.distributions import Distribution
from smc.distributions.frozen import as_distribution
from smc.errors import DataError, ModelError, ZeroLikelihoodError, check_choice, check_count
from smc.mcmc.gibbs_sampling import ExactDraw, Gibbs
from smc.mcmc.parameters import Named, Space, Values
from smc.mcmc.runner import Chain, Options, run_chains
from smc.mcmc.slicing import Slice
from smc.results.expectation import marginal_table
from smc.results.posterior import Posterior
from smc.sampling.importance_sampling import importance_fields
from smc.sampling.rejection_sampling import keep_accepted
from smc.sampling.sample import Sample
from smc.tracing.checks import LOG_DENSITY, require
from smc.typing import Seed

_MAX_ENUMERATED = 1_000_000


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class NetworkSample(Sample):
    """A `Sample` whose `expectation` hands `f` a frame with a column for each node.

    Its `log_normalizer` is the log-probability of the evidence.
    """

    _dtypes: dict[str, np.dtype]

    @property
    def draws(self) -> pd.DataFrame:
        """The draws, to be read together with `weights`."""
        return pd.DataFrame(self._samples, columns=list(self._dtypes)).astype(self._dtypes)

    def marginal(self, name: str) -> pd.DataFrame:
        """The probability of each value of a discrete node, with its standard error."""
        check_choice("name", name, self._dtypes)
        return marginal_table(self.draws[name], self.expectation)

    def _draws(self) -> pd.DataFrame:
        return self.draws


class BayesianNetwork:
    """A joint distribution, defined by the distribution of each node given its parents.

    Parameters
    ----------
    nodes : mapping
        From each name, in any order, to a distribution of one number, or to a function that returns one. The
        function's arguments name the parents, and each is an array with a value for each draw.

    Examples
    --------
    >>> network = smc.sampling.BayesianNetwork(
    ...     {"rain": smc.Bernoulli(0.2), "wet": lambda rain: smc.Bernoulli(smc.lookup([0.1, 0.9], rain))}
    ... )
    >>> network.likelihood_weighting({"wet": 1}, rng=0).marginal("rain").probability.round(1).tolist()
    [0.3, 0.7]
    """

    def __init__(self, nodes: Mapping[str, Any]) -> None:
        self._space = Space(dict.fromkeys(nodes, 0))
        self._nodes = {
            name: Named(rule if callable(rule) else lambda rule=rule: rule, list(nodes), f"The node {name!r}")
            for name, rule in nodes.items()
        }
        parents = {name: node.names for name, node in self._nodes.items()}
        try:
            self._order = list(graphlib.TopologicalSorter(parents).static_order())
        except graphlib.CycleError as error:
            raise ModelError(f"The network has a cycle: {' -> '.join(error.args[1])}.") from None
        dry_run, _ = self._ancestral_pass({}, 131, np.random.default_rng(0))
        self._dtypes = {name: array.dtype for name, array in dry_run.items()}

    def sample(self, *, n_samples: int = 10_000, rng: Seed = None) -> NetworkSample:
        """Draw exactly from the joint distribution by ancestral sampling, parents first."""
        values, _ = self._ancestral_pass({}, check_count("n_samples", n_samples), np.random.default_rng(rng))
        return NetworkSample(self._table(values), _dtypes=self._dtypes)

    def logic_sampling(
        self,
        evidence: Mapping[str, Any],
        *,
        n_samples: int = 10_000,
        max_proposals: int = 100_000_000,
        rng: Seed = None,
    ) -> NetworkSample:
        """Draw exactly given the values of some discrete nodes, by rejecting the ancestral draws that disagree."""
        given = self._evidence(evidence)
        if continuous := [name for name in given if self._dtypes[name].kind == "f"]:
            raise ModelError(f"No draw matches the continuous {continuous} exactly. Use likelihood_weighting or gibbs.")

        def propose(n: int, generator: np.random.Generator) -> np.ndarray:
            values, _ = self._ancestral_pass({}, n, generator)
            agrees = np.full(n, True)
            for name, value in given.items():
                agrees &= values[name] == value
            return self._table(values)[agrees]

        table, fields = keep_accepted(propose, len(self._nodes), n_samples, max_proposals, rng)
        return NetworkSample(table, _dtypes=self._dtypes, **fields)

    def likelihood_weighting(
        self, evidence: Mapping[str, Any], *, n_samples: int = 10_000, rng: Seed = None
    ) -> NetworkSample:
        """Draw the unobserved nodes ancestrally, and weigh each draw by the density of the evidence."""
        n = check_count("n_samples", n_samples)
        values, log_weights = self._ancestral_pass(self._evidence(evidence), n, np.random.default_rng(rng))
        advice = "Check the evidence; if it is only unlikely, use more draws or the gibbs method."
        return NetworkSample(self._table(values), _dtypes=self._dtypes, **importance_fields(log_weights, advice))

    def gibbs(
        self, evidence: Mapping[str, Any], *, log_concave: Collection[str] = (), **options: Unpack[Options]
    ) -> Posterior:
        """Draw each unobserved node in turn given its Markov blanket. See `smc.mcmc` for the options.

        A discrete node is drawn by enumeration. A continuous one is drawn by adaptive rejection if it is listed in
        `log_concave`, and otherwise by slice sampling. Each chain starts from its own likelihood-weighted draw,
        and after each sweep proposes a fresh one, since no single node can change across a link such as an OR gate.
        """
        given = self._evidence(evidence)
        free = [name for name in self._nodes if name not in given]
        if not free:
            raise DataError("The evidence fixes every node, so there is nothing to draw.")
        for name in log_concave:
            check_choice("log_concave", name, free)
        space = Space({name: np.zeros((), self._dtypes[name]) for name in free})

        def make_chain(_: Values, n_warmup: int, rng: np.random.Generator) -> Chain:
            values, log_weights = self._ancestral_pass(given, 10_000, rng)
            if log_weights.max() == -np.inf:
                raise ZeroLikelihoodError("None of 10,000 draws is consistent with the evidence. Is it possible?")
            chosen = resampling.multinomial(np.exp(log_weights - log_weights.max()), 1, rng)[0]
            samplers: dict[str, Slice | ExactDraw] = {
                name: ExactDraw((-math.inf, math.inf)) if name in log_concave else Slice(n_warmup) for name in free
            }
            updates: Any = {(name,): functools.partial(self._update_node, name, samplers[name]) for name in free}
            updates[()] = functools.partial(self._independence_step, given)
            return Gibbs(updates, space, {name: array[chosen] for name, array in values.items()}, random_scan=False)

        return run_chains("Gibbs on a network", make_chain, space, None, **options)

    def _evidence(self, evidence: Mapping[str, Any]) -> Values:
        """Validate the evidence, and convert each value to its node's type."""
        given = self._space.checked(evidence)
        for name, value in given.items():
            if self._dtypes[name].kind != "f" and value % 1:
                raise DataError(f"{name!r} is discrete, so its evidence must be a whole number; got {value!r}.")
        return {name: self._dtypes[name].type(value) for name, value in given.items()}

    def _conditional(self, name: str, values: Values, n: int) -> Distribution:
        """Return a node's distribution given `n` draws of its parents."""
        node = self._nodes[name]
        result = node({parent: np.broadcast_to(values[parent], n) for parent in node.names})
        conditional = as_distribution(result)
        if conditional is None or conditional.event_ndim or conditional.shape not in ((), (n,)):
            raise ModelError(f"The node {name!r} must give a distribution of shape () or {(n,)}, got {result!r:.120}.")
        return conditional

    def _ancestral_pass(self, given: Values, n: int, rng: np.random.Generator) -> tuple[Values, np.ndarray]:
        """Return `n` draws of the nodes with the `given` ones held fixed, and the log-density of those in each draw."""
        values: Values = {}
        log_weights = np.zeros(n)
        for name in self._order:
            conditional = self._conditional(name, values, n)
            if name in given:
                values[name] = np.full(n, given[name])
                log_weights += conditional.logpdf(values[name])
            else:
                values[name] = conditional.sample(n, rng)
            if n > 1:
                self._check_elementwise(name, conditional, values)
        require(log_weights, LOG_DENSITY, "The log-density of the evidence")
        return {name: values[name] for name in self._nodes}, log_weights

    def _check_elementwise(self, name: str, conditional: Distribution, values: Values) -> None:
        """Refuse a node that treats a draw differently alone and among the others. Try each parent's extreme draws."""
        parents = self._nodes[name].names
        for index in {find(values[parent]) for parent in parents for find in (np.argmin, np.argmax)}:
            alone = self._conditional(name, {parent: values[parent][index] for parent in parents}, 1)
            value = values[name][index]
            together = np.broadcast_to(conditional.logpdf(value), len(values[name]))[index]
            if not np.allclose(alone.logpdf(value), together, atol=1e-5, equal_nan=True):
                raise ModelError(
                    f"The node {name!r} gives a draw a distribution that depends on the other draws, or on chance. "
                    "Each parent holds all the draws, so write np.maximum(a, b) or a + b, not np.max([a, b]) or "
                    "np.sum([a, b])."
                )

    def _table(self, values: Values) -> np.ndarray:
        return np.column_stack(list(values.values())).astype(float)

    def _independence_step(self, given: Values, values: Values, rng: np.random.Generator) -> Values:
        """Take a Metropolis step with the likelihood-weighting proposal, which can cross deterministic links."""
        proposed, log_weight = self._ancestral_pass(given, 1, rng)
        current = sum(self._conditional(name, values, 1).logpdf(values[name]) for name in given)
        accepted = log_weight - current > -rng.standard_exponential()
        return {name: array[0] for name, array in proposed.items()} if accepted.all() else {}

    def _update_node(self, name: str, sampler: Slice | ExactDraw, values: Values, rng: np.random.Generator) -> Values:
        """Draw a node given its Markov blanket: by `sampler` if it is continuous, and by enumeration otherwise."""
        prior = self._conditional(name, values, 1)
        children = [child for child, node in self._nodes.items() if name in node.names]

        def log_density(candidates: np.ndarray) -> np.ndarray:
            total = np.array(prior.logpdf(candidates))
            inside = total > -np.inf  # The children need not be defined elsewhere.
            if inside.any():
                for child in children:
                    conditional = self._conditional(child, values | {name: candidates[inside]}, int(inside.sum()))
                    total[inside] += conditional.logpdf(values[child])
            require(total, LOG_DENSITY, f"The log-density of {name!r} given its Markov blanket")
            return total

        if not prior.discrete:
            return {name: sampler.step(lambda x: log_density(np.array([x]))[0], float(values[name]), rng)}
        low, high = (float(np.ravel(end)[0]) for end in prior.support)
        reach = 4096 if high - low <= 4096 else 64
        while True:  # Enumerate outwards from the current value, until the mass at the cut ends is negligible.
            first, last = max(low, values[name] - reach), min(high, values[name] + reach)
            candidates = np.arange(int(first), int(last) + 1)
            log_masses = log_density(candidates)
            at_cut_ends = log_masses[[0, -1]][[first > low, last < high]]
            if np.all(at_cut_ends < log_masses.max() - 40):
                return {name: candidates[np.argmax(log_masses + rng.gumbel(size=len(log_masses)))]}
            reach *= 4
            if reach > _MAX_ENUMERATED:
                raise ModelError(f"{name!r} has too many likely values to enumerate. Use likelihood_weighting.")
