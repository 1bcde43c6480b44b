"""A model's declarations, checked and put in one form."""

from __future__ import annotations

import copy
import dataclasses
import numbers
import re
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from smc.distributions import Normal
from smc.errors import ModelError, suggest
from smc.schedule.clock import ROW, unit_length
from smc.schedule.rules import HOLD, LINEAR
from smc.ssm.bound import Component
from smc.ssm.components import Diffuse, Observation, Transition, defines, defining_method
from smc.ssm.copying import private_copy
from smc.ssm.error_context import ErrorContext
from smc.ssm.factors import Conditional, wrap_angles
from smc.ssm.generators import Rng
from smc.ssm.layout import Layout, names_in
from smc.typing import Array


class Specification:
    """What the algorithms need to know of a `StateSpaceModel`.

    If it stands for a family of models, `resolve_start` returns the `Start` at the parameters of a call's inputs.
    """

    resolve_start: Any = None

    def __init__(self, model: Any) -> None:
        if not isinstance(model.initial, Mapping) or not model.initial:
            raise ModelError(
                f"`initial` must map each state's name to a distribution or a constant, got {model.initial!r:.80}."
            )
        # The stationary start of a ready-made component follows that component's parameters.
        self.initial = {
            key: start._renewed(start) if hasattr(start, "_renewed") else start for key, start in model.initial.items()
        }
        transition = _checked_component(model.transition, Transition, "sample")
        listed = model.observation if isinstance(model.observation, list | tuple) else [model.observation]
        sensors = [_checked_component(sensor, Observation, "log_likelihood") for sensor in listed]
        self.columns = _observed_columns(sensors)
        self.covariates = _checked_covariates(model.covariates, self.columns)
        self.time_unit = model.time_unit
        self.t0 = model.t0
        if self.time_unit not in (None, ROW):
            unit_length(self.time_unit)
        if isinstance(self.t0, str) and re.match(r"\s*\d\d?[-/.]\d\d?[-/.]\d", self.t0):
            raise ModelError(f"t0={self.t0!r} could have its day or its month first. Write it as '2020-12-31'.")
        states = [name for key in self.initial for name in names_in(key)]
        self.degrees = [
            column
            for sensor in sensors
            for column in _checked_names("degrees", _declared(sensor, "degrees", self.columns), self.columns)
        ]
        angles = [name for part in (transition, *sensors) for name in _declared(part, "angles", states + self.columns)]
        named = _checked_names("angles", model.angles or (), states + self.columns)
        declared = _checked_names("angles", angles, states + self.columns)
        self.layout = Layout(self.initial, named + declared + self.degrees)
        self.transition = Component.of(transition, self.layout)
        self.sensors = [Component.of(sensor, self.layout) for sensor in sensors]
        self.compass = [
            column
            for sensor in sensors
            if getattr(sensor, "compass", None) is True
            for column in sensor.columns
            if column in self.layout.angles
        ]
        accumulators = _checked_names("accumulators", getattr(transition, "accumulators", ()), states)
        self.accumulators = list(dict.fromkeys(accumulators))
        divisible = getattr(transition, "divisible", None)
        self.divisible = None if divisible is None else bool(divisible)
        self.diffuse = _diffuse_states(self.initial)
        self.max_dt: Any = getattr(transition, "max_dt", None)
        if self.max_dt is not None and not (isinstance(self.max_dt, numbers.Real) and float(self.max_dt) > 0):
            raise ModelError(f"max_dt must be a positive number, in the model's time unit; got {self.max_dt!r}.")

    @property
    def components(self) -> list[Component]:
        return [self.transition, *self.sensors]

    def copy(self) -> Specification:
        """Return a copy with its own components, so that a run neither changes the user's nor sees later changes."""
        copied = copy.copy(self)
        definitions = private_copy([component.definition for component in self.components])
        copied.transition, *copied.sensors = (
            dataclasses.replace(component, definition=definition)
            for component, definition in zip(self.components, definitions, strict=True)
        )
        return copied

    def starting_from(self, initial: Any) -> Specification:
        """Return the same model, with another start for all its states or for some."""
        if not isinstance(initial, Mapping):
            raise ModelError(f"`initial` must map states' names to distributions or constants, got {initial!r:.80}.")
        given = {name for key in initial for name in names_in(key)}
        for key in self.initial:
            if len({name in given for name in names_in(key)}) > 1:
                raise ModelError(f"The model starts {key!r} together, so give a new start to all of them, or to none.")
        copied = copy.copy(self)
        copied.initial = {key: start for key, start in self.initial.items() if names_in(key)[0] not in given}
        copied.initial |= initial
        copied.diffuse = _diffuse_states(copied.initial)
        copied.initial_distribution(2)  # It refuses an unknown name or a wrong shape.
        return copied

    def initial_distribution(self, n: int) -> Conditional:
        """Return the initial distribution of `n` particles.

        A diffuse state is given a standard normal, for the Kalman routines to replace.
        """
        proper = {
            key: Normal(np.zeros(len(key) if isinstance(key, tuple) else self.layout.shapes[key]), 1.0)
            for key, start in self.initial.items()
            if isinstance(start, Diffuse)
        }
        return Conditional.of(self.initial | proper, self.layout.shapes, n, self.layout.angles)

    def draw_initial(self, n: int, rng: Rng) -> dict[str, Array]:
        """Draw the initial states, and leave their angles unwrapped."""
        with ErrorContext("`initial`", lambda: "the start"):
            return self.initial_distribution(n).draw(rng)

    def start(self, n: int, rng: Rng) -> dict[str, Array]:
        """Draw the initial states, with their angles wrapped."""
        return wrap_angles(self.layout.angles, self.draw_initial(n, rng))

    def require_proper_start(self, purpose: str) -> None:
        if self.diffuse:
            raise ModelError(
                f"The state {self.diffuse[0]!r} starts from Diffuse(), which only the Kalman routines can use. "
                f"For {purpose}, give it a proper distribution, such as a Normal that covers its likely values."
            )


