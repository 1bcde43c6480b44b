"""Large models keep their matrices whole, and multiply them by tiles. They must be as right as small ones."""

import copy
import dataclasses

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, stats

import smc
from smc.distributions import covariance
from smc.gaussian.linear_system import LinearSystem
from smc.ssm.model import specify
from smc.ssm.schedule import Schedule
from smc.tracing.graph import ancestry
from tests.builders import sensor, transition
from tests.oracles import condition_jointly


@dataclasses.dataclass
class Dense:
    """x' = dt^0.1 F x + u B + N(0, dt Q), and y = H x + N(0, R), with some cells missing."""

    d: int = 24
    k: int = 9
    n_rows: int = 7
    rank: int = 24
    is_even: bool = True

    def __post_init__(self):
        rng, d, k = np.random.default_rng(0), self.d, self.k
        self.F, self.H = rng.normal(size=(d, d)) / np.sqrt(2 * d), rng.normal(size=(k, d))
        self.G, self.B = rng.normal(size=(d, self.rank)), rng.normal(size=d)
        self.Q, self.R = self.G @ self.G.T, np.eye(k) + 0.3
        y = np.where(rng.random((self.n_rows, k)) < 0.2, np.nan, rng.normal(size=(self.n_rows, k)))
        times = np.cumsum(np.ones(self.n_rows) if self.is_even else rng.integers(1, 4, self.n_rows))
        self.data = pd.DataFrame(y, pd.Index(times, name="t")).add_prefix("y").assign(u=rng.normal(size=self.n_rows))
        self.columns = list(self.data)[:-1]

    def by_matrices(self, start=None):
        F, Q = (self.F, self.Q) if self.is_even else (lambda step: step.dt**0.1 * self.F, lambda step: step.dt * self.Q)
        return smc.StateSpaceModel(
            {"z": start or smc.Normal(np.zeros(self.d), 1.0)},
            smc.LinearGaussianTransition(F, Q, lambda step: step["u"] * self.B),
            smc.LinearGaussianObservation(self.H, self.R, columns=self.columns),
        )

    def by_hand(self):
        def sample(x, step, rng):
            noise = np.dot(rng.normal(size=(len(x), self.rank)), self.G.T) * np.sqrt(step.dt)
            return {"z": step.dt**0.1 * (self.F @ x.z.T).T + step["u"] * self.B + noise}

        def observe(x, step):
            return {
                tuple(self.columns): smc.MultivariateNormal(
                    (x.z + 1) @ np.eye(self.d) @ self.H.T - self.H.sum(1), self.R
                )
            }

        return smc.StateSpaceModel(
            {"z": smc.Normal(np.zeros(self.d), 1.0)}, transition(sample=sample), sensor(observe, self.columns)
        )

    def conditioned(self, n_seen):
        """Return the log-likelihood, and each row's means and standard deviations, from one joint Gaussian."""
        d, n = self.d, self.n_rows
        means, loadings = [np.zeros(d)], [np.eye(d, d + n * self.rank)]
        for t, dt in enumerate(np.diff(self.data.index), 1):
            means.append(dt**0.1 * self.F @ means[-1] + self.data.u.iloc[t] * self.B)
            loadings.append(dt**0.1 * self.F @ loadings[-1])
            loadings[-1][:, d + t * self.rank : d + (t + 1) * self.rank] = np.sqrt(dt) * self.G
        mean, P = np.concatenate(means), np.vstack(loadings) @ np.vstack(loadings).T
        y = self.data[self.columns].to_numpy().ravel()
        seen = ~np.isnan(y) & (np.arange(len(y)) < n_seen * self.k)
        H, R = linalg.block_diag(*[self.H] * n)[seen], linalg.block_diag(*[self.R] * n)[np.ix_(seen, seen)]
        S = H @ P @ H.T + R
        gain = linalg.solve(S, H @ P).T
        moments = mean + gain @ (y[seen] - H @ mean), np.sqrt(np.diag(P - gain @ H @ P))
        return stats.multivariate_normal(H @ mean, S).logpdf(y[seen]), *(part.reshape(n, d) for part in moments)


@pytest.mark.thorough
@pytest.mark.parametrize("way", ["by_matrices", "by_hand"])
@pytest.mark.parametrize("is_even", [True, False])
@pytest.mark.parametrize(
    ("d", "k", "rank"), [(24, 9, 24), (24, 1, 24), (24, 9, 3), (13, 30, 13), (33, 17, 33), (70, 8, 70)]
)
def test_against_one_joint_gaussian(way, is_even, d, k, rank):
    problem = Dense(d, k, rank=rank, is_even=is_even)
    model = getattr(problem, way)()
    log_likelihood, means, stds = problem.conditioned(problem.n_rows)
    smoothed, filtered = smc.kalman_smoother(model, problem.data), smc.kalman_filter(model, problem.data)
    assert (smoothed.log_likelihood, filtered.log_likelihood) == pytest.approx([log_likelihood] * 2, rel=1e-10)
    np.testing.assert_allclose([smoothed.mean, smoothed.std], [means, stds], atol=1e-8)
    _, means, stds = problem.conditioned(4)
    np.testing.assert_allclose([filtered.mean.iloc[3], filtered.std.iloc[3]], [means[3], stds[3]], atol=1e-8)


