"""The exact, extended and unscented Kalman filters, one row at a time."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from smc.checks.predictions import innovations_of
from smc.distributions.covariance import factorize
from smc.errors import ZeroLikelihoodError, caught_warnings
from smc.gaussian.affine_form import ADVICE, NotLinearGaussianError
from smc.gaussian.extended import EXTENDED
from smc.gaussian.linear_system import LinearSystem, linear_start
from smc.gaussian.nonlinear import ApproximateRecursion, matched_start, only_if_linear, require_means
from smc.gaussian.passes import Links, Moments
from smc.gaussian.recursion import Kept, Recursion, doubt_about_angles, gaussian_estimate, smooth_back, summarise
from smc.gaussian.state import State
from smc.gaussian.unscented import UNSCENTED
from smc.gaussian.workspace import DETERMINED, FIXED
from smc.io.checkpoints import Section
from smc.live.feed import Feed, Scheduled
from smc.live.method import Method, Stored
from smc.results.estimate import Estimate, multiply_out
from smc.ssm.schedule import Schedule
from smc.ssm.specification import Specification

APPROXIMATIONS = {"extended": EXTENDED, "unscented": UNSCENTED}
_LIVE_ADVICE = "Give the KalmanFilter method='extended' or 'unscented', or use smc.ParticleFilter."


class GaussianBelief(NamedTuple):
    """A `State`, its variances, and a nonlinear filter's `Evaluations.spreads`.

    With diffuse variables, the state does not show the moments, and they are `recorded` beside it.
    """

    state: State
    variances: np.ndarray
    spreads: np.ndarray
    recorded: Moments | None = None
    warning: tuple[str, type[Warning]] | None = None

    @classmethod
    def of(cls, state: State, moments: Moments, spreads: np.ndarray) -> GaussianBelief:
        return cls(state, moments.variances, spreads, moments)

    @property
    def moments(self) -> Moments:
        """A record of one row."""
        return self.recorded or Moments(self.state.mean[None], self.state.W.T.copy()[None], self.variances)


class GaussianMethod(Method):
    """`name` is "exact", "extended" or "unscented". If the start is diffuse, the exact filter runs in any case."""

    def __init__(self, model: Specification, name: str, engine: str) -> None:
        super().__init__(model, "linear")
        self.name = name
        self._is_exact = name == "exact" or bool(model.diffuse)
        self._title = "Kalman" if self._is_exact else f"{name.capitalize()} Kalman"
        self._engine = engine
        if not self._is_exact:
            start = self.start()
            self._engine = engine_for_all_rows(self.feed, engine, lambda trial: self._make(trial, start, "filtered"))

    def start(self) -> GaussianBelief:
        return self.restart(None, self.model, 0)

    def restart(self, belief: Any, model: Specification, n_rows: int) -> GaussianBelief:
        if not self._is_exact:
            require_means(model)
        state = linear_start(model) if self._is_exact else matched_start(model)
        return GaussianBelief.of(state, state.moments(), np.zeros(len(model.columns)))

    def advance(self, belief: GaussianBelief, scheduled: Scheduled) -> tuple[GaussianBelief, list[float], Schedule]:
        run = self._filter(belief, scheduled, "filtered")
        warning = belief.warning or warning_about_angles(run.schedule, run.records.truncation_errors)
        if (
            scheduled.repeat is not None
            and not len(belief.state.flat)
            and (reload := run.linearisation.time_reloader())
        ):
            self.feed.offer_shortcut(scheduled, run.schedule, functools.partial(self._advance_again, run, reload))
        return self._belief_after(run, belief, warning), run.records.log_likelihoods.tolist(), run.schedule

    def surprise(self, belief: GaussianBelief, scheduled: Scheduled) -> float:
        """Return the tail of the chi-squared distribution beyond the normalised innovation squared."""
        is_diffuse = any(status != FIXED for status in belief.state.flat.tolist())
        try:
            run = self._filter(belief, scheduled, "predicted" if is_diffuse else "filtered")
        except ZeroLikelihoodError:
            return 0.0
        if is_diffuse:
            assert isinstance(run.linearisation, LinearSystem)
            scores = innovations_of(run.linearisation, run).standardised
            distance, count = np.nansum(scores**2), np.isfinite(scores).sum()
        else:
            distance, count = run.squared_distance()
        return float(special.chdtrc(count, distance)) if count else 1.0

    def moments(self, belief: GaussianBelief) -> tuple[np.ndarray, np.ndarray]:
        means, stds = summarise(self.model.layout, belief.moments)
        return means[0], stds[0]

    def cov(self, belief: GaussianBelief) -> np.ndarray:
        means, factors, _ = belief.moments
        return multiply_out(means, factors)[0]

    def estimate(self, belief: GaussianBelief, fields: dict[str, Any]) -> Estimate:
        return gaussian_estimate(f"{self._title} filter", self.model.layout, belief.moments, **fields)

    def smooth(
        self, first: GaussianBelief, path: Iterable[Scheduled], n_rows: int, last: Any, fields: dict[str, Any]
    ) -> Estimate:
        """Filter the rows again, now keeping their links, and follow those back."""
        belief, d = first, len(self.model.layout.labels)
        moments = Moments(np.zeros((n_rows, d)), np.zeros((n_rows, len(first.state.mean), d)), np.zeros((n_rows, d)))
        pieces = []
        for row, scheduled in enumerate(path):
            run = self._filter(belief, scheduled, "links")
            belief = belief._replace(state=run.state, spreads=self._spreads(run, belief))
            links = Links(*map(np.copy, run.records.links))
            pieces.append((links, Moments(*(array[row : row + 1] for array in moments))))
        run.require_determined()
        smooth_back(pieces, *run.last_variables())
        return gaussian_estimate(f"{self._title} smoother", self.model.layout, moments, **fields)

    def stored(self, belief: GaussianBelief) -> Stored:
        return {}, belief.state._asdict() | belief.moments._asdict() | {"spreads": belief.spreads}

    def read(self, section: Section) -> GaussianBelief:
        flat = section.array("flat", (None,), np.int64)
        d, p = len(self.model.layout.labels), len(flat)
        is_known = (flat >= FIXED) & (flat <= DETERMINED)
        section.require(p <= d * self._is_exact and is_known.all(), "the diffuse states' status is out of range")
        W, mean, peaks = section.array("W", (d + p, p + d)), *(section.array(k, (d + p,)) for k in ("mean", "peaks"))
        state = State(W, mean, peaks, flat)
        if section.version == 1:
            return GaussianBelief.of(state, _moments_of_format_1(section, d), np.zeros(len(self.model.columns)))
        factors = section.array("factors", (1, None, d), finite=not p)
        moments = Moments(
            section.array("means", (1, d), finite=not p), factors, section.array("variances", (1, d), finite=not p)
        )
        return GaussianBelief.of(state, moments, section.array("spreads", (len(self.model.columns),)))

    def _filter(self, belief: GaussianBelief, scheduled: Scheduled, keeps: Kept) -> Recursion:
        task = keeps, len(belief.state.flat)
        run = self.feed.worker(scheduled, task, lambda schedule: self._make(schedule, belief, keeps))
        self._restart(run, belief)
        run.filter()
        return run

    def _advance_again(
        self, run: Recursion, reload: Callable[[], None], belief: GaussianBelief
    ) -> tuple[GaussianBelief, float] | None:
        """Take a run's row again, now that it has a new time and new readings. See `Shortcut.advance`."""
        if len(belief.state.flat):
            return None
        reload()
        if not run.holds(belief.state):
            self._restart(run, belief)
        if (log_likelihood := run.try_one_row()) is None:
            return None
        return self._belief_after(run, belief, belief.warning), log_likelihood

    def _restart(self, run: Recursion, belief: GaussianBelief) -> None:
        run.restart(belief.state)
        if isinstance(run, ApproximateRecursion):
            run.by_points.resume(belief.spreads)

    def _belief_after(self, run: Recursion, before: GaussianBelief, warning: Any) -> GaussianBelief:
        state = run.state
        recorded = Moments(*map(np.copy, run.moments)) if len(state.flat) else None
        return GaussianBelief(state, run.moments.variances.copy(), self._spreads(run, before), recorded, warning)

    def _spreads(self, run: Recursion, before: GaussianBelief) -> np.ndarray:
        return before.spreads if self._is_exact else run.linearisation.model.spreads.copy()

    def _make(self, schedule: Schedule, belief: GaussianBelief, keeps: Kept) -> Recursion:
        if not self._is_exact:
            return ApproximateRecursion(APPROXIMATIONS[self.name], schedule, self._engine, keeps, belief.state)
        if self.name != "exact":
            with only_if_linear(self.model):
                return Recursion(LinearSystem(schedule), belief.state, keeps)
        try:
            return Recursion(LinearSystem(schedule), belief.state, keeps)
        except NotLinearGaussianError as error:
            error.args = (str(error).replace(ADVICE, _LIVE_ADVICE),)
            raise


def engine_for_all_rows(feed: Feed, engine: str, make: Callable[[Schedule], Any]) -> str:
    """Return "numpy" if some part of the model cannot be traced. A batch run would then trace none of them."""
    with contextlib.suppress(Exception), caught_warnings():  # The model may refuse a made-up row.
        if engine == "auto" and make(feed.trial()).linearisation.reason is not None:
            return "numpy"
    return engine


def warning_about_angles(schedule: Schedule, truncation_errors: np.ndarray) -> tuple[str, type[Warning]] | None:
    doubt = doubt_about_angles(schedule, truncation_errors) if truncation_errors.item(0) else None
    return None if doubt is None else (doubt, UserWarning)


def _moments_of_format_1(section: Section, d: int) -> Moments:
    """That format has the means and the standard deviations, and the covariance in place of its factor."""
    mean, std = section.array("moments", (2, d), finite=False)
    cov = np.nan_to_num(section.array("cov", (d, d), finite=False), posinf=0.0)
    return Moments(
        mean[None], factorize(cov, "the stored covariance").root.T[None], np.where(np.isnan(mean), 0, std**2)[None]
    )
