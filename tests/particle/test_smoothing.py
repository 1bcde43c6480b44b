"""The particle smoothers, against Kalman and against quadrature."""

import pickle
import tracemalloc
import warnings

import numpy as np
import pytest
from scipy import stats

import smc
from smc.angles import wrap
from smc.particle.running import Filter
from tests.builders import constant_velocity, custom, everything, frame, opaque, radar, transition, walk
from tests.oracles import assert_mean, on_a_grid
from tests.test_cases import EYE, SINGULAR, Y


def assert_smooths(model, data, exact, n_runs=12, **options):
    runs = [smc.particle_smoother(model, data, rng=seed, **{"n_particles": 3000} | options) for seed in range(n_runs)]
    assert_mean([run.mean for run in runs], exact.mean.to_numpy(), slack=1e-12)
    assert_mean([run.std for run in runs], exact.std.to_numpy(), slack=1e-12)
    assert_mean([run.quantile(0.95) for run in runs], exact.quantile(0.95).to_numpy(), slack=1e-12)
    return runs[0]


@pytest.mark.thorough
@pytest.mark.parametrize(
    "options",
    [
        *({"method": "metropolis", "filter": name} for name in ("bootstrap", "guided", "auxiliary")),
        {"method": "metropolis", "ess_threshold": 0, "n_steps": 1, "n_particles": 30_000},
        {"method": "exact", "n_paths": 200, "n_particles": 2000},
        {"method": "genealogy", "filter": "auxiliary"},
        {"method": "fixed_lag", "lag": 9},
    ],
    ids=str,
)
@pytest.mark.slow_where("numpy")
def test_everything_at_once(options, engine):
    model, data = everything(max_dt=None)
    result = assert_smooths(model, data, smc.kalman_smoother(model, data), engine=engine, **options)
    assert result.engine == engine


@pytest.mark.parametrize("lag", [0, 1, 2])
def test_a_fixed_lag_uses_just_that_many_later_rows(lag, engine):
    readings = [0.0, 2.0, -1.0, 1.5, 3.0, 0.5]
    exact = [smc.kalman_smoother(walk(), readings[: row + lag + 1]).mean.x[row] for row in range(6)]
    options = {"method": "fixed_lag", "lag": lag, "engine": engine, "n_particles": 3000}
    runs = [smc.particle_smoother(walk(), readings, rng=seed, **options) for seed in range(12)]
    assert_mean([run.mean.x for run in runs], exact)
    assert runs[0].paths is None


