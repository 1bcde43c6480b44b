"""Every filter and smoother, on both engines, against direct conditioning of random linear-Gaussian models."""

import functools
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import linalg, stats

import smc
from smc.tracing.derivatives import ROUGH
from tests.oracles import assert_mean

N_ROWS = 5
pytestmark = pytest.mark.filterwarnings("ignore::smc.DegeneracyWarning")  # of smoothers, whose runs here are small


@dataclass
class Motion(smc.Transition):
    A: np.ndarray
    push: np.ndarray
    Q: np.ndarray
    origin: float
    max_dt: float | None

    def distribution(self, x, step):
        mean = x.z + step.dt * ((x.z - self.origin) @ self.A.T + step["u"] * self.push)
        return {"z": smc.MultivariateNormal(mean, step.dt * self.Q)}


@dataclass
class Gauge(smc.Observation):
    H: np.ndarray
    R: np.ndarray
    origin: float
    unit: float
    columns = ["a", "b"]

    def distribution(self, x, step):
        mean = (x.z - self.origin) @ self.H.T + 0.1 * self.unit * step.t
        return {("a", "b"): smc.MultivariateNormal(mean, step["variance"] * self.R)}


@dataclass
class Problem:
    """It is made in plain units, where conditioning is accurate, and shown to the library in others."""

    seed: int
    d: int
    gaps: tuple[float, ...]
    missing: frozenset[int]
    singular: bool
    unit: float
    origin: float
    dated: bool
    lead: float | None
    max_dt: float | None

    def __post_init__(self):
        rng, d, unit = np.random.default_rng(self.seed), self.d, self.unit
        root, noise = (
            0.7 * rng.normal(size=(d, d)) + np.eye(d),
            np.tril(rng.uniform(-0.5, 0.5, (2, 2))) + 1.5 * np.eye(2),
        )
        root[:, -1] *= not self.singular
        self.A, self.push, self.Q = 0.2 * rng.normal(size=(d, d)), rng.normal(size=d), 0.3 * root @ root.T
        self.H, self.R, self.t = rng.uniform(-1, 1, (2, d)), noise @ noise.T, np.cumsum([self.lead or 0, *self.gaps])
        self.u, self.variance = rng.normal(size=N_ROWS), rng.uniform(1, 2, N_ROWS)
        mean, cov = self._joint_law()
        self.y = stats.multivariate_normal(mean, cov, allow_singular=True).rvs(random_state=rng)[N_ROWS * d :]
        self.y[list(self.missing)] = np.nan
        start = pd.Timestamp("2024-03-31", tz="Europe/Paris")  # the clocks change that night
        index = start + pd.to_timedelta(self.t, unit="h") if self.dated else self.t + 100
        table = {"b": unit * self.y[1::2], "u": self.u, "a": unit * self.y[::2], "variance": self.variance}
        self.data = pd.DataFrame(table, index)
        self.model = smc.StateSpaceModel(
            {"z": smc.Normal(np.full(d, unit * self.origin), unit)},
            Motion(self.A, unit * self.push, unit**2 * self.Q, unit * self.origin, self.max_dt),
            Gauge(self.H, unit**2 * self.R, unit * self.origin, unit),
            time_unit="1h" if self.dated else None,
            t0=None if self.lead is None else start if self.dated else 100,
        )

    def _joint_law(self):
        """Of all the states, then all the readings, by way of their loadings on independent noises."""
        centre, loading, noises, means, loadings = np.zeros(self.d), np.eye(self.d), [np.eye(self.d)], [], []
        for gap, u in zip(np.diff(self.t, prepend=0), self.u, strict=True):
            count = int(np.ceil(gap / (self.max_dt or 99)))
            for _ in range(count):
                F = np.eye(self.d) + gap / count * self.A
                centre, loading = F @ centre + gap / count * u * self.push, np.hstack([F @ loading, np.eye(self.d)])
                noises.append(gap / count * self.Q)
            means.append(centre)
            loadings.append(loading)
        states = np.vstack([np.pad(one, [(0, 0), (0, loading.shape[1] - one.shape[1])]) for one in loadings])
        both = np.vstack([np.eye(len(states)), np.kron(np.eye(N_ROWS), self.H)])
        cov = both @ states @ linalg.block_diag(*noises) @ states.T @ both.T
        cov[len(states) :, len(states) :] += np.kron(np.diag(self.variance), self.R)
        return both @ np.concatenate(means) + np.append(np.zeros(len(states)), 0.1 * np.repeat(self.t, 2)), cov

    def exact(self, smoothed):
        """The log-likelihood, and a table of the means beside the deviations."""
        (mean, cov), rows = self._joint_law(), []
        for row in range(N_ROWS):
            cells = np.flatnonzero(~np.isnan(self.y[: None if smoothed else 2 * row + 2]))
            own, seen = row * self.d + np.arange(self.d), N_ROWS * self.d + cells
            S, miss = cov[np.ix_(seen, seen)], self.y[cells] - mean[seen]
            gain = np.linalg.solve(S, cov[np.ix_(seen, own)]).T
            rows.append(
                [*(mean[own] + gain @ miss), *np.sqrt(np.diag(cov[np.ix_(own, own)] - gain @ cov[np.ix_(seen, own)]))]
            )
        return -0.5 * (miss @ np.linalg.solve(S, miss) + np.linalg.slogdet(2 * np.pi * S)[1]), np.array(rows)

    def in_plain_units(self, result):
        assert result.mean.index.equals(self.data.index)
        table = np.hstack([result.mean / self.unit - self.origin, result.std / self.unit])
        return result.log_likelihood + np.sum(~np.isnan(self.y)) * np.log(self.unit), table


