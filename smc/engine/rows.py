"""Recomputes a trace's per-row values in compiled code, for each live update or each set of parameters.

Its tape has a lane for each row. Functions that round are NumPy's own loops, so the values are those of `RowValues`.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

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
from smc.tracing.graph import Graph, Node, Term, UntraceableError, identity, is_parameter, is_shared_parameter

_MOST_REGISTERS = 20_000


class RowTape:
    """A compiled `RowValues`. Calling it fills `table`, of shape (steps, terms), or raises as `RowValues` does."""

    def __init__(self, values: RowValues, table: np.ndarray) -> None:
        self._values = values
        self._table = table
        self._arguments: tuple | None = None
        self._kernel: Callable[..., bool] = tabulate
        self._keys: list[Hashable] = []
        self._own_parameters: list[tuple[int, np.ndarray]] = []  # each input that is one, and its place at each step
        graph, nodes, steps = values.trace.graph, values.order, values.trace.part.steps
        self._timeline = steps.timeline
        self.is_constant = not any(node.op is kinds.INPUT for node in nodes)
        if len(nodes) > _MOST_REGISTERS or any(node.op is kinds.CALL for node in nodes):
            return
        inputs = [node for node in nodes if node.op is kinds.INPUT and not is_shared_parameter(node)]
        parameters = [node for node in nodes if is_shared_parameter(node)]
        varying = set(inputs)
        varying.update(node for node in nodes if not varying.isdisjoint(node.args))
        once = [node for node in nodes if node.op is not kinds.INPUT and node not in varying]
        per_row = [node for node in nodes if node.op is not kinds.INPUT and node in varying]
        needed = {*values.terms, *(arg for node in per_row for arg in node.args)}

        terms: list[Term] = [*inputs, *parameters, *once, *per_row, *(arg for node in nodes for arg in node.args)]
        distinct = {identity(term): term for term in (*terms, *values.terms)}
        register_of = {key: register for register, key in enumerate(distinct)}
        registers = np.empty((len(distinct) + 1, STRIDE))
        registers[:-1] = np.array([0.0 if isinstance(term, Node) else term for term in distinct.values()])[:, None]
        try:
            tape = np.concatenate([_assemble(graph, once, register_of), _assemble(graph, per_row, register_of)])
        except UntraceableError:  # NumPy's loops cannot be found, so NumPy works out the values.
            return

        self._keys = [node.detail for node in inputs]
        self._own_parameters = [
            (place, steps.parameter_places(node.detail)) for place, node in enumerate(inputs) if is_parameter(node)
        ]
        self._inputs = np.empty((len(inputs), len(table)))
        self._arguments = (
            *(interpret.compiled.address, tape, len(once) + 1),
            np.array([register_of[node] for node in (*parameters, *once) if node in needed], np.int64),
            *(np.concatenate([np.zeros(0), *graph.tables]), registers, self._inputs),
            *(steps.timeline.parameters, np.array([node.detail[1] for node in parameters], np.int64)),
            *(np.array([register_of[identity(term)] for term in values.terms], np.int64), values.bounds, table),
        )
        self.take_inputs()

    def take_inputs(self) -> None:
        """Copy in the inputs after the trace has read them again. Parameters need no copy, as they are shared."""
        if self._arguments is not None:
            inputs = self._values.trace.graph.inputs
            for place, key in enumerate(self._keys):
                self._inputs[place] = inputs[key]

    @property
    def n_rows(self) -> int:
        return len(self._timeline)

    def places_of(self, keys: Sequence[Hashable]) -> tuple[np.ndarray, np.ndarray]:
        """Return which of some inputs the tape reads, and where it keeps those."""
        pairs = [(k, self._keys.index(key)) for k, key in enumerate(keys) if key in self._keys]
        which, places = np.array(pairs, np.int64).reshape(-1, 2).T
        return which, places

    def load(self, places: tuple[np.ndarray, np.ndarray], values: np.ndarray, in_graph: np.ndarray) -> None:
        """Give some inputs new values. The graph reads them from `in_graph`, if there is no tape."""
        if self._arguments is None:
            in_graph[:] = values
        else:
            self._inputs[places[1]] = values[places[0]]

    def __call__(self) -> None:
        for place, places in self._own_parameters:
            self._timeline.parameters.take(places, out=self._inputs[place])
        if self._arguments is None or not self._kernel(*self._arguments):
            self._table[:] = self._values()
        elif self._kernel is tabulate:
            self._kernel = tabulate.unchecked  # The types cannot change.


def _assemble(graph: Graph, nodes: list[Node], register_of: dict[Hashable, int]) -> np.ndarray:
    """Return an instruction for each node, and then a row of zeros, which is a STOP."""
    starts = np.cumsum([0, *map(len, graph.tables)])
    tape = np.zeros((len(nodes) + 1, op.WIDTH), np.int64)
    for words, node in zip(tape[:-1], nodes, strict=True):
        words[1:5] = [*(register_of[identity(term)] for term in (node, *node.args)), *[register_of[node]] * 2][:4]
        words[0] = NATIVE.get(node.op, op.UFUNC)
        if node.op in (kinds.LOOKUP, kinds.SEARCH):
            words[4:6] = starts[node.detail], len(graph.tables[node.detail])
        elif words[0] in (op.MAXIMUM, op.MINIMUM) or words[0] >= op.EXP:
            words[0], words[5:] = op.UFUNC, find_loop(node.op)
    return tape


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
    """Fill the table from the first `outputs`, and return whether the other outputs lie within their `bounds`.

    Up to instruction `second`, the tape runs on one lane, and computes the `shared` registers from the `chosen`
    parameters. The rest of it runs on a lane for each row.
    """
    n_rows, n_terms = table.shape
    zero = np.int64(0)
    in_bounds = True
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
                in_bounds &= (bounds[k, 0] <= value) & (value <= bounds[k, 1])
    return in_bounds
