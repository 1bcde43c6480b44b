"""The Rao-Blackwellised filter: finds the states to integrate out, and gives each part its `Marginal` form."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from smc.engine.feynman_kac import FeynmanKac
from smc.engine.preparation import PreparedModel
from smc.errors import ModelError, suggest
from smc.particle.marginal import FACTOR, VARIANCES, Marginal, means_and_fixed
from smc.particle.marginal_links import LinkedMarginal
from smc.particle.shared_covariance import SharedColumns, are_shared
from smc.ssm.bound import Component
from smc.ssm.error_context import describe
from smc.ssm.inputs import Inputs
from smc.ssm.layout import Layout
from smc.ssm.parts import Part
from smc.ssm.reparameterisation import Reparameterisation
from smc.ssm.statefulness import require_stateless
from smc.ssm.tracer import trace_parts
from smc.ssm.traces import Trace
from smc.ssm.views import States
from smc.tracing.graph import UntraceableError
from smc.tracing.linearity import affine_part, is_affine, must_be_fixed
from smc.tracing.ufuncs import FLOAT

_ADVICE = "Use method='guided' or 'bootstrap'."


class RaoBlackwell:
    """The maker of the Rao-Blackwellised filter's `feynman_kac` model.

    If all particles have the same covariance, and it `may_share` that, compiling the model sets `shared`.
    If it `keeps_paths`, its `marginal` is a `LinkedMarginal`.
    """

    def __init__(
        self, prepared: PreparedModel, named: Sequence[str] | None, keeps_paths: bool, may_share: bool
    ) -> None:
        schedule, model = prepared.schedule, prepared.schedule.model
        self._prepared = prepared
        self.shared: SharedColumns | None = None
        require_stateless(model.components)
        unwrapped = schedule.unwrapped().parts
        candidates = _candidates(model.layout, prepared.trial.dtypes, named)
        try:
            linear, calls = self._find_by_tracing(unwrapped, candidates, named is not None)
            proven = True
        except UntraceableError as error:
            if named is None:
                raise ModelError(
                    f"The linear states are found by tracing, which cannot follow {error}. Name them in linear_states."
                ) from error
            linear = candidates
            proven = False
            calls = [(part, self._nonlinear_draws(part) if part.moves else set()) for part in unwrapped]
        kind = LinkedMarginal if keeps_paths else Marginal
        self.marginal = marginal = kind(model.layout, prepared.trial.dtypes, linear, proven)
        layout = marginal.extended()
        parts = [dataclasses.replace(part, layout=layout, derived=True) for part in self._marginal_parts(calls)]
        self._schedule = schedule.revise(parts, layout)
        variances = dict(zip(linear, layout.columns[VARIANCES], strict=True))
        start = None if schedule.has_start_part else functools.partial(marginal.start, model)
        # A shared covariance is worked out only once, so it cannot follow new parameters.
        may_share &= proven and not keeps_paths and not len(schedule.timeline.parameters)
        self.feynman_kac = FeynmanKac(
            self._schedule, start, variances, self._share if may_share else None, self._realise
        )

    def _marginal_parts(self, calls: list[tuple[Part, set[int]]]) -> Iterator[Part]:
        """Yield the parts in the marginal's form. A link begins at a row's first move, so that has parts of its own."""
        marginal, schedule = self.marginal, self._prepared.schedule
        moves = [part for part, _ in calls if part.moves]
        order, first_move = schedule.sequence(moves)
        is_first = np.isin(np.argsort(order), first_move)
        firsts = iter(np.split(is_first, np.cumsum([len(part.steps) for part in moves])))
        for part, held in calls:
            if not part.moves:
                yield dataclasses.replace(part, operation=marginal.weigh)
            elif isinstance(marginal, LinkedMarginal):
                own = next(firsts)
                for flag in True, False:
                    move = functools.partial(marginal.linked_move, flag, part.operation, held)
                    yield dataclasses.replace(part, operation=move, steps=part.steps.take(np.flatnonzero(own == flag)))
            else:
                yield dataclasses.replace(part, operation=functools.partial(marginal.move, part.operation, held))

    def _find_by_tracing(
        self, parts: list[Part], candidates: list[int], named: bool
    ) -> tuple[list[int], list[tuple[Part, set[int]]]]:
        """Return the linear columns, and each part, split as it traces, with the ordinals of the draws to sample."""
        prepared = self._prepared
        labels = prepared.schedule.layout.labels
        probes = [part if part.moves else dataclasses.replace(part, operation=_expose) for part in parts]
        pairs = [
            (part, trace)
            for part, probe in zip(parts, probes, strict=True)
            for trace in trace_parts([probe], prepared.trial, prepared.most_tapes)
        ]
        found = affine_part([trace.outputs for _, trace in pairs], candidates)
        if not found.columns or (named and found.reasons):
            reasons = [
                f"{labels[column]!r}: {describe(pairs[place][0].definitions)} {why}"
                for column, (place, why) in found.reasons.items()
            ]
            raise ModelError(
                f"{'Not all of linear_states are' if named else 'No state is'} linear-Gaussian given the others. "
                f"{'; '.join(reasons[:4]) or 'All are angles or whole numbers'}. {_ADVICE}"
            )
        calls = []
        for (part, trace), given in zip(pairs, found.given, strict=True):
            normals = [node for node in trace.graph.draws if node.detail[0] == "normal"]
            calls.append((dataclasses.replace(part, steps=trace.part.steps), {normals.index(node) for node in given}))
        return found.columns, calls

    def _nonlinear_draws(self, part: Part) -> set[int]:
        """Return the ordinals of the normal draws to sample, in a move that cannot be traced.

        Each draw is integrated out if the move stays affine with it.
        """
        layout = part.layout

        def find(transition: Component, x: States, inputs: Inputs, rng: Any) -> Any:
            move = Reparameterisation(lambda x, rng: part.operation(transition, x, inputs, rng), x, rng)
            kept = np.zeros(move.size, bool)
            discrete = [k for name, span in layout.columns.items() for k in span if x[name].dtype != FLOAT]

            def nearby(offset: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
                table = layout.join(move.finish(offset * kept))
                return table, table[:, discrete]

            for k in reversed(range(move.size)):
                kept[k] = True
                kept[k] = is_affine(nearby, (len(x), move.size), None)
            return set(np.flatnonzero(~kept).tolist())

        found = self._prepared.trial.results(dataclasses.replace(part, operation=find, derived=True))
        return set().union(*filter(None, found))

    def _share(self, traces: list[Trace]) -> tuple[list[Trace], int]:
        """Take the factor out of the particles if all have the same. Return the traces and their count of columns."""
        columns = self._schedule.layout.columns[FACTOR]
        n_linear = len(self.marginal.linear)
        if not are_shared(traces, columns.start):
            return traces, columns.stop
        with np.errstate(all="ignore"):
            start = self.marginal.start_factor(self._schedule.model)[-n_linear:, -n_linear:]
        self.shared = SharedColumns(self._schedule, traces, columns.start, start.ravel())
        return self.shared.traces, columns.start

    def _realise(self, table: np.ndarray, row: int, rng: np.random.Generator) -> np.ndarray:
        """Return the particles' states, with the linear ones drawn from each particle's Gaussian."""
        return self.marginal.realise(table, self.shared and self.shared.at_rows[row], rng)


def likely_linear_states(prepared: PreparedModel) -> list[str]:
    """Return the labels of the states that seem linear-Gaussian given the rest. It is quick, as it checks no trace."""
    layout = prepared.schedule.layout
    sensors = [part for part in prepared.schedule.parts if not part.moves]
    probes = [dataclasses.replace(part, operation=_expose, derived=True) for part in sensors]
    if prepared.traces is None:
        probes += [dataclasses.replace(part, derived=True) for part in prepared.schedule.parts if part.moves]
    moves = [trace for trace in prepared.traces or () if trace.part.moves]
    traces = [*moves, *trace_parts(probes, prepared.trial, prepared.most_tapes)]
    found = affine_part([trace.outputs for trace in traces], _candidates(layout, prepared.trial.dtypes, None))
    return [layout.labels[column] for column in found.columns]


def _expose(sensor: Component, x: States, inputs: Inputs, rng: Any) -> dict[Any, Any]:
    affine, fixed = means_and_fixed(sensor, x, inputs)
    return {"affine": affine, "fixed": must_be_fixed(fixed)}


def _candidates(layout: Layout, dtypes: dict[str, np.dtype], named: Sequence[str] | None) -> list[int]:
    """Return the columns that might be integrated out: those named, or else all the floats that are not angles."""
    eligible = [
        k for name, span in layout.columns.items() for k in span if dtypes[name] == FLOAT and name not in layout.angles
    ]
    if named is None:
        return eligible
    if isinstance(named, str) or not len(named):
        raise ValueError(f"linear_states must be a list of the states' names, got {named!r}.")
    known = {label: range(k, k + 1) for k, label in enumerate(layout.labels)} | layout.columns
    for name in named:
        if name not in known:
            raise ModelError(f"linear_states names {name!r}, which is not a state. {suggest(name, known)}")
        if not set(known[name]) <= set(eligible):
            raise ModelError(f"linear_states names {name!r}, but an angle or a whole number must be sampled.")
    return sorted({k for name in named for k in known[name]})