problems = st.builds(
    Problem,
    seed=st.integers(0, 10**6),
    d=st.integers(1, 3),
    gaps=st.tuples(*[st.sampled_from([1.0, 0.0, 0.25, 2.5])] * (N_ROWS - 1)),
    missing=st.frozensets(st.integers(0, 2 * N_ROWS - 1), max_size=6),
    singular=st.booleans(),
    unit=st.sampled_from([1.0, 1e-9, 1e9]),
    origin=st.sampled_from([0.0, 5e6]),
    dated=st.booleans(),
    lead=st.sampled_from([None, 0.5]),
    max_dt=st.sampled_from([None, 0.75]),
)
# So that however few are drawn, each feature meets each algorithm.
AWKWARD = Problem(0, 2, (2.5, 0.0, 0.25, 1.0), frozenset({0, 4, 5, 7}), False, 1e-9, 5e6, True, 0.5, None)
SINGULAR = Problem(1, 3, (0.0, 2.5, 1.0, 0.25), frozenset({3, 8, 9}), True, 1e9, 0.0, False, None, 0.75)


def row_by_row(kind, model, data, **options):
    live, rows = kind(model, **options), []
    for time, row in data.iterrows():
        live.update(row, time=time)
        rows.append((live.mean, live.std))
    mean, std = (pd.DataFrame(list(series)).set_axis(data.index) for series in zip(*rows, strict=True))
    return SimpleNamespace(mean=mean, std=std, log_likelihood=live.log_likelihood)


GAUSSIAN = {
    "kalman_filter": smc.kalman_filter,
    "kalman_smoother": smc.kalman_smoother,
    "live": functools.partial(row_by_row, smc.KalmanFilter),
} | {
    f"{name} {engine}": functools.partial(getattr(smc, name), engine=engine)
    for name in (f"{kind}_kalman_{job}" for kind in ("extended", "unscented") for job in ("filter", "smoother"))
    for engine in ("compiled", "numpy")
}
PARTICLE = {
    **{
        method: functools.partial(smc.particle_filter, method=method)
        for method in ("bootstrap", "guided", "auxiliary", "rao_blackwell")
    },
    "live": functools.partial(row_by_row, smc.ParticleFilter),
    "live guided": functools.partial(row_by_row, smc.ParticleFilter, method="guided"),
    "metropolis smoother": smc.particle_smoother,
    "guided smoother": functools.partial(smc.particle_smoother, filter="guided"),
    "exact smoother": functools.partial(smc.particle_smoother, method="exact", n_paths=200),
    "genealogy smoother": functools.partial(smc.particle_smoother, method="genealogy"),
    "fixed-lag smoother": functools.partial(smc.particle_smoother, method="fixed_lag", lag=N_ROWS),
}


@pytest.mark.parametrize("name", GAUSSIAN)
@given(problems)
@example(AWKWARD)
@example(SINGULAR)
@settings(max_examples=12)
def test_gaussian_routines(name, problem):
    found = problem.in_plain_units(GAUSSIAN[name](problem.model, problem.data))
    rounding = 1e-14 * problem.origin / (ROUGH if "extended" in name and "numpy" in name else 1)  # a difference's step
    for value, expected in zip(found, problem.exact("smoother" in name), strict=True):
        np.testing.assert_allclose(value, expected, rtol=0, atol=1e-10 + rounding)


def check_particles(name, engine, problem):
    options = {"n_particles": 1000, "ess_threshold": 0.8, "engine": engine}
    gaps = np.array(problem.gaps)  # between rows: no path is sampled back to t0
    if name == "exact smoother" and (gaps > (0 if problem.singular else problem.max_dt or np.inf)).any():
        with pytest.raises(smc.ModelError, match=r"needs a transition density.*(singular|several sub-steps)"):
            check_runs(name, problem, options)
    else:
        check_runs(name, problem, options)


def check_runs(name, problem, options):
    runs = [problem.in_plain_units(PARTICLE[name](problem.model, problem.data, rng=k, **options)) for k in range(12)]
    (total, table), rounding = problem.exact("smoother" in name), 1e-10 + 1e-14 * problem.origin
    assert_mean([np.exp(found - total) for found, _ in runs], 1.0, rounding)
    assert_mean([found for _, found in runs], table, rounding)


@pytest.mark.parametrize(
    "problem", [AWKWARD, pytest.param(SINGULAR, marks=pytest.mark.slow)], ids=["awkward", "singular"]
)
@pytest.mark.parametrize("name", PARTICLE)
def test_particle_routines(name, problem, engine):
    check_particles(name, engine, problem)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["compiled", "numpy"])
@pytest.mark.parametrize("name", PARTICLE)
@given(problems)
@settings(max_examples=8)
def test_particle_routines_at_random(name, engine, problem):
    check_particles(name, engine, problem)


@pytest.mark.parametrize("column", ["u", "variance"])
def test_the_suite_notices_an_ignored_covariate(column, monkeypatch):
    monkeypatch.setitem(
        PARTICLE, "", lambda model, data, **kw: smc.particle_filter(model, data.assign(**{column: 1.0}), **kw)
    )
    with pytest.raises(AssertionError):
        check_particles("", "compiled", AWKWARD)
