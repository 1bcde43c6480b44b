"""A live filter's `smoothed` is the batch smoother's estimate of the latest rows."""

import numpy as np
import pandas as pd
import pytest

import smc
from smc import models
from tests.builders import frame, radar, walk
from tests.live.methods import METHODS, feed, manoeuvres, reloaded, vessel, voyage
from tests.oracles import assert_mean
from tests.switching import JUMPY, enumerated, switching

TREND = models.structural([models.LocalLinearTrend(1, 0.1)], 1.0)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("method", "smoother", "model", "data"),
    [
        ("exact", smc.kalman_smoother, vessel(), voyage(10)),
        ("exact", smc.kalman_smoother, TREND, frame([1.0, 2, np.nan, 3, 5, 4, 6, 8])),
        ("imm", smc.kalman_smoother, vessel(), voyage(10)),
        ("extended", smc.extended_kalman_smoother, radar(), radar().simulate(9, rng=0)[1]),
        ("unscented", smc.unscented_kalman_smoother, radar(), radar().simulate(9, rng=0)[1]),
    ],
)
@pytest.mark.parametrize("lag", [0, 4])
def test_gaussian_methods(method, smoother, model, data, lag, tmp_path):
    live = feed(METHODS[method].live(model, lag=lag), data[:1])
    for n_rows in range(2, len(data) + 1):
        live = feed(live, data[n_rows - 1 : n_rows])
        live = reloaded(live, model, tmp_path) if n_rows == 7 else live
        found, expected = live.smoothed, smoother(model, data[:n_rows])
        pd.testing.assert_frame_equal(
            found.to_frame(), expected.to_frame()[-lag - 1 :], check_names=False, rtol=1e-9, check_index_type=False
        )
        np.testing.assert_allclose(found.cov, expected.cov[-lag - 1 :], rtol=1e-9, atol=1e-12)


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore::smc.DegeneracyWarning")
@pytest.mark.parametrize("method", ["bootstrap", "numpy", "guided", "auxiliary", "rao_blackwell", "regularised"])
def test_particle_methods(method):
    data = voyage(9)
    runs = [
        feed(METHODS[method].live(vessel(), n_particles=2000, lag=4, rng=seed), data).smoothed for seed in range(12)
    ]
    exact = smc.kalman_smoother(vessel(), data)
    assert runs[0].mean.index.tolist() == data.index[-5:].tolist()
    assert_mean([[run.mean, run.std] for run in runs], np.array([exact.mean[-5:], exact.std[-5:]]))


def test_jitter_keeps_the_genealogy_through_a_look_ahead():
    options = {"method": "auxiliary", "regularize": True, "ess_threshold": 1, "n_particles": 4000, "lag": 3}
    data = frame([0.0, 0.5, 2.0, 3.0])
    runs = [feed(smc.ParticleFilter(walk(), rng=seed, **options), data).smoothed.mean for seed in range(8)]
    assert_mean(runs, smc.kalman_smoother(walk(), data).mean.to_numpy(), slack=0.03)  # Jitter has a bias.


def test_the_bootstrap_filter_gives_the_batch_fixed_lag_smoother():
    live = feed(smc.ParticleFilter(vessel(), n_particles=3000, lag=3, rng=0), voyage(12))
    batch = smc.particle_smoother(vessel(), voyage(12), n_particles=3000, method="fixed_lag", lag=3, rng=0)
    np.testing.assert_allclose(live.smoothed.quantile(0.05), batch.quantile(0.05).iloc[-4:], rtol=1e-12)
    np.testing.assert_allclose(live.smoothed.mean.iloc[-1], live.mean, rtol=1e-12)


def errors_against_enumeration(estimate):
    """The largest errors in the mode's probability and in the mean, over the last five rows."""
    weights, modes, means, _ = enumerated()
    found = estimate.probabilities("mode")[1].to_numpy()[-5:], estimate.mean.x.to_numpy()[-5:]
    return np.abs(np.subtract(found, np.average([modes, means], axis=1, weights=weights)[:, 1:])).max(axis=1)


def test_rao_blackwellised_modes_against_enumeration():
    live = feed(METHODS["rao_blackwell"].live(switching(), lag=4, n_particles=20_000), frame(JUMPY))
    assert (errors_against_enumeration(live.smoothed) < 4 * np.array([0.5, 1.5]) / np.sqrt(2000)).all()


def test_the_imm_smoother_is_an_approximation_that_improves_on_its_filter():
    live = feed(smc.KalmanFilter(switching(), "imm", lag=4), frame(JUMPY))
    assert (
        errors_against_enumeration(live.smoothed) < errors_against_enumeration(smc.imm_filter(switching(), JUMPY))
    ).all()


def test_the_imm_smoother_is_exact_over_the_first_move():
    weights, modes, means, _ = enumerated(JUMPY[[0, 3]])
    found = feed(smc.KalmanFilter(switching(), "imm", lag=1), frame(JUMPY[[0, 3]])).smoothed
    np.testing.assert_allclose(found.probabilities("mode")[1], np.average(modes, axis=0, weights=weights))
    np.testing.assert_allclose(found.mean.x, np.average(means, axis=0, weights=weights))


def test_late_and_rejected_rows_count_as_in_the_filter():
    data = voyage(10).dropna(subset="x")
    spoilt = data.assign(x=data.x.where(data.index != data.index[-3], 500.0))
    live = feed(
        smc.KalmanFilter(vessel(), lag=3, max_delay=5, gate=0.9999), spoilt.iloc[[*range(len(data) - 2), -1, -2]]
    )
    expected = smc.kalman_smoother(vessel(), spoilt.replace(500.0, np.nan))
    np.testing.assert_allclose(live.smoothed.mean, expected.mean.iloc[-4:], rtol=1e-9)


def test_it_goes_back_no_further_than_a_reset():
    live = feed(smc.KalmanFilter(walk(), lag=5), frame([5.0, 5, 5])).reset()
    with pytest.raises(smc.DataError, match="nothing to smooth"):
        live.smoothed  # noqa: B018
    after = frame([np.nan, 1, 2], [2, 3, 4])
    np.testing.assert_allclose(feed(live, after[1:]).smoothed.mean, smc.kalman_smoother(walk(), after).mean[1:])


def test_what_cannot_be_smoothed():
    with pytest.raises(ValueError, match="Make it with a lag"):
        smc.KalmanFilter(walk()).update({"y": 0}).smoothed  # noqa: B018
    with pytest.raises(smc.ModelError, match="never determine"):
        smc.KalmanFilter(TREND, lag=2).update({"y": 0}).smoothed  # noqa: B018
    model, data = manoeuvres(90)
    with pytest.raises(ValueError, match="lag of at most 73"):
        feed(smc.KalmanFilter(model, "imm", lag=80), data).smoothed  # noqa: B018
    with pytest.warns(smc.DegeneracyWarning, match="shorter lag"):
        feed(smc.ParticleFilter(walk(), n_particles=200, lag=99, rng=0), walk().simulate(100, rng=0)[1]).smoothed  # noqa: B018
