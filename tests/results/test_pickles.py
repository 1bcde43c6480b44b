"""Results that an earlier release pickled open whole, and can be forecast from."""

import pickle

import numpy as np
import pandas as pd
import pytest

import smc
from tests.results.fixtures import DATA, FOLDER, level, results

pytestmark = pytest.mark.skipif(int(pd.__version__[0]) < 3, reason="pandas cannot read the pickles of a later version")


@pytest.fixture(scope="module", params=sorted(path.name for path in FOLDER.glob("*.pickle")))
def stored(request):
    return pickle.loads((FOLDER / request.param).read_bytes())


def test_they_hold_what_they_would_today(stored):
    today = results()
    np.testing.assert_allclose(stored["kalman"].to_frame(), today["kalman"].to_frame())
    np.testing.assert_allclose(stored["kalman"].cov, today["kalman"].cov)
    np.testing.assert_allclose(stored["forecast"].observations.cov, today["forecast"].observations.cov)
    np.testing.assert_allclose(stored["checks"].residuals, today["checks"].residuals)
    assert stored["smoother"].paths.shape == today["smoother"].paths.shape
    assert stored["comparison"].verdict == "agree" and all(map(repr, stored.values()))
    assert smc.kalman_filter(stored["model"], DATA).log_likelihood == today["kalman"].log_likelihood


def test_they_can_be_forecast_from(stored):
    expected = stored["forecast"].states
    np.testing.assert_allclose(smc.forecast(level(), stored["kalman"], [8.0]).states.to_frame(), expected.to_frame())
    ahead = smc.forecast(level(), stored["particles"], [8.0], rng=0).states
    assert ahead.mean.level[8.0] == pytest.approx(expected.mean.level[8.0], abs=4 * ahead.mcse.level[8.0])
