"""Makes a filter once for a whole family of models. Where that cannot be traced, it is made afresh for each."""

from __future__ import annotations

import contextlib
import threading
import uuid
from collections.abc import Callable
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from smc.errors import DataError, InvalidValueError, ModelError, collected_warnings
from smc.inference.family import Family, ParametricModel
from smc.ssm.schedule import Schedule
from smc.ssm.sensor_calls import Purpose
from smc.ssm.statefulness import own_generators
from smc.ssm.untraced import require_fresh_noise


class Parametric(Protocol):
    """Something that is made from a schedule. `reason` says why it runs on the NumPy engine, if it does."""

    reason: str | None

    def take_parameters(self) -> None:
        """Take in the timeline's new parameters."""


T = TypeVar("T", bound=Parametric)
_MOST_KEPT = 8


class Reusable(Generic[T]):
    """Something that is made from a schedule, for any parameters. It can be sent to workers and shared by threads.

    `make` takes the schedule and an engine. If `build` cannot be traced, or the model cannot, it is called again
    for each set of parameters.

    Attributes
    ----------
    reference_schedule : Schedule
        The schedule of the reference model.
    typical : array
        The parameters at which it is traced.
    reason : str or None
        Why it is made afresh.
    """

    def __init__(self, family: Family, purpose: Purpose, make: Callable[[Schedule, str], T], engine: str) -> None:
        self.family, self._purpose, self._make, self.engine = family, purpose, make, engine
        self._token, self._own = uuid.uuid4().hex, threading.local()
        self.reason: str | None = None
        try:
            self.reference_schedule = family.schedule(family.reference, purpose)
            self.reason = make(self.reference_schedule, engine).reason
            if own_generators(self.reference_schedule.model.components) == own_generators(
                family.model(family.reference).components
            ):
                require_fresh_noise(self.reference_schedule)  # unless `build` seeds a new generator each time
        except ModelError as error:
            raise family.with_parameters(error, family.reference) from None
        self.reference_schedule.review_time()
        self.typical = self._find_typical(engine)
        self.engine = "compiled" if self.reason is None else "numpy"
        if self.reason is None:
            try:
                self._traced()
            except ModelError as error:
                self.reason = f"build is called and traced again for each set of parameters. {error.__cause__ or error}"
        if self.reason is not None and family.space.per_series:
            raise ModelError(f"per_series needs one trace for all the parameters, and there is none: {self.reason}")

    def at(self, values: np.ndarray) -> T:
        """Return it for some parameters. It holds until the next call from this thread."""
        if self.reason is not None:
            schedule = self.family.schedule(values, self._purpose, self.reference_schedule)
            return self._make(schedule, "auto" if self.engine == "compiled" else "numpy")
        made, parameters = getattr(self._own, "traced", None) or self._traced()
        parameters[...] = values
        made.take_parameters()
        return made

    def typical_schedule(self) -> Schedule:
        with collected_warnings(quiet=True):
            return self.family.schedule(self.typical, self._purpose, self.reference_schedule)

    def _find_typical(self, engine: str) -> np.ndarray:
        """Return a point just beside the reference, since one trace must hold for all parameters.

        The reference is often round. A coefficient of zero hides what it multiplies, and a whole number passes for an
        integer state. A model that is refused on both sides of the reference is refused.
        """
        family, refusals = self.family, []
        for values in family.reference + family.nudge, family.reference - family.nudge:
            with contextlib.suppress(Exception), collected_warnings(quiet=True):  # it may just be out of range
                family.model(values)
                try:
                    self._make(schedule := family.schedule(values, self._purpose, self.reference_schedule), engine)
                    schedule.review_time()
                    return values
                except (DataError, ModelError) as error:
                    refusals += [] if isinstance(error, InvalidValueError) else [(error, values)]
        if len(refusals) == 2:
            raise family.with_parameters(*refusals[0]) from None
        return family.reference

    def _traced(self) -> tuple[T, np.ndarray]:
        """Make this thread's own, and return it with the array from which it reads its parameters."""
        model = ParametricModel(self.family, self.typical_schedule(), self.typical)
        self._own.traced = self._make(model.schedule(self._purpose), "compiled"), model.timeline.parameters
        return self._own.traced

    def __reduce__(self) -> Any:
        return _revive, (
            {name: value for name, value in vars(self).items() if name not in ("reference_schedule", "_own")},
        )


_revived: dict[str, Reusable[Any]] = {}


def _revive(fields: dict[str, Any]) -> Any:
    """A worker is sent the same one in every round, and traces it only once."""
    if (found := _revived.get(fields["_token"])) is None:
        found, family = Reusable.__new__(Reusable), fields["family"]
        vars(found).update(
            fields, reference_schedule=family.schedule(family.reference, fields["_purpose"]), _own=threading.local()
        )
        for old in list(_revived)[:-_MOST_KEPT]:
            _revived.pop(old, None)
        _revived[fields["_token"]] = found
    return found
