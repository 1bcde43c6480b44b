"""Notices a component that keeps state between calls. Only a method that calls it once a step, in order, may run it.

A new entry in a dictionary, or an attribute that gets its first value, is taken for a cache. Any other change is state.
"""

from __future__ import annotations

import collections
import functools
import itertools
import random
import types
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from smc.errors import ModelError
from smc.ssm.bound import Component

Contents = dict[tuple[Any, ...], Any]  # a token for each value that an object holds, by the path that leads to it
OWN_GENERATOR = "draws from a generator of its own"
_REPEATED = "this method calls it several times for a row, or out of order"
_PLAIN = str | bytes | int | float | np.generic
_OPAQUE = type | types.ModuleType | types.FunctionType | types.BuiltinFunctionType
# Those libraries fill caches of their own when they are read, and a live filter's functions are functions still.
_OPAQUE_MODULES = ("pandas", "scipy", "logging", "smc.live")
_GENERATORS = np.random.Generator | np.random.RandomState | random.Random
_MOST_ITEMS, _MOST_CELLS = 64, 1024  # that are looked at in one container or array, unless all are asked for


class StatefulError(ModelError):
    """An algorithm cannot follow the state that a component keeps between calls."""


def why_stateless(component: Component, is_repeated: bool) -> str | None:
    """Return why a call may not change a component, if it may not. Raises if the component is already known to."""
    why = _REPEATED if is_repeated else component.why_stateless
    if why is not None and component.findings.state is not None:
        raise refusal(component, component.findings.state, why)
    if is_repeated and component.findings.is_unrepeatable:
        raise refusal(component, "gives two answers to the same call, as by drawing from another generator", _REPEATED)
    return why


def require_stateless(components: Iterable[Component]) -> None:
    """Refuse at once, for a method that repeats its calls, what earlier calls have shown to keep state."""
    for component in components:
        why_stateless(component, is_repeated=True)


def require_unchanged(component: Component, before: Contents, why: str | None) -> None:
    if (how := change(before, contents(component.definition))) is not None:
        raise refusal(component, how, why)


def refusal(component: Component, how: str, why: str | None) -> StatefulError:
    return StatefulError(
        f"{component.name} keeps state between calls: it {how}, and {why}. Take the time from step.t, keep any memory "
        "in a state, and draw only from the rng that sample is given. One bootstrap filter can run it as it is."
    )


def change(before: Contents, after: Contents) -> str | None:
    """Return words for how an object has changed its state, or None if it has at most filled a cache."""
    if before == after:
        return None
    paths = [path for path, token in before.items() if after.get(path) != token]
    if any(path[-1:] == (_GENERATORS,) for path in paths):
        return OWN_GENERATOR
    if not paths:
        return None
    return f"changes its attribute {paths[0][0]!r}" if paths[0] else "changes"


def contents(value: Any, whole: bool = False) -> Contents:
    """Return tokens for what an object holds. Large arrays and containers are only sampled, unless `whole`."""
    found: Contents = {}
    _collect(value, (), whole, found, set())
    return found


def own_generators(components: Iterable[Component]) -> list[str]:
    """Return the states of the generators that some components hold."""
    held = contents([component.definition for component in components])
    return [token for path, token in held.items() if path[-1:] == (_GENERATORS,)]


def global_generators() -> Any:
    """Return a value that changes with each draw from the global generator of NumPy or of Python."""
    _, words, place, *_ = np.random.get_state()  # noqa: NPY002 (only compared)
    return np.asarray(words).tobytes(), place, random.getstate()


def _collect(value: Any, path: tuple[Any, ...], whole: bool, found: Contents, visited: set[int]) -> None:
    if value is None:
        return
    if isinstance(value, _PLAIN):
        found[path] = value if value == value else "nan"
    elif isinstance(value, np.ndarray):
        cells = value if whole or value.size <= _MOST_CELLS else value.flat[:: value.size // _MOST_CELLS]
        found[path] = value.shape, zlib.crc32(cells.tobytes())
    elif isinstance(value, _GENERATORS):
        is_modern = isinstance(value, np.random.Generator)
        found[*path, _GENERATORS] = repr(value.bit_generator.state if is_modern else value.__reduce__()[2])  # type: ignore[union-attr]
    elif isinstance(value, _OPAQUE) or type(value).__module__.startswith(_OPAQUE_MODULES):
        found[path] = id(value)
    elif id(value) not in visited:
        visited.add(id(value))
        if isinstance(value, list | set | collections.deque):
            found[path] = len(value)
        for name, item in _members(value, whole):
            _collect(item, (*path, name), whole, found, visited)


def _members(value: Any, whole: bool) -> Any:
    limit = None if whole else _MOST_ITEMS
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
    own = getattr(value, "__dict__", {})
    inherited, cached = _class_names(value.__class__)
    members = [(name, getattr(value, name, None)) for name in inherited if name not in own]
    return members + [item for item in own.items() if item[0] not in cached]


def _position(iterator: Any) -> Any:
    """Return how far one of Python's own iterators has gone, if it will say."""
    try:
        return repr([part for part in iterator.__reduce__()[1:] if len(repr(part)) < 200])
    except TypeError:
        return None


@functools.lru_cache(maxsize=256)
def _class_names(kind: type) -> tuple[tuple[str, ...], frozenset[str]]:
    """Return the names of a class's data and slots, and those of its cached properties."""
    members = [
        item for owner in kind.__mro__[:-1] for item in vars(owner).items() if not item[0].startswith(("__", "_abc"))
    ]
    is_data = (isinstance(item, types.MemberDescriptorType) or not hasattr(item, "__get__") for _, item in members)
    data = dict.fromkeys(name for (name, _), chosen in zip(members, is_data, strict=True) if chosen)
    return tuple(data), frozenset(name for name, item in members if isinstance(item, functools.cached_property))
