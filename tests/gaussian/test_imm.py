"""The IMM filter, against the textbook's cycle, enumeration and the exact filters."""

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, special, stats

import smc
from smc import models
from tests.builders import custom, frame, radar, sensor, transition
from tests.oracles import assert_mean
from tests.switching import BIASES, JUMPY, SLOPES, SPREADS, SWITCHING, enumerated, switching

LINEARISATIONS = ["extended", "unscented"]
RATES = np.array([[0, 0.2, 0.05], [0.5, 0, 0.1], [0.3, 0.3, 0]])
TIMES = np.cumsum(np.random.default_rng(0).uniform(0.5, 2, 40))


def manoeuvring(rate=1.0):
    """Two constant velocities and a constant acceleration, along one axis."""
    motions = [models.ConstantVelocity(q, axes="x") for q in (0.05, 1.0)] + [models.ConstantAcceleration(0.5, axes="x")]
    start = {("x", "vx", "ax"): smc.Normal([0, 1, 0], [2, 1, 0.3]), "mode": smc.Categorical([0.6, 0.3, 0.1])}
    return smc.StateSpaceModel(start, models.Switching(motions, rates=rate * RATES), models.Position(0.7, columns="x"))


def by_van_loan(drift, diffusion, dt):
    blocks = linalg.expm(dt * np.block([[-drift, np.diag(diffusion)], [0 * drift, drift.T]]))
    return blocks[3:, 3:].T, blocks[3:, 3:].T @ blocks[:3, 3:]


def textbook(readings):
    """Bar-Shalom, Li and Kirubarajan (2001), section 11.6.6, for `manoeuvring`. It yields each row's results."""
    steady, accelerating = np.diag([1.0, 0.0], 1), np.diag([1.0, 1.0], 1)
    motions = (steady, [0, 0.05**2, 0]), (steady, [0, 1, 0]), (accelerating, [0, 0, 0.25])
    weights, means, covs = (
        np.array([0.6, 0.3, 0.1]),
        np.tile([0.0, 1, 0], (3, 1)),
        np.tile(np.diag([4, 1, 0.09]), (3, 1, 1)),
    )
    for dt, y in zip(np.diff(TIMES, prepend=TIMES[0]), readings, strict=True):
        for k, motion in enumerate(motions):
            F, Q = by_van_loan(*motion, dt)
            means[k], covs[k] = F @ means[k], F @ covs[k] @ F.T + Q
            if not np.isnan(y):
                variance = covs[k, 0, 0] + 0.49
                weights[k] *= stats.norm.pdf(y, means[k, 0], np.sqrt(variance))
                gain = covs[k, 0] / variance
                means[k], covs[k] = means[k] + gain * (y - means[k, 0]), covs[k] - variance * np.outer(gain, gain)
        total = weights.sum()
        joint = weights[:, None] / total * linalg.expm(dt * (RATES - np.diag(RATES.sum(axis=1))))
        weights, offsets = joint.sum(axis=0), means - joint.sum(axis=1) @ means
        cov = np.tensordot(joint.sum(axis=1), covs + offsets[:, :, None] * offsets[:, None], 1)
        yield np.log(total), weights.copy(), joint.sum(axis=1) @ means, cov
        mixed = (joint / weights).T @ means
        offsets = means[:, None] - mixed
        covs = np.einsum("jk,jkab->kab", joint / weights, covs[:, None] + offsets[..., None] * offsets[:, :, None])
        means = mixed


@pytest.mark.thorough
@pytest.mark.parametrize("linearisation", LINEARISATIONS)
def test_it_is_the_textbook_filter(linearisation, engine):
    data = manoeuvring().simulate(TIMES, rng=1)[1]
    data.iloc[[7, 8]] = np.nan
    result = smc.imm_filter(manoeuvring(), data, linearization=linearisation, engine=engine)
    increments, weights, means, covs = map(np.array, zip(*textbook(data.x), strict=True))
    np.testing.assert_allclose(result.log_likelihoods, increments, atol=1e-8)
    np.testing.assert_allclose(result.probabilities("mode"), weights, atol=1e-8)
    np.testing.assert_allclose(result.mean.iloc[:, :3], means, atol=1e-7)
    np.testing.assert_allclose(result.cov[:, :3, :3], covs, atol=1e-7)
    np.testing.assert_allclose(result.std**2, result.cov.diagonal(axis1=1, axis2=2), atol=1e-12)


