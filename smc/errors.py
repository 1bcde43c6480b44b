"""The errors and warnings of the library, and the wording that their messages share."""

from __future__ import annotations

import contextlib
import difflib
import functools
import inspect
import numbers
import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from types import FrameType
from typing import Any, TypeVar, cast

_PACKAGE = os.path.dirname(__file__) + os.sep
Function = TypeVar("Function", bound=Callable[..., Any])


class DataError(ValueError):
    """The data cannot be used as they are."""


class NoColumnError(DataError):
    """The model reads a column that the data lack."""

    def __init__(self, message: str, name: object = None) -> None:
        super().__init__(message)
        self.name = name


class ModelError(ValueError):
    """The model is ill formed, or does not suit the algorithm."""


class InvalidValueError(ModelError):
    """A model of the right form produced a value outside its range. `example` is that value, if it is known."""

    example = float("nan")


class StateOverflowError(InvalidValueError):
    """A state, a rate or a variance has grown past the largest value that can be used."""

    @classmethod
    def at(cls, state: str, where: str) -> StateOverflowError:
        return cls(f"The state {state!r} overflows at {where}. Check that the transition is stable, and its time unit.")


class ZeroLikelihoodError(ValueError):
    """No particle, or no state at all, can explain a row."""


class DegeneracyWarning(UserWarning):
    """So few particles or draws carry weight that the answer is unreliable."""


class ConvergenceWarning(UserWarning):
    """An iterative method has not converged."""


def in_library(frame: FrameType) -> bool:
    """Return whether a stack frame runs this package's code."""
    return is_library_file(frame.f_code.co_filename)


def is_library_file(path: str) -> bool:
    return path.startswith(_PACKAGE)


class Note(str):
    """The words of a warning, with its `category`."""

    category: type[Warning]


_collectors: ContextVar[tuple[tuple[list[Note], bool], ...]] = ContextVar("collectors", default=())


@contextlib.contextmanager
def collected_warnings(quiet: bool = False) -> Iterator[list[Note]]:
    """Yield a list that collects this thread's warnings from the library. If `quiet`, they go no further."""
    notes: list[Note] = []
    token = _collectors.set(((notes, quiet), *_collectors.get()))
    try:
        yield notes
    finally:
        _collectors.reset(token)


_catcher: ContextVar[list[Note] | None] = ContextVar("catcher", default=None)
_diverting = threading.Lock()


@contextlib.contextmanager
def caught_warnings() -> Iterator[list[Note]]:
    """Yield a list that collects this thread's warnings from any code. They go no further.

    `warnings.catch_warnings` acts on all threads, and two that overlap leave it acting for good. So one thread at a
    time diverts the warnings, each to the list of its own thread. In between, those of other code are shown.
    """

    def divert(message: Warning | str, category: type[Warning], *place: Any) -> None:
        if (own := _catcher.get()) is None:
            show(message, category, *place)
        else:
            _note(own, str(message), category)

    with collected_warnings(quiet=True) as notes, contextlib.ExitStack() as stack:
        stack.callback(_catcher.reset, _catcher.set(notes))
        if _diverting.acquire(blocking=False):
            stack.callback(_diverting.release)
            stack.enter_context(warnings.catch_warnings(action="always"))
            show = warnings.showwarning
            warnings.showwarning = cast(Any, divert)
        yield notes


def _note(notes: list[Note], message: str, category: type[Warning]) -> None:
    if message not in notes:
        note = Note(message)
        note.category = category
        notes.append(note)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning that points at the user's own line."""
    for notes, quiet in _collectors.get():
        _note(notes, message, category)
        if quiet:
            return
    frame = sys._getframe()
    level = 1
    while frame.f_back is not None and in_library(frame):
        frame = frame.f_back
        level += 1
    warnings.warn(message, category, stacklevel=level)


def suggest(name: object, known: Iterable[object]) -> str:
    """Return a sentence that offers the known name nearest to `name`, or else lists the known names."""
    spellings = {str(candidate).strip().lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(str(name).strip().lower(), spellings, n=1, cutoff=0.5)
    if nearest:
        return f"Did you mean {spellings[nearest[0]]!r}?"
    listed = ", ".join(map(repr, list(spellings.values())[:12]))
    return f"Known names: {listed or 'none'}{', ...' if len(spellings) > 12 else ''}."


def options_by_name(function: Function) -> Function:
    """Make a function name its options to a caller who gives one by position, or gives an unknown one."""
    parameters = inspect.signature(function).parameters
    n_positional = sum(one.kind is one.POSITIONAL_OR_KEYWORD for one in parameters.values())
    keyword_only = [name for name, one in parameters.items() if one.kind is one.KEYWORD_ONLY]
    takes_any = any(one.kind is one.VAR_KEYWORD for one in parameters.values())
    title = function.__qualname__.removesuffix(".__init__")

    @functools.wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        if len(arguments) > n_positional:
            listed = ", ".join(f"{name}=" for name in keyword_only)
            raise TypeError(f"{title} was given {arguments[n_positional]!r:.40} by position. Give by name: {listed}")
        for name in options:
            if name not in parameters and not takes_any:
                meant = "rng" if name in ("seed", "random_state") else name
                known = [known for known in parameters if known != "self"]
                raise TypeError(f"{title} has no option {name!r}. {suggest(meant, known)}")
        return function(*arguments, **options)

    return cast(Function, call)


def check_choice(option: str, value: object, choices: Iterable[str]) -> None:
    """Refuse a value that is not one of an option's `choices`."""
    choices = list(choices)
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{option}={value!r} is not available. {suggest(value, choices)}")


def check_count(option: str, value: object, most: int = 2**31 - 1) -> int:
    """Return a positive whole number, which may be written as a float such as ``1e5``."""
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        number = float(value)
        if 1 <= number <= most and number.is_integer():
            return int(number)
    raise ValueError(f"{option} must be a whole number from 1 to {most:,}, got {value!r}.")
