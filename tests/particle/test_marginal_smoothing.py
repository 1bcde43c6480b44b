"""The Rao-Blackwellised smoother, against enumeration, Kalman and quadrature."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import smc
from smc.particle import marginal_smoothing
from tests.builders import constant_velocity, custom, everything, opaque, sensor, transition, walk
from tests.oracles import assert_mean, on_a_grid
from tests.switching import JUMPY, enumerated, switching
from tests.test_cases import EYE, SINGULAR, Y

pytestmark = pytest.mark.filterwarnings("ignore::smc.DegeneracyWarning")


def smoothed(model, data, n_runs=16, n_particles=2000, **options):
    options |= {"filter": "rao_blackwell", "n_particles": n_particles, "n_paths": n_particles}
    return [smc.particle_smoother(model, data, rng=seed, **options) for seed in range(n_runs)]


def assert_matches_enumeration(runs):
    joint, modes, means, covariances = enumerated()
    weights = joint / joint.sum()
    products = np.einsum("s,sij->ij", weights, covariances + means[:, :, None] * means[:, None])
    paths = [{name: run.paths[name].unstack().to_numpy() for name in ("mode", "x")} for run in runs]
    assert_mean([run.probabilities("mode")[1] for run in runs], weights @ modes)
    assert_mean([run.mean.x for run in runs], weights @ means)
    assert_mean([path["x"].T @ path["x"] / len(path["x"]) for path in paths], products)
    assert_mean([path["mode"].T @ path["x"] / len(path["x"]) for path in paths], (weights * modes.T) @ means)
    assert_mean([path["mode"].T @ path["mode"] / len(path["x"]) for path in paths], (weights * modes.T) @ modes)


@pytest.mark.thorough
@pytest.mark.parametrize("method", ["auto", "exact", "genealogy"])
def test_whole_paths_of_a_switching_model_match_enumeration(method, engine):
    n_particles = 500 if method == "exact" else 2000
    assert_matches_enumeration(smoothed(switching(), JUMPY, 16, n_particles, method=method, engine=engine))


def test_named_states_of_a_model_that_cannot_be_traced():
    assert_matches_enumeration(smoothed(switching(opaque), JUMPY, linear_states=["x"], ess_threshold=1.0))


def test_the_harness_notices_proposals_that_ignore_the_weights(monkeypatch):
    original = marginal_smoothing._sorted
    monkeypatch.setattr(marginal_smoothing, "_sorted", lambda a, b, weights, c: original(a, b, 1 + 0 * weights, c))
    with pytest.raises(AssertionError):
        assert_matches_enumeration(smoothed(switching(), JUMPY, ess_threshold=0.0))


def test_backward_sampling_keeps_paths_that_the_genealogy_loses():
    data = switching().simulate(200, rng=0)[1]
    backward, genealogy = (smoothed(switching(), data, 1, 300, method=name)[0] for name in ("auto", "genealogy"))
    assert "backward sampling" in backward.method
    assert backward.n_distinct[:50].median() > 100 > 10 * genealogy.n_distinct[:50].median()


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("case", "named"),
    [
        (everything(), ["z[1]"]),
        (everything(), ["total"]),
        ((constant_velocity(SINGULAR, SINGULAR), Y), None),
        ((constant_velocity(SINGULAR, EYE), Y), ["v"]),
        ((constant_velocity(SINGULAR, EYE), Y), ["p"]),
    ],
)
def test_sampled_floats_sub_steps_and_singular_noise(case, named, engine):
    exact, runs = smc.kalman_smoother(*case), smoothed(*case, 12, linear_states=named, engine=engine)
    assert_mean([run.mean for run in runs], exact.mean.to_numpy(), slack=1e-12)
    assert_mean([run.std for run in runs], exact.std.to_numpy(), slack=1e-12)


def test_a_simulator_is_sampled_backwards():
    model = custom(transition(sample=lambda x, step, rng: {"x": x.x + rng.standard_t(3, len(x))}))
    assert "backward sampling" in smoothed(model, Y, 1)[0].method


def test_an_angle_that_may_go_more_than_half_a_turn():
    """The turn is three times a linear state, so that the number of whole turns matters to it."""
    model = custom(
        lambda x, step: {"x": smc.Normal(x.x, 0.3), "angle": smc.Normal(3 * x.x, 0.5)},
        lambda x, step: {"y": smc.VonMises(x.angle, 4.0)},
        {"x": smc.Normal(0.5, 1), "angle": 0.0},
        angles=["angle", "y"],
    )
    grid, turns = np.linspace(-6, 7, 651), np.linspace(-3, 3, 121)
    readings = [2.9, -2.8, 2.0]
    spread = stats.norm.pdf(turns, 0, 0.5) * (turns[1] - turns[0])
    likelihoods = [stats.vonmises.pdf(y, 4.0, 3 * grid[:, None] + turns) @ spread for y in readings]
    _, _, exact = on_a_grid(grid, stats.norm.pdf(grid, 0.5), stats.norm.pdf(grid, grid[:, None], 0.3), likelihoods)
    runs = smoothed(model, [np.nan, *readings], n_particles=4000)
    assert runs[0].linear_states == ("x",)
    assert_mean([run.mean.x[:3] for run in runs], exact @ grid)
    assert_mean([(run.std.x**2 + run.mean.x**2)[:3] for run in runs], exact @ grid**2)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (walk(1e-10, 1e-10, smc.Normal(1.7e9, 1e-5)), 1.7e9 + 1e-5 * np.array([0, 1.0, -0.5, 2])),
        (constant_velocity([[1e-12, 0], [0, 0]], 1e14 * np.eye(2), 1e-12), [0, 1 + 1e-6, 2 - 1e-6, 3.0]),
    ],
)
def test_noise_that_is_tiny_beside_a_mean_or_a_vague_start(model, y):
    exact, (result,) = smc.kalman_smoother(model, y), smoothed(model, y, 1, 4000)
    assert np.abs(result.std / exact.std - 1).max(axis=None) < 0.1


@pytest.mark.parametrize("rare", [0, 1])
def test_a_label_that_is_rescued_from_a_tiny_weight(rare):
    def read(x, step):
        return {"y": smc.Normal(x.h + x.x, 1), "z": smc.Normal(10.0 * (x.k == rare), 1)}

    model = custom(
        lambda x, step: {"k": x.k, "h": smc.Normal(x.h, 1), "x": x.x},
        sensor(read, ["y", "z"]),
        {"k": smc.Bernoulli(0.5), "h": smc.Normal(0, 1), "x": 0.0},
    )
    data = pd.DataFrame({"y": [np.nan, np.nan, np.nan, 3.0], "z": [0.0, np.nan, np.nan, 20.0]})
    runs = smoothed(model, data, 12, linear_states=["x"], ess_threshold=0.0)
    assert_mean([run.mean.h for run in runs], smc.kalman_smoother(walk(), data.y).mean.x)
    assert runs[0].n_distinct.min() > 300
