"""Scores of a tracker's estimates against the truth. Both are frames by time, with a row for each target."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from smc.errors import DataError, options_by_name, suggest

__all__ = ["clear_mot", "gospa"]


@options_by_name
def gospa(
    truth: pd.DataFrame,
    estimates: Any,
    cutoff: float,
    *,
    columns: Sequence[Hashable] = ("x", "y"),
    order: float = 2.0,
) -> pd.DataFrame:
    """Return the generalised optimal sub-pattern assignment distance, with alpha = 2, at each time that either has.

    Parameters
    ----------
    truth : DataFrame
    estimates : DataFrame, or the result of `track_targets`
    cutoff : float
        A target and an estimate that are further apart count as one missed target and one false estimate.
    columns : list
        The coordinates in which distances are taken.
    order : float
        The power p to which distances are raised before they are added.

    Returns
    -------
    DataFrame
        ``gospa`` is the distance. Its p-th power is the sum of ``localization``, which adds up the matched pairs'
        distances to that power, and of half the cutoff's power for each of the ``n_missed`` and the ``n_false``.

    References
    ----------
    Rahmathullah, García-Fernández and Svensson (2017), Generalized optimal sub-pattern assignment metric.

    Examples
    --------
    >>> truth, found = pd.DataFrame({"x": [0, 50], "y": 0}, [1, 1]), pd.DataFrame({"x": [3], "y": 4}, [1])
    >>> smc.metrics.gospa(truth, found, cutoff=20).loc[1].tolist()
    [15.0, 25.0, 1.0, 0.0]
    """
    if not (0 < cutoff < np.inf and 1 <= order < np.inf):
        raise ValueError(f"cutoff must be positive and order at least 1, both finite; got {cutoff!r} and {order!r}.")
    estimates = getattr(estimates, "tracks", estimates)
    times, rows = _rows_by_time(truth, estimates)
    true, found = (_numbers(frame, columns) for frame in (truth, estimates))
    table = []
    for mine, theirs in rows:
        _, _, distances = _matched(*_near_pairs(true[mine], found[theirs], cutoff), cutoff, order)
        table.append((np.sum(distances**order), len(mine) - len(distances), len(theirs) - len(distances)))
    frame = pd.DataFrame(table, times, ["localization", "n_missed", "n_false"])
    frame.insert(0, "gospa", (frame.localization + cutoff**order / 2 * (frame.n_missed + frame.n_false)) ** (1 / order))
    return frame


@options_by_name
def clear_mot(
    truth: pd.DataFrame,
    estimates: Any,
    *,
    distance: float | None = None,
    overlap: float | None = None,
    columns: Sequence[Hashable] | None = None,
    identities: tuple[Hashable, Hashable] = ("target", "track"),
) -> pd.Series:
    """Return the CLEAR MOT scores. A match is kept from one time to the next for as long as it is near enough.

    Parameters
    ----------
    truth : DataFrame
    estimates : DataFrame, or the result of `track_targets`
    distance : float
        Points match if they are at most so far apart.
    overlap : float
        In place of that, boxes match if their intersection is at least this share of their union.
    columns : list, optional
        By default ``x`` and ``y`` for points; and ``left``, ``top``, ``width`` and ``height`` for boxes.
    identities : pair
        The column that names each target in the truth, and each track in the estimates.

    Returns
    -------
    Series
        ``mota`` is one less the ``n_missed``, ``n_false`` and ``n_switches`` over the count of true rows.
        ``motp`` is the mean distance of the ``n_matches``, which for boxes is one less their overlap.

    References
    ----------
    Bernardin and Stiefelhagen (2008), Evaluating multiple object tracking performance: the CLEAR MOT metrics.
    """
    if (distance is None) == (overlap is None) or not (0 < (distance or 1) < np.inf and 0 < (overlap or 1) <= 1):
        raise ValueError("Give either a positive distance for points, or an overlap from 0 to 1 for boxes.")
    estimates = getattr(estimates, "tracks", estimates)
    columns = columns or (("x", "y") if overlap is None else ("left", "top", "width", "height"))
    if overlap is not None and len(columns) != 4:
        raise ValueError(f"A box needs the columns of its left, top, width and height; got {list(columns)}.")
    _, rows = _rows_by_time(truth, estimates)
    true, found = (_numbers(frame, columns) for frame in (truth, estimates))
    targets, tracks = (_identities(frame, name) for frame, name in zip((truth, estimates), identities, strict=True))
    last_tracks = np.full(targets.max(initial=-1) + 1, -1)
    errors, n_switches = [np.zeros(0)], 0
    for mine, theirs in rows:
        pairs = (
            _near_pairs(true[mine], found[theirs], distance)
            if distance
            else _overlapping(true[mine], found[theirs], overlap)
        )
        i, j, lengths = pairs
        (kept,) = (last_tracks[targets[mine[i]]] == tracks[theirs[j]]).nonzero()
        # Of two targets that last had one track, the first keeps it.
        kept = kept[np.unique(j[kept], return_index=True)[1]]
        is_free = ~np.isin(i, i[kept]) & ~np.isin(j, j[kept])
        # So high a cutoff makes as many matches as it can.
        i, j, new_lengths = _matched(i[is_free], j[is_free], lengths[is_free], (distance or 1.0) * (len(mine) + 1), 1.0)
        n_switches += int(np.count_nonzero(last_tracks[targets[mine[i]]] >= 0))
        last_tracks[targets[mine[i]]] = tracks[theirs[j]]
        errors += [lengths[kept], new_lengths]
    matched = np.concatenate(errors)
    counts = {"n_matches": len(matched), "n_missed": len(true) - len(matched), "n_false": len(found) - len(matched)}
    mota = 1 - (counts["n_missed"] + counts["n_false"] + n_switches) / len(true) if len(true) else np.nan
    return pd.Series(
        {"mota": mota, "motp": matched.mean() if len(matched) else np.nan, **counts, "n_switches": n_switches}
    )


def _rows_by_time(truth: Any, estimates: Any) -> tuple[pd.Index, Iterator[tuple[np.ndarray, np.ndarray]]]:
    """Return the times that either frame has, and the rows of both at each."""
    if not (isinstance(truth, pd.DataFrame) and isinstance(estimates, pd.DataFrame)):
        raise DataError("The truth and the estimates must be frames that are indexed by time.")
    for frame in truth, estimates:
        _require_times(frame)
    try:
        every_time = truth.index.unique().union(estimates.index.unique()).sort_values()
    except TypeError:
        raise DataError(
            f"The truth and the estimates have times of different kinds, such as {truth.index[0]!r} and "
            f"{estimates.index[0]!r}. Convert them to one kind, in one zone."
        ) from None
    is_new = np.ones(len(every_time), bool)
    if every_time.dtype.kind == "f" and truth.index.nunique() > 1:  # Times that differ only by rounding are one.
        is_new[1:] = np.diff(every_time) > 1e-6 * np.diff(np.unique(truth.index)).min()
    times, places = (
        every_time[is_new],
        [(is_new.cumsum() - 1)[every_time.get_indexer(one.index)] for one in (truth, estimates)],
    )
    if len(truth) and len(estimates) and not np.isin(*places).any():
        raise DataError(
            f"The truth and the estimates share no time: they begin at {truth.index[0]!r} and {estimates.index[0]!r}."
        )
    by_time = [
        np.split(own.argsort(kind="stable"), np.bincount(own, minlength=len(times)).cumsum())[:-1] for own in places
    ]
    return times, zip(*by_time, strict=True)


def _require_times(frame: pd.DataFrame) -> None:
    index = frame.index
    is_alone = any(name in frame and frame[name].nunique() == 1 for name in ("target", "track"))
    is_default = isinstance(index, pd.RangeIndex) and index.name is None and index.start == 0 and len(index) > 1
    if isinstance(index, pd.MultiIndex) or (is_default and not is_alone):
        raise DataError(
            "Both frames must be indexed by time alone. Use set_index; or if 0, 1, 2 are times, name the index."
        )


def _column(frame: pd.DataFrame, name: Hashable) -> pd.Series:
    if name not in frame.columns:
        raise DataError(f"There is no column {name!r} to score by. {suggest(name, frame.columns)}")
    if frame[name].isna().any():
        raise DataError(f"Column {name!r} is missing at {frame.index[frame[name].isna().argmax()]}. Drop such rows.")
    return frame[name]


def _numbers(frame: pd.DataFrame, columns: Sequence[Hashable]) -> np.ndarray:
    listed = [columns] if isinstance(columns, str) else columns
    return np.column_stack([_column(frame, name).to_numpy(float) for name in listed])


def _identities(frame: pd.DataFrame, name: Hashable) -> np.ndarray:
    if name not in frame.columns:
        raise DataError(f"There is no column {name!r}. Name those of the identities by identities=: {list(frame)}.")
    codes = pd.factorize(_column(frame, name))[0]
    if (is_repeated := pd.MultiIndex.from_arrays([frame.index, codes]).duplicated()).any():
        raise DataError(
            f"Two rows at {frame.index[is_repeated.argmax()]} have the same {name!r}. Score each scene apart."
        )
    return codes


def _near_pairs(true: np.ndarray, found: np.ndarray, most: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the rows of each pair of points that are at most so far apart, in order, and their distance."""
    from scipy.spatial import KDTree  # slow to load

    pairs = np.sort(KDTree(true).sparse_distance_matrix(KDTree(found), most, output_type="ndarray"))
    return pairs["i"], pairs["j"], pairs["v"]


