"""Describes what an object holds, so that a change to it can be noticed and named.

A counter or a log that the object's code never reads is left out, unless the whole object is asked for.
"""

from __future__ import annotations

import collections
import functools
import itertools
import sys
import types
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from smc.ssm.generators import GENERATORS, GLOBAL_GENERATOR, scipy_generator, state_of
from smc.ssm.variables import outer_value, usage_by

Contents = dict[tuple[Any, ...], Any]  # a token for each value that an object holds, by the path that leads to it
OWN_GENERATOR = "draws from a generator of its own"
SHARED_GENERATOR = "draws from a generator outside itself"
_PLAIN = str | bytes | int | float | np.generic
_OPAQUE = type | types.ModuleType | types.BuiltinFunctionType
# The objects of these libraries fill caches of their own when they are read, as a Path does.
_OPAQUE_LIBRARIES = (sys.stdlib_module_names | {"numba", "pandas", "scipy"}) - {
    *("builtins", "collections", "functools", "itertools", "queue", "types")
}
# How many items of a container, of one inside another, and of an array are looked at, unless all are asked for.
_MOST_ITEMS = 32
_MOST_INNER_ITEMS = 2
_MOST_CELLS = 1024


class Shared(NamedTuple):
    """A step in a path, to a variable that copies of the object share: one of its class, its module or a closure."""

    name: str


class Identity(NamedTuple):
    """The token of an object that is not looked into."""

    address: int


class Generator(NamedTuple):
    """The token of a random generator."""

    state: Any


def contents(value: Any, whole: bool = False) -> Contents:
    """Return tokens for what an object holds. Large arrays and containers are only sampled, unless `whole`."""
    return {path: _token(leaf, whole) for path, leaf in _leaves(value, (), whole, set())}


def generators_in(value: Any) -> list[Any]:
    """Return the random generators that an object holds, and does not share with its copies."""
    leaves = _leaves(value, (), False, set())
    return [leaf for path, leaf in leaves if isinstance(leaf, GENERATORS) and not is_shared(path)]


def is_shared(path: tuple[Any, ...]) -> bool:
    return Shared in map(type, path)


def changed_paths(before: Contents, after: Contents) -> list[tuple[Any, ...]]:
    """Return the paths whose values have changed or gone. Those that have only been added are not among them."""
    return [] if before == after else [path for path, token in before.items() if after.get(path) != token]


def change(before: Contents, after: Contents) -> str | None:
    """Return a phrase for how a component has changed, or None if it has at most filled a shared cache."""
    if before == after:
        return None
    added = [path for path in after if path not in before and not is_shared(path)]
    paths = changed_paths(before, after) + added
    if not paths:
        return None
    if drawn := [path for path in paths if isinstance(before.get(path), Generator)]:
        return SHARED_GENERATOR if all(map(is_shared, drawn)) else OWN_GENERATOR
    if (name := _shared_change(before, after)) is not None:
        return f"changes the variable {name!r}"
    first = paths[0][0]
    return f"changes its attribute {first.name if isinstance(first, Shared) else first!r}"


def changed_attributes(before: Contents, after: Contents) -> set[Any]:
    """Return the attributes of a component within which something has changed, or has been added."""
    return {path[0] for path in (*changed_paths(before, after), *after.keys() - before.keys())}


def without_identities(found: Contents) -> Contents:
    """Return the part of some contents that is equal for an object and its copy."""
    return {path: token for path, token in found.items() if type(token) is not Identity}


def _shared_change(before: Contents, after: Contents) -> str | None:
    """Return the name of a variable that has changed for all the copies of a component, if any has."""
    paths = (path for path in changed_paths(before, after) if path in after and type(after[path]) is not Generator)
    return next((step.name for path in paths for step in path if isinstance(step, Shared)), None)


