"""Hidden Markov models, against a sum over every path."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import smc
from tests.builders import custom, frame, opaque, sensor, transition, walk
from tests.oracles import RARE, assert_mean

ENGINES = ("compiled", "numpy")
P = np.array([[0.7, 0.2, 0.1], [0.0, 0.5, 0.5], [0.3, 0.3, 0.4]])
Y, U = np.array([0.1, 2.2, np.nan, 1.4, -0.3]), np.array([0.0, 1.0, -2.0, 0.5, 3.0])
DATA = frame(Y, u=U)


def regimes(noise=0.8):
    """Three regimes, a switch that a covariate drives, and a copy of the last regime."""

    def move(x, step):
        flip = special.expit(step["u"] - x.mode)
        return {"mode": smc.Categorical(smc.lookup(P, x.mode)), "on": smc.Bernoulli(flip), "last": x.mode}

    start = {"mode": smc.Categorical([0.5, 0.25, 0.25]), "on": False, "last": 0}
    return custom(move, lambda x, step: {"y": smc.Normal(x.mode + 0.5 * x.last - x.on, noise)}, start)


def every_path(n_rows=5, noise=0.8):
    """The paths, of shape (paths, rows, states), and the joint density of each with the readings."""
    modes = np.array(list(itertools.product(range(3), repeat=n_rows)))
    switches = np.array([(0, *rest) for rest in itertools.product(range(2), repeat=n_rows - 1)])
    mode, on = np.repeat(modes, len(switches), axis=0), np.tile(switches, (len(modes), 1))
    last = np.column_stack([0 * mode[:, 0], mode[:, :-1]])
    moves = P[mode[:, :-1], mode[:, 1:]] * stats.bernoulli.pmf(on[:, 1:], special.expit(U[1:n_rows] - mode[:, :-1]))
    readings = np.nanprod(stats.norm.pdf(Y[:n_rows], mode + 0.5 * last - on, noise), axis=1)
    return np.stack([mode, on, last], axis=-1), np.array([0.5, 0.25, 0.25])[mode[:, 0]] * moves.prod(axis=1) * readings


def marginals(paths, densities):
    return np.einsum("p,prk->rk", densities / densities.sum(), np.eye(3)[paths[..., 0]])


FILTERED = np.array([marginals(*every_path(n))[-1] for n in range(1, 6)])


@pytest.mark.parametrize("engine", ENGINES)
def test_the_filter(engine):
    result = smc.hmm_filter(regimes(), DATA, engine=engine)
    np.testing.assert_allclose(result.probabilities("mode"), FILTERED, atol=1e-14)
    np.testing.assert_allclose(result.log_likelihoods.cumsum(), [np.log(every_path(n)[1].sum()) for n in range(1, 6)])
    assert result.log_likelihoods[2] == 0 and result.most_likely_path is None
    assert result.probabilities("on").columns.tolist() == [False, True]


@pytest.mark.parametrize("engine", ENGINES)
def test_the_smoother(engine):
    result, (paths, densities) = smc.hmm_smoother(regimes(), DATA, engine=engine), every_path()
    np.testing.assert_allclose(result.probabilities("mode"), marginals(paths, densities), atol=1e-14)
    np.testing.assert_array_equal(result.most_likely_path.astype(int), paths[densities.argmax()])
    np.testing.assert_allclose(result.mean, np.average(paths, 0, densities), atol=1e-14)
    covariances = np.array([np.cov(paths[:, row].T, aweights=densities, bias=True) for row in range(5)])
    np.testing.assert_allclose(result.cov, covariances, atol=1e-14)
    np.testing.assert_allclose(result.std**2, covariances.diagonal(axis1=1, axis2=2), atol=1e-14)
    for q in (0.05, 0.5, 0.95):
        np.testing.assert_array_equal(
            result.quantile(q), np.quantile(paths, q, 0, weights=densities, method="inverted_cdf")
        )
    assert "Hidden Markov smoother" in repr(pickle.loads(pickle.dumps(result)))


def test_drawn_paths_follow_the_joint_posterior():
    paths, densities = every_path(3)
    drawn = smc.hmm_smoother(regimes(), DATA[:3], n_paths=50_000, rng=0).paths.to_numpy(int).reshape(-1, 3, 3)
    counts = np.array([np.all(drawn == path, axis=(1, 2)).sum() for path in paths])
    assert counts[densities > 0].sum() == len(drawn)
    expected = len(drawn) * densities / densities.sum()
    common = expected > 5
    assert stats.chisquare(*([*one[common], one[~common].sum()] for one in (counts, expected))).pvalue > RARE


def test_sub_steps_are_summed_out_of_the_most_likely_path():
    """From state 0, the likeliest two steps lead to state 2, but state 0 is the likelier end."""
    steps = np.array([[0.3, 0.36, 0.34], [0.45, 0.0, 0.55], [0.5, 0.5, 0.0]])
    move = transition(lambda x, step: {"x": smc.Categorical(smc.lookup(steps, x.x))}, max_dt=1)
    result = smc.hmm_smoother(custom(move, initial={"x": 0}), frame([np.nan] * 3, [0, 2, 2]))
    np.testing.assert_allclose(result.probabilities("x"), [[1, 0, 0], *[(steps @ steps)[0]] * 2])
    assert result.most_likely_path.x.tolist() == [0, 0, 0] and (steps[0][:, None] * steps).max(axis=0).argmax() == 2


def test_a_state_that_underflows_can_come_back():
    model = custom(
        lambda x, step: {"x": x.x}, lambda x, step: {"y": smc.Normal(10 * x.x, 1)}, {"x": smc.Bernoulli(0.5)}
    )
    y = np.repeat([10.0, 0.0], [100, 101])
    result = smc.hmm_smoother(model, frame(y), n_paths=3, rng=0)
    assert result.log_likelihood == pytest.approx(
        np.logaddexp(*(stats.norm.logpdf(y, m).sum() for m in (0, 10))) - np.log(2)
    )
    np.testing.assert_allclose(result.probabilities("x")[1], np.exp(-50), rtol=1e-8)
    assert not result.paths.x.any() and not result.most_likely_path.x.any()


@pytest.mark.parametrize("engine", ENGINES)
def test_vectors_counts_accumulators_and_branches(engine):
    def move(x, step):
        chance = 0.9 if step["holiday"] == "yes" else 0.3
        total = np.minimum(x.n + x.k, 3)
        return {"lit": smc.Bernoulli(chance * (1 + x.lit[:, ::-1]) / 2), "k": smc.Binomial(2, chance), "n": total}

    observe = sensor(lambda x, step: {"y": smc.Poisson(0.5 + x.lit.sum(axis=1) + x.n)})
    start = {"lit": smc.Bernoulli([0.2, 0.6]), "k": 1, "n": 0}
    model = custom(transition(move, accumulators=["n"], max_dt=1), observe, start)
    data = frame([1, 4, 0, 6.0], [0, 2, 3, 5], holiday=["no", "yes", "no", "yes"])
    exact = smc.hmm_filter(model, data, engine=engine)
    runs = [smc.particle_filter(model, data, n_particles=5000, rng=seed) for seed in range(12)]
    assert_mean([np.exp(run.log_likelihood - exact.log_likelihood) for run in runs], 1.0)
    assert_mean([run.mean for run in runs], exact.mean.to_numpy(), slack=1e-12)


def test_the_likelihood_is_traced_once_and_chosen_by_itself():
    likelihood = smc.Likelihood(regimes, {"noise": 1.0}, DATA)
    assert likelihood.method == "hmm" and likelihood.engine_reason is None
    for noise in (0.3, 2.0):
        assert likelihood([noise]) == pytest.approx(np.log(every_path(noise=noise)[1].sum()), abs=1e-12)
    with pytest.raises(smc.ModelError, match="noise=-1"):
        likelihood([-1.0])


def test_a_long_series_is_worked_out_in_pieces(monkeypatch):
    whole = smc.hmm_smoother(regimes(), DATA)
    monkeypatch.setattr("smc.hmm.outcomes._VALUES_AT_ONCE", 1)
    pd.testing.assert_frame_equal(smc.hmm_smoother(regimes(), DATA).to_frame(), whole.to_frame())


def test_statsmodels_markov_regression():
    regression = pytest.importorskip("statsmodels.api").tsa.MarkovRegression
    move = transition(lambda x, step: {"k": smc.Bernoulli(np.where(x.k, 0.8, 0.1))})
    observe = sensor(lambda x, step: {"y": smc.Normal(np.where(x.k, 1 - step["u"], 0.5 * step["u"]), 1.0 + x.k)})
    model = custom(move, observe, {"k": smc.Bernoulli(1 / 3)})
    data = model.simulate(pd.DataFrame({"u": np.sin(np.arange(500))}), rng=0)[1]
    theirs = regression(data.y, 2, exog=data.u, switching_variance=True).smooth(
        [0.9, 0.2, 0, 1, 0.5, -1, 1, 4], cov_type="none"
    )
    ours = smc.hmm_smoother(model, data)
    assert ours.log_likelihood == pytest.approx(theirs.llf, abs=1e-8)
    np.testing.assert_allclose(ours.probabilities("k"), theirs.smoothed_marginal_probabilities, atol=1e-8)
    np.testing.assert_allclose(
        smc.hmm_filter(model, data).probabilities("k"), theirs.filtered_marginal_probabilities, atol=1e-8
    )


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("model", "message"),
    [
        (walk(), "'x' has a Normal distribution"),
        (custom(lambda x, step: {"x": smc.Poisson(1 + x.x)}, initial={"x": 1}), "'x' has a Poisson"),
        (custom(lambda x, step: {"x": x.x + 1, "k": smc.Bernoulli(0.5)}, initial={"x": 0, "k": 0}), "'x' has the most"),
        (
            custom(transition(sample=lambda x, step, rng: {"x": rng.integers(2, size=len(x))}), initial={"x": 0}),
            "'x'.*only sample",
        ),
        (custom(lambda x, step: {"x": smc.Bernoulli(0.5 + x.x)}, initial={"x": 0}), "from 0 to 1, got 1.5"),
    ],
)
def test_refusals(model, message, engine):
    with pytest.raises(smc.ModelError, match=message):
        smc.hmm_filter(model, frame(np.zeros(5)), engine=engine)


def test_a_row_that_no_state_explains():
    model = custom(
        lambda x, step: {"x": x.x}, lambda x, step: {"y": smc.Bernoulli(1.0 * x.x)}, {"x": smc.Bernoulli(0.5)}
    )
    with pytest.raises(smc.ZeroLikelihoodError, match="row 2"):
        smc.hmm_filter(model, frame([1, 1, 0.0]))
    assert smc.Likelihood(lambda: model, {}, frame([1, 1, 0.0]), "hmm")({}) == -np.inf


def test_a_model_that_cannot_be_traced():
    model = regimes()
    model.observation = sensor(lambda x, step: {"y": smc.Normal(opaque(x.mode) + 0.5 * x.last - x.on, 0.8)})
    np.testing.assert_allclose(smc.hmm_filter(model, DATA).probabilities("mode"), FILTERED, atol=1e-14)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("method", ["bootstrap", "auxiliary"])
def test_a_particle_filters_probabilities(method, engine):
    pooled = smc.replicate(regimes(), DATA, method=method, engine=engine, n_particles=3000, n_runs=12, rng=0)
    tables = [run.probabilities("mode") for run in pooled.runs]
    assert_mean(tables, FILTERED)
    np.testing.assert_allclose(pooled.probabilities("mode"), np.mean(tables, axis=0))
    np.testing.assert_allclose(pooled.probabilities("on")[True], pooled.mean.on)


@pytest.mark.parametrize("options", [{}, {"method": "fixed_lag", "lag": 5}])
def test_a_particle_smoothers_probabilities(options):
    runs = [smc.particle_smoother(regimes(), DATA, n_particles=3000, rng=seed, **options) for seed in range(12)]
    assert_mean([run.probabilities("mode") for run in runs], marginals(*every_path()))


def test_the_probabilities_of_forecasts_and_of_tracks():
    past, future = smc.hmm_filter(regimes(), DATA[:2]), DATA[2:3][["u"]]
    assert_mean(
        [smc.forecast(regimes(), past, future, rng=k).states.probabilities("mode") for k in range(8)], FILTERED[2:3]
    )
    tracks = smc.hmm_filter(regimes(), pd.concat([DATA.assign(id=1), DATA[:1].assign(id=2)]), by="id")
    np.testing.assert_allclose(tracks.probabilities("last").iloc[[0, -1]], [[1, 0, 0]] * 2)


def test_a_state_that_is_not_finite_has_no_probabilities():
    counts = custom(lambda x, step: {"x": smc.Poisson(100.0)}, lambda x, step: {"y": smc.Normal(x.x, 50)}, {"x": 0})
    for result in smc.kalman_filter(walk(), [1.0]), smc.particle_filter(counts, [0.0, 100.0], rng=0):
        with pytest.raises(ValueError, match="no probabilities for 'x'"):
            result.probabilities("x")
    with pytest.raises(ValueError, match=r"no state 'mod'.*mode"):
        smc.hmm_filter(regimes(), DATA).probabilities("mod")
