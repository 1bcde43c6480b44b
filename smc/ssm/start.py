"""The start as a move, for the algorithms that treat its draws as they treat any others."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from smc.schedule.steps import Steps
from smc.ssm import operations
from smc.ssm.bound import Component
from smc.ssm.components import Diffuse, Transition
from smc.ssm.layout import names_in
from smc.ssm.parts import Operation, Part
from smc.ssm.views import States, Step

if TYPE_CHECKING:
    from smc.ssm.schedule import Schedule


class Start(Transition):
    """A move that draws the states from `initial`, wherever they were. Diffuse states are left as they are."""

    def __init__(self, initial: Mapping[Any, Any]) -> None:
        self._initial = initial

    def distribution(self, x: States, step: Step) -> dict[Any, Any]:
        proper = {key: start for key, start in self._initial.items() if not isinstance(start, Diffuse)}
        return proper | {name: x[name] for key in self._initial if key not in proper for name in names_in(key)}


def drawing_the_start(schedule: Schedule, operation: Operation = operations.move) -> Part:
    """Return a move, ahead of all others in its series, that draws the start."""
    model, timeline = schedule.model, schedule.timeline
    start = Component.of(Start(model.initial), model.layout)
    start.resolve = model.resolve_start
    is_first = np.diff(timeline.series, prepend=-1) != 0
    return Part(start, operation, Steps.at_rows(timeline, is_first, 0), schedule.layout, "start")


def with_start_part(schedule: Schedule, operation: Operation = operations.move) -> Schedule:
    """Return a schedule in which a part draws the start, if none does yet."""
    if schedule.has_start_part:
        return schedule
    return schedule.revise([drawing_the_start(schedule, operation), *schedule.parts])
