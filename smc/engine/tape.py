"""Lowers a graph to a tape: instructions on as few registers as will do, so that a block stays in the cache."""

from __future__ import annotations

import collections
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from smc.engine import opcodes as op
from smc.engine.ufunc_loops import find_loop
from smc.garbage import without_collection
from smc.kernels.variates import SAMPLERS
from smc.tracing import graph as kinds
from smc.tracing.graph import Check, Graph, Node, Term, ancestry, identity, is_per_particle

NATIVE: dict[Any, int] = {
    np.add: op.ADD,
    np.subtract: op.SUBTRACT,
    np.multiply: op.MULTIPLY,
    np.divide: op.DIVIDE,
    np.negative: op.NEGATIVE,
    np.absolute: op.ABSOLUTE,
    np.sqrt: op.SQRT,
    np.floor: op.FLOOR,
    np.rint: op.RINT,
    np.maximum: op.MAXIMUM,
    np.minimum: op.MINIMUM,
    kinds.WHERE: op.WHERE,
    np.less: op.LESS,
    np.less_equal: op.LESS_EQUAL,
    np.equal: op.EQUAL,
    np.exp: op.EXP,
    np.expm1: op.EXPM1,
    np.log: op.LOG,
    np.log1p: op.LOG1P,
    np.sin: op.SIN,
    np.cos: op.COS,
    np.arctan2: op.ARCTAN2,
    np.hypot: op.HYPOT,
    kinds.LOOKUP: op.LOOKUP,
    kinds.SEARCH: op.SEARCH,
    "uniform": op.UNIFORM,
    "normal": op.NORMAL,
}


@dataclass(frozen=True)
class Tape:
    """A part's instructions. Each call must supply the `row_terms`, and `checks` says what each CHECK is for."""

    instructions: np.ndarray
    constants: np.ndarray
    row_terms: list[Node]
    checks: dict[int, Check]
    n_registers: int


@dataclass(slots=True)
class _Instruction:
    """An instruction whose registers are still values: a word is a `_Value` or a literal integer."""

    code: int
    out: _Value | None
    words: Sequence[Any]
    check: Check | None = None


@dataclass(eq=False, slots=True)
class _Value:
    """A virtual register. If it is `scaled`, it is a value times a scalar, and has not been computed yet."""

    register: int | None = None
    last_use: int = -1
    scaled: tuple[_Value, Term] | None = field(default=None, repr=False)


@without_collection()
def lower(graph: Graph, outputs: Sequence[Term], density: Term | None, checks: Sequence[Check], n_columns: int) -> Tape:
    """Return a tape that writes the outputs to the first columns, and adds the density to the log-weight.

    The log-weight is in the register after the last column.
    """
    results = outputs if density is None else [*outputs, density]
    lowering = _Lowering(graph, results, [check for check in checks if check.node.per_particle])
    if density is not None:
        lowering.add_to(n_columns, density)
    lowering.write_back(outputs)
    lowering.fuse()
    instructions, n_registers = _allocate([*lowering.instructions, _Instruction(op.STOP, None, [])], n_columns + 1)
    places = {place: item.check for place, item in enumerate(lowering.instructions) if item.check}
    return Tape(instructions, np.concatenate(lowering.constants), list(lowering.row_terms), places, n_registers)


