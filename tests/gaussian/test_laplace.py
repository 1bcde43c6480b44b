"""The most probable path, against a general optimiser and a dense Hessian."""

import pickle

import numpy as np
import pytest
from scipy import optimize, stats

import smc
from tests.builders import custom, frame, opaque, sensor, transition, walk

COUNTS = np.array([3, 0, np.nan, 12, 40, 7.0])


def counts(sigma=0.5):
    return custom(
        lambda x, step: {"x": smc.Normal(0.8 * x.x, sigma)}, lambda x, step: {"y": smc.Poisson(np.exp(1 + x.x))}
    )


def dense_laplace(sigma):
    """The mode, the standard deviations and the log-likelihood, from the joint density of all the states."""
    seen, n = ~np.isnan(COUNTS), len(COUNTS)
    whitener = (np.eye(n) - 0.8 * np.eye(n, k=-1)) / np.r_[1, [sigma] * (n - 1)][:, None]
    precision, x = whitener.T @ whitener, np.zeros(n)
    for _ in range(200):
        hessian = precision + np.diag(seen * np.exp(1 + x))
        x += np.linalg.solve(hessian, np.nan_to_num(COUNTS - np.exp(1 + x)) - precision @ x) / 2
    joint = stats.poisson.logpmf(COUNTS, np.exp(1 + x))[seen].sum() - x @ precision @ x / 2
    log_likelihood = joint + (np.linalg.slogdet(precision)[1] - np.linalg.slogdet(hessian)[1]) / 2
    return x, np.sqrt(np.diag(np.linalg.inv(hessian))), log_likelihood


def test_counts_give_the_textbook_approximation():
    result, (mode, std, log_likelihood) = smc.laplace_smoother(counts(), frame(COUNTS)), dense_laplace(0.5)
    np.testing.assert_allclose([result.mean.x, result.std.x, result.cov[:, 0, 0] ** 0.5], [mode, std, std], atol=1e-7)
    assert result.log_likelihood == pytest.approx(log_likelihood, abs=1e-7) and result.converged
    assert result.log_likelihoods.isna().all() and f"{log_likelihood:.4f}" in repr(result)


def test_the_likelihood_depends_on_the_parameters_alone():
    likelihood = smc.Likelihood(counts, {"sigma": 1.0}, frame(COUNTS), method="laplace")
    values = [likelihood([sigma]) for sigma in (0.2, 3.0, 0.2)]
    assert values[0] == values[2] == pickle.loads(pickle.dumps(likelihood))([0.2]) and likelihood.engine_reason is None
    np.testing.assert_allclose(values[:2], [dense_laplace(sigma)[2] for sigma in (0.2, 3.0)], atol=1e-7)


def test_a_nonlinear_simulator_with_one_noise_for_two_states_and_an_outlier():
    def swing(angle, speed, noise):
        speed = speed - 0.3 * np.sin(angle) + 0.1 * noise
        return angle + 0.3 * speed, speed

    def sample(x, step, rng):
        return dict(zip(("x", "v"), swing(x.x, x.v, rng.standard_normal(len(x))), strict=True))

    def path(draws):
        states = [(1 + 0.5 * draws[0], 0.0)]
        for noise in draws[1:]:
            states.append(swing(*states[-1], noise))
        return np.array(states)

    y = np.array([0.9, 0.8, 0.75, 30.0, 0.3, 0.1, -0.2, -0.5])
    best = optimize.minimize(
        lambda draws: draws @ draws / 2 - stats.t.logpdf(y, 3, np.sin(path(draws)[:, 0]), 0.1).sum(), np.zeros(len(y))
    )
    observe = sensor(log_likelihood=lambda y, x, step: smc.StudentT(3, np.sin(x.x), 0.1).logpdf(y.y))
    model = custom(transition(sample=sample), observe, {"x": smc.Normal(1, 0.5), "v": 0.0})
    np.testing.assert_allclose(smc.laplace_smoother(model, frame(y)).mean, path(best.x), atol=1e-4)


def test_a_reading_whose_curvature_is_negative_counts_as_it_is():
    y = np.array([0.0, 0.2, 3.0, 0.1])
    model = custom(lambda x, step: {"x": smc.Normal(x.x, 0.5)}, lambda x, step: {"y": smc.StudentT(3, x.x, 0.5)})
    result = smc.laplace_smoother(model, frame(y))
    z = (y - result.mean.x.to_numpy()) / 0.5
    whitener = (np.eye(4) - np.eye(4, k=-1)) / np.c_[[1, 0.5, 0.5, 0.5]]
    curvatures = 4 * (3 - z**2) / (3 + z**2) ** 2 / 0.25
    assert curvatures[2] < 0
    np.testing.assert_allclose(result.std.x**2, np.linalg.inv(whitener.T @ whitener + np.diag(curvatures)).diagonal())


