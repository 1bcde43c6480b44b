"""Tapes that expand a model around a point: each move to first order, and each sensor's log-density to second order.

A move is a function of the states x and of its standard normal draws u. It returns its value, then its derivatives F in
x and G in u. A sensor returns its log-density, then its gradient and its Hessian. Matrices are laid out by rows.
The value is NaN at a point where the model is not valid.

Only the smooth part of a model is expanded. A state that is a whole number, or depends on one or on any other draw, is
left out and stays at zero. So is each factor of a sensor that reads such a state, or that has no curvature.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from smc.engine.across_steps import across_steps, evaluate_at_steps
from smc.engine.preparation import PreparedModel
from smc.gaussian.riccati import AFFINE_MOVE, NONLINEAR_MOVE, SENSOR, Calls
from smc.ssm.bound import Component
from smc.ssm.concavity import is_log_concave
from smc.ssm.evaluation import evaluate
from smc.ssm.factors import total
from smc.ssm.gaussians import from_normals
from smc.ssm.inputs import Inputs
from smc.ssm.parts import Part
from smc.ssm.tracer import trace_parts
from smc.ssm.traces import Trace
from smc.ssm.views import States, graph_in
from smc.tracing.derivatives import gradient_and_hessian, slopes_of, substitute
from smc.tracing.graph import DRAW, STATE, WHERE, Check, Graph, Node, Term, ancestry, is_per_particle
from smc.tracing.linearity import are_affine
from smc.tracing.symbol import Symbol, pack, per_particle
from smc.tracing.ufuncs import FLOAT

_HUGE = 1e15  # A range that ends beyond this only guards against overflow, which shows in the value anyway.


class Expansions:
    """The compiled expansions of a prepared model, whose schedule must have a part that draws the start.

    Attributes
    ----------
    moves : list of Trace
        The model's moves, with every distribution that allows it drawn by way of standard normals.
    draws : list of lists of Node
        For each of those, the draws u.
    smooth_columns : list of int
        The states that are not left out.
    omissions : list of str
        A sentence for each part of the model that is left out.
    is_log_concave : bool
        Whether the moves are affine and the sensors log-concave, so that the posterior has a single peak.
    owners : array
        For each call, the place of its trace. The moves come first.
    calls : Calls
    """

    def __init__(self, prepared: PreparedModel) -> None:
        self._prepared = prepared
        self._d = len(prepared.schedule.layout.labels)
        self.omissions: list[str] = []
        self.is_log_concave = True
        self._has_fixed_noise: list[list[bool]] = []  # for each move and each state
        self._compile()
        self.take_parameters()

    def take_parameters(self) -> None:
        """Take in the timeline's new parameters. An affine move is expanded here, once, around zero."""
        self._caller.backend.take_parameters()
        chosen, expansions = self._affine_moves, self.calls.expansions
        n_outputs = self._d * (1 + self._d + self.n_draws)
        evaluate_at_steps.unchecked(self.steps, chosen, chosen, self._origins, expansions, n_outputs)

    def log_densities(self, sensors: np.ndarray, states: np.ndarray) -> np.ndarray:
        """Return the log-density in each of some sensors' calls, at its own row of `states`."""
        values = np.empty((len(sensors), 1))
        evaluate_at_steps(self.steps, sensors, np.arange(len(sensors)), states, values, 1)
        return values[:, 0]

    def noise_of(self, moves: np.ndarray, column: int) -> tuple[np.ndarray, np.ndarray]:
        """Return a state's row of G in some moves' calls, and whether its noise is merely added to it in each."""
        d, q = self._d, self.n_draws
        first = d * (1 + d) + column * q
        is_added = np.array(self._has_fixed_noise)[self.owners[moves], column]
        return self.calls.expansions[moves, first : first + q], is_added

    def _compile(self) -> None:
        schedule, d = self._prepared.schedule, self._d
        self.moves = self._trace(_drawn_from_normals(part) for part in schedule.parts if part.moves)
        self._left_out = self._find_left_out()
        self.smooth_columns = [column for column in range(d) if column not in self._left_out]
        self.draws = [self._normal_draws(move) for move in self.moves]
        self.n_draws = max(1, *map(len, self.draws))
        moves, kinds = zip(*map(self._expand_move, self.moves, self.draws), strict=True)
        sensors = self._trace(
            dataclasses.replace(part, operation=self._expand_sensor) for part in schedule.parts if not part.moves
        )
        self.is_log_concave &= NONLINEAR_MOVE not in kinds

        width = 1 + d * (1 + d + self.n_draws)
        self._caller, self.steps = across_steps(schedule, [*moves, *sensors], width)
        self.owners = self._caller.owners
        kind_of_call = np.array([*kinds, *[SENSOR] * len(sensors)])[self.owners]
        by_tape = np.argsort(self.owners, kind="stable")
        self._affine_moves = by_tape[kind_of_call[by_tape] == AFFINE_MOVE]
        self._origins = np.zeros((len(by_tape), d + self.n_draws))
        self.calls = Calls(
            kind_of_call,
            self._caller.first_call,
            sensors=by_tape[kind_of_call[by_tape] == SENSOR],
            is_angle=schedule.layout.angular().astype(np.int64),
            expansions=np.zeros((len(by_tape), width)),
            jumps=np.zeros((len(by_tape), d)),
        )

    def _trace(self, parts: Iterable[Part]) -> list[Trace]:

        derived = [dataclasses.replace(part, derived=True) for part in parts]
        return trace_parts(derived, self._prepared.trial, math.inf)

    def _find_left_out(self) -> set[int]:
        """Return the columns that are whole numbers, or come to depend on one or on a draw that is not normal."""
        layout, dtypes = self._prepared.schedule.layout, self._prepared.trial.dtypes
        columns = {column for column, dtype in enumerate(layout.column_dtypes(dtypes)) if dtype != FLOAT}
        if columns:
            name = layout.labels[min(columns)]
            self.omissions.append(f"The state {name!r} is a whole number, so a path has no slope in it.")
        n_known = -1
        while len(columns) > n_known:
            n_known = len(columns)
            for move in self.moves:
                rough = _rough_nodes(move.outputs, columns)
                columns.update(column for column, term in enumerate(move.outputs) if term in rough)
                if columns and not self.omissions:
                    name = "`initial`" if move.part.role == "start" else move.part.component.name
                    self.omissions.append(f"{name} makes a draw that is not a smooth function of normal ones.")
        return columns

    def _normal_draws(self, move: Trace) -> list[Node]:
        return [node for node in ancestry(move.outputs[column] for column in self.smooth_columns) if node.op is DRAW]

    def _expand_move(self, move: Trace, draws: list[Node]) -> tuple[Trace, int]:
        """Return the trace of a move's expansion, and its kind."""
        graph, d = move.graph, self._d
        variables = [graph.node(STATE, detail=column) for column in range(d + self.n_draws)]
        kept = [0.0 if column in self._left_out else term for column, term in enumerate(move.outputs)]
        ranges = self._ranges(move.checks, draws)
        terms = substitute(
            graph, [*kept, *(check.node for check in ranges)], dict(zip(draws, variables[d:], strict=False))
        )
        values, checked = terms[:d], terms[d:]
        slopes = slopes_of(graph, values, variables)
        outputs = [
            _guarded(graph, values[0], checked, ranges),
            *values[1:],
            *(slope for row in slopes for slope in row[:d]),
            *(slope for row in slopes for slope in row[d:]),
        ]
        self._has_fixed_noise.append([not any(map(is_per_particle, row[d:])) for row in slopes])
        kind = AFFINE_MOVE if are_affine(outputs[:d]) else NONLINEAR_MOVE
        return dataclasses.replace(move, outputs=outputs), kind

    def _expand_sensor(self, sensor: Component, x: States, inputs: Inputs, rng: Any) -> dict[str, Any]:
        conditional = evaluate(sensor, x, inputs)
        if (graph := graph_in(x)) is None:  # The tracer tries real arrays after a failure, to tell whose fault it is.
            return {}
        states = [graph.node(STATE, detail=column) for column in range(self._d)]
        if conditional.own_log_likelihood is None:
            factors = [(factor.log_likelihood(), is_log_concave(factor)) for factor in conditional.observed()]
        else:
            factors = [(conditional.own_log_likelihood, False)]
        log_density: Term = 0.0
        for density, is_concave in factors:
            term = per_particle(graph, total([density], len(x))).terms.item()
            if term in _rough_nodes([term], self._left_out):
                continue
            if is_per_particle(term) and all(entry == 0.0 for entry in gradient_and_hessian(graph, term, states)[1]):
                self.omissions.append(
                    f"A log-density of {sensor.name} has no curvature, as uniform and Laplace noise have none, so no "
                    "Gaussian can stand for it. Use StudentT noise for outliers."
                )
                continue
            log_density = graph.apply(np.add, log_density, term)
            self.is_log_concave &= is_concave or not is_per_particle(term)
        gradient, hessian = gradient_and_hessian(graph, log_density, states)
        ranges = self._ranges(graph.checks, [])
        terms = [_guarded(graph, log_density, [check.node for check in ranges], ranges), *gradient, *hessian]
        return {"expansion": Symbol(graph, pack(terms, (1, len(terms))), FLOAT, 0)}

    def _ranges(self, checks: Iterable[Check], draws: Sequence[Node]) -> list[Check]:
        """Return the checks that limit where the smooth states and some draws may lie."""

        def is_smooth(node: Node) -> bool:
            return node in draws if node.op is DRAW else not (node.op is STATE and node.detail in self._left_out)

        limits = (check for check in checks if check.node.per_particle and min(map(abs, check.rule[:2])) < _HUGE)
        return [check for check in limits if all(map(is_smooth, ancestry([check.node])))]


