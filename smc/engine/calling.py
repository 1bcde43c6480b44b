"""Lets a kernel call a model's parts on points of its own choosing, whichever engine runs them.

The NumPy engine stands behind a C function with the interpreter's signature, so each kernel is written once.
"""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np
from numba import types

from smc.engine import jobs
from smc.engine.interpreter import interpret
from smc.engine.opcodes import STRIDE, WIDTH
from smc.engine.plan import Plan
from smc.kernels.compiler import entry, floats, integers, pasted, routine
from smc.kernels.intrinsics import at, call_address
from smc.kernels.weights import BLOCK
from smc.ssm.operations import DENSITY

# What a kernel is given: the interpreter's address and lanes, the program, the registers, and room to report a fault.
CALLER = types.Tuple(
    [types.UniTuple(types.int64, 2), integers(2), floats(), floats(), integers(2), floats(2), floats(2)]
)
Arguments = tuple[tuple[int, int], np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]
_INTERPRETER = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 5, *[ctypes.c_int64] * 5)
_NUMPY_LANES = 16_384


class Caller:
    """The calls of stage s are those from ``first_call[s]`` to ``first_call[s + 1]``. None may draw at random."""

    def __init__(self, plan: Plan) -> None:
        self.plan, program = plan, plan.program
        self.owners, self._members, self.first_call = plan.schedule.calls()
        self._faults = np.zeros((1, 4))
        self._error: BaseException | None = None
        if plan.reason is None:
            self._registers, calls = np.zeros((program.n_registers, STRIDE)), program.calls
            head = interpret.compiled.address if len(calls) else 0, BLOCK
        else:
            self._registers = np.zeros((program.n_registers, _NUMPY_LANES))
            calls = np.zeros((len(self.owners), 4), np.int64)
            calls[:, jobs.SUB_STEP] = np.arange(len(calls))
            self._callback = _INTERPRETER(self._run_on_numpy)
            head = ctypes.cast(self._callback, ctypes.c_void_p).value, _NUMPY_LANES
        self.arguments = (
            head,
            program.instructions,
            program.constants,
            program.values,
            calls,
            self._registers,
            self._faults,
        )

    def failure(self, row: int) -> BaseException | None:
        """Why a kernel stopped at a row, if a call was the cause."""
        return self.plan.program.failure(self._faults, row, None) if self._faults.any() else self._error

    def _run_on_numpy(self, *arguments: Any) -> int:
        *_, call, _, n = arguments
        part, table = self.plan.schedule.parts[self.owners[call]], self._registers[:, :n]
        try:
            result = part.run(self._members[call], part.layout.unpack(table, self.plan.dtypes), None)
            table[self.plan.program.n_columns] += result.pop(DENSITY, 0.0)
            if result:
                outputs = np.column_stack(list(result.values())).T
                table[: len(outputs)] = outputs
        except BaseException as error:  # it cannot pass through compiled code, so `failure` hands it on
            self._error = error
            return 0
        return -1


@pasted
def lanes_of(caller: Arguments) -> tuple[np.ndarray, int]:
    """The registers, and how many points fit in one."""
    return caller[5], caller[0][1]


@routine
def call(caller: Arguments, c: int, n: int) -> bool:
    """Make call `c` on the first `n` points in the registers. Returns whether it went well."""
    head, instructions, constants, values, calls, registers, faults = caller
    code = at(instructions, calls[c, jobs.TAPE] * WIDTH), at(constants, calls[c, jobs.CONSTANTS])
    memory = at(values, calls[c, jobs.VALUES]), at(registers, 0), at(faults, jobs.COUNT)
    zero = np.int64(0)
    place = call_address(head[0], code + memory + (zero, zero, calls[c, jobs.SUB_STEP], zero, n))
    if place >= 0 and faults[0, jobs.COUNT] > 0:
        faults[0, jobs.CALL], faults[0, jobs.PLACE] = c, place
    return place < 0


@entry(CALLER, types.int64, floats(2))
def repeat_for_one(caller: Arguments, first: int, values: np.ndarray) -> None:
    """Take one point through all the calls. `values` gets its columns from `first` on, after each."""
    registers, _ = lanes_of(caller)
    for k in range(values.shape[1]):
        registers[first + k, 0] = values[0, k]
    for c in range(len(values) - 1):
        call(caller, c, np.int64(1))
        for k in range(values.shape[1]):
            values[c + 1, k] = registers[first + k, 0]
