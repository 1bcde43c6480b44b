"""When each part of a model is due, on one clock or on several."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from smc.data.clock import ROW, Clock
from smc.data.merging import MergedTimeline
from smc.data.timeline import DT, Timeline
from smc.errors import DataError, ModelError
from smc.results.estimate import Ending
from smc.ssm.habits import find_habits
from smc.ssm.linear_gaussian import has_independent_noise
from smc.ssm.specification import Specification

_OWN_STATES = " Or let each take only the states that it needs, by states= if it is a matrix."


class Turns(NamedTuple):
    """A sensor's clock, the rows at which it is due, and what it may not read: see `habits.withholding`."""

    clock: Clock
    rows: np.ndarray
    withheld: tuple[Any, ...] = ()


class Timing(NamedTuple):
    """The transition moves where its clock's `dt` is positive.

    Attributes
    ----------
    index : pandas.Index
        The times of the frame that it moves on, those before a forecast included.
    split : bool or None
        On several clocks, whether it moves at the rows of all.
    resets : dict
        For each accumulator, the rows before whose move it is zeroed.
    home : int
        If it is not split, the place of that frame.
    """

    moves: Clock
    index: pd.Index
    split: bool | None
    resets: dict[str, np.ndarray]
    sensors: list[Turns]
    ending: Ending
    home: int = 0


def find_timing(model: Specification, timeline: Timeline, after: Ending | None = None) -> Timing:
    """`after` is how an earlier run ended, if this one is its forecast."""
    everywhere, ending = np.ones(len(timeline), bool), after or Ending()
    if isinstance(timeline, MergedTimeline):
        timing, owners = _on_several_clocks(model, timeline, after)
    else:
        sensors = [Turns(timeline.clock, everywhere)] * len(model.sensors)
        timing = Timing(timeline.clock, timeline.so_far[ending.n_borrowed :], None, {}, sensors, ending)
        owners = dict.fromkeys(model.accumulators, everywhere)
    heard, sensors, t = dict(ending.heard), [], timeline.clock.t
    for sensor, turns in zip(model.sensors, timing.sensors, strict=True):
        if model.time_unit != ROW and (ending.heard or timing.split is not None):
            name = next(iter(sensor.columns))
            reports = np.append(heard.get(name, t[0] - timeline.clock.dt[0]), t[turns.rows])
            heard[name], turns = reports[-1], turns if after is None else _since_last_report(turns, t, reports)
        sensors.append(turns if after is None else turns._replace(rows=everywhere))
    moving, resets, due = np.flatnonzero(timing.moves.dt > 0), {}, []
    for name, own in owners.items():
        rows_before = np.append(0, np.cumsum(own)) + (name in ending.due)
        *fresh, last = np.diff(rows_before[np.append(moving, len(own))], prepend=0) > 0
        resets[name] = np.isin(np.arange(len(own)), moving[np.array(fresh, bool)])
        due += [name] * bool(last)
    ending = Ending(tuple(due), tuple(heard.items()), timing.ending.n_borrowed)
    return timing._replace(resets=resets, sensors=sensors, ending=ending)


def _since_last_report(turns: Turns, t: np.ndarray, reports: np.ndarray) -> Turns:
    """In a forecast, a sensor draws in every row what it would read if its next report came then."""
    gaps = t - reports[np.maximum(np.searchsorted(reports, t) - 1, 0)]
    gaps[turns.rows] = np.diff(reports)
    return turns._replace(clock=turns.clock._replace(dt=gaps))


def _on_several_clocks(
    model: Specification, timeline: MergedTimeline, after: Ending | None
) -> tuple[Timing, dict[str, np.ndarray]]:
    """All but the resets and the ending; and for each accumulator, the rows after which it is zeroed."""
    habits = find_habits(model, lambda name: _example(timeline, name))
    moves, home, ending = timeline.clock, 0, after or Ending()
    if not habits.divisible:
        why = f"{type(model.transition).__name__} cannot be cut in two, so it moves on one frame, but it reads"
        home = _one_frame(timeline, habits.covariates, why)
        ending = ending._replace(n_borrowed=ending.n_borrowed + timeline.continue_from(home))
        moves = timeline.clock_of(home, early=True)
    # The frames of a forecast need not have the sensors' columns.
    columns = [[name for name in sensor.columns if timeline.has(name)] for sensor in model.sensors]
    homes = [sorted({timeline.home(name) for name in names}) for names in columns]
    rows = [np.isin(timeline.sources, own) | (not own) for own in homes]
    owners, moving = {}, (timeline.sources == home) | habits.divisible
    for name, readers in habits.readers.items():
        why = f"The accumulator {name!r} is zeroed on one clock, but the sensors that read it have"
        _one_frame(timeline, [column for k in readers for column in columns[k]], why, _OWN_STATES)
        owners[name] = rows[max(readers, key=lambda k: len(homes[k]))] if readers else moving
    sensors = []
    for k, own in enumerate(homes):
        dt = np.ones(len(timeline)) if after else np.sum([timeline.clock_of(one).dt for one in own], axis=0)
        others = (name for name in owners if own and not np.array_equal(owners[name], rows[k]))
        withheld = [name for name in others if k not in habits.bystanders[name]]
        sensors.append(Turns(moves._replace(dt=dt), rows[k], (*withheld, *[DT] * (len(own) > 1))))
    for joint in () if after else habits.joint:
        _require_together(model, timeline, joint)
    return Timing(moves, timeline.so_far[ending.n_borrowed :], habits.divisible, {}, sensors, ending, home), owners


def _require_together(model: Specification, timeline: MergedTimeline, columns: list[Hashable]) -> None:
    """Readings of one time in two rows are weighed apart, which is right only if their noises are independent."""
    seen = timeline.seen(columns).any(axis=0)
    ties = (np.diff(timeline.instants[seen]) == 0) & (np.diff(timeline.sources[seen]) != 0)
    if ties.any() and not has_independent_noise(next(s for s in model.sensors if columns[0] in s.columns)):
        row = timeline.label(np.flatnonzero(seen)[ties.argmax()])
        raise DataError(
            f"The columns {columns} have one joint law, but their readings at {row} lie in different frames. Join "
            "those, with pd.concat(axis=1); or, if the noises are independent, give each column its own sensor."
        )


def _example(timeline: Timeline, name: Hashable) -> Any:
    values, missing = timeline.covariate(name)
    return values[missing.argmin()]


def _one_frame(timeline: MergedTimeline, columns: list[Hashable], why: str, advice: str = "") -> int:
    homes = {timeline.home(column) for column in columns}
    if len(homes) > 1:
        raise ModelError(
            f"{why} the columns {columns}, from the frames {sorted(homes)}. Put those in one frame.{advice}"
        )
    return homes.pop() if homes else 0
