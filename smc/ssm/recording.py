"""Notes on each result the call that made it."""

from __future__ import annotations

import contextlib
import contextvars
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
    """Gives the routine's result its `provenance`. The first argument is the model, or the function that builds it."""
    parameters = inspect.signature(routine).parameters
    names = [name for name, one in parameters.items() if one.kind is one.POSITIONAL_OR_KEYWORD]
    draws = "rng" in parameters or "options" in parameters

    @functools.wraps(routine)
    def call(*arguments: Any, **options: Any) -> Any:
        if draws and options.get("rng") is None:
            options["rng"] = secrets.randbits(32)
        given, context = dict(zip(names, arguments, strict=False)) | options, contextvars.copy_context()
        context.run(most_shown.set, _MOST_SHOWN)
        words = context.run(_in_words, routine.__name__, given)
        began = time.perf_counter()
        with collected_warnings() as warnings:
            result = routine(*arguments, **options)
        vars(result)["provenance"] = Provenance(*words, time.perf_counter() - began, tuple(warnings))
        return result

    return cast(Routine, options_by_name(call))


def _in_words(routine: str, given: dict[str, Any]) -> tuple[str, str]:
    """The call, and the model."""
    shown = [name if name in ("model", "build", "data") else f"{name}={_text(value)}" for name, value in given.items()]
    parts = (part for name in ("model", "build", "proposal", "update") for part in _describe(given.get(name)))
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
    """The source of the user's code in a model, a component or a function; then a model's parameters."""
    if any(subject is earlier for earlier in seen):
        return
    inner: list[Any] = []
    if isinstance(subject, StateSpaceModel):
        inner = [subject.transition, subject.observation]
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
            members = (getattr(item, "__func__", item) for item in vars(subject).values())
            methods = [item for item in members if isinstance(item, types.FunctionType) and _source(item.__code__)]
            yield from (line for method in methods for line in _constants(method))
            columns = [f"columns = {subject.columns!r}"] if "columns" in vars(subject) else []  # type: ignore[union-attr]
            sources = [*columns, *(_source(method.__code__) for method in methods)]
            if body := textwrap.indent("\n\n".join(sources), "    "):
                yield f"class {subject.__name__}({subject.__base__.__name__}):\n{body}"  # type: ignore[union-attr]
    for item in inner:
        yield from _describe(item, (*seen, subject))
    if isinstance(subject, StateSpaceModel):
        with contextlib.suppress(TypeError):  # a part is no component, and the routine will say so
            yield repr(subject)


def _constants(function: types.FunctionType) -> Iterator[str]:
    """The numbers that it takes from its module or its closure."""
    values = {name: function.__globals__.get(name) for name in function.__code__.co_names}
    with contextlib.suppress(ValueError):  # a cell may still be empty
        values.update(
            zip(function.__code__.co_freevars, (c.cell_contents for c in function.__closure__ or ()), strict=True)
        )
    return (f"{name} = {brief(value)}" for name, value in values.items() if isinstance(value, int | float | np.ndarray))


@functools.lru_cache(maxsize=256)
def _source(code: types.CodeType) -> str:
    with contextlib.suppress(Exception):  # typed at a prompt, or run by a tool; a run must not fail for want of it
        return "" if code.co_name.startswith("__") else textwrap.dedent(inspect.getsource(code)).strip()
    return ""
