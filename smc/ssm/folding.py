"""Makes one repeated call of the sub-steps of each gap, where that is valid, so that they take no memory."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from smc.schedule.timeline import Timeline
from smc.ssm.schedule import Schedule
from smc.ssm.sensor_calls import Purpose
from smc.ssm.specification import Specification

T = TypeVar("T")
_FEWEST_FOLDED = 10_000  # Fewer sub-steps are not worth a trace that may have to be made again.


def with_folding(
    model: Specification,
    timeline: Timeline,
    purpose: Purpose,
    make: Callable[[Schedule], T],
    can_repeat_calls: Callable[[T], bool] = lambda _: True,
) -> T:
    """Return what `make` makes of a schedule, which it must trace. Only the trace shows whether folding is valid."""
    if timeline.events.n_sub_steps.sum() > len(timeline) + _FEWEST_FOLDED:
        schedule = Schedule(model, timeline, purpose, folds=True)
        made = make(schedule)
        if can_repeat_calls(made) and not schedule.moves.vary_within_gaps:
            return made
    return make(Schedule(model, timeline, purpose))
