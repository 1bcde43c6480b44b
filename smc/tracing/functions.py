"""The NumPy functions that can be traced."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from smc.tracing import tables
from smc.tracing.graph import WHERE, Graph, Term, UntraceableError
from smc.tracing.matrices import product as matrix_product
from smc.tracing.symbol import HANDLERS, Symbol, align, elementwise, graph_of, lift, pack, rearrange, unstack
from smc.tracing.ufuncs import BOOL, FLOAT, INT


def _lift_all(*values: Any) -> list[Any]:
    graph = graph_of(*values)
    assert graph is not None  # NumPy dispatched here because of a symbol
    return [lift(graph, value) for value in values]


def _rearranging(function: Callable[..., Any]) -> Callable[..., Symbol]:
    """Return the handler for a NumPy function that only moves the items of one array about."""
    return lambda array, *args, **options: rearrange(lambda labels: function(labels, *args, **options), array)


def _joining(function: Callable[..., Any]) -> Callable[..., Symbol]:
    """Return the handler for a NumPy function that joins a sequence of arrays."""

    def handler(arrays: Sequence[Any], *args: Any, **options: Any) -> Symbol:
        symbols = _lift_all(*arrays)
        axis = args[0] if args else options.get("axis", 0)
        keeps_first_axis = (
            function is np.column_stack
            or axis in (1, 2)
            or (axis == -1 and (function is np.stack or symbols[0].ndim > 1))
        )
        if keeps_first_axis and set(options) <= {"axis"} and all(symbol.axis == 0 for symbol in symbols):
            terms = function([symbol.terms for symbol in symbols], *args, **options)
            return Symbol(symbols[0].graph, terms, np.result_type(*(symbol.dtype for symbol in symbols)), 0)
        return rearrange(lambda *labels: function(labels, *args, **options), *symbols)

    return handler


def _filling(value: float) -> Callable[..., Symbol]:
    return lambda like, dtype=None: _full_like(like, value, dtype)


def _full_like(like: Symbol, fill_value: Any, dtype: Any = None) -> Symbol:
    filler = lift(like.graph, fill_value).astype(like.dtype if dtype is None else dtype)
    return elementwise(lambda graph, _, term: term, filler.dtype, like, filler)


def _promoted(ufunc: np.ufunc, array: Symbol) -> Symbol:
    """Return the array in the type that NumPy uses to reduce or accumulate it with a ufunc."""
    if ufunc in (np.logical_and, np.logical_or):
        return array.astype(BOOL)
    return array.astype(INT) if array.dtype == BOOL and ufunc in (np.add, np.multiply) else array


def _reduce(ufunc: np.ufunc, array: Symbol, axis: Any = None, *, keepdims: bool = False) -> Any:
    axes = range(array.ndim) if axis is None else [range(array.ndim)[k] for k in np.atleast_1d(axis)]
    result: Any = _promoted(ufunc, array)
    for k in sorted(axes, reverse=True):
        if not result.shape[k] and k != result.axis:
            identities = ufunc.reduce(np.zeros(result.terms.shape, result.dtype), k)
            particle_axis = result.axis and result.axis - (result.axis > k)
            result = Symbol(result.graph, identities.astype(float).astype(object), identities.dtype, particle_axis)
        else:
            result = functools.reduce(ufunc, unstack(result, k))
    return np.expand_dims(result, tuple(axes)) if keepdims else result


def _accumulate(ufunc: np.ufunc, array: Any, axis: int | None = None) -> Any:
    if axis is None:
        array = np.ravel(array)
        axis = 0
    parts: list[Any] = unstack(_promoted(ufunc, array), axis)
    return np.stack(list(itertools.accumulate(parts, ufunc)), axis)


def _mean(array: Symbol, axis: Any = None, *, keepdims: bool = False) -> Any:
    total = _reduce(np.add, array, axis, keepdims=keepdims)
    return total / (array.size // total.size)


def _norm(array: Symbol, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    if ord not in (None, 2) or (ord == 2 and not isinstance(axis, int)):
        raise UntraceableError(f"numpy.linalg.norm with ord={ord!r}")
    return np.sqrt(_reduce(np.add, array.astype(FLOAT) ** 2, axis, keepdims=keepdims))


def _diff(array: Symbol, *, axis: int = -1) -> Any:
    parts: list[Any] = unstack(array, axis)
    return np.stack([b != a if array.dtype == BOOL else b - a for a, b in itertools.pairwise(parts)], axis)


def _where(condition: Any, yes: Any, no: Any) -> Symbol:
    condition, yes, no = _lift_all(condition, yes, no)
    dtype = np.result_type(yes.dtype, no.dtype)
    return elementwise(lambda graph, *terms: graph.apply(WHERE, *terms), dtype, condition, yes, no)


def _select(conditions: Sequence[Any], choices: Sequence[Any], default: Any = 0) -> Any:
    for condition, choice in reversed(list(zip(conditions, choices, strict=True))):
        default = np.where(condition, choice, default)
    return default


def _clip(array: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    for ufunc, bound in ((np.maximum, a_min), (np.maximum, min), (np.minimum, a_max), (np.minimum, max)):
        if bound is not None:
            array = ufunc(array, bound)
    return array


def _round(array: Any, decimals: int = 0) -> Any:
    if decimals < 0:
        raise UntraceableError("numpy.round to tens or more")
    return np.rint(array * 10.0**decimals) / 10.0**decimals if array.dtype == FLOAT else array


def _inner_product(graph: Graph, left: np.ndarray, right: np.ndarray) -> Term:
    """Return the sum of the products of two vectors of terms. Skipping constant zeros keeps a sparse matrix cheap."""
    products = [graph.apply(np.multiply, a, b) for a, b in zip(left, right, strict=True) if a != 0.0 and b != 0.0]
    return functools.reduce(functools.partial(graph.apply, np.add), products) if products else 0.0


def _matmul(left: Any, right: Any) -> Any:
    if (product := matrix_product(left, right)) is not None:
        return product
    left, right = _lift_all(left, right)
    dtype = np.result_type(left.dtype, right.dtype)
    if dtype == BOOL or not left.ndim or not right.ndim or left.shape[-1] != right.shape[-min(right.ndim, 2)]:
        raise UntraceableError(f"a product of {dtype} arrays of shapes {left.shape} and {right.shape}")
    if (left.ndim, left.axis, right.ndim, right.axis) == (2, 0, 2, None):  # The usual case is states times a matrix.
        terms = [_inner_product(left.graph, left.terms[0], column) for column in right.terms.T]
        return Symbol(left.graph, pack(terms, (1, len(terms))), dtype, 0)
    if right.ndim > 1:
        right = right.swapaxes(-1, -2)
        if left.ndim > 1:
            left, right = left[..., None, :], right[..., None, :, :]
    (rows, columns), axis = align(left, right)
    if axis == rows.ndim - 1:
        raise UntraceableError("a product that sums across particles")
    pairs = zip(rows.reshape(-1, rows.shape[-1]), columns.reshape(-1, rows.shape[-1]), strict=True)
    return Symbol(left.graph, pack([_inner_product(left.graph, *pair) for pair in pairs], rows.shape[:-1]), dtype, axis)


def _dot(left: Any, right: Any) -> Any:
    if (product := matrix_product(left, right)) is not None:
        return product
    left, right = _lift_all(left, right)
    if right.ndim > 2:
        raise UntraceableError("numpy.dot with a stack of matrices")
    return left @ right if left.ndim and right.ndim else left * right


def _einsum(subscripts: str, *operands: Any, optimize: Any = False) -> Any:
    sources, arrow, target = subscripts.replace(" ", "").partition("->")
    if not arrow or "." in sources or any(len(set(source)) < len(source) for source in sources.split(",")):
        raise UntraceableError(f"numpy.einsum({subscripts!r}); name each axis once, and write out the result")
    letters = target + "".join(sorted(set(sources) - set(target) - {","}))
    product: Any = True
    for source, operand in zip(sources.split(","), _lift_all(*operands), strict=True):
        ordered = operand.transpose([source.index(letter) for letter in letters if letter in source])
        product = product * ordered[tuple(slice(None) if letter in source else None for letter in letters)]
    return _reduce(np.add, product, list(range(len(target), len(letters))))


def _broadcast_arrays(*arrays: Any) -> tuple[Symbol, ...]:
    symbols = _lift_all(*arrays)
    terms, axis = align(*symbols)
    return tuple(Symbol(s.graph, t, s.dtype, axis) for s, t in zip(symbols, terms, strict=True))


def _diag(array: Symbol) -> Any:
    return np.diagonal(array) if array.ndim == 2 else np.where(np.eye(len(array), dtype=bool), array, 0)


_REARRANGING: list[Any] = [np.roll, np.flip, np.reshape, np.ravel, np.transpose, np.swapaxes, np.moveaxis, np.squeeze]
_REARRANGING += [np.expand_dims, np.broadcast_to, np.tile, np.repeat, np.take, np.diagonal, np.copy]
_REARRANGING += [np.atleast_1d, np.atleast_2d]
_JOINING: list[Any] = [np.stack, np.concatenate, np.column_stack, np.hstack, np.vstack]
_REDUCING: dict[Any, np.ufunc] = {np.sum: np.add, np.prod: np.multiply, np.any: np.logical_or, np.all: np.logical_and}
_REDUCING |= {np.max: np.maximum, np.amax: np.maximum, np.min: np.minimum, np.amin: np.minimum}

HANDLERS.update({function: _rearranging(function) for function in _REARRANGING})
HANDLERS.update({function: _joining(function) for function in _JOINING})
HANDLERS.update({function: functools.partial(_reduce, ufunc) for function, ufunc in _REDUCING.items()})
HANDLERS.update(
    {
        np.shape: lambda array: array.shape,
        np.ndim: lambda array: array.ndim,
        np.size: lambda array: array.size,
        np.zeros_like: _filling(0.0),
        np.empty_like: _filling(0.0),
        np.ones_like: _filling(1.0),
        np.full_like: _full_like,
        np.broadcast_arrays: _broadcast_arrays,
        np.cumsum: functools.partial(_accumulate, np.add),
        np.cumprod: functools.partial(_accumulate, np.multiply),
        np.mean: _mean,
        np.linalg.norm: _norm,
        np.diff: _diff,
        np.diag: _diag,
        np.where: _where,
        np.select: _select,
        np.clip: _clip,
        np.round: _round,
        np.around: _round,
        np.sinc: lambda x: np.where(x == 0, 1.0, np.sin(np.pi * x) / (np.pi * x)),
        np.polyval: lambda p, x: functools.reduce(lambda total, coefficient: total * x + coefficient, p, 0 * x),
        np.matmul: _matmul,
        np.dot: _dot,
        np.outer: lambda a, b: np.ravel(a)[:, None] * np.ravel(b),
        np.einsum: _einsum,
        np.interp: tables.interp,
        np.searchsorted: tables.searchsorted,
    }
)
