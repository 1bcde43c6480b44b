import itertools

import numpy as np
import pytest
from scipy import special, stats

import smc
from smc import mcmc
from smc.mcmc.random_walk import RandomWalk
from tests.oracles import RARE, assert_moments, assert_within_error, reference_frame

unconverged = pytest.mark.filterwarnings("ignore::smc.ConvergenceWarning")


def test_metropolis_learns_correlations_and_units():
    scales, means = np.array([1e-6, 1.0, 1e5]), np.array([3e-6, 50, -2e5])
    precision = np.linalg.inv([[1, 0.99, 0], [0.99, 1, 0], [0, 0, 1]])

    def log_target(x):
        z = (x - means) / scales
        return -0.5 * z @ precision @ z

    posterior = mcmc.metropolis(log_target, {"x": [0, 45, 0]}, rng=0)
    assert_moments(posterior, means, scales)
    assert posterior.statistics.acceptance_rate.between(0.15, 0.45).all()


def test_the_proposal_is_fixed_after_warm_up():
    rng, x, density = np.random.default_rng(0), np.zeros(2), 0.0
    walk, factors = RandomWalk(x, n_warmup=300), []
    for _ in range(400):
        x, density = walk.step(lambda x: -float(x @ x), x, density, rng)
        factors.append(walk.factor.copy())
    assert not np.array_equal(factors[298], factors[299]) and np.array_equal(factors[299], factors[-1])


@unconverged
@pytest.mark.slow
def test_a_fixed_step_pays_the_square_of_the_ratio_of_scales():
    def time(ratio, **options):
        posterior = mcmc.metropolis(lambda a, b: -(a * a + (b / ratio) ** 2) / 2, {"a": 0, "b": 0}, rng=0, **options)
        return options.get("thin", 1) * len(posterior.draws) / posterior.summary().ess_bulk["b"]

    slow, slower = (time(ratio, step_size=1.0, n_draws=4000, thin=ratio, n_warmup=2000) for ratio in (4, 12))
    assert np.log(slower / slow) / np.log(3) == pytest.approx(2, abs=0.35)  # four errors of sizes near 600 and 220
    assert max(time(12), time(1000)) < slow / 4


WEIGHTS = np.array([0.1, 0.5, 0.15, 0.25])
MOVES = np.array([[0.1, 0.6, 0.2, 0.1], [0.05, 0.15, 0.8, 0.0], [0.1, 0.1, 0.1, 0.7], [0.6, 0.2, 0.2, 0.0]])


def drawn_by_hand(k, rng):
    new = rng.choice(4, p=MOVES[k])
    return {"k": new}, np.log(MOVES[new, k] / MOVES[k, new])


@pytest.mark.parametrize("proposal", [lambda k: {"k": smc.Categorical(MOVES[k])}, drawn_by_hand])
@pytest.mark.slow_where("lambda")
def test_the_hastings_kernel_satisfies_detailed_balance(proposal):
    flows = np.minimum(WEIGHTS[:, None] * MOVES, (WEIGHTS[:, None] * MOVES).T)
    kernel = (flows + np.diag(WEIGHTS - flows.sum(axis=1))) / WEIGHTS[:, None]
    exact = smc.markov.MarkovChain(kernel)
    assert exact.is_reversible and exact.stationary == pytest.approx(WEIGHTS)
    posterior = mcmc.metropolis_hastings(lambda k: np.log(WEIGHTS[k]), {"k": 0}, proposal=proposal, n_warmup=50, rng=0)
    paths = posterior.draws.k.to_numpy().reshape(4, -1)
    counts = np.bincount((4 * paths[:, :-1] + paths[:, 1:]).ravel(), minlength=16).reshape(4, 4)
    possible = kernel > 0

    def fit(matrix):
        return stats.chi2.sf(
            (((counts - (e := counts.sum(axis=1, keepdims=True) * matrix)) ** 2)[possible] / e[possible]).sum(),
            possible.sum() - 4,
        )

    uncorrected = MOVES * np.minimum(1, WEIGHTS / WEIGHTS[:, None])
    assert not counts[~possible].any() and fit(kernel) > RARE > fit(uncorrected + np.diag(1 - uncorrected.sum(axis=1)))


