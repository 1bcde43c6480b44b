"""The likelihood of a model's parameters, traced once and then evaluated at will."""

from __future__ import annotations

import contextlib
import functools
import math
import numbers
import secrets
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Self

import cloudpickle
import numpy as np
import pandas as pd

from smc.engine.preparation import ENGINES
from smc.errors import (
    InvalidValueError,
    ModelError,
    StateOverflowError,
    ZeroLikelihoodError,
    check_choice,
    options_by_name,
    warn,
)
from smc.gaussian.affine_form import NotLinearGaussianError
from smc.gaussian.extended import EXTENDED
from smc.gaussian.unscented import UNSCENTED
from smc.inference.estimators import (
    Estimator,
    FiniteEstimator,
    GaussianEstimator,
    InteractingEstimator,
    LaplaceEstimator,
)
from smc.inference.family import Family
from smc.inference.particle_estimator import ParticleEstimator
from smc.inference.reusable import Reusable
from smc.inference.series_space import SeriesSpace
from smc.particle.options import LIKELIHOOD_METHODS, TWISTED, Options
from smc.ssm.components import Proposal
from smc.ssm.finite import NotFiniteError
from smc.ssm.model import StateSpaceModel
from smc.ssm.schedule import Schedule
from smc.tracing.reverse import NoDerivativeError
from smc.tracing.ufuncs import FLOAT
from smc.typing import Data, Seed

KEYS = 2.0**53  # A key is stored beside a chain's draws, so a float must hold it.
_APPROXIMATIONS = {"kalman": None, "extended": EXTENDED, "unscented": UNSCENTED}
_SEARCHING = ("laplace", TWISTED)
EXACT = ("kalman", "hmm")
WITHOUT_PARTICLES = (*_APPROXIMATIONS, "hmm", "imm", "laplace")
ALPHA = 0.97
_MOST_BEND = 1e-4  # the largest second difference over a step from which a slope is taken
_LEAST_RISE = 1e-11  # as a share of the log-likelihood


def storable_key(rng: np.random.Generator) -> int:
    return int(rng.random() * KEYS)


