"""Says which part of a model failed, with which parameters, and at which row."""

from __future__ import annotations

import dataclasses
import re
import traceback
from collections.abc import Callable
from typing import Any

import numpy as np

from smc.distributions.base import brief
from smc.errors import InvalidValueError, ModelError, StateOverflowError

# Python's and NumPy's words for the usual mistakes in a model's methods, and what to write instead.
_ADVICE = {
    r"(0-dimensional|length-1|size-1) arrays can be converted": (
        "A state is an array, with a value for each particle. Use np.exp, np.sqrt and the like, not math or float()."
    ),
    r"truth value of an array": (
        "A state is an array, with a value for each particle. Use np.where, np.maximum, np.minimum, & and |, "
        "not if, max, min, and, or."
    ),
    r"only integers, slices|indices must be integers|arrays used as indices|only integer scalar arrays": (
        "To read a table at a state, a time or a column, use smc.lookup(table, index)."
    ),
    r"'numpy.float64' object has no attribute '(day|week|month|hour|year|total_seconds|seconds)": (
        "step.t and step.dt are numbers, in time_unit. For the calendar, add a column such as data.index.day_of_week."
    ),
    r"(operand|supported between).*'States'": "x holds all the states. Read one by its name, as x.name.",
    r"(operand|supported between).*'Readings'": "y holds all the sensor's columns. Read one as y['name'].",
    r"(operand|supported between).*'Step'": "A step is not a number. Read step.dt, step.t or step['name'].",
    r"(operand|supported between).*'(\w*Normal|StudentT|Laplace|Uniform|Gamma|Exponential|Poisson|Binomial)'": (
        "A distribution is not a draw. Put the arithmetic in its parameters, as in smc.Normal(x.name + 1, 0.1); or "
        "define sample(x, step, rng), and draw from rng."
    ),
}


def describe(component: Any) -> str:
    """Return a component's class and parameters, as text for a message."""
    if isinstance(component, str):
        return component
    if isinstance(component, tuple):
        return " with ".join(map(describe, component))
    is_record = dataclasses.is_dataclass(component)
    names = [field.name for field in dataclasses.fields(component)] if is_record else list(vars(component))
    methods = {name for name in names if not is_record and callable(getattr(type(component), name, None))}
    values = {name: getattr(component, name, None) for name in names if name[0] != "_" and name not in methods}
    shown = [f"{name}={brief(value)}" for name, value in values.items() if value is not None]
    return f"{type(component).__name__}({', '.join(shown)})"


def located(component: Any, where: str, message: str) -> str:
    """Return a message that begins with the component and the row."""
    return f"{describe(component)} at {where}: {message}"


class ErrorContext:
    """A context for a component's code, which adds the component and the row to its errors.

    NumPy's own warnings are silenced. They would only repeat the library's checks, and on one engine alone.
    """

    __slots__ = ("_component", "_quiet", "_where")

    def __init__(self, component: Any, where: Callable[[], str]) -> None:
        self._component = component
        self._where = where
        self._quiet = np.errstate(all="ignore")

    def __enter__(self) -> None:
        self._quiet.__enter__()

    def __exit__(self, kind: Any, error: BaseException | None, trace: Any) -> None:
        self._quiet.__exit__(kind, error, trace)
        if not isinstance(error, Exception) or hasattr(error, "smc_located"):
            return
        component = self._component
        where = self._where()
        failure = error
        if isinstance(error, ModelError):
            error.args = (located(component, where, str(error)),)
        elif isinstance(error, ValueError) and _from_generator(error):
            kind = StateOverflowError if "too large" in str(error) else InvalidValueError
            failure = kind(located(component, where, f"rng was given a bad parameter: {error}."))
        else:
            error.add_note(f"Raised by {describe(component)} at {where}.")
            for pattern, advice in _ADVICE.items():
                if re.search(pattern, str(error)):
                    error.add_note(advice)
        vars(failure)["smc_located"] = True
        if failure is not error:
            raise failure from error


def _from_generator(error: Exception) -> bool:
    """Return whether NumPy's generator, which is written in Cython, refused a value rather than a shape."""
    source = traceback.extract_tb(error.__traceback__)[-1].filename
    return source.endswith(("_common.pyx", "_generator.pyx")) and "broadcast" not in str(error)
