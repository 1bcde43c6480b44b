"""What each ufunc means on single terms, where booleans and integers are held as floats."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from smc.tracing.graph import WHERE, Check, Graph, Node, Rule, Term, UntraceableError

BOOL, INT, FLOAT = np.dtype(bool), np.dtype(np.int64), np.dtype(float)
EXACT_INTEGER = Rule(-(2.0**53) + 1, 2.0**53 - 1, "smaller than 2**53 in size (use floats beyond that)")
Formula = Callable[..., Term]


def _not(g: Graph, a: Term) -> Term:
    return g.apply(np.equal, a, 0.0)


def _power(g: Graph, a: Term, b: Term) -> Term:
    if isinstance(b, float) and b in (1.0, 2.0, 3.0, 4.0):
        square = g.apply(np.multiply, a, a)
        if b <= 2:
            return a if b == 1 else square
        return g.apply(np.multiply, square, a if b == 3 else square)
    if b == 0.5:
        return g.apply(np.sqrt, a)
    return g.apply(np.divide, 1.0, a) if b == -1 else g.apply(np.power, a, b)


def _times_log(log: np.ufunc) -> Formula:
    def formula(g: Graph, a: Term, b: Term) -> Term:
        at_zero = g.apply(WHERE, g.apply(np.equal, b, b), 0.0, b)
        return g.apply(WHERE, a, g.apply(np.multiply, a, g.apply(log, b)), at_zero)

    return formula


# These ufuncs are rewritten in terms of simpler ones, which the tape runs natively and the linear analysis understands.
_REWRITES: dict[Any, Formula] = {
    np.positive: lambda g, a: a,
    np.conjugate: lambda g, a: a,
    np.fabs: lambda g, a: g.apply(np.absolute, a),
    np.square: lambda g, a: g.apply(np.multiply, a, a),
    np.reciprocal: lambda g, a: g.apply(np.divide, 1.0, a),
    np.power: _power,
    np.ceil: lambda g, a: g.apply(np.negative, g.apply(np.floor, g.apply(np.negative, a))),
    np.radians: lambda g, a: g.apply(np.multiply, a, math.pi / 180),
    np.deg2rad: lambda g, a: g.apply(np.multiply, a, math.pi / 180),
    np.degrees: lambda g, a: g.apply(np.multiply, a, 180 / math.pi),
    np.rad2deg: lambda g, a: g.apply(np.multiply, a, 180 / math.pi),
    np.greater: lambda g, a, b: g.apply(np.less, b, a),
    np.greater_equal: lambda g, a, b: g.apply(np.less_equal, b, a),
    np.not_equal: lambda g, a, b: _not(g, g.apply(np.equal, a, b)),
    np.isnan: lambda g, a: _not(g, g.apply(np.equal, a, a)),
    np.isinf: lambda g, a: g.apply(np.equal, g.apply(np.absolute, a), math.inf),
    np.isfinite: lambda g, a: g.apply(np.less, g.apply(np.absolute, a), math.inf),
    np.signbit: lambda g, a: g.apply(np.less, g.apply(np.copysign, 1.0, a), 0.0),
    np.logical_not: _not,
    np.logical_and: lambda g, a, b: g.apply(WHERE, a, g.apply(WHERE, b, 1.0, 0.0), 0.0),
    np.logical_or: lambda g, a, b: g.apply(WHERE, a, 1.0, g.apply(WHERE, b, 1.0, 0.0)),
    np.logical_xor: lambda g, a, b: _not(g, g.apply(np.equal, _not(g, a), _not(g, b))),
    special.expit: lambda g, a: g.apply(np.divide, 1.0, g.apply(np.add, g.apply(np.exp, g.apply(np.negative, a)), 1.0)),
    special.xlogy: _times_log(np.log),
    special.xlog1py: _times_log(np.log1p),
}
_ON_BOOLEANS: dict[Any, Any] = {
    np.add: np.logical_or,
    np.bitwise_or: np.logical_or,
    np.bitwise_and: np.logical_and,
    np.bitwise_xor: np.logical_xor,
    np.invert: np.logical_not,
}
_NATIVE_COMPARISONS = (np.less, np.less_equal, np.equal)


def float_signature(ufunc: np.ufunc) -> str:
    return "d" * ufunc.nin + "->d"


@functools.cache
def resolve(ufunc: np.ufunc, dtypes: tuple[np.dtype, ...]) -> tuple[Formula, np.dtype]:
    """Return the formula for a ufunc on arguments of these types, and the type of its result."""
    *taken, dtype = ufunc.resolve_dtypes((*dtypes, *[None] * ufunc.nout))
    if dtype not in (BOOL, INT, FLOAT) or ufunc.nout != 1 or (ufunc is np.reciprocal and dtype != FLOAT):
        raise UntraceableError(f"{ufunc.__name__} of {', '.join(map(str, dtypes))}")
    if dtype == FLOAT and set(taken) != {FLOAT}:  # SciPy has loops for integers, which differ from those for floats.
        raise UntraceableError(f"{ufunc.__name__} of an integer (a float in its place can be traced)")
    if dtype == BOOL:
        ufunc = _ON_BOOLEANS.get(ufunc, ufunc)
    # A generalised ufunc, such as `vecdot`, lists the same types, but its loop works on whole axes.
    has_loop = ufunc.signature is None and ufunc.nin <= 3 and float_signature(ufunc) in ufunc.types
    if not (has_loop or ufunc in _REWRITES or ufunc in _NATIVE_COMPARISONS):
        raise UntraceableError(f"the ufunc {ufunc.__name__}")
    formula = _REWRITES.get(ufunc) or (lambda g, *args: g.apply(ufunc, *args))
    return (functools.partial(_on_integers, ufunc, formula) if dtype == INT else formula), dtype


def _on_integers(ufunc: np.ufunc, formula: Formula, g: Graph, *args: Term) -> Term:
    result = formula(g, *args)
    if ufunc in (np.add, np.subtract, np.maximum, np.minimum, np.absolute):
        return result
    if ufunc in (np.floor_divide, np.remainder, np.fmod):
        result = g.apply(WHERE, args[1], result, 0.0)
    elif isinstance(result, Node):
        g.checks[Check(result, EXACT_INTEGER, "an integer product")] = None
    return g.apply(np.add, result, 0.0)  # Integers have no negative zero.
