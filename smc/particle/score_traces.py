"""The reverse of each of a particle filter's traces, for `score`.

A continuous draw passes derivatives through, with its noise held. A discrete draw passes none, and adds the derivative
of its log-probability. A uniform draw that is only compared with thresholds, as in `Categorical`, counts as discrete.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from smc.ssm.traces import Trace
from smc.tracing.derivatives import substitute
from smc.tracing.graph import DRAW, STATE, Graph, Node, Term, ancestry, is_parameter, is_per_particle
from smc.tracing.reverse import pull_back, varying
from smc.tracing.symbol import Symbol, pack
from smc.tracing.ufuncs import FLOAT

COMPARISONS = np.less, np.less_equal
# The derivative of each draw's log-probability in its last parameter. For a gamma draw g of shape a, this is what is
# left once g has been given the slope g / a. That is little, unless a is small.
_SCORES: dict[str, Any] = {
    "poisson": lambda k, mean: np.where(k == 0, 0.0, k / mean) - 1,
    "binomial": lambda k, n, p: np.where(k == 0, 0.0, k / p) - np.where(k == n, 0.0, (n - k) / (1 - p)),
    "von_mises": lambda angle, kappa: np.cos(angle) - special.i1e(kappa) / special.i0e(kappa),
    "gamma": lambda g, a: np.where(a > 0, np.where(g > 0, np.log(g), -745 - 1 / a) - special.psi(a) + 1 - g / a, 0.0),
}


class Reverse(NamedTuple):
    """A trace on the states before a call, their adjoints after it, and the adjoint of the sum of scores.

    It returns the same columns with the adjoints before the call, and then the derivatives in some per-row `terms`.
    """

    trace: Trace
    terms: list[Node]
    is_needed: bool


def reverse_traces(traces: Sequence[Trace], n_states: int) -> list[Reverse]:
    columns = varying_columns(traces, n_states)
    return [_reverse(trace, n_states, columns) for trace in traces]


def model_results(trace: Trace, n_states: int) -> list[Term]:
    """Return a move's new states, or a sensor's log-density. What only steers the particles is left out."""
    if trace.part.moves:
        return trace.outputs[:n_states]
    return [] if trace.outputs or trace.density is None else [trace.density]


def sloping(trace: Trace, n_states: int, columns: set[int]) -> set[Node]:
    """Return the nodes of a trace that have a slope in the parameters, if the states in some columns have."""

    def is_source(node: Node) -> bool:
        is_gamma = node.op is DRAW and node.detail[0] == "gamma" and isinstance(node.args[0], Node)
        return is_gamma or is_parameter(node) or (node.op is STATE and node.detail in columns)

    return varying(model_results(trace, n_states), is_source, trace.held)


def varying_columns(traces: Sequence[Trace], n_states: int) -> set[int]:
    """Return the states that come to have a slope in the parameters."""
    columns: set[int] = set()
    n_known = -1
    while len(columns) > n_known:
        n_known = len(columns)
        for move in (trace for trace in traces if trace.part.moves):
            nodes = sloping(move, n_states, columns)
            columns.update(column for column, term in enumerate(move.outputs[:n_states]) if term in nodes)
    return columns


def thresholds(results: Sequence[Term]) -> Iterator[tuple[Node, dict[Node, tuple[Term, Term]]]]:
    """Yield each uniform draw u that is only compared, with the c and s of each comparison of c with s times u."""
    nodes = ancestry(results)
    users: dict[Term, list[Any]] = {result: [None] for result in results}
    for node in nodes:
        for argument in node.args:
            users.setdefault(argument, []).append(node)
    for draw in (node for node in nodes if node.op is DRAW and node.detail[0] == "uniform"):
        multiples: dict[Node, Term] = {draw: 1.0}
        multiples |= {user: _other(user, draw) for user in users[draw] if user and user.op is np.multiply}
        uses = [(user, own) for own in multiples for user in users[own] if user not in multiples]
        if all(user and user.op in COMPARISONS for user, _ in uses):
            found = {user: (_other(user, own), multiples[own]) for user, own in uses}
            if draw not in ancestry(term for pair in found.values() for term in pair):
                yield draw, found


def _other(node: Node, argument: Node) -> Term:
    return node.args[node.args[0] is argument]


def _reverse(trace: Trace, d: int, columns: set[int]) -> Reverse:
    graph, held = trace.graph, set(trace.held)
    registers = [graph.node(STATE, detail=k) for k in range(2 * d + 1)]
    states, adjoints, share = registers[:d], registers[d : 2 * d], registers[-1]
    results = _with_gamma_slopes(graph, model_results(trace, d), held)
    if trace.part.moves:
        seeds: list[tuple[Term, Term]] = [(results[k], adjoints[k]) for k in sorted(columns)]
    else:
        seeds = [*((states[k], adjoints[k]) for k in sorted(columns)), *((term, share) for term in results)]
    seeds += [(term, graph.apply(np.multiply, share, slope)) for term, slope in _scores_of_draws(graph, results)]

    roots = [term for term, _ in seeds]
    used = [*roots, *(argument for node in ancestry(roots) if node.per_particle for argument in node.args)]
    parametric = varying(roots, is_parameter)
    terms = [term for term in dict.fromkeys(used) if isinstance(term, Node) and term in parametric]
    terms = [term for term in terms if not is_per_particle(term)]
    slopes = pull_back(graph, seeds, [*terms, *(states[k] for k in columns)], held)
    before = [slopes.get(state, adjoint) for state, adjoint in zip(states, adjoints, strict=True)]
    outputs = [*states, *before, share, *(slopes[term] for term in terms)]
    reverse = dataclasses.replace(trace, outputs=outputs, checks=[], density=None)
    return Reverse(reverse, terms, bool(terms) or before != adjoints)


def _with_gamma_slopes(graph: Graph, results: list[Term], held: set[Node]) -> list[Term]:
    """Write each gamma draw g as its shape a times g / a, and add that ratio to the nodes that are `held`."""
    for detail in [node.detail for node in ancestry(results) if node.op is DRAW and node.detail[0] == "gamma"]:
        draw = next(node for node in ancestry(results) if node.op is DRAW and node.detail == detail)
        if isinstance(shape := draw.args[0], Node):
            ratio = graph.node(np.divide, draw, graph.apply(np.maximum, shape, 1e-300))
            held.add(ratio)
            results = substitute(graph, results, {draw: graph.apply(np.multiply, shape, ratio)})
    return results


def _scores_of_draws(graph: Graph, results: Sequence[Term]) -> Iterator[tuple[Term, Term]]:
    """Yield terms on which the log-probabilities of the draws depend, each with the derivative in it."""

    def symbol(term: Term) -> Any:
        return Symbol(graph, pack([term], ()), FLOAT, None)

    for node in ancestry(results):
        if node.op is DRAW and node.detail[0] in _SCORES and isinstance(node.args[-1], Node):
            yield node.args[-1], _SCORES[node.detail[0]](*map(symbol, (node, *node.args))).terms.item()
    for draw, comparisons in thresholds(results):
        low, high = symbol(0.0), symbol(1.0)
        for level, scale in comparisons.values():
            cut = symbol(level) / symbol(scale)
            is_below = cut <= symbol(draw)
            low = np.where(is_below & (cut > low), cut, low)
            high = np.where(~is_below & (cut < high), cut, high)
        yield (high - low).terms.item(), (1 / (high - low)).terms.item()
