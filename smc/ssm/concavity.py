"""Proves that a reading's log-density is concave in the states.

If that holds for every sensor, and the moves are affine, then the posterior of the path has a single peak.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from smc.distributions import Bernoulli, Binomial, MultivariateNormal, NegativeBinomial, Normal, Poisson
from smc.ssm.factors import Factor
from smc.tracing.graph import Node, Term, is_per_particle
from smc.tracing.linearity import are_affine
from smc.tracing.symbol import Symbol
from smc.typing import Array


def is_log_concave(factor: Factor) -> bool:
    """Return whether a traced factor is one of the usual log-concave ones. False says only that no proof was found."""
    rule = _RULES.get(type(factor.distribution))
    return rule is not None and not factor.is_angle.any() and rule(factor.distribution)


def _varying(parameter: Array) -> list[Term]:
    return list(filter(is_per_particle, parameter.terms.flat)) if isinstance(parameter, Symbol) else []


def _is_log_affine(term: Term) -> bool:
    if not (isinstance(term, Node) and term.per_particle):
        return True
    if term.op is np.exp:
        return are_affine(term.args)
    return term.op in (np.multiply, np.divide, np.sqrt) and all(map(_is_log_affine, term.args))


def _is_logistic(term: Any) -> bool:
    """Return whether a term has the form 1 / (1 + exp(affine))."""
    if term.op is not np.divide or term.args[0] != 1.0:
        return False
    below = term.args[1]
    return below.op is np.add and 1.0 in below.args and all(map(_is_log_affine, below.args))


def _normal(normal: Normal) -> bool:
    loc, scale = _varying(normal.loc), _varying(normal.scale)
    return (not loc and all(map(_is_log_affine, scale))) if scale else are_affine(loc)


_RULES: dict[type, Callable[[Any], bool]] = {
    Normal: _normal,
    MultivariateNormal: lambda normal: are_affine(_varying(normal._loc)) and not _varying(normal._root),
    Poisson: lambda counts: all(map(_is_log_affine, _varying(counts.rate))),
    NegativeBinomial: lambda counts: all(map(_is_log_affine, _varying(counts._mu))) and not _varying(counts.size),
    Bernoulli: lambda trial: all(map(_is_logistic, _varying(trial.p))),
    Binomial: lambda trials: all(map(_is_logistic, _varying(trials.p))) and not _varying(trials.n),
}
