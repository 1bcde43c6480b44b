"""Structural time series: a reading that is the sum of a level or trend, seasons, an autoregression and regressors."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from scipy import linalg

from smc.distributions import MultivariateNormal, Normal
from smc.errors import ModelError, check_count, suggest, warn
from smc.models.arguments import check_sizes, names, number_or_column
from smc.models.combining import Combined
from smc.models.inheriting import start_of
from smc.ssm.components import Diffuse, Observation, Transition
from smc.ssm.model import StateSpaceModel
from smc.ssm.views import States, Step
from smc.tracing.checks import require
from smc.tracing.graph import Rule, sparse_algebra
from smc.tracing.symbol import Symbol, graph_of
from smc.typing import Array

_STATIONARY = Rule(1e-15, 1.0, "positive, for an autoregression to be stationary")


class _Term(Transition):
    """One term of a structural model, which moves its own states and adds to the reading."""

    def _initial(self) -> dict[str, Any]:
        """Return the initial distribution of each of the term's states."""
        raise NotImplementedError

    def _effect(self, x: States, step: Step) -> Array:
        """Return what the term adds to the reading."""
        raise NotImplementedError


def structural(
    terms: Sequence[_Term],
    noise: float | str,
    *,
    column: Hashable = "y",
    initial: Mapping[str, Any] | None = None,
    time_unit: Any = None,
    t0: Any = None,
) -> StateSpaceModel:
    """Build the model in which a column is the sum of some terms, plus normal noise.

    Parameters
    ----------
    terms : list
        Any of `LocalLevel` or `LocalLinearTrend`, `Seasonal`, `Autoregression` and `Regression`.
    noise : float, or the name of a column
        The standard deviation of the noise.
    initial : mapping, optional
        Initial distributions for any of the states. The others start from `Diffuse`, which only the Kalman routines
        can use, or from their stationary distribution if they have one.

    Examples
    --------
    >>> model = smc.models.structural([smc.models.LocalLevel(38.33)], 122.88, column="volume")
    >>> round(smc.kalman_filter(model, smc.datasets.load("nile")).log_likelihood, 2)
    -632.55
    """
    if not isinstance(terms, list | tuple) or not all(isinstance(term, _Term) for term in terms):
        raise ModelError(f"terms must be a list, such as [LocalLevel(1.0), Seasonal(12, 2)]; got {terms!r}.")
    starts = [item for term in terms for item in term._initial().items()]
    start = dict(starts)
    if len(start) < len(starts):
        raise ModelError(
            f"Two terms share a state, among {[name for name, _ in starts]}. Drop one, or give it a name=."
        )
    if not isinstance(initial, Mapping | None):
        raise ModelError(
            f"initial must map some of the states {list(start)} to their distributions, got {initial!r:.80}."
        )
    if isinstance(column, list):
        raise ModelError(f"column must be one name, got {column!r}.")
    for name in initial or ():
        if name not in start:
            raise ModelError(f"initial names {name!r}, which no term has. {suggest(name, start)}")
    for name in (term.name for term in terms if isinstance(term, Autoregression)):
        if isinstance(start[name], Diffuse) and name not in (initial or ()):
            warn(
                f"The autoregression {name!r} is not stationary, so it starts diffuse. Its log-likelihood cannot be "
                f"compared with that of a stationary one. Give it a start of your own, as initial={{{name!r}: ...}}."
            )
    sensor = _Sum(list(terms), noise, [column])
    check_sizes(sensor, "noise", column=True)
    return StateSpaceModel(start | dict(initial or {}), Combined(terms), sensor, time_unit=time_unit, t0=t0)


@dataclass
class _Sum(Observation):
    terms: list[_Term]
    noise: float | str
    columns: Sequence[Any]

    def distribution(self, x: States, step: Step) -> Mapping[Any, Any]:
        noise = number_or_column(self.noise, step)
        return {self.columns[0]: Normal(sum(term._effect(x, step) for term in self.terms), noise)}


@dataclass
class LocalLevel(_Term):
    """A state ``level`` that takes a random walk, with a standard deviation of `sigma` in one unit of time."""

    sigma: float

    def __post_init__(self) -> None:
        check_sizes(self, "sigma")

    def _initial(self) -> dict[str, Any]:
        return {"level": Diffuse()}

    def _effect(self, x: States, step: Step) -> Array:
        return x.level

    def distribution(self, x: States, step: Step) -> Mapping[Any, Any]:
        return {"level": Normal(x.level, self.sigma * np.sqrt(step.dt))}


@dataclass
class LocalLinearTrend(LocalLevel):
    """A ``level`` that also follows a ``slope``, which walks by `slope_sigma`.

    It runs in continuous time, so the slope's noise reaches the level within a gap too.
    """

    slope_sigma: float

    def __post_init__(self) -> None:
        check_sizes(self, "sigma", "slope_sigma")

    def _initial(self) -> dict[str, Any]:
        return {"level": Diffuse(), "slope": Diffuse()}

    def distribution(self, x: States, step: Step) -> Mapping[Any, Any]:
        dt = step.dt
        slope_std = self.slope_sigma * np.sqrt(dt)
        level_std_given_slope = np.sqrt(self.sigma**2 * dt + (slope_std * dt) ** 2 / 12)
        mean = [x.slope, x.level + dt * x.slope]
        factor = [[slope_std, 0.0], [slope_std * dt / 2, level_std_given_slope]]
        return {("slope", "level"): MultivariateNormal(mean, factor=factor)}