def _diffuse_states(initial: Mapping[Any, Any]) -> list[str]:
    return [name for key, start in initial.items() if isinstance(start, Diffuse) for name in names_in(key)]


def _checked_covariates(rules: Any, observed: list[Any]) -> dict[Hashable, str]:
    if rules is None:
        return {}
    if not isinstance(rules, Mapping):
        raise ModelError(f"covariates must map columns to rules, as in {{'speed': {HOLD!r}}}; got {rules!r:.80}.")
    for name, rule in rules.items():
        if not isinstance(rule, str) or rule not in (HOLD, LINEAR):
            raise ModelError(f"The covariate {name!r} must be {HOLD!r} or {LINEAR!r}; got {rule!r}.")
        if name in observed:
            raise ModelError(f"Column {name!r} is observed, so it cannot be a {rule!r} covariate too. Copy the column.")
    return dict(rules)


def _checked_component(value: Any, base: type, alternative: str) -> Any:
    if isinstance(value, type) and issubclass(value, base):
        raise ModelError(f"Pass an instance, {value.__name__}(...), not the class itself.")
    if not isinstance(value, base):
        raise ModelError(
            f"Expected an instance of a subclass of smc.{base.__name__}, got {type(value).__name__}. The order is "
            "StateSpaceModel(initial, transition, observation)."
        )
    component: Any = value
    if hasattr(
        component, "_refresh_declarations"
    ):  # a ready-made component whose declarations come from those that it holds
        component._refresh_declarations()
    if not defines(component, "distribution") and not defines(component, alternative):
        raise ModelError(f"{type(value).__name__} must define a method named distribution or {alternative}.")
    return component


def _observed_columns(sensors: list[Observation]) -> list[Any]:
    columns: list[Any] = []
    for sensor in sensors:
        name = type(sensor).__name__
        listed = getattr(sensor, "columns", None)
        if isinstance(listed, str) or not isinstance(listed, Iterable) or not len(list(listed)):
            raise ModelError(f"{name} must list the columns that it observes, as in columns = ['y']; got {listed!r}.")
        if getattr(sensor, "grouped", False) and defining_method(sensor) != "log_likelihood":
            raise ModelError(f"{name} says grouped = True, so it must define log_likelihood, and not distribution.")
        for column in listed:
            if column in columns:
                raise ModelError(f"Column {column!r} is observed twice, which would count its evidence twice.")
            columns.append(column)
    if not columns:
        raise ModelError("A model needs at least one Observation.")
    return columns


def _declared(component: Any, attribute: str, known: list[Any]) -> list[str]:
    """Return the names that an attribute declares: a list, or one `known` name. Any other value declares none."""
    names = getattr(component, attribute, ())
    if isinstance(names, str):
        return [names] if names in known else []
    own = list(getattr(component, "columns", ())) if isinstance(component, Observation) else []
    listed = isinstance(names, list | tuple | set) and all(isinstance(name, Hashable) for name in names)
    return list(names) if listed and all(isinstance(name, str) or name in own for name in names) else []


def _checked_names(option: str, names: Any, known: list[Any]) -> list[Any]:
    if isinstance(names, str) or not isinstance(names, Iterable):
        example = names if isinstance(names, str) else known[0]
        raise ModelError(f"{option} must be a list of names, such as [{example!r}].")
    for name in names:
        if name not in known:
            raise ModelError(f"{option} names {name!r}, which the model does not have. {suggest(name, known)}")
    return list(names)
