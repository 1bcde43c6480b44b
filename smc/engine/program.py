"""Joins a model's tapes, and the values that each call of them needs, into the arrays that the loop reads."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass, field

import numpy as np

from smc.engine import jobs
from smc.engine.opcodes import COSTS, WIDTH
from smc.engine.rows import RowTape
from smc.engine.tape import Tape, lower
from smc.errors import InvalidValueError
from smc.ssm.error_context import located
from smc.ssm.schedule import Schedule
from smc.ssm.traces import RowValues, Trace
from smc.tracing.checks import violation


@dataclass(frozen=True)
class Program:
    """The calls of stage s are ``calls[first_call[s]:first_call[s + 1]]``. With none, the loop only gathers."""

    first_call: np.ndarray
    n_columns: int
    n_registers: int
    costs: np.ndarray  # rough nanoseconds for a particle, of all the calls before each stage
    calls: np.ndarray = field(default_factory=lambda: np.zeros((0, 4), np.int64))
    instructions: np.ndarray = field(default_factory=lambda: np.zeros((0, WIDTH), np.int64))
    constants: np.ndarray = field(default_factory=lambda: np.zeros(0))
    values: np.ndarray = field(default_factory=lambda: np.zeros(0))
    sources: dict[int, tuple[Trace, Tape, RowValues]] = field(default_factory=dict)  # by each tape's first instruction

    def refresh(self) -> bool:
        """Take in the new values of a reusable timeline. Returns whether the tapes still hold."""
        for (trace, _, _), row_tape in zip(self.sources.values(), self._row_tapes, strict=True):
            if not trace.reread():
                return False
            row_tape.take_inputs()
            row_tape()
        return True

    def take_parameters(self) -> None:
        """Take in the timeline's new parameters, which no trace may have needed as real values."""
        for row_tape in self._row_tapes:
            row_tape()

    @functools.cached_property
    def _row_tapes(self) -> list[RowTape]:
        tapes, first = [], 0
        for trace, tape, row_values in self.sources.values():
            shape = len(trace.part.steps), len(tape.row_terms)
            tapes.append(RowTape(row_values, self.values[first : (first := first + math.prod(shape))].reshape(shape)))
        return tapes

    def failure(self, faults: np.ndarray, row: int, n_particles: int | None) -> InvalidValueError:
        """The error for the earliest check that stopped any block."""
        stopped = faults[faults[:, jobs.COUNT] > 0]
        call, place, _, example = stopped[np.lexsort((stopped[:, jobs.PLACE], stopped[:, jobs.CALL]))[0]]
        count = stopped[(stopped[:, jobs.CALL] == call) & (stopped[:, jobs.PLACE] == place), jobs.COUNT].sum()
        trace, tape, _ = self.sources[self.calls[int(call), jobs.TAPE]]
        check = tape.checks[int(place)]
        message = violation(check.subject, check.rule, example, int(count), n_particles or 1)
        return InvalidValueError(located(trace.part.definitions, trace.part.steps.timeline.label(row), message))


def link(schedule: Schedule, traces: list[Trace], n_columns: int) -> Program:
    """Raises `UntraceableError` if any trace cannot be put on a tape."""
    order, first_call = schedule.sequence([trace.part for trace in traces])
    if not traces:
        return Program(first_call, n_columns, n_columns + 1, np.zeros(len(first_call)))
    tapes = [lower(trace.graph, trace.outputs, trace.density, trace.checks, n_columns) for trace in traces]
    makers = [RowValues(trace, tape.row_terms) for trace, tape in zip(traces, tapes, strict=True)]
    tables = [row_values() for row_values in makers]
    calls, sources, costs = [], {}, []
    n_instructions = n_constants = n_values = 0
    for trace, tape, row_values, table in zip(traces, tapes, makers, tables, strict=True):
        calls.append(own := np.empty((len(table), 4), np.int64))
        own[:, jobs.TAPE], own[:, jobs.CONSTANTS] = n_instructions, n_constants
        own[:, jobs.VALUES], own[:, jobs.SUB_STEP] = (
            n_values + table.shape[1] * np.arange(len(table)),
            trace.part.steps.places,
        )
        sources[n_instructions] = trace, tape, row_values
        n_instructions += len(tape.instructions)
        n_constants += len(tape.constants)
        n_values += table.size
        costs.append(np.full(len(table), COSTS[tape.instructions[:, 0]].sum()))
    return Program(
        first_call,
        n_columns,
        max(tape.n_registers for tape in tapes),
        np.cumsum(np.append(0.0, np.concatenate(costs)[order]))[first_call],
        np.concatenate(calls).take(order, axis=0),
        np.concatenate([tape.instructions for tape in tapes]),
        np.concatenate([tape.constants for tape in tapes]),
        np.concatenate([table.ravel() for table in tables]),
        sources,
    )
