"""The rule of a search over parameters: a particle whose state or rate overflows gets zero weight.

A value that is out of range has overflowed if it is huge, or if it follows a huge state or exponential in its call. But
an ordinary negative value, such as a negative scale, is never excused. The particle stays where it was.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from smc.engine.backend import Backend
from smc.engine.compiled_backend import CompiledBackend
from smc.engine.numpy_backend import NumPyBackend
from smc.errors import InvalidValueError, StateOverflowError
from smc.ssm.dry_run import Arrays
from smc.ssm.operations import DENSITY
from smc.ssm.parts import Part
from smc.ssm.traces import Trace
from smc.tracing.checks import HUGE, excusing
from smc.tracing.derivatives import rebuilt
from smc.tracing.graph import STATE, WHERE, Check, Graph, Node, Term, ancestry

T = TypeVar("T")
_LARGEST_COUNT = 2.0**52
_LARGEST_EXPONENT = 350.0  # On real arrays exponentials cannot be seen, so a state beyond this stands for a huge one.
_EXPONENTIALS = np.exp, np.expm1, np.sinh, np.cosh


class OverflowRule:
    """Runs something on a back end, and again on its `forgiving` form if a value is out of range.

    Attributes
    ----------
    has_overflowed : bool
        Whether some particle overflowed in the latest run.
    """

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.has_overflowed = False

    def __call__(self, run: Callable[[Backend], T]) -> T:
        self.has_overflowed = False
        try:
            return run(self._backend)
        except InvalidValueError as error:
            if error.example < 0 and not isinstance(error, StateOverflowError):
                raise
        self.has_overflowed = True
        self._forgiving.call_table.take_inputs()
        return run(self._forgiving)

    @functools.cached_property
    def _forgiving(self) -> Backend:
        return forgiving(self._backend)


def forgiving(backend: Backend) -> Backend:
    """Return a back end that follows the rule. If it is compiled, the other particles get the same draws as before."""
    if backend.reason is not None:
        return _ForgivingNumPyBackend.of(backend.feynman_kac, backend.dtypes, backend.reason)
    traces = [_forgiving(trace) for trace in backend.call_table.traces]
    return CompiledBackend.of(backend.feynman_kac, backend.dtypes, traces, backend.n_columns)


def _forgiving(trace: Trace) -> Trace:
    """Return a trace in which a harmless number takes the place of each value that has overflowed."""
    graph = trace.graph
    new: dict[Any, Any] = {}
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
            checks.append(check._replace(node=new[node]))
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
    def _run(self, part: Part, member: int, states: Arrays, rng: np.random.Generator) -> dict[str, Any]:
        overflows = _Overflows(states, rng)
        with excusing(overflows._excuse):
            result = part.run(member, states, overflows)
        is_dead = overflows._is_dead
        for name in result.keys() & states.keys():
            result[name] = np.where(is_dead, states[name].T, result[name].T).T
        return result | {DENSITY: np.where(is_dead, -math.inf, result.get(DENSITY, 0.0))}


class _Overflows(np.random.Generator):
    """The particles that overflow in one call on real arrays. It is the call's generator too, to see Poisson means."""

    def __init__(self, states: Arrays, rng: np.random.Generator) -> None:
        super().__init__(rng.bit_generator)
        sizes = np.column_stack([np.abs(values.reshape(len(values), -1) * 1.0) for values in states.values()])
        self._is_far_out = (sizes > _LARGEST_EXPONENT).any(axis=1)
        self._is_dead = np.zeros(len(sizes), bool)

    def _excuse(self, values: np.ndarray, is_bad: np.ndarray) -> bool:
        """Return whether all the bad values, of which there is a row for each particle, have overflowed."""
        if values.shape[:1] != self._is_dead.shape:
            return False
        is_huge = (np.abs(values) > HUGE).T | self._is_far_out | self._is_dead
        is_excused = is_huge.T & ~((values > -HUGE) & (values < 0))
        if (is_bad & ~is_excused).any():
            return False
        self._is_dead |= is_bad.reshape(len(values), -1).any(axis=1)
        return True

    def poisson(self, lam: Any = 1.0, size: Any = None) -> Any:
        is_bad = ~(np.asarray(lam) <= _LARGEST_COUNT)
        is_excused = is_bad.any() and self._excuse(np.asarray(lam), is_bad)
        return super().poisson(np.where(is_bad, 1.0, lam) if is_excused else lam, size)
