"""The family of models that one `build` function makes, on one data set. Where possible, one trace serves them all.

Before each call of a traced component, `build` is called on symbols for the parameters, and the component that it
makes takes the call. So the parameters are inputs of every tape, and any algorithm that works on a model works
on all of them at once.
"""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from smc.errors import ModelError, StateOverflowError, ZeroLikelihoodError, collected_warnings, suggest
from smc.inference.series_space import SeriesSpace
from smc.mcmc.parameters import Named, Space, show
from smc.schedule.cells import as_frames
from smc.schedule.timeline import Timeline
from smc.ssm.inputs import Inputs
from smc.ssm.model import StateSpaceModel
from smc.ssm.schedule import Schedule, observed_timeline, rules_for
from smc.ssm.sensor_calls import Purpose
from smc.ssm.specification import Specification
from smc.ssm.start import Start
from smc.tracing.graph import UntraceableError
from smc.tracing.symbol import Symbol, graph_of
from smc.typing import Array, Data

E = TypeVar("E", bound=ValueError)
_REBUILT = "this method builds the model again for each call"
_NUDGE = 1e-3


class Family:
    """The models that `build` returns for all values of its parameters, with the data that they explain.

    `reference` holds the parameters at which the model is checked, and `source` is what messages call the argument
    that named them. `room` is how far each lies from the edge of its range, where that is known. `nudge` is a small
    step from the reference, which stays within that range.
    """

    def __init__(
        self,
        build: Callable[..., StateSpaceModel],
        space: SeriesSpace,
        reference: np.ndarray,
        data: Data,
        source: str,
        room: np.ndarray | float = np.inf,
    ) -> None:
        _check_signature(build, space, source)
        self.build = Named(build, space.shapes, "build")
        self.space = space
        self.reference = reference
        sizes = np.minimum(np.where(reference == 0, 1.0, np.abs(reference)), room)
        self.nudge = _NUDGE * sizes * np.sqrt(np.linspace(2, 3, len(reference)))
        try:
            self.frames = [frame.copy() for frame in as_frames(data, self.model(reference).columns)]
        except ModelError as error:
            raise self.with_parameters(error, reference) from None

    def model(self, values: np.ndarray, series: int = 0) -> Specification:
        """Return the model at a flat array of parameters, for the series at some place."""
        # Only the reference may warn. Any other point is a trial, which may well be rejected.
        with np.errstate(all="ignore"), collected_warnings(quiet=values is not self.reference):
            return self.built(self.space.arguments(values, series))

    def built(self, parameters: dict[str, Any]) -> Specification:
        model = self.build(parameters)
        if not isinstance(model, StateSpaceModel):
            raise ModelError(f"build must return a StateSpaceModel, got {type(model).__name__}.")
        return Specification(model)

    def schedule(self, values: np.ndarray, purpose: Purpose, like: Schedule | None = None) -> Schedule:
        """Return the schedule of the model at `values`. It shares the timeline of `like` if it reads the data alike.

        A diffuse start is the limit of a likelihood that falls to zero. So a model with more diffuse states than `like`
        explains nothing, as when an autoregression ceases to be stationary. That raises `ZeroLikelihoodError`.
        """
        model = self.model(values).copy()
        if like is not None and (model.layout.labels, model.columns) != (like.model.layout.labels, like.model.columns):
            raise ModelError("build must give the same states and columns, whatever the parameters.")
        if like is not None and model.diffuse != like.model.diffuse:
            if set(model.diffuse) > set(like.model.diffuse):
                raise ZeroLikelihoodError(f"With {show(self.space.unflatten(values))}, more states start diffuse.")
            raise ModelError(
                f"The states that start diffuse are {model.diffuse}, but they are {like.model.diffuse} with "
                f"{show(self.space.unflatten(self.reference))}, so the likelihoods cannot be compared. Give them one "
                "kind of start for all parameters, or begin where an autoregression is stationary."
            )
        rules = rules_for(model, self.frames)
        if like is not None and rules == like.timeline.rules:
            return Schedule(model, like.timeline, purpose)
        return Schedule(model, observed_timeline(model, rules, self.frames, self.space.by), purpose)

    def raise_unless_rejected(self, error: Exception, values: np.ndarray) -> None:
        """Raise a trial point's error, with its parameters; unless it overflows, or has more diffuse states."""
        if isinstance(error, StateOverflowError | OverflowError):
            return
        assert isinstance(error, ModelError)
        with contextlib.suppress(ModelError):
            diffuse = set(self.model(self.reference).diffuse)
            if any(set(self.model(values, series).diffuse) > diffuse for series in range(len(self.space.series) or 1)):
                return
        raise self.explained(error, values) from None

    def explained(self, error: ModelError, values: np.ndarray) -> ModelError:
        """Return an error that names the parameters. If `build` itself refuses them, prefer its clearer message."""
        try:
            self.model(values)
        except ModelError as own:
            error = own
        return self.with_parameters(error, values)

    def with_parameters(self, error: E, values: np.ndarray) -> E:
        """Put the parameters that caused an error at the head of its message, only once, and return the error."""
        if len(values) and not hasattr(error, "smc_parameters"):
            vars(error)["smc_parameters"] = values
            error.args = (f"With {show(self.space.unflatten(values))}: {error}",)
        return error


