"""One seed, one answer; and results that cannot be changed."""

import dataclasses
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import smc
from smc.engine import compiled_backend
from smc.engine.loop import Run
from smc.engine.preparation import PreparedModel
from smc.engine.sweeper import Settings
from smc.particle.bootstrap import bootstrap
from smc.ssm.model import specify
from smc.ssm.schedule import Schedule
from tests.builders import custom, frame, walk

DATA = frame(np.sin(np.arange(12.0)))


def same(a, b):
    return (
        a.to_frame().equals(b.to_frame()) and a.particles.equals(b.particles) and np.array_equal(a.weights, b.weights)
    )


@pytest.mark.parametrize("scheme", smc.resampling.__all__)
def test_threads_and_chunks_change_nothing(scheme, monkeypatch, eager_threads):
    def run(n_threads):
        return smc.particle_filter(walk(), DATA, n_particles=3001, resampling=scheme, n_threads=n_threads, rng=5)

    whole = run(1)
    assert all(same(whole, run(n_threads)) for n_threads in (2, 5))
    monkeypatch.setattr(compiled_backend, "_WORK_PER_CHUNK", 100)
    assert all(same(whole, run(n_threads)) for n_threads in (1, 2, 5))


def test_a_fault_on_another_thread_is_reported(eager_threads):
    model, messages = custom(lambda x, step: {"x": smc.Normal(x.x, 2.5 - x.x)}), set()
    for n_threads in (1, 3):
        with pytest.raises(smc.ModelError, match="scale of Normal") as caught:
            smc.particle_filter(model, DATA, n_particles=3000, n_threads=n_threads, rng=0)
        messages.add(str(caught.value))
    assert len(messages) == 1


def test_a_cloud_advanced_in_two_parts_equals_one_run(engine):
    def advance(model, data, cloud=None):
        schedule = Schedule.on_data(specify(model), data, "filter")
        backend = PreparedModel(schedule, engine, 500).backend(bootstrap(schedule))
        settings = Settings(0, 0.5, np.zeros(0), 1)
        run = Run.start(backend, 500, 0, settings) if cloud is None else Run(backend, cloud, settings)
        return run.advance().table, run.cloud

    first, cloud = advance(walk(), DATA[:5])
    second, _ = advance(walk(t0=4), DATA[5:], cloud)
    assert np.array_equal(advance(walk(), DATA)[0], np.vstack([first, second]))


def test_callers_threads():
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: smc.particle_filter(walk(), DATA, rng=1), range(8)))
    assert all(same(results[0], result) for result in results)


def test_summaries_never_change_the_stream(engine):
    model = walk(angles=["x"])
    full = smc.particle_filter(model, DATA, quantiles=[0.1, 0.5], engine=engine, rng=3)
    lean = smc.particle_filter(model, DATA, quantiles=(), standard_errors=False, engine=engine, rng=3)
    assert full.mean.equals(lean.mean)
    assert full.log_likelihood == lean.log_likelihood == smc.log_likelihood(model, DATA, engine=engine, rng=3)


def test_the_last_particles_are_those_summarised(engine):
    result = smc.particle_filter(walk(), DATA, ess_threshold=1, engine=engine, rng=0)
    assert result.weights @ result.particles.x == pytest.approx(result.mean.x.iloc[-1])
    assert 1 / np.sum(result.weights**2) == pytest.approx(result.ess.iloc[-1])


def test_no_global_state_and_no_change_to_the_data(engine):
    before, data = np.random.get_state(), DATA.copy()  # noqa: NPY002
    smc.particle_filter(walk(), data, engine=engine)
    np.testing.assert_equal(np.random.get_state(), before)  # noqa: NPY002
    pd.testing.assert_frame_equal(data, DATA)


@pytest.mark.parametrize("routine", [smc.kalman_filter, smc.particle_filter])
def test_results_are_immutable_and_pickle_without_the_model(routine):
    result = routine(custom(), DATA)
    table, mean = result.to_frame(), result.mean
    mean.iloc[:] = 0.0
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.log_likelihood = 0
    with pytest.raises(ValueError, match="read-only"):
        (result.weights if result.cov is None else result.cov)[0] = 0
    assert pickle.loads(pickle.dumps(result)).to_frame().equals(table)
    particular = [] if routine is smc.kalman_filter else ["x_mcse"]
    assert list(table.loc[:, :"log_likelihood"]) == ["x_mean", "x_std", "x_q5", "x_q95", *particular, "log_likelihood"]
    assert f"{result.log_likelihood:.4f}" in repr(result)


def test_names_stay_text_in_a_notebook():
    model = smc.StateSpaceModel({"<b>": 0.0}, walk().transition, walk().observation)
    assert "&lt;b&gt;_mean" in smc.kalman_filter(model, DATA)._repr_html_()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_particles": 0}, "n_particles"),
        ({"n_particles": 10.5}, "n_particles"),
        ({"resampling": "systemic"}, "Did you mean 'systematic'"),
        ({"method": "guide"}, "Did you mean 'guided'"),
        ({"engine": "numba"}, "engine"),
        ({"ess_threshold": 500}, "from 0 to 1"),
        ({"quantiles": [5, 95]}, "from 0 to 1"),
        ({"n_threads": 0}, "n_threads"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        smc.particle_filter(walk(), DATA, **options)


def test_a_quantile_that_was_not_kept():
    with pytest.raises(ValueError, match=r"\(0.05, 0.95\), not 0.5"):
        smc.particle_filter(walk(), DATA, rng=0).quantile(0.5)
