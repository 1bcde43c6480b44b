"""The option `by`, which runs a filter or smoother on each track of a long frame."""

from __future__ import annotations

import functools
import hashlib
import inspect
from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

import numpy as np
import pandas as pd

from smc.errors import caught_warnings, options_by_name, warn
from smc.parallel import workers
from smc.results.tracks import Tracks
from smc.schedule.splitting import split_series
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
    has_tables = isinstance(model, StateSpaceModel) and model.covariates
    series, groups = split_series(frames, by, rules_of(Specification(model), None) if has_tables else None, model)
    names = list(series)
    defaults = inspect.unwrap(routine).__kwdefaults__
    base_seed = int(np.random.default_rng(options.get("rng")).integers(2**63))
    tasks = []
    for name, own in series.items():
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