def _check_signature(build: Callable[..., StateSpaceModel], space: Space, source: str) -> None:
    if not callable(build):
        example = ", ".join(space.shapes)
        raise ModelError(f"The first argument must be a function, build({example}), that returns the model.")
    taken = inspect.signature(build).parameters
    for name in space.shapes:
        if name not in taken and not any(one.kind is one.VAR_KEYWORD for one in taken.values()):
            raise ModelError(f"The {source} names {name!r}, which build does not take. {suggest(name, taken)}")
    for name, one in taken.items():
        if name not in space.shapes and one.default is one.empty and one.kind is not one.VAR_KEYWORD:
            raise ModelError(f"build takes {name!r}, which the {source} lacks. Add it, or give it a default.")


class ParametricModel(Specification):
    """The model whose parameters are those of its `timeline`, or whatever else the inputs of a call give for them.

    `plain` is the schedule of the model at `values`.
    """

    def __init__(self, family: Family, plain: Schedule, values: np.ndarray) -> None:
        self._family = family
        self._keys = family.space.keys()
        self._latest = None, plain.model  # The latest parameters that were read, and the model built from them.
        self.timeline: Timeline = copy.copy(plain.timeline)
        self.timeline.parameters = values.copy()
        vars(self).update(vars(plain.model))
        self.transition, *self.sensors = (
            dataclasses.replace(component, resolve=functools.partial(self._definition, place), why_stateless=_REBUILT)
            for place, component in enumerate(plain.model.components)
        )

    @property
    def initial(self) -> dict[Any, Any]:  # type: ignore[override]
        return self._family.model(self.timeline.parameters).initial

    def schedule(self, purpose: Purpose) -> Schedule:
        return Schedule(self, self.timeline, purpose)

    def built(self, inputs: Inputs) -> Specification:
        """Return the model at a call's parameters. Its checks on them join the graph that is being traced."""
        read = iter(self._parameters(inputs))
        parameters = {}
        for name, shape in self._family.space.own_shapes.items():
            items = [next(read) for _ in np.ndindex(shape)]
            parameters[name] = np.stack(items, -1).reshape(*np.shape(items[0]), *shape) if shape else items[0]
        model = self._family.built(parameters)
        if graph_of(model.t0):
            raise UntraceableError("a t0 that depends on the parameters")
        return model

    def resolve_start(self, inputs: Inputs) -> Start:
        return Start(self.built(inputs).initial)

    def _parameters(self, inputs: Inputs) -> list[Array]:
        return [inputs.read(key) for key in self._keys]

    def _definition(self, place: int, inputs: Inputs) -> Any:
        """Return a component at a call's parameters.

        Two traces on one graph must meet the very same functions, so the latest model is used again.
        """
        read = self._parameters(inputs)
        key: Any = [value.terms.item() if isinstance(value, Symbol) else value.tobytes() for value in read]
        if key != self._latest[0]:
            self._latest = key, self.built(inputs)
        return self._latest[1].components[place].definition
