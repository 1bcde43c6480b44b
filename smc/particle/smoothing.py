"""The particle smoother: a filter that keeps its history, and a pass back over it."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from smc.engine.cloud import new_key
from smc.engine.history import History
from smc.errors import ModelError, check_choice, check_count
from smc.memory import require_room
from smc.particle.backward_sampling import ancestry, draw_paths, pair_scorer
from smc.particle.fixed_lag import smooth_with_lag
from smc.particle.running import Filter, Options
from smc.particle.smoothed_summaries import Summaries
from smc.results.estimate import SmoothedEstimate
from smc.ssm.components import Proposal
from smc.ssm.factors import NoDensityError
from smc.ssm.model import StateSpaceModel, specify
from smc.ssm.recording import recorded
from smc.ssm.schedule import Schedule
from smc.tracks import per_track
from smc.weights import check_levels

METHODS = {
    "metropolis": "backward sampling with Metropolis steps",
    "exact": "exact backward sampling",
    "genealogy": "the genealogy",
    "fixed_lag": "a fixed lag",
}
_PATHS_FOR_BANDS = 200
_ADVICE = {
    "metropolis": "Use more particles or n_steps; or unscented_kalman_smoother, if the noise is small and normal.",
    "exact": "Use more particles; or unscented_kalman_smoother, if the noise is small and normal.",
    "genealogy": "Use more particles, or method='fixed_lag'.",
    "fixed_lag": "Use more particles or a shorter lag; or unscented_kalman_smoother, if the noise is small and normal.",
}


@per_track
@recorded
def particle_smoother(
    model: StateSpaceModel,
    data: Any,
    *,
    n_particles: int = 1000,
    n_paths: int | None = None,
    method: str = "auto",
    lag: int | None = None,
    n_steps: int = 4,
    filter: str = "bootstrap",
    proposal: Proposal | None = None,
    resampling: str = "systematic",
    ess_threshold: float = 0.5,
    quantiles: Sequence[float] = (0.05, 0.95),
    engine: str = "auto",
    n_threads: int | None = None,
    rng: Any = None,
    by: Hashable = None,
    n_jobs: int = 1,
) -> SmoothedEstimate:
    """Estimate the states at each row from all the readings, and draw whole paths.

    Parameters
    ----------
    n_paths : int, optional
        By default as many as there are particles, up to 1000. If fewer than 200 are asked for, the summaries still
        rest on 200.
    method : {"auto", "metropolis", "exact", "genealogy", "fixed_lag"}
        The first two sample backwards, and need the transition's density: by Metropolis steps that start at each
        particle's own ancestor, or exactly, at a cost of ``n_particles * n_paths`` a row. "genealogy" follows the
        ancestors. "auto" is "metropolis" if there is a density, and otherwise "genealogy". "fixed_lag" gives each
        row the readings up to `lag` rows later, keeps only that many rows in memory, and draws no paths.
    lag : int
        For "fixed_lag".
    n_steps : int
        Metropolis steps for each path and row. Any number is valid; more give more distinct paths.
    filter : {"bootstrap", "guided", "auxiliary"}
        The method of the forward pass. See `particle_filter` for this and the other parameters.
    by : column or index level, optional
        Tells apart the tracks in one long frame. The result is then a `Tracks`, and `model` may be a function that
        builds each track's model from its rows.
    n_jobs : int
        How many workers share out those tracks; -1 is one for each core.

    Returns
    -------
    SmoothedEstimate

    Raises
    ------
    ValueError
        If the history will not fit in memory. It says so before the run, with the size.

    Warns
    -----
    DegeneracyWarning
        If the paths at some row are worth fewer than 35 distinct ones.

    References
    ----------
    Dau and Chopin (2023), On backward smoothing algorithms.

    Examples
    --------
    >>> model = smc.StateSpaceModel(
    ...     {"level": smc.Normal(1000, 500)},
    ...     smc.LinearGaussianTransition(1, 1469.1),
    ...     smc.LinearGaussianObservation(1, 15099, columns=["volume"]),
    ... )
    >>> result = smc.particle_smoother(model, smc.datasets.load("nile"), n_particles=10_000, rng=0)
    >>> print(result.mean.loc[1920, "level"].round(-2), result.paths.shape)
    800.0 (100000, 1)
    """
    check_choice("method", method, ["auto", *METHODS])
    if filter == "rao_blackwell":
        raise ValueError(
            "The smoother needs particles for every state. Use filter='guided', 'auxiliary' or 'bootstrap'."
        )
    check_choice("filter", filter, ["bootstrap", "guided", "auxiliary"])
    options = Options(n_particles, filter, resampling, ess_threshold, engine, n_threads, proposal)
    n, levels, generator = (
        options.n_particles,
        check_levels(() if quantiles is None else quantiles),
        np.random.default_rng(rng),
    )
    lag, n_paths = _lag_and_paths(method, lag, n_paths, n)
    n_drawn = n_paths and max(n_paths, min(n, _PATHS_FOR_BANDS))
    n_steps = check_count("n_steps", n_steps, most=10_000)
    schedule = Schedule.on_data(specify(model), data, "filter")
    layout, n_rows = schedule.layout, len(schedule.timeline)
    n_kept = n_rows if lag is None else min(max(lag, 1) + 1, n_rows)
    require_room(
        History.size(n_kept, len(layout.labels), n) + 8 * n_rows * n_drawn * len(layout.labels),
        f"The history of {n:,} particles over {n_kept:,} rows",
        "Use fewer particles or paths, or method='fixed_lag' with a short lag.",
    )

    forward = Filter(schedule, options)
    scorer = _or_explain(method, schedule, lambda: pair_scorer(forward.prepared))
    history = History.empty(n_kept, len(layout.labels), n)
    run = forward.start(new_key(generator), options.settings(None, errors=True), history)
    summaries = Summaries(schedule, levels, n)
    cloud, paths = run.cloud, None
    if lag is not None:
        smooth_with_lag(run, history, lag, summaries)
    else:
        run.advance()
        last, table = cloud.rng.choice(n, n_drawn, p=history.weights[-1]), None
        if scorer is not None:
            steps = 0 if method == "exact" else n_steps
            table = _or_explain(method, schedule, lambda: draw_paths(scorer, history, last, cloud.key, steps))
        method = method if method != "auto" else "genealogy" if table is None else "metropolis"
        table = draw_paths(ancestry(forward.prepared), history, last, cloud.key, 1) if table is None else table
        summaries.add(0, history.particles, history.weights)
        dtypes = [forward.backend.dtypes[name] for name, span in layout.columns.items() for _ in span]
        paths = {label: table[:, k, :n_paths].T.astype(dtypes[k], copy=False) for k, label in enumerate(layout.labels)}
    if not forward.review(run.results):
        summaries.warn_of_collapse(min(n, n_drawn or n), _ADVICE[method])
    reason = forward.backend.reason or (scorer and scorer.backend.reason)
    fields = forward.fields(run, summaries.table, levels)
    fields["method"] = f"Particle smoother by {METHODS[method]}" + ("" if lag is None else f" of {lag}")
    fields.update(engine="numpy" if reason else "compiled", engine_reason=reason or None, _paths=paths)
    return SmoothedEstimate(**fields, _n_distinct=summaries.n_distinct)


def _lag_and_paths(method: str, lag: int | None, n_paths: int | None, n: int) -> tuple[int | None, int]:
    if method != "fixed_lag":
        if lag is not None:
            raise ValueError(f"lag is for method='fixed_lag', not {method!r}.")
        return None, min(n, 1000) if n_paths is None else check_count("n_paths", n_paths)
    if lag is None:
        raise ValueError("method='fixed_lag' needs a lag: the number of later rows that each estimate may use.")
    if n_paths is not None:
        raise ValueError("method='fixed_lag' draws no paths. Leave out n_paths, or use another method.")
    return 0 if lag == 0 else check_count("lag", lag), 0


def _or_explain(method: str, schedule: Schedule, work: Any) -> Any:
    """Do what needs the transition's density. It is None if the method does without, or may and must."""
    try:
        return work() if method in ("auto", "metropolis", "exact") else None
    except NoDensityError as error:
        if method == "auto":
            return None
        raise ModelError(
            f"method={method!r} needs a transition density, and {schedule.model.transition.name} has none: "
            f"{error.reason}. Use method='genealogy' or 'fixed_lag'."
        ) from error
