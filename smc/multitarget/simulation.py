"""Draws a scene of many targets, and their detections."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from smc.angles import wrap
from smc.errors import DataError, ModelError
from smc.memory import require_memory
from smc.multitarget.rates import surviving_births
from smc.multitarget.scene import Scene
from smc.multitarget.sensing import chance_inside, means_and_draws
from smc.schedule.rules import EVERY_ROW
from smc.ssm.drawing import frame_and_tables
from smc.ssm.dry_run import dry_run
from smc.ssm.parts import Part
from smc.ssm.schedule import Schedule, rules_for, timeline_of
from smc.typing import Seed


def simulate(scene: Scene, times: Any, seed: Seed) -> tuple[pd.DataFrame, pd.DataFrame]:
    """See `MultiTargetModel.simulate`."""
    model, rates, rng = scene.model, scene.rates, np.random.default_rng(seed)
    if not rates.are_known:
        raise ModelError(
            f"A simulation has no data to estimate {list(rates.left_out())} from. Give the model those too."
        )
    frame, tables = frame_and_tables(model, times)
    if not frame.index.is_unique:
        raise DataError("Each scan needs a time of its own, but the times repeat.")
    timeline = timeline_of(rules_for(model, [frame, *tables]), [frame, *tables], observed=False)
    if timeline.events.time_error is not None:
        raise timeline.events.time_error
    schedule = Schedule(model, timeline, "simulate")
    world = _World(scene, schedule, rng)
    truth, detections = [], []
    for row, calls in enumerate(schedule.stages()):
        gap = timeline.events.gaps.item(EVERY_ROW, row)
        if row == 0:
            world.add(rates.initial_count)
        world.keep(rng.random(len(world.ids)) < rates.survival**gap)
        for part, member in calls:
            if part.moves:
                world.table = model.layout.join(world.run(part, member))[1:]
        world.add(rates.birth_rate * surviving_births(rates.survival, gap))
        detections.append(world.scan([(part, member) for part, member in calls if not part.moves], row))
        truth.append(np.column_stack([world.table, world.ids]))
    schedule.review_time()

    true_rows, detected_rows = (np.repeat(np.arange(len(frame)), list(map(len, own))) for own in (truth, detections))
    *states, ids = np.concatenate(truth).T
    true_states = model.layout.frame(np.array(states), world.dtypes, frame.index[true_rows])
    readings = frame.iloc[detected_rows].copy()
    for name, cells in zip(model.columns, np.concatenate(detections).T, strict=True):
        readings[name] = cells
    return true_states.assign(target=ids.astype(np.int64)), readings


class _World:
    """The targets that are alive: a row of `table` and one of `ids` for each."""

    def __init__(self, scene: Scene, schedule: Schedule, rng: np.random.Generator) -> None:
        trial = dry_run(schedule)
        self._scene = scene
        self._timeline = schedule.timeline
        self._rng = rng
        self._n_born = 0
        # A spare target goes through every call, so that the model is never given none.
        self._spare = schedule.layout.join(trial.states)[:1]
        self.dtypes = trial.dtypes
        self.table = self._spare[:0]
        self.ids = np.zeros(0, np.int64)

    def add(self, mean_count: float) -> None:
        model = self._scene.model
        require_memory(64 * mean_count * self.table.shape[1], f"{mean_count:,.0f} new targets", "Check the time unit.")
        count = self._rng.poisson(mean_count)
        self.table = np.vstack([self.table, model.layout.join(model.start(count + 2, self._rng))[:count]])
        self.ids = np.append(self.ids, self._n_born + np.arange(count))
        self._n_born += count

    def keep(self, is_kept: np.ndarray) -> None:
        self.table, self.ids = self.table[is_kept], self.ids[is_kept]

    def run(self, part: Part, member: int) -> Any:
        """Call a part on the spare target, and then on the living."""
        return part.run(member, self._states(), self._rng)

    def scan(self, calls: list[tuple[Part, int]], row: int) -> np.ndarray:
        """End the targets that have left every region. Return the detections, with a column for each observed one."""
        scene, rng, columns = self._scene, self._rng, self._scene.model.columns
        blocks, is_anywhere = [], np.zeros(len(self.ids), bool)
        for place, ((part, member), coverage) in enumerate(zip(calls, scene.coverages, strict=True)):
            if not part.component.has_distribution:
                self.run(part, member)  # It raises the usual error.
            means, draws = (own[1:] for own in self.run(dataclasses.replace(part, operation=means_and_draws), member))
            is_inside = chance_inside(coverage, means) > 0.5
            is_anywhere |= is_inside
            detection = scene.rates.detection[place]
            if callable(detection):
                detection = scene.detection_of(place, self._states(), self._timeline, row)[0][1:]
            shape = rng.poisson(scene.rates.clutter_rate[place]), len(coverage.centres)
            true = draws[is_inside & (rng.random(len(draws)) < detection)] - coverage.centres
            offsets = np.vstack(
                [np.where(coverage.is_angle, wrap(true), true), rng.uniform(-1, 1, shape) * coverage.half_widths]
            )
            block = np.full((len(offsets), len(columns)), np.nan)
            block[:, self._timeline.places(part.component.columns)] = (coverage.centres + offsets) / coverage.units
            blocks.append(block)
        self.keep(is_anywhere)
        detections = rng.permutation(np.vstack(blocks))
        return detections if len(detections) else np.full((1, len(columns)), np.nan)

    def _states(self) -> dict[str, np.ndarray]:
        return self._scene.model.layout.split(np.vstack([self._spare, self.table]), self.dtypes)
