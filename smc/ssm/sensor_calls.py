"""Sorts a sensor's rows by how it is to be called: whole rows, partly missing ones, or groups of so many returns."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Container
from typing import Any, Literal

import numpy as np

from smc.data.timeline import COVARIATE, Key, Steps, Timeline
from smc.errors import DataError, warn
from smc.ssm import laws
from smc.ssm.components import Observation, defines

Purpose = Literal["filter", "simulate", "linear"]


def sensor_calls(
    sensor: Observation, steps: Steps, purpose: Purpose, angles: Container[Any]
) -> list[tuple[Any, Steps, bool]]:
    """Each law, the steps at which it is called, and whether those lack some cells."""
    if purpose == "simulate":
        return [(laws.observe, steps, False)]
    _review_units(sensor, steps.timeline, angles)
    seen = steps.timeline.seen(sensor.columns)[:, steps.rows]
    whole, partial = seen.all(axis=0), seen.any(axis=0) & ~seen.all(axis=0)
    kinds = [(steps.take(np.flatnonzero(rows)), rows is partial) for rows in (whole, partial)]
    if purpose == "linear":
        return [(laws.observe, some, lacks) for some, lacks in kinds]
    if partial.any() and not defines(sensor, "distribution") and not getattr(sensor, "handles_missing", False):
        member = int(partial.argmax())
        empty = [column for column, present in zip(sensor.columns, seen[:, member], strict=True) if not present]
        if getattr(sensor, "grouped", False) and type(sensor).__module__.startswith("smc."):
            raise DataError(
                f"The cells {empty} are missing in {steps.label(member)}, but {type(sensor).__name__} needs all of "
                f"{list(sensor.columns)} to place a return. Fill them in, or empty the row's other cells too."
            )
        raise DataError(
            f"The cells {empty} are missing in {steps.label(member)}, and the log_likelihood method of "
            f"{type(sensor).__name__} cannot leave them out. Define distribution instead, or say "
            "handles_missing = True and take the NaN."
        )
    if getattr(sensor, "grouped", False):
        return _by_count(sensor, steps, whole | partial, bool(partial.any()))
    return [(laws.weigher(sensor, partial=lacks), some, lacks) for some, lacks in kinds]


def _review_units(sensor: Observation, timeline: Timeline, angles: Container[Any]) -> None:
    """Degrees that are taken for radians wrap to plausible angles. Only their size gives them away."""
    for column in sensor.columns:
        if column not in angles or column in timeline.degrees:
            continue
        readings = timeline.readings[column]
        if (far := np.abs(readings) > 2 * math.tau).any():
            warn(
                f"Column {column!r} holds {readings[far][0]:g} in {timeline.label(int(far.argmax()))}, which "
                f"{type(sensor).__name__} takes for radians. If those are degrees, tell it so, or use np.radians."
            )


class _Scans(Steps):
    """A grouped sensor has one step for all the returns of a time, so they must agree on the covariates it reads."""

    def values(self, key: Key, members: int | slice = slice(None)) -> Any:
        values = super().values(key, members)
        for peer in self.peers if key[0] == COVARIATE else ():
            cells, missing = peer._column(key, members)
            if np.any(differs := (cells != values) & ~missing):
                row = np.ravel(peer.rows[members])[np.argmax(differs)]
                raise DataError(
                    f"Column {key[1]!r} changes in {self.timeline.label(row)}, but all the returns of a time are "
                    "weighed with one value of it. Give the rows of a scan the same one."
                )
        return values


def _by_count(sensor: Observation, steps: Steps, returns: np.ndarray, partial: bool) -> list[tuple[Any, Steps, bool]]:
    """One call at the first row of each time. Its peers are the rows that hold its returns."""
    if not len(steps):
        return []
    firsts = np.flatnonzero((steps.clock.dt[steps.rows] > 0) | (np.arange(len(steps)) == 0))
    counts, members = np.add.reduceat(returns.astype(np.int64), firsts), np.flatnonzero(returns)
    starts, calls = np.cumsum(counts) - counts, []
    for count in np.unique(counts).tolist():
        chosen = counts == count
        peers = tuple(steps.take(members[starts[chosen] + k]) for k in range(count))
        scans: Steps = _Scans(**vars(dataclasses.replace(steps.take(firsts[chosen]), peers=peers)))
        calls.append((laws.weigher(sensor, partial=partial, n_returns=count), scans, False))
    return calls
