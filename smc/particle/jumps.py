"""Finds where a model rounds or thresholds a value that depends on the parameters. A gradient omits that jump."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from smc.distributions.generator import PRIMITIVE_DRAWS
from smc.particle.score_traces import COMPARISONS, model_results, sloping, thresholds, varying_columns
from smc.ssm.traces import Trace
from smc.tracing.derivatives import substitute
from smc.tracing.evaluate import evaluate
from smc.tracing.graph import SEARCH, STATE, Node, Term, ancestry

_ROUNDINGS = {
    np.floor: "floor or ceil",
    np.rint: "round or rint",
    np.trunc: "trunc, or a cast to integers",
    np.floor_divide: "floor_divide",
    np.sign: "sign",
    np.heaviside: "heaviside",
}


def find_jump(traces: Sequence[Trace], states: np.ndarray) -> str | None:
    """Return words for the first jump in a model's traces, if it has one.

    A comparison makes only a kink if both its branches agree where it ties. That is tried on some `states`, of shape
    (particles, columns).
    """
    n_states = states.shape[1]
    columns = varying_columns(traces, n_states)
    for trace in traces:
        results, varying = model_results(trace, n_states), sloping(trace, n_states, columns)
        of_draws = {node for _, comparisons in thresholds(results) for node in comparisons}
        nodes = ancestry(results)
        for node in nodes:
            if varying.isdisjoint(node.args) or node in of_draws or _is_wrapping(node):
                continue
            name = _ROUNDINGS.get(node.op)
            if node.op in COMPARISONS and node.per_particle and not _agrees_at_a_tie(trace, results, node, states):
                name = "a comparison (less or greater)"
            if node.op in (np.remainder, np.fmod) and node.per_particle and node.args[1] != math.tau:
                name = "a remainder"
            if node.op is SEARCH and sum(node.args[0] in other.args for other in nodes) == 1:  # `interp` uses it again.
                name = "searchsorted"
            if name is not None:
                owner = "`initial`" if trace.part.role == "start" else trace.part.component.name
                return f"{owner} applies {name} to a value that depends on the parameters"
    return None


def _is_wrapping(node: Node) -> bool:
    """Return whether a node counts the whole turns of an angle, which changes nothing."""
    turns = node.args[0]
    return isinstance(turns, Node) and node.op is np.rint and not {math.tau, 1 / math.tau}.isdisjoint(turns.args)


def _agrees_at_a_tie(trace: Trace, results: list[Term], comparison: Node, states: np.ndarray) -> bool:
    moved, other = sorted(comparison.args, key=lambda term: -term.index if isinstance(term, Node) else 1)
    if isinstance(other, float) and math.isinf(other):  # It only asks whether a value is finite.
        return True
    assert isinstance(moved, Node)

    def leaf(node: Node, *parameters: Any) -> np.ndarray:
        if node.op is STATE:
            return states[:, node.detail]
        family, ordinal = node.detail
        return PRIMITIVE_DRAWS[family](np.random.default_rng(ordinal), len(states), *parameters)

    value = functools.partial(evaluate, trace.graph, rows=slice(-1, None), leaf=leaf)
    try:
        with np.errstate(all="ignore"):
            yes, no = (value(substitute(trace.graph, results, {moved: other, comparison: side})) for side in (1.0, 0.0))
    except ValueError:  # A draw refuses its parameters on one side.
        return False
    return all(np.allclose(*pair, rtol=1e-6, atol=1e-9, equal_nan=True) for pair in zip(yes, no, strict=True))
