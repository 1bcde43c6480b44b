"""The outcomes of a factor whose states take a few values."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from smc.distributions import Bernoulli, Categorical
from smc.errors import ModelError
from smc.ssm.factors import Factor
from smc.ssm.layout import Layout
from smc.ssm.views import States, graph_in
from smc.tracing.symbol import Symbol, as_array, spread
from smc.typing import Array

MOST_STATES = 1024
ADVICE = "Use particle_filter, or method='rao_blackwell' if the other states are linear-Gaussian."


class NotFiniteError(ModelError):
    """Some state does not take finitely many values."""


class Outcomes(NamedTuple):
    """The values that one column may take, which are one apart: the `least`, and the probability of each from there up.

    Each array has an item for each particle.
    """

    least: Array
    probabilities: list[Array]


def require_distribution(has_distribution: bool, label: str) -> None:
    """Refuse a simulator, which does not tell the probabilities of the state with some label."""
    if not has_distribution:
        raise NotFiniteError(
            f"The probabilities of {label!r} are not known, as the transition defines only sample. Define "
            f"distribution instead. {ADVICE}"
        )


def outcomes_by_column(factor: Factor, layout: Layout, x: States) -> Iterator[tuple[int, Outcomes]]:
    """Yield each column of a factor, with its outcomes."""
    columns = [column for name in factor.names for column in layout.columns[name]]
    least, probabilities = (factor.value, [1.0]) if factor.distribution is None else _probabilities(factor)
    shape = len(x), *factor.shape
    tables = [spread(graph_in(x), as_array(value).astype(float), shape) for value in (least, *probabilities)]
    for place, column in enumerate(columns):
        own = [table[:, place] for table in tables] if factor.shape else tables
        yield column, Outcomes(own[0], own[1:])


def _probabilities(factor: Factor) -> tuple[float, list[Any]]:
    """Return the least value that a factor's distribution can take, and the probabilities from there up."""
    distribution = factor.distribution
    if type(distribution) is Bernoulli:
        return 0.0, [1 - distribution.p, distribution.p]
    if type(distribution) is Categorical:
        return 0.0, [distribution.probabilities[..., k] for k in range(distribution.probabilities.shape[-1])]
    ends = distribution.support if distribution.discrete and not distribution.event_ndim else (0.0, math.inf)
    is_constant = not any(isinstance(end, Symbol) for end in ends)
    low, high = (np.min(ends[0]), np.max(ends[1])) if is_constant else (0.0, math.inf)
    if not high - low < MOST_STATES:
        raise NotFiniteError(
            f"The state {factor.key!r} has a {type(distribution).__name__} distribution, and this method needs one "
            f"with a few fixed values, such as Bernoulli or Categorical. {ADVICE}"
        )
    return low, [np.exp(distribution.logpdf(value)) for value in np.arange(low, high + 1)]
