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

    def make(values: Values, n_warmup: int, _: Any) -> Chain:
        return _Hastings(target, propose, space, values, n_warmup)

    return run_chains("Metropolis-Hastings", make, space, start, **options)


def draw_like(law: Distribution, shape: tuple[int, ...], rng: np.random.Generator) -> Any:
    """A draw for a parameter of this shape. A law for one number gives each component a draw of its own."""
    return law.sample(shape if law.shape == () else None, rng)


class _Hastings(Chain):
    def __init__(self, target: LogDensity, propose: Named, space: Space, start: Values, n_warmup: int) -> None:
        self.target, self.propose, self.space, self.values = target, propose, space, start
        self.density = target.at_start(start)
        self.n_counted, self.n_accepted = -n_warmup, 0

    def step(self, rng: np.random.Generator) -> None:
        self.n_counted += 1
        if "rng" in self.propose.names:
            outcome = self.propose(self.values | {"rng": rng})
            if not (isinstance(outcome, tuple) and len(outcome) == 2 and isinstance(outcome[0], Mapping)):
                raise ModelError(
                    "A proposal that takes rng must return (new values by name, log of the Hastings ratio)."
                )
            changes, log_ratio, forward = *outcome, {}
        else:
            forward = self._laws(self.values)
            changes = {name: draw_like(law, self.space.shapes.get(name, ()), rng) for name, law in forward.items()}
        candidate = self.values | self.space.checked(changes)
        density = self.target(candidate)
        if density == -math.inf:  # and the proposal may not be defined there
            return
        if forward:
            backward = self._laws(candidate)
            if backward.keys() != forward.keys():
                raise ModelError(
                    f"proposal must always give the same names, but gave {list(forward)} and {list(backward)}."
                )
            log_ratio = sum(
                np.sum(backward[n].logpdf(self.values[n]) - forward[n].logpdf(candidate[n])) for n in forward
            )
        if np.ndim(log_ratio):
            raise ModelError(
                f"The log of the Hastings ratio must be one number, a sum; got shape {np.shape(log_ratio)}."
            )
        if math.isnan(log_ratio):
            raise InvalidValueError(f"The Hastings ratio is NaN from {show(self.values)} to {show(candidate)}.")
        if rng.random() < math.exp(min(0.0, density - self.density + log_ratio)):
            self.values, self.density = candidate, density
            self.n_accepted += self.n_counted > 0

    def position(self) -> np.ndarray:
        return self.space.flatten(self.values)

    def statistics(self) -> dict[str, float]:
        return {"acceptance_rate": self.n_accepted / max(self.n_counted, 1)}

    def _laws(self, values: Values) -> dict[str, Distribution]:
        given = self.propose(values)
        laws: Any = {name: as_distribution(law) for name, law in given.items()} if isinstance(given, Mapping) else {}
        if not laws or None in laws.values():
            raise ModelError(f"proposal must return a mapping from names to distributions, got {given!r:.80}.")
        return laws
