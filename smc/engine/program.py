"""A model's compiled code, and the table of calls that applies it to some data."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from smc.engine import jobs
from smc.engine.opcodes import COSTS, WIDTH
from smc.engine.rows import RowTape
from smc.engine.tape import Tape, lower
from smc.errors import InvalidValueError
from smc.ssm.error_context import located
from smc.ssm.schedule import Schedule
from smc.ssm.traces import RowValues, Trace
from smc.tracing.checks import out_of_range, violation


@dataclass(frozen=True)
class Program:
    """Some tapes, laid end to end. It is immutable, and holds no data.

    Each tape has input slots, its `row_terms`. Readings, covariates, gaps and parameters reach it only through those.

    Attributes
    ----------
    first_instructions, first_constants : array
        Where each tape begins in `instructions` and in `constants`.
    n_columns : int
        How many columns each particle has.
    """

    tapes: tuple[Tape, ...]
    instructions: np.ndarray
    constants: np.ndarray
    first_instructions: np.ndarray
    first_constants: np.ndarray
    n_columns: int

    @classmethod
    def of(cls, traces: Sequence[Trace], n_columns: int) -> Program:
        """Lower some traces. Raises `UntraceableError` if any of them cannot be put on a tape."""
        tapes = [lower(trace.graph, trace.outputs, trace.density, trace.checks, n_columns) for trace in traces]
        return cls.of_tapes(tapes, n_columns)

    @classmethod
    def of_tapes(cls, tapes: Sequence[Tape], n_columns: int) -> Program:
        return cls(
            tuple(tapes),
            instructions=np.concatenate([np.zeros((0, WIDTH), np.int64), *(tape.instructions for tape in tapes)]),
            constants=np.concatenate([np.zeros(0), *(tape.constants for tape in tapes)]),
            first_instructions=np.cumsum([0, *(len(tape.instructions) for tape in tapes)]),
            first_constants=np.cumsum([0, *(len(tape.constants) for tape in tapes)]),
            n_columns=n_columns,
        )

    @property
    def n_registers(self) -> int:
        return max((tape.n_registers for tape in self.tapes), default=self.n_columns + 1)


class CallTable:
    """The calls of a program's tapes on one timeline, in order, with the inputs of each.

    Attributes
    ----------
    calls : array of shape (calls, 6)
        For each call, where its instructions, constants and inputs begin; its sub-step; its slot's first register;
        and how many times it is made.
    n_registers : int
        Those of the program, and then those of the slots.
    first_call : array
        The calls of stage s are ``calls[first_call[s]:first_call[s + 1]]``.
    inputs : array
    costs : array
        The rough nanoseconds that all the calls before each stage take for one particle.
    """

    def __init__(self, program: Program, schedule: Schedule, traces: Sequence[Trace]) -> None:
        self.program = program
        self.traces = traces
        self._row_values = [RowValues(trace, tape.row_terms) for trace, tape in zip(traces, program.tapes, strict=True)]
        tables = [row_values() for row_values in self._row_values]
        self.inputs = np.concatenate([np.zeros(0), *(table.ravel() for table in tables)])
        self._shapes = [table.shape for table in tables]

        calls, costs, first_input = [np.zeros((0, jobs.CALL_WIDTH), np.int64)], [np.zeros(0)], 0
        for place, (trace, table) in enumerate(zip(traces, tables, strict=True)):
            n_steps, n_inputs = table.shape
            steps = trace.part.steps
            own = np.zeros((n_steps, jobs.CALL_WIDTH), np.int64)
            own[:, jobs.TAPE] = program.first_instructions[place]
            own[:, jobs.CONSTANTS] = program.first_constants[place]
            own[:, jobs.VALUES] = first_input + n_inputs * np.arange(n_steps)
            own[:, jobs.SUB_STEP] = steps.called_places
            own[:, jobs.REPEATS] = steps.repeats
            if steps.replay is not None:
                slots = steps.replay.slots
                own[:, jobs.SLOT] = np.where(slots < 0, 0, program.n_registers + slots * schedule.n_window)
            calls.append(own)
            costs.append(own[:, jobs.REPEATS] * COSTS[program.tapes[place].instructions[:, 0]].sum())
            first_input += table.size
        order, self.first_call = schedule.sequence([trace.part for trace in traces])
        self.calls = np.concatenate(calls).take(order, axis=0)
        self.n_registers = max(program.n_registers, int(self.calls[:, jobs.SLOT].max(initial=0)) + schedule.n_window)
        self.costs = np.cumsum(np.append(0.0, np.concatenate(costs)[order]))[self.first_call]

    def take_rows(self) -> bool:
        """Take in the new rows of a reusable timeline. Returns whether the program still holds for them."""
        if not all(map(Trace.reread, self.traces)):
            return False
        self.take_inputs()
        return True

    def take_parameters(self) -> None:
        """Take in the timeline's new parameters."""
        for row_tape in self._row_tapes:
            row_tape()

    def take_inputs(self) -> None:
        """Take in the timeline's new parameters, and whatever has been written into the graphs' inputs."""
        for row_tape in self._row_tapes:
            if not row_tape.is_constant:
                row_tape.take_inputs()
                row_tape()

    def failure(self, faults: np.ndarray, row: int, n_particles: int = 1) -> InvalidValueError:
        """Return the error for the earliest check that stopped any block of particles."""
        stopped = faults[faults[:, jobs.COUNT] > 0]
        call, place, _, example = stopped[np.lexsort((stopped[:, jobs.PLACE], stopped[:, jobs.CALL]))[0]]
        count = stopped[(stopped[:, jobs.CALL] == call) & (stopped[:, jobs.PLACE] == place), jobs.COUNT].sum()
        tape = int(self.program.first_instructions.searchsorted(self.calls[int(call), jobs.TAPE]))
        check = self.program.tapes[tape].checks[int(place)]
        part = self._row_values[tape].trace.part
        message = violation(check.subject, check.rule, example, int(count), n_particles)
        return out_of_range(located(part.definitions, part.steps.timeline.label(row), message), example)

    @functools.cached_property
    def _row_tapes(self) -> list[RowTape]:
        stops = np.cumsum([math.prod(shape) for shape in self._shapes], dtype=np.int64)
        pieces = zip(self._row_values, np.split(self.inputs, stops), self._shapes, strict=False)
        return [RowTape(row_values, inputs.reshape(shape)) for row_values, inputs, shape in pieces]
