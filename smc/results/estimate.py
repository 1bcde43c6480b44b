"""The estimate of a model's states that filters and smoothers return."""

from __future__ import annotations

import functools
import html
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from smc.angles import whole_turns
from smc.errors import DegeneracyWarning, suggest
from smc.results.arrays import read_only
from smc.results.choice import Choice
from smc.results.provenance import Evidence, Provenance


class Ending(NamedTuple):
    """What the first release kept in place of a `ResumePoint`. An estimate that it pickled names this class.

    `due` lists the accumulators to zero next. `heard` is empty unless the rows came on several clocks.
    """

    due: tuple[str, ...] = ()
    heard: tuple[tuple[Any, float], ...] = ()
    n_borrowed: int = 0


class ResumePoint(NamedTuple):
    """What a forecast needs to resume a schedule: the model's `Rules`, and the `Cursor` after the last row."""

    rules: Any
    cursor: Any
    states: dict[Any, str]  # how each component that keeps state does so, by its kind and name
    counters: dict[Any, str]  # likewise for those that keep a count, which has had no effect so far


def running_total(values: np.ndarray) -> float:
    """Return the sum of the values, added in order, so that it rounds as a live filter's does."""
    return float(np.cumsum(values)[-1])


def multiply_out(means: np.ndarray, transposed_factors: np.ndarray) -> np.ndarray:
    """Return the covariances of some rows. A NaN mean marks a diffuse state, whose variance is infinite."""
    cov = transposed_factors.swapaxes(1, 2) @ transposed_factors
    rows, states = np.nonzero(np.isnan(means))
    if len(rows):
        cov[rows, states, :] = cov[rows, :, states] = np.nan
        cov[rows, states, states] = np.inf
    return cov


