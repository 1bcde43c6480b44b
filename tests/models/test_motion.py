"""Ready-made motions are their differential equations, at any gap."""

import mpmath
import numpy as np
import pandas as pd
import pytest
from scipy import integrate, linalg, stats

import smc
from smc import models
from tests.builders import frame, sensor, transition
from tests.oracles import assert_mean

GAPS = [1e-12, 1e-4, 0.3, 0.36, 7.0, 1e6]
CHAIN = np.eye(4, k=1)


def turning(rate):
    return [[0, 0, 1, 0], [0, 0, 0, 1], [0, 0, 0, -rate], [0, 0, rate, 0]]


# Each motion, its states, and the A and B of its equation.
MOTIONS = {
    "walk": (models.RandomWalk([2, 3]), ["x", "y"], np.zeros((2, 2)), np.diag([2, 3])),
    "velocity": (models.ConstantVelocity([2, 3]), ["x", "y", "vx", "vy"], turning(0), [[0, 0], [0, 0], [2, 0], [0, 3]]),
    "acceleration": (models.ConstantAcceleration(2, axes="z"), ["z", "vz", "az"], CHAIN[1:, 1:], [[0], [0], [2]]),
    "pulled": (models.OrnsteinUhlenbeck(2, 0.7, axes="x"), ["x"], [[-0.7]], [[2]]),
    "not pulled": (models.OrnsteinUhlenbeck(2, 0, axes="x"), ["x"], [[0]], [[2]]),
    "correlated": (models.CorrelatedRandomWalk(2, 0.7, axes="x"), ["x", "vx"], [[0, 1], [0, -0.7]], [[0], [2]]),
    "undamped": (models.CorrelatedRandomWalk(2, 0, axes="x"), ["x", "vx"], CHAIN[2:, 2:], [[0], [2]]),
    "trend": (models.LocalLinearTrend(2, 3), ["level", "slope"], CHAIN[2:, 2:], np.diag([2, 3])),
    "spring": (models.LinearSDE([[0, 1], [-4, -0.2]], [[0], [0.5]]), ["a", "b"], [[0, 1], [-4, -0.2]], [[0], [0.5]]),
    "four integrals": (models.LinearSDE(CHAIN, np.eye(4)[:, 3:]), list("abcd"), CHAIN, np.eye(4)[:, 3:]),
}
for rate in (0.0, 1e-9, 0.7, -3.0):
    MOTIONS[f"turn {rate}"] = (
        models.CoordinatedTurn(2, 0),
        ["x", "y", "vx", "vy"],
        turning(rate),
        2 * np.eye(4)[:, 2:],
    )


def exact_distribution(A, B, dt):
    """In 60 digits: Van Loan's exponential over a short gap, doubled."""
    with mpmath.workdps(60):
        A, B, d = np.array(A, float), np.array(B, float), len(A)
        whole = mpmath.expm(mpmath.matrix(np.block([[A, B @ B.T], [0 * A, -A.T]]).tolist()) * dt / 2**30)
        transition = whole[:d, :d]
        cov = whole[:d, d:] * transition.T
        for _ in range(30):
            transition, cov = transition * transition, cov + transition * cov * transition.T
        return np.array(transition.tolist(), float), np.array(cov.tolist(), float)


def one_move(motion, start, dt, routine=smc.extended_kalman_filter, **options):
    first = next(iter(start))
    model = smc.StateSpaceModel(start, motion, sensor(lambda x, step: {"obs": smc.Normal(x[first], 1)}, ["obs"]), t0=0)
    return routine(model, pd.DataFrame({"obs": [np.nan]}, index=[dt]), **options)


@pytest.mark.thorough
@pytest.mark.parametrize("dt", GAPS)
@pytest.mark.parametrize("name", MOTIONS)
def test_the_distribution_of_one_gap(name, dt):
    motion, states, A, B = MOTIONS[name]
    start, d = dict(zip(states, [3.0, -1.0, 2.0, 0.5], strict=False)), len(states)
    result = one_move(motion, start | ({"turn_rate": float(A[3][2])} if "turn" in name else {}), dt, engine="compiled")
    transition, cov = exact_distribution(A, B, dt)
    scale = np.sqrt(np.diag(cov))
    np.testing.assert_allclose(result.mean.iloc[0, :d], transition @ list(start.values()), rtol=1e-8, atol=1e-12)
    np.testing.assert_allclose(result.cov[0, :d, :d] / np.outer(scale, scale), cov / np.outer(scale, scale), atol=1e-8)


