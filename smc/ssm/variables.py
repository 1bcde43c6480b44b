"""The variables outside a function that its code reads: those of its module, and those of its closure."""

from __future__ import annotations

import collections
import contextlib
import dis
import functools
import itertools
import sys
import sysconfig
import types
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from smc.errors import is_library_file
from smc.ssm.generators import GENERATORS, scipy_generator

_INSTALLED = ("<frozen", *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")))
_ADDING = ("append", "appendleft", "add", "extend")
_CHANGING = (*_ADDING, "clear", "fill", "insert", "pop", "popleft", "remove", "rotate", "setdefault", "update")
_MAKERS = "default_rng", "RandomState", "Random", "SystemRandom"


class Names(NamedTuple):
    """What some code names, with the code that is nested in it.

    Attributes
    ----------
    globals : tuple
        The module's variables that it reads.
    compares : bool
        Whether it makes any comparison.
    assigned_variables, assigned_attributes : frozenset
        The outer variables and the attributes that it assigns to.
    loads, additions : Counter
        How often it loads each variable or attribute, and how often only to add to it, as by ``+=`` or `append`.
    stores : Counter
        How often it loads each name only to store into it, as `table` in ``table[key] = value``.
    changed_in_place : frozenset
        The names in `stores`, and the names on which it calls a method such as `append` or `pop`.
    branches : bool
        Whether it has a conditional jump.
    spelt : frozenset
        All the names that it loads, and all the strings that are written in it.
    """

    globals: tuple[str, ...]
    compares: bool
    assigned_variables: frozenset[str]
    assigned_attributes: frozenset[str]
    loads: collections.Counter[str]
    additions: collections.Counter[str]
    stores: collections.Counter[str]
    changed_in_place: frozenset[str]
    branches: bool
    spelt: frozenset[str]


class Usage(NamedTuple):
    """What the code of a class or a function does with the names that it changes.

    Attributes
    ----------
    write_only : set
        The counters and logs, which it adds to and never reads.
    variables : list of pairs
        A function and a name, for each other outer variable that it assigns to, and for each that is a generator.
    functions : list
    """

    write_only: set[str]
    variables: list[tuple[types.FunctionType, str]]
    functions: list[types.FunctionType]


@functools.lru_cache(maxsize=1024)
def names_in_code(code: types.CodeType) -> Names:
    nested = (part for part in constants(code) if isinstance(part, types.CodeType))
    instructions = [
        instruction for part in nested for instruction in dis.get_instructions(part) if instruction.opname != "SWAP"
    ]

    def named(*operations: str) -> list[str]:
        return [instruction.argval for instruction in instructions if instruction.opname in operations]

    variables = ("LOAD_GLOBAL", "LOAD_DEREF")
    members = ("LOAD_ATTR", "LOAD_METHOD")
    additions = []
    for first, second in itertools.pairwise(instructions):
        if first.opname in variables + members and second.opname in members and second.argval in _ADDING:
            additions.append(first.argval)
        elif first.argrepr == "+=" and second.opname in ("STORE_ATTR", "STORE_GLOBAL", "STORE_DEREF"):
            additions.append(second.argval)

    # Python 3.13 joins two local variables in one instruction, which has the position of the first.
    pairs = [(one, following) for one, following in itertools.pairwise(instructions) if "_LOAD_FAST" in one.opname]
    loads = [one for one in instructions if one.opname.startswith(("LOAD_FAST", *variables, *members))]

    def targets(writes: list[dis.Instruction]) -> list[Any]:
        """Return the names that lead to what is written. In the source, they begin where the write does."""
        starts = set(map(_start, writes))
        names = [one.argval[0] if "_LOAD_FAST" in one.opname else one.argval for one in loads if _start(one) in starts]
        return names + [
            pair.argval[1]
            for pair, following in pairs
            if any(_lies_in(following, write) and not _lies_in(pair, write) for write in writes)
        ]

    stores = targets([one for one in instructions if one.opname in ("STORE_SUBSCR", "STORE_SLICE")])
    called = targets([one for one in instructions if one.opname in members and one.argval in _CHANGING])
    return Names(
        tuple(dict.fromkeys(named("LOAD_GLOBAL"))),
        bool(named("COMPARE_OP", "CONTAINS_OP")),
        frozenset(named("STORE_GLOBAL")) | frozenset(named("STORE_DEREF")).intersection(code.co_freevars),
        frozenset(named("STORE_ATTR")),
        collections.Counter(named(*variables, *members)),
        collections.Counter(additions),
        collections.Counter(stores),
        frozenset(stores + called),
        any("JUMP" in instruction.opname and "_IF_" in instruction.opname for instruction in instructions),
        frozenset(named(*variables, *members)).union(text for text in constants(code) if isinstance(text, str)),
    )


def _start(instruction: dis.Instruction) -> Any:
    return instruction.positions and (instruction.positions.lineno, instruction.positions.col_offset)


def _lies_in(inner: dis.Instruction, outer: dis.Instruction) -> bool:
    if inner.positions is None or outer.positions is None or None in (*inner.positions, *outer.positions):
        return False
    return _start(outer) <= _start(inner) < (outer.positions.end_lineno, outer.positions.end_col_offset)


@functools.lru_cache(maxsize=256)
def usage_by(owner: Any) -> Usage:
    """Return the `Usage` of a function or of a class's methods, including the functions that they name."""
    members = [item for kind in owner.__mro__ for item in vars(kind).values()] if isinstance(owner, type) else [owner]
    waiting = [unwrapped(member) for member in members]
    functions = {}
    while waiting:
        function = waiting.pop()
        if is_users(function) and function not in functions and function.__name__ != "__init__":
            functions[function] = names_in_code(function.__code__)
            waiting += [*globals_of(function).values(), *closure_of(function).values()]
    loads = sum((names.loads for names in functions.values()), collections.Counter[str]())
    additions = sum((names.additions for names in functions.values()), collections.Counter[str]())
    write_only = {name for name, count in additions.items() if count == loads[name]}
    variables = [
        (function, name)
        for function, names in functions.items()
        for name in sorted(names.assigned_variables - write_only)
        if loads[name]
    ]
    for function in functions:
        outer = globals_of(function) | closure_of(function)
        variables += [(function, name) for name, value in outer.items() if _is_generator(value)]
    return Usage(write_only, variables, list(functions))


def functions_of(definition: Any) -> list[types.FunctionType]:
    """Return the user's functions that a component's methods, or functions that it holds, may run."""
    held = [value for value in getattr(definition, "__dict__", {}).values() if isinstance(value, types.FunctionType)]
    return [function for owner in (definition.__class__, *held) for function in usage_by(owner).functions]


def maker_of_unseeded_generator(definitions: Iterable[Any]) -> types.FunctionType | None:
    """Return a function of some components that makes an unseeded generator each time it is called, if any does."""
    functions = (one for definition in definitions for one in functions_of(definition))
    makers = (one for one in functions if one.__name__ != "__post_init__" and _makes_unseeded_generator(one.__code__))
    return next(makers, None)


@functools.lru_cache(maxsize=1024)
def _makes_unseeded_generator(code: types.CodeType) -> bool:
    """Return whether some code, or code nested in it, calls the maker of a random generator with no arguments."""
    steps = [step for step in dis.get_instructions(code) if step.opname not in ("PRECALL", "PUSH_NULL")]
    return any(
        load.opname.startswith("LOAD") and load.argval in _MAKERS and (call.opname, call.arg) == ("CALL", 0)
        for load, call in itertools.pairwise(steps)
    ) or any(_makes_unseeded_generator(inner) for inner in code.co_consts if isinstance(inner, types.CodeType))


def _is_generator(value: Any) -> bool:
    return isinstance(value, GENERATORS) or scipy_generator(value) is not None


def unwrapped(member: Any) -> Any:
    """Return the function of a property, a static method or a class method; and any other member as it is."""
    if isinstance(member, property):
        return member.fget
    return member.__func__ if isinstance(member, staticmethod | classmethod) else member


def is_users(value: Any) -> bool:
    """Return whether a value is a function that is neither this library's nor an installed package's."""
    return isinstance(value, types.FunctionType) and not _is_installed_file(value.__code__.co_filename)


@functools.lru_cache(maxsize=1024)
def is_installed(module: str) -> bool:
    """Return whether a module is this library's, Python's or an installed package's, rather than the user's."""
    if module == "__main__":
        return False
    path = getattr(sys.modules.get(module), "__file__", None)
    return module.partition(".")[0] in sys.stdlib_module_names or (path is not None and _is_installed_file(str(path)))


@functools.lru_cache(maxsize=1024)
def _is_installed_file(path: str) -> bool:
    return is_library_file(path) or path.startswith(_INSTALLED)


def constants(value: Any) -> Iterator[Any]:
    """Yield some code and all its constants, those in its comprehensions and its written-out lists included."""
    yield value
    items = value.co_consts if isinstance(value, types.CodeType) else value
    if isinstance(items, tuple):
        for item in items:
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


def outer_value(function: types.FunctionType, name: str) -> Any:
    """Return the present value of a variable of a function's closure or module, or None if it has none."""
    return (closure_of(function) if name in function.__code__.co_freevars else function.__globals__).get(name)
