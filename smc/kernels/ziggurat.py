"""Normal draws by a ziggurat whose layers lie wholly under the curve (McFarland, 2016).

Each layer holds one part in `_PARTS` of the area, and a draw is a uniform times a layer's width. The three parts left
over are the slivers beside the layers, the cap and the tail. A draw that lands in those is made by rejection.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from smc.kernels.compiler import Pointer, routine
from smc.kernels.elementary import exp_of_nonpositive
from smc.kernels.intrinsics import at, intrinsic, lowest_bit, on_stack
from smc.kernels.lanes import LANES, Lanes, bits_of, flags_of, float_of, load, store
from smc.kernels.philox import Stream, fill_bits, philox, uniform
from smc.kernels.weights import BLOCK

U = np.uint64
_PARTS = 1024
_block = on_stack(types.float64, BLOCK)


def _corners() -> tuple[np.ndarray, np.ndarray]:
    """Return the x and y at which each layer, from the bottom up, meets the curve exp(-x^2 / 2), and then its peak."""
    area = math.sqrt(math.pi / 2) / _PARTS
    x, height = 4.0, 0.0
    xs: list[float] = []
    while True:
        for _ in range(50):  # Newton's method on x (f(x) - height) = area, from the right
            f = math.exp(-x * x / 2)
            step = (x * (f - height) - area) / (f * (1 - x * x) - height)
            if abs(step) < 1e-13:
                break
            x -= step
            if not 0 < x < 5:
                break
        if abs(step) >= 1e-13:
            return np.array([*xs, 0.0]), np.exp(-np.square([*xs, 0.0]) / 2)
        x -= step
        xs.append(x)
        height = math.exp(-x * x / 2)


_X, _Y = _corners()
_WIDTHS = np.concatenate([2 * _X[:-1], np.full(_PARTS + 1 - len(_X), np.nan)])
# The envelope of what is left: an exponential over the tail, then a box around each sliver. These are running areas.
_AREAS = np.cumsum([0.0, _Y[0] / _X[0], *(-np.diff(_X) * np.diff(_Y))])
_GUIDE = np.searchsorted(_AREAS, np.arange(_PARTS) / _PARTS * _AREAS[-1], side="right") - 1


@routine
def _left_over(bits: int, key: int) -> float:
    """Draw by rejection from the area outside the layers. The draw's own `bits` are the counter for further bits."""
    for attempt in range(1000):  # About half are accepted.
        a, b = philox((bits, bits >> 32, attempt, -2), key)
        area = uniform(a) * _AREAS[-1]
        box = _GUIDE[int(uniform(a) * _PARTS)]
        while _AREAS[box + 1] < area:
            box += 1
        level = (area - _AREAS[box]) / (_AREAS[box + 1] - _AREAS[box])
        sign = 1.0 - 2.0 * (b & U(1))
        if box == 0:
            x = _X[0] - math.log(uniform(b)) / _X[0]
            if level < exp_of_nonpositive(-0.5 * (x - _X[0]) ** 2):
                return sign * x
        else:
            x = _X[box] + uniform(b) * (_X[box - 1] - _X[box])
            if _Y[box - 1] + level * (_Y[box] - _Y[box - 1]) < exp_of_nonpositive(-0.5 * x * x):
                return sign * x
    return math.nan


@intrinsic
def _widths(_: Any, table: Any, bits: Any) -> Any:
    """Look up a layer's width by the lowest bits of each lane, one lane at a time, as many processors gather slowly."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        words = builder.bitcast(args[1], ir.IntType(64).as_pointer())
        widths = ir.VectorType(ir.DoubleType(), LANES)(None)
        for lane in map(ir.IntType(64), range(LANES)):
            word = builder.load_atomic(builder.gep(words, [lane]), "unordered", 8)  # so that LLVM leaves it alone
            width = builder.load(builder.gep(args[0], [builder.and_(word, word.type(_PARTS - 1))]))
            widths = builder.insert_element(widths, width, lane)
        return widths

    return Lanes(types.float64)(table, bits), build


@routine
def fill_normal(out: Pointer, stream: Stream, first: int, attempt: int, n: int) -> None:
    """Write standard normal draws for the block that begins at particle `first`. `n` is at most `BLOCK`."""
    bits = _block()
    fill_bits(bits, stream, first, attempt, n)
    for i in range(0, n, LANES):
        words = bits_of(load(bits, i))
        draws = _widths(at(_WIDTHS, 0), at(bits, i)) * (float_of((words >> U(12)) | bits_of(1.0)) - 1.5)
        store(out, i, draws)
        outside = flags_of(draws != draws)
        while outside:
            k = i + lowest_bit(outside)
            outside &= outside - 1
            out[k] = _left_over(np.int64(bits_of(bits[k])), stream[0])
