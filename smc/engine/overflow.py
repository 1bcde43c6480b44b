"""The rule of a search over parameters: a particle whose state or rate overflows gets zero weight.

A value that is out of range has overflowed if it is huge, or if it follows a huge state or exponential in its call. But
an ordinary negative value, such as a negative scale, is never excused. The particle stays where it was.
"""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np

from smc.engine.backend import Backend
from smc.engine.compiled_backend import CompiledBackend
from smc.engine.numpy_backend import NumPyBackend
from smc.errors import InvalidValueError, StateOverflowError
from smc.ssm.dry_run import Arrays
from smc.ssm.operations import DENSITY
from smc.ssm.parts import Part
from smc.ssm.traces import Trace
from smc.tracing.checks import HUGE
from smc.tracing.derivatives import rebuilt
from smc.tracing.graph import STATE, WHERE, Check, Graph, Node, Term, ancestry

_EXPONENTIALS = np.exp, np.expm1, np.sinh, np.cosh


def forgiving(backend: Backend) -> Backend:
    """Return a back end that follows the rule. If it is compiled, the other particles get the same draws as before."""
    if backend.reason is not None:
        return _ForgivingNumPyBackend.of(backend.feynman_kac, backend.dtypes, backend.reason)
    traces = [_forgiving(trace) for trace in backend.call_table.traces]
    return CompiledBackend.of(backend.feynman_kac, backend.dtypes, traces, backend.n_columns)


def _forgiving(trace: Trace) -> Trace:
    """Return a trace in which a harmless number takes the place of each value that has overflowed."""
    graph, new = trace.graph, {}
    checks: list[Check] = []
    largest: Term = 0.0
    is_dead: Term = 0.0
    by_node: dict[Node, list[Check]] = {}
    for check in trace.checks:
        by_node.setdefault(check.node, []).append(check)
    for node in ancestry([*trace.results, *by_node]):
        value = new[node] = rebuilt(graph, node, new)
        if node.op is STATE or node.op is np.power:
            largest = graph.apply(np.maximum, largest, graph.apply(np.absolute, value))
        elif node.op in _EXPONENTIALS:  # Its reciprocal may overflow too.
            size = graph.apply(np.exp, graph.apply(np.absolute, new.get(node.args[0], node.args[0])))
            largest = graph.apply(np.maximum, largest, size)
        for check in by_node.get(node, ()):
            if node.per_particle:
                has_overflowed = _has_overflowed(graph, value, check, largest)
                harmless = float(np.clip(1.0, check.rule.low, check.rule.high))
                value = new[node] = graph.apply(WHERE, has_overflowed, harmless, value)
                is_dead = graph.apply(np.maximum, is_dead, has_overflowed)
            checks.append(check._replace(node=value))
    outputs = [
        graph.apply(WHERE, is_dead, graph.node(STATE, detail=column), new.get(term, term))
        for column, term in enumerate(trace.outputs)
    ]
    density = graph.apply(WHERE, is_dead, -math.inf, new.get(trace.density, trace.density or 0.0))
    held = frozenset(new.get(node, node) for node in trace.held)
    return dataclasses.replace(trace, outputs=outputs, checks=checks, density=density, held=held)


def _has_overflowed(graph: Graph, value: Term, check: Check, largest: Term) -> Term:
    def both(first: Term, second: Term) -> Term:
        return graph.apply(WHERE, first, second, 0.0)

    low, high = float(check.rule.low), float(check.rule.high)
    obeys = both(graph.apply(np.less_equal, low, value), graph.apply(np.less_equal, value, high))
    is_plainly_negative = both(graph.apply(np.less, -HUGE, value), graph.apply(np.less, value, 0.0))
    is_huge = graph.apply(np.less, HUGE, graph.apply(np.fmax, largest, graph.apply(np.absolute, value)))
    return graph.apply(WHERE, graph.apply(np.maximum, obeys, is_plainly_negative), 0.0, is_huge)


class _ForgivingNumPyBackend(NumPyBackend):
    """It finds the particles that overflow by halving the cloud, since an error does not say which they are."""

    def _run(self, part: Part, member: int, states: Arrays, rng: np.random.Generator) -> dict[str, Any]:
        n = len(next(iter(states.values())))
        result: dict[str, Any] = {DENSITY: np.full(n, -math.inf)}
        waiting = [np.arange(n)]
        while waiting:
            chosen = waiting.pop()
            copies = np.resize(chosen, max(len(chosen), min(n, 131)))  # Few particles might be taken for a dimension.
            try:
                found = part.run(member, {name: values[copies] for name, values in states.items()}, rng)
            except InvalidValueError as error:
                if len(chosen) > 1:
                    waiting += np.array_split(chosen, 2)
                elif not isinstance(error, StateOverflowError) and not _is_extreme(error, states, chosen):
                    raise
                continue
            for name, values in ({DENSITY: np.zeros(len(copies))} | found).items():
                earlier = result[name] if name in result else states[name]
                result[name] = earlier.astype(np.promote_types(earlier.dtype, values.dtype))
                result[name][chosen] = values[: len(chosen)]
        return result


def _is_extreme(error: InvalidValueError, states: Arrays, particle: np.ndarray) -> bool:
    """Return whether a failure may come of a state whose exponential overflows, or underflows to zero."""
    is_far_out = any(np.abs(values[particle]).max(initial=0) > math.log(HUGE) * 10 for values in states.values())
    return is_far_out and not error.example < 0
