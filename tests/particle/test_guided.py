"""The guided and auxiliary filters, against Kalman and against quadrature."""

import numpy as np
import pytest
from scipy import special, stats

import smc
from smc.angles import wrap
from tests.builders import constant_velocity, custom, everything, frame, opaque, radar, sensor, transition, walk
from tests.oracles import assert_filter_matches, assert_mean, many_log_likelihoods, on_a_grid
from tests.test_cases import EYE, FOR_ALL, SINGULAR, Y

pytestmark = pytest.mark.parametrize("method", ["guided", "auxiliary"])
GRID = np.arange(-12, 12, 0.01) + 0.005
READINGS = [0.6, np.nan, 1.5, 0.2]


def proposal(function, **attributes):
    return type("MyProposal", (smc.Proposal,), {"distribution": staticmethod(function), **attributes})()


def exact_log_likelihood(move, observe, readings=READINGS, start=stats.norm(0, 1)):  # noqa: B008
    rows = [np.ones(len(GRID)) if np.isnan(y) else np.exp(observe(GRID).logpdf(y)) for y in readings]
    return on_a_grid(GRID, start.pdf(GRID), np.exp(move(GRID[:, None]).logpdf(GRID)), rows)[0]


def assert_unbiased(model, data, exact, engine="compiled", **options):
    n_runs = 1000 if engine == "compiled" else 200
    assert_mean(np.exp(many_log_likelihoods(model, data, n_runs, engine=engine, **options) - exact), 1.0)


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["missing cell", "equal times", "singular noise", "known start", "map coordinates"])
def test_linear_cases_match_kalman(name, method, engine):
    assert_filter_matches(*FOR_ALL[name][:2], engine, method=method, n_runs=10)


@pytest.mark.thorough
@pytest.mark.parametrize("threshold", [0.0, 0.8, 1.0])
def test_unbiased_with_four_particles(method, threshold):
    model, data = everything()
    assert_unbiased(model, data, smc.kalman_filter(model, data).log_likelihood, method=method, ess_threshold=threshold)


PRIMITIVE_DRAWS = {
    "bent move": (lambda x: smc.Normal(2 * np.sin(x), 0.5 + 0.1 * np.abs(x)), lambda x: smc.Normal(x, 0.3)),
    "square sensor": (lambda x: smc.Normal(x, 1.0), lambda x: smc.Normal(x * x / 2, 0.5)),
    "volatility": (lambda x: smc.Normal(0.9 * x, 0.5), lambda x: smc.Normal(0.0, np.exp(x / 2))),
    "heavy tails": (lambda x: smc.StudentT(6, x, 0.7), lambda x: smc.StudentT(2, x, 0.2)),
    "laplace move": (lambda x: smc.Laplace(x, 0.6), lambda x: smc.Normal(x, 0.2)),
    "bounded sensor": (lambda x: smc.Normal(x, 1.0), lambda x: smc.Uniform(x - 0.5, x + 0.5)),
    "jumps": (lambda x: smc.Mixture([smc.Normal(x, 0.3), smc.Normal(-x, 1.5)], [4, 1]), lambda x: smc.Normal(x, 0.3)),
}


@pytest.mark.thorough
@pytest.mark.parametrize("name", PRIMITIVE_DRAWS)
@pytest.mark.slow_where("heavy|square|laplace|jumps")
def test_unbiased_where_the_linearisation_is_wrong(name, method, engine):
    move, observe = PRIMITIVE_DRAWS[name]
    model = custom(lambda x, step: {"x": move(x.x)}, lambda x, step: {"y": observe(x.x)})
    exact = exact_log_likelihood(move, observe)
    runs = [
        smc.log_likelihood(model, READINGS, n_particles=20_000, method=method, engine=engine, rng=s) for s in range(8)
    ]
    assert_mean(np.exp(np.array(runs) - exact), 1.0, slack=1e-4)  # the grid's own error
    assert np.std(runs) < 0.05
    if engine == "compiled" and name != "bounded sensor":
        assert_unbiased(model, READINGS, exact, method=method)


@pytest.mark.thorough
@pytest.mark.parametrize(
    "distribution",
    [
        *(smc.Uniform(0, 3), smc.HalfNormal(2), smc.TruncatedNormal(1, 1, 0, 4), smc.Exponential(rate=1)),
        *(smc.Gamma(3, rate=2), smc.InverseGamma(4, scale=4), smc.Beta(2, 2), smc.LogNormal(0, 0.5)),
    ],
    ids=repr,
)
def test_every_continuous_distribution_is_guided(distribution, method):
    model = custom(
        lambda x, step: {"x": distribution}, lambda x, step: {"y": smc.Normal(x.x, 0.002)}, {"x": distribution}
    )
    result = smc.particle_filter(model, [0.7, 0.8], method=method, n_particles=20_000, engine="compiled", rng=0)
    np.testing.assert_allclose(result.log_likelihoods, distribution.logpdf([0.7, 0.8]), atol=0.05)
    assert result.ess.min() > 2000  # the bootstrap filter keeps about 100


