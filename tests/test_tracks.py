"""Many tracks in one long frame."""

import pickle
import threading
import warnings

import joblib
import numpy as np
import pandas as pd
import pytest

import smc
from smc.errors import warn
from tests.builders import custom, frame, sensor, walk

MODEL = walk(Q=lambda step: step.dt)
FLEET = frame([1.0, -1.0, 2.0, 0.5, -2.0, 3.0], pd.Index([0, 0, 1, 4, 3, 5], name="t"), vessel=list("abacba"))


@pytest.mark.parametrize("routine", [smc.kalman_filter, smc.kalman_smoother, smc.unscented_kalman_smoother])
@pytest.mark.parametrize("data", [FLEET, FLEET.set_index("vessel", append=True).swaplevel()])
def test_each_track_is_run_alone_and_put_back_in_its_rows(routine, data):
    tracks = routine(MODEL, data, by="vessel")
    assert list(tracks) == ["a", "b", "c"] and tracks.mean.index.equals(data.index)
    for name, own in FLEET.groupby("vessel"):
        np.testing.assert_array_equal(tracks.std[(FLEET.vessel == name).to_numpy()], routine(MODEL, own).std)
        assert tracks[name].mean.equals(routine(MODEL, own).mean)
    assert tracks.log_likelihood == pytest.approx(tracks.log_likelihoods.sum())
    assert pickle.loads(pickle.dumps(tracks)).to_frame().reset_index().vessel.tolist() == FLEET.vessel.tolist()
    assert "3 tracks, of which 0 failed" in repr(tracks)


@pytest.mark.thorough
def test_a_tracks_numbers_depend_on_neither_the_workers_nor_the_other_tracks():
    with_copy = pd.concat([FLEET, FLEET[FLEET.vessel == "a"].assign(vessel="twin")])
    serial, shared = (smc.particle_filter(MODEL, with_copy, by="vessel", n_jobs=n_jobs, rng=0) for n_jobs in (1, 2))
    assert serial.to_frame().equals(shared.to_frame())
    assert serial["twin"].log_likelihood != serial["a"].log_likelihood
    assert smc.particle_filter(MODEL, FLEET[FLEET.vessel == "b"], by="vessel", rng=0)["b"].mean.equals(serial["b"].mean)


def test_one_bad_track_loses_no_other():
    spoilt = FLEET.assign(y=FLEET.y.where(FLEET.y != -2, np.inf))
    with pytest.warns(UserWarning, match=r"1 of 3 tracks failed.*'b'.*inf in row 3"):
        tracks = smc.particle_smoother(MODEL, spoilt, by="vessel", rng=0)
    assert tracks.mean.x.isna().tolist() == (FLEET.vessel == "b").tolist()
    assert list(tracks.errors) == ["b"] and np.isnan(tracks.log_likelihood)
    assert tracks.summary().error.str.startswith("DataError").tolist() == [False, True, False]
    with pytest.raises(KeyError, match="'b' failed"):
        tracks["b"]


def test_warnings_come_once_and_name_the_tracks():
    with pytest.warns(smc.DegeneracyWarning, match=r"2 of 3 tracks.*\['a', 'b'\]") as caught:
        smc.particle_filter(MODEL, FLEET.assign(y=FLEET.y * [1, 1, 50, 1, 50, 1]), by="vessel", rng=0)
    assert [warning.filename for warning in caught] == [__file__]


def test_threads_that_share_a_process_keep_their_warnings_apart():
    together = threading.Barrier(3, timeout=60)

    def model(own):
        together.wait()
        if len(own) > 1:
            warn("while all three are running", smc.DegeneracyWarning)
        together.wait()
        return MODEL

    with pytest.warns(smc.DegeneracyWarning, match=r"2 of 3 tracks.*\['a', 'b'\]"):
        before = warnings.filters[:], warnings.showwarning
        with joblib.parallel_config(backend="threading"):
            smc.kalman_filter(model, FLEET, by="vessel", n_jobs=3)
        assert (warnings.filters, warnings.showwarning) == before


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_the_warnings_of_a_users_code_name_the_tracks_too(n_jobs):
    def model(own):
        if len(own) > 1:
            warnings.warn("a long one", RuntimeWarning, stacklevel=1)
        return MODEL

    with pytest.warns(RuntimeWarning, match=r"2 of 3 tracks.*\['a', 'b'\].*a long one"):
        smc.kalman_filter(model, FLEET, by="vessel", n_jobs=n_jobs)


def test_a_model_for_each_track():
    tracks = smc.kalman_filter(lambda own: walk(Q=lambda step: step.dt, start=own.y.iloc[0]), FLEET, by="vessel")
    assert [estimate.mean.x.iloc[0] for estimate in tracks.values()] == [1, -1, 0.5]


def test_tracks_in_several_frames():
    gauges = [MODEL.observation, sensor(lambda x, step: {"z": smc.Normal(x.x, 2.0)}, ["z"])]
    model, more = (
        custom(MODEL.transition, gauges),
        pd.DataFrame({"z": [1.0, 2.0], "vessel": ["b", "d"]}, pd.Index([2, 2], name="t")),
    )
    tracks = smc.kalman_filter(model, [FLEET, more], by="vessel")
    assert tracks.mean.loc["b"].equals(smc.kalman_filter(model, [FLEET[FLEET.vessel == "b"], more[:1]]).mean)
    assert list(tracks) == list("abcd") and len(tracks.mean) == 8


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (FLEET, {"by": "Vessel"}, "Did you mean 'vessel'"),
        (FLEET.assign(vessel=[*"abac", None, "a"]), {"by": "vessel"}, "missing in row 3"),
        ([FLEET.assign(vessel=7), FLEET[[]].assign(vessel="7")], {"by": "vessel"}, "both 7 and '7'"),
        (FLEET.reset_index(), {"by": "vessel"}, "interleaved on a default index"),
        (FLEET.rename(columns={"y": "z"}), {"by": "vessel"}, "no column 'y'"),
        (FLEET, {"n_jobs": 2}, "needs by="),
    ],
)
def test_refusals(data, options, message):
    with pytest.raises(ValueError, match=message):
        smc.kalman_filter(MODEL, data, **options)


def test_t0_is_not_counted_through_the_rows_of_other_tracks():
    with pytest.raises(smc.DataError, match="further from t0"):
        smc.kalman_filter(walk(Q=lambda step: step.dt, t0=-1), frame(1.0, range(4), vessel=list("aabb")), by="vessel")


def test_row_labels_that_sorting_has_left_are_no_times():
    interleaved = pd.DataFrame({"id": list("ab") * 3, "y": 0.0})
    with pytest.raises(smc.DataError, match="interleaved on a default index"):
        smc.kalman_filter(walk(lambda step: step.dt), interleaved.sort_values("id", kind="stable"), by="id")
