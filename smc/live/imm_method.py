"""The interacting multiple model filter, one row at a time."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from smc.errors import ZeroLikelihoodError, caught_warnings
from smc.gaussian.imm import NAME, InteractingFilters, ModeFilters, mixture_estimate
from smc.gaussian.modes import MOST_MODES
from smc.io.checkpoints import Section
from smc.live.feed import Scheduled
from smc.live.gaussian_method import engine_for_all_rows, warning_about_angles
from smc.live.method import Method, Stored
from smc.live.storing import read_dtypes, stored_dtypes
from smc.results.estimate import Estimate
from smc.results.mixture import mixture_cov, mixture_moments
from smc.ssm.dry_run import dry_run
from smc.ssm.schedule import Schedule, with_start_part
from smc.ssm.specification import Specification
from smc.tracing.ufuncs import FLOAT

_MOST_SMOOTHED = 600  # numbers in a filter. Its work for each row grows as the cube of that.


class ModesBelief(NamedTuple):
    """A filter for each mode, and the modes' probabilities.

    If it `is_unused`, no row has come. The first row then draws the start itself, as it does in a batch run.
    """

    filters: ModeFilters
    weights: np.ndarray
    spreads: np.ndarray
    dtypes: dict[str, np.dtype]
    is_unused: bool = False
    warning: tuple[str, type[Warning]] | None = None


class InteractingMethod(Method):
    name = "imm"

    def __init__(self, model: Specification, linearization: str, engine: str) -> None:
        super().__init__(model, "linear")
        self._linearization = linearization
        self._engine = engine
        self._dtypes = None
        with contextlib.suppress(Exception), caught_warnings():  # The model may refuse a made-up row.
            self._dtypes = dry_run(self.feed.trial()).dtypes
        self._engine = engine_for_all_rows(self.feed, engine, lambda trial: self._make(trial, True, self._dtypes))

    def start(self) -> ModesBelief:
        return self._drawn_from(self.model, self._dtypes)._replace(is_unused=True)

    def restart(self, belief: ModesBelief, model: Specification, n_rows: int) -> ModesBelief:
        return self._drawn_from(model, belief.dtypes)

    def advance(self, belief: ModesBelief, scheduled: Scheduled) -> tuple[ModesBelief, list[float], Schedule]:
        run = self._filter(belief, scheduled)
        run.require_bounded()
        warning = belief.warning or warning_about_angles(run.schedule, run.kept.truncation_errors)
        return _belief_after(run, warning), run.kept.log_likelihoods.tolist(), run.schedule

    def surprise(self, belief: ModesBelief, scheduled: Scheduled) -> float:
        try:
            return self._filter(belief, scheduled).surprise()
        except ZeroLikelihoodError:
            return 0.0

    def moments(self, belief: ModesBelief) -> tuple[np.ndarray, np.ndarray]:
        means, stds, _ = mixture_moments(*_mixture(belief), self.model.layout.angular())
        return means[0], stds[0]

    def cov(self, belief: ModesBelief) -> np.ndarray:
        weights, _, factors = mixture = _mixture(belief)
        mean, _, means = mixture_moments(*mixture, self.model.layout.angular())
        return mixture_cov(weights, means - mean[:, None], factors)[0]

    def estimate(self, belief: ModesBelief, fields: dict[str, Any]) -> Estimate:
        return mixture_estimate(NAME, self.model.layout, belief.dtypes, *_mixture(belief), **fields)

    def smooth(
        self, first: ModesBelief, path: Iterable[Scheduled], n_rows: int, last: ModesBelief, fields: dict[str, Any]
    ) -> Estimate:
        """Filter the rows again, with a copy of each row's states carried along (Chen and Tugnait, 2000).

        A copy also has an indicator of each mode, whose mean is that mode's smoothed probability.
        """
        layout, values = self.model.layout, last.filters.values
        n_modes, d = len(values), len(layout.labels)
        width = d + n_modes
        if (size := d + n_rows * width) > _MOST_SMOOTHED:
            raise ValueError(
                f"The IMM smoother carries {width} numbers for each of {n_rows} rows, and the limit is "
                f"{_MOST_SMOOTHED} in all. Use a lag of at most {(_MOST_SMOOTHED - d) // width - 1}."
            )
        filters, extra = first.filters.among(values), (0, size - d)
        means, factors = np.pad(filters.means, [(0, 0), extra]), np.pad(filters.factors, [(0, 0), extra, extra])
        belief = first._replace(filters=filters._replace(means=means, factors=factors))
        are_angles = [*layout.angular(), *[False] * n_modes] * n_rows
        for start, scheduled in zip(range(d, size, width), path, strict=True):
            belief = _belief_after(self._filter(belief, scheduled, are_angles))
            _, _, means, factors = belief.filters
            means[:, start : start + width] = np.hstack([means[:, :d], np.eye(n_modes)])
            factors[:, :, start : start + d] = factors[:, :, :d]

        means = np.moveaxis(means[:, d:].reshape(n_modes, n_rows, width), 1, 0)
        factors = np.moveaxis(factors[:, :, d:].reshape(n_modes, size, n_rows, width), 2, 0)
        shares = np.clip(belief.weights @ means[..., d:], 0.0, None)
        mixtures = np.tile(belief.weights, (n_rows, 1)), means[..., :d], factors[..., :d]
        floats = dict.fromkeys(layout.shapes, FLOAT)
        estimate = mixture_estimate("Interacting multiple model smoother", layout, floats, *mixtures, **fields)
        return self._with_modes(estimate, last, shares / shares.sum(axis=1, keepdims=True))

    def stored(self, belief: ModesBelief) -> Stored:
        header = {"dtypes": stored_dtypes(belief.dtypes), "is_unused": belief.is_unused}
        return header, belief.filters._asdict() | {"weights": belief.weights, "spreads": belief.spreads}

    def read(self, section: Section) -> ModesBelief:
        layout = self.model.layout
        dtypes, d = read_dtypes(section, layout), len(layout.labels)
        values = section.array("values", (None, sum(dtype != FLOAT for dtype in layout.column_dtypes(dtypes))))
        n = len(values)
        are_modes = 0 < n <= MOST_MODES and len(set(map(tuple, values))) == n and not (values % 1).any()
        section.require(are_modes, "the modes are not distinct whole numbers")
        log_weights, weights = section.array("log_weights", (n,), finite=False), section.array("weights", (n,))
        are_weights = np.allclose(np.exp(np.minimum(log_weights, 1.0)), weights) and np.isclose(weights.sum(), 1.0)
        section.require(are_weights, "the modes' probabilities do not sum to one")
        filters = ModeFilters(values, log_weights, section.array("means", (n, d)), section.array("factors", (n, d, d)))
        spreads = section.array("spreads", (len(self.model.columns),))
        return ModesBelief(filters, weights, spreads, dtypes, section.value("is_unused", bool))

    def _with_modes(self, estimate: Estimate, last: ModesBelief, shares: np.ndarray) -> Estimate:
        """Give a smoothed estimate the probabilities of its whole numbers, and the moments that follow from those."""
        layout = self.model.layout
        whole = [(k, dtype) for k, dtype in enumerate(layout.column_dtypes(last.dtypes)) if dtype != FLOAT]
        mean, std, frequencies = estimate._mean.copy(), estimate._std.copy(), {}
        for (column, dtype), own in zip(whole, last.filters.values.T, strict=True):
            values = np.unique(own)
            frequencies[layout.labels[column]] = values.astype(dtype), shares @ (own[:, None] == values)
            mean[:, column] = shares @ own
            std[:, column] = np.sqrt(np.sum(shares * (own - mean[:, column, None]) ** 2, axis=1))
        return dataclasses.replace(estimate, _mean=mean, _std=std, _frequencies=frequencies)

    def _drawn_from(self, model: Specification, dtypes: dict[str, np.dtype] | None) -> ModesBelief:
        run = self._make(self.feed.empty(model), True, dtypes)
        run.filter()
        return _belief_after(run)

    def _filter(self, belief: ModesBelief, scheduled: Scheduled, are_angles: Sequence[bool] = ()) -> InteractingFilters:
        filters, values = belief.filters, belief.filters.values

        def make(schedule: Schedule) -> InteractingFilters:
            return self._make(schedule, belief.is_unused, belief.dtypes, values, are_angles)

        run = self.feed.worker(scheduled, (belief.is_unused, values.tobytes(), len(are_angles)), make)
        if not belief.is_unused:
            run.start = filters if len(values) == len(run.start.values) else filters.among(run.start.values)
        run.linearisation.resume(belief.spreads)
        run.filter()
        return run

    def _make(
        self,
        schedule: Schedule,
        draws_start: bool,
        dtypes: dict[str, np.dtype] | None,
        known_modes: np.ndarray | None = None,
        are_angles: Sequence[bool] = (),
    ) -> InteractingFilters:
        return InteractingFilters(
            with_start_part(schedule) if draws_start else schedule,
            self._engine,
            self._linearization,
            dtypes=dtypes,
            known_modes=known_modes,
            carried_are_angles=are_angles,
        )


def _belief_after(run: InteractingFilters, warning: tuple[str, type[Warning]] | None = None) -> ModesBelief:
    spreads = run.linearisation.model.spreads.copy()
    return ModesBelief(run.state, run.kept.weights[0].copy(), spreads, run.dtypes, False, warning)


def _mixture(belief: ModesBelief) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return belief.weights[None], belief.filters.means[None], belief.filters.factors[None]
