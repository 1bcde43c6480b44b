"""Figures, reports and tables: what they hold, and that users' text stays text."""

import base64
import csv
import html
import re
import warnings

import matplotlib
import numpy as np
import openpyxl
import pandas as pd
import pytest
from matplotlib.figure import Figure

import smc
from tests.builders import custom, radar, sensor, walk
from tests.inference.problems import NILE, PRIOR, level

NAMES = ["<script>alert(1)</script>", r"cost $\bad{ and $5", "=1+1", "_hidden & 雨"]


def drawn(result, **options):
    axes = smc.plot(result, figure := Figure(layout="constrained"), **options)
    figure.draw_without_rendering()
    return axes


@pytest.fixture(scope="module")
def results():
    truth, data = radar().simulate(pd.date_range("2024-03-01", periods=30, freq="h", tz="Europe/Oslo"), rng=0)
    with warnings.catch_warnings(action="ignore"):
        particles = smc.particle_filter(radar(), data, n_particles=3000, rng=0)
        posterior = smc.kalman_mcmc(level, PRIOR, NILE[:9], n_draws=100, n_warmup=50, n_paths=20, rng=0)
    return {
        "particles": particles,
        "smoother": smc.unscented_kalman_smoother(radar(), data),
        "forecast": smc.forecast(radar(), particles, 5, rng=0),
        "tracks": smc.kalman_filter(walk(), pd.DataFrame({"y": [1, 2, 3, 4], "id": list("aabb")}), by="id"),
        "posterior": posterior,
        "paths": posterior.states,
        "fit": smc.maximum_likelihood(level, {"drift": 38, "noise": 100}, NILE),
        "checks": smc.check(radar(), data, truth=truth, n_particles=3000, rng=0),
        "study": smc.compare_filters(level(38, 123), NILE[:20], n_particles=[200, 2000], n_runs=2, rng=0),
        "ranking": smc.rank_models({"a": walk(), "b": walk(2)}, [1, 2, 3]),
    }


def test_states_lie_over_their_own_readings():
    estimate = smc.kalman_filter(level(38, 123), NILE)
    readings, mean = (axes := drawn(estimate)).lines
    np.testing.assert_array_equal(readings.get_xydata(), NILE.reset_index())
    np.testing.assert_array_equal(mean.get_ydata(), estimate.mean.level)
    assert axes.collections[0].get_paths()[0].vertices[:, 1].max() == estimate.quantile(0.95).level.max()
    volatility = smc.models.stochastic_volatility(-2, 0.9, 0.2)
    assert len(drawn(smc.particle_filter(volatility, volatility.simulate(50, rng=0)[1], rng=0)).lines) == 1


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("names", "kinds"),
    [
        (["particles"], ["states", "track", "ess", "particles"]),
        (["particles", "smoother", "forecast"], ["states", "track"]),
        (["posterior"], ["density", "trace", "pairs"]),
        (["checks"], ["pit", "residuals"]),
        (["study"], ["error", "time", "differences", "states"]),
    ],
)
def test_every_figure_is_labelled_and_leaves_the_style_alone(results, names, kinds):
    before = dict(matplotlib.rcParams)
    for kind in kinds:
        axes = np.ravel(drawn({name: results[name] for name in names} if names[1:] else results[names[0]], kind=kind))
        assert axes[-1].get_xlabel() and axes[0].get_ylabel() and axes[0].get_legend() and axes[0].has_data()
    assert dict(matplotlib.rcParams) == before


def test_an_angle_its_readings_its_truth_and_its_forecast_stay_on_one_turn():
    compass = sensor(lambda x, step: {"y": smc.Normal(x.a, 0.1)})
    start = {"a": smc.Normal(3, 0.1)}
    model = custom(lambda x, step: {"a": smc.Normal(x.a + 0.3, 0.1)}, compass, start, angles=["a", "y"])
    truth, data = model.simulate(40, rng=0)
    estimate = smc.particle_filter(model, data, rng=0)
    axes = drawn({"filter": estimate, "forecast": smc.forecast(model, estimate, 3, rng=0)}, truth=truth)
    readings, mean, ahead, true = (line.get_ydata() for line in axes.lines)
    assert np.ptp(mean) > 2 * np.pi and np.abs([*readings - mean, *true - mean, ahead[0] - mean[-1]]).max() < np.pi
    cloud = drawn(smc.particle_filter(model, [np.pi], rng=0), kind="particles")
    assert np.ptp(cloud.get_xlim()) < np.pi


def test_discrete_states_have_probabilities_and_borrow_no_readings():
    model = custom(lambda x, step: {"x": smc.Bernoulli(0.5)}, initial={"x": smc.Bernoulli(0.5)})
    estimate = smc.particle_filter(model, [-1, 2, 0, 1, 2], rng=0)
    assert len(drawn(estimate).lines) == 1
    assert drawn(estimate, kind="particles").patches[1].get_height() == pytest.approx(estimate.mean.x.iloc[-1])


def test_an_unknown_error_is_marked():
    with pytest.warns(smc.DegeneracyWarning):
        collapsed = smc.particle_filter(walk(), [0, 100, 0], rng=0)
    axes = drawn(smc.compare({"exact": smc.kalman_filter(walk(), [0, 100, 0]), "particles": collapsed}))
    assert [list(line.get_xdata()) for line in axes.lines if line.get_label() == "error unknown"] == [[1, 2]]


