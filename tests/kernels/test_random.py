import numba
import numpy as np
import pytest
from scipy import stats

from smc.kernels import philox, ziggurat
from tests.oracles import RARE, fit_p_value, on_tape

N = 600_000


@numba.njit
def bits(counter, key):
    return philox.philox(counter, key)


@pytest.mark.parametrize(
    ("counter", "key", "expected"),
    [  # the known-answer vectors of Random123
        ((0, 0, 0, 0), 0, "6627e8d5e169c58dbc57ac4c9b00dbd8"),
        ((0xFFFFFFFF,) * 4, -1, "408f276d41c83b0ea20bc7c66d5451fd"),
        ((0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344), 0x299F31D0A4093822, "d16cfe0994fdcceb5001e42024126ea1"),
    ],
)
def test_known_answers(counter, key, expected):
    assert "{:016x}{:016x}".format(*bits(counter, key)) == expected


def test_a_block_is_filled_by_numpys_sfc64_from_philox_seeds():
    key, words, peer = 2**62 + 7, [], np.random.SFC64()
    for g in range(8):
        seed = [word for k in (g, g + 8) for word in bits((256 + k, 3, 5 << philox.ATTEMPT_BITS, 0), key)]
        peer.state = peer.state | {"state": {"state": np.array(seed, np.uint64)}}
        words.append(peer.random_raw(32))
    draws = on_tape(lambda n, rng: rng.random(n), n=512, key=key, row=3, sub_step=5)[256:]
    assert np.array_equal(draws, ((np.transpose(words).ravel() >> np.uint64(12)) + 0.5) / 2**52)


def test_the_layers_of_the_ziggurat_have_equal_areas():
    areas = ziggurat._X[:-1] * np.diff(ziggurat._Y[:-1], prepend=0)
    assert len(areas) == 1021 and areas == pytest.approx(np.sqrt(np.pi / 2) / 1024, rel=1e-11)


def test_draws_outside_the_layers_have_the_residual_distribution():
    """Only 3 draws in 1,024 fall there, so a fault in them would hide in a test of all draws."""

    @numba.njit
    def draw(words):
        return np.array([ziggurat._left_over(word, 7) for word in words])

    draws = draw(np.random.default_rng(0).integers(-(2**63), 2**63, N))
    widths = ziggurat._X[:-1]
    edges = np.concatenate([[0], np.geomspace(0.01, 3.9, 60), [4.1, 4.4, 4.8, np.inf]])
    below = 1024 * stats.halfnorm.cdf(edges) - np.minimum(edges[:, None] / widths, 1).sum(axis=1)
    assert stats.chisquare(np.histogram(np.abs(draws), edges)[0], N * np.diff(below) / 3).pvalue > RARE
    assert stats.binomtest(int(np.sum(draws > 0)), N).pvalue > RARE


