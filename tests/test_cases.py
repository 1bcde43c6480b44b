"""Small inputs that break filtering libraries. Gaussian values come from conditioning in exact fractions."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import smc
from tests.builders import Listed, constant_velocity, custom, frame, sensor, transition, walk
from tests.oracles import assert_filter_matches

Y, EYE = [1.0, 2.0, 3.0], np.eye(2)
SINGULAR = [[0.25, 0.5], [0.5, 1]]
CORRELATED = smc.StateSpaceModel(
    {"x": smc.MultivariateNormal([0, 0], EYE)},
    smc.LinearGaussianTransition(EYE, EYE),
    smc.LinearGaussianObservation(EYE, [[1, 0.5], [0.5, 1]], columns=["a", "b"]),
)
TIMED = walk(Q=lambda step: step.dt)
GAP = (-3.953689284, 2.285714286, 0.7142857143)

# The model, the data, and the log-likelihood, last mean and last variance, where they are known.
FOR_ALL = {
    "control": (walk(), Y, (-5.231597971, 2.384615385, 0.6153846154)),
    "control by hand": (custom(), Y, (-5.231597971, 2.384615385, 0.6153846154)),
    "missing row": (walk(), [1, np.nan, 3], GAP),
    "missing as None": (walk(), frame(pd.Series([1, None, 3], dtype=object)), GAP),
    "missing as NA": (walk(), frame(pd.array([1, pd.NA, 3], dtype="Int64")), GAP),
    "missing as masked": (walk(), np.ma.array([1, 99, 3], mask=[0, 1, 0]), GAP),
    "nothing seen": (walk(), [np.nan] * 3, (0, 0, 3)),
    "missing cell": (CORRELATED, [[1, 2], [np.nan, 3], [2, np.nan]], (-7.721122084, [1.53125, 2.1875], None)),
    "uneven times": (TIMED, frame(Y, [0, 1, 11]), (-5.597381932, 2.862068966, 0.9137931034)),
    "equal times": (TIMED, frame(Y, [0, 1, 1]), (-5.29653637, 2, 0.375)),
    "equal times, dt unread": (walk(), frame(Y, [0, 1, 1]), (-5.29653637, 2, 0.375)),
    "singular noise": (constant_velocity(SINGULAR, EYE), Y, (-5.044515501, [2.825136612, 1.207650273], None)),
    "known start": (walk(start=0), Y, (-5.861534556, 2.2, 0.6)),
    "tiny units": (
        walk(1e-12, 1e-12, smc.Normal(0, 1e-6)),
        1e-6 * np.array([1, 2, 3, 2, 1]),
        (60.76663183, 1.438202247e-6, 6.179775281e-13),
    ),
    "map coordinates": (
        walk(1e-4, 1e-4, smc.Normal(5e6, 0.01)),
        5e6 + np.array([0.01, 0.02, 0.03]),
        (8.5839126, 5000000.023846, 6.153846154e-5),
    ),
}
FOR_KALMAN = {
    "first row": (walk(F=0.5, start=smc.Normal(10, 1)), [1], (-21.51551212, 5.5, None)),
    "first row after t0": (walk(F=0.5, start=smc.Normal(10, 1), t0=-1), [1], (None, 2.777777778, None)),
    "collapse": (walk(), [0, 100, 0], (-2696.346983, None, None)),
    "exact sensor": (walk(R=0), Y, (-4.2568156, 3, 0)),
    "lost definiteness": (
        constant_velocity(0 * EYE, 1e10 * EYE, 1e-8),
        [1, 2, 3, 4],
        (-9.778790456, [4, 1], 1e-9 * np.array([[7, 3], [3, 2]])),
    ),
    "vague start": (walk(start=smc.Normal(0, 1e9)), Y, (-25.01980221, 2.5, 0.625)),
}
FILTERS = [
    smc.kalman_filter,
    smc.kalman_smoother,
    lambda model, data: smc.particle_filter(model, data, engine="compiled", rng=0),
    lambda model, data: smc.particle_filter(model, data, engine="numpy", rng=0),
]


@pytest.mark.parametrize("name", FOR_ALL | FOR_KALMAN)
@pytest.mark.parametrize("routine", FILTERS[:2])
def test_kalman_values(name, routine):
    model, data, expected = (FOR_ALL | FOR_KALMAN)[name]
    result = routine(model, data)
    for got, want in zip((result.log_likelihood, result.mean.iloc[-1], result.cov[-1]), expected, strict=True):
        if want is not None:
            np.testing.assert_allclose(got, want, rtol=1e-8)
    if name == "map coordinates":
        assert result.mean.iloc[-1, 0] - 5e6 == pytest.approx(0.023846, abs=1e-6)


@pytest.mark.thorough
@pytest.mark.parametrize("name", FOR_ALL)
def test_particles_match_kalman(name, engine):
    assert_filter_matches(*FOR_ALL[name][:2], engine)


@pytest.mark.parametrize("t0", [None, -1])
def test_particles_at_the_first_row(t0, engine):
    assert_filter_matches(walk(F=0.5, start=smc.Normal(3, 1), t0=t0), [1], engine)


def test_singular_smoothing():
    result = smc.kalman_smoother(constant_velocity(SINGULAR, 0 * EYE), Y)
    np.testing.assert_allclose(result.mean.p, [0, 0.7540983607, 2.409836066], rtol=1e-9)


def test_diffuse_start(engine):
    model = walk(start=smc.Diffuse())
    np.testing.assert_allclose(smc.kalman_filter(model, 5e6 + np.array(Y)).mean.x - 5e6, [1, 5 / 3, 2.5], rtol=1e-8)
    with pytest.raises(smc.ModelError, match=r"'x'.*Kalman"):
        smc.particle_filter(model, Y, engine=engine)


@pytest.mark.parametrize(
    ("model", "y", "row"), [(walk(), [0, 100, 0], "row 1991"), (walk(start=smc.Normal(0, 1e9)), Y, "row 1990")]
)
def test_a_collapse_warns_once_and_names_the_row(model, y, row, engine):
    for routine in (smc.particle_filter, smc.log_likelihood):
        with pytest.warns(smc.DegeneracyWarning, match=row) as caught:
            routine(model, frame(y, [1990, 1991, 1992]), engine=engine, rng=0)
        assert [warning.filename for warning in caught] == [__file__]


def test_impossible_row(engine):
    model, data = custom(observe=lambda x, step: {"y": smc.Uniform(x.x - 1, x.x + 1)}), frame([0, 100, 0], [7, 8, 9])
    with pytest.raises(smc.ZeroLikelihoodError, match="row 8"):
        smc.particle_filter(model, data, engine=engine, rng=0)
    assert smc.log_likelihood(model, data, engine=engine, rng=0) == -np.inf


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("routine", [smc.particle_filter, smc.log_likelihood])
def test_bad_density(bad, routine, engine):
    faulty = sensor(log_likelihood=lambda y, x, step: np.where(x.x == 1, bad, 0.0))
    with pytest.raises(smc.ModelError, match=r"row 0.*300 of 900"):
        routine(custom(observe=faulty, initial={"x": Listed(0.0, 1.0, 2.0)}), Y, n_particles=900, engine=engine)


def test_no_resampling(engine):
    fixed = sensor(log_likelihood=lambda y, x, step: np.log(x.x))
    model = custom(lambda x, step: {"x": x.x}, fixed, {"x": Listed(0.8, 0.2)})
    result = smc.particle_filter(model, [0, 0], n_particles=2, ess_threshold=0, engine=engine)
    assert result.log_likelihood == pytest.approx(np.log(0.34))
    np.testing.assert_allclose(result.weights, [16 / 17, 1 / 17])


@pytest.mark.parametrize("run", FILTERS)
@pytest.mark.parametrize(
    ("data", "message"),
    [
        (frame([1, np.inf, 3], [7, 8, 9]), "inf in row 8"),
        (frame(Y, [0, 2, 1]), "backwards at row 1"),
        (frame(Y, [2, 1, 0]), "backwards at row 1"),
    ],
)
def test_bad_data(run, data, message):
    with pytest.raises(smc.DataError, match=message):
        run(walk(), data)


@pytest.mark.parametrize("run", FILTERS)
def test_index_resolution(run):
    times = pd.to_datetime(["2020-01-01 00:00:00", "2020-01-01 01:00:07", "2021-01-01 11:00:00"])
    model = walk(Q=lambda step: step.dt / 1000, time_unit="1h")
    answers = {run(model, frame(Y, times.as_unit(unit))).log_likelihood for unit in ("s", "ms", "us", "ns")}
    assert len(answers) == 1


@pytest.mark.parametrize("model", [walk(R=0), custom(observe=lambda x, step: {"y": smc.Normal(x.x, 0)})])
def test_particles_refuse_an_exact_sensor(model, engine):
    with pytest.raises(smc.ModelError, match=r"without noise.*kalman_filter"):
        smc.particle_filter(model, Y, engine=engine)


@pytest.mark.parametrize("run", FILTERS)
def test_invalid_covariance(run):
    with pytest.raises(smc.ModelError, match=r"of R .*semi-definite"):
        walk(R=-0.25)
    with pytest.raises(smc.ModelError, match=r"of Q .*semi-definite"):
        constant_velocity([[1, 2], [2, 1]], EYE)
    with pytest.raises(smc.ModelError, match=r"row 11.*of Q .*semi-definite"):
        run(walk(Q=lambda step: 5 - step.dt), frame(Y, [0, 1, 11]))


def test_angles(engine):
    model = custom(initial={"x": Listed(*np.radians([179, -179]))}, angles=["x"])
    result = smc.particle_filter(model, [np.nan], engine=engine)
    mean = np.degrees(result.mean.x[0])
    assert (abs(mean), np.degrees(result.std.x[0])) == pytest.approx((180, 1))
    assert np.degrees([result.quantile(0.05).x[0], result.quantile(0.95).x[0]]) - mean == pytest.approx([-1, 1])


@pytest.mark.parametrize("run", FILTERS)
def test_bearing_residual(run):
    model = walk(R=np.radians(5) ** 2, start=np.radians(179), angles=["y"])
    expected = stats.norm.logpdf(np.radians(2), scale=np.radians(5))
    assert run(model, np.radians([-179])).log_likelihood == pytest.approx(expected)


@pytest.mark.parametrize(
    "density", [lambda x: -((x[:, None] - x) ** 2), lambda x: -(x[:, None] ** 2), lambda x: -np.sum(x**2)]
)
@pytest.mark.parametrize("n", [1, 2, 1000])
def test_lucky_broadcast_of_a_density(density, n, engine):
    model = custom(observe=sensor(log_likelihood=lambda y, x, step: density(x.x)))
    with pytest.raises(smc.ModelError, match=r"shape \(131,\); got .* shape \((131, 131|131, 1|)\)"):
        smc.particle_filter(model, Y, n_particles=n, engine=engine)


@pytest.mark.parametrize("run", FILTERS)
def test_lucky_broadcast_of_columns(run):
    with pytest.raises(smc.DataError, match=r"\['a', 'b'\].*\(3,\)"):
        run(CORRELATED, Y)
    with pytest.raises(smc.DataError, match="no column 'b'"):
        run(CORRELATED, pd.DataFrame({"a": Y}))
    scalar_noise = smc.LinearGaussianObservation(EYE, 1.0, columns=["a", "b"])
    with pytest.raises(smc.ModelError, match=r"R has shape \(\).*\(2, 2\)"):
        run(smc.StateSpaceModel(CORRELATED.initial, CORRELATED.transition, scalar_noise), np.ones((3, 2)))


@pytest.mark.parametrize("run", FILTERS)
@pytest.mark.parametrize("origin", [0, 5e6, 1.7e9])
def test_sub_step_count(run, origin):
    model = custom(transition(lambda x, step: {"x": x.x + 1}, max_dt=0.1), initial={"x": 0})
    assert run(model, frame(np.nan, origin + np.arange(0, 10, 0.1))).mean.x.tolist() == list(range(100))


def test_frozen_laws_draw_from_the_runs_generator():
    model = custom(lambda x, step: {"x": stats.laplace(x.x)}, initial={"x": stats.t(4)})
    first, again, other = (smc.log_likelihood(model, Y, rng=seed) for seed in (0, 0, 1))
    assert first == again != other


def test_a_spread_that_overflows_is_named(engine):
    model = custom(lambda x, step: {"x": 1e100 * x.x}, lambda x, step: {"y": smc.Normal(0, 1)})
    with pytest.raises(smc.ModelError, match="'x' overflows at row 2"):
        smc.particle_filter(model, [0.0, 0.0, 0.0], engine=engine, rng=0)
