"""The auxiliary particle filter (Pitt and Shephard, 1999).

It is the guided filter with two stages in each row. The first weighs each particle by how well it predicts the row's
readings, and resamples. The second takes that weight off again, and then makes the last move and weighs as usual.
A gap of several moves is guided as a whole in the second stage, and has no look-ahead.
"""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from smc.distributions import Distribution
from smc.engine.feynman_kac import FeynmanKac
from smc.engine.preparation import PreparedModel
from smc.particle.guidance import Guide, reparameterised
from smc.particle.guided import GuidedMoves
from smc.ssm.bound import Component
from smc.ssm.components import Proposal
from smc.ssm.gaussians import is_gaussian, matched
from smc.ssm.inputs import Inputs
from smc.ssm.layout import Layout
from smc.ssm.operations import DENSITY
from smc.ssm.parts import Part
from smc.ssm.views import States, only

_LOOK_AHEAD = "log of the look-ahead weight"


def auxiliary(prepared: PreparedModel, proposal: Proposal | Component | None, may_redraw: bool) -> FeynmanKac:
    """Return the Feynman-Kac model of the auxiliary filter, with the user's proposal or a derived one."""
    layout = prepared.schedule.model.layout.extended({_LOOK_AHEAD: ()})
    moves = GuidedMoves(prepared, proposal, may_redraw)
    bridges = moves.bridges(layout)
    # A guided start is not early, since its weights must await the first reading.
    parts = [dataclasses.replace(part, early=not part.derived) for part in moves.start_parts]
    parts += bridges.parts
    parts += [dataclasses.replace(part, early=part.moves) for part in moves.other_parts]
    for move, guide in moves.last_moves:
        if guide.sensors:
            parts += _look_ahead_parts(prepared, move, guide, layout)
        parts += moves.guided_parts(move, guide)
    schedule = prepared.schedule.revise(parts, bridges.layout, n_stages=2, window=bridges.window)
    return FeynmanKac(schedule, moves.start, origins=bridges.origins(schedule) if moves.may_redraw else None)


def has_look_ahead(feynman_kac: FeynmanKac) -> bool:
    return any(part.early and part.steps.peers for part in feynman_kac.schedule.parts)


def _look_ahead_parts(prepared: PreparedModel, move: Part, guide: Guide, layout: Layout) -> list[Part]:
    """Return one part that adds the predictive log-density before resampling, and one that takes it off after.

    There are none if that density depends on draws which cannot be made Gaussian. Resampling by it would add noise.
    """
    move = dataclasses.replace(move, derived=True)

    def predictive_log_density(transition: Component, x: States, inputs: Inputs, rng: Any) -> Any:
        met: list[Distribution] = []

        def moment_matched(distribution: Distribution) -> Distribution:
            met.append(distribution)
            return matched(distribution)

        draws = reparameterised(moment_matched, transition, x, inputs, rng)
        return guide.predict(draws, inputs, all(is_gaussian(one) or matched(one) is one for one in met))

    try:
        first, second = (prepared.trial.results(move, predictive_log_density, seed=seed) for seed in (0, 1))
    except (IndexError, TypeError):  # A sensor needs whole numbers.
        return []
    if first[0] is None or not all(map(np.array_equal, first, second)):
        return []

    def look_ahead(transition: Component, x: States, inputs: Inputs, rng: Any) -> dict[str, Any]:
        log_density = predictive_log_density(transition, x, inputs, rng)
        return {**only(transition.shapes, x), _LOOK_AHEAD: log_density, DENSITY: log_density}

    def correct(transition: Component, x: States, inputs: Inputs, rng: Any) -> dict[str, Any]:
        return {DENSITY: -x[_LOOK_AHEAD]}

    return [
        dataclasses.replace(move, operation=look_ahead, layout=layout, early=True),
        dataclasses.replace(move, operation=correct, layout=layout),
    ]
