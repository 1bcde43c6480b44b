"""The twisted filter, against quadrature on a grid."""

import pickle
import warnings

import numpy as np
import pytest
from scipy import special, stats

import smc
from smc.particle.twisted import TwistedTapes
from tests.builders import custom, frame, opaque, radar, sensor, transition, walk
from tests.oracles import assert_mean, many_log_likelihoods

GRID = np.linspace(-30, 30, 1501)
COUNTS = np.array([3, 0, np.nan, 12, 40, 7.0])


def on_grid(start, move, reading, y):
    """The log-likelihood and the smoothed means, from densities on `GRID`. `move` takes the row and both states."""
    width = GRID[1] - GRID[0]
    kernels = [move(row, GRID[:, None], GRID) * width for row in range(1, len(y))]
    belief, total, filtered = start(GRID) * width, 0.0, []
    for row, cell in enumerate(y):
        belief = (belief @ kernels[row - 1] if row else belief) * (1.0 if np.isnan(cell) else reading(cell, GRID))
        total += np.log(belief.sum())
        filtered.append(belief := belief / belief.sum())
    means = [belief @ GRID]
    for kernel, earlier in zip(kernels[::-1], filtered[-2::-1], strict=True):
        belief = earlier * (kernel @ (belief / np.maximum(earlier @ kernel, 1e-300)))
        means.insert(0, belief @ GRID)
    return total, np.array(means)


def autoregression(slope, sigma):
    return lambda row, before, after: stats.norm.pdf(after, slope * before, sigma)


def poisson(cell, x):
    return stats.poisson.pmf(cell, np.exp(1 + x))


def counts(sigma=0.5, move=None):
    move = move or (lambda x, step: {"x": smc.Normal(0.8 * x.x, sigma)})
    return custom(move, lambda x, step: {"y": smc.Poisson(np.exp(1 + x.x))})


def swing(x):
    return x - 0.3 * np.sin(x)


def jumping(x, step, rng):
    return {"x": 0.8 * x.x + 0.5 * rng.standard_normal(len(x)) + rng.poisson(0.2, len(x))}


def with_jumps(row, before, after):
    return sum(stats.poisson.pmf(k, 0.2) * stats.norm.pdf(after - k, 0.8 * before, 0.5) for k in range(8))


# Each model, with its data and the densities of its move and of its reading.
PROBLEMS = {
    "counts": (counts(), COUNTS, autoregression(0.8, 0.5), poisson),
    "ends on an empty row": (counts(), np.append(COUNTS, np.nan), autoregression(0.8, 0.5), poisson),
    "nonlinear move": (
        counts(move=lambda x, step: {"x": smc.Normal(swing(x.x), 0.5)}),
        COUNTS,
        lambda row, before, after: stats.norm.pdf(after, swing(before), 0.5),
        poisson,
    ),
    "Student move": (
        counts(move=lambda x, step: {"x": smc.StudentT(8, 0.8 * x.x, 0.5)}),
        COUNTS[:4],
        lambda row, before, after: stats.t.pdf(after, 8, 0.8 * before, 0.5),
        poisson,
    ),
    "Student reading": (
        custom(observe=lambda x, step: {"y": smc.StudentT(4, x.x, 1.0)}),
        np.array([0.5, 2.0, 1.0, 3.0]),
        autoregression(1, 1),
        lambda cell, x: stats.t.pdf(cell - x, 4),
    ),
    "Poisson jumps": (counts(move=transition(sample=jumping)), np.array([3, 5, 9.0]), with_jumps, poisson),
}


@pytest.mark.thorough
@pytest.mark.parametrize("ess_threshold", [0.0, 0.8, 1.0])
@pytest.mark.parametrize("name", PROBLEMS)
def test_two_particles_give_an_unbiased_likelihood(name, ess_threshold):
    model, y, move, reading = PROBLEMS[name]
    runs = many_log_likelihoods(model, frame(y), 5000, method="twisted", n_particles=2, ess_threshold=ess_threshold)
    assert_mean(np.exp(runs - on_grid(stats.norm.pdf, move, reading, y)[0]), 1.0)


