"""Traces each part of a model, and makes sure that the graph says what the code does.

What a part reads from `step` is symbolic at first. If the code needs a real value (a branch, a dictionary key,
the math module), its steps are grouped by that value, and each group is traced on its own.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from smc.data.timeline import PEER, READING, Key, Steps
from smc.distributions.generator import LAWS, TracingGenerator, symbolic_source
from smc.errors import DataError, InvalidValueError, ModelError, in_library
from smc.ssm.blame import blame, located
from smc.ssm.laws import DENSITY
from smc.ssm.linear_gaussian import is_only_matrices
from smc.ssm.purity import snapshot
from smc.ssm.rehearsal import Rehearsal, cast, widen
from smc.ssm.schedule import Part
from smc.ssm.specification import private_copy
from smc.ssm.views import Step
from smc.tracing.checks import obeys, violation
from smc.tracing.evaluate import evaluate
from smc.tracing.graph import (
    PARAMETER,
    STATE,
    Check,
    Graph,
    Node,
    Term,
    UntraceableError,
    ancestry,
    identity,
    refusals_stand,
)
from smc.tracing.symbol import Symbol, pack, per_particle
from smc.tracing.ufuncs import EXACT_INTEGER, FLOAT, INT

_ROWS_AT_ONCE = 8192
_VERIFIED_GROUPS = 64
_TRIES = 10  # traces during which a global generator must move, for the part to be blamed


@dataclass(frozen=True)
class Trace:
    """The graph of a part at some of its steps. `outputs` holds a term for each column of its result."""

    part: Part
    graph: Graph
    outputs: list[Term]
    checks: list[Check]
    density: Term | None
    real: dict[Key, Any] = field(default_factory=dict)  # the values that the code was given, rather than symbols

    def reread(self) -> bool:
        """Take the inputs again from a timeline whose values have changed. Returns whether the graph still holds."""
        steps, inputs = self.part.steps, self.graph.inputs
        if self.real and not all(np.all(steps.values(key) == value) for key, value in self.real.items()):
            return False
        for key in inputs:
            if not callable(key[0]):
                inputs[key] = steps.values(key)
            elif key[1] == 0:
                table, groups = _tabulate(key[0], self.part)
                inputs.update({(key[0], k): entry for k, entry in enumerate(table.reshape(len(table), -1)[groups].T)})
        return True


class RowValues:
    """Terms of a trace that no particle enters. A call gives them, with shape (steps, terms), and checks them.

    Attributes
    ----------
    terms, order : list
        Those asked for, then those that are checked; and all the nodes that they are made from.
    bounds : array of shape (checks, 2)
    """

    def __init__(self, trace: Trace, terms: Sequence[Term]) -> None:
        self.trace, self._n_terms = trace, len(terms)
        self._checks = [check for check in trace.checks if not check.node.wide]
        self.terms = [*terms, *(check.node for check in self._checks)]
        self.order = ancestry(self.terms)
        self.bounds = np.array([check.rule[:2] for check in self._checks], float).reshape(-1, 2)

    def __call__(self) -> np.ndarray:
        part, graph = self.trace.part, self.trace.graph
        steps, table = part.steps, np.empty((len(part.steps), self._n_terms))
        graph.inputs.update({key: steps.values(key) for key in graph.inputs if key[0] == PARAMETER})
        for start in range(0, len(steps) if self.terms else 0, _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            block = np.empty((len(self.terms), len(table[rows])))
            for place, value in enumerate(evaluate(graph, self.terms, rows, order=self.order)):
                block[place] = value
            table[rows], checked = block[: self._n_terms].T, block[self._n_terms :].T
            if self._checks and not (fine := (checked >= self.bounds[:, 0]) & (checked <= self.bounds[:, 1])).all():
                place, row = np.argwhere(~fine.T)[0]
                message = violation(self._checks[place].subject, self._checks[place].rule, checked[row, place])
                raise InvalidValueError(located(part.component, steps.label(start + row), message))
        return table


def trace_parts(parts: Sequence[Part], rehearsal: Rehearsal, most_groups: float) -> list[Trace]:
    """Traces that cover every call of some parts. Raises `UntraceableError` with the operation and the user's line."""
    while True:
        dtypes = dict(rehearsal.dtypes)
        traces = [trace for part in parts for trace in _trace_part(part, rehearsal, most_groups)]
        if dtypes == rehearsal.dtypes:
            return traces


