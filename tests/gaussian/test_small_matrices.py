import numpy as np
import pytest

from smc.gaussian.small_matrices import clip_to_concave


@pytest.mark.parametrize("d", [1, 2, 5])
def test_clipping_matches_an_eigendecomposition_in_any_units(d):
    halves = np.random.default_rng(d).normal(size=(20, d, d))
    hessians = halves + halves.swapaxes(1, 2)
    scales = np.sqrt(np.abs(hessians.diagonal(axis1=1, axis2=2)).mean(axis=0))
    values, vectors = np.linalg.eigh(hessians / np.outer(scales, scales))
    expected = (vectors * np.minimum(values, 0)[:, None]) @ vectors.swapaxes(1, 2) * np.outer(scales, scales)
    units = np.outer(*[10.0 ** (4 * np.arange(d))] * 2)
    table = (hessians * units).reshape(20, -1)
    clip_to_concave(table, np.arange(20), 0, d)
    np.testing.assert_allclose(table.reshape(20, d, d) / units, expected, atol=1e-12)