def _overlapping(true: np.ndarray, found: np.ndarray, least: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The same for boxes, whose distance is one less their intersection over their union."""
    first, second = true[:, None], found[None]
    sides = np.minimum(first[..., :2] + first[..., 2:], second[..., :2] + second[..., 2:]) - np.maximum(
        first[..., :2], second[..., :2]
    )
    shared = np.maximum(sides, 0).prod(axis=2)
    overlaps = shared / np.maximum(first[..., 2:].prod(axis=2) + second[..., 2:].prod(axis=2) - shared, 1e-300)
    i, j = (overlaps >= least).nonzero()
    return i, j, 1 - overlaps[i, j]


def _matched(
    i: np.ndarray, j: np.ndarray, distances: np.ndarray, cutoff: float, order: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the pairs of the cheapest matching, in which a row that is left out costs as much as the cutoff."""
    from scipy import sparse
    from scipy.sparse.csgraph import min_weight_full_bipartite_matching

    if not len(i):
        return i, j, distances
    n_rows, n_columns, spare = i.max() + 1, j.max() + 1, np.arange(i.max() + 1)
    costs = 1 + np.append((distances / cutoff) ** order, np.ones(n_rows))  # A cost of zero would be no pair.
    places = np.append(i, spare).astype(np.int32), np.append(j, n_columns + spare).astype(np.int32)
    partners = min_weight_full_bipartite_matching(sparse.csr_array((costs, places)))[1]
    is_chosen = partners[i] == j
    return i[is_chosen], j[is_chosen], distances[is_chosen]
