"""Finds the states and normal draws in which some graphs are affine, once all the others are given."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from smc.tracing.checks import unchecked
from smc.tracing.graph import DRAW, STATE, WHERE, Graph, Node, Term, ancestry
from smc.tracing.symbol import Symbol, lift, pack
from smc.tracing.ufuncs import FLOAT

_REACH = 6.0  # of a probe, in standard deviations


class Affine(NamedTuple):
    """The columns that remain; why each of the others went; and for each graph, the normal draws that must be given."""

    columns: list[int]
    reasons: dict[int, tuple[int, str]]  # the graph's place, and what it does
    given: list[list[Node]]


def affine_part(outputs: Sequence[Sequence[Term]], candidates: Collection[int]) -> Affine:
    """Whatever enters a nonlinear operation is given. Of two factors that are left, the one made of less is given."""
    gone: dict[Any, tuple[int, str]] = {}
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
                for variable in frozenset().union(*_bent(node, parts)):
                    gone.setdefault(variable, (place, _words(node)))
                products += [(place, parts)] if node.op is np.multiply else []
                sources[node] = frozenset().union(*parts).difference(gone)
    squares_first = sorted(products, key=lambda product: product[1][0].isdisjoint(product[1][1]))
    for place, parts in squares_first:
        left = [part.difference(gone) for part in parts]
        if all(left):
            lesser = left[0] & left[1] or min(left, key=lambda part: (len(part), -sum(type(v) is int for v in part)))
            gone.update(dict.fromkeys(lesser, (place, "multiplies it by itself, another state or noise")))
            squares_first.append((place, parts))
    given = [[node for node in ancestry(terms) if node in gone] for terms in outputs]
    reasons = {column: gone[column] for column in candidates if column in gone}
    return Affine([column for column in candidates if column not in gone], reasons, given)


def must_be_fixed(value: Any) -> Any:
    """Marks a value that may not depend on the variables at all, by passing it through a nonlinear function."""
    return np.spacing(value)


def is_affine(function: Callable[[Any], tuple[Any, Any]], shape: tuple[int, int], graph: Graph | None) -> bool:
    """Whether a function of standard normal variables, of shape (n, m), is affine in one result and flat in the other.

    On symbols that is proved. On real arrays, each particle tries it along a line of its own.
    """
    with unchecked():
        if graph is not None:
            variables, checks = [graph.draw("normal") for _ in range(shape[1])], dict(graph.checks)
            straight, fixed = function(Symbol(graph, pack(variables, (1, shape[1])), FLOAT, 0))
            graph.checks = checks
            terms = [*lift(graph, straight).terms.flat, *lift(graph, must_be_fixed(fixed)).terms.flat]
            return set(variables).isdisjoint(affine_part([terms], ()).given[0])
        far = _REACH * np.cos(np.arange(shape[0] * shape[1]) ** 2.0).reshape(shape)
        (centre, fixed), (ahead, fixed_ahead), (behind, fixed_behind) = (function(far * k) for k in (0.0, 1.0, -0.5))
    rise, bend = ahead - centre, ahead + 2 * behind - 3 * centre
    slack = 1e-6 * np.abs(rise).max(axis=0) + 1e-13 * (np.abs(ahead) + np.abs(centre))
    flat = all(np.allclose(fixed, other, rtol=1e-9, atol=0) for other in (fixed_ahead, fixed_behind))
    return flat and bool(np.all(np.abs(bend) <= slack))


def _bent(node: Node, parts: list[frozenset[Any]]) -> list[frozenset[Any]]:
    """The sources of those arguments in which an operation is not affine."""
    if node.op in (np.add, np.subtract, np.negative, np.multiply):
        return []
    return parts[1:] if node.op is np.divide else parts[:1] if node.op is WHERE else parts


def _words(node: Node) -> str:
    if node.op is DRAW:
        return f"draws from a {node.detail[0]} law that depends on it"
    if node.op is np.spacing:
        return "uses it in a noise scale, or in a density that is not Gaussian"
    return "divides by it" if node.op is np.divide else f"applies {getattr(node.op, '__name__', node.op)} to it"
