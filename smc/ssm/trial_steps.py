"""Chooses a few of a part's steps, among which each branch on `step` in its code nearly always goes both ways."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from smc.schedule.steps import COVARIATE, TIME, Key, Steps
from smc.ssm.parts import Part
from smc.ssm.variables import closure_of, constants, functions_of, globals_of, names_in_code

_MOST_LABELS = 8
_MOST_THRESHOLDS = 12


def trial_steps(part: Part, among: np.ndarray | None = None) -> Iterator[int]:
    """Yield the first step; then those where what has been read is least, greatest, another label, or at a threshold.

    Calls at them may read more, which adds further steps.
    """
    steps = part.steps
    members = np.arange(len(steps)) if among is None else np.flatnonzero(among)
    done: set[int] = set()
    known: set[Key] = set()
    waiting = members[:1].tolist()
    while waiting:
        done.update(waiting)
        yield from waiting
        keys = {key for key in steps.read if key[0] in (TIME, COVARIATE)} - known
        known |= keys
        waiting = sorted(set(_chosen(steps, keys, members, part)) - done) if len(members) > 1 else []


def _chosen(steps: Steps, keys: Collection[Key], members: np.ndarray, part: Part) -> Iterator[int]:
    """Yield the steps at which each key is extreme, takes another label, or crosses a threshold."""
    thresholds = [number for definition in part.definitions for number in _thresholds(definition)] if keys else []
    for key in keys:
        values = steps.column(key)[0][members]
        if values.dtype == object:
            groups = steps.groups([key])[1][members]
            yield from members[np.unique(groups, return_index=True)[1][:_MOST_LABELS]].tolist()
            continue
        places = [values.argmin(), values.argmax()]
        low, high = values[places]
        for number in [number for number in dict.fromkeys(thresholds) if low <= number < high][:_MOST_THRESHOLDS]:
            places += [np.where(beyond, values, high).argmin() for beyond in (values >= number, values > number)]
        yield from members[places].tolist()


def _thresholds(definition: Any) -> Iterator[Any]:
    """Yield the numbers that a component's code may compare with: its literals, and the values that it names."""
    for function in functions_of(definition):
        names = names_in_code(function.__code__)
        attributes = [
            getattr(definition, "__dict__", {}).get(name, vars(type(definition)).get(name)) for name in names.loads
        ]
        named = [*attributes, *globals_of(function).values(), *closure_of(function).values()]
        tables = [value for value in named if isinstance(value, dict)]  # a look-up compares with each key
        candidates = [*constants(function.__code__), *named] if names.compares else tables
        for value in candidates:
            items = value if isinstance(value, list | tuple | set | frozenset | dict) else [value]
            yield from (item for item in items if isinstance(item, int | float | np.number))
