"""Traces each part of a model.

What a part reads from `step` is symbolic at first. If the code needs a real value (a branch, a dictionary key,
the math module), its steps are grouped by that value, and each group is traced on its own.
"""

from __future__ import annotations

import contextlib
import dataclasses
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from smc.distributions.generator import TracingGenerator, symbolic_source
from smc.errors import DataError, InvalidValueError, ModelError, in_library
from smc.garbage import without_collection
from smc.schedule.steps import NOW, Key
from smc.ssm.contents import Contents, change, contents
from smc.ssm.dry_run import DryRun, cast, widen
from smc.ssm.error_context import ErrorContext
from smc.ssm.evaluation import Table
from smc.ssm.generators import global_generators
from smc.ssm.inputs import Inputs
from smc.ssm.linear_gaussian import WholeMatrix, is_only_matrices
from smc.ssm.operations import DENSITY
from smc.ssm.outer_state import undoing_writes
from smc.ssm.parts import Part
from smc.ssm.traces import Tabulated, Trace
from smc.ssm.variables import maker_of_unseeded_generator
from smc.ssm.verification import Verifier
from smc.tracing.checks import obeys
from smc.tracing.graph import (
    PARAMETER,
    STATE,
    Graph,
    Node,
    StepMatrices,
    UntraceableError,
    identity,
    reraising_untraceable,
)
from smc.tracing.matrices import Matrix
from smc.tracing.symbol import Symbol, pack, per_particle
from smc.tracing.ufuncs import EXACT_INTEGER, FLOAT, INT

_COMPARED_GROUPS = 64
_TRIES = 10  # A part is refused only if a global generator moves during this many of its traces in a row.


class _WiderTypesError(Exception):
    """A trace has shown that a state is a float, so the traces must be made again."""


@without_collection()
def trace_parts(parts: Sequence[Part], trial: DryRun, most_groups: float) -> list[Trace]:
    """Return traces that cover every call of some parts. `UntraceableError` names the operation and the user's line."""
    while True:
        try:
            traces, has_drawn = _watching_global_generators(parts, trial, most_groups)
            if has_drawn:
                return [trace for part in parts for trace in _trace_suspect(part, trial, most_groups)]
            return traces
        except _WiderTypesError:
            continue


def _watching_global_generators(parts: Sequence[Part], trial: DryRun, most_groups: float) -> tuple[list[Trace], bool]:
    """Return the traces, and whether a global generator has moved meanwhile."""
    runs_users_code = not all(is_only_matrices(definition) for part in parts for definition in part.definitions)
    before = runs_users_code and global_generators()
    traces = [trace for part in parts for trace in _trace_part(part, trial, most_groups)]
    return traces, runs_users_code and global_generators() != before


def _trace_suspect(part: Part, trial: DryRun, most_groups: float) -> list[Trace]:
    """Trace a part again, and refuse it if a global generator moves each time.

    Once would not prove it, since another thread may draw too, as a Dask worker's do.
    """
    for _ in range(_TRIES):
        traces, has_drawn = _watching_global_generators([part], trial, most_groups)
        if not has_drawn:
            return traces
    raise _stateful(part, "draws from a global generator")


def _trace_part(part: Part, trial: DryRun, most_groups: float) -> list[Trace]:
    """Trace a copy of a part, and refuse the part if tracing changes the copy. A graph cannot repeat such a change."""
    if all(map(is_only_matrices, part.definitions)):
        return _trace_groups(part, trial, most_groups, compares=False)
    # Two traces would differ if such draws entered every call, but not if they only decide a rare event.
    if maker := maker_of_unseeded_generator(part.definitions):
        raise _stateful(part, f"draws its own random numbers, from a generator that {maker.__name__} makes")
    copied = part.copy()
    before = _contents(copied)
    try:
        traces = _trace_groups(copied, trial, most_groups, compares=not part.derived)
    except UntraceableError as error:
        if (refusal := _refusal_of_state(copied, before, _contents(copied))) is None:
            raise
        raise refusal from error
    if (refusal := _refusal_of_state(copied, before, _contents(copied))) is not None:
        raise refusal
    return traces


