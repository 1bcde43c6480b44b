"""Takes derivatives in a trace's per-row values back to the parameters, in compiled code."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from smc.engine.rows import RowTape
from smc.ssm.traces import RowValues, Trace
from smc.tracing.graph import Node, ancestry, is_parameter
from smc.tracing.reverse import pull_back

_ADJOINT = "adjoint of a term"


class RowGradient:
    """The reverse pass over some terms of a trace, which depend on no particle."""

    def __init__(self, trace: Trace, terms: Sequence[Node]) -> None:
        graph, steps = trace.graph, trace.part.steps
        self._rows = steps.rows
        parameters = [node for node in ancestry(terms) if is_parameter(node)]
        adjoints = [graph.input((_ADJOINT, (id(self), k)), np.zeros(len(steps))) for k in range(len(terms))]
        slopes = pull_back(graph, list(zip(terms, adjoints, strict=True)), parameters)
        self._table = np.zeros((len(steps), len(parameters)))
        self._adjoints = np.zeros((len(terms), len(steps)))
        graph.inputs.update({node.detail: row for node, row in zip(adjoints, self._adjoints, strict=True)})
        self._tape = RowTape(RowValues(dataclasses.replace(trace, checks=[]), [*slopes.values()]), self._table)
        self._places = np.empty(self._table.shape, np.int64)
        for column, node in zip(self._places.T, parameters, strict=True):
            column[:] = steps.parameter_places(node.detail)
        self._inputs = self._tape.places_of([node.detail for node in adjoints])

    def add_to(self, gradient: np.ndarray, adjoints: np.ndarray) -> None:
        """Add to a gradient, given the derivatives in the terms, with shape (terms, steps).

        If `gradient` is a matrix, the timeline is cut into as many stretches as it has rows, each with its own share.
        """
        self._tape.load(self._inputs, adjoints, self._adjoints)
        self._tape()
        places = self._places
        if gradient.ndim == 2:
            n_stretches, n_parameters = gradient.shape
            places = places + n_parameters * (self._rows * n_stretches // self._tape.n_rows)[:, None]
        gradient += np.bincount(places.ravel(), self._table.ravel(), gradient.size).reshape(gradient.shape)
