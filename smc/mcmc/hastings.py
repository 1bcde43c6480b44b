"""Metropolis-Hastings with any proposal."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, Unpack

import numpy as np

from smc.distributions import Distribution
from smc.distributions.frozen import as_distribution
from smc.errors import InvalidValueError, ModelError
from smc.mcmc.parameters import LogDensity, Named, Space, Values, show
from smc.mcmc.runner import Chain, Options, Start, run_chains, space_of
from smc.results.posterior import Posterior


def metropolis_hastings(
    log_target: Callable[..., float], start: Start, *, proposal: Callable[..., Any], **options: Unpack[Options]
) -> Posterior:
    """Draw parameters, discrete or real, with a proposal of your own, which need not be symmetric.

    Parameters
    ----------
    log_target, start, **options
        As for `metropolis`.
    proposal : function
        Takes the current parameters by name, and returns a mapping from names to distributions; the Hastings
        ratio is worked out from them. If it also takes `rng`, it draws for itself, and returns a mapping from
        names to new values together with ``log q(current | new) - log q(new | current)``.

    Examples
    --------
    >>> posterior = smc.mcmc.metropolis_hastings(
    ...     smc.Gamma(3, rate=1).logpdf, {"value": 1.0}, rng=0,
    ...     proposal=lambda value: {"value": smc.LogNormal(np.log(value), 1.0)}, n_draws=2000,
    ... )
    >>> round(posterior.draws.value.mean())
    3
    """
    space = space_of(start)
    target = LogDensity(log_target, space.shapes, "log_target")
    propose = Named(proposal, [*space.shapes, "rng"], "proposal")

    def make_chain(values: Values, n_warmup: int, rng: np.random.Generator) -> Chain:
        return _HastingsChain(target, propose, space, values, n_warmup)

    return run_chains("Metropolis-Hastings", make_chain, space, start, **options)


def draw_like(distribution: Distribution, shape: tuple[int, ...], rng: np.random.Generator) -> Any:
    """Draw a parameter of this shape. A scalar distribution gives each component an independent draw."""
    return distribution.sample(shape if distribution.shape == () else None, rng)


class _HastingsChain(Chain):
    def __init__(self, target: LogDensity, propose: Named, space: Space, start: Values, n_warmup: int) -> None:
        self.target = target
        self.propose = propose
        self.space = space
        self.values = start
        self.log_density = target.at_start(start)
        self.n_counted = -n_warmup  # the steps since the end of warm-up
        self.n_accepted = 0

    def step(self, rng: np.random.Generator) -> None:
        self.n_counted += 1
        forward: dict[str, Distribution] = {}
        if "rng" in self.propose.names:
            outcome = self.propose(self.values | {"rng": rng})
            if not (isinstance(outcome, tuple) and len(outcome) == 2 and isinstance(outcome[0], Mapping)):
                raise ModelError(
                    "A proposal that takes rng must return (new values by name, log of the Hastings ratio)."
                )
            changes, log_ratio = outcome
        else:
            forward = self._proposals(self.values)
            changes = {name: draw_like(one, self.space.shapes.get(name, ()), rng) for name, one in forward.items()}
        candidate = self.values | self.space.checked(changes)
        log_density = self.target(candidate)
        if log_density == -math.inf:  # Reject at once, since the proposal may not be defined outside the support.
            return
        if forward:
            log_ratio = self._log_hastings_ratio(forward, candidate)
        if np.ndim(log_ratio):
            raise ModelError(
                f"The log of the Hastings ratio must be one number, a sum; got shape {np.shape(log_ratio)}."
            )
        if math.isnan(log_ratio):
            raise InvalidValueError(f"The Hastings ratio is NaN from {show(self.values)} to {show(candidate)}.")
        if rng.random() < math.exp(min(0.0, log_density - self.log_density + log_ratio)):
            self.values, self.log_density = candidate, log_density
            self.n_accepted += self.n_counted > 0

    def position(self) -> np.ndarray:
        return self.space.flatten(self.values)

    def statistics(self) -> dict[str, float]:
        return {"acceptance_rate": self.n_accepted / max(self.n_counted, 1)}

    def _log_hastings_ratio(self, forward: dict[str, Distribution], candidate: Values) -> float:
        """Return ``log q(current | candidate) - log q(candidate | current)``, where `forward` is q(. | current)."""
        backward = self._proposals(candidate)
        if backward.keys() != forward.keys():
            raise ModelError(
                f"proposal must always give the same names, but gave {list(forward)} and {list(backward)}."
            )
        return sum(
            np.sum(backward[name].logpdf(self.values[name]) - forward[name].logpdf(candidate[name])) for name in forward
        )

    def _proposals(self, values: Values) -> dict[str, Distribution]:
        given = self.propose(values)
        found: Any = {name: as_distribution(one) for name, one in given.items()} if isinstance(given, Mapping) else {}
        if not found or None in found.values():
            raise ModelError(f"proposal must return a mapping from names to distributions, got {given!r:.80}.")
        return found
