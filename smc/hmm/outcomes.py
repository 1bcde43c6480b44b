"""Calls a model's parts on a list of states, at all their steps: a move for its outcomes, a sensor for its density."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from smc.engine.preparation import PreparedModel
from smc.ssm.bound import Component
from smc.ssm.error_context import located
from smc.ssm.evaluation import evaluate
from smc.ssm.factors import Conditional
from smc.ssm.finite import outcomes_by_column, require_distribution
from smc.ssm.inputs import Inputs
from smc.ssm.parts import Part
from smc.ssm.schedule import with_start_part
from smc.ssm.tracer import trace_parts
from smc.ssm.traces import Trace
from smc.ssm.views import States, graph_in
from smc.tracing import evaluate as graphs
from smc.tracing.checks import obeys, out_of_range, violation
from smc.tracing.graph import INPUT, PARAMETER, Node, Term, UntraceableError, ancestry, is_parameter
from smc.tracing.reverse import NoDerivativeError, pull_back, varying
from smc.tracing.symbol import spread

_VALUES_AT_ONCE = 2**22  # in all the nodes of a graph
_ADJOINT = "adjoint of an output"


class Table(Protocol):
    """What a part gives at some of its steps."""

    part: Part

    def __call__(self, states: np.ndarray) -> list[np.ndarray]:
        """Return each output, with a shape that broadcasts to (states, steps). `states` has a row for each."""

    def add_gradient(self, gradient: np.ndarray, states: np.ndarray, adjoints: Sequence[np.ndarray | None]) -> None:
        """Add to a gradient in the parameters, given that in the latest outputs. Those with None may not vary."""


def tables_of(prepared: PreparedModel) -> tuple[list[Table], str | None]:
    """Return tables that cover a model's calls, and why they run the user's own NumPy code, if they do.

    A sensor has one output, its log-density. A move has, for each column in turn: its count of outcomes, the least of
    them, and the probability of each. The outcomes are one apart.
    """
    schedule, trial, reason = with_start_part(prepared.schedule), prepared.trial, prepared.reason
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
        steps = trace.part.steps
        self._parameters = {key: np.ravel(steps.parameter_places(key)) for key in self._inputs if key[0] == PARAMETER}
        self._inputs |= self._parameters
        self._slopes: tuple[Mapping[Node, Term], list[Node]] | None = None
        self._n_steps = max(map(len, self._inputs.values()), default=1)

    def __call__(self, states: np.ndarray) -> list[np.ndarray]:
        parameters = self.part.steps.timeline.parameters
        self._inputs.update({key: parameters[places] for key, places in self._parameters.items()})
        size = max(_VALUES_AT_ONCE // (len(states) * len(self._order) + 1), 2)
        if self._n_steps <= size:
            return self._at_steps(states, slice(0, size))
        spans = [slice(first, min(first + size, self._n_steps)) for first in range(0, self._n_steps, size)]
        pieces = [
            [np.broadcast_to(output, (len(states), span.stop - span.start)) for output in self._at_steps(states, span)]
            for span in spans
        ]
        return [np.hstack(outputs) for outputs in zip(*pieces, strict=True)]

    def add_gradient(self, gradient: np.ndarray, states: np.ndarray, adjoints: Sequence[np.ndarray | None]) -> None:
        graph = self._trace.graph
        if self._slopes is None:
            self._slopes = self._pull_back([adjoint is not None for adjoint in adjoints])
        slopes, order = self._slopes
        graph.inputs = self._inputs | {(_ADJOINT, k): one for k, one in enumerate(adjoints) if one is not None}
        values = graphs.evaluate(graph, slopes.values(), slice(None), lambda node: states[:, node.detail, None], order)
        for node, value in zip(slopes, values, strict=True):
            by_step = np.sum(np.atleast_2d(value), axis=0)
            if not self.part.moves and not np.isfinite(by_step.sum()):  # A state that is ruled out has no slope.
                by_step = np.sum(np.where(adjoints[0] != 0, value, 0.0), axis=0)
            places = self._parameters[node.detail]
            np.add.at(gradient, places, by_step.sum() if len(places) == 1 else by_step)

    def _pull_back(self, may_vary: list[bool]) -> tuple[Mapping[Node, Term], list[Node]]:
        graph, results = self._trace.graph, self._trace.results
        if varying([term for term, is_free in zip(results, may_vary, strict=True) if not is_free], is_parameter):
            raise NoDerivativeError("The values that the finite states take depend on the parameters.")
        seeds = [(term, graph.node(INPUT, detail=(_ADJOINT, k))) for k, term in enumerate(results) if may_vary[k]]
        slopes = pull_back(graph, seeds, [node for node in self._order if is_parameter(node)])
        return slopes, ancestry(slopes.values())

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
                where = self.part.steps.label(steps.start + step)
                raise out_of_range(located(self.part.definitions, where, message), checked[state, step])
        return [np.atleast_2d(value) for value in values[:n_results]]


@dataclasses.dataclass
class _Untraced:
    """A part at one step."""

    part: Part
    dtypes: dict[str, np.dtype]

    def __call__(self, states: np.ndarray) -> list[np.ndarray]:
        result = self.part.run(0, self.part.layout.split(states, self.dtypes), None)
        return [np.asarray(output, float)[:, None] for output in result.values()]

    def add_gradient(self, gradient: np.ndarray, states: np.ndarray, adjoints: Sequence[np.ndarray | None]) -> None:
        raise NoDerivativeError("A model that cannot be traced has no gradient.")


def _outcomes(part: Part, transition: Component, x: States, inputs: Inputs, rng: Any) -> dict[int, Any]:
    layout, n = part.layout, len(x)
    if part.role == "reset":
        conditional = Conditional.of(part.operation(transition, x, inputs, rng), layout.shapes, n, layout.angles)
    else:
        require_distribution(transition.has_distribution, layout.labels[0])
        conditional = evaluate(transition, x, inputs)
    by_column = dict(item for factor in conditional.factors for item in outcomes_by_column(factor, layout, x))
    outputs = []
    for _, (least, probabilities) in sorted(by_column.items()):
        outputs += [spread(graph_in(x), float(len(probabilities)), (n,)), least, *probabilities]
    return dict(enumerate(outputs))
