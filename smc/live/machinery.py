"""What the copies of a live filter share: a model that has been made ready for rows, with all that has been traced.

It holds nothing that a filter knows, so the copies need only take turns at it.
"""

from __future__ import annotations

import copy
import threading
import uuid
import weakref
from collections.abc import Sequence
from typing import Any

import cloudpickle

from smc.live.feed import Feed
from smc.live.watching import Watch
from smc.ssm.bound import Component
from smc.ssm.copying import private_copy
from smc.ssm.fingerprint import fingerprint
from smc.ssm.meaning import MeaningReview
from smc.ssm.sensor_calls import Purpose
from smc.ssm.specification import Specification

_PICKLED: weakref.WeakValueDictionary[str, Machinery] = weakref.WeakValueDictionary()


class Machinery:
    """A model and its traces. Whatever calls the model must be done within an `ExclusiveUse`.

    Attributes
    ----------
    may_be_shared : bool
        It is false if untraced components may keep state, which each copy must then have for itself.
    """

    may_be_shared = True

    def __init__(
        self, model: Specification, purpose: Purpose, others: Sequence[Component] = (), **settings: Any
    ) -> None:
        """`others` are further components that will be called. `settings` join the model in the fingerprint."""
        self.model = model
        self.fingerprint = fingerprint(model, **settings)
        self.components = [*model.components, *others]
        self.feed = Feed(model, purpose)
        self.meaning = MeaningReview(model)
        self.watch = Watch(self.components)
        self._begin()

    def _begin(self) -> None:
        """Make what no copy and no pickle takes along."""
        self.lock = threading.RLock()
        self._token = uuid.uuid4().hex

    def __deepcopy__(self, memo: dict[int, Any]) -> Machinery:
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


class ExclusiveUse:
    """A context in which one filter has some machinery to itself. The filter `is_new` if it has taken no row."""

    __slots__ = ("_is_new", "_machinery")

    def __init__(self, machinery: Machinery, is_new: bool) -> None:
        self._machinery = machinery
        self._is_new = is_new

    def __enter__(self) -> None:
        machinery = self._machinery
        machinery.lock.acquire()
        try:
            if machinery.watch.before_update(self._is_new):
                machinery.feed.forget_workers()
        except BaseException:
            machinery.lock.release()
            raise

    def __exit__(self, *_: object) -> None:
        try:
            self._machinery.watch.after_update()
        finally:
            self._machinery.lock.release()


def _unpickled(kind: type[Machinery], token: Any, pickled: bytes) -> Machinery:
    if (alive := _PICKLED.get(token or "")) is not None:
        return alive
    machinery = object.__new__(kind)
    vars(machinery).update(cloudpickle.loads(pickled))
    machinery._begin()
    return machinery