def test_a_simulator_whose_later_draw_depends_on_a_guided_one(method, engine):
    def move(x, step, rng):
        level = rng.normal(x.x, 0.5)
        return {"x": level, "count": rng.poisson(np.exp(level))}

    gauges = lambda x, step: {"y": smc.Normal(x.x, 0.3), "n": smc.Normal(x.count, 0.5)}  # noqa: E731
    model = smc.StateSpaceModel({"x": 0.0, "count": 0}, transition(sample=move), sensor(gauges, ["y", "n"]), t0=-1)
    counts = np.arange(60)[:, None]
    joint = stats.norm.pdf(GRID, 0, 0.5) * stats.norm.pdf(1.0, GRID, 0.3) * stats.poisson.pmf(counts, np.exp(GRID))
    exact = (joint * stats.norm.pdf(3.0, counts, 0.5)).sum() * 0.01
    runs = [
        smc.log_likelihood(model, [[1, 3]], n_particles=20_000, method=method, engine=engine, rng=s) for s in range(10)
    ]
    assert_mean(np.exp(runs), exact)


def test_untraceable_code_and_scipy_distributions(method):
    def move(x, step, rng):
        return {"x": opaque(x.x) + rng.normal(size=len(x)) + stats.logistic(0, 0.2).rvs(len(x), random_state=rng)}

    model = custom(transition(sample=move), lambda x, step: {"y": stats.norm(x.x, 0.1)}, {"x": stats.t(5)})
    noise = np.convolve(stats.norm.pdf(GRID), stats.logistic.pdf(np.arange(-400, 401) / 100, 0, 0.2), "same") * 0.01
    rows = [stats.norm.pdf(y, GRID, 0.1) for y in (0.5, 1.5)]
    exact = on_a_grid(GRID, stats.t.pdf(GRID, 5), np.interp(GRID - GRID[:, None], GRID, noise), rows)[0]
    runs = [smc.particle_filter(model, [0.5, 1.5], method=method, n_particles=5000, rng=seed) for seed in range(10)]
    assert_mean([np.exp(run.log_likelihood - exact) for run in runs], 1.0)
    assert runs[0].engine == "numpy"


@pytest.mark.slow_where("numpy")
def test_a_sensor_100_times_sharper_than_the_noise(method, engine):
    model = walk(R=1e-4, start=smc.Normal(0, 100))
    _, data = model.simulate(100, rng=0)
    exact = smc.kalman_filter(model, data).log_likelihood
    with pytest.warns(smc.DegeneracyWarning, match="guided filter"):
        smc.log_likelihood(model, data, n_particles=500, engine=engine, rng=0)
    for seed in range(5):
        assert (
            abs(smc.log_likelihood(model, data, n_particles=500, method=method, engine=engine, rng=seed) - exact) < 0.1
        )


def test_the_optimal_proposal_gives_equal_weights(method, engine):
    """From a known state, or at the first row, its weights do not depend on the draw."""
    cases = [(walk(start=smc.Normal(0, 1e9)), [1.0]), (constant_velocity(SINGULAR, 0 * EYE, R=1e-6), [np.nan, 2.0])]
    for model, data in cases:
        result = smc.particle_filter(model, data, method=method, engine=engine, rng=0)
        assert result.log_likelihood == pytest.approx(smc.kalman_filter(model, data).log_likelihood, abs=1e-5)
        assert result.ess.min() == pytest.approx(1000)


def test_full_adaptation_leaves_equal_weights(method, engine):
    result = smc.particle_filter(walk(), Y, method=method, ess_threshold=1, engine=engine, rng=0)
    assert np.allclose(result.weights, 1e-3, rtol=1e-9) == (method == "auxiliary")


def test_a_sharp_radar_across_pi(method, engine):
    model = radar(q=4.0, range_sd=0.2, bearing_sd=1e-4, start=(-2000, 0, 30, -8))
    _, data = model.simulate(12, rng=0)
    assert np.ptp(data.bearing) > 6
    result = smc.particle_filter(model, data, n_particles=5000, method=method, engine=engine, rng=0)
    reference = smc.unscented_kalman_filter(model, data)
    assert np.abs((result.mean - reference.mean) / reference.std).max().max() < 0.5


@pytest.mark.thorough
def test_threads_do_not_change_the_answer(method, eager_threads):
    one, three = (smc.particle_filter(*everything(), method=method, n_threads=k, rng=0).to_frame() for k in (1, 3))
    assert one.equals(three)


