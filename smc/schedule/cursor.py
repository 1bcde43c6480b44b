"""All that the scheduler remembers of the rows so far."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np

from smc.schedule.rules import EVERY_ROW, FIRST_SENSOR, Rules


class Knots(NamedTuple):
    """The values that a held or linear covariate takes at some times, in order."""

    ticks: np.ndarray
    values: np.ndarray


class Cursor(NamedTuple):
    """Where a schedule has got to. A live filter keeps one, a checkpoint stores it, and a forecast resumes it.

    Attributes
    ----------
    kind : str or None
        The kind of the times, once any has been read.
    origin : int or float
        The tick from which ``step.t`` is counted.
    latest, counts : tuple
        For each clock, the tick of its latest row, or else the origin; and how many rows it has had.
    n_moves : int
        How many gaps have been crossed.
    due : tuple of str
        The accumulators to zero at the next move.
    knots : mapping
        For each held or linear covariate, the knots that later rows may still need.
    weighed_apart : tuple of int
        The places of the observed columns that were weighed at the latest time without the rest of their sensor's.
    borrowed : tuple
        The covariates that a sensor took from another row at the latest time.
    """

    kind: str | None = None
    origin: int | float = 0
    latest: tuple[int | float, ...] = ()
    counts: tuple[int, ...] = (0,)
    n_moves: int = 0
    due: tuple[str, ...] = ()
    knots: Mapping[Hashable, Knots] = {}
    weighed_apart: tuple[int, ...] = ()
    borrowed: tuple[Hashable, ...] = ()

    @property
    def n_rows(self) -> int:
        return self.counts[EVERY_ROW]

    @property
    def has_one_clock(self) -> bool:
        """Whether every row so far has belonged to every clock."""
        return len(set(self.counts)) == 1

    def for_other_sensors(self, old: Rules, new: Rules) -> Cursor:
        """Return the cursor of a model with the same states. A sensor that is new counts as present at every row."""
        clocks = {sensor.columns[0]: clock for clock, sensor in enumerate(old.sensors, FIRST_SENSOR)}
        chosen = [*range(FIRST_SENSOR), *(clocks.get(sensor.columns[0], EVERY_ROW) for sensor in new.sensors)]
        return self._replace(
            latest=tuple(self.latest[clock] for clock in chosen),
            counts=tuple(self.counts[clock] for clock in chosen),
            knots={
                name: knots for name, knots in self.knots.items() if old.covariates[name] == new.covariates.get(name)
            },
            weighed_apart=(),
        )
