"""Writes what a tracker knows into a checkpoint, and reads it back, checked."""

from __future__ import annotations

from typing import Any

import numpy as np

from smc.io.checkpoints import Section
from smc.live.storing import read_cursor, read_dtypes, stored_cursor, stored_dtypes
from smc.multitarget.densities import Densities
from smc.multitarget.filtering import Progress, SceneFilter
from smc.multitarget.pmb import Belief
from smc.multitarget.rates import Counts
from smc.multitarget.table import DETECTED, EXISTENCE, NUMBER, SERIAL


def stored_progress(progress: Progress, run: SceneFilter) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return values for a checkpoint's header, and arrays."""
    belief = progress.belief
    header = {
        "cursor": stored_cursor(progress.cursor, run.feed.rules),
        "dtypes": stored_dtypes(run.method.dtypes),
        "n_scans": progress.n_scans,
        "reliable": progress.reliable,
        "n_begun": belief.n_begun,
        "n_numbered": belief.n_numbered,
    }
    arrays = {"table": belief.table, "undetected": belief.undetected, **belief.densities._asdict()}
    return header, arrays | ({} if belief.counts is None else belief.counts._asdict())


def read_progress(section: Section, run: SceneFilter) -> Progress:
    first = run.start().belief
    table = section.array("table", (None, first.table.shape[1]))
    n_begun, n_numbered = section.count("n_begun"), section.count("n_numbered")
    are_in_order = (np.diff(table[:, SERIAL], append=n_begun) > 0).all() and (table[:, NUMBER] < n_numbered).all()
    probabilities = np.column_stack([table[:, EXISTENCE], table[:, DETECTED:]])
    section.require(are_in_order and (abs(probabilities - 0.5) < 0.5 + 1e-9).all(), "the tracks are out of range")

    def arrays_like(empty: Any, of_tracks: tuple[str, ...]) -> list[np.ndarray]:
        shapes = {name: array.shape for name, array in empty._asdict().items()}
        shapes |= {name: (len(table), *shapes[name][1:]) for name in of_tracks}
        return [section.array(name, shape) for name, shape in shapes.items()]

    densities = Densities(*arrays_like(first.densities, Densities._fields))
    are_weights = (densities.weights >= 0).all() and np.allclose(densities.weights.sum(axis=1), 1.0)
    section.require(are_weights, "a track's weights do not sum to one")
    counts = None if first.counts is None else Counts(*arrays_like(first.counts, ("by_track",)))
    undetected = section.array("undetected", first.undetected.shape)
    section.require(min(array.min(initial=0) for array in (undetected, *(counts or ()))) > -1e-6, "a count is negative")
    if run.method.needs_generator:  # Particles find out the states' types as they go.
        run.method.dtypes = read_dtypes(section, run.model.layout)
    belief = Belief(table, densities, counts, undetected, n_begun, n_numbered)
    cursor = read_cursor(section, run.feed.rules)
    return Progress(belief, cursor, section.count("n_scans"), reliable=section.value("reliable", bool))
