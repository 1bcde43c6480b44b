"""Guidance across a gap of several moves."""

import numpy as np
import pandas as pd
import pytest
from scipy import ndimage, stats

import smc
from smc import models
from smc.particle import bridge, gaps
from tests.builders import custom, everything, frame, transition, walk
from tests.oracles import assert_filter_matches, assert_mean, many_log_likelihoods, on_a_grid

METHODS = pytest.mark.parametrize("method", ["guided", "auxiliary"])
GAPPY = [0.3, np.nan, np.nan, np.nan, 2.5, np.nan, -1.0, 0.0, np.nan]


def sharp_track():
    start = {("x", "vx"): smc.Normal([0, 20], [1, 1])}
    model = smc.StateSpaceModel(start, models.ConstantVelocity(2, axes="x"), models.Position(1, columns=["x"]))
    return model, model.simulate(pd.Index(np.arange(8) * 10.0), rng=0)[1]


@pytest.mark.thorough
@METHODS
def test_a_grid_of_empty_rows_costs_little_and_reports_the_prediction(method, engine):
    model, data = sharp_track()
    frames = [data, pd.DataFrame(index=np.arange(0.5, 70, 2.0))]
    assert_filter_matches(model, frames, engine, n_particles=3000, n_runs=10, method=method)
    with_grid, without = (
        smc.particle_filter(model, given, method=method, engine=engine, n_particles=3000, rng=0).ess[data.index].mean()
        for given in (frames, data)
    )
    assert with_grid > 0.4 * without


@pytest.mark.parametrize("F", [1.0, 0.6, -1.1])
def test_the_guided_particles_of_a_linear_gap_have_equal_weights(F, engine):
    model = walk(R=1e-6, F=F, start=0.5)
    result = smc.particle_filter(model, frame([np.nan] * 9 + [2.0]), method="guided", engine=engine, rng=0)
    n_guided = np.sum(result.weights > result.weights.max() / 2)
    assert n_guided > 650 and result.ess.iloc[-1] == pytest.approx(n_guided, rel=0.01)


@METHODS
def test_all_the_sub_steps_are_guided(method):
    move = transition(
        lambda x, step: {"x": smc.Normal(x.x - 0.1 * np.sin(x.x) * step.dt, np.sqrt(step.dt))}, max_dt=0.02
    )
    model = custom(move, lambda x, step: {"y": smc.Normal(x.x, 0.01)})
    assert (
        smc.particle_filter(model, model.simulate(20, rng=0)[1], method=method, ess_threshold=1, rng=0).ess.min() > 600
    )


NONLINEAR = {
    "bent": (lambda x: smc.Normal(2 * np.sin(x), 0.5 + 0.1 * np.abs(x)), lambda x: smc.Normal(x, 0.3)),
    "square": (lambda x: smc.Normal(0.9 * x, 0.7), lambda x: smc.Normal(x * x / 2, 0.8)),
    "jumps": (lambda x: smc.Mixture([smc.Normal(x, 0.3), smc.Normal(-x, 1.0)], [4, 1]), lambda x: smc.Normal(x, 0.5)),
}


def assert_unbiased(name, n_runs, **options):
    move, observe = NONLINEAR[name]
    grid = np.arange(-12, 12, 0.02)
    rows = [np.ones(len(grid)) if np.isnan(y) else np.exp(observe(grid).logpdf(y)) for y in GAPPY]
    exact = on_a_grid(grid, stats.norm.pdf(grid), np.exp(move(grid[:, None]).logpdf(grid)), rows)[0]
    model = custom(lambda x, step: {"x": move(x.x)}, lambda x, step: {"y": observe(x.x)})
    assert_mean(np.exp(many_log_likelihoods(model, frame(GAPPY), n_runs, n_particles=20, **options) - exact), 1.0)


@pytest.mark.thorough
@METHODS
@pytest.mark.parametrize("name", NONLINEAR)
def test_unbiased_where_the_linearisation_is_wrong(name, method, engine):
    assert_unbiased(name, 1000 if engine == "compiled" else 60, method=method, engine=engine)


@pytest.mark.thorough
def test_a_wrong_mixture_weight_would_show(monkeypatch):
    monkeypatch.setattr(bridge, "defended", lambda log_ratio, share, right=bridge.defended: right(log_ratio, 0.6))
    with pytest.raises(AssertionError):
        assert_unbiased("bent", 1000, method="guided")


@pytest.mark.thorough
@METHODS
@pytest.mark.parametrize("most_steps", [2, 3, 4, 500])
def test_a_gap_that_is_cut_short_keeps_its_resets(most_steps, method, monkeypatch):
    monkeypatch.setattr(gaps, "MOST_STEPS", most_steps)
    model, data = everything()
    data = data.copy()
    data.loc[data.index[1::3], [name for name in data if name != "u"]] = np.nan
    exact = smc.kalman_filter(model, data).log_likelihood
    assert_mean(np.exp(many_log_likelihoods(model, data, 1000, n_particles=20, method=method) - exact), 1.0)