def _contents(part: Part) -> list[Contents]:
    return [contents(definition, whole=True) for definition in part.definitions]


def _refusal_of_state(part: Part, before: list[Contents], after: list[Contents]) -> UntraceableError | None:
    how = next(filter(None, map(change, before, after)), None)
    if how is None:
        return None
    return _stateful(part, f"keeps state between calls, or a cache, in its own attributes: it {how}")


def _stateful(part: Part, how: str) -> UntraceableError:
    return UntraceableError(f"{part.components[0].name}: it {how}")


def _trace_groups(part: Part, trial: DryRun, most_groups: float, compares: bool) -> list[Trace]:
    """Return a trace for each group of steps, and split the groups further whenever the code needs a real value."""
    # A derived part is not compared with real arrays, so it starts with the real values that the model's parts needed.
    real = part.steps.real_keys() if part.derived else set()
    reason = f"{part.components[0].name}: it needs too many real values"
    while True:
        firsts, groups = part.steps.groups(real)
        if len(firsts) > most_groups:
            raise UntraceableError(reason)
        traces: list[Trace] = []
        grown: list[str] = []
        order = np.argsort(groups, kind="stable")
        members_by_group = np.split(order, np.cumsum(np.bincount(groups))[:-1]) if real else [order]
        for members in members_by_group:
            tracer = _Tracer(dataclasses.replace(part, steps=part.steps.take(members)), trial, real)
            try:
                traces.append(tracer.trace(compares and len(traces) < _COMPARED_GROUPS))
            except (DataError, ModelError, _WiderTypesError):
                raise
            except Exception as error:  # code may fail on symbols in any way; real arrays decide if it is at fault
                reason = f"{part.components[0].name}: {_explain(error)}"
                needs = tracer.needs(error)
                if not needs:
                    trial.results(tracer.part)  # a plain bug fails on real arrays too
                    raise UntraceableError(reason) from error
                real |= needs
                break
            grown += tracer.grown
        else:
            if grown and _keeps_history(part, trial, firsts, real):
                raise _stateful(part, f"keeps state between calls: it adds to the variable {grown[0]!r}")
            if not part.derived:
                for key in real:
                    part.steps.keep_real(key)
            return traces


