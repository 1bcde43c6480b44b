"""The extended and unscented routines, against Kalman and against the textbook's formulas."""

import numpy as np
import pytest
from scipy import stats

import smc
from smc.angles import wrap
from tests.builders import custom, everything, frame, opaque, radar, sensor, transition, walk
from tests.oracles import assert_mean
from tests.test_cases import FOR_ALL, FOR_KALMAN, Y

FILTERS = [smc.extended_kalman_filter, smc.unscented_kalman_filter]
SMOOTHERS = [smc.extended_kalman_smoother, smc.unscented_kalman_smoother]
LINEAR = {name: case[:2] for name, case in (FOR_ALL | FOR_KALMAN).items()} | {
    "everything": everything(),
    "a wide angle": (walk(Q=9.0, R=4.0, start=smc.Normal(3, 4), angles=["x", "y"]), [-3.0, np.nan, 1.0]),
    "an exact sensor, twice": (walk(R=0), frame([1, 2, 2, 3], [0, 1, 1, 2])),
    "diffuse": (walk(start=smc.Diffuse()), Y),
}


def assert_same(result, exact, tolerance=1e-8):
    scale = exact.std.to_numpy() + 1e-6 * np.abs(exact.mean.to_numpy())
    np.testing.assert_allclose(result.log_likelihoods, exact.log_likelihoods, rtol=tolerance, atol=tolerance)
    assert np.all(np.abs(result.mean - exact.mean) <= tolerance * scale)
    assert np.all(np.abs(result.cov - exact.cov) <= tolerance * scale[:, :, None] * scale[:, None, :])


@pytest.mark.thorough
@pytest.mark.parametrize("name", LINEAR)
@pytest.mark.parametrize("routine", FILTERS + SMOOTHERS)
@pytest.mark.filterwarnings("ignore:.*a whole turn away")  # all take a wide angle on its nearest turn
def test_linear_models_give_kalmans_answer(name, routine, engine):
    model, data = LINEAR[name]
    exact = (smc.kalman_filter if routine in FILTERS else smc.kalman_smoother)(model, data)
    # A difference of function values is rounded at the size of the values: here up to 5e8 deviations.
    differences = engine == "numpy" or "unscented" in routine.__name__
    rounded = differences and name in ("map coordinates", "lost definiteness")
    assert_same(routine(model, data, engine=engine), exact, 1e-5 if rounded else 1e-8)


def extended(function, slopes, mean, cov, angular):
    J = slopes(mean)
    return function(mean), J @ cov @ J.T, cov @ J.T


def unscented(function, slopes, mean, cov, angular):
    d, spread = len(mean), max(len(mean), 3)
    offsets = np.sqrt(spread) * np.vstack([np.zeros(d), np.linalg.cholesky(cov).T, -np.linalg.cholesky(cov).T])
    weights = np.array([1 - d / spread] + [0.5 / spread] * 2 * d)
    gaps = np.array([function(mean + offset) for offset in offsets]) - function(mean)
    gaps = np.where(angular, wrap(gaps), gaps)
    centred = gaps - weights @ gaps
    return function(mean) + weights @ gaps, centred.T * weights @ centred, offsets.T * weights @ centred


def textbook(transform, mean, cov, move, Q, observe, R, angular, readings):
    """Särkkä's filter and Rauch-Tung-Striebel smoother, in covariance form."""
    filtered, predicted, total = [], [], 0.0
    for row, y in enumerate(readings):
        if row:
            mean, spread, cross = transform(*move, mean, cov, False)
            cov = spread + Q
            predicted.append((mean, cov, cross))
        expected, spread, cross = transform(*observe, mean, cov, angular)
        miss, gain = np.where(angular, wrap(y - expected), y - expected), cross @ np.linalg.inv(spread + R)
        total += stats.multivariate_normal.logpdf(miss, cov=spread + R)
        mean, cov = mean + gain @ miss, cov - gain @ cross.T
        filtered.append((mean, cov))
    smoothed = [filtered[-1]]
    for (mean, cov), (ahead, spread, cross) in zip(filtered[-2::-1], predicted[::-1], strict=True):
        gain = cross @ np.linalg.inv(spread)
        smoothed.insert(0, (mean + gain @ (smoothed[0][0] - ahead), cov + gain @ (smoothed[0][1] - spread) @ gain.T))
    return total, filtered, smoothed


