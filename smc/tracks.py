"""The option `by`, which runs a filter or smoother on each track of a long frame."""

from __future__ import annotations

import functools
import hashlib
import inspect
from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

import numpy as np
import pandas as pd

from smc.errors import DataError, caught_warnings, options_by_name, suggest, warn
from smc.parallel import workers
from smc.results.tracks import Tracks
from smc.schedule.cells import row_label
from smc.schedule.clock import ROW
from smc.ssm.dependencies import rules_of
from smc.ssm.model import StateSpaceModel
from smc.ssm.specification import Specification

Routine = TypeVar("Routine", bound=Callable[..., Any])


def per_track(routine: Routine) -> Routine:
    """Implement a routine's options `by` and `n_jobs`, by calling it once for each track."""

    @options_by_name
    @functools.wraps(routine)
    def dispatch(model: Any, data: Any, *, by: Hashable = None, n_jobs: int = 1, **options: Any) -> Any:
        if by is not None:
            return _run_tracks(dispatch, model, data, by, n_jobs, options)
        if n_jobs != 1:
            raise ValueError("n_jobs shares out tracks among workers, so it needs by=.")
        return routine(model, data, **options)

    return cast(Routine, dispatch)


def _run_tracks(routine: Any, model: Any, data: Any, by: Hashable, n_jobs: int, options: dict[str, Any]) -> Tracks:
    frames = list(data) if isinstance(data, list | tuple) else [data]
    groups = [{} if _is_shared_table(frame, by, model) else _rows_by_track(frame, by) for frame in frames]
    names = _track_names(groups, by)
    defaults = inspect.unwrap(routine).__kwdefaults__
    base_seed = int(np.random.default_rng(options.get("rng")).integers(2**63))
    tasks = []
    for name in names:
        own = [
            frame if _is_shared_table(frame, by, model) else _track(frame, by, rows.get(name, []), model)
            for frame, rows in zip(frames, groups, strict=True)
        ]
        # A track's seed depends on its name, so that it does not change with the other tracks.
        seed = {"rng": [base_seed, *hashlib.sha256(str(name).encode()).digest()[:8]]} if "rng" in defaults else {}
        tasks.append((routine, model, own if len(frames) > 1 else own[0], options | seed))
    with workers(n_jobs) as run:
        outcomes = dict(zip(names, run(_attempt, tasks), strict=True))
    errors = {name: result for name, (result, _) in outcomes.items() if isinstance(result, Exception)}
    if len(errors) == len(names):
        errors[names[0]].add_note(f"That was track {names[0]!r}. All {len(names):,} tracks failed.")
        raise errors[names[0]]
    _summarise_warnings({name: caught for name, (_, caught) in outcomes.items()}, errors, len(names))
    estimates = {name: result for name, (result, _) in outcomes.items() if name not in errors}
    messages = {name: f"{type(error).__name__}: {error}" for name, error in errors.items()}
    if len(frames) == 1:
        return Tracks(by, estimates, messages, groups[0], frames[0].index.copy())
    index = pd.concat({name: estimate.log_likelihoods for name, estimate in estimates.items()}, names=[by]).index
    lengths = [len(estimates[name]._index) if name in estimates else 0 for name in names]
    places = dict(zip(names, np.split(np.arange(len(index)), np.cumsum(lengths)[:-1]), strict=True))
    return Tracks(by, estimates, messages, places, index)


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


def _is_shared_table(frame: Any, by: Hashable, model: Any) -> bool:
    """Return whether a frame is a look-up table that names no tracks, and so serves them all."""
    if not isinstance(model, StateSpaceModel) or not model.covariates or not isinstance(frame, pd.DataFrame):
        return False
    if not isinstance(by, Hashable) or by in frame.columns or by in frame.index.names:
        return False
    return rules_of(Specification(model), None).is_table(frame.columns)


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


def _attempt(
    routine: Any, model: Any, data: Any, options: dict[str, Any]
) -> tuple[Any, list[tuple[type[Warning], str]]]:
    """Run one track, and return its estimate or its error, with its warnings."""
    with caught_warnings() as caught:
        try:
            result = routine(model(data) if callable(model) else model, data, **options)
        except Exception as error:
            result = error
    return result, [(note.category, str(note)) for note in caught]


def _summarise_warnings(
    caught: dict[Hashable, list[tuple[type[Warning], str]]], errors: dict[Hashable, Exception], n_tracks: int
) -> None:
    """Issue one warning for each kind that the tracks gave, and one for the tracks that failed."""
    kinds: dict[type[Warning], dict[Hashable, str]] = {}
    for name, own in caught.items():
        for kind, message in own:
            kinds.setdefault(kind, {}).setdefault(name, message)
    for kind, messages in kinds.items():
        name, message = next(iter(messages.items()))
        warn(f"{len(messages):,} of {n_tracks:,} tracks warned: {list(messages)!r:.200}. In {name!r}: {message}", kind)
    if errors:
        name, error = next(iter(errors.items()))
        warn(f"{len(errors):,} of {n_tracks:,} tracks failed, and have no estimates; see .errors. In {name!r}: {error}")