class _Lowering:
    def __init__(self, graph: Graph, outputs: Sequence[Term], checks: list[Check]) -> None:
        self.graph = graph
        self.instructions: list[_Instruction] = []
        self.constants: list[np.ndarray] = [np.zeros(1)]
        self.row_terms: dict[Node, int] = {}
        self._n_constants = 1
        self._places: dict[Hashable, int] = {}
        self._values: dict[Node, _Value] = {}

        guards = collections.defaultdict(list)
        for check in checks:
            guards[check.node].append(check)
        roots = [*outputs, *guards]
        nodes = [node for node in ancestry(roots) if node.per_particle]
        self._uses = collections.Counter([*roots, *(arg for node in nodes for arg in node.args)])
        for node in nodes:
            self._values[node] = self._lower(node)
            for check in guards[node]:
                checked = self._register(node)
                bounds = self._scalar(float(check.rule.low)), self._scalar(float(check.rule.high))
                self.instructions.append(_Instruction(op.CHECK, None, [checked, *bounds], check))

    def _lower(self, node: Node) -> _Value:
        if node.op is kinds.STATE:
            return _Value(node.detail)
        if node.op in (np.add, np.subtract, np.multiply, np.divide) and (value := self._with_scalars(node)):
            return value
        words: list[Any] = [*map(self._register, node.args), 0, 0, 0][:3]
        if node.op is kinds.DRAW:
            distribution, ordinal = node.detail
            address = SAMPLERS[distribution].compiled.address if distribution in SAMPLERS else 0
            return self._emit(NATIVE.get(distribution, op.SAMPLE), *words, ordinal, address)
        if node.op in (kinds.LOOKUP, kinds.SEARCH):
            table = self.graph.tables[node.detail]
            return self._emit(NATIVE[node.op], words[0], 0, self._constant(node.detail, table), len(table))
        if node.op in NATIVE:
            return self._emit(NATIVE[node.op], *words)
        out = _Value()
        words[len(node.args) :] = [out] * (3 - len(node.args))  # An inner loop finds its output after its inputs.
        self.instructions.append(_Instruction(op.UFUNC, out, [*words, *find_loop(node.op)]))
        return out

    def _with_scalars(self, node: Node) -> _Value | None:
        """Lower arithmetic with a scalar operand, or return None if no special instruction applies.

        A product that is used once is deferred, to be merged into the sum that uses it. Every form rounds exactly as
        the separate operations would.
        """
        a, b = node.args
        if node.op is np.divide:
            if not is_per_particle(a):
                return self._emit(op.SCALAR_OVER, self._register(b), self._scalar(a))
            if isinstance(b, float) and abs(math.frexp(b)[0]) == 0.5 and 1e-300 < abs(b) < 1e300:
                return self._product(node, a, 1 / b)
            return None if is_per_particle(b) else self._emit(op.OVER_SCALAR, self._register(a), self._scalar(b))
        if node.op is np.multiply:
            if not is_per_particle(a):
                return self._product(node, b, a)
            return None if is_per_particle(b) else self._product(node, a, b)
        signs = (1.0, -1.0 if node.op is np.subtract else 1.0)
        for (term, other), (sign, other_sign) in (((a, b), signs), ((b, a), signs[::-1])):
            if not (isinstance(term, Node) and term.per_particle):
                continue
            deferred = self._values[term].scaled
            if not is_per_particle(other):
                source, factor = deferred or (self._register(term), 1.0)
                return self._emit(op.UNIT_STEP, source, self._scalar(factor, sign), self._scalar(other, other_sign))
            if deferred and other_sign > 0:
                return self._emit(op.SCALE_AND_ADD, deferred[0], self._scalar(deferred[1], sign), self._register(other))
        return None

    def _product(self, node: Node, per_particle: Term, factor: Term) -> _Value:
        value = _Value(scaled=(self._register(per_particle), factor))
        return value if self._uses[node] == 1 else self._computed(value)

    def _computed(self, value: _Value) -> _Value:
        if value.scaled is None:
            return value
        return self._emit(op.UNIT_STEP, value.scaled[0], self._scalar(value.scaled[1]), self._scalar(-0.0))

    def _register(self, term: Term) -> _Value:
        if isinstance(term, Node) and term.per_particle:
            return self._computed(self._values[term])
        return self._emit(op.FILL, 0, self._scalar(term))

    def _scalar(self, term: Term, sign: float = 1.0) -> int:
        term = term if sign > 0 else self.graph.apply(np.negative, term)
        if isinstance(term, Node):
            return ~self.row_terms.setdefault(term, len(self.row_terms))
        return self._constant(identity(term), np.array([term]))

    def _constant(self, key: Hashable, values: np.ndarray) -> int:
        if key not in self._places:
            self._places[key] = self._n_constants
            self.constants.append(values)
            self._n_constants += len(values)
        return self._places[key]

    def _emit(self, code: int, *words: Any) -> _Value:
        out = _Value()
        self.instructions.append(_Instruction(code, out, words))
        return out

    def add_to(self, register: int, term: Term) -> None:
        source = self._register(term)
        self.instructions.append(_Instruction(op.ACCUMULATE, _Value(register), [source]))

    def write_back(self, outputs: Sequence[Term]) -> None:
        """Leave the new states in the registers of the old. One is computed in place if the old is dead by then."""
        values = [self._register(term) for term in outputs]
        moving = {column: value for column, value in enumerate(values) if value.register != column}
        # A state that becomes another is set aside first, as its own register may be overwritten.
        staged = {
            column: value if value.register is None else self._emit(op.COPY, value) for column, value in moving.items()
        }
        _mark_last_uses(self.instructions)
        defined_at = {instruction.out: place for place, instruction in enumerate(self.instructions)}
        last_read = {value.register: value.last_use for value in self._values.values()}
        for column, value in staged.items():
            if value.register is None and defined_at[value] > last_read.get(column, -1):
                value.register = column
            else:
                self.instructions.append(_Instruction(op.COPY, _Value(column), [value]))

    def fuse(self) -> None:
        """Merge each `UNIT_STEP` with the step or the square just before it, if nothing else reads that."""
        n_reads = collections.Counter(word for one in self.instructions for word in {*one.words})
        fused: list[_Instruction] = []

        def take_last(code: int, value: _Value) -> Sequence[Any] | None:
            """Remove the latest instruction and return its words, if it has this code and only computes `value`."""
            is_private = value.register is None and n_reads[value] == 1
            return (
                fused.pop().words if fused and is_private and (fused[-1].code, fused[-1].out) == (code, value) else None
            )

        for one in self.instructions:
            if one.code == op.UNIT_STEP:
                source, *outer = one.words
                if inner := take_last(op.UNIT_STEP, source):
                    one = _Instruction(op.TWO_STEPS, one.out, [*inner, *outer])
                elif _ends_in_square(fused) and (square := take_last(op.MULTIPLY, source)):
                    root = square[0]
                    inner = take_last(op.UNIT_STEP, root) or [root, self._scalar(1.0), self._scalar(-0.0)]
                    one = _Instruction(op.STEP_OF_SQUARE, one.out, [*inner, *outer])
            fused.append(one)
        self.instructions = fused


