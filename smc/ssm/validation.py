"""Validates a new model's components, to catch mistakes that would be ignored or would fail far from their line."""

from __future__ import annotations

import difflib
import functools
import inspect
import numbers
import types
from collections.abc import Iterator
from typing import Any

from smc.errors import ModelError, warn
from smc.ssm.specification import Specification

_ARGUMENTS = {"distribution": ["x", "step"], "sample": ["x", "step", "rng"], "log_likelihood": ["y", "x", "step"]}
_LISTS = ("accumulators", "angles", "degrees")
_OPTIONS = {
    "transition": ("max_dt", "divisible", "accumulators", "angles"),
    "sensor": ("handles_missing", "grouped", "angles", "degrees"),
}


def review(model: Specification) -> None:
    """Validate the user's components. The ready-made ones check their own arguments."""
    for component in model.components:
        if not type(component.definition).__module__.startswith("smc."):
            _check_arguments(component.definition, component.method)
            _warn_of_unread(component.definition, _OPTIONS[component.kind], model)


def _check_arguments(component: Any, method: str) -> None:
    wanted = _ARGUMENTS[method]
    try:
        signature = inspect.signature(getattr(component, method), follow_wrapped=False)
        given = list(signature.bind(*wanted).arguments)
    except ValueError:  # compiled code may not say what it takes
        return
    except TypeError:
        given = None
    if given is None or (given != wanted and sorted(given) == sorted(wanted)):
        raise ModelError(
            f"{type(component).__name__}.{method} must be defined as {method}(self, {', '.join(wanted)}), with those "
            "arguments in that order."
        )


def _warn_of_unread(component: Any, options: tuple[str, ...], model: Specification) -> None:
    """Warn of an attribute that is nearly an option and that the user's methods never read, as it is a mistake."""
    owners = [kind for kind in type(component).__mro__[:-1] if not kind.__module__.startswith("smc.")]
    members = [item for owner in (*owners, component) for item in getattr(owner, "__dict__", {}).items()]
    known = [*model.layout.shapes, *model.columns]
    for name, value in members:
        option = _nearest(name, options)
        is_valid_option = name == option and (value is not True or name not in _LISTS)
        if option is None or is_valid_option:
            continue
        if option in _LISTS:
            listed = value if isinstance(value, list | tuple | set) else [value]
            fits = value is True or (bool(listed) and all(isinstance(item, str) and item in known for item in listed))
        else:
            fits = isinstance(value, numbers.Real if option == "max_dt" else bool)
        if fits and not any(name in _names_in(member) for key, member in members if key != "__init__"):
            example = list(getattr(component, "columns", known))[:1]
            if name == option:
                advice = f"Make it a list of names, such as {option} = {example!r}."
            else:
                advice = f"Did you mean {option!r}?"
            warn(f"{type(component).__name__} sets {name} = {value!r}, which nothing reads. {advice}")


@functools.lru_cache(maxsize=1024)
def _nearest(name: str, options: tuple[str, ...]) -> str | None:
    if name.startswith("_"):
        return None
    spellings = {
        "_".join(order): option for option in options for order in (option.split("_"), option.split("_")[::-1])
    }
    return next((spellings[near] for near in difflib.get_close_matches(name.lower(), spellings, 1, 0.85)), None)


def _names_in(member: Any) -> Iterator[str]:
    """Yield the attributes and globals that a method or a property mentions."""
    function = member.fget if isinstance(member, property) else member
    code = getattr(inspect.unwrap(function), "__code__", None) if callable(function) else member
    if isinstance(code, types.CodeType) and code.co_name not in ("__repr__", "__eq__", "__hash__"):
        yield from code.co_names
        for constant in code.co_consts:
            yield from _names_in(constant)
