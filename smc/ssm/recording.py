"""Records, on each result, the call that made it."""

from __future__ import annotations

import contextlib
import contextvars
import dataclasses
import functools
import inspect
import secrets
import textwrap
import time
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar, cast

import numpy as np

from smc.distributions.base import brief, most_shown
from smc.errors import collected_warnings, options_by_name
from smc.results.provenance import Provenance
from smc.ssm.components import Observation, Proposal, Transition
from smc.ssm.error_context import describe
from smc.ssm.model import StateSpaceModel

Routine = TypeVar("Routine", bound=Callable[..., Any])
_COMPONENTS = Transition | Observation | Proposal
_MOST_SHOWN = 400


def recorded(routine: Routine) -> Routine:
    """Give a routine's result its `provenance`. Its first argument is the model, or a function that builds it."""
    parameters = inspect.signature(routine).parameters
    names = [name for name, parameter in parameters.items() if parameter.kind is parameter.POSITIONAL_OR_KEYWORD]
    takes_rng = "rng" in parameters or "options" in parameters

    @functools.wraps(routine)
    def call(*arguments: Any, **options: Any) -> Any:
        if takes_rng and options.get("rng") is None:
            options["rng"] = secrets.randbits(32)
        given = dict(zip(names, arguments, strict=False)) | options
        context = contextvars.copy_context()
        context.run(most_shown.set, _MOST_SHOWN)
        words = context.run(_in_words, routine.__name__, given)
        began = time.perf_counter()
        with collected_warnings() as warnings:
            result = routine(*arguments, **options)
        vars(result)["provenance"] = Provenance(*words, time.perf_counter() - began, tuple(warnings))
        return result

    return cast(Routine, options_by_name(call))


def _in_words(routine: str, given: dict[str, Any]) -> tuple[str, str]:
    """Return a text for the call, and one for the model."""
    shown: list[str] = []
    for name, value in given.items():
        is_named_only = name in ("model", "build", "data", "scene", "detections")
        follows_a_keyword = any("=" in earlier for earlier in shown)
        shown.append(f"{name}=" * follows_a_keyword + name if is_named_only else f"{name}={_text(value)}")
    parts = (part for name in ("model", "scene", "build", "proposal", "update") for part in _describe(given.get(name)))
    return f"smc.{routine}({', '.join(shown)})", "\n\n".join(dict.fromkeys(parts))


def _text(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key!r}: {_text(item)}" for key, item in value.items()) + "}"
    if isinstance(value, np.random.Generator):
        return f"<generator in the state {value.bit_generator.state}>"
    if hasattr(value, "dist") and hasattr(value, "kwds"):
        given = [*map(repr, value.args), *(f"{name}={item!r}" for name, item in value.kwds.items())]
        return f"scipy.stats.{value.dist.name}({', '.join(given)})"
    return describe(value) if isinstance(value, _COMPONENTS) else getattr(value, "__name__", None) or repr(value)


def _describe(subject: Any, seen: tuple[Any, ...] = ()) -> Iterator[str]:
    """Yield the source of the user's code in a model, a component or a function; and then a model's parameters."""
    if any(subject is earlier for earlier in seen):
        return
    inner: list[Any] = []
    is_scene = type(subject).__module__ == "smc.multitarget.model"  # which lies above this package
    if isinstance(subject, StateSpaceModel):
        inner = [subject.transition, subject.observation]
    elif is_scene:
        inner = [subject.target.transition, subject.target.observation, subject.detection]
    elif isinstance(subject, list | tuple) and len(subject) < 100:
        inner = list(subject)
    elif isinstance(subject, _COMPONENTS):
        inner = [type(subject), *getattr(subject, "__dict__", {}).values()]
    elif isinstance(subject, functools.partial):
        inner = [subject.func]
        yield f"# with {_text(subject.keywords)}"
    elif isinstance(subject, type | types.FunctionType) and not subject.__module__.startswith("smc."):
        if isinstance(subject, types.FunctionType):
            named = (subject.__globals__.get(name) for name in subject.__code__.co_names)
            inner = [item for item in named if getattr(item, "__module__", None) == subject.__module__]
            yield from _constants(subject)
            yield from filter(None, [_source(subject.__code__)])
        elif issubclass(subject, _COMPONENTS):
            yield from _describe_class(subject)
    for item in inner:
        yield from _describe(item, (*seen, subject))
    if is_scene or isinstance(subject, StateSpaceModel):
        with contextlib.suppress(TypeError):  # a part is no component, and the routine will say so
            yield repr(subject)


def _describe_class(kind: Any) -> Iterator[str]:
    """Yield the constants that a component class's methods read, and then the source of the class."""
    members = (getattr(item, "__func__", item) for name, item in vars(kind).items() if not name.startswith("__"))
    methods = [item for item in members if isinstance(item, types.FunctionType) and _source(item.__code__)]
    for method in methods:
        yield from _constants(method)
    fields = [f"{field.name}: object" for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    columns = [f"columns = {kind.columns!r}"] if "columns" in vars(kind) else []
    sources = [*filter(None, ["\n".join(fields + columns)]), *(_source(method.__code__) for method in methods)]
    if body := textwrap.indent("\n\n".join(sources), "    "):
        yield "@dataclass\n" * bool(fields) + f"class {kind.__name__}({kind.__base__.__name__}):\n{body}"


def _constants(function: types.FunctionType) -> Iterator[str]:
    """Return a line for each number or array that a function takes from its module or its closure."""
    values = {name: function.__globals__.get(name) for name in function.__code__.co_names}
    with contextlib.suppress(ValueError):  # a cell may still be empty
        captured = (cell.cell_contents for cell in function.__closure__ or ())
        values.update(zip(function.__code__.co_freevars, captured, strict=True))
    return (f"{name} = {brief(value)}" for name, value in values.items() if isinstance(value, int | float | np.ndarray))


@functools.lru_cache(maxsize=256)
def _source(code: types.CodeType) -> str:
    with contextlib.suppress(Exception):  # typed at a prompt, or run by a tool; a run must not fail for want of it
        return "" if code.co_name.startswith("__") else textwrap.dedent(inspect.getsource(code)).strip()
    return ""
