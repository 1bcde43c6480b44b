"""A model's declarations, checked and put in one form."""

from __future__ import annotations

import copy
import numbers
import re
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, TypeVar

import numpy as np

from smc.data.clock import ROW, unit_length
from smc.distributions import Normal
from smc.errors import ModelError, suggest
from smc.ssm import laws
from smc.ssm.blame import blame
from smc.ssm.components import Diffuse, Observation, Proposal, Transition, defines
from smc.ssm.layout import Layout, names_in

T = TypeVar("T")


class Specification:
    """What the algorithms need to know of a `StateSpaceModel`."""

    def __init__(self, model: Any) -> None:
        if not isinstance(model.initial, Mapping) or not model.initial:
            raise ModelError(f"`initial` must map each state's name to a law or a constant, got {model.initial!r:.80}.")
        self.initial = dict(model.initial)
        self.transition: Transition = _component(model.transition, Transition, "sample")
        listed = model.observation if isinstance(model.observation, list | tuple) else [model.observation]
        self.sensors: list[Observation] = [_component(sensor, Observation, "log_likelihood") for sensor in listed]
        self.columns = _columns(self.sensors)
        self.time_unit, self.t0 = model.time_unit, model.t0
        if self.time_unit not in (None, ROW):
            unit_length(self.time_unit)
        if isinstance(self.t0, str) and re.match(r"\s*\d\d?[-/.]\d\d?[-/.]\d", self.t0):
            raise ModelError(f"t0={self.t0!r} could have its day or its month first. Write it as '2020-12-31'.")
        states = [name for key in self.initial for name in names_in(key)]
        self.degrees = [
            c
            for sensor in self.sensors
            for c in _known("degrees", _declared(sensor, "degrees", self.columns), self.columns)
        ]
        angles = [
            name
            for part in (self.transition, *self.sensors)
            for name in _declared(part, "angles", states + self.columns)
        ]
        named = _known("angles", model.angles or (), states + self.columns)
        self.layout = Layout(self.initial, named + _known("angles", angles, states + self.columns) + self.degrees)
        self.compass = [
            c for s in self.sensors if getattr(s, "compass", None) is True for c in s.columns if c in self.layout.angles
        ]
        self.accumulators = _known("accumulators", getattr(self.transition, "accumulators", ()), states)
        self.diffuse = [name for key, law in self.initial.items() if isinstance(law, Diffuse) for name in names_in(key)]
        self.max_dt: Any = getattr(self.transition, "max_dt", None)
        if self.max_dt is not None and not (isinstance(self.max_dt, numbers.Real) and float(self.max_dt) > 0):
            raise ModelError(f"max_dt must be a positive number, in the model's time unit; got {self.max_dt!r}.")

    def copy(self) -> Specification:
        """With components of its own, so that a run neither changes the user's nor sees later changes to them."""
        twin = copy.copy(self)
        twin.transition, twin.sensors = private_copy((self.transition, self.sensors))
        return twin

    def draw_initial(self, n: int, rng: Any) -> dict[str, Any]:
        """The states at the start. A diffuse one is drawn as a standard normal, for the Kalman routines to replace."""
        proper = {
            key: Normal(np.zeros(len(key) if isinstance(key, tuple) else self.layout.shapes[key]), 1.0)
            for key, law in self.initial.items()
            if isinstance(law, Diffuse)
        }
        with blame("`initial`", lambda: "the start"):
            return laws.draw(self.initial | proper, self.layout.shapes, n, rng, "state")

    def start(self, n: int, rng: Any) -> dict[str, Any]:
        """`draw_initial`, with angles wrapped."""
        return laws.wrap_angles(self.layout, self.draw_initial(n, rng))

    def require_proper_start(self, purpose: str) -> None:
        if self.diffuse:
            raise ModelError(
                f"The state {self.diffuse[0]!r} starts from Diffuse(), which only the Kalman routines can use. "
                f"For {purpose}, give it a proper law, such as a Normal that covers its likely values."
            )


def private_copy(value: T) -> T:
    """A deep copy, except of attributes that cannot be copied, such as a lock or an open file."""
    try:
        return copy.deepcopy(value)
    except TypeError:
        if isinstance(value, list | tuple):
            return type(value)(map(private_copy, value))
        if not isinstance(value, Transition | Observation | Proposal):
            return value
        twin = copy.copy(value)
        vars(twin).update({name: private_copy(item) for name, item in vars(value).items()})
        return twin


def _component(value: Any, base: type, alternative: str) -> Any:
    if isinstance(value, type) and issubclass(value, base):
        raise ModelError(f"Pass an instance, {value.__name__}(...), not the class itself.")
    if not isinstance(value, base):
        raise ModelError(
            f"Expected an instance of a subclass of smc.{base.__name__}, got {type(value).__name__}. The order is "
            "StateSpaceModel(initial, transition, observation)."
        )
    component: Any = value
    if not defines(component, "distribution") and not defines(component, alternative):
        raise ModelError(f"{type(value).__name__} must define a method named distribution or {alternative}.")
    return component


def _columns(sensors: list[Observation]) -> list[Any]:
    columns: list[Any] = []
    for sensor in sensors:
        name, listed = type(sensor).__name__, getattr(sensor, "columns", None)
        if isinstance(listed, str) or not isinstance(listed, Iterable) or not len(list(listed)):
            raise ModelError(f"{name} must list the columns that it observes, as in columns = ['y']; got {listed!r}.")
        if getattr(sensor, "grouped", False) and (
            defines(sensor, "distribution") or not defines(sensor, "log_likelihood")
        ):
            raise ModelError(f"{name} says grouped = True, so it must define log_likelihood, and not distribution.")
        for column in listed:
            if column in columns:
                raise ModelError(f"Column {column!r} is observed twice, which would count its evidence twice.")
            columns.append(column)
    if not columns:
        raise ModelError("A model needs at least one Observation.")
    return columns


def _declared(component: Any, attribute: str, known: list[Any]) -> list[str]:
    """A component's list of names, or one `known` name. Any other value of that attribute is the user's own."""
    names = getattr(component, attribute, ())
    if isinstance(names, str):
        return [names] * (names in known)
    own = list(getattr(component, "columns", ())) if isinstance(component, Observation) else []
    listed = isinstance(names, list | tuple | set) and all(isinstance(name, Hashable) for name in names)
    return list(names) if listed and all(isinstance(name, str) or name in own for name in names) else []


def _known(option: str, names: Any, known: list[Any]) -> list[Any]:
    if isinstance(names, str) or not isinstance(names, Iterable):
        example = names if isinstance(names, str) else known[0]
        raise ModelError(f"{option} must be a list of names, such as [{example!r}].")
    for name in names:
        if name not in known:
            raise ModelError(f"{option} names {name!r}, which the model does not have. {suggest(name, known)}")
    return list(names)
