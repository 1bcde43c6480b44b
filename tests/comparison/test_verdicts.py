"""Verdicts, studies and rankings."""

import collections

import numpy as np
import pytest
from scipy import stats

import smc
from tests.builders import constant_velocity, custom, frame, radar, walk
from tests.inference.problems import NILE, PRIOR, level, unconverged

Y = NILE.volume.to_numpy()
quiet = pytest.mark.filterwarnings("ignore::smc.DegeneracyWarning")


def nile(factor=1.0):
    return walk(1469.1, 15099 * factor, smc.Normal(1000, 500))


def judged(model, seed=0, **options):
    return smc.compare(
        {"exact": smc.kalman_filter(nile(), Y), "mine": smc.particle_filter(model, Y, rng=seed, **options)}
    )


@pytest.mark.parametrize(("factor", "verdict"), [(1, "agree"), (1.2, "disagree"), (0.8, "disagree")])
@pytest.mark.slow
def test_the_power_of_the_verdict(factor, verdict):
    counts = collections.Counter(judged(nile(factor), seed, n_particles=10_000).verdict for seed in range(100))
    assert counts[verdict] >= 95


@pytest.mark.thorough
@quiet
@pytest.mark.parametrize("n_particles", [30, 100])
def test_too_few_particles_are_inconclusive(n_particles):
    counts = collections.Counter(judged(nile(), seed, n_particles=n_particles).verdict for seed in range(50))
    assert counts["agree"] == 0 and counts["inconclusive"] >= 45


@quiet
@pytest.mark.slow
def test_a_correct_tracker_with_few_particles_seldom_disagrees():
    model, verdicts = constant_velocity(0.1 * np.array([[1 / 3, 0.5], [0.5, 1]]), np.eye(2)), []
    for seed in range(1000, 1100):
        data = model.simulate(100, rng=seed)[1]
        mine = smc.particle_filter(model, data, n_particles=300, quantiles=(), rng=seed)
        verdicts.append(smc.compare({"exact": smc.kalman_filter(model, data), "mine": mine}).verdict)
    assert verdicts.count("disagree") <= stats.binom(100, 0.01).isf(0.01)


def test_a_tiny_difference_disagrees_and_its_size_is_given():
    comparison = smc.compare({"a": smc.kalman_filter(nile(), Y), "b": smc.kalman_filter(nile(1.001), Y)})
    assert (
        comparison.verdict == "disagree" and f"{comparison.table.rms_difference.b:.2g} reference" in comparison.reason
    )
    assert comparison.table.rms_difference.b < 0.001


def test_the_same_means_with_other_standard_deviations_disagree():
    last, particles = smc.kalman_filter(walk(), [1, 2, 3]), smc.particle_filter(walk(), [1, 2, 3], rng=0)
    exact = smc.forecast(walk(), last, 5).states
    for wider in (smc.forecast(walk(4), start, 5, rng=0).states for start in (last, particles)):
        comparison = smc.compare({"exact": exact, "wider": wider})
        assert comparison.verdict == "disagree" and "the deviation of 'x' at" in comparison.reason
    assert smc.compare({"exact": exact, "same": smc.forecast(walk(), particles, 5, rng=0).states}).verdict == "agree"


def test_standard_deviations_that_cancel_to_nothing_agree():
    filters = {"kalman": smc.kalman_filter, "ekf": smc.extended_kalman_filter, "ukf": smc.unscented_kalman_filter}
    assert smc.compare({name: run(walk(R=0), [0, 2, 3]) for name, run in filters.items()}).verdict == "agree"


def test_two_runs_are_too_few_to_agree():
    wrong = smc.replicate(nile(3), Y, n_runs=2, rng=0)
    comparison = smc.compare({"exact": smc.kalman_filter(nile(), Y), "wrong": wrong})
    assert comparison.verdict == "inconclusive" and "n_runs" in comparison.reason


@pytest.mark.thorough
@quiet
def test_a_model_is_not_ranked_above_itself_by_runs_that_collapse():
    sharp = custom(observe=lambda x, step: {"y": smc.StudentT(30, x.x, 0.1)})
    data = sharp.simulate(100, rng=0)[1]
    rankings = (smc.rank_models({"a": sharp, "b": sharp}, data, n_particles=30, rng=seed) for seed in range(12))
    assert {ranking.verdict for ranking in rankings} == {"inconclusive"}


