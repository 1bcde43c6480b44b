"""What a model's methods are given: the states `x`, the `step`, and the readings `y`."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from smc.angles import wrap
from smc.errors import ModelError, suggest
from smc.schedule.steps import COVARIATE, DT, NOW, READING, STATE, TIME, WHOLE_ROW, Key
from smc.ssm.exact_integers import Integer
from smc.tracing.graph import Graph
from smc.tracing.symbol import as_array, graph_of
from smc.typing import Array


class UnknownNameError(ModelError, AttributeError):
    """An unknown state or column. It is also an `AttributeError`, so that `hasattr` and `copy` work."""


class States:
    """The particles. ``x.name`` or ``x["name"]`` is a read-only array of shape (n,) or (n, k); ``len(x)`` is n."""

    __slots__ = ("_angles", "_arrays", "_n", "_reads")

    def __init__(
        self, arrays: dict[str, Array], n: int, reads: set[Key] | None = None, angles: Container[str] = ()
    ) -> None:
        self._angles = angles
        self._arrays = arrays
        self._n = n
        self._reads = reads

    def __len__(self) -> int:
        return self._n

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def keys(self) -> list[str]:
        """Return the names, so that ``{**x, "name": ...}`` keeps the other states as they are."""
        return list(self._arrays)

    def __getitem__(self, name: str) -> Array:
        if not isinstance(name, str) or name not in self._arrays:
            advice = f"{suggest(name, self._arrays)} Each state must have a start in `initial`."
            raise UnknownNameError(f"There is no state {name!r}. {advice}")
        if self._reads is not None:
            self._reads.add((STATE, name))
        array = self._arrays[name]
        if isinstance(array, np.ndarray):
            array = array.view()
            array.setflags(write=False)
        return array

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name in self.__slots__:
            raise AttributeError(name)
        return self[name]

    def __repr__(self) -> str:
        return f"<{self._n} particles with states {', '.join(self._arrays)}>"


class Step:
    """One move or observation. ``step["name"]`` is this row's value of any column."""

    __slots__ = ("_apply", "_read")

    def __init__(self, read: Callable[[Key], Any], apply: Callable[[Any], Any] | None = None) -> None:
        self._read = read
        self._apply = apply

    @property
    def dt(self) -> Array:
        """The time since the previous row, or the length of this sub-step."""
        return self._read(DT)

    @property
    def t(self) -> Array:
        """The time since the first row, or since `t0`; in a sub-step, that of its end."""
        return self._read(NOW)

    def __getitem__(self, column: Hashable) -> Any:
        value = self._read((COVARIATE, column))
        return Integer(value) if type(value) is np.int64 else value

    def evaluate(self, function: Callable[[Step], Any]) -> Array:
        """Return ``function(step)`` as an array of floats. The function sees real values, even in a trace.

        So it may branch, look in a dictionary or call SciPy, at the cost of one call for each distinct combination of
        the values that it reads. It must depend on nothing but the step.
        """
        return np.asarray(function(self), dtype=float) if self._apply is None else self._apply(function)

    def __iter__(self) -> Iterator[Any]:
        raise ModelError("A step cannot be searched or listed. Read a column by its name, as step['name'].")

    def __getattr__(self, name: str) -> Any:
        raise UnknownNameError(f"A step has dt and t, but no {name!r}. Columns are read by name, as step['name'].")


class WatchedStep(Step):
    """A step that notes whether its time is read. A function that is given to `evaluate` is taken to read it."""

    __slots__ = ("_step", "has_read_time")

    def __init__(self, step: Step) -> None:
        super().__init__(self._note, self._evaluate)
        self._step = step
        self.has_read_time = False

    def report_whole_row_motion(self, name: str) -> None:
        """Tell the schedule of a motion that counts each call as one whole step."""
        self._step._read((WHOLE_ROW, name))

    def _note(self, key: Key) -> Any:
        self.has_read_time |= key[0] == TIME
        return self._step._read(key)

    def _evaluate(self, function: Callable[[Step], Any]) -> Any:
        self.has_read_time = True
        return self._step.evaluate(function)


class RetimedStep(Step):
    """A step whose `t` is ``time(step)``. Functions that are given to `evaluate` see that time too."""

    __slots__ = ("_step", "_time")

    def __init__(self, step: Step, time: Callable[[Step], Array]) -> None:
        super().__init__(self._read_retimed, lambda function: step.evaluate(_Retimed(function, time)))
        self._step = step
        self._time = time

    def _read_retimed(self, key: Key) -> Any:
        return self._time(self._step) if key == NOW else self._step._read(key)


@dataclass(frozen=True)
class _Retimed:
    """A function of a `RetimedStep`. Equal ones share a table in a trace."""

    function: Callable[[Step], Any]
    time: Callable[[Step], Array]

    def __call__(self, step: Step) -> Any:
        return self.function(RetimedStep(step, self.time))


def graph_in(x: States) -> Graph | None:
    """Return the graph that is being traced, or None if the states are real arrays."""
    return graph_of(*x._arrays.values())


def deviation(x: States, name: str, centre: Array) -> Array:
    """Return a state minus a centre. For an angle, that is taken the short way round."""
    return wrap(x[name] - centre) if name in x._angles else x[name] - centre


def only(names: Iterable[str], x: States) -> States:
    """Return only the named states, as to leave out the columns that an algorithm keeps beside them."""
    return States({name: x[name] for name in names}, len(x))


class Readings:
    """One row of a sensor's columns. ``y["column"]`` or ``y.column`` is a number."""

    __slots__ = ("_columns", "_read", "_turns")

    def __init__(
        self, read: Callable[[Key], Any], columns: Sequence[Hashable], turns: dict[Hashable, int] | None = None
    ) -> None:
        self._read = read
        self._columns = columns
        self._turns = turns or {}

    def __getitem__(self, column: Hashable) -> Any:
        if column not in self._columns:
            raise UnknownNameError(f"{column!r} is not among this sensor's columns. {suggest(column, self._columns)}")
        value = self._read((READING, column))
        return wrap(value) + math.tau * self._turns[column] if column in self._turns else value

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name in self.__slots__:
            raise AttributeError(name)
        return self[name]

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._columns)


class Returns:
    """A grouped sensor's readings at one time. ``len(y)`` is their count m, and ``y["column"]`` has shape (m,)."""

    def __init__(
        self,
        returns: list[Readings],
        columns: Sequence[Hashable],
        angles: Container[Hashable],
        logpdf: Callable[[Any], Any],
    ) -> None:
        self._returns = returns
        self._columns = columns
        self._angles = angles
        self._logpdf = logpdf

    def logpdf(self, laws: Mapping[Any, Any]) -> Array:
        """Return each particle's log-density of each return, with shape (n, m).

        Angles are wrapped, and missing cells are left out. `laws` is a mapping of distributions, like the one that
        `Observation.distribution` returns.
        """
        return self._logpdf(laws)

    def __len__(self) -> int:
        return len(self._returns)

    def __getitem__(self, column: Hashable) -> Any:
        if column not in self._columns:
            raise UnknownNameError(f"{column!r} is not among this sensor's columns. {suggest(column, self._columns)}")
        if column in self._angles:
            raise ModelError(f"{column!r} is an angle, whose residuals must wrap. Weigh it by y.logpdf(laws).")
        return as_array([readings[column] for readings in self._returns])

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]
