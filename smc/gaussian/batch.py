"""The Gaussian step for a batch of independent filters. The first axis of each array counts the filters."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numba import types

from smc import angles
from smc.gaussian import step
from smc.gaussian.rotations import column_of, copy
from smc.gaussian.workspace import HAS_MOVED, N_COLUMNS, N_KEPT, N_STATES, WORKSPACE, Workspace, new_workspace
from smc.kernels.compiler import Pointer, entry, floats, integers, routine
from smc.kernels.elementary import wrap
from smc.kernels.intrinsics import at
from smc.kernels.lanes import LANES


class Gaussians(NamedTuple):
    """The means have shape (n, d), and the factors (n, d, any). A covariance is a factor times its transpose."""

    means: np.ndarray
    factors: np.ndarray

    @property
    def covariances(self) -> np.ndarray:
        return self.factors @ self.factors.swapaxes(1, 2)


class AffineMaps(NamedTuple):
    """The maps ``offset + matrix @ x + noise_factor @ (standard normals)``. One may serve all the filters.

    The shapes are (n, k), (n, k, d) and (n, k, any).
    """

    offsets: np.ndarray
    matrices: np.ndarray
    noise_factors: np.ndarray


class Innovations(NamedTuple):
    """How some readings differ from their predictions. The first three have shape (n, k), and NaN for a missing one.

    Attributes
    ----------
    values, stds : array
        Each reading less its predicted mean, and the standard deviation of that.
    standardised : array
        The same, given the readings before it too, over its standard deviation. Under the model these are independent
        and standard normal. It is NaN for a reading that was known exactly.
    log_likelihoods : array of shape (n,)
        It is -inf where a reading without noise contradicts what was known exactly.
    """

    values: np.ndarray
    stds: np.ndarray
    standardised: np.ndarray
    log_likelihoods: np.ndarray


def predict(prior: Gaussians, maps: AffineMaps) -> Gaussians:
    """Return the distribution of each map's outputs, with a lower-triangular factor."""
    n, k = len(prior.means), maps.offsets.shape[-1]
    means, factors = np.empty((n, k)), np.empty((n, k, k))
    _predict_each(*_arguments(prior, maps), means, factors)
    return Gaussians(means, factors.swapaxes(1, 2))


def update(
    prior: Gaussians, maps: AffineMaps, readings: np.ndarray, is_angle: np.ndarray | None = None
) -> tuple[Gaussians, Innovations]:
    """Condition each filter on readings of its map's outputs, of shape (n, k). A missing one is NaN.

    `is_angle` has shape (k,), and marks the readings whose innovations are wrapped.
    """
    (n, d), k = prior.means.shape, maps.offsets.shape[-1]
    means, factors = np.empty((n, d)), np.empty((n, d, d))
    values, stds, standardised = np.full((3, n, k), np.nan)
    innovations = Innovations(values, stds, standardised, log_likelihoods=np.empty(n))
    readings = np.array(np.broadcast_to(readings, (n, k)), float, order="C")
    flags = np.zeros(k, np.int64) if is_angle is None else np.broadcast_to(is_angle, k).astype(np.int64)
    _update_each(*_arguments(prior, maps), readings, flags, means, factors, *innovations)
    return Gaussians(means, factors.swapaxes(1, 2)), innovations


def smooth(filtered: Gaussians, transitions: AffineMaps, later: Gaussians) -> Gaussians:
    """Return the distribution of the states given all the data, from that of the states one transition `later`.

    The joint distribution of both states gives the earlier as an affine function of the later, whose matrix is the
    smoother's gain. That function is then applied to `later` (Rauch, Tung and Striebel, 1965). Unlike `step.smooth`,
    it needs no link from the filter, and pays for that with a pseudo-inverse.
    """
    d = filtered.means.shape[1]
    offsets, matrices, noise_factors = transitions
    unmoved = np.broadcast_to(np.eye(d), matrices.shape)
    both = (offsets, np.zeros_like(offsets)), (matrices, unmoved), (noise_factors, np.zeros_like(noise_factors))
    joint = predict(filtered, AffineMaps(*(np.concatenate(pair, axis=1) for pair in both)))
    return smooth_jointly(joint, later)


def smooth_jointly(joint: Gaussians, later: Gaussians, is_angle: np.ndarray | None = None) -> Gaussians:
    """Do as `smooth` does, given the joint distribution of the later states and then the earlier ones."""
    d = later.means.shape[1]
    predicted, earlier = joint.factors[:, :d], joint.factors[:, d:]
    stds = np.linalg.norm(predicted, axis=2, keepdims=True)
    stds[stds == 0] = 1.0  # Dividing by these keeps the pseudo-inverse free of the states' units.
    gains = earlier @ np.linalg.pinv(predicted / stds, 1e-13) / stds.swapaxes(1, 2)
    shifts = later.means - joint.means[:, :d]
    if is_angle is not None:
        shifts = np.where(is_angle, angles.wrap(shifts), shifts)
    return predict(Gaussians(shifts, later.factors), AffineMaps(joint.means[:, d:], gains, earlier - gains @ predicted))


