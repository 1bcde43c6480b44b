"""The twisted particle filter (Guarniero, Johansen and Lee, 2017; Vihola, Helske and Franks, 2020).

The search for the most probable path leaves a Gaussian fit to the whole smoothing distribution. Each move takes its
standard normal draws u from that fit, and adds log p(u) - log q(u) to the log-weight. The sensors weigh as they do in
the bootstrap filter. Each row ends by swapping its particles' look-ahead for the next one, which is the fit's guess at
the log-likelihood of all the later readings. The last look-ahead is zero, so the likelihood is unbiased for any fit.
"""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np

from smc.angles import wrap
from smc.engine.compiled_backend import CompiledBackend
from smc.engine.feynman_kac import FeynmanKac
from smc.engine.preparation import PreparedModel
from smc.gaussian.path_search import PathSearch
from smc.gaussian.riccati import NONLINEAR_MOVE
from smc.kernels.philox import MAX_SUB_STEPS
from smc.schedule.steps import Steps
from smc.ssm.bound import Component
from smc.ssm.inputs import Inputs
from smc.ssm.operations import DENSITY
from smc.ssm.parts import Part
from smc.ssm.tracer import trace_parts
from smc.ssm.traces import Trace
from smc.ssm.views import States, graph_in, only
from smc.tracing.derivatives import substitute
from smc.tracing.graph import STATE, Graph, Node, sparse_algebra
from smc.tracing.symbol import Symbol, pack
from smc.tracing.ufuncs import FLOAT

LOOK_AHEAD = "log of the look-ahead"
# Linear feedback on a nonlinear move may overshoot further and further. Under the fit, its variance is below one.
_MOST_FEEDBACK = 5.0
_TABLE = "table of the fit"


class TwistedTapes:
    """The twisted filter of a compiled model that has a start part. Its tapes read the search's fit from tables."""

    def __init__(self, prepared: PreparedModel, search: PathSearch) -> None:
        self.search = search
        self._tables: list[tuple[np.ndarray, str, np.ndarray]] = []  # each input, its source, and the rows to take
        self.backend = self._compile(prepared)

    def untwist(self) -> None:
        """Make this the bootstrap filter, until it takes another fit."""
        for table, source, _ in self._tables:
            table[...] = np.eye(table.shape[-1]) if source == "roots" else 0.0
        self.backend.call_table.take_inputs()

    def take_fit(self) -> None:
        """Copy the search's path and policy to the tapes."""
        sources = {"points": self.search.path.points, **self.search.policy._asdict()}
        for table, source, rows in self._tables:
            sources[source].take(rows, axis=0, out=table, mode="clip")
        self.backend.call_table.take_inputs()

    def _compile(self, prepared: PreparedModel) -> CompiledBackend:
        schedule, expansions = prepared.schedule, self.search.expansions
        layout = schedule.layout.extended({LOOK_AHEAD: ()})
        trial = prepared.trial.extended(layout)
        every_row = np.ones(len(schedule.timeline), bool)
        after_sensors = Steps.at_rows(schedule.timeline, every_row, MAX_SUB_STEPS + 1 + len(schedule.model.sensors))
        look_ahead = Part(schedule.model.transition, self._look_ahead, after_sensors, layout, "sensor", derived=True)
        assert prepared.traces is not None
        traces = [
            *(self._twisted(place, move, expansions.draws[place]) for place, move in enumerate(expansions.moves)),
            *(trace for trace in prepared.traces if not trace.part.moves),
            *trace_parts([look_ahead], trial, math.inf),
        ]
        twisted = schedule.revise([trace.part for trace in traces], layout)
        twisted.unweighed = np.flatnonzero(~every_row)  # The look-ahead weighs a row that has no readings too.
        return CompiledBackend.of(FeynmanKac(twisted), trial.dtypes, traces, len(layout.labels))

    def _twisted(self, place: int, move: Trace, draws: list[Node]) -> Trace:
        """Return a move in which u = draws + shift + K e + R'z takes the place of the standard normal draws z."""
        if not draws:
            return move
        graph, expansions = move.graph, self.search.expansions
        calls = np.flatnonzero(expansions.owners == place)
        point, shift, gain, root = (self._table(graph, name, calls) for name in ("points", "shifts", "gains", "roots"))
        d, q = gain.shape[1], len(draws)
        z = Symbol(graph, pack(draws, (1, q)), FLOAT, 0)
        with sparse_algebra(graph):
            feedback = self._offsets(graph, point) @ gain[:q, expansions.smooth_columns].T
            if self.search.calls.kinds[calls[0]] == NONLINEAR_MOVE:
                feedback = np.clip(feedback, -_MOST_FEEDBACK, _MOST_FEEDBACK)
            u = (point[d : d + q] + shift[:q]) + feedback + z @ (root[:q, :q] * np.tri(q))
            log_ratio = np.sum(z * z - u * u, axis=1) / 2 + np.sum(np.log(root[range(q), range(q)]))
        replacements = dict(zip(draws, u.terms.flat, strict=True))
        terms = substitute(graph, [*move.outputs, *(check.node for check in move.checks)], replacements)
        checks = [check._replace(node=node) for check, node in zip(move.checks, terms[d:], strict=True)]  # type: ignore[arg-type]
        density, held = log_ratio.terms.item(), frozenset(u.terms.flat)
        return dataclasses.replace(move, outputs=terms[:d], checks=checks, density=density, held=held)

    def _look_ahead(self, transition: Component, x: States, inputs: Inputs, rng: Any) -> dict[str, Any]:
        """Replace each particle's look-ahead by b'e - e'Be / 2, in its weight too."""
        graph, search = graph_in(x), self.search
        assert graph is not None
        rows, smooth = np.arange(len(search.policy.slopes)), search.expansions.smooth_columns
        point = self._table(graph, "points", search.calls.first_call[1:])
        b = self._table(graph, "slopes", rows)[smooth]
        B = self._table(graph, "curvatures", rows)[smooth][:, smooth]
        with sparse_algebra(graph):
            e = self._offsets(graph, point)
            half_of_B = B * (np.eye(len(smooth)) / 2 - np.tri(len(smooth)))  # It is negated, and triangular.
            look_ahead = np.sum((b + e @ half_of_B) * e, axis=1)
        return {**only(transition.shapes, x), LOOK_AHEAD: look_ahead, DENSITY: look_ahead - x[LOOK_AHEAD]}

    def _offsets(self, graph: Graph, point: Symbol) -> Symbol:
        """Return e, the smooth states less those of the path."""
        smooth, is_angle = self.search.expansions.smooth_columns, self.search.calls.is_angle
        states = Symbol(graph, pack([graph.node(STATE, detail=k) for k in smooth], (1, len(smooth))), FLOAT, 0)
        offsets = states - point[smooth]
        return np.where(is_angle[smooth] != 0, wrap(offsets), offsets)

    def _table(self, graph: Graph, source: str, rows: np.ndarray) -> Symbol:
        """Return inputs of a graph that hold, at each of its steps, one of the `rows` of an array of the search."""
        example = self.search.path.points if source == "points" else getattr(self.search.policy, source)
        table = np.ones((len(rows), *example.shape[1:]))
        self._tables.append((table, source, rows))
        columns = table.reshape(len(rows), -1).T
        terms = [graph.input((_TABLE, (source, k)), column) for k, column in enumerate(columns)]
        return Symbol(graph, pack(terms, example.shape[1:]), FLOAT, None)