def two_modes(x):
    return float(np.logaddexp(np.log(0.3) - (x + 10) ** 2 / 2, np.log(0.7) - (x - 10) ** 2 / 2))


@pytest.mark.slow
def test_metropolis_stays_in_one_mode_and_tempering_does_not():
    assert (mcmc.metropolis(two_modes, {"x": -10.0}, rng=0).draws.x < 0).all()
    posterior = mcmc.parallel_tempering(two_modes, {"x": -10.0}, rng=0)
    mass = posterior.expectation(lambda draws: draws.x < 0)
    assert_within_error(mass, 0.3)
    assert_within_error(posterior.expectation(lambda draws: (draws.x.abs() - 10) ** 2), 1.0)
    assert mass.se < 0.02 and posterior.statistics.round_trips.min() > 50


@pytest.mark.thorough
def test_the_ladder_tunes_itself():
    """The target is flat on its support from a temperature of about 10, so rungs above that are wasted."""
    options = {"max_temperature": 1e9, "n_temperatures": 5, "n_draws": 2000, "n_warmup": 2000, "rng": 0}
    statistics = mcmc.parallel_tempering(
        lambda x: -50 * x * x if abs(x) < 1 else -np.inf, {"x": 0}, **options
    ).statistics
    assert statistics["temperature[2]"].max() < 100 and statistics.swap_rate.min() > 0.5


def tilted(a, b):
    return -(a * a - 1.2 * a * b + b * b) / (2 * 0.64)


@pytest.mark.thorough
@pytest.mark.parametrize("scan", ["systematic", "random"])
@pytest.mark.parametrize(
    "updates",
    [
        {"a": lambda b: smc.Normal(0.6 * b, 0.8), "b": lambda a, rng: rng.normal(0.6 * a, 0.8)},
        {("a", "b"): lambda: smc.MultivariateNormal([0, 0], [[1, 0.6], [0.6, 1]])},
        {("a", "b"): mcmc.MetropolisStep(tilted)},
        {"a": mcmc.SliceStep(tilted, width=1e-3), "b": mcmc.MetropolisStep(tilted)},
        {"a": mcmc.AdaptiveRejectionStep(tilted), "b": mcmc.SliceStep(tilted)},
    ],
)
@pytest.mark.slow_where("random|updates4")
def test_gibbs_with_each_kind_of_step(updates, scan):
    exact = any(isinstance(step, mcmc.AdaptiveRejectionStep) for step in updates.values())
    posterior = mcmc.gibbs(updates, {"a": 3, "b": 0}, scan=scan, n_draws=1500 if exact else 4000, n_warmup=400, rng=0)
    assert_moments(posterior, [0, 0], [1, 1])
    assert_within_error(posterior.expectation(lambda draws: draws.a * draws.b), 0.6)


@pytest.mark.thorough
@pytest.mark.parametrize("step", [mcmc.SliceStep, mcmc.AdaptiveRejectionStep])
@pytest.mark.slow_where("Adaptive")
def test_pump_failures(step):
    pumps = reference_frame("pumps")
    failures, hours = pumps.failures.to_numpy(), pumps.khours.to_numpy()

    def alpha_given_the_rest(alpha, beta, theta):
        if alpha <= 0:
            return -np.inf
        return alpha * (10 * np.log(beta) + np.log(theta).sum() - 1) - 10 * special.gammaln(alpha)

    updates = {
        "theta": lambda alpha, beta: smc.Gamma(alpha + failures, rate=beta + hours),
        "beta": lambda alpha, theta: smc.Gamma(0.1 + 10 * alpha, rate=1 + theta.sum()),
        "alpha": step(alpha_given_the_rest),
    }
    posterior = mcmc.gibbs(
        updates, {"alpha": 1.0, "beta": 1.0, "theta": np.ones(10)}, n_draws=2000, n_warmup=200, rng=0
    )
    theta = [0.05982, 0.10183, 0.08924, 0.11579, 0.60134, 0.60939, 0.89254, 0.89254, 1.58631, 1.98983]
    assert_moments(posterior, [0.6972, 0.9268, *theta])


