"""Algebra on a graph: the coefficients of a linear term, and logarithms that cancel against exponentials."""

from __future__ import annotations

import heapq
import math

import numpy as np

from smc.tracing.graph import DRAW, ITEM, STATE, WHERE, Graph, Node, Term, is_per_particle
from smc.tracing.symbol import Symbol, elementwise
from smc.tracing.ufuncs import FLOAT
from smc.typing import Array


class NotLinearError(Exception):
    """A term is not linear in the states and in normal draws. The message says what stands in the way."""


def linear_form(graph: Graph, term: Term) -> dict[Node | None, Term]:
    """Return the coefficient of each state, normal draw and item of a product in a term. The constant is under None.

    No coefficient depends on the particle. They are accumulated backwards from the term, as in reverse-mode
    differentiation, so the cost is that of one pass.
    """
    form: dict[Node | None, Term] = {}
    waiting: list[tuple[int, Node]] = []

    def add(part: Term, coefficient: Term) -> None:
        key = part if isinstance(part, Node) and part.per_particle else None
        if key is None:
            coefficient = _product(graph, np.multiply, coefficient, part)
        elif key not in form:
            heapq.heappush(waiting, (-key.index, key))
        form[key] = graph.apply(np.add, form[key], coefficient) if key in form else coefficient

    add(term, 1.0)
    while waiting:
        _, node = heapq.heappop(waiting)
        if node.op is not STATE and node.op is not ITEM and not (node.op is DRAW and node.detail[0] == "normal"):
            for part, coefficient in _parts(graph, node, form.pop(node)):
                add(part, coefficient)
    return form


def _parts(graph: Graph, node: Node, coefficient: Term) -> list[tuple[Term, Term]]:
    """Return each argument of a linear operation with its coefficient, given the coefficient of the result."""
    op, args = node.op, node.args
    if op is np.add:
        return [(args[0], coefficient), (args[1], coefficient)]
    if op is np.subtract:
        return [(args[0], coefficient), (args[1], graph.apply(np.negative, coefficient))]
    if op is np.negative:
        return [(args[0], graph.apply(np.negative, coefficient))]
    if op is np.multiply and not is_per_particle(args[0]):
        return [(args[1], _product(graph, op, coefficient, args[0]))]
    if (op is np.multiply or op is np.divide) and not is_per_particle(args[1]):
        return [(args[0], _product(graph, op, coefficient, args[1]))]
    if op is WHERE and not is_per_particle(args[0]):
        if_true = graph.apply(op, args[0], coefficient, 0.0)
        if_false = graph.apply(op, args[0], 0.0, coefficient)
        return [(args[1], if_true), (args[2], if_false)]
    if op is DRAW:
        raise NotLinearError("its noise is not Gaussian")
    if op is np.multiply:
        raise NotLinearError("it multiplies two quantities that depend on the state or the noise")
    raise NotLinearError(f"it applies {getattr(op, '__name__', op)} to the state or the noise")


def _product(graph: Graph, op: np.ufunc, coefficient: Term, other: Term) -> Term:
    """Multiply or divide a coefficient. Zero stays zero: it marks a branch not taken, where `other` may be NaN."""
    return graph.apply(WHERE, coefficient, graph.apply(op, coefficient, other), 0.0)


def log_of_scale(scale: Array) -> Array:
    """Return the log of a scale, kept finite at zero so that a point mass gives -inf, not NaN, away from its point.

    A traced ``exp(h)`` or ``c * exp(h)``, the usual form of a scale that depends on the state, needs no logarithm.
    """
    if isinstance(scale, Symbol):
        return elementwise(_log_of_term, FLOAT, scale)
    return np.log(np.maximum(scale, math.ulp(0.0)))


def _log_of_term(graph: Graph, term: Term) -> Term:
    if isinstance(term, Node) and term.per_particle:
        if term.op is np.exp:
            return term.args[0]
        if term.op is np.multiply:
            for factor, other in (term.args, term.args[::-1]):
                if isinstance(factor, Node) and factor.op is np.exp and not is_per_particle(other):
                    return graph.apply(np.add, factor.args[0], _log_of_term(graph, other))
    return graph.apply(np.log, graph.apply(np.maximum, term, math.ulp(0.0)))
