"""Schedules the rows of a forecast, by resuming the cursor on which an estimate ended."""

from __future__ import annotations

import contextlib
import datetime
from typing import Any

import numpy as np
import pandas as pd

from smc.errors import DataError, check_count, warn
from smc.memory import require_rows
from smc.results.estimate import Estimate, ResumePoint
from smc.schedule.cells import as_frames
from smc.schedule.clock import PLURALS, ROW, as_times, is_uneven, kind_of_times, months_apart
from smc.schedule.cursor import Cursor, Knots
from smc.schedule.frames import FrameRows
from smc.schedule.rules import EVERY_ROW, HOLD, Rules
from smc.schedule.scheduler import schedule
from smc.schedule.timeline import Timeline
from smc.ssm.dependencies import examples_from, rules_of
from smc.ssm.schedule import Schedule
from smc.ssm.specification import Specification

_STEPS_AHEAD = "steps_ahead"


def future_schedule(model: Specification, estimate: Estimate, future: Any) -> Schedule:
    """Return a schedule in which each sensor that has a distribution draws at every row. See `smc.forecast`."""
    frames, past = _future_frames(estimate._past, future, model.time_unit == ROW)
    old_rules, cursor, *_ = resume_point(model, estimate)
    rules = rules_of(model, None if len(frames) == 1 and cursor.has_one_clock else examples_from(frames))
    if not rules.by_row:
        for place, frame in enumerate(frames):
            if len(frame) and not (len(frames) > 1 and rules.is_table(frame.columns)):
                frames[place] = frame.set_axis(_following(estimate._index, frame.index))
    rows = FrameRows(frames, rules, observed=False)
    if rules.by_row and len(frames) == 1:
        _warn_of_skipped_rows(past, rows.index)
    cursor = cursor.for_other_sensors(old_rules, rules)
    if rules.by_row and (rows.times.kind != cursor.kind or rows.times.ticks[0] < cursor.latest[EVERY_ROW]):
        cursor = _relabelled(rules, cursor, rows)
    events, cursor = schedule(rules, cursor, rows)
    if len(frames) > 1 or (not rules.by_row and rows.index.dtype != past.dtype):
        past = as_times(past)
    whole = Schedule(model, Timeline(rules, rows, events.with_every_sensor(), cursor), "simulate", past)
    return whole.revise([part for part in whole.parts if part.moves or part.component.has_distribution])


def resume_point(model: Specification, estimate: Estimate) -> ResumePoint:
    """Return where an estimate ended. For one that the first release pickled, its times are scheduled again."""
    ending = estimate._ending
    if isinstance(ending, ResumePoint):
        return ending
    if ending.heard or ending.n_borrowed or model.covariates:
        raise DataError(
            "This estimate was saved by the first release, which kept too little to forecast from several frames or "
            "with held covariates. Run the filter again."
        )
    rules = rules_of(model, None)
    _, cursor = schedule(rules, Cursor(), FrameRows([pd.DataFrame(index=estimate._past)], rules, observed=False))
    return ResumePoint(rules, cursor._replace(due=ending.due), {}, {})


def _future_frames(past: pd.Index, future: Any, by_row: bool) -> tuple[list[pd.DataFrame], Any]:
    """Return `future` as frames, and the past times in a form that goes with theirs."""
    if isinstance(future, str | datetime.date | datetime.timedelta | np.datetime64 | np.timedelta64 | pd.Period):
        future = [future]
    elif not pd.api.types.is_list_like(future):
        future = _next_times(past, require_rows(check_count("future", future)), by_row)
        if future.name == _STEPS_AHEAD:
            past = pd.RangeIndex(1 - len(past), 1)
    is_framed = isinstance(future, pd.DataFrame) or (
        isinstance(future, list) and any(isinstance(item, pd.DataFrame) for item in future)
    )
    return as_frames(future if is_framed else pd.DataFrame(index=_named(pd.Index(future), past)), ()), past


def _named(future: pd.Index, past: pd.Index) -> pd.Index:
    return future.rename(past.name) if future.nlevels == 1 and future.name is None else future


