"""The symbolic array that stands in for particles and rows while a model is traced."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from smc.tracing.graph import INPUT, Graph, Term, UntraceableError, ancestry, identity
from smc.tracing.ufuncs import BOOL, FLOAT, INT, resolve
from smc.typing import Array

HANDLERS: dict[Any, Callable[..., Any]] = {}  # NumPy functions and generalised ufuncs, on symbols
_METHODS = {"sum", "prod", "max", "min", "mean", "any", "all", "cumsum", "cumprod", "dot", "round"}
_METHODS |= {"ravel", "squeeze", "swapaxes", "repeat", "take"}
_MOST_CONSTANTS = 100_000
# If a caller sets this to a list, an item is appended for each write of floats into an array of integers.
truncations: ContextVar[list[bool]] = ContextVar("truncations")


class Symbol(NDArrayOperatorsMixin):
    """A traced array of terms. `axis` is its particle axis, if it has one, and has length one in `terms`."""

    # A view holds the array that owns its memory, and the function that selects the view from that array.
    _window: tuple[Symbol, Callable[[np.ndarray], np.ndarray]] | None = None
    _views: tuple[weakref.ref[Symbol], ...] = ()

    def __init__(self, graph: Graph, terms: np.ndarray, dtype: np.dtype, axis: int | None) -> None:
        self.graph = graph
        self.terms = terms
        self.dtype = dtype
        self.axis = axis

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.graph.n_particles if k == self.axis else size for k, size in enumerate(self.terms.shape))

    @property
    def ndim(self) -> int:
        return self.terms.ndim

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def T(self) -> Any:
        return np.transpose(self)

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self) -> Iterator[Symbol]:
        if self.axis == 0:
            raise UntraceableError("a loop across particles")
        return (self[k] for k in range(len(self)))

    def __repr__(self) -> str:
        return f"<traced {self.dtype} array of shape {self.shape}>"

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = None, **options: Any) -> Any:
        if method != "__call__" or options or (out is not None and not isinstance(out[0], Symbol)):
            raise UntraceableError(f"this use of {ufunc.__name__} (a method, an option or a plain output array)")
        if ufunc in HANDLERS:
            result = HANDLERS[ufunc](*inputs)
        else:
            operands = [lift(self.graph, value) for value in inputs]
            result = elementwise(*resolve(ufunc, tuple(operand.dtype for operand in operands)), *operands)
        if out is None or not out[0].ndim:  # `dt *= 2` rebinds a scalar, and changes nothing in place
            return result
        out[0][...] = result
        return out[0]

    def __array_function__(self, function: Any, _: Any, args: Any, options: Any) -> Any:
        if function not in HANDLERS:
            raise UntraceableError(f"{function.__module__}.{function.__name__}")
        return HANDLERS[function](*args, **options)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        # `np.array([[1, step.dt], [0, 1]])` does not dispatch. It becomes an object array, which `lift` takes.
        if self.axis is not None or dtype not in (None, object):
            self._refuse("conversion to a plain array (np.stack, np.empty_like and smc.lookup can be traced)")
        boxes = np.empty(self.shape, dtype=object)
        for place in np.ndindex(self.shape):
            boxes[place] = Symbol(self.graph, pack([self.terms.item(place)], ()), self.dtype, None)
        return boxes

    def __getitem__(self, key: Any) -> Symbol:
        if self._keeps_particle_axis(key):  # This is a fast path for the usual keys, as in `z[:, 0]`.
            return Symbol(self.graph, self.terms[key], self.dtype, self.axis)._as_view(self, lambda labels: labels[key])
        return rearrange(lambda labels: labels[key], self)

    def _keeps_particle_axis(self, key: Any) -> bool:
        """Return whether a key has only slices, integers and new axes, and leaves the particle axis first and whole."""
        if self.axis != 0 or not isinstance(key, tuple) or not key:
            return False
        if not all(part is None or type(part) in (int, slice) for part in key[1:]):
            return False
        if key[0] is Ellipsis:
            return sum(part is not None for part in key[1:]) < self.ndim
        return type(key[0]) is slice and key[0] == slice(None)

    def __setitem__(self, key: Any, value: Any) -> None:
        value = lift(self.graph, value)
        if self.dtype == INT and value.dtype == FLOAT:
            truncations.get([]).append(True)
        value = value.astype(self.dtype)
        if isinstance(key, Symbol) and key.dtype == BOOL and key.shape == self.shape and not value.ndim:
            value = np.where(key, value, self)
            key = ...
        owner, window = self._window or (self, lambda labels: labels)

        def assign(labels: np.ndarray, new: np.ndarray) -> np.ndarray:
            window(labels)[key] = new
            return labels

        owner._become(rearrange(assign, owner, value))
        for reference in list(owner._views):
            view = reference()
            if view is not None and view._window is not None:
                view._become(rearrange(view._window[1], owner.copy()))

    def _as_view(self, source: Symbol, function: Callable[[np.ndarray], np.ndarray]) -> Symbol:
        """Note that NumPy would share this array's memory with `source`, so that a write to either reaches both."""
        owner, outer = source._window or (source, lambda labels: labels)
        self._window = owner, lambda labels: function(outer(labels))
        owner._views += (weakref.ref(self),)
        return self

    def _become(self, other: Symbol) -> None:
        self.terms, self.axis = other.terms, other.axis

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not any(hasattr(kind, name) for kind in (np.ndarray, np.float64, int)):
            raise AttributeError(name)
        if name not in _METHODS:
            self._refuse(f"the array attribute {name!r}")
        return lambda *args, **options: getattr(np, name)(self, *args, **options)

    def reshape(self, *shape: Any) -> Symbol:
        if shape == (self.shape,):
            return self
        return rearrange(lambda labels: labels.reshape(*shape), self)

    def transpose(self, *axes: Any) -> Symbol:
        return rearrange(lambda labels: labels.transpose(*axes), self)

    def copy(self) -> Symbol:
        return Symbol(self.graph, self.terms, self.dtype, self.axis)

    def __deepcopy__(self, _: Any) -> Symbol:
        return self.copy()

    def clip(self, min: Any = None, max: Any = None) -> Any:
        return np.clip(self, min, max)

    def flatten(self) -> Symbol:
        return self.reshape(-1).copy()

    def astype(self, dtype: Any, copy: bool = True) -> Symbol:
        dtype = np.dtype(dtype)
        if dtype not in (BOOL, INT, FLOAT):
            raise UntraceableError(f"conversion to {dtype}")
        if dtype == self.dtype and not copy:
            return self
        converted: Any = self
        if dtype == BOOL:
            converted = self != 0
        elif dtype == INT and self.dtype == FLOAT:
            converted = np.trunc(self) + 0.0
        return Symbol(self.graph, converted.terms, dtype, converted.axis)

    def _refuse(self, operation: str) -> NoReturn:
        nodes = ancestry(self.terms.flat) if self.axis is None else []
        raise UntraceableError(operation, (node.detail for node in nodes if node.op is INPUT))

    def __bool__(self) -> bool:
        self._refuse("a Python branch on an array (np.where can be traced)")

    def __float__(self) -> float:
        self._refuse("conversion to a Python float, as the math module does")

    def __index__(self) -> int:
        self._refuse("use as a Python integer or an index (smc.lookup can be traced)")

    def __round__(self, ndigits: Any = None) -> int:
        self._refuse("Python's round (np.round can be traced)")

    def __trunc__(self) -> int:
        self._refuse("conversion to a Python integer, as the math module does")

    def __contains__(self, item: Any) -> bool:
        self._refuse("a search with `in`")

    def __format__(self, specification: str) -> str:
        self._refuse("conversion to text")

    def __hash__(self) -> int:
        self._refuse("use as a dictionary key")

    def __str__(self) -> str:
        self._refuse("conversion to text")


