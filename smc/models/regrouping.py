"""Gives several motions' mappings the same keys, so that a mode can choose among them key by key."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from smc.distributions import Distribution
from smc.distributions.product import PointMass, Product
from smc.ssm.factors import Conditional
from smc.ssm.layout import names_in
from smc.ssm.views import States


def are_grouped_alike(mappings: Sequence[Mapping[Any, Any]]) -> bool:
    """Return whether each state is under one key in all the mappings that have it, and can be mixed as it is."""
    keys = dict.fromkeys(key for mapping in mappings for key in mapping)
    names = [name for key in keys for name in names_in(key)]
    given = ([mapping[key] for mapping in mappings if key in mapping] for key in keys)
    return len(names) == len(set(names)) and all(map(_can_be_mixed, given))


def regroup(mappings: Sequence[Mapping[Any, Any]], x: States) -> list[dict[Any, Any]]:
    """Return mappings that all have the same keys. A state that one of them lacks holds still in it."""
    regrouped: list[dict[Any, Any]] = [{} for _ in mappings]
    for keys in _overlapping([key for mapping in mappings for key in mapping]):
        is_shared = len(keys) == 1 and all(keys[0] in mapping for mapping in mappings)
        if is_shared and _can_be_mixed([mapping[keys[0]] for mapping in mappings]):
            for new, mapping in zip(regrouped, mappings, strict=True):
                new[keys[0]] = mapping[keys[0]]
            continue
        names = tuple(dict.fromkeys(name for key in keys for name in names_in(key)))
        for new, mapping in zip(regrouped, mappings, strict=True):
            new[names] = _joint({key: mapping[key] for key in keys if key in mapping}, names, x)
    return regrouped


def _can_be_mixed(values: list[Any]) -> bool:
    if all(value is values[0] for value in values):
        return True
    return all(isinstance(value, Distribution) for value in values) and len({v.event_ndim for v in values}) == 1


def _overlapping(keys: list[Any]) -> list[list[Any]]:
    """Return the smallest groups of keys such that no two groups share a state."""
    groups: list[list[Any]] = []
    for key in dict.fromkeys(keys):
        touched = [group for group in groups if any(set(names_in(key)) & set(names_in(other)) for other in group)]
        groups = [group for group in groups if group not in touched]
        groups.append([*(other for group in touched for other in group), key])
    return groups


def _joint(mapping: dict[Any, Any], names: tuple[str, ...], x: States) -> Product:
    """Return the joint distribution of some states, of which a mapping may leave some out."""
    moved = {name for key in mapping for name in names_in(key)}
    complete = mapping | {name: x[name] for name in names if name not in moved}
    shapes = {name: x[name].shape[1:] for name in names}
    items = [name for name in names for _ in range(math.prod(shapes[name]))]
    parts: list[tuple[Distribution, int | list[int]]] = []
    for factor in Conditional.of(complete, shapes, len(x), ()).factors:
        places = [place for name in factor.names for place, owner in enumerate(items) if owner == name]
        parts.append((factor.distribution or PointMass(factor.value), places if factor.shape else places[0]))
    return Product(parts, len(x))
