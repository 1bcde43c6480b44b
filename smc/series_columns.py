"""Finds the column that names the tracks in a frame which has been taken for one track."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator

import numpy as np
import pandas as pd

from smc.errors import warn

_NAMES = re.compile(r"(.*[\W_])?(id|mmsi|imo|icao(24)?|call_?sign|track|vessel|ship|ticker|symbol|individual)", re.I)
_MOST_ROWS = 20_000
_MUCH_SMOOTHER = 0.2


def advise_by(name: Hashable) -> str:
    return f"The column {name!r} seems to name several tracks. To keep them apart, pass by={name!r}."


def warn_of_tracks(labels: pd.DataFrame, readings: pd.DataFrame, is_strict: bool = False) -> None:
    """Warn if one of some columns that will not be used seems to tell apart several tracks."""
    if (name := interleaving_column(labels, readings, is_strict)) is not None:
        warn(f"All the rows are taken for one track. {advise_by(name)}")


def interleaving_column(labels: pd.DataFrame, readings: pd.DataFrame, is_strict: bool = False) -> Hashable | None:
    """Return a column of `labels` that seems to name tracks whose readings alternate, in the order of time.

    Either it has the name of an identifier, or the readings change far less within its groups than between rows.
    If it `is_strict`, a name alone is not enough, and nor are whole numbers that could be a known state.
    """
    readings = readings.iloc[:_MOST_ROWS].reset_index(drop=True).astype(float)
    for name, codes in _groupings(labels.iloc[:_MOST_ROWS]):
        within, overall = readings.groupby(codes).diff().abs().mean(), readings.diff().abs().mean()
        is_smoother = (overall > 0).any() and (within < _MUCH_SMOOTHER * overall)[overall > 0].all()
        is_named = bool(_NAMES.fullmatch(str(name)))
        alternates = is_smoother and np.count_nonzero(np.diff(codes)) > max(codes.max(), len(codes) / 10)
        is_label = is_named or np.any([dtype.kind not in "iu" for dtype in labels[[name]].dtypes])
        if (alternates and is_label) if is_strict else (alternates or is_named):
            return name
    return None


def ordering_column(frame: pd.DataFrame, times: pd.Index) -> Hashable | None:
    """Return a column within each of whose groups the times rise, given that they overlap from group to group."""
    ranks = pd.Series(pd.factorize(times, sort=True)[0])
    for name, codes in _groupings(frame):
        groups = ranks.groupby(codes)
        if groups.is_monotonic_increasing.all() and (groups.max() - groups.min()).sum() > ranks.max():
            return name
    return None


def _groupings(frame: pd.DataFrame) -> Iterator[tuple[Hashable, np.ndarray]]:
    """Yield each column of labels or whole numbers that splits the rows into a few groups, with each row's group."""
    for name, cells in frame.items():
        if cells.dtype.kind in "iuOU" and pd.api.types.infer_dtype(cells) in ("string", "integer", "categorical"):
            codes, names = pd.factorize(cells)
            if 2 <= len(names) <= len(codes) / 2:
                yield name, codes