def pack(terms: Sequence[Term], shape: tuple[int, ...]) -> np.ndarray:
    """Return the terms as an object array of some shape."""
    return np.fromiter(terms, dtype=object, count=len(terms)).reshape(shape)


def graph_of(*values: Any) -> Graph | None:
    """Return the graph of the first symbol among some values, lists and object arrays, or None if there is none."""
    for value in values:
        if isinstance(value, Symbol):
            return value.graph
        if isinstance(value, np.ndarray) and value.dtype == object:
            value = value.ravel().tolist()
        if isinstance(value, list | tuple) and (graph := graph_of(*value)):
            return graph
    return None


def as_array(value: object) -> Array:
    """Convert a value to a symbol if it holds any symbols, and otherwise to a plain array."""
    if type(value) is Symbol or (type(value) is np.ndarray and not value.dtype.hasobject):
        return value
    graph = None if isinstance(value, float) else graph_of(value)
    return np.asarray(value) if graph is None else lift(graph, value)


def lift(graph: Graph, value: Any) -> Symbol:
    """Convert a number, an array or a nested list to a symbol."""
    if isinstance(value, Symbol):
        return value
    if isinstance(value, float):
        return Symbol(graph, pack([float(value)], ()), FLOAT, None)
    if graph_of(value):
        if isinstance(value, np.ndarray):
            return lift(graph, value.tolist())
        return rearrange(lambda *parts: np.stack(parts), *(lift(graph, part) for part in value))
    array = np.asanyarray(value)
    if type(array) is not np.ndarray or array.dtype.kind not in "biuf" or array.size > _MOST_CONSTANTS:
        raise UntraceableError(f"an operand of type {type(value).__name__}, dtype {array.dtype}, shape {array.shape}")
    dtype = {"b": BOOL, "f": FLOAT}.get(array.dtype.kind, INT)
    return Symbol(graph, array.astype(float).astype(object), dtype, None)


