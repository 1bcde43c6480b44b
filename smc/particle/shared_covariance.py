"""Takes out of the cloud some columns that are the same for every particle, such as a shared covariance."""

from __future__ import annotations

import dataclasses

import numpy as np

from smc.engine.calling import Caller, run_calls_on_one_point
from smc.engine.compiled_backend import CompiledBackend
from smc.engine.feynman_kac import FeynmanKac
from smc.ssm.schedule import Schedule
from smc.ssm.traces import Trace
from smc.tracing.derivatives import substitute
from smc.tracing.graph import DRAW, STATE, Node, ancestry


def are_shared(traces: list[Trace], first: int) -> bool:
    """Return whether the columns from `first` on depend only on each other, and on values of the row."""
    nodes = (node for trace in traces for node in ancestry(trace.outputs[first:]))
    return not any(node.op is DRAW or (node.op is STATE and node.detail < first) for node in nodes)


def share(schedule: Schedule, traces: list[Trace], first: int, start: np.ndarray) -> tuple[list[Trace], np.ndarray]:
    """Work out the columns from `first` on just once for all particles, beginning with the values `start`.

    Returns traces that read those columns as values of the row, and the columns' values at the end of each row.
    """
    n_columns = first + len(start)
    alone = [
        dataclasses.replace(
            trace,
            outputs=[trace.graph.node(STATE, detail=k) for k in range(first)] + trace.outputs[first:],
            checks=[check for check in trace.checks if not check.node.per_particle],
            density=None,
        )
        for trace in traces
    ]
    caller = Caller(CompiledBackend.of(FeynmanKac(schedule), {}, alone, n_columns))
    values = np.empty((len(caller.owners) + 1, len(start)))
    values[0] = start
    run_calls_on_one_point(caller.arguments, first, values)
    order, first_call = schedule.sequence([trace.part for trace in traces])
    before = np.split(values[np.argsort(order)], np.cumsum([len(trace.part.steps) for trace in traces])[:-1])
    reading = [_reading_from_table(trace, first, table) for trace, table in zip(traces, before, strict=True)]
    return reading, values[first_call[1:]]


def _reading_from_table(trace: Trace, first: int, table: np.ndarray) -> Trace:
    """Return a trace that reads the columns from `first` on from a table, which has a row for each of its steps."""
    graph = trace.graph
    known = {
        graph.node(STATE, detail=first + k): graph.input(("shared", k), column) for k, column in enumerate(table.T)
    }
    kept = trace.outputs[:first]
    terms = substitute(graph, [*kept, *(check.node for check in trace.checks), trace.density or 0.0], known)
    nodes = zip(trace.checks, terms[len(kept) :], strict=False)
    checks = [check._replace(node=node) for check, node in nodes if isinstance(node, Node)]
    return Trace(trace.part, graph, terms[: len(kept)], checks, None if trace.density is None else terms[-1])