@pytest.mark.parametrize("names", [range(30), ["a_very_long_name " * 30, "水位"]])
@pytest.mark.filterwarnings("ignore:Glyph")
def test_a_legend_leaves_room_for_the_figure(names):
    axes = drawn({name: smc.kalman_filter(walk(), [k, 1, 2]) for k, name in enumerate(names)})
    assert axes.get_position().height > 0.5 and axes.get_legend().get_window_extent().x1 < axes.figure.bbox.x1


def test_a_ranking_shows_the_best_first(results):
    axes, table = drawn(results["ranking"]), results["ranking"].table
    assert [label.get_text() for label in axes.get_yticklabels()] == list(table.index) and axes.yaxis_inverted()
    np.testing.assert_array_equal(axes.lines[0].get_xdata(), table.difference)


def test_a_thin_track_is_stretched_and_says_so():
    start = {("x", "y", "vx", "vy"): smc.Normal([0, 0, 0, 10], 0.1)}
    model = smc.StateSpaceModel(start, smc.models.ConstantVelocity(0.001), smc.models.Position(1.0, columns=["x", "y"]))
    thin, square = (drawn(smc.kalman_filter(model, model.simulate(n, rng=0)[1]), kind="track") for n in (50, 1))
    assert thin.get_xlabel() == f"x (stretched {1 / thin.get_aspect():.0f} times)" and thin.get_ylabel() == "y"
    assert thin.dataLim.width > np.ptp(thin.get_xlim()) / 5 and square.get_aspect() == 1


@pytest.mark.parametrize("kind", ["error", "time"])
def test_an_exact_filter_leaves_room_for_the_others(kind):
    methods = ["bootstrap", "rao_blackwell"]
    study = smc.compare_filters(walk(), [1, 2, 3], method=methods, n_particles=[100, 400], n_runs=2, rng=0)
    axes = drawn(study, kind=kind)
    assert axes.get_ylim()[0] > 1e-3 and axes.lines[1].get_label().endswith("(exact)")


def test_real_dates_on_their_own_clock(results):
    axes = smc.plot(results["particles"], Figure().subplots())
    assert axes.lines[0].get_xdata()[0] == np.datetime64("2024-03-01T00") and "Europe/Oslo" in axes.get_xlabel()


def test_a_long_series_is_thinned_without_losing_its_extremes():
    y = np.zeros(100_000)
    y[54_321] = 50
    estimate = smc.kalman_filter(walk(), y)
    mean = drawn(estimate).lines[-1].get_ydata()
    assert len(mean) < 5000 and mean.max() == estimate.mean.x.max()


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("particles", {"kind": "trak"}, "Did you mean 'track'"),
        ("particles", {"names": "VX"}, "Did you mean 'vx'"),
        ("smoother", {"kind": "ess"}, "needs the estimate of a particle method"),
        ("fit", {}, "got .'Fit'."),
    ],
)
def test_bad_arguments_of_a_plot(results, name, options, message):
    with pytest.raises(ValueError, match=message):
        drawn(results[name], **options)


@pytest.mark.thorough
def test_a_report_of_every_kind_needs_no_other_file(results, tmp_path):
    page = html.unescape(smc.report(results, tmp_path / "all.html").read_text("utf-8"))
    assert not re.search(r"<script|<link|url\(|(src|href)=\"(?!data:|#)", page)
    assert page.index(results["study"].reason) < page.index("<table") < page.index("<img")
    for needed in ("class Drift(Transition)", "HalfNormal(scale=100.0)", "rng=0", np.__version__, "Not converged"):
        assert needed in page
    assert "[0.0, 0.0, 1.0, 1.0]" in page  # a row of the radar's F


def test_names_stay_text(tmp_path):
    state, column = NAMES[:2]
    model = custom(
        lambda x, step: {state: smc.Normal(x[state], 1.0)},
        sensor(lambda x, step: {column: smc.Normal(x[state], 1.0)}, [column]),
        {state: smc.Normal(0, 1)},
    )
    data = pd.DataFrame({column: [1.0, 2, 3]}).rename_axis(NAMES[1])
    comparison = smc.compare({name: smc.particle_filter(model, data, rng=k) for k, name in enumerate(NAMES)})
    page = comparison.to_html(tmp_path / "report.html", title=NAMES[0]).read_text("utf-8")
    assert "<script" not in page + comparison._repr_html_() and html.escape(NAMES[0]) in page
    figures = "".join(base64.b64decode(image).decode() for image in re.findall(r"base64,([^\"]+)", page))
    assert "<script" not in figures and all(name in html.unescape(figures) for name in NAMES)
    with comparison.to_csv(tmp_path / "table.csv").open(encoding="utf-8") as file:
        assert [row[0] for row in csv.reader(file)][1:] == [NAMES[1], "'=1+1", NAMES[3]]
    sheet = openpyxl.load_workbook(smc.write_table(comparison.table, tmp_path / "table.xlsx")).active
    assert (sheet["A3"].value, sheet["A3"].data_type) == ("=1+1", "s")


def test_a_failed_report_leaves_the_old_one(tmp_path):
    (path := tmp_path / "report.html").write_text("old")
    with pytest.raises(ValueError, match="got a int"):
        smc.report({"wrong": 3}, path)
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]