@pytest.mark.parametrize("method", ["poisson", "binomial", "gamma"])
def test_unlike_neighbours_keep_their_own_distributions_and_are_independent(method):
    sizes = [0.4, 300.0, 7.0, 50.0, 47.0]
    call, distribution = {
        "poisson": (lambda a, rng: rng.poisson(a), stats.poisson),
        "binomial": (lambda a, rng: rng.binomial(400, a / 400), lambda a: stats.binom(400, a / 400)),
        "gamma": (lambda a, rng: rng.gamma(a), stats.gamma),
    }[method]
    draws = on_tape(lambda a, n, rng: call(a, rng), np.tile(sizes, N // 5), n=N).reshape(-1, 5).T
    assert min(fit_p_value(some, distribution(size)) for some, size in zip(draws, sizes, strict=True)) > RARE
    assert np.abs(np.corrcoef(draws) - np.eye(5)).max() < 4.5 / np.sqrt(N / 5)


SAMPLERS = [
    ("random", (), stats.uniform()),
    ("uniform", (-2, 5), stats.uniform(-2, 7)),
    ("standard_normal", (), stats.norm()),
    ("normal", (3, 2), stats.norm(3, 2)),
    ("lognormal", (1, 0.5), stats.lognorm(0.5, scale=np.e)),
    ("laplace", (1, 2), stats.laplace(1, 2)),
    ("logistic", (1, 2), stats.logistic(1, 2)),
    ("exponential", (3,), stats.expon(scale=3)),
    ("standard_cauchy", (), stats.cauchy()),
    ("chisquare", (3,), stats.chi2(3)),
    *[("standard_t", (df,), stats.t(df)) for df in (0.7, 4, 1e6)],
    *[("gamma", (a, 2), stats.gamma(a, scale=2)) for a in (0.05, 0.9, 1, 2.5, 300, 1e12)],
    *[("beta", ab, stats.beta(*ab)) for ab in ((0.02, 3), (0.5, 0.5), (20, 1.5))],
    *[("vonmises", (0, kappa), stats.vonmises(kappa)) for kappa in (1e-9, 0.5, 4, 40)],
    ("vonmises", (0, 1e12), stats.norm(0, 1e-6)),
    *[("poisson", (mean,), stats.poisson(mean)) for mean in (0.01, 3, 47.9, 48, 70, 1e5)],
    ("poisson", (1e15,), stats.norm(1e15, 1e15**0.5)),
    *[
        ("binomial", np_, stats.binom(*np_))
        for np_ in ((1, 0.3), (95, 0.5), (96, 0.5), (500, 0.85), (763, 0.1), (900, 0.99))
    ],
    *[("binomial", np_, stats.binom(*np_)) for np_ in ((10**9, 2e-9), (10**12, 0.4))],
    ("negative_binomial", (2.5, 0.2), stats.nbinom(2.5, 0.2)),
    ("integers", (-3, 9), stats.randint(-3, 9)),
]


@pytest.mark.thorough
@pytest.mark.parametrize(("method", "parameters", "distribution"), SAMPLERS, ids=[f"{m}{p}" for m, p, _ in SAMPLERS])
def test_goodness_of_fit(method, parameters, distribution):
    draws = on_tape(lambda n, rng: getattr(rng, method)(*parameters, size=n), n=N)
    assert draws.dtype == getattr(np.random.default_rng(0), method)(*parameters, size=1).dtype
    assert fit_p_value(draws, distribution) > RARE


def test_the_fit_notices_a_clipped_tail():
    draws = on_tape(lambda n, rng: np.clip(rng.standard_normal(n), -3.9, 3.9), n=N)
    assert fit_p_value(draws, stats.norm()) < RARE


def test_degenerate_parameters():
    def draw(n, rng):
        edges = rng.binomial(5, 0.0, n), rng.binomial(5, 1.0, n), rng.binomial(0, 0.5, n), rng.poisson(0.0, n)
        return np.stack([*edges, rng.standard_gamma(0.0, n)], axis=-1)

    assert np.array_equal(np.unique(on_tape(draw, n=1000), axis=0), [[0, 5, 0, 0, 0]])


def test_a_beta_of_tiny_shapes_is_never_nan():
    draws = on_tape(lambda n, rng: rng.beta(1e-4, 3e-4, n), n=N)
    assert np.isfinite(draws).all()
    assert stats.binomtest(int(np.sum(draws > 0.5)), N, stats.beta(1e-4, 3e-4).sf(0.5)).pvalue > RARE


def test_choice_and_multinomial():
    chosen = on_tape(lambda n, rng: rng.choice([2, 5, 7], size=n, p=[0.2, 0.0, 0.8]), n=N)
    assert fit_p_value(chosen, stats.rv_discrete(values=([2, 7], [0.2, 0.8]))) > RARE
    counts = on_tape(lambda n, rng: rng.multinomial(40, [0.1, 0.6, 0.3], n), n=N)
    assert np.all(counts.sum(axis=1) == 40)
    assert min(fit_p_value(counts[:, k], stats.binom(40, p)) for k, p in enumerate([0.1, 0.6, 0.3])) > RARE


def test_every_part_of_the_counter_gives_independent_draws():
    def pair(**counter):
        return on_tape(lambda n, rng: rng.standard_normal((n, 2)), n=100_000, **counter).T

    first = pair()
    streams = np.vstack(
        [first, pair(key=1), pair(row=1), pair(sub_step=1), np.roll(first[0], 128), np.roll(first[0], 1)]
    )
    for values in (streams, streams**2):
        assert np.abs(np.corrcoef(values) - np.eye(len(values))).max() < 4.7 / np.sqrt(100_000)
