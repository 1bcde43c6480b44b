"""Reads the matrices of a linear-Gaussian model from its traces.

What is traced is the drawing of states and readings. The model is linear-Gaussian exactly when each result is
linear in the states and in standard normal draws, and the draws' coefficients are then a factor of the noise.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from smc.distributions.generator import TracingGenerator, symbolic_source
from smc.engine.rows import RowTape
from smc.errors import InvalidValueError, ModelError
from smc.kernels.gaussian import MOVE, NOISES, OUTPUTS
from smc.ssm.dry_run import dry_run
from smc.ssm.error_context import describe, located
from smc.ssm.operations import NoDistributionError
from smc.ssm.schedule import Schedule
from smc.ssm.specification import Specification
from smc.ssm.tracer import trace_parts
from smc.ssm.traces import RowValues, Trace
from smc.tracing.algebra import NotLinearError, linear_form
from smc.tracing.graph import INPUT, STATE, Graph, Node, Term, UntraceableError, ancestry, is_parameter
from smc.tracing.symbol import per_particle

_ADVICE = "This routine needs a linear-Gaussian model. Use smc.particle_filter, or smc.unscented_kalman_filter."


class NotLinearGaussianError(ModelError):
    """It names the state or column at fault."""


class LinearSystem:
    """`pool`, `maps` and `first_map` are as `kernels.gaussian` reads them.

    Each trace's `matrices` are [constant | gain | noise factor] for each step, or once if it is the same for all.
    """

    def __init__(self, schedule: Schedule) -> None:
        self.schedule, model = schedule, schedule.model
        with _explaining():
            self.traces = trace_parts(schedule.parts, dry_run(schedule), math.inf)
        self._maps = [_Map(trace, model) for trace in self.traces]
        self.matrices = [one.matrices() for one in self._maps]
        maps, size = [np.zeros((0, 4), np.int64)], 0
        for trace, matrices in zip(self.traces, self.matrices, strict=True):
            _, k, width = matrices.shape
            starts = size + np.arange(len(trace.part.steps)) * (k * width if len(matrices) > 1 else 0)
            column = MOVE if trace.part.moves else model.columns.index(trace.part.component.columns[0])
            maps.append(np.column_stack(np.broadcast_arrays(starts, k, width - 1 - len(model.layout.labels), column)))
            size += matrices.size
        order, self.first_map = schedule.sequence([trace.part for trace in self.traces])
        self.maps = np.concatenate(maps).take(order, axis=0)
        self.room = int(self.maps[:, OUTPUTS].max(initial=0)), int(self.maps[:, NOISES].max(initial=0))

    @property
    def pool(self) -> np.ndarray:
        return np.concatenate([np.zeros(0), *self.matrices], axis=None)

    def refresh(self) -> bool:
        """Take in the new values of a reusable timeline. Returns whether the traces still hold."""
        if not all(trace.reread() for trace in self.traces):
            return False
        for one in self._maps:
            one.row_tape.take_inputs()
        self.take_parameters()
        return True

    def take_parameters(self) -> None:
        """Take in the timeline's new parameters."""
        for one in self._maps:
            one.row_tape()
        self.matrices = [one.matrices() for one in self._maps]


@contextlib.contextmanager
def _explaining() -> Iterator[None]:
    try:
        yield
    except UntraceableError as error:
        message = f"The model cannot be shown to be linear-Gaussian: cannot trace {error}. {_ADVICE}"
        raise NotLinearGaussianError(message) from error
    except NoDistributionError as error:
        raise NotLinearGaussianError(str(error)) from None


def linear_start(model: Specification) -> np.ndarray:
    """The initial law, as [mean | diffuse columns | noise factor]."""
    graph, layout = Graph(), model.layout
    graph.begin(131 if len(layout.labels) < 131 else len(layout.labels) + 1)  # unlike any dimension
    with _explaining():
        states = model.draw_initial(graph.n_particles, TracingGenerator(symbolic_source(graph)))
    outputs = [term for value in states.values() for term in per_particle(graph, value).terms.flat]
    d, flat = len(outputs), [column for name in model.diffuse for column in layout.columns[name]]
    matrix = _coefficients(graph, outputs, d, [f"initial law of {label!r}" for label in layout.labels]).astype(float)
    noise = np.zeros((d, d))
    noise[:, : len(graph.draws)] = matrix[:, 1 + d :]
    noise[flat] = 0.0
    return np.hstack([matrix[:, :1], np.eye(d)[:, flat], noise])


class _Map:
    """The matrix of one trace, as terms."""

    def __init__(self, trace: Trace, model: Specification) -> None:
        part, layout = trace.part, model.layout
        outputs = layout.labels if part.moves else list(part.component.columns)
        self._trace, self._labels, self._angular = trace, layout.labels, layout.angular()
        self._periodic = self._angular if part.moves else np.array([column in layout.angles for column in outputs])
        self._names = [f"{'state' if part.moves else 'column'} {name!r}" for name in outputs]
        places = [f"{name} in {describe(part.definitions)}" for name in self._names]
        terms = _coefficients(trace.graph, trace.outputs, len(layout.labels), places)
        self._varies = np.array([isinstance(term, Node) for term in terms.flat]).reshape(terms.shape)
        self._values = RowValues(trace, terms[self._varies].tolist())
        self._fixed = np.where(self._varies, 0.0, terms).astype(float)
        self._table, timeline = self._values(), part.steps.timeline
        if timeline.reusable or len(timeline.parameters):
            self._is_constant = all(node.op is not INPUT or is_parameter(node) for node in ancestry(terms.flat))
        else:
            self._is_constant = bool(np.all(self._table == self._table[:1]))

    @functools.cached_property
    def row_tape(self) -> RowTape:
        return RowTape(self._values, self._table)

    def matrices(self) -> np.ndarray:
        part, values = self._trace.part, self._table[:1] if self._is_constant else self._table
        matrices = np.repeat(self._fixed[None], len(values), axis=0)
        matrices[:, self._varies] = values
        if not np.isfinite(matrices).all():
            step, output, _ = np.argwhere(~np.isfinite(matrices))[0]
            message = f"The law of {self._names[output]} has a coefficient that is NaN or infinite."
            raise InvalidValueError(located(part.definitions, part.steps.label(step), message))
        if self._angular.any():
            gains = matrices[:, :, 1 : 1 + len(self._labels)]
            for _, output, state in np.argwhere(
                self._angular & np.where(self._periodic[:, None], gains % 1, gains).astype(bool)
            ):
                raise NotLinearGaussianError(
                    f"The {self._names[output]} is not linear-Gaussian: it jumps when the angle "
                    f"{self._labels[state]!r} wraps. An angle may only be added to other angles, which must be listed "
                    f"in `angles` too. {_ADVICE}"
                )
        return matrices


def _coefficients(graph: Graph, outputs: Sequence[Term], d: int, names: Sequence[str]) -> np.ndarray:
    terms: Any = np.full((len(outputs), 1 + d + len(graph.draws)), 0.0, dtype=object)
    for row, (output, name) in enumerate(zip(outputs, names, strict=True)):
        try:
            form = linear_form(graph, output)
        except NotLinearError as error:
            raise NotLinearGaussianError(f"The {name} is not linear-Gaussian: {error}. {_ADVICE}") from None
        for node, coefficient in form.items():
            terms[row, 0 if node is None else 1 + (node.detail if node.op is STATE else d + node.detail[1])] = (
                coefficient
            )
    return terms
