"""What a result keeps of how it was made: the readings, and in words the model and the call."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from smc.errors import Note


class Evidence(NamedTuple):
    """The readings, in their own units and NaN where missing; and the covariates that the model read."""

    index: pd.Index
    readings: dict[Hashable, np.ndarray]
    covariates: dict[Hashable, np.ndarray]
    n_diffuse: int  # a likelihood takes one factor of its units from each diffuse state

    def describe(self) -> str:
        """Summarise the data in a sentence, by which a reader can tell whether some other data are the same."""
        clauses = [f"{len(self.index):,} rows, from {self.index[0]} to {self.index[-1]}"]
        for name, values in list(self.readings.items())[:12]:
            clauses.append(
                f"{name!r} has {np.sum(values == values):,} readings, which add up to {np.nansum(values):.12g}"
            )
        if self.covariates:
            clauses.append(f"the covariates are {list(self.covariates)}")
        return "; ".join(clauses) + "."

    def difference(self, other: Evidence) -> str | None:
        """Describe the first way in which two sets of data differ, or return None if they are the same."""
        if len(self.index) != len(other.index):
            return f"one has {len(self.index):,} rows and the other {len(other.index):,}"
        if not self.index.equals(other.index) and not np.array_equal(self.index, other.index):
            return "their times differ"
        if self.readings.keys() != other.readings.keys():
            return f"one observes {list(self.readings)} and the other {list(other.readings)}"
        mine, theirs = self.covariates | self.readings, other.covariates | other.readings
        for name in mine:
            if name not in theirs:
                continue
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
        The call, with the options that were given and the seed, which is drawn and noted if none was given.
    model : str
        The model's parameters, and the source of the user's own methods or `build`, where Python can find it.
    seconds : float
    warnings : tuple of str
    """

    call: str
    model: str
    seconds: float
    warnings: tuple[Note, ...]