def _leaves(value: Any, path: tuple[Any, ...], whole: bool, visited: set[int]) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Yield the path and the value of everything within an object that gets a token."""
    if value is None:
        return
    if isinstance(value, _PLAIN | np.ndarray) or _is_leaf(value.__class__):
        yield path, value
        if (generator := scipy_generator(value)) is not None:
            yield (*path, Shared("random_state") if generator is GLOBAL_GENERATOR else "random_state"), generator
    elif id(value) not in visited:
        visited.add(id(value))
        if isinstance(value, list | set | collections.deque) or (isinstance(value, dict) and not is_shared(path)):
            yield path, len(value)
        elif isinstance(value, types.FunctionType):
            yield path, value
        is_inner = path and type(path[-1]) is int
        limit = _MOST_INNER_ITEMS if is_inner else _MOST_ITEMS
        for name, item in _members(value, None if whole else limit):
            yield from _leaves(item, (*path, name), whole, visited)


@functools.lru_cache(maxsize=256)
def _is_leaf(kind: type) -> bool:
    return issubclass(kind, _OPAQUE | GENERATORS) or kind.__module__.partition(".")[0] in _OPAQUE_LIBRARIES


def _token(leaf: Any, whole: bool) -> Any:
    """Return a small value that changes when a leaf does."""
    if isinstance(leaf, _PLAIN):
        return leaf if leaf == leaf else "nan"
    if isinstance(leaf, pd.Series | pd.DataFrame):
        rows = leaf if whole else leaf.iloc[:: leaf.size // _MOST_CELLS + 1]
        columns = [rows.to_numpy()] if rows.ndim == 1 else [column.to_numpy() for _, column in rows.items()]
        digests = (hash(tuple(map(str, cells))) if cells.dtype.hasobject else _token(cells, True) for cells in columns)
        return leaf.shape, *digests
    if isinstance(leaf, np.ndarray):
        cells = leaf if whole or leaf.size <= _MOST_CELLS else leaf.flat[:: leaf.size // _MOST_CELLS]
        return leaf.shape, zlib.crc32(cells.tobytes())
    if isinstance(leaf, GENERATORS):
        return Generator(state_of(leaf))
    return leaf if type(leaf).__module__ in ("datetime", "decimal", "fractions") else Identity(id(leaf))


def _members(value: Any, limit: int | None) -> Iterable[tuple[Any, Any]]:
    """Return the names and values that an object holds, and at most `limit` of a container's items."""
    if isinstance(value, dict):
        return itertools.islice(value.items(), limit)
    if isinstance(value, list | tuple | set | collections.deque):
        return enumerate(itertools.islice(value, limit))
    if isinstance(value, types.MethodType):
        return [("__self__", value.__self__)]
    if isinstance(value, types.GeneratorType):
        frame = value.gi_frame
        return [] if frame is None else [("place", frame.f_lasti), *frame.f_locals.items()]
    if isinstance(value, Iterator) and not hasattr(value, "__dict__"):
        return [("place", _position(value))]
    is_function = isinstance(value, types.FunctionType)
    usage = usage_by(value if is_function else value.__class__)
    members: list[Any] = [(Shared(name), outer_value(function, name)) for function, name in usage.variables]
    if is_function:
        return members
    own = getattr(value, "__dict__", {})
    slots, data, left_out = _class_names(value.__class__)
    members += [(name, getattr(value, name, None)) for name in slots]
    members += [(Shared(name), getattr(value, name, None)) for name in data if name not in own]
    unread = () if limit is None else usage.write_only
    return members + [item for item in own.items() if item[0] not in left_out and item[0] not in unread]


def _position(iterator: Any) -> Any:
    """Return how far one of Python's own iterators has gone, if it will say."""
    try:
        return repr([part for part in iterator.__reduce__()[1:] if len(repr(part)) < 200])
    except TypeError:
        return None


@functools.lru_cache(maxsize=256)
def _class_names(kind: type) -> tuple[list[str], list[str], set[str]]:
    """Return the names of a class's slots and of the data that it reads, and those of its cached properties."""
    members = {name: item for owner in kind.__mro__[-2::-1] for name, item in vars(owner).items()}
    left_out = {name for name, item in members.items() if isinstance(item, functools.cached_property)}
    unread = left_out | usage_by(kind).write_only
    kept = {name: item for name, item in members.items() if name not in unread and not name.startswith(("__", "_abc"))}
    slots = [name for name, item in kept.items() if isinstance(item, types.MemberDescriptorType)]
    return slots, [name for name, item in kept.items() if not hasattr(item, "__get__")], left_out
