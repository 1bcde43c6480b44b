"""Lets a kernel call a model's parts on points of its own choosing, whichever back end runs them."""

from __future__ import annotations

from typing import Final

import numpy as np
from numba import types

from smc.engine import jobs
from smc.engine.backend import Backend
from smc.engine.opcodes import WIDTH
from smc.kernels.compiler import entry, floats, inlined, integers, routine
from smc.kernels.intrinsics import at, call_address

# What a kernel is given: the interpreter's address and lanes, the program, the calls, the registers and the faults.
CALLER = types.Tuple(
    [types.UniTuple(types.int64, 2), integers(2), floats(), floats(), integers(2), floats(2), floats(2)]
)
REGISTERS: Final = 5
Arguments = tuple[tuple[int, int], np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]


class Caller:
    """The calls of a back end's parts, as a kernel needs them.

    Attributes
    ----------
    owners : array
        For each call, the place of its part in the schedule.
    first_call : array
        The calls of stage s are those from ``first_call[s]`` to ``first_call[s + 1]``.
    arguments : tuple
        What a kernel passes on to `call`.
    failure : function of a row
        It returns the error that stopped a kernel at that row, or None if no call was the cause.
    """

    def __init__(self, backend: Backend) -> None:
        interpreter = backend.interpreter()
        program = backend.call_table.program
        self.backend = backend
        self.owners, _, self.first_call = backend.schedule.calls()
        self.failure = interpreter.failure
        self.arguments: Arguments = (
            (interpreter.address, interpreter.n_lanes),
            program.instructions,
            program.constants,
            backend.call_table.inputs,
            interpreter.calls,
            interpreter.registers,
            interpreter.faults,
        )


@inlined
def n_lanes_of(caller: Arguments) -> int:
    """Return how many points fit in one register."""
    return caller[0][1]


@routine
def call(caller: Arguments, c: int, n: int) -> bool:
    """Make call `c` on the first `n` points in the registers. Return whether it succeeded."""
    head, instructions, constants, values, calls, registers, faults = caller
    code = at(instructions, calls[c, jobs.TAPE] * WIDTH), at(constants, calls[c, jobs.CONSTANTS])
    memory = at(values, calls[c, jobs.VALUES]), at(registers, 0), at(faults, jobs.COUNT)
    zero = np.int64(0)
    place = call_address(head[0], code + memory + (zero, zero, calls[c, jobs.SUB_STEP], zero, n))
    if place >= 0 and faults[0, jobs.COUNT] > 0:
        faults[0, jobs.CALL], faults[0, jobs.PLACE] = c, place
    return place < 0


@routine
def call_on_points(caller: Arguments, c: int, points: np.ndarray, n_points: int, outputs: np.ndarray) -> bool:
    """Make call `c` on the first columns of `points`, and fill those of `outputs`. Return whether it succeeded."""
    registers, n_lanes = caller[REGISTERS], n_lanes_of(caller)
    for first in range(0, n_points, n_lanes):
        n = min(n_lanes, n_points - first)
        for i in range(len(points)):
            target, source = at(registers[i], 0), at(points[i], first)
            for lane in range(n):
                target[lane] = source[lane]
        if not call(caller, c, n):
            return False
        for i in range(len(outputs)):
            target, source = at(outputs[i], first), at(registers[i], 0)
            for lane in range(n):
                target[lane] = source[lane]
    return True


@entry(CALLER, types.int64, floats(2))
def run_calls_on_one_point(caller: Arguments, first: int, values: np.ndarray) -> None:
    """Take one point through the calls in turn. Row c + 1 of `values` gets its columns from `first` on after call c.

    Row 0 holds their starting values.
    """
    registers = caller[REGISTERS]
    for k in range(values.shape[1]):
        registers[first + k, 0] = values[0, k]
    for c in range(len(values) - 1):
        call(caller, c, np.int64(1))
        for k in range(values.shape[1]):
            values[c + 1, k] = registers[first + k, 0]
