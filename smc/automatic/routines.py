"""`auto_filter` and `auto_smoother`: an exact method if there is one, and otherwise the choice of `pilots`."""

from __future__ import annotations

import contextlib
import dataclasses
import numbers
from collections.abc import Hashable, Sequence

import numpy as np

from smc.automatic.candidates import FilterCandidate, SmootherCandidate, Task
from smc.automatic.pilots import Pilots
from smc.each_series import per_track
from smc.engine.preparation import ENGINES
from smc.errors import ModelError, check_choice, check_count, collected_warnings, warn
from smc.gaussian.kalman import exact_recursion
from smc.hmm.filtering import hmm_filter, hmm_smoother
from smc.particle.options import MAX_PARTICLES
from smc.results.choice import Choice
from smc.results.estimate import Estimate
from smc.ssm.model import StateSpaceModel, specify
from smc.ssm.recording import recorded
from smc.typing import Data, Seed
from smc.weights import check_levels

TOLERANCE, MOST_PARTICLES = 0.05, 1_000_000
_REASONS = {
    "kalman": "On these rows the model is linear-Gaussian, so the Kalman recursions are exact.",
    "hmm": "Every state takes a few values, so the sums over them are exact.",
}


@per_track
@recorded
def auto_filter(
    model: StateSpaceModel,
    data: Data,
    *,
    tolerance: float = TOLERANCE,
    max_particles: int = MOST_PARTICLES,
    quantiles: Sequence[float] = (0.05, 0.95),
    engine: str = "auto",
    n_threads: int | None = None,
    rng: Seed = None,
    by: Hashable = None,
    n_jobs: int = 1,
) -> Estimate:
    """Filter to a given accuracy, by whichever method suits the model.

    That is `kalman_filter` or `hmm_filter` if either is exact. Otherwise short pilot runs choose among the methods of
    `particle_filter`, and the count of particles is raised until the tolerance is met. No approximation is ever chosen
    that has no measure of its error. The choice rests on counted work and not on the clock, so one seed gives one
    answer.

    Parameters
    ----------
    model : StateSpaceModel
    data : DataFrame, Series, array, or a list of frames
    tolerance : float
        It bounds each state's RMS of ``mcse / std`` over the rows. Halving it takes four times the particles.
    max_particles : int
    quantiles, engine, n_threads, rng, by, n_jobs
        They are as in `particle_filter`.

    Returns
    -------
    Estimate
        That of the chosen routine. Its `choice` says what was chosen and why, and what accuracy was reached.

    Warns
    -----
    ConvergenceWarning
        If `max_particles` is not enough. It gives the accuracy that was reached.

    Examples
    --------
    >>> model = smc.models.stochastic_volatility(-1, 0.95, 0.2)
    >>> result = smc.auto_filter(model, model.simulate(200, rng=0)[1], tolerance=0.02, rng=0)
    >>> result.choice.method, result.choice.error < 0.02
    ('bootstrap', True)
    """
    task = _task(model, data, tolerance, quantiles, engine, n_threads, rng)
    max_particles = check_count("max_particles", max_particles, MAX_PARTICLES)
    return _exact(task, smooths=False) or Pilots(task, FilterCandidate, max_particles).finish()


@per_track
@recorded
def auto_smoother(
    model: StateSpaceModel,
    data: Data,
    *,
    tolerance: float = TOLERANCE,
    max_particles: int = MOST_PARTICLES // 10,
    quantiles: Sequence[float] = (0.05, 0.95),
    engine: str = "auto",
    n_threads: int | None = None,
    rng: Seed = None,
    by: Hashable = None,
    n_jobs: int = 1,
) -> Estimate:
    """Smooth to a given accuracy, as `auto_filter` filters.

    Unless a method is exact, the result pools eight runs of `particle_smoother`, as `replicate` does, and takes its
    `mcse` from their spread. `max_particles` is the most in one run.

    Examples
    --------
    >>> model = smc.models.structural([smc.models.LocalLevel(38.3)], 122.9, column="volume")
    >>> smc.auto_smoother(model, smc.datasets.load("nile")).choice
    On these rows the model is linear-Gaussian, so the Kalman recursions are exact.
    """
    task = _task(model, data, tolerance, quantiles, engine, n_threads, rng)
    max_particles = check_count("max_particles", max_particles, MAX_PARTICLES)
    return _exact(task, smooths=True) or Pilots(task, SmootherCandidate, max_particles).finish()


def choose_filter(model: StateSpaceModel, data: Data, engine: str, rng: Seed) -> str:
    """Return the name of the method that `auto_filter` chooses by default, with the same seed. It gives no warning."""
    task = _task(model, data, TOLERANCE, (), engine, None, rng)
    with collected_warnings(quiet=True):
        exact = _exact(task, smooths=False)
    if exact is not None and exact.choice is not None:
        return exact.choice.method
    return Pilots(task, FilterCandidate, MOST_PARTICLES).method


def check_tolerance(tolerance: object) -> None:
    if isinstance(tolerance, bool) or not (isinstance(tolerance, numbers.Real) and 1e-9 <= float(tolerance) <= 1e9):
        raise ValueError(f"tolerance is a positive share of a standard deviation, such as 0.05; got {tolerance!r}.")


def _task(
    model: StateSpaceModel,
    data: Data,
    tolerance: float,
    quantiles: Sequence[float],
    engine: str,
    n_threads: int | None,
    rng: Seed,
) -> Task:
    check_tolerance(tolerance)
    check_choice("engine", engine, ENGINES)
    n_threads = None if n_threads is None else check_count("n_threads", n_threads)
    levels = check_levels(() if quantiles is None else quantiles)
    return Task(model, data, float(tolerance), levels, engine, n_threads, np.random.default_rng(rng))


def _exact(task: Task, smooths: bool) -> Estimate | None:
    """Return the exact estimate, if the model has one. A wrong model is left for the particle filter to refuse."""
    for method, routine in ("kalman", _by_kalman), ("hmm", _by_hmm):
        with collected_warnings(quiet=True) as notes:
            estimate = routine(task, smooths)
        if estimate is not None:
            for note in notes:
                warn(note, note.category)
            choice = Choice(method, _REASONS[method], task.tolerance)
            return dataclasses.replace(estimate, choice=choice, _shown_levels=tuple(task.levels.tolist()))
    return None


def _by_kalman(task: Task, smooths: bool) -> Estimate | None:
    """An angle that is too uncertain makes the Kalman filter inexact. With a diffuse start, no other method applies."""
    model = specify(task.model)
    try:
        run = exact_recursion(model, task.data, "links" if smooths else "filtered")
    except ModelError:
        if model.diffuse:
            raise
        return None
    if run.review_angles() and not model.diffuse:
        return None
    if smooths:
        run.smooth()
    return run.estimate("Kalman smoother" if smooths else "Kalman filter")


def _by_hmm(task: Task, smooths: bool) -> Estimate | None:
    with contextlib.suppress(ModelError):
        return (hmm_smoother if smooths else hmm_filter)(task.model, task.data, engine=task.engine)
    return None
