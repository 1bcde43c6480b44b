import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

from smc import ConvergenceWarning, markov
from smc.markov import MarkovChain
from tests.oracles import RARE

P = np.array([[0.8, 0.2, 0.0], [0.1, 0.6, 0.3], [0.2, 0.1, 0.7]])


def ladder(n, up=0.2, down=0.4):
    moves = sparse.diags_array([np.full(n - 1, down), np.full(n - 1, up)], offsets=[-1, 1])
    return moves + sparse.diags_array(1 - moves.sum(axis=1))


def test_powers_converge_at_the_rate_of_the_second_eigenvalue():
    chain = MarkovChain(ladder(4).toarray())
    second = 0.4 + 2 * np.sqrt(0.08) * np.cos(np.pi / 4)
    distances = [np.abs(chain.distribution(t, start=3) - chain.stationary).sum() for t in (40, 41)]
    assert chain.is_ergodic and 1 - chain.spectral_gap == pytest.approx(second)
    assert distances[1] / distances[0] == pytest.approx(second, rel=1e-6)


@pytest.mark.parametrize("epsilon", [0.25, 1e-3, 1e-9])
def test_mixing_time_matches_its_definition(epsilon):
    chain = MarkovChain(P)
    distances = np.array([np.abs(np.linalg.matrix_power(P, t) - chain.stationary).sum(axis=1) / 2 for t in range(99)])
    assert chain.mixing_time(epsilon) == np.argmax(distances.max(axis=1) <= epsilon)
    assert chain.mixing_time(epsilon, start=1) == np.argmax(distances[:, 1] <= epsilon)
    np.testing.assert_allclose(chain.distribution(2**50), chain.stationary @ P)


def test_sparse_methods_agree_with_dense_ones(monkeypatch):
    def measure(matrix):
        chain = MarkovChain(matrix)
        return [
            chain.spectral_gap,
            chain.mixing_time(),
            chain.is_reversible,
            *chain.stationary,
            *chain.distribution(500),
        ]

    matrices = ladder(120, 0.3, 0.31), 0.9 * ladder(120) + 0.1 * np.roll(np.eye(120), 7, axis=1)
    dense = [measure(matrix) for matrix in matrices]
    monkeypatch.setattr(markov.matrices, "MAX_DENSE_STATES", 10)
    np.testing.assert_allclose([measure(sparse.csr_matrix(matrix)) for matrix in matrices], dense, atol=1e-10)
    assert [row[2] for row in dense] == [True, False]


def test_tiny_stationary_probabilities_keep_their_digits():
    stationary = MarkovChain(ladder(300)).stationary
    np.testing.assert_allclose(stationary[1:] / stationary[:-1], 0.5, rtol=1e-12)
    np.testing.assert_allclose(MarkovChain([[1, 1e-20], [3e-20, 1]]).stationary, [0.75, 0.25])


def test_periodic_and_reducible_chains():
    cycle = MarkovChain(np.roll(np.eye(6), 1, axis=1))
    assert (cycle.period, cycle.spectral_gap, cycle.mixing_time(), cycle.is_reversible) == (6, 0, np.inf, False)
    absorbing = MarkovChain([[0.5, 0.5], [0, 1]])
    assert not absorbing.is_irreducible and absorbing.stationary.tolist() == [0, 1] and absorbing.period == 1
    with pytest.raises(ValueError, match="2 classes"):
        MarkovChain(np.eye(2)).stationary  # noqa: B018


def test_simulation():
    path = MarkovChain(P).simulate(50_000, start=2, rng=0)
    counts = np.bincount(3 * path[:-1] + path[1:], minlength=9).reshape(3, 3)
    assert path[0] == 2 and counts[0, 2] == 0
    assert stats.chisquare(counts[P > 0], (counts.sum(axis=1, keepdims=True) * P)[P > 0], ddof=2).pvalue > RARE


@pytest.mark.parametrize(
    ("matrix", "message"),
    [(P.T, "transpose"), (2 * P, "sums to 2"), (P[:2], "square"), ([[2, -1], [0, 1]], "-1"), ([[np.nan]], "nan")],
)
def test_bad_matrices(matrix, message):
    with pytest.raises(ValueError, match=message):
        MarkovChain(matrix)


@pytest.mark.parametrize("n", [200, 2000])
def test_the_gap_of_a_biased_walk(n):
    assert MarkovChain(ladder(n, 0.3, 0.7)).spectral_gap == pytest.approx(1 - 2 * 0.21**0.5 * np.cos(np.pi / n))


def test_a_large_chain_with_two_deep_wells():
    energy = 40 * (np.linspace(-1.5, 1.5, 2000) ** 2 - 1) ** 2
    moves = sparse.diags_array([np.minimum(1, np.exp(sign * np.diff(energy))) / 3 for sign in (1, -1)], offsets=[-1, 1])
    assert MarkovChain(moves + sparse.diags_array(1 - moves.sum(axis=1))).stationary[:1000].sum() == pytest.approx(0.5)
    moves = moves + sparse.diags_array(np.full(1998, 1e-9), offsets=2)  # This breaks reversibility.
    with pytest.raises(ValueError, match="too slowly"):
        MarkovChain(moves + sparse.diags_array(1 - moves.sum(axis=1))).stationary  # noqa: B018


def two_wells(n):
    down = np.where(np.arange(n) < n / 2, 0.9, 0.1)
    moves = np.diag(down[1:], -1) + np.diag(1 - down[:-1], 1)
    return moves + np.diag([0.9, *[0] * (n - 2), 0.9])


@pytest.mark.parametrize("order", [np.arange(800), np.r_[0, 799, 1:799]])
def test_a_well_beyond_a_barrier_that_underflows_keeps_its_mass(order):
    stationary = MarkovChain(two_wells(800)[order][:, order]).stationary[np.argsort(order)]
    assert stationary[[0, 799, 699]] == pytest.approx([4 / 9, 4 / 9, 4 / 9**101], rel=1e-9, abs=0)


def test_a_gap_that_is_only_rounding_warns():
    with pytest.warns(ConvergenceWarning, match="under 1e-12"):
        assert MarkovChain(two_wells(60)).spectral_gap < 1e-12


@pytest.mark.parametrize("max_dense_states", [2, 1500])
def test_a_periodic_chain_mixes_if_its_phases_are_even_enough(max_dense_states, monkeypatch):
    monkeypatch.setattr(markov.matrices, "MAX_DENSE_STATES", max_dense_states)
    turn = np.roll(np.eye(4), 1, axis=1)
    ring = MarkovChain((turn + turn.T) / 2)
    assert [ring.mixing_time(start=[0.5, 0.5, 0, 0]), ring.mixing_time(0.6), ring.mixing_time()] == [1, 1, np.inf]
    entered = MarkovChain([[0.5, 0.5, 0], [0, 0, 1], [0, 1, 0]])  # its phases end with 2/3 and 1/3
    assert [entered.mixing_time(0.3, start=0), entered.mixing_time(0.1, start=0)] == [2, np.inf]


def test_the_columns_of_a_frame_are_matched_to_its_rows():
    table = pd.DataFrame({"rain": {"sun": 0.1, "rain": 0.7}, "sun": {"sun": 0.9, "rain": 0.3}})
    assert MarkovChain(table).stationary == pytest.approx([0.75, 0.25])