class Likelihood:
    """The log-likelihood of some data as a function of a model's parameters, for any optimiser or sampler.

    The model is traced once, with the parameters as inputs, so a call costs little more than its arithmetic. It keeps
    a copy of the data. It can be pickled, and threads may share it.

    Parameters
    ----------
    build : function
        It takes the parameters by name, and returns the model.
    parameters : mapping
        An example, at which the model is valid. It gives the names and the shapes, and may be empty.
    data : DataFrame, Series, array, or a list of frames
    method : str
        "kalman", "extended", "unscented", "hmm", "imm" or "laplace", as in the routines of those names; or a method of
        `log_likelihood`. "auto" is "kalman" or "hmm" if either applies, and otherwise "bootstrap".
    n_particles, proposal, linear_states, resampling, ess_threshold, n_threads
        They are for the particle methods, as in `particle_filter`.
    by : column or index level, optional
        Tells apart independent series in one long frame. The log-likelihood is then the sum of theirs.
    per_series : list of str
        The parameters of which each series has its own value. Give those as one value for all, or as a mapping or a
        Series by the series' names. A parameter whose example is such a mapping need not be listed.
    alpha : float
        The discount of the bootstrap filter's gradient, from 0 to 1. At 1 it is consistent, but noisy on a long series.
    engine : {"auto", "compiled", "numpy"}

    Examples
    --------
    >>> def level(drift, noise):
    ...     return smc.models.structural([smc.models.LocalLevel(drift)], noise, column="volume")
    >>> likelihood = smc.Likelihood(level, {"drift": 30.0, "noise": 100.0}, smc.datasets.load("nile"))
    >>> likelihood.method, likelihood.names
    ('kalman', ['drift', 'noise'])
    >>> round(likelihood({"drift": 38.33, "noise": 122.88}), 4), round(likelihood([38.33, 122.88]), 4)
    (-632.5456, -632.5456)
    """

    _family: Family
    _estimators: Reusable[Estimator]
    _method: str
    _alpha: float
    _n_particles: int
    _n_rows: int
    _n_overflows: int
    _needs_review: bool
    _has_checked_jumps: bool

    @options_by_name
    def __init__(
        self,
        build: Callable[..., StateSpaceModel],
        parameters: Mapping[str, Any] | pd.Series,
        data: Data,
        method: str = "auto",
        *,
        by: Hashable = None,
        per_series: Sequence[str] = (),
        alpha: float = ALPHA,
        n_particles: int = 1000,
        proposal: Proposal | None = None,
        linear_states: Sequence[str] | None = None,
        resampling: str = "systematic",
        ess_threshold: float = 0.5,
        engine: str = "auto",
        n_threads: int | None = None,
    ) -> None:
        check_choice("method", method, ["auto", *WITHOUT_PARTICLES, *LIKELIHOOD_METHODS])
        check_choice("engine", engine, ENGINES)
        if method not in LIKELIHOOD_METHODS and (proposal is not None or linear_states is not None):
            raise ValueError(f"method={method!r} takes no proposal or linear_states. Name the particle method.")
        if method == "laplace" and engine == "numpy":
            raise ValueError("The Laplace approximation takes its slopes from the compiled engine. Leave out engine.")
        particle_method = method if method in LIKELIHOOD_METHODS else "bootstrap"
        options = Options(
            n_particles, particle_method, resampling, ess_threshold, engine, n_threads, proposal, linear_states
        )
        space = SeriesSpace(parameters, "example", data, by, per_series)
        family = Family(build, space, space.flatten(space.complete(parameters)), data, "example")
        self._prepare(family, [*EXACT, "bootstrap"] if method == "auto" else [method], options, alpha)

    @classmethod
    def _of(cls, family: Family, methods: list[str], options: Options, alpha: float = ALPHA) -> Self:
        """Return that of a family which a sampler has made. For a particle method, `options` must name the same one."""
        likelihood = cls.__new__(cls)
        likelihood._prepare(family, methods, options, alpha)
        return likelihood

    def _prepare(self, family: Family, methods: list[str], options: Options, alpha: float) -> None:
        """Use the first of some methods that applies to the model."""
        if isinstance(alpha, bool) or not (isinstance(alpha, numbers.Real) and 0 <= float(alpha) <= 1):
            raise ValueError(f"alpha is a discount from 0 to 1; got {alpha!r}.")
        self._alpha = float(alpha)
        self._n_overflows = 0
        self._has_checked_jumps = False
        self._family = family
        self._n_particles = options.n_particles
        refusals = []
        for method in methods:
            try:
                self._estimators = _estimators(family, method, options)
                break
            except (NotLinearGaussianError, NotFiniteError) as error:
                refusals.append(error)
                if method == methods[-1] or family.model(family.reference).diffuse:
                    raise refusals[0] from None
        self._method = method
        self._n_rows = len(self._schedule.timeline)
        self._needs_review = self._method in _SEARCHING or bool(self._schedule.layout.angles)

    @property
    def method(self) -> str:
        """The method that is used, which is never "auto"."""
        return self._method

    @property
    def names(self) -> list[str]:
        """The name of each item of a flat array of the parameters. A vector's are ``b[0]``, ``b[1]``, and so on."""
        return list(self._family.space.labels)

    @property
    def engine(self) -> str:
        """The engine that runs the model: "compiled" or "numpy"."""
        return self._estimators.engine

    @property
    def engine_reason(self) -> str | None:
        """Why each call builds and traces the model again, or runs it on the NumPy engine; or None if neither is so."""
        return self._estimators.reason

    def __call__(
        self, parameters: Mapping[str, Any] | pd.Series | Sequence[float] | np.ndarray, rng: Seed = None
    ) -> float:
        """Return the log-likelihood. For a particle method, its exponential is an unbiased estimate.

        Parameters
        ----------
        parameters : mapping, Series or flat array
            A mapping has the keys of the example. A Series is labelled by `names`, and an array is in their order.
        rng : seed or numpy.random.Generator, optional
            For a particle method. With the same seed in each call, the estimate is a fixed function of the parameters.

        Returns
        -------
        float
            It is -inf if some row cannot be explained.

        Raises
        ------
        ModelError
            If the model is not valid at these parameters, as with a negative scale; or if "laplace" finds no path.
        """
        values = self._checked(parameters if type(parameters) is np.ndarray else self._flat(parameters))
        if self._is_random:
            return self._total(values, self._n_particles, _key_from(rng), self._needs_review)
        return self._total(values, reviews=self._needs_review)

    def value_and_gradient(
        self, parameters: Mapping[str, Any] | pd.Series | Sequence[float] | np.ndarray, rng: Seed = None
    ) -> tuple[float, pd.Series]:
        """Return the log-likelihood, as a call does, and its derivative in each of the `names`.

        The gradient is exact for "kalman" and "hmm". It is estimated by Fisher's identity for "twisted", and by the
        discounted score for "bootstrap". Those four take one pass back, however many parameters there are. For the
        other Gaussian methods it comes from central differences. It is NaN where the log-likelihood is -inf.

        Raises
        ------
        ModelError
            If the model cannot be traced, or some operation has no derivative rule. The message names it.

        Warns
        -----
        UserWarning
            Once, if a particle filter's model rounds or thresholds a value that depends on the parameters.

        Examples
        --------
        >>> def level(drift, noise):
        ...     return smc.models.structural([smc.models.LocalLevel(drift)], noise, column="volume")
        >>> likelihood = smc.Likelihood(level, {"drift": 30.0, "noise": 100.0}, smc.datasets.load("nile"))
        >>> likelihood.value_and_gradient([30.0, 100.0])[1].round(3).to_dict()
        {'drift': 0.259, 'noise': 0.444}
        """
        values = self._checked(parameters if type(parameters) is np.ndarray else self._flat(parameters))
        key = _key_from(rng) if self._is_random else 0
        total, gradients = self._score(values, self._n_particles, key)
        if self._needs_review:
            self._total(values, self._n_particles, key, reviews=True)
        return total, pd.Series(gradients[0], self._index, copy=False)

    @property
    def n_overflows(self) -> int:
        """How many evaluations so far have given some particle zero weight, or been rejected, for an overflow."""
        return self._n_overflows

    @functools.cached_property
    def _index(self) -> pd.Index:
        return pd.Index(self.names)

    def __repr__(self) -> str:
        return (
            f"<Likelihood of {', '.join(self.names) or 'no parameters'}, by {self._method!r}, on {self._n_rows:,} rows>"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """A `build` that was defined in a notebook, or inside a function, is sent by its code and not by its name."""
        return _unpickle, (cloudpickle.dumps(vars(self)),)

    def _flat(self, parameters: Any) -> np.ndarray:
        space = self._family.space
        if isinstance(parameters, pd.Series):
            labels = set(parameters.index)
            is_flat = len(parameters) == len(labels) and labels == set(space.labels)
            parameters = parameters[space.labels].to_numpy() if is_flat else space.as_list(parameters.to_dict())
        elif isinstance(parameters, Mapping):
            parameters = space.as_list(parameters)
        return np.asarray(parameters)

    def _checked(self, values: np.ndarray) -> np.ndarray:
        if values.shape != self._family.reference.shape or values.dtype.kind not in "iuf":
            raise ModelError(
                f"Expected a mapping, or one number for each of {self.names}; got {values.tolist()!r:.80}."
            )
        if not all(map(math.isfinite, values.tolist())):
            raise InvalidValueError(f"The parameters must be finite, got {values.tolist()!r:.80}.")
        return values if values.dtype == FLOAT else values.astype(FLOAT)

    # The members below are for this package's samplers, which choose their own counts of particles and their own keys.

    @property
    def _is_exact(self) -> bool:
        return self._method in EXACT

    @property
    def _is_random(self) -> bool:
        return self._method in LIKELIHOOD_METHODS

    @property
    def _schedule(self) -> Schedule:
        """That of the model at the example."""
        return self._estimators.reference_schedule

    def _total(self, values: np.ndarray, n_particles: int = 0, key: int = 0, reviews: bool = False) -> float:
        return float(np.add.reduce(self._increments(values, n_particles, key, self._n_rows, reviews)))

    def _increments(
        self, values: np.ndarray, n_particles: int, key: int, n_rows: int, reviews: bool = False
    ) -> np.ndarray:
        """Return the log-likelihood increments of the first `n_rows` rows, which this thread's next call overwrites."""
        try:
            estimator = self._estimators.at(values)
            increments = estimator.increments(n_particles, key, n_rows)
            self._n_overflows += getattr(estimator, "has_overflowed", False)
            if reviews and estimator.review():
                self._needs_review = self._method in _SEARCHING  # One warning of an uncertain angle is enough.
            return increments
        except (ZeroLikelihoodError, ModelError, OverflowError) as error:
            self._reject(error, values)
            return np.full(n_rows, -math.inf)

    def _score(
        self, values: np.ndarray, n_particles: int = 0, key: int = 0, n_stretches: int = 1
    ) -> tuple[float, np.ndarray]:
        """Return the log-likelihood and its gradient, in one row; or for a particle method, in one for each stretch."""
        if self._is_random and self._method not in ("bootstrap", TWISTED):
            raise NoDerivativeError(f"The {self._method} filter has no gradient. Use 'bootstrap' or 'twisted'.")
        if self._estimators.reason is not None and (self._is_exact or self._is_random):
            raise NoDerivativeError(f"A gradient needs one trace for all the parameters: {self._estimators.reason}")
        gradient = None
        try:
            estimator = self._estimators.at(values)
            if isinstance(estimator, ParticleEstimator):
                return self._particle_score(estimator, n_particles, key, n_stretches)
            if self._is_exact:
                assert isinstance(estimator, GaussianEstimator | FiniteEstimator)
                total, gradient = estimator.score()
            else:
                total = self._total(values)
        except NoDerivativeError:
            raise
        except (ZeroLikelihoodError, ModelError, OverflowError) as error:
            self._reject(error, values)
            total = -math.inf
        if total == -math.inf:
            return total, np.full((n_stretches, len(values)), np.nan)
        return total, (self._differences(values, total) if gradient is None else gradient)[None]

    def _particle_score(
        self, estimator: ParticleEstimator, n_particles: int, key: int, n_stretches: int
    ) -> tuple[float, np.ndarray]:
        result = estimator.score(n_particles, key, 1.0 if self._method == TWISTED else self._alpha, n_stretches)
        self._n_overflows += estimator.has_overflowed
        if not self._has_checked_jumps and estimator.jump is not None:
            warn(f"{estimator.jump}. That makes a jump, whose term the gradient leaves out, so the gradient is biased.")
        self._has_checked_jumps = True
        return result

    def _differences(self, values: np.ndarray, total: float) -> np.ndarray:
        """Return central differences, or one-sided ones at the edge of the parameters' range."""

        def total_at(point: np.ndarray) -> float:
            with contextlib.suppress(InvalidValueError):
                return self._total(point)
            return -math.inf

        def slope(step: np.ndarray) -> float:
            """A parameter may be large beside its own error, so the step shrinks until the likelihood is straight."""
            for shorter in step, step / 30, step / 30**2, step / 30**3:
                rises = [total_at(values + shorter) - total, total - total_at(values - shorter)]
                if not _MOST_BEND < abs(rises[0] - rises[1]) < math.inf:
                    break
            known = [rise for rise in rises if math.isfinite(rise)]
            return sum(known) / len(known) / shorter.sum() if known else math.nan

        # A value near zero needs a longer step than its own size gives, unless that step already shows above rounding.
        own = 1e-5 * np.where(values != 0, np.abs(values), 1.0)
        steps = np.diag(np.maximum(own, 1e-7 * np.abs(self._family.reference)))
        for k in np.flatnonzero(steps.diagonal() > 1e3 * own):
            short = own * (steps[k] != 0)
            if _LEAST_RISE * (1 + abs(total)) < abs(total_at(values + short) - total) < math.inf:
                steps[k] = short
        return np.array([slope(step) for step in steps])

    def _reject(self, error: Exception, values: np.ndarray) -> None:
        """Raise a run's error, unless it only shows that nothing is explained at these parameters."""
        if not isinstance(error, ZeroLikelihoodError):
            self._family.raise_unless_rejected(error, values)
            self._n_overflows += isinstance(error, StateOverflowError | OverflowError)

    def _path(self, values: np.ndarray, n_particles: int, key: int, rng: np.random.Generator) -> np.ndarray:
        estimator = self._estimators.at(values)
        assert isinstance(estimator, GaussianEstimator | FiniteEstimator | ParticleEstimator)  # as samplers use
        return estimator.path(n_particles, key, rng)

    def _review(self, values: np.ndarray) -> None:
        """Warn if an angle is so uncertain, at some parameters, that a Gaussian filter loses some of its likelihood."""
        if self._is_exact and self._needs_review:
            with contextlib.suppress(ValueError):  # The values may be a summary of draws, at which the model fails.
                self._total(values, reviews=True)

    def _review_fits(self, points: np.ndarray, n_particles: int) -> None:
        """Warn if the twisted filter's fit is at fault at any of some parameters."""
        if self._method != TWISTED:
            return
        for values in points:
            estimator = self._estimators.at(values)
            estimator.increments(n_particles, 0, self._n_rows)
            if estimator.review():
                return

    def _impossible_row(self, values: np.ndarray, n_particles: int) -> str:
        """Return words for the first row that cannot be explained."""
        row = np.argmax(self._increments(values, n_particles, 0, self._n_rows) == -math.inf)
        return self._schedule.timeline.label(int(row))


def _key_from(rng: Seed) -> int:
    """A generator of its own would be copied with a likelihood, and repeat its draws in each worker."""
    return secrets.randbits(53) if rng is None else storable_key(np.random.default_rng(rng))


def _estimators(family: Family, method: str, options: Options) -> Reusable[Estimator]:
    if method == "hmm":
        return Reusable(family, "filter", FiniteEstimator, options.engine)
    if method == "imm":
        return Reusable(family, "linear", InteractingEstimator, options.engine)
    if method == "laplace":
        return Reusable(family, "filter", LaplaceEstimator, "compiled")
    if method in LIKELIHOOD_METHODS:
        return Reusable(family, "filter", functools.partial(ParticleEstimator, options), options.engine)
    engine = "compiled" if method == "kalman" else options.engine
    return Reusable(family, "linear", functools.partial(_gaussian_estimator, method), engine)


def _gaussian_estimator(method: str, schedule: Schedule, engine: str) -> Estimator:
    return GaussianEstimator(_APPROXIMATIONS[method], schedule, engine)


def _unpickle(data: bytes) -> Likelihood:
    likelihood = Likelihood.__new__(Likelihood)
    vars(likelihood).update(cloudpickle.loads(data))
    return likelihood
