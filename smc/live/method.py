"""A method of filtering, made ready for one model. It takes beliefs and returns new ones, and keeps none of its own.

So the copies of a filter can share one, with all that it has traced. They take turns at it.
"""

from __future__ import annotations

import copy
import threading
import uuid
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

import cloudpickle
import numpy as np

from smc.io.checkpoints import Section
from smc.live.feed import Feed, Scheduled
from smc.live.watching import Watch
from smc.results.estimate import Estimate
from smc.schedule.records import RecordRows
from smc.ssm.bound import Component
from smc.ssm.copying import private_copy
from smc.ssm.fingerprint import fingerprint
from smc.ssm.meaning import MeaningReview
from smc.ssm.schedule import Schedule
from smc.ssm.sensor_calls import Purpose
from smc.ssm.specification import Specification

Stored = tuple[dict[str, Any], dict[str, Any]]  # values for a checkpoint's header, and arrays
_PICKLED: weakref.WeakValueDictionary[str, Method] = weakref.WeakValueDictionary()


class Method(ABC):
    """The base class. Whatever calls the model must be done within a `Turn`.

    A belief is immutable. Its `warning` is None, or the words and the category of a doubt that the user is to hear of.

    Attributes
    ----------
    may_be_shared : bool
        It is false if untraced components may keep state, which each copy must then have for itself.
    """

    may_be_shared = True

    def __init__(self, model: Specification, purpose: Purpose, proposal: Component | None = None) -> None:
        self.model = model
        self.fingerprint = fingerprint(model, proposal=proposal and proposal.definition)
        self.components = model.components if proposal is None else [*model.components, proposal]
        self.feed = Feed(model, purpose)
        self.meaning = MeaningReview(model)
        self.watch = Watch(self.components)
        self._begin()

    def _begin(self) -> None:
        """Make what no copy and no pickle takes along."""
        self.lock = threading.RLock()
        self._token = uuid.uuid4().hex

    def __deepcopy__(self, memo: dict[int, Any]) -> Method:
        if self.may_be_shared:
            return self
        copied = memo[id(self)] = object.__new__(type(self))
        with self.lock:
            for component in self.components:
                for own in component.definition, component.behaviour.pristine:
                    memo[id(own)] = private_copy(own, memo)
            vars(copied).update(copy.deepcopy(self._portable(), memo))
        copied._begin()
        return copied

    def __reduce__(self) -> tuple[Any, ...]:
        """Traces hold addresses, which mean nothing to another process. In this one, the unpickled copy shares them."""
        with self.lock:
            if self.may_be_shared:
                _PICKLED[self._token] = self
            return _unpickled, (type(self), self.may_be_shared and self._token, cloudpickle.dumps(self._portable()))

    def _portable(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("lock", "_token")}

    @abstractmethod
    def start(self) -> Any:
        """Return the belief before the first row."""

    @abstractmethod
    def restart(self, belief: Any, model: Specification, n_rows: int) -> Any:
        """Return the belief that another start gives, after so many rows."""

    @abstractmethod
    def advance(self, belief: Any, scheduled: Scheduled) -> tuple[Any, list[float], Schedule]:
        """Return the belief after some rows, the log-likelihood of each, and the schedule of their worker."""

    def with_table(self, belief: Any, rows: RecordRows) -> Any:
        """Return the belief after a row of a look-up table."""
        return belief

    @abstractmethod
    def surprise(self, belief: Any, scheduled: Scheduled) -> float:
        """Return the probability of readings at least as far from their prediction as those of a row's one sensor."""

    @abstractmethod
    def moments(self, belief: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the standard deviation of each state."""

    @abstractmethod
    def estimate(self, belief: Any, fields: dict[str, Any]) -> Estimate:
        """Return a belief as an estimate of one row, given the `fields` that place it in time and score it."""

    def quantile(self, belief: Any, q: float, fields: dict[str, Any]) -> np.ndarray:
        return self.estimate(belief, fields).quantile(q).to_numpy()[0]

    @abstractmethod
    def smooth(self, first: Any, path: Iterable[Scheduled], n_rows: int, last: Any, fields: dict[str, Any]) -> Estimate:
        """Return the smoothed estimate of the `n_rows` rows that lead from the `first` belief to the `last`.

        The `fields` may leave out the earliest of those rows, and then so does the estimate.
        """

    @abstractmethod
    def stored(self, belief: Any) -> Stored:
        """Return what a checkpoint holds of a belief."""

    @abstractmethod
    def read(self, section: Section) -> Any:
        """Return the belief in a checkpoint. Whatever a kernel will index by, or write into, is checked."""


class Turn:
    """A context in which one filter has a method to itself. The filter `is_new` if it has taken no row."""

    __slots__ = ("_is_new", "_method")

    def __init__(self, method: Method, is_new: bool) -> None:
        self._method = method
        self._is_new = is_new

    def __enter__(self) -> None:
        method = self._method
        method.lock.acquire()
        try:
            if method.watch.before_update(self._is_new):
                method.feed.forget_workers()
        except BaseException:
            method.lock.release()
            raise

    def __exit__(self, *_: object) -> None:
        try:
            self._method.watch.after_update()
        finally:
            self._method.lock.release()


def _unpickled(kind: type[Method], token: Any, pickled: bytes) -> Method:
    if (alive := _PICKLED.get(token or "")) is not None:
        return alive
    method = object.__new__(kind)
    vars(method).update(cloudpickle.loads(pickled))
    method._begin()
    return method
