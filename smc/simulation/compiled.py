"""Simulates a long path of a model with Gaussian noise in compiled code.

The noise is drawn beforehand, in the order in which the model's own calls would draw it. So a seed gives the same path
either way, but for rounding, which only a chaotic model magnifies.
"""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np

from smc.distributions.generator import TracingGenerator
from smc.engine.calling import Caller, run_calls_on_one_point
from smc.engine.compiled_backend import CompiledBackend
from smc.engine.feynman_kac import FeynmanKac
from smc.errors import ModelError
from smc.memory import require_memory
from smc.ssm.drawing import with_drawn_readings
from smc.ssm.dry_run import Arrays, DryRun
from smc.ssm.outer_state import undoing_writes
from smc.ssm.schedule import Schedule
from smc.ssm.tracer import trace_parts
from smc.ssm.traces import SHARED, Trace
from smc.tracing.derivatives import substitute
from smc.tracing.graph import Node, UntraceableError
from smc.tracing.ufuncs import FLOAT

_FEWEST_CALLS = 5_000  # Fewer are made in less time than it takes to load the kernels.
_MOST_TAPES = 64
_BYTES_FOR_A_CALL = 200
N_PARTICLES = 2  # The path is the first one's. A second keeps `squeeze` and the like from dropping the axis.


class Path(NamedTuple):
    """The states, with shape (columns, rows), and the readings in each observed column."""

    states: np.ndarray
    readings: dict[Any, Any]


def try_compiled(schedule: Schedule, trial: DryRun, start: Arrays, rng: np.random.Generator) -> Path | None:
    """Return the path of the first particle of `start`, or else None, with the generator as it was.

    Any fault of the model gives None too, so that its own calls report it.
    """
    n_calls = sum(len(part.steps) for part in schedule.parts)
    n_values = len(schedule.layout.labels) + len(schedule.model.columns)
    if n_calls < _FEWEST_CALLS:
        return None
    size = n_calls * (_BYTES_FOR_A_CALL + 8 * (N_PARTICLES + 4) * n_values)
    require_memory(size, f"Simulating {n_calls:,} moves and readings", "Use fewer rows at a time, or raise max_dt.")
    own_rng = copy.deepcopy(rng)
    with contextlib.suppress(UntraceableError, ModelError):
        path = _compiled(schedule, trial, start, own_rng)
        rng.bit_generator.state = own_rng.bit_generator.state
        return path
    return None


def _compiled(schedule: Schedule, trial: DryRun, start: Arrays, rng: np.random.Generator) -> Path:
    sensors = [part for part in schedule.parts if not part.moves]
    drawn = (trial.call(part, 0) for part in sensors)
    if not all(own is not None and {value.dtype for value in own.values()} == {FLOAT} for own in drawn):
        raise UntraceableError("readings that are not floats")
    trace_parts(sensors, trial, _MOST_TAPES)  # This compares them with real arrays, as a derived part needs.
    moves = trace_parts([part for part in schedule.parts if part.moves], trial, _MOST_TAPES)
    reading_parts, layout, columns = with_drawn_readings(schedule)
    trial = trial.extended(layout)
    traces = [*moves, *trace_parts(reading_parts, trial, _MOST_TAPES)]
    revised = schedule.revise([trace.part for trace in traces], layout)
    traces = _with_noise(revised, traces, trial, rng)

    caller = Caller(CompiledBackend.of(FeynmanKac(revised), trial.dtypes, traces, len(layout.labels)))
    values = np.zeros((len(caller.owners) + 1, len(layout.labels)))
    layout.pack({name: own[:1] for name, own in start.items()}, values[0, :, None])
    run_calls_on_one_point(caller.arguments, 0, values)
    if (error := caller.failure(0)) is not None:
        raise error
    table, n_states = values[caller.first_call[1:]].T, len(schedule.layout.labels)
    return Path(table[:n_states], dict(zip(columns, table[n_states:], strict=True)))


def _with_noise(schedule: Schedule, traces: list[Trace], trial: DryRun, rng: np.random.Generator) -> list[Trace]:
    """Return the traces with an input in the place of each draw."""
    places = [_places_of_draws(trace, trial) for trace in traces]
    owners, _, _ = schedule.calls()
    ends = np.cumsum(np.array([N_PARTICLES * len(own) for own in places])[owners])
    noise = rng.standard_normal(ends[-1])
    revised = []
    for owner, (trace, own) in enumerate(zip(traces, places, strict=True)):
        graph, firsts = trace.graph, ends[owners == owner] - N_PARTICLES * len(own)
        inputs = {draw: graph.input((SHARED, k), noise[firsts + own[k]]) for k, draw in enumerate(graph.draws)}
        terms = substitute(graph, [*trace.outputs, *(check.node for check in trace.checks)], inputs)
        pairs = zip(trace.checks, terms[len(trace.outputs) :], strict=True)
        checks = [check._replace(node=term) for check, term in pairs if isinstance(term, Node)]
        revised.append(dataclasses.replace(trace, outputs=terms[: len(trace.outputs)], checks=checks))
    return revised


def _places_of_draws(trace: Trace, trial: DryRun) -> list[int]:
    """Return where the first particle's draws lie among all those that a call on `N_PARTICLES` makes."""
    places: list[int] = []
    real, replayed = np.random.default_rng(0), np.random.default_rng(0)

    def source(family: str, shape: tuple[int, ...], *_: Any) -> np.ndarray:
        if family != "normal":
            raise UntraceableError("a draw that is not normal")
        places.extend(range(N_PARTICLES * len(places), N_PARTICLES * len(places) + math.prod(shape[1:])))
        return replayed.standard_normal(shape)

    with undoing_writes(trace.part.outer_states):
        expected, found = (trace.part.copy().run(0, trial.states, rng) for rng in (real, TracingGenerator(source)))
    is_alike = all(np.allclose(found[name], values, rtol=1e-12, atol=0) for name, values in expected.items())
    if not is_alike or real.random() != replayed.random() or len(places) != len(trace.graph.draws):
        raise UntraceableError("a draw that NumPy makes in another way")
    return places
