"""All the models that one `build` function makes, on one data set; traced once for all of them where that can be done.

The traced model's components stand in for the user's. Each of their methods reads the parameters from `step`, calls
`build` on them, and hands over to the component that it made. So the parameters are inputs of every tape, and any
algorithm that works on a model works on all of them at once.
"""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from smc.data.frames import as_frames
from smc.data.timeline import Steps, Timeline
from smc.errors import DataError, ModelError, ZeroLikelihoodError, suggest
from smc.mcmc.parameters import Named, Space, show
from smc.ssm import laws
from smc.ssm.components import Diffuse, Observation, Transition, defines
from smc.ssm.layout import names_in
from smc.ssm.model import StateSpaceModel
from smc.ssm.schedule import Part, Schedule
from smc.ssm.sensor_calls import Purpose
from smc.ssm.specification import Specification
from smc.ssm.views import States, Step
from smc.tracing.graph import PARAMETER, UntraceableError, refusals_stand
from smc.tracing.symbol import Symbol, as_array, graph_of

E = TypeVar("E", bound=ValueError)
_DECLARATIONS = ("columns", "divisible", "grouped", "handles_missing")
_PLACE_OF_STEP = {"distribution": 1, "sample": 1, "log_likelihood": 2}
_NUDGE = 1e-3


class Family:
    """`reference` holds parameters at which the model is checked. `source` is the argument that named them.

    `room` is how far each lies from the edge of its range, where that is known.
    """

    def __init__(
        self, build: Any, space: Space, reference: np.ndarray, data: Any, source: str, room: Any = np.inf
    ) -> None:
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
        self.build, self.space, self.reference = Named(build, space.shapes, "build"), space, reference
        sizes = np.minimum(np.where(reference == 0, 1.0, np.abs(reference)), room)
        self.nudge = _NUDGE * sizes * np.sqrt(np.linspace(2, 3, len(reference)))
        try:
            self.frames = [frame.copy() for frame in as_frames(data, self.model(reference).columns)]
        except ModelError as error:
            raise self.blamed(error, reference) from None

    def model(self, values: np.ndarray) -> Specification:
        with np.errstate(all="ignore"):
            return self.built(self.space.unflatten(values))

    def built(self, parameters: dict[str, Any]) -> Specification:
        model = self.build(parameters)
        if not isinstance(model, StateSpaceModel):
            raise ModelError(f"build must return a StateSpaceModel, got {type(model).__name__}.")
        return Specification(model)

    def schedule(self, values: np.ndarray, purpose: Purpose, like: Schedule | None = None) -> Schedule:
        """That of one model. The data are not parsed again if it reads them as an earlier one did.

        A diffuse start is the limit of a likelihood that falls to zero. So beside `like`, a model that has more of them
        explains nothing, as when an autoregression ceases to be stationary: that raises `ZeroLikelihoodError`.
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
        if like is not None and all(
            getattr(model, name) == getattr(like.model, name) for name in ("time_unit", "t0", "degrees")
        ):
            return Schedule(model, like.timeline, purpose)
        return Schedule.on_data(model, self.frames if len(self.frames) > 1 else self.frames[0], purpose)

    def blamed(self, error: E, values: np.ndarray) -> E:
        """The error, with the parameters that caused it."""
        if not hasattr(error, "smc_parameters"):
            vars(error)["smc_parameters"] = values
            error.args = (f"With {show(self.space.unflatten(values))}: {error}",)
        return error


class Variable(Specification):
    """The model whose parameters are those of its `timeline`, or whatever else a step gives for them.

    `plain` is the schedule of the model at `values`.
    """

    def __init__(self, family: Family, plain: Schedule, values: np.ndarray) -> None:
        self._family, self._plain, self._latest = family, plain, (None, plain.model)
        self.timeline: Timeline = copy.copy(plain.timeline)
        self.timeline.parameters = values.copy()
        vars(self).update(vars(plain.model))
        self.transition = self._stand_in(plain.model.transition, lambda model: model.transition)
        self.sensors = [
            self._stand_in(sensor, lambda model, place=place: model.sensors[place])
            for place, sensor in enumerate(plain.model.sensors)
        ]

    @property
    def initial(self) -> dict[Any, Any]:  # type: ignore[override]
        return self._family.model(self.timeline.parameters).initial

    def schedule(self, purpose: Purpose) -> Schedule:
        return Schedule(self, self.timeline, purpose, self._plain.timing)

    def built(self, step: Step) -> Specification:
        """The model at a step's parameters. Its checks on them join the graph that is being traced."""
        read, parameters = (step._read((PARAMETER, k)) for k in range(len(self._family.reference))), {}
        for name, shape in self._family.space.shapes.items():
            items = [next(read) for _ in np.ndindex(shape)]
            parameters[name] = np.stack(items, -1).reshape(*np.shape(items[0]), *shape) if shape else items[0]
        model = self._family.built(parameters)
        if graph_of(model.t0):
            raise UntraceableError("a t0 that depends on the parameters")
        return model

    def _kept(self, step: Step) -> Specification:
        """As `built`. Two traces on one graph must meet the very same functions, so the latest model is used again."""
        read = [step._read((PARAMETER, k)) for k in range(len(self._family.reference))]
        key: Any = [value.terms.item() if isinstance(value, Symbol) else value.tobytes() for value in read]
        if key != self._latest[0]:
            self._latest = key, self.built(step)
        return self._latest[1]

    def _stand_in(self, component: Any, pick: Callable[..., Any]) -> Any:
        base = Transition if isinstance(component, Transition) else Observation

        def delegate(method: str, place: int) -> Callable[..., Any]:
            def call(_: Any, *arguments: Any) -> Any:
                before, step, after = arguments[:place], arguments[place], arguments[place + 1 :]
                return getattr(pick(self._kept(step)), method)(*before, _lenient(step), *after)

            return call

        members = {name: getattr(component, name) for name in _DECLARATIONS if hasattr(component, name)}
        for method, place in _PLACE_OF_STEP.items():
            if hasattr(base, method) and defines(component, method):
                members[method] = delegate(method, place)
        return type(type(component).__name__, (base,), members)()


def _lenient(step: Step) -> Step:
    """A function of the step that holds traced parameters cannot be tabulated, so it is traced too."""
    if (tabulate := step._apply) is None:
        return step

    def apply(function: Callable[[Step], Any]) -> Any:
        try:
            with refusals_stand():
                return tabulate(function)
        except (DataError, ModelError):
            raise
        except Exception:  # symbols may fail in any way, and a plain bug fails again below
            return as_array(function(step)).astype(float)

    return Step(step._read, apply)


def start_laws(model: Specification, x: States, step: Step) -> dict[Any, Any]:
    """`initial`, at the step's parameters. Diffuse states are left as they are."""
    initial = model.built(step).initial if isinstance(model, Variable) else model.initial
    proper = {key: law for key, law in initial.items() if not isinstance(law, Diffuse)}
    return proper | {name: x[name] for key in initial if key not in proper for name in names_in(key)}


def start_part(schedule: Schedule, law: Callable[..., dict[str, Any]] = laws.move_and_wrap) -> Part:
    """A move, ahead of all others, that draws the start. With it, new parameters need no call of `build`."""
    model, timeline = schedule.model, schedule.timeline
    start = type("Start", (Transition,), {"distribution": lambda _, x, step: start_laws(model, x, step)})()
    return Part(start, law, Steps.at_rows(timeline, np.arange(len(timeline)) == 0, 0), schedule.layout, "start")
