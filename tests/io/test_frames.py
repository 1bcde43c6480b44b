"""Frames passed in Python give the numbers of a plain one, whatever their types."""

import numpy as np
import pandas as pd
import pytest

import smc

DAYS = pd.to_datetime(["2020-03-27", "2020-03-28", "2020-03-30", "2020-04-03"])
PLAIN = pd.DataFrame({"y": [1, np.nan, 4, 2]}, DAYS)
TYPES = ["Float64", "Int64", "float32", "float64[pyarrow]", "int64[pyarrow]", "object", "category", "string"]
FRAMES = {kind: PLAIN.astype(kind) for kind in TYPES} | {
    "periods": PLAIN.to_period("D"),
    "a zone whose clocks change": PLAIN.tz_localize("UTC").tz_convert("Europe/Paris"),
    "Arrow times": PLAIN.set_axis(DAYS.astype("timestamp[s][pyarrow]")),
    "Arrow times with a zone": PLAIN.set_axis(DAYS.tz_localize("UTC").astype("timestamp[us, tz=Asia/Tokyo][pyarrow]")),
    "Arrow dates": PLAIN.set_axis(pd.Index(DAYS.date, dtype="date32[pyarrow]")),
    "dates": PLAIN.set_axis(DAYS.date),
    "text columns": PLAIN.assign(site=["a", None, "b", "c"], kind=pd.Categorical(list("uvuv"))),
}
MODEL = smc.StateSpaceModel(
    {"level": smc.Normal(0, 3)},
    smc.LinearGaussianTransition(1, lambda step: step.dt),
    smc.LinearGaussianObservation(1, 1, columns=["y"]),
    time_unit="1D",
)


@pytest.mark.parametrize("run", [smc.kalman_smoother, lambda *given: smc.particle_filter(*given, rng=0)])
@pytest.mark.parametrize("kind", FRAMES)
def test_the_same_numbers_on_the_same_index(kind, run):
    result = run(MODEL, FRAMES[kind])
    np.testing.assert_allclose(result.to_frame(), run(MODEL, PLAIN).to_frame(), rtol=1e-12)
    pd.testing.assert_index_equal(result.mean.index, FRAMES[kind].index)


@pytest.mark.parametrize("kind", ["object", "string[pyarrow]"])
def test_text_that_is_no_number_is_named(kind):
    with pytest.raises(smc.DataError, match="'y' holds '4x' in row 2020-03-30"):
        smc.kalman_filter(MODEL, PLAIN.assign(y=["1", None, "4x", "2"]).astype(kind))
