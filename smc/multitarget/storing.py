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
from smc.multitarget.undetected import Undetected


def stored_progress(progress: Progress, run: SceneFilter) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return values for a checkpoint's header, and arrays."""
    belief = progress.belief
    as_new, cohorts, cohort_counts, still_for = belief.undetected
    header = {
        "still_for": still_for,
        "cursor": stored_cursor(progress.cursor, run.feed.rules),
        "dtypes": stored_dtypes(run.method.dtypes),
        "n_scans": progress.n_scans,
        "reliable": progress.reliable,
        "n_begun": belief.n_begun,
        "n_numbered": belief.n_numbered,
    }
    arrays = {"table": belief.table, "as_new": as_new, "cohort_counts": cohort_counts, **belief.densities._asdict()}
    arrays |= {f"cohort_{name}": array for name, array in cohorts._asdict().items()}
    return header, arrays | ({} if belief.counts is None else belief.counts._asdict())


def read_progress(section: Section, run: SceneFilter) -> Progress:
    first = run.start().belief
    table = section.array("table", (None, first.table.shape[1]))
    n_begun, n_numbered = section.count("n_begun"), section.count("n_numbered")
    are_in_order = (np.diff(table[:, SERIAL], append=n_begun) > 0).all() and (table[:, NUMBER] < n_numbered).all()
    probabilities = np.column_stack([table[:, EXISTENCE], table[:, DETECTED:]])
    section.require(are_in_order and (abs(probabilities - 0.5) < 0.5 + 1e-9).all(), "the tracks are out of range")

    def densities_of(count: int, prefix: str = "") -> Densities:
        shapes = {name: (count, *array.shape[1:]) for name, array in first.densities._asdict().items()}
        found = Densities(*(section.array(prefix + name, shape) for name, shape in shapes.items()))
        are_weights = (found.weights >= 0).all() and np.allclose(found.weights.sum(axis=1), 1.0)
        section.require(are_weights, "a track's weights do not sum to one")
        return found

    counts = None
    if first.counts is not None:
        shapes = {name: array.shape for name, array in first.counts._asdict().items()}
        shapes["by_track"] = (len(table), *shapes["by_track"][1:])
        counts = Counts(*(section.array(name, shape) for name, shape in shapes.items()))
    as_new, cohort_counts = (
        section.array("as_new", (2, None)),
        section.array("cohort_counts", (2, None)),
    )
    least = min(array.min(initial=0) for array in (as_new, cohort_counts, *(counts or ())))
    section.require(least > -1e-6 and as_new.size > 0, "a count is negative")
    cohorts = densities_of(cohort_counts.shape[1], "cohort_")
    undetected = Undetected(as_new, cohorts, cohort_counts, section.value("still_for", float))
    if run.method.needs_generator:  # Particles find out the states' types as they go.
        run.method.dtypes = read_dtypes(section, run.model.layout)
    belief = Belief(table, densities_of(len(table)), counts, undetected, n_begun, n_numbered)
    cursor = read_cursor(section, run.feed.rules)
    return Progress(belief, cursor, section.count("n_scans"), reliable=section.value("reliable", bool))
