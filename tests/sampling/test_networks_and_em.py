import itertools

import numpy as np
import pytest
from scipy import special, stats

import smc
from smc.sampling import BayesianNetwork, monte_carlo_em
from tests.oracles import assert_mean, assert_moments, assert_within_error

SKY, RAIN, WET = np.array([0.5, 0.3, 0.2]), np.array([0.05, 0.4, 0.9]), np.array([[0.02, 0.9], [0.8, 0.99]])
GARDEN = BayesianNetwork(
    {
        "wet": lambda sprinkler, rain: smc.Bernoulli(smc.lookup(WET, sprinkler, rain)),
        "sky": smc.Categorical(SKY),
        "sprinkler": lambda sky: smc.Bernoulli(np.where(sky == 0, 0.5, 0.1)),
        "rain": lambda sky: stats.bernoulli(RAIN[sky]),
    }
)


def enumerated(wet):
    joint = np.zeros((3, 2, 2))
    for sky, sprinkler, rain in itertools.product(range(3), range(2), range(2)):
        chances = [0.5 if sky == 0 else 0.1, RAIN[sky], WET[sprinkler, rain]]
        joint[sky, sprinkler, rain] = SKY[sky] * stats.bernoulli.pmf([sprinkler, rain, wet], chances).prod()
    return joint


@pytest.mark.parametrize("method", ["sample", "logic_sampling", "likelihood_weighting", "gibbs"])
@pytest.mark.slow_where("gibbs")
def test_each_method_matches_enumeration(method):
    joint = enumerated(1) + (enumerated(0) if method == "sample" else 0)
    arguments = [] if method == "sample" else [{"wet": True}]
    result = getattr(GARDEN, method)(
        *arguments, rng=0, **({"n_draws": 900, "n_warmup": 50} if method == "gibbs" else {})
    )
    for axis, name in enumerate(["sky", "sprinkler", "rain"]):
        table, exact = result.marginal(name), joint.sum(axis=tuple({0, 1, 2} - {axis})) / joint.sum()
        assert np.all(np.abs(table.probability - exact) < 4.5 * table.se) and table.se.max() < 0.03
    if method != "gibbs":
        assert result.log_normalizer == pytest.approx(np.log(joint.sum()), abs=4 * result.log_normalizer_se + 1e-12)