def _keeps_history(part: Part, trial: DryRun, members: np.ndarray, real: set[Key]) -> bool:
    """Return whether what calls add to an outer dictionary changes the results of later ones. A cache's does not."""
    if part.steps.timeline.reusable:  # A live filter has no earlier steps to try, but a cache by time would never hit.
        return NOW in real
    alone = [trial.call(part, member) for member in members]
    states = cast(trial.states, trial.dtypes)
    with undoing_writes(part.outer_states):
        for member, expected in zip(members, alone, strict=True):
            with contextlib.suppress(InvalidValueError):
                found = part.copy().run(member, states, np.random.default_rng(0))
                if expected is None or not all(np.array_equal(found[name], expected[name]) for name in found):
                    return True
    return False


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

    def __init__(self, part: Part, trial: DryRun, real: set[Key]) -> None:
        self.part = part
        self.grown: list[str] = []  # the outer dictionaries to which the code has added entries
        self._trial = trial
        self._real = real
        self._graph = Graph(part.keeps_matrices)
        self._reads: set[Key] = set()
        self._symbolic: set[Key] = set()
        self._given: dict[Key, Any] = {}
        self._tables: dict[Tabulated, Table] = {}
        self._tabulated: dict[Tabulated, Any] = {}

    def trace(self, compares: bool) -> Trace:
        """Return the checked trace. If `compares`, check it against a second trace and against real arrays too."""
        with (
            ErrorContext(self.part.definitions, lambda: self.part.steps.label(0)),
            undoing_writes(self.part.outer_states),
        ):
            n_particles, other_count = self._trial.counts
            again = self._record_stateless(other_count, may_write_scratch=True) if compares else None
            trace = self._record_stateless(n_particles, may_write_scratch=not compares)
            if again is not None and [*map(identity, again.results)] != [*map(identity, trace.results)]:
                raise UntraceableError(
                    "it draws its own random numbers, remembers its last call, depends on the number of particles, or "
                    "makes a new function for step.evaluate in each call"
                )
            if self.part.derived or self.part.role == "reset":
                return trace
            verifier = Verifier(trace, self._trial, self._reads, compares)
            verifier.check()
            needs_rechecks = self.part.steps.timeline.reusable and verifier.needs_rechecks
            return dataclasses.replace(trace, recheck=verifier.recheck) if needs_rechecks else trace

    def needs(self, error: Exception) -> set[Key]:
        """Return the keys whose real values might get the trace past an error."""
        named = self._symbolic & error.needs if isinstance(error, UntraceableError) else set()
        if any(key[0] == PARAMETER for key in named):  # a trace must hold for all their values
            return set()
        return named or {key for key in self._symbolic if key[0] != PARAMETER}

    def _record_stateless(self, n_particles: int, may_write_scratch: bool) -> Trace:
        """Refuse a call that changes an outer variable. Scratch work changes it only in the first of two like calls."""
        before = [state.now() for state in self.part.outer_states]
        trace = self._record(n_particles)
        for state in before:
            if (names := state.changed_names()) and not (may_write_scratch and state.is_written_alike):
                raise UntraceableError(f"it keeps state between calls: it changes the variable {names[0]!r}")
            self.grown += state.grown_names()
        return trace

    def _record(self, n_particles: int) -> Trace:
        part = self.part
        graph = self._graph
        dtypes = self._trial.dtypes
        graph.begin(n_particles)
        symbols = {}
        for name, span in part.layout.columns.items():
            terms = pack([graph.node(STATE, detail=column) for column in span], (1, *part.layout.shapes[name]))
            symbols[name] = Symbol(graph, terms, dtypes[name], 0)
        floats = [len(component.behaviour.floats) for component in part.components]
        with reraising_untraceable():
            inputs = Inputs(part.steps, None, self._read, self._tabulate)
            result = part.call(symbols, inputs, TracingGenerator(symbolic_source(graph)))
        has_widened = part.moves and widen(dtypes, result)
        if has_widened or floats != [len(component.behaviour.floats) for component in part.components]:
            raise _WiderTypesError
        density = per_particle(graph, result.pop(DENSITY)).terms.item() if DENSITY in result else None
        outputs = [term for value in result.values() for term in per_particle(graph, value).terms.flat]
        return Trace(part, graph, outputs, list(graph.checks), density, self._given, self._tables)

    def _read(self, key: Key) -> Any:
        self._reads.add(key)
        if key in self._real:
            return self._given.setdefault(key, self.part.steps.values(key, 0))
        self._symbolic.add(key)
        values = self.part.steps.values(key)
        if values.dtype == object or (values.dtype == INT and not obeys(values, EXACT_INTEGER).all()):
            raise UntraceableError(f"step[{key[1]!r}], with many distinct values that floats cannot hold", [key])
        return Symbol(self._graph, pack([self._graph.input(key, values)], ()), values.dtype, None)

    def _tabulate(self, function: Callable[..., Any], place: int | None) -> Any:
        key = Tabulated(function, place)
        if key not in self._tabulated:
            values, _, groups = self._tables[key] = key.table(self.part)
            if isinstance(function, WholeMatrix):
                self._graph.matrices[key] = StepMatrices(values, groups)
                return Matrix(key)
            folds = not self.part.steps.timeline.reusable
            terms = [
                float(entry[0]) if folds and np.all(entry == entry[0]) else self._graph.input((key, k), entry[groups])
                for k, entry in enumerate(values.reshape(len(values), -1).T)
            ]
            symbol = Symbol(self._graph, pack(terms, values.shape[1:]), FLOAT, None)
            self._tabulated[key] = values[0] if Node not in map(type, terms) else symbol
        return self._tabulated[key].copy()