@pytest.mark.parametrize(("place", "transform"), [(0, extended), (1, unscented)])
@pytest.mark.parametrize("route", [lambda values: values, opaque])
def test_a_swirl_whose_bearing_crosses_pi(place, transform, route):
    def swirl(x, step):
        return {"a": smc.Normal(route(x.a) + 0.3 * np.sin(x.b), 0.2), "b": smc.Normal(x.b + 0.02 * x.a**2 - 0.9, 0.3)}

    def echo(x, step):
        return {"range": smc.Normal(np.hypot(x.a, x.b), 0.3), "bearing": smc.Normal(np.arctan2(x.b, x.a), 0.1)}

    start = {("a", "b"): smc.Normal([-5.0, 1.5], 0.6)}
    model = smc.StateSpaceModel(start, transition(swirl), sensor(echo, ["range", "bearing"]), angles=["bearing"])
    _, data = model.simulate(12, rng=1)
    assert np.ptp(data.bearing) > 5
    move = (
        lambda z: z + np.array([0.3 * np.sin(z[1]), 0.02 * z[0] ** 2 - 0.9]),
        lambda z: np.array([[1, 0.3 * np.cos(z[1])], [0.04 * z[0], 1]]),
    )
    observe = (
        lambda z: np.array([np.hypot(*z), np.arctan2(z[1], z[0])]),
        lambda z: np.array([z / np.hypot(*z), [-z[1], z[0]] / (z @ z)]),
    )
    noises = np.diag([0.04, 0.09]), observe, np.diag([0.09, 0.01]), np.array([False, True])
    total, *passes = textbook(transform, np.array([-5, 1.5]), 0.36 * np.eye(2), move, *noises, data.to_numpy())
    for routines, moments in zip((FILTERS, SMOOTHERS), passes, strict=True):
        result = routines[place](model, data)
        assert result.log_likelihood == pytest.approx(total, abs=1e-8)
        np.testing.assert_allclose(result.mean, [mean for mean, _ in moments], atol=1e-8)
        np.testing.assert_allclose(result.cov, [cov for _, cov in moments], atol=1e-8)


@pytest.mark.parametrize("routine", FILTERS)
def test_a_heading_stays_in_range_as_it_crosses_pi(routine, engine):
    def turn(x, step):
        return {"x": smc.WrappedNormal(np.arctan2(np.sin(x.x + 0.1), np.cos(x.x + 0.1)), 0.2)}

    model = custom(turn, lambda x, step: {"y": smc.Normal(x.x, 0.3)}, {"x": smc.Normal(2.9, 0.3)}, angles=["x", "y"])
    readings = np.array([3.0, 3.2, 3.1, 3.5])
    exact = smc.kalman_filter(walk(0.04, 0.09, smc.Normal(2.9, 0.3)), readings - 0.1 * np.arange(4))
    result = routine(model, wrap(readings), engine=engine)
    np.testing.assert_allclose(result.mean.x, wrap(exact.mean.x + 0.1 * np.arange(4)), atol=1e-9)
    np.testing.assert_allclose(result.std, exact.std, atol=1e-9)


@pytest.mark.parametrize("routine", FILTERS)
def test_other_laws_are_matched_by_their_moments(routine, engine):
    outliers = lambda x, step: {"y": smc.Mixture([smc.Normal(x.x, 1), smc.Normal(x.x, 3)], [3, 1])}  # noqa: E731
    model = custom(lambda x, step: {"x": smc.Laplace(x.x, 1.0)}, outliers, {"x": smc.Uniform(-3, 3)})
    assert_same(routine(model, Y, engine=engine), smc.kalman_filter(walk(2, 3, smc.Normal(0, 3**0.5)), Y))
    counts = custom(observe=lambda x, step: {"y": smc.Poisson(x.x)}, initial={"x": smc.Normal(25, 2)})
    assert_same(routine(counts, [30], engine=engine), smc.kalman_filter(walk(R=25, start=smc.Normal(25, 2)), [30]))


