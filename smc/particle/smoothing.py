"""The particle smoother: a filter that keeps its history, and a pass back over it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from smc.each_series import per_track
from smc.engine.calling import Caller
from smc.engine.cloud import Cloud, new_key
from smc.engine.history import History
from smc.engine.loop import Run
from smc.errors import ModelError, check_choice, check_count
from smc.memory import require_memory
from smc.particle.backward_sampling import ancestry, draw_paths, transition_density_caller
from smc.particle.fixed_lag import smooth_with_lag
from smc.particle.marginal_links import LinkedMarginal
from smc.particle.marginal_smoothing import draw_marginal_paths
from smc.particle.options import LIKELIHOOD_METHODS, Options, refuse_twisted
from smc.particle.running import Filter
from smc.particle.smoothed_summaries import Summaries
from smc.results.estimate import SmoothedEstimate
from smc.ssm.components import Proposal
from smc.ssm.factors import NoDensityError
from smc.ssm.model import StateSpaceModel, specify
from smc.ssm.recording import recorded
from smc.ssm.schedule import Schedule
from smc.typing import Data, Seed
from smc.weights import check_levels

T = TypeVar("T")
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
    data: Data,
    *,
    n_particles: int = 1000,
    n_paths: int | None = None,
    method: str = "auto",
    lag: int | None = None,
    n_steps: int = 4,
    filter: str = "bootstrap",
    proposal: Proposal | None = None,
    linear_states: Sequence[str] | None = None,
    resampling: str = "systematic",
    ess_threshold: float = 0.5,
    quantiles: Sequence[float] = (0.05, 0.95),
    engine: str = "auto",
    n_threads: int | None = None,
    rng: Seed = None,
    by: Hashable = None,
    n_jobs: int = 1,
) -> SmoothedEstimate:
    """Estimate the states at each row from all the readings, and draw whole paths.

    Parameters
    ----------
    n_paths : int, optional
        How many paths to draw; by default, one for each particle, up to 1000. If fewer than 200 are asked for, the
        summaries still rest on 200.
    method : {"auto", "metropolis", "exact", "genealogy", "fixed_lag"}
        The first two sample backwards, and need the transition's density: by Metropolis steps that start at each
        particle's own ancestor, or exactly, at a cost of ``n_particles * n_paths`` a row. "genealogy" follows the
        ancestors. "auto" is "metropolis" if there is a density, and otherwise "genealogy". "fixed_lag" gives each
        row the readings up to `lag` rows later, keeps only that many rows in memory, and draws no paths.
    lag : int
        The number of later rows that each estimate of "fixed_lag" may use.
    n_steps : int
        Metropolis steps for each path and row. Any number is valid; more give more distinct paths.
    filter : {"bootstrap", "guided", "auxiliary", "rao_blackwell", "twisted"}
        The method of the forward pass. See `log_likelihood` for "twisted", and `particle_filter` for the other methods
        and parameters. After "rao_blackwell", backward sampling needs no transition density, and there is no fixed lag.
    by : column or index level, optional
        The label that tells apart the tracks in one long frame. The result is then a `Tracks`, and `model` may be a
        function that builds each track's model from its rows.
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
        If the filter has lost the posterior, or if the paths at some row are worth fewer than 35 distinct ones.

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
    check_choice("filter", filter, LIKELIHOOD_METHODS)
    if method == "fixed_lag":
        refuse_twisted(filter, "method='fixed_lag'")
        if filter == "rao_blackwell":
            raise ValueError("method='fixed_lag' needs particles for every state. Use another method or filter.")
    options = Options(
        n_particles, filter, resampling, ess_threshold, engine, n_threads, proposal, linear_states, keeps_paths=True
    )
    levels = check_levels(() if quantiles is None else quantiles)
    generator = np.random.default_rng(rng)
    lag, n_paths = _check_lag_and_paths(method, lag, n_paths, options.n_particles)
    n_drawn = max(n_paths, min(options.n_particles, _PATHS_FOR_BANDS)) if n_paths else 0
    n_steps = check_count("n_steps", n_steps, most=10_000)
    schedule = Schedule.on_data(specify(model), data, "filter")
    # The filter may keep further columns, but this much can be refused before the model is traced.
    _Extent.of(schedule, lag, len(schedule.layout.labels)).require_memory(options.n_particles, n_drawn)
    smoother = Smoother(Filter(schedule, options), method, n_steps, lag)
    done = smoother.run(options.n_particles, n_drawn, n_paths, levels, new_key(generator))
    if not done.forward.review(done.run):
        done.summaries.warn_of_collapse(min(options.n_particles, n_drawn or options.n_particles), _ADVICE[done.method])
    return smoother.estimate(done)