def by_pairs_of_modes():
    """Yield the log-likelihoods of the second-order generalised pseudo-Bayes filter, for `switching`."""
    joint, means, variances = np.array([[0.7, 0.3]]), np.zeros((1, 2)), np.ones((1, 2))
    for y in JUMPY:
        if not np.isnan(y):
            joint = joint * stats.norm.pdf(y, means + BIASES, np.sqrt(variances + 0.25))
            gains = variances / (variances + 0.25)
            means, variances = means + gains * (y - means - BIASES), (1 - gains) * variances
        yield np.log(joint.sum())
        mean = np.average(means, 0, joint)
        variance = np.average(variances + (means - mean) ** 2, 0, joint)
        joint = joint.sum(axis=0)[:, None] / joint.sum() * SWITCHING
        means, variances = (np.tile(one[:, None], 2) for one in (SLOPES * mean, SLOPES**2 * variance + SPREADS**2))


@pytest.mark.parametrize("linearisation", LINEARISATIONS)
def test_a_sensor_may_read_the_mode(linearisation, engine):
    """Nothing has been merged before the second row's reading, so the first two rows are exact."""
    result = smc.imm_filter(switching(), JUMPY, linearization=linearisation, engine=engine)
    for n_rows in 1, 2:
        joint, modes, means, covariances = enumerated(JUMPY[:n_rows])
        weights, row = joint / joint.sum(), n_rows - 1
        variance = weights @ (covariances[:, -1, -1] + means[:, -1] ** 2) - (weights @ means[:, -1]) ** 2
        found = [result.log_likelihoods[:n_rows].sum(), *result.mean.iloc[row], result.std.x[row] ** 2]
        expected = [np.log(joint.sum()), weights @ modes[:, -1], weights @ means[:, -1], variance]
        np.testing.assert_allclose(found, expected, atol=1e-9)
    np.testing.assert_allclose(result.log_likelihoods, list(by_pairs_of_modes()), atol=1e-9)


def test_quantiles_are_those_of_the_mixture():
    result = smc.imm_filter(switching(), [3.0])
    joint, _, means, covariances = enumerated(np.array([3.0]))
    for level in 0.01, 0.5, 0.95:
        below = stats.norm.cdf(result.quantile(level).x[0], means[:, 0], np.sqrt(covariances[:, 0, 0]))
        assert joint @ below / joint.sum() == pytest.approx(level)
        assert result.quantile(level)["mode"][0] == (level > joint[0] / joint.sum())
    assert result.quantile(0).iloc[0].tolist() == [0, -np.inf] and result.quantile(1).iloc[0].tolist() == [1, np.inf]


def test_modes_that_never_switch_are_a_bank_of_kalman_filters():
    """The second mode falls 2,000 behind in log-likelihood, and then wins."""
    y = np.r_[np.zeros(1000), 30 * np.random.default_rng(0).normal(size=20)]
    scales = np.array([1.0, 10.0])

    def model(mode):
        return custom(
            lambda x, step: {**x, "x": smc.Normal(x.x, 0.1)},
            lambda x, step: {"y": smc.Normal(x.x, smc.lookup(scales, x.k) if mode is None else scales[mode])},
            {"x": smc.Normal(0, 1)} | ({"k": smc.Bernoulli(0.5)} if mode is None else {}),
        )

    result, each = smc.imm_filter(model(None), y), [smc.kalman_filter(model(mode), y) for mode in (0, 1)]
    assert result.log_likelihood == pytest.approx(special.logsumexp([one.log_likelihood for one in each], b=0.5))
    assert result.mean.x.iloc[-1] == pytest.approx(each[1].mean.x.iloc[-1])


@pytest.mark.parametrize("linearisation", LINEARISATIONS)
def test_turns_under_a_radar_are_close_to_the_particle_answer(linearisation):
    motion = models.Switching([models.ConstantVelocity(0.1), models.CoordinatedTurn(0.1, 0.005)], 10)
    start = {("x", "y", "vx", "vy"): smc.Normal([-300, -60, 0, 8], [3, 3, 1, 1]), "turn_rate": smc.Normal(0.08, 0.01)}
    model = smc.StateSpaceModel(start | {"mode": 0}, motion, models.RangeBearing(3.0, 0.01))
    truth, data = model.simulate(15, rng=0)
    assert np.ptp(data.bearing) > 6 and truth["mode"].any()
    result = smc.imm_filter(model, data, linearization=linearisation)
    reference = smc.particle_filter(model, data, n_particles=300_000, rng=0)
    assert np.abs((result.mean - reference.mean) / reference.std).max(axis=None) < 0.25
    assert np.abs(result.std / reference.std - 1).max(axis=None) < 0.15


