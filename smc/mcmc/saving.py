"""Checkpoints of long runs: they are written every few seconds, and repeating the call resumes from them."""

from __future__ import annotations

import copy
import dataclasses
import json
import math
import os
import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from smc.errors import warn
from smc.io import checkpoints
from smc.io.files import check_target

_SECONDS_BETWEEN_SAVES = 5.0
_ADVICE = "To go on with that run, repeat its call; to begin another, name a new file."
_GROWING = ("totals",)
State = Mapping[str, Any]


class Stored:
    """An object that can be rebuilt from its constructor's arguments and from the attributes that `stored` names.

    The attributes hold numbers, arrays, generators, dataclasses or other such objects. A dataclass stores all its
    fields. The names are part of the checkpoint format.
    """

    stored: tuple[str, ...] = ()

    def state(self) -> dict[str, Any]:
        """Return copies of the stored attributes, keyed by dotted name."""
        return _flatten(self, "")

    def restore(self, state: State) -> None:
        _restore(self, "", state)


def _stored_names(value: Any) -> Any:
    """Return the names of the attributes to store, or None for a value that is stored whole."""
    if dataclasses.is_dataclass(value):
        return [field.name for field in dataclasses.fields(value)]
    return value.stored if isinstance(value, Stored) else None


def _flatten(holder: Any, prefix: str) -> dict[str, Any]:
    state: dict[str, Any] = {}
    for name in _stored_names(holder):
        value = getattr(holder, name)
        if _stored_names(value) is not None:
            state |= _flatten(value, f"{prefix}{name}.")
        elif isinstance(value, np.random.Generator):
            state[prefix + name] = json.dumps(value.bit_generator.state)
        else:
            state[prefix + name] = copy.copy(value)
    return state


def _fits(stored: Any, own: Any, grows: bool) -> bool:
    """Return whether a stored value can stand for an object's own. Only an array that `grows` may differ in shape."""
    if own is None or isinstance(own, list):
        return True
    if isinstance(own, str) or isinstance(stored, str):
        return isinstance(own, str) and isinstance(stored, str)
    return np.ndim(stored) == np.ndim(own) and (grows or np.shape(stored) == np.shape(own))


def _restore(holder: Any, prefix: str, state: State) -> None:
    for name in _stored_names(holder):
        value = getattr(holder, name)
        if _stored_names(value) is not None:
            _restore(value, f"{prefix}{name}.", state)
        elif isinstance(value, np.random.Generator):
            value.bit_generator.state = json.loads(state[prefix + name])
        else:
            setattr(holder, name, list(state[prefix + name]) if isinstance(value, list) else state[prefix + name])


class RunFile:
    """A checkpoint made of named sections. `identity` is what the run must share with the one that wrote it.

    Attributes
    ----------
    stored : dict
        The arrays that the file held when it was opened, if it existed.
    """

    def __init__(self, path: checkpoints.FilePath, kind: str, identity: Mapping[str, str]) -> None:
        self._path = path
        self._kind = kind
        self._identity = dict(identity)
        check_target(path)
        self._header, self.stored = checkpoints.read(path, kind) if os.path.exists(path) else ({}, {})
        self._compare("identity", self._identity)
        self._settings: dict[str, str] = {}
        self._sections: dict[str, State] = {}
        self._saved_at = -math.inf
        self._has_unsaved = False
        self._is_failing = False

    def require(self, **settings: int) -> None:
        """Record further settings of the run, and refuse a file that was saved with different ones."""
        self._settings = {name: str(value) for name, value in settings.items()}
        self._compare("settings", self._settings)

    def _compare(self, part: str, given: Mapping[str, str]) -> None:
        if self.stored and (change := checkpoints.difference(self._recorded(part), given, self._header["format"])):
            raise ValueError(f"{self._path} was saved by another run: {change}. {_ADVICE}")

    def _recorded(self, part: str) -> dict[str, str]:
        return checkpoints.Section(self._path, self._header["format"], self._header, self.stored).value(part, dict)

    def restore(self, holder: Stored, name: str) -> None:
        """Give an object the state in one section of the file. Raises `ValueError` if that does not fit it."""
        state = self.section(name)
        section = checkpoints.Section(self._path, self._header["format"], self._header, self.stored)
        for key, own in holder.state().items():
            section.require(key in state, f"it lacks the array '{name}/{key}'")
            fits = _fits(state[key], own, grows=key.rpartition(".")[2] in _GROWING)
            section.require(fits, f"the array '{name}/{key}' has another shape or type than this run's")
        holder.restore(state)

    def section(self, name: str) -> dict[str, Any]:
        """Return one section of the file as it was when opened, with scalars as Python values."""
        found = {key[len(name) + 1 :]: array for key, array in self.stored.items() if key.startswith(f"{name}/")}
        return {key: array if array.ndim else array.item() for key, array in found.items()}

    def keep(self, name: str, state: State) -> None:
        """Include this section in every later save."""
        self._sections[name] = state

    def offer(self, sections: Mapping[str, State]) -> None:
        """Record a state from which the run could resume, and save it unless the last save was recent."""
        self._sections = self._sections | dict(sections)
        self._has_unsaved = True
        if time.monotonic() > self._saved_at + _SECONDS_BETWEEN_SAVES:
            self.flush()

    def flush(self) -> None:
        """Save what has been offered. If that fails, the run goes on, and the next save tries again."""
        if not self._has_unsaved:
            return
        arrays = {f"{name}/{key}": value for name, state in self._sections.items() for key, value in state.items()}
        try:
            checkpoints.write(self._path, self._kind, {"identity": self._identity, "settings": self._settings}, arrays)
        except OSError as error:
            if not self._is_failing:
                warn(
                    f"The checkpoint {self._path} could not be saved ({error}). The run goes on, and will try again "
                    "every few seconds. Until it succeeds, the file holds no more than it did."
                )
            self._is_failing = True
        else:
            self._has_unsaved = self._is_failing = False
        self._saved_at = time.monotonic()
