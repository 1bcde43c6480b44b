"""The errors that one run reports, against the spread of many runs."""

import numpy as np
import pytest
from scipy import stats

import smc
from tests.builders import custom, radar, sensor, walk

NILE = walk(1469.1, 15099, smc.Normal(1000, 500)), smc.datasets.load("nile").volume.to_numpy()
pytestmark = pytest.mark.filterwarnings("ignore::smc.DegeneracyWarning")


def simulated(model, n_rows):
    return model, model.simulate(n_rows, rng=0)[1]


def calibration(model, data, n_seeds, **options):
    """The log-likelihood's true standard deviation, the median reported error over it, and two errors' coverage."""
    larger = options | {"n_particles": 100 * options["n_particles"]}
    reference = smc.particle_filter(model, data, quantiles=(), rng=n_seeds, **larger)
    runs = [smc.particle_filter(model, data, quantiles=(), rng=seed, **options) for seed in range(n_seeds)]
    true = np.std([run.log_likelihood for run in runs], ddof=1)
    covered = np.mean([run._offset_from(reference).abs() <= 2 * run.mcse + 1e-12 for run in runs])
    return true, np.median([run.log_likelihood_se for run in runs]) / true, covered


@pytest.mark.slow
@pytest.mark.parametrize("name", ["nile", "volatility", "range-bearing"])
def test_over_two_hundred_seeds(name):
    problems = {
        "nile": (NILE, [100, 200, 1000, 10_000]),
        "volatility": (simulated(smc.models.stochastic_volatility(-0.87, 0.978, 0.158), 945), [200, 500, 2000]),
        "range-bearing": (simulated(radar(), 100), [1000, 2000, 10_000]),
    }
    found = [calibration(*problems[name][0], 200, n_particles=n) for n in problems[name][1]]
    print(name, np.round(found, 3).tolist())
    judged = [(ratio, covered) for true, ratio, covered in found if true < 1]
    assert len(judged) >= 2 and all(0.75 < ratio < 1.25 and 0.9 < covered < 0.99 for ratio, covered in judged)


@pytest.mark.thorough
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"method": "guided"},
        {"method": "auxiliary"},
        {"resampling": "multinomial", "ess_threshold": 1},
        {"resampling": "residual"},
        {"ess_threshold": 0.1},
    ],
    ids=str,
)
@pytest.mark.slow_where("auxiliary")
def test_every_filter(options):
    _, ratio, covered = calibration(NILE[0], NILE[1][:50], 100, n_particles=1000, **options)
    assert 0.75 < ratio < 1.3 and 0.9 < covered < 0.99  # the true deviation is itself known to 7%


@pytest.mark.thorough
def test_integrated_states_and_angles():
    def move(x, step):
        return {"a": smc.Normal(x.a, 0.2), "x": smc.Normal(0.8 * x.x + np.cos(x.a), 1.0)}

    sensors = sensor(lambda x, step: {"y": smc.Normal(x.x, 0.5), "b": smc.Normal(x.a, 0.5)}, ["y", "b"])
    model = custom(move, sensors, {"a": smc.Normal(np.pi, 0.3), "x": smc.Normal(0, 1)}, angles=["a", "b"])
    _, ratio, covered = calibration(*simulated(model, 15), 60, n_particles=2000, method="rao_blackwell")
    assert 0.65 < ratio < 1.35 and 0.9 < covered < 0.99


def test_too_few_lineages_are_not_a_small_error(engine):
    collapsed = smc.particle_filter(walk(), [0, 100, 0], engine=engine, rng=0)
    assert collapsed.log_likelihood_se == np.inf and np.isinf(collapsed.mcse.x).tolist() == [False, True, True]
    assert "Too few lineages survive to tell the error of the log-likelihood, or of the means in 2 rows" in repr(
        collapsed
    )


def test_a_state_that_never_moves_runs_out_of_lineages():
    model = custom(
        lambda x, step: {"x": smc.Normal(0.5 * x.x, 1.0), "bias": x.bias},
        lambda x, step: {"y": smc.Normal(x.x + x.bias, 0.5)},
        {"x": smc.Normal(0, 1), "bias": smc.Normal(0, 1)},
    )
    result = smc.particle_filter(*simulated(model, 600), n_particles=200, rng=0)
    assert result.std.bias.iloc[-1] < 1e-12 and np.isinf(result.mcse.bias[300:]).all()
    # The readings show only the sum, so the error of the bias passes into the other state.
    errors = result.mean.x - smc.kalman_filter(*simulated(model, 600)).mean.x
    assert abs(errors[300:].mean()) > 0.1 and np.isinf(result.mcse.x[300:]).all()


def test_errors_change_nothing_else_and_can_be_left_out():
    full, lean = (smc.particle_filter(*NILE, standard_errors=wanted, rng=0) for wanted in (True, False))
    assert full.mean.equals(lean.mean) and full.log_likelihood == lean.log_likelihood
    assert np.isnan(lean.log_likelihood_se) and lean.mcse.isna().all().all() and "x_mcse" not in lean.to_frame()
    assert smc.particle_filter(walk(), [np.nan], rng=0).log_likelihood_se == pytest.approx(0, abs=1e-7)


def test_a_live_filter_reports_the_same_errors(tmp_path):
    live, batch = smc.ParticleFilter(NILE[0], rng=0), smc.particle_filter(*NILE, rng=0)
    for row, y in enumerate(NILE[1]):
        live.update({"y": y})
        if row == 60:
            live.save(tmp_path / "live.npz")
            live = smc.ParticleFilter.load(tmp_path / "live.npz", NILE[0])
    assert (live.log_likelihood_se, live.mcse.x) == (batch.log_likelihood_se, batch.mcse.x.iloc[-1])


@pytest.mark.thorough
def test_replicates_of_a_frozen_distribution_differ_and_ignore_the_workers():
    model = custom(initial={"x": stats.t(5)})
    serial, shared = (smc.replicate(model, [1, 2, 3], n_runs=2, n_jobs=n_jobs, rng=0) for n_jobs in (1, 2))
    assert serial.runs[0].log_likelihood != serial.runs[1].log_likelihood
    assert serial.to_frame().equals(shared.to_frame())


@pytest.mark.parametrize(
    ("routine", "exact"), [(smc.particle_filter, smc.kalman_filter), (smc.particle_smoother, smc.kalman_smoother)]
)
def test_replicates_against_kalman(routine, exact):
    pooled, truth = smc.replicate(*NILE, routine=routine, n_runs=30, n_particles=3000, rng=0), exact(*NILE)
    assert 0.6 < np.sqrt(np.mean((pooled._offset_from(truth) / pooled.mcse) ** 2)) < 1.5
    assert abs(pooled.log_likelihood - truth.log_likelihood) < 4 * pooled.log_likelihood_se
    np.testing.assert_allclose(pooled.std, truth.std, rtol=0.1)


def test_replicates_warn_once():
    with pytest.warns(smc.DegeneracyWarning, match="3 of 3 runs warned") as caught:
        smc.replicate(walk(), [0, 100, 0], n_runs=3, rng=0)
    assert len(caught) == 1


def test_a_run_without_a_seed_notes_one_that_repeats_it():
    model, data = NILE
    first = smc.particle_filter(model, data, n_particles=300)
    assert eval(first.provenance.call).mean.equals(first.mean) and "Q=1469.1" in first.provenance.model
