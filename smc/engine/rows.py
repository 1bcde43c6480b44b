"""Works out a trace's row values again and again, in compiled code: for each live update, or each set of parameters.

Its tape has a lane for each row. Functions that round are NumPy's own loops, so the values are those of `RowValues`.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numba import types

from smc.engine import opcodes as op
from smc.engine.interpreter import interpret
from smc.engine.opcodes import STRIDE
from smc.engine.tape import NATIVE
from smc.engine.ufunc_loops import find_loop
from smc.kernels.compiler import entry, floats, integers
from smc.kernels.intrinsics import at, call_address
from smc.kernels.weights import BLOCK
from smc.ssm.traces import RowValues
from smc.tracing import graph as kinds
from smc.tracing.graph import Node, Term, identity, is_parameter

_MOST_REGISTERS = 20_000


class RowTape:
    """A call writes the values into `table`, of shape (steps, terms), or raises as `RowValues` does."""

    def __init__(self, values: RowValues, table: np.ndarray) -> None:
        self._values, self._table = values, table
        self._arguments: tuple | None = None
        self._kernel: Callable[..., bool] = tabulate
        graph, nodes = values.trace.graph, values.order
        if len(nodes) > _MOST_REGISTERS or any(node.op is kinds.CALL for node in nodes):
            return
        inputs = [node for node in nodes if node.op is kinds.INPUT and not is_parameter(node)]
        parameters = [node for node in nodes if is_parameter(node)]
        varying = set(inputs)
        varying.update(node for node in nodes if not varying.isdisjoint(node.args))
        once, each = ([n for n in nodes if n.op is not kinds.INPUT and (n in varying) == v] for v in (False, True))
        needed = {*values.terms, *(arg for node in each for arg in node.args)}
        terms: list[Term] = [*inputs, *parameters, *once, *each, *(arg for node in nodes for arg in node.args)]
        distinct = {identity(term): term for term in (*terms, *values.terms)}
        place = {key: register for register, key in enumerate(distinct)}
        registers = np.empty((len(distinct) + 1, STRIDE))
        registers[:-1] = np.array([0.0 if isinstance(term, Node) else term for term in distinct.values()])[:, None]
        starts = np.cumsum([0, *map(len, graph.tables)])
        tape = np.zeros((len(once) + len(each) + 2, op.WIDTH), np.int64)
        for words, node in zip([*tape[: len(once)], *tape[len(once) + 1 : -1]], [*once, *each], strict=True):
            words[1:5] = [*(place[identity(term)] for term in (node, *node.args)), *[place[node]] * 2][:4]
            words[0] = NATIVE.get(node.op, op.UFUNC)
            if node.op in (kinds.LOOKUP, kinds.SEARCH):
                words[4:6] = starts[node.detail], len(graph.tables[node.detail])
            elif words[0] in (op.MAXIMUM, op.MINIMUM) or words[0] >= op.EXP:
                words[0], words[5:] = op.UFUNC, find_loop(node.op)
        self._keys, self._inputs = [node.detail for node in inputs], np.empty((len(inputs), len(table)))
        self._arguments = (
            *(interpret.compiled.address, tape, len(once) + 1),
            np.array([place[node] for node in (*parameters, *once) if node in needed], np.int64),
            *(np.concatenate([np.zeros(0), *graph.tables]), registers, self._inputs),
            *(values.trace.part.steps.timeline.parameters, np.array([node.detail[1] for node in parameters], np.int64)),
            *(np.array([place[identity(term)] for term in values.terms], np.int64), values.bounds, table),
        )
        self.take_inputs()

    def take_inputs(self) -> None:
        """After the trace has read its inputs again. Parameters are always taken as they stand."""
        if self._arguments is not None:
            inputs = self._values.trace.graph.inputs
            for place, key in enumerate(self._keys):
                self._inputs[place] = inputs[key]

    def __call__(self) -> None:
        if self._arguments is None or not self._kernel(*self._arguments):
            self._table[:] = self._values()
        elif self._kernel is tabulate:
            self._kernel = tabulate.unchecked  # the types cannot change


@entry(
    *(types.int64, integers(2), types.int64, integers()),
    *(floats(), floats(2), floats(2), floats(), integers(), integers(), floats(2), floats(2)),
)
def tabulate(
    interpreter: int,
    tape: np.ndarray,
    second: int,
    shared: np.ndarray,
    tables: np.ndarray,
    registers: np.ndarray,
    inputs: np.ndarray,
    parameters: np.ndarray,
    chosen: np.ndarray,
    outputs: np.ndarray,
    bounds: np.ndarray,
    table: np.ndarray,
) -> bool:
    """The first `outputs` fill the table, and the rest must lie within their `bounds`. Returns whether they do.

    Up to `second`, the tape is run on one lane, and makes the `shared` registers from the `chosen` parameters.
    """
    (n_rows, n_terms), zero, fine = table.shape, np.int64(0), True
    for k in range(len(chosen)):
        registers[len(inputs) + k, 0] = parameters[chosen[k]]
    memory = at(tables, 0), at(tables, 0), at(registers, 0), at(tables, 0)
    call_address(interpreter, (at(tape, 0), *memory, zero, zero, zero, zero, np.int64(1)))
    for k in shared:
        for i in range(min(BLOCK, n_rows)):
            registers[k, i] = registers[k, 0]
    for first in range(0, n_rows, BLOCK):
        n = min(BLOCK, n_rows - first)
        for k in range(len(inputs)):
            for i in range(n):
                registers[k, i] = inputs[k, first + i]
        call_address(interpreter, (at(tape, second * op.WIDTH), *memory, zero, zero, zero, zero, n))
        for k in range(n_terms):
            for i in range(n):
                table[first + i, k] = registers[outputs[k], i]
        for k in range(len(bounds)):
            for i in range(n):
                value = registers[outputs[n_terms + k], i]
                fine &= (bounds[k, 0] <= value) & (value <= bounds[k, 1])
    return fine