@pytest.mark.thorough
def test_a_users_proposal(method, engine):
    offset = proposal(lambda y, x, step: {"x": smc.StudentT(4, (x.x + y["y"]) / 2 + 0.3, 0.8)})
    exact = smc.kalman_filter(walk(), READINGS).log_likelihood
    assert_unbiased(walk(), READINGS, exact, engine, method=method, proposal=offset)
    far = proposal(lambda y, x, step: {"x": smc.Normal(x.x + 8, 1)})
    with pytest.warns(smc.DegeneracyWarning):
        smc.particle_filter(walk(), READINGS, method=method, proposal=far, engine=engine, rng=0)


@pytest.mark.thorough
def test_a_proposal_for_some_states_and_some_columns(method, engine):
    near = proposal(lambda y, x, step: {"z": smc.Normal(x.z + 0.1 * (y.a - x.z[:, :1]), 1.0)}, columns=["a"])
    assert_filter_matches(*everything(), engine, method=method, proposal=near, n_runs=10)


def test_a_wide_proposal_for_an_angle(method, engine):
    model = custom(lambda x, step: {"x": smc.Normal(x.x, 2.0)}, initial={"x": 3.0}, angles=["x", "y"], t0=-1)
    circle = np.linspace(-np.pi, np.pi, 2000, endpoint=False)
    exact = np.mean(np.exp(smc.WrappedNormal(3, 2).logpdf(circle)) * stats.norm.pdf(wrap(circle + 1))) * 2 * np.pi
    wide = proposal(lambda y, x, step: {"x": smc.Normal(y.y, 3.0)})
    options = {"method": method, "proposal": wide, "engine": engine, "n_particles": 20_000}
    assert_mean([np.exp(smc.log_likelihood(model, [-1.0], rng=seed, **options)) for seed in range(10)], exact)


def test_a_proposal_that_strays_outside_the_support(method, engine):
    model = custom(lambda x, s: {"x": smc.Gamma(2, rate=1)}, lambda x, s: {"y": smc.Poisson(x.x)}, {"x": 1.0}, t0=-1)
    options = {"method": method, "engine": engine, "proposal": proposal(lambda y, x, step: {"x": smc.Laplace(1, 2)})}
    assert_mean([np.exp(smc.log_likelihood(model, [1], rng=seed, **options)) for seed in range(20)], 0.25)


@pytest.mark.parametrize(
    ("model", "given", "message"),
    [
        (custom(observe=sensor(log_likelihood=lambda y, x, step: -(x.x**2))), None, "only log_likelihood.*bootstrap"),
        (walk(R=0), None, "without noise.*kalman_filter"),
        (walk(), smc.Proposal, "must be an instance"),
        (walk(), lambda y, x, step: {"z": smc.Normal(0, 1)}, "no state 'z'"),
        (
            walk(),
            lambda y, x, step: {"x": smc.Poisson(2)},
            "a discrete distribution, but the transition gives it a continuous",
        ),
        (walk(), lambda y, x, step: {"x": x.x}, "a plain value"),
        (walk(), lambda y, x, step: {"x": smc.Normal(x.x[:, None], 1)}, "shape"),
        (walk(), lambda y, x, step: {"x": smc.Normal(x.x, 2.5 - y.y)}, "MyProposal.* row 2.*scale"),
        (constant_velocity(EYE, EYE), lambda y, x, step: {"p": smc.Normal(x.p, 1)}, "all of them, or none"),
        (custom(transition(sample=lambda x, step, rng: {"x": x.x})), lambda y, x, step: {}, "only defines sample"),
    ],
)
def test_refusals(model, given, message, method, engine):
    given = given if given in (None, smc.Proposal) else proposal(given)
    with pytest.raises(smc.ModelError, match=message):
        smc.particle_filter(model, Y, method=method, proposal=given, engine=engine)


def test_counts_can_be_looked_ahead_but_not_guided(method, engine):
    model = custom(
        lambda x, s: {"x": smc.Poisson(x.x + 1)}, lambda x, s: {"y": smc.Poisson(x.x)}, {"x": smc.Poisson(3)}
    )
    if method == "guided":
        with pytest.raises(smc.ModelError, match=r"none that it can guide.*'auxiliary'"):
            smc.particle_filter(model, Y, method=method, engine=engine)
        return
    counts = np.arange(60)
    rows = [stats.poisson.pmf(y, counts) for y in Y]
    exact = on_a_grid(counts, stats.poisson.pmf(counts, 3), stats.poisson.pmf(counts, counts[:, None] + 1), rows)[0]
    assert_unbiased(model, Y, exact, engine, method=method, n_particles=20)
    assert smc.particle_filter(model, Y, method=method, engine=engine).method == "Auxiliary particle filter"
    simulator = custom(
        transition(sample=lambda x, s, rng: {"x": rng.poisson(x.x + 1)}), model.observation, model.initial
    )
    assert "no look-ahead" in smc.particle_filter(simulator, Y, method=method, engine=engine).method


