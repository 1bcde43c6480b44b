"""A fit traces each ready-made part once, whichever of its arguments are parameters."""

import numpy as np
import pytest

import smc
from smc import models

Y = np.random.default_rng(0).normal(size=30)
PLANE = {("x", "y"): smc.Normal([5, 5], 1), ("vx", "vy"): smc.Normal([1, 1], 1)}


def series(*terms, **options):
    return models.structural(terms, 1.0, **options)


def tracked(motion, sensor=None, **more):
    return smc.StateSpaceModel(PLANE | more, motion, sensor or models.Position(1.0))


BUILDS = {
    "trend": lambda a: series(models.LocalLinearTrend(a, a)),
    "season": lambda a: series(models.Seasonal(4, 2, a), models.Seasonal(10 * a, 1, a, name="cycle", summed=True)),
    "arma": lambda a: series(models.Autoregression([a, -a / 2], a, moving_average=[a])),
    "velocity": lambda a: tracked(models.ConstantVelocity(a), models.Position(a, df=8 * a)),
    "acceleration": lambda a: tracked(models.ConstantAcceleration(a), ax=0.0, ay=0.0),
    "correlated": lambda a: tracked(models.CorrelatedRandomWalk(a, a), models.RangeBearing(a, a / 10)),
    "switching": lambda a: tracked(
        models.Switching([models.ConstantVelocity(a), models.ConstantVelocity(1.0)], [a, 5]),
        mode=smc.Categorical([0.5, 0.5]),
    ),
    "epidemic": lambda a: models.sir(a, a / 2, a, population=100, dispersion=a, t0=-1),
    "volatility": lambda a: models.stochastic_volatility(a, a, a),
    "reverting": lambda a: smc.StateSpaceModel(
        {"x": smc.Normal(0, 1)},
        models.OrnsteinUhlenbeck(a, a, axes=["x"]),
        smc.LinearGaussianObservation(1, a, columns=["y"]),
    ),
    "sde": lambda a: smc.StateSpaceModel(
        {("x", "v"): smc.Normal([0, 0], 1)},
        models.LinearSDE([[0, 1], [-a, -a]], [[0, 0], [0, a]]),
        smc.LinearGaussianObservation([1, 0], a, columns=["y"]),
    ),
}


@pytest.mark.thorough
@pytest.mark.parametrize("name", BUILDS)
def test_one_trace_gives_the_likelihood_of_the_plain_model(name):
    build = BUILDS[name]
    model = build(0.7)
    data = (
        Y
        if name in ("trend", "season", "arma")
        else model.simulate(np.cumsum(np.exp(Y)) if name == "sde" else 10, rng=0)[1]
    )
    likelihood = smc.Likelihood(build, {"a": 0.5}, data)
    assert likelihood.engine_reason is None
    if likelihood.method == "kalman":
        assert likelihood([0.7]) == pytest.approx(smc.kalman_filter(model, data).log_likelihood)
        slope = (likelihood([0.7 + 1e-6]) - likelihood([0.7 - 1e-6])) / 2e-6
        assert likelihood.value_and_gradient([0.7])[1].a == pytest.approx(slope, rel=1e-5)


@pytest.mark.parametrize(("period", "n_harmonics"), [(2, 1), (4, 2), (7, 3), (12.5, 1)])
def test_a_summed_season_is_the_sum_of_the_waves(period, n_harmonics):
    plain, summed = (
        smc.kalman_smoother(series(models.Seasonal(period, n_harmonics, 0.3, summed=flag)), Y) for flag in (False, True)
    )
    assert summed.log_likelihood == pytest.approx(plain.log_likelihood)
    np.testing.assert_allclose(summed.mean.season, plain.mean.iloc[:, :n_harmonics].sum(axis=1), atol=1e-9)
    np.testing.assert_allclose(summed.std.season**2, plain.cov[:, :n_harmonics, :n_harmonics].sum(axis=(1, 2)))


def test_an_autoregression_that_turns_diffuse_says_so():
    with pytest.warns(UserWarning, match="not stationary.*cannot be compared"):
        series(models.Autoregression([1.02], 1))
    assert np.isfinite(
        smc.kalman_filter(series(models.Autoregression([1.02], 1), initial={"ar": smc.Diffuse(1)}), Y).log_likelihood
    )


def test_the_states_that_the_data_cannot_tell_apart_are_named():
    terms = models.LocalLevel(0.1), models.Seasonal(4, 1), models.Seasonal(8, 2, name="long")
    with pytest.raises(smc.ModelError, match=r"of \['season\[0\]', 'season\[1\]', 'long\[1\]', 'long\[3\]'\]"):
        smc.kalman_filter(series(*terms), Y)
