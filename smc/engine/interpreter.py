"""Runs any tape over one block of particles. Each instruction is a loop over lanes, which may pass the block's end."""

from __future__ import annotations

import math

import numpy as np
from numba import types

from smc.engine import opcodes as op
from smc.kernels import elementary, philox
from smc.kernels.compiler import Pointer, callback, inlined, routine
from smc.kernels.elementary import larger, smaller
from smc.kernels.intrinsics import at, call_address, call_ufunc_loop
from smc.kernels.lanes import LANES, bits_of, flags_of, floor, load, rint, select, spread, sqrt, store
from smc.kernels.ziggurat import fill_normal

_FLOATS, _INTEGER = types.CPointer(types.float64), types.int64


@inlined
def _scalar(index: int, constants: Pointer, values: Pointer) -> float:
    return constants[index] if index >= 0 else values[~index]


@routine
def _arithmetic(code: int, out: Pointer, a: Pointer, b: Pointer, n: int) -> None:
    if code == op.COPY:
        for i in range(0, n, LANES):
            store(out, i, load(a, i))
    elif code == op.ADD:
        for i in range(0, n, LANES):
            store(out, i, load(a, i) + load(b, i))
    elif code == op.SUBTRACT:
        for i in range(0, n, LANES):
            store(out, i, load(a, i) - load(b, i))
    elif code == op.MULTIPLY:
        for i in range(0, n, LANES):
            store(out, i, load(a, i) * load(b, i))
    elif code == op.DIVIDE:
        for i in range(0, n, LANES):
            store(out, i, load(a, i) / load(b, i))
    elif code == op.NEGATIVE:
        for i in range(0, n, LANES):
            store(out, i, -load(a, i))
    elif code == op.ABSOLUTE:
        for i in range(0, n, LANES):
            store(out, i, abs(load(a, i)))
    elif code == op.SQRT:
        for i in range(0, n, LANES):
            store(out, i, sqrt(load(a, i)))
    elif code == op.FLOOR:
        for i in range(0, n, LANES):
            store(out, i, floor(load(a, i)))
    elif code == op.RINT:
        for i in range(0, n, LANES):
            store(out, i, rint(load(a, i)))
    else:
        for i in range(0, n, LANES):
            store(out, i, load(out, i) + load(a, i))


@routine
def _choice(code: int, out: Pointer, a: Pointer, b: Pointer, c: Pointer, n: int) -> None:
    if code == op.MAXIMUM:
        for i in range(0, n, LANES):
            store(out, i, select((load(a, i) > load(b, i)) | (load(a, i) != load(a, i)), load(a, i), load(b, i)))
    elif code == op.MINIMUM:
        for i in range(0, n, LANES):
            store(out, i, select((load(a, i) < load(b, i)) | (load(a, i) != load(a, i)), load(a, i), load(b, i)))
    elif code == op.LESS:
        for i in range(0, n, LANES):
            store(out, i, select(load(a, i) < load(b, i), 1.0, 0.0))
    elif code == op.LESS_EQUAL:
        for i in range(0, n, LANES):
            store(out, i, select(load(a, i) <= load(b, i), 1.0, 0.0))
    elif code == op.EQUAL:
        for i in range(0, n, LANES):
            store(out, i, select(load(a, i) == load(b, i), 1.0, 0.0))
    else:
        for i in range(0, n, LANES):
            store(out, i, select(load(a, i) != 0.0, load(b, i), load(c, i)))


@routine
def _with_scalars(code: int, out: Pointer, a: Pointer, b: float, c: float, added: Pointer, n: int) -> None:
    if code == op.FILL:
        for i in range(0, n, LANES):
            store(out, i, spread(b))
    elif code == op.UNIT_STEP:
        for i in range(0, n, LANES):
            store(out, i, load(a, i) * b + c)
    elif code == op.SCALE_AND_ADD:
        for i in range(0, n, LANES):
            store(out, i, load(a, i) * b + load(added, i))
    elif code == op.OVER_SCALAR:
        for i in range(0, n, LANES):
            store(out, i, load(a, i) / b)
    else:
        for i in range(0, n, LANES):
            store(out, i, b / load(a, i))