def test_angles_are_mixed_across_the_cut():
    def move(x, step):
        return {"k": smc.Bernoulli(0.5), "h": smc.Normal(x.h + np.where(x.k, 0.2, -0.2), 0.1)}

    def run(start):
        model = custom(move, lambda x, step: {"y": smc.Normal(x.h, 0.3)}, {"k": False, "h": start}, angles=["h", "y"])
        return smc.imm_filter(model, start + np.array([0.1, -0.1, 0.2, 0.0, 0.3]))

    near, across = run(0.0), run(3.1)
    np.testing.assert_allclose(np.exp(1j * across.mean.h), np.exp(1j * (near.mean.h + 3.1)))
    np.testing.assert_allclose(across.std, near.std, atol=1e-12)
    np.testing.assert_allclose(across.quantile(0.9).h - across.mean.h, near.quantile(0.9).h - near.mean.h, atol=1e-9)
    assert across.probabilities("k").columns.tolist() == [False, True]


@pytest.mark.parametrize("linearisation", LINEARISATIONS)
def test_switching_may_depend_on_the_other_states(linearisation):
    """The probability is linear in x, so both linearisations have its exact mean."""
    model = custom(
        lambda x, step: {"k": smc.Bernoulli(0.5 + 0.02 * x.x), "x": smc.Normal(x.x, 1)},
        initial={"k": 0, "x": smc.Normal(4, 1)},
    )
    result = smc.imm_filter(model, [6.0, np.nan], linearization=linearisation)
    assert result.probabilities("k")[1].tolist() == pytest.approx([0, 0.6])


@pytest.mark.thorough
def test_the_likelihood_follows_its_parameters(engine):
    data = manoeuvring().simulate(TIMES[:12], rng=1)[1]

    def build(scale, chance):
        model = switching()
        initial = {"mode": smc.Bernoulli(chance), "x": smc.Normal(0, scale)}
        return smc.StateSpaceModel(initial, model.transition, model.observation)

    likelihood = smc.Likelihood(build, {"scale": 1.0, "chance": 0.5}, JUMPY, "imm", engine=engine)
    assert (likelihood.engine_reason is None) == (engine == "compiled")
    for values in (2.0, 0.1), (0.5, 0.9):
        assert likelihood(values) == pytest.approx(smc.imm_filter(build(*values), JUMPY).log_likelihood)
    likelihood = smc.Likelihood(manoeuvring, {"rate": 1.0}, data, "imm", engine=engine)
    assert likelihood([2.0]) == pytest.approx(smc.imm_filter(manoeuvring(2.0), data).log_likelihood)


def test_forecasts_and_checks_start_from_the_mixture():
    model = switching()
    exact = smc.imm_filter(model, [*JUMPY, np.nan])
    ahead = [smc.forecast(model, smc.imm_filter(model, JUMPY), 1, rng=seed).states for seed in range(8)]
    assert_mean([[*one.mean.iloc[0], one.std.x.iloc[0]] for one in ahead], [*exact.mean.iloc[-1], exact.std.x.iloc[-1]])
    data = model.simulate(150, rng=0)[1]
    assert smc.check(model, data, method="imm", n_particles=2000, rng=0).passed
    assert not smc.check(model, 3 * data, method="imm", n_particles=2000, rng=0).passed


def with_count(move, **options):
    return custom(move, initial={"n": 0, "x": smc.Normal(0, 1)}, **options)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (with_count(lambda x, step: {"n": smc.Poisson(2), "x": x.x}), "'n' has a Poisson"),
        (with_count(lambda x, step: {"n": x.n + 1, "x": x.x}), "over 64 joint values.*'n' has the most"),
        (with_count(transition(sample=lambda x, s, rng: {"n": rng.integers(2, size=len(x)), "x": x.x})), "'n' are not"),
        (with_count(lambda x, step: {"n": 1 * (step.t * 7 == 959), "x": x.x}), r"known values of \['n'\]"),
        (custom(observe=sensor(log_likelihood=lambda y, x, step: -(x.x**2))), "only log_likelihood"),
        (custom(initial={"x": smc.Diffuse()}), "Give 'x' a proper one"),
    ],
)
def test_refusals(model, message):
    with pytest.raises(smc.ModelError, match=message):
        smc.imm_filter(model, np.zeros(300))


def test_a_reading_that_no_mode_explains():
    model = custom(lambda x, step: {"x": x.x}, smc.LinearGaussianObservation(1, 0, columns=["y"]))
    with pytest.raises(smc.ZeroLikelihoodError, match="No mode explains row 1"):
        smc.imm_filter(model, frame([1.0, 2.0]))


def test_with_one_mode_it_is_the_extended_filter():
    data = radar().simulate(20, rng=0)[1]
    pd.testing.assert_frame_equal(
        *(run(radar(), data).to_frame() for run in (smc.imm_filter, smc.extended_kalman_filter))
    )
