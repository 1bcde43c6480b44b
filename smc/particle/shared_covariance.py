"""Takes out of the cloud some columns that are the same for every particle, such as a shared covariance."""

from __future__ import annotations

import dataclasses

import numpy as np

from smc.engine.calling import Caller, run_calls_on_one_point
from smc.engine.compiled_backend import CompiledBackend
from smc.engine.feynman_kac import FeynmanKac
from smc.ssm.schedule import Schedule
from smc.ssm.traces import SHARED, Trace
from smc.tracing.derivatives import substitute
from smc.tracing.graph import DRAW, STATE, Node, ancestry


def are_shared(traces: list[Trace], first: int) -> bool:
    """Return whether the columns from `first` on depend only on each other, and on values of the row."""
    nodes = (node for trace in traces for node in ancestry(trace.outputs[first:]))
    return not any(node.op is DRAW or (node.op is STATE and node.detail < first) for node in nodes)


class SharedColumns:
    """Works out the columns from `first` on just once for all particles, beginning with the values `start`.

    Attributes
    ----------
    traces : list of Trace
        They read those columns as values of the row.
    at_rows : array of shape (rows, columns)
        The columns at the end of each row.
    """

    def __init__(self, schedule: Schedule, traces: list[Trace], first: int, start: np.ndarray) -> None:
        alone = [
            dataclasses.replace(
                trace,
                outputs=[trace.graph.node(STATE, detail=k) for k in range(first)] + trace.outputs[first:],
                checks=[check for check in trace.checks if not check.node.per_particle],
                density=None,
            )
            for trace in traces
        ]
        self._caller = Caller(CompiledBackend.of(FeynmanKac(schedule), {}, alone, first + len(start)))
        self._first = first
        self.start = start
        order, self._first_call = schedule.sequence([trace.part for trace in traces])
        self._calls = np.argsort(order)
        self._before = np.empty((len(order), len(start)))
        self.run(start)
        tables = np.split(self._before, np.cumsum([len(trace.part.steps) for trace in traces], dtype=np.int64))
        self.traces = [_reading_from_table(trace, first, table) for trace, table in zip(traces, tables, strict=False)]

    def take_rows(self) -> bool:
        """Take in the new rows of a reusable timeline, and return whether the traces still hold for them."""
        return self._caller.backend.call_table.take_rows()

    def run(self, start: np.ndarray) -> None:
        """Fill the tables that the traces read."""
        values = np.empty((len(self._before) + 1, len(start)))
        values[0] = start
        run_calls_on_one_point(self._caller.arguments, self._first, values)
        self._before[:] = values[self._calls]
        self.at_rows = values[self._first_call[1:]]


def _reading_from_table(trace: Trace, first: int, table: np.ndarray) -> Trace:
    """Return a trace that reads the columns from `first` on from a table, which has a row for each of its steps."""
    graph = trace.graph
    known = {graph.node(STATE, detail=first + k): graph.input((SHARED, k), column) for k, column in enumerate(table.T)}
    kept = trace.outputs[:first]
    terms = substitute(graph, [*kept, *(check.node for check in trace.checks), trace.density or 0.0], known)
    nodes = zip(trace.checks, terms[len(kept) :], strict=False)
    checks = [check._replace(node=node) for check, node in nodes if isinstance(node, Node)]
    return Trace(trace.part, graph, terms[: len(kept)], checks, None if trace.density is None else terms[-1])
