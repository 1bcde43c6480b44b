import numpy as np
import pytest
from scipy import stats

import smc
from smc.sampling import importance
from tests.oracles import RARE, assert_mean


@pytest.mark.parametrize("normalized", [False, True])
@pytest.mark.parametrize("proposal", [smc.StudentT(5, 0, 2), stats.t(5, 0, 2)])
def test_estimates_and_their_errors(normalized, proposal):
    shift = 0.0 if normalized else -5000.0
    options = {"n_samples": 2000, "normalized": normalized}
    runs = [
        importance(lambda x: smc.Normal(1, 1).logpdf(x) + shift, proposal, rng=seed, **options) for seed in range(300)
    ]
    values, errors = np.array([run.expectation(np.square) for run in runs]).T
    assert_mean(values, 2.0)
    assert_mean(((values - 2) / errors) ** 2, 1.0)
    assert_mean([np.exp(run.log_normalizer - shift) for run in runs], 1.0)
    assert_mean([((run.log_normalizer - shift) / run.log_normalizer_se) ** 2 for run in runs], 1.0)


@pytest.mark.parametrize(
    "proposal",
    [smc.Normal([0, 0], 2), smc.MultivariateNormal([0, 0], 4 * np.eye(2)), stats.multivariate_t([0, 0], df=3)],
)
def test_vectors(proposal):
    sample = importance(smc.MultivariateNormal([1, -1], [[1, 0.5], [0.5, 1]]).logpdf, proposal, rng=0)
    value, se = sample.expectation()
    assert sample.samples.shape == (10_000, 2)
    assert np.all(np.abs(value - [1, -1]) < 4 * se)


def test_f_need_not_exist_outside_the_target():
    sample = importance(smc.Exponential(rate=1).logpdf, smc.Laplace(0, 2), rng=0)
    value, se = sample.expectation(lambda x: np.where(x > 0, np.log(np.abs(x)), np.nan))
    assert abs(value + np.euler_gamma) < 4 * se


@pytest.mark.parametrize(
    ("log_target", "message"),
    [(lambda x: x[:, None], "shape"), (np.sum, "shape"), (lambda x: x * np.nan, "NaN"), (lambda x: x - np.inf, "zero")],
)
def test_bad_targets(log_target, message):
    with pytest.raises(ValueError, match=message):
        importance(log_target, smc.Normal(0, 1), rng=0)


def test_collapse_warns():
    with pytest.warns(smc.DegeneracyWarning):
        importance(smc.Normal(30, 1).logpdf, smc.Normal(0, 1), rng=0)


def test_the_proposal_proportional_to_p_times_f_has_no_variance():
    sample = importance(smc.Gamma(3, rate=2).logpdf, smc.Gamma(4, rate=2), normalized=True, rng=0)
    assert sample.expectation(lambda x: x) == pytest.approx((1.5, 0), abs=1e-12)


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore::smc.DegeneracyWarning")
@pytest.mark.parametrize("n", [5, 20, 80])
def test_the_self_normalised_bias_falls_as_one_over_n(n):
    """For p(x) = (2 x + 1) / 2 and uniform q, n times the bias of the mean tends to -E[w² (x - 7/12)] = -11/144."""
    rng, scaled = np.random.default_rng(n), []
    for _ in range(3000):
        sample = importance(lambda x: np.log(x + 0.5), smc.Uniform(0, 1), n_samples=n, rng=rng)
        noise = np.mean((sample.samples + 0.5) * (sample.samples - 7 / 12))  # its mean is zero
        scaled.append(n * (sample.expectation().value - 7 / 12 - noise))
    assert_mean(scaled, -11 / 144, slack=11 / 144 / n)  # the next term of the expansion
    assert np.mean(scaled) < -8 * stats.sem(scaled)


def test_a_narrow_proposal_sets_off_the_pareto_warning():
    with pytest.warns(smc.DegeneracyWarning, match="Pareto k"):
        sample = importance(smc.Normal(0, 1).logpdf, smc.Normal(0, 0.2), n_samples=100_000, rng=0)
    assert sample.pareto_k > 0.7 and sample.ess > 10


def test_a_target_that_is_not_normalized_as_declared():
    with pytest.raises(smc.ModelError, match=r"about 0\.9"):
        importance(lambda x: -x * x / 2, smc.Normal(0, 2), normalized=True, rng=0)


def test_resampling_gives_equally_weighted_draws():
    sample = importance(smc.Normal(1, 1).logpdf, smc.Normal(0, 3), n_samples=200_000, rng=0)
    assert stats.kstest(sample.resample(2000, rng=0), stats.norm(1, 1).cdf).pvalue > RARE


def test_tempering_from_a_handful_of_possible_draws_warns():
    def log_likelihood(x):
        return np.where(np.abs(x).max(axis=1) < 0.2, -(x**2).sum(axis=1) / 0.0008, -np.inf)

    with pytest.warns(smc.DegeneracyWarning, match="zero at all but"):
        smc.sampling.tempered_smc(log_likelihood, smc.Uniform([-1] * 5, [1] * 5), rng=2)


def test_an_event_that_was_never_seen_is_not_certainly_impossible():
    sample = smc.sampling.importance(smc.Normal(0, 1).logpdf, smc.Normal(0, 1.5), n_samples=1000, rng=0)
    with pytest.warns(smc.DegeneracyWarning, match="zero at all 1,000 draws"):
        assert sample.expectation(lambda x: x > 20).value == 0
