"""The guided and auxiliary filters: the bootstrap filter, with the last move before each row's readings replaced.

The sensors still weigh the moved particles, exactly as they do there.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from smc.data.timeline import Steps
from smc.distributions import Distribution
from smc.engine.plan import Planner, Recipe
from smc.errors import InvalidValueError, ModelError
from smc.filters.guidance import Guide
from smc.filters.proposals import columns_read, propose
from smc.ssm import laws
from smc.ssm.blame import blame
from smc.ssm.components import Transition, defines
from smc.ssm.gaussians import changed_move, is_gaussian, matched, replaced, transported
from smc.ssm.layout import Layout
from smc.ssm.schedule import Part
from smc.ssm.specification import Specification, private_copy
from smc.ssm.steering import Steering
from smc.ssm.views import States, Step, only

_AHEAD = "log of the look-ahead weight"
# The start is often vague, and is drawn only once.
_PASSES_OF_A_MOVE, _PASSES_OF_THE_START = 2, 5


def guided_recipe(planner: Planner, proposal: Any, look_ahead: bool) -> Recipe:
    """With `look_ahead`, particles are first resampled by how well they predict the row (Pitt and Shephard, 1999)."""
    schedule, model = planner.schedule, planner.schedule.model
    layout = model.layout.extended({_AHEAD: ()}) if look_ahead else model.layout
    parts = [dataclasses.replace(part, early=look_ahead and part.moves) for part in schedule.parts]
    sensors = [part for part in parts if not part.moves and defines(part.component, "distribution")]
    if proposal is None and not any(defines(sensor, "distribution") for sensor in model.sensors):
        raise ModelError(
            "Guidance is derived from the sensors' distribution methods, and these have only log_likelihood. "
            "Pass a proposal, or use method='bootstrap'."
        )
    columns = None if proposal is None else columns_read(proposal, model)
    for move in [part for part in parts if part.role == "move"]:
        parts.remove(move)
        is_last = np.diff(move.steps.rows, append=-1) != 0
        parts.append(dataclasses.replace(move, steps=move.steps.take(np.flatnonzero(~is_last))))
        last = dataclasses.replace(move, steps=move.steps.take(np.flatnonzero(is_last)), early=False)
        if proposal is None and not look_ahead:
            _require_normal_draws(planner, last)
        for steps, guide in _by_sensors(planner, last.steps, sensors):
            part = dataclasses.replace(last, steps=steps)
            parts += _looking_ahead(planner, part, guide, layout) if look_ahead and guide.sensors else []
            if columns is not None:
                covered = schedule.timeline.seen(columns)[:, steps.rows].all(axis=0)
                parts += _proposing(planner, part, np.flatnonzero(covered), proposal, columns)
                part = dataclasses.replace(part, steps=steps.take(np.flatnonzero(~covered)))
            parts.append(_steered(part, guide) if guide.sensors and len(part.steps) else part)
    return Recipe(schedule.revise(parts, layout, 1 + look_ahead), _start(planner, sensors))


def _by_sensors(planner: Planner, steps: Steps, sensors: list[Part]) -> Iterator[tuple[Steps, Guide]]:
    """Some steps, grouped by which parts weigh their rows."""
    present = np.array([np.isin(steps.rows, part.steps.rows) for part in sensors]).reshape(len(sensors), len(steps))
    patterns, groups = np.unique(present, axis=1, return_inverse=True)
    for group, pattern in enumerate(patterns.T):
        chosen = steps.take(np.flatnonzero(groups == group))
        peers = [part for part, weighs in zip(sensors, pattern, strict=True) if weighs]
        theirs = tuple(part.steps.take(np.searchsorted(part.steps.rows, chosen.rows)) for part in peers)
        listed = tuple((part.component, part.partial) for part in peers)
        yield (
            dataclasses.replace(chosen, peers=theirs),
            Guide(planner.schedule.layout, planner.rehearsal.dtypes, listed),
        )


def _steering(change: Any, layout: Layout, transition: Transition, x: States, step: Step, rng: Any) -> Steering:
    return Steering(lambda x, rng: changed_move(change, layout, transition, x, step, rng), only(layout.shapes, x), rng)


def _trial(planner: Planner, part: Part, law: Any, seed: int = 0) -> Any:
    """What a law makes of the rehearsal's particles at a part's first step, or None if they do not suit it."""
    with contextlib.suppress(InvalidValueError):
        twin = dataclasses.replace(part, component=private_copy(part.component), law=law)
        return twin.run(0, planner.rehearsal.states, np.random.default_rng(seed))
    return None


def _require_normal_draws(planner: Planner, part: Part) -> None:
    reads_step = bool(part.steps.read)  # then other rows may draw otherwise
    steering = _trial(planner, part, functools.partial(_steering, transported))
    if steering is not None and not steering.size and (steering.has_other_draws or not reads_step):
        raise ModelError(
            f"method='guided' steers a transition's continuous noise, and {type(part.component).__name__} has none "
            "that it can steer. That takes one of smc's continuous distributions, or normal draws from rng with the "
            "particles on their first axis. Pass a proposal, or use method='auxiliary' or 'bootstrap'."
        )


def _steered(part: Part, guide: Guide) -> Part:
    def law(layout: Layout, transition: Transition, x: States, step: Step, rng: Any) -> dict[str, Any]:
        return guide.steer(_steering(transported, layout, transition, x, step, rng), step, rng, _PASSES_OF_A_MOVE)

    return dataclasses.replace(part, law=law, derived=True)


def _proposing(planner: Planner, part: Part, members: np.ndarray, proposal: Any, columns: list[Any]) -> list[Part]:
    if not len(members):
        return []
    pair = private_copy(proposal), part.component
    proposing = Part(pair, functools.partial(propose, columns), part.steps.take(members), part.layout, "move")
    _trial(planner, proposing, proposing.law)
    return [proposing]


def _looking_ahead(planner: Planner, part: Part, guide: Guide, extended: Layout) -> list[Part]:
    """One part that adds the predictive log-density before resampling, and one that takes it off after.

    There are none if that density hangs on draws which cannot be made Gaussian: resampling by it would add noise.
    """

    def predict(_: Layout, transition: Transition, x: States, step: Step, rng: Any) -> Any:
        met: list[Distribution] = []

        def change(law: Distribution) -> Distribution:
            met.append(law)
            return matched(law)

        steering = _steering(change, part.layout, transition, x, step, rng)
        return guide.predict(steering, step, all(is_gaussian(law) or matched(law) is law for law in met))

    try:
        first, second = (_trial(planner, part, predict, seed) for seed in (0, 1))
    except (IndexError, TypeError):  # a sensor needs whole numbers
        return []
    if first is None or not np.array_equal(first, second):
        return []

    def look(*call: Any) -> dict[str, Any]:
        density, x = predict(*call), call[2]
        return {**only(part.layout.shapes, x), _AHEAD: density, laws.DENSITY: density}

    def forget(_: Layout, transition: Transition, x: States, step: Step, rng: Any) -> dict[str, Any]:
        return {laws.DENSITY: -x[_AHEAD]}

    common = {"component": part.component, "steps": part.steps, "layout": extended, "role": "move", "derived": True}
    return [Part(law=look, early=True, **common), Part(law=forget, **common)]


def _start(planner: Planner, sensors: list[Part]) -> Any:
    """The initial law, guided by the first row if no move comes between."""
    model, timeline = planner.schedule.model, planner.schedule.timeline
    steps, guide = next(_by_sensors(planner, Steps.at_rows(timeline, np.arange(len(timeline)) == 0, 0), sensors))
    if planner.schedule.timing.moves.dt[0] > 0 or not guide.sensors:
        return model.start
    step = Step(lambda key: steps.values(key, 0))

    def start(n: int, rng: np.random.Generator) -> dict[str, Any]:
        with blame("`initial`", lambda: "the start"):
            return guide.steer(_initial(model, n, rng), step, rng, _PASSES_OF_THE_START)

    return start


def _initial(model: Specification, n: int, rng: np.random.Generator) -> Steering:
    initial = replaced(model.initial, transported)
    return Steering(lambda _, rng: laws.draw(initial, model.layout.shapes, n, rng, "state"), States({}, n), rng)
