"""Draws one path from a model, by calling it at each step in turn."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
import pandas as pd

from smc.errors import ModelError, warn
from smc.memory import require_memory
from smc.schedule.steps import COVARIATE
from smc.simulation.compiled import N_PARTICLES, Path, try_compiled
from smc.ssm.drawing import frame_and_tables
from smc.ssm.dry_run import Arrays, cast, dry_run, widen
from smc.ssm.schedule import Schedule, rules_for, timeline_of
from smc.ssm.specification import Specification
from smc.ssm.statefulness import own_generators
from smc.typing import Seed


def simulate(model: Specification, times: Any, seed: Seed) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Draw one path of states, and readings of it. See `StateSpaceModel.simulate`."""
    model.require_proper_start("simulation")
    layout = model.layout
    rng = np.random.default_rng(seed)
    frame, tables = frame_and_tables(model, times)
    frames = [frame, *tables]
    schedule = Schedule(model, timeline_of(rules_for(model, frames), frames, observed=False), "simulate")
    n_values = len(layout.labels) + len(model.columns)
    require_memory(
        48 * len(frame) * n_values, f"{len(frame):,} rows of {n_values:,} values", "Use fewer rows at a time."
    )
    trial = dry_run(schedule)
    generators = own_generators(model.components)
    start = cast(model.start(N_PARTICLES, rng), trial.dtypes)
    path = try_compiled(schedule, trial, start, rng) or _step_by_step(schedule, trial.dtypes, start, rng)
    schedule.review_time()
    if generators and own_generators(model.components) != generators:
        warn(
            "The model draws from a generator of its own. Each simulation starts from a copy of that, so all of them "
            "have the same noise, whatever the seed. Draw from the rng that sample is given."
        )
    _require_readings_unread(schedule)
    observations = frame.copy()
    for column, drawn in path.readings.items():
        cells = np.mod(drawn, 2 * np.pi) if column in model.compass else np.array(drawn)
        observations[column] = np.degrees(cells) if column in model.degrees else cells
    return layout.frame(path.states, trial.dtypes, frame.index), observations


def _step_by_step(schedule: Schedule, dtypes: dict[str, np.dtype], states: Arrays, rng: np.random.Generator) -> Path:
    layout = schedule.layout
    table = np.empty((len(layout.labels), len(schedule.timeline), N_PARTICLES))
    readings: dict[Any, list[Any]] = {column: [] for column in schedule.model.columns}
    for row, calls in enumerate(schedule.stages()):
        for part, member in calls:
            values = part.run(member, states, rng)
            if part.moves:
                widen(dtypes, values)
                states = cast(values, dtypes)
            else:
                for column, value in values.items():
                    readings[column].append(value[0])
        layout.pack(states, table[:, row])
    return Path(table[:, :, 0], readings)


def _require_readings_unread(schedule: Schedule) -> None:
    """Refuse a simulation in which a component has read an observed column as a covariate."""
    for part, column in itertools.product(schedule.parts, schedule.model.columns):
        if (COVARIATE, column) in part.steps.read:
            raise ModelError(
                f"{part.component.name} reads step[{column!r}], but that column is drawn anew, and the old "
                "values would not belong with it. To simulate, let one sensor draw both, or make it a state."
            )
