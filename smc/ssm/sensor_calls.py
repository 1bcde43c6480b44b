"""Sorts a sensor's rows by how it is to be called: whole rows, partly missing ones, or scans of each size."""

from __future__ import annotations

import dataclasses
import math
from typing import Any, Literal

import numpy as np

from smc.errors import DataError, warn
from smc.kernels.philox import MAX_SUB_STEPS
from smc.schedule.cells import cell_key
from smc.schedule.rules import FIRST_SENSOR
from smc.schedule.steps import COVARIATE, DT, STATE, Key, Members, Steps
from smc.schedule.timeline import Timeline
from smc.ssm import operations
from smc.ssm.bound import Component
from smc.ssm.parts import Part

Purpose = Literal["filter", "simulate", "linear"]
LARGEST_RADIANS = 2 * math.tau


def sensor_parts(sensor: Component, place: int, timeline: Timeline, purpose: Purpose) -> list[Part]:
    """Return the parts of the sensor at some place in a model. This is where missing cells are sorted out.

    A row with none of its readings gets no call, and so adds nothing to the likelihood. In a row with only some of
    them, `Factor.log_likelihood` marginalises out the others.
    """
    steps = Steps.at_rows(timeline, timeline.events.observes[place], MAX_SUB_STEPS + 1 + place, FIRST_SENSOR + place)
    steps = dataclasses.replace(steps, withheld=_withheld(timeline, place))
    if purpose == "simulate":
        return [Part(sensor, operations.observe, steps, sensor.layout, "sensor")]
    if not timeline.reusable:
        review_units(sensor, timeline)
    seen = timeline.seen(sensor.columns)
    seen = seen if len(steps) == len(timeline) else seen[:, steps.rows]
    whole = seen.all(axis=0)
    partial = seen.any(axis=0) & ~whole
    if purpose == "filter" and partial.any():
        _require_missing_cells_allowed(sensor, steps, int(partial.argmax()), seen)
    if purpose == "filter" and sensor.is_grouped:
        _review_scans(sensor, steps)
        kinds = _by_count(steps, whole | partial, bool(partial.any()))
    else:
        kinds = [steps.take(np.flatnonzero(whole))]
        if partial.any():
            kinds.append(dataclasses.replace(steps.take(np.flatnonzero(partial)), partial=True))
    operation = operations.observe_unwrapped if purpose == "linear" else operations.weigh
    return [Part(sensor, operation, some, sensor.layout, "sensor") for some in kinds]


def review_units(sensor: Component, timeline: Timeline) -> bool:
    """Warn of degrees that are taken for radians, and return whether there are any. Only their size gives them away."""
    has_warned = False
    for column in sensor.columns:
        if column not in sensor.layout.angles or column in timeline.rules.degrees:
            continue
        readings = timeline.readings(column)
        if (far := np.abs(readings) > LARGEST_RADIANS).any():
            has_warned = True
            warn(
                f"Column {column!r} holds {readings[far][0]:g} in {timeline.label(int(far.argmax()))}, which "
                f"{sensor.name} takes for radians. If those are degrees, tell it so, or use np.radians."
            )
    return has_warned


def _withheld(timeline: Timeline, place: int) -> dict[Key, str]:
    """Return what a sensor may not read: a gap that it does not have, and accumulators that run on other clocks."""
    events = timeline.events
    withheld = {}
    if events.in_parts[place].any():
        withheld[DT] = (
            "It reads step.dt, but its columns come on different clocks. Give each its own sensor; or put them in "
            "one frame or row, with NaN for an empty cell."
        )
    if events.off_clock is None:
        return withheld
    for name, rows in zip(timeline.rules.accumulators, events.off_clock[place], strict=True):
        if rows.any():
            withheld[STATE, name] = (
                f"The accumulator {name!r} is zeroed on one clock, and this sensor's rows are on another. If it is the "
                f"only reader, let it fetch x[{name!r}] first thing in every call. If not, put the readers' columns in "
                "one frame, or give each an accumulator; or let each take only the states that it needs, by states= "
                "if it is a matrix."
            )
    return withheld


def _require_missing_cells_allowed(sensor: Component, steps: Steps, member: int, seen: np.ndarray) -> None:
    if sensor.has_distribution or getattr(sensor.definition, "handles_missing", False):
        return
    empty = [column for column, present in zip(sensor.columns, seen[:, member], strict=True) if not present]
    if sensor.is_grouped and type(sensor.definition).__module__.startswith("smc."):
        raise DataError(
            f"The cells {empty} are missing in {steps.label(member)}, but {sensor.name} needs all of "
            f"{list(sensor.columns)} to place a return. Fill them in, or empty the row's other cells too."
        )
    raise DataError(
        f"The cells {empty} are missing in {steps.label(member)}, and the log_likelihood method of {sensor.name} "
        "cannot leave them out. Define distribution instead, or say handles_missing = True and take the NaN."
    )


def _review_scans(sensor: Component, steps: Steps) -> None:
    timeline = steps.timeline
    if timeline.rules.by_row and (is_repeated := np.diff(timeline.rows.times.ticks[steps.rows]) == 0).any():
        warn(
            f"With time_unit='row', each row is a step and a scan of its own, but {steps.label(is_repeated.argmax())} "
            f"shares its time with the next. If those are the returns of one scan of {sensor.name}, number the scans "
            "in the index, and leave time_unit out."
        )


class _Scans(Steps):
    """A grouped sensor has one step for all the returns of a time, so they must agree on the covariates it reads."""

    def values(self, key: Key, members: Members = slice(None)) -> Any:
        values = super().values(key, members)
        if key[0] != COVARIATE:
            return values
        for peer in self.peers:
            cells, missing = peer.column(key, members)
            if not isinstance(members, slice):
                differs: Any = cell_key(cells) != cell_key(values)
            elif cells.dtype == object:
                differs = np.array(
                    [cell_key(cell) != cell_key(value) for cell, value in zip(cells, values, strict=True)]
                )
            else:
                differs = cells != values
            differs = differs & ~missing
            if np.any(differs):
                row = np.ravel(peer.rows[members])[np.argmax(differs)]
                raise DataError(
                    f"Column {key[1]!r} changes in {self.timeline.label(row)}, but all the returns of a time are "
                    "weighed with one value of it. Give the rows of a scan the same one."
                )
        return values


def _by_count(steps: Steps, returns: np.ndarray, partial: bool) -> list[Steps]:
    """Return the scans, grouped by their numbers of returns. A scan's peers are the rows of its returns."""
    if not len(steps):
        return []
    gaps = steps.timeline.events.gaps[steps.clock, steps.rows]
    firsts = np.flatnonzero((gaps > 0) | (np.diff(steps.timeline.series[steps.rows], prepend=-1) != 0))
    counts = np.add.reduceat(returns.astype(np.int64), firsts)
    members = np.flatnonzero(returns)
    starts = np.cumsum(counts) - counts
    rows = dataclasses.replace(steps, partial=partial)
    kinds: list[Steps] = []
    for count in np.unique(counts).tolist():
        chosen = counts == count
        peers = tuple(rows.take(members[starts[chosen] + k]) for k in range(count))
        kinds.append(_Scans(**vars(dataclasses.replace(steps.take(firsts[chosen]), peers=peers))))
    return kinds
