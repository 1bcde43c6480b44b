"""Arithmetic on matrices that are too small for BLAS to pay. Each is a pointer to its rows, laid end to end."""

from __future__ import annotations

import math

import numpy as np
from numba import types

from smc.kernels.compiler import Pointer, entry, floats, inlined, integers, routine
from smc.kernels.intrinsics import at

_MOST_SWEEPS = 30


@inlined
def multiply(left: Pointer, right: Pointer, out: Pointer, m: int, k: int, n: int) -> None:
    """Write the product of an m by k matrix and a k by n one."""
    if m == k == n == 1:
        out[0] = left[0] * right[0]
    else:
        _multiply(left, k, np.int64(1), right, out, m, k, n)


@inlined
def multiply_transposed(left: Pointer, right: Pointer, out: Pointer, m: int, k: int, n: int) -> None:
    """Write the product of the transpose of a k by m matrix and a k by n one."""
    if m == k == n == 1:
        out[0] = left[0] * right[0]
    else:
        _multiply(left, np.int64(1), m, right, out, m, k, n)


@routine
def _multiply(left: Pointer, down: int, across: int, right: Pointer, out: Pointer, m: int, k: int, n: int) -> None:
    """`down` and `across` are the strides of the left matrix. Four sums are kept going at once."""
    for i in range(m):
        factors, row = at(left, i * down), at(out, i * n)
        for j in range(0, n - 3, 4):
            a = b = c = d = 0.0
            for inner in range(k):
                factor, values = factors[inner * across], at(right, inner * n + j)
                a += factor * values[0]
                b += factor * values[1]
                c += factor * values[2]
                d += factor * values[3]
            row[j], row[j + 1], row[j + 2], row[j + 3] = a, b, c, d
        for j in range(n - n % 4, n):
            a = 0.0
            for inner in range(k):
                a += factors[inner * across] * right[inner * n + j]
            row[j] = a


@inlined
def invert_root(matrix: Pointer, n: int) -> None:
    """Replace a symmetric matrix by the inverse of its Cholesky factor, which has a NaN unless it is positive."""
    for i in range(n):
        row = at(matrix, i * n)
        rest = row[i]
        for j in range(i - 1, -1, -1):  # This is row i of the factor, by way of the rows of the inverse above it.
            entry_of_factor = 0.0
            for k in range(j + 1):
                entry_of_factor += matrix[j * n + k] * row[k]
            row[j] = entry_of_factor
            rest -= entry_of_factor * entry_of_factor
        row[i] = 1 / math.sqrt(rest)
        for j in range(i):
            total = 0.0
            for k in range(j, i):
                total += row[k] * matrix[k * n + j]
            row[j] = -total * row[i]
        for j in range(i + 1, n):
            row[j] = 0.0


@entry(floats(2), integers(), types.int64, types.int64, allocates=True)
def clip_to_concave(table: np.ndarray, rows: np.ndarray, first: int, d: int) -> None:
    """Take the positive eigenvalues out of the d by d Hessians that begin at column `first`, in some rows of a table.

    Each state is measured by its mean curvature over all those rows, so that the states' units do not matter.
    """
    units, scaled, vectors = np.zeros(d), np.empty((d, d)), np.empty((d, d))
    for row in rows:
        for i in range(d):
            units[i] += abs(table[row, first + i * (d + 1)]) / len(rows)
    for i in range(d):
        units[i] = math.sqrt(units[i]) if units[i] > 0 else 1.0
    for row in rows:
        hessian = at(table, row * table.shape[1] + first)
        for i in range(d):
            for j in range(d):
                scaled[i, j] = hessian[i * d + j] / (units[i] * units[j])
                vectors[i, j] = i == j
        _diagonalise(scaled, vectors)
        for k in range(d):
            if scaled[k, k] > 0:
                for i in range(d):
                    for j in range(d):
                        hessian[i * d + j] -= scaled[k, k] * ((vectors[k, i] * units[i]) * (vectors[k, j] * units[j]))


@routine
def _diagonalise(matrix: np.ndarray, vectors: np.ndarray) -> None:
    """Make a symmetric matrix diagonal by Jacobi's rotations, and apply them to the rows of `vectors` too."""
    for _ in range(_MOST_SWEEPS):
        is_diagonal = True
        for i in range(len(matrix)):
            for j in range(i):
                if abs(matrix[i, j]) > 1e-15 * (abs(matrix[i, i]) + abs(matrix[j, j])):
                    is_diagonal = False
                    ratio = (matrix[j, j] - matrix[i, i]) / (2 * matrix[i, j])
                    tangent = math.copysign(1.0, ratio) / (abs(ratio) + math.sqrt(ratio * ratio + 1))
                    _rotate(matrix[i], matrix[j], tangent)
                    _rotate(matrix[:, i], matrix[:, j], tangent)
                    _rotate(vectors[i], vectors[j], tangent)
                    matrix[i, j] = matrix[j, i] = 0.0
        if is_diagonal:
            return


@inlined
def _rotate(first: np.ndarray, second: np.ndarray, tangent: float) -> None:
    cosine = 1 / math.sqrt(tangent * tangent + 1)
    for k in range(len(first)):
        first[k], second[k] = cosine * (first[k] - tangent * second[k]), cosine * (second[k] + tangent * first[k])