@routine
def _fused(code: int, out: Pointer, a: Pointer, b: float, c: float, d: float, e: float, n: int) -> None:
    if code == op.TWO_STEPS:
        for i in range(0, n, LANES):
            store(out, i, (load(a, i) * b + c) * d + e)
    else:
        for i in range(0, n, LANES):
            z = load(a, i) * b + c
            store(out, i, z * z * d + e)


@routine
def _function(code: int, out: Pointer, a: Pointer, b: Pointer, n: int) -> None:
    if code == op.EXP:
        elementary.exp_loop(out, a, n)
    elif code == op.EXPM1:
        for i in range(0, n, LANES):
            store(out, i, elementary.expm1(load(a, i)))
    elif code == op.LOG:
        elementary.log_loop(out, a, n)
    elif code == op.LOG1P:
        for i in range(0, n, LANES):
            store(out, i, elementary.log1p(load(a, i)))
    elif code <= op.COS:
        elementary.sine_loop(out, a, code - op.SIN, n)
    elif code == op.ARCTAN2:
        elementary.arctan2_loop(out, a, b, n)
    else:
        elementary.hypot_loop(out, a, b, n)


@routine
def _table(code: int, out: Pointer, a: Pointer, table: Pointer, size: int, n: int) -> None:
    for i in range(n):
        if code == op.LOOKUP:
            out[i] = table[int(a[i])] if 0.0 <= a[i] < size else math.nan
        else:
            low, high = 0, size
            while low < high:
                middle = (low + high) >> 1
                low, high = (low, middle) if a[i] < table[middle] else (middle + 1, high)
            out[i] = low


@routine
def _check(a: Pointer, low: float, high: float, n: int, report: Pointer) -> bool:
    """Return whether all values are in range. If not, write the count of those outside, and the first, to `report`."""
    moved = bits_of(spread(0.0))
    outside = 0
    for i in range(0, n, LANES):  # Clipping changes the bits only of a NaN or a value out of range.
        x = load(a, i)
        moved = moved | (bits_of(x) ^ bits_of(larger(smaller(x, high), low)))
    for k in range(n if flags_of(moved != np.uint64(0)) else 0):
        if not low <= a[n - 1 - k] <= high:
            outside += 1
            report[0], report[1] = outside, a[n - 1 - k]
    return outside == 0


@callback(_INTEGER(types.CPointer(_INTEGER), *[_FLOATS] * 4, *[_INTEGER] * 5))
def interpret(
    tape: Pointer,
    constants: Pointer,
    values: Pointer,
    registers: Pointer,
    report: Pointer,
    key: int,
    row: int,
    sub_step: int,
    first: int,
    n: int,
) -> int:
    """Run a tape on particles `first` to `first + n`. Return the index of a failed check, or -1."""
    place = 0
    while True:
        words = at(tape, place * op.WIDTH)
        code = words[0]
        out, a = at(registers, words[1] * op.STRIDE), at(registers, words[2] * op.STRIDE)
        b, c = at(registers, words[3] * op.STRIDE), at(registers, words[4] * op.STRIDE)
        if code == op.STOP:
            return -1
        if code == op.CHECK:
            if not _check(a, constants[words[3]], constants[words[4]], n, report):
                return place
        elif code < op.MAXIMUM:
            _arithmetic(code, out, a, b, n)
        elif code < op.FILL:
            _choice(code, out, a, b, c, n)
        elif code < op.TWO_STEPS:
            shift = _scalar(words[4], constants, values) if code == op.UNIT_STEP else 0.0
            _with_scalars(code, out, a, _scalar(words[3], constants, values), shift, c, n)
        elif code < op.EXP:
            inner = _scalar(words[3], constants, values), _scalar(words[4], constants, values)
            outer = _scalar(words[5], constants, values), _scalar(words[6], constants, values)
            _fused(code, out, a, *inner, *outer, n)
        elif code < op.LOOKUP:
            _function(code, out, a, b, n)
        elif code < op.UFUNC:
            _table(code, out, a, at(constants, words[4]), words[5], n)
        elif code == op.UFUNC:
            call_ufunc_loop(words[5], words[6], (a, b, c, out), n)
        elif code == op.UNIFORM:
            philox.fill_uniform(out, (key, row, sub_step, words[5]), first, np.int64(0), n)
        elif code == op.NORMAL:
            fill_normal(out, (key, row, sub_step, words[5]), first, np.int64(0), n)
        else:
            call_address(words[6], (out, a, b, key, row, sub_step, words[5], first, n))
        place += 1