def align(*operands: Symbol) -> tuple[list[np.ndarray], int | None]:
    """Return the operands' terms broadcast together, and the particle axis of the result."""
    ndim = len(np.broadcast_shapes(*(operand.shape for operand in operands)))
    axes = {operand.axis + ndim - operand.ndim for operand in operands if operand.axis is not None}
    if len(axes) > 1:
        raise UntraceableError("an operation between different particles")
    axis = axes.pop() if axes else None
    arrays = [operand.terms.reshape((1,) * (ndim - operand.ndim) + operand.terms.shape) for operand in operands]
    if axis is not None:
        arrays = [array if array.shape[axis] == 1 else _collapse_particle_axis(array, axis) for array in arrays]
    if any(array.shape != arrays[0].shape for array in arrays):
        arrays = list(np.broadcast_arrays(*arrays))
    return arrays, axis


def _collapse_particle_axis(terms: np.ndarray, axis: int) -> np.ndarray:
    """Cut the particle axis of a constant, such as ``np.zeros(len(x))``, to length one."""
    first = terms.take([0], axis)
    if not np.all(terms == first):
        raise UntraceableError("an array that differs by particle and comes from neither the state nor `rng`")
    return first


def elementwise(formula: Callable[..., Term], dtype: np.dtype, *operands: Symbol) -> Symbol:
    """Apply ``formula(graph, *terms)`` to each item of the broadcast operands."""
    graph = operands[0].graph
    shaped = {(operand.terms.shape, operand.axis) for operand in operands if operand.terms.ndim}
    if len(shaped) <= 1:  # In the usual case, only scalars need broadcasting.
        shape, axis = shaped.pop() if shaped else ((), None)
        size = math.prod(shape)
        columns = [operand.terms.flat if operand.terms.ndim else [operand.terms[()]] * size for operand in operands]
    else:
        arrays, axis = align(*operands)
        shape = arrays[0].shape
        columns = [array.flat for array in arrays]
    terms = [formula(graph, *args) for args in zip(*columns, strict=True)]
    return Symbol(graph, pack(terms, shape), dtype, axis)


