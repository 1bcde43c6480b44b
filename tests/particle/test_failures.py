"""A filter that has lost the posterior says so, and a healthy one does not."""

import pickle

import numpy as np
import pandas as pd
import pytest

import smc
from smc import models
from tests.builders import custom, frame, walk

STATES = ("x", "y", "vx", "vy")


def dead_reckoning(sigma=0.01, spread=10, n_rows=300):
    start = {STATES: smc.Normal([0, 0, 0, 0], [spread, spread, 1, 1])}
    model = smc.StateSpaceModel(start, models.ConstantVelocity(sigma), models.Position(8))
    return model, model.simulate(n_rows, rng=0)[1]


def level_shift():
    return walk(Q=0.002, start=smc.Normal(0, 0.4)), frame(np.repeat([0.0, 3.0], [30, 40]))


def hidden_constant():
    """Both states have plenty of noise, but their difference has none."""
    gauges = smc.LinearGaussianObservation([[1, 1], [1, -1]], np.diag([0.5, 60]), columns=["sum", "difference"])
    move = smc.LinearGaussianTransition(np.eye(2), np.ones((2, 2)))
    model = smc.StateSpaceModel({("a", "b"): smc.Normal([0, 0], 0.5)}, move, gauges)
    return model, model.simulate(300, rng=0)[1]


def outlier(size):
    return walk(Q=0.09, R=0.25, F=0.95), frame(np.r_[np.zeros(8), size, np.zeros(40)])


FAILURES = {
    "impoverished": (dead_reckoning, r"'v?[xy]'.* has only a few distinct values .* regularize=True"),
    "entangled": (hidden_constant, r"a combination of '[ab]' and other states has only a few distinct values"),
    "outrun": (level_shift, r"at row 3\d: the readings have kept pulling 'x' one way"),
    "collapsed": (lambda: outlier(9.0), r"collapsed at row 8, .* chiefly in 'x'.*\(y=9\).* the guided filter"),
    "rounded": (lambda: outlier(1e20), r"at row 8, which reads y=1e\+20.* round to one value"),
}


@pytest.mark.parametrize("name", FAILURES)
def test_each_kind_of_failure_gets_one_warning(name, engine):
    make, message = FAILURES[name]
    with pytest.warns(smc.DegeneracyWarning, match=message) as caught:
        result = smc.particle_filter(*make(), engine=engine, rng=0)
    assert len(caught) == 1 and not result.reliable and result.log_likelihood_se == np.inf
    row = int(str(caught[0].message).split("at row ")[1].split()[0].strip(":,"))
    assert np.isinf(result.mcse.loc[row]).all() and np.isfinite(result.mcse.loc[0]).all()
    assert "Not reliable" in repr(result) and not pickle.loads(pickle.dumps(result)).reliable


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore::smc.DegeneracyWarning")
@pytest.mark.parametrize("name", ["impoverished", "entangled", "outrun", "collapsed"])
def test_at_most_one_row_is_two_standard_deviations_out_with_a_small_error_bar(name):
    model, data = FAILURES[name][0]()
    exact = smc.kalman_filter(model, data)
    for seed in range(10):
        result = smc.particle_filter(model, data, rng=seed)
        errors = (result.mean - exact.mean).abs()
        assert ((errors > 2 * exact.std) & (errors > 4 * result.mcse)).any(axis=1).sum() <= 1


def test_a_heavy_tail_is_named_or_widens_the_error_bar(recwarn):
    model, data = outlier(3.1)
    exact = smc.kalman_filter(model, data[:9]).mean.x[8]
    runs = [smc.particle_filter(model, data[:9], rng=seed) for seed in range(100)]
    assert sum(abs(run.mean.x[8] - exact) > 2 * run.mcse.x[8] for run in runs) <= 12
    assert any("heavy-tailed weights" in str(warning.message) for warning in recwarn)


def test_error_bars_return_once_the_model_has_forgotten_the_failure():
    model, data = outlier(9.0)
    with pytest.warns(smc.DegeneracyWarning):
        result = smc.particle_filter(model, data, rng=0)
    errors = (result.mean - smc.kalman_filter(model, data).mean).abs()
    assert (result.mcse.x[30:] < 0.03).all() and (errors.x <= 4 * result.mcse.x).all()


def test_error_bars_never_return_for_a_constant_that_has_died_out():
    model = custom(lambda x, step: {"x": x.x})
    with pytest.warns(smc.DegeneracyWarning):
        result = smc.particle_filter(model, frame(np.r_[0.0, 30.0, np.zeros(100)]), rng=0)
    assert np.isinf(result.mcse.x[1:]).all()