def _arguments(prior: Gaussians, maps: AffineMaps) -> tuple[Workspace, np.ndarray, np.ndarray, np.ndarray, int]:
    """Return what both kernels begin with. They check no bounds, so the shapes are checked here."""
    (n, d), (n_maps, k) = prior.means.shape, maps.offsets.shape
    if prior.factors.shape[:2] != (n, d) or maps.matrices.shape != (n_maps, k, d) or n_maps not in (1, n):
        shapes = [array.shape for array in (*prior, *maps)]
        raise ValueError(f"The Gaussians and the affine maps do not fit together: their shapes are {shapes}.")
    columns = np.concatenate([maps.offsets[..., None], maps.matrices, maps.noise_factors], axis=2).swapaxes(1, 2)
    pool = np.concatenate([columns.reshape(n_maps, -1), np.zeros((n_maps, LANES))], axis=1)
    n_noises = maps.noise_factors.shape[2]
    g = new_workspace(max(d, k), k, prior.factors.shape[2] + n_noises, n_readings=k)
    return (
        g,
        np.array(prior.means, float, order="C"),
        np.array(prior.factors.swapaxes(1, 2), float, order="C"),
        pool,
        n_noises,
    )


@routine
def load_filter(g: Workspace, mean: np.ndarray, factor: np.ndarray) -> None:
    """Put one filter's mean and transposed factor in the workspace."""
    d = g.sizes[N_STATES] = g.sizes[N_KEPT] = len(mean)
    g.sizes[N_COLUMNS] = len(factor)
    g.sizes[HAS_MOVED] = True
    for i in range(d):
        g.mean[i] = mean[i]
        g.peaks[i] = abs(mean[i])
    for j in range(len(factor)):
        copy(column_of(g.factor, j), at(factor, j * d), d)


@routine
def store_filter(g: Workspace, mean: np.ndarray, factor: np.ndarray) -> None:
    """Copy out the workspace's mean, and its transposed factor, which is made triangular."""
    step.compress(g)
    while g.sizes[N_COLUMNS] < len(mean):
        step.new_column(g)
    copy(at(mean, 0), at(g.mean, 0), len(mean))
    for j in range(len(mean)):
        copy(at(factor, j * len(mean)), column_of(g.factor, j), len(mean))


@routine
def add_component(g: Workspace, mean: np.ndarray, factor: np.ndarray, root: float, is_angle: np.ndarray) -> None:
    """Add to the factor the spread of one Gaussian about the workspace's mean, times the `root` of its weight."""
    d = len(mean)
    if g.sizes[N_COLUMNS] > d:
        step.compress(g)
    for j in range(d + 1):
        column = step.new_column(g)
        for i in range(d):
            column[i] = root * (factor[j, i] if j < d else offset(mean[i], g.mean[i], is_angle[i]))
    g.sizes[HAS_MOVED] = True


@routine
def offset(value: float, reference: float, is_angle: int) -> float:
    return wrap(value - reference) if is_angle else value - reference


@routine
def _begin(g: Workspace, mean: np.ndarray, factor: np.ndarray, own_map: Pointer, n_outputs: int, n_noises: int) -> None:
    """Load one filter, and apply its map."""
    load_filter(g, mean, factor)
    step.apply_affine(g, own_map, at(own_map, n_outputs), n_outputs, n_noises)


_BATCH = WORKSPACE, floats(2), floats(3), floats(2), types.int64


@entry(*_BATCH, floats(2), floats(3))
def _predict_each(
    g: Workspace,
    means: np.ndarray,
    factors: np.ndarray,
    pool: np.ndarray,
    n_noises: int,
    new_means: np.ndarray,
    new_factors: np.ndarray,
) -> None:
    n_outputs = new_means.shape[1]
    for place in range(len(means)):
        _begin(g, means[place], factors[place], at(pool[place % len(pool)], 0), n_outputs, n_noises)
        step.predict(g, np.int64(0), n_outputs)
        store_filter(g, new_means[place], new_factors[place])


@entry(*_BATCH, floats(2), integers(), floats(2), floats(3), floats(2), floats(2), floats(2), floats())
def _update_each(
    g: Workspace,
    means: np.ndarray,
    factors: np.ndarray,
    pool: np.ndarray,
    n_noises: int,
    readings: np.ndarray,
    is_angle: np.ndarray,
    new_means: np.ndarray,
    new_factors: np.ndarray,
    values: np.ndarray,
    stds: np.ndarray,
    standardised: np.ndarray,
    log_likelihoods: np.ndarray,
) -> None:
    d, n_outputs = means.shape[1], readings.shape[1]
    for place in range(len(means)):
        _begin(g, means[place], factors[place], at(pool[place % len(pool)], 0), n_outputs, n_noises)
        for j in range(n_outputs):
            innovation, variance = readings[place, j] - g.mean[d + j], 0.0
            for column in range(g.sizes[N_COLUMNS]):
                variance += g.factor[d + j, column] ** 2
            values[place, j] = wrap(innovation) if is_angle[j] else innovation
            stds[place, j] = np.nan if np.isnan(innovation) else np.sqrt(variance)
        log_likelihood = step.update(g, n_outputs, n_noises, at(readings[place], 0), at(is_angle, 0), np.int64(0))
        log_likelihoods[place] = -np.inf if np.isnan(log_likelihood) else log_likelihood
        for j in range(n_outputs):
            if not np.isnan(readings[place, j]) and g.innovation_stds[j] > 0.0:
                standardised[place, j] = g.innovations[j] / g.innovation_stds[j]
        store_filter(g, new_means[place], new_factors[place])