def test_offsets():
    pulled = one_move(models.OrnsteinUhlenbeck(1, 0.5, 5e6, axes="x"), {"x": 5e6 + 4}, 2.0, smc.kalman_filter)
    pushed = one_move(models.LinearSDE(-0.5, 1, lambda step: 2.5e6), {"x": 5e6 + 4}, 2.0, smc.kalman_filter)
    assert [pulled.mean.x[2] - 5e6, pushed.mean.x[2] - 5e6] == pytest.approx([4 / np.e] * 2)


def test_odometry_follows_an_arc():
    quarter = frame([np.nan] * 2, distance=[np.nan, np.pi], turn=[np.nan, np.pi / 2]).rename(columns={"y": "obs"})
    start = {"x": 0.0, "y": 0.0, "heading": 3 * np.pi / 2}
    model = smc.StateSpaceModel(start, models.Odometry(0.1, 0.2), models.Position(1, columns=["obs"]))
    result = smc.extended_kalman_filter(model, quarter, engine="compiled")
    np.testing.assert_allclose(result.mean.iloc[1], [2, -2, 0], atol=1e-12)
    np.testing.assert_allclose(result.std.iloc[1], [0.1, 0.1, 0.2])


def test_a_nonlinear_equation():
    def drift(x, step):
        return {"angle": x.spin, "spin": -9.8 * np.sin(x.angle)}

    still = one_move(models.NonlinearSDE(drift, {}, max_dt=0.005), {"angle": 2.0, "spin": 0.0}, 3.0, engine="compiled")
    exact = integrate.solve_ivp(lambda t, z: [z[1], -9.8 * np.sin(z[0])], (0, 3), [2, 0], rtol=1e-11, atol=1e-11)
    np.testing.assert_allclose(still.mean.iloc[0], exact.y[:, -1], atol=1e-6)
    growing = models.NonlinearSDE(lambda x, step: {"x": 0.1 * x.x}, lambda x, step: {"x": 0.2 * x.x}, max_dt=0.01)
    draws = one_move(
        growing, {"x": 1.0}, 1.0, smc.particle_filter, n_particles=20_000, engine="compiled", rng=0
    ).particles.x
    assert_mean(np.column_stack([draws, draws**2]), np.exp([0.1, 0.24]), slack=1e-4)


@pytest.mark.parametrize("dt", [1e-9, 2.0, 1e12])
def test_modes_follow_their_chain(dt):
    motion = models.Switching([models.RandomWalk(1, axes="x"), models.RandomWalk(10, axes="x")], [4, 1])
    options = {"n_particles": 20_000, "engine": "compiled", "rng": 0}
    draws = one_move(motion, {"x": 0.0, "mode": 1}, dt, smc.particle_filter, **options).particles
    assert_mean(draws["mode"], linalg.expm(min(dt, 100) * np.array([[-0.25, 0.25], [1, -1]]))[1, 1], slack=1e-8)
    assert_mean(draws.x**2 / dt, 100)


def test_switching_between_straight_and_turning_runs_under_every_method():
    motion = models.Switching([models.ConstantVelocity(0.3), models.CoordinatedTurn(0.3, 0.02)], 5)
    start = {("x", "y", "vx", "vy"): smc.Normal([0, 0, 5, 0], 1), "turn_rate": smc.Normal(0, 0.1), "mode": 0}
    model = smc.StateSpaceModel(start, motion, models.Position(1.0))
    _, data = model.simulate(8, rng=0)
    options = {"n_particles": 20_000, "engine": "compiled", "rng": 0}
    results = [smc.particle_filter(model, data, method=m, **options) for m in ("rao_blackwell", "bootstrap", "guided")]
    assert results[0].linear_states == ("x", "y", "vx", "vy")
    for other in [*results[1:], smc.particle_smoother(model, data, **options)]:
        assert np.abs((other.mean - results[0].mean) / results[0].std).iloc[-1].max() < 0.2