def test_the_downward_bias_of_the_likelihood_is_allowed_for():
    comparison = judged(nile(), n_particles=300)
    mine, exact = comparison.results["mine"], comparison.results["exact"]
    expected = mine.log_likelihood + mine.log_likelihood_se**2 / 2 - exact.log_likelihood
    assert comparison.details.difference.iloc[-1] == pytest.approx(expected)


def test_an_approximate_reference_is_labelled():
    _, data = radar().simulate(20, rng=0)
    results = {"ukf": smc.unscented_kalman_filter(radar(), data), "pf": smc.particle_filter(radar(), data, rng=0)}
    assert "approximation" in smc.compare(results, "ukf").reason and "approximation" not in judged(nile()).reason


def test_exact_methods_agree_at_any_origin_and_from_a_diffuse_start():
    for model in (walk(start=smc.Normal(5e6, 1)), walk(start=smc.Diffuse())):
        data = 5e6 + np.array([np.nan, 1, 2, 3])
        results = {"kalman": smc.kalman_filter(model, data), "ukf": smc.unscented_kalman_filter(model, data)}
        assert smc.compare(results).verdict == "agree"
    assert judged(nile(), method="rao_blackwell").verdict == "agree"


def test_angles_differ_by_the_shorter_way():
    model = walk(0.01, 0.01, smc.Normal(np.pi, 0.1), angles=["x", "y"])
    data = np.tile([np.pi, -np.pi], 10)
    results = {"exact": smc.kalman_filter(model, data), "pf": smc.particle_filter(model, data, rng=0)}
    assert smc.compare(results).verdict == "agree"


@quiet
@pytest.mark.slow
def test_one_run_of_a_smoother_needs_replicates():
    exact, options = smc.kalman_smoother(nile(), Y), {"n_particles": 3000, "rng": 0}
    alone = smc.compare({"exact": exact, "one": smc.particle_smoother(nile(), Y, **options)})
    assert alone.verdict == "inconclusive" and "replicate" in alone.reason
    pooled = smc.replicate(nile(), Y, routine=smc.particle_smoother, **options)
    assert smc.compare({"exact": exact, "pooled": pooled}).verdict == "agree"


def test_what_cannot_be_compared_is_refused():
    model = custom(lambda x, step: {"x": smc.Normal(x.x + step["u"], 1.0)})
    base = smc.kalman_filter(model, frame([1, 2], u=[0, 1]))
    for other, message in [
        (smc.kalman_filter(model, frame([1, 2.001], u=[0, 1])), "different data: column 'y' differs in row 1"),
        (smc.kalman_filter(model, frame([1, 2], u=[0, 2])), "column 'u' differs"),
        (smc.kalman_filter(model, frame([1, 2], [1, 2], u=[0, 1])), "times differ"),
        (smc.kalman_filter(model, frame([1], u=[0])), "1 rows and the other 2"),
        (smc.kalman_smoother(model, frame([1, 2], u=[0, 1])), "one is a filter and the other a smoother"),
        (3.0, "'other' is a float"),
    ]:
        with pytest.raises(ValueError, match=message):
            smc.compare({"base": base, "other": other})
    with pytest.raises(ValueError, match="Did you mean 'base'"):
        smc.compare({"base": base, "other": base}, "Base")


@pytest.mark.filterwarnings(unconverged)
@pytest.mark.slow
def test_posteriors():
    comparison = smc.compare_samplers(level, PRIOR, NILE[:30], n_draws=3000, n_particles=100, rng=0)
    assert comparison.verdict == "agree" and comparison.reference == "Kalman MCMC"
    exact = comparison.results["Kalman MCMC"]
    other = smc.kalman_mcmc(level, PRIOR | {"drift": smc.HalfNormal(40)}, NILE[:30], n_draws=1000, rng=0)
    assert "of 'drift' differs by -" in smc.compare({"exact": exact, "other": other}).reason
    with pytest.raises(smc.DataError, match="different data"):
        smc.compare({"exact": exact, "other": smc.kalman_mcmc(level, PRIOR, NILE[1:31], n_draws=10, rng=0)})


