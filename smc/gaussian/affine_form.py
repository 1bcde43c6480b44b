"""Reads the offset and the matrices of an affine map from a graph.

What is traced is a draw of the states or the readings. The model is linear-Gaussian exactly when each output is affine
in the states and in standard normal draws. The coefficients of the draws are then a factor of the noise.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from smc.errors import ModelError
from smc.tracing.algebra import NotLinearError, linear_form
from smc.tracing.graph import DRAW, PRODUCT, STATE, Graph, Node, Term, ancestry

ADVICE = "This routine needs a linear-Gaussian model. Use smc.particle_filter, or smc.unscented_kalman_filter."
_CELLS_AT_ONCE = 4_000_000


class NotLinearGaussianError(ModelError):
    """A model is not linear-Gaussian. The message names the state or the column at fault."""


class Coefficients(NamedTuple):
    """A matrix, stored by columns, in which some entries are nodes of a graph. `fixed` holds zeros in their places."""

    fixed: np.ndarray
    places: np.ndarray  # in the flattened matrix
    terms: np.ndarray  # the place of each one's node in `AffineForm.terms`

    def at(self, values: np.ndarray) -> np.ndarray:
        """Return a stack of matrices, given the terms' values at some steps. It has only one if no entry is a node."""
        if not len(self.places):
            return self.fixed[None]
        stack = np.repeat(self.fixed[None], len(values), axis=0)
        stack.reshape(len(values), -1)[:, self.places] = values[:, self.terms]
        return stack


class AffineForm:
    """Some outputs, as affine functions of the states and the draws.

    Where the graph has products with whole matrices, the outputs are affine in those too. So are the arguments of each
    product in the earlier ones. Their coefficients follow the outputs', and are multiplied out by NumPy.

    Attributes
    ----------
    terms : list of Node
        The coefficients that are not constants. No particle enters them.
    subjects : list of str
        For each of those, the name of an output that it belongs to.
    offset, matrix, of_products : Coefficients
        Those of the constant; those of the states and then of the draws; and those of the products' items.
    products : list of Node
    has_constant_matrix : bool
        Whether only the offset may change with the step or the parameters.
    """

    def __init__(self, graph: Graph, outputs: Sequence[Term], n_states: int, names: Sequence[str]) -> None:
        self._graph = graph
        self.n_outputs = len(outputs)
        self.n_noises = len(graph.draws)
        self.products = [node for node in ancestry(outputs) if node.op is PRODUCT] if graph.matrices else []
        sizes = [graph.matrices[node.detail].values.shape[1] for node in self.products]
        first_items: dict[Term, int] = dict(
            zip(self.products, np.cumsum([1 + n_states + self.n_noises, *sizes]).tolist(), strict=False)
        )
        rows = [*outputs, *(argument for node in self.products for argument in node.args)]

        def column(variable: Node | None) -> int:
            if variable is None:
                return 0
            if variable.op is STATE:
                return 1 + variable.detail
            if variable.op is DRAW:
                return 1 + n_states + variable.detail[1]
            return first_items[variable.args[0]] + variable.detail

        fixed = np.zeros((1 + n_states + self.n_noises + sum(sizes), len(rows)))
        self.terms: list[Node] = []
        self.subjects: list[str] = []
        places = []
        for row, term in enumerate(rows):
            try:
                form = linear_form(graph, term)
            except NotLinearError as error:
                name = next(name for name, output in zip(names, outputs, strict=True) if term in ancestry([output]))
                raise NotLinearGaussianError(f"The {name} is not linear-Gaussian: {error}. {ADVICE}") from None
            for variable, coefficient in form.items():
                if isinstance(coefficient, Node):
                    self.terms.append(coefficient)
                    self.subjects.append(names[row] if row < len(names) else "a matrix product")
                    places.append(column(variable) * len(rows) + row)
                else:
                    fixed[column(variable), row] = coefficient

        def block(first: int, stop: int) -> Coefficients:
            own = np.array(places, np.int64) - first * len(rows)
            (terms,) = np.nonzero((own >= 0) & (own < (stop - first) * len(rows)))
            return Coefficients(fixed[first:stop], own[terms], terms)

        self.offset = block(0, 1)
        self.matrix = block(1, 1 + n_states + self.n_noises)
        self.of_products = block(1 + n_states + self.n_noises, len(fixed))
        has_terms = len(self.matrix.terms) or len(self.of_products.terms)
        stacks = [graph.matrices[node.detail] for node in self.products]
        self.has_constant_matrix = not has_terms and all(stack.groups is None for stack in stacks)

    def multiply_out(self, block: Coefficients, values: np.ndarray, out: np.ndarray) -> None:
        """Write the outputs' offsets or matrices for the first steps, given the terms' values at each step.

        `out` has shape (steps, columns of the block, outputs).
        """
        n_steps = max(1, _CELLS_AT_ONCE // (1 + block.fixed.size + self.of_products.fixed.size))
        for first in range(0, len(out), n_steps):
            steps = slice(first, min(first + n_steps, len(out)))
            direct, of_products = block.at(values[steps]), self.of_products.at(values[steps])
            items: list[np.ndarray] = []
            first_row = self.n_outputs
            for node in self.products:
                arguments = _total(direct, items, of_products, slice(first_row, first_row + len(node.args)))
                items.append(arguments @ self._graph.matrices[node.detail].at(steps).swapaxes(1, 2))
                first_row += len(node.args)
            out[steps] = _total(direct, items, of_products, slice(self.n_outputs))


def _total(direct: np.ndarray, items: list[np.ndarray], of_products: np.ndarray, rows: slice) -> np.ndarray:
    """Return the coefficients of some rows: their direct ones, plus those that reach them through the products."""
    total, first = direct[:, :, rows], 0
    for item in items:
        weights = of_products[:, first : first + item.shape[2], rows]
        if weights.any():
            total = total + item @ weights
        first += item.shape[2]
    return total
