"""Runs a tape on many steps at once, with a lane for each step and not for each particle.

What a step supplies then differs from lane to lane. So it is loaded into the registers after the point's columns.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import types

from smc.engine import jobs
from smc.engine.calling import CALLER, REGISTERS, Arguments, Caller, call, n_lanes_of
from smc.engine.compiled_backend import CompiledBackend
from smc.engine.feynman_kac import FeynmanKac
from smc.engine.opcodes import STRIDE
from smc.engine.program import CallTable, Program
from smc.engine.tape import Tape, lower
from smc.kernels.compiler import entry, floats, integers, routine
from smc.kernels.intrinsics import at
from smc.ssm.schedule import Schedule
from smc.ssm.traces import Trace
from smc.tracing.derivatives import substitute
from smc.tracing.graph import STATE, Node, ancestry


class StepCalls(NamedTuple):
    """What a kernel needs to make calls across steps. Each call's `n_inputs` go in registers from `first_input` on."""

    caller: Arguments
    first_input: int
    n_inputs: np.ndarray


STEP_CALLS = types.NamedTuple([CALLER, types.int64, integers()], StepCalls)


def across_steps(schedule: Schedule, traces: Sequence[Trace], n_columns: int) -> tuple[Caller, StepCalls]:
    """Compile traces that make no draw and check no particle. The caller's `owners` are their places."""
    tapes = [_lowered(trace, n_columns) for trace in traces]
    schedule = schedule.revise([trace.part for trace in traces])
    table = CallTable(Program.of_tapes(tapes, n_columns), schedule, traces)
    caller = Caller(CompiledBackend(FeynmanKac(schedule), {}, table))
    n_inputs = np.array([len(tape.row_terms) for tape in tapes])[caller.owners]
    return caller, StepCalls(caller.arguments, n_columns, n_inputs)


def _lowered(trace: Trace, n_columns: int) -> Tape:
    """Return a tape that reads each of its row terms from a register."""
    graph = trace.graph
    used = [*trace.outputs, *(arg for node in ancestry(trace.outputs) if node.per_particle for arg in node.args)]
    row_terms = list(dict.fromkeys(term for term in used if isinstance(term, Node) and not term.per_particle))
    columns = {term: graph.node(STATE, detail=n_columns + k) for k, term in enumerate(row_terms)}
    tape = lower(graph, substitute(graph, trace.outputs, columns), None, [], n_columns + len(columns))
    return dataclasses.replace(tape, row_terms=row_terms)


@routine
def call_at_steps(
    steps: StepCalls, chosen: np.ndarray, places: np.ndarray, points: np.ndarray, outputs: np.ndarray, n_outputs: int
) -> None:
    """Make call ``chosen[j]`` on the row ``places[j]`` of `points`, and write to the same row of `outputs`.

    Neighbouring calls of one tape are made together.
    """
    registers, n_lanes = steps.caller[REGISTERS], n_lanes_of(steps.caller)
    values, calls = steps.caller[3], steps.caller[4]
    first = 0
    while first < len(chosen):
        some, rows = at(chosen, first), at(places, first)
        n, most = 1, min(n_lanes, len(chosen) - first)
        while n < most and calls[some[n], jobs.TAPE] == calls[some[0], jobs.TAPE]:
            n += 1
        for k in range(points.shape[1]):
            target, source = at(registers, k * STRIDE), at(points, k)
            for lane in range(n):
                target[lane] = source[rows[lane] * points.shape[1]]
        for k in range(steps.n_inputs[some[0]]):
            target, source = at(registers, (steps.first_input + k) * STRIDE), at(values, k)
            for lane in range(n):
                target[lane] = source[at(calls, some[lane] * calls.shape[1])[jobs.VALUES]]
        call(steps.caller, some[0], n)
        for k in range(n_outputs):
            target, source = at(outputs, k), at(registers, k * STRIDE)
            for lane in range(n):
                target[rows[lane] * outputs.shape[1]] = source[lane]
        first += n


@entry(STEP_CALLS, integers(), integers(), floats(2), floats(2), types.int64)
def evaluate_at_steps(
    steps: StepCalls, chosen: np.ndarray, places: np.ndarray, points: np.ndarray, outputs: np.ndarray, n_outputs: int
) -> None:
    """Do as `call_at_steps` does, for a caller in Python."""
    call_at_steps(steps, chosen, places, points, outputs, n_outputs)