@pytest.mark.parametrize(
    ("updates", "message"),
    [
        ({"a": lambda: smc.Normal(0, 1)}, r"nothing for \['b'\]"),
        ({"a": lambda: smc.Normal(0, 1), "bb": None}, "Did you mean 'b'"),
        ({"a": lambda: smc.Normal(0, 1), "b": lambda a: a}, "must return a distribution"),
        ({"a": lambda: smc.Normal(0, 1), "b": lambda rng: rng.normal(size=2)}, r"shape \(2,\)"),
        ({("a", "b"): mcmc.SliceStep(lambda a: -a * a)}, "does not take"),
        ({("a", "b"): mcmc.AdaptiveRejectionStep(lambda a, b: -np.log1p(a**4 + b**4))}, "not concave"),
    ],
)
def test_bad_updates(updates, message):
    with pytest.raises(smc.ModelError, match=message):
        mcmc.gibbs(updates, {"a": 0.0, "b": 0.0}, rng=0)


def test_a_field_matches_enumeration():
    rng, sizes = np.random.default_rng(0), {"a": 2, "b": 3, "c": 2, "d": 4, "e": 2}
    cliques = [("a", "b", "c"), ("d", "b"), ("c", "d"), ("e", "a"), ("d",)]
    tables = {clique: rng.normal(0, 0.7, [sizes[name] for name in clique]) for clique in cliques}
    tables["c", "d"][0, 1] = -np.inf
    grid = dict(zip(sizes, np.indices(list(sizes.values())), strict=True))

    def log_partition(tables):
        return special.logsumexp(sum(table[tuple(grid[name] for name in clique)] for clique, table in tables.items()))

    field = mcmc.MarkovRandomField(tables)
    for clique, estimate in field.log_partition_gradient(field.sample(rng=0)).items():
        nudges = 1e-6 * np.eye(tables[clique].size).reshape(-1, *tables[clique].shape)
        slopes = [
            (log_partition(tables | {clique: tables[clique] + nudge}) - log_partition(tables)) / 1e-6
            for nudge in nudges
        ]
        assert_within_error(estimate, np.reshape(slopes, tables[clique].shape))
    with pytest.raises(smc.ModelError, match="zero probability"):
        field.sample(dict.fromkeys(sizes, 0) | {"d": 1})
    with pytest.raises(smc.ModelError, match="'a' has 3 values"):
        mcmc.MarkovRandomField(tables | {"a": np.zeros(3)})


def test_a_boltzmann_machine_matches_enumeration():
    rng = np.random.default_rng(0)
    W, a, b = rng.normal(size=(4, 3)), rng.normal(size=4), rng.normal(size=3)
    units = np.array(list(itertools.product([0, 1], repeat=7)))
    v, h = units[:, :4], units[:, 4:]
    p = special.softmax(np.einsum("ni,ij,nj->n", v, W, h) + v @ a + h @ b)
    machine = mcmc.RestrictedBoltzmannMachine(W, a, b)
    with pytest.raises(ValueError, match="start is an empty list"):
        machine.sample(start=[])
    posterior = machine.sample(rng=0)
    assert_moments(posterior, p @ units)
    for name, exact in {"weights": (v.T * p) @ h, "visible_bias": p @ v, "hidden_bias": p @ h}.items():
        assert_within_error(machine.log_partition_gradient(posterior)[name], exact)


def test_a_discrete_variable_that_cannot_move_is_reported():
    field = mcmc.MarkovRandomField({("a", "b"): [[0, -np.inf], [-np.inf, 0]], "c": [0, 0]})
    with pytest.warns(smc.ConvergenceWarning, match="'a' never moved"):
        field.sample({"a": 0, "b": 0, "c": 0}, n_draws=500, n_warmup=0, rng=0)
    with pytest.warns(smc.ConvergenceWarning, match="'b' never moved"):
        mcmc.metropolis_hastings(
            tilted, {"a": 0, "b": 1}, proposal=lambda a: {"a": smc.Normal(a, 2)}, n_draws=99, rng=0
        )
    assert mcmc.MarkovRandomField({"a": [0, 99], "c": [0, 0]}).sample(n_draws=500, n_warmup=5, rng=0).converged
