"""Calls a model's parts on a list of states, at all their steps: a move for its outcomes, a sensor for its density."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from smc.distributions import Bernoulli, Categorical
from smc.engine.preparation import PreparedModel
from smc.errors import InvalidValueError, ModelError
from smc.ssm.bound import Component
from smc.ssm.error_context import located
from smc.ssm.evaluation import evaluate
from smc.ssm.factors import Conditional, Factor
from smc.ssm.inputs import Inputs
from smc.ssm.layout import Layout
from smc.ssm.parts import Part
from smc.ssm.tracer import trace_parts
from smc.ssm.traces import Trace
from smc.ssm.views import States, graph_in
from smc.tracing import evaluate as graphs
from smc.tracing.checks import obeys, violation
from smc.tracing.graph import PARAMETER, UntraceableError, ancestry
from smc.tracing.symbol import Symbol, as_array, spread

MOST_STATES = 1024
ADVICE = "Use particle_filter, or method='rao_blackwell' if the other states are linear-Gaussian."
_VALUES_AT_ONCE = 2**22  # in all the nodes of a graph


class NotFiniteError(ModelError):
    """Some state does not take finitely many values."""


class Table(Protocol):
    """What a part gives at some of its steps."""

    part: Part

    def __call__(self, states: np.ndarray) -> list[np.ndarray]:
        """Return each output, with a shape that broadcasts to (states, steps). `states` has a row for each."""


def tables_of(prepared: PreparedModel) -> tuple[list[Table], str | None]:
    """Return tables that cover a model's calls, and why they run the user's own NumPy code, if they do.

    A sensor has one output, its log-density. A move has, for each column in turn: its count of outcomes, the least of
    them, and the probability of each. The outcomes are one apart.
    """
    schedule, trial, reason = prepared.schedule, prepared.trial, prepared.reason
    moves = [
        dataclasses.replace(part, operation=functools.partial(_outcomes, part), derived=True)
        for part in schedule.parts
        if part.moves
    ]
    if prepared.traces is not None:
        try:
            sensors = [trace for trace in prepared.traces if not trace.part.moves]
            return list(map(_Traced, [*trace_parts(moves, trial, prepared.most_tapes), *sensors])), None
        except UntraceableError as error:
            reason = f"cannot trace {error}"
    parts = [*moves, *(part for part in schedule.parts if not part.moves)]
    one_step = [
        dataclasses.replace(part, steps=part.steps.take(np.array([k])))
        for part in parts
        for k in range(len(part.steps))
    ]
    return [_Untraced(part, trial.dtypes) for part in one_step], reason


class _Traced:
    def __init__(self, trace: Trace) -> None:
        self.part = trace.part
        self._trace = trace
        self._terms = [*trace.results, *(check.node for check in trace.checks)]
        self._order = ancestry(self._terms)
        # An input that is the same at every step is kept once, and so is whatever is worked out from such inputs.
        self._inputs = {
            key: values[:1] if np.all(values == values[0]) else values for key, values in trace.graph.inputs.items()
        }
        self._parameters = [key for key in self._inputs if key[0] == PARAMETER]
        self._n_steps = max(map(len, self._inputs.values()), default=1)

    def __call__(self, states: np.ndarray) -> list[np.ndarray]:
        parameters = self.part.steps.timeline.parameters
        self._inputs.update({key: parameters[key[1], None] for key in self._parameters})
        size = max(_VALUES_AT_ONCE // (len(states) * len(self._order) + 1), 2)
        if self._n_steps <= size:
            return self._at_steps(states, slice(0, size))
        spans = [slice(first, min(first + size, self._n_steps)) for first in range(0, self._n_steps, size)]
        pieces = [
            [np.broadcast_to(output, (len(states), span.stop - span.start)) for output in self._at_steps(states, span)]
            for span in spans
        ]
        return [np.hstack(outputs) for outputs in zip(*pieces, strict=True)]

    def _at_steps(self, states: np.ndarray, steps: slice) -> list[np.ndarray]:
        trace = self._trace
        trace.graph.inputs = {key: values[steps] if len(values) > 1 else values for key, values in self._inputs.items()}
        values = graphs.evaluate(
            trace.graph, self._terms, slice(None), lambda node: states[:, node.detail, None], self._order
        )
        n_results = len(trace.results)
        for check, checked in zip(trace.checks, values[n_results:], strict=True):
            if not check.rule.low <= checked.min() <= checked.max() <= check.rule.high:
                checked = np.atleast_2d(checked)
                step, state = np.argwhere(~obeys(checked.T, check.rule))[0]
                message = violation(check.subject, check.rule, checked[state, step])
                raise InvalidValueError(
                    located(self.part.definitions, self.part.steps.label(steps.start + step), message)
                )
        return [np.atleast_2d(value) for value in values[:n_results]]


@dataclasses.dataclass
class _Untraced:
    """A part at one step."""

    part: Part
    dtypes: dict[str, np.dtype]

    def __call__(self, states: np.ndarray) -> list[np.ndarray]:
        result = self.part.run(0, self.part.layout.split(states, self.dtypes), None)
        return [np.asarray(output, float)[:, None] for output in result.values()]


def _outcomes(part: Part, transition: Component, x: States, inputs: Inputs, rng: Any) -> dict[int, Any]:
    layout, n = part.layout, len(x)
    if part.role == "reset":
        conditional = Conditional.of(part.operation(transition, x, inputs, rng), layout.shapes, n, layout.angles)
    elif transition.has_distribution:
        conditional = evaluate(transition, x, inputs)
    else:
        raise NotFiniteError(
            f"The probabilities of {layout.labels[0]!r} are not known, as the transition defines only sample. Define "
            f"distribution instead. {ADVICE}"
        )
    by_column = dict(item for factor in conditional.factors for item in _by_column(factor, layout, x))
    outputs = [output for column in range(len(layout.labels)) for output in by_column[column]]
    return {place: spread(graph_in(x), output, (n,)) for place, output in enumerate(outputs)}


def _by_column(factor: Factor, layout: Layout, x: States) -> Iterator[tuple[int, list[Any]]]:
    """Yield each column of a factor, with its outputs."""
    columns = [column for name in factor.names for column in layout.columns[name]]
    least, probabilities = (factor.value, [1.0]) if factor.distribution is None else _probabilities(factor)
    outputs = [
        spread(graph_in(x), as_array(output).astype(float), (len(x), *factor.shape)).reshape(len(x), -1)
        for output in (len(probabilities), least, *probabilities)
    ]
    for place, column in enumerate(columns):
        yield column, [output[:, place] for output in outputs]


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
            f"The state {factor.key!r} has a {type(distribution).__name__} distribution, and an exact sum needs one "
            f"with a few fixed values, such as Bernoulli or Categorical. {ADVICE}"
        )
    return low, [np.exp(distribution.logpdf(value)) for value in np.arange(low, high + 1)]