def test_that_test_notices_a_look_ahead_that_is_not_taken_off(monkeypatch):
    right = TwistedTapes._look_ahead

    def wrong(self, *arguments):
        return (result := right(self, *arguments)) | {"log-density": result["log of the look-ahead"]}

    monkeypatch.setattr(TwistedTapes, "_look_ahead", wrong)
    with pytest.raises(AssertionError):
        test_two_particles_give_an_unbiased_likelihood("counts", 0.8)


def test_a_label_is_drawn_unguided_and_the_rest_is_twisted():
    move = transition(lambda x, step: {"x": smc.Normal(0.8 * x.x, 0.5), "k": smc.Bernoulli(0.3)})
    cells = sensor(lambda x, step: {"y": smc.Poisson(np.exp(1 + x.x)), "z": smc.Normal(x.k, 1.0)}, ["y", "z"])
    model, z = custom(move, cells, {"x": smc.Normal(0, 1), "k": smc.Bernoulli(0.3)}), np.linspace(-1, 2, len(COUNTS))
    exact = on_grid(stats.norm.pdf, autoregression(0.8, 0.5), poisson, COUNTS)[0]
    exact += np.log(0.7 * stats.norm.pdf(z) + 0.3 * stats.norm.pdf(z - 1)).sum()
    twisted, plain = (
        many_log_likelihoods(model, frame(COUNTS, z=z), 2000, method=name) for name in ("twisted", "bootstrap")
    )
    assert_mean(np.exp(twisted - exact), 1.0)
    assert twisted.var() < plain.var() / 100


def test_a_cell_with_no_curvature_only_weighs():
    both = sensor(lambda x, step: {"y": smc.Normal(x.x, 1), "z": smc.Laplace(x.x, 0.5)}, ["y", "z"])
    y = np.array([0.5, 2.0, 1.0])
    exact, _ = on_grid(
        stats.norm.pdf, autoregression(1, 1), lambda y, x: stats.norm.pdf(y - x) * stats.laplace.pdf(y, x, 0.5), y
    )
    assert_mean(np.exp(many_log_likelihoods(custom(observe=both), frame(y, z=y), 4000, method="twisted") - exact), 1.0)


def test_a_nearly_linear_track_needs_hardly_any_particles():
    data = radar().simulate(100, rng=0)[1]
    likelihood = smc.Likelihood(radar, {}, data, "twisted", n_particles=10)
    runs = np.array([likelihood({}, seed) for seed in range(20)])
    assert runs.std() < 0.05 and abs(runs.mean() - smc.laplace_smoother(radar(), data).log_likelihood) < 0.05


def test_the_estimate_depends_on_the_parameters_and_the_seed_alone():
    def build(sigma):
        return custom(lambda x, step: {"x": smc.Normal(swing(x.x), sigma)}, counts().observation)

    data = build(0.3).simulate(300, rng=0)[1]
    likelihood = smc.Likelihood(build, {"sigma": 1.0}, data, "twisted", n_particles=8)
    with warnings.catch_warnings(action="ignore"):
        values = [likelihood([sigma], 0) for sigma in (0.3, 3.0, 0.3, 0.01, 0.3)]
    assert values[0] == values[2] == values[4] == pickle.loads(pickle.dumps(likelihood))([0.3], 0)
    assert likelihood.engine_reason is None


@pytest.mark.thorough
@pytest.mark.parametrize("method", ["metropolis", "exact", "genealogy"])
def test_the_smoother_takes_the_look_ahead_off_its_backward_weights(method):
    exact, means = on_grid(stats.norm.pdf, autoregression(0.8, 0.5), poisson, COUNTS)
    options = {"filter": "twisted", "method": method, "n_particles": 500}
    pooled = smc.replicate(counts(), frame(COUNTS), routine=smc.particle_smoother, rng=0, **options)
    assert_mean([run.mean.x for run in pooled.runs], means)
    assert abs(pooled.log_likelihood - exact) < 4 * pooled.log_likelihood_se
    assert pooled.log_likelihoods.isna().all() and pooled.runs[0].to_frame().log_likelihood.isna().all()
    assert list(pooled.runs[0].paths) == list(pooled.runs[0].particles) == ["x"]