@pytest.mark.parametrize("routine", FILTERS)
def test_a_simulator_with_more_draws_in_later_rows(routine, engine):
    def gusts(x, step, rng):
        return {"x": x.x + sum(rng.normal(size=len(x)) for _ in range(step["n"]))}

    data = frame(Y, n=[0, 1, 3])
    assert_same(
        routine(custom(transition(sample=gusts)), data, engine=engine), smc.kalman_filter(walk(lambda s: s["n"]), data)
    )


def test_sigma_points_get_the_moments_of_a_square_right(engine):
    model = custom(transition(sample=lambda x, step, rng: {"x": x.x**2 + rng.normal(size=len(x)) ** 2}))
    result = smc.unscented_kalman_filter(model, [np.nan, np.nan], engine=engine)
    assert (result.mean.x[1], result.std.x[1]) == pytest.approx((2, 2))


@pytest.mark.parametrize("routine", FILTERS)
def test_more_points_than_fit_in_a_block(routine):
    move = transition(lambda x, step: {"z": smc.Normal(0.9 * np.roll(x.z, 1, axis=1), 1.0)})
    model = smc.StateSpaceModel(
        {"z": smc.Normal(np.zeros(130), 1)}, move, sensor(lambda x, s: {"y": smc.Normal(x.z[:, -1], 1)})
    )
    assert_same(routine(model, Y, engine="compiled"), smc.kalman_filter(model, Y))


@pytest.mark.parametrize("routine", [smc.kalman_smoother, *SMOOTHERS])
def test_paths_have_the_joint_law(routine):
    model, data = everything()
    result = routine(model, data, n_paths=20_000, rng=0)
    paths = result.paths.to_numpy().reshape(20_000, len(data), -1)
    assert result.paths.loc[7].index.equals(data.index) and routine(model, data).paths is None
    assert_mean(paths, result.mean.to_numpy())
    gaps = paths - result.mean.to_numpy()
    assert_mean(gaps[..., None] * gaps[..., None, :], result.cov, slack=1e-12)
    first, second = routine(walk(), [1, 2], n_paths=20_000, rng=0).paths.x.unstack().to_numpy().T
    assert_mean((first - 0.8) * (second - 1.4), 0.2)


def test_paths_from_a_diffuse_start():
    result = smc.kalman_smoother(walk(start=smc.Diffuse()), Y, n_paths=20_000, rng=0)
    assert_mean((result.paths.x.unstack() - result.mean.x) ** 2, result.std.x.to_numpy() ** 2)


@pytest.mark.parametrize("routine", FILTERS)
@pytest.mark.parametrize(
    ("model", "message"),
    [
        (custom(observe=sensor(log_likelihood=lambda y, x, step: -(x.x**2))), "only log_likelihood.*particle_filter"),
        (custom(lambda x, step: {"x": x.x}, initial={"x": smc.Poisson(3)}), "'x' is a whole number"),
        (custom(lambda x, s: {"x": smc.Normal(x.x, 1), "up": x.x > 0}, initial={"x": 0.0, "up": 0}), "'up' is a whole"),
        (custom(transition(sample=lambda x, s, rng: {"x": rng.normal(x.x).astype(int)}), initial={"x": 0}), "a whole"),
        (custom(lambda x, step: {"x": smc.Poisson(x.x + 1)}, initial={"x": 2}), "'x' is a whole number"),
        (custom(transition(sample=lambda x, step, rng: {"x": x.x + rng.laplace(size=len(x))})), "not normal"),
        (custom(lambda x, step: {"x": smc.Normal(np.sin(x.x), 1)}, initial={"x": smc.Diffuse()}), "no point to linear"),
        (custom(lambda x, step: {"x": smc.Normal(x.x, 3.0 - x.x)}), r"row 2.*scale of Normal"),
    ],
)
def test_refusals(routine, model, message, engine):
    with pytest.raises(smc.ModelError, match=message):
        routine(model, [1, 9, 3], engine=engine)