@pytest.mark.parametrize("way", ["by_matrices", "by_hand"])
@pytest.mark.parametrize("is_even", [True, False])
def test_the_graph_grows_with_the_states_and_not_with_their_square(way, is_even):
    problem = Dense(100, rank=100, is_even=is_even)
    system = LinearSystem(Schedule.on_data(specify(getattr(problem, way)()), problem.data, "linear"))
    assert max(len(ancestry(maps.trace.outputs)) for maps in system.maps) < 20 * 100


@pytest.mark.thorough
@pytest.mark.parametrize("case", ["plain", "known state", "vague start", "sharp sensor"])
def test_against_eighty_digits(case):
    """The last two cases have covariances whose Cholesky factors keep no digits, so they need the rotations."""
    problem = Dense(13, 9, n_rows=3, rank=13)
    F, H, Q, R, stds = problem.F, problem.H, problem.Q, problem.R, np.ones(13)
    if case == "known state":
        F[5], Q[5], Q[:, 5], stds[5] = 0.0, 0.0, 0.0, 0.0
    elif case == "vague start":
        stds *= 1e8
    elif case == "sharp sensor":
        Q, R = 1e-16 * Q, 1e-16 * R
    y = problem.data[problem.columns].to_numpy() * (1e-8 if case == "sharp sensor" else 1.0)
    model = smc.StateSpaceModel(
        {"z": smc.Normal(np.zeros(13), stds)},
        smc.LinearGaussianTransition(F, Q),
        smc.LinearGaussianObservation(H, R, columns=problem.columns),
    )
    log_likelihood, *moments = condition_jointly(np.zeros(13), np.diag(stds**2), [F] * 3, [Q] * 3, H, R, y)
    for routine, expected in zip([smc.kalman_filter, smc.kalman_smoother], moments, strict=True):
        result = routine(model, pd.DataFrame(y, columns=problem.columns))
        assert result.log_likelihood == pytest.approx(log_likelihood, abs=1e-6)
        for t, (mean, cov) in enumerate(expected):
            scale = np.sqrt(cov.diagonal())
            assert (np.abs(result.mean.iloc[t] - mean) <= 1e-6 * scale).all()
            assert (np.abs(result.cov[t] - cov) <= 1e-6 * np.outer(scale, scale)).all()


@pytest.mark.parametrize("smallest", [0.1, 1e-6, 0.0])
def test_a_constant_noise_becomes_a_triangle_only_if_it_is_well_conditioned(smallest):
    problem = Dense(40, rank=40)
    problem.G = stats.ortho_group.rvs(40, random_state=0) * np.append(np.ones(39), smallest)
    problem.Q = problem.G @ problem.G.T
    model = problem.by_matrices()
    system = LinearSystem(Schedule.on_data(specify(model), problem.data, "linear"))
    (noise_factor,) = (maps.matrices[0, 40:].T for maps in system.maps if maps.trace.part.moves)
    assert np.triu(noise_factor, 1).any() == (smallest < 0.1)
    result = smc.kalman_smoother(model, problem.data)
    np.testing.assert_allclose([result.mean, result.std], problem.conditioned(problem.n_rows)[1:], atol=1e-8)


def test_paths_have_the_smoothed_moments():
    problem, n_paths = Dense(), 20_000
    paths = smc.kalman_smoother(problem.by_matrices(), problem.data, n_paths=n_paths, rng=0).paths
    draws = np.stack([np.asarray(paths[f"z[{i}]"]) for i in range(problem.d)], axis=-1)
    _, means, stds = problem.conditioned(problem.n_rows)
    standardised = (draws.reshape(n_paths, *means.shape) - means) / stds
    assert np.abs(standardised.mean(axis=0)).max() < 5.2 / np.sqrt(n_paths)  # for the largest of 336 errors
    assert np.abs(standardised.std(axis=0) - 1).max() < 5.2 / np.sqrt(2 * n_paths)