def test_a_second_peak_is_reported_by_every_routine():
    def build(centre):
        move, start = transition(lambda x, step: {"x": smc.Normal(x.x, 0.1)}), {"x": smc.Normal(centre, 3)}
        return custom(move, lambda x, step: {"y": smc.Normal(np.abs(x.x), 0.1)}, start)

    data = frame([5.0, 5.1, 5.0])
    with pytest.warns(smc.DegeneracyWarning, match="a peak that its Gaussian fit leaves out"):
        smc.log_likelihood(build(2.0), data, method="twisted", rng=0)
    with pytest.warns(smc.DegeneracyWarning, match="leaves out"):
        result = smc.particle_smoother(build(2.0), data, filter="twisted", rng=0)
    assert not result.reliable and result.log_likelihood_se == np.inf
    likelihood = smc.Likelihood(build, {"centre": 15.0}, data, "twisted")
    for centre in np.linspace(15, 16, 25) * np.resize([1, -1], 25):
        likelihood([centre], 0)
    with pytest.warns(smc.DegeneracyWarning, match="leaves out"):
        likelihood([2.0], 0)
    with pytest.warns(UserWarning) as caught:
        smc.pmmh(build, {"centre": smc.Normal(2, 0.5)}, data, method="twisted", n_draws=20, n_warmup=0, rng=0)
    assert any("leaves out" in str(note.message) for note in caught)


def test_heavy_tails_are_reported():
    model = custom(lambda x, step: {"x": smc.Normal(x.x, 30.0)}, lambda x, step: {"y": smc.StudentT(2, x.x, 1.0)})
    with pytest.warns(smc.DegeneracyWarning, match="heavier tails"):
        smc.log_likelihood(model, model.simulate(200, rng=0)[1], method="twisted", rng=0)


def heading(start, noise=0.1):
    return custom(
        lambda x, step: {"x": smc.Normal(x.x, noise)},
        lambda x, step: {"y": smc.Normal(x.x, 0.1)},
        {"x": start},
        angles=["x", "y"],
    )


@pytest.mark.parametrize(
    ("model", "y"), [(heading(smc.Normal(0, 3)), [3.0, 3.1]), (heading(0.0, 0.5), [0, *[np.nan] * 16, 3])]
)
def test_the_other_turns_of_an_angle_are_reported(model, y):
    with pytest.warns(smc.DegeneracyWarning, match="gone round the other way"):
        smc.log_likelihood(model, frame(y), method="twisted", rng=0)
    with pytest.warns(UserWarning, match="gone round the other way"):
        smc.laplace_smoother(model, frame(y))


def test_a_heading_where_the_ends_of_a_uniform_start_meet_is_reported():
    test_the_other_turns_of_an_angle_are_reported(heading(smc.Uniform(-np.pi, np.pi)), np.full(1500, 3.1))


def test_a_uniform_heading_has_no_other_turn():
    found = smc.log_likelihood(heading(smc.Uniform(-np.pi, np.pi)), frame([2.0]), method="twisted", rng=0)
    assert found == pytest.approx(-np.log(2 * np.pi), abs=0.02)


def test_a_tail_that_many_weak_readings_leave_is_reported():
    move = transition(lambda x, step: {"x": smc.Normal(x.x, 0.1)})
    model = custom(move, lambda x, step: {"y": smc.Bernoulli(special.expit(x.x))}, {"x": smc.Normal(0, 10)})
    with pytest.warns(smc.DegeneracyWarning, match="heavier tails"):
        smc.log_likelihood(model, frame(np.ones(200)), method="twisted", rng=0)


def test_the_other_times_of_a_jump_are_reported():
    model = custom(lambda x, step: {"x": smc.StudentT(2, x.x, 0.1)})
    with pytest.warns(smc.DegeneracyWarning, match="Gaussian fit"):
        smc.log_likelihood(model, frame([0, 0, 0, 1, 2, 3, 4, 4, 4, 4.0]), method="twisted", rng=0)


def test_a_threshold_is_not_taken_for_smooth():
    move = transition(lambda x, step: {"x": smc.Normal(0.8 * x.x, 0.5), "on": x.x > 0})
    model = custom(move, lambda x, step: {"y": smc.Normal(x.x + 2 * x.on, 0.3)}, {"x": smc.Normal(0, 1), "on": False})
    data = frame([0.1, 1.0, 1.2, 0.8, 1.5])
    runs = [smc.log_likelihood(model, data, method="twisted", n_particles=3000, rng=seed) for seed in range(12)]
    plain = smc.particle_filter(model, data, n_particles=500_000, rng=0)
    assert_mean(np.exp(np.array(runs) - plain.log_likelihood), 1.0, slack=4 * plain.log_likelihood_se)


