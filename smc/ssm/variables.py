"""The variables outside a function that its code reads: those of its module, and those of its closure."""

from __future__ import annotations

import builtins
import contextlib
import dis
import functools
import itertools
import types
from collections.abc import Iterator
from typing import Any, NamedTuple


class Names(NamedTuple):
    """What some code names, with the code that is nested in it.

    Attributes
    ----------
    globals : tuple
        The module's variables that it reads.
    attributes : tuple of pairs
        Each variable that it reads an attribute of, as in ``config.noise``, and that attribute.
    assigned : frozenset
        The outer variables and the attributes that it assigns to.
    assigns_global : bool
    """

    globals: tuple[str, ...]
    attributes: tuple[tuple[str, str], ...]
    assigned: frozenset[str]
    assigns_global: bool


@functools.lru_cache(maxsize=1024)
def names_in_code(code: types.CodeType) -> Names:
    nested = (part for part in constants(code) if isinstance(part, types.CodeType))
    steps = [(step.opname, step.argval) for part in nested for step in dis.get_instructions(part)]
    read = dict.fromkeys(name for operation, name in steps if operation == "LOAD_GLOBAL")
    attributes = dict.fromkeys(
        (owner, name)
        for (first, owner), (second, name) in itertools.pairwise(steps)
        if first in ("LOAD_GLOBAL", "LOAD_DEREF") and second == "LOAD_ATTR"
    )
    assigned = (
        name
        for operation, name in steps
        if operation in ("STORE_GLOBAL", "STORE_ATTR") or (operation == "STORE_DEREF" and name in code.co_freevars)
    )
    assigns_global = any(operation == "STORE_GLOBAL" for operation, _ in steps)
    return Names(tuple(read), tuple(attributes), frozenset(assigned), assigns_global)


def constants(value: Any) -> Iterator[Any]:
    """Yield some code and all its constants, those in its comprehensions and its written-out lists included."""
    yield value
    for item in value.co_consts if isinstance(value, types.CodeType) else value if isinstance(value, tuple) else ():
        yield from constants(item)


def closure_of(function: types.FunctionType) -> dict[str, Any]:
    """Return the present values in a function's closure, without those that have not been assigned yet."""
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):
            values[name] = cell.cell_contents
    return values


def globals_of(function: types.FunctionType) -> dict[str, Any]:
    """Return the present values of the module's variables that a function reads."""
    scope = function.__globals__
    return {name: scope[name] for name in names_in_code(function.__code__).globals if name in scope}


def undefined_in(function: types.FunctionType) -> set[str]:
    """Return the names that a function reads from its module, and that have not been defined yet."""
    return set(names_in_code(function.__code__).globals).difference(function.__globals__, vars(builtins))