@pytest.mark.parametrize(
    ("d", "varied", "is_rebuilt"), [(40, "B", False), (40, "F", False), (80, "F", True), (40, "Q", True)]
)
def test_a_likelihood_is_rebuilt_if_its_parameters_enter_a_large_matrix(d, varied, is_rebuilt):
    def scaled(scale):
        problem = Dense(d, rank=d)
        setattr(problem, varied, scale * getattr(problem, varied))
        return problem

    likelihood = smc.Likelihood(lambda scale: scaled(scale).by_matrices(), {"scale": 1.0}, scaled(1.0).data)
    assert likelihood.method == "kalman"
    assert ("large matrix" in str(likelihood.engine_reason)) == is_rebuilt
    problem = scaled(0.25)
    problem.G = problem.G * (0.5 if varied == "Q" else 1.0)
    assert likelihood([0.25]) == pytest.approx(problem.conditioned(problem.n_rows)[0], rel=1e-10)


@pytest.mark.parametrize("is_even", [True, False])
@pytest.mark.parametrize("d", [24, 33])
def test_live_equals_batch_and_so_does_a_copy(d, is_even):
    problem = Dense(d, rank=d, is_even=is_even)
    model, data = problem.by_matrices(smc.Diffuse(d)), problem.data
    live, batch = smc.KalmanFilter(model).update(data.iloc[:4]), smc.kalman_filter(model, data)
    for one in copy.deepcopy(live), live:
        assert one.update(data.iloc[4:]).log_likelihood == batch.log_likelihood
        assert np.array_equal(one.cov, batch.cov[-1])


@pytest.mark.parametrize("routine", [smc.kalman_filter, smc.kalman_smoother])
def test_a_vague_start_does_not_lose_its_digits_to_a_cholesky_factor(routine):
    problem = Dense(n_rows=12)
    exact = routine(problem.by_matrices(smc.Diffuse(24)), problem.data)
    vague = routine(problem.by_matrices(smc.Normal(np.zeros(24), 1e8)), problem.data)
    assert exact.log_likelihood == pytest.approx(vague.log_likelihood + 12 * np.log(2e16 * np.pi), abs=1e-5)
    rows = slice(None if routine is smc.kalman_smoother else 6, None)
    np.testing.assert_allclose(
        [exact.mean.iloc[rows], exact.std.iloc[rows]], [vague.mean.iloc[rows], vague.std.iloc[rows]], atol=1e-5
    )


@pytest.mark.parametrize("routine", [smc.kalman_filter, smc.kalman_smoother])
def test_a_steady_state_under_a_control_changes_no_bit(routine, monkeypatch, forget_steady_states):
    problem = Dense(n_rows=150)
    model, data = problem.by_matrices(smc.Diffuse(24)), problem.data.fillna(0.0)
    result = routine(model, data)
    assert routine is smc.kalman_smoother or np.array_equal(result.cov[-2], result.cov[-1])
    monkeypatch.setattr("smc.gaussian.recursion._WORK_PER_CHUNK", 1)
    assert routine(model, data).to_frame().equals(result.to_frame())
    forget_steady_states()
    assert routine(model, data).to_frame().equals(result.to_frame())


def test_a_total_that_a_large_matrix_conserves_is_known_exactly():
    rng, d = np.random.default_rng(0), 24
    flows = rng.integers(-8, 9, (d, d)) / 64
    flows[-1] = -flows[:-1].sum(axis=0)
    F = linalg.block_diag(np.eye(d) + flows, 0.0)
    F[-1, :-1] = 1.0
    Q = linalg.block_diag(flows @ flows.T, 0.0)
    gauges = smc.LinearGaussianObservation(
        [[1.0] * d + [0], [0.0] * d + [1]], np.zeros((2, 2)), columns=["sum", "copy"]
    )
    model = smc.StateSpaceModel({"z": smc.Normal(np.zeros(d + 1), 1)}, smc.LinearGaussianTransition(F, Q), gauges)
    data = pd.DataFrame({"sum": [1.0, np.nan, np.nan, np.nan], "copy": [np.nan, 1.0, 1.0, 1.0]})
    assert smc.kalman_filter(model, data).log_likelihoods[1:].tolist() == [0] * 3


def test_a_product_of_something_that_is_not_linear_is_refused():
    problem = Dense()
    model = problem.by_matrices()
    model.transition = transition(lambda x, step: {"z": smc.Normal(np.tanh(x.z) @ problem.F, 1.0)})
    with pytest.raises(smc.ModelError, match=r"state 'z\[0\]'.* applies tanh"):
        smc.kalman_filter(model, problem.data)


@pytest.mark.parametrize("rank", [0, 5, 20])
def test_a_large_covariance_has_the_factors_that_a_trace_would_give(rank):
    root = np.random.default_rng(0).normal(size=(20, rank)) * np.logspace(-3, 3, 20)[:, None]
    for quick, traced in zip(
        covariance.factorize(root @ root.T, "it"), covariance._eliminate(root @ root.T), strict=True
    ):
        np.testing.assert_allclose(quick, traced, rtol=1e-7, atol=1e-8)