@pytest.mark.thorough
def test_a_missing_covariate_is_excused_only_for_the_cell_it_belongs_to(method, engine):
    gauges = sensor(lambda x, step: {"y": smc.Normal(x.x, step["sd"]), "b": smc.Normal(x.x, 1.0)}, ["y", "b"])
    data = frame([1, np.nan, 3], b=Y, sd=[1, np.nan, 2])
    assert_filter_matches(custom(observe=gauges), data, engine, method=method, n_runs=8)
    with pytest.raises(smc.DataError, match="'sd' is missing"):
        smc.particle_filter(
            custom(lambda x, s: {"x": smc.Normal(x.x, s["sd"])}, gauges), data, method=method, engine=engine
        )


HARD = {
    "a sensor that bends only later": (
        custom(
            lambda x, s: {"x": smc.Normal(x.x + s["u"], 1)}, lambda x, s: {"y": smc.Normal(abs(x.x), 0.3)}, {"x": 20.0}
        ),
        frame([20, 20, 10, 1, 1, 2, 2], u=[0, 0, -10, -9, 0, 0, 0]),
    ),
    "yes or no": (custom(observe=lambda x, s: {"y": smc.Bernoulli(special.expit(3 * x.x))}), [1] * 20 + [0, 1, 0]),
    "counts": (
        custom(lambda x, s: {"x": smc.Normal(0.8 * x.x, 1)}, lambda x, s: {"y": smc.Poisson(np.exp(x.x))}),
        [0, 1, 9, 2, 0, 0, 5, 22, 7, 0, 1, 12],
    ),
    "truncated": (
        custom(
            lambda x, s: {"x": smc.TruncatedNormal(x.x, 1, 0, 9)},
            lambda x, s: {"y": smc.TruncatedNormal(x.x, 1, -5, 5)},
        ),
        Y,
    ),
}


@pytest.mark.thorough
@pytest.mark.parametrize("name", HARD)
@pytest.mark.slow_where("numpy")
def test_never_much_worse_than_the_bootstrap(name, method, engine):
    model, data = HARD[name]
    plain = many_log_likelihoods(model, data, 200, n_particles=2000, ess_threshold=0.5)
    runs = many_log_likelihoods(model, data, 20, n_particles=2000, ess_threshold=0.5, method=method, engine=engine)
    exact = special.logsumexp(plain) - np.log(len(plain))
    assert_mean(np.exp(runs - exact), 1.0, slack=4 * stats.sem(plain))
    assert runs.std() < 4 * plain.std()


@pytest.mark.parametrize("offered", [None, proposal(lambda y, x, step: {"x": smc.Normal(x.x, 2.5)})])
def test_circular_distributions_need_no_declared_angles(offered, method, engine):
    start, data, grid = smc.VonMises(3, 2), [3.0, -3.0, 2.6], (np.arange(400) - 199.5) * np.pi / 200
    move = transition(lambda x, step: {"x": smc.WrappedNormal(x.x, 0.5)})
    model = smc.StateSpaceModel({"x": start}, move, sensor(lambda x, step: {"y": smc.VonMises(x.x, 3)}))
    rows = [stats.vonmises.pdf(y, 3, grid) for y in data]
    kernel = np.exp(smc.WrappedNormal(grid[:, None], 0.5).logpdf(grid))
    exact = on_a_grid(grid, np.exp(start.logpdf(grid)), kernel, rows)[0]
    result = smc.particle_filter(model, data, n_particles=99_000, method=method, proposal=offered, engine=engine, rng=0)
    assert abs(result.log_likelihood - exact) < 4 * result.log_likelihood_se < 0.2


@pytest.mark.parametrize(
    ("move", "message"),
    [
        (lambda x: smc.Mixture([smc.Normal(x, 0), smc.Normal(x, 2)], [7, 3]), "point mass"),
        (lambda x: smc.Normal(x, np.where(x > 0, 0.0, 1.0)), "point mass"),
        (lambda x: smc.Mixture([smc.Bernoulli(0), smc.Normal(x, 1)], [1, 1]), "partly discrete"),
    ],
)
def test_a_proposal_that_misses_a_point_mass_is_refused(move, message, method, engine):
    model = custom(lambda x, step: {"x": move(x.x)})
    offered = proposal(lambda y, x, step: {"x": smc.Normal(y["y"], 1)})
    with pytest.raises(smc.ModelError, match=message):
        smc.particle_filter(model, READINGS, method=method, proposal=offered, engine=engine)
