"""The back end that calls a model's own NumPy code, between the compiled loop's steps."""

from __future__ import annotations

import ctypes
import functools
from typing import Any

import numpy as np

from smc.engine import jobs
from smc.engine.backend import Backend, Interpreter
from smc.engine.feynman_kac import FeynmanKac
from smc.engine.jobs import PROPAGATE, WEIGH
from smc.engine.program import CallTable, Program
from smc.engine.sweep import SETTLE
from smc.engine.sweeper import Sweeper
from smc.ssm.dry_run import Arrays, cast, widen
from smc.ssm.operations import DENSITY
from smc.ssm.parts import Part
from smc.ssm.untraced import review_after_run

_INTERPRETER = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 5, *[ctypes.c_int64] * 5)
_N_LANES = 16_384


class NumPyBackend(Backend):
    name = "numpy"

    @classmethod
    def of(cls, feynman_kac: FeynmanKac, dtypes: dict[str, np.dtype], reason: str) -> NumPyBackend:
        schedule = feynman_kac.schedule
        return cls(feynman_kac, dtypes, CallTable(Program.of([], len(schedule.layout.labels)), schedule, []), reason)

    @functools.cached_property
    def _calls(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.schedule.calls()

    def run_stages(self, sweeper: Sweeper, stages: range) -> None:
        schedule = self.schedule
        for stage in stages:
            sweeper.sweep(PROPAGATE, stage, stage + 1)
            # Were all of a stage's arrays freed together, the allocator would hand their pages back each time.
            _held = self._call_parts(sweeper, stage)
            sweeper.sweep(WEIGH | SETTLE, stage, stage + 1)
        if stages.stop == len(schedule.timeline) * schedule.n_stages and not schedule.timeline.reusable:
            review_after_run(schedule.parts, schedule.layout.unpack(sweeper.cloud.latest, self.dtypes))

    def interpreter(self) -> Interpreter:
        callback = _Callback(self)
        calls = np.zeros((len(callback.owners), jobs.CALL_WIDTH), np.int64)
        calls[:, jobs.SUB_STEP] = np.arange(len(calls))
        return Interpreter(callback.address, _N_LANES, calls, callback.registers, np.zeros((1, 4)), callback.failure)

    def _call_parts(self, sweeper: Sweeper, stage: int) -> Arrays:
        """Move and weigh the particles that have been gathered for a stage, and return their states."""
        cloud, schedule = sweeper.cloud, self.schedule
        owners, members, first_call = self._calls
        states = schedule.layout.unpack(cloud.current, self.dtypes)
        slots: dict[int, Arrays] = {}
        for call in range(first_call[stage], first_call[stage + 1]):
            part = schedule.parts[owners[call]]
            if not part.moves:
                states = self._pinned(states, sweeper.pinned, stage)
            slot = -1 if part.steps.replay is None else part.steps.replay.slots[members[call]]
            result = self._run(part, members[call], states | slots.get(slot, {}), cloud.rng)
            if slot >= 0:
                slots[slot] = {name: result[name] for name in schedule.window}
            if DENSITY in result:
                cloud.log_weights += result.pop(DENSITY)
            if result:
                widen(self.dtypes, result)
                states = cast(states | result, self.dtypes)
        schedule.layout.pack(self._pinned(states, sweeper.pinned, stage), cloud.current)
        return states

    def _run(self, part: Part, member: int, states: Arrays, rng: np.random.Generator) -> dict[str, Any]:
        return part.run(member, states, rng)

    def _pinned(self, states: Arrays, path: np.ndarray, row: int) -> Arrays:
        """Return the states with the first particle put on a path, if there is one."""
        if not len(path):
            return states
        pinned = self.schedule.layout.split(path[row, None], self.dtypes)
        return {name: np.concatenate([pinned[name], values[1:]]) for name, values in states.items()}


class _Callback:
    """Stands behind a C function with the signature of the tapes' interpreter, so that each kernel is written once."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.owners, self._members, _ = backend.schedule.calls()
        self.registers = np.zeros((backend.n_columns + 1, _N_LANES))
        self._error: BaseException | None = None
        self._function = _INTERPRETER(self._call)
        self.address = ctypes.cast(self._function, ctypes.c_void_p).value or 0

    def failure(self, row: int) -> BaseException | None:
        error, self._error = self._error, None
        return error

    def _call(self, *arguments: int) -> int:
        *_, call, _, n_points = arguments
        part = self._backend.schedule.parts[self.owners[call]]
        table = self.registers[:, :n_points]
        try:
            result = part.run(self._members[call], part.layout.unpack(table, self._backend.dtypes), None)
            table[-1] += result.pop(DENSITY, 0.0)
            if result:
                outputs = np.column_stack(list(result.values())).T
                table[: len(outputs)] = outputs
        except BaseException as error:  # It cannot pass through compiled code, so `failure` hands it on.
            self._error = error
            return 0
        return -1
