"""Moves particles by a user's `Proposal`, and weighs them by the transition's density over the proposal's."""

from __future__ import annotations

from typing import Any

import numpy as np

from smc.distributions import LogNormal, Mixture
from smc.distributions.symmetric import LocationScale
from smc.errors import ModelError, suggest
from smc.ssm.bound import Component
from smc.ssm.components import Proposal, defines
from smc.ssm.copying import private_copy
from smc.ssm.evaluation import evaluate
from smc.ssm.factors import Conditional, Factor
from smc.ssm.gaussians import is_gaussian
from smc.ssm.inputs import Inputs
from smc.ssm.operations import DENSITY
from smc.ssm.specification import Specification
from smc.ssm.views import States
from smc.tracing.checks import FINITE, POSITIVE, require

_NOISY = POSITIVE._replace(
    high=np.inf, words="positive, since a Proposal cannot reach a point mass (leave that state out)"
)


def bind_proposal(proposal: Proposal | Component, model: Specification) -> Component:
    """Return a private copy of a proposal, once it is seen to suit a model."""
    if isinstance(proposal, Component):
        return proposal
    if not isinstance(proposal, Proposal) or not defines(proposal, "distribution"):
        raise ModelError(
            f"proposal must be an instance of an smc.Proposal that defines distribution; got {proposal!r}."
        )
    if not model.transition.has_distribution:
        raise ModelError(
            f"A Proposal needs the density of {model.transition.name}, which only defines sample. Leave the "
            "proposal out, so that method='guided' derives one from its normal draws, or use method='bootstrap'."
        )
    columns = list(getattr(proposal, "columns", model.columns))
    for column in columns:
        if column not in model.columns:
            raise ModelError(
                f"The proposal lists {column!r}, which no sensor observes. {suggest(column, model.columns)}"
            )
    return Component.of(private_copy(proposal), model.layout, columns)


def propose(proposal: Component, transition: Component, x: States, inputs: Inputs, rng: Any) -> dict[str, Any]:
    """Draw from the proposal the states that it covers, and the rest from the transition.

    The proposal reads its inputs as the step's first peer.
    """
    prior = evaluate(transition, x, inputs)
    offered = _drawn_part(evaluate(proposal, x, inputs.peer(0)), prior)
    weighed = prior.select([factor for factor in prior.factors if factor.names[0] in offered.shapes])
    for part in (part for factor in weighed.factors for part in _unmixed(factor)):
        if isinstance(part, LocationScale | LogNormal):
            require(part.sigma if isinstance(part, LogNormal) else part.scale, _NOISY, "the scale of the transition")
    new = offered.sample(rng)
    log_transition = weighed.log_density(new)
    log_proposal = offered.log_density(new)
    require(log_proposal, FINITE, "the proposal's log-density at its own draw")
    fallback = prior.sample(rng)
    if not all(is_gaussian(factor.distribution) for factor in weighed.factors):
        # An impossible state has no weight, but a sensor could still fail on it.
        possible = log_transition > -np.inf
        new = {
            name: np.where(possible[:, None] if shape else possible, new[name], fallback[name])
            for name, shape in offered.shapes.items()
        }
    return prior.keep_booleans(fallback | new) | {DENSITY: log_transition - log_proposal}


def _drawn_part(offered: Conditional, prior: Conditional) -> Conditional:
    """Return the proposal's distributions, once each is seen to be of the same kind as the transition's."""
    offered_kinds = {name: _kind(factor) for factor in offered.factors for name in factor.names}
    prior_kinds = {name: _kind(factor) for factor in prior.factors for name in factor.names}
    for name, kind in offered_kinds.items():
        if kind != prior_kinds[name]:
            raise ModelError(f"The proposal gives {name!r} {kind}, but the transition gives it {prior_kinds[name]}.")
    for factor in prior.factors:
        if factor.distribution is not None and len({name in offered_kinds for name in factor.names}) > 1:
            raise ModelError(
                f"The transition draws {factor.key!r} jointly, so the proposal must give all of them, or none."
            )
    drawn = [factor for factor in offered.factors if factor.distribution is not None]
    if not drawn:
        raise ModelError("The proposal gives no state a distribution.")
    return offered.select(drawn)


def _kind(factor: Factor) -> str:
    kinds = {"discrete" if part.discrete else "continuous" for part in _unmixed(factor)}
    if not kinds:
        return "a plain value"
    return "a partly discrete distribution" if len(kinds) > 1 else f"a {kinds.pop()} distribution"


def _unmixed(factor: Factor) -> list[Any]:
    """Return the components of a factor's mixture, or else its one distribution, if it has any."""
    if isinstance(factor.distribution, Mixture):
        return [part for _, part in factor.distribution._flattened()]
    return [] if factor.distribution is None else [factor.distribution]
