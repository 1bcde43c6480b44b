"""One trace serves all the parameters: it must give what the plain model gives, at values that it has never seen."""

import copy
import functools
import math

import numpy as np
import pandas as pd
import pytest

import smc
from tests.builders import custom, everything, frame, opaque, sensor, transition, walk
from tests.inference.problems import NILE, PRIOR, Drift, Gauge, level, unconverged

m = smc.models
PLANE = {("x", "y", "vx", "vy"): smc.Normal(np.zeros(4), 1)}
DATA = frame([1, np.nan, 2, 0.5, 1], [0, 1, 1, 3, 6], x=[0.5, 1, np.nan, 2, 3], u=[1, 2, 3, 2, 1], kind=list("abaab"))


def matrices(a, b):
    return smc.StateSpaceModel(
        {"p": smc.Diffuse(), "v": smc.Normal(a, b)},
        smc.LinearGaussianTransition(
            lambda step: [[1, step.dt], [0, a]], lambda step: b * np.array([[step.dt, a], [a, 1]]), [a, 0]
        ),
        smc.LinearGaussianObservation(np.eye(2), np.diag([a, b**2]), columns=["x", "y"]),
    )


def by_label(a, b):
    def observe(x, step):
        return {"y": smc.Normal(x.x + math.sqrt(step["u"]), {"a": a, "b": b}[step["kind"]])}

    return custom(lambda x, step: {"x": smc.Normal(a * x.x, step.dt)}, observe, {"x": b}, t0=-1)


TRACED = {
    "by label": by_label,
    "scalar matrices": lambda a, b: walk(lambda step: a * step.dt, b, smc.Normal(a, b), F=a),
    "copied": lambda a, b: copy.deepcopy(walk(lambda step: step.dt, b + a)),
    "velocity": lambda a, b: smc.StateSpaceModel(PLANE, m.ConstantVelocity([a, b]), m.Position(b)),
    "correlated": lambda a, b: smc.StateSpaceModel(PLANE, m.CorrelatedRandomWalk(a, b), m.Position([1, b])),
    "trend": lambda a, b: m.structural(
        [m.LocalLinearTrend(a, b)], a + b, initial={"level": smc.Normal(0, 1), "slope": smc.Normal(0, a)}
    ),
}
REBUILT = {
    "math": lambda a, b: walk(lambda step: math.sqrt(a) * step.dt, b),
    "branch": lambda a, b: walk(lambda step: step.dt, b if a > 0.4 else 2 * b),
    "swallowed": lambda a, b: walk(lambda step: step.dt, _or_one(b)),
    "t0": lambda a, b: walk(lambda step: step.dt, b, t0=-a),
    "max_dt": lambda a, b: custom(transition(lambda x, step: {"x": smc.Normal(b * x.x / 2, step.dt)}, max_dt=3 * a)),
}


def _or_one(value):
    try:
        return float(value)
    except Exception:
        return 1.0


def likelihood_of(build, data=DATA, method="kalman", **options):
    return smc.Likelihood(build, {"a": 0.5, "b": 1.0}, data, method, **options)


@pytest.mark.parametrize("name", ["matrices", *TRACED, *REBUILT])
def test_the_kalman_likelihood(name):
    build = (TRACED | REBUILT).get(name, matrices)
    likelihood = likelihood_of(build)
    assert (likelihood.engine_reason is not None) == (name in REBUILT)
    for values in [0.3, 1.7], [0.8, 0.6]:
        truth = smc.kalman_filter(build(*values), DATA).log_likelihood
        assert likelihood(np.array(values)) == pytest.approx(truth, rel=1e-11)


@pytest.mark.thorough
@pytest.mark.parametrize("method", ["bootstrap", "guided", "auxiliary", "rao_blackwell"])
@pytest.mark.parametrize("name", ["by label", "scalar matrices", "velocity", "branch"])
def test_the_particle_likelihood(name, method):
    build, values = (TRACED | REBUILT)[name], np.array([0.3, 1.7])
    likelihood, truth = likelihood_of(build, method=method, n_particles=2000), smc.kalman_filter(build(*values), DATA)
    ratios = np.exp([likelihood(values, key) - truth.log_likelihood for key in range(15)])
    assert (likelihood.engine_reason is not None) == (name in REBUILT)
    assert abs(ratios.mean() - 1) < 5 * ratios.std() / 15**0.5 + 1e-9
    assert likelihood(values, 3) == likelihood(values, 3)


def test_sub_steps_accumulators_and_several_frames():
    model, data = everything()

    def build(a, b):
        extra = sensor(lambda x, step: {"w": smc.Normal(a * x.z[:, 1], b)}, ["w"])
        return smc.StateSpaceModel(model.initial, model.transition, [*model.observation, extra], t0=model.t0)

    frames = [data.ffill(), pd.DataFrame({"w": [0.3, 1.0]}, [0.7, 3.0])]
    likelihood = likelihood_of(build, frames)
    assert likelihood.engine_reason is None
    assert likelihood(np.array([2, 0.4])) == pytest.approx(smc.kalman_filter(build(2, 0.4), frames).log_likelihood)