def _ends_in_square(instructions: list[_Instruction]) -> bool:
    return any(one.code == op.MULTIPLY and one.words[0] is one.words[1] for one in instructions[-1:])


def _mark_last_uses(instructions: list[_Instruction]) -> None:
    for place, instruction in enumerate(instructions):
        for word in instruction.words:
            if isinstance(word, _Value):
                word.last_use = place


def _allocate(instructions: list[_Instruction], n_fixed: int) -> tuple[np.ndarray, int]:
    """Give each value a register. An output never shares one with an input, which would stop its loop vectorising."""
    _mark_last_uses(instructions)
    rows = []
    n_registers = n_fixed
    free: list[int] = []
    for place, instruction in enumerate(instructions):
        out = instruction.out or _Value(0)
        if out.register is None:
            if not free:
                free.append(n_registers)
                n_registers += 1
            out.register = free.pop()
        words = [word.register if isinstance(word, _Value) else word for word in instruction.words]
        rows.append([instruction.code, out.register, *words, *[0] * (op.WIDTH - 2 - len(words))])
        for value in dict.fromkeys(word for word in instruction.words if isinstance(word, _Value)):
            is_dead = value.last_use == place and value is not out
            if is_dead and value.register is not None and value.register >= n_fixed:
                free.append(value.register)
    return np.array(rows, np.int64), n_registers
