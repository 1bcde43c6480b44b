"""Moves particles by a user's `Proposal`, and weighs them by the transition's density over the proposal's."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from smc.distributions import LogNormal, Mixture
from smc.distributions.frozen import as_distribution
from smc.distributions.symmetric import LocationScale
from smc.errors import ModelError, suggest
from smc.ssm import laws
from smc.ssm.components import Proposal, Transition, defines
from smc.ssm.gaussians import is_gaussian
from smc.ssm.layout import Layout, names_in
from smc.ssm.specification import Specification
from smc.ssm.views import Readings, States, Step
from smc.tracing.checks import FINITE, POSITIVE, require

_NOISY = POSITIVE._replace(
    high=np.inf, words="positive, since a Proposal cannot reach a point mass (leave that state out)"
)


def columns_read(proposal: Any, model: Specification) -> list[Any]:
    """Checks that a proposal can serve a model."""
    if not isinstance(proposal, Proposal) or not defines(proposal, "distribution"):
        raise ModelError(
            f"proposal must be an instance of an smc.Proposal that defines distribution; got {proposal!r}."
        )
    if not defines(model.transition, "distribution"):
        raise ModelError(
            f"A Proposal needs the density of {type(model.transition).__name__}, which only defines sample. Leave the "
            "proposal out, so that method='guided' steers its normal draws, or use method='bootstrap'."
        )
    columns = list(getattr(proposal, "columns", model.columns))
    for column in columns:
        if column not in model.columns:
            raise ModelError(
                f"The proposal lists {column!r}, which no sensor observes. {suggest(column, model.columns)}"
            )
    return columns


def propose(
    columns: Sequence[Any], layout: Layout, pair: tuple[Proposal, Transition], x: States, step: Step, rng: Any
) -> dict[str, Any]:
    proposal, transition = pair
    own, n = transition.distribution(x, step), len(x)
    offered = _laws_offered(proposal.distribution(Readings(step, columns), x, step), own, layout)
    shapes = {name: layout.shapes[name] for key in offered for name in names_in(key)}
    weighed = {key: law for key, law in own.items() if names_in(key)[0] in shapes}
    for law in (part for value in weighed.values() for part in _unmixed(value)):
        if isinstance(law, LocationScale | LogNormal):
            require(law.sigma if isinstance(law, LogNormal) else law.scale, _NOISY, "the scale of the transition")
    new = laws.wrap_angles(layout, laws.draw(offered, shapes, n, rng, "state"))
    density, proposed = laws.state_density(layout, weighed, new, n), laws.state_density(layout, offered, new, n)
    require(proposed, FINITE, "the proposal's log-density at its own draw")
    fallback = laws.wrap_angles(layout, laws.draw(own, layout.shapes, n, rng, "state"))
    if not all(is_gaussian(as_distribution(law)) for law in weighed.values()):
        # An impossible state has no weight, but a sensor could still fail on it.
        possible = density > -np.inf
        new = {
            name: np.where(possible[:, None] if shapes[name] else possible, new[name], fallback[name]) for name in new
        }
    return laws.keep_booleans(x, fallback | new) | {laws.DENSITY: density - proposed}


def _laws_offered(offered: Any, own: Mapping[Any, Any], layout: Layout) -> dict[Any, Any]:
    """The proposal's distributions, once each is seen to be of a kind with the transition's."""
    if not isinstance(offered, Mapping):
        raise ModelError(f"Expected a mapping by state; got {type(offered).__name__}.")
    mine, theirs = (
        {name: _kind(law) for key, law in some.items() for name in names_in(key)} for some in (offered, own)
    )
    for name, kind in mine.items():
        if name not in theirs:
            raise ModelError(f"There is no state {name!r}. {suggest(name, layout.shapes)}")
        if kind != theirs[name]:
            raise ModelError(f"The proposal gives {name!r} {kind}, but the transition gives it {theirs[name]}.")
    for key, law in own.items():
        if as_distribution(law) is not None and len({name in mine for name in names_in(key)}) > 1:
            raise ModelError(f"The transition draws {key!r} jointly, so the proposal must give all of them, or none.")
    drawn = {key: law for key, law in offered.items() if as_distribution(law) is not None}
    if not drawn:
        raise ModelError("The proposal gives no state a distribution.")
    return drawn


def _kind(value: Any) -> str:
    kinds = {"discrete" if law.discrete else "continuous" for law in _unmixed(value)}
    return f"a {'partly discrete' if len(kinds) > 1 else kinds.pop()} law" if kinds else "a plain value"


def _unmixed(value: Any) -> list[Any]:
    law = as_distribution(value)
    return [part for _, part in law._flattened()] if isinstance(law, Mixture) else [] if law is None else [law]
