"""Tells one model from another by its names and its parameters' values. Code does not count.

Checkpoints store fingerprints, so what they hold is part of the checkpoint format.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import logging
import numbers
import types
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from smc.distributions import Distribution
from smc.errors import ModelError
from smc.io.checkpoints import SINCE_FORMAT_2, difference
from smc.io.files import FilePath
from smc.schedule.clock import ROW, unit_length
from smc.ssm.specification import Specification
from smc.ssm.variables import closure_of, constants, globals_of

_LONGEST = 60
_LEVELS = 0.001, 0.1, 0.3, 0.5, 0.7, 0.9, 0.999
_PARAMETERS = "rowcov", "colcov", "weights", "scale"  # which some of SciPy's distributions keep as properties


def fingerprint(model: Specification, **extras: Any) -> dict[str, str]:
    """Return a short text for each thing that defines a model, by its path."""
    unit = model.time_unit if model.time_unit in (None, ROW) else unit_length(model.time_unit)
    names = {"states": model.layout.labels, "columns": model.columns, "angles": sorted(map(str, model.layout.angles))}
    transition, *sensors = (component.definition for component in model.components)
    parts = {"initial": model.initial, "transition": transition, "sensors": sensors, "covariates": model.covariates}
    return fingerprint_of(
        {**names, "time_unit": unit, "t0": model.t0, "degrees": model.degrees or None, **parts, **extras}
    )


def fingerprint_of(values: Mapping[str, Any]) -> dict[str, str]:
    found = (leaf for name, value in values.items() for leaf in _leaves(name, value, ()))
    return {path: text if len(text) <= _LONGEST else _digest(text.encode()) for path, text in found}


def require_same(stored: Mapping[str, str], given: Mapping[str, str], path: FilePath, version: int) -> None:
    """Refuse a checkpoint whose stored fingerprint differs from that of the given model."""
    if change := difference(stored, given, version):
        raise ModelError(f"{path} was saved with another model: {change}. Load it with the model that made it.")


def _digest(data: bytes) -> str:
    return f"<values with digest {hashlib.sha256(data).hexdigest()[:16]}>"


def _leaves(path: str, value: Any, within: tuple[int, ...]) -> Iterator[tuple[str, str]]:
    if value is None or id(value) in within or isinstance(value, type | types.ModuleType | logging.Logger):
        return
    if (text := _text(value)) is not None:
        yield path, text
        return
    for suffix, item in _contents(value):
        yield from _leaves(path + suffix, item, (*within, id(value)))


def _text(value: Any) -> str | None:
    """Return a number, name, time or array as text that does not depend on its Python type; or else None."""
    if isinstance(value, str):
        return repr(str(value))
    if isinstance(value, numbers.Real | np.bool_):
        return repr(float(value))
    if isinstance(value, np.datetime64 | np.timedelta64 | pd.Period) or hasattr(value, "isoformat"):
        return str(value)
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        if value.size > 1000:
            return _digest(repr(value.shape).encode() + value.astype("<f8").tobytes())
        return _text(value.tolist())
    if isinstance(value, list | tuple | range):
        texts = [_text(item) for item in value]
        if None not in texts:
            return f"[{', '.join(map(str, texts))}]"
    return None


def _contents(value: Any) -> list[tuple[str, Any]]:
    """Return the items within a value, each with the suffix that it adds to the path."""
    if isinstance(value, Mapping):
        return [(f"[{_text(key)}]", item) for key, item in value.items()]
    if isinstance(value, list | tuple | np.ndarray):
        return [(f"[{place}]", item) for place, item in enumerate(value)]
    if isinstance(value, set | frozenset):
        return [("", sorted(map(str, value)))]
    if isinstance(value, pd.DataFrame | pd.Series | pd.Index):
        return [("", _digest(pd.DataFrame(value).to_csv(lineterminator="\n").encode()))]
    if isinstance(value, np.random.Generator | np.random.RandomState):
        return [("", type(value).__name__)]
    if type(value).__module__.startswith("numba."):
        return [("", getattr(value, "py_func", None))]
    if isinstance(value, functools.partial):
        return [("", value.func), (".args", value.args), (".keywords", value.keywords)]
    if isinstance(value, types.MethodType):
        return [(".__self__", value.__self__)]
    if isinstance(value, types.FunctionType):
        return _captured(value)
    if isinstance(value, Distribution) and value._given:
        return [("", type(value).__name__), *((f".{name}", given) for name, given in value._given)]
    if type(value).__module__.startswith("scipy.stats"):
        family = getattr(getattr(value, "dist", None), "name", type(value).__name__)
        known = (getattr(value, name, None) for name in ("args", "kwds", "mean", "cov", "loc", "shape", "df", "alpha"))
        parameters = [item for item in known if not callable(item)]
        return [("", family), (".parameters", parameters), (SINCE_FORMAT_2, _of_scipy(value))]
    return _attributes(value)


def _of_scipy(distribution: Any) -> dict[str, Any]:
    """Return the rest of what defines a SciPy distribution, without the private attributes that its releases change.

    That is its public numbers, and those of its family. A family that was made from data, or that has no such numbers,
    shows them in its quantiles and its distribution function.
    """
    from scipy import stats  # It is slow to load, and a user who has such a distribution has loaded it.

    family = getattr(distribution, "dist", distribution)
    if type(family) is type(getattr(stats, str(getattr(family, "name", "")), None)):
        return {}  # Its arguments say all.
    settings = vars(stats.rv_continuous()).keys() | vars(stats.rv_discrete()).keys()
    names = [*vars(family), *(name for name in _PARAMETERS if hasattr(type(family), name))]
    numbers = {name: getattr(family, name) for name in names if not name.startswith("_") and name not in settings}
    found = {name: item for name, item in sorted(numbers.items()) if _is_table(item)}
    if (quantile := getattr(distribution, "ppf", None) or getattr(distribution, "icdf", None)) is not None:
        with contextlib.suppress(TypeError, ValueError, NotImplementedError):  # as for a family that is not frozen
            points = [quantile(level) for level in _LEVELS]
            found["quantiles"] = [f"{item:.9g}" for item in np.ravel([points, [*map(distribution.cdf, points)]])]
    return found


def _captured(function: types.FunctionType) -> list[tuple[str, Any]]:
    """Return what a function holds: its closure, its defaults, its numeric globals and its float literals."""
    tables = {name: item for name, item in globals_of(function).items() if _is_table(item)}
    values = tables | closure_of(function) | (function.__kwdefaults__ or {})
    literals = sorted({part for part in constants(function.__code__) if isinstance(part, float)})
    named = [(f".{name}", item) for name, item in values.items()]
    return [*named, ("", literals), (".defaults", function.__defaults__)]


def _is_table(value: Any) -> bool:
    """Return whether a global holds only numbers."""
    items = list(value.values()) if isinstance(value, dict) else value
    if isinstance(items, list | tuple):
        return len(items) > 0 and all(map(_is_table, items))
    return isinstance(value, numbers.Real | np.ndarray)


def _attributes(value: Any) -> list[tuple[str, Any]]:
    """Return the attributes of an object and its classes, except the library's private ones, which may change."""
    kind = type(value)
    is_from_library = type(value).__module__.startswith("smc.")
    names = [name for holder in (value, *kind.__mro__) for name in getattr(holder, "__dict__", ())]
    kept = [
        name
        for name in sorted(set(names))
        if not name.startswith(("_" if is_from_library else "__", "_abc"))
        and not isinstance(getattr(kind, name, None), property | functools.cached_property)
        and (name in getattr(value, "__dict__", ()) or not callable(getattr(value, name, None)))
    ]
    named = [] if is_from_library and kind.__name__.startswith("_") else [("", kind.__name__)]
    return named + [(f".{name}", getattr(value, name, None)) for name in kept]
