"""Finds the states and normal draws in which some graphs are affine, conditional on all the others."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from smc.tracing.checks import unchecked
from smc.tracing.graph import DRAW, STATE, WHERE, Graph, Node, Term, ancestry
from smc.tracing.symbol import Symbol, lift, pack
from smc.tracing.ufuncs import FLOAT
from smc.typing import Array

_PROBE_DISTANCE = 6.0  # in standard deviations


class Affine(NamedTuple):
    """The affine `columns`, the `reasons` why the rest are not, and each graph's normal draws that must be `given`."""

    columns: list[int]
    reasons: dict[int, tuple[int, str]]  # by column: the index of a graph, and what it does to that column
    given: list[list[Node]]


def affine_part(outputs: Sequence[Sequence[Term]], candidates: Collection[int]) -> Affine:
    """Find the candidate columns in which the outputs of all the graphs are conditionally affine.

    Every variable that enters a nonlinear operation is conditioned on. If both factors of a product still hold
    variables after that, those that they share are conditioned on, or else those of the factor with fewer.
    """
    excluded: dict[Any, tuple[int, str]] = {}
    products = []
    for place, terms in enumerate(outputs):
        sources: dict[Term, frozenset[Any]] = {}
        for node in ancestry(terms):
            parts = [sources.get(arg, frozenset()) for arg in node.args]
            if node.op is STATE:
                sources[node] = frozenset({node.detail} & set(candidates))
            elif node.op is DRAW and node.detail[0] == "normal":
                sources[node] = frozenset({node})
            else:
                for variable in frozenset().union(*_nonlinear_sources(node, parts)):
                    excluded.setdefault(variable, (place, _describe(node)))
                if node.op is np.multiply:
                    products.append((place, parts))
                sources[node] = frozenset().union(*parts).difference(excluded)
    squares_first = sorted(products, key=lambda product: product[1][0].isdisjoint(product[1][1]))
    for place, parts in squares_first:
        remaining = [part.difference(excluded) for part in parts]
        if all(remaining):
            shared = remaining[0] & remaining[1]
            chosen = shared or min(remaining, key=lambda part: (len(part), -sum(type(v) is int for v in part)))
            excluded.update(dict.fromkeys(chosen, (place, "multiplies it by itself, another state or noise")))
            squares_first.append((place, parts))
    given = [[node for node in ancestry(terms) if node in excluded] for terms in outputs]
    reasons = {column: excluded[column] for column in candidates if column in excluded}
    return Affine([column for column in candidates if column not in excluded], reasons, given)


def are_affine(terms: Sequence[Term]) -> bool:
    """Return whether some terms are affine in all their states and normal draws at once."""
    found = affine_part([terms], [node.detail for node in ancestry(terms) if node.op is STATE])
    return not found.reasons and not found.given[0]


def must_be_fixed(value: Array) -> Array:
    """Mark a value that may not depend on the variables at all, by passing it through a nonlinear function."""
    return np.spacing(value)


def is_affine(function: Callable[[Array], tuple[Array, Array]], shape: tuple[int, int], graph: Graph | None) -> bool:
    """Return whether a function of standard normal variables has an affine first result and a constant second one.

    The variables have a `shape` of (particles, variables). On symbols the answer is proved. On real arrays it is
    tested, along a different line for each particle.
    """
    with unchecked():
        if graph is not None:
            variables = [graph.draw("normal") for _ in range(shape[1])]
            checks = dict(graph.checks)
            affine, fixed = function(Symbol(graph, pack(variables, (1, shape[1])), FLOAT, 0))
            graph.checks = checks
            terms = [*lift(graph, affine).terms.flat, *lift(graph, must_be_fixed(fixed)).terms.flat]
            return set(variables).isdisjoint(affine_part([terms], ()).given[0])
        far = _PROBE_DISTANCE * np.cos(np.arange(shape[0] * shape[1]) ** 2.0).reshape(shape)
        (centre, fixed), (ahead, fixed_ahead), (behind, fixed_behind) = (function(far * k) for k in (0.0, 1.0, -0.5))
    curvature = ahead + 2 * behind - 3 * centre
    tolerance = 1e-6 * np.abs(ahead - centre).max(axis=0) + 1e-13 * (np.abs(ahead) + np.abs(centre))
    is_constant = all(np.allclose(fixed, other, rtol=1e-9, atol=0) for other in (fixed_ahead, fixed_behind))
    return is_constant and bool(np.all(np.abs(curvature) <= tolerance))


def _nonlinear_sources(node: Node, parts: list[frozenset[Any]]) -> list[frozenset[Any]]:
    """Return the variables behind each argument in which an operation is not affine. Products are handled apart."""
    if node.op in (np.add, np.subtract, np.negative, np.multiply):
        return []
    if node.op is np.divide:
        return parts[1:]
    return parts[:1] if node.op is WHERE else parts


def _describe(node: Node) -> str:
    if node.op is DRAW:
        return f"draws from a {node.detail[0]} distribution that depends on it"
    if node.op is np.spacing:
        return "uses it in a noise scale, or in a density that is not Gaussian"
    return "divides by it" if node.op is np.divide else f"applies {getattr(node.op, '__name__', node.op)} to it"
