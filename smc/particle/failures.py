"""The warning of a filter that has lost the posterior: where, how, and what would help on this model."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from smc.engine import health
from smc.engine.loop import Run
from smc.engine.preparation import PreparedModel
from smc.errors import DataError, ModelError, collected_warnings
from smc.gaussian.linear_system import LinearSystem, linear_start
from smc.particle.guided import can_be_guided
from smc.particle.options import TWISTED, Options
from smc.particle.rao_blackwell import likely_linear_states
from smc.ssm.folding import with_folding
from smc.tracing.graph import UntraceableError


def failure_message(run: Run, options: Options, prepared: PreparedModel | None, is_live: bool) -> str:
    """Describe a run's first failure. `prepared` has all the parts of its model, and is tried with other methods."""
    results, schedule = run.results, run.backend.schedule
    row = int(np.flatnonzero(results.causes)[0])
    cause = results.causes[row]
    state = schedule.model.layout.labels[results.culprits[row]]
    n_particles = options.n_particles
    number = run.cloud.n_rows - len(results) + row + 1
    readings = ", ".join(f"{name}={cell:.6g}" for name, cell in schedule.timeline.readings_in(row).items())
    if cause == health.ROUNDED:
        return (
            f"The filter lost the posterior at {schedule.timeline.label(row)}, which reads {readings}. Its "
            f"log-density of {results.log_likelihoods[row]:.2g} is so large that all the weights round to one value. "
            "If that is a code for a missing reading, replace it with NaN."
        )
    if cause in (health.COLLAPSED, health.HEAVY_TAILED):
        what = (
            f"collapsed at {schedule.timeline.label(row)}, to {results.ess[row]:.1f} effective particles of "
            f"{n_particles:,}"
        )
        what += ", with heavy-tailed weights" if cause == health.HEAVY_TAILED else ""
        what += f", chiefly in {state!r}" if run.watches_states else ""
        causes = "a start that is too vague" if number == 1 else "noise that is too small"
        advice = f"Look for an outlier there ({readings}), which StudentT noise would allow for, or for {causes}."
    elif cause == health.OUTRUN:
        what = (
            f"lost the posterior at {schedule.timeline.label(row)}: the readings have kept pulling {state!r} one "
            f"way, further than {n_particles:,} particles reach"
        )
        advice = f"If the model should allow such a change, give {state!r} more noise; smc.check tests that."
    else:
        subject = repr(state) if cause == health.IMPOVERISHED else f"a combination of {state!r} and other states"
        what = (
            f"lost the posterior at {schedule.timeline.label(row)}: {subject} has only a few distinct values left "
            f"among {n_particles:,} particles"
        )
        advice = "Its noise is too small to undo resampling."
    remedies = [*_remedies(cause, state, options, prepared, is_live), "more particles"]
    return (
        f"The filter {what}. Its states and log-likelihood may be far off "
        f"({np.count_nonzero(results.is_lost):,} of {run.cloud.n_rows:,} rows{' so far' * is_live}). "
        f"{advice} Use {', or '.join(remedies)}."
    )


def _remedies(cause: int, state: str, options: Options, prepared: PreparedModel | None, is_live: bool) -> Iterator[str]:
    """Yield the methods that apply to the model and address the cause."""

    def tried(make: Callable[[Any], Any]) -> Any:
        with contextlib.suppress(ModelError, DataError, UntraceableError), collected_warnings(quiet=True):
            return prepared and make(prepared)
        return None

    linear = tried(likely_linear_states) or []
    if prepared is not None and _are_all_but_angles(linear, prepared) and tried(_linear_system):
        yield f"{'smc.KalmanFilter' if is_live else 'the Kalman routines'}, since this model is linear-Gaussian"
    elif state in linear and options.method != "rao_blackwell":
        yield f"{'filter' if options.keeps_paths else 'method'}='rao_blackwell', which integrates out {state!r}"
    if cause in (health.COLLAPSED, health.HEAVY_TAILED):
        if options.method == "bootstrap" and tried(can_be_guided):
            yield "the guided filter"
        elif options.method == TWISTED:
            yield "the guided or the bootstrap filter"
    elif options.ess_threshold and not (options.regularize or options.keeps_paths or _is_discrete(state, prepared)):
        yield "regularize=True"


def _linear_system(prepared: PreparedModel) -> LinearSystem:
    model = prepared.schedule.model
    linear_start(model)
    return with_folding(model, prepared.schedule.timeline, "linear", LinearSystem)


def _are_all_but_angles(labels: list[str], prepared: PreparedModel) -> bool:
    layout = prepared.schedule.layout
    return {*labels, *layout.angle_labels()} == set(layout.labels)


def _is_discrete(label: str, prepared: PreparedModel | None) -> bool:
    if prepared is None:
        return False
    layout = prepared.schedule.layout
    name = next(name for name, columns in layout.columns.items() if layout.labels.index(label) in columns)
    return prepared.trial.dtypes[name].kind != "f"
