"""Finds the column that names the tracks in a frame which has been taken for one track."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator

import numpy as np
import pandas as pd

_NAMES = re.compile(r"(.*[\W_])?(id|mmsi|imo|icao(24)?|call_?sign|track|vessel|ship|ticker|symbol|individual)", re.I)
_MOST_ROWS = 20_000
_MUCH_SMOOTHER = 0.2


def interleaving_column(labels: pd.DataFrame, readings: pd.DataFrame) -> Hashable | None:
    """Return a column of `labels` that seems to name tracks whose readings alternate, in the order of time.

    Either it has the name of an identifier, or the readings change far less within its groups than between rows.
    """
    readings = readings[:_MOST_ROWS].reset_index(drop=True).astype(float)
    for name, codes in _groupings(labels[:_MOST_ROWS]):
        within, overall = readings.groupby(codes).diff().abs().mean(), readings.diff().abs().mean()
        is_smoother = (overall > 0).any() and (within < _MUCH_SMOOTHER * overall)[overall > 0].all()
        is_named = _NAMES.fullmatch(str(name))
        if is_named or (is_smoother and np.count_nonzero(np.diff(codes)) > max(codes.max(), len(codes) / 10)):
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
