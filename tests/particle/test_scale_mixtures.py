"""The Rao-Blackwellised filter under noise that is normal given a scale or a label, against quadrature."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import smc
from tests.builders import custom, opaque, sensor, transition
from tests.oracles import assert_mean, many_log_likelihoods, on_a_grid

GRID = np.linspace(-25, 25, 2501)
WALK = stats.norm.pdf(GRID, GRID[:, None])
Y = [0.3, 7.0, np.nan, -0.5, 1.5]
SHAPE = np.array([[0.5, 0.3], [0.3, 2.0]])
PAIRS = pd.DataFrame({"a": [0.3, 6.0, np.nan, -0.5, np.nan], "b": [1.0, -7.0, 2.0, np.nan, np.nan]})
# Each noise, as the model has it and as SciPy does.
NOISES = {
    "Student": (lambda x: smc.StudentT(3, x, 0.5), lambda y, x: stats.t.pdf(y, 3, x, 0.5)),
    "Cauchy": (lambda x: smc.StudentT(1, 2 * x + 1, 2.0), lambda y, x: stats.cauchy.pdf(y, 2 * x + 1, 2)),
    "Laplace": (lambda x: smc.Laplace(x, 0.7), lambda y, x: stats.laplace.pdf(y, x, 0.7)),
    "two normals": (
        lambda x: smc.Mixture([smc.Normal(x, 0.5), smc.Normal(1 - x, 4)], [0.9, 0.1]),
        lambda y, x: 0.9 * stats.norm.pdf(y, x, 0.5) + 0.1 * stats.norm.pdf(y, 1 - x, 4),
    ),
    "Student and clutter": (
        lambda x: smc.Mixture(
            [smc.Mixture([smc.StudentT(5, x, 0.5), smc.Normal(0, 3)], [3, 1]), smc.Uniform(0, 9)], [4, 1]
        ),
        lambda y, x: 0.6 * stats.t.pdf(y, 5, x, 0.5) + 0.2 * stats.norm.pdf(y, 0, 3) + 0.2 * stats.uniform.pdf(y, 0, 9),
    ),
}


def exact(density, rows=Y, move=WALK):
    return on_a_grid(GRID, stats.norm.pdf(GRID), move, [np.nan_to_num(density(y, GRID), nan=1.0) for y in rows])


def assert_matches(model, data, answer, engine, **options):
    log_likelihood, filtered, smoothed = answer
    options |= {"engine": engine, "n_particles": 1500}
    runs = [smc.particle_filter(model, data, method="rao_blackwell", rng=seed, **options) for seed in range(12)]
    assert runs[0].linear_states == ("x",)
    assert_mean([np.exp(run.log_likelihood - log_likelihood) for run in runs], 1.0, slack=1e-4)
    assert_mean([run.mean.x for run in runs], filtered @ GRID, slack=1e-4)
    assert_mean([run.std.x for run in runs], np.sqrt(filtered @ GRID**2 - (filtered @ GRID) ** 2), slack=1e-4)
    runs = [smc.particle_smoother(model, data, filter="rao_blackwell", rng=seed, **options) for seed in range(12)]
    assert_mean([run.mean.x for run in runs], smoothed @ GRID)
    if engine == "compiled":
        few = many_log_likelihoods(model, data, 4000, method="rao_blackwell", n_particles=2)
        assert_mean(np.exp(few - log_likelihood), 1.0)


@pytest.mark.thorough
@pytest.mark.parametrize("name", NOISES)
@pytest.mark.slow_where("compiled-(Cauchy|two)")
def test_noisy_readings(name, engine):
    noise, density = NOISES[name]
    assert_matches(custom(observe=lambda x, step: {"y": noise(x.x)}), Y, exact(density), engine)


def test_named_states_of_a_model_that_cannot_be_traced():
    noise, density = NOISES["Student"]
    model = custom(observe=lambda x, step: {"y": noise(opaque(x.x))})
    assert_matches(model, Y, exact(density), "auto", linear_states=["x"])


def joint_student(y, x):
    seen = ~np.isnan(y)
    residuals = (y - np.outer(x, [1, -1]))[:, seen]
    return stats.multivariate_t(shape=SHAPE[seen][:, seen], df=3).pdf(residuals) if seen.any() else np.ones_like(x)


def each(density):
    return lambda y, x: np.prod(np.nan_to_num(density(y, np.outer(x, [1, -1])), nan=1.0), axis=1)


VECTORS = {
    "joint Student": (lambda x: {("a", "b"): smc.MultivariateStudentT(3, [x, -x], SHAPE)}, joint_student),
    "a mixture of joint ones": (
        lambda x: {
            ("a", "b"): smc.Mixture(
                [smc.MultivariateStudentT(3, [x, -x], SHAPE), smc.MultivariateNormal([x, -x], 16 * np.eye(2))], [3, 1]
            )
        },
        lambda y, x: 0.75 * joint_student(y, x) + 0.25 * each(lambda y, x: stats.norm.pdf(y, x, 4))(y, x),
    ),
    "separate items": (
        lambda x: {("a", "b"): smc.StudentT([2, 6], [x, -x], [0.5, 1])},
        each(lambda y, x: stats.t.pdf(y, [2, 6], x, [0.5, 1])),
    ),
    "beside a normal": (
        lambda x: {"a": smc.Laplace(x, 1), "b": smc.Normal(-x, 3)},
        each(lambda y, x: np.column_stack([stats.laplace.pdf(y[0], x[:, 0]), stats.norm.pdf(y[1], x[:, 1], 3)])),
    ),
}


@pytest.mark.thorough
@pytest.mark.parametrize("name", VECTORS)
@pytest.mark.slow_where("compiled-(a mixture|beside)")
def test_vectors_with_missing_cells(name, engine):
    noise, density = VECTORS[name]
    model = custom(observe=sensor(lambda x, step: noise(x.x), ["a", "b"]))
    assert_matches(model, PAIRS, exact(density, PAIRS.to_numpy()), engine)


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["Student", "Laplace", "two normals", "a simulator's Laplace"])
@pytest.mark.slow_where("compiled-(Student|two|a sim)")
def test_noisy_moves(name, engine):
    noise, density = NOISES[name.removeprefix("a simulator's ")]
    move = transition(lambda x, step: {"x": noise(x.x)})
    if name not in NOISES:
        move = transition(sample=lambda x, step, rng: {"x": rng.laplace(x.x, 0.7)})
    model, rows = custom(move, lambda x, step: {"y": smc.Normal(x.x, 1.5)}), [0.3, 4.0, np.nan, 1.5]
    assert_matches(
        model, rows, exact(lambda y, x: stats.norm.pdf(y, x, 1.5), rows, density(GRID, GRID[:, None])), engine
    )
    # One particle still has a spread, so the normal part of the noise has not been drawn.
    alone = smc.particle_filter(custom(move, initial={"x": 0.0}), [np.nan] * 2, method="rao_blackwell", n_particles=1)
    assert alone.std.x[1] > 0


def test_a_reading_of_sampled_states_keeps_its_own_density():
    model = custom(
        lambda x, step: {"h": x.h, "x": smc.Normal(x.x, 1)},
        sensor(lambda x, step: {"a": smc.StudentT(3, np.sin(x.h), 1), "b": smc.Normal(x.x, 1)}, ["a", "b"]),
        {"h": 0.5, "x": smc.Normal(0, 1)},
    )
    result = smc.particle_filter(model, PAIRS, method="rao_blackwell", n_particles=2, rng=0)
    rest = smc.kalman_filter(custom(), PAIRS.b.to_numpy()).log_likelihood
    assert result.log_likelihood == pytest.approx(rest + np.nansum(stats.t.logpdf(PAIRS.a, 3, np.sin(0.5))))
    assert "shared covariance" in result.method


def test_the_harness_notices_wrong_degrees_of_freedom():
    with pytest.raises(AssertionError):
        model = custom(observe=lambda x, step: {"y": smc.StudentT(3.5, x.x, 0.5)})
        assert_matches(model, Y, exact(NOISES["Student"][1]), "compiled")


@pytest.mark.filterwarnings("ignore::smc.DegeneracyWarning")
@pytest.mark.parametrize(("name", "reading"), [("Laplace", 1e17), ("Student", 1e160)])
def test_a_fill_value_is_not_blamed_on_the_sensor(name, reading, engine):
    model = custom(observe=lambda x, step: {"y": NOISES[name][0](x.x)})
    assert smc.log_likelihood(model, [0.0, reading], method="rao_blackwell", engine=engine, rng=0) < -1000