def test_a_wrong_spread_around_the_right_mean_disagrees():
    narrow, wide = (smc.mcmc.metropolis(lambda a, s=s: -0.5 * (a / s) ** 2, {"a": 0.0}, rng=0) for s in (1, 1.2))
    assert "the deviation of 'a'" in smc.compare({"narrow": narrow, "wide": wide}).reason


@pytest.mark.thorough
def test_unconverged_chains_whose_means_pass_a_z_test_are_inconclusive():
    comparison = smc.compare_samplers(level, PRIOR, NILE, n_draws=50, rng=0)
    assert comparison.table.largest_z.PMMH < comparison.table.critical_z.PMMH
    assert comparison.verdict == "inconclusive" and "not converged" in comparison.reason


def test_a_study_of_filters():
    options = {"method": ["bootstrap", "guided"], "resampling": ["systematic", "residual"], "n_particles": [4000, 250]}
    study = smc.compare_filters(nile(), Y, n_runs=5, rng=0, **options)
    errors = study.table.error.unstack()
    assert study.verdict == "agree" and errors.shape == (4, 2) and (errors[250] / errors[4000]).between(2.5, 6).all()
    assert (study.table.reported_error / study.table.error).between(0.6, 1.6).all()


def test_a_nonlinear_study_takes_a_large_run_as_its_reference():
    study = smc.compare_filters(radar(), radar().simulate(10, rng=0)[1], n_particles=5000, n_runs=2, rng=0)
    assert len(study.results[study.comparison.reference].weights) == 100_000 and study.verdict == "agree"


def test_ranking_by_likelihood():
    heavy = custom(observe=lambda x, step: {"y": smc.StudentT(3, x.x, 3.0)})
    ranking = smc.rank_models({"heavy": heavy, "wide": walk(R=100), "right": walk()}, [1, 2, 3], rng=0)
    assert ranking.table.index.tolist() == ["right", "heavy", "wide"] and ranking.verdict == "ranked"
    assert ranking.table.score.right == pytest.approx(-5.231597971) and ranking.table.se.heavy > 0
    assert ranking.table.weight.sum() == pytest.approx(1)
    assert smc.rank_models({"a": heavy, "b": heavy}, [1, 2, 3], rng=0).verdict == "inconclusive"
    with pytest.raises(smc.ModelError, match="diffuse"):
        smc.rank_models({"proper": walk(), "flat": walk(start=smc.Diffuse())}, [1, 2, 3])


@pytest.mark.slow
def test_ranking_by_evidence_and_by_fits():
    vague = {"drift": smc.HalfNormal(1e4), "noise": smc.HalfNormal(3e4)}
    ranking = smc.rank_models({"vague": (level, vague), "apt": (level, PRIOR)}, NILE[:10], rng=0)
    assert ranking.best == "apt" and ranking.criterion == "log-evidence"
    one = smc.maximum_likelihood(lambda noise: level(38, noise), {"noise": 100}, NILE)
    two = smc.maximum_likelihood(level, {"drift": 38, "noise": 100}, NILE)
    assert two.log_likelihood > one.log_likelihood and smc.rank_models({"two": two, "one": one}).best == "one"
    with pytest.raises(ValueError, match="cannot be ranked together"):
        smc.rank_models({"fit": one, "model": level(38, 120)}, NILE)


def test_a_ranking_of_diffuse_regressions_warns_that_it_depends_on_units():
    data = frame([1.0, 2, 3], a=[1e9, 2e9, 3e9], b=[1.0, 0, 1])
    regressions = {name: smc.models.structural([smc.models.Regression([name])], 1.0) for name in "ab"}
    with pytest.warns(UserWarning, match="units"):
        assert "units" in smc.rank_models(regressions, data).reason


def test_a_study_judges_the_methods_that_look_ahead_by_their_likelihood_and_last_row():
    model = walk()
    data = model.simulate(30, rng=0)[1]
    study = smc.compare_filters(model, data, method=["bootstrap", "twisted", "laplace"], n_particles=1000, rng=0)
    table = study.table.droplevel([1, 2])
    assert study.verdict == "agree" and "twisted with systematic resampling has the least noisy" in study.reason
    assert table.log_likelihood_error[["twisted", "laplace"]].max() < 1e-10 < table.log_likelihood_std["bootstrap"]
    assert table.error["laplace"] < 1e-10 and 0.5 < table.error["twisted"] * 1000**0.5 < 2
