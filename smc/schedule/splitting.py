"""Splits long frames into the tracks, or series, that one column or one level of the index tells apart."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from smc.errors import DataError, suggest
from smc.schedule.cells import row_label
from smc.schedule.clock import ROW
from smc.schedule.rules import Rules


class Split(NamedTuple):
    """Each series' own part of every frame; and for each frame, the places of each series' rows in it."""

    frames: dict[Hashable, list[pd.DataFrame]]
    places: list[dict[Hashable, np.ndarray]]


def split_series(frames: Sequence[Any], by: Hashable, rules: Rules | None, model: Any) -> Split:
    """Split some frames. Without a model's `rules`, none of them is taken for a look-up table."""
    is_shared = [_is_shared_table(frame, by, rules) for frame in frames]
    places = [{} if shared else _rows_by_track(frame, by) for frame, shared in zip(frames, is_shared, strict=True)]
    sources = list(zip(frames, is_shared, places, strict=True))
    return Split(
        {
            name: [frame if shared else _track(frame, by, rows.get(name, []), model) for frame, shared, rows in sources]
            for name in _track_names(places, by)
        },
        places,
    )


def series_names(data: Any, by: Hashable) -> list[Hashable]:
    """Return the names of the series in some data, in the order in which `split_series` gives them."""
    frames = list(data) if isinstance(data, list | tuple) else [data]
    named = [frame for frame in frames if _names_tracks(frame, by)] or frames
    return _track_names([_rows_by_track(frame, by) for frame in named], by)


def _names_tracks(frame: Any, by: Hashable) -> bool:
    return isinstance(frame, pd.DataFrame) and isinstance(by, Hashable) and by in [*frame.columns, *frame.index.names]


def _track_names(groups: list[dict[Hashable, np.ndarray]], by: Hashable) -> list[Hashable]:
    """Return the names of the tracks in all the frames. Refuse two that are spelt alike, such as 1 and "1"."""
    names = list(dict.fromkeys(name for rows in groups for name in rows))
    if not names:
        raise DataError("The data have no rows.")
    spellings = {str(name): name for name in names}
    for name in names:
        other = spellings[str(name)]
        if other is not name:
            raise DataError(
                f"{by!r} holds both {name!r} and {other!r}, which would be two tracks. Convert it to one type."
            )
    return names


def _is_shared_table(frame: Any, by: Hashable, rules: Rules | None) -> bool:
    """Return whether a frame is a look-up table that names no tracks, and so serves them all."""
    if rules is None or not isinstance(frame, pd.DataFrame) or not isinstance(by, Hashable):
        return False
    return not _names_tracks(frame, by) and rules.is_table(frame.columns)


def _rows_by_track(frame: Any, by: Hashable) -> dict[Hashable, np.ndarray]:
    if not isinstance(frame, pd.DataFrame):
        raise DataError(f"by={by!r} needs a DataFrame, or a list of them; got a {type(frame).__name__}.")
    if not isinstance(by, Hashable) or (by not in frame.columns and by not in frame.index.names):
        raise DataError(f"by must name one column, or one level of the index; got {by!r}. {suggest(by, frame.columns)}")
    labels = frame[by] if by in frame.columns else frame.index.get_level_values(by)
    codes, names = pd.factorize(labels)
    if (codes < 0).any():
        raise DataError(
            f"{by!r} is missing in {row_label(frame.index, int(codes.argmin()))}. Name its track, or drop it."
        )
    order = np.argsort(codes, kind="stable")
    return dict(zip(names.tolist(), np.split(order, np.cumsum(np.bincount(codes))[:-1]), strict=False))


def _track(frame: pd.DataFrame, by: Hashable, rows: Any, model: Any) -> pd.DataFrame:
    """Return one track's rows of a frame. Refuse a default index if it would be mistaken for the times."""
    own = frame.iloc[rows]
    if by in own.index.names:
        return own.reset_index(by, drop=by in own.columns)
    has_default_index = frame.index.name is None and frame.index.dtype.kind == "i" and frame.index.is_unique
    if has_default_index and getattr(model, "time_unit", None) != ROW and len(rows):
        advice = "Use set_index with the column of times; or name the index, if it is the time."
        was_sorted = not frame.index.is_monotonic_increasing and np.ptp(frame.index) < len(frame)
        if np.any(np.diff(own.index if was_sorted else rows) > 1):
            raise DataError(f"The tracks are interleaved on a default index, whose gaps are no times. {advice}")
        if rows[0] and getattr(model, "t0", None) is not None:
            raise DataError(f"The tracks follow each other on a default index, so each is further from t0. {advice}")
    return own
