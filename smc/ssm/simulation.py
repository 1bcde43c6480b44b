"""Draws one path from a model."""

from __future__ import annotations

import dataclasses
import datetime
import itertools
import numbers
from typing import Any

import numpy as np
import pandas as pd

from smc.errors import DataError, ModelError, check_count, warn
from smc.schedule.clock import ROW, unit_length
from smc.schedule.steps import COVARIATE
from smc.ssm import operations
from smc.ssm.bound import Component
from smc.ssm.dry_run import cast, dry_run, widen
from smc.ssm.inputs import Inputs
from smc.ssm.layout import Layout
from smc.ssm.parts import Part
from smc.ssm.schedule import Schedule, rules_for, timeline_of
from smc.ssm.specification import Specification
from smc.ssm.statefulness import own_generators
from smc.ssm.views import States
from smc.typing import Seed


def simulate(model: Specification, times: Any, seed: Seed) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Draw one path of states, and readings of it. See `StateSpaceModel.simulate`."""
    model.require_proper_start("simulation")
    layout = model.layout
    rng = np.random.default_rng(seed)
    frame, tables = frame_and_tables(model, times)
    frames = [frame, *tables]
    schedule = Schedule(model, timeline_of(rules_for(model, frames), frames, observed=False), "simulate")
    dtypes = dry_run(schedule).dtypes
    generators = own_generators(model.components)
    # A second particle keeps `squeeze` and the like from dropping the axis.
    states = cast(model.start(2, rng), dtypes)
    path = np.empty((len(layout.labels), len(frame), 2))
    readings: dict[Any, list[Any]] = {column: [] for column in model.columns}
    for row, calls in enumerate(schedule.stages()):
        for part, member in calls:
            values = part.run(member, states, rng)
            if part.moves:
                widen(dtypes, values)
                states = cast(values, dtypes)
            else:
                for column, value in values.items():
                    readings[column].append(value[0])
        layout.pack(states, path[:, row])
    schedule.review_time()
    if generators and own_generators(model.components) != generators:
        warn(
            "The model draws from a generator of its own. Each simulation starts from a copy of that, so all of them "
            "have the same noise, whatever the seed. Draw from the rng that sample is given."
        )
    _require_readings_unread(schedule)
    observations = frame.copy()
    for column, drawn in readings.items():
        cells = np.mod(drawn, 2 * np.pi) if column in model.compass else np.array(drawn)
        observations[column] = np.degrees(cells) if column in model.degrees else cells
    return layout.frame(path[:, :, 0], dtypes, frame.index), observations


def _require_readings_unread(schedule: Schedule) -> None:
    """Refuse a simulation in which a component has read an observed column as a covariate."""
    for part, column in itertools.product(schedule.parts, schedule.model.columns):
        if (COVARIATE, column) in part.steps.read:
            raise ModelError(
                f"{part.component.name} reads step[{column!r}], but that column is drawn anew, and the old "
                "values would not belong with it. To simulate, let one sensor draw both, or make it a state."
            )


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
        steps = pd.RangeIndex(check_count("The number of rows", times))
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