def test_a_fixed_lag_keeps_only_its_own_rows():
    _, data = walk().simulate(1000, rng=0)
    smc.particle_smoother(walk(), Y, method="fixed_lag", lag=1)
    tracemalloc.start()
    smc.particle_smoother(walk(), data, n_particles=5000, method="fixed_lag", lag=3, filter="guided", rng=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1000 * 5000 * 8 / 10


@pytest.mark.parametrize("method", ["metropolis", "exact", "genealogy"])
def test_paths_have_the_joint_distribution(method):
    runs = [smc.particle_smoother(walk(), frame([1, 2], [7, 8]), method=method, rng=seed) for seed in range(30)]
    assert_mean([run.paths.x.unstack().cov().loc[7, 8] for run in runs], 0.2)
    assert np.allclose(runs[0].paths.groupby(level=1).mean(), runs[0].mean)
    assert runs[0].n_distinct.tolist() == runs[0].paths.x.groupby(level=1).nunique().tolist()
    assert pickle.loads(pickle.dumps(runs[0])).to_frame().equals(runs[0].to_frame())


def test_cutting_a_row_into_pieces_for_ctrl_c_changes_nothing(monkeypatch):
    def smoothed():
        return smc.particle_smoother(walk(), [1.0, 2.0, 0.0], method="exact", n_particles=300, n_paths=100, rng=0)

    whole = smoothed()
    monkeypatch.setattr("smc.particle.backward_sampling._PAIRS_PER_CHUNK", 300 * 7)
    assert smoothed().paths.equals(whole.paths) and smoothed().to_frame().equals(whole.to_frame())


@pytest.mark.thorough
@pytest.mark.parametrize("method", ["metropolis", "exact"])
def test_an_angle_with_wide_noise(method, engine):
    gauge = lambda x, step: {"y": smc.VonMises(x.x, 4.0)}  # noqa: E731
    model = custom(
        lambda x, s: {"x": smc.Normal(x.x + 1, 1.6)}, gauge, {"x": smc.Uniform(-np.pi, np.pi)}, angles=["x", "y"]
    )
    circle, readings = np.linspace(-np.pi, np.pi, 400, endpoint=False), [np.nan, -2.5, 3.0]
    rows = [np.ones(400) if np.isnan(y) else stats.vonmises.pdf(wrap(y - circle), 4) for y in readings]
    smoothed = on_a_grid(
        circle, np.ones(400), np.exp(smc.WrappedNormal(circle[:, None] + 1, 1.6).logpdf(circle)), rows
    )[2]
    runs = [smc.particle_smoother(model, readings, n_paths=500, method=method, engine=engine, rng=s) for s in range(20)]
    for f in (np.cos, np.sin, lambda angle: np.cos(2 * angle)):
        assert_mean([f(run.paths.x.unstack()).mean() for run in runs], smoothed @ f(circle))


def test_whole_numbers_and_untraceable_code():
    matrix, rates, counts = np.array([[0.9, 0.1], [0.3, 0.7]]), np.array([1.0, 4.0]), [2, 7, 2, 1]
    gauge = lambda x, step: {"y": smc.Poisson(rates[x.x])}  # noqa: E731
    model = custom(lambda x, step: {"x": smc.Categorical(matrix[x.x])}, gauge, {"x": smc.Bernoulli(0.5)})
    smoothed = on_a_grid(np.arange(2), np.full(2, 0.5), matrix, [stats.poisson.pmf(k, rates) for k in counts])[2]
    runs = [smc.particle_smoother(model, counts, rng=seed) for seed in range(20)]
    assert_mean([run.mean.x for run in runs], smoothed[:, 1])
    assert runs[0].paths.x.dtype == np.int64 and "Metropolis" in runs[0].method and runs[0].engine == "numpy"


@pytest.mark.parametrize(
    ("model", "data", "reason"),
    [
        (*everything(), "several sub-steps"),
        (constant_velocity(SINGULAR, 0 * EYE), Y, "singular"),
        (custom(lambda x, step: {"x": x.x + 1}), Y, "'x' moves without noise"),
        (custom(lambda x, step: {"x": smc.Normal(x.x, step["sd"])}), frame(Y, sd=[1, 1, 0]), "singular"),
        (custom(transition(sample=lambda x, step, rng: {"x": rng.normal(x.x)})), Y, "only sample"),
    ],
)
def test_a_model_without_a_density_gets_the_genealogy(model, data, reason, engine):
    assert "genealogy" in assert_smooths(model, data, smc.kalman_smoother(model, data), engine=engine).method
    with pytest.raises(smc.ModelError, match=f"{reason}.*'genealogy' or 'fixed_lag'"):
        smc.particle_smoother(model, data, method="exact", engine=engine)


def test_backward_sampling_keeps_the_paths_that_the_genealogy_loses():
    _, data = walk().simulate(300, rng=0)
    with pytest.warns(smc.DegeneracyWarning, match=r"smoother collapsed.* \d+ distinct paths of 1,000"):
        smc.particle_smoother(walk(), data, method="genealogy", filter="guided", rng=0)
    assert smc.particle_smoother(walk(), data, n_particles=5000, filter="guided", rng=0).n_distinct.min() > 100


@pytest.mark.parametrize(("q", "n_particles"), [(1e-4, 1000), (0.01, 1000), (0.5, 1000), (5.0, 20_000)])
@pytest.mark.slow
def test_the_bands_cover_the_truth_or_it_warns(q, n_particles):
    model, covered = radar(q), []
    for seed in range(20):
        truth, data = model.simulate(60, rng=seed)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            result = smc.particle_smoother(model, data, n_particles=n_particles, rng=[1, seed])
        assert [warning.category for warning in caught] in ([], [smc.DegeneracyWarning])
        if not caught:
            covered.append(((result.quantile(0.05) <= truth) & (truth <= result.quantile(0.95))).to_numpy().mean())
    if n_particles > 1000:
        assert len(covered) >= 10 and 0.85 <= np.mean(covered) <= 0.95
    else:
        assert len(covered) < 5 or 0.85 <= np.mean(covered) <= 0.95


def test_the_forward_pass_is_the_filters_and_threads_do_not_matter(eager_threads, monkeypatch):
    one = smc.particle_smoother(walk(), Y, n_threads=1, rng=0)
    monkeypatch.setattr("smc.particle.backward_sampling._PAIRS_PER_CHUNK", 1)
    assert one.paths.equals(smc.particle_smoother(walk(), Y, n_threads=3, rng=0).paths)
    assert one.log_likelihood == smc.log_likelihood(walk(), Y, rng=0)


def test_one_row():
    assert_smooths(walk(), [1.0], smc.kalman_smoother(walk(), [1.0]))


def test_a_history_too_large_is_refused_before_the_model_is_called():
    never = custom(lambda x, step: {"x": opaque(1 / 0)})
    with pytest.raises(ValueError, match=r"10,000,000 particles over 100,000 rows would take 24,000.8 GB.*fixed_lag"):
        smc.particle_smoother(never, np.zeros(100_000), n_particles=10_000_000)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "fixed_lag"}, "needs a lag"),
        ({"lag": 3}, "lag is for"),
        ({"method": "fixed_lag", "lag": 1, "n_paths": 5}, "draws no paths"),
        ({"method": "geneology"}, "Did you mean 'genealogy'"),
        ({"filter": "rao_blackwell", "method": "fixed_lag", "lag": 1}, "particles for every state"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        smc.particle_smoother(walk(), Y, **options)


def test_a_short_lag_notices_that_slight_noise_leaves_few_families(monkeypatch):
    monkeypatch.setattr(Filter, "review", lambda self, run: False)  # The filter's own warning would come first.
    _, data = radar(1e-5).simulate(300, rng=0)
    with pytest.warns(smc.DegeneracyWarning, match="smoother collapsed"):
        smc.particle_smoother(radar(1e-5), data, method="fixed_lag", lag=5, rng=1000)


def test_one_path_still_gives_bands():
    result = smc.particle_smoother(walk(), Y, n_paths=1, rng=0)
    assert len(result.paths) == 3 and result.n_distinct.min() > 100