def test_a_users_own_error_comes_through_the_kernel():
    def move(x, step):
        return {"x": smc.Normal(opaque(x.x), {1.0: 1.0}[step.dt])}

    with pytest.raises(KeyError) as caught:
        smc.unscented_kalman_filter(custom(move), frame(Y, [0, 1, 3]))
    assert "row 3" in caught.value.__notes__[0]


def test_both_are_close_to_particles_on_a_radar_track():
    _, data = radar().simulate(30, rng=0)
    reference = smc.particle_filter(radar(), data, n_particles=100_000, rng=0)
    for routine in FILTERS:
        assert np.abs((routine(radar(), data).mean - reference.mean) / reference.std).max().max() < 0.1


@pytest.mark.parametrize("routine", FILTERS)
def test_an_angle_that_the_model_wraps_and_that_is_widely_unknown(routine, engine):
    compass = lambda x, step: {"y": smc.Normal(np.arctan2(np.sin(x.h), np.cos(x.h)), 0.1)}  # noqa: E731
    initial = {"h": smc.Normal(0, 2), "z": smc.Normal(np.zeros(3), 1)}
    result = routine(custom(lambda x, step: {**x}, compass, initial, angles=["h", "y"]), [1.0], engine=engine)
    assert (result.mean.h[0], result.std.h[0]) == pytest.approx((4 / 4.01, 0.2 / 4.01**0.5))


@pytest.mark.parametrize(
    ("mean", "start"), [(lambda x: np.hypot(x, 30), smc.Normal(41, 1e4)), (np.log, smc.Normal(1, 50))]
)
def test_differences_find_the_slope_under_a_vague_start(mean, start):
    model = custom(observe=lambda x, step: {"y": smc.Normal(mean(x.x), 0.1)}, initial={"x": start})
    assert_same(*(smc.extended_kalman_filter(model, [50.0], engine=name) for name in ("numpy", "compiled")), 1e-6)


@pytest.mark.parametrize("routine", FILTERS)
def test_a_state_that_sets_only_a_spread_gets_a_warning(routine):
    with pytest.warns(UserWarning, match="learns nothing"):
        routine(custom(observe=lambda x, step: {"y": smc.Normal(0, np.exp(x.x / 2))}), Y)


@pytest.mark.parametrize("bounds", [(-1, 2), (0, np.inf), (-np.inf, -4), (300, 400), (1, 1.0001)])
def test_the_moments_of_a_truncated_law(bounds):
    law = smc.TruncatedNormal(0.0, 1.0, *bounds)
    result = smc.extended_kalman_filter(custom(initial={"x": law}), [np.nan])
    assert (result.mean.x[0], result.std.x[0]) == pytest.approx((law.mean, law.std), rel=1e-4)


@pytest.mark.parametrize("routine", FILTERS)
def test_a_law_on_the_circle_must_be_that_of_an_angle(routine):
    def compass(x, step):
        return {"y": smc.Mixture([smc.WrappedNormal(x.x, 0.1), smc.WrappedNormal(x.x - 2 * np.pi, 0.1)], [1, 1])}

    parts = {"observe": compass, "initial": {"x": smc.Normal(3, 0.1)}}
    found = routine(custom(**parts, angles=["y"]), [-3.1]).log_likelihood
    assert found == pytest.approx(stats.norm.logpdf(2 * np.pi - 3.1, 3, 0.02**0.5))
    with pytest.raises(smc.ModelError, match="'y' has a distribution on the circle"):
        routine(custom(**parts), [-3.1])