@dataclass
class Seasonal(_Term):
    """A sum of waves that repeats every `period`, and whose amplitudes walk by `sigma`.

    Its vector state holds each wave's value, then each one's value a quarter of its cycle later. A wave of period 2
    has no such partner, and needs whole gaps.

    If it is `summed`, the state of that `name` is the sum of the waves, so that estimates and plots show the season
    itself. The state ``<name>_waves`` then holds the vector without its first item. The likelihood is the same.
    """

    period: float
    n_harmonics: int
    sigma: float = 0.0
    _: KW_ONLY
    name: str = "season"
    summed: bool | None = None  # The default is not False, so that it stays out of the fingerprints of format 1.

    def __post_init__(self) -> None:
        self.n_harmonics = check_count("n_harmonics", self.n_harmonics)
        check_sizes(self, "period", positive=True)
        check_sizes(self, "sigma")

    def _initial(self) -> dict[str, Any]:
        size = 2 * self.n_harmonics - self._alternates()
        if not self.summed:
            return {self.name: Diffuse(size)}
        return ({f"{self.name}_waves": Diffuse(size - 1)} if size > 1 else {}) | {self.name: Diffuse()}

    def _effect(self, x: States, step: Step) -> Array:
        return x[self.name] if self.summed else np.sum(x[self.name][:, : self.n_harmonics], axis=1)

    def _waves(self, x: States) -> Array:
        if not self.summed:
            return x[self.name]
        listed = np.column_stack([x[name] for name in self._initial()])
        first = listed[:, -1] - sum(listed[:, k] for k in range(self.n_harmonics - 1))
        return np.column_stack([first, listed[:, :-1]])

    def distribution(self, x: States, step: Step) -> Mapping[Any, Any]:
        k = self.n_harmonics
        state = self._waves(x)
        gap = step.evaluate(_whole_gap) if self._alternates() else step.dt
        angles = math.tau * np.arange(1, k + 1) * (np.remainder(gap, self.period) / self.period)
        now = state[:, :k]
        later = np.concatenate([state[:, k:], 0 * now[:, :1]], axis=1)[:, :k]
        cos = np.cos(angles)
        # At a half turn the sine must be zero, or its rounding would seem to reveal a wave's partner.
        sin = np.where(np.abs(np.sin(angles)) < 1e-9, 0.0, np.sin(angles))
        turned = [cos * now + sin * later, cos * later - sin * now]
        size = state.shape[1]
        mean, std = np.concatenate(turned, axis=1)[:, :size], self.sigma * np.sqrt(gap)
        if not self.summed:
            return {self.name: Normal(mean, std)}
        mixing = np.eye(size)  # The first wave goes last, and the others are added to it.
        mixing[-1, : k - 1] = 1.0
        with sparse_algebra(graph_of(std)):
            factor = std * mixing
        return {tuple(self._initial()): MultivariateNormal(np.roll(mean, -1, axis=1) @ mixing.T, factor=factor)}

    def _alternates(self) -> bool:
        """Return whether the last wave has a period of 2."""
        return not isinstance(self.period, Symbol) and 2 * self.n_harmonics == self.period


