"""Reverse-mode differentiation: one pass back over a graph gives the derivatives in any number of its nodes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

import numpy as np

from smc.errors import ModelError
from smc.tracing.derivatives import EXTREMES, PIECEWISE_CONSTANT, has_rule, partial_derivatives
from smc.tracing.graph import CALL, WHERE, Graph, Node, Term, ancestry, identity, sparse_algebra

_LINEAR = np.add, np.subtract, np.negative


class NoDerivativeError(ModelError):
    """A value that depends on the parameters passes through an operation that has no derivative rule."""


def varying(terms: Iterable[Term], is_source: Callable[[Node], bool], held: Collection[Node] = ()) -> set[Node]:
    """Return the nodes behind some terms that have a slope in some sources. Draws and `held` nodes have none."""
    found: set[Node] = set()
    for node in ancestry(terms):
        arguments = node.args[1:] if node.op is WHERE else node.args
        passes_slopes = node.op not in PIECEWISE_CONSTANT and node not in held
        if is_source(node) or (passes_slopes and not found.isdisjoint(arguments)):
            found.add(node)
    return found


def pull_back(
    graph: Graph, seeds: Sequence[tuple[Term, Term]], variables: Collection[Node], held: Collection[Node] = ()
) -> Mapping[Node, Term]:
    """Return the derivative in each variable of a sum of outputs, each times a weight. `seeds` lists those pairs.

    Nothing passes back through a variable, a draw or a `held` node.
    """
    outputs = [output for output, _ in seeds]
    sources = set(variables)
    active = varying(outputs, sources.__contains__, held)
    adjoints: dict[Term, Term] = {}
    # A branch that was not taken has an adjoint of zero, which must stay zero beside a slope that is not finite.
    in_branch: set[Term] = set()
    in_extreme: set[Term] = set()

    def add(node: Term, term: Term) -> None:
        if node in active:
            adjoints[node] = graph.apply(np.add, adjoints.get(node, 0.0), term)

    with sparse_algebra(graph):
        for output, weight in seeds:
            add(output, weight)
        for node in reversed(ancestry(outputs)):
            adjoint = adjoints.get(node, 0.0)
            if node in sources or identity(adjoint) == identity(0.0):
                continue
            if node.op is WHERE or node in in_branch:
                in_branch.update(node.args)
            if node.op in EXTREMES or node in in_extreme:
                in_extreme.update(node.args)
            if node.op is WHERE or node.op in EXTREMES:
                is_first = node.args[0] if node.op is WHERE else graph.apply(np.equal, node, node.args[0])
                add(node.args[-2], graph.apply(WHERE, is_first, adjoint, 0.0))
                add(node.args[-1], graph.apply(WHERE, is_first, 0.0, adjoint))
                continue
            _require_rule(node, active)
            may_be_unused = node in in_branch or (node in in_extreme and node.op is not np.multiply)
            for argument, slope in zip(node.args, partial_derivatives(graph, node), strict=True):
                if argument in active:
                    term = graph.apply(np.multiply, adjoint, slope)
                    is_guarded = may_be_unused and node.op not in _LINEAR and isinstance(slope, Node)
                    add(argument, graph.apply(WHERE, adjoint, term, 0.0) if is_guarded else term)
    return {variable: adjoints.get(variable, 0.0) for variable in variables}


def _require_rule(node: Node, active: set[Node]) -> None:
    if has_rule(node.op, [argument in active for argument in node.args]):
        return
    is_call = isinstance(node.args[0], Node) and node.args[0].op is CALL
    name = "the factorisation of a large covariance" if is_call else getattr(node.op, "__name__", node.op)
    raise NoDerivativeError(
        f"There is no derivative rule for {name}, which is given a value that depends on the parameters. Write that "
        "another way, or use a method that needs no gradient."
    )
