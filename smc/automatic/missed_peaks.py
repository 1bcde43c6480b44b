"""Looks for a peak of the posterior that every run of a filter has missed, by running the filter's defensive form.

Such a peak lies on paths that seemed very unlikely until some reading favoured them. The commonest is a real jump that
heavy-tailed noise has explained away as outliers.
"""

from __future__ import annotations

import dataclasses
import math

import numpy as np
import pandas as pd

from smc.automatic.candidates import (
    N_RUNS,
    Attempt,
    Candidate,
    largest_rms,
    one_of_each_kind,
    squared_ratios,
)
from smc.engine.cloud import new_key
from smc.errors import ModelError, ZeroLikelihoodError, collected_warnings
from smc.particle.defensive import advance_defensively
from smc.replication import pooled
from smc.results.choice import Trial
from smc.results.estimate import ParticleEstimate, ReplicatedEstimate

_SEARCH_WORK, _SHARE_OF_RUN = 40_000_000, 0.1  # Each run of a search takes the larger of these.
_WORK_RATIO, _PARTICLE_WORK, _ROW_WORK = 2.0, 40, 50_000  # of a defensive run, beside a plain one
_FEWEST_PARTICLES, _MOST_PARTICLES = 300, 10_000
_SURPRISE = 10.0  # A long series is searched only if some stretch of it is this much less likely than is usual there.
_STRETCH, _NEIGHBOURHOOD = 5, 51
_LAG = 0.7  # Runs whose log-likelihood of the rows nearby is this much lower have themselves missed something.
_LEAST_SEEN = 0.03  # Small runs cannot tell a lesser error from their own.
_NOISE_MARGIN = 2.0


class DefensiveCandidate(Candidate):
    """Independent runs of a filter's defensive form, which are pooled.

    A peak that they only just reach gets too little weight in most of them. So the error of their mean is taken to be
    the whole spread of one run.
    """

    keeps_paths = False

    def __init__(self, plain: Candidate) -> None:
        vars(self).update(vars(plain))
        self.label = f"{plain.method}, defensive"
        self.filter = plain.filter.made_defensive()

    def _prepare(self, n_particles: int) -> None:
        super()._prepare(n_particles)
        self.filter = self.filter.made_defensive()

    def work(self, n_particles: int) -> float:
        return N_RUNS * (super().work(n_particles) + self.n_rows * (_ROW_WORK + n_particles * _PARTICLE_WORK))

    def run_once(self, n_particles: int, levels: np.ndarray) -> ParticleEstimate:
        self._refresh(n_particles)
        method = self.filter.with_count(n_particles)
        run = method.start(new_key(self.task.rng), method.options.settings(levels)._replace(tallies=True))
        advance_defensively(run, self.task.rng)
        method.backend.schedule.review_time()
        return ParticleEstimate(**method.fields(run, run.results.summaries, levels))

    def attempt(self, n_particles: int, is_last: bool) -> Attempt:
        with collected_warnings(quiet=True) as notes:
            whole = pooled([self.run_once(n_particles, self.task.levels) for _ in range(N_RUNS)])
        whole = dataclasses.replace(whole, _mcse=whole._mcse * math.sqrt(N_RUNS))
        error = largest_rms(squared_ratios(whole._mcse, whole._mean, whole._std))
        return Attempt(n_particles, N_RUNS, self.n_rows, error, False, whole, one_of_each_kind(notes))


class PeakSearch:
    """Small defensive runs, set beside an attempt whose own errors are all finite.

    Attributes
    ----------
    first_surprise : int or None
        The first row by which a stretch of the readings has been very surprising.
    """

    def __init__(self, plain: Candidate, attempt: Attempt, max_particles: int) -> None:
        assert attempt.estimate is not None
        self._budget = max(_SEARCH_WORK, _SHARE_OF_RUN * plain.work(attempt.n_particles))
        self._max_particles = max_particles
        self.first_surprise = _first_surprise(attempt.estimate)

    def __call__(self, plain: Candidate, estimate: ParticleEstimate) -> tuple[Trial | None, DefensiveCandidate | None]:
        """Search with a method's defensive form. Return the trial, and that form if it shows the estimate is wrong.

        There are two runs, and then more if they contradict the estimate. A short surprising series gets all at once.
        """
        each = _WORK_RATIO * (plain.work(2) - plain.work(1)) + plain.n_rows * _PARTICLE_WORK
        affordable = (self._budget - plain.n_rows * _ROW_WORK) / each
        if affordable < _FEWEST_PARTICLES and self.first_surprise is None:
            return None, None
        n_particles = min(int(np.clip(affordable, _FEWEST_PARTICLES, _MOST_PARTICLES)), self._max_particles)
        is_thorough = self.first_surprise is not None and affordable > _MOST_PARTICLES / 2
        own_error = largest_rms(squared_ratios(estimate._mcse, estimate._mean, estimate._std))
        limit = max(plain.task.tolerance if own_error <= plain.task.tolerance else 2 * own_error, _LEAST_SEEN)
        runs: list[ParticleEstimate] = []
        try:
            with collected_warnings(quiet=True):
                candidate = DefensiveCandidate(plain)
                for n_runs in [N_RUNS] if is_thorough else [2, N_RUNS]:
                    runs += [candidate.run_once(n_particles, np.zeros(0)) for _ in range(n_runs - len(runs))]
                    error = _error_seen_by(runs, estimate)
                    if not (is_wrong := error > limit):
                        break
        except (ModelError, ZeroLikelihoodError) as refusal:  # A wide draw may go where the model is not valid.
            return Trial(f"{plain.method}, defensive", 0, 0, 0, math.nan, f"does not apply: {refusal}"), None
        outcome = "finds a missed peak" if is_wrong else "finds no missed peak"
        trial = Trial(candidate.label, n_particles, len(runs), plain.n_rows, error, outcome)
        return trial, candidate if is_wrong else None


def _error_seen_by(runs: list[ParticleEstimate], estimate: ParticleEstimate) -> float:
    """Return the error of an estimate, as some independent runs show it. It is the largest RMS among the states.

    The runs' own noise is taken off the squared distance. Rows at which they have lost the posterior count as zero.
    """
    whole = pooled(runs)
    stds = np.maximum(whole._std, estimate._std)
    distances = squared_ratios(whole._offset_from(estimate).to_numpy(), estimate._mean, stds)
    squares = distances - _NOISE_MARGIN * squared_ratios(whole._mcse, estimate._mean, stds)
    gains = pd.Series(whole._log_likelihoods - estimate._log_likelihoods)
    lag = 0.0 if isinstance(estimate, ReplicatedEstimate) else _LAG  # Of two defensive forms, the likelier stands.
    is_lost = gains.rolling(2 * _NEIGHBOURHOOD, center=True, min_periods=1).sum().to_numpy() < -lag
    is_counted = np.isfinite(squares) & ~is_lost[:, None]
    return math.sqrt(max(np.where(is_counted, squares, 0.0).mean(axis=0).max(), 0.0))


def _first_surprise(estimate: ParticleEstimate) -> int | None:
    """Return the first row that ends a stretch whose log-likelihood falls far short of the usual one."""
    increments = pd.Series(estimate._log_likelihoods).loc[lambda values: values != 0]
    usual = increments.rolling(_NEIGHBOURHOOD, center=True, min_periods=1).median()
    shortfalls = (usual - increments).rolling(_STRETCH, min_periods=1).sum()
    return next(iter(shortfalls.index[shortfalls > _SURPRISE]), None)
