"""Whole models that the literature uses as benchmarks. Each is a `build` function: parameters in, a model out."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from smc.distributions import NegativeBinomial, Normal, Poisson
from smc.errors import InvalidValueError, check_count
from smc.models.arguments import check_sizes
from smc.models.differential import NonlinearSDE
from smc.models.inheriting import start_of
from smc.ssm.components import Observation, Transition
from smc.ssm.model import StateSpaceModel
from smc.ssm.views import States, Step


def stochastic_volatility(
    mu: float, rho: float, sigma: float, *, column: Hashable = "y", time_unit: Any = "row"
) -> StateSpaceModel:
    """Build the stochastic volatility model, in which returns have the standard deviation ``exp(h / 2)``.

    The log-variance follows ``h' = mu + rho (h - mu) + sigma * noise``, and starts from its stationary distribution.
    By default each row is one step. With another `time_unit`, a gap of dt counts as that many steps.

    Examples
    --------
    >>> model = smc.models.stochastic_volatility(-1, 0.99, 0.1, column="return_pct")
    >>> smc.particle_filter(model, smc.datasets.load("eurusd"), n_particles=5000, rng=0).engine
    'compiled'
    """
    move = _LogVariance(mu, rho, sigma)
    return StateSpaceModel({"h": start_of(move)}, move, _Returns([column]), time_unit=time_unit)


@dataclass
class _LogVariance(Transition):
    mu: float
    rho: float
    sigma: float

    def _start(self) -> Normal:
        rho = self.rho
        if isinstance(rho, float | int) and not -1 < rho < 1:
            raise InvalidValueError(f"rho must lie strictly between -1 and 1, for a stationary start; got {rho!r}.")
        with np.errstate(all="ignore"):
            return Normal(self.mu, self.sigma / np.sqrt(np.subtract(1, rho * rho)))

    def distribution(self, x: States, step: Step) -> Mapping[Any, Any]:
        log_rho_squared = 2 * np.log(np.abs(self.rho))
        scale = self.sigma * np.sqrt(np.expm1(log_rho_squared * step.dt) / np.expm1(log_rho_squared))
        return {"h": Normal(self.mu + np.power(self.rho, step.dt) * (x.h - self.mu), scale)}


@dataclass
class _Returns(Observation):
    columns: Sequence[Any]

    def distribution(self, x: States, step: Step) -> Mapping[Any, Any]:
        return {self.columns[0]: Normal(0.0, np.exp(x.h / 2))}


def growth(sigma: float = 10**0.5, noise: float = 1.0, *, column: Hashable = "y") -> StateSpaceModel:
    """Build the nonlinear growth model, whose posterior often has two peaks. Each row is one step.

    The state follows ``x' = x / 2 + 25 x / (1 + x²) + 8 cos(1.2 t) + sigma * noise``, and is observed as ``x² / 20``.
    It starts from N(0, 2) at t = 0, the first row.

    References
    ----------
    Gordon, Salmond and Smith (1993); Kitagawa (1996).
    """
    return StateSpaceModel({"x": Normal(0.0, 2**0.5)}, _Growth(sigma), _Square(noise, [column]), time_unit="row")


@dataclass
class _Growth(Transition):
    sigma: float

    def distribution(self, x: States, step: Step) -> Mapping[Any, Any]:
        return {"x": Normal(x.x / 2 + 25 * x.x / (1 + x.x**2) + 8 * np.cos(1.2 * step.t), self.sigma)}


@dataclass
class _Square(Observation):
    noise: float
    columns: Sequence[Any]

    def distribution(self, x: States, step: Step) -> Mapping[Any, Any]:
        return {self.columns[0]: Normal(x.x**2 / 20, self.noise)}


def sir(
    beta: float,
    gamma: float,
    reporting: float,
    *,
    population: int,
    infected: int = 1,
    dispersion: float | None = None,
    column: Hashable = "cases",
    max_dt: float = 0.25,
    time_unit: Any = None,
    t0: Any = None,
) -> StateSpaceModel:
    """Build a stochastic SIR epidemic. Its states count S, I, R and ``new``, the infections since the previous row.

    In each sub-step, the susceptible fall ill at the rate ``beta I / population`` and the ill recover at `gamma`. The
    reported cases are Poisson with mean ``reporting * new``, plus 1e-6 so that a stray case is not impossible. With a
    `dispersion` they are negative binomial, of that size. Pass `t0`, unless the first row reports none.
    """
    size = check_count("population", population, most=2**52)
    start = {"S": size - check_count("infected", infected, most=size), "I": int(infected), "R": 0, "new": 0}
    spread = _Spread(beta, gamma, size, max_dt)
    check_sizes(spread, "beta", "gamma")
    return StateSpaceModel(start, spread, _Reports(reporting, dispersion, [column]), time_unit=time_unit, t0=t0)


@dataclass
class _Spread(Transition):
    beta: float
    gamma: float
    population: int
    max_dt: float

    accumulators = ("new",)

    def sample(self, x: States, step: Step, rng: np.random.Generator) -> Mapping[Any, Any]:
        infections = rng.binomial(x.S, -np.expm1(-self.beta * step.dt / self.population * x.I))
        recoveries = rng.binomial(x.I, -np.expm1(-self.gamma * step.dt))
        return {
            "S": x.S - infections,
            "I": x.I + infections - recoveries,
            "R": x.R + recoveries,
            "new": x.new + infections,
        }


@dataclass
class _Reports(Observation):
    reporting: float
    dispersion: float | None
    columns: Sequence[Any]

    def distribution(self, x: States, step: Step) -> Mapping[Any, Any]:
        mean = self.reporting * x.new + 1e-6
        size = self.dispersion
        return {self.columns[0]: Poisson(mean) if size is None else NegativeBinomial(mean=mean, size=size)}


def lorenz96(
    forcing: float = 8.0,
    sigma: float = 1.0,
    noise: float = 1.0,
    *,
    size: int = 40,
    every: int = 2,
    max_dt: float = 0.05,
) -> StateSpaceModel:
    """Build the Lorenz 96 model, on a ring of `size` states.

    The states follow ``dz[k] = ((z[k+1] - z[k-2]) z[k-1] - z[k] + forcing) dt + sigma dW``.
    The columns ``y0``, ``y2``, ... observe one state in `every`. Each state starts from N(forcing, 1).
    """
    size = check_count("size", size)
    every = check_count("every", every)
    ring = NonlinearSDE(_Advection(forcing), {"z": sigma}, max_dt=max_dt)
    sensor = _Stations(noise, every, [f"y{k}" for k in range(0, size, every)])
    return StateSpaceModel({"z": Normal(forcing + np.zeros(size), 1.0)}, ring, sensor)


@dataclass
class _Advection:
    forcing: float

    def __call__(self, x: States, step: Step) -> Mapping[str, Any]:
        z = x.z
        return {"z": (np.roll(z, -1, axis=1) - np.roll(z, 2, axis=1)) * np.roll(z, 1, axis=1) - z + self.forcing}


@dataclass
class _Stations(Observation):
    noise: float
    every: int
    columns: Sequence[Any]

    def distribution(self, x: States, step: Step) -> Mapping[Any, Any]:
        return {tuple(self.columns): Normal(x.z[:, :: self.every], self.noise)}
