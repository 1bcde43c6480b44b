"""Products with a large matrix, kept as one node. Only the search for a linear model's matrices asks for them.

Unrolled, a product with a matrix of 200 rows and columns would make 80,000 nodes.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from smc.tracing.graph import ITEM, PRODUCT, Graph, StepMatrices
from smc.tracing.symbol import Symbol, pack
from smc.tracing.ufuncs import FLOAT

FEWEST_ENTRIES = 64


@dataclass(frozen=True)
class Matrix:
    """A placeholder in a trace for one of `Graph.matrices`. It can only multiply the particles' vectors."""

    key: Hashable
    is_transposed: bool = False
    ndim = 2

    @property
    def T(self) -> Matrix:
        return replace(self, is_transposed=not self.is_transposed)


def product(left: Any, right: Any) -> Symbol | None:
    """Return ``left @ right`` as one node, if it is the particles' vectors times a large matrix; or else None."""
    if isinstance(left, np.ndarray) and isinstance(right, Symbol) and (right.ndim, right.axis) == (2, 1):
        transposed = product(right.T, left.T)
        return None if transposed is None else transposed.T
    if not (isinstance(left, Symbol) and left.graph.keeps_matrices and (left.ndim, left.axis) == (2, 0)):
        return None
    graph = left.graph
    if isinstance(right, Matrix) and right.is_transposed:
        key = right.key
    elif _is_large(right) and len(right) == left.shape[1] and left.dtype == FLOAT:
        key = _constant_key(graph, right.T)
    else:
        return None
    node = graph.node(PRODUCT, *left.terms[0], detail=key)
    items = [graph.node(ITEM, node, detail=row) for row in range(graph.matrices[key].values.shape[1])]
    return Symbol(graph, pack(items, (1, len(items))), FLOAT, 0)


def _is_large(value: Any) -> bool:
    return type(value) is np.ndarray and value.ndim == 2 and value.size >= FEWEST_ENTRIES and value.dtype.kind in "biuf"


def _constant_key(graph: Graph, matrix: np.ndarray) -> Hashable:
    """Store a constant matrix and return its key. Equal matrices share one, so a repeated trace gets the same nodes."""
    values = np.array(matrix, float, order="C")
    key = graph.table(values.ravel()), values.shape
    graph.matrices.setdefault(key, StepMatrices(values[None], None))
    return key
