"""Gives the scheduler a model's rules. With several sources of rows, those include what each component reads.

A dry run on made-up values guesses those dependencies. It cannot see behind a branch, so `assumptions` checks every
real call against the guess.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from smc.schedule.cells import read_column
from smc.schedule.clock import ROW, unit_length
from smc.schedule.rules import Dependencies, Rules, Sensor
from smc.schedule.steps import COVARIATE, DT, STATE, Key
from smc.ssm.bound import Component
from smc.ssm.factors import Conditional
from smc.ssm.inputs import Inputs
from smc.ssm.linear_gaussian import LinearGaussianObservation
from smc.ssm.made_up_calls import N_PARTICLES, made_up_call
from smc.ssm.specification import Specification

Example = Callable[[Hashable], Any]  # gives a value of a covariate


class _Outcome(NamedTuple):
    """What a call read, in order. `conditional` is None if it failed, which is left for the run to report."""

    covariates: list[Hashable]
    reads: set[Key]
    conditional: Conditional | None


def rules_of(model: Specification, example: Example | None) -> Rules:
    """Return a model's rules. Without `example`, they hold only for rows that all come from one source."""
    by_row = model.time_unit == ROW
    unit = None if by_row or model.time_unit is None else unit_length(model.time_unit)
    sensors = tuple(Sensor(sensor.columns, sensor.is_grouped, sensor.name) for sensor in model.sensors)
    dependencies = Dependencies(divisible=not by_row) if example is None else _find_dependencies(model, example)
    return Rules(
        by_row=by_row,
        unit=unit,
        t0=model.t0,
        max_dt=model.max_dt,
        accumulators=tuple(model.accumulators),
        covariates=model.covariates,
        sensors=sensors,
        degrees=tuple(model.degrees),
        dependencies=dependencies,
    )


def examples_from(frames: Sequence[pd.DataFrame]) -> Example:
    """Return a function that gives a column's first value, or 1 if no frame has the column."""

    def example(name: Hashable) -> Any:
        for frame in frames:
            if name in frame.columns and len(frame):
                values, missing = read_column(frame, name)
                return values[missing.argmin()]
        return np.int64(1)

    return example


def _find_dependencies(model: Specification, example: Example) -> Dependencies:
    start = model.draw_initial(N_PARTICLES, np.random.default_rng(0))
    move = _dry_call(model.transition, start, example)
    sensors = [_dry_call(sensor, start, example) for sensor in model.sensors]

    readers, ignorers = {}, {}
    for name in model.accumulators:
        fetchers = [place for place, outcome in enumerate(sensors) if (STATE, name) in outcome.reads]
        ignorers[name] = tuple(place for place in fetchers if _ignores(model.sensors[place], name, start, example))
        users = [place for place in fetchers if place not in ignorers[name]]
        if users:
            readers[name] = users[0]

    by_row = model.time_unit == ROW
    is_guessed = model.divisible is None and model.max_dt is None and not by_row
    guess = DT in move.reads or move.conditional is None or model.max_dt is not None
    divisible = not by_row and (guess if model.divisible is None else model.divisible)
    covariates = dict.fromkeys(name for outcome in (move, *sensors) for name in outcome.covariates)
    is_declared = model.divisible is not None
    return Dependencies(
        divisible, is_guessed, is_declared, tuple(move.covariates), tuple(covariates), readers, ignorers
    )


def _dry_call(component: Component, states: dict[str, Any], example: Example) -> _Outcome:
    covariates: dict[Hashable, None] = {}

    def read(key: Key) -> Any:
        if key[0] != COVARIATE:
            return np.float64(1.0)
        covariates[key[1]] = None
        return example(key[1])

    inputs = Inputs(None, None, read)
    conditional = made_up_call(component, states, inputs)
    return _Outcome(list(covariates), inputs.reads, conditional)


def _ignores(sensor: Component, name: str, start: dict[str, Any], example: Example) -> bool:
    """Return whether a sensor only multiplies a state by zero. That can be trusted only of a constant matrix."""
    if type(sensor.definition) is not LinearGaussianObservation or callable(sensor.definition.H):
        return False
    near, far = (_dry_call(sensor, start | {name: start[name] + shift}, example).conditional for shift in (0.0, 1e150))
    if near is None or far is None:
        return False
    return np.array_equal(near.factors[0].distribution.mean, far.factors[0].distribution.mean)