def _drawn_from_normals(part: Part) -> Part:
    return part if part.role == "reset" else dataclasses.replace(part, operation=_move_by_normals)


def _move_by_normals(transition: Component, x: States, inputs: Inputs, rng: Any) -> dict[str, Any]:
    return evaluate(transition, x, inputs, rng).map(from_normals).sample(rng)


def _rough_nodes(terms: Sequence[Term], columns: set[int]) -> set[Term]:
    """Return the nodes behind some terms that depend on some columns, or on a draw that is not normal."""
    rough: set[Term] = set()
    for node in ancestry(terms):
        is_source = (node.op is DRAW and node.detail[0] != "normal") or (node.op is STATE and node.detail in columns)
        if is_source or not rough.isdisjoint(node.args):
            rough.add(node)
    return rough


def _guarded(graph: Graph, value: Term, checked: Sequence[Term], checks: Sequence[Check]) -> Term:
    """Return a value, or NaN where one of the `checked` terms breaks the rule of its check."""
    at_most = functools.partial(graph.apply, np.less_equal)
    for term, check in zip(checked, checks, strict=True):
        if check.rule.low > -_HUGE:
            value = graph.apply(WHERE, at_most(float(check.rule.low), term), value, math.nan)
        if check.rule.high < _HUGE:
            value = graph.apply(WHERE, at_most(term, float(check.rule.high)), value, math.nan)
    return value
