"""The graph of a part, and the values that it needs for each row."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from smc.schedule.cells import cell_key
from smc.schedule.steps import TIME, Key
from smc.ssm.error_context import ErrorContext, located
from smc.ssm.evaluation import Table, tabulate
from smc.ssm.parts import Part
from smc.tracing.checks import out_of_range, violation
from smc.tracing.evaluate import evaluate
from smc.tracing.graph import PARAMETER, Check, Graph, Node, StepMatrices, Term, ancestry

SHARED = "shared"  # An input under (SHARED, a place) comes from the algorithm, and not from the timeline.
_ROWS_AT_ONCE = 8192


class Tabulated(NamedTuple):
    """A function that was given to ``step.evaluate``, by a part's own component or by the peer at some place."""

    function: Callable[..., Any]
    place: int | None

    def table(self, part: Part) -> Table:
        steps = part.steps if self.place is None else part.steps.peers[self.place]
        return tabulate(self.function, steps, functools.partial(ErrorContext, part.definitions))


@dataclass(frozen=True)
class Trace:
    """The graph of a part at some of its steps.

    Attributes
    ----------
    outputs : list
        A term for each column of its result.
    real : dict
        The values that the code was given, rather than symbols.
    tables : dict
        Each tabulated function's results. Their entries are inputs of the graph, under (function, place of the entry).
    recheck : function, optional
        After new values have been read, it returns whether the graph still says what the code does.
    held : set of Node
        The draws of a guided move. They depend on the states, but a derivative holds them fixed.
    """

    part: Part
    graph: Graph
    outputs: list[Term]
    checks: list[Check]
    density: Term | None
    real: dict[Key, Any] = field(default_factory=dict)
    tables: dict[Tabulated, Table] = field(default_factory=dict)
    recheck: Callable[[], bool] | None = None
    held: frozenset[Node] = frozenset()

    @property
    def results(self) -> list[Term]:
        return self.outputs if self.density is None else [*self.outputs, self.density]

    @functools.cached_property
    def reads_only_time(self) -> bool:
        """Whether it holds for any step, and its inputs are times. For one row, those are views of the events'."""
        return not (self.real or self.tables or self.recheck) and all(key[0] == TIME for key in self.graph.inputs)

    def reread(self) -> bool:
        """Take the inputs again from a timeline with new values, and return whether the graph still holds."""
        steps = self.part.steps
        inputs = self.graph.inputs
        for key, value in self.real.items():
            if any(cell_key(cell) != cell_key(value) for cell in steps.values(key)):
                return False
        for key in inputs:
            if type(key[0]) is not Tabulated and key[0] != SHARED:
                inputs[key] = steps.values(key)
        for function in self.tables:
            table = self.tables[function] = function.table(self.part)
            if function in self.graph.matrices:
                self.graph.matrices[function] = StepMatrices(table.values, table.groups)
                continue
            for place, entry in enumerate(table.values.reshape(len(table.values), -1)[table.groups].T):
                inputs[function, place] = entry
        return self.recheck is None or self.recheck()


class RowValues:
    """The terms of a trace that depend on no particle. A call checks them, and returns them as (steps, terms).

    Attributes
    ----------
    terms : list
        The terms that were asked for, followed by those that are checked.
    order : list
        All the nodes from which the terms are computed.
    bounds : array of shape (checks, 2)
    """

    def __init__(self, trace: Trace, terms: Sequence[Term]) -> None:
        self.trace = trace
        self._n_terms = len(terms)
        self._checks = [check for check in trace.checks if not check.node.per_particle]
        self.terms = [*terms, *(check.node for check in self._checks)]
        self.order = ancestry(self.terms)
        self.bounds = np.array([check.rule[:2] for check in self._checks], float).reshape(-1, 2)

    def __call__(self) -> np.ndarray:
        part = self.trace.part
        graph = self.trace.graph
        steps = part.steps
        table = np.empty((len(part.steps), self._n_terms))
        graph.inputs.update({key: steps.values(key) for key in graph.inputs if key[0] == PARAMETER})
        if not self.terms:
            return table
        for start in range(0, len(steps), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            block = np.empty((len(self.terms), len(table[rows])))
            for place, value in enumerate(evaluate(graph, self.terms, rows, order=self.order)):
                block[place] = value
            table[rows] = block[: self._n_terms].T
            checked = block[self._n_terms :].T
            if not self._checks:
                continue
            in_bounds = (checked >= self.bounds[:, 0]) & (checked <= self.bounds[:, 1])
            if not in_bounds.all():
                place, row = np.argwhere(~in_bounds.T)[0]
                message = violation(self._checks[place].subject, self._checks[place].rule, checked[row, place])
                raise out_of_range(located(part.definitions, steps.label(start + row), message), checked[row, place])
        return table
