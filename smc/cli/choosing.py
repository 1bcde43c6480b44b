"""The model that ``--model`` names, and the values that ``--set`` gives."""

from __future__ import annotations

import functools
import importlib.util
import inspect
import math
import numbers
import sys
from collections.abc import Callable, Collection
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from smc.cli.catalogue import CATALOGUE
from smc.cli.messages import USERS_MODULE
from smc.errors import ModelError, suggest
from smc.ssm.model import StateSpaceModel

_FIRST_GUESS = 0.5  # which suits a scale, a rate, a probability and a correlation


class OwnModel(NamedTuple):
    """A model from the user's file.

    `names` lists its parameters, and `required` those that have no default. `guesses` has a first guess at each one
    that can be estimated.
    """

    build: Callable[..., StateSpaceModel]
    names: list[str]
    guesses: dict[str, float]
    required: list[str]
    prior: Any


def file_of(model: str) -> Path | None:
    """Return the path of the user's file, or None if the model is ready-made."""
    if model in CATALOGUE:
        return None
    path = model if model.endswith(".py") else model.rpartition(":")[0]
    if not path.endswith(".py"):
        raise ValueError(
            f"There is no model {model!r}. {suggest(model, CATALOGUE)} For your own, give FILE.py:FUNCTION."
        )
    return Path(path)


def load(model: str, path: Path) -> OwnModel:
    """Load the function, or the model, that ``FILE.py:NAME`` names. The name is ``build`` by default."""
    name = model[len(model.rpartition(".py")[0]) + len(".py:") :] or "build"
    module = _run_file(path)
    found = getattr(module, name, None)
    prior = getattr(module, "prior", None)
    if isinstance(found, StateSpaceModel):
        return OwnModel(lambda: found, [], {}, [], None)
    if not callable(found):
        own = [
            key
            for key, value in vars(module).items()
            if inspect.isfunction(value) or isinstance(value, StateSpaceModel)
        ]
        raise ModelError(f"{path} has no function {name!r}. {suggest(name, own)}")

    accepted = [one for one in inspect.signature(found).parameters.values() if one.kind is not one.VAR_KEYWORD]
    required = [one.name for one in accepted if one.default is one.empty]

    @functools.wraps(found)
    def build(**parameters: Any) -> StateSpaceModel:
        for one in accepted:
            if one.name in required and one.name not in parameters:
                raise ValueError(f"{name} in {path} needs a value for {one.name!r}, as in --set {one.name}=1.")
            value = parameters.get(one.name)
            if isinstance(one.default, bool) and isinstance(value, str):
                raise ValueError(f"--set {one.name} must be true or false, got {value!r}.")
        built = found(**parameters)
        if not isinstance(built, StateSpaceModel):
            raise ModelError(f"{name} in {path} must return a StateSpaceModel, got {type(built).__name__}.")
        return built

    guesses = {
        one.name: _FIRST_GUESS if one.name in required else float(one.default)
        for one in accepted
        if one.annotation not in (int, "int")
        and (one.name in required or (isinstance(one.default, numbers.Real) and not isinstance(one.default, bool)))
    }
    return OwnModel(build, [one.name for one in accepted], guesses, required, prior)


def _run_file(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(USERS_MODULE, path)
    assert spec is not None
    module = sys.modules[USERS_MODULE] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(path.resolve().parent))
    exec(compile(path.read_bytes(), str(path), "exec"), vars(module))
    return module


def values_of(pairs: list[str] | None, flag: str, names: Collection[str], numeric: Collection[str]) -> dict[str, Any]:
    """Parse ``name=value`` pairs. A parameter that is not `numeric` may also be an integer, a Boolean or text."""
    values: dict[str, Any] = {}
    for pair in pairs or ():
        name, equals, text = (part.strip() for part in pair.partition("="))
        if not equals or name in values:
            raise ValueError(f"{flag} takes NAME=VALUE, once for each name; got {pair!r}.")
        if name not in names:
            raise ValueError(f"{flag} names {name!r}, which is not a parameter of the model. {suggest(name, names)}")
        try:
            number = float(text)
        except ValueError:
            number = math.nan
        if name in numeric and not math.isfinite(number):
            raise ValueError(f"{flag} {name} must be a number, such as 0.5; got {text!r}.")
        if name not in numeric and number.is_integer():
            values[name] = int(number)
        elif math.isfinite(number):
            values[name] = number
        else:
            values[name] = {"true": True, "false": False}.get(text.lower(), text)
    return values


def split(names: str | None) -> list[str]:
    return [name.strip() for name in (names or "").split(",") if name.strip()]
