"""Factors of covariance matrices, singular ones included.

The work is done on the correlation matrix, so that no tolerance depends on the units of any component.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from smc.tracing.checks import FINITE, require
from smc.tracing.evaluate import once_per_row
from smc.tracing.graph import Rule, ancestry, is_parameter, sparse_algebra
from smc.tracing.symbol import Symbol, graph_of, lift

_SYMMETRIC = Rule(0.0, 1e-8, "zero, as a covariance is symmetric")
_SEMIDEFINITE = Rule(0.0, 1e-8, "zero, as a covariance is positive semi-definite")

_TIE = 1e-9
_LARGEST_TRACED = 8  # block of a covariance made from static parameters; a larger one is left to NumPy


class Factors(NamedTuple):
    """``root @ root.T`` is the covariance. At full rank, `whitener` is the inverse of `root`."""

    root: Any
    whitener: Any
    log_det: Any
    rank: Any
    asymmetry: Any
    remainder: Any


def factorize(cov: Any, subject: str) -> Factors:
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


def from_triangle(root: Any) -> Factors:
    """The factors of a lower-triangular root, by forward substitution."""
    d = root.shape[-1]
    rows: list[Any] = []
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


def _correlations(cov: Any) -> tuple[Any, Any, Any]:
    """Return the symmetric part of the correlation matrix, the scales that it lacks, and how asymmetric it was."""
    variances = np.diagonal(cov, axis1=-2, axis2=-1)
    scale = np.where(variances == 0, 1e-150, np.sqrt(np.abs(variances)))  # This exposes a covariance with a constant.
    correlations = cov / scale[..., :, None] / scale[..., None, :]
    transposed = np.swapaxes(correlations, -1, -2)
    return (correlations + transposed) / 2, scale, np.max(np.abs(correlations - transposed), axis=(-2, -1))


def _eliminate_by_columns(cov: np.ndarray) -> Factors:
    """Return the factors of `_eliminate`, with the same pivots, far sooner for one large matrix."""
    d = len(cov)
    correlations, scale, asymmetry = _correlations(cov)
    left = correlations.diagonal().copy()
    columns = np.zeros((d, d))
    pivots: list[int] = []
    for done in range(d):
        largest = left.max()
        pivot = int(np.argmax(left >= largest - _TIE * abs(largest)))
        if not left[pivot] > 4 * d * np.finfo(float).eps:
            break
        columns[done] = (correlations[pivot] - columns[:done, pivot] @ columns[:done]) / np.sqrt(left[pivot])
        columns[done, pivots] = 0.0
        left -= columns[done] ** 2
        left[pivot] = 0.0
        pivots.append(pivot)
    rank, root, whitener = len(pivots), np.zeros((d, d)), np.zeros((d, d))
    root[:, pivots] = columns[:rank].T
    triangle = columns[:rank, pivots].T
    whitener[np.ix_(pivots, pivots)] = linalg.solve_triangular(triangle, np.eye(rank), lower=True, check_finite=False)
    log_det = 2 * np.log(scale).sum() + 2 * np.log(triangle.diagonal()).sum()
    remainder = np.abs(correlations - root @ root.T).max()
    return Factors(root * scale[:, None], whitener / scale, log_det, np.float64(rank), asymmetry, remainder)


def _factor_by_row(cov: Symbol) -> Factors:
    """Components that constant zeros keep apart stay apart in the factors, which spares the tape their products."""
    linked = (cov.terms != 0.0) | np.eye(len(cov), dtype=bool)
    for _ in range(len(cov).bit_length()):
        linked = linked @ linked
    blocks, nodes = [np.flatnonzero(row) for row in np.unique(linked, axis=0)], ancestry(cov.terms.flat)
    if any(node.per_particle for node in nodes) or (
        any(map(is_parameter, nodes)) and max(map(len, blocks)) <= _LARGEST_TRACED
    ):
        return _factor_by_block(cov, blocks)
    parts: list[Any] = once_per_row(_eliminate, cov, [cov.shape, cov.shape, (), (), (), ()])
    return Factors(np.where(linked, parts[0], 0.0), np.where(linked, parts[1], 0.0), *parts[2:])


def _factor_by_block(cov: Symbol, blocks: list[np.ndarray]) -> Factors:
    """Operation by operation, so that new parameters need only a run of the tape."""
    root, whitener = (lift(cov.graph, np.zeros(cov.shape)) for _ in range(2))
    pieces = [_eliminate(cov[np.ix_(block, block)]) for block in blocks]
    for block, piece in zip(blocks, pieces, strict=True):
        root[np.ix_(block, block)], whitener[np.ix_(block, block)] = piece.root, piece.whitener
    log_det, rank, asymmetry, remainder = (np.stack(values) for values in list(zip(*pieces, strict=True))[2:])
    return Factors(root, whitener, np.sum(log_det), np.sum(rank), np.max(asymmetry), np.max(remainder))


def _eliminate(cov: Any) -> Factors:
    """Cholesky's method with diagonal pivoting, written without branches so that it can be traced."""
    d = cov.shape[-1]
    rest, scale, asymmetry = _correlations(cov)
    reducer: Any = np.eye(d)
    root: Any = 0.0
    whitener: Any = 0.0
    log_det, rank = 2 * np.sum(np.log(scale), axis=-1), 0.0
    for _ in range(d):
        left = np.diagonal(rest, axis1=-2, axis2=-1)
        # All the pivots tie at first. Were rounding to break a tie, it would choose between quite different roots.
        largest = np.max(left, axis=-1, keepdims=True)
        is_large = left >= largest - _TIE * np.abs(largest)
        chosen = is_large & (np.cumsum(is_large, axis=-1) == 1)
        pivot = np.sum(left * chosen, axis=-1, keepdims=True)
        usable = pivot > 4 * d * np.finfo(float).eps
        pivot = np.where(usable, pivot, 1.0)
        pick = (chosen * (usable / np.sqrt(pivot)))[..., :, None]
        column, row = np.sum(pick * rest, axis=-2), np.sum(pick * reducer, axis=-2)
        root, whitener = root + _outer(column, chosen), whitener + _outer(chosen, row)
        rest, reducer = rest - _outer(column, column), reducer - _outer(column, row)
        log_det, rank = log_det + np.log(pivot[..., 0]), rank + usable[..., 0]
    remainder = np.max(np.abs(rest), axis=(-2, -1))
    return Factors(root * scale[..., :, None], whitener / scale[..., None, :], log_det, rank, asymmetry, remainder)


def _outer(a: Any, b: Any) -> Any:
    return a[..., :, None] * b[..., None, :]


def transform(matrix: Any, vectors: Any) -> Any:
    """A matrix, or one for each vector, times vectors along the last axis."""
    return vectors @ matrix.T if matrix.ndim == 2 else (matrix @ vectors[..., None])[..., 0]
