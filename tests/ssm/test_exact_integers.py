"""Arithmetic on integer states and columns is right, or an error."""

import numpy as np
import pytest

import smc
from tests.builders import custom, frame

EMPTY = [np.nan] * 8


def last_mean(shift, way, engine="auto", on=None, **columns):
    """Return the sum of seven shifts."""
    model = custom(lambda x, step: {**x, "x": x.x + shift(x, step)}, initial={"x": 0.0, "on": on or 1})
    data = frame(EMPTY, **columns).rename_axis("time")
    if way == "batch":
        return smc.particle_filter(model, data, engine=engine, rng=0).mean.x.iloc[-1]
    return smc.ParticleFilter(model, engine=engine, rng=0).update(data).mean.x


PRODUCTS = {
    "power": lambda n, x: n**2,
    "product": lambda n, x: n * n,
    "after a sum": lambda n, x: (n + 1 - 1) ** 2,
    "ufunc": lambda n, x: np.square(n),
    "array": lambda n, x: ((np.ones(1, int) * n) ** 2)[0],
    "state": lambda n, x: x.on * n * n,
}


@pytest.mark.parametrize("product", PRODUCTS)
@pytest.mark.parametrize("engine", ["auto", "numpy"])
@pytest.mark.parametrize("way", ["batch", "live"])
def test_a_product_of_a_column_does_not_overflow(product, engine, way):
    population = np.array([5] * 4 + [4 * 10**9] * 4)
    result = last_mean(lambda x, step: PRODUCTS[product](step["n"], x) / 1e19, way, engine, n=population)
    assert result == pytest.approx(4 * 1.6)


def test_a_column_is_still_an_index_a_key_and_a_count():
    def shift(x, step):
        k = step["k"]
        return np.arange(5)[k] + {2: 10}[k] + len([0] * k) + len(f"{k}") + (k == "text")

    assert last_mean(shift, "batch", "numpy", k=2) == 7 * 15


NEGATIONS = {
    "where": lambda on: np.where(~on, 1, 0),
    "product": lambda on: 2.0 * ~on,
    "index": lambda on: np.array([1.0, 2.0])[~on],
    "cast": lambda on: (~on).astype(float),
    "either": lambda on: np.where(~on | on, 1, 0),
}


@pytest.mark.parametrize("negation", NEGATIONS)
@pytest.mark.parametrize("source", ["state", "column"])
def test_the_complement_of_zeros_and_ones_is_no_truth_value(negation, source):
    def shift(x, step):
        return NEGATIONS[negation](x.on if source == "state" else step["valid"])

    with pytest.raises(smc.ModelError, match="applies ~ to integers"):
        last_mean(shift, "batch", on=smc.Bernoulli(0.5), valid=1)


def test_the_complement_is_still_a_mask():
    assert last_mean(lambda x, step: (~step["off"] & x.on) + (7 & ~x.on), "batch", off=0) == 7 * (1 + 6)
