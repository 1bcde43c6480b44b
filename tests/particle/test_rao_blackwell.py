"""The Rao-Blackwellised filter, against Kalman, enumeration and quadrature."""

import numpy as np
import pytest
from scipy import optimize, stats

import smc
from tests.builders import constant_velocity, custom, everything, frame, opaque, radar, sensor, transition, walk
from tests.oracles import assert_filter_matches, assert_mean, many_log_likelihoods
from tests.switching import JUMPY, enumerated, switching
from tests.test_cases import EYE, FOR_ALL, FOR_KALMAN, SINGULAR, Y

LINEAR = {name: case[:2] for name, case in (FOR_ALL | FOR_KALMAN).items() if name != "exact sensor"}


def marginalised(model, data, **options):
    return smc.particle_filter(model, data, method="rao_blackwell", **{"rng": 0} | options)


@pytest.mark.parametrize("name", [*LINEAR, "everything"])
def test_with_every_state_linear_it_is_the_kalman_filter(name, engine):
    model, data = LINEAR.get(name) or everything()
    exact, result = smc.kalman_filter(model, data), marginalised(model, data, n_particles=3, engine=engine)
    # Where a reading is 1e8 times sharper than the state's spread or size, an update keeps only half the digits.
    tolerance = 1e-5 if name in ("map coordinates", "lost definiteness", "vague start") else 1e-8
    np.testing.assert_allclose(result.log_likelihoods, exact.log_likelihoods, atol=tolerance)
    for got, want in [
        (result.mean, exact.mean),
        (result.std, exact.std),
        (result.quantile(0.95), exact.quantile(0.95)),
    ]:
        assert np.all(np.abs(got - want) <= tolerance * exact.std)
    assert result.linear_states == tuple(exact.mean.columns)
    assert ("shared covariance" in result.method) == (engine == "compiled")


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("case", "named"),
    [
        (everything(), ["z[1]"]),
        (everything(), ["z"]),
        ((constant_velocity(SINGULAR, [[1, 0.8], [0.8, 1]]), Y), ["v"]),
        ((constant_velocity(SINGULAR, EYE), Y), ["p"]),
    ],
)
@pytest.mark.slow_where("compiled-case[01]")
def test_sampled_states_may_depend_on_linear_ones(case, named, engine):
    options = {"method": "rao_blackwell", "linear_states": named}
    assert_filter_matches(*case, engine, n_runs=10, **options)
    if engine == "compiled":
        assert_mean(np.exp(many_log_likelihoods(*case, 3000, **options) - smc.kalman_filter(*case).log_likelihood), 1)


@pytest.mark.thorough
@pytest.mark.parametrize("method", ["rao_blackwell", "guided", "auxiliary", "named"])
@pytest.mark.slow_where("compiled-(guided|auxiliary)")
def test_a_switching_model_matches_enumeration(method, engine):
    joint, modes, means, covariances = enumerated()
    modes, means, stds = modes[:, -1], means[:, -1], np.sqrt(covariances[:, -1, -1])
    weights, model, options = joint / joint.sum(), switching(), {"method": method, "engine": engine}
    if method == "named":
        model, options = switching(opaque), {"method": "rao_blackwell", "linear_states": ["x"]}
    runs = [smc.particle_filter(model, JUMPY, n_particles=5000, rng=seed, **options) for seed in range(12)]
    assert_mean([np.exp(run.log_likelihood) for run in runs], joint.sum())
    assert_mean([run.mean.iloc[-1] for run in runs], [weights @ modes, weights @ means])
    spread = np.sqrt(weights @ (stds**2 + (means - weights @ means) ** 2))
    assert_mean([run.std.x.iloc[-1] for run in runs], spread)
    low = optimize.brentq(lambda point: weights @ stats.norm.cdf(point, means, stds) - 0.05, -9, 9)
    assert_mean([run.quantile(0.05).x.iloc[-1] for run in runs], low)
    assert_mean([smc.weights.moments(run.particles.x, run.weights).std for run in runs], spread)
    if engine == "compiled" and method != "named":
        assert "shared" not in runs[0].method
        assert_mean(np.exp(many_log_likelihoods(model, JUMPY, 3000, method=method)), joint.sum())


def volatile(x, step, rng):
    h = rng.normal(0.9 * x.h, 0.4)
    return {"h": h, "x": rng.normal(x.x, np.exp(h / 2))}


def counted(x, step, rng):
    return {"h": 1.0 * rng.poisson(np.exp(opaque(x.x) / 2)), "x": x.x}


TWO = {"h": smc.Normal(0, 0.5), "x": smc.Normal(0, 1)}
FOUND = {
    "noise scaled by a new state": (custom(transition(sample=volatile), initial=TWO), ["x"]),
    "heavy-tailed move": (custom(lambda x, step: {"x": smc.StudentT(5, x.x, 1.0)}), ["x"]),
    "skewed start": (custom(initial={"x": smc.LogNormal(0, 0.5)}), ["x"]),
    "a product of states": (custom(lambda x, step: {"h": x.h, "x": smc.Normal(x.h * x.x, 1)}, initial=TWO), ["x"]),
    "velocities under a radar": (radar(), ["vx", "vy"]),
    "a sensor with two kinds of distribution": (
        custom(
            lambda x, step: {"h": smc.Normal(x.h + 0.3 * x.x, 0.5), "x": smc.Normal(x.x, 1)},
            sensor(lambda x, step: {"y": smc.Normal(x.x, np.exp(x.h / 4)), "n": smc.Laplace(x.h, 1)}, ["y", "n"]),
            TWO,
        ),
        ["x"],
    ),
}


