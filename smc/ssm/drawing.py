"""What it takes to draw readings, in a simulation or a forecast: the rows to fill, and parts that draw them."""

from __future__ import annotations

import dataclasses
import datetime
import numbers
from typing import Any

import numpy as np
import pandas as pd

from smc.errors import DataError, check_count
from smc.memory import require_rows
from smc.schedule.clock import ROW, unit_length
from smc.ssm import operations
from smc.ssm.bound import Component
from smc.ssm.inputs import Inputs
from smc.ssm.layout import Layout
from smc.ssm.parts import Part
from smc.ssm.schedule import Schedule, rules_for
from smc.ssm.specification import Specification
from smc.ssm.views import States


def frame_and_tables(model: Specification, times: Any) -> tuple[pd.DataFrame, list[pd.DataFrame]]:
    if not isinstance(times, list | tuple) or not times or not all(isinstance(item, pd.DataFrame) for item in times):
        return _frame(model, times), []
    rules = rules_for(model, times)
    frames = [frame for frame in times if not rules.is_table(frame.columns)]
    if len(frames) != 1:
        raise DataError(
            "times must be a number of rows, an index or one frame, with any look-up tables of linear covariates; got "
            f"{len(frames)} frames that are no such tables."
        )
    return _frame(model, frames[0]), [frame for frame in times if frame is not frames[0]]


def _frame(model: Specification, times: Any) -> pd.DataFrame:
    if isinstance(times, numbers.Real):
        steps = pd.RangeIndex(require_rows(check_count("The number of rows", times)))
        if model.t0 is None or model.time_unit == ROW:
            times = steps
        elif isinstance(model.t0, numbers.Real):
            times = steps + 1 + model.t0
        elif model.time_unit is None:
            raise DataError(f"Rows cannot be counted from t0={model.t0!r} without a time_unit. Pass their times.")
        else:
            start = getattr(model.t0, "start_time", model.t0)
            start = start if isinstance(start, datetime.timedelta | np.timedelta64) else pd.Timestamp(start)
            times = pd.to_timedelta((steps + 1) * unit_length(model.time_unit), unit="ns") + start
    elif not pd.api.types.is_list_like(times) or (isinstance(times, list) and pd.DataFrame in map(type, times)):
        raise DataError(f"times must be a number of rows, an index or one frame; got {type(times).__name__}.")
    frame = times if isinstance(times, pd.DataFrame) else pd.DataFrame(index=pd.Index(times))
    if len(frame) == 0:
        raise DataError("There are no times to simulate at.")
    return frame


def with_drawn_readings(schedule: Schedule) -> tuple[list[Part], Layout, list[Any]]:
    """Return parts that draw readings into columns after the states; that layout; and the readings' names."""
    layout = schedule.layout
    sensors = [part for part in schedule.parts if not part.moves and part.component.has_distribution]
    slots = {column: f"reading of {column!r}" for part in sensors for column in part.component.columns}
    extended = layout.extended(dict.fromkeys(slots.values(), ()))
    extended.angles |= {slot for column, slot in slots.items() if layout.is_direction(column)}

    def read(sensor: Component, x: States, inputs: Inputs, rng: Any) -> dict[str, Any]:
        drawn = operations.observe(sensor, x, inputs, rng)
        return {**x, **{slots[column]: value for column, value in drawn.items()}}

    parts = [dataclasses.replace(part, operation=read, layout=extended, derived=True) for part in sensors]
    return parts, extended, list(slots)