@pytest.mark.parametrize("method", ["bootstrap", "guided", "auxiliary", "rao_blackwell"])
def test_healthy_runs_with_certain_states_and_angles_are_quiet(method):
    def move(x, step):
        flow = smc.Normal(x.x, 0.5)
        return {"x": flow, "clock": x.clock + 0.1, "heading": smc.Normal(x.heading + 1, 0.3)}

    def observe(x, step):
        return {"y": smc.Normal(x.x, 1.0), "compass": smc.Normal(x.heading, 0.5)}

    start = {"x": smc.Normal(0, 1), "clock": 1e6, "heading": smc.Normal(3, 0.3)}
    gauges = type("Gauges", (smc.Observation,), {"columns": ["y", "compass"], "distribution": staticmethod(observe)})
    model = custom(move, gauges(), start, angles=["heading", "compass"])
    result = smc.particle_filter(model, model.simulate(300, rng=0)[1], n_particles=4000, method=method, rng=0)
    assert result.reliable and np.isfinite(result.mcse).all(axis=None)


def test_the_remedy_applies_to_the_model():
    def message(initial, move, **options):
        model = custom(move, lambda x, step: {"y": smc.Normal(x.x + x.bias, 0.5 + np.abs(x.x) / 9)}, initial)
        with pytest.warns(smc.DegeneracyWarning) as caught:
            smc.particle_filter(model, model.simulate(500, rng=0)[1], n_particles=300, rng=0, **options)
        return str(caught[0].message)

    def move(x, step):
        return {"x": smc.Normal(np.sin(x.x), 1.0), "bias": x.bias}

    continuous = message({"x": smc.Normal(0, 1), "bias": smc.Normal(0, 0.1)}, move)
    assert "integrates out 'bias'" in continuous and "regularize=True" in continuous and "Kalman" not in continuous
    with pytest.warns(smc.DegeneracyWarning, match="Kalman routines, since this model is linear-Gaussian"):
        smc.particle_filter(*dead_reckoning(), rng=0)
    label = custom(
        lambda x, step: {"x": smc.Normal(0, 3), "label": x.label}, None, {"x": 0.0, "label": smc.Poisson(900)}
    )
    with pytest.warns(smc.DegeneracyWarning, match=r"'label' has only .* Use more particles\.$"):
        smc.particle_filter(label, frame(np.zeros(300)), n_particles=300, rng=0)


@pytest.mark.thorough
@pytest.mark.parametrize("name", FAILURES)
def test_a_live_filter_warns_once_at_the_same_row_and_remembers_it(name, tmp_path):
    model, data = FAILURES[name][0]()
    with pytest.warns(smc.DegeneracyWarning) as in_batch:
        batch = smc.particle_filter(model, data, rng=0)
    live, reliable, errors = smc.ParticleFilter(model, rng=0), [], []
    with pytest.warns(smc.DegeneracyWarning) as caught:
        for time, row in data.iterrows():
            reliable.append(live.update(row, time=time).reliable)
            errors.append(live.mcse)
            if time % 20 == 9:
                live.save(tmp_path / "filter.npz")
                live = smc.ParticleFilter.load(tmp_path / "filter.npz", model)
    row, message = reliable.index(False), str(caught[0].message)
    assert len(caught) == 1 and not any(reliable[row:])
    assert f"at row {row}" in message and f"at row {row}" in str(in_batch[0].message)
    assert name == "rounded" or f"(1 of {row + 1} rows so far)" in message
    np.testing.assert_array_equal(errors, batch.mcse)


def test_whatever_is_made_from_a_lost_filter_is_not_reliable():
    model, data = dead_reckoning()
    tracks = pd.concat([data.assign(track=1), data[:3].assign(track=2)])
    with pytest.warns(smc.DegeneracyWarning):
        lost = smc.particle_filter(model, data, rng=0)
        pooled = smc.replicate(model, data, n_runs=3, rng=0)
        both = smc.particle_filter(model, tracks, by="track", rng=0)
    with pytest.warns(smc.DegeneracyWarning, match="distinct values"):
        smoothed = smc.particle_smoother(model, data, rng=0)
    assert not any(result.reliable for result in (pooled, smoothed, both, smc.forecast(model, lost, 2, rng=0).states))
    assert both[2].reliable and np.isinf(pooled.mcse.iloc[-1]).all()


def test_the_likelihood_alone_warns_of_rounded_weights():
    with pytest.warns(smc.DegeneracyWarning, match="round to one value"):
        smc.log_likelihood(*outlier(9.96921e36), rng=0)


@pytest.mark.parametrize("method", ["bootstrap", "guided", "auxiliary"])
@pytest.mark.parametrize("shift", [5, 12])
def test_a_large_shift_is_noticed_within_a_few_rows(shift, method):
    """The cloud narrows as it is left behind, so its weights stay healthy and its pulls small."""
    data = frame(np.repeat([0.0, shift], 30) + np.random.default_rng(0).normal(size=60))
    with pytest.warns(smc.DegeneracyWarning, match="at row 3[0-5]"):
        smc.particle_filter(level_shift()[0], data, n_particles=20_000, method=method, rng=0)