def evenly_spread(weights: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
    """Return `n` indices in proportion to some weights, by systematic sampling."""
    totals = np.cumsum(weights)
    return totals.searchsorted((np.arange(n) + rng.random()) * (totals[-1] / n)).clip(max=len(weights) - 1)


def check_level(q: float) -> float:
    if np.ndim(q):
        raise ValueError(f"Give one level at a time, such as 0.95; got {q!r}.")
    if not 0 <= q <= 1:
        raise ValueError(f"A quantile level must lie from 0 to 1 (0.95, not 95), got {q!r}.")
    return q


@dataclass(frozen=True, eq=False, repr=False)
class Estimate(ABC):
    """The states at each row of the data, and the log-likelihood.

    Frames are on the index of the data, with a column for each state. Each access gives a new one.

    Attributes
    ----------
    method : str
        What made the estimate.
    angles : tuple of str
        The columns that are angles. Their means lie in [-pi, pi], or for forecast readings in the range of the past
        ones. Their quantiles lie around the mean, beyond that range if need be.
    provenance : Provenance
        The call, the model and the seed, as text; the time taken; and any warnings.
    choice : Choice or None
        What `auto_filter` or `auto_smoother` chose, and why.
    """

    method: str
    angles: tuple[str, ...]
    _index: pd.Index
    _labels: tuple[str, ...]
    _mean: np.ndarray
    _std: np.ndarray
    _log_likelihoods: np.ndarray
    _past: pd.Index  # the rows since the start on which the model moves, those before a forecast included
    _ending: ResumePoint | Ending
    _paths: dict[str, np.ndarray] | None  # for each state, with shape (paths, rows)
    _evidence: Evidence
    provenance: Provenance | None = field(default=None, kw_only=True)
    choice: Choice | None = field(default=None, kw_only=True)
    _shown_levels: tuple[float, ...] = field(default=(0.05, 0.95), kw_only=True)
    _looks_ahead: bool = field(default=False, kw_only=True)  # If so, only the sum of `_log_likelihoods` has a meaning.
    # For each state whose values have been counted: those values, and their probabilities with shape (rows, values).
    _frequencies: dict[str, tuple[np.ndarray, np.ndarray]] | None = field(default=None, kw_only=True)

    @property
    def mean(self) -> pd.DataFrame:
        """The mean of each state."""
        return self._frame(self._mean)

    @property
    def std(self) -> pd.DataFrame:
        """The standard deviation of each state."""
        return self._frame(self._std)

    @property
    def cov(self) -> np.ndarray | None:
        """The covariance matrices, with shape (rows, states, states), or None if they were not computed."""
        return None

    @property
    def log_likelihood(self) -> float:
        """The log-density of all the readings, constants included."""
        return running_total(self._log_likelihoods)

    @property
    def log_likelihoods(self) -> pd.Series:
        """The log-density of each row's readings, given the earlier ones.

        It is NaN for the Laplace approximation and the twisted filter, which take all the rows at once.
        """
        return self._series(self._scores()["log_likelihood"], "log_likelihood")

    @property
    def paths(self) -> pd.DataFrame | None:
        """A smoother's draws of the whole path, indexed by path and time; or None if none were drawn."""
        if self._paths is None:
            return None
        n_paths, n_rows = next(iter(self._paths.values())).shape
        levels = [np.repeat(np.arange(n_paths), n_rows), self._index.take(np.tile(np.arange(n_rows), n_paths))]
        index = pd.MultiIndex.from_arrays(levels, names=["path", self._index.name])
        return pd.DataFrame({label: values.flatten() for label, values in self._paths.items()}, index=index)

    @abstractmethod
    def quantile(self, q: float) -> pd.DataFrame:
        """Return the quantile of each state at level `q`, from 0 to 1."""

    def probabilities(self, name: str) -> pd.DataFrame:
        """Return the probability of each value of a finite state, with a column for each value that occurs.

        A particle method counts a state that is a boolean, or a whole number from -8 to 63. An item of a vector is
        named as in `mean`.
        """
        if name not in self._labels:
            raise ValueError(f"There is no state {name!r}. {suggest(name, self._labels)}")
        if (found := self._frequencies_of(name)) is None:
            raise ValueError(
                f"The {self.method} has no probabilities for {name!r}. They are kept for a state that is a boolean, or "
                "a whole number from -8 to 63. For any other, use quantile."
            )
        return pd.DataFrame(found[1], self._index.copy(), pd.Index(found[0], name=name), copy=True)

    def to_frame(self) -> pd.DataFrame:
        """Return one table: ``<state>_mean``, ``_std``, quantiles such as ``_q5``, any ``_mcse``, and row scores."""
        frames = self._columns()
        columns = {
            f"{label}_{name}": frame[label].to_numpy() for label in self._labels for name, frame in frames.items()
        }
        return pd.DataFrame(columns | self._scores(), index=self._index.copy())

    def __repr__(self) -> str:
        return f"{self._heading()}\n{self.to_frame().to_string(max_rows=6, max_cols=8)}"

    def _repr_html_(self) -> str:
        return f"<p>{html.escape(self._heading())}</p>{self.to_frame().to_html(max_rows=10, max_cols=14)}"

    def _frequencies_of(self, label: str) -> tuple[np.ndarray, np.ndarray] | None:
        return (self._frequencies or {}).get(label)

    def _draws(self, row: int, n: int, rng: np.random.Generator) -> pd.DataFrame:
        """Return `n` draws of the states at a row. Only an estimate that holds each row's distribution has them."""
        raise NotImplementedError

    def _offset_from(self, other: Estimate) -> pd.DataFrame:
        """Return `mean` less that of another estimate of the same states and rows. Angles differ the shorter way."""
        offsets = self.mean[list(other._labels)] - other._mean
        return offsets - whole_turns(offsets) * np.isin(other._labels, other.angles)

    def _heading(self) -> str:
        return self._headline() if self.choice is None else f"{self._headline()}\n{self.choice.reason}"

    def _headline(self) -> str:
        score = f": log-likelihood {self.log_likelihood:.4f}" if self._evidence.readings else ""
        return f"{self.method}, {len(self._index):,} rows{score}"

    def _columns(self) -> dict[str, pd.DataFrame]:
        return {"mean": self.mean, "std": self.std, **{f"q{100 * q:.10g}": self.quantile(q) for q in self._levels()}}

    def _levels(self) -> tuple[float, ...]:
        """Return the levels of the quantiles that tables and figures show."""
        return self._shown_levels

    def _scores(self) -> dict[str, np.ndarray]:
        return {"log_likelihood": np.where(self._looks_ahead, np.nan, self._log_likelihoods)}

    def _frame(self, values: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(values, index=self._index.copy(), columns=as_columns(self._labels), copy=True)

    def _series(self, values: np.ndarray, name: str) -> pd.Series:
        return pd.Series(values, index=self._index.copy(), name=name, copy=True)


@dataclass(frozen=True, eq=False, repr=False)
class GaussianEstimate(Estimate):
    """The estimate of a Kalman routine.

    While the data have not yet determined a diffuse state, its mean is NaN and its standard deviation infinite.
    """

    _factors: np.ndarray  # the transposed square root of each row's covariance

    @property
    def cov(self) -> np.ndarray:
        return read_only(self._cov)

    @functools.cached_property
    def _cov(self) -> np.ndarray:
        """An estimate that was pickled by the first release holds this in place of the factors."""
        return multiply_out(self._mean, self._factors)

    def _draws(self, row: int, n: int, rng: np.random.Generator) -> pd.DataFrame:
        factor = self._factors[row]
        return pd.DataFrame(self._mean[row] + (factor.T @ rng.standard_normal((len(factor), n))).T, None, self._labels)

    def _last_cov(self) -> np.ndarray:
        return self._cov[-1] if "_cov" in vars(self) else multiply_out(self._mean[-1:], self._factors[-1:])[0]

    def quantile(self, q: float) -> pd.DataFrame:
        check_level(q)
        with np.errstate(invalid="ignore"):
            return self._frame(np.where(self._std == 0, self._mean, self._mean + special.ndtri(q) * self._std))


@dataclass(frozen=True, eq=False, repr=False)
class LaplaceEstimate(GaussianEstimate):
    """The most probable path, with a Gaussian around it.

    Attributes
    ----------
    converged : bool
        Whether the search for the path ended at a peak.
    """

    converged: bool


@dataclass(frozen=True, eq=False, repr=False)
class EnsembleEstimate(GaussianEstimate):
    """The mean and the covariance of an ensemble at each row. Its quantiles are those of a Gaussian with them.

    Attributes
    ----------
    engine, engine_reason
        They are as in a `ParticleEstimate`.
    reliable : bool
        False if the run gave a `DegeneracyWarning`.
    """

    engine: str
    engine_reason: str | None
    reliable: bool
    _members: pd.DataFrame

    @property
    def log_likelihood_se(self) -> float:
        """NaN, since one run of an ensemble cannot tell its own Monte Carlo error."""
        return np.nan

    @property
    def members(self) -> pd.DataFrame:
        """The members at the last row, one to a row."""
        return self._members.copy()

    def _headline(self) -> str:
        reason = f" ({self.engine_reason})" if self.engine_reason else ""
        lines = [super()._headline(), f"{len(self._members):,} members, {self.engine} engine{reason}"]
        return "\n".join(lines if self.reliable else [*lines, "Not reliable: the ensemble has lost the states"])


@dataclass(frozen=True, eq=False, repr=False)
class ParticleEstimate(Estimate):
    """The estimate of a particle method. Summaries are weighted, and taken before resampling.

    Attributes
    ----------
    engine : str
        ``"compiled"`` or ``"numpy"``.
    engine_reason : str or None
        Why the NumPy engine ran, with the operation and line that could not be traced.
    linear_states : tuple of str
        The states that a Rao-Blackwellised filter integrated out.
    log_likelihood_se : float
        The Monte Carlo standard error of `log_likelihood`. It is infinite if too few lineages survive to tell, and
        NaN if errors were not asked for.
    """

    engine: str
    engine_reason: str | None
    linear_states: tuple[str, ...]
    log_likelihood_se: float
    _mcse: np.ndarray
    _quantiles: dict[float, np.ndarray]
    _ess: np.ndarray
    _particles: pd.DataFrame
    _weights: np.ndarray
    _has_failed: bool = field(default=False, kw_only=True)

    @property
    def reliable(self) -> bool:
        """False if the run gave a `DegeneracyWarning`, or if this is a forecast from a run that did."""
        warnings = () if self.provenance is None else self.provenance.warnings
        return not self._has_failed and not any(issubclass(note.category, DegeneracyWarning) for note in warnings)

    @property
    def mcse(self) -> pd.DataFrame:
        """The Monte Carlo standard error of `mean`. It is infinite where it cannot be trusted.

        That is so after the filter has lost the posterior, and where too few lineages survive to tell. It is NaN if
        errors were not asked for, and for one run of a smoother: see `replicate`.
        """
        return self._frame(self._mcse)

    @property
    def ess(self) -> pd.Series:
        """The effective sample size after each row's readings."""
        return self._series(self._ess, "ess")

    @property
    def particles(self) -> pd.DataFrame:
        """The particles at the last row, one to a row."""
        return self._particles.copy()

    @property
    def weights(self) -> np.ndarray:
        """The weights of `particles`, which sum to one."""
        return read_only(self._weights)

    def quantile(self, q: float) -> pd.DataFrame:
        check_level(q)
        for level, values in self._quantiles.items():
            if abs(level - q) < 1e-12:
                return self._frame(values)
        raise ValueError(
            f"The run kept the quantiles {self._levels()}, not {q!r}. Run it again with {q!r} in quantiles=."
        )

    def _headline(self) -> str:
        details = f"{len(self._weights):,} particles, least ESS {self._ess.min():,.1f}, {self.engine} engine"
        error = f" ± {self.log_likelihood_se:.2g}" if 0 < self.log_likelihood_se < np.inf else ""
        if self.engine_reason:
            details += f" ({self.engine_reason})"
        unknown = ["the log-likelihood"] if self.log_likelihood_se == np.inf else []
        if n_rows := np.isinf(self._mcse).any(axis=1).sum():
            unknown.append(f"the means in {n_rows:,} rows")
        lines = [super()._headline() + error]
        if not self.reliable:
            lines.append("Not reliable: its particles have degenerated")
        if unknown:
            lines.append(f"Too few lineages survive to tell the error of {', or of '.join(unknown)}")
        return "\n".join([*lines, details])

    def _columns(self) -> dict[str, pd.DataFrame]:
        return super()._columns() | ({} if np.isnan(self._mcse).all() else {"mcse": self.mcse})

    def _levels(self) -> tuple[float, ...]:
        return tuple(self._quantiles)

    def _scores(self) -> dict[str, np.ndarray]:
        return super()._scores() | {"ess": self._ess}


@dataclass(frozen=True, eq=False, repr=False)
class SmoothedEstimate(ParticleEstimate):
    """The estimate of a particle smoother. The likelihood, `ess`, `particles` and `weights` are its filter's."""

    _n_distinct: np.ndarray

    @property
    def n_distinct(self) -> pd.Series:
        """How many different particles the paths pass through at each row."""
        return self._series(self._n_distinct, "n_distinct")

    def _headline(self) -> str:
        return f"{super()._headline()}; at least {self._n_distinct.min():,} distinct paths at each row"

    def _scores(self) -> dict[str, np.ndarray]:
        return super()._scores() | {"n_distinct": self._n_distinct}


@dataclass(frozen=True, eq=False, repr=False)
class ReplicatedEstimate(ParticleEstimate):
    """The mean of independent `runs`. Its errors are those of that mean, and it pools their particles and ESS."""

    runs: tuple[ParticleEstimate, ...]


def as_columns(labels: tuple[Any, ...]) -> pd.Index:
    return _text_index(labels).view() if all(type(label) is str for label in labels) else pd.Index(list(labels))


@functools.lru_cache(maxsize=64)
def _text_index(labels: tuple[str, ...]) -> pd.Index:
    """Return a cached index, as one takes longer to make than a small frame does."""
    return pd.Index(labels)
