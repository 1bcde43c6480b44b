"""The scores, against Stone Soup's and motmetrics'."""

import datetime

import numpy as np
import pandas as pd
import pytest

import smc


def a_case(seed):
    """Eight wandering targets, and tracks that are noisy, have gaps, swap their numbers and are sometimes false."""
    rng = np.random.default_rng(seed)
    paths = rng.uniform(0, 40, (8, 2)) + rng.normal(0, 2, (25, 8, 2)).cumsum(axis=0)
    truth = pd.DataFrame(paths.reshape(-1, 2), np.arange(25).repeat(8), ["x", "y"]).assign(target=np.tile(range(8), 25))
    tracks = (truth[["x", "y"]] + rng.normal(0, 2.5, (200, 2))).assign(track=(truth.target + truth.index // 10) % 8)
    return truth[rng.random(200) < 0.85], tracks[rng.random(200) < 0.85]


@pytest.mark.parametrize(("seed", "order"), [(0, 2), (1, 2), (2, 1), (3, 3)])
def test_gospa_is_stone_soups(seed, order):
    metric = pytest.importorskip("stonesoup.metricgenerator.ospametric").GOSPAMetric(p=order, c=6)
    from stonesoup.types.state import State

    truth, tracks = a_case(seed)
    for time, row in smc.metrics.gospa(truth, tracks, 6, order=order).iterrows():
        states = (
            [State(point, timestamp=datetime.datetime(2024, 1, 1)) for point in own.loc[[time], ["x", "y"]].to_numpy()]
            for own in (tracks, truth)
        )
        theirs = metric.compute_gospa_metric(*states)[0].value
        half = 6**order / 2
        expected = [theirs["distance"], theirs["localisation"], theirs["missed"] / half, theirs["false"] / half]
        np.testing.assert_allclose(row, expected)


@pytest.mark.parametrize("boxes", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_clear_mot_is_motmetrics(seed, boxes):
    motmetrics = pytest.importorskip("motmetrics")
    truth, tracks = (own.assign(left=own.x, top=own.y, width=12.0, height=20.0) for own in a_case(seed))
    accumulator = motmetrics.MOTAccumulator(auto_id=True)
    for time in range(25):
        true, found = truth.loc[[time]], tracks.loc[[time]]
        if boxes:
            first, second = (own[["left", "top", "width", "height"]].to_numpy() for own in (true, found))
            distances = 1 - motmetrics.distances.boxiou(first[:, None], second[None])
        else:
            distances = np.sqrt(motmetrics.distances.norm2squared_matrix(true[["x", "y"]], found[["x", "y"]]))
        accumulator.update(true.target, found.track, np.where(distances <= (0.5 if boxes else 5), distances, np.nan))
    names = ["mota", "motp", "num_detections", "num_misses", "num_false_positives", "num_switches"]
    theirs = motmetrics.metrics.create().compute(accumulator, metrics=names).iloc[0]
    assert theirs.num_switches > 5
    np.testing.assert_allclose(
        smc.metrics.clear_mot(truth, tracks, **{"overlap": 0.5} if boxes else {"distance": 5}), theirs[names]
    )


def test_times_that_differ_by_rounding_are_one():
    truth, tracks = a_case(0)
    rounded = smc.metrics.clear_mot(truth.set_axis(truth.index * 0.1), tracks.set_axis(tracks.index / 10), distance=5)
    assert rounded.equals(smc.metrics.clear_mot(truth, tracks, distance=5))


def test_with_no_estimates_every_target_is_missed():
    truth, tracks = a_case(0)
    assert smc.metrics.gospa(truth, tracks[:0], 6).n_missed.sum() == len(truth)
    assert smc.metrics.clear_mot(truth, tracks[:0], distance=5).mota == 0


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda tracks: tracks.set_axis(tracks.index + 0.5), "share no time"),
        (lambda tracks: tracks.reset_index(), "by time alone"),
        (lambda tracks: tracks.set_index("track", append=True, drop=False), "by time alone"),
        (lambda tracks: tracks.drop(columns="y"), "no column 'y'"),
        (lambda tracks: tracks.assign(x=np.nan), "missing"),
        (lambda tracks: tracks.assign(track=0), "the same 'track'"),
    ],
)
def test_estimates_that_cannot_be_scored(change, words):
    truth, tracks = a_case(0)
    with pytest.raises(smc.DataError, match=words):
        smc.metrics.clear_mot(truth, change(tracks), distance=5)
