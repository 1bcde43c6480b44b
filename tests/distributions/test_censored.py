"""`Censored`, against SciPy's tails, and in the routines that simulate and check."""

import numpy as np
import pytest
from scipy import stats

import smc
from tests.builders import custom

PAIRS = [
    (smc.Normal(2, 1.5), stats.norm(2, 1.5)),
    (smc.StudentT(5, 2, 1.5), stats.t(5, 2, 1.5)),
    (smc.LogNormal(0.5, 1), stats.lognorm(1, scale=np.exp(0.5))),
    (smc.Gamma(2, scale=1.5), stats.gamma(2, scale=1.5)),
]


@pytest.mark.parametrize(("inner", "peer"), PAIRS)
def test_density_and_moments(inner, peer):
    censored = smc.Censored(inner, 1, 4)
    expected = [-np.inf, peer.logcdf(1), peer.logpdf(2), peer.logsf(4), -np.inf, np.nan]
    np.testing.assert_allclose(censored.logpdf([0.5, 1, 2, 4, 5, np.nan]), expected)
    mean, square = (peer.cdf(1) + peer.expect(lambda x, k=k: x**k, lb=1, ub=4) + 4**k * peer.sf(4) for k in (1, 2))
    assert (censored.mean, censored.std) == pytest.approx((mean, np.sqrt(square - mean**2)))
    assert np.mean(censored.sample(10_000, rng=0) == 1) == pytest.approx(peer.cdf(1), abs=0.02)


def test_a_count_at_its_limit_and_a_far_tail():
    counts = smc.Censored(smc.Poisson(3), high=4)
    assert np.exp(counts.logpdf(np.arange(6))).sum() == pytest.approx(1) and counts.sample(3, rng=0).dtype.kind == "i"
    assert smc.Censored(smc.Normal(0, 1), high=50).logpdf(50) == pytest.approx(stats.norm.logsf(50))
    with pytest.raises(smc.ModelError, match="high - low"):
        smc.Censored(smc.Normal(0, 1), 2, 1)


def tobit(mu, limit=0.0):
    def observe(x, step):
        return {"y": smc.Censored(smc.Normal(x.x + mu, 0.6), low=limit)}

    return custom(lambda x, step: {"x": smc.Normal(0, 0.8)}, observe, {"x": smc.Normal(0, 0.8)})


@pytest.mark.parametrize("engine", ["compiled", "numpy"])
def test_simulate_and_check(engine):
    data = tobit(0.2).simulate(200, rng=0)[1]
    assert data.y.min() == 0 and smc.check(tobit(0.2), data, n_particles=1000, engine=engine, rng=0).passed
    assert not smc.check(tobit(0.9), data, n_particles=1000, engine=engine, method="bootstrap", rng=0).passed


def test_a_fit():
    y = tobit(0.2).simulate(200, rng=0)[1].y
    top = stats.norm.fit(stats.CensoredData.left_censored(y, y == 0), fscale=1)[0]
    assert smc.maximum_likelihood(tobit, {"mu": 1.0}, y, rng=0).parameters.mu == pytest.approx(top, abs=0.01)
