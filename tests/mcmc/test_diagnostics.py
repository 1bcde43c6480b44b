import warnings

import numpy as np
import pytest
from scipy import signal

from smc import diagnostics

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    import arviz


@pytest.mark.parametrize("shape", [(4, 1000), (2, 301), (3, 10), (2, 7)])
@pytest.mark.parametrize("rho", [-0.6, 0.0, 0.9, 0.999])
@pytest.mark.parametrize("change", [lambda x: x, np.exp, np.rint, lambda x: x * np.arange(1, len(x) + 1)[:, None]])
def test_equal_to_arviz(shape, rho, change):
    chains = change(signal.lfilter([1], [1, -rho], np.random.default_rng(0).normal(size=shape)))
    ours = [f(chains) for f in (diagnostics.r_hat, diagnostics.ess_bulk, diagnostics.ess_tail, diagnostics.mcse)]
    tail = arviz.ess(chains, method="tail", prob=(0.05, 0.95))
    theirs = [arviz.rhat(chains), arviz.ess(chains, method="bulk"), tail, arviz.mcse(chains)]
    np.testing.assert_allclose(ours, np.ravel(np.hstack(theirs)), rtol=1e-9)


@pytest.mark.skipif(not hasattr(arviz, "psislw"), reason="ArviZ 1 has no array functions for these")
def test_autocorrelation_and_pareto_k_equal_arviz():
    draws = np.random.default_rng(0).normal(size=5000)
    np.testing.assert_allclose(diagnostics.autocorrelation(draws.cumsum()), arviz.autocorr(draws.cumsum()), atol=1e-12)
    for log_weights in (0.4 * draws**2, -(draws**2), 3 * draws):
        assert diagnostics.pareto_k(log_weights) == pytest.approx(float(arviz.psislw(log_weights)[1]))


def test_errors_do_not_depend_on_units():
    chains = np.random.default_rng(0).normal(size=(4, 200)).cumsum(axis=1)
    assert diagnostics.mcse(1e-20 * chains) / 1e-20 == pytest.approx(diagnostics.mcse(chains))
