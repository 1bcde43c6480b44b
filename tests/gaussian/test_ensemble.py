"""The ensemble Kalman filter, against the Gaussian step, the Kalman filter and Lorenz 96."""

import warnings

import numpy as np
import pandas as pd
import pytest

import smc
from smc.gaussian import batch
from tests.builders import Listed, custom, everything, sensor, transition, walk
from tests.oracles import assert_mean


@pytest.mark.parametrize("inflation", [1.0, 1.3])
@pytest.mark.parametrize("readings", [[1.0, -2.0, 0.5], [np.nan, -2.0, np.nan]])
def test_its_analysis_is_the_gaussian_step(readings, inflation, engine):
    members = np.random.default_rng(0).normal(size=(2, 7))
    H, root = np.array([[1, 0.5], [0, 2], [-1, 1]]), np.array([[1, 0, 0], [0.6, 0.5, 0], [0, 0, 2]])

    def read(x, step):
        means = np.column_stack([x.p, x.q]) @ H.T
        return {("a", "b"): smc.MultivariateNormal(means[:, :2], factor=root[:2, :2]), "c": smc.Normal(means[:, 2], 2)}

    model = custom(lambda x, s: {**x}, sensor(read, "abc"), {"p": Listed(*members[0]), "q": Listed(*members[1])})
    result = smc.ensemble_kalman_filter(model, [readings], n_members=7, inflation=inflation, engine=engine)
    prior = batch.Gaussians(members.mean(axis=1)[None], inflation * np.linalg.cholesky(np.cov(members))[None])
    posterior, innovations = batch.update(prior, batch.AffineMaps(np.zeros((1, 3)), H[None], root[None]), readings)
    assert result.engine == engine
    assert result.log_likelihood == pytest.approx(innovations.log_likelihoods[0])
    for mean, cov in (result.mean.iloc[0], result.cov[0]), (result.members.mean(), result.members.cov()):
        np.testing.assert_allclose(mean, posterior.means[0])
        np.testing.assert_allclose(cov, posterior.covariances[0])


def test_it_converges_to_the_kalman_filter():
    model, data = everything()
    exact, errors = smc.kalman_filter(model, data), []
    for n_members in 100, 10_000:
        runs = [smc.ensemble_kalman_filter(model, data, n_members=n_members, rng=seed) for seed in range(16)]
        errors.append(np.sqrt(np.nanmean([((run.mean - exact.mean) / exact.std) ** 2 for run in runs])))
    assert 6 < errors[0] / errors[1] < 16
    assert_mean([run.mean for run in runs], exact.mean.to_numpy())
    assert_mean([run.cov for run in runs], exact.cov)
    assert_mean([run.log_likelihood for run in runs], exact.log_likelihood)


def test_it_tracks_lorenz_96_to_below_the_noise():
    model = smc.models.lorenz96()
    truth, data = model.simulate(0.05 * np.arange(400), rng=0)
    result = smc.ensemble_kalman_filter(model, data, inflation=1.03, rng=1)
    error = np.sqrt(((result.mean - truth) ** 2).mean(axis=None))
    assert result.engine == "compiled" and result.reliable
    assert error < 1 and 0.8 < error / np.sqrt((result.std**2).mean(axis=None)) < 1.25


def test_a_small_ensemble_warns_that_it_has_lost_the_states_and_inflation_saves_it():
    model = smc.models.lorenz96(sigma=0.01, every=1)
    truth, data = model.simulate(0.05 * np.arange(400), rng=0)
    with pytest.warns(smc.DegeneracyWarning, match="lost the states by row"):
        lost = smc.ensemble_kalman_filter(model, data, n_members=10, rng=1)
    assert not lost.reliable and "Not reliable" in repr(lost) and not smc.forecast(model, lost, 1).states.reliable
    saved = smc.ensemble_kalman_filter(model, data, n_members=40, inflation=1.05, rng=1)
    assert np.sqrt(((saved.mean - truth) ** 2).mean(axis=None)) < 0.5


@pytest.mark.parametrize("bearing", [2.4, -3.0])
@pytest.mark.parametrize("correlation", [None, 0.6])
def test_a_reading_of_an_angle_that_is_far_from_some_members(bearing, correlation, engine):
    def read(x, step):
        if correlation is None:
            return {"b": smc.Normal(x.h, 0.2), "y": smc.Normal(x.x, 0.2)}
        return {("b", "y"): smc.MultivariateNormal([x.h, x.x], 0.04 * np.array([[1, correlation], [correlation, 1]]))}

    start = {"x": smc.Normal(0, 1), "h": smc.Normal(0, 0.6)}
    model = custom(lambda x, step: {**x}, sensor(read, ["y", "b"]), start, angles=["h", "b"])
    data = pd.DataFrame({"y": [0.5, np.nan], "b": [bearing, bearing]})
    with warnings.catch_warnings(action="ignore"):  # The other way round has some weight too.
        exact = smc.kalman_filter(model, data)
    runs = [smc.ensemble_kalman_filter(model, data, n_members=5000, engine=engine, rng=seed) for seed in range(8)]
    assert_mean([[*run.mean.iloc[-1], *run.std.iloc[-1]] for run in runs], [*exact.mean.iloc[-1], *exact.std.iloc[-1]])
    assert_mean([run.log_likelihood for run in runs], exact.log_likelihood)


def test_a_comparison_does_not_take_it_for_exact():
    results = {
        "ensemble": smc.ensemble_kalman_filter(walk(), [1.0, 2.0], rng=0),
        "Kalman": smc.kalman_filter(walk(), [1.0, 2.0]),
    }
    assert smc.compare(results).verdict == "inconclusive"


def test_an_empty_row_is_not_inflated():
    model = custom(lambda x, step: {"x": x.x})
    result = smc.ensemble_kalman_filter(model, [np.nan] * 3, inflation=2.0, rng=0)
    np.testing.assert_allclose(result.std.x, result.std.x[0])


def test_counts_take_the_mean_variance_of_the_members():
    model = custom(observe=lambda x, step: {"y": smc.Poisson(x.x)}, initial={"x": Listed(80.0, 100.0, 120.0)})
    result = smc.ensemble_kalman_filter(model, [150], n_members=3)
    assert result.mean.x[0] == pytest.approx(100 + 50 * 400 / (500 + 1 / (2 * np.pi)))


def test_one_seed_gives_one_answer_for_each_track():
    data = pd.DataFrame({"y": [1.0, 2, 3, 4], "track": [0, 0, 1, 1]})
    first, second = (smc.ensemble_kalman_filter(walk(), data, by="track", rng=3)[1].to_frame() for _ in range(2))
    pd.testing.assert_frame_equal(first, second)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (custom(lambda x, s: {**x}, initial={"x": 0.0, "n": smc.Bernoulli(0.5)}), {}, "'n' is a whole number"),
        (custom(observe=sensor(log_likelihood=lambda y, x, step: -(x.x**2))), {}, "only log_likelihood"),
        (custom(initial={"x": smc.Diffuse()}), {}, "'x'"),
        (custom(transition(sample=lambda x, step, rng: {"x": 1e100 * x.x})), {}, "'x'"),
        (walk(R=0), {}, "without noise"),
        (walk(), {"n_members": 1}, "at least 2"),
        (walk(), {"inflation": 0.05}, "at least 1, such as 1.05"),
    ],
)
def test_refusals(model, options, message):
    with pytest.raises(ValueError, match=message):
        smc.ensemble_kalman_filter(model, [0.0, np.nan, np.nan, 1.0], **options)
