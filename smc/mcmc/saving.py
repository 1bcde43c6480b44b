"""Checkpoints of long runs: written every few seconds, and taken up again by the same call."""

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

from smc.io import checkpoints
from smc.io.files import check_target

_SECONDS_BETWEEN_SAVES = 5.0
_ADVICE = "To go on with that run, repeat its call; to begin another, name a new file."
State = Mapping[str, Any]


class Stored:
    """An object that can be rebuilt from its first arguments and from the attributes that `stored` names.

    Those hold numbers, arrays, generators, dataclasses or other such objects. Their names are part of the format.
    """

    stored: tuple[str, ...] = ()

    def state(self) -> dict[str, Any]:
        """Copies, by dotted name."""
        return _flatten(self, "")

    def restore(self, state: State) -> None:
        _fill(self, "", state)


def _names(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return [field.name for field in dataclasses.fields(value)]
    return value.stored if isinstance(value, Stored) else None


def _flatten(holder: Any, prefix: str) -> dict[str, Any]:
    state: dict[str, Any] = {}
    for name in _names(holder):
        value = getattr(holder, name)
        if _names(value) is not None:
            state |= _flatten(value, f"{prefix}{name}.")
        elif isinstance(value, np.random.Generator):
            state[prefix + name] = json.dumps(value.bit_generator.state)
        else:
            state[prefix + name] = copy.copy(value)
    return state


def _fill(holder: Any, prefix: str, state: State) -> None:
    for name in _names(holder):
        value = getattr(holder, name)
        if _names(value) is not None:
            _fill(value, f"{prefix}{name}.", state)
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
        self._path, self._kind, self._identity = path, kind, dict(identity)
        check_target(path)
        self._header, self.stored = checkpoints.read(path, kind) if os.path.exists(path) else ({}, {})
        self._compare("identity", self._identity)
        self._settings: dict[str, str] = {}
        self._sections: dict[str, State] = {}
        self._written, self._is_due = -math.inf, False

    def require(self, **settings: int) -> None:
        """Further settings that must agree."""
        self._settings = {name: str(value) for name, value in settings.items()}
        self._compare("settings", self._settings)

    def _compare(self, part: str, given: Mapping[str, str]) -> None:
        if self.stored and (change := checkpoints.difference(self._header[part], given)):
            raise ValueError(f"{self._path} was saved by another run: {change}. {_ADVICE}")

    def section(self, name: str) -> dict[str, Any]:
        found = {key[len(name) + 1 :]: array for key, array in self.stored.items() if key.startswith(f"{name}/")}
        return {key: array if array.ndim else array.item() for key, array in found.items()}

    def keep(self, name: str, state: State) -> None:
        """A section for every later save."""
        self._sections[name] = state

    def offer(self, sections: Mapping[str, State]) -> None:
        """A state from which the run could go on. It is saved unless another just was."""
        self._sections, self._is_due = self._sections | dict(sections), True
        if time.monotonic() > self._written + _SECONDS_BETWEEN_SAVES:
            self.flush()

    def flush(self) -> None:
        if self._is_due:
            arrays = {f"{name}/{key}": value for name, state in self._sections.items() for key, value in state.items()}
            checkpoints.write(self._path, self._kind, {"identity": self._identity, "settings": self._settings}, arrays)
            self._written, self._is_due = time.monotonic(), False
