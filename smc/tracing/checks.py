"""Range checks for both engines. Real values are checked at once, and checks on symbols are recorded in the graph."""

from __future__ import annotations

import contextlib
import math
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar

import numpy as np

from smc.errors import InvalidValueError, StateOverflowError
from smc.tracing.graph import Check, Node, Rule
from smc.tracing.symbol import Symbol
from smc.typing import Array

_LARGEST, _SMALLEST = sys.float_info.max, math.ulp(0.0)
HUGE = 1e15  # A value that is out of range, and beyond this, has overflowed.

NUMBER = Rule(-math.inf, math.inf, "a number")
# A location passes any NaN on to a state or a density. Those are checked, so a tape skips this rule.
LOCATION = Rule(-math.inf, math.inf, "a number, not NaN")
FINITE = Rule(-_LARGEST, _LARGEST, "finite")
POSITIVE = Rule(_SMALLEST, _LARGEST, "positive and finite")
NOT_NEGATIVE = Rule(0.0, _LARGEST, "finite and not negative")
PROBABILITY = Rule(0.0, 1.0, "from 0 to 1")
LOG_DENSITY = Rule(-math.inf, _LARGEST, "neither NaN nor +inf (a density of zero is -inf)")
_NO_FRACTION = Rule(0.0, 0.0, "zero")

_checking: ContextVar[bool] = ContextVar("checking", default=True)
_excuse: ContextVar[Callable[[np.ndarray, np.ndarray], bool] | None] = ContextVar("excuse", default=None)


@contextlib.contextmanager
def excusing(excuse: Callable[[np.ndarray, np.ndarray], bool]) -> Iterator[None]:
    """Have `require` pass real values for which a function, given them and which of them are bad, returns True."""
    token = _excuse.set(excuse)
    try:
        yield
    finally:
        _excuse.reset(token)


@contextlib.contextmanager
def unchecked() -> Iterator[None]:
    """Suspend `require`, so that a model can be evaluated at points where there is no particle."""
    token = _checking.set(False)
    try:
        yield
    finally:
        _checking.reset(token)


def require(value: Array, rule: Rule, subject: str) -> None:
    """Raise, now or when the tape runs, unless every item of `value` obeys the rule. NaN obeys none."""
    if not _checking.get():
        return
    if isinstance(value, Symbol):
        for term in value.terms.flat:
            if not isinstance(term, Node):
                require(term, rule, subject)
            elif not (rule is LOCATION and term.per_particle):
                value.graph.checks[Check(term, rule, subject)] = None
        return
    array = np.asarray(value)
    if not _all_obey(array, rule):
        is_bad = ~obeys(array, rule)
        if (excuse := _excuse.get()) is not None and excuse(array, is_bad):
            return
        bad = array[is_bad]
        raise out_of_range(violation(subject, rule, bad[0], len(bad), array.size), bad[0])


def _all_obey(values: np.ndarray, rule: Rule) -> bool:
    """Test the rule in as few passes as possible. Both `argmin` and `argmax` find a NaN, if there is one."""
    if values.size < 2:
        return not values.size or rule.low <= values.item() <= rule.high
    if rule.high < math.inf and not values.item(values.argmax()) <= rule.high:
        return False
    return (rule.low == -math.inf and rule.high < math.inf) or bool(rule.low <= values.item(values.argmin()))


def require_whole(value: Array, subject: str) -> None:
    """Raise, now or when the tape runs, unless every item of `value` is a whole number."""
    if value.dtype.kind == "f":
        require(value - np.floor(value), _NO_FRACTION, f"the fractional part of {subject}")


def obeys(values: np.ndarray, rule: Rule) -> np.ndarray:
    return (values >= rule.low) & (values <= rule.high)


def out_of_range(message: str, example: float) -> InvalidValueError:
    """Return the error for a value that breaks a rule. It is a `StateOverflowError` if the value is huge."""
    error = (StateOverflowError if abs(example) > HUGE else InvalidValueError)(message)
    error.example = float(example)
    return error


def violation(subject: str, rule: Rule, example: float, count: int = 1, size: int = 1) -> str:
    """Return the error message for a rule that `count` of `size` values break."""
    extent = f" ({count:,} of {size:,} values)" if size > 1 else ""
    return f"{subject} must be {rule.words}, got {float(example):.10g}{extent}."