def _trace_part(part: Part, rehearsal: Rehearsal, most_groups: float, tries: int = _TRIES) -> list[Trace]:
    component = private_copy(part.component)
    name = type(component[0] if isinstance(component, tuple) else component).__name__
    only_matrices = is_only_matrices(component)
    trusted, before = part.derived or only_matrices, None if only_matrices else snapshot(component)
    real: set[Key] = set()
    reason = ""
    while True:
        firsts, groups = part.steps.groups(real)
        if len(firsts) > most_groups:
            raise UntraceableError(reason)
        traces: list[Trace] = []
        order = np.argsort(groups, kind="stable")
        for members in np.split(order, np.cumsum(np.bincount(groups))[:-1]) if real else [order]:
            tracer = _Tracer(
                dataclasses.replace(part, component=component, steps=part.steps.take(members)), rehearsal, real
            )
            try:
                traces.append(tracer.trace(verify=len(traces) < _VERIFIED_GROUPS and not trusted))
            except (DataError, ModelError):
                raise
            except Exception as error:  # code may fail on symbols in any way; real arrays decide if it is at fault
                reason = f"{name}: {_explain(error)}"
                needs = tracer.needs(error)
                if not needs:
                    with contextlib.suppress(InvalidValueError):  # a plain bug fails on real arrays too
                        tracer.part.run(0, rehearsal.states, np.random.default_rng(0))
                    raise UntraceableError(reason) from error
                real |= needs
                break
        else:
            if before is not None and (after := snapshot(component)) != before:
                if tries > 1 and after[0] == before[0]:  # another thread may have drawn, as a Dask worker's do
                    return _trace_part(part, rehearsal, most_groups, tries - 1)
                raise UntraceableError(f"{name}: it changes its own attributes, or draws from a global generator")
            return traces