def test_a_model_that_no_gaussian_fits_gets_the_bootstrap_filter():
    model = smc.models.growth()
    data = model.simulate(50, rng=0)[1]
    with pytest.warns(smc.ConvergenceWarning, match="ran as the bootstrap filter"):
        twisted = smc.log_likelihood(model, data, method="twisted", n_particles=50_000, rng=0)
    plain = smc.particle_filter(model, data, n_particles=50_000, rng=1)
    assert abs(twisted - plain.log_likelihood) < 4 * 2**0.5 * plain.log_likelihood_se


@pytest.mark.thorough
def test_a_search_that_finds_no_path_leaves_the_likelihood_unbiased():
    model, y = custom(observe=lambda x, step: {"y": smc.Poisson(np.maximum(x.x - 1, 0.0))}), np.array([0.0, 2.0])
    exact, _ = on_grid(
        stats.norm.pdf, autoregression(1, 1), lambda cell, x: stats.poisson.pmf(cell, np.maximum(x - 1, 0)), y
    )
    likelihood = smc.Likelihood(lambda: model, {}, frame(y), "twisted", n_particles=20)
    with warnings.catch_warnings(action="ignore"):
        assert_mean(np.exp([likelihood({}, seed) - exact for seed in range(300)]), 1.0)


@pytest.mark.parametrize(
    ("observe", "is_proved"),
    [
        (lambda x, step: smc.Normal(2 * x.x + 1, 1), True),
        (lambda x, step: smc.Normal(0, 3 * np.sqrt(np.exp(x.x))), True),
        (lambda x, step: smc.Poisson(2 * np.exp(-x.x)), True),
        (lambda x, step: smc.NegativeBinomial(mean=np.exp(x.x), size=3), True),
        (lambda x, step: smc.Binomial(3, special.expit(x.x)), True),
        (lambda x, step: smc.Normal(x.x, np.exp(x.x)), False),
        (lambda x, step: smc.Normal(np.abs(x.x), 1), False),
        (lambda x, step: smc.Poisson(np.exp(x.x**2)), False),
        (lambda x, step: smc.Poisson(np.exp(x.x) + np.exp(-x.x)), False),
        (lambda x, step: smc.Bernoulli(special.expit(np.sin(x.x))), False),
        (lambda x, step: smc.StudentT(4, x.x, 1), False),
    ],
)
def test_only_a_proof_of_concavity_spares_the_pilot_runs(observe, is_proved, monkeypatch):
    untwisted = []
    untwist = TwistedTapes.untwist
    monkeypatch.setattr(TwistedTapes, "untwist", lambda self: untwisted.append(untwist(self)))
    with warnings.catch_warnings(action="ignore"):
        smc.log_likelihood(custom(observe=lambda x, step: {"y": observe(x, step)}), frame([1, 1.0]), method="twisted")
    assert bool(untwisted) != is_proved


@pytest.mark.parametrize(
    "call",
    [
        lambda: smc.particle_filter(walk(), [1.0], method="twisted"),
        lambda: smc.ParticleFilter(walk(), method="twisted"),
        lambda: smc.check(walk(), [1.0], method="twisted"),
        lambda: smc.particle_smoother(walk(), [1.0], filter="twisted", method="fixed_lag", lag=1),
        lambda: smc.smc2(lambda Q: walk(Q), {"Q": smc.HalfNormal(1)}, [1.0], method="twisted"),
    ],
)
def test_what_goes_row_by_row_refuses_it(call):
    with pytest.raises(ValueError, match="readings that are yet to come"):
        call()


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (walk(), {"engine": "numpy"}, "compiled engine"),
        (walk(), {"regularize": True}, "regularize"),
        (walk(start=smc.Diffuse()), {}, "Diffuse"),
        (custom(lambda x, step: {"x": smc.Normal(opaque(x.x), 1)}), {}, "twisted filter needs"),
    ],
)
def test_refusals(model, options, message):
    with pytest.raises(ValueError, match=message):
        smc.log_likelihood(model, frame([1.0, 2.0]), method="twisted", **options)
