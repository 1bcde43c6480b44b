"""Evaluates a graph with NumPy: for all rows at once before a run, and to check a trace."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from smc.tracing import graph as ops
from smc.tracing.graph import Graph, Node, Term, ancestry
from smc.tracing.symbol import Symbol, pack
from smc.tracing.ufuncs import FLOAT

Leaf = Callable[..., Any]  # It takes a state's or a draw's node and its arguments' values, and returns its value.


def evaluate(
    graph: Graph, terms: Iterable[Term], rows: slice, leaf: Leaf | None = None, order: Sequence[Node] | None = None
) -> list[Any]:
    """Return the value of each term at some rows of the graph's inputs. `order` is the terms' ancestry, if known."""
    terms = list(terms)
    values: dict[Node, Any] = {}
    with np.errstate(all="ignore"):
        for node in ancestry(terms) if order is None else order:
            args = [values[arg] if type(arg) is Node else arg for arg in node.args]
            if node.op is ops.STATE or node.op is ops.DRAW:
                assert leaf is not None
                values[node] = leaf(node, *args)
            else:
                values[node] = np.asarray(_operate(graph, node, args, rows), dtype=float)
    return [values[term] if isinstance(term, Node) else term for term in terms]


def _operate(graph: Graph, node: Node, args: list[Any], rows: slice) -> Any:
    match node.op:
        case ops.INPUT:
            return graph.inputs[node.detail][rows]
        case ops.WHERE:
            return np.where(*args)
        case ops.LOOKUP:  # A bad index is caught by a separate check.
            return graph.tables[node.detail].take(np.asarray(args[0]).astype(np.intp), mode="clip")
        case ops.SEARCH:
            return np.searchsorted(graph.tables[node.detail], args[0], side="right")
        case ops.CALL:
            function, shape = node.detail
            items = np.stack(np.broadcast_arrays(*args), axis=-1).reshape(-1, *shape)
            return np.hstack([part.reshape(len(items), -1) for part in function(items)])
        case ops.PRODUCT:
            vectors = np.stack(np.broadcast_arrays(*args), axis=-1).reshape(-1, len(args), 1)
            return (graph.matrices[node.detail].at(rows) @ vectors)[..., 0]
        case ops.ITEM:
            return args[0][:, node.detail]
    return node.op(*args)


def once_per_row(function: Callable[[Any], Any], array: Symbol, shapes: Sequence[tuple[int, ...]]) -> list[Symbol]:
    """Record a call of a function on an array that does not depend on the particle, without tracing the function.

    The function takes a stack of such arrays, and returns a stack for each of `shapes`.
    """
    graph = array.graph
    parts = []
    start = 0
    call = graph.node(ops.CALL, *array.terms.flat, detail=(function, array.shape))
    for shape in shapes:
        items = [graph.node(ops.ITEM, call, detail=start + k) for k in range(math.prod(shape))]
        parts.append(Symbol(graph, pack(items, shape), FLOAT, None))
        start += len(items)
    return parts