@pytest.mark.parametrize("log_concave", [(), ["rate"]])
@pytest.mark.slow
def test_continuous_and_unbounded_nodes(log_concave):
    """Of a Poisson number of events, 40 are seen, each with chance one half."""
    network = BayesianNetwork(
        {
            "rate": smc.Gamma(3, rate=0.05),
            "events": lambda rate: smc.Poisson(rate),
            "seen": lambda events: smc.Binomial(events, 0.5),
        }
    )
    means = [43 / 0.55, 40 + 0.5 * 43 / 0.55]
    assert_moments(network.gibbs({"seen": 40}, log_concave=log_concave, n_draws=1000, n_warmup=50, rng=0), means)
    weighted = network.likelihood_weighting({"seen": 40}, rng=0)
    assert_within_error(weighted.expectation(lambda draws: draws[["rate", "events"]]), means)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: BayesianNetwork({"a": lambda b: smc.Normal(b, 1), "b": lambda a: smc.Normal(a, 1)}), "cycle"),
        (lambda: BayesianNetwork({"rain": smc.Bernoulli(0.2), "b": lambda rian: None}), "Did you mean 'rain'"),
        (lambda: BayesianNetwork({"a": 0.3}), "must give a distribution"),
        (lambda: GARDEN.gibbs({"Wet": 1}), "Did you mean 'wet'"),
        (lambda: GARDEN.gibbs({"wet": 0.5}), "whole number"),
        (lambda: GARDEN.gibbs({"wet": 2}), "consistent"),
        (lambda: GARDEN.likelihood_weighting({"wet": 2}), "zero at all"),
        (lambda: GARDEN.logic_sampling({"wet": 2}, max_proposals=5000), "ran out"),
        (lambda: BayesianNetwork({"a": smc.Normal(0, 1)}).logic_sampling({"a": 0.1}), "continuous"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


RNG = np.random.default_rng(0)
Y = np.concatenate([RNG.normal(-2, 1, 25), RNG.normal(1.5, 1, 45)])
START = {"share": 0.5, "means": [-0.5, 0.5]}


def log_terms(share, means):
    return np.log([1 - share, share]) - (Y[:, None] - means) ** 2 / 2


def log_joint(z, share, means):
    terms = log_terms(share, means)
    return terms[:, 0].sum() + z @ (terms[:, 1] - terms[:, 0])


def labels(n, rng, share, means):
    return (rng.random((n, len(Y))) < special.softmax(log_terms(share, means), axis=1)[:, 1]).astype(float)


def maximize(z):
    r = z.mean(axis=0)
    return {"share": r.mean(), "means": [np.average(Y, weights=1 - r), np.average(Y, weights=r)]}


@pytest.mark.parametrize("options", [{"maximize": maximize}, {"bounds": {"share": (1e-3, 0.999)}}])
def test_monte_carlo_em_reaches_exact_em(options):
    exact = START
    for _ in range(300):
        exact = maximize(special.softmax(log_terms(**exact), axis=1)[None, :, 1])
    fit = monte_carlo_em(log_joint, labels, START, rng=0, **options)
    found = {"share": fit.parameters["share"], "means": fit.parameters.to_numpy()[1:]}
    best, reached = (special.logsumexp(log_terms(**values), axis=1).sum() for values in (exact, found))
    assert fit.converged and 0 <= best - reached < 1e-3
    assert fit.history.n_samples.is_monotonic_increasing and fit.history.n_samples.iloc[-1] >= 800


def test_the_error_of_an_update_and_the_warning():
    with pytest.warns(smc.ConvergenceWarning):
        fits = [
            monte_carlo_em(log_joint, labels, START, maximize=maximize, max_iterations=1, rng=s) for s in range(200)
        ]
    exact = special.softmax(log_terms(**START), axis=1)[:, 1].mean()
    assert_mean([(fit.parameters["share"] - exact) ** 2 - fit.mcse["share"] ** 2 for fit in fits], 0.0)
    assert not fits[0].converged


@pytest.mark.slow
def test_gibbs_crosses_a_deterministic_link():
    nodes = {"a": smc.Bernoulli(0.1), "b": smc.Bernoulli(0.2), "either": lambda a, b: smc.Bernoulli(a | b)}
    network = BayesianNetwork(nodes | {"seen": lambda either: smc.Bernoulli(0.2 + 0.6 * either)})
    total = 0.28 * 0.8 + 0.72 * 0.2
    posterior = network.gibbs({"seen": 1}, n_draws=1000, n_warmup=20, rng=0)
    assert_moments(posterior, 0.8 * np.array([0.1, 0.2, 0.28]) / total)


def test_slow_em_is_not_taken_for_converged():
    """The latent values barely differ from their mean, so each update covers a thousandth of the way."""
    y, variance = np.full(20, 2.8), 1e-3

    def latent(n, rng, mu):
        return rng.normal(mu + (y - mu) * variance / (1 + variance), np.sqrt(variance / (1 + variance)), (n, 20))

    def joint(z, mu):
        return -((z - mu) ** 2).sum(axis=1) / (2 * variance)

    with pytest.warns(smc.ConvergenceWarning):
        monte_carlo_em(joint, latent, {"mu": 2.7}, maximize=lambda z: {"mu": z.mean()}, max_iterations=10, rng=0)


@pytest.mark.parametrize("gate", [lambda a, b: np.max([a, b]), lambda a, b: a * np.any(b)])
@pytest.mark.parametrize("chance", [0.1, 0.001])
def test_a_node_that_mixes_the_draws_is_refused(gate, chance):
    nodes = {"a": smc.Bernoulli(0.5), "b": smc.Bernoulli(chance), "c": lambda a, b: smc.Normal(gate(a, b), 1)}
    with pytest.raises(smc.ModelError, match=r"'c'.*other draws"):
        BayesianNetwork(nodes).sample(rng=0)


@pytest.mark.parametrize(("unit", "start"), [(1e9, 0.0), (1.0, 1e-10)])
def test_the_numerical_m_step_leaves_a_start_that_is_tiny_for_the_units(unit, start):
    y = unit * np.array([3.0, 5, 4, 6])
    fit = monte_carlo_em(
        lambda z, mu: -(((z - mu) / unit) ** 2).sum(axis=1) / 2,
        lambda n, rng, mu: rng.normal((y + mu) / 2, unit * 0.5**0.5, (n, 4)),
        {"mu": start},
        rng=0,
    )
    assert fit.converged and ((fit.parameters.mu - y.mean()) / unit) ** 2 < 2e-3  # the shortfall in log-likelihood