def _explain(error: Exception) -> str:
    what = str(error) if isinstance(error, UntraceableError) else f"{type(error).__name__}: {error}"
    frames = [
        (frame.f_code.co_filename, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not in_library(frame)
        and not frame.f_globals.get("__name__", "").startswith(("numpy", "scipy", "contextlib"))
    ]
    return "{}, at {}, line {}".format(what, *frames[-1]) if frames else what


class _Tracer:
    """Traces a part at one group of its steps, all of which agree on the `real` keys."""

    def __init__(self, part: Part, rehearsal: Rehearsal, real: set[Key]) -> None:
        self.part, self.layout, self.rehearsal, self.real = part, part.layout, rehearsal, real
        self.graph = Graph()
        self._symbolic: set[Key] = set()
        self._given: dict[Key, Any] = {}
        self._tabulated: dict[Any, Any] = {}

    def trace(self, verify: bool) -> Trace:
        with blame(self.part.component, lambda: self.part.steps.label(0)):
            n, other = self.rehearsal.counts
            again = self._record(other) if verify else None
            trace = self._record(n)
            if again is not None:
                if [*map(identity, _results(again))] != [*map(identity, _results(trace))]:
                    raise UntraceableError("it draws its own random numbers, or depends on the number of particles")
                for member in self._telling_steps():
                    self._compare_with_real_arrays(trace, member)
            return trace

    def needs(self, error: Exception) -> set[Key]:
        """The keys whose real values might get the trace past an error."""
        named = self._symbolic & error.needs if isinstance(error, UntraceableError) else set()
        if any(key[0] == PARAMETER for key in named):  # a trace must hold for all their values
            return set()
        return named or {key for key in self._symbolic if key[0] != PARAMETER}

    def _record(self, n: int) -> Trace:
        graph = self.graph
        graph.begin(n)
        symbols = {}
        for name, span in self.layout.columns.items():
            terms = pack([graph.node(STATE, detail=column) for column in span], (1, *self.layout.shapes[name]))
            symbols[name] = Symbol(graph, terms, self.rehearsal.dtypes[name], 0)
        step, rng = Step(self._read, self._apply), TracingGenerator(symbolic_source(graph))
        with refusals_stand():
            result = self.part.call(symbols, step, rng)
        if self.part.moves:
            widen(self.rehearsal.dtypes, result)
        density = per_particle(graph, result.pop(DENSITY)).terms.item() if DENSITY in result else None
        outputs = [term for value in result.values() for term in per_particle(graph, value).terms.flat]
        return Trace(self.part, graph, outputs, list(graph.checks), density, self._given)

    def _read(self, key: Key) -> Any:
        if key in self.real:
            return self._given.setdefault(key, self.part.steps.values(key, 0))
        self._symbolic.add(key)
        values = self.part.steps.values(key)
        if values.dtype == object or (values.dtype == INT and not obeys(values, EXACT_INTEGER).all()):
            raise UntraceableError(f"step[{key[1]!r}], with many distinct values that floats cannot hold", [key])
        return Symbol(self.graph, pack([self.graph.input(key, values)], ()), values.dtype, None)

    def _apply(self, function: Callable[[Step], np.ndarray]) -> Any:
        if function not in self._tabulated:
            table, groups = _tabulate(function, self.part)
            folds = not self.part.steps.timeline.reusable
            terms = [
                float(entry[0])
                if folds and np.all(entry == entry[0])
                else self.graph.input((function, k), entry[groups])
                for k, entry in enumerate(table.reshape(len(table), -1).T)
            ]
            symbol = Symbol(self.graph, pack(terms, table.shape[1:]), FLOAT, None)
            self._tabulated[function] = table[0] if Node not in map(type, terms) else symbol
        return self._tabulated[function]

    def _telling_steps(self) -> list[int]:
        """Where the values read are largest: a control that starts at zero would hide its own misuse."""
        keys = [key for key in self._symbolic if not _is_reading(key) and key[0] != PARAMETER]
        keys = keys or sorted(self._symbolic, key=repr)[-1:]
        return sorted({int(np.argmax(np.fmax(np.abs(self.graph.inputs[key]), 0))) for key in keys}) or [0]

    def _compare_with_real_arrays(self, trace: Trace, member: int) -> None:
        """Run the graph and the code at one step, on the same particles and the same draws."""
        n, rng = self.graph.n_particles, np.random.default_rng(0)
        states = cast(self.rehearsal.states, self.rehearsal.dtypes)
        table = np.empty((len(self.layout.labels), n))
        self.layout.pack(states, table)

        def leaf(node: Node, *parameters: Any) -> np.ndarray:
            if node.op is STATE:
                return table[node.detail]
            with contextlib.suppress(ValueError):  # the code will refuse these parameters too
                return LAWS[node.detail[0]](rng, n, *parameters).astype(float)
            return np.zeros(n)

        values = evaluate(self.graph, [*_results(trace), *self.graph.draws], slice(member, member + 1), leaf)
        replay = functools.partial(_replay, iter(values[len(_results(trace)) :]))
        with contextlib.suppress(InvalidValueError):  # left for the run, as in the rehearsal
            result = self.part.run(member, states, TracingGenerator(replay))
            columns = [column for value in result.values() for column in np.reshape(value, (n, -1)).T]
            if not all(map(_close, columns, values)):
                raise UntraceableError("it gives other values on symbols than on real arrays")


def _is_reading(key: Key) -> bool:
    return _is_reading(key[1][1]) if key[0] == PEER else key[0] == READING


def _results(trace: Trace) -> list[Term]:
    return trace.outputs if trace.density is None else [*trace.outputs, trace.density]


def _replay(draws: Iterator[np.ndarray], law: str, shape: tuple[int, ...], dtype: np.dtype, *_: Any) -> np.ndarray:
    columns = [next(draws) for _ in np.ndindex(shape[1:])]
    return np.stack(columns, axis=-1).reshape(shape).astype(dtype)


def _close(real: np.ndarray, traced: Any) -> bool:
    """Equal but for rounding, which is judged against the spread and the size of the values."""
    finite = real[np.isfinite(real)].astype(float)
    slack = 1e-6 * np.ptp(finite) + 1e-9 * np.abs(finite).max() if len(finite) else 0.0
    return bool(np.all(np.isclose(real, traced, rtol=0, atol=slack, equal_nan=True)))


def _tabulate(function: Callable[[Step], np.ndarray], part: Part) -> tuple[np.ndarray, np.ndarray]:
    """A function's result for each distinct combination of the values that it reads, and each step's place there."""
    steps: Steps = part.steps
    known: set[Key] = set()
    read: set[Key] = set()
    member = 0

    def value(key: Key) -> Any:
        read.add(key)
        return steps.values(key, member)

    with blame(part.component, lambda: steps.label(member)):
        if len(steps) == 1:
            return np.array([function(Step(value))], dtype=float), np.zeros(1, np.int64)
        while True:
            firsts, groups = steps.groups(known)
            results = []
            for member in firsts:  # noqa: B007 (`value` reads it)
                results.append(function(Step(value)))
                if read != known:
                    known |= read
                    break
            else:
                return np.array(results, dtype=float), groups
