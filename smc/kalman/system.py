"""Reads the matrices of a linear-Gaussian model from its traces.

What is traced is the drawing of states and readings. The model is linear-Gaussian exactly when each result is
linear in the states and in standard normal draws, and the draws' coefficients are then a factor of the noise.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from smc.distributions.generator import TracingGenerator, symbolic_source
from smc.errors import InvalidValueError, ModelError
from smc.kernels.gaussian import MOVE
from smc.ssm.blame import describe, located
from smc.ssm.rehearsal import rehearse
from smc.ssm.schedule import Schedule
from smc.ssm.specification import Specification
from smc.ssm.traces import Trace, trace_parts
from smc.tracing.algebra import NotLinearError, linear_form
from smc.tracing.graph import STATE, Graph, Node, Term, UntraceableError
from smc.tracing.symbol import per_particle

_ADVICE = "This routine needs a linear-Gaussian model. Use smc.particle_filter, or smc.unscented_kalman_filter."


class System(NamedTuple):
    """`start` is [mean | diffuse columns | noise factor]. The rest is as `kernels.gaussian` reads it."""

    start: np.ndarray
    pool: np.ndarray
    maps: np.ndarray
    first_map: np.ndarray


def linear_system(schedule: Schedule) -> System:
    """Raises a `ModelError` that names the state or column which is not linear-Gaussian."""
    model, rehearsal = schedule.model, rehearse(schedule)
    try:
        start = _start(model, rehearsal.counts[0])
        traces = trace_parts(schedule.parts, rehearsal, math.inf)
    except UntraceableError as error:
        raise ModelError(f"The model cannot be shown to be linear-Gaussian: cannot trace {error}. {_ADVICE}") from error
    pool, maps, size = [np.zeros(0)], [np.zeros((0, 4), np.int64)], 0
    for trace in traces:
        matrices = _matrices(trace, model)
        _, k, width = matrices.shape
        starts = size + np.arange(len(trace.part.steps)) * (k * width if len(matrices) > 1 else 0)
        column = MOVE if trace.part.moves else model.columns.index(next(iter(trace.part.component.columns)))
        maps.append(np.column_stack(np.broadcast_arrays(starts, k, width - 1 - len(start), column)))
        pool.append(matrices.ravel())
        size += matrices.size
    order, first_map = schedule.sequence([trace.part for trace in traces])
    return System(start, np.concatenate(pool), np.concatenate(maps)[order], first_map)


def _start(model: Specification, n: int) -> np.ndarray:
    graph, layout = Graph(), model.layout
    graph.begin(n)
    states = model.draw_initial(n, TracingGenerator(symbolic_source(graph)))
    outputs = [term for value in states.values() for term in per_particle(graph, value).terms.flat]
    d, flat = len(outputs), [column for name in model.diffuse for column in layout.columns[name]]
    matrix = _coefficients(graph, outputs, d, [f"initial law of {label!r}" for label in layout.labels]).astype(float)
    noise = np.zeros((d, d))
    noise[:, : len(graph.draws)] = matrix[:, 1 + d :]
    noise[flat] = 0.0
    return np.hstack([matrix[:, :1], np.eye(d)[:, flat], noise])


def _matrices(trace: Trace, model: Specification) -> np.ndarray:
    """[constant | gain | noise factor] for each step, or once if it is the same for all."""
    part, labels = trace.part, model.layout.labels
    names = (
        [f"state {label!r}" for label in labels] if part.moves else [f"column {c!r}" for c in part.component.columns]
    )
    terms = _coefficients(
        trace.graph, trace.outputs, len(labels), [f"{n} in {describe(part.component)}" for n in names]
    )
    varies = np.array([isinstance(term, Node) for term in terms.flat]).reshape(terms.shape)
    values = trace.row_values(terms[varies].tolist())
    values = values[:1] if np.all(values == values[:1]) else values
    matrices = np.repeat(np.where(varies, 0.0, terms).astype(float)[None], len(values), axis=0)
    matrices[:, varies] = values
    if not np.isfinite(matrices).all():
        step, output, _ = np.argwhere(~np.isfinite(matrices))[0]
        message = f"The law of {names[output]} has a coefficient that is NaN or infinite."
        raise InvalidValueError(located(part.component, part.steps.label(step), message))
    angular = model.layout.angular()
    periodic = angular if part.moves else np.array([c in model.layout.angles for c in part.component.columns])
    gains = matrices[:, :, 1 : 1 + len(labels)]
    jumps = angular & np.where(periodic[:, None], gains % 1 != 0, gains != 0)
    if jumps.any():
        _, output, state = np.argwhere(jumps)[0]
        raise ModelError(
            f"The {names[output]} is not linear-Gaussian: it jumps when the angle {labels[state]!r} wraps. An angle "
            f"may only be added to other angles, which must be listed in `angles` too. {_ADVICE}"
        )
    return matrices


def _coefficients(graph: Graph, outputs: Sequence[Term], d: int, names: Sequence[str]) -> np.ndarray:
    terms: Any = np.full((len(outputs), 1 + d + len(graph.draws)), 0.0, dtype=object)
    for row, (output, name) in enumerate(zip(outputs, names, strict=True)):
        try:
            form = linear_form(graph, output)
        except NotLinearError as error:
            raise ModelError(f"The {name} is not linear-Gaussian: {error}. {_ADVICE}") from None
        for node, coefficient in form.items():
            terms[row, 0 if node is None else 1 + (node.detail if node.op is STATE else d + node.detail[1])] = (
                coefficient
            )
    return terms
