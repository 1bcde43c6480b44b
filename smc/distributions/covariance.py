"""Factors of covariance matrices, singular ones included.

The work is done on the correlation matrix, so that no tolerance depends on the units of any component.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np
from scipy import linalg

from smc.tracing.checks import FINITE, require
from smc.tracing.evaluate import once_per_row
from smc.tracing.graph import Rule, ancestry, is_parameter, sparse_algebra
from smc.tracing.symbol import Symbol, graph_of, lift
from smc.typing import Array

_SYMMETRIC = Rule(0.0, 1e-8, "zero, as a covariance is symmetric")
_SEMIDEFINITE = Rule(0.0, 1e-8, "zero, as a covariance is positive semi-definite")

_TIE = 1e-9  # Pivots tie if they differ by less than this fraction.
_LARGEST_TRACED = 8  # A larger block of a covariance made from static parameters is factored by NumPy, not traced.


class Factors(NamedTuple):
    """The factorisation of a covariance as ``root @ root.T``. At full rank, `whitener` is the inverse of `root`."""

    root: Array
    whitener: Array
    log_det: Array
    rank: Array
    asymmetry: Array
    remainder: Array


def factorize(cov: Array, subject: str) -> Factors:
    """Check and factor covariances of shape (..., d, d), real or symbolic."""
    require(cov, FINITE, f"each entry of {subject}")
    with np.errstate(all="ignore"):
        if isinstance(cov, Symbol) and cov.axis is None and cov.ndim == 2:
            factors = _factor_by_row(cov)
        elif cov.ndim == 2:
            factors = _factor_constant(cov.tobytes(), len(cov))
        else:
            factors = _eliminate(cov)
    require(factors.asymmetry, _SYMMETRIC, f"the relative asymmetry of {subject}")
    require(factors.remainder, _SEMIDEFINITE, f"the relative negative part of {subject}")
    return factors


def from_triangle(root: Array) -> Factors:
    """Return the factors that go with a lower-triangular root, which is inverted by forward substitution."""
    d = root.shape[-1]
    rows: list[Array] = []
    diagonal = np.diagonal(root, axis1=-2, axis2=-1)
    with np.errstate(all="ignore"), sparse_algebra(graph_of(root)):
        for i, row in enumerate(np.eye(d)):
            known = sum(root[..., i, j, None] * rows[j] for j in range(i))
            rows.append((row - known) * (1 / diagonal[..., i, None]))
        log_det = 2 * np.sum(np.log(np.abs(diagonal)), axis=-1)
    return Factors(root, np.stack(rows, axis=-2), log_det, np.sum(diagonal != 0, axis=-1), 0.0, 0.0)


@functools.lru_cache(maxsize=32)
def _factor_constant(data: bytes, d: int) -> Factors:
    cov = np.frombuffer(data).reshape(d, d)
    return _eliminate(cov) if d <= _LARGEST_TRACED else _eliminate_by_columns(cov)


def _correlations(cov: Array) -> tuple[Array, Array, Array]:
    """Return the symmetric part of the correlation matrix, the standard deviations, and the largest asymmetry."""
    variances = np.diagonal(cov, axis1=-2, axis2=-1)
    # A component without variance gets a tiny scale, so that any covariance with it shows as a huge correlation.
    scale = np.where(variances == 0, 1e-150, np.sqrt(np.abs(variances)))
    correlations = cov / scale[..., :, None] / scale[..., None, :]
    transposed = np.swapaxes(correlations, -1, -2)
    return (correlations + transposed) / 2, scale, np.max(np.abs(correlations - transposed), axis=(-2, -1))


def _eliminate_by_columns(cov: np.ndarray) -> Factors:
    """Factor one large, real matrix with the same pivots as `_eliminate`, but much faster."""
    d = len(cov)
    correlations, scale, asymmetry = _correlations(cov)
    diagonal = correlations.diagonal().copy()
    columns = np.zeros((d, d))
    pivots: list[int] = []
    for done in range(d):
        largest = diagonal.max()
        pivot = int(np.argmax(diagonal >= largest - _TIE * abs(largest)))
        if not diagonal[pivot] > 4 * d * np.finfo(float).eps:
            break
        columns[done] = (correlations[pivot] - columns[:done, pivot] @ columns[:done]) / np.sqrt(diagonal[pivot])
        columns[done, pivots] = 0.0
        diagonal -= columns[done] ** 2
        diagonal[pivot] = 0.0
        pivots.append(pivot)
    rank = len(pivots)
    root, whitener = np.zeros((d, d)), np.zeros((d, d))
    root[:, pivots] = columns[:rank].T
    triangle = columns[:rank, pivots].T
    whitener[np.ix_(pivots, pivots)] = linalg.solve_triangular(triangle, np.eye(rank), lower=True, check_finite=False)
    log_det = 2 * np.log(scale).sum() + 2 * np.log(triangle.diagonal()).sum()
    remainder = np.abs(correlations - root @ root.T).max()
    return Factors(root * scale[:, None], whitener / scale, log_det, np.float64(rank), asymmetry, remainder)


def _factor_by_row(cov: Symbol) -> Factors:
    """Factor a symbolic covariance that has no axis of particles.

    Blocks that constant zeros keep apart stay apart in the factors, which spares the tape their products.
    """
    linked = (cov.terms != 0.0) | np.eye(len(cov), dtype=bool)
    for _ in range(len(cov).bit_length()):
        linked = linked @ linked
    blocks = [np.flatnonzero(row) for row in np.unique(linked, axis=0)]
    nodes = ancestry(cov.terms.flat)
    if any(node.per_particle for node in nodes) or (
        any(map(is_parameter, nodes)) and max(map(len, blocks)) <= _LARGEST_TRACED
    ):
        return _factor_by_block(cov, blocks)
    parts: list[Array] = once_per_row(_eliminate, cov, [cov.shape, cov.shape, (), (), (), ()])
    return Factors(np.where(linked, parts[0], 0.0), np.where(linked, parts[1], 0.0), *parts[2:])


def _factor_by_block(cov: Symbol, blocks: list[np.ndarray]) -> Factors:
    """Trace the factorisation of each block, so that new parameters need only a run of the tape."""
    root, whitener = (lift(cov.graph, np.zeros(cov.shape)) for _ in range(2))
    pieces = [_eliminate(cov[np.ix_(block, block)]) for block in blocks]
    for block, piece in zip(blocks, pieces, strict=True):
        root[np.ix_(block, block)] = piece.root
        whitener[np.ix_(block, block)] = piece.whitener
    log_det, rank, asymmetry, remainder = (np.stack(values) for values in list(zip(*pieces, strict=True))[2:])
    return Factors(root, whitener, np.sum(log_det), np.sum(rank), np.max(asymmetry), np.max(remainder))


def _eliminate(cov: Array) -> Factors:
    """Factor by Cholesky's method with diagonal pivoting. There are no branches, so that it can be traced."""
    d = cov.shape[-1]
    rest, scale, asymmetry = _correlations(cov)
    reducer: Array = np.eye(d)
    root: Array = 0.0
    whitener: Array = 0.0
    log_det = 2 * np.sum(np.log(scale), axis=-1)
    rank = 0.0
    for _ in range(d):
        diagonal = np.diagonal(rest, axis1=-2, axis2=-1)
        # All the pivots tie at first. Were rounding to break a tie, it would choose between quite different roots.
        largest = np.max(diagonal, axis=-1, keepdims=True)
        is_large = diagonal >= largest - _TIE * np.abs(largest)
        chosen = is_large & (np.cumsum(is_large, axis=-1) == 1)
        pivot = np.sum(diagonal * chosen, axis=-1, keepdims=True)
        usable = pivot > 4 * d * np.finfo(float).eps
        pivot = np.where(usable, pivot, 1.0)
        pick = (chosen * (usable / np.sqrt(pivot)))[..., :, None]
        column, row = np.sum(pick * rest, axis=-2), np.sum(pick * reducer, axis=-2)
        root, whitener = root + _outer(column, chosen), whitener + _outer(chosen, row)
        rest, reducer = rest - _outer(column, column), reducer - _outer(column, row)
        log_det = log_det + np.log(pivot[..., 0])
        rank = rank + usable[..., 0]
    remainder = np.max(np.abs(rest), axis=(-2, -1))
    return Factors(root * scale[..., :, None], whitener / scale[..., None, :], log_det, rank, asymmetry, remainder)


def _outer(a: Array, b: Array) -> Array:
    return a[..., :, None] * b[..., None, :]


def transform(matrix: Array, vectors: Array) -> Array:
    """Multiply vectors, which lie along the last axis, by one matrix or by a matrix for each."""
    return vectors @ matrix.T if matrix.ndim == 2 else (matrix @ vectors[..., None])[..., 0]