@pytest.mark.filterwarnings(unconverged)
@pytest.mark.parametrize("sampler", [smc.kalman_mcmc, smc.pmmh])
def test_nothing_is_built_or_traced_inside_the_loop(sampler):
    def count_builds(n_draws):
        calls = []
        sampler(lambda **given: calls.append(1) or level(**given), PRIOR, NILE[:9], n_draws=n_draws, n_warmup=0, rng=0)
        return len(calls)

    assert count_builds(10) == count_builds(300) < 50


@pytest.mark.filterwarnings(unconverged)
def test_a_model_that_cannot_be_traced():
    def build(r):
        return custom(observe=lambda x, step: {"y": smc.Normal(opaque(x.x), r)})

    posterior = smc.pmmh(build, {"r": smc.Uniform(1, 2)}, [1.0], n_particles=20, n_draws=5, n_warmup=0, rng=0)
    assert posterior.engine == "numpy" and "builders.py" in posterior.engine_reason and len(posterior.draws) == 20


@pytest.mark.parametrize("run", [smc.kalman_mcmc, smc.pmmh, smc.particle_gibbs, smc.smc2])
@pytest.mark.parametrize(
    ("build", "prior", "message"),
    [
        (lambda q: walk(q), {"Q": smc.HalfNormal(1)}, "names 'Q'.*Did you mean 'q'"),
        (lambda q, r: walk(q, r), {"q": smc.HalfNormal(1)}, "takes 'r', which the prior lacks"),
        (walk(), {"q": smc.HalfNormal(1)}, r"must be a function, build\(q\)"),
        (lambda q: None, {"q": smc.HalfNormal(1)}, "must return a StateSpaceModel"),
        (lambda q: walk(q), {"q": 1.0}, "To hold a parameter fixed"),
        (lambda q: walk(q), {"q": smc.Poisson(3)}, "must range freely"),
        (lambda q: walk(q), {"q": smc.Normal(1, 0)}, "has no spread"),
        (lambda q: walk(q[0]), {"q": smc.MultivariateNormal([9, 9], np.ones((2, 2)))}, "has no spread"),
        (lambda q, r: walk(q, r), {("q", "r"): smc.HalfNormal([1, 1])}, "For a joint distribution"),
        (lambda q: walk(q), {"q": smc.Normal(0.5, 1)}, r"With q=-\d.*\bQ\b"),
        (lambda q: custom(initial={"x": smc.Normal(0, q)}), {"q": smc.Normal(0.5, 1)}, r"With q=-\d.*scale"),
        (lambda q: m.structural([m.LocalLevel(q)], 1, initial={"level": 0}), {"q": smc.Normal(1, 1)}, r"With q=-\d"),
    ],
)
def test_slips_are_named(run, build, prior, message):
    with pytest.raises(smc.ModelError, match=message):
        run(build, prior, [1, 2, 3], rng=0)


def test_a_start_outside_the_prior():
    with pytest.raises(smc.ModelError, match="noise=-1, which must lie strictly between 0 and inf"):
        smc.kalman_mcmc(level, PRIOR, NILE, start={"drift": 3, "noise": -1})


def test_particle_gibbs_says_when_it_has_no_density():
    def simulated(q):
        return custom(transition(sample=lambda x, step, rng: {"x": rng.normal(x.x, q)}))

    def fixed_first(q):
        return smc.StateSpaceModel({"level": 1000 * q}, Drift(40), Gauge(120))

    run = functools.partial(smc.particle_gibbs, prior={"q": smc.HalfNormal(1)}, rng=0)
    with pytest.raises(smc.ModelError, match=r"defines only sample\. Use pmmh"):
        run(simulated, data=[1, 2])
    with pytest.raises(smc.ModelError, match="cannot move while the path is held"):
        run(fixed_first, data=NILE[:3])


def first_rate(b):
    return custom(lambda x, step: {"x": np.full_like(x.x, b)}, initial={"x": 0})


def shift_if_a_number(b):
    shift = b if isinstance(b, float) else 0.0
    return custom(lambda x, step: {"x": 0 * x.x + shift}, initial={"x": 0.0})


@pytest.mark.parametrize("build", [first_rate, shift_if_a_number])
def test_a_round_start_hides_nothing_from_the_trace(build):
    assert smc.maximum_likelihood(build, {"b": 0.0}, [0, 0.25, 0.75], rng=0).parameters.b == pytest.approx(0.5)


def test_a_coefficient_of_zero_does_not_excuse_a_missing_covariate():
    def build(b):
        return custom(
            observe=sensor(lambda x, step: {"y": smc.Normal(b * step["u"], 1), "z": smc.Normal(x.x, 1)}, "yz")
        )

    with pytest.raises(smc.DataError, match="'u' is missing in row 1"):
        smc.kalman_mcmc(build, {"b": smc.Normal(0, 1)}, frame([1.0, 2.0], u=[1, np.nan], z=[1, np.nan]), rng=0)


def test_a_path_is_not_scored_across_starts_of_different_dimension():
    def build(b):
        return custom(initial={"x": smc.Normal(0, 0.01) if b > 0 else 0.0}, t0=-1)

    with pytest.raises(smc.ModelError, match="which states start from a constant"):
        smc.particle_gibbs(build, {"b": smc.Normal(0, 1)}, [0.3, -0.2], n_particles=20, rng=0)