@dataclass
class Autoregression(_Term):
    """``z[t] = sum(coefficients[k] * z[t - 1 - k]) + sigma * noise``, at whole units of time.

    Its vector state holds the latest values, newest first. For uneven times, see `OrnsteinUhlenbeck` and `LinearSDE`.

    With a `moving_average`, the term is ``z[t] + sum(moving_average[k] * z[t - 1 - k])``. That is the ARMA process
    with those coefficients, and `coefficients` may then be empty.

    Examples
    --------
    >>> model = smc.models.structural([smc.models.Autoregression([0.5], 1.0, moving_average=[0.4])], 0)
    >>> round(smc.kalman_filter(model, [0.3, 1.2, -0.4]).log_likelihood, 4)
    -4.5675
    """

    coefficients: Sequence[float]
    sigma: float
    _: KW_ONLY
    name: str = "ar"
    moving_average: Sequence[float] | None = None

    def __post_init__(self) -> None:
        self.coefficients = _coefficients(self.coefficients)
        self.moving_average = None if self.moving_average is None else _coefficients(self.moving_average)
        listed = [*self.coefficients, *(self.moving_average or ())]
        if not listed or not all(isinstance(value, Symbol) or math.isfinite(value) for value in listed):
            raise ModelError(f"Autoregression needs one finite coefficient or more, got {listed}.")
        check_sizes(self, "sigma")

    def _initial(self) -> dict[str, Any]:
        return {self.name: start_of(self)}

    def _start(self) -> Any:
        """Return the stationary distribution, or a diffuse one if there is none."""
        if any(isinstance(value, Symbol) for value in (*self.coefficients, self.sigma)):
            return self._traced_start()
        # A checkpoint's fingerprint holds the digits of this covariance, so the way in which it is found must stay.
        transition, cov = self._one_step()
        if np.abs(np.linalg.eigvals(transition)).max() > 1 - 1e-9:
            return Diffuse(len(transition))
        stationary = linalg.toeplitz(linalg.solve_discrete_lyapunov(transition, cov)[0])
        return MultivariateNormal(np.zeros(len(transition)), stationary)

    def _traced_start(self) -> Any:
        """Return the same distribution by the Levinson recursion, run backwards, which needs only arithmetic.

        Each value is predicted from those before it by the autoregression of that order, whose last coefficient is a
        partial autocorrelation. The process is stationary just when all of those lie between -1 and 1.
        """
        orders, variances = [self._padded()], [1.0]
        while last := orders[0][-1:]:
            rest = 1 - last[0] * last[0]
            if not isinstance(rest, Symbol) and not rest >= _STATIONARY.low:
                return Diffuse(len(orders[-1]))
            require(rest, _STATIONARY, "one less the square of a partial autocorrelation")
            lower = orders[0][:-1]
            orders.insert(0, [(a + last[0] * b) / rest for a, b in zip(lower, lower[::-1], strict=True)])
            variances.insert(0, variances[0] / rest)
        rows: list[Array] = []  # The series is reversible, so the newest value may be drawn first.
        for order, variance, unit in zip(orders, variances, np.eye(len(orders) - 1), strict=False):
            rows.append(sum((a * row for a, row in zip(order, rows[::-1], strict=True)), np.sqrt(variance) * unit))
        return MultivariateNormal(np.zeros(len(rows)), factor=self.sigma * np.stack(rows))

    def _effect(self, x: States, step: Step) -> Array:
        z = x[self.name]
        return sum((weight * z[:, 1 + k] for k, weight in enumerate(self.moving_average or ())), z[:, 0])

    def distribution(self, x: States, step: Step) -> Mapping[Any, Any]:
        transition, cov = step.evaluate(self._matrices)
        return {self.name: MultivariateNormal(x[self.name] @ transition.T, cov)}

    def _padded(self) -> list[Any]:
        """Return a coefficient for each value in the state."""
        return [*self.coefficients, *[0.0] * (len(self.moving_average or ()) + 1 - len(self.coefficients))]

    def _one_step(self) -> tuple[Array, Array]:
        """Return the companion matrix and the covariance of the noise, for one unit of time."""
        units = np.eye(len(self._padded()))
        with sparse_algebra(graph_of(self.sigma)):
            return np.stack([np.stack(self._padded()), *units[:-1]]), self.sigma**2 * np.outer(units[0], units[0])

    def _matrices(self, step: Step) -> Array:
        """Return the transition matrix and the covariance of the noise over the gap, by repeated squaring."""
        companion, step_cov = self._one_step()
        transition, cov = companion, step_cov
        with sparse_algebra(graph_of(companion) or graph_of(step_cov)):
            for digit in f"{int(_whole_gap(step)):b}"[1:]:
                cov = cov + transition @ cov @ transition.T
                transition = transition @ transition
                if digit == "1":
                    cov = step_cov + companion @ cov @ companion.T
                    transition = companion @ transition
            return np.stack([transition, (cov + cov.T) / 2])


def _coefficients(given: Any) -> list[Any]:
    """Return a flat list of floats. Static parameters stay symbols, while the model is traced."""
    if isinstance(given, Symbol):
        return list(given.reshape(-1))
    if isinstance(given, list | tuple) and any(isinstance(value, Symbol) for value in given):
        return [item for value in given for item in _coefficients(value)]
    return np.array(given, float).ravel().tolist()


@dataclass
class Regression(_Term):
    """Covariates, each times a state ``<column>_coefficient`` that walks by `sigma`."""

    columns: Sequence[str]
    sigma: float = 0.0

    def __post_init__(self) -> None:
        self.columns = names(self.columns, "columns")
        check_sizes(self, "sigma")

    def _initial(self) -> dict[str, Any]:
        return {f"{column}_coefficient": Diffuse() for column in self.columns}

    def _effect(self, x: States, step: Step) -> Array:
        return sum(x[name] * step[column] for name, column in zip(self._initial(), self.columns, strict=True))

    def distribution(self, x: States, step: Step) -> Mapping[Any, Any]:
        return {name: Normal(x[name], self.sigma * np.sqrt(step.dt)) for name in self._initial()}


def _whole_gap(step: Step) -> float:
    gap = round(step.dt)
    if not gap or abs(step.dt - gap) > 1e-6 * gap:
        raise ModelError(
            f"This term moves in whole units of time, but a gap is {step.dt:.6g}. Make time_unit the spacing of the "
            "rows, or 'row' for months and trading days."
        )
    return float(gap)
