"""What a result keeps of how it was made: the readings, and in words the model and the call."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd


class Evidence(NamedTuple):
    """The readings, in their own units and NaN where missing; and the covariates that the model read."""

    index: pd.Index
    readings: dict[Hashable, np.ndarray]
    covariates: dict[Hashable, np.ndarray]
    n_diffuse: int  # a likelihood takes one factor of its units from each diffuse state

    def describe(self) -> str:
        """Enough to tell whether some data are the same."""
        sums = [
            f"{name!r} has {np.sum(v == v):,} readings, which add up to {np.nansum(v):.12g}"
            for name, v in self.readings.items()
        ]
        extent = f"{len(self.index):,} rows, from {self.index[0]} to {self.index[-1]}"
        return (
            "; ".join([extent, *sums[:12], *[f"the covariates are {list(self.covariates)}"] * bool(self.covariates)])
            + "."
        )

    def difference(self, other: Evidence) -> str | None:
        """Words for how these are not the same data."""
        if len(self.index) != len(other.index):
            return f"one has {len(self.index):,} rows and the other {len(other.index):,}"
        if not self.index.equals(other.index) and not np.array_equal(self.index, other.index):
            return "their times differ"
        if self.readings.keys() != other.readings.keys():
            return f"one observes {list(self.readings)} and the other {list(other.readings)}"
        mine, theirs = self.covariates | self.readings, other.covariates | other.readings
        for name in (name for name in mine if name in theirs):
            a, b = mine[name], theirs[name]
            same = (a == b) | (pd.isna(a) & pd.isna(b))
            if name in self.readings:  # degrees have been to radians and back
                same |= np.isclose(a, b, rtol=1e-14, atol=0)
            if not same.all():
                return f"column {name!r} differs in row {self.index[same.argmin()]}"
        return None


@dataclass(frozen=True)
class Provenance:
    """All that is needed to repeat a run, as text.

    Attributes
    ----------
    call : str
        With the options that were given, and the seed, which is drawn and noted if none was.
    model : str
        Its parameters, and the source of the user's own methods or `build`, where Python can find it.
    seconds : float
    warnings : tuple of str
    """

    call: str
    model: str
    seconds: float
    warnings: tuple[str, ...]