class _Extent(NamedTuple):
    """What a smoother stores: some rows of so many columns for each particle, and all the rows of each path."""

    n_rows: int
    n_kept_rows: int
    n_columns: int
    n_states: int

    @classmethod
    def of(cls, schedule: Schedule, lag: int | None, n_columns: int) -> _Extent:
        n_rows = len(schedule.timeline)
        n_kept_rows = n_rows if lag is None else min(max(lag, 1) + 1, n_rows)
        return cls(n_rows, n_kept_rows, n_columns, len(schedule.layout.labels))

    def size(self, n_particles: int, n_paths: int) -> int:
        """Return how many bytes that takes."""
        return History.size(self.n_kept_rows, self.n_columns, n_particles) + 8 * self.n_rows * self.n_states * n_paths

    def require_memory(self, n_particles: int, n_paths: int) -> None:
        require_memory(
            self.size(n_particles, n_paths),
            f"The history of {n_particles:,} particles over {self.n_kept_rows:,} rows",
            "Use fewer particles or paths, or method='fixed_lag' with a short lag.",
        )


class SmoothingRun(NamedTuple):
    """A finished run: its filter, and what came of going back by some `method`."""

    forward: Filter
    run: Run
    method: str
    summaries: Summaries
    paths: dict[str, np.ndarray] | None


