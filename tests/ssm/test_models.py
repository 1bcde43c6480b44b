"""Declaring and simulating models, and the mistakes that people make in them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import smc
from tests.builders import custom, frame, sensor, transition, walk
from tests.oracles import RARE, assert_filter_matches

Y, VECTOR = [1.0, 2.0, 3.0], {"x": smc.Normal(0, 1), "z": smc.Normal([0, 0], 1)}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: custom(initial=[smc.Normal(0, 1)]), "`initial` must map"),
        (lambda: custom(initial={"x": 0, ("x", "v"): [0, 0]}), "name of its own"),
        (lambda: custom(initial={"x": np.eye(2)}), "scalar or a vector"),
        (lambda: custom(initial={"x": stats.norm}), "frozen"),
        (lambda: smc.StateSpaceModel({"x": 0}, smc.Transition, walk().observation), "instance"),
        (lambda: custom(smc.Transition()), "distribution or sample"),
        (lambda: custom(observe=[walk().observation] * 2), "observed twice"),
        (lambda: custom(observe=sensor(lambda x, step: {}, columns=[])), "must list the columns"),
        (lambda: custom(angles=["xx"]), "Did you mean 'x'"),
        (lambda: custom(angles="x"), "list of names"),
        (lambda: custom(time_unit="month"), "fixed duration"),
        (lambda: custom(time_unit=3600), "fixed duration"),
        *[(lambda u=u: custom(time_unit=u), "fixed duration") for u in ("MS", "3MS", "P1M", "PT0.5H", "1,5h")],
        (lambda: custom(transition(lambda x, step: {}, max_dt=0)), "max_dt"),
        (lambda: custom(transition(lambda x, step: {}, accumulators=["cases"])), "'cases'"),
    ],
)
def test_bad_declarations(make, message):
    with pytest.raises(smc.ModelError, match=message):
        make()


@pytest.mark.parametrize(
    ("move", "message"),
    [
        (lambda x, step: smc.Normal(x.x, 1), "mapping"),
        (lambda x, step: {"x": x.x}, r"'z' must be given.*x\['z'\]"),
        (lambda x, step: {"x": x.x, "zz": x.z}, "Did you mean 'z'"),
        (lambda x, step: {"x": x.X, "z": x.z}, "Did you mean 'x'"),
        (lambda x, step: {"x": x.x * step.time, "z": x.z}, "dt and t"),
        (lambda x, step: {"x": x.z, "z": x.z}, r"\(131, 2\).*\(131,\)"),
        (lambda x, step: {"x": x.x, "z": smc.Normal(x.x, 1)}, r"\(131,\).*\(131, 2\)"),
        (lambda x, step: {"x": np.array([1.0, 2.0]), "z": x.z}, r"\(2,\).*\(131,\)"),
        (lambda x, step: {"x": np.log(x.x), "z": x.z}, r"row 1: state 'x' must be finite, got nan"),
        (lambda x, step: {"x": smc.lookup([1.0, 2.0], np.floor(x.x)), "z": x.z}, "index 0 of smc.lookup"),
        (lambda x, step: {"x": smc.Normal(x.x, 1.5 - step.t), "z": x.z}, "row 2: scale of Normal .* got -0.5"),
        (transition(sample=lambda x, step, rng: {"x": rng.normal(0, x.x), "z": x.z}), "row 1: .*scale"),
    ],
)
def test_mistakes_in_a_transition(move, message, engine):
    with pytest.raises(smc.ModelError, match=message):
        smc.particle_filter(
            custom(move, initial=VECTOR), Y, n_particles=2 if "131" in message else 99, engine=engine, rng=0
        )


@dataclass
class Drift(smc.Transition):
    sigma: float
    max_dt: float

    def distribution(self, x, step):
        return {"x": smc.Normal(x.x, self.sigma)}


def test_an_error_shows_the_parameters(engine):
    with pytest.raises(smc.ModelError, match=r"Drift\(sigma=-2, max_dt=1\) at row 1: scale"):
        smc.log_likelihood(custom(Drift(-2, 1)), Y, engine=engine)


def test_states_are_read_only(engine):
    def move(x, step):
        x.x[:] += 1
        return {"x": x.x}

    with pytest.raises(ValueError, match="read-only"):
        smc.particle_filter(custom(move), Y, engine=engine)


def test_states_swap_and_types_settle(engine):
    def move(x, step):
        z = x.z.copy()
        z[:, 0] = z[:, 0] + 0.5
        return {"a": x.b, "b": x.a, "x": x.late, "late": x.late + 0.25, "z": z, "on": ~x.on}

    model = custom(move, initial={"a": 1, "b": 2, "x": 0, "late": 0, "z": [0, 0], "on": True})
    last = smc.particle_filter(model, [np.nan] * 4, engine=engine).particles
    assert last.iloc[0].to_dict() == {"a": 2, "b": 1, "x": 0.5, "late": 0.75, "z[0]": 1.5, "z[1]": 0, "on": False}
    assert [dtype.kind for dtype in last.dtypes] == list("iiffffb")


def test_log_likelihood_methods_and_missing_cells(engine):
    def density(y, x, step):
        return sum(np.where(np.isnan(y[c]), 0.0, smc.Normal(x.x, 1).logpdf(y[c])) for c in "ab")

    data = pd.DataFrame({"a": [1, np.nan, np.nan], "b": [0.5, np.nan, 2]})
    with pytest.raises(smc.DataError, match=r"\['a'\] are missing in row 2.*handles_missing"):
        smc.particle_filter(custom(observe=sensor(columns="ab", log_likelihood=density)), data, engine=engine)
    exact = smc.kalman_filter(
        custom(observe=smc.LinearGaussianObservation([[1], [1]], np.eye(2), columns=["a", "b"])), data
    )
    assert_filter_matches(
        custom(observe=sensor(columns="ab", log_likelihood=density, handles_missing=True)), data, engine, exact
    )


def test_a_scale_of_zero_for_some_particles_is_a_density_of_zero(engine):
    model = custom(observe=lambda x, step: {"y": smc.Normal(x.x, x.x)}, initial={"x": smc.Bernoulli(0.5)})
    assert smc.particle_filter(model, [1.0], engine=engine, rng=0).mean.x[0] == 1


def test_frozen_normals_are_linear_gaussian():
    model = custom(
        lambda x, step: {"x": stats.norm(x.x, scale=1)}, initial={("x",): stats.multivariate_normal([0], [[1]])}
    )
    assert smc.kalman_filter(model, Y).log_likelihood == pytest.approx(-5.231597971)


def test_simulated_noise_has_the_declared_distribution():
    times = np.cumsum(np.random.default_rng(0).exponential(size=3000))
    states, data = walk(Q=lambda step: 4 * step.dt, R=9).simulate(times, rng=0)
    assert stats.kstest(np.diff(states.x) / np.sqrt(4 * np.diff(times)), "norm").pvalue > RARE
    assert stats.kstest((data.y - states.x) / 3, "norm").pvalue > RARE


def test_simulate_keeps_covariates_types_and_angles():
    model = smc.StateSpaceModel(
        {"count": 0, "heading": 3.0},
        transition(lambda x, step: {"count": x.count + step["u"], "heading": x.heading + 1}),
        sensor(lambda x, step: {"y": smc.Poisson(x.count), "b": smc.Normal(x.heading + 7, 0.1)}, ["y", "b"]),
        angles=["heading", "b"],
    )
    covariates = pd.DataFrame({"u": [0, 2, 3]}, index=pd.date_range("2020", periods=3))
    states, data = model.simulate(covariates, rng=0)
    assert states["count"].tolist() == [0, 2, 5] and data.y.dtype == states["count"].dtype == np.int64
    assert states.heading.tolist() == pytest.approx([3, 4 - 2 * np.pi, 5 - 2 * np.pi])
    assert data.b.abs().max() <= np.pi and list(covariates) == ["u"]
    assert data.equals(model.simulate(covariates, rng=0)[1])
    assert smc.particle_filter(model, data, rng=0).mean["count"].tolist() == [0, 2, 5]


@pytest.mark.parametrize("options", [{}, {"t0": 1990}, {"t0": "2020-01-01", "time_unit": "1h"}, {"time_unit": "1h"}])
def test_simulating_a_count_gives_valid_input(options):
    model = custom(lambda x, step: {"x": x.x + step.dt}, initial={"x": 0}, **options)
    states, data = model.simulate(3, rng=0)
    assert states.x.tolist() == smc.kalman_filter(model, data).mean.x.tolist() == list(np.arange(3) + ("t0" in options))


def test_a_model_keeps_what_it_is_given_and_runs_see_changes():
    model = custom(Drift(1.0, 1.0))
    before = smc.kalman_filter(model, frame(Y)).log_likelihood
    model.transition.sigma = 2.0
    assert smc.kalman_filter(model, Y).log_likelihood == pytest.approx(smc.kalman_filter(walk(Q=4), Y).log_likelihood)
    assert before == pytest.approx(-5.231597971) and "Drift(sigma=2.0" in repr(model)
