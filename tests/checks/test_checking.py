"""Checks of a model by its one-step predictions."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import smc
from tests.builders import custom, everything, frame, radar, sensor, walk


@pytest.mark.thorough
def test_the_exact_values():
    truth = pd.DataFrame({"x": [1.0, 1.0, 2.0]})
    checks = smc.check(walk(), [1, np.nan, 3], truth=truth)
    innovations, variances = np.array([1, np.nan, 2.5]), np.array([2, np.nan, 3.5])
    errors = np.array([-0.5, -0.5, 2 / 7])
    np.testing.assert_allclose(checks.pit.y, stats.norm.cdf(innovations / np.sqrt(variances)))
    np.testing.assert_allclose(checks.nis, innovations**2 / variances)
    np.testing.assert_allclose(checks.nees, errors**2 / [0.5, 1.5, 5 / 7])
    assert checks.rmse.x == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert checks.log_score == pytest.approx(-3.953689284 / 2)
    assert checks.coverage([0.5, 0.6, 0.9]).loc["y"].tolist() == [0, 0.5, 1]
    assert checks.surprising().index.tolist() == [2, 0]


def test_particles_give_what_kalman_gives(engine):
    model, data = everything()
    truth = smc.kalman_smoother(model, data).mean
    exact = smc.check(model, data, truth=truth)
    found = smc.check(model, data, truth=truth, method="bootstrap", n_particles=100_000, engine=engine, rng=0)
    assert "Kalman" in exact.method and exact.pit.isna().equals(data[["a", "b", "y"]].isna())
    np.testing.assert_allclose(found.pit, exact.pit, atol=4 * 0.5 / np.sqrt(10_000))  # the ESS stays above 10,000
    np.testing.assert_allclose(found.nis, exact.nis, rtol=0.1, atol=0.03)
    np.testing.assert_allclose(found.nees, exact.nees, rtol=0.1, atol=0.05)


def test_a_diffuse_start_predicts_nothing_until_it_is_known():
    checks = smc.check(walk(start=smc.Diffuse()), [5, 6, 6])
    np.testing.assert_allclose(checks.residuals.y[:2], [np.nan, 1 / np.sqrt(3)])


@pytest.mark.thorough
def test_counts_are_randomised_and_angles_wrap():
    readings = sensor(
        lambda x, step: {"y": smc.Poisson(np.exp(x.x)), "a": smc.VonMises(np.pi + x.x / 9, 20)}, ["y", "a"]
    )
    model = custom(lambda x, step: {"x": smc.Normal(0.9 * x.x, 0.4)}, readings, angles=["a"])
    checks = smc.check(model, model.simulate(1500, rng=0)[1], n_particles=2000, rng=0)
    assert checks.passed and all(stats.kstest(checks.pit[name], "uniform").pvalue > 0.001 for name in "ya")


@pytest.mark.slow
def test_a_true_model_seldom_fails():
    failures = sum(not smc.check(walk(), walk().simulate(60, rng=seed)[1]).passed for seed in range(150))
    assert failures <= stats.binom(150, 0.01).isf(0.001)


def tracker(time_unit="1s", columns=("east", "north")):
    start = {("x", "y", "vx", "vy"): smc.Normal(np.zeros(4), [5, 5, 1, 1])}
    gps = smc.models.Position([2.0, 6.0], columns=list(columns))
    return smc.StateSpaceModel(start, smc.models.ConstantVelocity(0.3), gps, time_unit=time_unit)


@pytest.mark.thorough
@pytest.mark.parametrize("method", ["kalman", "bootstrap"])
@pytest.mark.parametrize("wrong", [tracker("250ms"), tracker(columns=["north", "east"])], ids=["unit", "swapped"])
@pytest.mark.filterwarnings("ignore::smc.DegeneracyWarning")
def test_mistakes_show_although_the_ess_is_healthy(wrong, method):
    truth, data = tracker().simulate(pd.date_range("2024", periods=200, freq="s"), rng=0)
    assert smc.particle_filter(wrong, data, n_particles=5000, rng=0).ess.median() > 500
    right, mistaken = (smc.check(model, data, truth=truth, method=method, rng=0) for model in (tracker(), wrong))
    assert right.passed
    assert not mistaken.passed and mistaken.log_score < right.log_score and "time unit" in mistaken.reason


@pytest.mark.thorough
def test_nis_and_nees_average_one():
    runs = (tracker().simulate(pd.date_range("2024", periods=50, freq="s"), rng=seed) for seed in range(40))
    scores = pd.DataFrame([smc.check(tracker(), data, truth=truth).scores() for truth, data in runs])
    assert ((scores.mean() - 1).abs() < 4 * scores.sem())[["nis_ratio", "nees_ratio"]].all()


@pytest.mark.filterwarnings("ignore::smc.DegeneracyWarning")
def test_the_most_surprising_row_is_the_outlier():
    _, data = radar().simulate(60, rng=0)
    data.loc[40, "range"] += 150
    assert smc.check(radar(), data, rng=0).surprising(1)[["column"]].to_dict("index") == {40: {"column": "range"}}


@pytest.mark.parametrize("jump", [-20, 20])
@pytest.mark.filterwarnings("ignore::smc.DegeneracyWarning")
def test_particles_find_an_outlier_beyond_them_all(jump):
    for seed in range(5):
        data = walk().simulate(100, rng=seed)[1]
        data.iloc[-1] += jump
        checks = smc.check(walk(), data, method="bootstrap", rng=seed)
        assert not checks.passed and 4.5 < checks.residuals.y.iloc[-1] * np.sign(jump) < np.inf


@pytest.mark.thorough
@pytest.mark.parametrize("distribution", [smc.StudentT(2, 0, 1), smc.Poisson(0.03), smc.Uniform(0, 1)], ids=repr)
@pytest.mark.filterwarnings("ignore::smc.DegeneracyWarning")
def test_readings_beyond_few_particles_are_no_outliers(distribution):
    model = custom(observe=lambda x, step: {"y": distribution})
    residuals = smc.check(model, model.simulate(5000, rng=0)[1], n_particles=300, rng=1).residuals.y
    assert (residuals.abs() > stats.norm.isf(1e-4)).sum() <= stats.binom(5000, 2e-4).isf(0.001)


@pytest.mark.filterwarnings("ignore::smc.DegeneracyWarning")
def test_angles_are_ranked_around_their_prediction():
    vague, sharp = (custom(observe=lambda x, step, k=k: {"y": smc.VonMises(3.0, k)}, angles=["y"]) for k in (0.5, 100))
    assert smc.check(vague, vague.simulate(300, rng=0)[1], n_particles=2000, rng=0).passed
    data = sharp.simulate(100, rng=0)[1]
    data.loc[50, "y"] = 3.0 - np.pi
    checks = smc.check(sharp, data, rng=0)
    assert not checks.passed and checks.surprising(1).index[0] == 50


def test_a_sensor_with_no_distribution_has_only_a_score():
    model = custom(observe=sensor(log_likelihood=lambda y, x, step: smc.Normal(x.x, 1.0).logpdf(y["y"])))
    checks = smc.check(model, [1, 2, 3], rng=0)
    assert not checks.passed and not checks.problems and "No reading could be predicted" in repr(checks)
    assert checks.log_score == pytest.approx(-5.231597971 / 3, abs=0.03)


@pytest.mark.parametrize(
    ("truth", "message"), [(pd.DataFrame({"X": [1]}), "Did you mean 'X'"), (pd.DataFrame({"x": [1]}, [9]), "none of")]
)
def test_a_truth_that_does_not_match(truth, message):
    with pytest.raises(smc.DataError, match=message):
        smc.check(walk(), frame([1.0, 2.0]), truth=truth)


def nonlinear_walk(noise=1.0):
    return custom(
        lambda x, step: {"x": smc.Normal(x.x + 0.1 * np.sin(x.x), 1.0)}, lambda x, step: {"y": smc.Normal(x.x, noise)}
    )


@pytest.mark.thorough
@pytest.mark.parametrize("method", ["bootstrap", "guided", "auxiliary", "rao_blackwell", "extended", "unscented"])
def test_every_method_predicts_as_kalman_does(method):
    model, data = everything()
    exact, found = smc.check(model, data), smc.check(model, data, method=method, n_particles=40_000, rng=0)
    np.testing.assert_allclose(found.pit, exact.pit, atol=0.03)
    assert found.verdict == exact.verdict


def test_a_lost_filter_is_inconclusive_and_a_better_one_is_chosen():
    model = nonlinear_walk(noise=1e-3)
    data = model.simulate(60, rng=0)[1]
    with pytest.warns(smc.DegeneracyWarning):
        lost = smc.check(model, data, method="bootstrap", n_particles=1000, rng=0)
    assert (lost.verdict, lost.passed, lost.problems) == ("inconclusive", False, ())
    assert "its filter failed" in lost.reason and "the guided filter" in lost.reason
    chosen = smc.check(model, data, n_particles=1000, rng=0)
    assert (chosen.verdict, chosen.passed) == ("passed", True) and "Guided" in chosen.method


def test_a_wrong_model_fails_although_it_loses_its_filter():
    data = nonlinear_walk().simulate(60, rng=0)[1] * 40
    with pytest.warns(smc.DegeneracyWarning):
        assert smc.check(nonlinear_walk(), data, method="bootstrap", rng=0).verdict == "failed"


def test_nothing_to_test_is_inconclusive():
    assert smc.check(walk(), frame([np.nan, np.nan])).verdict == "inconclusive"


def test_a_shared_covariance_is_that_of_each_row():
    model = walk(R=0.01)
    truth, data = model.simulate(80, rng=0)
    data.loc[data.index % 4 > 0] = np.nan
    exact, found = (smc.check(model, data, truth=truth, method=name, rng=0) for name in ("kalman", "rao_blackwell"))
    np.testing.assert_allclose(found.pit, exact.pit, atol=0.03)
    np.testing.assert_allclose(found.nees, exact.nees, rtol=0.1)
