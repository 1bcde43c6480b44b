"""One likelihood for several series, against the sum of each one's own."""

import numpy as np
import pandas as pd
import pytest

import smc
from smc import models
from tests.automatic.test_routines import Ageing
from tests.builders import custom, opaque, transition
from tests.inference.test_gradients import REGIMES, differences, regimes
from tests.oracles import assert_mean

RNG = np.random.default_rng(1)
TIMES = {"a": [0, 1, 3, 4], "b": [4, 4.5, 5, 7, 7, 9], "c": [-2, -1, 2]}
DATA = pd.concat(
    pd.DataFrame({"id": name, "y": RNG.normal(size=len(t)), "u": RNG.normal(size=len(t))}, pd.Index(t, float, name="t"))
    for name, t in TIMES.items()
).sort_index(kind="stable")
DATA.iloc[[4, 8], 1] = np.nan
EXAMPLE = {"mu": 0.3, "sigma": 0.8}


def drifting(mu, sigma, start=None, route=lambda x: x, **options):
    def move(x, step):
        return {"x": smc.Normal(route(x.x) + mu * step["u"] * step.dt, sigma * np.sqrt(step.dt))}

    initial = {"x": start or smc.Normal(mu, sigma)}
    return custom(transition(move, max_dt=1.5), lambda x, step: {"y": smc.Normal(x.x + mu, 1)}, initial, **options)


def summed(build, routine=smc.kalman_filter, **parameters):
    def own(name):
        return {key: value[name] if isinstance(value, dict) else value for key, value in parameters.items()}

    return sum(routine(build(**own(name)), rows).log_likelihood for name, rows in DATA.groupby("id"))


@pytest.mark.parametrize(
    "options",
    [{}, {"start": smc.Diffuse()}, {"t0": -3}, {"covariates": {"u": "hold"}}, {"covariates": {"u": "linear"}}],
)
def test_the_kalman_likelihood_and_its_gradient(options):
    def build(mu, sigma):
        return drifting(mu, sigma, **options)

    likelihood = smc.Likelihood(build, EXAMPLE, DATA, by="id")
    likelihood._differences = None
    value, gradient = likelihood.value_and_gradient(EXAMPLE)
    assert likelihood.engine_reason is None and value == pytest.approx(summed(build, **EXAMPLE))
    np.testing.assert_allclose(gradient, differences(lambda v: summed(build, mu=v[0], sigma=v[1]), [0.3, 0.8]), 1e-6)


@pytest.mark.parametrize("method", ["kalman", "extended", "unscented", "laplace", "imm"])
def test_a_parameter_for_each_series(method):
    values = {"mu": {"a": 0.1, "b": -0.5, "c": 2.0}, "sigma": 0.7}
    likelihood = smc.Likelihood(drifting, EXAMPLE, DATA, method, by="id", per_series=["mu"])
    assert likelihood.names == ["mu[c]", "mu[a]", "mu[b]", "sigma"]
    assert likelihood(values) == pytest.approx(summed(drifting, **values))
    flat = [2.0, 0.1, -0.5, 0.7]
    np.testing.assert_allclose(likelihood.value_and_gradient(values)[1], differences(likelihood, flat), 1e-5)


def test_finite_states():
    values = REGIMES | {"stay": {"a": 0.2, "b": 0.6, "c": 0.9}}

    def build(**parameters):
        model = regimes(**parameters)
        model.time_unit = "row"
        return model

    likelihood = smc.Likelihood(build, values, DATA, by="id")
    assert likelihood(values) == pytest.approx(summed(build, smc.hmm_filter, **values))
    flat = [0.9, 0.2, 0.6, 0.8, -1, 1, 1.5]
    np.testing.assert_allclose(likelihood.value_and_gradient(values)[1], differences(likelihood, flat), 1e-6)


@pytest.mark.thorough
@pytest.mark.parametrize("t0", [None, -3])
@pytest.mark.parametrize("method", ["bootstrap", "guided", "auxiliary", "rao_blackwell", "twisted"])
def test_the_particle_likelihoods_are_unbiased(method, t0):
    def build(mu, sigma):
        return drifting(mu, sigma, t0=t0)

    exact, options = summed(build, **EXAMPLE), {"method": method, "n_particles": 200, "by": "id"}
    likelihood = smc.Likelihood(build, EXAMPLE, DATA, **options)
    assert_mean(np.exp([likelihood(EXAMPLE, rng=seed) - exact for seed in range(200)]), 1, 1e-9)
    assert_mean(
        np.exp([smc.log_likelihood(build(**EXAMPLE), DATA, rng=k, **options) - exact for k in range(8)]), 1, 1e-9
    )


def test_the_discounted_score_with_a_parameter_for_each_series():
    options = {"by": "id", "per_series": ["mu"]}
    exact = smc.Likelihood(drifting, EXAMPLE, DATA, **options).value_and_gradient(EXAMPLE)[1]
    likelihood = smc.Likelihood(drifting, EXAMPLE, DATA, "bootstrap", alpha=1, n_particles=4000, **options)
    assert_mean([likelihood.value_and_gradient(EXAMPLE, rng=seed)[1] for seed in range(20)], exact.to_numpy())


def test_a_model_that_cannot_be_traced():
    def build(mu, sigma):
        return drifting(mu, sigma, route=opaque)

    likelihood = smc.Likelihood(build, EXAMPLE, DATA, by="id")
    assert_mean(np.exp([likelihood(EXAMPLE, rng=seed) - summed(drifting, **EXAMPLE) for seed in range(12)]), 1)
    with pytest.raises(smc.ModelError, match="per_series needs one trace"):
        smc.Likelihood(build, EXAMPLE, DATA, by="id", per_series=["mu"])


def test_a_series_that_leaves_its_start_open_is_named():
    data = pd.concat([DATA, pd.DataFrame({"id": "short", "y": [1.0], "u": 0.0}, [0.0]), DATA.assign(id=DATA.id + "2")])
    likelihood = smc.Likelihood(
        lambda s: models.structural([models.LocalLinearTrend(s, s)], 1), {"s": 1.0}, data, by="id"
    )
    with pytest.raises(smc.ModelError, match=r"never determine.*'short'"):
        likelihood([1.0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "ID"}, "Did you mean 'id'"),
        ({"per_series": ["mu"]}, "needs by="),
        ({"by": "id", "per_series": ["nu"]}, "Did you mean 'mu'"),
        ({"by": "id", "parameters": {"mu": {"a": 0, "b": 0}, "sigma": 1}}, r"no value for the series \['c'\]"),
        ({"by": "id", "data": DATA.iloc[::-1]}, "In the series 'b'"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        smc.Likelihood(**{"build": drifting, "parameters": EXAMPLE, "data": DATA} | options)


def test_a_component_that_keeps_state_cannot_carry_it_into_the_next_series():
    with pytest.raises(smc.ModelError, match="start afresh"):
        smc.log_likelihood(custom(Ageing(), time_unit="row"), DATA, by="id")


def test_check_with_a_diffuse_start():
    model = drifting(start=smc.Diffuse(), **EXAMPLE)
    apart = [smc.check(model, rows).residuals for _, rows in DATA.groupby("id", sort=False)]
    np.testing.assert_allclose(smc.check(model, DATA, by="id").residuals, pd.concat(apart))
