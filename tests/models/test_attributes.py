"""An attribute that is set after an object is made counts as if the constructor had been given it."""

import numpy as np
import pandas as pd
import pytest

import smc
from smc import models

pytestmark = pytest.mark.filterwarnings("ignore::smc.DegeneracyWarning")
PAIR = [smc.Normal(0, 1), smc.Normal(3, 2)]
COV = np.array([[4.0, 0.0], [1.0, 9.0]])
# A class, arguments for it, and other values for some of those.
DISTRIBUTIONS = [
    (smc.Normal, {"loc": 0, "scale": 1}, {"loc": 2.0, "scale": 3.0}),
    (smc.Uniform, {"low": 0, "high": 1}, {"low": -1.0, "high": 3.0}),
    (smc.TruncatedNormal, {"loc": 0, "scale": 1, "low": 0, "high": 3}, {"loc": 2, "scale": 3, "low": -1, "high": 2}),
    (smc.Gamma, {"shape": 2, "rate": 1}, {"rate": 3.0}),
    (smc.Gamma, {"shape": 2, "scale": 1}, {"scale": 3.0}),
    (smc.Categorical, {"probabilities": [0.5, 0.5]}, {"probabilities": [0.1, 0.2, 0.7]}),
    (smc.Mixture, {"components": PAIR, "weights": [1, 1]}, {"components": PAIR[::-1], "weights": [1, 9]}),
    (smc.MultivariateNormal, {"mean": [0, 0], "cov": np.eye(2)}, {"cov": COV @ COV.T}),
    (
        smc.MultivariateStudentT,
        {"df": 3, "loc": [0, 0], "scale_matrix": np.eye(2)},
        {"df": 8, "loc": [1, 2], "scale_matrix": COV @ COV.T},
    ),
    (smc.MultivariateNormal, {"mean": [0, 0], "factor": np.eye(2)}, {"factor": COV}),
]
WALKS = [models.RandomWalk(0.1), models.RandomWalk(2)]
PLACES = pd.DataFrame({"y": [1.0, 2.0], "x": [5.0, 7.0]})
OTHER_VIEW = {"at": [1, -1], "compass": True, "degrees": True, "df": 3, "axes": ["y", "x"]}
COMPONENTS = [
    (models.RandomWalk, {"sigma": 1}, {"sigma": [1, 3]}),
    (models.Combined, {"motions": WALKS[:1]}, {"motions": WALKS[1:], "max_dt": 0.5}),
    (models.Switching, {"motions": WALKS, "durations": [50, 1]}, {"durations": [1, 50], "motions": WALKS[::-1]}),
    (models.Switching, {"motions": WALKS, "rates": np.eye(2)}, {"rates": [[0, 2], [1, 0]]}),
    (models.Position, {"noise": 1}, {"noise": 2, "df": 3, "at": [1, 1]}),
    (models.Bearing, {"noise": 1}, {"noise": 2, "column": "other"} | OTHER_VIEW),
    (
        models.RangeBearing,
        {"range_noise": 1, "bearing_noise": 1},
        {"range_noise": 2, "bearing_noise": 2, "columns": ["x", "other"]} | OTHER_VIEW,
    ),
    (
        models.BeaconRange,
        {"beacons": {0: (0, 0), 1: (1, 1)}, "noise": 1},
        {"beacons": PLACES, "column": "other", "gain": 2, "noise": 2},
    ),
    (
        models.Clutter,
        {"sensor": models.Bearing(1), "detection": 0.9, "rate": 1, "volume": 10},
        {"sensor": models.Bearing(20, column="other", degrees=True), "detection": 0.5, "rate": 2},
    ),
]
DATA = pd.DataFrame(
    np.random.default_rng(0).normal(3, 1, (5, 5)), columns=["x", "y", "range", "bearing", "other"]
).assign(beacon=[0, 1, 0, 1, 1])


def each_change(cases):
    chosen = [(kind, given, name, value) for kind, given, others in cases for name, value in others.items()]
    return pytest.mark.parametrize(
        ("kind", "given", "name", "value"), chosen, ids=[f"{case[0].__name__}.{case[2]}" for case in chosen]
    )


def model_with(component):
    start = {("x", "y"): smc.Normal([3, 3], 1)} | ({"mode": 0} if isinstance(component, models.Switching) else {})
    if isinstance(component, smc.Transition):
        return smc.StateSpaceModel(start, component, models.Position(1))
    return smc.StateSpaceModel(start, models.RandomWalk(1), component)


def likelihood(model):
    return smc.log_likelihood(model, DATA, n_particles=200, rng=0)


@each_change(DISTRIBUTIONS)
def test_a_distribution(kind, given, name, value):
    edited, fresh = kind(**given), kind(**given | {name: value})
    before = edited.std
    setattr(edited, name, value)
    draws = fresh.sample(5, rng=0)
    np.testing.assert_allclose(edited.sample(5, rng=0), draws)
    np.testing.assert_allclose(edited.logpdf(draws), fresh.logpdf(draws))
    np.testing.assert_allclose(edited.std, fresh.std)
    assert np.any(edited.std != before) or name in ("loc", "components")


@pytest.mark.parametrize("name", ["cov", "factor"])
def test_a_covariance_that_is_edited_in_place(name):
    distribution = smc.MultivariateNormal([0, 0], **{name: np.eye(2)})
    cov = distribution.cov
    for variance in (9, 4):
        cov[0, 0] = variance
        fresh = smc.MultivariateNormal([0, 0], np.diag([variance, 1]))
        assert distribution.logpdf([1, 1]) == fresh.logpdf([1, 1])
        np.testing.assert_array_equal(distribution.sample(rng=0), fresh.sample(rng=0))


@each_change(COMPONENTS)
def test_a_component(kind, given, name, value):
    model = model_with(component := kind(**given))
    before = likelihood(model)
    setattr(component, name, value)
    assert likelihood(model) == pytest.approx(likelihood(model_with(kind(**given | {name: value})))) != before


def test_a_component_inside_another():
    def cluttered(**options):
        return model_with(models.Clutter(models.Bearing(1, **options), detection=0.9, rate=1, volume=10))

    model = cluttered()
    model.observation.sensor.degrees = True
    assert likelihood(model) == pytest.approx(likelihood(cluttered(degrees=True)))

    model = model_with(models.Combined([models.RandomWalk(1)]))
    model.transition.motions[0].max_dt = 0.5
    assert likelihood(model) == pytest.approx(
        likelihood(model_with(models.Combined([models.RandomWalk(1)], max_dt=0.5)))
    )


def test_a_stationary_start_follows_its_parameters():
    def series(coefficient):
        return models.structural([models.Autoregression([coefficient], 1.0)], 1.0)

    edited, volatility = series(0.5), models.stochastic_volatility(0, 0.5, 1)
    edited.transition.motions[0].coefficients[0] = volatility.transition.rho = 0.9
    assert likelihood(edited) == likelihood(series(0.9))
    assert likelihood(volatility) == likelihood(models.stochastic_volatility(0, 0.9, 1))