def per_particle(graph: Graph, value: Array) -> Symbol:
    """Convert a value to a symbol whose first axis is the particle axis."""
    symbol = lift(graph, value)
    if symbol.axis == 0:
        return symbol
    marker = Symbol(graph, np.full((1,) * symbol.ndim, 0.0, dtype=object), FLOAT, 0)
    return Symbol(graph, align(symbol, marker)[0][0], symbol.dtype, 0)


def spread(graph: Graph | None, value: Array, shape: tuple[int, ...]) -> Array:
    """Broadcast a value to a shape whose first axis is the particle axis. It becomes a symbol if there is a graph."""
    if graph is None:
        return np.broadcast_to(value, shape)
    frame = Symbol(graph, np.full((1, *shape[1:]), 0.0, dtype=object), FLOAT, 0)
    symbol = lift(graph, value)
    return Symbol(graph, align(symbol, frame)[0][0], symbol.dtype, 0)


def is_zero(value: Array) -> bool:
    """Return whether every item is known to be zero."""
    return bool(np.all((value.terms if isinstance(value, Symbol) else value) == 0.0))


def unstack(symbol: Symbol, axis: int) -> list[Symbol]:
    """Return the slices along an axis, which must not be the particle axis."""
    axis = range(symbol.ndim)[axis]
    if axis == symbol.axis:
        raise UntraceableError("a reduction or loop across particles")
    remaining = None if symbol.axis is None else symbol.axis - (symbol.axis > axis)
    terms = np.moveaxis(symbol.terms, axis, 0)
    return [Symbol(symbol.graph, terms[k, ...], symbol.dtype, remaining) for k in range(len(terms))]


def rearrange(function: Callable[..., Any], *operands: Symbol) -> Symbol:
    """Apply a function that only moves items about.

    NumPy itself runs it, on integer labels that say which term and which particle each item is, so slicing,
    stacking and reshaping mean exactly what they mean for real arrays.
    """
    graph = operands[0].graph
    n_particles = graph.n_particles
    terms = {identity(term): term for operand in operands for term in operand.terms.flat}
    numbers = {key: number for number, key in enumerate(terms)}
    labelled = []
    for operand in operands:
        labels = np.array([numbers[identity(term)] for term in operand.terms.flat], int).reshape(operand.terms.shape)
        # The index `n_particles` marks an item that is the same for all particles.
        particle = n_particles if operand.axis is None else _particle_indices(n_particles, operand.axis, operand.ndim)
        labelled.append(np.asarray(labels * (n_particles + 1) + particle))
    moved = function(*labelled)
    number, owner = np.divmod(moved, n_particles + 1)
    axis = None
    if np.any(owner != n_particles):
        axis = next((k for k in range(owner.ndim) if _is_particle_axis(number, owner, k, n_particles)), None)
        if axis is None:
            raise UntraceableError("indexing or reshaping across particles")
        number = number.take([0], axis)
    listed = list(terms.values())
    dtype = np.result_type(*(operand.dtype for operand in operands))
    result = Symbol(graph, pack([listed[k] for k in np.ravel(number)], np.shape(number)), dtype, axis)
    is_view = len(operands) == 1 and np.may_share_memory(moved, labelled[0])
    return result._as_view(operands[0], function) if is_view else result


def _particle_indices(n_particles: int, axis: int, ndim: int) -> np.ndarray:
    return np.arange(n_particles).reshape((n_particles,) + (1,) * (ndim - axis - 1))


def _is_particle_axis(number: np.ndarray, owner: np.ndarray, axis: int, n_particles: int) -> bool:
    """Return whether the particles lie in order along an axis, each with the same term."""
    if owner.shape[axis] != n_particles:
        return False
    in_place = (owner == _particle_indices(n_particles, axis, owner.ndim)) | (owner == n_particles)
    return bool(np.all(in_place & (number == number.take([0], axis))))
