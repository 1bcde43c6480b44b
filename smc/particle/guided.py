"""The guided and auxiliary filters: the bootstrap filter, with the last move before each row's readings replaced.

The sensors still weigh the moved particles, exactly as they do there.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from smc.distributions import Distribution
from smc.engine.plan import Planner, Recipe
from smc.errors import ModelError
from smc.particle.guidance import Guide
from smc.particle.proposals import bind_proposal, propose
from smc.schedule.steps import Steps
from smc.ssm.bound import Component
from smc.ssm.error_context import ErrorContext
from smc.ssm.evaluation import evaluate
from smc.ssm.gaussians import is_gaussian, matched, transported
from smc.ssm.inputs import Inputs
from smc.ssm.layout import Layout
from smc.ssm.operations import DENSITY
from smc.ssm.parts import Part
from smc.ssm.reparameterisation import Reparameterisation
from smc.ssm.views import States, only

_AHEAD = "log of the look-ahead weight"
# The start is often vague, and is drawn only once.
_PASSES_OF_A_MOVE, _PASSES_OF_THE_START = 2, 5


def guided_recipe(planner: Planner, proposal: Any, look_ahead: bool) -> Recipe:
    """With `look_ahead`, particles are first resampled by how well they predict the row (Pitt and Shephard, 1999)."""
    schedule, model = planner.schedule, planner.schedule.model
    layout = model.layout.extended({_AHEAD: ()}) if look_ahead else model.layout
    parts = [dataclasses.replace(part, early=look_ahead and part.moves) for part in schedule.parts]
    sensors = [part for part in parts if not part.moves and part.component.has_distribution]
    if proposal is None and not any(sensor.has_distribution for sensor in model.sensors):
        raise ModelError(
            "Guidance is derived from the sensors' distribution methods, and these have only log_likelihood. "
            "Pass a proposal, or use method='bootstrap'."
        )
    proposal = None if proposal is None else bind_proposal(proposal, model)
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
            if proposal is not None:
                covered = schedule.timeline.seen(proposal.columns)[:, steps.rows].all(axis=0)
                parts += [_proposing(planner, part, np.flatnonzero(covered), proposal)] if covered.any() else []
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
        guide = Guide(planner.schedule.layout, planner.trial.dtypes, tuple(part.component for part in peers))
        yield dataclasses.replace(chosen, peers=theirs), guide


def _steering(
    change: Callable[[Distribution], Distribution], transition: Component, x: States, inputs: Inputs, rng: Any
) -> Reparameterisation:
    def move(states: States, generator: Any) -> dict[str, Any]:
        return evaluate(transition, states, inputs, generator).map(change).draw(generator)

    return Reparameterisation(move, only(transition.shapes, x), rng)


def _require_normal_draws(planner: Planner, part: Part) -> None:
    tried = planner.trial.results(part, functools.partial(_steering, transported))
    if any(steering is None or steering.size for steering in tried):
        return
    if not part.steps.read or any(steering.has_other_draws for steering in tried):
        raise ModelError(
            f"method='guided' steers a transition's continuous noise, and {part.component.name} has none "
            "that it can steer. That takes one of smc's continuous distributions, or normal draws from rng with the "
            "particles on their first axis. Pass a proposal, or use method='auxiliary' or 'bootstrap'."
        )


def _steered(part: Part, guide: Guide) -> Part:
    def steer(transition: Component, x: States, inputs: Inputs, rng: Any) -> dict[str, Any]:
        return guide.steer(_steering(transported, transition, x, inputs, rng), inputs, rng, _PASSES_OF_A_MOVE)

    return dataclasses.replace(part, operation=steer, derived=True)


def _proposing(planner: Planner, part: Part, members: np.ndarray, proposal: Component) -> Part:
    """Return the part for some of a move's steps. What a proposal reads decides no clock, so nothing is withheld."""
    steps = dataclasses.replace(part.steps.take(members), peers=())
    steps = dataclasses.replace(steps, peers=(dataclasses.replace(steps, withheld={}),))
    proposing = dataclasses.replace(part, operation=propose, steps=steps, proposal=proposal)
    planner.trial.results(proposing)
    return proposing


def _looking_ahead(planner: Planner, part: Part, guide: Guide, extended: Layout) -> list[Part]:
    """Return one part that adds the predictive log-density before resampling, and one that takes it off after.

    There are none if that density hangs on draws which cannot be made Gaussian: resampling by it would add noise.
    """
    part = dataclasses.replace(part, derived=True)

    def predict(transition: Component, x: States, inputs: Inputs, rng: Any) -> Any:
        met: list[Distribution] = []

        def change(law: Distribution) -> Distribution:
            met.append(law)
            return matched(law)

        steering = _steering(change, transition, x, inputs, rng)
        return guide.predict(steering, inputs, all(is_gaussian(law) or matched(law) is law for law in met))

    try:
        first, second = (planner.trial.results(part, predict, seed=seed) for seed in (0, 1))
    except (IndexError, TypeError):  # a sensor needs whole numbers
        return []
    if first[0] is None or not all(map(np.array_equal, first, second)):
        return []

    def look(transition: Component, x: States, inputs: Inputs, rng: Any) -> dict[str, Any]:
        density = predict(transition, x, inputs, rng)
        return {**only(transition.shapes, x), _AHEAD: density, DENSITY: density}

    def forget(transition: Component, x: States, inputs: Inputs, rng: Any) -> dict[str, Any]:
        return {DENSITY: -x[_AHEAD]}

    wide = dataclasses.replace(part, layout=extended)
    return [dataclasses.replace(wide, operation=look, early=True), dataclasses.replace(wide, operation=forget)]


def _start(planner: Planner, sensors: list[Part]) -> Any:
    """Return the function that draws the first particles. They are guided by the first row if no move comes between."""
    model, timeline = planner.schedule.model, planner.schedule.timeline
    steps, guide = next(_by_sensors(planner, Steps.at_rows(timeline, np.arange(len(timeline)) == 0, 0), sensors))
    if timeline.moves_first or not guide.sensors:
        return model.start

    def start(n: int, rng: np.random.Generator) -> dict[str, Any]:
        with ErrorContext("`initial`", lambda: "the start"):
            initial = model.initial_distribution(n).map(transported)
            steering = Reparameterisation(lambda _, generator: initial.draw(generator), States({}, n), rng)
            return guide.steer(steering, Inputs.at(steps, 0, is_repeated=True), rng, _PASSES_OF_THE_START)

    return start
