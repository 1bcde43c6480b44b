"""Figures and reports of many targets."""

import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import smc
from tests.multitarget import scenes


def lines_of(panel):
    return {line.get_label(): line.get_xydata() for line in panel.lines}


def test_a_radars_detections_are_drawn_in_the_plane_under_the_tracks():
    truth, detections = scenes.radar_scene().simulate(20, rng=0)
    result = smc.track_targets(scenes.radar_scene(), detections, smooth=True)
    panel = smc.plot(result, Figure().subplots(), truth=truth)
    dots, bearings = lines_of(panel)["detections"], np.radians(detections.bearing)
    places = np.column_stack([250 + detections.range * np.sin(bearings), detections.range * np.cos(bearings) - 100])
    np.testing.assert_allclose(dots, places, atol=1)
    assert {note.get_text() for note in panel.texts} == set(result.tracks.track.astype(str))
    assert np.isnan(lines_of(panel)["truth"]).sum() == truth.target.nunique() - 1


def test_against_time_only_the_states_that_are_seen_have_detections():
    scene = scenes.scene_of(time_unit="1s")
    _, detections = scene.simulate(pd.date_range("2024-01-01", periods=20, freq="s", tz="Asia/Tokyo"), rng=0)
    panels = smc.plot(smc.track_targets(scene, detections), Figure(), kind="states")
    assert ["detections" in lines_of(panel) for panel in panels] == [True, True, False, False]


@pytest.mark.parametrize("n_detections", [0, 200])
def test_a_report_lists_the_rates_of_a_result_that_has_been_pickled(n_detections, tmp_path):
    _, detections = scenes.two_sensor_scene().simulate(20, rng=0)
    detections[n_detections:] = np.nan
    result = pickle.loads(pickle.dumps(smc.track_targets(scenes.two_sensor_scene(survival=None), detections)))
    page = smc.report(result, tmp_path / "tracks.html").read_text("utf-8")
    assert page.count("<img") == 2 and "0.9, 0.7" in page and "estimated" in page
