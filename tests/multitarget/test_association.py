"""Gates and association probabilities, against brute force."""

import itertools

import numpy as np
import pytest

from smc.angles import wrap
from smc.multitarget import association
from smc.multitarget.association import Pairs


def enumerated(weights):
    n_tracks, n_detections = weights.shape
    totals = np.zeros((n_tracks, n_detections + 1))
    padded = np.column_stack([weights, np.ones(n_tracks)])
    for choices in itertools.product(*(row.nonzero()[0] for row in padded)):
        taken = [choice for choice in choices if choice < n_detections]
        if len(set(taken)) == len(taken):
            totals[np.arange(n_tracks), choices] += padded[np.arange(n_tracks), choices].prod()
    return totals / totals.sum(axis=1, keepdims=True)


def propagated(weights):
    pairs = Pairs(*map(np.ascontiguousarray, weights.nonzero()))
    found = association.marginals(pairs, weights[pairs], *weights.shape)
    table = np.zeros(weights.shape)
    table[pairs] = found.pairs
    np.testing.assert_allclose(table.sum(axis=0) + found.unclaimed, 1, atol=1e-2)
    return np.column_stack([table, found.missed])


def a_tree(rng, size=5):
    weights, tracks, detections = np.zeros((size, size)), [0], []
    for node in range(1, 2 * size):
        pair = (rng.choice(tracks), node // 2) if node % 2 else (node // 2, rng.choice(detections))
        (detections if node % 2 else tracks).append(node // 2)
        weights[pair] = np.exp(rng.normal(0, rng.choice([1, 10])))
    return weights


def a_crowd(rng, size=5):
    """Targets within a few standard deviations of each other, whose detections are 100 times as dense as clutter."""
    places = rng.uniform(0, 6, (size, 2))
    detections = places + rng.normal(size=places.shape)
    return 100 * np.exp(-0.5 * ((places[:, None] - detections) ** 2).sum(axis=2))


@pytest.mark.parametrize("seed", range(30))
def test_probabilities_are_exact_on_a_tree(seed):
    weights = a_tree(np.random.default_rng(seed))
    np.testing.assert_allclose(propagated(weights), enumerated(weights), rtol=1e-6, atol=1e-12)


def test_the_error_in_a_crowd_is_as_the_manual_gives_it():
    crowds = [a_crowd(np.random.default_rng(seed), 4) for seed in range(100)]
    errors = np.array([np.abs(propagated(weights) - enumerated(weights)).max() for weights in crowds])
    assert (round(np.median(errors), 2), round(errors.max(), 2)) == (0.07, 0.25)


@pytest.mark.parametrize("is_angle", [(0, 0), (0, 1), (1, 0), (1, 1)])
@pytest.mark.parametrize("count", [1, 30, 200])
def test_gates_hold_what_a_full_search_finds(is_angle, count):
    rng = np.random.default_rng(count)
    (centres, readings), reaches = rng.uniform(-3.1, 3.1, (2, count, 2)), rng.exponential(0.6, (count, 2))
    offsets = readings - centres[:, None]
    expected = (np.abs(np.where(is_angle, wrap(offsets), offsets)) <= reaches[:, None]).all(axis=2)
    pairs = association.gate(centres, reaches, readings, np.array(is_angle), 10**6)
    assert sorted(zip(*pairs, strict=True)) == sorted(zip(*expected.nonzero(), strict=True))