def _warn_of_skipped_rows(past: pd.Index, future: pd.Index) -> None:
    """Warn if each row is one step, but some future dates leave out rows of the past's own frequency."""
    if isinstance(past, pd.DatetimeIndex) and isinstance(future, pd.DatetimeIndex) and len(past) > 2:
        with contextlib.suppress(DataError, TypeError):  # The past is uneven, or only one of the two has a zone.
            reached = _next_times(past, len(future) + 1, by_row=False)[-1]
            if future[-1] >= reached:
                warn(
                    f"Each row is one step, so the forecast for {future[-1]} looks only {len(future):,} ahead. To look "
                    "as far as that date, ask for every row up to it."
                )


def _relabelled(rules: Rules, cursor: Cursor, rows: FrameRows) -> Cursor:
    """Return a cursor for rows that are one step each, and whose labels do not go on from those of the past."""
    first = rows.times.ticks[:1]
    held = {
        name: Knots(first, knots.values[-1:])
        for name, knots in cursor.knots.items()
        if rules.covariates[name] == HOLD and len(knots.values)
    }
    latest = (first.item(),) * len(cursor.latest)
    return cursor._replace(kind=rows.times.kind, origin=first.item(), latest=latest, knots=held)


def _following(past: pd.Index, future: pd.Index) -> pd.Index:
    """Return the future times, after checking that they are of the same kind as the past ones, and no earlier."""
    last: Any = as_times(past[-1:])
    if isinstance(last, pd.DatetimeIndex) and future.inferred_type == "string":
        with contextlib.suppress(ValueError):  # refused below, as labels
            future = pd.to_datetime(future, format="ISO8601")
    times: Any = as_times(future)
    if kind_of_times(times) != kind_of_times(last):
        raise DataError(
            f"The future times are {PLURALS[kind_of_times(times)]}, such as {future[0]}, but those of the estimate are "
            f"{PLURALS[kind_of_times(last)]}, up to {past[-1]}. Give times of that kind, a frame indexed by them, or a "
            "count of rows."
        )
    if times[0] < last[0]:
        raise DataError(
            f"Time goes backwards: the forecast begins at {future[0]}, but the estimate ends at {past[-1]}. Give the "
            "future times themselves, none of them before that, and as the index if `future` is a frame."
        )
    return future if future.dtype == past.dtype else times


def _next_times(past: pd.Index, n_rows: int, by_row: bool) -> pd.Index:
    """Return the times of `n_rows` further rows, spaced as the past ones are."""
    times = past if isinstance(past, pd.PeriodIndex) else as_times(past)
    times = None if times is None else times.unique()
    ahead = np.arange(1, n_rows + 1)
    if isinstance(times, pd.PeriodIndex) and len(set(np.diff(times.asi8))) < 2:
        gap = times[-1] - times[-2] if len(times) > 1 else 1
        return pd.PeriodIndex([times[-1] + int(k) * gap for k in ahead], name=past.name)
    if isinstance(times, pd.DatetimeIndex):
        freq = times.freq or pd.DatetimeIndex(times, freq="infer").freq
        # July, August and September are 31 days apart only by chance.
        is_by_chance = times.freq is None and freq is not None and freq.rule_code == "D" and times.day.nunique() == 1
        if (freq is None or is_by_chance) and (n_months := months_apart(times)):
            day = int(np.median(times.day))
            dates = [times[-1] + pd.DateOffset(months=n_months * int(k), day=day) for k in ahead]
            return pd.DatetimeIndex(dates, name=past.name).as_unit(times.unit)
        if freq is not None:
            return pd.date_range(times[-1], periods=n_rows + 1, freq=freq, name=past.name, unit=times.unit)[1:]
    if times is not None and len(times) > 1 and times.is_monotonic_increasing and not is_uneven(times):
        span, count = times[-1] - times[0], len(times) - 1
        gap = span // count if times.dtype.kind in "iu" else span / count
        return pd.Index(times[-1] + ahead * gap, name=past.name)
    if times is not None and len(times) == 1 and times.dtype.kind in "iu":
        return pd.Index(times[0] + ahead, name=past.name)
    if by_row:
        return pd.Index(ahead, name=_STEPS_AHEAD)
    raise DataError("The data were not evenly spaced, so a count of rows does not say when they are. Pass their times.")