@pytest.mark.thorough
@pytest.mark.parametrize("name", FOUND)
def test_it_finds_the_linear_states_and_agrees_with_the_bootstrap(name, engine):
    model, expected = FOUND[name]
    _, data = model.simulate(4, rng=0)
    assert list(marginalised(model, data, engine=engine).linear_states) == expected
    gaps = []
    for seed in range(10):
        plain = smc.particle_filter(model, data, n_particles=50_000, quantiles=(), rng=[1, seed])
        result = marginalised(model, data, n_particles=5000, quantiles=(), engine=engine, rng=seed)
        moments = [*(result.mean - plain.mean).iloc[-1], *(result.std - plain.std).iloc[-1]]
        gaps.append([np.expm1(result.log_likelihood - plain.log_likelihood), *moments])
    assert_mean(gaps, 0.0)


def test_named_states_of_an_untraceable_simulator():
    hidden = transition(sample=lambda x, step, rng: volatile(type("X", (), {"h": opaque(x.h), "x": x.x}), step, rng))
    runs = [
        [marginalised(custom(move, initial=TWO), Y, linear_states=["x"], rng=seed).log_likelihood for seed in range(12)]
        for move in (hidden, transition(sample=volatile))
    ]
    assert_mean(np.subtract(*runs), 0.0)


def test_a_shared_covariance_gives_the_same_numbers(monkeypatch):
    _, data = radar().simulate(frame(0, [0, 1, 2, 2, 3]).drop(columns="y"), rng=0)
    data.iloc[2, 0] = np.nan
    shared = marginalised(radar(), data)
    monkeypatch.setattr("smc.particle.rao_blackwell.are_shared", lambda *_: False)
    apart = marginalised(radar(), data)
    assert "shared" in shared.method and "shared" not in apart.method
    np.testing.assert_allclose(shared.to_frame(), apart.to_frame(), rtol=1e-9)
    np.testing.assert_allclose(shared.particles, apart.particles, rtol=1e-9)


@pytest.mark.parametrize(
    ("model", "named", "message"),
    [
        (custom(observe=lambda x, step: {"y": smc.Normal(0, np.exp(x.x))}), None, "No state.*'x'.*applies exp.*guided"),
        (custom(observe=lambda x, step: {"y": smc.Normal(x.x, x.x + 50)}), None, "No state"),
        (custom(observe=lambda x, step: {"y": smc.StudentT(3 + x.x**2, x.x, 1)}), ["x"], "Not all of linear_states"),
        (custom(observe=sensor(log_likelihood=lambda y, x, step: y.y * x.x)), None, "not Gaussian"),
        (custom(lambda x, step: {"x": smc.Normal(np.clip(x.x, -1e6, 1e6), 1)}), None, "applies maximum"),
        (custom(lambda x, step: {"x": smc.Normal(x.x * x.x, 1)}), None, "multiplies it"),
        (custom(lambda x, step: {"x": smc.Normal(opaque(x.x), 1)}), None, "Name them in linear_states"),
        (custom(lambda x, step: {"x": smc.Normal(np.sin(opaque(x.x)), 1)}), ["x"], "not linear-Gaussian in"),
        (custom(observe=lambda x, step: {"y": smc.Uniform(opaque(x.x) - 50, 50)}), ["x"], "not linear-Gaussian in"),
        (custom(observe=lambda x, step: {"y": smc.Normal(0, np.exp(opaque(x.x)))}), ["x"], "not linear-Gaussian in"),
        (custom(observe=lambda x, step: {"y": smc.Normal(np.minimum(opaque(x.x), 3), 1)}), ["x"], "not linear-G"),
        (
            custom(lambda x, s: {"x": x.x, "k": opaque(x.x) > 0}, initial={"x": TWO["x"], "k": False}),
            ["x"],
            "not linear-G",
        ),
        (custom(transition(sample=counted), initial=TWO), ["x"], "not linear-Gaussian in"),
        (walk(angles=["y"]), None, "No state"),
        (walk(), ["X"], "Did you mean 'x'"),
        (walk(angles=["x"]), ["x"], "must be sampled"),
        (walk(R=0), None, "without noise"),
    ],
)
def test_refusals(model, named, message):
    with pytest.raises(smc.ModelError, match=message):
        marginalised(model, Y, linear_states=named)


def test_options_of_other_methods_are_refused():
    with pytest.raises(ValueError, match="linear_states is for"):
        smc.particle_filter(walk(), Y, linear_states=["x"])
    with pytest.raises(ValueError, match="takes no proposal"):
        smc.particle_filter(walk(), Y, proposal=smc.Proposal())


def test_a_count_that_some_particles_cannot_give_stays_compiled():
    model = custom(
        lambda x, step: {"c": smc.Poisson(2), "x": smc.Normal(x.x, 1)},
        sensor(lambda x, step: {"k": smc.Binomial(x.c, 0.5), "y": smc.Normal(x.x, 1)}, ["k", "y"]),
        {"c": smc.Poisson(2), "x": smc.Normal(0, 1)},
    )
    result = smc.particle_filter(model, frame(Y, k=[1, 0, 2]), method="rao_blackwell", engine="compiled", rng=0)
    exact = smc.kalman_filter(walk(), Y).log_likelihood + stats.poisson.logpmf([1, 0, 2], 1).sum()
    assert abs(result.log_likelihood - exact) < 4 * result.log_likelihood_se
