"""Code gives the same values on a tape as in NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import smc
from smc.tracing.graph import UntraceableError
from tests.builders import Listed, custom, frame
from tests.oracles import on_tape

RNG = np.random.default_rng(0)
Z, A, K = RNG.normal(size=(300, 4)), RNG.normal(size=300), RNG.integers(0, 3, 300)
M, GRID = RNG.normal(size=(3, 4)), RNG.normal(size=(3, 3, 2))


def assigned(z, a, k):
    out = np.empty_like(z)
    out[:, :2] = z[:, 2:]
    out[:, 2], out[:, 3] = a, 7
    out[:, 0] += k
    out *= 2
    return out


def through_views(z, a, k):
    out = z.copy()
    old, (first, *_), rest = out[:, 1], out.T, out[:, 2:]
    first += a
    out[:, 1] += k
    rest[:, 0][:] = np.minimum(old, first)
    copied = out[:, [3]]
    copied += 100
    out[out < -1] = 0
    return out + old[:, None]


ARRAY_CODE = [
    assigned,
    through_views,
    lambda z, a, k: np.polyval([2, 0, -1], a) + z[:, :1].flatten(),
    lambda z, a, k: z @ M.T + (M @ z.T).T + z.dot(M.T) + np.einsum("ij,nj->ni", M, z),
    lambda z, a, k: z @ M[0] + (z[:, None, :] @ z[:, :, None])[:, 0, 0],
    lambda z, a, k: (
        (np.roll(z, -1, axis=1) - np.roll(z, 2, axis=-1)) * np.roll(z, 1, 1) - z[:, ::-1] + z[..., [0, 0, 3, 1]]
    ),
    lambda z, a, k: np.stack([a, z[:, 1], np.zeros(len(a)), k], axis=1) + np.column_stack([z[:, 1:], a]),
    lambda z, a, k: np.concatenate([z[:, 2:], a[:, None], np.ones((len(a), 1))], axis=1).reshape(-1, 2, 2),
    lambda z, a, k: np.stack([a, a**2]).T + np.vstack([a, k]).sum(axis=0)[:, np.newaxis],
    lambda z, a, k: z.sum(axis=1) + z.max(1) * z.min(-1) - z.mean(axis=1) + np.prod(z, axis=1) + (z > 0).sum(axis=1),
    lambda z, a, k: np.cumsum(z, axis=1)[:, 1:] + np.diff(z, axis=1) / np.linalg.norm(z, axis=1, keepdims=True),
    lambda z, a, k: np.clip(a, -0.5, z[:, 0]) + a.clip(min=0) + np.round(a, 1) + np.sinc(a),
    lambda z, a, k: np.select([a > 1, k == 1], [a, -a], 3) + np.where((a > 0) & ~(k == 0) | (a < -1), 1, 2.5),
    lambda z, a, k: (z > 0).any(axis=1) ^ (z > -1).all(axis=1),
    lambda z, a, k: (7 * k - 5) // 3 + (k - 5) % 3 + k**2 + (3 * a).astype(int) + 5 // k,
    lambda z, a, k: np.arctan2(-k, -1),
    lambda z, a, k: smc.lookup(GRID, k, 2 - k) + smc.lookup(GRID, 1, k, 0)[:, None],
    lambda z, a, k: smc.lookup([4, 5, 6], k.astype(float)),
    lambda z, a, k: np.interp(a, [-1, 0, 0.5, 1], [3, -2, 0, 8]) + np.interp(k, [0, 1], [5, 6], left=0, right=-1),
    lambda z, a, k: np.searchsorted([0, 1, 1, 2], k) + 10 * np.searchsorted([0, 1, 1, 2], k, side="right"),
    lambda z, a, k: sum(component**2 for component in z.T),
]


@pytest.mark.parametrize("code", ARRAY_CODE)
def test_array_code(code):
    with np.errstate(all="ignore"):
        expected = code(Z, A, K)
    got = on_tape(code, Z, A, K)
    assert got.dtype == expected.dtype
    np.testing.assert_allclose(got, expected, rtol=1e-12, atol=1e-13)


@pytest.mark.parametrize(
    "code",
    [
        lambda a: a - a.mean(),
        lambda a: a[::-1],
        lambda a: np.roll(a, 1),
        lambda a: a + a[0],
        lambda a: np.cumsum(a),
        lambda a: a @ a + a,
        lambda a: a + np.arange(len(a)),
        lambda a: a[:, None] - a,
        lambda a: a if a.max() > 0 else -a,
    ],
)
def test_code_that_mixes_particles_is_refused(code):
    with pytest.raises(UntraceableError):
        on_tape(code, A)


# Operations that are exact or correctly rounded, so that the engines must agree to the last bit, however composed.
EXACT = [np.add, np.subtract, np.multiply, np.divide, np.maximum, np.minimum, np.remainder, np.floor_divide]
EXACT += [lambda a, b: np.where(a < b, a, -b), lambda a, b: (a >= b) * 1.5 + (a != b), lambda a, b: np.sqrt(a) - abs(b)]
EXACT += [lambda a, b: np.floor(a) * np.rint(b), lambda a, b: np.where(np.isnan(a) | np.isinf(b), 2.0, a)]
SMOOTH = [np.add, np.subtract, np.hypot, lambda a, b: np.sin(a) * np.cos(b), lambda a, b: np.exp(-a * a) + np.tanh(b)]
SMOOTH += [lambda a, b: np.log1p(a * a) - np.log(2 + b * b), lambda a, b: np.arctan2(a, 1 + np.expm1(np.sin(b)) ** 2)]
CONSTANTS = [0.0, 1.0, -1.0, 2.0, 0.1, -49.0]


def programs(operations):
    """Each line combines two earlier values, so results are shared and registers reused in every way."""
    line = st.tuples(st.sampled_from(operations), st.integers(0, 99), st.integers(0, 99))
    return st.lists(line, min_size=1, max_size=25)


def execute(program, *inputs):
    values = [*map(np.float64, CONSTANTS), *inputs, *inputs]
    for operation, left, right in program:
        values.append(operation(values[-1 - left % len(values)], values[-1 - right % len(values)]))
    return values[-3:]


@settings(max_examples=300)
@given(programs(EXACT))
def test_random_exact_expressions_agree_to_the_bit(program):
    def code(a, b):
        return np.stack(np.broadcast_arrays(*execute(program, a, b), a)[:3], axis=-1)

    a, b = np.array([[0.0, 1.0, np.inf, -np.inf, np.nan, 1e308, 49.0, *column] for column in Z[:40, :2].T])
    with np.errstate(all="ignore"):
        expected, got = code(a, b[::-1]), on_tape(code, a, b[::-1])
    np.testing.assert_array_equal(got, expected)


@settings(max_examples=40)
@given(programs(SMOOTH))
def test_random_models_agree_on_both_engines(program):
    def move(x, step):
        values = execute(program, x.a, step.dt, x.b, step["u"], x.x)
        return {name: np.sin(value) if name == "x" else value for name, value in zip("abx", values, strict=True)}

    model = custom(move, initial={name: Listed(*column) for name, column in zip("abx", Z.T, strict=False)})
    data = frame([0.1, 0.2], [0.0, 0.7], u=[np.nan, -0.4])
    compiled, plain = (
        smc.particle_filter(model, data, n_particles=300, ess_threshold=0, engine=engine, rng=0)
        for engine in ("compiled", "numpy")
    )
    np.testing.assert_allclose(compiled.particles, plain.particles, rtol=1e-9, atol=1e-9)
    assert compiled.log_likelihood == pytest.approx(plain.log_likelihood, rel=1e-9)


@pytest.mark.parametrize(
    "formula",
    [
        lambda a: (a * 0.3 + 0.7) * 1.1 - 0.2,
        lambda a: -0.5 * ((0.3 - a) * 1.7) ** 2 - 0.9,
        lambda a: 3 * (a * a) + 1,
        lambda a: (b := a * 0.3 + 0.7) * 1.1 + 0.2 - b,
        lambda a: (b := (a + 0.1) ** 2) * 1.1 + 0.2 - b,
    ],
)
def test_fused_instructions_round_as_numpy_does(formula):
    values = np.random.default_rng(0).normal(size=50)
    model = custom(lambda x, step: {"x": formula(x.x)}, initial={"x": Listed(*values)}, t0=-1)
    found = smc.particle_filter(model, frame([np.nan]), n_particles=50, engine="compiled", rng=0).particles.x
    assert np.array_equal(found, formula(values))
