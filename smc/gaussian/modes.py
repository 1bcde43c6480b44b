"""The modes of a model, which are the joint values of its whole-number states, and its Gaussians within a mode."""

from __future__ import annotations

import functools
import itertools
import math
from typing import Any

import numpy as np

from smc.engine.preparation import PreparedModel
from smc.gaussian.nonlinear import StandIns
from smc.ssm.bound import Component
from smc.ssm.evaluation import evaluate
from smc.ssm.factors import Conditional
from smc.ssm.finite import ADVICE, NotFiniteError, Outcomes, outcomes_by_column, require_distribution
from smc.ssm.inputs import Inputs
from smc.ssm.parts import Part
from smc.ssm.views import States, graph_in
from smc.tracing.checks import require
from smc.tracing.graph import STATE, Rule, ancestry
from smc.tracing.symbol import spread
from smc.tracing.ufuncs import FLOAT

MOST_MODES = 64
_PROBABILITIES = "probabilities of the next modes"
_ALL = Rule(1 - 1e-9, 1 + 1e-9, "one. Give it a Categorical distribution, whose values are known beforehand")


class Modes(StandIns):
    """In a mode's filter, the whole-number states are columns with no variance.

    A move leaves them as they are. It gives the probability of each mode that may come next as further outputs.
    A live filter passes the values of the modes that its earlier rows have made `known`.

    Attributes
    ----------
    columns : list
        Those of the whole-number states.
    values : array of shape (modes, columns)
    are_read_by_sensors : bool
        It is true if that cannot be told.
    """

    def __init__(self, prepared: PreparedModel, known: np.ndarray | None = None) -> None:
        self._trial = trial = prepared.trial
        self._layout = layout = prepared.schedule.layout
        self._names = [name for name in layout.shapes if trial.dtypes[name] != FLOAT]
        self.columns = [column for name in self._names for column in layout.columns[name]]
        if known is not None and known.shape[1] != len(self.columns):
            raise NotFiniteError("A state that began as a whole number has become a fraction. Start it from a float.")
        self.values = self._reachable([part for part in prepared.schedule.parts if part.moves], known)
        self.n_extras = len(self.values)
        self.are_read_by_sensors = prepared.traces is None or any(
            node.op is STATE and node.detail in self.columns
            for trace in prepared.traces
            if not trace.part.moves
            for node in ancestry(trace.results)
        )

    def draw(self, part: Part, component: Component, x: States, inputs: Inputs, rng: Any) -> dict[Any, Any]:
        x = States({name: x[name].astype(self._trial.dtypes[name]) for name in self._layout.shapes}, len(x))
        if not part.moves:
            return super().draw(part, component, x, inputs, rng)
        conditional = self._conditional(part, component, x, inputs, rng)
        continuous = conditional.select(
            [factor for factor in conditional.factors if factor.names[0] not in self._names]
        )
        drawn = self.gaussians(part, continuous).draw(rng)
        outcomes = self._outcomes(conditional, x)
        chances = [math.prod(map(_probability, outcomes, mode), start=1.0) for mode in self.values.tolist()]
        probabilities = np.stack([spread(graph_in(x), chance, (len(x),)) for chance in chances], axis=1)
        require(np.sum(probabilities, axis=1), _ALL, f"the total probability of the known values of {self._names}")
        return {name: drawn.get(name, x[name]) for name in self._layout.shapes} | {_PROBABILITIES: probabilities}

    def _conditional(self, part: Part, component: Component, x: States, inputs: Inputs, rng: Any) -> Conditional:
        layout = self._layout
        if part.role == "reset":
            return Conditional.of(part.operation(component, x, inputs, rng), layout.shapes, len(x), layout.angles)
        if self._names:
            require_distribution(component.has_distribution, self._names[0])
        conditional = evaluate(component, x, inputs, rng)
        for factor in conditional.factors:
            if len({name in self._names for name in factor.names}) > 1:
                raise NotFiniteError(f"The key {factor.key!r} joins whole numbers with others. Give each its own key.")
        return conditional

    def _outcomes(self, conditional: Conditional, x: States) -> list[Outcomes]:
        """Return the outcomes of each whole-number column."""
        factors = [factor for factor in conditional.factors if factor.names[0] in self._names]
        by_column = dict(item for factor in factors for item in outcomes_by_column(factor, self._layout, x))
        return [by_column[column] for column in self.columns]

    def _reachable(self, moves: list[Part], known: np.ndarray | None) -> np.ndarray:
        """List the modes that are known or that a start can give, and all that can follow those."""
        if not self._names:
            return np.zeros((1, 0))
        first = set().union(*(self._next(part, None) for part in moves if part.role == "start"))
        modes = sorted(first.union(() if known is None else map(tuple, known.tolist())))
        for mode in modes:
            for part in (part for part in moves if part.role != "start"):
                modes += sorted(self._next(part, mode).difference(modes))
            self._require_few([len(set(values)) for values in zip(*modes, strict=True)], len(modes))
        return np.array(sorted(modes), float)

    def _next(self, part: Part, mode: tuple[float, ...] | None) -> set[tuple[float, ...]]:
        """Return the modes that a move may lead to from one, at its trial steps."""
        table = self._layout.join(self._trial.states)
        if mode is not None:
            table[:, self.columns] = mode
        states = self._layout.split(table, self._trial.dtypes)
        results = self._trial.results(part, functools.partial(self._listed, part), states=states)
        return set().union(*filter(None, results))

    def _listed(self, part: Part, component: Component, x: States, inputs: Inputs, rng: Any) -> set[tuple[float, ...]]:
        outcomes = self._outcomes(self._conditional(part, component, x, inputs, rng), x)
        counts = [len(one.probabilities) for one in outcomes]
        self._require_few(counts, math.prod(counts))
        leasts = np.unique(np.column_stack([one.least for one in outcomes]), axis=0)
        return {tuple(least + offsets) for least in leasts for offsets in itertools.product(*map(range, counts))}

    def _require_few(self, n_values: list[int], n_modes: int) -> None:
        if n_modes > MOST_MODES:
            label = self._layout.labels[self.columns[np.argmax(n_values)]]
            raise NotFiniteError(
                f"The whole-number states have over {MOST_MODES} joint values, and each needs a filter of its own. "
                f"{label!r} has the most. If it is meant to be a real number, start it from a float. {ADVICE}"
            )


def _probability(outcomes: Outcomes, value: float) -> Any:
    return sum(np.where(outcomes.least + k == value, chance, 0.0) for k, chance in enumerate(outcomes.probabilities))
