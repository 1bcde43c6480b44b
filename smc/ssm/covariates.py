"""Lets a covariate be missing together with the cell that it belongs to, such as a reading's reported accuracy."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import numpy as np

from smc.data.timeline import COVARIATE, Key, Steps
from smc.errors import DataError, InvalidValueError
from smc.ssm import laws
from smc.ssm.schedule import Part


def excuse_unneeded_covariates(part: Part, states: dict[str, np.ndarray]) -> None:
    """Give stand-ins to a sensor's partly missing rows, once it is shown that their densities ignore them.

    The method is tried with two different stand-ins, for each pattern of missing cells and covariates.
    """
    steps = part.steps
    if not steps.timeline.readings or not part.partial:  # a simulation, or whole rows
        return
    seen = steps.timeline.seen(part.component.columns)[:, steps.rows]
    weighing = dataclasses.replace(part, law=functools.partial(laws.weigh, partial=True))
    _find_stand_ins(weighing, states)
    gaps = {key: steps.timeline.covariate(key[1]).missing[steps.rows] for key in steps.stand_ins}
    for member in np.unique(np.vstack([seen, *gaps.values()]), axis=1, return_index=True)[1]:
        for key in (key for key, missing in gaps.items() if missing[member]):
            changed = dataclasses.replace(steps, stand_ins=steps.stand_ins | {key: _stand_ins(steps, key)[1]})
            first, second = (_density(dataclasses.replace(weighing, steps=s), member, states) for s in (steps, changed))
            if first is None or second is None or not np.allclose(first, second, rtol=1e-12, atol=0):
                raise steps.missing_error(key, steps.rows[member])


def _find_stand_ins(part: Part, states: dict[str, np.ndarray]) -> None:
    steps = part.steps
    while True:
        failure = None
        try:
            _density(part, 0, states)
        except DataError as error:
            failure = error
        new = [key for key in steps.read if key[0] == COVARIATE and key not in steps.stand_ins]
        steps.stand_ins.update({key: _stand_ins(steps, key)[0] for key in new})
        if failure is None:
            return
        if not new:
            raise failure


def _stand_ins(steps: Steps, key: Key) -> tuple[Any, Any]:
    """Two different values, taken from the column itself where it has them."""
    values, missing = steps.timeline.covariate(key[1])
    present = values[~missing]
    first = present[0] if len(present) else 1.0
    others = present[present != first]
    if len(others):
        return first, others[0]
    return first, (first / 2 or 0.5) if values.dtype == float else None if values.dtype == object else int(not first)


def _density(part: Part, member: int, states: dict[str, np.ndarray]) -> np.ndarray | None:
    try:
        return part.run(member, states, None)[laws.DENSITY]
    except (InvalidValueError, KeyError, TypeError):  # at a stand-in; a fault of the model's own shows in the run
        return None
