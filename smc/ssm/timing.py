"""When each part of a model is due, on one clock or on several."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from smc.data.clock import Clock
from smc.data.merging import MergedTimeline
from smc.data.timeline import Timeline
from smc.errors import ModelError
from smc.results.estimate import Ending
from smc.ssm.habits import find_habits
from smc.ssm.specification import Specification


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
    sensors : list
        For each sensor, its clock and the rows of its own frames.
    """

    moves: Clock
    index: pd.Index
    split: bool | None
    resets: dict[str, np.ndarray]
    sensors: list[tuple[Clock, np.ndarray]]
    ending: Ending


def find_timing(model: Specification, timeline: Timeline, after: Ending | None = None) -> Timing:
    """`after` is how an earlier run ended, if this one continues it."""
    everywhere = np.ones(len(timeline), bool)
    moves, index, split = timeline.clock, timeline.so_far, None
    owners = dict.fromkeys(model.accumulators, everywhere)
    sensors = [(timeline.clock, everywhere)] * len(model.sensors)
    if isinstance(timeline, MergedTimeline):
        habits = find_habits(model, lambda name: _example(timeline, name))
        split, home = habits.divisible and not timeline.by_row, 0
        if not split:
            why = f"{type(model.transition).__name__} cannot be cut in two, so it moves on one frame, but it reads"
            home = _one_frame(timeline, habits.covariates, why, 0)
            timeline.continue_from(home)
            moves = timeline.clock_of(home, early=True)
            index = timeline.frames[home].index if after is None else timeline.so_far
        for name, readers in habits.readers.items():
            why = f"The accumulator {name!r} is zeroed on one clock, but the sensors that read it have"
            columns = [column for sensor in readers for column in sensor.columns if column in timeline.readings]
            owners[name] = timeline.sources == _one_frame(timeline, columns, why, home)
        for place, sensor in enumerate(model.sensors if timeline.readings else ()):
            homes = sorted({timeline.home(column) for column in sensor.columns})
            dt = np.sum([timeline.clock_of(source).dt for source in homes], axis=0)
            sensors[place] = timeline.clock_of(home)._replace(dt=dt), np.isin(timeline.sources, homes)
    moving, resets, due = np.flatnonzero(moves.dt > 0), {}, []
    for name, own in owners.items():
        rows_before = np.append(0, np.cumsum(own)) + (after is not None and name in after.due)
        *fresh, last = np.diff(rows_before[np.append(moving, len(own))], prepend=0) > 0
        resets[name] = np.isin(np.arange(len(own)), moving[np.array(fresh, bool)])
        due += [name] * bool(last)
    return Timing(moves, index, split, resets, sensors, Ending(tuple(due)))


def _example(timeline: Timeline, name: Hashable) -> Any:
    values, missing = timeline.covariate(name)
    return values[missing.argmin()]


def _one_frame(timeline: MergedTimeline, columns: list[Hashable], why: str, default: int) -> int:
    homes = {timeline.home(column) for column in columns}
    if len(homes) > 1:
        raise ModelError(f"{why} the columns {columns}, from the frames {sorted(homes)}. Put those in one frame.")
    return homes.pop() if homes else default
