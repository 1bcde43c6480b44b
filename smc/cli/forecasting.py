"""The `forecast` command."""

from __future__ import annotations

from collections.abc import Hashable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import smc
from smc.cli.estimating import Request
from smc.cli.jobs import Job
from smc.cli.messages import say
from smc.cli.options import Shared
from smc.cli.work import headed, report_sections, started, states_table
from smc.errors import DataError, collected_warnings
from smc.forecasting import Forecast
from smc.io.headers import plain
from smc.results.estimate import Estimate
from smc.results.tracks import Tracks
from smc.ssm.model import StateSpaceModel


def forecast(
    shared: Shared, steps: int, future: Path | None, method: str, n_particles: int | None, tolerance: float | None
) -> None:
    request = Request("filter", method, n_particles, tolerance)
    with started(shared, future) as (job, output):
        ahead_by = job.by if future is not None and job.by is not None and _has_column(job, future) else None
        times: Any = steps if future is None else job.read(future, [], True, ahead_by)
        model, result = request.run(job)
        estimates = dict(result) if isinstance(result, Tracks) else {None: result}
        if ahead_by is None:
            futures = dict.fromkeys(estimates, times)
        else:
            futures = dict(list(times.groupby(ahead_by, sort=False)))
        if unknown := [name for name in futures if name not in estimates]:
            raise DataError(f"{future} names {unknown[0]!r}, which has no estimate to go on from.")
        if job.by is not None and future is None:
            futures = {name: steps for name in futures if estimates[name].mean.index.nunique() > 1}
            if not futures:
                raise DataError("Each track has only one time, so a count of steps has no length. Give --future.")
            if n_left := len(estimates) - len(futures):
                say(f"Tracks of one time have no gap to count steps by, and are left out: {n_left:,} of them.")
        forecasts = {name: _forecast(job, model, name, estimates[name], own) for name, own in futures.items()}
        if output.page is not None:
            sections = {**headed("The forecast", forecasts), "The states so far": result}
            output.report(report_sections(job, model, sections), shared.file.name)
        output.table(job.joined({name: _forecast_table(job, ahead) for name, ahead in forecasts.items()}))


def _has_column(job: Job, path: Path) -> bool:
    with collected_warnings(quiet=True):
        return plain(job.by) in map(plain, job.read(path, [], others=True))


def _forecast(
    job: Job, model: StateSpaceModel, name: Hashable, estimate: Estimate, future: int | pd.DataFrame
) -> Forecast:
    past = estimate.mean.index
    if isinstance(future, pd.DataFrame) and future.index.name is None:  # A file with no times goes on row by row.
        future = future.set_axis(pd.RangeIndex(1, len(future) + 1) + past[-1]) if past.dtype.kind == "i" else future
    try:
        return smc.forecast(model, estimate, future, rng=job.seed)
    except DataError:
        gaps = pd.Series(past.unique()).diff().dropna()
        if not isinstance(future, int) or gaps.nunique() < 2:
            raise
        rows = "The rows" if name is None else f"The rows of {name}"
        say(f"{rows} are unevenly spaced, so each step is their median gap, {gaps.median()}.")
        times = pd.Index(past[-1] + np.arange(1, future + 1) * gaps.median(), name=past.name)
        return smc.forecast(model, estimate, times, rng=job.seed)


def _forecast_table(job: Job, ahead: Forecast) -> pd.DataFrame:
    tables = [states_table(job, ahead.states)]
    if ahead.observations is not None:
        tables.append(ahead.observations.to_frame().add_prefix("reading_"))
    table = pd.concat([one.set_axis(tables[0].index) for one in tables], axis=1)
    return table.drop(columns=table.filter(regex="^(reading_)?(log_likelihood|ess)$").columns)
