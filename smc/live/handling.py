"""The options that say how a live filter handles its feed: late rows, smoothing and outliers."""

from __future__ import annotations

import datetime
import math
import numbers
import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from smc.errors import DataError, check_count
from smc.schedule.clock import DURATION, NUMBER, Time, read_time, unit_length
from smc.schedule.rules import Rules


class Handling(NamedTuple):
    """The checked options. `max_delay` is a number, or a duration in nanoseconds."""

    max_delay: Time | None = None
    lag: int | None = None
    gate: float | None = None

    @classmethod
    def of(cls, max_delay: Any, lag: Any, gate: Any) -> Handling:
        if gate is not None and not (isinstance(gate, numbers.Real) and 0.5 <= float(gate) < 1):
            raise ValueError(
                f"gate is the probability with which a good reading passes, such as 0.999, from 0.5 to under 1; got "
                f"{gate!r}. It is not a distance."
            )
        return cls(
            None if max_delay is None else _checked_delay(max_delay),
            None if lag is None else 0 if isinstance(lag, numbers.Integral) and not lag else check_count("lag", lag),
            None if gate is None else float(gate),
        )

    def earliest(self, latest: Time, rules: Rules) -> float:
        """Return the tick of the earliest row that may still come."""
        if self.max_delay is None:
            return latest.tick
        delay, kind = self.max_delay
        if (kind == NUMBER) != (latest.kind == NUMBER):
            if rules.unit is None:
                given, wanted = (kind, DURATION + ", such as '5s'" if kind == NUMBER else NUMBER)
                raise DataError(f"max_delay is {given}, but the time is {latest.kind}. Make max_delay {wanted}.")
            delay = round(delay * rules.unit) if kind == NUMBER else delay / rules.unit
        if isinstance(latest.tick, float):  # Rounding must not refuse a row that is exactly `max_delay` late.
            return latest.tick - delay - 4 * math.ulp(max(abs(latest.tick), delay))
        return latest.tick - (int(delay) if delay % 1 == 0 else delay)


def _checked_delay(delay: Any) -> Time:
    try:
        if isinstance(delay, str):
            delay = pd.Timedelta(0 if re.fullmatch("0 ?[a-zA-Z]+", delay) else round(unit_length(delay)), "ns")
        is_length = isinstance(delay, numbers.Real | datetime.timedelta | np.timedelta64) and not isinstance(
            delay, bool
        )
        if is_length and (length := read_time(delay)).tick >= 0:
            return length
    except ValueError:
        pass
    raise ValueError(
        f"max_delay must be a finite number of the model's time units, or a duration such as '5s'; got {delay!r}."
    )