@pytest.mark.thorough
@METHODS
def test_a_rough_map_is_no_harder_than_for_the_bootstrap(method):
    places = np.arange(6000.0)
    heights = 1500 * ndimage.gaussian_filter1d(np.random.default_rng(1).normal(size=len(places)), 60)

    def terrain(start):
        altimeter = lambda x, step: {"y": smc.Normal(np.interp(x.x, places, heights), 5)}  # noqa: E731
        return custom(lambda x, step: {"x": smc.Normal(x.x + 30, 2)}, altimeter, {"x": start})

    data = terrain(2900.0).simulate(30, rng=0)[1]
    bootstrap, guided = (
        many_log_likelihoods(terrain(smc.Normal(2400, 600)), data, 200, n_particles=500, method=name)
        for name in ("bootstrap", method)
    )
    lost = np.median(bootstrap) - 5
    assert np.sum(guided < lost) <= 2 * np.sum(bootstrap < lost) + 10


@METHODS
@pytest.mark.parametrize("n_empty", [3, gaps.MOST_PENDING_ROWS - 1, gaps.MOST_PENDING_ROWS, gaps.MOST_PENDING_ROWS + 2])
def test_live_equals_batch_at_the_limit_of_pending_rows(n_empty, method):
    model, data = walk(Q=0.01), frame([0.0, *[np.nan] * n_empty, 1.0, 1.2]).rename_axis("t")
    batch = smc.particle_filter(model, data, method=method, rng=0)
    live = smc.ParticleFilter(model, method=method, rng=0).update(data)
    assert live.log_likelihood == batch.log_likelihood and live.mcse.x == batch.mcse.x.iloc[-1]


def test_pending_rows_survive_a_checkpoint_a_failed_update_and_a_reused_record(engine, tmp_path):
    model = custom(lambda x, step: {"x": smc.Normal(x.x + step["u"] * step.dt, 1.0)}, time_unit="1s")
    data = frame(GAPPY, pd.date_range("2024-01-01", periods=9, freq="2s"), u=np.arange(9) % 3 - 1)
    batch = smc.particle_filter(model, data, method="guided", engine=engine, rng=0)
    live, record, means = smc.ParticleFilter(model, method="guided", engine=engine, rng=0), {}, []
    for place, (time, row) in enumerate(zip(data.index, data.to_dict("records"), strict=True)):
        if place:
            with pytest.raises(smc.ZeroLikelihoodError):
                live.update({"y": 1e200, "u": 0}, time=time)
        record.update(row | ({"y": pd.NA} if np.isnan(row["y"]) else {}))
        means.append(live.update(record, time=time).mean)
        if place % 2:
            live.save(tmp_path / "filter.npz")
            live = smc.ParticleFilter.load(tmp_path / "filter.npz", model)
    np.testing.assert_array_equal(means, batch.mean)


@pytest.mark.thorough
def test_paths_through_empty_rows_are_the_smoothed_ones():
    model, data = walk(), frame(GAPPY)
    exact = smc.kalman_smoother(model, data).mean
    options = {"filter": "guided", "method": "genealogy", "n_particles": 3000}
    assert_mean([smc.particle_smoother(model, data, rng=seed, **options).mean for seed in range(12)], exact.to_numpy())
    posterior = smc.pmmh(
        lambda unused: model, {"unused": smc.Normal(0, 1)}, data, method="guided", n_particles=50, n_paths=400, rng=0
    )
    np.testing.assert_allclose(posterior.states.mean, exact, atol=4 * 1.3 / np.sqrt(400))


@METHODS
def test_counts_after_a_gap_are_guided_better_than_by_the_bootstrap(method):
    """Linearised where the path ends, a high count would send the draws far past it."""
    model = custom(lambda x, step: {"x": smc.Normal(0.8 * x.x, 1)}, lambda x, step: {"y": smc.Poisson(5 * np.exp(x.x))})
    data = model.simulate(150, rng=0)[1].astype(float)
    data.loc[data.index % 3 > 0] = np.nan
    bootstrap, guided = (
        many_log_likelihoods(model, data, 30, n_particles=500, method=m) for m in ("bootstrap", method)
    )
    assert guided.std() < bootstrap.std()


@METHODS
def test_a_failure_is_not_forgotten_in_rows_that_are_drawn_again(method):
    y = np.random.default_rng(0).normal(size=1500) + 5 * (np.arange(1500) > 700)
    model, data = walk(Q=0.0004), frame(np.where(np.arange(1500) % 10, np.nan, y))
    with pytest.warns(smc.DegeneracyWarning, match="kept pulling"):
        result = smc.particle_filter(model, data, method=method, rng=0)
    exact = smc.kalman_filter(model, data)
    errors = (result.mean - exact.mean).x.abs()[np.isinf(result.mcse.x).idxmax() :]
    assert not ((errors > exact.std.x[errors.index]) & (errors > 4 * result.mcse.x[errors.index])).any()