class Smoother:
    """A filter that keeps its paths, and a way of going back over them. It can be run many times."""

    def __init__(self, forward: Filter, method: str = "auto", n_steps: int = 4, lag: int | None = None) -> None:
        self.forward = forward
        self._schedule = schedule = forward.prepared.schedule
        self._method = method
        self._n_steps = n_steps
        self._lag = lag
        self._is_twisted = forward.twist is not None
        self._linked = forward.marginal if isinstance(forward.marginal, LinkedMarginal) else None
        self.scorer: Caller | None = None
        if self._linked is not None:
            n_columns = self._linked.n_kept
        else:
            n_columns = len(schedule.layout.labels) + self._is_twisted  # A twisted particle has its look-ahead too.
            self.scorer = self._try_with_density(lambda: transition_density_caller(forward.prepared, self._is_twisted))
        self.extent = _Extent.of(schedule, lag, n_columns)

    def run(self, n_particles: int, n_drawn: int, n_paths: int, levels: np.ndarray, key: int) -> SmoothingRun:
        """Filter, and go back. The summaries rest on `n_drawn` paths, of which `n_paths` are kept."""
        self.extent.require_memory(n_particles, n_drawn)
        forward, layout = self.forward.with_count(n_particles), self._schedule.model.layout
        history = History.empty(self.extent.n_kept_rows, self.extent.n_columns, n_particles)
        # The monitor's tests of the states assume that the particles follow the filtering distribution.
        settings = forward.options.settings(None, errors=True, monitored="weights" if self._is_twisted else "states")
        run = forward.start(key, settings, history)
        n_summarised = n_particles if self._linked is None else n_drawn
        summaries = Summaries(
            layout, self.extent.n_rows, self._schedule.timeline.label, levels, n_summarised, forward.backend.dtypes
        )
        paths, method = None, self._method
        if self._lag is not None:
            smooth_with_lag(run, history, self._lag, summaries)
        else:
            run.advance()
            table, method = self._sample_paths(run.cloud, history, n_drawn)
            summaries.add(0, history.particles, history.weights, None if self._linked is None else table)
            dtypes = layout.column_dtypes(forward.backend.dtypes)
            paths = {label: table[:, k, :n_paths].T.astype(dtypes[k]) for k, label in enumerate(layout.labels)}
        return SmoothingRun(forward, run, method, summaries, paths)

    def estimate(self, done: SmoothingRun) -> SmoothedEstimate:
        forward, run, method, summaries, paths = done
        layout = self._schedule.model.layout
        reason = forward.backend.reason or (self.scorer and self.scorer.backend.reason)
        fields = forward.fields(run, summaries.table, summaries.levels)
        name = "Particle" if self._linked is None else "Rao-Blackwellised"
        fields["method"] = f"{name} smoother by {METHODS[method]}" + ("" if self._lag is None else f" of {self._lag}")
        dtypes = layout.column_dtypes(forward.backend.dtypes)
        fields["_frequencies"] = summaries.tallies.frequencies(layout.labels, dtypes)
        fields.update(engine="numpy" if reason else "compiled", engine_reason=reason or None, _paths=paths)
        return SmoothedEstimate(**fields, _n_distinct=summaries.n_distinct)

    def _sample_paths(self, cloud: Cloud, history: History, n_paths: int) -> tuple[np.ndarray, str]:
        """Draw paths by backward sampling if possible, or else along the genealogy. Return them, and the method."""
        method = "metropolis" if self._method == "auto" else self._method
        last = cloud.rng.choice(history.weights.shape[1], n_paths, p=history.weights[-1])
        if self._linked is not None:
            realise = self.forward.backend.feynman_kac.realise
            assert realise is not None
            states = realise(cloud.latest[:, last], self.extent.n_rows - 1, cloud.rng)
            n_steps = {"metropolis": self._n_steps, "exact": None, "genealogy": 0}[method]
            return draw_marginal_paths(
                self._linked, self._schedule.moved, history, last, states, n_steps, cloud.rng
            ), method
        if (scorer := self.scorer) is not None:
            steps = 0 if method == "exact" else self._n_steps
            if (
                table := self._try_with_density(lambda: draw_paths(scorer, history, last, cloud.key, steps))
            ) is not None:
                return table, method
        return draw_paths(ancestry(self.forward.prepared), history, last, cloud.key, 1), "genealogy"

    def _try_with_density(self, work: Callable[[], T]) -> T | None:
        """Return the result of some work that needs the transition's density, or None if the smoother will run without.

        Only "auto" may fall back when there is no density. "metropolis" and "exact" raise `ModelError`.
        """
        try:
            return work() if self._method in ("auto", "metropolis", "exact") else None
        except NoDensityError as error:
            if self._method == "auto":
                return None
            raise ModelError(
                f"method={self._method!r} needs a transition density, and {self._schedule.model.transition.name} has "
                f"none: {error.reason}. Use method='genealogy' or 'fixed_lag'."
            ) from error


def _check_lag_and_paths(method: str, lag: int | None, n_paths: int | None, n_particles: int) -> tuple[int | None, int]:
    if method != "fixed_lag":
        if lag is not None:
            raise ValueError(f"lag is for method='fixed_lag', not {method!r}.")
        return None, min(n_particles, 1000) if n_paths is None else check_count("n_paths", n_paths)
    if lag is None:
        raise ValueError("method='fixed_lag' needs a lag: the number of later rows that each estimate may use.")
    if n_paths is not None:
        raise ValueError("method='fixed_lag' draws no paths. Leave out n_paths, or use another method.")
    return 0 if lag == 0 else check_count("lag", lag), 0