def test_a_factor_gives_the_distribution_of_its_covariance():
    factor, points = np.array([[2.0, 0, 0], [1, -0.5, 0], [0.3, 4, 1]]), np.random.default_rng(0).normal(size=(5, 3))
    distributions = (
        smc.MultivariateNormal([1, 2, 3], factor=factor),
        smc.MultivariateNormal([1, 2, 3], factor @ factor.T),
    )
    np.testing.assert_allclose(*(distribution.logpdf(points) for distribution in distributions))
    np.testing.assert_allclose(*(distribution.std for distribution in distributions))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: models.ConstantVelocity(-1), "sigma of ConstantVelocity"),
        (lambda: models.ConstantVelocity([1, 2, 3]), "a list of 2"),
        (lambda: models.RandomWalk(1, axes=["x", "x"]), "different names"),
        (lambda: models.CoordinatedTurn(1, 1, axes=["x", "y", "z"]), "must list 2"),
        (lambda: models.LinearSDE(np.eye(2), [1, 1]), "shape"),
        (lambda: models.Switching([models.RandomWalk(1)] * 2, [1, 0]), "positive durations"),
        (lambda: models.Combined([smc.Transition()]), "define distribution"),
        (lambda: models.Switching([models.Odometry(1, 1)] * 2, 5, max_dt=0.5), "Odometry cannot be cut in two"),
        (
            lambda: one_move(
                models.Switching([models.Switching([models.RandomWalk(1, axes="x")] * 2, 1)] * 2, 1),
                {"x": 0, "mode": 0},
                1,
                smc.particle_filter,
            ),
            "moved by Switching itself",
        ),
        (lambda: one_move(models.Combined([models.RandomWalk(1, axes="x")] * 2), {"x": 0}, 1), "Two of the motions"),
        (lambda: one_move(models.ConstantVelocity(1, axes="x"), {"x": 0, "v": 0}, 1), "no state 'vx'"),
        (lambda: smc.MultivariateNormal([0, 0], factor=[[1, 1], [0, 1]]), "above the diagonal"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(smc.ModelError, match=message):
        make()


@pytest.mark.parametrize("unit", [1.0, 1e14])
def test_a_linear_sde_does_not_depend_on_the_units_of_its_states(unit):
    spring = models.LinearSDE([[-0.1, unit], [-1 / unit, -0.1]], [[1, 0], [0, 1 / unit]])
    moved = one_move(spring, {"a": 1.0, "b": 0.0}, 3.0, smc.kalman_filter)
    exact = [np.exp(-0.3) * np.cos(3), np.sqrt(-np.expm1(-0.6) / 0.2)]
    assert [moved.mean.a[3], moved.std.a[3]] == pytest.approx(exact, rel=1e-12)


START = {"x": 1.0, "vx": 2.0, "ax": 4.0}


@pytest.mark.parametrize("mode", [0, 1])
def test_motions_with_different_states_each_move_their_own(mode, engine):
    motions = [models.ConstantVelocity(0.5, axes="x"), models.ConstantAcceleration(2.0, axes="x")]
    options = {"n_particles": 20_000, "engine": engine, "rng": 0}
    draws = one_move(
        models.Switching(motions, 5), START | {"mode": mode}, 1.5, smc.particle_filter, **options
    ).particles
    own = list(START)[: 2 + mode]
    exact = one_move(motions[mode], {name: START[name] for name in own}, 1.5, smc.kalman_filter)
    offsets = (draws[own] - exact.mean.iloc[-1]).to_numpy()
    assert_mean(offsets, 0.0)
    assert_mean(offsets[:, :, None] * offsets[:, None], exact.cov[-1])
    assert (draws.ax == 4.0).all() == (mode == 0)


@pytest.mark.parametrize("has_acceleration", [False, True])
def test_a_turn_rate_holds_still_only_where_the_states_are_grouped_unlike(has_acceleration):
    motions = [models.ConstantVelocity(1), models.CoordinatedTurn(1, 1)]
    start = dict.fromkeys(["x", "y", "vx", "vy", "turn_rate"], 0.5) | {"mode": 0}
    if has_acceleration:
        motions, start = [*motions, models.ConstantAcceleration(1)], start | {"ax": 0.5, "ay": 0.5}
    draws = one_move(models.Switching(motions, 5), start, 1.0, smc.particle_filter, rng=0).particles
    assert (draws.turn_rate == 0.5).all() == has_acceleration


def test_regrouped_motions_keep_their_distributions_and_types(engine):
    first = transition(lambda x, step: {"z": smc.StudentT(5, x.z, step.dt), "w": x.w + step.dt, "n": x.n + 1})
    second = transition(lambda x, step: {("w", "z"): smc.MultivariateNormal([-x.w, *x.z.T], step.dt * np.eye(3))})
    start = {"z": np.array([1.0, 2.0]), "w": 3.0, "n": 0, "mode": 0}
    options = {"n_particles": 20_000, "engine": engine, "rng": 0}
    draws, others = (
        one_move(
            models.Switching([first, second], 5), start | {"mode": mode}, 1.0, smc.particle_filter, **options
        ).particles
        for mode in (0, 1)
    )
    assert (draws.w == 4).all() and (draws.n == 1).all() and (others.n == 0).all() and draws.n.dtype == int
    assert stats.kstest(draws["z[1]"] - 2, stats.t(5).cdf).pvalue > 1e-4
    assert_mean(others[["z[0]", "z[1]", "w"]], [1, 2, -3])


def test_regrouped_motions_have_a_density_if_no_state_holds_still():
    apart = transition(lambda x, step: {"y": smc.Normal(x.y, 2 * step.dt), "x": smc.Normal(x.x, step.dt)})
    start = {("x", "y"): smc.Normal([0, 0], 1), "mode": smc.Bernoulli(0.5)}
    joint, regrouped = (
        smc.StateSpaceModel(start, models.Switching([models.RandomWalk(3), other], 2), models.Position(2.0))
        for other in (models.RandomWalk([1, 2]), apart)
    )
    data = joint.simulate(5, rng=0)[1]
    runs = [[smc.particle_smoother(model, data, rng=seed) for seed in range(12)] for model in (joint, regrouped)]
    assert "backward sampling" in runs[1][0].method
    assert_mean([first.mean - second.mean for first, second in zip(*runs, strict=True)], 0.0)


def test_constant_velocity_and_acceleration_run_under_every_method():
    motion = models.Switching([models.ConstantVelocity(0.3, axes="x"), models.ConstantAcceleration(0.3, axes="x")], 5)
    start = {("x", "vx", "ax"): smc.Normal([0, 5, 0], [1, 1, 0.3]), "mode": 0}
    model = smc.StateSpaceModel(start, motion, models.Position(1.0, columns="x"))
    data = model.simulate(8, rng=0)[1]
    options = {"n_particles": 20_000, "engine": "compiled", "rng": 0}
    results = [smc.particle_filter(model, data, method=m, **options) for m in ("rao_blackwell", "bootstrap", "guided")]
    results += [smc.particle_smoother(model, data, filter=m, **options) for m in ("rao_blackwell", "bootstrap")]
    assert results[0].linear_states == ("x", "vx", "ax")
    for other in [*results[1:], smc.imm_filter(model, data)]:
        assert np.abs((other.mean - results[0].mean) / results[0].std).iloc[-1].max() < 0.2


def test_a_motion_of_a_vector_that_ignores_it_may_come_first():
    reset = transition(lambda x, step: {"z": smc.Normal([10.0, 20.0], step.dt)})
    walk = transition(lambda x, step: {"z": smc.Normal(x.z, step.dt)})
    start = {"z": np.zeros(2), "mode": 0}
    assert_mean(
        one_move(models.Switching([reset, walk], 5), start, 1.0, smc.particle_filter, rng=0).particles.iloc[:, :2],
        [10, 20],
    )
