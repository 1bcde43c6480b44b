"""A particle method, as the moves and weights that the one loop is to apply."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from smc.ssm.layout import Layout
from smc.ssm.schedule import Schedule
from smc.ssm.traces import Trace

Start = Callable[[int, np.random.Generator], dict[str, np.ndarray]]


@dataclass(frozen=True)
class FeynmanKac:
    """A Feynman-Kac model: a first distribution, then Markov kernels and potentials (Del Moral, 2004).

    Attributes
    ----------
    schedule : Schedule
        Its parts are the kernels, which move the particles, and the potentials, which weigh them.
    start : function of a count and a generator, or None
        It draws the first particles, with a `DENSITY` if their weights are unequal. It is None if a part draws them.
    variances : dict
        For a state's column that holds only a mean, the column that holds its variance.
    simplify : function, optional
        Given the traces, it returns others that do the same on fewer columns, and the number of those columns.
    realise : function, optional
        Given the particles, of shape (columns, n), their row and a generator, it returns draws of the states.
    summarised : Layout, optional
        The columns to summarise, if they are more than the states.
    jitter : function, optional
        Given the particles, the ancestors that resampling has chosen and a generator, it returns moved descendants.
    origins : array of shape (rows,), optional
        It is given if the moves of an empty row may be made again, so that a history of the rows is no genealogy. For
        each row, it is the first of the columns that hold the states from which the moves begin, or -1 in an empty row.
    """

    schedule: Schedule
    start: Start | None = None
    variances: dict[int, int] = field(default_factory=dict)
    simplify: Callable[[list[Trace]], tuple[list[Trace], int]] | None = None
    realise: Callable[[np.ndarray, int, np.random.Generator], np.ndarray] | None = None
    summarised: Layout | None = None
    jitter: Callable[[np.ndarray, np.ndarray, np.random.Generator], np.ndarray] | None = None
    origins: np.ndarray | None = None

    @property
    def summarised_layout(self) -> Layout:
        return self.summarised or self.schedule.model.layout