@pytest.mark.parametrize("unit", [1e-6, 1.0, 1e6])
def test_the_search_leaves_a_region_that_is_not_concave_in_any_units(unit):
    def distance(x, step):
        return {"y": smc.StudentT(4, np.hypot(x.x, x.v / unit), 0.1)}

    start = {"x": smc.Normal(0.3, 2), "v": smc.Normal(0.4 * unit, 2 * unit)}
    model = custom(
        lambda x, step: dict(x), sensor(log_likelihood=lambda y, x, step: distance(x, step)["y"].logpdf(y.y)), start
    )
    np.testing.assert_allclose(smc.laplace_smoother(model, frame([5.0])).mean / [1, unit], [[3, 4]], atol=0.01)


def test_student_noise_in_the_moves_keeps_a_jump_sharp():
    model = custom(lambda x, step: {"x": smc.StudentT(2, x.x, 0.02)}, lambda x, step: {"y": smc.Normal(x.x, 0.1)})
    levels = np.repeat([0.0, 3.0], 10)
    np.testing.assert_allclose(smc.laplace_smoother(model, frame(levels)).mean.x, levels, atol=0.05)


def test_a_saddle_between_two_peaks_is_no_answer():
    model = custom(observe=lambda x, step: {"y": smc.Normal(x.x**2, 0.5)})
    with pytest.warns(smc.ConvergenceWarning, match="did not end at a peak"):
        assert not smc.laplace_smoother(model, frame([4.0, 4.0])).converged
    likelihood = smc.Likelihood(lambda: model, {}, frame([4.0, 4.0]), method="laplace")
    for _ in range(2):
        with pytest.warns(smc.ConvergenceWarning, match="did not end at a peak"):
            likelihood({})


def test_a_cell_with_no_curvature_is_refused_beside_one_that_has_some():
    both = sensor(lambda x, step: {"y": smc.Normal(x.x, 1), "z": smc.Uniform(x.x - 9, x.x + 9)}, ["y", "z"])
    with pytest.raises(smc.ModelError, match="no curvature"):
        smc.laplace_smoother(custom(observe=both), frame([1.0, 2.0], z=[8.0, 8.0]))


def test_the_path_stays_where_the_model_is_valid():
    model = custom(observe=lambda x, step: {"y": smc.Poisson(x.x)}, initial={"x": smc.Normal(0.5, 0.01)})
    with pytest.warns(smc.ConvergenceWarning):
        assert smc.laplace_smoother(model, frame([1.0, 0.0, 0.0, 0.0])).mean.x.min() >= 0


def test_a_search_that_finds_no_path_is_not_a_likelihood_of_zero():
    model = custom(observe=lambda x, step: {"y": smc.Poisson(np.maximum(x.x - 1, 0.0))})
    with pytest.raises(smc.ModelError, match=r"No path was found.*row 1"):
        smc.Likelihood(lambda: model, {}, frame([0.0, 2.0]), method="laplace")({})


def test_a_drift_that_the_counts_do_not_follow():
    model = custom(lambda x, step: {"x": smc.Normal(x.x + 1, 2.0)}, lambda x, step: {"y": smc.Poisson(np.exp(x.x))})
    result = smc.laplace_smoother(model, frame(np.full(1000, 1000.0)))
    np.testing.assert_allclose(result.mean.x, np.log(1000), atol=0.01)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (walk(start=smc.Diffuse()), "Diffuse"),
        (custom(lambda x, step: {"x": smc.Poisson(1 + x.x)}, initial={"x": 1}), "whole number"),
        (custom(lambda x, step: {"x": smc.Mixture([smc.Normal(x.x, 1), smc.Normal(0, 1)], [1, 1])}), "not a smooth"),
        (custom(observe=lambda x, step: {"y": smc.Uniform(x.x - 9, x.x + 9)}), "no curvature"),
        (custom(observe=lambda x, step: {"y": smc.Laplace(x.x, 1)}), "no curvature"),
        (custom(lambda x, step: {"x": smc.Normal(opaque(x.x), 1)}), "cannot trace"),
    ],
)
def test_refusals(model, message):
    with pytest.raises(smc.ModelError, match=message):
        smc.laplace_smoother(model, frame([1.0, 2.0]))
